"""The functions that give views: a write through one shows in the others."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, ArrayLike, Shape, View, ViewStep, doubtful_copy, entangle, new, wrap
from tensorfuse.numpy._core.lengths import fix
from tensorfuse.numpy._core.numbers import is_symbolic
from tensorfuse.numpy._core.operands import (
    as_length,
    as_shape,
    asarray,
    axes_of,
    broadcast_shapes,
    differ,
    is_fixed,
    is_one,
    is_static,
    one_axis,
    same,
    size_of,
    sizes,
    stretched,
    strides_of,
)
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.ops import shape as primitives
from tensorfuse.ops.axes import as_size, dimshuffle
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import take
from tensorfuse.tensor import creation

view = implements(always=True)
_ALL = slice(None)
_FEW = 16  # a window of up to this length is a stack of slices, where an engine sees that neighbours are read


def _read_only(
    a: Array,
    read: Callable[[Array], Variable],
    replay: Any,
    shape: Shape,
    strides: layout.Strides,
    moved: ViewStep | None = None,
) -> Array:
    before = a.shape
    how = View(lambda x: read(new(x, before, scalar=False)), lambda x, y: x, replay, moved=moved)
    result = a._viewed(how, shape, strides)
    result._writeable = False
    return result


def _scalar_stays(a: Array, result: Array) -> Array:
    return a if a._scalar and not result.ndim else result


@implements("permute_dims", always=True)
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    a = asarray(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else axes_of(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"axes don't match array: it has {a.ndim}, and got {axes}")
    back = np.argsort(order).tolist()
    how = View(lambda x: dimshuffle(x, order), lambda x, y: dimshuffle(y, back), lambda x: x.transpose(order))
    strides = a._strides and tuple(a._strides[axis] for axis in order)
    return _scalar_stays(a, a._viewed(how, tuple(a.shape[axis] for axis in order), strides))


def fortran_order(a: Array, order: str | None) -> bool:
    """Whether an ``order`` of "C", "F" or "A" means Fortran's for this array."""
    if (order := (order or "C").upper()) not in ("C", "F", "A"):
        raise ValueError(f"order must be one of 'C', 'F' or 'A'; got {order!r}.")
    if order != "A" or a.ndim < 2:
        return order == "F"
    return layout.is_dense(a.shape, strides_of(a), True) and not layout.is_dense(a.shape, strides_of(a))


def _completed(a: Array, shape: Shape) -> Shape:
    """With the length that -1 stands for."""
    wild = [axis for axis, n in enumerate(shape) if type(n) is int and n < 0]
    if len(wild) > 1:
        raise ValueError("can only specify one unknown dimension")
    if wild:
        old, rest = list(a.shape), [n for axis, n in enumerate(shape) if axis != wild[0]]
        if not is_static(a.shape):  # lengths that cancel need no arithmetic, so x[mask].reshape(-1, 1) keeps its own
            for n in list(rest):
                if (at := next((i for i, m in enumerate(old) if same(m, n)), None)) is not None:
                    del old[at], rest[next(i for i, m in enumerate(rest) if m is n)]
        old, rest = ([n for n in group if not is_one(n)] or [1] for group in (old, rest))
        total, part = math.prod(old[1:], start=old[0]), math.prod(rest[1:], start=rest[0])
        if type(part) is not int or part:
            missing = total if is_one(part) else total // part
            shape = (*shape[: wild[0]], as_length(missing) if is_static([missing]) else missing, *shape[wild[0] + 1 :])
    is_negative = any(type(n) is int and n < 0 for n in shape)
    if is_static((*a.shape, *shape)) and (differ(math.prod(shape), a.size) or is_negative):
        raise ValueError(f"cannot reshape array of size {a.size} into shape {shape}")
    return shape


def _to_shape(function: Callable[..., NumpyArray], shape: Shape) -> tuple[Any, ViewStep | None]:
    """A view's ``replay`` and ``moved``, if NumPy makes it by ``function(x, shape)``."""
    if is_fixed(shape):
        return (lambda x: function(x, shape)), None
    if not is_static(shape):
        return None, None
    return None, ((lambda x, *lengths: function(x, tuple(map(int, lengths)))), tuple(map(as_size, sizes(shape))))


def _strides_of_view(a: Array, shape: Shape) -> layout.Strides:
    """If it can have this shape with no copy whatever the symbolic lengths are."""
    if a.ndim == 1:
        return tuple(step * (a._strides or (1,))[0] for step in layout.dense(shape))
    old, lengths = layout.nominal(a.shape), layout.nominal(shape)
    return layout.reshaped(old, a._strides or (), lengths) if math.prod(old) == math.prod(lengths) else None


