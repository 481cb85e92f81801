"""Whether two processes computed the same results and made the same changes to their parameters."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.runtime.agreement import Reference, difference, largest

_BEFORE = "_before "


def _load(path: str) -> dict[str, Array]:
    with np.load(path) as stored:
        return dict(stored)


def disagreement(reference: str, other: str, shaken: Callable[[int], str]) -> str | None:
    """What differs between two saved outcomes, or None. ``shaken(k)`` saves one more of NumPy's, and gives its path."""
    wanted, got = _load(reference), _load(other)
    names = [name for name in wanted if not name.startswith(_BEFORE)]
    if sorted(names) != sorted(name for name in got if not name.startswith(_BEFORE)):
        return "it has other results or parameters than on numpy"
    before = [wanted.get(_BEFORE + name) for name in names]
    expected = Reference([wanted[n] for n in names], before, lambda k: list(map(_load(shaken(k)).get, names)))
    for i, name in enumerate(names):
        a, b = wanted[name], got[name]
        if a.shape != b.shape:
            return f"{name} has shape {b.shape}, and {a.shape} on numpy"
        if not expected.accepts(i, b):
            old = before[i]
            what, size = ("element", largest(a)) if old is None else ("change", largest(a - old))
            return f"{name} differs from numpy's by {difference(b, a):.3g}, where its largest {what} is {size:.3g}"
    return None
