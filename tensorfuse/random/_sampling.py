"""Turn uniform draws into other distributions, consuming them in the order that Theano does."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.control import Carry, Check, OpenLoop
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Gather, Scatter, concat, slice_axis, take_along_last
from tensorfuse.ops.matmul import swap_last
from tensorfuse.ops.order import ArgSort
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.reduce import ArgMax, Cumulative, reduce
from tensorfuse.ops.shape import full_like, iota, reshape, zeros


def _radius(u: Variable) -> Variable:
    return E.sqrt(constant(-2, u.dtype) * E.log(u))


def box_muller(u: Variable, half: Size, redraw: Callable[[Variable], Variable] | None = None) -> Variable:
    """``2 * half`` standard normal values from as many uniform ones.

    ``redraw(count)`` gives a vector as long as ``u`` that starts with ``count`` fresh uniform values. With it, a value
    beyond 2 gets a new radius below 2, and moves behind the others of its half.
    """
    radius = _radius(slice_axis(u, 0, 0, half))
    angle = constant(2 * math.pi, u.dtype) * slice_axis(u, 0, half, half)
    directions = [E.cos(angle), E.sin(angle)]
    z = concat([radius * direction for direction in directions], 0)
    if redraw is None:
        return z
    far = abs(z) > 2
    seen = Cumulative("cumsum", 0)(cast(far, "int64"))
    total, in_first = (reduce("sum", cast(part, "int64")) for part in (far, slice_axis(far, 0, 0, half)))
    low = constant(math.exp(-2), u.dtype)
    fresh = Gather()(redraw(total), E.maximum(seen - 1, 0)) * (1 - low) + low
    z = E.switch(far, _radius(fresh) * concat(directions, 0), z)
    position = iota(2 * half)
    first = position < half
    behind = seen - 1 + E.switch(first, half - in_first, 2 * half - total)
    return Scatter("set")(full_like(z, 0), z, E.switch(far, behind, position - seen + E.switch(first, 0, in_first)))


def _bounds(p: Variable) -> Variable:
    return Cumulative("cumsum", 1)(cast(p, "float64"))


def counts(p: Variable, u: Variable, n: Size) -> Variable:
    """Each outcome's count in ``n`` trials, for each row of ``p``. Trial t of row r uses ``u[t * rows + r]``."""
    rows, outcomes = dims(p)
    bounds = with_pattern(_bounds(p), (False, False))
    trials = cast(swap_last(reshape(u, (n, rows))), "float64")
    if isinstance(n, int) and n == 1:
        below = cast(trials < bounds, "int32")
    else:
        # Sorting the bounds in among the trials needs no array of trials by outcomes.
        order = ArgSort()(concat([bounds, trials], 1))
        running = Cumulative("cumsum", 1)(cast(order >= outcomes, "int64"))
        below = take_along_last(running, slice_axis(ArgSort()(order), 1, 0, outcomes))
    before = slice_axis(concat([zeros((rows, 1), below.dtype), below], 1), 1, 0, outcomes)
    return with_pattern(below - before, p.broadcastable)


def distinct_choices(p: Variable, u: Variable, n: Size) -> Variable:
    """``n`` different outcomes for each row of ``p``. Choice t of row r uses ``u[t * rows + r]``."""
    message = f"Cannot sample without replacement more outcomes than the rows of '{p}' have. Ask for fewer."
    rows, outcomes = dims(p)
    p = with_pattern(Check("ValueError", message)(p, as_size(n) <= outcomes), (False, False))
    trials = with_pattern(reshape(cast(u, "float64"), (n, rows)), (False, False))
    left, trial = p.type(), tensor_type(trials.dtype, (False,))()
    bounds = _bounds(left)
    # Where rounding leaves the total below the draw, the last outcome that is still possible is taken.
    reached = (bounds > dimshuffle(trial, (0, "x"))) | (bounds >= reduce("max", bounds, [1], keepdims=True))
    chosen = ArgMax(1)(cast(reached & (left > 0), "int32"))
    rest = E.switch(E.eq(iota(outcomes), dimshuffle(chosen, (0, "x"))), 0, left)
    rest = cast(rest / reduce("sum", rest, [1], keepdims=True), p.dtype)
    _, choices = OpenLoop(n, [Carry(p, left, rest)], [(trials, trial)], [chosen]).close()
    return swap_last(choices)