@view
def reshape(
    a: ArrayLike, /, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None
) -> Array:
    a = asarray(a)
    shape = _completed(a, as_shape(newshape if shape is None else shape))
    if fortran_order(a, order):
        return reshape(a.T, shape[::-1], copy=copy).T
    current().reshaped |= a.ndim > 1 and not a._concrete
    source, strides = a, layout.dense(shape)
    if a._strides is None and a.ndim > 1:
        entangle(a, source := xp.copy(a, "C"))
    elif is_fixed((*a.shape, *shape)) and not a._has_symbolic_layout:
        strides = layout.reshaped(a.shape, a._strides or (1,) * a.ndim, shape)  # type: ignore[assignment]
    elif not layout.is_dense(a.shape, a._strides or (1,) * a.ndim):
        strides = _strides_of_view(a, shape) if is_static((*a.shape, *shape)) else None  # type: ignore[assignment]
        if strides is None:
            source, strides = doubtful_copy(xp.copy(a, "C"), a), layout.dense(shape)
            if copy is False:
                current().fix_lengths()
    if copy or strides is None:
        if copy is False:
            raise ValueError("Unable to avoid creating a copy while reshaping.")
        source, strides = xp.copy(a, "C"), layout.dense(shape)
    old, wanted = sizes(a.shape), sizes(shape)
    replay, moved = _to_shape(np.reshape, shape)
    how = View(lambda x: primitives.reshape(x, wanted), lambda x, y: primitives.reshape(y, old), replay, moved=moved)
    return _scalar_stays(a, source._viewed(how, shape, strides))


def in_order(a: Array, order: str | None) -> Array:
    """The view whose C order is this order of ``a``."""
    if order in ("K", "k"):
        return a if a.ndim < 2 else transpose(a, layout.order_of(layout.dense(a.shape, _kept(a))))
    return a.T if fortran_order(a, order) else a


def _kept(a: Array) -> list[int]:
    return layout.order_of(np.nditer([layout.miniature(a.shape, strides_of(a)), None]).operands[1].strides)


@view
def ravel(a: ArrayLike, order: str = "C") -> Array:
    a = in_order(asarray(a), order)
    return reshape(xp.asarray(a, order="C") if a.ndim else a, -1)


@view
def squeeze(a: ArrayLike, axis: Any = None) -> Array:
    a = asarray(a)
    axes = [i for i, n in enumerate(a.shape) if n == 1] if axis is None else axes_of(axis, a.ndim)
    if any(a.shape[i] != 1 for i in axes):
        raise ValueError(
            f"cannot select an axis to squeeze out which has size not equal to one: {a.shape}, axis={axis}"
        )
    return _scalar_stays(a, a[(*(0 if i in axes else _ALL for i in range(a.ndim)), ...)])


@view
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> Array:
    a, shape = asarray(array), as_shape(shape)
    stretched(a, shape)  # for its errors
    strides = a._strides and tuple(0 if is_one(n) else step for n, step in zip(a.shape, a._strides, strict=True))
    replay, moved = _to_shape(np.broadcast_to, shape)
    padded = None if strides is None else (0,) * (len(shape) - a.ndim) + strides
    return _read_only(a, lambda x: stretched(x, shape), replay, shape, padded, moved)


@view
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[Array, ...]:
    arrays = list(map(asarray, args))
    shape = broadcast_shapes(*(a.shape for a in arrays))
    return tuple(
        a
        if a.ndim == len(shape)
        and all(map(operator.is_, a.shape, shape))
        or is_static((*a.shape, *shape))
        and a.shape == shape
        else broadcast_to(a, shape)
        for a in arrays
    )


@view
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a, offset = asarray(a), operator.index(offset)
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    i, j = axes_of((axis1, axis2), a.ndim)
    others = [axis for axis in range(a.ndim) if axis not in (i, j)]
    n = max(min(a.shape[i] + min(offset, 0), a.shape[j] - max(offset, 0)), 0)
    strides = a._strides and (*(a._strides[axis] for axis in others), a._strides[i] + a._strides[j])
    shape = (*(a.shape[axis] for axis in others), n)
    return _read_only(
        a, lambda x: creation.diagonal(x._value, offset, i, j), lambda x: x.diagonal(offset, i, j), shape, strides
    )


def _part(a: Array, name: str, write: Callable[[Variable, Variable], Variable]) -> Array:
    how = View(getattr(E, name), write, operator.attrgetter(name))
    strides = a._strides and tuple(2 * step for step in a._strides)
    result = a._viewed(how, a.shape, strides, a.dtype.type().real.dtype)
    return result[()] if a._scalar else result


@view
def real(val: ArrayLike) -> Array:
    a = asarray(val)
    return _part(a, "real", lambda x, y: E.complex(y, E.imag(x))) if a.dtype.kind == "c" else a


@view
def imag(val: ArrayLike) -> Array:
    if (a := asarray(val)).dtype.kind == "c":
        return _part(a, "imag", lambda x, y: E.complex(E.real(x), y))
    zeros = xp.zeros_like(a)
    zeros._writeable = False
    return zeros[()] if a._scalar else zeros


