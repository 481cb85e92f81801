"""A flat function as an operation of PyTorch's autograd and ``torch.func``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from tensorfuse.backend.torch.kernels import from_host, to_host
from tensorfuse.interop.flat import Flat
from tensorfuse.ops.primitive import is_tensor

NAME, BACKEND, STAGES = "PyTorch", "torch", False
is_array = torch.is_tensor


def is_tracked(x: torch.Tensor) -> bool:
    if x.requires_grad and torch.is_grad_enabled():
        return True
    return torch.func.debug_unwrap(x, recurse=False) is not x or forward_ad.unpack_dual(x).tangent is not None


def stop_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.detach()


class _Call:
    """A function and its operands that are no tensors, in a form that PyTorch does not look into."""

    def __init__(self, f: Flat, operands: Sequence[Any]) -> None:
        self.f, self._held = f, [None if is_array(x) else x for x in operands]
        self.places = [i for i, x in enumerate(operands) if is_array(x)]
        #: The results that are no arrays, such as a generator's new state.
        self.objects: dict[int, object] = {}

    def operands(self, tensors: Sequence[Any]) -> list[Any]:
        operands = list(self._held)
        for i, x in zip(self.places, tensors, strict=True):
            operands[i] = x
        return operands


def apply(f: Flat, operands: Sequence[Any]) -> Sequence[Any]:
    call = _Call(f, operands)
    results = _Operation.apply(call, *(operands[i] for i in call.places))
    return [call.objects.get(k, y) for k, y in enumerate(results)] if call.objects else results


def _for_engine(x: torch.Tensor, is_native: bool) -> Any:
    return x.detach().resolve_conj().resolve_neg() if is_native else to_host(x)


class _Operation(torch.autograd.Function):
    """Only the operands are saved. A derivative computes again what it needs, and is such an operation itself."""

    @staticmethod
    def forward(call: _Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        f, device = call.f, next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))
        if device.type == "meta":
            pairs = zip(f.result_shapes, f.outputs, strict=True)
            return tuple(torch.empty(shape, dtype=getattr(torch, y.dtype), device=device) for shape, y in pairs)
        results = f(*call.operands([_for_engine(x, f.origin.is_native) for x in tensors]))
        for k, y in enumerate(f.outputs):
            if not is_tensor(y):
                call.objects[k], results[k] = results[k], False
        return tuple((y if is_array(y) else from_host(np.asarray(y))).to(device) for y in results)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        context.call, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.set_materialize_grads(False)
        moving = set(context.call.f.moving)
        context.mark_non_differentiable(*(y for k, y in enumerate(output) if k not in moving))

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Call = context.call
        wrt = tuple(i for i, needed in zip(call.places, context.needs_input_grad[1:], strict=True) if needed)
        # PyTorch's complex cotangents are the conjugates of ours.
        seeds = {k: g.conj() for k in call.f.moving if (g := cotangents[k]) is not None}
        found = {}
        if wrt and seeds:
            terms = apply(call.f.pullback(wrt, tuple(seeds)), [*call.operands(context.saved_tensors), *seeds.values()])
            found = {i: g.conj().resolve_conj() for i, g in zip(wrt, terms, strict=True)}
        return None, *map(found.get, call.places)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Call = context.call
        f, operands = call.f, call.operands(context.saved_tensors)
        seeds = {i: t.to(operands[i].dtype) for i, t in zip(call.places, tangents, strict=True) if t is not None}
        # PyTorch has turned forward mode off, which would hide this work from an outer jvp.
        operands = [forward_ad.unpack_dual(x).primal if is_array(x) else x for x in operands]
        with forward_ad._set_fwd_grad_enabled(True):
            terms = apply(f.pushforward(tuple(seeds)), [*operands, *seeds.values()]) if f.moving else ()
        return tuple(map(dict(zip(f.moving, terms, strict=True)).get, range(len(f.outputs))))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], call: _Call, *tensors: torch.Tensor) -> tuple[Any, Any]:
        mapped = tuple(i for i, axis in zip(call.places, axes[1:], strict=True) if axis is not None)
        stacks = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes[1:], strict=True)]
        results = tuple(apply(call.f.batched(mapped, info.batch_size), call.operands(stacks)))
        return results, (0,) * len(results)
