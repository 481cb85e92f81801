"""What is known of a variable while the graph is built: constant values, lengths of vectors, axes and sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.errors import NotScalarConstantError
from tensorfuse.graph.hints import Axes, ShapeLike, TensorLike
from tensorfuse.graph.op import perform
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, is_integer
from tensorfuse.ops.control import Check, IfElse
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.evaluate import describe
from tensorfuse.ops.index import stack
from tensorfuse.ops.primitive import Primitive, Size
from tensorfuse.ops.subtensor import INDEX, OPERAND
from tensorfuse.ops.traits import Trait
from tensorfuse.transform.steps import fill_test_values

__all__ = ["EmptyConstantError", "extract_constant", "get_scalar_constant_value", "get_vector_length"]

_DEPTH = 10  # bounds every walk here, however deep the graph is
_FOLDED = "cast switch neq eq lt gt le ge sub add mod mul neg int_div true_div minimum maximum".split()


class EmptyConstantError(NotScalarConstantError):
    """A constant has no elements, so no value."""


def _made_by(x: Variable) -> str | None:
    return x.owner.op.name if x.owner is not None and isinstance(x.owner.op, Primitive) else None


def known_value(x: TensorLike, depth: int = _DEPTH, elemwise: bool = True) -> Any:
    """The one value that fills ``x``, as a 0-d array; None if the graph does not make it plain."""
    if not isinstance(x, Variable) or isinstance(x, Constant):
        data = np.asarray(x.data if isinstance(x, Constant) else x)
        if data.dtype.kind not in "biufc" or not data.size or data.size > 1 and (data != data.flat[0]).any():
            return None
        return np.array(data.flat[0])
    kind = _made_by(x)
    if kind is None or depth <= 0:
        return None
    inputs = x.owner.inputs
    moves = x.owner.op.traits & (Trait.MOVES | Trait.MAY_FAIL) == Trait.MOVES
    if moves or kind == "check" and all(known_value(c, depth - 1) for c in inputs[1:]):
        return known_value(inputs[0], depth - 1, elemwise)
    if kind == "dim":
        shape = inputs[0].data.shape if isinstance(inputs[0], Constant) else getattr(inputs[0].type, "shape", None)
        length = shape and shape[x.owner.op.axis]
        return None if length is None else np.array(length, "int64")
    if kind == "subtensor" and x.owner.op.pattern == (INDEX,) and not x.ndim:
        position, items = known_value(inputs[1], depth - 1), _parts(inputs[0], depth - 1)
        if position is not None and items is not None and -len(items) <= position < len(items):
            return known_value(items[position], depth - 1, elemwise)
    if kind == "subtensor" and not x.ndim and isinstance(inputs[0], Constant):
        key = [known_value(item, depth - 1) for item in inputs[1:]]
        if all(i is not None and -n <= i < n for i, n in zip(key, inputs[0].data.shape, strict=False)):
            return perform(x.owner, [inputs[0].data, *key])[0]
    if elemwise and kind in _FOLDED:
        values = []
        for item in inputs:
            if (value := known_value(item, depth - 1)) is None:
                return None
            values.append(value)
        return None if kind in ("mod", "int_div") and not values[1] else perform(x.owner, values)[0]
    return None


def _parts(v: Variable, depth: int) -> list[Any] | None:
    """The scalars that the vector ``v`` was put together from."""
    kind = _made_by(v)
    if isinstance(v, Constant):
        return list(v.data)
    if kind == "pack":
        return list(v.owner.inputs)
    if kind == "rebroadcast" and depth > 0:
        return _parts(v.owner.inputs[0], depth - 1)
    if kind == "shape":
        return [Dim(axis)(v.owner.inputs[0]) for axis in range(v.owner.inputs[0].type.ndim)]
    if kind == "concat" and depth > 0 and known_length(v, depth) is not None:
        return [item for part in v.owner.inputs for item in _parts(part, depth - 1) or list(part)]
    return None


def looks_joined(x: Variable, other: object = None) -> bool:
    """Whether ``x + other`` has a shape and a tuple among its terms: NumPy would join those, and variables add."""
    if isinstance(other, tuple):
        return x.ndim == 1 and is_integer(x)
    return any(isinstance(y, Variable) and hasattr(vars(y).get("tag"), "looks_joined") for y in (x, other))


def known_length(v: Variable, depth: int = _DEPTH) -> int | None:
    kind = _made_by(v)
    if looks_joined(v):
        return None
    if isinstance(v, Constant):
        return len(v.data)
    if v.type.shape[0] is not None:
        return v.type.shape[0]
    if kind is None or depth <= 0:
        return None
    op, inputs = v.owner.op, v.owner.inputs
    if kind in ("pack", "shape"):
        return len(inputs) if kind == "pack" else inputs[0].type.ndim
    if kind in ("rebroadcast", "identity", "check", "flip", "inc_subtensor", "grad_marker"):
        return known_length(inputs[0], depth - 1)
    if kind == "concat":
        lengths: list[Any] = [known_length(part, depth - 1) for part in inputs]
        return None if None in lengths else sum(lengths)
    if kind in _FOLDED:
        found = (known_length(item, depth - 1) for item in inputs if item.broadcastable == (False,))
        return next((n for n in found if n is not None), None)
    if kind == "subtensor" and inputs[0].ndim == 1 and len(op.pattern) == 1:
        if op.pattern == (INDEX,):
            return known_length(inputs[1], depth - 1)
        bounds: list[Any] = [known_value(item, depth - 1) for item in inputs[1:]]
        if (n := known_length(inputs[0], depth - 1)) is not None and all(bound is not None for bound in bounds):
            return len(range(n)[slice(*(bounds.pop(0) if part == OPERAND else part for part in op.pattern[0]))])
    return None


def get_scalar_constant_value(
    orig_v: Any, elemwise: bool = True, only_process_constants: bool = False, max_recur: int = _DEPTH
) -> np.ndarray:
    """The one value that fills ``orig_v``, or ``NotScalarConstantError``."""
    value = known_value(orig_v, 0 if only_process_constants else max_recur, elemwise)
    if value is None:
        empty = (
            isinstance(data := orig_v.data if isinstance(orig_v, Constant) else orig_v, np.ndarray) and not data.size
        )
        raise (EmptyConstantError if empty else NotScalarConstantError)(f"{orig_v} is not a known scalar constant.")
    return value


def extract_constant(x: TensorLike, elemwise: bool = True, only_process_constants: bool = False) -> Any:
    """``x``'s value if it is a known scalar constant; else ``x``."""
    value = known_value(x, 0 if only_process_constants else _DEPTH, elemwise)
    return x if value is None else value


