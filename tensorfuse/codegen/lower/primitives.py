"""How each primitive is lowered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from tensorfuse.codegen import lengths
from tensorfuse.codegen.arrays import (
    Array,
    Expression,
    Shape,
    View,
    apply,
    cast,
    empty,
    integer,
    may_agree,
    number,
    positions,
    replaced,
    require,
    scalar,
    shifted,
)
from tensorfuse.codegen.kernels.elementwise import OPERATIONS, neutral
from tensorfuse.codegen.kernels.running import RunningKernel
from tensorfuse.codegen.lengths import Length, at_most, estimate, fixed, fixed_length, varies
from tensorfuse.codegen.lower import (
    control,
    convolution,
    draws,
    factorisations,
    fourier,
    host,
    integers,
    products,
    sorting,
)
from tensorfuse.codegen.lower.graphs import Lowering, Rule
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.passes.forwarding import overwrites_own
from tensorfuse.codegen.steps import Call, Nest, Store
from tensorfuse.graph.types import COMPLEX_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.elemwise import SCALARS
from tensorfuse.ops.generators import GeneratorDraw
from tensorfuse.ops.index import Scatter
from tensorfuse.ops.primitive import operands_of
from tensorfuse.plan.complexes import has_complex

_COMBINES = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum", "all": "and", "any": "or"}
_COMBINES |= {"cumsum": "add", "cumprod": "mul"}
#: The others are done in parts. A write in parts would have to join the whole array again.
_OF_COMPLEX = "real imag complex dim broadcast rebroadcast copy loop cond fft solve slice_update scatter".split()
_OF_COMPLEX += ["concat", "roll"]
_NO_HALVES = ("matmul", "conv", "conv_input_grad", "conv_filter_grad")


def _updated(t: Lowering, node: Apply, old: Array, *operands: Array) -> Array:
    """A scatter or an update of a slice. It is made in place if that is less work than a copy."""
    x, y, is_slice = node.inputs[0], operands[0], not isinstance(node.op, Scatter)
    order = (old.order or y.order) if is_slice else ()
    is_most = is_slice and 2 * estimate(y.size) > estimate(old.size) > t.schedule.small_copy
    buffer = (old.in_order if is_slice else old).whole_buffer
    starts = None
    if is_most and node.op.mode == "set" and set(node.op.steps) == {1}:
        given = dict(zip(node.op.axes, map(t.known, node.inputs[2::2]), strict=True))
        known = tuple(n for axis in range(x.ndim) if (n := given.get(axis, 0)) is not None)
        starts = known if len(known) == len(old.shape) and not varies(*known, *old.shape, *y.shape) else None
    # If most of it is replaced by a value that would have to be stored first, the rest is copied instead.
    is_in_the_way = starts is not None and buffer is not None and _overtakes(old, starts, y)
    if not is_in_the_way and t.claim(node, x, buffer):
        return write(t, node, old, list(map(t.value, node.inputs[1:])))
    if starts is not None:
        return write(t, node, t.steps.framed(old, starts, y.shape, order)[0], operands)
    return write(t, node, t.steps.stored(old, order), operands)


def _overtakes(old: Array, starts: Shape, y: Array) -> bool:
    return overwrites_own(old.restrided(y.shape, lambda strides: strides, starts), y.element) is None


def write(t: Lowering, node: Apply, target: Array, operands: Sequence[Array]) -> Array:
    """A scatter or an update of a slice, made in ``target``."""
    y, *where = operands
    combine = "add" if node.op.mode == "add" else ""
    if isinstance(node.op, Scatter):
        if estimate(where[0].size) > t.schedule.small_copy:  # the stores are made one by one, and this is in vectors
            y, *where = (t.steps.strided(x) if x.element.cost > 2 * t.schedule.cheap else x for x in operands)
        t.steps.assign(_indexed(target, where), y, combine, tuple(range(len(where[0].shape))))
    else:
        t.steps.assign(_box(t, node, target, node.inputs[2:], where), y, combine)
    return target


def _box(t: Lowering, node: Apply, x: Array, bounds: Sequence[Variable], values: Sequence[Array]) -> Array:
    parts = zip(node.op.axes, node.op.steps, bounds[::2], values[::2], t.sizes(bounds[1::2]), strict=True)
    for axis, step, start, value, length in parts:
        first, room = t.known(start), x.room(axis, length, step)
        if first is None:
            value = cast(t.steps.stored(value) if value.element.cost > t.schedule.cheap else value, "int64")
            t.steps.check(*([room] if length else []))
        elif at_most(1, length):  # an empty slice may start anywhere
            t.steps.check(first, room - first)
        x = x.window(axis, value if first is None else first, length, step)
    return x


def _indexed(x: Array, indices: Sequence[Array]) -> Array:
    """``x[indices]`` as a place in memory. A position that is outside, and so fails a check, is moved inside."""
    count, lead = len(indices), indices[0].shape
    shape, new = lead + x.shape[count:], (0,) * (len(x.shape) - count)
    require(all(all(map(may_agree, index.shape, lead)) for index in indices))
    require(0 in shape or 0 not in x.shape or varies(*lead))
    shifts = [Array(x.shape, y).restrided(shape, lambda old: (0,) * len(shape)).element for y in x.element.operands]
    for index, n, stride in zip(indices, x.shape, x.view.strides, strict=False):
        position = cast(index, "int64").restrided(shape, lambda old: old + new).element
        inside = Expression("confine", "int64", [position, integer(n - 1, len(shape))])
        shifts = shifted(shifts, inside, stride, len(shape))
    view = View(x.view.buffer, x.view.offset, (0,) * len(lead) + x.view.strides[count:])
    return Array(shape, Expression("load", x.dtype, shifts, view))


def _gather(t: Lowering, node: Apply, x: Array, *indices: Array) -> Array:
    result = _indexed(
        t.steps.strided(x), [t.steps.strided(i) if i.element.cost > t.schedule.cheap else i for i in indices]
    )
    # Stored, unless its one reader can fetch the rows as it goes, or only puts the axes back.
    readers = t.uses.readers(node.out)
    if len(readers) != 1 or x.element.operands:
        return t.steps.stored(result)
    return (
        result if x.is_dense or readers[0].op.name == "dimshuffle" and x.in_order.is_dense else t.steps.stored(result)
    )


def _elementwise(t: Lowering, node: Apply, *operands: Array) -> Array:
    if t.in_body and not node.out.ndim and (known := integers.folded(t.steps, node.op.kind, operands)) is not None:
        return known
    shape = apply("", "", *operands).shape
    return Array(shape, Expression(node.op.kind, node.out.dtype, [t.stretched(x, shape).element for x in operands]))


def _power(t: Lowering, node: Apply, x: Array, y: Array) -> Array:
    """A small constant exponent that is a whole number or a half takes a few products and a root."""
    power = float(known.data) if isinstance(known := node.inputs[1], Constant) and not known.ndim else 0.25
    if (2 * power) % 1 or not 1 <= abs(power) <= 4 or x.dtype == "float16":
        return _elementwise(t, node, x, y)
    base = apply("true_div", x.dtype, number(1, x.dtype), x) if power < 0 else x
    factors = [base] * int(abs(power))
    if power % 1:  # as in C, it is positive for -0 and -inf
        size = apply("abs", x.dtype, base)
        signed = apply(
            "switch",
            x.dtype,
            apply("eq", "bool", x, number(-math.inf, x.dtype)),
            size,
            apply("add", x.dtype, x, number(0, x.dtype)),
        )
        nan = apply("lt", "bool", signed, number(0, x.dtype))
        factors = [
            apply("switch", x.dtype, nan, number(math.nan, x.dtype), apply("sqrt", x.dtype, size)),
            *[size] * len(factors),
        ]
    return reduce(partial(apply, "mul", x.dtype), factors)


def _by_exponents(t: Lowering, node: Apply, x: Array, *n: Array) -> Array | list[Array]:
    """``frexp``, or with ``n`` ``ldexp``."""
    if not n:
        x = t.steps.strided(x)
        return [apply("fraction", x.dtype, x), apply("exponent", "int32", x)]
    low, high = (number(end, n[0].dtype) for end in (-(2**20), 2**20))
    return apply("ldexp", x.dtype, x, apply("minimum", low.dtype, apply("maximum", low.dtype, n[0], low), high))


def _part(t: Lowering, node: Apply, z: Array) -> Array:
    rank = len(z.shape) - 1
    return z.window(rank, int(node.op.kind == "imag"), 1).transposed(range(rank))


def _side_by_side(parts: Sequence[Array]) -> Array | None:
    """Two arrays along a new last axis, if they lie so already."""
    if len(parts) != 2 or any(x.shape != parts[0].shape or x.element.op != "load" or x.element.operands for x in parts):
        return None
    (first, second), x = (x.view for x in parts), parts[0]
    both = Expression("load", x.dtype, (), first._replace(strides=(*first.strides, 1)))
    return Array((*x.shape, 2), both) if second == first._replace(offset=first.offset + 1) else None


def _complex(t: Lowering, node: Apply, *parts: Array) -> Array:
    if (both := _side_by_side(parts)) is not None:
        return both
    shape = apply("", "", *parts).shape
    order = apply("", "", *parts).order
    result = empty((*shape, 2), parts[0].dtype, order and (*order, len(shape)))
    targets = (result.window(len(shape), k, 1).transposed(range(len(shape))).element for k in (0, 1))
    t.steps.nest(
        shape, [Store(target, t.stretched(x, shape).element) for target, x in zip(targets, parts, strict=True)]
    )
    return result


def _broadcast(t: Lowering, node: Apply, x: Array, *sizes: Array) -> Array:
    if node.out.dtype not in COMPLEX_DTYPES:
        return t.stretched(x, t.sizes(node.inputs[1:]))
    return (x if node.inputs[0].ndim else x.transposed([*["x"] * len(sizes), 0])).stretched(
        (*t.sizes(node.inputs[1:]), 2)
    )


def _flip(t: Lowering, node: Apply, x: Array) -> Array:
    for axis in node.op.axes:
        x = x.window(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def _roll(t: Lowering, node: Apply, x: Array, shift: Array) -> Array:
    """Two copies whose lengths vary."""
    axis, result, steps = node.op.axis, empty(x.shape, x.dtype, x.order), Steps(t.schedule, t.steps.lines)
    n = x.shape[axis]
    k = steps.let(apply("confine", "int64", shift, scalar(n)), [0], [n], estimate(n) // 2)
    steps.assign(result.window(axis, 0, k), x.window(axis, n - k, k))
    steps.assign(result.window(axis, k, n - k), x.window(axis, 0, n - k))
    t.steps.as_one(steps.items)
    return result


def _concat(t: Lowering, node: Apply, *parts: Array) -> Array:
    """A part that was itself joined only for this is made in its place here, as when a padding has several axes."""
    axis, items = getattr(node.op, "axis", 0), t.steps.items
    if 0 < axis == len(parts[0].shape) - 1 and all(type(n := x.shape[axis]) is int and n == 1 for x in parts):
        if (both := _side_by_side([x.transposed(range(axis)) for x in parts])) is not None:
            return both
    start: Length = 0
    parts = tuple(part if part.shape else part.stretched((1,)) for part in parts)  # the scalars of a pack
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    result, made = empty(shape, parts[0].dtype, max(parts, key=lambda part: estimate(part.size)).order), []
    for x, part in zip(node.inputs, parts, strict=True):
        place, first = result.window(axis, start, part.shape[axis]), len(items)
        is_own = x in t.joined and t.uses.is_private(x)
        if is_own and not varies(*shape, *part.shape):
            require(place.shape == part.shape)
            for k, corner in t.joined.pop(x):
                assert isinstance(nest := items[k], Nest)
                target = place.restrided(nest.shape, tuple, corner).element
                items[k] = replace(nest, stores=[Store(target, nest.stores[0].value)])
                made.append((k, replaced(corner, axis, corner[axis] + start)))
        else:
            t.steps.assign(place, part)
            made += [(k, replaced((0,) * len(shape), axis, start)) for k in range(first, len(items))]
        start += part.shape[axis]
    t.joined[node.out] = made
    return result


def _reduced(t: Lowering, node: Apply, x: Array) -> Array:
    dtype = node.op.dtype
    terms = cast(cast(x, dtype), "float32" if dtype == "float16" else dtype)
    return cast(t.steps.reduced(_COMBINES[node.op.kind], terms, node.op.axes), dtype)


def _argmax(t: Lowering, node: Apply, x: Array) -> Array:
    """A long axis is read once, for the largest of each block. Only the first block with the largest is searched."""
    steps, axis = t.steps, node.op.axis
    x, n = x if x.element.cost <= t.schedule.cheap else steps.strided(x), x.shape[axis]
    size = t.schedule.block * (8 if at_most(64 * t.schedule.block, n) else 1)
    if varies(*x.shape) or not at_most(4 * size, n) or x.order[-1:] not in ((), (axis,)) or not x.size:
        return _first_largest(steps, x, axis)
    whole, single = fixed_length(n) // size, replaced(x.shape, axis, 1)
    blocks = steps.reshaped(x.window(axis, 0, whole * size), (*x.shape[:axis], whole, size, *x.shape[axis + 1 :]))
    tops = empty(replaced(x.shape, axis, whole + 1), x.dtype)
    steps.assign(tops.window(axis, 0, whole), steps.reduced("maximum", blocks, [axis + 1]))
    last = steps.reduced("maximum", x.window(axis, n - size, size), [axis])
    steps.assign(tops.window(axis, whole, 1), steps.reshaped(last, single))
    start = apply("mul", "int64", _first_largest(steps, tops, axis), scalar(size))
    start = steps.stored(apply("minimum", "int64", start, scalar(n - size)))
    return apply(
        "add", "int64", start, _first_largest(steps, x.window(axis, steps.reshaped(start, single), size), axis)
    )


def _first_largest(steps: Steps, x: Array, axis: int) -> Array:
    top = steps.reshaped(steps.reduced("maximum", x, [axis]), replaced(x.shape, axis, 1))
    hit = apply("or", "bool", apply("eq", "bool", x, top), apply("neq", "bool", x, x))
    never = number(neutral("minimum", "int64"), "int64")
    return steps.reduced("minimum", apply("switch", "int64", hit, positions(x.shape, axis), never), [axis])


def _cumulative(t: Lowering, node: Apply, x: Array) -> Array:
    axis, rank = node.op.axis, len(x.shape)
    is_along_rows = [k for k in x.order or range(rank) if x.shape[k] != 1][-1:] == [axis]
    if is_along_rows and not varies(*x.shape) and x.size and estimate(x.shape[axis]) > t.schedule.block:
        order = [*range(axis), *range(axis + 1, rank), axis]
        return _running(t.steps, x.transposed(order), _COMBINES[node.op.kind]).transposed(
            [*map(order.index, range(rank))]
        )
    result = t.steps.stored(x)
    if not at_most(n := x.shape[axis] - 1, 0):
        t.steps.assign(result.window(axis, 1, n), result.window(axis, 0, n), _COMBINES[node.op.kind], (axis,))
    return result


def _running(steps: Steps, x: Array, combine: str) -> Array:
    rows, n = lengths.product(x.shape[:-1]), x.shape[-1]
    terms = steps.reshaped(x if x.is_strided and not x.element.operands else steps.stored(x), (rows, n))
    source, target = terms.view.buffer, steps.buffer(result := empty(x.shape, x.dtype))
    assert source is not None
    kernel, arguments = RunningKernel(x.dtype, combine), [source, terms.view.offset, target, *terms.view.strides, n]
    steps.items.append(Call(kernel, arguments, rows, 3 * x.size, True, {source}, {target}, steps.lines))
    return result


def _matmul(t: Lowering, node: Apply, a: Array, b: Array) -> Array:
    if has_complex(node):
        return products.by_complex_vector(
            t.steps, *((a, b) if node.inputs[0].ndim == 2 else (b.transposed([1, 0, 2]), a))
        )
    for x, y in (node.inputs, node.inputs[::-1]):
        if x.ndim == 2 and operands_of(y, "dimshuffle") == [x] and tuple(y.owner.op.new_order) == (1, 0):
            return products.gram(t.steps, a)
    return products.matmul(t.steps, a, b)


def _factorised(t: Lowering, node: Apply, a: Array, *b: Array) -> Array | list[Array]:
    if varies(*a.shape, *(n for x in b for n in x.shape)):
        return host.called(t, node, a, *b)
    if has_complex(node):
        return factorisations.solve_complex(t.steps, a, b[0])
    if not b:
        return factorisations.cholesky(t.steps, a)
    return factorisations.solve(t.steps, a, b[0], getattr(node.op, "lower", None))


def _pads(t: Lowering, node: Apply) -> tuple[list[tuple[int, int]], list[int]]:
    found: tuple[list[tuple[int, int]], list[int]] = node.op.split(fixed(t.sizes(node.inputs[2:])))
    return found


LOWERINGS: dict[str, Rule] = {
    **dict.fromkeys(OPERATIONS.keys() & SCALARS.keys() | {"cast"}, _elementwise),
    **dict.fromkeys(
        ("sum", "prod", "max", "min", "all", "any"),
        _reduced,
    ),
    **dict.fromkeys(("cumsum", "cumprod"), _cumulative),
    **dict.fromkeys(("concat", "pack"), _concat),
    **dict.fromkeys(("scatter", "slice_update"), _updated),
    **dict.fromkeys(("rebroadcast", "copy"), lambda t, node, x: x),  # the outputs are copied where they need it
    **dict.fromkeys(("cholesky", "cholesky_or_nan", "solve", "solve_triangular"), _factorised),
    "dimshuffle": lambda t, node, x: x.transposed(node.op.new_order),
    "reshape": lambda t, node, x, *sizes: t.steps.reshaped(x, t.sizes(node.inputs[1:])),
    "broadcast": _broadcast,
    "iota": lambda t, node, n: positions(t.sizes(node.inputs), 0),
    "slice": lambda t, node, x, *bounds: _box(t, node, x, node.inputs[1:], bounds),
    "flip": _flip,
    "roll": _roll,
    "pow": _power,
    "ufunc": _by_exponents,
    "real": _part,
    "imag": _part,
    "complex": _complex,
    "gather": _gather,
    "argmax": _argmax,
    "argsort": sorting.argsort,
    "sort": sorting.sort,
    "ranked": sorting.ranked,
    "nonzero": lambda t, node, mask, count: sorting.nonzero(t.steps, mask, *t.sizes(node.inputs[1:])),
    **dict.fromkeys(("fft", "rfft", "irfft"), fourier.transform),
    "matmul": _matmul,
    "conv": lambda t, node, x, w, *sizes: convolution.forward(t.steps, node.op, x, w, _pads(t, node)[0]),
    "conv_input_grad": lambda t, node, g, w, *sizes: convolution.input_gradient(
        t.steps, node.op, g, w, *_pads(t, node)
    ),
    "conv_filter_grad": lambda t, node, x, g, *sizes: convolution.filter_gradient(
        t.steps, node.op, x, g, *_pads(t, node)
    ),
    "dim": lambda t, node, x: scalar(x.shape[node.op.axis]),
    **dict.fromkeys(("loop", "cond"), control.control),
}


def can_lower(node: Apply) -> bool:
    name = node.op.name
    if has_complex(node):
        return name in _OF_COMPLEX or name == "matmul" and sorted(x.ndim for x in node.inputs) == [1, 2]
    if name == "ufunc":
        return node.op.kind in ("frexp", "ldexp") and node.inputs[0].dtype in ("float32", "float64")
    if name in _NO_HALVES and node.inputs[0].dtype == "float16":
        return False
    if name == "pow" and isinstance(node.inputs[1], Constant):  # of integers, it is a few products
        return node.out.dtype in FLOAT_DTYPES
    return name != "int_div" or node.out.dtype not in FLOAT_DTYPES


def rule_for(node: Apply) -> Rule:
    """What has no rule of its own is inside a loop or a branch, where ``support`` has let it be."""
    if isinstance(node.op, GeneratorDraw):
        return draws.draw
    return LOWERINGS[node.op.name] if node.op.name in LOWERINGS and can_lower(node) else host.called
