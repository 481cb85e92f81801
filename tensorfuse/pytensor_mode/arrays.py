"""Rules for shapes, indexing, new arrays, reductions and the like."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tensorfuse import tensor as T
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, dims, dimshuffle
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Shape, concat, stack
from tensorfuse.ops.primitive import Rewritten, is_tensor
from tensorfuse.ops.shape import broadcast, reshape, zeros
from tensorfuse.ops.spread import spread
from tensorfuse.ops.subtensor import subtensor, update_subtensor
from tensorfuse.pytensor_mode.scan import from_steps
from tensorfuse.pytensor_mode.translate import RULES, Node, rule
from tensorfuse.tensor import extra_ops
from tensorfuse.tensor.convolution import convolved
from tensorfuse.tensor.static import as_sizes

# Our plan gives each result memory of its own, so a copy is the value itself.
_SAME_VALUE = """DeepCopyOp ViewOp OutputGuard TypeCastingOp CpuContiguous TensorFromScalar ScalarFromTensor"""
RULES.update(dict.fromkeys(_SAME_VALUE.split(), lambda node, x: x))
RULES.update(
    Shape=lambda node, x: Shape()(x),
    Shape_i=lambda node, x: Dim(node.op.i)(x),
    DimShuffle=lambda node, x: dimshuffle(T.addbroadcast(x, *node.op.drop), node.op.new_order),
    Reshape=lambda node, x, shape: T.reshape(x, shape, node.op.ndim),
    Alloc=lambda node, x, *sizes: broadcast(x, sizes),
    AllocEmpty=lambda node, *sizes: zeros(sizes, node.op.dtype),
    ARange=lambda node, start, stop, step: T.arange(start, stop, step, node.op.dtype),
    Eye=lambda node, n, m, k: T.eye(n, m, k, node.op.dtype),
    ExtractDiag=lambda node, x: T.diagonal(x, node.op.offset, node.op.axis1, node.op.axis2),
    FillDiagonal=lambda node, x, value: extra_ops.fill_diagonal(x, value),
    FillDiagonalOffset=lambda node, x, value, offset: extra_ops.fill_diagonal_offset(x, value, offset),
    Nonzero=lambda node, x: list(T.nonzero(x)),
    Repeat=lambda node, x, counts: T.repeat(x, counts, node.op.axis),
    SearchsortedOp=lambda node, x, v, *sorter: extra_ops.searchsorted(x, v, node.op.side, *sorter),
    Argmax=lambda node, x: T.argmax(x, node.op.axis),
)


@rule("SpecifyShape", any_type=True)
def _specify_shape(node: Node, x: Variable, *sizes: Variable) -> Rewritten:
    if not is_tensor(x):
        return None
    fits = [E.eq(Dim(axis)(x), n) for axis, n in enumerate(sizes) if is_tensor(n)]
    return Check("AssertionError", "The shape is not the one specified")(x, *fits)


@rule("CheckAndRaise")
def _check(node: Node, x: Variable, *conditions: Variable) -> Rewritten:
    """If it fails, PyTensor's own op runs, and raises its own class."""
    return Check("AssertionError", node.op.msg)(x, *(cast(condition, "bool") for condition in conditions))


@rule("JoinDims")
def _join_dims(node: Node, x: Variable) -> Rewritten:
    sizes, start, end = dims(x), node.op.start_axis, node.op.start_axis + node.op.n_axes
    return reshape(x, [*sizes[:start], prod(sizes[start:end]), *sizes[end:]])


@rule("SplitDims")
def _split_dims(node: Node, x: Variable, shape: Variable) -> Rewritten:
    sizes, axis = dims(x), node.op.axis
    return T.reshape(x, [*sizes[:axis], *as_sizes(shape, node.outputs[0].ndim - x.ndim + 1), *sizes[axis + 1 :]])


@rule("MakeVector")
def _make_vector(node: Node, *items: Variable) -> Rewritten:
    return stack([cast(x, node.op.dtype) for x in items]) if items else zeros([0], node.op.dtype)


