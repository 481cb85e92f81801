"""Choose an engine for each function, as it runs.

An engine is tried once the function has run for as long as the trial is expected to take, so that trying at most
doubles the time of a short job. Functions that share variables move together, to the engine that is best for them
all, each weighted by how often it is called.
"""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING, Any

from tensorfuse.backend.by_shapes import CACHE_SIZE
from tensorfuse.backend.contract import Natives
from tensorfuse.backend.race import Race
from tensorfuse.config._backends import ROWS, Row
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.storage import Storage
from tensorfuse.ops.order import ArgSort, Sort
from tensorfuse.ops.primitive import Primitive
from tensorfuse.plan.build import Task
from tensorfuse.runtime.agreement import Reference
from tensorfuse.runtime.auto import cache
from tensorfuse.runtime.auto.trials import Trial, refused, run_trial
from tensorfuse.runtime.program import Rehearsal, reference

if TYPE_CHECKING:
    from tensorfuse.runtime.auto.engine import Engine

_TUNE_LIMIT = 60.0  # ``tune`` leaves out an engine that is expected to take longer, unless it is asked for by name
_TUNE_HORIZON = 100_000  # the calls that ``tune`` assumes will follow
_MARGIN = 0.92  # to move, an engine must be faster by more than noise


def costs(name: str) -> tuple[float, float, float]:
    return ROWS.get(name, Row(())).costs


