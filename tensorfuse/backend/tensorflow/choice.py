"""Choose, for each region and set of shapes, between the plain graph and XLA.

New shapes start on one plain graph that takes any. Once they have used enough time to repay a compile, XLA gets a few
of the real calls, and the faster of the two stays. No call is ever run twice, so no update is either.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import tensorflow as tf

from tensorfuse.backend.by_shapes import ByShapes, Key
from tensorfuse.backend.contract import Backend, Form, Kernel, Region
from tensorfuse.backend.race import Race
from tensorfuse.backend.source import Source
from tensorfuse.backend.tensorflow import kernels
from tensorfuse.backend.tensorflow.lowering import quirks, supports
from tensorfuse.backend.tensorflow.runtime import Runtime
from tensorfuse.backend.tracing import ShapeCount, specialised_region
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.plan.quirks import mend
from tensorfuse.plan.rounding import rounds_inexact_values

PATIENCE = 0.05  # seconds on one set of shapes before a region's first compile
HOT_CALLS = 2  # and this many calls
TRIALS = 5  # timed calls for each of the two
#: TensorFlow frees XLA's code only with a session, and a region with variables runs outside any. So the process makes
#: no more than this many such compiles of its own accord.
MOST_KEPT = 128
_kept = itertools.count()
_REFUSALS = tuple(
    getattr(tf.errors, f"{kind}Error") for kind in ("InvalidArgument", "Unimplemented", "Internal", "NotFound")
)


def _may_gain(region: Region) -> bool:
    """XLA has something to offer where it can compile a loop or fuse a chain, unless that could change a whole step."""
    if rounds_inexact_values(region.graph):
        return False
    nodes = region.graph.all_nodes()
    return any(node.op.name == "loop" for node in nodes) or sum(isinstance(node.op, Elemwise) for node in nodes) > 2


class _Target(Backend):
    """What a region is specialised for."""

    def __init__(self, runtime: Runtime, xla: bool) -> None:
        super().__init__("cpu" if runtime.on_cpu else "cuda")
        self.xla, self.quirks = xla, quirks(xla, runtime.on_cpu)

    def supports(self, node: Apply) -> bool:
        return supports(node, self.xla)


class Choice(ByShapes):
    def __init__(self, runtime: Runtime, region: Region, policy: str) -> None:
        super().__init__(region)
        self.runtime, self.policy = runtime, policy
        self.tries_xla = self.policy == "always" or self.policy == "auto" and _may_gain(region)
        self.patience = PATIENCE
        self.on_xla: dict[Key, None] = {}
        self.refusal, self.shapes = "", ShapeCount()
        self._plain: Kernel | None = None

    def shape_of(self, name: str, x: Variable, form: Form) -> str:
        return f"tuple({name}.shape.as_list())" if form is Form.ENGINE else super().shape_of(name, x, form)

    def operand(self, code: Source, name: str, x: Variable, form: Form) -> str:
        return name  # the plain graph takes the sizes too

    def describe(self) -> str:
        if self.refusal:
            return f"a plain TensorFlow graph, since XLA refused it: {self.refusal}"
        if self.policy == "always":
            return "XLA, compiled for each set of shapes"
        if self.on_xla:
            return f"XLA for {len(self.on_xla)} set(s) of shapes, a plain TensorFlow graph for others"
        return "a plain TensorFlow graph" + (", unless XLA proves faster" if self.tries_xla else "")

    def make(self, key: Key) -> Kernel:
        # The kernels that refer back do so weakly, so that a dropped function is freed at once.
        return _Contest(weakref.proxy(self), key).call if self.tries_xla else self.plain(key)

    def evict(self) -> None:
        oldest = next((old for old in self.kernels if old not in self.on_xla), next(iter(self.kernels)))
        del self.kernels[oldest]
        self.on_xla.pop(oldest, None)

    def plain(self, key: Key) -> Kernel:
        """Several of TensorFlow's kernels refuse empty arrays, and a specialised graph has none."""
        with self.lock:
            if any(isinstance(shape, tuple) and 0 in shape for shape in key):
                return self.specialised(key, False)
            if self._plain is None:
                graph = mend(self.region.graph, quirks(False, self.runtime.on_cpu))
                self._plain = kernels.build(self.runtime, replace(self.region, graph=graph))
            return _with_fallback(self._plain, partial(Choice.specialised, weakref.proxy(self), key, False))

    def specialised(self, key: Key, xla: bool) -> Kernel:
        region, shapes = specialised_region(_Target(self.runtime, xla), self.region, key)
        for node in region.graph.all_nodes():
            if not supports(node, xla):
                raise NotImplementedError(f"it has no kernel for {node.op}")
        kernel = kernels.build(self.runtime, region, shapes, xla)
        kept = [i for i, form in enumerate(self.region.forms) if form is not Form.SIZE]
        return lambda *arguments: kernel(*[arguments[i] for i in kept])

    def settle(self, key: Key, kernel: Kernel, xla: bool) -> None:
        with self.lock:
            if key in self.kernels:
                self.kernels[key] = kernel
                if xla:
                    self.on_xla[key] = None


