"""Shared by the backends that run one operation at a time: a region as straight-line Python, with buffers reused."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from tensorfuse.backend import interrupts
from tensorfuse.backend.contract import Backend, Form, Kernel, Region
from tensorfuse.backend.source import Source, listed
from tensorfuse.codegen.support import runs_natively
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.control import Cond, Loop
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.evaluate import CheckFailed
from tensorfuse.ops.index import Gather, Scatter, Slice, SliceUpdate
from tensorfuse.ops.shape import Copy
from tensorfuse.plan.memory import Aliases, last_writes, lifetimes, ready_for_writes
from tensorfuse.plan.writes import handed_on, reads_first

#: Returns an expression for the node's result (a sequence, if it has several), and may add lines before it. If the
#: last argument names a buffer, that is an operand's, and the result should be written there. Unless the op is a
#: view, the result must not share memory with any other operand.
Lowering = Callable[[Any, Apply, "str | None"], str]
Position = int  # of an operand or an output; in the class, ``int`` is a method
_PIECE = 500  # nodes


def _window_ops(op: SliceUpdate) -> tuple[Slice, SliceUpdate]:
    return Slice(op.axes, op.steps), SliceUpdate(op.axes, op.steps, "set")


class Emitter:
    """Writes one Python function. A subclass names the engine's table and its few conversions."""

    lowerings: ClassVar[Mapping[str, Lowering]]
    #: Elementwise primitives whose lowering can write into an operand.
    writes_into: ClassVar[Collection[str]]
    #: Whether it may overwrite anything at all.
    overwrites = True

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.code = Source({"CheckFailed": CheckFailed, "hold": interrupts.hold, "on_failure": interrupts.on_failure})
        self.ref = self.code.ref
        self.values: dict[Variable, str] = {}
        self.ints: dict[Variable, str] = {}
        self._free: list[str] = []
        #: The operands that the node which is being written may overwrite.
        self._spare: list[Variable] = []
        self._starts: list[Position] = []  # each node's first line

    def constant(self, x: Constant) -> Any:
        """The engine's value for a constant."""
        raise NotImplementedError

    def from_int(self, name: str, dtype: str) -> str:
        raise NotImplementedError

    def upload(self, name: str, x: Variable) -> str:
        raise NotImplementedError

    def download(self, name: str, x: Variable) -> str:
        raise NotImplementedError

    def copy(self, name: str) -> str:
        raise NotImplementedError

    def stack(self, name: str, element: Variable) -> str:
        """A list of values, which may be empty, as one array."""
        raise NotImplementedError

    def guarded(self, emit: Callable[[], None]) -> None:
        """Wrap a kernel's statements in whatever mode the engine must be in."""
        emit()

    def value(self, x: Variable) -> str:
        if x not in self.values:
            if isinstance(x, Constant):
                self.values[x] = self.ref(self.constant(x))
            else:
                self.values[x] = self.code.let(self.from_int(self.ints[x], x.dtype))
        return self.values[x]

    def operands(self, node: Apply) -> list[str]:
        return [self.value(x) for x in node.inputs]

    def int(self, x: Variable) -> str:
        """A size or offset operand as a Python int."""
        return str(int(x.data)) if isinstance(x, Constant) else self.ints.get(x) or f"int({self.values[x]})"

    def kernel(self, region: Region) -> Kernel:
        graph = region.graph
        names = [self.code.fresh("a") for _ in graph.inputs]

        def emit() -> None:
            for x, name, form in zip(graph.inputs, names, region.forms, strict=True):
                if form in (Form.SIZE, Form.INT):
                    self.ints[x] = name
                else:
                    self.values[x] = self.code.let(self.upload(name, x)) if form is Form.HOST else name
            self.graph(graph, writes={graph.outputs[k]: graph.inputs[i] for k, i in region.writes.items()})
            results = [
                self.download(self.value(x), x) if form is Form.HOST else self.value(x)
                for x, form in zip(graph.outputs, region.wants, strict=True)
            ]
            is_long = len(self._starts) > 10 * _PIECE and self.overwrites  # pure code is read by other compilers
            value = self.code.in_pieces(self._starts[::_PIECE], listed(results)) if is_long else listed(results)
            self.code.line(f"return {value}")

        with self.code.block(f"def kernel({', '.join(names)})"):
            self.guarded(emit)
        return self.code.function("kernel")

    def graph(
        self, graph: Graph, owned: Collection[Variable] = (), writes: Mapping[Variable, Variable] | None = None
    ) -> None:
        """Emit the nodes. ``owned`` inputs may be overwritten at any time, those of ``writes`` only at the end."""
        nodes = reads_first(graph) if owned else graph.nodes()
        aliases = Aliases(nodes, self.overwrites)
        tails = last_writes(graph, writes or {})
        nodes = [node for node in nodes if node not in tails]
        kept = [*graph.outputs, *(x for node in tails for x in node.inputs)]
        checks = set(graph.checks)
        self._check(x for x in graph.checks if x.owner is None)
        for node, self._spare, dead in lifetimes(nodes, aliases, kept, owned, self._targets):  # noqa: B020
            self._starts.append(len(self.code.lines))
            into = self.value(self._spare[0]) if self._spare else None
            if into is not None and isinstance(node.op, Elemwise) and self._spare[0] in dead:
                dead.remove(self._spare[0])  # the result takes its name, which halves the lines of a long chain
                self._free.append(into)
            self.node(node, into)
            self._check(x for x in node.outputs if x in checks)
            self._drop(dead)
        self._write(tails, aliases)

    def _targets(self, node: Apply) -> list[Variable]:
        """The operands that the result could be written into."""
        out = node.outputs[0]
        if isinstance(node.op, (Loop, Cond)):
            return [node.inputs[i] for i in self._handed_on(node).values()]
        if isinstance(node.op, Copy):  # the plan cannot know that such a result has memory of its own
            (x,) = node.inputs
            return [x] if x.owner is not None and x.index in self._handed_on(x.owner) else []
        if isinstance(node.op, (Scatter, SliceUpdate)):
            candidates = node.inputs[:1]
        elif isinstance(node.op, Elemwise) and node.op.kind in self.writes_into and out.type.ndim:
            candidates = node.inputs
        else:
            return []
        return [x for x in candidates if x.type == out.type and not isinstance(x, Constant)]

    def _handed_on(self, node: Apply) -> dict[Position, Position]:
        return handed_on(node) if self.overwrites else {}

    def _write(self, tails: dict[Apply, Variable], aliases: Aliases) -> None:
        written = set(tails.values())
        # An operand that looks at what is about to change, even the variable itself, is read from a copy.
        copies = {x: x.type() for node in tails for x in node.inputs[1:] if not written.isdisjoint(aliases[x])}
        self.values.update((copy, self.code.let(self.copy(self.value(x)))) for x, copy in copies.items())
        safe = {
            node: Apply(node.op, [old, *(copies.get(x, x) for x in node.inputs[1:])], [old.type()], node.origin)
            for node, old in tails.items()
        }
        for node in safe.values():
            self._note_undo(node, node.inputs[0])
        if tails:
            self.code.line("hold()")
        for node, write in safe.items():
            self.node(write, self.value(write.inputs[0]))
            self.values[node.out] = self.values[write.out]

    def _note_undo(self, node: Apply, old: Variable) -> None:
        op, where = node.op, node.inputs[2:]
        read, put = (Gather(), Scatter("set")) if isinstance(op, Scatter) else _window_ops(op)
        part = Apply(read, [old, *where], [node.inputs[1].type()])
        self.node(part, None)
        if read.view:
            self.values[part.out] = self.code.let(self.copy(self.value(part.out)))
        operands = [x for x in dict.fromkeys([old, part.out, *where]) if not isinstance(x, Constant)]
        inner, names = self._inner(operands, operands)
        with inner.code.block(f"def undo({', '.join(names)})"):
            inner.guarded(lambda: inner.node(Apply(put, [old, part.out, *where], [old.type()]), names[0]))
        arguments = ", ".join(self.ints.get(x) or self.value(x) for x in operands)
        self.code.line(f"on_failure({self.ref(partial)}({self.ref(inner.code.function('undo'))}, {arguments}))")

    def _check(self, checks: Any) -> None:
        for x in checks:
            self.code.line(f"if not {self.ints.get(x) or self.value(x)}: raise CheckFailed")

    def _drop(self, variables: list[Variable]) -> None:
        names = [self.values.pop(x) for x in variables if x in self.values]
        if names:
            self.code.line(f"del {', '.join(names)}")
            self._free += names

    def node(self, node: Apply, into: str | None) -> None:
        op = node.op
        if isinstance(op, Loop):
            text = self._call(self._loop(node), node.inputs, self._to_copy(node))
        elif isinstance(op, Cond):
            true, false = (self._branch(body, node.inputs[1:], self._handed_on(node)) for body in op.bodies)
            condition = self.ints.get(node.inputs[0]) or self.value(node.inputs[0])
            text = self._call(
                f"({true} if {condition} else {false})", node.inputs[1:], [i - 1 for i in self._to_copy(node)]
            )
        elif isinstance(op, Copy) and into is not None:
            text = into
        else:
            text = self.lowerings[op.name](self, node, into)
        names = [self._free.pop() if self._free else self.code.fresh() for _ in node.outputs]
        self.code.line(f"{listed(names) if op.bodies or len(names) > 1 else names[0]} = {text}")
        self.values.update(zip(node.outputs, names, strict=True))

    # A body is a function of its own, since Python limits how deeply blocks nest.

    def _call(self, function: str, operands: Sequence[Variable], copied: Collection[Position] = ()) -> str:
        names = [self.ints.get(x) or self.value(x) for x in operands]
        return f"{function}({', '.join(self.copy(name) if i in copied else name for i, name in enumerate(names))})"

    def _to_copy(self, node: Apply) -> list[Position]:
        """The operands that its bodies write into, and that are still needed or are not ours."""
        return [i for i in self._handed_on(node).values() if node.inputs[i] not in self._spare]

    def _body(self, body: Graph, handed: Mapping[Position, Position]) -> list[str]:
        """Emit its steps, and return the names of its outputs."""
        owned = [body.inputs[i - 1] for i in handed.values()]
        body = ready_for_writes(body, handed, owned) if handed else body
        self.graph(body, owned)
        return [self.value(x) for x in body.outputs]

    def _inner(self, inputs: Sequence[Variable], operands: Sequence[Variable]) -> tuple[Emitter, list[str]]:
        inner = type(self)(self.backend)
        names = [inner.code.fresh("a") for _ in inputs]
        for x, outer, name in zip(inputs, operands, names, strict=True):
            (inner.ints if outer in self.ints else inner.values)[x] = name
        return inner, names

    def _branch(
        self, body: Graph, operands: Sequence[Variable], handed: Mapping[Position, Position] | None = None
    ) -> str:
        inner, names = self._inner(body.inputs, operands)
        with inner.code.block(f"def branch({', '.join(names)})"):
            inner.code.line(f"return {listed(inner._body(body, handed or {}))}")
        return self.ref(inner.code.function("branch"))

    def _loop(self, node: Apply) -> str:
        op: Loop = node.op
        body, count = op.body, node.inputs[0].type()
        inner, names = self._inner([count, *body.inputs], node.inputs)
        code = inner.code
        carries, elements, constants = op.split(body.inputs)
        with code.block(f"def loop({', '.join(names)})"):
            for x in carries:
                inner.value(x)
                inner.ints.pop(x, None)
            used_as_data = {x for step in body.nodes() for x in step.inputs}.union(body.outputs)
            for x in used_as_data.intersection(constants):
                inner.value(x)
            states, n = [inner.values[x] for x in carries], code.let(inner.int(count))
            sequences = [inner.steps(inner.values[x], op.reverse) for x in elements]
            inner.values.update((x, code.fresh()) for x in elements)
            columns = [code.let("[]") for _ in op.results]
            targets = "".join(f"{inner.values[x]}, " for x in elements)
            with code.block(f"for {targets} in zip({', '.join(sequences)})" if elements else f"for _ in range({n})"):
                new = inner._body(body, self._handed_on(node))
                for column, name in zip(columns, new[op.n_carry :], strict=False):
                    code.line(f"{column}.append({name})")
                stop = code.let(f"bool({new[-1]})") if op.until else None
                if states:
                    code.line(f"{', '.join(states)}, = {', '.join(new[: op.n_carry])},")
                if stop:
                    code.line(f"if {stop}: break")
            for column, y in zip(columns, op.results, strict=True):
                if op.reverse:
                    code.line(f"{column}.reverse()")
                if op.until:
                    code.line(f"{column} += {column}[-1:] * ({n} - len({column}))")
                code.line(f"{column} = {inner.stack(column, y)}")
            code.line(f"return {listed(states + columns)}")
        return self.ref(code.function("loop"))

    def steps(self, name: str, reverse: bool) -> str:
        """An iterable over a sequence's elements."""
        return f"{name}[::-1]" if reverse else name


def writes_as_it_goes(backend: Backend, node: Apply) -> bool:
    """For ``Backend.runs_whole``: a loop that writes into an array would copy it in each step that the driver ran."""
    return isinstance(node.op, Loop) and bool(handed_on(node)) and runs_natively(node, backend.supports)
