"""Regions as generated PyTorch code, with no autograd tape. Shared variables are tensors, updated in place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch

from tensorfuse.backend.contract import Backend, Form, Kernel, Region
from tensorfuse.backend.eager import writes_as_it_goes
from tensorfuse.backend.source import Source, listed
from tensorfuse.backend.torch import deferred, kernels
from tensorfuse.backend.torch.adam import with_fused_adam
from tensorfuse.backend.torch.emitter import Setting, TorchEmitter
from tensorfuse.backend.torch.fusion import fusions
from tensorfuse.backend.torch.lowering import LOWERINGS, QUIRKS, can_lower
from tensorfuse.graph.traversal import Graph, frontier
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.switches import Switch
from tensorfuse.plan.fuse import fuse
from tensorfuse.plan.memory import with_own_outputs
from tensorfuse.plan.quirks import mend

_FEW_NODES = 3
_REMEMBERED_SIZES = 4


def _find_device(name: str) -> Any:
    if name == "cpu":
        return torch.device("cpu")
    number, count = int(name.partition(":")[2] or 0), torch.cuda.device_count() if torch.cuda.is_available() else 0
    if number >= count:
        raise ValueError(
            f"The device {name!r} is not available to the torch backend: PyTorch finds {count} cuda devices. "
            "Set TENSORFUSE_DEVICE (or device=) to cpu, or install a build of PyTorch for your GPU."
        )
    return torch.device("cuda", number)


@cache
def _tf32_switches() -> list[Switch[str]]:
    """PyTorch's own default for convolutions is TF32."""
    owners = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    return [Switch(partial(getattr, x, "fp32_precision"), partial(setattr, x, "fp32_precision")) for x in owners]


