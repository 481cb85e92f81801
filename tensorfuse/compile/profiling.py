"""``profile=True``: where a function's time goes."""

from __future__ import annotations

import atexit
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, TextIO

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.evaluate import evaluate, observing, replaying
from tensorfuse.plan.build import Plan

__all__ = ["ProfileStats"]


class ProfileStats:
    """Calls are timed as they run. An engine fuses nodes, so each node is timed apart, once, through NumPy."""

    def __init__(self, atexit_print: bool = True, flag_time_thunks: Any = None, message: str | None = None) -> None:
        self.message = message
        self.fct_callcount = 0
        self.fct_call_time = self.compile_time = 0.0
        self.apply_time: dict[Apply, float] = Counter()  # type: ignore[assignment]
        self.explanation = ""
        if atexit_print:
            atexit.register(lambda: self.summary() if self.fct_callcount else None)

    def reset(self) -> None:
        self.fct_callcount, self.fct_call_time = 0, 0.0
        self.apply_time.clear()

    def count_call(self, start: float) -> None:
        self.fct_call_time += time.perf_counter() - start
        self.fct_callcount += 1

    def sample(self, plan: Plan, storages: Sequence[Storage], *arguments: Any) -> None:
        """Time the plan's nodes on these arguments, if that has not been done."""
        if self.apply_time:
            return
        last = time.perf_counter()

        def note(node: Apply, operands: list[Any], results: list[Any]) -> None:
            nonlocal last
            self.apply_time[node] += time.perf_counter() - last
            last = time.perf_counter()

        token = replaying.set(True)
        try:
            with observing(note):
                evaluate(plan.graph, [*arguments, *(storage.read(None) for storage in storages)])
        except Exception as error:
            raise_if_from_handler(error)
            self.apply_time.clear()  # the call itself says what is wrong, or replans
        finally:
            replaying.reset(token)

    def op_time(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for node, seconds in self.apply_time.items():
            name = getattr(node.op, "name", None) or type(node.op).__name__
            totals[name] = totals.get(name, 0.0) + seconds
        return totals

    def summary(self, file: TextIO | None = None, n_ops_to_print: int = 20, n_apply_to_print: int = 20) -> None:
        total = sum(self.apply_time.values()) or 1.0
        lines = ["Function profiling", "==================", f"  Message: {self.message}"]
        lines += [f"  Time in {self.fct_callcount} calls to Function.__call__: {self.fct_call_time:.6f}s"]
        lines += [f"  Total compile time: {self.compile_time:.6f}s", self.explanation]
        lines += ["", "Ops (shares of one call, run node by node through NumPy)"]
        for name, seconds in Counter(self.op_time()).most_common(n_ops_to_print):
            lines.append(f"  {seconds / total:6.1%}  {seconds:.6f}s  {name}")
        lines += ["", "Nodes"]
        for node, seconds in Counter(self.apply_time).most_common(n_apply_to_print):
            where = "  ({}:{})".format(*node.origin) if node.origin else ""
            lines.append(f"  {seconds / total:6.1%}  {seconds:.6f}s  {node.op}{where}")
        print("\n".join(lines), file=file or sys.stderr)

    print_summary = summary
