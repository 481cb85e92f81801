"""Whether two processes computed the same results and made the same changes to their parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

# The largest difference allowed, as a share of the largest element, by the bytes of a real number.
_TOLERANCE = {2: 5e-2, 4: 5e-3}
_DOUBLE = 1e-6


def disagreement(reference: str, other: str) -> str | None:
    """What differs between two saved outcomes, or None."""
    with np.load(reference) as wanted, np.load(other) as got:
        if sorted(wanted.files) != sorted(got.files):
            return "it has other results or parameters than on numpy"
        names = [name for name in wanted.files if not name.startswith("_")]
        # A float64 result may come from float32 work, as a mean does.
        floats = [x.dtype for name in names if (x := wanted[name]).dtype.kind in "fc"]
        width = min((np.finfo(dtype).bits // 8 for dtype in floats), default=8)
        for name in names:
            a, b, rounding = wanted[name], got[name], 0.0
            if f"_where {name}" in wanted.files:
                rounding = 4 * float(np.finfo(a.dtype).eps * wanted[f"_scale {name}"])
                a, b = _aligned(a, wanted[f"_where {name}"], b, got[f"_where {name}"])
            if problem := _difference(a, b, _TOLERANCE.get(width, _DOUBLE), rounding):
                return f"{name} {problem}"
    return None


def _aligned(a: Any, where_a: Any, b: Any, where_b: Any) -> Any:
    """A change is stored as the elements that moved, and their positions."""
    both = np.zeros((2, 1 + max(where_a.max(initial=0), where_b.max(initial=0))), a.dtype)
    both[0, where_a], both[1, where_b] = a, b
    return both


def _difference(a: Any, b: Any, tolerance: float, rounding: float) -> str | None:
    if a.shape != b.shape:
        return f"has shape {b.shape}, and {a.shape} on numpy"
    if a.dtype.kind not in "fc":
        return None if np.array_equal(a, b) else "differs from numpy's"
    finite = np.isfinite(a)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return "is finite where numpy's is not"
    size, error = np.abs(a[finite]).max(initial=0), np.abs(a[finite] - b[finite]).max(initial=0)
    if error <= tolerance * size + rounding:
        return None
    return f"differs from numpy's by {error:.3g}, where its largest element is {size:.3g}"
