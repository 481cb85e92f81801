"""Softmax as exp(z - max) over its sum, gelu by tanh or by erf, and relu as Theano has it."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims
from tensorfuse.ops.control import Check
from tensorfuse.ops.matching import made, named
from tensorfuse.ops.nets import Relu, Softmax, gelu
from tensorfuse.transform.spelled.forms import (
    Finder,
    Placed,
    Spelled,
    factors,
    in_place,
    is_near,
    kind,
    match,
    number,
    operands,
)

_ROOT = math.sqrt(2 / math.pi)
#: For each function that a gelu is made of: the coefficients of its operand, and what is added to its result.
_GELUS = {"tanh": ((0, _ROOT, 0, 0.044715 * _ROOT), 1), "erfc": ((0, -math.sqrt(0.5)), 0)}
_X = named("x")
_RISE = (_X + made("abs", _X).called("size")).called("total")
_RELU = _RISE * named("half") | _RISE / named("two")
_EXP_OF_LOWERED = made("exp", named("z") - named("top")).called("e")
_SOFTMAX = _EXP_OF_LOWERED / named("total")
_CURVE = made(tuple(_GELUS), made(("mul", "neg", "true_div", "add")))


def finder(y: Variable) -> Finder | None:
    if match(_EXP_OF_LOWERED, y):
        return partial(_softmax, y)
    if match(_CURVE, y) is not None:
        return partial(_gelu, y)
    return partial(_relu, y) if kind(y) == "abs" else None


def _relu(size: Variable, y: Variable) -> Spelled | None:
    if (found := match(_RELU, y, size=size)) and list(_coefficients(y, found["total"], 1)) == [0, 0.5]:
        return Spelled(y, [found["x"]], lambda x: [Relu()(x)])
    return None


def _over_last(y: Variable, name: str, x: Variable) -> bool:
    found = Placed.whole(y).bare
    axes = operands(found.value, name) == [x] and found.value.owner.op.axes
    return axes == (x.ndim - 1,) and found.place == tuple(range(x.ndim - 1))


def _unmarked(top: Variable) -> Variable:
    """The maximum's gradient cancels, so it may be scaled or stopped."""
    x, place = Placed.whole(top).bare
    if operands(x, "grad_marker") and x.owner.op.kind in ("scale", "zero", "disconnected"):
        return in_place(x.owner.inputs[0], place, top.ndim) if None not in place else top
    return top


def _softmax(e: Variable, y: Variable) -> Spelled | None:
    if not (found := match(_SOFTMAX, y, e=e)):
        return None
    z = found["z"]
    if not _over_last(found["total"], "sum", e) or not _over_last(_unmarked(found["top"]), "max", z):
        return None
    check = Check("ValueError", "A maximum needs at least one element.")
    return Spelled(y, [z], lambda z: [Softmax()(check(z, as_size(dims(z)[-1]) > 0))], same_rounding=True)


def _coefficients(y: Variable, x: Variable, depth: int = 6) -> Array:
    """Of ``y`` as a polynomial in ``x``; NaN if it is none."""
    if y is x or (value := number(y)) is not None:
        return np.array([0.0, 1.0] if y is x else [value], float)
    name, polynomial = kind(y) if depth else None, np.polynomial.polynomial
    parts = [_coefficients(z, x, depth - 1) for z in operands(y, "add", "mul", "neg", "sqr", "pow", "true_div") if name]
    if name == "neg":
        return -parts[0]
    if name in ("add", "mul"):
        return reduce(polynomial.polyadd if name == "add" else polynomial.polymul, parts)
    if name == "sqr":
        return polynomial.polypow(parts[0], 2)
    if name == "pow" and list(parts[1]) in ([2], [3]):
        return polynomial.polypow(parts[0], int(parts[1][0]))
    return parts[0] / parts[1] if name == "true_div" and len(parts[1]) == 1 and parts[1][0] else np.array([np.nan])


def _gelu(curve: Variable, y: Variable) -> Spelled | None:
    if kind(y) not in ("mul", "true_div") or y.dtype not in ("float32", "float64"):
        return None
    expected, offset = _GELUS[curve.owner.op.name]

    def is_x(part: Placed) -> bool:
        given = _coefficients(curve.owner.inputs[0], part.value) if part == Placed.whole(part.value) else ()
        return len(given) == len(expected) and all(map(partial(is_near, dtype=y.dtype), given, expected))

    found = factors(Placed.whole(y), lambda part: part.value is not y and is_x(part))
    arrays = [part for part, power in found if power > 0 and number(part.value) is None]
    numbers = [value**power for part, power in found if (value := number(part.value))]
    if len(arrays) != 2 or len(numbers) != len(found) - 2 or math.prod(numbers) != 0.5:
        return None
    for x, rise in (arrays, arrays[::-1]):
        if rise == Placed.whole(rise.value) and list(_coefficients(rise.value, curve, 1)) == [offset, 1] and is_x(x):
            return Spelled(y, [x.value], lambda x: [gelu(x, approximate=bool(offset))])
    return None
