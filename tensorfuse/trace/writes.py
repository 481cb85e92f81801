"""What to store in an array from outside, so that only the elements that the function wrote are touched."""

from __future__ import annotations

import threading

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.numpy._core.array import Array, Write

_MOST = 16  # parts that are each a result of their own


def writes_of(root: Array) -> list[Write]:
    """In order. Each is through a view that NumPy can make."""
    latest: dict[object, Write] = {}
    for write in root._memory.writes or ():
        if write.view is root and write.mask is None and not write.indices and not write.somewhere:
            return [Write(root, root._value)]
        latest.pop(key := _part(write), None)
        latest[key] = write
    if len(latest) <= _MOST and all(x.view._steps is not None and not x.somewhere for x in latest.values()):
        return list(latest.values())
    return [Write(root, root._value, somewhere=True)]


def _part(write: Write) -> object:
    """Equal for two writes that are known to have the same elements."""
    keys, view = [], write.view
    while view._parent is not None:
        keys.append(view._view.key or id(view))
        view = view._parent
    return *keys, id(write.mask), *(index._value for index in write.indices), write.axes, write.somewhere


def steady(x: NumpyArray) -> NumpyArray:
    """For an array that is written somewhere: a copy, if another thread or process could write it meanwhile."""
    return x if threading.active_count() == 1 and (x.base is None or _owner(x).flags.owndata) else x.copy()


def _owner(x: NumpyArray) -> NumpyArray:
    return x.base if isinstance(x.base, np.ndarray) else x


def changed(target: NumpyArray, before: NumpyArray, after: NumpyArray) -> tuple[object, NumpyArray]:
    """Where to store what."""
    if before is target:
        return ..., after
    bits = np.dtype(f"V{after.itemsize}" if after.itemsize > 8 else f"u{after.itemsize}")
    mask = before.astype(after.dtype, copy=False).view(bits) != after.view(bits)
    return mask, after[mask]
