"""NumPy 2's rules for operands: what becomes an array, promotion with weak numbers, and broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.types import is_masked, kind_of, to_numpy
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, DType, Length, Memory, Shape, new, snapshot, supported, weak, wrap
from tensorfuse.numpy._core.lengths import computed, fix, follows_from_lengths
from tensorfuse.numpy._core.lifting import lift
from tensorfuse.numpy._core.numbers import PYTHON, Number, derive, in_a_shape, is_symbolic, pin, terms_of
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.ops.axes import as_size, pad_left, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import GradMarker
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.host import Live
from tensorfuse.ops.index import stack
from tensorfuse.ops.primitive import Size, is_tensor
from tensorfuse.ops.shape import broadcast
from tensorfuse.ops.spread import Spread
from tensorfuse.tensor.products import common_size

AxisError: type[Exception] = getattr(np, "exceptions", np).AxisError
_NOMINAL = {bool: np.dtype(bool), int: np.dtype("int64"), float: np.dtype("float64"), complex: np.dtype("complex128")}
_MOST_ASSUMED = 8  # elements, as of a shape or of the widths of pad
_CAPTURED = (
    "This array was made by a library while the function was traced, and cannot be written. Write into np.array(...) "
    "of it."
)


class Literal(Array):
    """A Python number, or a ``Number``. It takes a dtype only when it meets an array."""

    _scalar = True

    def __init__(self, number: Any) -> None:
        value = number._value if type(number) is Number else number
        self._number, self._weak = number, type(value) in _NOMINAL and type(value) is not bool
        dtype = _NOMINAL.get(type(value)) or value.dtype
        super().__init__((), dtype, (), Memory(current().scope, type(number) is not Number))

    @property
    def _known(self) -> NumpyArray:  # type: ignore[override]
        return np.asarray(pin(self._number))

    @property
    def _value(self) -> Variable:
        return in_dtype(self, self.dtype)


def is_array(x: object) -> bool:
    return type(x) in (Array, Literal)


def operand(x: Any) -> Array:
    """``x`` as an array. A Python number stays weak."""
    if type(x) in (Array, Literal):
        return x
    if type(x) in (*PYTHON, Number):
        return Literal(x)
    if (rows := as_array_of_rows(x)) is not x:
        return rows
    if isinstance(x, Variable):
        return lift([x])[0]
    if isinstance(x, np.ndarray):
        if is_masked(x) or isinstance(x, np.matrix):
            raise TracingError(f"A {x.__class__.__name__} has rules that cannot be traced. Pass np.asarray of it.")
        return wrap(np.asarray(x), _CAPTURED)
    if isinstance(x, (list, tuple)) and any(type(y) is Number or is_traced(y) for y in leaves(x)):
        return from_nested(x)
    result = wrap(np.array(unwrapped(x)))
    result._scalar = np.isscalar(x)
    return result


def as_array_of_rows(x: Any) -> Any:
    """A list that a traced loop has filled, as an array. Anything else as it is."""
    if not hasattr(type(x), "_has_rows") or not x._has_rows():
        return x
    a = x._joined().selected
    return new(a._value, a.shape)


def asarray(x: Any) -> Array:
    """``x`` as an array with a dtype of its own."""
    a = operand(x)
    if not a._weak:
        return a
    return operand(np.array(a._known)[()]) if a._concrete else new(a._value, ())


def leaves(x: object) -> Iterable[Any]:
    if isinstance(x, (list, tuple)):
        for item in x:
            yield from leaves(item)
    elif type(x) is slice:
        yield from (x.start, x.stop, x.step)
    else:
        yield x


def is_traced(x: Any) -> bool:
    return not x._concrete if is_array(x) else isinstance(x, Variable)


def unwrapped(x: Any) -> Any:
    """For NumPy itself: ``x`` with the values in place of concrete arrays and numbers, at any depth."""
    if type(x) is Literal:
        return pin(x._number)
    if type(x) is Array:
        return known(x)[()] if x._scalar else known(x)
    if type(x) is tuple or isinstance(x, list):
        return (tuple if type(x) is tuple else list)(map(unwrapped, x))
    return slice(*map(unwrapped, leaves(x))) if type(x) is slice else pin(x)


def from_nested(items: Sequence[Any], dtype: DType | None = None) -> Array:
    """``numpy.array`` of nested lists that hold something traced."""
    flat = list(leaves(items))
    if all(type(x) in (*PYTHON, Number) for x in flat) and not (current().for_export and any(map(is_symbolic, flat))):
        shape = np.shape(_refilled(items, iter([0] * len(flat))))
        number = derive(partial(_gathered, shape, dtype), *flat)
        return new(feed(number, supported(number._value.dtype), shape), shape)
    dtype = dtype or np.result_type(*{operand(x).dtype for x in flat})
    parts = [from_nested(x, dtype) if isinstance(x, (list, tuple)) and len(x) else operand(x) for x in items]
    for part in parts:
        if part.ndim != parts[0].ndim or any(map(differ, part.shape, parts[0].shape)):
            raise ValueError(
                "setting an array element with a sequence. The requested array has an inhomogeneous shape: "
                f"it joins the shapes {parts[0].shape} and {part.shape}."
            )
    return new(stack([in_dtype(part, dtype) for part in parts]), (len(parts), *parts[0].shape))


def _refilled(items: object, values: Iterator[int]) -> Any:
    return [_refilled(item, values) for item in items] if isinstance(items, (list, tuple)) else next(values)


def _gathered(shape: tuple[int, ...], dtype: DType | None, *values: complex) -> NumpyArray:
    return np.array(values, dtype).reshape(shape)


def feed(number: Number, dtype: DType, shape: tuple[int, ...] = ()) -> Variable:
    """An input of the graph that holds the number."""
    trace, key = current(), ("feed", id(number), dtype)
    if key not in trace.memo:
        trace.memo[key] = x = tensor_type(dtype.name, tuple(n == 1 for n in shape))()
        trace.feeds[x], trace.shapes[x] = derive(converted, number, dtype), shape
        if type(number._value) is int and dtype == _NOMINAL[int]:
            trace.lengths[x] = number
    return trace.memo[key]  # type: ignore[return-value]


def converted(value: Any, dtype: DType) -> NumpyArray:
    if type(value) is int and dtype.kind in "iu" and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise OverflowError(f"Python integer {value} out of bounds for {dtype}")
    return np.asarray(value, dtype)


def in_dtype(a: Array, dtype: DType) -> Variable:
    """The elements, cast as ``astype`` would."""
    dtype = supported(dtype)
    if type(a) is Literal:
        if is_symbolic(a._number) and dtype == _NOMINAL[int] and (size := current().memo.get(("size", id(a._number)))):
            return size  # type: ignore[return-value]  # from the shapes, so that a compiler can prove indices by it
        number = a._number
        if type(number) is Number and number._settled and type(number._value) is int and not number._symbols:
            number = number._value  # likewise
        return feed(number, dtype) if type(number) is Number else snapshot(converted(number, dtype))
    x = a._value
    if a.dtype.kind == "c" and dtype.kind != "c":
        x = E.neq(x, 0) if dtype.kind == "b" else E.real(x)
    return cast(x, dtype)


def known(
    a: Array, purpose: str = "by NumPy or SciPy itself", fix: str | None = None, stepwise: bool = False
) -> NumpyArray:
    """The elements, if they follow from constants, Python numbers and captured arrays alone. Those are then pinned.

    ``stepwise`` says that they will be rounded or compared, so that no derivative is lost.
    """
    if not (a._concrete or stepwise) and is_differentiated(a._value):
        raise TracingError(
            f"A value that is being differentiated is needed {purpose}, which would drop its gradient. Keep it an "
            "array: use np.sin rather than math.sin, and .astype() rather than float(). Or use stop_gradient."
        )
    if (values := if_known(a)) is None and a.dtype.kind in "biu" and is_static(a.shape) and a.size <= _MOST_ASSUMED:
        values = current().assumed(a._value)
    if values is None:
        error = TracingError(
            f"The value of a traced {a.dtype} array of shape {a.shape} is needed {purpose}, and is not known until "
            "the function runs. " + (fix or "Use a function of NumPy's that can be traced, or do this outside.")
        )
        error.blames = _outermost_loop(_given(a._value))
        raise error
    return values


def _given(value: Variable) -> list[Variable]:
    """The inputs and the evaluated variables that it is computed from."""
    evaluated = current().evaluated.keys() | current().lengths.keys() if current().symbols else current().evaluated
    used = dict.fromkeys([value, *(x for node in toposort([value], evaluated) for x in node.inputs)])
    return [x for x in used if x in evaluated or x.owner is None and not isinstance(x, Constant)]


def _are_known(variables: Iterable[Variable]) -> bool:
    trace = current()
    known = trace.evaluated, trace.feeds, trace.captured, trace.lengths
    return all(any(x in group for group in known) and not isinstance(x.type, Live) for x in variables)


def _outermost_loop(variables: Sequence[Variable]) -> object:
    """The site of the Python loop whose steps give them values."""
    trace = current()
    if trace.scope is trace.top:
        return None
    inputs = {x for x in variables if not _are_known([x])}
    positions = [i for i, x in enumerate(trace.shapes) if x in inputs]
    loops = [scope for scope in trace.scope.outward() if scope.site is not None and scope.repeats]
    owners = [next((scope for scope in loops if scope.first <= i), None) for i in positions]
    return next((scope.site for scope in owners if scope is not None), None)


def can_be_known(a: Array) -> bool:
    """It stops at the first input that is not, which for most arrays is near."""
    pending, seen = [] if a._concrete or type(a) is Literal else [a._value], set[Variable]()
    while pending:
        if (x := pending.pop()) not in seen and not _are_known([x]):
            if x.owner is None and not isinstance(x, Constant):
                return False
            seen.add(x)
            pending += x.owner.inputs if x.owner else ()
    return True


def if_known(a: Array) -> NumpyArray | None:
    if a._concrete or type(a) is Literal:
        return a._known
    trace, value = current(), a._value
    if value not in trace.evaluated:
        if not can_be_known(a):
            return None
        for x in (given := _given(value)):
            if x in trace.captured and x not in trace.pinned:
                fix(trace.shapes[x])
                trace.evaluated[x] = trace.pinned[x] = np.array(to_numpy(trace.captured[x]), x.dtype)
        values = [trace.evaluated[x] if x in trace.evaluated else np.asarray(pin(trace.number_in(x))) for x in given]
        trace.evaluated[value] = np.asarray(evaluate(Graph(given, [value]), values)[0])
    result = trace.evaluated[value].view()
    result.flags.writeable = False  # a write into it would be lost
    return result


def is_differentiated(value: Variable) -> bool:
    """Whether it moves with a variable that a derivative is being taken by."""
    return value in moving_with([x for group in current().differentiating for x in group], [value])


def moving_with(sources: Sequence[Variable], values: Sequence[Variable]) -> set[Variable]:
    """The variables on the way to ``values`` that have a derivative by the ``sources``."""
    moving = set(sources)
    for node in toposort(values, set(moving)) if moving else ():
        stopped = isinstance(node.op, GradMarker) and node.op.kind == "zero"
        if not stopped and not moving.isdisjoint(node.inputs):
            moving.update(y for y in node.outputs if is_tensor(y) and kind_of(y.type.numpy_dtype) in "fc")
    return moving


def result_type(*items: Any) -> DType:
    """Of arrays and dtypes. Values never count, and a weak number only if it is of a higher kind."""
    weak_ones = [x.dtype for x in items if is_array(x) and x._weak]
    strong = [x.dtype if is_array(x) else np.dtype(x) for x in items if not (is_array(x) and x._weak)]
    dtype = np.result_type(*strong or weak_ones)
    for other in weak_ones:
        if _RANKS[other.kind] > _RANKS.get(kind_of(dtype), 9):
            dtype = np.result_type(dtype, "complex64") if kind_of(dtype) == "f" else other
    return dtype


_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def inexact(*items: Any) -> DType:
    """The common dtype, or float64 if that is not a float or a complex one."""
    return dtype if (dtype := result_type(*items)).kind in "fc" else np.dtype("float64")


# Shapes.


def is_one(n: Length) -> bool:
    return type(n) is int and n == 1


def same(a: Length, b: Length) -> bool:
    """Whether two lengths are known to be equal."""
    return a is b or type(a) is int and type(b) is int and a == b


def differ(a: Length, b: Length) -> bool:
    """Whether two lengths are known to differ. A guard decides it for symbolic ones."""
    if type(a) is int and type(b) is int:
        return a != b
    if a is b or not is_static((a, b)):
        return False
    if a != b:
        return True
    if int in (type(a), type(b)):
        fix((a, b))
    return False


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_static(shape: Iterable[Length]) -> bool:
    """Whether no length depends on data."""
    return all(type(n) is int or type(n) is Number for n in shape)


def is_fixed(shape: Iterable[Length]) -> bool:
    """Whether none is symbolic either."""
    return all(type(n) is int for n in shape)


def size_of(n: Length) -> Size:
    if is_symbolic(n):
        return _symbolic_size(n)
    return n if type(n) is int else in_dtype(operand(n), _NOMINAL[int])


def _symbolic_size(n: Number) -> Variable:
    """As arithmetic on the lengths of the inputs, so that the plan sees which sizes are equal."""
    trace, key = current(), ("size", id(n))
    if key not in trace.memo:
        terms: list[Variable] = []
        for product, k in sorted(terms_of(n).items(), reverse=True):
            numbers = [trace.factors[i] for i in product]
            factors: list[Any] = [trace.memo.get(("size", id(y))) or feed(y, _NOMINAL[int]) for y in numbers]
            terms.append(reduce(E.mul, factors if k == 1 and factors else [*factors, as_size(k)]))
        trace.memo[key] = size = reduce(E.add, terms)
        trace.lengths[size] = n
    return trace.memo[key]  # type: ignore[return-value]


def sizes(shape: Shape) -> list[Size]:
    return list(map(size_of, shape))


def as_number(x: Any) -> Any:
    """A traced integer that follows from symbolic lengths, as a number. Anything else as it is."""
    if type(x) is Literal and is_symbolic(x._number):
        return x._number
    if type(x) is Array and not x._concrete and not x.ndim and x.dtype.kind in "iu" and follows_from_lengths(x._value):
        return computed(x._value)
    return x


def as_length(n: Any) -> Length:
    if is_symbolic(n := as_number(n)):
        return in_a_shape(n)
    if type(n) is Array and not n._concrete and not n.ndim and n.dtype.kind in "iu":
        if (value := if_known(n)) is not None:
            return int(value)
        return n if n._weak else weak(cast(n._value, "int64"))
    return operator.index(n)


def as_shape(shape: Any) -> Shape:
    several = isinstance(shape, (list, tuple, range)) or getattr(shape, "ndim", 0) > 0
    return tuple(map(as_length, shape if several else [shape]))


def one_axis(axis: Any, ndim: int) -> int:
    if not -ndim <= (axis := operator.index(axis)) < ndim:
        raise AxisError(axis, ndim)
    return int(axis % ndim)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """One axis or several, in the order given; None is all of them."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(one_axis(i, ndim) for i in (axis if np.iterable(axis) else [axis]))
    if len(set(axes)) < len(axes):
        raise ValueError(f"repeated axis in {axis}")
    return axes


