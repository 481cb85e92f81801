"""Reading an array from a file while a function runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.hints import DTypeLike
from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Generic, TensorType, dtype_name
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.tensor.static import one_of

__all__ = ["LoadFromDisk", "load"]


class LoadFromDisk(Op):
    """The array in the ``.npy`` file that its operand names."""

    __props__ = ("dtype", "broadcastable", "mmap_mode")

    def __init__(self, dtype: DTypeLike, broadcastable: Sequence[bool], mmap_mode: Any = None) -> None:
        one_of("mmap_mode", mmap_mode, None, "c")
        self.dtype, self.broadcastable, self.mmap_mode = dtype_name(dtype), tuple(broadcastable), mmap_mode

    def make_node(self, path: Any) -> Apply:
        path = path if isinstance(path, Variable) else Constant(Generic(), str(path))
        return Apply(self, [path], [TensorType(self.dtype, self.broadcastable)()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        array = np.load(inputs[0], self.mmap_mode)
        if getattr(array, "dtype", None) != self.dtype:
            raise TypeError(f"Expected one array of {self.dtype} in {inputs[0]}; got {getattr(array, 'dtype', array)}.")
        output_storage[0][0] = array

    def do_constant_folding(self, node: Apply) -> bool:
        return False


def load(path: Any, dtype: DTypeLike, broadcastable: Sequence[bool], mmap_mode: str | None = None) -> Variable:
    """The array in a ``.npy`` file, read on each call. ``path`` is a string, or a variable of type ``Generic``."""
    return LoadFromDisk(dtype, broadcastable, mmap_mode)(path)
