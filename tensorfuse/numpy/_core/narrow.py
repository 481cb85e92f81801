"""bfloat16 in NumPy's functions. They compute in float32, and their results are rounded where NumPy's would be."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorfuse.graph.types import BFLOAT16, is_bfloat16
from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.operands import in_dtype, is_array, leaves, operand, result_type

#: These only move elements, or ask about dtypes.
_AS_THEY_ARE = set(
    """
    astype can_cast concatenate copy empty_like full_like hstack ndim ones_like result_type shape size stack take
    take_along_axis vstack zeros_like
    """.split()
)
#: These stay wide: NumPy has no loops of bfloat16 for them, and rounded edges would not be those of the counts.
_WIDE = ("clip", "matmul", "matvec", "vecdot", "vecmat", "histogram", "fft.", "linalg.", "scipy.")


def is_narrow(x: object) -> bool:
    return (is_array(x) or isinstance(x, (np.ndarray, np.generic))) and is_bfloat16(x.dtype)  # type: ignore[attr-defined]


def computes(path: str, given: Sequence[object]) -> bool:
    return path not in _AS_THEY_ARE and any(map(is_narrow, given))


def _recast(x: object, old: str, dtype: str) -> object:
    """With each array of the ``old`` dtype in the new one, at any depth."""
    if isinstance(x, (list, tuple)):
        items = [_recast(item, old, dtype) for item in x]
        return x._make(items) if hasattr(x, "_make") else items if isinstance(x, list) else tuple(items)
    if not (type(x) is Array or isinstance(x, (np.ndarray, np.generic))) or (a := operand(x)).dtype.name != old:
        return x
    return new(in_dtype(a, np.dtype(dtype)), a.shape, None, a._scalar)


def widened_call(
    path: str, function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> object:
    wide, asked = "float64" if path == "linalg.norm" else "float32", options.get("dtype")
    arrays = [operand(x) for x in leaves([*args, *options.values()]) if is_array(x) or isinstance(x, np.ndarray)]
    floats = [a for a in arrays if a.dtype.kind not in "biu"]
    dtype = np.dtype(asked) if asked is not None else result_type(*floats) if floats else np.dtype(BFLOAT16)  # type: ignore[call-overload]
    named = {key: _recast(x, BFLOAT16, wide) for key, x in options.items()}
    if asked is not None and dtype.name == BFLOAT16:
        named["dtype"] = wide
    result = function(*(_recast(x, BFLOAT16, wide) for x in args), **named)
    return _recast(result, wide, BFLOAT16) if dtype.name == BFLOAT16 and not path.startswith(_WIDE) else result
