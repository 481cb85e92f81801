"""Calling a ufunc: NumPy's choice of dtypes, broadcasting, ``out=`` and ``where=``."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.types import BFLOAT16
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, DType, Masked, Shape, new, supported
from tensorfuse.numpy._core.narrow import is_narrow
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import (
    Literal,
    aligned,
    asarray,
    broadcast_shapes,
    can_stretch,
    converted,
    is_one,
    kept_order,
    operand,
    result_type,
    stretched,
    unwrapped,
)
from tensorfuse.numpy._core.table import FUNCTIONS, by_numpy, destination, write_out, xp
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.numpy._elementwise import ON_HOST, RULES, SPECIAL_RULES
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.ufuncs import Ufunc

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_INT64 = np.dtype("int64")


def is_numpys(ufunc: np.ufunc) -> bool:
    return getattr(np, ufunc.__name__, None) is ufunc


def _is_special(ufunc: np.ufunc) -> bool:
    return getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is ufunc


@cache
def loop_dtypes(
    ufunc: np.ufunc, dtypes: tuple[DType, ...], dtype: DType | None, casting: Any
) -> tuple[list[DType], list[DType]]:
    """The dtypes that NumPy casts the operands to, and those of the results. It raises what NumPy would."""
    if ufunc.__name__ in ("floor", "ceil", "trunc") and (dtype or dtypes[0]).kind in "biu":
        return [dtype or dtypes[0]], [dtype or dtypes[0]]  # as from NumPy 2.1 on
    found = ufunc(*(np.ones(0, d) for d in dtypes), dtype=dtype, casting=casting)
    outs = [y.dtype for y in (found if ufunc.nout > 1 else [found])]
    loops = [[np.dtype(code) for code in row.replace("->", "")] for row in ufunc.types]
    fitting = [loop[: ufunc.nin] for loop in loops if loop[ufunc.nin :] == outs]
    safe = [loop for loop in fitting if all(map(np.can_cast, dtypes, loop))]
    even = [loop for loop in fitting if loop[0] == outs[0]] if dtype is not None and outs[0].kind != "b" else []
    return [supported(d) for d in (even or safe or fitting)[0]], [supported(d) for d in outs]


def _settled(ufunc: np.ufunc, arrays: Sequence[Array]) -> tuple[DType, ...]:
    """The operands' dtypes, with those that Python numbers take."""
    name = ufunc.__name__
    if not any(a._weak for a in arrays):
        return tuple(a.dtype for a in arrays)
    if name == "ldexp" or not is_numpys(ufunc):  # their operands are not promoted to one dtype
        kinds = [type(a.dtype.type().item()) if a._weak else a.dtype for a in arrays]
        if not hasattr(ufunc, "resolve_dtypes"):  # before NumPy 1.25
            return tuple(map(np.dtype, kinds))
        return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))[: ufunc.nin]
    common = result_type(*arrays)
    return tuple(
        _for_comparison(a, common) if a._weak and name in _COMPARISONS else common if a._weak else a.dtype
        for a in arrays
    )


def _for_comparison(a: Array, common: DType) -> DType:
    """A Python int is compared by its value, even if the other's dtype cannot hold that."""
    if common.kind not in "iu":
        return common
    if not a._concrete:
        return _INT64
    value = unwrapped(a)
    fits = (d for d in (common, _INT64, np.dtype("uint64")) if np.iinfo(d).min <= value <= np.iinfo(d).max)
    return next(fits, np.dtype(float))


def call(ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    if active.get() is None:
        return ufunc(
            *unwrapped(args), **({} if out is None else {"out": unwrapped(out)}), where=unwrapped(where), **options
        )
    if len(args) > ufunc.nin:
        args, out = args[: ufunc.nin], args[ufunc.nin :]
    elif len(args) < ufunc.nin:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} operands; got {len(args)}.")
    if not (is_numpys(ufunc) or _is_special(ufunc)):  # an extension's own
        more = ({} if out is None else {"out": out}) | ({} if where is True else {"where": where})
        return active.get().on_host(ufunc, args, options | more)  # type: ignore[union-attr]
    results = _results(ufunc, [operand(x) for x in args], **options)
    if out is not None:
        targets = out if isinstance(out, tuple) else (out,)
        for k, target in enumerate(targets):
            if target is not None:
                results[k] = _written(
                    target, operand(results[k]), where, ufunc.__name__, options.get("casting", "same_kind")
                )
    return results[0] if ufunc.nout == 1 else tuple(results)


def _written(out: object, result: Array, where: Any, name: str, casting: Any) -> Array:
    target = destination(out, name)
    if result.ndim > target.ndim or not can_stretch(result.shape, target.shape):
        raise ValueError(
            f"non-broadcastable output operand with shape {target.shape} doesn't match the broadcast shape "
            f"{result.shape}"
        )
    if where is not True and np.can_cast(result.dtype, target.dtype, casting):
        result = xp.where(as_mask(where), xp.astype(result, target.dtype), target)
    return write_out(target, xp.broadcast_to(result, target.shape) if casting == "unsafe" else result, name, casting)


def as_mask(where: Any) -> Array:
    if (mask := operand(where)).dtype != bool and not isinstance(where, list):
        raise TypeError(f"where= takes booleans; got {mask.dtype}. Compare it with zero.")
    return mask