class Engine(Backend):
    name = "torch"
    sums_pairwise = True
    eager = defers_writes = True
    lowerings = LOWERINGS
    quirks = QUIRKS

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.torch_device = _find_device(device)
        self._setting = Setting(self.torch_device)
        self._compiles = self.setting("torch_compile")

    def is_native(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor)

    def supports(self, node: Apply) -> bool:
        return all(map(self.holds, (*node.inputs, *node.outputs))) and can_lower(node, self.device == "cpu")

    def runs_whole(self, node: Apply) -> bool:
        return self.device == "cpu" and writes_as_it_goes(self, node)  # elsewhere, reading a length would wait

    def compile(self, region: Region) -> Kernel:
        # On a GPU, reading the optimiser's factors would wait for the device.
        fuses_adam = self.device == "cpu" and not region.as_written
        kernel = with_fused_adam(region, self._kernel) if fuses_adam else self._kernel(region)
        if self.torch_device.type != "cpu":
            kernel = deferred.settling(kernel)
            for switch in _tf32_switches():
                kernel = switch.around(kernel, "tf32" if self.setting("tf32") else "ieee")
        return kernel

    def _kernel(self, region: Region) -> Kernel:
        graph = mend(region.graph, self.quirks)
        nodes = graph.nodes()
        has_bodies = any(node.op.bodies for node in nodes)
        if self._compiles and not has_bodies:  # torch.compile would unroll a loop
            return self._compiled(replace(region, graph=graph))
        emitter = TorchEmitter(self._setting)
        has_product = any(getattr(node.op, "bilinear", False) for node in nodes)
        emitter.inference = len(nodes) > _FEW_NODES or has_bodies or has_product or bool(region.writes)
        return self._eager(replace(region, graph=graph), emitter)

    def _eager(self, region: Region, emitter: TorchEmitter) -> Kernel:
        """What depends on sizes alone, such as ``arange(n)`` or ``1 / n``, is computed once for each of them."""
        graph = region.graph
        sizes = [x for x, form in zip(graph.inputs, region.forms, strict=True) if form is Form.SIZE]
        fixed, chosen = _from_sizes(graph, sizes), partial(fusions, as_written=region.as_written)
        if not fixed:
            return emitter.kernel(replace(region, graph=fuse(graph, chosen)))
        prelude = Region(Graph.cut(sizes, fixed), [Form.SIZE] * len(sizes), [Form.ENGINE] * len(fixed))
        rest = fuse(Graph.cut([*graph.inputs, *fixed], graph.outputs, graph.checks), chosen)
        code = Source(
            {
                "prelude": lru_cache(_REMEMBERED_SIZES)(TorchEmitter(self._setting).kernel(prelude)),
                "rest": emitter.kernel(replace(region, graph=rest, forms=[*region.forms, *prelude.wants])),
            }
        )
        names = {x: code.fresh("a") for x in graph.inputs}
        arguments = "".join(f"{name}, " for name in names.values())
        with code.block(f"def kernel({arguments})"):
            code.line(f"return rest({arguments}*prelude({', '.join(names[x] for x in sizes)}))")
        return code.function("kernel")

    def _compiled(self, region: Region) -> Kernel:
        """Only the tensor work is given to ``torch.compile``. It overwrites nothing, so updates rebind."""
        forms: list[Form] = [Form.ENGINE if form is Form.HOST else form for form in region.forms]
        inner = TorchEmitter(replace(self._setting, pure=True))
        inner.code.namespace["__name__"] = __name__
        pure = inner.kernel(Region(with_own_outputs(region.graph), forms, [Form.ENGINE] * len(region.wants)))
        outer = TorchEmitter(self._setting)
        code, names = outer.code, [outer.code.fresh("a") for _ in forms]
        triples = zip(names, region.graph.inputs, region.forms, strict=True)
        operands = [outer.upload(name, x) if form is Form.HOST else name for name, x, form in triples]
        with code.block(f"def kernel({', '.join(names)})"):
            code.line(f"results = {code.ref(torch.compile(pure))}({', '.join(operands)})")
            results = [
                outer.download(f"results[{k}]", x) if form is Form.HOST else f"results[{k}]"
                for k, (x, form) in enumerate(zip(region.graph.outputs, region.wants, strict=True))
            ]
            code.line(f"return {listed(results)}")
        kernel: Any = code.function("kernel")
        kernel.compiled = True
        return kernel

    def describe(self, kernel: Kernel) -> str:
        return "torch.compile" if hasattr(kernel, "compiled") else "generated PyTorch code"

    def upload(self, array: Any) -> Any:
        tensor = array.detach().resolve_conj().resolve_neg() if self.is_native(array) else kernels.from_host(array)
        return tensor.to(self.torch_device)

    def download(self, value: Any) -> np.ndarray:
        return kernels.to_host(value)

    def store(self, array: Any, share: bool = False) -> Any:
        tensor = self.upload(array)
        return tensor if share else tensor.clone(memory_format=torch.contiguous_format)

    def fetch(self, state: Any) -> np.ndarray:
        return np.array(self.download(state), order="C")

    def native(self, state: Any) -> Any:
        with torch.inference_mode(False):  # so that the user's autograd accepts it
            return state.clone()

    def to_native(self, value: Any) -> Any:
        return self.native(value) if value.is_inference() else value

    def after_fork(self) -> bool:
        torch.set_num_threads(1)  # OpenMP would wait for ever on the parent's threads
        return self.device == "cpu"

    def stack(self, values: Sequence[Any]) -> Any:
        return torch.stack(list(values))


def _from_sizes(graph: Graph, sizes: list[Variable]) -> list[Variable]:
    """The small tensors that depend on ``sizes`` alone and that other nodes read."""
    nodes, known, results = graph.nodes(), set(sizes), set(graph.roots)
    for node in reversed(nodes):
        if (node.op.view or node.op.bodies) and not results.isdisjoint(node.outputs):
            results.update(node.inputs)  # a result must have memory of its own
    for node in nodes:
        out = node.outputs[0]
        small = len(node.outputs) == 1 and (out.ndim <= 1 or node.op.view) and not node.op.bodies
        index = not out.ndim and out.dtype in ("int64", "bool")  # these are best left as Python ints
        if (
            small
            and not index
            and out not in results
            and all(x in known or isinstance(x, Constant) for x in node.inputs)
        ):
            known.add(out)
    varying = {x for node in nodes for x in node.outputs if x not in known}
    return [x for x in frontier(graph.roots, varying) if x.owner is not None]