@view
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(xp.moveaxis(x, axis, 0))


@view
def trim_zeros(filt: ArrayLike, trim: str = "fb") -> Array:
    if (a := asarray(filt)).ndim != 1:
        raise TracingError("trim_zeros is traced for vectors only.")
    if not len(a):
        return a
    used = a != 0
    start = xp.where(used.any(), used.argmax(), len(a)) if "f" in trim.lower() else None
    return a[start : xp.where(used.any(), len(a) - used[::-1].argmax(), 0) if "b" in trim.lower() else None]


class Windows(NamedTuple):
    """The key of a view whose last axes are windows of these lengths, along these axes of its parent."""

    axes: tuple[int, ...]
    lengths: Shape


def long_windows(a: Array) -> tuple[Array, Windows] | None:
    """The array that ``a`` is windows of, if reading ``a`` would copy each element many times."""
    if a._parent is not None and isinstance(key := a._view.key, Windows) and math.prod(key.lengths) > _FEW:
        return a._parent, key
    return None


@implements(prefix="lib.stride_tricks.", always=True)
def sliding_window_view(
    x: ArrayLike, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    a, window = asarray(x), as_shape(window_shape)
    if writeable:
        raise TracingError("Windows overlap, so a write through them cannot be traced. Write into the array itself.")
    axes = list(range(a.ndim)) if axis is None else [one_axis(i, a.ndim) for i in as_shape(axis)]

    def replay(x: Any) -> Any:
        return np.lib.stride_tricks.sliding_window_view(x, window, tuple(axes))

    def read(y: Array) -> Variable:
        for i, n in zip(axes, window, strict=True):
            count = y.shape[i] - n + 1
            if 0 < n <= _FEW:
                y = xp.stack([y[(*[_ALL] * i, slice(k, k + count))] for k in range(n)], -1)
            else:
                places = new(dimshuffle(primitives.iota(size_of(count)), (0, "x")) + primitives.iota(n), (count, n))
                taken = new(take(y._value, places._value, i), (*y.shape[:i], count, n, *y.shape[i + 1 :]))
                y = xp.moveaxis(taken, i + 1, -1)
        return y._value

    strides = a._strides and (*a._strides, *(a._strides[i] for i in axes))
    fix(window)
    replay(np.broadcast_to(False, [n._value if is_symbolic(n) else n for n in a.shape]))  # for its errors
    shape = list(a.shape)
    for i, n in zip(axes, window, strict=True):
        shape[i] -= n - 1
    result = _read_only(a, read, replay, (*shape, *window), strides)
    result._view = result._view._replace(key=Windows(tuple(axes), window))
    return result


@implements(prefix="lib.stride_tricks.", always=True)
def as_strided(
    x: ArrayLike, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    a = asarray(x)
    shape = a.shape if shape is None else as_shape(shape)
    steps = np.divmod(a.strides if strides is None else as_shape(strides), a.dtype.itemsize)  # type: ignore[attr-defined]
    places = np.tensordot(steps[0], np.indices(shape), 1)
    if (
        not layout.is_dense(a.shape, strides_of(a))
        or steps[1].any()
        or places.size
        and not 0 <= places.min() <= places.max() < a.size
    ):
        raise TracingError(
            "as_strided is traced only within a contiguous array. Use sliding_window_view, or a .copy()."
        )
    replay = lambda y: np.lib.stride_tricks.as_strided(y, shape, (steps[0] * y.itemsize).tolist())  # noqa: E731
    strides = tuple(steps[0].tolist())
    result = _read_only(a, lambda y: asarray(y.reshape(-1)[wrap(places)])._value, replay, shape, strides)

    def write(old: Variable, value: Variable) -> Variable:
        if np.unique(places).size < places.size:
            raise TracingError("The elements of this as_strided view overlap, so a write through it cannot be traced.")
        flat = xp.copy(new(old, a.shape, scalar=False)).reshape(-1)
        flat[wrap(places)] = new(value, shape, scalar=False)
        return flat.reshape(a.shape)._value

    result._view, result._writeable = result._view._replace(write=write), writeable and a._writeable
    return result


class _Broadcast:
    """``np.broadcast``."""

    def __init__(self, *args: ArrayLike) -> None:
        self._arrays = list(map(asarray, args))
        self.shape, self.numiter = broadcast_shapes(*(a.shape for a in self._arrays)), len(args)
        self.ndim = self.nd = len(self.shape)
        self.size = math.prod(self.shape)

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        return zip(*(xp.ravel(xp.broadcast_to(a, self.shape)) for a in self._arrays), strict=True)


@view
def broadcast(*args: ArrayLike) -> _Broadcast:
    return _Broadcast(*args)
