"""What to store in an array from outside, so that only the elements that the function wrote are touched."""

from __future__ import annotations

import math
import threading

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, Write
from tensorfuse.numpy._core.layout import nominal
from tensorfuse.numpy._core.operands import same_shape
from tensorfuse.plan.memory import partial_writes

_MOST = 16  # parts that are each a result of their own
_LEAST_IN_PLACE = 2**16  # elements: fewer are copied sooner than signals are held


def writes_of(root: Array) -> list[Write]:
    """In order. Each is through a view that NumPy can make."""
    latest: dict[object, Write] = {}
    for write in root._memory.writes or ():
        if _spans(write.view) and write.mask is None and not write.indices and not write.somewhere:
            return [Write(root, root._value)]
        latest.pop(key := _part(write), None)
        latest[key] = write
    indexed = sum(_count(x) for x in latest.values() if x.indices)
    is_little = len(latest) <= _MOST and indexed < max(_LEAST_IN_PLACE, math.prod(nominal(root.shape)) // 4)
    if is_little and all(x.view._steps is not None and not x.somewhere for x in latest.values()):
        return list(latest.values())
    return [Write(root, root._value, somewhere=True)]


def _count(write: Write) -> int:
    """Of the elements that a write by indices stores."""
    rest = [write.view.shape[axis] for axis in write.axes[len(write.indices) :]]
    return math.prod(nominal((*write.indices[0].shape, *rest)))


def _spans(view: Array) -> bool:
    return view._steps is not None and same_shape(view.shape, view._root.shape) or view is view._root


def suit_engine(parts: list[Write], root: Array, given: Variable, x: object) -> bool:
    """Whether an engine should be let to make those writes in ``x``, which is the graph's input ``given``.

    If it does not, it makes the whole new array. So they must be a good share of that, and of one plain kind.
    """
    if not isinstance(x, np.ndarray) or not x.flags.c_contiguous or any(part.indices for part in parts):
        return False
    if sum(math.prod(nominal(part.view.shape)) for part in parts) < max(_LEAST_IN_PLACE, x.size // 8):
        return False
    if parts[0].somewhere:
        return _is_alone(x)
    if all(_spans(part.view) for part in parts):
        return True
    are_slices = all(each.view._parent is root and each.mask is None for each in root._memory.writes or ())
    return are_slices and bool(partial_writes(root._value, given))


def _part(write: Write) -> object:
    """Equal for two writes that are known to have the same elements."""
    keys, view = [], write.view
    while view._parent is not None:
        keys.append(view._view.key or id(view))
        view = view._parent
    return *keys, id(write.mask), *(index._value for index in write.indices), write.axes, write.somewhere


def steady(x: NumpyArray) -> NumpyArray:
    """For an array that is written somewhere: a copy, if another thread or process could write it meanwhile."""
    return x if _is_alone(x) else x.copy()


def _is_alone(x: NumpyArray) -> bool:
    return threading.active_count() == 1 and (x.base is None or _owner(x).flags.owndata)


def _owner(x: NumpyArray) -> NumpyArray:
    return x.base if isinstance(x.base, np.ndarray) else x


def changed(target: NumpyArray, before: NumpyArray, after: NumpyArray) -> tuple[object, NumpyArray]:
    """Where to store what."""
    if before is target:
        return ..., after
    bits = np.dtype(f"V{after.itemsize}" if after.itemsize > 8 else f"u{after.itemsize}")
    mask = before.astype(after.dtype, copy=False).view(bits) != after.view(bits)
    return mask, after[mask]
