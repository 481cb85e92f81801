import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.bench import measure, recorder, report, runner, user
from tensorfuse.bench.agreement import disagreement
from tensorfuse.cli.bench import main

SAVED = str(Path(__file__).with_name("version1.json"))
MODEL = """
import os, time
import numpy as np
import tensorfuse
import tensorfuse.tensor as T

def training(rate):
    print("noise on stdout")
    x, w = T.dvector(), tensorfuse.shared(np.full(3, 1000.0))
    step = tensorfuse.function([x], x.sum(), updates=[(w, w - rate * x)])
    data = np.random.rand(3)
    return lambda: step(data)

ODD = os.environ.get("ODD")
tensorfuse.benchmark(name="fine")(lambda: training(0.1))
tensorfuse.benchmark(name="drifts")(lambda: training(2e-6 if ODD else 1e-6))
tensorfuse.benchmark(name="dies")(lambda: os._exit(3) if ODD else training(0.1))
tensorfuse.benchmark(name="raises")(lambda: None if ODD else training(0.1))
tensorfuse.benchmark(name="hangs")(lambda: time.sleep(600))
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    return str(tmp_path / "model.py")


def test_a_file_is_measured_and_saved(model, tmp_path, capsys):
    path = str(tmp_path / "run.json")
    assert main([model, "--backends=numpy", "--workloads=fine", "--budget=0.01", "--json", path]) == 0
    saved = report.load(path)
    (cell,) = saved["results"]
    assert (cell["workload"], cell["backend"], cell["status"]) == ("fine", "numpy", "ok")
    assert min(cell["rounds"]) <= cell["median"] <= max(cell["rounds"]) and cell["first"] > 0
    assert saved["versions"]["numpy"]["numpy"] == np.__version__
    assert saved.keys() == report.load(SAVED).keys()
    assert "fine" in capsys.readouterr().out


def test_each_failure_is_named_and_the_rest_still_run(model):
    odd = runner.backend_worker("numpy")
    odd.name, odd.env["ODD"] = "odd", "1"
    absent = runner.Worker("absent", [model + ".none"])
    jobs = [{"workload": name, "name": name, "file": model} for name in ("dies", "raises", "drifts", "fine")]
    results = runner.run([absent, odd], jobs, runner.Settings(budget=0.001, reuse=True))
    assert [cell["status"] for cell in results["results"][::2]] == ["missing"] * 4
    assert [cell["status"] for cell in results["results"][1::2]] == ["crash", "error", "mismatch", "ok"]
    details = [cell.get("detail") for cell in results["results"][1::2]]
    assert "status 3" in details[0] and "must return the call" in details[1] and "largest change" in details[2]
    assert list(report.figures(results, "odd")) == ["fine"]


def test_a_measurement_that_hangs_is_stopped(model):
    jobs = [{"workload": "hangs", "name": "hangs", "file": model}]
    results = runner.run([runner.backend_worker("numpy")], jobs, runner.Settings(timeout=0.5))
    assert results["results"][0]["status"] == "timeout"


@pytest.mark.parametrize(
    ("a", "b", "agree"),
    [
        ([1.0, np.nan, np.inf], [1.0 + 1e-10, np.nan, np.inf], True),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([1.0, np.inf], [1.0, 2.0], False),
        ([1.0, 1.0], [1.0], False),
        ([1.0], [1.001], False),
        ([10**9], [10**9 + 1], False),
    ],
)
def test_agreement(tmp_path, a, b, agree):
    paths = [str(tmp_path / name) for name in ("a.npz", "b.npz")]
    for path, values in zip(paths, (a, b), strict=True):
        measure._save_outcome(path, [np.array(values)], [], [])
    assert (disagreement(*paths, lambda k: paths[0]) is None) == agree


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--workloads=mpl"], "Unknown workload 'mpl'"),
        (["--backends=nope"], "nope"),
        (["--python=mxnet"], "BACKEND=PATH"),
        (["--budget=-1"], "number of seconds"),
        (["absent.py"], "no file absent.py"),
        (["--json=absent/run.json"], "cannot write"),
        (["--show", __file__], "is not JSON"),
    ],
)
def test_mistakes_are_explained(argv, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert message in capsys.readouterr().err


def test_a_version_1_report_is_shown_and_charted(tmp_path, capsys):
    assert main(["--show", SAVED, "--chart", str(tmp_path / "chart.svg")]) == 0
    out = capsys.readouterr().out
    assert "numpy 1.41, jax 2.00" in out and "call on torch: timeout" in out
    assert "logp" in (tmp_path / "chart.svg").read_text()
    (tmp_path / "later.json").write_text(json.dumps(report.load(SAVED) | {"version": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        report.load(str(tmp_path / "later.json"))


def test_the_sample_is_bounded_and_spans_the_run(tmp_path):
    x = T.dvector("x")
    f, record = tensorfuse.function([x], x.sum(), name="total"), recorder.Recorder(str(tmp_path))
    with user.intercepting(record.around):
        assert [f(x=np.ones(n)) for n in range(300)] == list(range(300))
    (job,) = json.loads(Path(record.finish()[0]).read_text())
    assert job["workload"] == "total" and job["recorded"] == {"calls": 300, "replayed": 16, "shapes": 16}
    assert len(os.listdir(job["recording"])) == 17 and max(map(int, job["calls"])) > 150


def test_a_script_is_replayed_and_keeps_its_own_results(tmp_path):
    (tmp_path / "train.py").write_text(
        "import numpy as np, theano, theano.tensor as T\n"
        "x, total = T.dvector(), theano.shared(0.0)\n"
        "add = theano.function([x], [], updates=[(total, total + x.sum())])\n"
        "for n in range(40): add(np.ones(n % 2 + 1))\n"
        "print('total', total.get_value())\n"
        "raise SystemExit(5)\n"
    )
    env = os.environ | {"TENSORFUSE_BENCH_OPTIONS": "--backends numpy --budget 0.01 --json run.json"}
    env |= {"PYTHONPATH": str(Path(tensorfuse.__file__).parents[1]), "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "tensorfuse", "run", "--bench", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 5 and done.stdout.startswith("total 60.0\n"), done.stderr
    (cell,) = report.load(str(tmp_path / "run.json"))["results"]
    assert (cell["workload"], cell["status"]) == ("train.py:3", "ok")
    assert cell["recorded"] == {"calls": 40, "replayed": 16, "shapes": 2}
