import re
import runpy
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

import tensorfuse
from tensorfuse.ops.elemwise import SCALARS
from tensorfuse.ops.primitive import PRIMITIVES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.rst", *sorted((ROOT / "docs").rglob("*.rst"))]
NEEDS = ("jax", "torch", "tensorflow", "mxnet", "pytensor")


def code_of(page):
    blocks = re.findall(r"^( *)\.\. code-block:: python\n\n((?:\1 +.*\n|\n)+)", page.read_text() + "\n", re.M)
    return "\n".join(textwrap.dedent(block) for _, block in blocks)


def case(page):
    code = code_of(page)
    engines = [name for name in NEEDS if re.search(rf"^(import|from) {name}\b|backend=\"{name}\"", code, re.M)]
    marks = [pytest.mark.engine(*engines)] * bool(engines) + [pytest.mark.extras] * ("import onnx" in code)
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if code_of(page)])
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(code_of(page))
    assert runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")


def test_the_index_lists_every_page():
    listed = (ROOT / "docs" / "index.rst").read_text().split()
    assert [page for page in PAGES[1:] if page.stem not in (*listed, "index") and page.parent.name != "backends"] == []


@pytest.mark.parametrize("name", ["sandbox", "weights", "argscope"])
def test_the_model_examples_run(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


@pytest.fixture(scope="module")
def support():
    return runpy.run_path(str(ROOT / "docs" / "support.py"))


def test_the_support_table_is_current(backend, support, monkeypatch):
    monkeypatch.setenv("TENSORFUSE_THEANO_MODE", "tuned")
    monkeypatch.setenv("TENSORFUSE_TF_JIT", "auto")
    backend = tensorfuse.get_session().engine.home if backend == "auto" else backend
    # Without the real Theano, its mode runs PyTensor.
    real = backend != "theano" or find_spec("theano")
    assert support["read"]()[backend if real else "pytensor"] == support["column"](backend)


def test_the_support_table_has_every_primitive(support):
    families = {"elemwise", "reduce", "cumulative", "gather_gradient", "dim", "ufunc", "gradient", "unset"}
    families |= {"host_draw", "generator_draw", "host_call"}
    ours = {name: cls for name, cls in PRIMITIVES.items() if cls.__module__.startswith("tensorfuse.ops.")}
    lowered = {name for name, cls in ours.items() if cls.surface is not True}
    assert (lowered - families) | set(SCALARS) <= set(support["samples"]())
