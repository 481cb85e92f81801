"""``compare``: run a function on every backend, and find where their numbers part."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.backend.registry import available_backends
from tensorfuse.backend.session import Session
from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.ops.evaluate import describe, evaluate, observing, replaying
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.build import Task
from tensorfuse.plan.stabilise import stabilise_graph
from tensorfuse.runtime.program import Rehearsal

__all__ = ["Comparison", "Verdict", "compare"]

_RTOL = {2: 1e-2, 4: 1e-4, 8: 1e-9}  # by a float's bytes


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
    f: Function,
    *args: Any,
    backends: Iterable[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> Comparison:
    """Run ``f`` on every installed backend and check its results and updates against NumPy's. No state changes.

    By default ``rtol`` suits the narrowest float in the graph, and ``atol`` is ``rtol`` times an array's largest value.
    """
    if not isinstance(f, Function):
        raise TypeError(f"compare takes a compiled function, then its arguments; got {f!r}.")
    arguments = f._converted(args, kwargs)
    with f._group.held():
        storages = [storage.twin() for storage in f._storages]
    dtypes = {np.dtype(x.dtype) for node in f._task.graph.all_nodes() for x in node.outputs if is_tensor(x) and x.ndim}
    sizes = [np.finfo(dtype).bits // 8 for dtype in dtypes if dtype.kind in "fc"]
    judge = _Judge(_RTOL[min(sizes, default=8)] if rtol is None else rtol, atol)
    expected = _outcome(f._task, storages, "numpy", arguments)
    verdicts = Comparison()
    for name in map(config.backend_name, available_backends() if backends is None else backends):
        try:
            got = expected if name == "numpy" else _outcome(f._task, storages, name, arguments)
            difference = max(map(_difference, got, expected), default=0.0)
            if all(map(judge.close, got, expected)):
                verdicts[name] = Verdict(True, difference)
            else:
                values = [*arguments, *(storage.get() for storage in storages)]
                verdicts[name] = Verdict(False, difference, judge.first(stabilise_graph(f._task.graph), values, name))
        except Exception as error:
            verdicts[name] = Verdict(False, error=f"{type(error).__name__}: {error}")
    return verdicts


def _outcome(task: Task, storages: Sequence[Storage], backend: str, arguments: Sequence[Any]) -> list[Any]:
    session = Session(backend, "cpu" if backend == "numpy" else None)
    try:
        with Rehearsal(task, storages, session.engine) as rehearsal:
            return rehearsal.outcome(arguments)
    finally:
        session.close()


def _difference(a: Any, b: Any) -> float:
    if not isinstance(b, np.ndarray):
        return 0.0
    if a.shape != b.shape:
        return np.inf
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(np.abs(a.astype("complex128") - b), nan=np.inf, posinf=np.inf)
    return float(np.where((a == b) | (a != a) & (b != b), 0, gap).max(initial=0))


@dataclass
class _Judge:
    rtol: float
    atol: float | None

    def close(self, a: Any, b: Any) -> bool:
        if not isinstance(b, np.ndarray):
            return True
        if a.shape != b.shape or b.dtype.kind not in "fc":
            return np.array_equal(a, b)
        atol = self.rtol * float(np.abs(b[np.isfinite(b)]).max(initial=0)) if self.atol is None else self.atol
        return bool(np.allclose(a, b, self.rtol, atol, equal_nan=True))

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
        got = iter(_outcome(Task(Graph(graph.inputs, outputs), len(values), ()), [], backend, values))
        for node, (operands, results) in seen.items():
            if not all([self.close(next(got), result) for result in results]):
                if isinstance(node.op, Loop) and operands[0] > 0:
                    carries, sequences, constants = node.op.split(operands[1:])
                    step = [*carries, *(np.asarray(x[-node.op.reverse]) for x in sequences), *constants]
                    return self.first(node.op.body, step, backend) or node
                return node
        return None
