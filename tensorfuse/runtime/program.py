"""A task compiled for one backend, and what happens when a call to it fails."""

from __future__ import annotations

import timeit
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorfuse.backend.contract import Backend, Natives, timing
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.evaluate import CheckFailed, evaluate, is_annotated, replaying
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.build import Task, make_plan, rewriting
from tensorfuse.plan.loops.prune import prune
from tensorfuse.plan.no_steps import with_loops_in_branches
from tensorfuse.plan.simplify import Target
from tensorfuse.plan.stabilise import stabilise_graph
from tensorfuse.runtime import driver
from tensorfuse.runtime.agreement import Reference, shaken

_NOT_OURS = (MemoryError, OSError)  # running the call again would not explain these


class Program:
    """``run(*arguments)`` returns the results and commits the updates. If it raises, ``recover`` takes over.

    If the task has updates, the caller holds the storages' lock.
    """

    run: Callable[..., list[Any]]

    def __init__(
        self, task: Task, storages: Sequence[Storage], backend: Backend, natives: Natives, speculate: bool = True
    ) -> None:
        self.task, self.storages, self.backend = task, storages, backend
        self.natives, self.speculate = natives, speculate
        self.report = driver.Report()
        self._careful: Program | None = None
        on_host = [x for i, x in enumerate(task.graph.inputs[: task.n_arguments]) if i not in natives.arguments]
        with rewriting():
            fixed_sizes = not (backend.eager or backend.checks_first)
            target = Target(backend.supports, True, on_host, backend.sums_pairwise, backend.splits_complex, fixed_sizes)
            self.plan = make_plan(task, target, speculate, backend.eager)
            self.run = driver.build(self.plan, storages, backend, self.report, natives)

    def recover(self, error: Exception, arguments: Sequence[Any]) -> list[Any]:
        """Finish a call that broke an assumption about shapes, or raise its error in the user's terms."""
        raise_if_from_handler(error)
        if not (checked := isinstance(error, CheckFailed)):
            self._diagnose(error, arguments)
        if self.speculate and (checked or self._assumed_wrongly(arguments)):
            careful = self._careful = self._careful or Program(
                self.task, self.storages, self.backend, self.natives, False
            )
            try:
                results = careful.run(*arguments)
            except Exception as second:
                raise_if_from_handler(second)
                error = second
            else:
                self.run, self.plan, self.report, self.speculate = careful.run, careful.plan, careful.report, False
                return results
        if checked:
            self._diagnose(error, arguments)
        if isinstance(error, CheckFailed):
            with suppress(CheckFailed):
                return self._for_no_steps.run(*arguments)
            raise ValueError(f"A check on shapes or values failed on the {self.backend.name} backend.") from None
        raise error

    @cached_property
    def _meaning(self) -> Graph:
        """The user's graph, with only those rewrites that decide whether a call fails."""
        with rewriting():
            return prune(stabilise_graph(self.task.graph, self.task.as_written))

    @cached_property
    def _for_no_steps(self) -> Program:
        with rewriting():
            graph = with_loops_in_branches(self._meaning)
        return Program(replace(self.task, graph=graph), self.storages, self.backend, self.natives, False)

    def _assumed_wrongly(self, arguments: Sequence[Any]) -> bool:
        """Where a size is known late, an engine may trip before the check does."""
        try:
            self._interpret(self.plan.graph, arguments)
        except (CheckFailed, IndexError, ValueError, np.linalg.LinAlgError) as error:
            raise_if_from_handler(error)
            return True
        return False

    def _diagnose(self, error: Exception, arguments: Sequence[Any]) -> None:
        """Raise the error in the user's terms, unless the interpreter finds nothing wrong with the call."""
        if is_annotated(error) or isinstance(error, _NOT_OURS):
            raise error from None
        try:
            self._interpret(self._meaning, arguments)
        except Exception as explained:
            raise_if_from_handler(explained)
            raise explained.with_traceback(None) from None

    def _interpret(self, graph: Graph, arguments: Sequence[Any]) -> None:
        arguments = [self.backend.download(x) if i in self.natives.arguments else x for i, x in enumerate(arguments)]
        token = replaying.set(True)
        try:
            evaluate(graph, [*arguments, *map(_current, self.storages)])
        finally:
            replaying.reset(token)

    @property
    def host_nodes(self) -> list[Apply]:
        """The nodes that run through NumPy because the engine has no kernel for them."""
        return self.report.host_nodes

    def explain(self, ir: bool = False, timed_on: Sequence[Any] | None = None) -> str:
        """``timed_on`` are arguments with which to rehearse a call, for its time and those of its parts."""
        if timed_on is not None:
            with Rehearsal(self.task, self.storages, self.backend) as rehearsal:
                return rehearsal.timed(ir, timed_on)
        report = self.report
        lines = [f"backend: {self.backend.name} on {self.backend.device}"]
        for number, (region, kernel) in enumerate(report.kernels, 1):
            counts = Counter(node.op.name for node in region.graph.all_nodes())
            how = self.backend.describe(kernel)
            lines.append(f"region {number}: {counts.total()} nodes" + (f", {how}" if how else ""))
            lines.append("  " + ", ".join(f"{name} x{count}" for name, count in counts.most_common()))
            if region.writes:
                lines.append(f"  may update {len(region.writes)} arrays in place")
            lines += [f"  {line}" for line in self.backend.details(kernel, report.shapes.get(region), ir)]
        lines.append(f"shape and index arithmetic in Python: {report.scalar_steps} steps")
        lines += [f"driven step by step from Python: {_where(node)}" for node in report.driven]
        lines += [f"host node: {_where(node)}" for node in report.host_nodes] or ["host nodes: none"]
        return "\n".join(lines)


