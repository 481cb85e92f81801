"""A graph as straight-line Python over PyTorch's kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tensorfuse.backend import integers
from tensorfuse.backend.eager import Emitter
from tensorfuse.backend.integers import is_int, is_scalar_step
from tensorfuse.backend.torch import deferred, fusion, kernels, lowering
from tensorfuse.graph.types import BFLOAT16
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.index import Wrap
from tensorfuse.plan.memory import Aliases

# The public class wraps this one in Python, at the cost of a small call.
_InferenceMode = getattr(torch._C, "_InferenceMode", torch.inference_mode)


@dataclass(frozen=True)
class Setting:
    """Where code runs. ``pure`` code overwrites nothing, so autograd can follow it. ``dtypes`` replaces some."""

    device: Any
    pure: bool = False
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    #: PyTorch's own transformations may trace it, so no tensor's value may reach Python that need not.
    exported: bool = False

    def dtype(self, name: str) -> Any:
        return self.dtypes.get(name) or getattr(torch, name)


class TorchEmitter(Emitter):
    lowerings = {**lowering.LOWERINGS, **fusion.LOWERINGS}
    writes_into = {*lowering.METHODS, *fusion.CHAINS, "sqr", "int_div"}

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.setting, self.on_cpu = setting, setting.device.type == "cpu"
        self.overwrites = not setting.pure
        self.defers = not self.on_cpu and not setting.pure and not setting.exported
        self.device = self.ref(setting.device)
        #: Whether to switch off autograd's bookkeeping and the caller's autocast. That costs as much as an operation.
        self.inference = False
        #: Names that a lowering made, to be deleted after its node.
        self.scratch: list[str] = []
        #: The names of NumPy arrays that have been uploaded.
        self.arguments: dict[Variable, str] = {}

    def dtype(self, name: str) -> str:
        return self.ref(self.setting.dtype(name))

    def constant(self, x: Constant) -> Any:
        return self._tensor(x.data)

    def _tensor(self, array: Any) -> Any:
        with torch.inference_mode(False):
            return kernels.from_host(array).to(self.setting.device, self.setting.dtype(array.dtype.name))

    def from_int(self, name: str, dtype: str) -> str:
        return f"{self.ref(torch.scalar_tensor)}({name}, dtype={self.dtype(dtype)}, device={self.device})"

    def upload(self, name: str, x: Variable) -> str:
        self.arguments[x] = name
        return f"{self.ref(kernels.from_host)}({name})" + ("" if self.on_cpu else f".to({self.device})")

    def download(self, name: str, x: Variable) -> str:
        return f"{name}.numpy()" if self.on_cpu and x.dtype != BFLOAT16 else f"{self.ref(kernels.to_host)}({name})"

    def copy(self, name: str) -> str:
        return f"{name}.clone(memory_format={self.ref(torch.contiguous_format)})"

    def stack(self, name: str, element: Variable) -> str:
        empty = self._tensor(np.zeros((0, *map(int, element.broadcastable)), element.dtype))
        return f"{self.ref(kernels.stack)}({name}, {self.ref(empty)})"

    def steps(self, name: str, reverse: bool) -> str:
        return f"{name}.unbind()[::-1]" if reverse else f"{name}.unbind()"

    def guarded(self, emit: Callable[[], None]) -> None:
        if not self.inference:
            return emit()
        with self.code.block(f"with {self.ref(_InferenceMode)}(True), {self.ref(torch._C._DisableAutocast)}()"):
            emit()

    def node(self, node: Apply, into: str | None) -> None:
        if (text := self._integer(node)) is not None:
            self.ints[node.out] = self.code.let(text)
            return
        super().node(node, into)
        if names := [name for name in self.scratch if name != into]:
            self.code.line(f"del {', '.join(names)}")
        self.scratch.clear()

    def is_traced(self, x: Variable) -> bool:
        return self.setting.exported and x not in self.ints and not isinstance(x, Constant)

    def _integer(self, node: Apply) -> str | None:
        """Sizes and offsets stay Python ints. A tensor would cost microseconds, and on a GPU a wait."""
        if isinstance(node.op, Dim):
            return f"{self.value(node.inputs[0])}.shape[{node.op.axis}]"
        if not is_scalar_step(node) or not all(map(is_int, node.inputs)):
            return None
        if isinstance(node.op, Wrap) and not node.op.labels and not self.is_traced(node.inputs[0]):
            return "range({1})[{0}]".format(*map(self.int, node.inputs))
        known = all(x in self.ints or isinstance(x, Constant) for x in node.inputs)
        text = integers.template(node, True) if known else None
        return text and text.format(*(self.ints.get(x) or f"({x.data.item()!r})" for x in node.inputs))

    def _targets(self, node: Apply) -> list[Variable]:
        if self.setting.pure:
            return []
        if node.op.name == "addmm":
            base = node.inputs[0]
            fits = base.type == node.out.type and not isinstance(base, Constant) and base not in node.inputs[1:]
            return [base] if fits else []
        return super()._targets(node)

    def _write(self, tails: dict[Apply, Variable], aliases: Aliases) -> None:
        if tails and self.defers:
            self.code.line(f"{self.ref(deferred.settle)}()")
        super()._write(tails, aliases)

    def _inner(self, inputs: Sequence[Variable], operands: Sequence[Variable]) -> tuple[Emitter, list[str]]:
        inner, names = super()._inner(inputs, operands)
        vars(inner)["inference"] = self.inference
        return inner, names
