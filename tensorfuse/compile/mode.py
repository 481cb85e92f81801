"""Theano's modes. Linkers and optimisers cannot change a result here; the debugging modes watch every node."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.compile.profiling import ProfileStats
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.evaluate import describe, evaluate, observing, replaying
from tensorfuse.plan.build import Task
from tensorfuse.plan.stabilise import stabilise_graph

__all__ = [
    "FAST_COMPILE",
    "FAST_RUN",
    "DebugMode",
    "Mode",
    "MonitorMode",
    "NanGuardMode",
    "get_default_mode",
    "get_mode",
]


class Mode:
    #: If set, it is shown each node, its operands and its results before the engine runs a call.
    observe: Any = None

    def __init__(self, linker: Any = None, optimizer: Any = "default") -> None:
        self.linker, self.optimizer = linker, optimizer

    def including(self, *tags: str) -> Mode:
        return self

    excluding = requiring = register = including

    def clone(self, link_kwargs: Any = None, optimizer: Any = "", **options: Any) -> Mode:
        return self

    def watcher(self, task: Task, storages: Sequence[Storage]) -> Callable[..., None] | None:
        """What to call with a call's arguments before it runs. It goes through the graph on the host."""
        if self.observe is None:
            return None
        graph = stabilise_graph(task.graph, task.as_written)

        def watch(*arguments: Any) -> None:
            token = replaying.set(True)
            try:
                with observing(self.observe):
                    evaluate(graph, [*arguments, *(storage.read(None) for storage in storages)])
            finally:
                replaying.reset(token)

        return watch


class ProfileMode(Mode):
    """Theano's way to profile until 0.8: one ``ProfileStats`` for all the functions that have this mode."""

    def __init__(self, linker: Any = None, optimizer: Any = "default") -> None:
        super().__init__(linker, optimizer)
        self.profile = ProfileStats(atexit_print=False)

    def print_summary(self, **limits: int) -> None:
        self.profile.summary(sys.stdout, **limits)


class Linker:
    """A choice of how Theano ran a graph, which here is the backend's. It can only be given to a ``Mode``."""

    def __init__(self, *args: object, **options: object) -> None:
        pass


class NanGuardMode(Mode):
    """Raise AssertionError, before anything is updated, at the first NaN, infinity or magnitude above 1e10."""

    def __init__(
        self,
        nan_is_error: bool | None = None,
        inf_is_error: bool | None = None,
        big_is_error: bool | None = None,
        optimizer: Any = "default",
        linker: Any = None,
    ) -> None:
        super().__init__(linker, optimizer)
        given = {"nan_is_error": nan_is_error, "inf_is_error": inf_is_error, "big_is_error": big_is_error}
        self.nan, self.inf, self.big = (getattr(config.NanGuardMode, k) if v is None else v for k, v in given.items())

    def observe(self, node: Apply, operands: list[Any], results: list[Any]) -> None:
        for x, value in zip((*node.inputs, *node.outputs), (*operands, *results), strict=True):
            if not isinstance(value, np.ndarray) or value.dtype.kind not in "fc" or hasattr(x, "data"):
                continue
            tests = {"NaN": self.nan and np.isnan(value).any(), "Inf": self.inf and np.isinf(value).any()}
            tests["Big value"] = self.big and (np.abs(value) > 1e10).any()
            if found := [name for name, hit in tests.items() if hit]:
                role = "the result" if x.owner is node else f"the operand {describe(x)}"
                where = ', built at File "{}", line {}'.format(*node.origin) if node.origin else ""
                message = f"{found[0]} detected in {role} of {describe(node.outputs[0])}{where}"
                if config.NanGuardMode.action != "warn":
                    raise AssertionError(message)
                warnings.warn(message, stacklevel=2)


class MonitorMode(Mode):
    """Call ``pre_func(i, node, fn)`` and ``post_func`` for each node; ``fn.inputs`` and ``fn.outputs`` hold cells."""

    def __init__(self, pre_func: Any = None, post_func: Any = None, optimizer: Any = "default", linker: Any = None):
        super().__init__(linker, optimizer)
        self.pre_func, self.post_func, self._count = pre_func, post_func, 0

    def observe(self, node: Apply, operands: list[Any], results: list[Any]) -> None:
        inputs = [[value] for value in operands]
        if self.pre_func:
            self.pre_func(self._count, node, SimpleNamespace(inputs=inputs, outputs=[[None] for _ in results]))
        if self.post_func:
            self.post_func(self._count, node, SimpleNamespace(inputs=inputs, outputs=[[value] for value in results]))
        self._count += 1


class DebugMode(NanGuardMode):
    """Of Theano's checks, the one that concerns a user's graph: with ``check_isfinite``, no NaN or infinity."""

    def __init__(self, optimizer: Any = "fast_run", check_isfinite: bool | None = None, **checks: Any) -> None:
        finite = check_isfinite is not False
        super().__init__(finite, finite, False, optimizer)


FAST_RUN, FAST_COMPILE = Mode("cvm", "fast_run"), Mode("py", "fast_compile")
_BY_NAME: dict[str, Callable[[], Mode]] = {
    "DebugMode": DebugMode,
    "DEBUG_MODE": DebugMode,
    "NanGuardMode": NanGuardMode,
}
_BY_NAME |= {"Mode": lambda: FAST_RUN, "FAST_RUN": lambda: FAST_RUN, "FAST_COMPILE": lambda: FAST_COMPILE}
_BY_NAME |= {"ProfileMode": ProfileMode, "PROFILE_MODE": ProfileMode}


def get_mode(mode: Any) -> Mode:
    mode = config.mode if mode is None else mode
    if isinstance(mode, Mode):
        return mode
    if not isinstance(mode, str) or mode not in _BY_NAME:
        raise ValueError(
            f"Unknown mode {mode!r}. Use a Mode or one of: {', '.join(_BY_NAME)}. To choose an engine, pass backend=."
        )
    return _BY_NAME[mode]()


def get_default_mode() -> Mode:
    return get_mode(None)
