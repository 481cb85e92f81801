import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
from tensorfuse.bench import workloads

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
# ragged is lstm's program, and the products are all one program.
NAMES = [name for name in workloads.STANDARD if name != "ragged"] + ["slices", "empty", "matmul3", "minibatch"]


def outcome(name):
    values, calls = workloads.data(name, small=True)
    case = workloads.build(name, tensorfuse, values, calls)
    results = case.function(*calls[0])
    changes = [new - old for new, old in zip(case.state(), values, strict=False)]
    return case.function, [*(results if isinstance(results, list) else [results]), *changes]


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_runs_wholly_on_the_engine(backend, name):
    function, got = outcome(name)
    assert "host nodes: none" in function.explain()
    with tensorfuse.Session("numpy"):
        _, wanted = outcome(name)
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-6)


def script(name, *arguments):
    done = subprocess.run([sys.executable, BENCHMARKS / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_comparison_checks_and_rates_the_numpy_peer(tmp_path):
    out = script("compare.py", "--backends=numpy", "--small", "--budget=0.001", f"--out={tmp_path / 'run'}")
    assert "numpy / best peer" in out and "12/16" in out
    assert "numpy by hand" in (tmp_path / "run.rst").read_text()


def test_the_scaling_and_memory_scripts_run():
    assert "all three" in script("scaling.py", "--nodes", "10", "100", "--steps", "2", "20")
    assert "4 models" in script("memory.py", "numpy", "--calls=4", "--shapes=4", "--models=4", "--loads=4")


def test_a_peer_needs_no_tensorfuse():
    code = "import sys; sys.modules['tensorfuse'] = None; import peers"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2] / "benchmarks", check=True)