def _with_fallback(first: Kernel, make_second: Callable[[], Kernel]) -> Kernel:
    second: list[Kernel] = []

    def call(*arguments: Any) -> Sequence[Any]:
        if not second:
            try:
                return first(*arguments)
            except tf.errors.InvalidArgumentError:  # writes come last, so none has been made
                second.append(make_second())
        return second[0](*arguments)

    return call


class _Contest:
    """The calls with one set of shapes, until it is known what is best for them."""

    def __init__(self, choice: Choice, key: Key) -> None:
        self.choice, self.key = choice, key
        self.plain: Any = None if choice.policy == "always" else choice.plain(key)
        self.xla: Any = None
        self.calls, self.spent = 0, 0.0
        self.race = Race(TRIALS)

    def call(self, *arguments: Any) -> Sequence[Any]:
        choice = self.choice
        if self.xla is None and (self.plain is None or self.calls > HOT_CALLS and self.spent >= choice.patience):
            with choice.lock:
                if self.xla is None and (results := self._compile(arguments)) is not None:
                    return results
        if self.plain is None:
            return self.xla(*arguments)
        turn = 0 if self.xla is None else self.race.turn
        start = perf_counter()
        results = (self.xla if turn else self.plain)(*arguments)
        self._record(turn, perf_counter() - start)
        return results

    def _compile(self, arguments: Sequence[Any]) -> Sequence[Any] | None:
        """The results of XLA's first call, which compiles; None if it cannot, and then nothing has run."""
        choice, start = self.choice, perf_counter()
        if choice.policy == "always":
            choice.shapes.count("tensorflow")
        elif not kernels.needs_only_arrays(choice.region, choice.runtime) and next(_kept) >= MOST_KEPT:
            choice.tries_xla = False
        if choice.tries_xla:
            try:
                xla = choice.specialised(self.key, True)
                results = xla(*arguments)
            except (NotImplementedError, ValueError, *_REFUSALS) as error:
                raise_if_from_handler(error)
                choice.tries_xla, choice.refusal = False, getattr(error, "message", str(error)).strip().split("\n")[0]
            else:
                self.xla, choice.patience = xla, max(choice.patience, perf_counter() - start)
                if self.plain is None:
                    choice.settle(self.key, xla, True)
                return results
        self.plain = self.plain or choice.plain(self.key)
        choice.settle(self.key, self.plain, False)
        return None

    def _record(self, turn: int, seconds: float) -> None:
        if self.xla is None:
            self.spent += seconds if self.calls else 0  # the first call sets the graph up
            self.calls += 1
            return
        self.race.record(turn, seconds)
        if self.race.is_over:
            plain, xla = self.race.best
            self.choice.settle(self.key, self.xla if xla < plain else self.plain, xla < plain)
            if xla >= plain:
                self.choice.patience *= 4
