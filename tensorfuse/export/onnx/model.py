"""A function as an ``onnx.ModelProto``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tensorfuse.export.exportable import OTHER_LENGTHS, Exportable
from tensorfuse.export.onnx.builder import Value, declared
from tensorfuse.export.onnx.lowering import QUIRKS, OnnxTracer, supports
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.quirks import mend

_OPSET, _IR_VERSION = 18, 8  # fixed, since the onnx package's newest are often ahead of the runtimes


def export(exportable: Exportable) -> Any:
    """Shared variables are initialisers. One that is updated is also an optional input, and an output ``name.new``."""
    task, graph = exportable.task, mend(exportable.graph("onnx", supports, any_branches=True), QUIRKS)
    if not graph.outputs:
        raise ValueError("Cannot export a function with no outputs and no updates to onnx: a model needs an output.")
    names, results = [*exportable.argument_names, *exportable.state_names], _output_names(exportable)
    for name, x in zip([*names, *results], [*graph.inputs, *graph.outputs], strict=True):
        if not is_tensor(x):
            raise NotImplementedError(f"Cannot export '{name}' to onnx: it is a {x.type}, not a dense tensor.")
    tracer = OnnxTracer([*names, *results])
    values = [Value(tracer, name, x.dtype) for name, x in zip(names, graph.inputs, strict=True)]
    outputs, gate = [], _gate(exportable, tracer, values[: task.n_arguments])
    for name, y, value in zip(results, graph.outputs, tracer.trace(graph, values), strict=True):
        value = value if gate is None else value.reshape(value.shape() + gate)
        tracer.nodes.append(helper.make_node("Identity", [value.name], [name]))
        outputs.append(_interface(Value(tracer, name, y.dtype), [1 if flag else None for flag in y.broadcastable]))
    fed = [*range(task.n_arguments), *(task.n_arguments + i for i in task.updated)]
    axes = exportable.lengths.names if exportable.lengths else {}
    shapes = {i: [axes.get((i, axis), n) for axis, n in enumerate(exportable.shape_of(i))] for i in fed}
    inputs = [_interface(values[i], shapes[i]) for i in fed]
    weights = list(map(numpy_helper.from_array, map(np.asarray, exportable.values), exportable.state_names))
    return helper.make_model(
        helper.make_graph([*tracer.literals, *tracer.nodes], "function", inputs, outputs, weights),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="tensorfuse",
    )


def _gate(exportable: Exportable, tracer: OnnxTracer, arguments: list[Value]) -> Value | None:
    """0, or an error at lengths that the model would get wrong. ONNX has no assertion, so an index is out of range."""
    if (condition := exportable.condition("onnx", supports)) is None:
        return None
    (holds,) = tracer.trace(mend(condition, QUIRKS), arguments)
    zero = tracer.literal([0]).op("Gather", (~holds).to("int64"))
    tracer.nodes[-1].name = OTHER_LENGTHS
    return zero


def _interface(value: Value, shape: Sequence[int | str | None]) -> Any:
    return declared(value, [f"{value.name}.{axis}" if n is None else n for axis, n in enumerate(shape)])


def _output_names(exportable: Exportable) -> list[str]:
    wanted = list(exportable.result_names)
    if isinstance(exportable.structure, list):
        wanted[: len(exportable.structure)] = [str(key) or "output" for key in exportable.structure]
    wanted += [f"{exportable.state_names[i]}.new" for i in exportable.task.updated]
    taken, names = {*exportable.argument_names, *exportable.state_names}, []
    for name in wanted:
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names
