"""MXNet's arrays and cached graphs, through its C API: its Python layer costs more than a small call does."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import partial
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from tensorfuse.backend.mxnet.loading import mx

_LIB, _check = mx.base._LIB, mx.base.check_call

#: The dtype in which MXNet holds each of ours. It lacks some, and few of its ops take booleans or float16.
HELD_AS = {dtype: dtype for dtype in ("int8", "uint8", "int32", "int64", "float32", "float64")}
HELD_AS |= {"bool": "uint8", "int16": "int32", "uint16": "int32", "uint32": "int64", "float16": "float32"}
CODES = {"float32": 0, "float64": 1, "uint8": 3, "int32": 4, "int8": 5, "int64": 6}


class _Modes:
    """One thread at a time calls the engine: ``with modes.lock, modes``. The user's own modes come back after.

    In training mode oneDNN leaves a weight's memory alone; otherwise it would rearrange it in place.
    """

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.lock = threading.Lock()
        self.before = c_int(), c_int(), c_int()
        self.shapes, self.training, self.recording = map(byref, self.before)

    def __enter__(self) -> None:
        _LIB.MXSetIsNumpyShape(1, self.shapes)
        _LIB.MXAutogradSetIsTraining(1, self.training)
        _LIB.MXAutogradSetIsRecording(0, self.recording)

    def __exit__(self, *error: Any) -> None:
        shapes, training, recording = self.before
        if not shapes.value:
            _LIB.MXSetIsNumpyShape(0, self.shapes)
        if not training.value:
            _LIB.MXAutogradSetIsTraining(0, self.training)
        if recording.value:
            _LIB.MXAutogradSetIsRecording(1, self.recording)


modes = _Modes()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=modes.renew)


def require_addressable(shape: Sequence[int]) -> None:
    if prod(shape) >= 2**31:
        raise MemoryError(
            f"MXNet cannot hold an array of shape {tuple(shape)}: its limit is 2**31 - 1 elements. "
            "Work in smaller batches, or choose another backend."
        )


class Array:
    """A value on the engine. There a scalar has the shape (1,), and an empty array has no handle."""

    __slots__ = ("handle", "shape", "dtype", "_free")

    def __init__(self, handle: c_void_p | None, shape: tuple[int, ...], dtype: str) -> None:
        self.handle, self.shape, self.dtype = handle, shape, dtype
        self._free = partial(_LIB.MXNDArrayFree, handle)

    # No Python code runs in it, since a finaliser would swallow a Ctrl-C that arrived meanwhile.
    __del__: Any = property(attrgetter("_free"))

    @classmethod
    def sharing(cls, native: Any) -> Array:
        return cls(_alias(native.handle), native.shape, np.dtype(native.dtype).name)

    def as_native(self) -> Any:
        return mx.nd.NDArray(_alias(self.handle))

    @classmethod
    def empty(cls, context: Any, shape: tuple[int, ...], dtype: str) -> Array:
        if 0 in shape:
            return cls(None, shape, dtype)
        require_addressable(shape)
        handle, sizes = c_void_p(), shape or (1,)
        where = context.device_typeid, context.device_id
        code = CODES[HELD_AS[dtype]]
        _check(_LIB.MXNDArrayCreateEx((c_uint * len(sizes))(*sizes), len(sizes), *where, 0, code, byref(handle)))
        return cls(handle, shape, dtype)

    @classmethod
    def of(cls, context: Any, value: Any) -> Array:
        value = np.asarray(value)
        array = cls.empty(context, value.shape, value.dtype.name)
        array.write(value)
        return array

    def write(self, value: Any) -> None:
        if self.handle is not None:
            data = np.ascontiguousarray(value, HELD_AS[self.dtype])
            _check(_LIB.MXNDArraySyncCopyFromCPU(self.handle, c_void_p(data.ctypes.data), c_size_t(data.size)))

    def read(self) -> np.ndarray:
        data = np.empty(self.shape, HELD_AS[self.dtype])
        if self.handle is not None:
            _check(_LIB.MXNDArraySyncCopyToCPU(self.handle, c_void_p(data.ctypes.data), c_size_t(data.size)))
        return data.astype(self.dtype, copy=False)

    def wait(self) -> None:
        """Raises whatever went wrong while the value was computed."""
        if self.handle is not None:
            _check(_LIB.MXNDArrayWaitToRead(self.handle))


def _alias(handle: c_void_p | None) -> c_void_p:
    """Another handle on the same memory."""
    alias = c_void_p()
    _check(_LIB.MXShallowCopyNDArray(handle, byref(alias)))
    return alias


def _handles(arrays: Sequence[Array]) -> Any:
    return (c_void_p * len(arrays))(*[array.handle for array in arrays])


class CachedGraph:
    """A symbol whose memory is planned once and whose ops run in bulk."""

    def __init__(self, text: str) -> None:
        # With static_shape a loop would start on a worker thread, and its steps would race with the ops after it.
        flags = [("static_alloc", True), ("static_shape", '"_foreach"' not in text)]
        self.op = mx.nd.CachedOp(mx.sym.load_json(text), flags)

    def __call__(self, inputs: Sequence[Array]) -> list[c_void_p]:
        """Start the work, and return handles of its new arrays."""
        count, outputs, kinds = c_int(0), POINTER(c_void_p)(), POINTER(c_int)()
        handle = self.op.handle
        _check(
            _LIB.MXInvokeCachedOpEx(handle, len(inputs), _handles(inputs), byref(count), byref(outputs), byref(kinds))
        )
        return [c_void_p(output) for output in outputs[: count.value]]


def write_rows(target: Array, rows: Array, positions: Array) -> None:
    """``target[positions[0]] = rows``, in place."""
    op, count = c_void_p(), c_int(1)
    _check(_LIB.NNGetOpHandle(b"_scatter_set_nd", byref(op)))
    keys, values = (c_char_p * 1)(b"shape"), (c_char_p * 1)(str(target.shape).encode())
    outputs = POINTER(c_void_p)(_handles([target]))
    _check(
        _LIB.MXImperativeInvoke(
            op, 3, _handles([target, rows, positions]), byref(count), byref(outputs), 1, keys, values
        )
    )
    target.wait()
