"""Local rewrites of reductions, products, shapes and indexing."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import dimshuffle, with_pattern
from tensorfuse.ops.constants import constant, uniform_value
from tensorfuse.ops.elemwise import Elemwise, cast
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.primitive import Dims, Rewritten, Size, has
from tensorfuse.ops.reduce import REDUCTIONS, Reduce
from tensorfuse.ops.shape import Flip, broadcast, reshape, zeros
from tensorfuse.ops.traits import Trait
from tensorfuse.plan import algebra as algebra  # its rules
from tensorfuse.plan import vectors
from tensorfuse.plan.intervals import is_inside
from tensorfuse.plan.patterns import is_zero, made_by, unmarked, unstretched
from tensorfuse.plan.rewrites import SIMPLIFYING
from tensorfuse.transform.parts import changes_nothing

if TYPE_CHECKING:
    from tensorfuse.plan.simplify import Simplifier

_MAX_PIECES = 16


def rewrite(s: Simplifier, node: Apply) -> Rewritten:
    """Sizes are taken apart and elementwise operands are made to agree; then the table's rules have their turn."""
    if (result := vectors.scalarise(s, node)) is not None:
        return result
    if not isinstance(node.op, Elemwise):
        return SIMPLIFYING.apply(s, node)
    if (result := _conformed(s, node)) is not None:
        return result
    if (result := SIMPLIFYING.apply(s, node)) is None:
        return None
    (y,) = as_list(result)
    return y if y.type == node.out.type else _stretched(y, s.of(node.out))


def _stretched(x: Variable, dims: Dims) -> Variable:
    return broadcast(x, dims) if dims else x


def _conformed(s: Simplifier, node: Apply) -> Rewritten:
    op, operands, dims = node.op, node.inputs, s.of(node.out)
    dtypes = [x.type.dtype for x in operands]
    if op.kind in ("real", "imag", "conj") and dtypes[0] not in COMPLEX_DTYPES:
        return zeros(dims, dtypes[0]) if op.kind == "imag" else operands[0]
    wanted = op.operand_dtypes(dtypes)
    if wanted != dtypes:
        return op(*(cast(x, dtype) for x, dtype in zip(operands, wanted, strict=True)))
    if dtypes[0] == "bool" and op.kind in ("pow", "sqr", "int_div", "mod"):
        return cast(op(*(cast(x, "int8") for x in operands)), "bool")
    if op.kind in ("add", "mul") and len(operands) != 2:
        return reduce(op, operands)
    if dims:
        # Work on the small operands, and stretch the result if that is still needed.
        if (small := list(map(unstretched, operands))) != operands:
            return broadcast(op(*small), dims)
    return None


@SIMPLIFYING.of(*REDUCTIONS)
def _reduce(s: Simplifier, node: Apply) -> Rewritten:
    op, (x,) = node.op, node.inputs
    lengths = [s.of(x)[axis] for axis in op.axes]
    if op.kind not in ("sum", "prod") and x.dtype != op.acc_dtype:
        return op(cast(x, op.acc_dtype))
    if all(x.broadcastable[axis] for axis in op.axes):
        return cast(dimshuffle(x, [axis for axis in range(x.ndim) if axis not in op.axes]), op.dtype)
    if 0 in lengths:
        return _stretched(constant(op.kind in ("prod", "all"), op.dtype), s.of(node.out))
    if x.dtype == "bool" and op.kind in ("max", "min") or op.acc_dtype == "bool" and op.kind in ("sum", "prod"):
        return cast(
            Reduce("any" if op.kind in ("max", "sum") else "all", op.axes, "bool", "bool")(cast(x, "bool")), op.dtype
        )
    if op.dtype != op.acc_dtype:
        return cast(Reduce(op.kind, op.axes, op.acc_dtype, op.acc_dtype)(x), op.dtype)
    return None


@SIMPLIFYING.of("matmul")
def _matmul(s: Simplifier, node: Apply) -> Rewritten:
    (a, b), dtype = node.inputs, node.out.dtype
    if a.dtype != b.dtype:
        return node.op(cast(a, dtype), cast(b, dtype))
    return zeros(s.of(node.out), dtype) if s.of(a)[-1] == 0 or is_zero(a) and is_zero(b) else None


