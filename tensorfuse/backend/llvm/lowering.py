"""Primitives as lazy arrays and steps, for one set of shapes. An array is stored only where that saves work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial, reduce

from tensorfuse.backend.llvm import convolution, lapack, products, sorting
from tensorfuse.backend.llvm.arrays import Array, Buffer, Expression, Shape, View, integer, replaced, require, shifted
from tensorfuse.backend.llvm.elementwise import OPERATIONS
from tensorfuse.backend.llvm.steps import (
    Branch,
    Nest,
    Repeat,
    Steps,
    Store,
    apply,
    buffers_of,
    cast,
    constant,
    empty,
    neutral,
    number,
    positions,
)
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import COMPLEX_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.ops.index import Scatter
from tensorfuse.ops.linalg import REAL_PART
from tensorfuse.plan.complexes import has_complex
from tensorfuse.plan.fuse import Uses

_CHEAP = 2  # an expression that costs no more is computed again wherever it is read
_MOST = 120  # one that costs more, or is deeper, is stored
_MANY = 256  # elements
_COMBINES = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum", "all": "and", "any": "or"}
_COMBINES |= {"cumsum": "add", "cumprod": "mul"}


class Lowering:
    """One graph. ``owned`` are the inputs whose buffers nothing outside it looks at."""

    def __init__(self, graph: Graph, inputs: Sequence[Array], owned: Collection[Variable] = ()) -> None:
        self.graph, self.uses, self.steps = graph, Uses(graph), Steps()
        self.values = dict(zip(graph.inputs, inputs, strict=True))
        self.foreign = buffers_of(value.element for x, value in self.values.items() if x not in owned)
        #: The variables that will be read again, each with the count of nodes that are still to read it.
        self._readers = Counter([*(x for node in graph.nodes() for x in set(node.inputs)), *graph.roots])
        self.pending = {x: self._readers[x] for x in graph.inputs}

    def run(self, last: Collection[Apply] = ()) -> Lowering:
        """Every node but those that are to come ``last``."""
        checks = set(self.graph.checks)
        self._check([x for x in self.graph.checks if x.owner is None])
        for node in self.graph.nodes():
            if node not in last:
                results = LOWERINGS[node.op.name](self, node, *map(self.value, node.inputs))
                for x, y in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
                    once = len(set(self.uses.readers(x))) == 1
                    keep = y.element.cost > (_MOST if once else _CHEAP) or y.element.depth > _MOST
                    self.values[x] = self.steps.kept(y) if keep else y
                    self.pending[x] = self._readers[x]
                for x in filter(self.pending.__contains__, set(node.inputs)):
                    self.pending[x] -= 1
                    if not self.pending[x]:
                        del self.pending[x]
                self._check([x for x in node.outputs if x in checks])
        return self

    def _check(self, conditions: Sequence[Variable]) -> None:
        for x in conditions:
            self.steps.items.append(Branch(self.steps.buffer(self.value(x)), Steps(), None))

    def value(self, x: Variable) -> Array:
        if x not in self.values:
            assert isinstance(x, Constant)
            self.values[x] = constant(x.data) if x.ndim or x.dtype in COMPLEX_DTYPES else number(x.data, x.dtype)
        return self.values[x]

    def known(self, x: Variable) -> int | None:
        if isinstance(x, Constant):
            return int(x.data)
        element = self.value(x).element
        element = element.operands[0] if element.op == "cast" and x.owner is None else element
        return element.view.offset if element.op == "index" and element.view else _literal(element)

    def sizes(self, variables: Sequence[Variable]) -> Shape:
        found = tuple(n for n in map(self.known, variables) if n is not None and n >= 0)
        require(len(found) == len(variables))
        return found

    def stretched(self, x: Array, shape: Shape) -> Array:
        return (self.steps.kept(x) if x.element.cost > _CHEAP and x.shape != shape else x).stretched(shape)

    def updated(self, node: Apply) -> Array:
        """A scatter or an update of a slice. It is made in place if that is less work than a copy."""
        x, (old, *operands) = node.inputs[0], map(self.value, node.inputs)
        y, is_slice = operands[0], not isinstance(node.op, Scatter)
        order = (old.order or y.order) if is_slice else ()
        if is_slice and node.op.mode == "set" and set(node.op.steps) == {1} and 2 * y.size > old.size > _MANY:
            given = dict(zip(node.op.axes, map(self.known, node.inputs[2::2]), strict=True))
            starts = tuple(n for axis in range(x.ndim) if (n := given.get(axis, 0)) is not None)
            if len(starts) == x.ndim:
                return self.write(node, self.steps.framed(old, starts, y.shape, order)[0], operands)
        buffer = (old.in_order if is_slice else old).whole_buffer
        free = buffer and buffer.is_temporary and buffer not in self.foreign
        if not free or self.pending[x] > 1 or node.inputs.count(x) > 1 or len(self.pending) > max(old.size, _MANY):
            return self.write(node, self.steps.stored(old, order), operands)
        watchers = [z for z in self.pending if z is not x and buffer in buffers_of([self.values[z].element])]
        if sum(self.values[z].size for z in watchers) >= old.size:
            return self.write(node, self.steps.stored(old, order), operands)
        self.values.update((z, self.steps.kept(self.values[z])) for z in watchers)
        return self.write(node, old, list(map(self.value, node.inputs[1:])))

    def write(self, node: Apply, target: Array, operands: Sequence[Array]) -> Array:
        """A scatter or an update of a slice, made in ``target``."""
        y, *where = operands
        combine = "add" if node.op.mode == "add" else ""
        if isinstance(node.op, Scatter):
            self.steps.assign(_indexed(target, where), y, combine, tuple(range(len(where[0].shape))))
        else:
            self.steps.assign(self.box(node, target, node.inputs[2:], where), y, combine)
        return target

    def box(self, node: Apply, x: Array, bounds: Sequence[Variable], values: Sequence[Array]) -> Array:
        parts = zip(node.op.axes, node.op.steps, bounds[::2], values[::2], self.sizes(bounds[1::2]), strict=True)
        for axis, step, start, value, length in parts:
            fixed = self.known(start)
            if fixed is None:
                value = cast(self.steps.stored(value) if value.element.cost > _CHEAP else value, "int64")
            x = x.window(axis, value if fixed is None else fixed, length, step)
        return x


def _literal(element: Expression) -> int | None:
    return int.from_bytes(element.number, "little", signed=element.dtype[0] == "i") if element.op == "number" else None


def _indexed(x: Array, indices: Sequence[Array]) -> Array:
    """``x[indices]`` as a place in memory. A position that is outside, and so fails a check, is moved inside."""
    count, lead = len(indices), indices[0].shape
    shape, new = lead + x.shape[count:], (0,) * (len(x.shape) - count)
    require(all(index.shape == lead for index in indices) and (0 in shape or 0 not in x.shape))
    shifts = [Array(x.shape, y).restrided(shape, lambda old: (0,) * len(shape)).element for y in x.element.operands]
    for index, n, stride in zip(indices, x.shape, x.view.strides, strict=False):
        position = cast(index, "int64").restrided(shape, lambda old: old + new).element
        inside = Expression("confine", "int64", [position, integer(n - 1, len(shape))])
        shifts = shifted(shifts, inside, stride, len(shape))
    view = View(x.view.buffer, x.view.offset, (0,) * len(lead) + x.view.strides[count:])
    return Array(shape, Expression("load", x.dtype, shifts, view))


def _gather(t: Lowering, node: Apply, x: Array, *indices: Array) -> Array:
    result = _indexed(t.steps.strided(x), [t.steps.strided(i) if i.element.cost > _CHEAP else i for i in indices])
    # Stored, unless its one reader can fetch the rows as it goes.
    return (
        result
        if len(t.uses.readers(node.out)) == 1 and x.is_dense and not x.element.operands
        else t.steps.stored(result)
    )


def _elementwise(t: Lowering, node: Apply, *operands: Array) -> Array:
    shape = apply("", "", *operands).shape
    return Array(shape, Expression(node.op.kind, node.out.dtype, [t.stretched(x, shape).element for x in operands]))


def _power(t: Lowering, node: Apply, x: Array, y: Array) -> Array:
    """A small constant exponent that is a whole number or a half takes a few products and a root."""
    power = float(known.data) if isinstance(known := node.inputs[1], Constant) and not known.ndim else 0.25
    if (2 * power) % 1 or not 1 <= abs(power) <= 4:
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


def _part(t: Lowering, node: Apply, z: Array) -> Array:
    rank = len(z.shape) - 1
    return z.window(rank, int(node.op.kind == "imag"), 1).transposed(range(rank))


def _complex(t: Lowering, node: Apply, *parts: Array) -> Array:
    shape = apply("", "", *parts).shape
    result = empty((*shape, 2), parts[0].dtype)
    targets = (result.window(len(shape), k, 1).transposed(range(len(shape))).element for k in (0, 1))
    t.steps.add(
        Nest(shape, [Store(target, t.stretched(x, shape).element) for target, x in zip(targets, parts, strict=True)])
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


def _concat(t: Lowering, node: Apply, *parts: Array) -> Array:
    axis, start = getattr(node.op, "axis", 0), 0
    parts = tuple(part if part.shape else part.stretched((1,)) for part in parts)  # the scalars of a pack
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    result = empty(shape, node.out.dtype, parts[0].order)
    for part in parts:
        t.steps.assign(result.window(axis, start, part.shape[axis]), part)
        start += part.shape[axis]
    return result


def _argmax(t: Lowering, node: Apply, x: Array) -> Array:
    axis, x = node.op.axis, t.steps.strided(x)
    top = t.steps.reshaped(t.steps.reduced("maximum", x, [axis]), replaced(x.shape, axis, 1))
    hit = apply("or", "bool", apply("eq", "bool", x, top), apply("neq", "bool", x, x))
    never = number(neutral("minimum", "int64"), "int64")
    return t.steps.reduced("minimum", apply("switch", "int64", hit, positions(x.shape, axis), never), [axis])


def _cumulative(t: Lowering, node: Apply, x: Array) -> Array:
    result, axis = t.steps.stored(x), node.op.axis
    if (n := x.shape[axis] - 1) > 0:
        t.steps.assign(result.window(axis, 1, n), result.window(axis, 0, n), _COMBINES[node.op.kind], (axis,))
    return result


def _pads(t: Lowering, node: Apply) -> tuple[list[tuple[int, int]], list[int]]:
    found: tuple[list[tuple[int, int]], list[int]] = node.op.split(t.sizes(node.inputs[2:]))
    return found


def _outside(t: Lowering, x: Array) -> Array:
    """An operand of a body, which is not to be computed again there. A size stays as it is, and so stays known."""
    free = not x.element.operands or not x.shape and x.element.cost < _CHEAP
    return x if free else t.steps.strided(x)


def _cond(t: Lowering, node: Apply, condition: Array, *operands: Array) -> list[Array]:
    flag, inputs = t.steps.buffer(condition), [_outside(t, x) for x in operands]
    branches = [Lowering(body, inputs).run() for body in node.op.bodies]
    results = [empty(y.shape, y.dtype) for y in map(branches[0].value, node.op.true.outputs)]
    for branch in branches:
        for result, y in zip(results, branch.graph.outputs, strict=True):
            branch.steps.assign(result, branch.value(y))
    t.steps.items.append(Branch(flag, branches[0].steps, branches[1].steps))
    return results


def _loop(t: Lowering, node: Apply, count: Array, *operands: Array) -> list[Array]:
    op: Loop = node.op
    (n,), (firsts, sequences, fixed), inner = t.sizes(node.inputs[:1]), op.split(operands), op.body.inputs[: op.n_carry]
    if not n:
        shapes = [(0, *map(int, y.broadcastable), *[2] * (y.dtype in COMPLEX_DTYPES)) for y in op.results]
        return firsts + [
            empty(shape, REAL_PART.get(y.dtype, y.dtype)) for shape, y in zip(shapes, op.results, strict=True)
        ]
    require(all(x.shape[0] == n for x in sequences))
    counter, carries = empty((), "int64"), [t.steps.stored(x) for x in firsts]
    fixed = [_outside(t, x) for x in fixed]
    # A transposed matrix is put in order once, for all the steps.
    fixed = [t.steps.dense(x) if len(x.shape) == 2 and x.is_strided and all(x.view.strides) else x for x in fixed]
    body = Lowering(op.body, [*carries, *(t.steps.strided(x).pick(counter) for x in sequences), *fixed], inner).run()
    stacks = [empty((n, *y.shape), y.dtype) for y in map(body.value, op.results)]
    for stack, y in zip(stacks, op.results, strict=True):
        body.steps.assign(stack.pick(counter), body.value(y))
    stop = body.steps.buffer(body.steps.stored(body.value(op.body.outputs[-1]))) if op.until else None
    swaps = _hand_over(body, dict(zip(inner, carries, strict=True)))
    kept = [*map(t.steps.buffer, (*carries, *stacks)), *(buffer for pair in swaps for buffer in pair)]
    t.steps.items.append(
        Repeat(t.steps.buffer(counter), range(n)[:: -1 if op.reverse else 1], body.steps, swaps, stop, kept)
    )
    return carries + stacks


def _hand_over(body: Lowering, carries: Mapping[Variable, Array]) -> list[tuple[Buffer, Buffer]]:
    """Store the new carries, and say which buffers then change places. One that takes another's old value, as a
    deeper tap does, takes its buffer."""
    steps, new = body.steps, dict(zip(carries, body.graph.outputs, strict=False))
    changed = {x: y for x, y in new.items() if body.value(y).whole_buffer is not carries[x].whole_buffer}
    heirs = {y: x for x, y in changed.items() if y in changed}
    swaps: list[tuple[Buffer, Buffer]] = []
    outside = buffers_of(carry.element for carry in carries.values()) | body.foreign

    @cache
    def is_made(x: Variable) -> bool:
        """Whether following its inheritance back ends at a new value, and not in a circle."""
        seen = set()
        while heirs.get(changed[x]) is x and x not in seen:
            seen.add(x)
            x = changed[x]
        return x not in seen

    for x, y in changed.items():
        require(body.value(y).shape == carries[x].shape)
        if heirs.get(y) is not x or not is_made(x):
            spare, line = body.value(y).whole_buffer, [x]
            if spare is None or not spare.is_temporary or spare.partners or spare in outside:
                spare = steps.buffer(steps.stored(body.value(y)))
            while is_made(x) and line[-1] in heirs:
                line.append(heirs[line[-1]])
            buffers = [steps.buffer(carries[z]) for z in line]
            swaps += [(buffer, spare) for buffer in buffers]
            for buffer in (spare, *buffers):
                buffer.partners = [spare, *buffers]
    return swaps


LOWERINGS: dict[str, Callable[..., Array | list[Array]]] = {
    **dict.fromkeys(OPERATIONS.keys() - {"confine"} | {"cast"}, _elementwise),
    **dict.fromkeys(
        ("sum", "prod", "max", "min", "all", "any"),
        lambda t, node, x: t.steps.reduced(_COMBINES[node.op.kind], cast(x, node.op.dtype), node.op.axes),
    ),
    **dict.fromkeys(("cumsum", "cumprod"), _cumulative),
    **dict.fromkeys(("concat", "pack"), _concat),
    **dict.fromkeys(("scatter", "slice_update"), lambda t, node, x, *rest: t.updated(node)),
    **dict.fromkeys(("rebroadcast", "copy"), lambda t, node, x: x),  # the outputs are copied where they need it
    **dict.fromkeys(("cholesky", "cholesky_or_nan"), lambda t, node, a: lapack.cholesky(t.steps, a)),
    "solve": lambda t, node, a, b: lapack.solve(t.steps, a, b),
    "solve_triangular": lambda t, node, a, b: lapack.solve(t.steps, a, b, node.op.lower),
    "dimshuffle": lambda t, node, x: x.transposed(node.op.new_order),
    "reshape": lambda t, node, x, *sizes: t.steps.reshaped(x, t.sizes(node.inputs[1:])),
    "broadcast": _broadcast,
    "iota": lambda t, node, n: positions(t.sizes(node.inputs), 0),
    "slice": lambda t, node, x, *bounds: t.box(node, x, node.inputs[1:], bounds),
    "flip": _flip,
    "pow": _power,
    "real": _part,
    "imag": _part,
    "complex": _complex,
    "gather": _gather,
    "argmax": _argmax,
    "argsort": lambda t, node, x: sorting.argsort(t.steps, x),
    "matmul": lambda t, node, a, b: products.matmul(t.steps, a, b),
    "conv": lambda t, node, x, w, *sizes: convolution.forward(t.steps, node.op, x, w, _pads(t, node)[0]),
    "conv_input_grad": lambda t, node, g, w, *sizes: convolution.input_gradient(
        t.steps, node.op, g, w, *_pads(t, node)
    ),
    "conv_filter_grad": lambda t, node, x, g, *sizes: convolution.filter_gradient(
        t.steps, node.op, x, g, *_pads(t, node)
    ),
    "loop": _loop,
    "cond": _cond,
}


def can_lower(node: Apply) -> bool:
    name = node.op.name
    if has_complex(node):
        return name in ("real", "imag", "complex", "broadcast", "rebroadcast", "copy", "loop", "cond")
    return name not in ("pow", "int_div") or (node.out.dtype in FLOAT_DTYPES) == (name == "pow")