def broadcast_shapes(*shapes: Shape, error: type[Exception] = ValueError) -> Shape:
    result: list[Length] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            m = result[axis]
            if is_one(n) or same(m, n):
                continue
            if not is_one(m) and differ(m, n):
                raise error(f"operands could not be broadcast together with shapes {' '.join(map(str, shapes))}")
            if is_one(m) or type(n) is int:
                result[axis] = n
            elif is_static([m]) != is_static([n]):
                result[axis] = m if is_static([m]) else n
                if result[axis] == 1:  # as a guard, for an export that would take that length
                    fix(result)
            elif not is_static([m]):
                result[axis] = weak(common_size(operand(m)._value, operand(n)._value))
    return tuple(result)


def aligned(a: Array, shape: Shape, dtype: DType | None = None) -> Variable:
    """The elements, fit for an elementwise primitive whose result has this shape."""
    x = a._value if dtype is None else in_dtype(a, dtype)
    if not a.ndim:
        return x
    x, first = pad_left(x, len(shape)), len(shape) - a.ndim
    unsure = tuple(i for i, n in enumerate(a.shape, first) if not is_static([n]) and n is not shape[i])
    if not unsure:
        return x
    x = Spread(unsure)(x, *(as_size(size_of(shape[i])) for i in unsure))
    return with_pattern(x, [flag or is_one(n) for flag, n in zip(x.broadcastable, shape, strict=True)])


