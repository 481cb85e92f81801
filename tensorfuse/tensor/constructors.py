"""Symbolic inputs of every dtype and rank, and constants."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tensorfuse.graph import types
from tensorfuse.graph.errors import AsTensorError
from tensorfuse.graph.hints import DTypeLike, TensorLike
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops import constants
from tensorfuse.ops.axes import dimshuffle, pad_left

_PREFIXES = dict(b="int8", w="int16", i="int32", l="int64", f="float32", d="float64", c="complex64", z="complex128")
_PATTERNS: dict[str, tuple[bool, ...]] = {"scalar": (), "vector": (False,), "matrix": (False, False)}
_PATTERNS |= {"row": (True, False), "col": (False, True)} | {f"tensor{n}": (False,) * n for n in range(3, 8)}


def tensor(
    dtype: DTypeLike = None,
    broadcastable: Iterable[int | None] = (),
    name: str | None = None,
    sparse_grad: bool = False,
    *,
    shape: Iterable[int | None] | None = None,
) -> Variable:
    """An input of any dtype, and of a broadcast pattern or a ``shape`` with None for each length that may vary."""
    return TensorType(dtype, broadcastable if shape is None else broadcastable or None, shape=shape)(name)


def constant(x: TensorLike, name: str | None = None, ndim: int | None = None, dtype: DTypeLike = None) -> Variable:
    """A constant that holds a copy of ``x``. Its axes of length 1 are broadcastable."""
    if isinstance(x, Variable):
        raise TypeError(f"A constant holds numbers; got the variable {x}. Use as_tensor_variable or cast.")
    result = constants.constant(x, dtype, name)
    if ndim is None or ndim == result.ndim:
        return result
    if ndim < result.ndim:
        raise ValueError(f"A value of shape {result.data.shape} does not fit in {ndim} axes.")
    return constants.constant(result.data[(None,) * (ndim - result.ndim)], None, name)


def as_tensor_variable(x: TensorLike, name: str | None = None, ndim: int | None = None) -> Variable:
    """``x`` as a tensor: itself, a constant called ``name``, or the stack of a list that holds variables."""
    if hasattr(x, "_as_TensorVariable"):
        return x._as_TensorVariable()
    if isinstance(x, bool):
        raise AsTensorError(f"Expected a tensor; got {x}. On variables == and != give a Python bool: use eq and neq.")
    result = constants.as_tensor(x)
    if isinstance(result, Constant) and result is not x:
        return constant(result.data, name, ndim) if name is not None or ndim is not None else result
    if ndim is None or ndim >= result.ndim:
        return pad_left(result, ndim or result.ndim)
    return dimshuffle(result, range(result.ndim - ndim, result.ndim))


as_tensor = as_tensor_variable


def _maker(kind: str, pattern: tuple[bool, ...]) -> Callable[..., Variable]:
    def make(name: str | None = None, dtype: DTypeLike = None) -> Variable:
        return TensorType(dtype, pattern)(name)

    make.__name__ = make.__qualname__ = kind
    make.__doc__ = f"A symbolic {kind}, of dtype floatX by default."
    return make


def _plural(name: str, make: Callable[..., Variable]) -> Callable[..., Any]:
    def several(*names: Any) -> Any:
        """One variable for each name, for each letter of a single name, or as many as a number says."""
        if names and isinstance(names[0], int):
            return [make() for _ in range(names[0])]
        variables = [make(item) for item in (names[0] if len(names) == 1 else names)]
        return variables[0] if len(variables) == 1 else variables

    several.__name__ = several.__qualname__ = name
    return several


def _generated() -> dict[str, Any]:
    names: dict[str, Any] = {}
    for kind, pattern in _PATTERNS.items():
        makers: dict[str, Any] = {prefix: TensorType(dtype, pattern) for prefix, dtype in _PREFIXES.items()}
        for prefix, make in {"": _maker(kind, pattern), **makers}.items():
            plural = prefix + ("matrices" if kind == "matrix" else kind + "s")
            names |= {prefix + kind: make, plural: _plural(plural, make)}
    for family, prefixes in {"int": "bwil", "float": "fd", "complex": "cz"}.items():
        for kind in ("scalar", "vector", "matrix"):
            names[f"{family}_{kind}_types"] = tuple(names[prefix + kind] for prefix in prefixes)
        names[f"{family}_types"] = names[f"{family}_scalar_types"]
    for family in ("int", "uint", "integer", "discrete", "float", "complex", "all"):
        names[f"{family}_dtypes"] = list(getattr(types, f"{family.upper()}_DTYPES"))
    names["continuous_dtypes"] = names["float_dtypes"] + names["complex_dtypes"]
    return names


globals().update(_NAMES := _generated())
__all__ = ["as_tensor", "as_tensor_variable", "constant", "tensor", *_NAMES]