class AutoProgram:
    """Stands where a ``Program`` does, and passes calls on to the one that is now chosen."""

    def __init__(self, auto: Engine, task: Task, storages: Sequence[Storage], natives: Natives) -> None:
        self.auto, self.task, self.storages, self.natives, self.home = auto, task, storages, natives, auto.home
        self.at_home = self.current = auto.engine(self.home).program(task, storages, natives)
        self.chosen, self.why = self.home, "it starts soonest, and the function has not run long enough to try others"
        self.trials: dict[str, Trial] = {}
        self.calls, self.spent, self.review_at = 0, 0.0, 0.0
        self.samples: dict[Any, Sequence[Any]] = {}  # the arguments of a few calls, by their shapes
        self.shapes: Counter[int] = Counter()  # the calls with each set of shapes
        #: A trace has one set of shapes, and a model's weights among its arguments. Its trials use those of a call.
        self._borrows = task.as_written and not storages
        self.remembered = False
        self._key: str | None = None
        self._moved_at = (0, 0.0)
        self._reviewing = threading.Lock()
        self._nodes = self.current.plan.graph.all_nodes()
        # On the CPU, other engines have beaten our own compiler only with their libraries' kernels.
        by_library = self.current.host_nodes or any(
            getattr(node.op, "bilinear", False) or isinstance(node.op, (Sort, ArgSort)) for node in self._nodes
        )
        self._unbeatable = self.home == "llvm" and auto.device == "cpu" and not auto.asked and not by_library
        if not all(isinstance(node.op, Primitive) for node in self._nodes):
            self._settle("the graph has Python ops, which trials would run again with whatever effects they have")
        elif self._unbeatable and not storages:
            self._settle("no other engine could win")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current, name)  # plan, host_nodes

    def run(self, *arguments: Any) -> list[Any]:
        if self.spent >= self.review_at and self.calls:
            with self.storages[0].group.held() if self.storages else nullcontext():
                if self._reviewing.acquire(blocking=False):
                    try:
                        self._lend(arguments)
                        self._review(arguments)
                    finally:
                        self._lend(())
                        self._reviewing.release()
        start = perf_counter()
        results = self.current.run(*arguments)
        self.spent += perf_counter() - start
        self.calls += 1
        self._note(arguments)
        return results

    def _note(self, arguments: Sequence[Any]) -> None:
        shapes = tuple([getattr(x, "shape", None) for x in arguments])
        if (key := hash(shapes)) in self.shapes or len(self.shapes) < 10_000:
            self.shapes[key] += 1
        if len(self.samples) < 2 and shapes not in self.samples:
            kept = () if self._borrows else arguments
            self.samples[shapes] = [x.copy() if hasattr(x, "copy") else x for x in kept]

    def _lend(self, arguments: Sequence[Any]) -> None:
        if self._borrows:
            self.samples = dict.fromkeys(list(self.samples)[:1], arguments)

    def _settle(self, why: str) -> None:
        """Stay at home for good, with nothing in the way of a call."""
        self.why = why
        self.run = self.current.run  # type: ignore[method-assign]

    def recover(self, error: Exception, arguments: Sequence[Any]) -> list[Any]:
        results: list[Any] = self.current.recover(error, arguments)
        if "run" in vars(self):
            self._settle(self.why)  # the program has been planned again
        return results

    def retreat(self) -> None:
        self._abandoned, self.current, self.chosen = self.current, self.at_home, self.home
        self._settle("this process was forked, which the other engines do not survive")

    @property
    def family(self) -> list[AutoProgram]:
        if not self.storages:
            return [self]
        root = self.storages[0].group.root()
        with self.auto.lock:
            return [p for p in self.auto.programs if p.storages and p.storages[0].group.root() is root]

    def _recall(self) -> None:
        if self._key is None and self.samples:
            shapes = [storage.shape for storage in self.storages]
            self._key = cache.key(
                self.at_home.plan.graph, next(iter(self.samples)), shapes, self.auto.device, self.auto.asked
            )
            self.trials = self.trials or cache.load(self.auto.disk, self._key, self.home)
            self.remembered = bool(self.trials)

    def _trial_cost(self, name: str) -> float:
        importing, per_node, _ = costs(name)
        loaded = name in self.auto.engines or name in sys.modules and importing < _TUNE_LIMIT
        return (0 if loaded else importing) + 0.4 + per_node * len(self._nodes) + 6 * self.spent / max(self.calls, 1)

    def _untried(self) -> list[str]:
        call = self.trials[self.home].seconds if self.home in self.trials else self.spent / self.calls
        if self._unbeatable:
            return []
        floors = {name: costs(name)[2] for name in self.auto.candidates}
        return [name for name, floor in floors.items() if name not in self.trials and floor < call]

    def _review(self, arguments: Sequence[Any]) -> None:
        self._recall()
        others = [p for p in self.family if p is not self]
        leader = next((p.chosen for p in others if p.chosen != self.home), None)
        untried = self._untried()
        if self.chosen != self.home and self._slower_than_promised():
            self.trials[self.chosen] = Trial(refusal="its calls were slower than in the trial, as with ever new shapes")
            self._choose()
        elif leader is not None and leader not in self.trials:
            self._try(leader)
            self._choose()
        elif self.review_at == 0:
            if self.trials:
                self._choose()
        elif untried:
            for program in (self, *others):
                program._try(untried[0])
            self._choose()
        elif self.chosen == self.home and not others:
            return self._settle(self.why if self.trials else "no other engine could win")
        untried = self._untried()
        self.review_at = self.spent + (self._trial_cost(untried[0]) if untried else max(self.spent, 1.0))

    def _slower_than_promised(self) -> bool:
        calls, spent = self.calls - self._moved_at[0], self.spent - self._moved_at[1]
        allowance = self._trial_cost(self.chosen) + len(self.shapes) * self.trials[self.chosen].per_shape
        return spent > 2 * (allowance + calls * self.trials[self.home].seconds) + 1

    def _try(self, name: str) -> None:
        self._recall()
        if not self.samples or name in self.trials or "run" in vars(self):
            return
        samples = list(self.samples.values())
        try:
            expected = reference(self.task, self.storages, self.auto.engine("numpy"), samples[0])
        except Exception as error:
            raise_if_from_handler(error)
            self.samples.clear()  # they no longer fit the shared variables
            self.shapes.clear()
            return
        for key in {self.home: None, name: None}:
            if key not in self.trials:
                try:
                    self.trials[key] = run_trial(self.task, self.storages, self.auto.engine(key), samples, expected)
                except (ImportError, ValueError) as error:
                    self.trials[key] = refused("it cannot be used", error)
        if not self.trials[name].refusal and self.trials[name].seconds < self.trials[self.home].seconds:
            self._confirm(name, samples[:1], expected)
        self.remembered = False
        if self._key is not None:
            cache.save(self.auto.disk, self._key, self.trials)

    def _confirm(self, name: str, samples: list[Sequence[Any]], expected: Reference) -> None:
        """An engine that seems to win is timed once more, and so is home."""
        race, names = Race(2), (self.home, name)
        for who, key in enumerate(names):
            race.record(who, self.trials[key].seconds)
        while not race.is_over:
            trial = run_trial(self.task, self.storages, self.auto.engine(names[race.turn]), samples, expected)
            race.record(race.turn, float("inf") if trial.refusal else trial.seconds)
        self.trials |= {key: replace(self.trials[key], seconds=s) for key, s in zip(names, race.best, strict=True)}

    def _expected(self, name: str, horizon: int) -> float:
        """Seconds for ``horizon`` more calls, with the compiling that their shapes will need."""
        trial = self.trials.get(name)
        if trial is None or trial.refusal:
            return float("inf")
        counts = Counter(self.shapes.values())
        once, twice = counts[1], counts[2]
        # Shapes seen once tell how often a call brings a new one; with those seen twice, how many are left.
        coming = horizon * once / max(self.calls, 1)
        if len(self.shapes) <= CACHE_SIZE:
            coming = min(coming, once * (once - 1) / (2 * twice + 2))
        new_shapes = len(self.shapes) + coming
        return horizon * trial.seconds * (_MARGIN if name == self.chosen else 1) + new_shapes * trial.per_shape

    def _choose(self, horizon: int | None = None) -> None:
        family = self.family
        known = [p for p in family if p.trials]
        scale = (horizon or max(4 * self.calls, 1000 if self.remembered else 0)) / max(self.calls, 1)
        totals = {
            name: sum(p._expected(name, max(1, round(scale * max(p.calls, 1)))) for p in known)
            for name in (self.home, *self.auto.candidates)
        }
        best = min(totals, key=totals.__getitem__)
        for program in family:
            if program.trials:
                program._move(best, len(family))
            else:
                program.review_at = 0  # it follows at its next call, once its own results are seen to agree

    def _move(self, name: str, family: int) -> None:
        if name != self.chosen:
            try:
                engine = self.auto.engine(name)
                self.current = (
                    self.at_home if name == self.home else engine.program(self.task, self.storages, self.natives)
                )
            except (ImportError, ValueError) as error:
                self.trials[name] = refused("it cannot be used", error)
                return
            self.chosen, self._moved_at = name, (self.calls, self.spent)
        self.why = "it was the fastest in trials" + (", remembered in the cache" if self.remembered else "")
        if family > 1:
            self.why += f", for the {family} functions that share these variables taken together"

    def tune(self, arguments: Sequence[Any]) -> str:
        with self._reviewing:
            if all(isinstance(node.op, Primitive) for node in self._nodes):
                vars(self).pop("run", None)
                with Rehearsal(self.task, self.storages, self.auto.engine(self.home)) as rehearsal:
                    rehearsal.call(arguments)  # an error in the arguments is the caller's to see
                shapes = tuple(getattr(x, "shape", None) for x in arguments)
                earlier = {key: value for key, value in self.samples.items() if key != shapes}
                self.samples = dict([(shapes, arguments), *earlier.items()][:2])
                self._key = None
                self._recall()
                self.trials = {}
                self._try(self.home)
                for name in self._untried():
                    if name in self.auto.asked or self._trial_cost(name) < _TUNE_LIMIT:
                        for program in self.family:
                            program._try(name)
                self._choose(_TUNE_HORIZON)
                self.review_at = self.spent + _TUNE_LIMIT
                if (
                    self.chosen == self.home
                    and len(self.family) == 1
                    and (self._unbeatable or self.trials[self.home].seconds < 1e-4)
                ):
                    self._settle(self.why)
                self._lend(())
        return self.chosen

    def explain(self, ir: bool = False, timed_on: Sequence[Any] | None = None) -> str:
        self._recall()
        lines = [f"auto chose {self.chosen}: {self.why}"]
        if self.remembered and self.review_at == 0:
            lines.append("  the cache has trials from an earlier run, which decide from the next call on")
        for name, trial in self.trials.items():
            shapes = f", {trial.per_shape * 1e3:.0f} ms more for new shapes" if trial.per_shape > 1e-3 else ""
            lines.append(f"  {name}: " + (trial.refusal or f"{trial.seconds * 1e6:.1f} us a call{shapes}"))
        if untried := [name for name in self.auto.candidates if name not in self.trials]:
            lines.append(f"  not tried, as too costly so far or unable to win: {', '.join(untried)}")
        return "\n".join([*lines, self.current.explain(ir, timed_on)])
