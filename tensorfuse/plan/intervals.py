"""The values that an integer array may hold, so that an index which cannot be outside its axis needs no check."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.primitive import Size, has
from tensorfuse.ops.traits import Trait

if TYPE_CHECKING:
    from tensorfuse.plan.simplify import Simplifier

#: The least and the most.
Bounds = tuple[int, int]
_DEEPEST = 24  # operations that are looked through at a time
_MONOTONE: dict[str, Callable[[int, int], int]] = dict(add=operator.add, subtract=operator.sub, multiply=operator.mul)
_MONOTONE |= dict(minimum=min, maximum=max)
_NUMPYS = {"sub": "subtract", "mul": "multiply", "int_div": "floor_divide", "mod": "remainder", "and": "bitwise_and"}


def bounds_of_dtype(dtype: str | np.dtype) -> Bounds:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def bounds_after(name: str, x: Bounds, y: Bounds) -> Bounds | None:
    """Of a ufunc's true result; None if they are not known."""
    if name in _MONOTONE or name == "floor_divide" and y[0] > 0:
        corners = [_MONOTONE.get(name, operator.floordiv)(a, b) for a in x for b in y]
        return min(corners), max(corners)
    if name == "remainder" and y[0] > 0:
        return 0, y[1] - 1
    if name == "bitwise_and" and max(x[0], y[0]) >= 0:
        return 0, min(high for low, high in (x, y) if low >= 0)
    if name in ("power", "left_shift") and 0 <= y[1] <= 64:
        size = max(map(abs, x)) ** y[1] if name == "power" else max(map(abs, x)) << y[1]
        return 0 if x[0] >= 0 else -size, max(size, 1)
    if name == "right_shift" and y[0] >= 0 and x[0] >= 0:
        return 0, x[1] >> min(y[0], 64)
    return None


def is_inside(s: Simplifier, index: Variable, n: Size) -> bool:
    """Whether every element is from 0 to ``n - 1``."""
    while has(index.owner, Trait.MOVES):
        index = index.owner.inputs[0]
    if isinstance(n, int):
        low, high = _bounds(s, index, _DEEPEST)
        return low >= 0 and high < n
    return _length_indexed(s, index) is n


def _length_indexed(s: Simplifier, x: Variable) -> Size | None:
    """Of the axis in which these are positions."""
    name = getattr(x.owner and x.owner.op, "name", None)
    if name in ("argsort", "argmax", "nonzero"):
        return s.of(x.owner.inputs[0])[getattr(x.owner.op, "axis", -1)]
    return s.size(x.owner.inputs[0]) if name == "iota" else None


def _bounds(s: Simplifier, x: Variable, depth: int) -> Bounds:
    if x not in s.bounds:
        (least, most), found = bounds_of_dtype(x.dtype), _unwrapped(s, x, depth - 1) if depth else None
        s.bounds[x] = found if found is not None and least <= found[0] and found[1] <= most else (least, most)
    return s.bounds[x]


def _unwrapped(s: Simplifier, x: Variable, depth: int) -> Bounds | None:
    """As they would be if the dtype had room for them."""
    if isinstance(x, Constant):
        return (int(x.data.min()), int(x.data.max())) if x.data.size else None
    if x.owner is None or x.dtype == "bool":
        return None
    if isinstance(n := _length_indexed(s, x), int):
        return 0, max(n - 1, 0)
    name, operands = getattr(x.owner.op, "name", ""), x.owner.inputs
    if has(x.owner, Trait.MOVES) or name == "cast" and operands[0].dtype in DISCRETE_DTYPES:
        return _bounds(s, operands[0], depth)
    if name in ("switch", "concat"):
        lows, highs = zip(*(_bounds(s, y, depth) for y in operands[name == "switch" :]), strict=True)
        return min(lows), max(highs)
    if name in (*_NUMPYS, "add", "minimum", "maximum", "right_shift") and len(operands) == 2:
        return bounds_after(_NUMPYS.get(name, name), *(_bounds(s, y, depth) for y in operands))
    return None