def _results(
    ufunc: np.ufunc,
    arrays: list[Array],
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> list[Any]:
    name = ufunc.__name__
    if any(a.dtype.kind not in "biufc" for a in arrays) and all(a._concrete for a in arrays):
        return as_list(by_numpy(ufunc, arrays, {}))
    given = _settled(ufunc, arrays)
    if any(d.name == BFLOAT16 for d in given):
        return _of_bfloat16(ufunc, arrays, given, dtype, casting, order)
    if dtype is not None and name not in _COMPARISONS:
        given = tuple(result_type(dtype, a) if a._weak else d for a, d in zip(arrays, given, strict=True))
    ins, outs = loop_dtypes(ufunc, given, None if dtype is None else np.dtype(dtype), casting)
    if name in _COMPARISONS and {*given} == {_INT64, np.dtype("uint64")}:
        ins = list(given)
    if all(a._concrete for a in arrays):
        values = [
            converted(unwrapped(a), d) if a._weak else a._known.astype(d, copy=False)
            for a, d in zip(arrays, ins, strict=True)
        ]
        kept = name in ("floor", "ceil", "trunc") and outs[0].kind in "biu"
        return as_list(
            by_numpy(np.positive if kept and outs[0] != bool else np.abs if kept else ufunc, values, {"order": order})
        )
    shape = broadcast_shapes(*(a.shape for a in arrays))
    strides = (
        kept_order(arrays, shape)
        if order in "KA"
        else layout.dense(shape, range(len(shape))[:: 1 if order == "C" else -1])
    )
    # Equal masks are one variable, so that the arrays which they select are known to be equally long.
    key = outs == [bool] and (ufunc, *ins, *(_identity(a) for a in arrays))
    memo = current().memo
    computed: Any = key and memo.get(key) or _computed(ufunc, arrays, ins, outs, shape)
    if key:
        memo[key] = computed
    results = [new(y, shape, strides) for y in computed]
    if (found := on_wholes(arrays, shape)) and not (name == "power" and outs[0].kind == "i") and name not in ON_HOST:
        for result, whole in zip(results, _results(ufunc, found[1], dtype, casting), strict=True):
            result._masked = Masked(operand(whole), found[0])
    return results


def _of_bfloat16(
    ufunc: np.ufunc, arrays: list[Array], given: tuple[DType, ...], dtype: DType | None, casting: Any, order: str
) -> list[Array]:
    found = ufunc(*(np.ones(0, d) for d in given), dtype=dtype, casting=casting)
    rounded = [xp.astype(asarray(a), d) if a._weak else a for a, d in zip(arrays, given, strict=True)]
    wide = [xp.astype(a, "float32") if is_narrow(a) else a for a in rounded]
    results = zip(_results(ufunc, wide, order=order), found if ufunc.nout > 1 else [found], strict=True)
    return [xp.astype(y, like.dtype) for y, like in results]


def _identity(a: Array) -> object:
    if type(a) is Literal:
        return id(a._number) if type(a._number) is Number else repr(a._number)
    return a._value


def _computed(
    ufunc: np.ufunc, arrays: list[Array], ins: list[DType], outs: list[DType], shape: Shape
) -> list[Variable]:
    name, own, special = ufunc.__name__, is_numpys(ufunc), _is_special(ufunc)
    rule = RULES.get(name) if own else SPECIAL_RULES.get(name) if special and ins[-1].kind == "f" else None
    if rule is None:
        if not (special or own and name in ON_HOST):
            raise TracingError(f"The ufunc {name} has no traced form. Write it with the functions of tensorfuse.numpy.")
        operands = [stretched(a, shape, d) for a, d in zip(arrays, ins, strict=True)]
        return Ufunc(name, special, tuple(d.name for d in outs))(*operands, return_list=True)
    operands = [aligned(a, shape, d) for a, d in zip(arrays, ins, strict=True)]
    values = as_list(rule(*(cast(x, "float32") if x.dtype == "float16" else x for x in operands)))  # as NumPy does
    return [cast(y, d) for y, d in zip(values, outs, strict=True)]


def on_wholes(arrays: Sequence[Array], shape: Shape) -> tuple[Array, list[Array]] | None:
    """If the operands that vary along the first axis were selected by one mask: that, and the operands unselected."""
    found = [masked for a in arrays if (masked := a._masked)]
    if not found or any(masked.mask is not found[0].mask for masked in found):
        return None
    wholes = []
    for a in arrays:
        masked = a._masked
        if masked and a.ndim < len(shape) or not masked and a.ndim == len(shape) and not is_one(a.shape[0]):
            return None
        wholes.append(masked.whole if masked else a)
    return found[0].mask, wholes


def whole_of(value: Array, mask: Array, shape: Shape) -> Array | None:
    """``value`` for every place, if it is to be written where ``mask`` selects a part of this shape."""
    if masked := value._masked:
        return masked.whole if masked.mask is mask and value.ndim == len(shape) else None
    return value if value.ndim < len(shape) or is_one(value.shape[0]) else None


UFUNCS = {name: x for name, x in vars(np).items() if isinstance(x, np.ufunc) and x.__name__ in (*RULES, *ON_HOST)}
_ALIASES = "acos=arccos acosh=arccosh asin=arcsin asinh=arcsinh atan=arctan atan2=arctan2 atanh=arctanh pow=power "
_ALIASES += "bitwise_invert=invert bitwise_left_shift=left_shift bitwise_right_shift=right_shift"
UFUNCS |= {new: UFUNCS[old] for new, old in (pair.split("=") for pair in _ALIASES.split())}  # NumPy 1 lacks these
FUNCTIONS.update((name, partial(call, ufunc)) for name, ufunc in UFUNCS.items())
