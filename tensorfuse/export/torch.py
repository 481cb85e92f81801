"""A function as a ``torch.nn.Module``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tensorfuse.backend.contract import Form, Region
from tensorfuse.backend.integers import is_int
from tensorfuse.backend.torch.emitter import Setting, TorchEmitter
from tensorfuse.backend.torch.kernels import from_host
from tensorfuse.backend.torch.lowering import QUIRKS, can_lower
from tensorfuse.export.exportable import Exportable
from tensorfuse.export.gradients import Forbidden, Ruled, Stopped, closed
from tensorfuse.graph.errors import NullTypeGradError
from tensorfuse.graph.types import kind_of
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.memory import with_own_outputs
from tensorfuse.plan.quirks import mend


def _supports(node: Apply) -> bool:
    return all(map(is_tensor, (*node.inputs, *node.outputs))) and can_lower(node, on_cpu=True, pure=True)


class _WithRule(torch.autograd.Function):
    """Of the operands, the first ``count`` are the results, and ``rule`` reads those from ``first_read`` on."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rule: Callable[..., Any], count: int, first_read: int, *operands: Any) -> Any:
        return tuple(y.clone() for y in operands[:count])

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.rule, context.count, first_read, *operands = inputs
        read = operands[first_read:]
        context.integers = [None if torch.is_tensor(x) else x for x in read]
        context.save_for_backward(*filter(torch.is_tensor, read))

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        tensors = iter(context.saved_tensors)
        read = [next(tensors) if n is None else n for n in context.integers]
        return None, None, None, *[None] * context.count, *context.rule(*read, *cotangents), *[None] * len(read)


class _Refusing(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(message: str, x: Any) -> Any:
        return x.clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.message = inputs[0]
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, cotangent: Any) -> Any:
        if cotangent is not None:
            raise NullTypeGradError(context.message)
        return None, None


def _forbidden(e: TorchEmitter, node: Apply, into: str | None) -> str:
    return f"{e.ref(_Refusing.apply)}({e.ref(node.op.message)}, {e.value(node.inputs[0])})"


def _ruled(e: TorchEmitter, node: Apply, into: str | None) -> str:
    op = node.op
    rule = e._branch(op.rule, [*node.inputs[op.first_read :], *node.outputs])
    call = e._call(f"{e.ref(partial)}({e.ref(_WithRule.apply)}, {rule}, {op.count}, {op.first_read})", node.inputs)
    return call if op.count > 1 else f"{call}[0]"


class _Emitter(TorchEmitter):
    lowerings = {
        **TorchEmitter.lowerings,
        Stopped.name: lambda e, node, into: f"{e.value(node.inputs[0])}.detach()",
        Forbidden.name: _forbidden,
        Ruled.name: _ruled,
    }


class _Code:
    """The graph, and its generated code for each device and dtype. It never changes, so copies of a module share it."""

    def __init__(self, exportable: Exportable) -> None:
        self.source = replace(exportable, values=[])
        graph = exportable.graph("torch", _supports, eager=True, cotangents="conjugate")
        self.graph = with_own_outputs(closed(mend(graph, QUIRKS)))
        self._kernels: dict[Any, Callable[..., Any]] = {}

    def kernel(self, setting: Setting) -> Callable[..., Any]:
        key = (setting.device, *setting.dtypes.items())
        if key not in self._kernels:
            region = Region(self.graph, [Form.ENGINE] * len(self.graph.inputs), [Form.ENGINE] * len(self.graph.outputs))
            self._kernels[key] = _Emitter(setting).kernel(region)
        return self._kernels[key]

    def __deepcopy__(self, memo: Any) -> _Code:
        return self

    def __reduce__(self) -> Any:
        return _Code, (self.source,)


class ExportedModule(torch.nn.Module):
    """Float shared variables are parameters. Integer ones, and those that the function updates, are buffers."""

    def __init__(self, exportable: Exportable) -> None:
        super().__init__()
        self._code = _Code(exportable)
        self._names: list[str] = []
        for i, (name, value) in enumerate(zip(exportable.state_names, exportable.values, strict=True)):
            name = name.replace(".", "_")
            while hasattr(self, name):
                name += "_"
            self._names.append(name)
            tensor = from_host(np.asarray(value)).clone()
            if kind_of(value.dtype) in "fc" and i not in exportable.task.updated:
                self.register_parameter(name, torch.nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)

    def forward(self, *inputs: Any) -> Any:
        source, variables = self._code.source, self._code.graph.inputs
        task = source.task
        if len(inputs) != task.n_arguments:
            raise TypeError(
                f"The exported module takes ({', '.join(source.argument_names)}); got {len(inputs)} inputs."
            )
        states = [getattr(self, name) for name in self._names]
        setting = _setting(variables[task.n_arguments :], states, inputs)
        arguments = [_converted(setting, x, value) for x, value in zip(variables, inputs, strict=False)]
        source.check_shapes([value.shape for value in (*arguments, *states)])
        results = self._code.kernel(setting)(*arguments, *states)
        for i, value in zip(task.updated, results[task.n_results :], strict=True):
            setattr(self, self._names[i], value.detach())  # not in place: backward may still need the old value
        return source.arrange(results[: task.n_results])


def _setting(variables: list[Variable], states: list[Any], inputs: tuple[Any, ...]) -> Setting:
    """Follow ``Module.to``: the work is done where the state is, and a converted dtype stands for the original."""
    device = next((x.device for x in (*states, *inputs) if torch.is_tensor(x)), torch.device("cpu"))
    pairs = zip(variables, states, strict=True)
    return Setting(device, True, {x.dtype: y.dtype for x, y in pairs if y.dtype != getattr(torch, x.dtype)}, True)


def _converted(setting: Setting, x: Variable, value: Any) -> Any:
    tensor = value if torch.is_tensor(value) else from_host(np.asarray(value)).to(setting.device)
    return tensor.to(setting.device if is_int(x) else tensor.device, setting.dtype(x.dtype))


def export(exportable: Exportable) -> ExportedModule:
    return ExportedModule(exportable)
