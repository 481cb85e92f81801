"""The runner's options that stand in for edits, and ``tensorfuse check``."""

import subprocess
import sys

import pytest

from tensorfuse.cli import main

TRAIN = """
    import numpy as np, theano, theano.tensor as T
    import plots.pyplot as plt
    figure, axes = plt.subplots()
    axes[0].plot([1, 2])
    w = theano.shared(np.loadtxt("/data/someone/start.txt"))
    step = theano.function([], w ** 2, updates=[(w, w * RATE)])
    while True:
        step()
"""


def test_a_program_runs_with_no_edit(run):
    files = {"train.py": TRAIN, "first.py": "RATE = 0.5", "here/start.txt": "4"}
    options = "--stub plots --map-path /data/someone=here --before first.py --max-steps 3 train.py".split()
    *steps, last = run(*options, files=files).stderr.splitlines()
    assert [line.split(": ")[2].split()[0] for line in steps] == ["16", "4", "1"] and "after 3 steps" in last
    assert "--stub plots" in run(*options[2:], status=1).stderr
    assert "--map-path" in run(*options[:2], *options[4:], status=1).stderr


def test_a_stub_gives_no_numbers(run):
    done = run("--stub", "data", "-c", "import data, numpy; numpy.asarray(data.load())", status=1)
    assert "data.load, which --stub has replaced" in done.stderr


def test_a_fault_in_the_first_file_stops_the_run(run):
    done = run("--before", "first.py", "-c", "print('ran')", files={"first.py": "1 / 0"}, status=1)
    assert "ZeroDivisionError" in done.stderr and not done.stdout


def test_a_prompt_afterwards(environment):
    command = [sys.executable, "-m", "tensorfuse", "run", "-i", "-c", "n = 6"]
    assert "42" in subprocess.run(command, input="n * 7\n", env=environment, capture_output=True, text=True).stdout


def test_integer_division_suggests_the_flag(run):
    assert "--py2" in run("old.py", files={"old.py": "range(6 / 2)"}, status=1).stderr


def test_python_2_in_a_notebook(python):
    code = "import tensorfuse; tensorfuse.install_as_theano(py2=True); import old"
    assert python("-c", code, files={"old.py": "print 7 / 2"}).stdout == "3\n"


def test_pip_finds_theano_installed(run):
    assert "already satisfied" in run("-m", "pip", "install", "--no-index", "--dry-run", "theano>=0.7").stdout


@pytest.mark.parametrize(
    "option, words",
    [
        ("--max-steps 0", "above 0"),
        ("--map-path /data", "OLD=NEW"),
        ("--map-path /data=nowhere", "'nowhere' does not exist"),
        ("--before nothing.py", "no file"),
    ],
)
def test_bad_options(option, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *option.split(), "a.py"])
    assert words in capsys.readouterr().err


PROJECT = {
    "train.py": """
        import theano, theano.tensor as T, helper, no_such_package, ipdb
        from theano.gpuarray.subtensor import GpuAdvancedSubtensor1
        try:
            import optional_package
        except ImportError:
            pass
        open('ran', 'w')
        print T.no_such_function, T.nnet.softmax, open('/data/someone/x.csv')
        if __name__ == '__main__': pass
    """,
    "helper.py": b"\xef\xbb\xbfimport pycuda.autoinit\r\n",
    "broken.py": "def (",
}


def test_check_points_a_pymc_program_to_the_mode(python):
    report = python("-m", "tensorfuse", "check", ".", files={"model.py": "import pymc as pm"}).stdout
    assert '{"mode": "TENSORFUSE"}' in report and "tensorfuse run" not in report


def test_check_lists_every_blocker_and_runs_nothing(python, tmp_path):
    report = python("-m", "tensorfuse", "check", ".", files=PROJECT).stdout
    for subject in ("no_such_package (train.py:2)", "pycuda (helper.py:1)", "theano.gpuarray.subtensor", "broken.py"):
        assert subject in report
    assert "theano.tensor.no_such_function" in report and not (tmp_path / "ran").exists()
    assert not any(word in report for word in ("optional_package", "softmax", "  helper"))
    assert report.endswith("run --py2 --stub ipdb --map-path /data/someone=FOLDER --max-steps 5 train.py\n")