def can_stretch(shape: Shape, target: Shape) -> bool:
    return not any(not is_one(n) and differ(n, m) for n, m in zip(shape[::-1], target[::-1], strict=False))


def stretched(a: Array, shape: Shape, dtype: DType | None = None) -> Variable:
    """The elements, broadcast to the shape."""
    if a.ndim > len(shape) or not can_stretch(a.shape, shape):
        raise ValueError(f"could not broadcast input array from shape {a.shape} into shape {shape}")
    x = aligned(a, shape, dtype)
    return x if same_shape(a.shape, shape) else broadcast(x, sizes(shape))


def kept_order(arrays: Sequence[Array], shape: Shape) -> layout.Strides:
    """The strides that a ufunc gives its result."""
    if len(shape) < 2 or all(layout.is_row_major(a.shape, a._strides) for a in arrays):
        return layout.dense(shape)
    if any(a._strides is None for a in arrays):
        return None
    small: list[Any] = [layout.miniature(a.shape, a._strides or ()) for a in arrays]
    return layout.dense(shape, layout.order_of(np.nditer([*small, None]).operands[-1].strides))


def strides_of(a: Array) -> tuple[int, ...]:
    """For a function whose result depends on them."""
    if a._strides is None:
        raise TracingError("The order of this array in memory is not known. Name an order, or use .copy() first.")
    if a._has_symbolic_layout:
        current().fix_lengths()
    current().read_layout |= not a._concrete
    return a._strides