def _current(storage: Storage) -> object:
    with storage.group.held():
        return storage.read(None)


def _where(node: Apply) -> str:
    return f"{node.op}" + (f" ({node.origin[0]}:{node.origin[1]})" if node.origin else "")


class Rehearsal:
    """Runs a task with no effect: it updates copies of the shared variables, and prints nothing."""

    def __init__(self, task: Task, storages: Sequence[Storage], backend: Backend) -> None:
        self.task, self.backend = task, backend
        self.storages = [item.twin() if i in task.updated else item for i, item in enumerate(storages)]
        self._visiting = [item for item in self.storages if backend.place not in item.copies]
        self.program = backend.program(task, self.storages)

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        token = replaying.set(True)
        try:
            return self.program.run(*arguments)
        except Exception as error:
            return self.program.recover(error, arguments)
        finally:
            replaying.reset(token)

    def timed(self, ir: bool, arguments: Sequence[Any]) -> str:
        """``explain``, with times. The parts are timed in a program of their own, as that is slower."""
        self.call(arguments)
        seconds = min(timeit.repeat(lambda: self.call(arguments), number=1, repeat=3))
        self.program, token = self.backend.program(self.task, self.storages), timing.set(True)
        try:
            self.call(arguments)
        finally:
            timing.reset(token)
        return f"{self.program.explain(ir)}\na call takes {seconds * 1e6:.1f} us"

    def outcome(self, arguments: Sequence[Any]) -> list[Any]:
        """The results, then the updated values."""
        return self.call(arguments) + [self.storages[i].get() for i in self.task.updated]

    def __enter__(self) -> Rehearsal:
        return self

    def __exit__(self, *error: Any) -> None:
        for item in self._visiting if self.backend.place is not None else ():
            item.evict(self.backend)


def reference(
    task: Task,
    storages: Sequence[Storage],
    numpy: Backend,
    arguments: Sequence[Any],
    rtol: float | None = None,
    atol: float | None = None,
) -> Reference:
    """What other engines' ``Rehearsal.outcome`` is held against."""

    def outcome(states: Sequence[Storage], values: Sequence[Any]) -> list[Any]:
        with Rehearsal(task, states, numpy) as rehearsal:
            return rehearsal.outcome(values)

    def rerun(seed: int) -> list[Any]:
        generator, twins = np.random.default_rng(seed), [storage.twin() for storage in storages]
        for twin in twins:
            twin.copies = {None: shaken(twin.read(None), generator)}
        return outcome(twins, [shaken(x, generator) for x in arguments])

    before = [storages[i].get() for i in task.updated]
    dtypes = {x.dtype for node in task.graph.all_nodes() for x in node.outputs if is_tensor(x) and x.ndim}
    return Reference(outcome(storages, arguments), [None] * task.n_results + before, rerun, dtypes, rtol, atol)
