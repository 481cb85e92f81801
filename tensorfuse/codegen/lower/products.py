"""Matrix products, as calls of the tiled kernel."""

from __future__ import annotations

import numpy as np

from tensorfuse.codegen import lengths
from tensorfuse.codegen.arrays import (
    Array,
    Buffer,
    Expression,
    Shape,
    View,
    apply,
    buffers_of,
    constant,
    empty,
    may_agree,
    number,
    positions,
    require,
    scalar,
)
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.panels import PackKernel, Panel
from tensorfuse.codegen.kernels.tiles import BLOCK, DEPTH, FEW_TILES, STRIP, ProductKernel, SweepKernel, tile_shape
from tensorfuse.codegen.lengths import (
    Length,
    at_most,
    estimate,
    fitting,
    fixed,
    fixed_length,
    in_pieces,
    limits,
    varies,
)
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.passes.ranges import bounds_checks
from tensorfuse.codegen.steps import Branch, Call


def gram(steps: Steps, a: Array) -> Array:
    """``a @ a.T``. Of a large one only the upper half is computed."""
    a, (n, k) = steps.strided(a), a.shape
    is_large = a.dtype[0] == "f" and not varies(n, k) and min(estimate(n), estimate(k)) >= 64 and a.size
    tile = _tile(steps, a.dtype, n, n) if is_large and at_most(k, DEPTH**2) else None
    if tile is None or estimate(n) < 4 * tile[1]:
        return matmul(steps, a, a.transposed([1, 0]))
    units = -(-fixed_length(n) // (tile[0] * BLOCK)) * -(-fixed_length(n) // tile[1])
    left = a if a.view.strides[1] == 1 else steps.stored(a)
    _tiled(steps, c := empty((n, n), a.dtype), left, a.transposed([1, 0]), tile, units, upper=True)
    is_upper = apply("le", "bool", positions(c.shape, 0), positions(c.shape, 1))
    return apply("switch", a.dtype, is_upper, c, c.transposed([1, 0]))


def matmul(steps: Steps, a: Array, b: Array) -> Array:
    shape = a.shape[:-1] + b.shape[len(b.shape) - (len(b.shape) > 1) :]
    a = a.transposed(["x", 0]) if len(a.shape) == 1 else a
    b = b.transposed([0, "x"]) if len(b.shape) == 1 else b
    rank = len(a.shape) - 2
    require(all(map(may_agree, (*a.shape[:rank], a.shape[-1]), b.shape[:-1])))
    if not rank and _is_read_across(steps, a, b.shape[1]):
        turned = product(steps, b.transposed([1, 0]), a.transposed([1, 0]), 0)
        return steps.reshaped(turned.transposed([1, 0]), shape)
    if all(estimate(n) > steps.schedule.large_product for n in b.shape[rank:]) and a.shape[rank] != 1:
        scattered = a.is_strided and a.view.strides[-1] != 1 and all(a.view.strides[:rank])
        a = steps.stored(a) if scattered or not a.is_strided else a
    return steps.reshaped(product(steps, a, b, rank), shape)


def _is_read_across(steps: Steps, a: Array, n: Length) -> bool:
    """Whether tiles would take each element of ``a`` from memory, across its rows there, to use it only a few times."""
    is_large = estimate(a.size) >= steps.schedule.uncached and estimate(a.shape[0]) >= steps.schedule.wide_row // 2
    return is_large and a.is_strided and a.view.strides[0] == 1 and 1 < estimate(n) <= steps.schedule.few_rows // 2


def by_complex_vector(steps: Steps, a: Array, x: Array) -> Array:
    """``a @ x`` as one real product, which reads the matrix as it lies."""
    (m, k, _), a = a.shape, steps.strided(a)
    require(may_agree(k, x.shape[0]))
    if (columns := a.transposed([1, 0, 2])).order == (0, 1, 2):
        both = steps.reshaped(matmul(steps, x.transposed([1, 0]), steps.reshaped(columns, (k, 2 * m))), (2, m, 2))
        return apply("add", a.dtype, both.pick(0), _negated(both.pick(1).window(1, 1, 2, -1), 0))
    factors = empty((2, k, 2), a.dtype)
    steps.assign(factors.pick(0), _negated(x, 1))
    steps.assign(factors.pick(1), x.window(1, 1, 2, -1))
    return matmul(steps, steps.reshaped(a, (m, 2 * k)), steps.reshaped(factors, (2, 2 * k)).transposed([1, 0]))


def _negated(z: Array, part: int) -> Array:
    """A complex vector with the other sign in one of its parts."""
    return apply("mul", z.dtype, z, constant(np.roll(np.array([[-1, 1]], z.dtype), part)))


def product(steps: Steps, a: Array, b: Array, rank: int) -> Array:
    """(*stack, *rows, *inner) by (*stack, *inner, n) is (*stack, *rows, n). The stack has ``rank`` axes."""
    n_inner = len(b.shape) - rank - 1
    outer, n = a.shape[: len(a.shape) - n_inner], b.shape[-1]
    m, k, schedule = lengths.product(outer[rank:]), lengths.product(b.shape[rank:-1]), steps.schedule
    narrow = 1 < estimate(n) <= schedule.narrow < estimate(m) and estimate(k) >= schedule.long_sum
    narrow = narrow and a.is_strided and 1 in a.view.strides[len(outer) :]
    if narrow and b.order[-1:] == (len(b.shape) - 1,):
        b = steps.stored(b, (*range(rank), len(b.shape) - 1, *range(rank, len(b.shape) - 1)))
    if narrow or a.dtype[0] != "f" or 1 in (m, n) or estimate(m * n * k) <= schedule.few_terms or not a.size:
        return _by_nest(steps, a, b, rank, narrow)
    a = steps.strided(a)
    b = b if _unconverted(b).is_strided and not varies(*a.shape, *b.shape) else steps.strided(b)
    if varies(*a.shape, *b.shape):
        return _of_varying_shapes(steps, a, b, rank, _tile(steps, a.dtype, m, n))
    c = empty((*outer, n), a.dtype)
    steps.total_into(c, "add", _terms(a, b, rank), range(len(outer), len(a.shape)), stack=rank)
    return c


def _tile(steps: Steps, dtype: str, m: Length, n: Length) -> tuple[int, int]:
    schedule = steps.schedule
    is_large = not varies(m, n) and estimate(m) >= schedule.few_rows and estimate(n) * SIZES[dtype] >= schedule.wide_row
    rows, columns = tile_shape(dtype, schedule.vector_bytes, is_large)
    if fitting(n, columns) < columns:
        columns = fitting(n, columns // 2)  # an odd width over a vector spills
    return fitting(m, rows), columns


def in_tiles(steps: Steps, c: Array, a: Array, b: Array, rank: int) -> None:
    """The ``product`` of operands in memory, whose shapes are fixed."""
    outer, schedule = c.shape[:-1], steps.schedule
    if not c.transposed(range(rank, len(c.shape))).is_dense:
        in_tiles(steps, whole := empty(c.shape, c.dtype), a, b, rank)
        steps.assign(c, whole)
        return
    stack, m, k, n = fixed([*map(lengths.product, (outer[:rank], outer[rank:], b.shape[rank:-1])), c.shape[-1]])
    rows, columns = tile = _tile(steps, a.dtype, m, n)
    is_plain = len(a.shape) == len(b.shape) == 2 and _unconverted(b).view.strides[1] == 1
    is_wide = is_plain and estimate(k * n) >= schedule.uncached
    if is_wide and m <= FEW_TILES * rows and n >= STRIP * columns and k <= DEPTH**2 // 4:
        _swept(steps, c, a, b, tile)
        return
    units = stack * -(-m // (rows * BLOCK)) * -(-n // columns)
    # No more than DEPTH partial sums are added one after another, which bounds the rounding error.
    parts = max(min(estimate(k) // DEPTH, schedule.product_units // estimate(units)), -(-estimate(k) // DEPTH**2))
    if parts > 1:
        steps.assign(c, _in_parts(steps, a, b, rank, parts))
    else:
        _tiled(steps, c, a, steps.reshaped(b, (*outer[:rank], k, n)), tile, units)


def _panel(steps: Steps, dtype: str, b: Array, columns: int) -> Panel:
    (row, column), side = b.view.strides[-2:], steps.schedule.vector_bytes // SIZES[dtype]
    is_turned = column != 1 == row and not columns % side and at_most(4 * side, b.shape[-2])
    return Panel(dtype, columns, b.dtype, column == 1, side if is_turned else 0)


def _packed(steps: Steps, b: Array, panel: Panel) -> Array:
    """With the step between its panels in place of that between its columns."""
    *stack, k, n = fixed(b.shape)
    count = -(-n // panel.columns)
    packed = Buffer(panel.dtype, count * k * panel.columns)
    arguments = [*_start(steps, b), packed, n, k, *b.view.strides[-2:]]
    reads = {x for x in arguments if isinstance(x, Buffer)} - {packed}
    steps.items.append(Call(PackKernel(panel), arguments, count, k * n // 8, True, reads, {packed}, steps.lines))
    view = View(packed, 0, (*[0] * len(stack), panel.columns, k * panel.columns))
    return Array(b.shape, Expression("load", panel.dtype, view=view))


def _unconverted(x: Array) -> Array:
    """What ``x`` is a cast of, if it is one. Narrow weights are then converted in registers."""
    return Array(x.shape, x.element.operands[0]) if x.element.op == "cast" else x


def _swept(steps: Steps, c: Array, a: Array, b: Array, tile: tuple[int, int]) -> None:
    m, k, n = fixed([*a.shape, (b := _unconverted(b)).shape[1]])
    arguments = [*_start(steps, a), *_start(steps, b), *_start(steps, c), m, n, k, *a.view.strides, b.view.strides[0]]
    writes, units = buffers_of([c.element]), -(-n // (STRIP * tile[1]))
    reads = {x for x in arguments if isinstance(x, Buffer)} - writes
    steps.items.append(
        Call(SweepKernel(a.dtype, *tile, b.dtype), arguments, units, k * n, True, reads, writes, steps.lines)
    )


def _by_nest(steps: Steps, a: Array, b: Array, rank: int, is_narrow: bool = False) -> Array:
    n_outer = len(a.shape) - (len(b.shape) - rank - 1)
    a = a if b.shape[-1] == 1 or _unconverted(a).is_strided else steps.strided(a)
    b = b if lengths.product(a.shape[rank:n_outer]) == 1 or _unconverted(b).is_strided else steps.strided(b)
    terms, inner = _terms(a, b, rank), range(n_outer, len(a.shape))
    if is_narrow:  # so that the sums are seen to run along rows, and a row serves every column while it is at hand
        terms, inner = terms.transposed([*range(n_outer), inner.stop, *inner]), range(n_outer + 1, inner.stop + 1)
    return steps.reduced("add", terms, inner)


def _terms(a: Array, b: Array, rank: int) -> Array:
    """Its axes are (*stack, *rows, *inner, n)."""
    left = a.transposed([*range(len(a.shape)), "x"])
    right = b.transposed([*range(rank), *"x" * (len(left.shape) - len(b.shape)), *range(rank, len(b.shape))])
    return apply("mul", a.dtype, left, right)


def _of_varying_shapes(steps: Steps, a: Array, b: Array, rank: int, tile: tuple[int, int]) -> Array:
    """Two matrices, or stacks of them: by tiles in the steps in which one fits, and else by a nest."""
    (*stack, m, k), n = a.shape, b.shape[-1]
    b, large, small = (
        Array((*stack, k, n), b.element),
        Steps(steps.schedule, steps.lines),
        Steps(steps.schedule, steps.lines),
    )
    for x in (a, b):
        large.items += bounds_checks([x.view], x.shape)
    units = lengths.product([*stack, _covering(large, m, tile[0] * BLOCK), _covering(large, n, tile[1])])
    _tiled(large, c := empty((*stack, m, n), a.dtype), a, b, tile, units)
    small.assign(c, _by_nest(small, a, b, rank))
    steps.items.append(Branch((m - tile[0], n - tile[1], k - 1, *(s - 1 for s in stack)), large.items, small.items))
    return c


def _covering(steps: Steps, n: Length, size: int) -> Length:
    """How many pieces of that size it takes."""
    if not varies(n):
        return -(-fixed_length(n) // size)
    count = apply("int_div", "int64", scalar(n + size - 1), number(size, "int64"))
    return steps.let(count, [0], [limits(n)[1]], estimate(n) // size + 1)


def _in_parts(steps: Steps, a: Array, b: Array, rank: int, parts: int) -> Array:
    """The first inner axis in fixed parts, which are one more axis of the stack. Their results are then added up."""
    length, at = fixed_length(b.shape[rank]), len(a.shape) - (len(b.shape) - rank - 1)
    whole, size, rest = in_pieces(length, -(-estimate(length) // parts))

    def split(x: Array, axis: int) -> Array:
        middle = [size] if size > 1 else []  # with none, the next axis is the one to split
        x = steps.reshaped(x.window(axis, 0, whole * size), [*x.shape[:axis], whole, *middle, *x.shape[axis + 1 :]])
        return x.transposed([*range(rank), axis, *range(rank, axis), *range(axis + 1, len(x.shape))])

    total = steps.reduced("add", product(steps, split(a, at), split(b, rank), rank + 1), [rank])
    if not rest:
        return total
    last = product(steps, a.window(at, whole * size, rest), b.window(rank, whole * size, rest), rank)
    return apply("add", a.dtype, total, last)


def _start(steps: Steps, x: Array) -> list[Length | Buffer]:
    """The buffer, the offset, and a buffer that holds the part of the offset that is known only at run time."""
    assert x.view.buffer is not None
    later = [Array(x.shape, shift).restrided((), lambda strides: ()) for shift in x.element.operands]
    return [x.view.buffer, x.view.offset, steps.buffer(later[0] if later else constant(np.zeros((), "int64")))]


def _spacing(steps: Steps, shape: Shape, strides: Shape) -> Length | Buffer:
    """Of the positions along some axes: one stride if they are evenly spaced, and else a table of their offsets."""
    offsets = Array(shape, Expression("index", "int64", view=View(None, 0, strides)))
    flat = offsets.reshaped((offsets.size,))
    return steps.buffer(offsets) if flat is None else flat.view.strides[0]


def _tiled(
    steps: Steps, c: Array, a: Array, b: Array, tile: tuple[int, int], units: Length, upper: bool = False
) -> None:
    *stack, k, n = (b := _unconverted(b)).shape
    rank, outer = len(stack), c.shape[:-1]
    panel, is_packed = _panel(steps, a.dtype, b, tile[1]), False
    outside = steps.before_loop(b) if b.dtype == a.dtype and all(n == 1 for n in stack) else None
    if outside and estimate(k * n) <= 2 * steps.schedule.uncached and not bounds_checks([b.view], b.shape):
        b, panel, is_packed = _packed(outside, b, panel), panel._replace(contiguous=True, square=0), True
    left, right = a.view.strides, b.view.strides
    spacings = [
        _spacing(steps, a.shape[axes], left[axes]) for axes in (slice(rank, len(outer)), slice(len(outer), None))
    ]
    arguments = [
        *_start(steps, a),
        *_start(steps, b),
        *_start(steps, c),
        m := lengths.product(outer[rank:]),
        n,
        k,
        *right[rank:],
    ]
    arguments += [*spacings, *(x for group in zip(stack, left, right, c.view.strides, strict=False) for x in group)]
    tables = [isinstance(spacing, Buffer) for spacing in spacings]
    packs = not is_packed and (right[-1] != 1 or b.dtype != a.dtype or estimate(m) > steps.schedule.few_rows)
    few = estimate(m) <= 4 * steps.schedule.few_rows
    fetches = packs and few and 8 * estimate(k * n) >= steps.schedule.uncached
    halves = fetches and tile[0] > 4 and (not isinstance(m, int) or 0 < m % tile[0] <= tile[0] // 2)
    halves = halves and not tile[0] % 2
    kernel = ProductKernel(tile[0], panel, rank, (tables[0], tables[1]), packs, is_packed, fetches, halves, upper)
    writes = buffers_of([c.element])
    reads = {x for x in arguments if isinstance(x, Buffer)} - writes
    terms = c.size * k
    cost = c.size * max(estimate(k) // 8, 1) if varies(terms) else fixed_length(terms) // 8
    steps.items.append(Call(kernel, arguments, units, cost, True, reads, writes, steps.lines))
