"""A case is one Python expression in ``T`` and the arrays of ``inputs``. A group compiles to one function."""

import ast
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.table.inputs import VALUES

ANSWERS = Path(__file__).with_name("theano-1.0.5.json.xz")


@dataclass
class Group:
    """``cases`` is text, with cases between semicolons or lines. ``case -> other`` gives NumPy's spelling of a case.

    A case that starts with ``!`` is valid NumPy that Theano refuses or gets wrong, so only NumPy judges it.
    """

    name: str
    cases: object
    theano: bool = True  # compare values, dtypes, shapes and broadcast patterns with Theano's recorded answers
    numpy: bool = True  # compare values and shapes with the same text run on NumPy arrays
    floatX: str = "float64"
    optimised: bool = False  # Theano's answer needs its optimiser

    def __post_init__(self):
        text = self.cases if isinstance(self.cases, str) else ";".join(self.cases)
        pairs = [case.split(" -> ") for case in text.replace("\n", ";").split(";") if case.strip()]
        self.cases = {pair[0].strip(" !"): pair[-1].strip(" !") for pair in pairs}
        self.recorded = [pair[0].strip() for pair in pairs if self.theano and not pair[0].strip().startswith("!")]

    def key(self, case):
        return f"{self.floatX}: {case}"


def each(template, *choices):
    """The template filled with each word of ``choices``, or with each pair from two lists of words."""
    words = [choice.split() if isinstance(choice, str) else choice for choice in choices]
    return "".join(template.format(*chosen) + ";" for chosen in product(*words))


def used(cases):
    """The names of the arrays that the cases mention."""
    names = {node.id for case in cases for node in ast.walk(ast.parse(case)) if isinstance(node, ast.Name)}
    return [name for name in VALUES if name in names]


def build(case, T, names):
    """The list of the case's results."""
    result = eval(case, {"T": T, "np": np, **names})
    return list(result) if isinstance(result, (list, tuple)) else [result]


def numpy_answer(case):
    import scipy.special

    renamed = dict(eq="equal", neq="not_equal", lt="less", le="less_equal", gt="greater", ge="greater_equal")
    renamed |= dict(sub="subtract", mul="multiply", true_div="divide", int_div="floor_divide", pow="power")
    renamed |= dict(neg="negative", abs_="abs", sgn="sign", sqr="square", switch="where", inv="reciprocal")
    like_theano = SimpleNamespace(**vars(scipy.special))
    vars(like_theano).update(vars(np), **{ours: getattr(np, theirs) for ours, theirs in renamed.items()})
    like_theano.extra_ops = like_theano

    def written(x, key, y, add=False):
        x = x.copy()
        np.add.at(x, key, y) if add else x.__setitem__(key, y)
        return x

    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in build(case, like_theano, {**VALUES, "written": written, "at": np.s_})]
