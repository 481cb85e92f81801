"""A function as a ``tf.Module`` that needs nothing of tensorfuse to run, train or be saved."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuse.backend.tensorflow.lowering import LOWERINGS, quirks, supports
from tensorfuse.backend.tensorflow.runtime import eager_mode
from tensorfuse.backend.tensorflow.tracer import TensorFlowTracer, loose_shape
from tensorfuse.export.exportable import OTHER_LENGTHS, Exportable
from tensorfuse.export.gradients import Forbidden, Ruled, Stopped, closed
from tensorfuse.graph.variable import Apply
from tensorfuse.plan.build import rewriting
from tensorfuse.plan.quirks import mend
from tensorfuse.plan.simplify import Simplifier


def _supports(node: Apply) -> bool:
    """TensorFlow cannot differentiate its dilated convolution on the CPU."""
    return supports(node) and not (node.op.name == "conv" and max(node.op.dilation) > 1)


def _ruled(t: TensorFlowTracer, node: Apply, *operands: Any) -> list[Any]:
    op = node.op

    @tf.custom_gradient
    def same(*operands: Any) -> Any:
        read = operands[op.first_read :]

        def backward(*cotangents: Any) -> list[Any]:
            terms = t.trace(op.rule, [*read, *map(tf.convert_to_tensor, cotangents)])
            return [*[None] * op.count, *terms, *[None] * len(read)]

        return list(map(tf.identity, operands[: op.count])), backward

    return list(same(*operands))


_LOWERINGS = {
    **LOWERINGS,
    Stopped.name: lambda t, node, x: tf.stop_gradient(x),
    Forbidden.name: lambda t, node, x: tf.raw_ops.PreventGradient(input=x, message=node.op.message),
    Ruled.name: _ruled,
}


def _legal(names: list[str]) -> list[str]:
    """Distinct names that TensorFlow takes for an operation and Python for an argument."""
    found: dict[str, None] = {}
    for name in names:
        name = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", name))
        while name in found:
            name += "_"
        found[name] = None
    return list(found)


def _keeps_shape(exportable: Exportable, graph: Any) -> dict[int, bool]:
    """For each updated variable, whether its shape stays as it is now."""
    task, simplifier = exportable.task, Simplifier(True)
    shapes: list[Any] = [None] * task.n_arguments + [value.shape for value in exportable.values]
    with rewriting():
        new = simplifier.run(graph, shapes).outputs[task.n_results :]
    return {i: simplifier.of(y) == exportable.values[i].shape for i, y in zip(task.updated, new, strict=True)}


def export(exportable: Exportable) -> Any:
    """The module's ``shared`` maps each shared variable's name to its ``tf.Variable``. A call assigns the updates."""
    task, graph = exportable.task, exportable.graph("tensorflow", _supports, cotangents="conjugate")
    arguments, states = graph.inputs[: task.n_arguments], graph.inputs[task.n_arguments :]
    names = _legal(exportable.argument_names + exportable.state_names)
    specs = [tf.TensorSpec(exportable.shape_of(i), x.dtype, names[i]) for i, x in enumerate(arguments)]
    fixed = _keeps_shape(exportable, graph) if task.updated else {}
    with eager_mode():
        variables = [
            tf.Variable(
                value,
                trainable=value.dtype.kind in "fc",
                name=name,
                shape=value.shape if fixed.get(i, True) else loose_shape(x),
            )
            for i, (x, value, name) in enumerate(zip(states, exportable.values, names[len(specs) :], strict=True))
        ]

    mended = closed(mend(graph, quirks(xla=False, on_cpu=False)))
    condition = exportable.condition("tensorflow", _supports)

    def call(*inputs: Any) -> Any:
        if condition is not None:
            (holds,) = TensorFlowTracer(_LOWERINGS).trace(mend(condition, quirks(xla=False, on_cpu=False)), inputs)
            with tf.control_dependencies([tf.debugging.Assert(holds, [OTHER_LENGTHS])]):
                inputs = tuple(map(tf.identity, inputs))
        outputs = TensorFlowTracer(_LOWERINGS).trace(mended, [*inputs, *(v.read_value() for v in variables)])
        with tf.control_dependencies(outputs):
            for i, new in zip(task.updated, outputs[task.n_results :], strict=True):
                variables[i].assign(new)
        return exportable.arrange(outputs[: task.n_results])

    module: Any = _Module(name="exported")
    module._check_shapes = replace(exportable, values=[]).check_shapes
    module.shared = dict(zip(exportable.state_names, variables, strict=True))
    module.__call__ = tf.function(call, input_signature=specs, autograph=False)
    return module


class _Module(tf.Module):
    def __call__(self, *inputs: Any) -> Any:
        function = vars(self)["__call__"]  # a SavedModel finds it on the instance; Python looks on the class
        if len(inputs) == len(function.input_signature):
            shapes = [tf.TensorShape(np.shape(x)) for x in inputs]
            pairs = zip(shapes, function.input_signature, strict=True)
            self._check_shapes([(spec.shape if shape.rank is None else shape).as_list() for shape, spec in pairs])
        return function(*inputs)
