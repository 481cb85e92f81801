"""One graph as lazy arrays and steps. An array is stored or copied only where that is needed or saves work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tensorfuse.codegen.arrays import Array, Buffer, Shape, as_length, buffers_of, cast, constant, number, require, walk
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import COSTS
from tensorfuse.codegen.lengths import Length, at_most, estimate, limits, varies
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Check, Lines
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.plan.fuse import Uses
from tensorfuse.plan.writes import reads_first

#: From the lowering, a node and its operands: the node's results.
Rule = Callable[..., Array | list[Array]]
LONGEST = 2**40  # of a length that is computed from data; offsets then stay far from wrapping around


class Lowering:
    """``owned`` are the inputs whose buffers nothing outside the graph looks at."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        steps: Steps,
        rules: Callable[[Apply], Rule],
        owned: Collection[Variable] = (),
    ) -> None:
        self.graph, self.uses, self.steps, self.rules = graph, Uses(graph), steps, rules
        self.schedule, self.in_body, self.in_loop = steps.schedule, False, False
        self.values = dict(zip(graph.inputs, inputs, strict=True))
        self.foreign = buffers_of(value.element for x, value in self.values.items() if x not in owned)
        self._readers = Counter([*(x for node in graph.nodes() for x in set(node.inputs)), *graph.roots])
        #: The variables that will be read again, each with the count of nodes that are still to read it.
        self.pending = {x: self._readers[x] for x in graph.inputs if self._readers[x]}
        #: The lines whose work is still in a variable's expression.
        self.lines: dict[Variable, Lines] = {}
        #: For the result of a concatenation, the places of its nests among the steps, and their first positions in it.
        self.joined: dict[Variable, list[tuple[int, Shape]]] = {}
        self._lengths: dict[Variable, Length] = {}

    def body(self, graph: Graph, inputs: Sequence[Array], owned: Collection[Variable], is_step: bool) -> Lowering:
        inner = Lowering(graph, inputs, Steps(self.schedule), self.rules, owned)
        inner.in_body, inner.in_loop = True, self.in_loop or is_step
        return inner.run(reads_first(graph))

    def run(self, nodes: Sequence[Apply]) -> Lowering:
        checks = set(self.graph.checks)
        self._check([x for x in self.graph.checks if x.owner is None])
        for node in nodes:
            self.attend_to(node.inputs, node)
            results = self.rules(node)(self, node, *map(self.value, node.inputs))
            for x, y in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
                self._bind(x, y)
            for x in filter(self.pending.__contains__, set(node.inputs)):
                self.pending[x] -= 1
                if not self.pending[x]:
                    del self.pending[x]
            self._check([x for x in node.outputs if x in checks])
        self.attend_to(self.graph.outputs)
        return self

    def attend_to(self, variables: Sequence[Variable], node: Apply | None = None) -> None:
        """The next steps are for these variables' lines, and the node's."""
        own = frozenset([node.origin] if node is not None and node.origin else [])
        self.steps.lines = own.union(*(self.lines.get(x, ()) for x in variables))

    def _bind(self, x: Variable, y: Array) -> None:
        readers, costly = set(self.uses.readers(x)), self.schedule.costly
        most = costly if len(readers) == 1 or self._is_better_repeated(y, readers) else self.schedule.cheap
        if y.element.cost > most or y.element.depth > costly:
            y = self.steps.kept(y)
        self.values[x] = y
        if y.element.cost:
            self.lines[x] = self.steps.lines
        if self._readers[x]:
            self.pending[x] = self._readers[x]

    def _is_better_repeated(self, y: Array, readers: Collection[Apply]) -> bool:
        """Too large for the caches, and made from one array: each reader then fetches as much as from a stored one."""
        if estimate(y.size) < self.schedule.uncached or not readers:
            return False
        cost = sum(COSTS.get(x.op, 1) for x in walk([y.element]) if x.operands)
        fetched = sum(estimate(b.size) * SIZES[b.dtype] for b in buffers_of([y.element]))
        are_lazy = all(node.op.name == "slice" or isinstance(node.op, Elemwise) for node in readers)
        return are_lazy and cost <= self.schedule.repeated and fetched < 1.5 * estimate(y.size) * SIZES[y.dtype]

    def _check(self, conditions: Sequence[Variable]) -> None:
        for x in conditions:
            if not (known := as_length(self.value(x))):
                self.steps.items.append(Check(self.steps.buffer(self.value(x))))
                if self.in_body and known is None:
                    self.values[x] = number(True, "bool")

    def value(self, x: Variable) -> Array:
        if x not in self.values:
            assert isinstance(x, Constant)
            self.values[x] = constant(x.data) if x.ndim or x.dtype in COMPLEX_DTYPES else number(x.data, x.dtype)
        return self.values[x]

    def known(self, x: Variable) -> Length | None:
        value = self.value(x)
        is_narrow_size = value.element.op == "cast" and x.owner is None and value.element.operands[0].op == "index"
        found = as_length(Array((), value.element.operands[0]) if is_narrow_size else value)
        return None if is_narrow_size and found is not None and not _holds(x.dtype, found) else found

    def sizes(self, variables: Sequence[Variable]) -> Shape:
        for x in variables:
            if x not in self._lengths:
                self._lengths[x] = self._size(x)
        return tuple(self._lengths[x] for x in variables)

    def _size(self, x: Variable) -> Length:
        n = self.known(x)
        if n is not None and not varies(n):
            require(at_most(0, n))
            return n
        if n is not None and at_most(0, n) and limits(n)[1] <= LONGEST:
            return n
        value = self.steps.strided(cast(self.value(x), "int64"))
        typical = self.schedule.usual_length if n is None else estimate(n)
        same = [] if n is None else [n]
        unchecked = self.steps.let(value, [-(2**63)], [2**63 - 1], typical)
        self.steps.check(unchecked)
        self.steps.check(LONGEST - unchecked)
        return self.steps.let(value, [0, *same], [LONGEST, *same], typical)

    def stretched(self, x: Array, shape: Shape) -> Array:
        repeats = x.shape != shape and any(a == 1 != b for a, b in zip(x.shape or [1] * len(shape), shape, strict=True))
        return (self.steps.kept(x) if repeats and x.element.cost > self.schedule.cheap else x).stretched(shape)

    def claim(self, node: Apply, x: Variable, buffer: Buffer | None) -> bool:
        """Whether the node may overwrite that buffer, which its operand ``x`` fills.

        Other values that look at it are stored first, unless that is as much work as a copy.
        """
        if buffer is None or not buffer.is_temporary or buffer in self.foreign:
            return False
        size = estimate(buffer.size)
        if self.pending[x] > 1 or node.inputs.count(x) > 1 or len(self.pending) > max(size, self.schedule.small_copy):
            return False
        watchers = [z for z in self.pending if z is not x and buffer in buffers_of([self.values[z].element])]
        if sum(estimate(self.values[z].size) for z in watchers) >= size:
            return False
        self.values.update((z, self.steps.kept(self.values[z])) for z in watchers)
        return True


def _holds(dtype: str, n: Length) -> bool:
    least, most = limits(n)
    low, high = (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return low <= least and most <= high
