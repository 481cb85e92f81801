"""A primitive, a composite and a rewrite each take one file. The manual shows these three."""

import runpy
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse.tensor as T
from tensorfuse import function, scan
from tensorfuse.ops.elemwise import SCALARS
from tensorfuse.ops.primitive import PRIMITIVES, Primitive, SameShape
from tensorfuse.plan.rewrites import SIMPLIFYING

FOLDER = Path(__file__).with_name("outside")
VALUES = np.random.RandomState(0).randn(3, 4)


@pytest.fixture
def load(monkeypatch):
    monkeypatch.setattr(SIMPLIFYING, "table", {name: list(rules) for name, rules in SIMPLIFYING.table.items()})
    known = [(table, set(table)) for table in (SCALARS, PRIMITIVES)]
    yield lambda name: runpy.run_path(str(FOLDER / f"{name}.py"))[name]
    for table, names in known:
        for name in table.keys() - names:
            del table[name]


def assert_same_with_every_derivative(new, written_out):
    x = T.dmatrix("x")

    def uses(f):
        g = T.grad(T.sin(f(x)).sum(), x)
        return [f(x), g, T.grad((g * g).sum(), x), T.Rop(f(x), x, x * x), scan(lambda row: f(row[None])[0], x)[0]]

    f = function([x], uses(new) + uses(written_out))
    assert_allclose(*np.split(np.array(f(VALUES)), 2), 1e-9, 1e-12)
    assert "host nodes: none" in f.explain()


def test_an_elementwise_primitive(backend, load):
    assert_same_with_every_derivative(load("softsign"), lambda x: x / (1 + abs(x)))


def test_a_composite(backend, load):
    rms_norm = load("rms_norm")
    x = T.dmatrix()
    assert rms_norm(x, x[0]).owner.op.name == "rms_norm"
    assert_same_with_every_derivative(
        lambda x: rms_norm(x, x[0], epsilon=0.1), lambda x: x * x[0] / T.sqrt((x * x).mean(1, keepdims=True) + 0.1)
    )


def test_a_rewrite(backend, load):
    x = T.dmatrix()

    def names(f):
        return [node.op.name for node in f._compiled().plan.graph.nodes()]

    assert "neg" in names(function([x], T.cos(-x), backend="numpy"))
    runpy.run_path(str(FOLDER / "even_cosine.py"))
    assert "neg" not in names(function([x], T.cos(-x), backend="numpy"))
    assert_allclose(function([x], T.cos(-x))(VALUES), np.cos(VALUES))


def test_a_missing_derivative_is_an_error(load):
    class Opaque(SameShape, Primitive):
        name = "opaque"

        def compute(self, x):
            return x * 2

    x = T.dvector()
    with pytest.raises((NotImplementedError, TypeError), match="opaque"):
        T.grad(Opaque()(x).sum(), x)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_the_manual_shows_the_file(path):
    assert textwrap.indent(path.read_text(), "   ") in (FOLDER.parents[2] / "docs" / "extending.rst").read_text()
