"""One region as one TensorFlow function: read the variables, compute everything, and only then write."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuse.backend.contract import Form, Kernel, Region
from tensorfuse.backend.source import Source, listed
from tensorfuse.backend.tensorflow import indexing
from tensorfuse.backend.tensorflow.lowering import LOWERINGS
from tensorfuse.backend.tensorflow.runtime import Runtime
from tensorfuse.backend.tensorflow.tracer import TensorFlowTracer, loose_shape
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.plan.memory import partial_writes
from tensorfuse.plan.specialise import Shape

_LARGE_CONSTANT = 2**18  # bytes; a larger one is passed in, since a graph would hold several copies of it
#: Operations that return all of their operand's memory, or else new memory.
_VIEWS = {"Reshape", "ExpandDims", "Squeeze", "Transpose", "Identity", "Sum", "Max", "Min", "Prod"}
#: Operations that never return memory that something else holds.
_FRESH = set(
    "AddV2 Sub Mul RealDiv Neg Square Sqrt Pow Exp Log Log1p Sin Cos Tanh Sigmoid Softplus Abs Maximum Minimum Cast "
    "SelectV2 BiasAdd MatMul BatchMatMulV2 GatherV2 GatherNd TensorScatterAdd TensorScatterUpdate TensorListStack "
    "Fill ArgMax LogicalAnd LogicalOr Equal NotEqual Less Greater Conv2D MaxPool AvgPool".split()
)


class _Owner:
    """Gives each tensor memory of its own. Many kernels hand an operand on where shapes leave them nothing to do."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __call__(self, x: tf.Tensor) -> Any:
        source = x.op
        while source.type in _VIEWS:
            source = source.inputs[0].op
        if source.type in _FRESH and source.name not in self._taken and self._varies(source):
            self._taken.add(source.name)
            return x
        return tf.raw_ops.DeepCopy(x=x)

    @staticmethod
    def _varies(operation: Any) -> bool:
        """TensorFlow may turn what is computed from constants alone into one, which every call would then return."""
        stack, seen = [operation], set()
        while stack:
            if (source := stack.pop()).type == "Placeholder":
                return True
            if source.name not in seen and source.type not in ("Shape", "Size"):
                seen.add(source.name)
                stack += [x.op for x in source.inputs]
        return False


def _partial_writes(region: Region) -> dict[int, list[Apply]]:
    """For each output that only changes parts of its variable, the nodes that do so, first to last."""
    graph, found = region.graph, {}
    uses = Counter([*graph.outputs, *(x for node in graph.nodes() for x in node.inputs)])
    for k, i in region.writes.items():
        chain = partial_writes(graph.outputs[k], graph.inputs[i])
        # Adding to a slice reads the old value, so it cannot follow another write.
        rereads = any(node.op.name == "slice_update" and node.op.mode == "add" for node in chain[1:])
        private = all(uses[node.out] == 1 for node in chain)
        if chain and private and graph.inputs[i].dtype in indexing.WRITABLE_DTYPES and not rereads:
            found[k] = chain
    return found


def _body(region: Region, shapes: Sequence[Any], t: TensorFlowTracer, *arguments: Any) -> list[Any]:
    """The outputs that are not written to variables."""
    graph, values, chains = region.graph, list(arguments), _partial_writes(region)
    for i, (x, form) in enumerate(zip(graph.inputs, region.forms, strict=True)):
        if form is Form.STATE:
            values[i] = tf.raw_ops.ReadVariableOp(resource=arguments[i], dtype=x.dtype)
            values[i].set_shape(shapes[i])
    wanted = [y for k, y in enumerate(graph.outputs) if k not in chains]
    wanted += [x for chain in chains.values() for node in chain for x in node.inputs[1:]]

    def compute(*inputs: Any) -> list[Any]:
        return t.trace(Graph(graph.inputs, wanted), inputs)

    nested = t.xla and chains  # XLA would copy a table that it both reads and writes, so it only computes
    results = (tf.function(compute, autograph=False, jit_compile=True) if nested else compute)(*values)
    tensors: dict[Variable, Any] = dict(zip(wanted, results, strict=True))
    own: Callable[[Any], Any] = tf.identity if t.xla else _Owner()
    outputs = {k: own(tensors[y]) for k, y in enumerate(graph.outputs) if k not in chains}
    parts = {}
    for k, chain in chains.items():
        for node in chain:
            y, *where = (tensors[x] for x in node.inputs[1:])
            parts[node] = indexing.prepare_write(t, node, values[region.writes[k]], own(y), where)

    computed = [x for x in tf.nest.flatten([list(outputs.values()), list(parts.values())]) if tf.is_tensor(x)]
    with tf.control_dependencies([tf.group(computed)] if region.writes else []):
        for k, i in region.writes.items():
            if k in chains:
                for node in chains[k]:
                    indexing.write(node, arguments[i], parts[node])
                # After a partial write TensorFlow would copy the whole variable on every read.
                tf.raw_ops.DisableCopyOnRead(resource=arguments[i])
            else:
                tf.raw_ops.AssignVariableOp(resource=arguments[i], value=outputs.pop(k))
    return list(outputs.values())