def get_vector_length(v: TensorLike) -> int:
    """The length of a vector, if the graph makes it plain, as it does for a shape."""
    v = as_tensor(v)
    if v.ndim != 1:
        raise TypeError(f"Expected a vector; {v} has {v.ndim} axes.")
    if looks_joined(v):
        raise ValueError(
            f"{describe(v)} is a symbolic shape plus a tuple, which adds them element by element. "
            "To join them, write (*x.shape, n); to add them, make the tuple a NumPy array."
        )
    if (length := known_length(v)) is None:
        raise ValueError(
            f"The length of {v} is not known until the function runs. Index it, or pass a tuple of scalars."
        )
    return length


def as_sizes(shape: ShapeLike, length: int | None = None) -> list[Variable]:
    """A shape, given as one size, a sequence or a vector, as int64 scalars."""
    if isinstance(shape, (np.ndarray, range)):
        shape = np.asarray(shape).tolist()
    if not isinstance(shape, (list, tuple)):
        shape = as_tensor(shape)
        if shape.ndim > 1:
            raise TypeError(f"A shape must be a vector or a tuple of scalars; {shape} has {shape.ndim} axes.")
        if not shape.ndim:
            shape = [shape]
        elif length is None or known_length(shape) is not None:
            shape = _parts(shape, _DEPTH) or list(shape)
        else:
            shape = Check("ValueError", f"The shape must have {length} entries")(shape, E.eq(Dim(0)(shape), length))
            shape = [shape[i] for i in range(length)]
    if length is not None and len(shape) != length:
        raise ValueError(f"Expected a shape of {length} entries; got {len(shape)}.")
    return [as_size(n) for n in shape]


