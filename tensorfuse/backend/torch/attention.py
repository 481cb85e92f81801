"""Attention whose scores nothing else needs, by PyTorch's kernel that never stores them."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

import torch

from tensorfuse.backend.torch.lowering import call
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.matching import made, named, scalar
from tensorfuse.plan.fuse import Fused, Match, Uses

if TYPE_CHECKING:
    from tensorfuse.backend.torch.emitter import TorchEmitter

_LEAST_SCORES = 2**20  # fewer stay in a cache, and the kernel gains nothing
_SCORES = named("scores").private
_STEPS = (
    made("switch", named("mask"), _SCORES, named("hidden")),
    made(("reshape", "matmul", "mul", "true_div")).private.called("scores") + named("bias"),
    _SCORES * scalar("factor") | _SCORES / scalar("divisor"),
)
_OPTIONS = ("mask", "hidden", "bias", "factor", "divisor")


def match(uses: Uses, node: Apply) -> Match | None:
    """``softmax(q @ k * factor + bias) @ v``, perhaps with a mask, and with the stack reshaped in between."""
    weights, values = node.inputs
    softmax, outer = _unshaped(uses, weights)
    if weights.ndim != 3 or uses.kind(softmax) != "softmax" or not uses.is_private(softmax):
        return None
    scores, options = softmax.owner.inputs[0], dict[str, Variable]()
    for step in _STEPS:
        if uses.is_private(scores) and (found := uses.match(step, scores)):
            scores, options = found.pop("scores"), options | found
    product, sizes = _unshaped(uses, scores)
    if uses.kind(product) != "matmul" or product.ndim != 3 or not uses.is_private(product):
        return None
    if bool(sizes) != bool(outer) or sizes[-1:] != outer[-1:] or product.dtype != softmax.dtype:
        return None
    if "mask" in options and not sizes:
        options["mask"] = _unstretched(uses, options["mask"])
    names = tuple(name for name in _OPTIONS if name in options)
    return Fused("attention", names), [*product.owner.inputs, values, *map(options.__getitem__, names), *sizes]


def _unshaped(uses: Uses, x: Variable) -> tuple[Variable, list[Variable]]:
    inner, *sizes = uses.is_private(x) and uses.operands(x, "reshape") or [x]
    return inner, sizes


def _unstretched(uses: Uses, mask: Variable) -> Variable:
    """The one matrix, if a stack of them has been made from it."""
    stack, *sizes = uses.operands(mask, "reshape") or [mask]
    one, *lengths = uses.operands(stack, "broadcast") or [mask]
    return one if sizes[-2:] == lengths[-2:] and one.ndim <= 4 and all(one.broadcastable[:-2]) else mask


def lowering(e: TorchEmitter, node: Apply, into: str | None) -> str:
    names = node.op.detail
    options = [f"{name}={e.value(x)}" for name, x in zip(names, node.inputs[3:], strict=False)]
    shape = "".join(f"{e.int(n)}, " for n in node.inputs[3 + len(names) :])
    return call(e, attend, *map(e.value, node.inputs[:3]), f"({shape})", *options)


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, shape: tuple[int, ...], **options: torch.Tensor
) -> torch.Tensor:
    """``k`` is transposed. The scores take ``shape`` for the softmax."""
    shape = shape or (*q.shape[:2], k.shape[2])
    fits = shape[-2:] == (q.shape[1], v.shape[1]) == (q.shape[1], k.shape[2]) and len(q) == len(v)
    if fits and q.is_cpu and prod(shape) >= _LEAST_SCORES and (found := _fused(q, k, v, shape, options)) is not None:
        return found
    scores = (q @ k).reshape(shape)
    scores = scores.mul_(options["factor"]) if "factor" in options else scores
    scores = scores.div_(options["divisor"]) if "divisor" in options else scores
    scores = scores.add_(options["bias"]) if "bias" in options else scores
    scores = torch.where(options["mask"], scores, options["hidden"]) if "mask" in options else scores
    rows = prod(shape[:-1]) // len(v) if len(v) else q.shape[1]
    return scores.softmax(-1).reshape(len(v), rows, shape[-1]) @ v


def _fused(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, shape: tuple[int, ...], options: dict[str, torch.Tensor]
) -> torch.Tensor | None:
    """None where the kernel would give another value: it has zeros for NaN, and a mask can only hide wholly."""
    scale = float(options.get("factor", 1.0) / options.get("divisor", 1.0))
    mask = options.get("bias", options.get("mask"))
    if len(shape) not in (3, 4) or not (scale * (q.sum() + k.sum())).isfinite():
        return None
    if "mask" in options and ("bias" in options or not options["hidden"].isneginf().all()):
        return None
    if mask is not None:
        mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]  # or it would be filled out
        if not mask.ndim or not (mask.any(-1) if mask.dtype == torch.bool else mask.amax(-1).isfinite()).all():
            return None
    stacks = (x.reshape(*(1, *shape)[-4:-2], *x.shape[1:]) for x in (q, k.mT, v))
    return torch.nn.functional.scaled_dot_product_attention(*stacks, mask, scale=scale).flatten(0, 1).contiguous()