def _is_large(data: np.ndarray) -> bool:
    return data.nbytes > _LARGE_CONSTANT


def needs_only_arrays(region: Region, runtime: Runtime) -> bool:
    forms = {*region.forms, *region.wants}
    if not runtime.on_cpu or Form.STATE in forms or Form.ENGINE in forms or not region.wants:
        return False
    read = [*region.graph.outputs, *(x for node in region.graph.all_nodes() for x in node.inputs)]
    return not any(isinstance(x, Constant) and _is_large(x.data) for x in read)


def build(runtime: Runtime, region: Region, shapes: Sequence[Shape] | None = None, xla: bool = False) -> Kernel:
    """The region's kernel: for any shapes, or for ``shapes``, on which it must then be specialised."""
    inputs = region.graph.inputs
    known = list(map(loose_shape, inputs) if shapes is None else map(list, shapes))
    specs = [
        tf.TensorSpec(None, tf.resource) if form is Form.STATE else tf.TensorSpec(shape, x.dtype)
        for x, form, shape in zip(inputs, region.forms, known, strict=True)
    ]
    tracer = TensorFlowTracer(
        LOWERINGS, xla, runtime.on_cpu, lambda data: runtime.tensor(data) if _is_large(data) else None
    )

    def region_function(*arguments: Any) -> list[Any]:
        return _body(region, known, tracer, *arguments)

    if needs_only_arrays(region, runtime):
        return _array_call(region, runtime.host_function(region_function, specs, xla))
    return _tensor_call(region, runtime, runtime.function(region_function, specs, xla and not _partial_writes(region)))


def _array_call(region: Region, run: Callable[..., Any]) -> Kernel:
    code = Source({"run": run, "asarray": np.asarray})
    names = [code.fresh("a") for _ in region.forms]
    arrays = [
        name if x.ndim else f"asarray({name}, {code.ref(np.dtype(x.dtype))})"
        for name, x in zip(names, region.graph.inputs, strict=True)
    ]
    with code.block(f"def call({', '.join(names)})"):
        code.line(f"return run({', '.join(arrays)})")
    return code.function("call")


def _tensor_call(region: Region, runtime: Runtime, run: Callable[..., Any]) -> Kernel:
    code = Source({"run": run, "tensor": runtime.tensor, "array": runtime.array, "state": runtime.state})
    names = [code.fresh("a") for _ in region.forms]
    taken = {Form.HOST: "tensor({})", Form.ENGINE: "{}", Form.STATE: "{}.handle"}
    tensors = [
        taken[form].format(name) if form in taken else f"tensor({name}, {code.ref(tf.as_dtype(x.dtype))})"
        for name, x, form in zip(names, region.graph.inputs, region.forms, strict=True)
    ]
    given = {Form.HOST: "array(results[{}])", Form.ENGINE: "results[{}]", Form.STATE: "state(results[{}])"}
    positions = iter(range(len(region.wants)))
    results = [
        names[region.writes[k]] if k in region.writes else given[form].format(next(positions))
        for k, form in enumerate(region.wants)
    ]
    with code.block(f"def call({', '.join(names)})"):
        code.line(f"results = run({listed(tensors)})")
        code.line(f"return {listed(results)}")
    return code.function("call")
