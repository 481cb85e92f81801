"""``reduce``, ``accumulate``, ``reduceat``, ``outer`` and ``at``, for any ufunc of two operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core.array import Array, ArrayLike, DType, new
from tensorfuse.numpy._core.loops import loop
from tensorfuse.numpy._core.operands import (
    asarray,
    axes_of,
    in_dtype,
    is_traced,
    known,
    leaves,
    one_axis,
    operand,
    result_type,
    unwrapped,
)
from tensorfuse.numpy._core.table import by_numpy, destination, doubt_order, write_out, xp
from tensorfuse.numpy._indexing import add_at
from tensorfuse.numpy._reductions import reduced
from tensorfuse.numpy._ufuncs import as_mask, call
from tensorfuse.ops.reduce import Cumulative

_PRIMITIVES = dict(add="sum", multiply="prod", maximum="max", minimum="min", logical_and="all", logical_or="any")
#: Those whose operands may be grouped in any way.
_ASSOCIATIVE = {
    *_PRIMITIVES,
    *"bitwise_and bitwise_or bitwise_xor fmax fmin gcd hypot lcm logaddexp logaddexp2 logical_xor".split(),
}
_FEW_PARTS = 8  # are each reduced where they lie
Binary = Callable[[Array, Array], Array]


def _dtype_of(ufunc: np.ufunc, a: Array, dtype: Any) -> DType:
    return ufunc.accumulate(np.ones(1, a.dtype), dtype=dtype).dtype


def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    a, name = asarray(array), ufunc.__name__
    kind, axes = _dtype_of(ufunc, a, dtype), axes_of(None if a.ndim == 0 and axis in (0, -1) else axis, a.ndim)
    if name in _PRIMITIVES and (kind.kind != "c" or name in ("add", "multiply")):
        return reduced(_PRIMITIVES[name], a, axes, kind, keepdims, initial, where)
    if len(axes) > 1 and name not in _ASSOCIATIVE:
        raise ValueError(f"reduction operation '{name}' is not reorderable, so at most one axis may be specified")
    rest = [n for i, n in enumerate(a.shape) if i not in axes]
    neutral = ufunc.identity if initial is None else initial
    rows = xp.moveaxis(a.astype(kind), axes, range(len(axes))).reshape(math.prod(a.shape[i] for i in axes), *rest)
    if neutral is None and (where is not True or not len(rows)):
        raise ValueError(f"reduction operation '{name}' has no identity, so an empty array or where= needs initial=")
    pair: Binary = partial(_pair, ufunc)
    first = None if neutral is None else xp.broadcast_to(asarray(neutral).astype(kind), rest)
    if where is not True:
        mask = xp.moveaxis(xp.broadcast_to(as_mask(where), a.shape), axes, range(len(axes))).reshape(rows.shape)
        if kind.kind in "biu" and ufunc.identity is not None:
            rows, where = xp.where(mask, rows, asarray(ufunc.identity).astype(kind)), True
    if where is not True:
        result = loop(
            name,
            lambda c, x: ([xp.where(x[1], pair(c[0], x[0]), c[0])], [], None),
            [asarray(first)],
            [rows, mask],
            len(rows),
        )[0][0]
    else:
        if first is not None and (initial is not None or not len(rows) or name in ("gcd", "hypot")):
            rows = xp.concatenate([first[None], rows])
        result = _halved(pair, rows) if name in _ASSOCIATIVE else _in_turn(pair, rows)[0]
    result = xp.copy(result)
    return (
        result.reshape([1 if i in axes else n for i, n in enumerate(a.shape)])
        if keepdims and a.ndim
        else result
        if result.ndim
        else result[()]
    )


def _pair(ufunc: np.ufunc, a: Array, b: Array) -> Array:
    return asarray(call(ufunc, a, b))


def _halved(pair: Binary, rows: Array) -> Array:
    while (half := len(rows) // 2) > 0:
        joined = pair(rows[: 2 * half : 2], rows[1 : 2 * half : 2])
        rows = xp.concatenate([joined, rows[-1:]]) if len(rows) % 2 else joined
    return rows[0]


def _in_turn(pair: Binary, rows: Array) -> tuple[Array, Array]:
    """The last of the running results, and those after the first."""
    (last,), (steps,) = loop(
        "a ufunc", lambda c, x: ([y := pair(c[0], x[0])], [y], None), [asarray(rows[0])], [rows[1:]], len(rows) - 1
    )
    return last, steps


def _running(pair: Binary, rows: Array) -> Array:
    """The running results of neighbouring pairs give every other one, and those give the rest."""
    if (half := len(rows) // 2) == 0:
        return rows
    odd = _running(pair, pair(rows[: 2 * half : 2], rows[1::2]))
    even = xp.concatenate([rows[:1], pair(odd[: (len(rows) - 1) // 2], rows[2::2])])
    woven = xp.stack([even[:half], odd], 1).reshape(2 * half, *rows.shape[1:])
    return xp.concatenate([woven, even[half:]]) if len(rows) % 2 else woven


def accumulate(ufunc: np.ufunc, array: ArrayLike, axis: int = 0, dtype: Any = None) -> Array:
    a, name = asarray(array), ufunc.__name__
    if not a.ndim:
        raise TypeError("cannot accumulate on a scalar")
    kind, axis = _dtype_of(ufunc, a, dtype), one_axis(axis, a.ndim)
    if name == "subtract" and kind.kind in "iuf":
        is_first = (xp.arange(a.shape[axis]) == 0)[(..., *[None] * (a.ndim - axis - 1))]
        a, name = xp.where(is_first, a.astype(kind), -a.astype(kind)), "add"
    if name in ("add", "multiply") and kind != bool:
        return new(Cumulative("cumsum" if name == "add" else "cumprod", axis)(in_dtype(a, kind)), a.shape)
    rows, pair = xp.moveaxis(a.astype(kind), axis, 0), partial(_pair, ufunc)
    if name in _ASSOCIATIVE:
        rows = _running(pair, rows)
    elif len(rows) > 1:
        rows = xp.concatenate([rows[:1], _in_turn(pair, rows)[1]])
    return xp.copy(xp.moveaxis(rows, 0, axis), "C")


def reduceat(ufunc: np.ufunc, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: Any = None) -> Array:
    rows = xp.moveaxis(array, axis, 0)
    starts = known(asarray(indices), "as the indices of reduceat", "Use ufunc.at with a label for each element.")
    np.add.reduceat(np.zeros(len(rows)), starts)  # for its errors
    lengths = np.maximum(np.diff(starts, append=len(rows)), 1)
    reduced_along, name, are_many = partial(reduce, ufunc, dtype=dtype), ufunc.__name__, len(starts) > _FEW_PARTS
    if are_many and (np.diff(starts) == lengths[0]).all():
        even = rows[starts[0] : starts[-1]].reshape(len(starts) - 1, lengths[0], *rows.shape[1:])
        totals = xp.concatenate([reduced_along(even, 1), reduced_along(rows[starts[-1] :], keepdims=True)])
    elif are_many and name in _PRIMITIVES and lengths.max() <= 4 * lengths.mean():
        places = np.arange(lengths.max())[:, None]
        padded = rows[starts + np.minimum(places, lengths - 1)]  # with its last element, which a maximum may take twice
        if name in ("add", "multiply"):
            is_own = (places < lengths)[(..., *[None] * (rows.ndim - 1))]
            padded = xp.where(is_own, padded, rows.dtype.type(ufunc.identity))
        totals = reduced_along(padded)
    elif name == "add" and (are_many or not len(starts)):
        totals = xp.zeros((len(starts), *rows.shape[1:]), _dtype_of(ufunc, rows, dtype))
        sources = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        add_at(totals, np.repeat(np.arange(len(starts)), lengths), rows[sources])
    else:
        totals = xp.stack([reduced_along(rows[i : i + n]) for i, n in zip(starts, lengths, strict=True)])
    return xp.copy(xp.moveaxis(totals, 0, axis), "C")


def outer(ufunc: np.ufunc, A: ArrayLike, B: ArrayLike, /, **options: Any) -> Any:  # noqa: N803
    a, b = asarray(A), asarray(B)
    return call(ufunc, a[(..., *[None] * b.ndim)], b, **options)


def at(ufunc: np.ufunc, a: Array, indices: Any, b: ArrayLike | None = None, /) -> None:
    a, name = destination(a, f"{ufunc.__name__}.at"), ufunc.__name__
    if (b is None) != (ufunc.nin == 1):
        raise ValueError(f"{name}.at takes {'no' if ufunc.nin == 1 else 'a'} second operand.")
    if (
        name in ("add", "subtract")
        and a.dtype != bool
        and np.can_cast(result_type(a, operand(b)), a.dtype, "same_kind")
    ):
        value = asarray(b).astype(a.dtype)
        return add_at(a, indices, value if name == "add" else -value)
    places = xp.arange(a.size).reshape(a.shape)[indices]
    values = [] if b is None else [xp.broadcast_to(asarray(b).astype(result_type(a, operand(b))), places.shape).ravel()]

    def step(carries: list[Array], items: list[Array]) -> tuple[list[Array], list[Array], None]:
        carries[0][items[0]] = call(ufunc, carries[0][items[0]], *items[1:])
        return carries, [], None

    flat = asarray(places).ravel()
    a[...] = loop(f"{name}.at", step, [a.ravel()], [flat, *values], flat.shape[0])[0][0].reshape(a.shape)


METHODS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (reduce, accumulate, reduceat, outer, at)}
_OUT_POSITION = {"reduce": 3, "accumulate": 3, "reduceat": 4}


def method(ufunc: np.ufunc, name: str, *args: Any, **options: Any) -> Any:
    if active.get() is None:
        return getattr(ufunc, name)(*unwrapped(args), **{key: unwrapped(x) for key, x in options.items()})
    if name not in _OUT_POSITION:
        return METHODS[name](ufunc, *args, **options)
    out = options.pop("out", None)
    if len(args) > (position := _OUT_POSITION[name]):
        options |= dict(zip(("keepdims", "initial", "where"), args[position + 1 :], strict=False))
        args, out = args[:position], args[position]
    options = {key: x for key, x in options.items() if x is not np._NoValue}
    if any(map(is_traced, leaves([*args, *options.values()]))):
        result = METHODS[name](ufunc, *args, **options)
        if name != "reduce" or ufunc.__name__ not in _PRIMITIVES:
            doubt_order(result, args, False)
    else:
        result = by_numpy(getattr(ufunc, name), args, options)
    return result if out is None else write_out(out, result, name)


class TracedUfunc:
    """A ufunc as ``tensorfuse.numpy`` gives it while tracing. It also takes lists that hold traced values."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **options: Any) -> Any:
        return call(self._ufunc, *args, **options)

    def __getattr__(self, name: str) -> object:
        return partial(method, self._ufunc, name) if name in METHODS else getattr(self._ufunc, name)

    def __eq__(self, other: object) -> bool:
        return self._ufunc is getattr(other, "_ufunc", other)

    def __hash__(self) -> int:
        return hash(self._ufunc)
