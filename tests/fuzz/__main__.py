"""A long run of the fuzzer: ``python -m tests.fuzz BACKEND COUNT SEED``. The last line is "agreed/judged"."""

import argparse
import collections

from tests.fuzz import extremes, grids, nests, resizing, traced
from tests.fuzz.judge import verdict
from tests.fuzz.programs import Program
from tests.fuzz.shrink import shrink


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("count", type=int, help="programs to judge; those with no valid call are not counted")
    parser.add_argument("seed", type=int)
    parser.add_argument("--shrink", action="store_true", help="print each program that disagrees, made small")
    parser.add_argument("--images", action="store_true", help="every program has convolutions or pooling")
    parser.add_argument("--extremes", action="store_true", help="expressions on extreme values, in place of programs")
    parser.add_argument("--jit", action="store_true", help="views, writes and masks under jit, in place of programs")
    parser.add_argument("--nests", action="store_true", help="loops and branches that write, in place of programs")
    parser.add_argument("--resizing", action="store_true", help="loops whose arrays shrink and grow")
    parser.add_argument("--grids", action="store_true", help="stencils over time")
    options = parser.parse_args()
    written = nests if options.nests else resizing if options.resizing else grids if options.grids else None
    stats, agreed, judged, seed = collections.Counter(), 0, 0, options.seed
    while judged < options.count:
        if options.extremes or options.jit:
            found = (traced if options.jit else extremes).verdict(seed, options.backend)
        elif written:
            found = written.verdict(seed, options.backend)
        else:
            program = Program(seed, options.images)
            found = verdict(program, options.backend, stats)
            stats.update(f"programs with {tag}" for tag in program.features() if found != "unjudged")
        judged, agreed = judged + (found != "unjudged"), agreed + (found is None)
        if found not in (None, "unjudged"):
            print(f"seed {seed}: {' '.join(found.split())}", flush=True)
            if written:
                print(nests.Nest(seed).source if options.nests else written.source(seed), flush=True)
            elif options.shrink and not (options.extremes or options.jit):
                program, found = shrink(program, options.backend, found)
                print(f"  shrunk: {found}\n{program.describe()}", flush=True)
        stats["not judged"] += found == "unjudged"
        seed += 1
    print("; ".join(f"{name}: {count}" for name, count in sorted(stats.items())))
    print(f"{agreed}/{judged}")


if __name__ == "__main__":
    main()