@SIMPLIFYING.of("dimshuffle")
def _dimshuffle(s: Simplifier, node: Apply) -> Rewritten:
    order, (x,) = node.op.new_order, node.inputs
    if order == tuple(range(x.ndim)):
        return x
    if made_by(x, "dimshuffle"):
        inner = x.owner.op.new_order
        return dimshuffle(x.owner.inputs[0], [axis if axis == "x" else inner[axis] for axis in order])
    if made_by(unmarked(x), "broadcast") and (small := unstretched(x)) is not x:
        return _stretched(dimshuffle(small, order) if small.ndim else small, s.of(node.out))
    return None


@SIMPLIFYING.of("rebroadcast")
def _rebroadcast(s: Simplifier, node: Apply) -> Rewritten:
    (x,) = node.inputs
    if x.type == node.out.type:
        return x
    return with_pattern(x.owner.inputs[0], node.op.pattern) if made_by(x, "rebroadcast") else None


@SIMPLIFYING.of("broadcast")
def _broadcast(s: Simplifier, node: Apply) -> Rewritten:
    x = node.inputs[0]
    if s.of(x) == s.of(node.out):
        return x
    small = unstretched(x)
    return None if small is x else node.op(small, *node.inputs[1:])


def _of_filled(node: Apply, dims: Dims) -> Rewritten:
    """Moving the elements of an array that holds one value gives another such array."""
    small = unstretched(node.inputs[0])
    return _stretched(small, dims) if small.ndim == 0 and node.inputs[0].ndim else None


@SIMPLIFYING.of("reshape")
def _reshape(s: Simplifier, node: Apply) -> Rewritten:
    x = node.inputs[0]
    if s.of(x) == s.of(node.out):
        return x
    return reshape(x.owner.inputs[0], s.of(node.out)) if made_by(x, "reshape") else _of_filled(node, s.of(node.out))


@SIMPLIFYING.of("flip")
def _flip(s: Simplifier, node: Apply) -> Rewritten:
    (x,) = node.inputs
    axes = {axis for axis in node.op.axes if s.of(node.out)[axis] != 1}
    if made_by(x, "flip"):
        axes, x = axes ^ set(x.owner.op.axes), x.owner.inputs[0]
    if x is node.inputs[0] and len(axes) == len(node.op.axes):
        return _of_filled(node, s.of(node.out)) if axes else x
    return Flip(tuple(sorted(axes)))(x) if axes else x


@SIMPLIFYING.of("slice")
def _slice(s: Simplifier, node: Apply) -> Rewritten:
    # A slice is in range, so one that is as long as the axis is all of it.
    if s.of(node.inputs[0]) == s.of(node.out):
        return None if _has_unchecked_index(node) else node.inputs[0]
    return _of_filled(node, s.of(node.out)) or _of_windows(node)


def _has_unchecked_index(node: Apply) -> bool:
    """An index into an axis of length 1 decides nothing, but must stay until it has been checked."""
    return any(made_by(x, "wrap") for x in node.inputs[1:])


def _of_windows(node: Apply) -> Rewritten:
    """Windows are gathered by a sum of a column and a row of positions. Only those that a slice keeps are needed."""
    (x, *bounds), op = node.inputs, node.op
    index = unmarked(x.owner.inputs[1]) if made_by(x, "gather") and x.owner.nin == 2 else x
    if index is x or not made_by(index, "add") or op.axes[-1] >= index.ndim:
        return None
    if not all(y.ndim and y.broadcastable != index.broadcastable for y in index.owner.inputs):
        return None
    terms = []
    for y in index.owner.inputs:
        for axis, step, start, length in zip(op.axes, op.steps, bounds[::2], bounds[1::2], strict=True):
            y = y if y.broadcastable[axis] else slice_axis(y, axis, start, length, step)
        terms.append(y)
    return x.owner.op(x.owner.inputs[0], terms[0] + terms[1])


