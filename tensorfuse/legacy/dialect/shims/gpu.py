"""Probes and transfers of Theano's two GPU back ends. The session's device decides where values are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse import config, tensor
from tensorfuse.compile import shared
from tensorfuse.graph.variable import Variable


def asked_for() -> bool:
    return config.device != "cpu"


def __getattr__(name: str) -> Any:
    if name in ("cuda_available", "cuda_enabled", "pygpu_activated"):
        return asked_for()
    raise AttributeError(name)


pygpu, pycuda_available = None, False


def use(device: str, force: bool = False, *args: Any, **options: Any) -> None:
    """Choose the device as THEANO_FLAGS would. The other arguments tune Theano's optimiser."""
    if force:
        config.device = device
    else:
        config._wish_for(device)


def init_dev(dev: str, name: str | None = None, preallocate: float | None = None) -> None:
    use(dev)


def as_gpuarray_variable(x: Any, context_name: str | None = None) -> Variable:
    return tensor.as_tensor_variable(x)


gpu_contiguous = gpu_from_host = host_from_gpu = as_cuda_ndarray_variable = as_gpuarray_variable


def GpuFromHost(context_name: str | None = None) -> Callable[..., Variable]:
    return as_gpuarray_variable


GpuContiguous = HostFromGpu = GpuFromHost


def infer_context_name(*variables: Any) -> None:
    return None


def gpu_alloc(value: Any, *shape: Any) -> Variable:
    return tensor.alloc(tensor.cast(value, "float32"), *shape)


def gpu_alloc_empty(*shape: Any) -> Variable:
    return gpu_alloc(0, *shape)


def float32_shared_constructor(value: Any, *args: Any, **options: Any) -> Any:
    if getattr(value, "dtype", None) != np.float32:
        raise TypeError(f"Expected a float32 array; got {getattr(value, 'dtype', type(value).__name__)}.")
    return shared(value, *args, **options)
