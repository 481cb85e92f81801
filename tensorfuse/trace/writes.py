"""What to store in an array from outside, so that only the elements that the function wrote are touched."""

from __future__ import annotations

import numpy as np

from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, Write, new, wrap
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import current

_MOST = 16  # parts that are each a result of their own; any more are stored together, under a mask


def writes_of(root: Array) -> list[Write]:
    """In order. Each is through a view that NumPy can make."""
    latest: dict[object, Write] = {}
    for write in root._memory.writes or ():
        if write.view is root and write.mask is None and not write.indices:
            return [Write(root, root._value)]
        latest.pop(key := _part(write), None)
        latest[key] = write
    if len(latest) <= _MOST and all(write.view._steps is not None for write in latest.values()):
        return list(latest.values())
    touched = _touched(root, list(latest.values()))
    if not touched._concrete:
        return [Write(root, root._value, touched)]
    if not touched._known.any():
        return []
    box = tuple(slice(int(found.min()), int(found.max()) + 1) for found in touched._known.nonzero())
    part, mask = root[box], touched[box]
    return [Write(part, part._value, None if mask._known.all() else mask)]


def _part(write: Write) -> object:
    """Equal for two writes that are known to have the same elements."""
    keys, view = [], write.view
    while view._parent is not None:
        keys.append(view._view.key or id(view))
        view = view._parent
    return *keys, id(write.mask), *(index._value for index in write.indices), write.axes


def _touched(root: Array, writes: list[Write]) -> Array:
    """The same writes, of True into an array of False."""
    order = layout.order_of(root._strides or ())
    flags = wrap(np.zeros([root.shape[axis] for axis in order], bool).transpose(np.argsort(order)))
    if current().reshaped and (root._strides or ()) != flags._strides:  # NumPy might copy where it did not for the root
        flags = new(flags._value, flags.shape, root._strides, scalar=False)

    def same_view(view: Array) -> Array:
        if view._parent is None:
            return flags
        parent = same_view(view._parent)
        return parent._viewed(view._view, view.shape, view._strides) if view.dtype == view._parent.dtype else parent

    for write in writes:
        part = same_view(write.view)
        if write.mask is not None:
            part[write.mask] = True
        else:
            xp.transpose(part, write.axes or range(part.ndim))[write.indices or ...] = True
    return flags
