"""Regions as cached symbolic graphs, one for each set of shapes. Shared variables stay on the engine."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tensorfuse.backend.contract import Backend, Form, Kernel, Region
from tensorfuse.backend.mxnet.indexing import new_rows
from tensorfuse.backend.mxnet.loading import mx
from tensorfuse.backend.mxnet.lowering import LOWERINGS, can_lower
from tensorfuse.backend.mxnet.runtime import HELD_AS, Array, CachedGraph, modes, write_rows
from tensorfuse.backend.mxnet.symbols import Shape, Symbol, as_json
from tensorfuse.backend.mxnet.tracer import MXNetTracer
from tensorfuse.backend.tracing import Specialised
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply
from tensorfuse.plan.patterns import made_by, unmarked
from tensorfuse.plan.specialise import static_shapes

_PLANNED_ELEMENTS = 2**26  # a region's graphs keep their memory between calls, up to about this many elements


class Engine(Backend):
    name = "mxnet"
    compiles_each_shape = True
    writes_at_once = True
    lowerings = LOWERINGS
    dtypes = tuple(HELD_AS)

    def __init__(self, device: str) -> None:
        super().__init__(device)
        number, count = int(device.partition(":")[2] or 0), 0 if device == "cpu" else _gpu_count()
        if device != "cpu" and number >= count:
            raise ValueError(
                f"The device {device!r} is not there: MXNet sees {count} CUDA devices. "
                "Set TENSORFUSE_DEVICE=cpu, or install a CUDA build of MXNet, such as mxnet-cu112."
            )
        self.context = mx.cpu() if device == "cpu" else mx.gpu(number)

    def supports(self, node: Apply) -> bool:
        return super().supports(node) and can_lower(node)

    def compile(self, region: Region) -> Kernel:
        planned: deque[_Kernel] = deque()
        return Specialised(self, region, lambda part, shapes: _Kernel(self.context, part, shapes, planned)).call

    def describe(self, kernel: Kernel) -> str:
        return f"MXNet {mx.__version__}, a cached graph for each set of shapes"

    def is_native(self, x: Any) -> bool:
        return isinstance(x, mx.nd.NDArray)

    def upload(self, array: Any) -> Array:
        with modes.lock, modes:
            if not self.is_native(array):
                return Array.of(self.context, array)
            if _is_held_as_is(array.shape, np.dtype(array.dtype).name) and array.stype == "default":
                return Array.sharing(array.as_nd_ndarray().as_in_context(self.context))
            return Array.of(self.context, array.asnumpy())

    def download(self, value: Array) -> np.ndarray:
        with modes.lock, modes:
            return value.read()

    def store(self, array: Any, share: bool = False) -> Array:
        return self.upload(array.copy() if self.is_native(array) else array)

    def fetch(self, state: Array) -> np.ndarray:
        return self.download(state)

    def to_native(self, value: Array) -> Any:
        if _is_held_as_is(value.shape, value.dtype):
            return value.as_native()
        data = self.download(value)
        dtype = HELD_AS[value.dtype] if value.dtype in ("int16", "uint16", "uint32") else value.dtype
        with modes.lock, modes:  # a classic array can be neither a scalar nor empty
            return (
                mx.nd.array(data, self.context, dtype)
                if data.ndim and data.size
                else mx.np.array(data, dtype, self.context)
            )

    def native(self, state: Array) -> Any:
        return self.to_native(self.upload(self.fetch(state)))


def _is_held_as_is(shape: Shape, dtype: str) -> bool:
    return bool(shape) and 0 not in shape and HELD_AS[dtype] == dtype


def _gpu_count() -> int:
    try:
        return int(mx.context.num_gpus())
    except mx.MXNetError:  # a CUDA build with no driver
        return 0


class _Kernel:
    """A region for one set of shapes. ``planned`` are those of the region's kernels that hold memory, oldest first."""

    def __init__(self, context: Any, region: Region, shapes: Sequence[Shape], planned: deque[_Kernel]) -> None:
        graph = region.graph
        self.context, self.planned = context, planned
        known = static_shapes(graph, shapes)
        self.size = sum(map(prod, known.values()))
        t = MXNetTracer(LOWERINGS, known)
        inputs = [t.input(shape, x.dtype) for x, shape in zip(graph.inputs, shapes, strict=True)]
        self.in_place = _row_updates(region, known)
        heads = self._heads(t, graph, inputs)
        self.outputs = [(known[y], y.dtype, want) for y, want in zip(graph.outputs, region.wants, strict=True)]
        self.heads = [(y.shape, y.dtype) for y in heads]
        symbol, order = as_json(heads)
        if heads and not order:  # a cached graph needs an input
            symbol, order = as_json([*heads, t.number(0, "uint8")])
            self.heads.append(((1,), "uint8"))
        self.text = json.dumps(symbol)
        positions = {x.node: i for i, x in enumerate(inputs)}
        #: For each of the symbol's inputs, a constant, or the position of an argument.
        self.sources: list[Any] = [t.constants[x] if x in t.constants else positions[x] for x in order]
        on_host = (Form.HOST, Form.INT)
        self.uploads = {i: (shapes[i], x.dtype) for i, x in enumerate(graph.inputs) if region.forms[i] in on_host}
        self.graph: CachedGraph | None = None
        self.arrays: list[Any] = []

    def _heads(self, t: MXNetTracer, graph: Graph, inputs: list[Symbol]) -> list[Symbol]:
        """A symbol for each output that has elements; or, for an update in place, its rows and their positions."""
        scatters = {k: unmarked(graph.outputs[k]).owner for k in self.in_place}
        wanted = [scatters[k].inputs if k in scatters else [y] for k, y in enumerate(graph.outputs)]
        values = iter(t.trace(Graph(graph.inputs, [x for group in wanted for x in group]), inputs))
        heads = []
        for k, (y, group) in enumerate(zip(graph.outputs, wanted, strict=True)):
            found = [next(values) for _ in group]
            heads += new_rows(t, scatters[k], *found) if k in scatters else [t.held(found[0], y.dtype)]
        return [y for y in heads if y.size]

    def _plan(self) -> CachedGraph:
        self.planned.append(self)
        while len(self.planned) > 2 and (
            len(self.planned) > 64 or sum(k.size for k in self.planned) > _PLANNED_ELEMENTS
        ):
            oldest = self.planned.popleft()
            oldest.graph, oldest.arrays = None, []
        self.arrays = [
            Array.of(self.context, source)
            if isinstance(source, np.ndarray)
            else Array.empty(self.context, *self.uploads[source])
            if source in self.uploads
            else None
            for source in self.sources
        ]
        self.graph = CachedGraph(self.text)
        return self.graph

    def _start(self, arguments: Sequence[Any]) -> list[Array]:
        graph, inputs = self.graph or self._plan(), []
        for source, array in zip(self.sources, self.arrays, strict=True):
            if array is not None and type(source) is int:
                array.write(arguments[source])
            inputs.append(array or arguments[source])
        return [Array(handle, *head) for handle, head in zip(graph(inputs), self.heads, strict=True)]

    def __call__(self, *arguments: Any) -> list[Any]:
        with modes.lock, modes:
            made = self._start(arguments) if self.heads else []
            try:
                for array in made:
                    array.wait()
            except BaseException:
                self.graph = None  # its arrays may still carry the error
                raise
            # Nothing can fail from here on.
            arrays, results = iter(made), []
            for k, (shape, dtype, want) in enumerate(self.outputs):
                if k in self.in_place:
                    array = arguments[self.in_place[k]]
                    write_rows(array, next(arrays), next(arrays))
                else:
                    array = Array(None, shape, dtype) if 0 in shape else next(arrays)
                    array.shape, array.dtype = shape, dtype
                results.append(array.read() if want is Form.HOST else array)
            return results


def _row_updates(region: Region, shapes: dict[Any, Shape]) -> dict[int, int]:
    """The writes that change a few rows of a table. Any other gets a new array, as MXNet cannot order it safely."""
    found = {}
    for k, i in region.writes.items():
        new = unmarked(region.graph.outputs[k])
        if made_by(new, "scatter") and unmarked(new.owner.inputs[0]) is region.graph.inputs[i]:
            if 0 < prod(shapes[new.owner.inputs[1]]) * 2 < prod(shapes[new]):
                found[k] = i
    return found
