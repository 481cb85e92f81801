"""Batch, layer and other norms: (x - mean) / sqrt(variance + epsilon) * scale + bias, however it is grouped."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, dims
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.matching import made, named, square
from tensorfuse.ops.norms import Normalise
from tensorfuse.ops.primitive import maker
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import broadcast
from tensorfuse.transform.spelled.forms import Finder, Placed, Spelled, factors, in_place, match, number, operands

_ROOT = made("sqrt", named("base")) | named("base") ** named("power")
_SQUARE = square(named("base"))


class _Deviation(NamedTuple):
    """``root`` is (variance + epsilon) ** power."""

    root: Variable
    power: float
    epsilon: float


def _counted(n: Variable, x: Variable) -> list[int | None]:
    """The axes of ``x`` whose lengths ``n`` is the product of; None for any other factor."""
    if parts := operands(n, "cast", "mul"):
        return [axis for part in parts for axis in _counted(part, x)] if n.dtype in ("int64", x.dtype) else [None]
    node = maker(n, Dim)
    return [node.op.axis if node is not None and node.inputs[0] is x else None]


def _averaged(mean: Placed) -> tuple[Variable, tuple[int, ...]] | None:
    """What it is the mean of, and over which axes, if it lies along the others."""
    total, n = mean.operands("true_div") or (None, None)
    if total is None or n is None or not (terms := operands(total.value, "sum")):
        return None
    x, axes = terms[0], total.value.owner.op.axes
    long = [axis for axis, flag in enumerate(x.broadcastable) if not flag]
    counted = _counted(n.value, x)
    fits = total.long == [axis for axis in long if axis not in axes]
    return (x, axes) if fits and len(counted) == len(set(counted)) and set(counted) == set(long) & set(axes) else None


def _untied(x: Placed) -> tuple[Placed, list[Placed]]:
    """``a`` and [``b``] of ``a + 0 * b``, by which Lasagne has a running average ``b`` updated."""
    a, *rest = x.operands("add") or (x,)
    zero, *tied = rest[0].operands("mul") or (x,) if len(rest) == 1 else (x,)
    return (a, tied) if len(tied) == 1 and number(zero.value) == 0 and tied[0].long == a.long else (x, [])


def _centred(c: Placed) -> tuple[Variable, tuple[int, ...], Placed, list[Placed]] | None:
    """x, the axes, the mean and what is tied to it, of ``x - mean``."""
    if not (parts := operands(c.value, "sub") if c == Placed.whole(c.value) else []):
        return None
    mean, tied = _untied(Placed.whole(parts[1]).bare)
    found = _averaged(mean)
    return (*found, mean, tied) if found and found[0] is parts[0] else None


def finder(root: Variable) -> Finder | None:
    if not (found := match(_ROOT, root)):
        return None
    base, power = found["base"], number(found["power"]) if "power" in found else 0.5
    if power is None or abs(power) != 0.5:
        return None
    terms = operands(Placed.whole(base).bare.value, "add")
    epsilon = next(filter(None, map(number, terms)), 0)
    return partial(_norm, _Deviation(root, power, epsilon)) if epsilon > 0 and len(terms) == 2 else None


def _norm(deviation: _Deviation, y: Variable) -> Spelled | None:
    if len(terms := operands(y, "add")) != 2:
        return _scaled(deviation, y, y, [])
    pairs = (terms, terms[::-1])
    return next(filter(None, (_scaled(deviation, y, a, [Placed.whole(b).bare]) for a, b in pairs)), None)


def _scaled(deviation: _Deviation, y: Variable, product: Variable, bias: list[Placed]) -> Spelled | None:
    def is_inverse(x: Placed) -> bool:
        inverted = x.operands("inv") if deviation.power > 0 else [x]
        return bool(inverted) and inverted[0].value is deviation.root

    found = factors(Placed.whole(product), is_inverse) if product.ndim == y.ndim else []
    ties = [tie for x, _ in found for tie in _untied(x)[1]]
    found = [(_untied(x)[0], power) for x, power in found]
    roots = [(x, power) for x, power in found if is_inverse(x) or x.value is deviation.root]
    centres = [x for x, _ in found if _centred(x)]
    if len(roots) != 1 or len(centres) != 1 or not (centre := _centred(centres[0])):
        return None
    (root, power), (x, axes, mean, tied) = roots[0], centre
    ties += tied
    under = (root.operands("inv") or [root])[0].operands("sqrt", "pow")[0].operands("add")
    averaged = next(filter(None, map(_averaged, under)), None)
    squared = averaged and match(_SQUARE, averaged[0])
    other = squared and _centred(Placed.whole(squared["base"]))
    scales = [pair for pair in found if pair not in (roots[0], (centres[0], 1))]
    alike = averaged and other and other[:2] == (x, axes) == (x, averaged[1]) and not other[3]
    fits = alike and power == (1 if is_inverse(root) else -1)
    given = [*(part for part, _ in scales), *ties, *bias]
    # The parameters are the same for all that is averaged, as in a batch norm, or for all else, as in a layer norm.
    varying = {axis in axes for part in given for axis in part.long}
    if not fits or len(varying) > 1 or len(scales) != len(found) - 2 or any(power < 0 for _, power in scales):
        return None

    def build(x: Variable, *leaves: Variable) -> list[Variable]:
        placed = [in_place(leaf, part.place, x.ndim) for leaf, part in zip(leaves, given, strict=True)]
        neutral = [broadcast(like(n, x), dims(placed[0]) if placed else [1] * x.ndim) for n in (1, 0)]
        ones = [1 + 0 * tie for tie in placed[len(scales) :][: len(ties)]]  # or NaN
        scale = reduce(E.mul, [*placed[: len(scales)], *ones] or neutral[:1])
        return Normalise(axes)(x, scale, placed[-1] if bias else neutral[1], like(deviation.epsilon, x))

    parts = {mean.value: (1, mean.place)} | ({root.value: (2, root.place)} if is_inverse(root) else {})
    # Parameters that are computed might be computed from those parts.
    plain = all(part.value.owner is None for part in given)
    return Spelled(y, [x, *(part.value for part in given)], build, parts if plain else {})
