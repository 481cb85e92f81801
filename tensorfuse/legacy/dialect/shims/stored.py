"""Classes that Theano's pickles name. An instance turns into one of our own as its state is set."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph.storage import Storage
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Constant, TensorConstant, TensorSharedVariable, TensorVariable


class Container(Storage):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = Storage  # type: ignore[assignment]
        Storage.__init__(self, state["type"], bool(state.get("strict")), state.get("allow_downcast"))
        value = state["storage"][0]
        if isinstance(self.type, TensorType) and value is not None:
            value = np.asarray(value, self.type.dtype)  # this machine's byte order
        self.set(value) if isinstance(value, np.ndarray) else self.copies.update({None: value})


class GpuArrayType(TensorType):
    def __init__(self, dtype: Any, broadcastable: Any, context_name: Any = None, name: str | None = None) -> None:
        self.__setstate__({"dtype": dtype, "broadcastable": broadcastable, "name": name})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # CudaNdarrayType stores no dtype, and the type of Theano's scalars no pattern.
        self.__class__ = TensorType  # type: ignore[assignment]
        TensorType.__init__(self, state.get("dtype", "float32"), state.get("broadcastable", ()), state.get("name"))


class CudaNdarrayType(GpuArrayType):
    def __init__(self, broadcastable: Any, name: str | None = None, dtype: Any = None) -> None:
        super().__init__("float32", broadcastable, name=name)


class _Becomes:
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = type(self).__bases__[-1]
        self.__dict__.update({"owner": None, "index": None, **state})  # a constant stores neither


class StoredConstant(_Becomes, Constant):
    pass


class GpuArrayVariable(_Becomes, TensorVariable):
    pass


class GpuArrayConstant(_Becomes, TensorConstant):
    pass


class GpuArraySharedVariable(_Becomes, TensorSharedVariable):
    pass


CudaNdarrayVariable, CudaNdarrayConstant = GpuArrayVariable, GpuArrayConstant
CudaNdarraySharedVariable = GpuArraySharedVariable


class CudaNdarray:
    """Makes a float32 NumPy array. Nothing is an instance of it, which is what programs ask."""

    def __new__(cls, value: Any) -> Any:
        return np.array(value, "float32")


def GpuArray_unpickler(array: np.ndarray, context_name: str | None = None) -> np.ndarray:
    return array


CudaNdarray_unpickler = GpuArray_unpickler
