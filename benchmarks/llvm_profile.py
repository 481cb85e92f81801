"""Where the llvm backend spends a call: ``explain`` with each part's time.

python -m benchmarks.llvm_profile NAME ...     a workload's name, or that of a NumPy program of the tests
"""

import argparse

import tensorfuse
from tensorfuse.bench import workloads


def function_and_arguments(name):
    if name in workloads.STANDARD:
        case = workloads.build(name, tensorfuse, *workloads.data(name))
        return case.function, case.calls[-1]
    from tests.traced.programs import PROGRAMS

    return tensorfuse.jit(PROGRAMS[name][0]), PROGRAMS[name][1](True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--ir", action="store_true", help="print the loop IR too")
    options = parser.parse_args()
    for name in options.names:
        with tensorfuse.Session("llvm"):
            function, arguments = function_and_arguments(name)
            print(f"{name}\n{function.explain(*arguments, ir=options.ir, times=True)}")


if __name__ == "__main__":
    main()
