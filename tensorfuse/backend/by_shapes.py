"""A region's kernel that finds, or makes, another for the shapes and sizes that it is given."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from typing import Any

from tensorfuse.backend.contract import Form, Kernel, Region
from tensorfuse.backend.source import Source
from tensorfuse.graph.variable import Variable

CACHE_SIZE = 256  # kernels kept for each region
#: For each input its shape, or its value if it is a size.
Key = tuple[Any, ...]
_dropped = itertools.count()


def one_to_drop(size: int) -> int:
    """A place in the older half of a full cache, counted from the oldest.

    If it were always the oldest, a cycle of one more key than fits would never find one.
    """
    return next(_dropped) * 2654435761 % 2**32 * max(size // 2, 1) >> 32


class ByShapes:
    """A subclass gives ``make``. Its kernels take the inputs that are no sizes, unless it says otherwise."""

    def __init__(self, region: Region) -> None:
        self.region, self.lock = region, threading.RLock()
        self.kernels: dict[Key, Kernel] = {}

    def make(self, key: Key) -> Kernel:
        raise NotImplementedError

    def shape_of(self, name: str, x: Variable, form: Form) -> str:
        return f"{name}.shape" if x.ndim else "()"

    def operand(self, code: Source, name: str, x: Variable, form: Form) -> str | None:
        return None if form is Form.SIZE else name

    def evict(self) -> None:
        del self.kernels[list(self.kernels)[one_to_drop(len(self.kernels))]]

    def kernel(self) -> Kernel:
        """Its attribute ``maker`` is this object. Nothing is made until it is called."""
        code = Source({"get": self.kernels.get, "add": self.kernel_for})
        inputs = [(code.fresh("a"), *pair) for pair in zip(self.region.graph.inputs, self.region.forms, strict=True)]
        key = [name if form is Form.SIZE else self.shape_of(name, x, form) for name, x, form in inputs]
        operands = filter(None, (self.operand(code, *each) for each in inputs))
        with code.block(f"def call({', '.join(name for name, _, _ in inputs)})"):
            code.line(f"key = ({''.join(part + ', ' for part in key)})")
            code.line(f"return (get(key) or add(key))({', '.join(operands)})")
        call: Callable[..., Any] = code.function("call")
        vars(call)["maker"] = self
        return call

    def kernel_for(self, key: Key) -> Kernel:
        with self.lock:
            if key not in self.kernels:
                kernel = self.make(key)
                if len(self.kernels) >= CACHE_SIZE:
                    self.evict()
                self.kernels[key] = kernel
            return self.kernels[key]
