"""``compare``: run a function on every backend, and find where their numbers part."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.backend.contract import Backend
from tensorfuse.backend.registry import available_backends
from tensorfuse.backend.session import Session
from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.ops.evaluate import describe, evaluate, observing, replaying
from tensorfuse.plan.build import Task
from tensorfuse.plan.stabilise import stabilise_graph
from tensorfuse.runtime.agreement import difference
from tensorfuse.runtime.program import Rehearsal, reference

__all__ = ["Comparison", "Verdict", "compare"]


@dataclass(frozen=True)
class Verdict:
    """One backend against NumPy. ``node`` is the first whose results part; ``error`` is why it could not run."""

    agrees: bool
    difference: float = 0.0
    node: Apply | None = None
    error: str = ""

    def __str__(self) -> str:
        if self.error:
            return f"failed: {self.error}"
        if self.agrees:
            return f"agrees (largest difference {self.difference:.3g})"
        text = f"differs by {self.difference:.3g}"
        if self.node is None:
            return f"{text}, though no node does when its result is kept: the engine's fusing or rewriting causes it"
        text += f", first at {describe(self.node.outputs[0])} ({self.node.op})"
        if self.node.origin:
            file, line = self.node.origin
            text += f'\n  built at File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
        return text


class Comparison(dict[str, Verdict]):
    """A verdict for each backend."""

    @property
    def agrees(self) -> bool:
        return all(verdict.agrees for verdict in self.values())

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {verdict}" for name, verdict in self.items())


def compare(
    f: Callable[..., object],
    *args: Any,
    backends: Iterable[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> Comparison:
    """Run ``f`` on every installed backend and check its results and updates against NumPy's. No state changes.

    By default ``rtol`` suits the narrowest float in the graph, and is a share of an array's largest value, or of an
    update's largest change. What rounding alone moves is allowed too, unless ``atol`` is given.
    """
    if hasattr(f, "_lowered"):  # jit made it
        (f, args), kwargs = f._lowered(args, kwargs), {}
    if not isinstance(f, Function):
        raise TypeError(f"compare takes a compiled or jitted function, then its arguments; got {f!r}.")
    arguments = f._converted(args, kwargs)
    with f._group.held():
        storages = [storage.twin() for storage in f._storages]
    judge = _Judge(Session("numpy", "cpu").engine, rtol, atol)
    expected = reference(f._task, storages, judge.numpy, arguments, rtol, atol)
    verdicts = Comparison()
    for name in map(config.backend_name, available_backends() if backends is None else backends):
        try:
            got = expected.values if name == "numpy" else _outcome(f._task, storages, name, arguments)
            gap = max(map(difference, got, expected.values), default=0.0)
            if expected.agrees(got):
                verdicts[name] = Verdict(True, gap)
            else:
                values = [*arguments, *(storage.get() for storage in storages)]
                verdicts[name] = Verdict(
                    False, gap, judge.first(stabilise_graph(f._task.graph, f._task.as_written), values, name)
                )
        except Exception as error:
            raise_if_from_handler(error)
            verdicts[name] = Verdict(False, error=f"{type(error).__name__}: {error}")
    return verdicts


def _outcome(task: Task, storages: Sequence[Storage], backend: str, arguments: Sequence[Any]) -> list[Any]:
    session = Session(backend, "cpu" if backend == "numpy" else None)
    try:
        with Rehearsal(task, storages, session.engine) as rehearsal:
            return rehearsal.outcome(arguments)
    finally:
        session.close()


@dataclass
class _Judge:
    numpy: Backend
    rtol: float | None
    atol: float | None

    def first(self, graph: Graph, values: list[Any], backend: str) -> Apply | None:
        """Run the graph again with every node's result as an output, and go into the loop, if it is one that parts."""
        own, seen = set(graph.nodes()), {}

        def note(node: Apply, operands: list[Any], results: list[Any]) -> None:
            if node in own:
                seen[node] = operands, results

        token = replaying.set(True)
        try:
            with observing(note):
                evaluate(graph, values)
        finally:
            replaying.reset(token)
        outputs: list[Variable] = [x for node in seen for x in node.outputs]
        task = Task(Graph(graph.inputs, outputs), len(values), ())
        expected = reference(task, [], self.numpy, values, self.rtol, self.atol)
        got = enumerate(_outcome(task, [], backend, values))
        for node, (operands, results) in seen.items():
            if not all([expected.accepts(*next(got)) for _ in results]):
                if isinstance(node.op, Loop) and operands[0] > 0:
                    carries, sequences, constants = node.op.split(operands[1:])
                    step = [*carries, *(np.asarray(x[-node.op.reverse]) for x in sequences), *constants]
                    return self.first(node.op.body, step, backend) or node
                return node
        return None