@SIMPLIFYING.of("slice_update")
def _slice_update(s: Simplifier, node: Apply) -> Rewritten:
    op, (x, y, *bounds) = node.op, node.inputs
    if 0 in s.of(y) or _adds_zeros(s, node) or changes_nothing(node):
        return x
    if s.of(y) == s.of(node.out) and not _has_unchecked_index(node):
        return y if op.mode == "set" else x + y
    if s.target and op.steps == (1,) and isinstance(bounds[0], Constant) and not (op.mode == "add" and s.reads_signs):
        return _into_zeros(s, x, y, op.axes[0], int(bounds[0].data), s.size(bounds[1]))
    return None


def _into_zeros(s: Simplifier, x: Variable, y: Variable, axis: int, start: int, length: Size) -> Variable | None:
    """Writes into separate parts of a zero array are one concatenation: the gradient of splitting an array."""
    whole = unmarked(x)
    parts = whole.owner.inputs if made_by(whole, "concat") and whole.owner.op.axis == axis else [x]
    for i, part in enumerate(parts if len(parts) < _MAX_PIECES else ()):
        sizes = list(s.of(part))
        n = sizes[axis]
        fits = i == len(parts) - 1 or isinstance(n, int) and isinstance(length, int) and start + length <= n
        if start >= 0 and fits and is_zero(part):
            before, after = (
                zeros([*sizes[:axis], k, *sizes[axis + 1 :]], x.dtype) for k in (start, n - start - length)
            )
            return concat([*parts[:i], before, y, after, *parts[i + 1 :]], axis)
        if not isinstance(n, int):
            break
        start -= n
    return None


@SIMPLIFYING.of("scatter")
def _scatter(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs[:2]
    return x if 0 in s.of(y) or _adds_zeros(s, node) else None


def _adds_zeros(s: Simplifier, update: Apply) -> bool:
    return update.op.mode == "add" and not s.reads_signs and is_zero(update.inputs[1])


@SIMPLIFYING.of("gather")
def _gather(s: Simplifier, node: Apply) -> Rewritten:
    """A mask's flat positions need not be taken apart into rows and columns."""
    x, *indices = node.inputs
    if len(indices) < 2 or not (made_by(indices[0], "int_div") and made_by(indices[1], "mod")):
        return None
    (flat, n), (rows, columns, *rest) = indices[0].owner.inputs, s.of(x)
    if indices[1].owner.inputs != [flat, n] or type(columns) is not int or uniform_value(n) != columns:
        return None
    return (
        node.op(reshape(x, [rows * columns, *rest]), flat, *indices[2:])
        if made_by(flat, "nonzero") or made_by(flat, "int_div")
        else None
    )


@SIMPLIFYING.of("concat")
def _concat(s: Simplifier, node: Apply) -> Rewritten:
    parts = [part for part in node.inputs if s.of(part)[node.op.axis] != 0] or node.inputs[:1]
    return concat(parts, node.op.axis) if len(parts) < max(len(node.inputs), 2) else None


@SIMPLIFYING.of("wrap")
def _wrap(s: Simplifier, node: Apply) -> Rewritten:
    """Where the range of an index is known, checking it is arithmetic on sizes."""
    index, n = node.inputs
    if isinstance(index, Constant) and index.data.size:
        low, high = int(index.data.min()), int(index.data.max())
        s.require(n >= max(high + 1, -low) if low >= 0 or not node.op.labels else False)
        return node.op.decompose(index, n)
    if made_by(index, "iota"):
        s.require(index.owner.inputs[0] <= n)
        return index
    if made_by(index, "wrap") and s.size(index.owner.inputs[1]) == s.size(n):
        return index
    if is_inside(s, index, s.size(n)):
        return cast(index, "int64")
    if made_by(index, "cast") and np.can_cast(index.owner.inputs[0].dtype, index.dtype):
        return node.op(index.owner.inputs[0], n) if index.owner.inputs[0].dtype != "bool" else None
    if index.ndim and (has(index.owner, Trait.WHOLE) or made_by(index, "flip")):
        return index.owner.op(node.op(index.owner.inputs[0], n), *index.owner.inputs[1:])
    return None
