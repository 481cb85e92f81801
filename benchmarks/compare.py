"""Measure each backend next to its peer, and print the ratios for which the project has targets."""

import argparse
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import targets  # noqa: E402

from tensorfuse.bench import report, runner, workloads  # noqa: E402

# In the order of measuring. A peer's first word is the backend that it stands beside.
PEERS = {
    "numpy by hand": "numpy",
    "llvm by Numba": "numba",
    "theano itself": "theano",
    "pytensor itself": "pytensor",
    "tensorflow graph": "tensorflow",
    "tensorflow XLA": "tensorflow-xla",
    "mxnet Gluon": "mxnet",
    "torch eager": "torch",
    "torch compiled": "torch-compile",
    "jax by hand": "jax",
}
BACKENDS = ["numpy", "llvm", "theano", "pytensor", "tensorflow", "mxnet", "torch", "jax", "auto"]
FIND_BLAS = "import glob, scipy; print(*glob.glob(scipy.__path__[0] + '.libs/libopenblas*.so')[:1])"


def parser():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--backends", default=",".join(BACKENDS), help="each comes with its own peers")
    add("--peers", default="", help="more engines whose peers to run, such as theano for numpy's target; or: all, none")
    add("--workloads", default="standard", help="names, or: standard, extra, all")
    add("--python", action="append", default=[], metavar="ENGINE=PATH", help="for a backend and its peer")
    add("--peer-python", action="append", default=[], metavar="ENGINE=PATH", help="for the peer alone")
    add("--budget", type=float, default=0.5, help="seconds of timed calls for each measurement (0.5)")
    add("--timeout", type=float, default=1200)
    add("--fresh", action="store_true", help="a process for each measurement: slower, with exact peak memory")
    add("--small", action="store_true", help="tiny sizes, to check that everything runs and agrees")
    add("--warm", action="store_true", help="only compile and check, to fill Theano's and PyTensor's caches")
    add("--show", nargs="+", metavar="JSON", help="measure nothing; of several passes, keep each cell's fastest")
    add("--out", default="comparison", metavar="STEM", help="writes STEM.json as it goes, then STEM.rst and STEM.png")
    return parser


def theano_environment(python):
    """Link Theano's C code to the OpenBLAS in SciPy's wheel, unless the user has chosen a BLAS."""
    env = runner.plain_environment()
    flags = env.get("THEANO_FLAGS", "")
    found = subprocess.run([python, "-c", FIND_BLAS], capture_output=True, text=True).stdout.strip()
    if "blas.ldflags" in flags or not found:
        return {}
    library = Path(found)
    search = ":".join(filter(None, [str(library.parent), env.get("LD_LIBRARY_PATH")]))
    return {"THEANO_FLAGS": f"blas.ldflags=-L{library.parent} -l:{library.name},{flags}", "LD_LIBRARY_PATH": search}


def workers(options):
    pythons = dict(item.split("=", 1) for item in options.python)
    peer_pythons = pythons | dict(item.split("=", 1) for item in options.peer_python)
    backends = list(filter(None, options.backends.split(",")))
    peers = {"all": BACKENDS, "none": []}.get(options.peers, [*backends, *filter(None, options.peers.split(","))])
    if unknown := {*backends, *peers, *peer_pythons} - set(BACKENDS):
        raise ValueError(f"Unknown engine {min(unknown)!r}. Choose from {', '.join(BACKENDS)}.")
    found = []
    for engine in BACKENDS:
        if engine in backends:
            found.append(runner.backend_worker(engine, pythons.get(engine)))
        for name, peer in PEERS.items():
            if engine in peers and name.split()[0] == engine:
                python = peer_pythons.get(engine, sys.executable)
                env = theano_environment(python) if peer == "theano" else {}
                found.append(runner.Worker(name, [python, str(HERE / "peer_worker.py"), peer], env))
    return found


def merged(paths):
    reports = [report.load(path) for path in paths]
    every = [cell for each in reports for cell in each["results"]]
    order = list(dict.fromkeys(cell["workload"] for cell in every))
    # Noise only ever adds time. A cell that failed in any pass stays failed.
    every.sort(key=lambda cell: -cell["median"] if cell["status"] == "ok" else 0)
    cells = {(cell["workload"], cell["backend"]): cell for cell in every}
    rows = sorted(cells.values(), key=lambda c: (order.index(c["workload"]), BACKENDS.index(c["backend"].split()[0])))
    versions = {name: found for each in reports for name, found in each["versions"].items()}
    return reports[-1] | {"results": rows, "versions": versions}


def main():
    options = parser().parse_args()
    try:
        if options.show:
            results = merged(options.show)
        else:
            chosen, names = workers(options), workloads.select(options.workloads.split(","))
    except (ValueError, OSError) as error:
        parser().error(str(error))
    if not options.show:
        settings = runner.Settings(
            0 if options.warm else options.budget, options.timeout, not options.fresh, options.small
        )
        save = None if options.warm else partial(report.save, path=f"{options.out}.json")
        results = runner.run(chosen, [{"workload": name} for name in names], settings, save)
    report.show(results)
    if not options.warm:
        print(targets.summary(results))
        report.save(results, f"{options.out}.json")
        Path(f"{options.out}.rst").write_text(targets.document(results))
        if find_spec("matplotlib"):
            report.chart(results, f"{options.out}.png")
    return int(any(cell["status"] not in ("ok", "unsupported") for cell in results["results"]))


if __name__ == "__main__":
    sys.exit(main())