def as_type(x: Variable, kind: TensorType) -> Variable:
    """``x``, which has that type's dtype and rank, as a variable of the type. Lengths that it gains are checked."""
    if (y := with_pattern(x, kind.broadcastable)).type == kind:
        return y
    fits = [E.eq(Dim(axis)(y), n) for axis, n in enumerate(kind.shape) if n not in (None, y.type.shape[axis])]
    check = Check("ValueError", f"{x} stands for a variable of the shape {kind.shape}, and must have that shape.")
    result = Apply(check, [y, *fits], [kind()]).out
    fill_test_values([result])
    return result


def stacked(items: Sequence[Variable]) -> Variable:
    """A list of variables as one tensor."""
    return with_pattern(result, [False]) if (result := stack(items)).ndim == 1 else result


def unit_axes(sizes: Iterable[Any]) -> list[bool]:
    return [bool(known_value(n) == 1) for n in sizes]


def never_negative(n: Variable, depth: int = _DEPTH) -> bool:
    kind = _made_by(n)
    if isinstance(n, Constant) or kind in ("dim", "shape") or depth <= 0:
        return bool(np.all(n.data >= 0)) if isinstance(n, Constant) else depth > 0
    if kind in ("add", "mul", "int_div", "subtensor", "prod"):
        operands = n.owner.inputs[: 1 if kind == "subtensor" else None]
        return all(never_negative(item, depth - 2) for item in operands)
    return False


def as_int(value: Any, what: str) -> int:
    """A Python int from anything that is a known integer."""
    if isinstance(value, Variable):
        if (known := known_value(value)) is None or value.ndim:
            raise TypeError(f"{what} must be known when the graph is built; got the variable {value}.")
        value = known
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer; got {value!r}.") from None


def one_axis(x: Variable, axis: Any, rank: int | None = None, error: type[Exception] = ValueError) -> int:
    """``axis`` of ``x``, or of a result with ``rank`` axes, counted from the front."""
    axis, rank = as_int(axis, "An axis"), x.ndim if rank is None else rank
    if not -rank <= axis < rank:
        valid = f" Use {-rank} to {rank - 1}." if rank else ""
        raise error(f"Axis {axis} is out of range for {x}, which has rank {x.ndim}.{valid}")
    return axis % rank


def axis_list(x: Variable, axis: Any, rank: int | None = None) -> list[int]:
    """One axis or several, in the order given; None is all of them."""
    if isinstance(axis, Constant):
        axis = axis.data
    if axis is None:
        return list(range(x.ndim))
    several = isinstance(axis, (list, tuple, range, set)) or isinstance(axis, np.ndarray) and axis.ndim
    return [one_axis(x, item, rank) for item in (axis if several else [axis])]


def on_axis(x: Variable, axis: Axes, build: Callable[[int], Sequence[Variable]]) -> list[Variable]:
    """``build(axis)``. For a symbolic axis, a lazy choice among the results for each axis of ``x``."""
    if not isinstance(axis, Variable) or known_value(axis) is not None:
        return list(build(one_axis(x, axis)))
    axis = as_size(axis)
    axis = Check("ValueError", f"The axis is out of range for rank {x.ndim}")(axis, axis >= -x.ndim, axis < x.ndim)
    choices = [[with_pattern(y, [False] * y.ndim) for y in build(i)] for i in range(x.ndim)]
    results = choices[-1]
    for i, choice in enumerate(choices[:-1]):
        results = IfElse()(E.eq(axis % constant(x.ndim), i), *choice, *results, return_list=True)
    return results


def one_of(name: str, value: Any, *valid: Any) -> None:
    if value not in valid:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, valid))}; got {value!r}.")


def size_items(size: ShapeLike, ndim: int | None) -> list[Size]:
    """A shape's lengths: Python ints where the graph says, else int64 scalars."""
    if not isinstance(size, (tuple, list)) and as_tensor(size).ndim != 1:
        raise TypeError(f"size must be a tuple of integers or an integer vector, such as x.shape; got {size!r}.")
    return [n if (value := known_value(n)) is None else int(value) for n in as_sizes(size, ndim)]
