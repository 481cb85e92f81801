"""Shared by the backends that hand a whole graph to their engine."""

from __future__ import annotations

import ctypes
import os
import platform
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from tensorfuse.backend.by_shapes import CACHE_SIZE as CACHE_SIZE
from tensorfuse.backend.by_shapes import ByShapes, Key
from tensorfuse.backend.contract import Backend, Form, Kernel, Region
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.evaluate import CheckFailed, describe
from tensorfuse.plan.quirks import mend
from tensorfuse.plan.simplify import Target
from tensorfuse.plan.specialise import Shape, specialise, static_shapes

MANY_SHAPES = 12


class Tracer:
    """Lowers a graph by calling ``lowerings[name](tracer, node, *operands)`` on the engine's symbolic values."""

    lowerings: Mapping[str, Callable[..., Any]]

    def constant(self, x: Constant) -> Any:
        raise NotImplementedError

    def lower(self, node: Apply, operands: list[Any]) -> Any:
        """The node's result, or a list of them."""
        return self.lowerings[node.op.name](self, node, *operands)

    def trace(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(graph.inputs, inputs, strict=True))

        def value(x: Any) -> Any:
            if x not in values:
                values[x] = self.constant(x)
            return values[x]

        for node in graph.nodes():
            results = self.lower(node, [value(x) for x in node.inputs])
            values.update(zip(node.outputs, results if isinstance(results, list) else [results], strict=True))
        return [value(x) for x in graph.outputs]


def static(x: Variable) -> int | None:
    """A size or offset operand's value, if it is a constant."""
    return int(x.data) if isinstance(x, Constant) else None


class ShapeCount:
    """Counts a region's compiles. When they keep coming it warns once, and hands freed memory back."""

    def __init__(self) -> None:
        self.compiles = 0

    def count(self, engine: str) -> None:
        self.compiles += 1
        if self.compiles % MANY_SHAPES == 0 and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)  # what compilers and dropped code freed lies in holes, which add up
        if self.compiles == MANY_SHAPES:
            warnings.warn(
                f"The {engine} backend has compiled a function for {MANY_SHAPES} sets of shapes, and each new one "
                "takes far longer than a call. Pad the arrays to a few lengths and mask the padding, or use a backend "
                "that takes any shape: llvm, torch or numpy.",
                RuntimeWarning,
                stacklevel=2,
            )


class Specialised(ByShapes):
    """For engines with static shapes. ``call`` is a kernel that builds another for each set of shapes that it meets.

    ``build(region, shapes)`` gets a region with no SIZE input, in which every size operand is a constant.
    """

    def __init__(self, backend: Backend, region: Region, build: Callable[[Region, list[Shape]], Kernel]) -> None:
        super().__init__(region)
        self.backend, self.build, self._shapes = backend, build, ShapeCount()
        self.call = self.kernel()
        vars(self.call)["specialised"] = self

    def make(self, key: Key) -> Kernel:
        if self.backend.compiles_each_shape:
            self._shapes.count(self.backend.name)
        return self.build(*specialised_region(self.backend, self.region, key))


def specialised_region(backend: Backend, region: Region, key: Sequence[Any]) -> tuple[Region, list[Shape]]:
    """``key`` has the value of each SIZE input and the shape of each other one, which are those that stay."""
    inputs, kept = region.graph.inputs, [i for i, form in enumerate(region.forms) if form is not Form.SIZE]
    values = {x: value for x, value, form in zip(inputs, key, region.forms, strict=True) if form is Form.SIZE}
    shapes = [() if x in values else tuple(map(int, shape)) for x, shape in zip(inputs, key, strict=True)]
    graph = specialise(region.graph, shapes, values, Target(backend.supports, guards=False))
    if any(isinstance(check, Constant) for check in graph.checks):
        raise CheckFailed  # the shapes break an assumption whose own check comes later in the plan
    writes = {k: kept.index(i) for k, i in region.writes.items()}
    graph = Graph([inputs[i] for i in kept], graph.outputs)
    shapes = [shapes[i] for i in kept]
    if backend.device == "cpu":
        _check_memory(static_shapes(graph, shapes))
    graph = mend(graph, backend.quirks, region.as_written)
    return replace(region, graph=graph, forms=[region.forms[i] for i in kept], writes=writes), shapes


def _check_memory(shapes: Mapping[Variable, Shape]) -> None:
    """A compiled engine may abort the process where an allocation fails."""
    if not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for x, shape in shapes.items():
        size = prod(shape) * x.type.numpy_dtype.itemsize
        if size > memory and x.owner is not None and not x.owner.op.view:
            raise MemoryError(
                f"Unable to allocate {size / 2**30:.1f} GiB for {describe(x)}, of shape {shape}: "
                f"this machine has {memory / 2**30:.1f} GiB. Use smaller batches."
            )
