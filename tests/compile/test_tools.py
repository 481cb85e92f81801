import subprocess
import sys

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.backend import registry
from tensorfuse.cli import info


def test_compare_agrees_and_changes_nothing(backend):
    x, w = T.vector(), tensorfuse.shared(np.ones(2))
    f = tensorfuse.function([x], T.tanh(x * w), updates={w: w + x}, backend="numpy")
    result = tensorfuse.compare(f, [1, 2], backends=[backend])
    assert result.agrees and f"{backend}: agrees" in str(result) and w.get_value().tolist() == [1, 1]


@pytest.mark.engine("jax")
def test_compare_names_the_first_node_that_parts(monkeypatch):
    from tensorfuse.backend.jax import Engine

    monkeypatch.setitem(Engine.lowerings, "sin", lambda tracer, node, x: x / 2)
    x = T.vector("x")

    def step(item, state):
        wave = T.sin(item + state)
        return wave * 2

    f = tensorfuse.function([x], tensorfuse.scan(step, T.exp(x), x[0])[0].sum(), backend="numpy")
    result = tensorfuse.compare(f, [1, 2], backends=["numpy", "jax"])
    assert result["numpy"].agrees and not result.agrees and "wave = T.sin(item + state)" in str(result)


def test_info(capsys, monkeypatch):
    monkeypatch.setitem(registry.ENGINES, "jax", ("not_an_installed_engine",))
    assert info.main(["numpy", "jax"]) == 0
    text = capsys.readouterr().out
    assert f"numpy {np.__version__}; devices: cpu" in text and 'pip install ".[jax]"' in text


def test_the_fixture_for_library_authors(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tensorfuse.pytest_plugin"]')
    (tmp_path / "test_it.py").write_text(
        "import tensorfuse\n"
        "def test_it(tensorfuse_backend):\n"
        "    assert tensorfuse.function([], []).backend == tensorfuse_backend\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--tensorfuse-backends=numpy,auto"]
    assert "2 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


def test_a_package_can_add_a_backend(tmp_path, monkeypatch):
    (tmp_path / "mine-1.0.dist-info").mkdir()
    (tmp_path / "mine-1.0.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (tmp_path / "mine-1.0.dist-info" / "entry_points.txt").write_text("[tensorfuse.backends]\nmine = my_backend\n")
    (tmp_path / "my_backend.py").write_text(
        "from tensorfuse.backend.numpy import *\n"
        "from tensorfuse.backend.numpy import Engine as Base\n"
        "class Engine(Base):\n"
        "    name = 'mine'\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    x = T.scalar()
    f = tensorfuse.function([x], x + 1, backend="Mine")
    assert "mine" in tensorfuse.available_backends() and f(1) == 2 and "backend: mine" in f.explain()