# In PyTensor 2 and the first versions of 3, an axis is an operand.


@rule("Join")
def _join(node: Node, *parts: Variable) -> Rewritten:
    return concat(parts, node.op.axis % parts[0].ndim) if hasattr(node.op, "axis") else T.join(*parts)


@rule("Split")
def _split(node: Node, x: Variable, *operands: Variable) -> Rewritten:
    return T.split(x, operands[-1], node.op.len_splits, getattr(node.op, "axis", operands[0]))


@rule("SortOp", "ArgSortOp")
def _sort(node: Node, x: Variable, *axis: Variable) -> Rewritten:
    function = T.sort if type(node.op).__name__ == "SortOp" else T.argsort
    return function(x, *(axis or [node.op.axis]))


_REDUCTIONS = {"Maximum": T.max, "Minimum": T.min}
_OF_TRUTH = {"AND": T.all, "OR": T.any}
_ACCUMULATED = {"Add": T.sum, "Mul": T.prod}


@rule("CAReduce", "MaxAndMinCAReduce", "NonZeroDimsCAReduce")
def _reduce(node: Node, x: Variable) -> Rewritten:
    op, kind = node.op, type(node.op.scalar_op).__name__
    if kind in _ACCUMULATED:
        dtype = op.acc_dtype or node.outputs[0].dtype
        return _ACCUMULATED[kind](x, op.axis, dtype, acc_dtype=dtype)
    function = _REDUCTIONS.get(kind) or (_OF_TRUTH.get(kind) if x.dtype == "bool" else None)
    return function(x, op.axis) if function else None


@rule("CumOp")
def _cumulative(node: Node, x: Variable) -> Rewritten:
    function = T.cumsum if node.op.mode == "add" else T.cumprod
    return function(cast(x, node.outputs[0].dtype), node.op.axis)


@rule("Convolve1d")
def _convolve(node: Node, a: Variable, v: Variable, is_full: Variable) -> Rewritten:
    n, m = Dim(0)(a), Dim(0)(v)
    start = E.switch(is_full, as_size(0), E.minimum(n, m) - 1)
    return convolved(a, v, start, n + m - 1 - 2 * start)


def _key(node: Node, operands: Sequence[Variable]) -> tuple[object, ...]:
    """The index as NumPy spells it. Whatever ``idx_list`` holds for an operand, they come in order."""
    if getattr(node.op, "idx_list", None) is None:
        return tuple(map(_entry, operands))
    rest = iter(operands)

    def filled(entry: object) -> object:
        if isinstance(entry, slice):
            return slice(filled(entry.start), filled(entry.stop), filled(entry.step))
        return None if entry is None else next(rest)

    return tuple(map(filled, node.op.idx_list))


def _entry(x: Variable) -> object:
    """In PyTensor 2 a slice or None may be an operand too, as a constant or from ``MakeSlice``."""
    if is_tensor(x):
        return x
    if isinstance(x, Constant):
        return x.data
    if x.owner is None or str(x.owner.op) != "MakeSlice":
        raise TypeError("The index is not known until the call.")
    return slice(*map(_entry, x.owner.inputs))


@rule("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", any_type=True)
def _subtensor(node: Node, x: Variable, *operands: Variable) -> Rewritten:
    if not is_tensor(x):
        return None
    key = _key(node, operands)
    return from_steps(node.inputs[0], x, key) or subtensor(x, key)


@rule("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1", any_type=True)
def _inc_subtensor(node: Node, x: Variable, y: Variable, *operands: Variable) -> Rewritten:
    if not (is_tensor(x) and is_tensor(y)):
        return None
    part = subtensor(x, _key(node, operands))
    if type(node.op).__name__ == "IncSubtensor" and y.ndim:  # only this one lets any axis of length 1 stretch
        y = spread(y, dims(part))
    if node.op.set_instead_of_inc:
        return update_subtensor(part, y, "set")
    if getattr(node.op, "ignore_duplicates", False):
        return update_subtensor(part, part + y, "set")
    return update_subtensor(part, y, "add")
