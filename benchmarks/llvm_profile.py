"""Where the llvm backend spends a call: each kernel's time, by running its instructions one at a time.

python -m benchmarks.llvm_profile NAME ...     a workload's name, or that of a NumPy program of the tests
"""

import argparse
import collections
import ctypes
import time

import tensorfuse
from tensorfuse.backend.llvm import layout, machine
from tensorfuse.backend.llvm.nest_code import NestKernel
from tensorfuse.bench import workloads

INSTRUCTION = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3)


def described(call):
    kernel = call.kernel
    if not isinstance(kernel, NestKernel):
        return f"{type(kernel).__name__} {call.arguments[9:12]}"
    operations = " ".join(dict.fromkeys(part.op for part in kernel.parts if part.op not in ("load", "number")))
    strided = sum(pattern[kernel.along] == 2 for _, pattern in kernel.views if pattern)
    loops = f"{call.arguments[: kernel.depth]}, {kernel.lanes} lanes, {strided} of {len(kernel.views)} strided"
    return f"nest {loops}: {kernel.combine and f'{kernel.combine} of '}{operations or 'copy'}"


def profile(call, rounds=7):
    """The least seconds of each instruction in one call, by what it does."""
    names, tables, runs = {}, {}, []
    add_call, make_table, run = layout._Table._call, layout._Table.__init__, machine.runner()

    def noting(table, step):
        names[table, len(table.code)] = described(step)
        return add_call(table, step)

    def making(table, *args):
        make_table(table, *args)
        tables.update((words.ctypes.data, table) for words in (table.words, table.last_words) if words is not None)

    layout._Table._call, layout._Table.__init__ = noting, making
    machine.runner, usual = lambda: lambda arrays: runs.append(arrays) or run(arrays), machine.runner
    try:
        call()
    finally:
        layout._Table._call, layout._Table.__init__, machine.runner = add_call, make_table, usual
    passes = [collections.Counter() for _ in range(rounds)]
    for times in passes:
        for arrays in (arrays for arrays in runs if not run(arrays)):
            words, pool, arena = arrays[:3]
            table = tables[words.ctypes.data]
            first = table.words.ctypes.data + 8 * (len(table.words) - len(table.code))
            at = first if words is table.words else int(words[-1])
            while at > machine.INTERRUPTED:
                step = INSTRUCTION(ctypes.c_int64.from_address(at).value)
                name, operands = names.get((table, (at - first) // 8), "control"), (arena.ctypes.data, pool.ctypes.data)
                start = time.perf_counter()
                at = step(at, *operands)
                times[name] += time.perf_counter() - start
    return collections.Counter({name: min(times[name] for times in passes) for name in passes[0]})


def caller(name):
    if name in workloads.STANDARD:
        case = workloads.build(name, tensorfuse, *workloads.data(name))
        return lambda: case.function(*case.calls[-1])
    from tests.traced.programs import PROGRAMS

    return lambda: tensorfuse.jit(PROGRAMS[name][0])(*PROGRAMS[name][1](True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--top", type=int, default=12)
    options = parser.parse_args()
    for name in options.names:
        with tensorfuse.Session("llvm"):
            times = profile(caller(name))
        products = sum(seconds for text, seconds in times.items() if text.startswith("Product"))
        print(f"{name}: {times.total() * 1e3:.3f} ms, {products / times.total():.0%} in products")
        for text, seconds in times.most_common(options.top):
            print(f"  {seconds * 1e6:8.0f} us  {text}")


if __name__ == "__main__":
    main()
