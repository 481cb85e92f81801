"""The standard workloads written by hand for each engine.

A workload is a function of the parameters' initial values. It returns the function to time, or that and a function
that reads the parameters. Nothing here needs tensorfuse, apart from two files that are loaded by their paths.
"""

import importlib.util
import sys
from pathlib import Path


def _load(name):
    path = Path(__file__).resolve().parents[2] / "tensorfuse" / "bench" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(f"{__name__}.{name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


workloads, measure = _load("workloads"), _load("measure")
RATE, ADAM_RATE, ADAM_EPSILON = workloads.RATE, workloads.ADAM_RATE, workloads.ADAM_EPSILON
EMBEDDING_RATE = 1e-4
