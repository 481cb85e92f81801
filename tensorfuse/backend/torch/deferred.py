"""Checks of indices that stay on the device. To read each verdict would wait for it, at every step of a loop."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import wraps

import torch

from tensorfuse.backend.contract import Kernel
from tensorfuse.backend.torch.kernels import wrapped
from tensorfuse.ops.evaluate import CheckFailed

_call = threading.local()


def wrap(index: torch.Tensor, n: int, labels: bool) -> torch.Tensor:
    """A bad index is replaced by a harmless one, and noted for ``settle``."""
    if not n and index.numel():
        raise CheckFailed
    index = wrapped(index, n, labels)
    safe = index.clamp(max=max(n - 1, 0))
    bad = (safe != index).any()
    _call.bad = bad if _call.bad is None else _call.bad | bad
    return safe


def settle() -> None:
    """Before the first write, and before the results are given."""
    bad, _call.bad = _call.bad, None
    if bad is not None and bad.item():
        raise CheckFailed


def settling(kernel: Kernel) -> Kernel:
    @wraps(kernel)
    def call(*arguments: object) -> Sequence[object]:
        _call.bad = None
        results = kernel(*arguments)
        settle()
        return results

    return call
