"""Replicas as Ray's actors, which add up their gradients among themselves.

The driver keeps a snapshot of their state and the steps taken since. After any failure, workers load the one and take
the others again. So nothing is lost even if all of them die, and no worker has to undo anything.
"""

from __future__ import annotations

import copy
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from tensorfuse.backend.registry import install_hint
from tensorfuse.model.replica import Replica, Values

#: Ray's errors for a worker or an answer that is gone. Which of them exist depends on its version.
_LOSSES = """
    RayActorError ActorUnschedulableError ObjectLostError OutOfMemoryError NodeDiedError LocalRayletDiedError
    WorkerCrashedError GetTimeoutError
""".split()
#: A snapshot is taken once the steps since the last have taken so many times as long as it did, or hold so many bytes.
_STEPS_PER_SNAPSHOT, _MOST_LOGGED = 50, 2**28
#: Seconds for workers to import PyTorch and find each other, however short a step's timeout is.
_MEETING = 300
_PIECE, _MOST_PIECES = 96_000, 10
_RESTARTED = "Ray has restarted a worker."


class Step(NamedTuple):
    """The variables that were set before it; and a pickle of each worker's shard, with its share of the batch."""

    changes: Values
    shards: Sequence[bytes]
    shares: Sequence[float]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.shards)) + sum(getattr(value, "nbytes", 0) for value in self.changes.values())


def _pieces(shard: bytes) -> list[bytes]:
    """An argument above 100 kB goes through Ray's object store, which for a small shard costs more than sending it."""
    size = _PIECE if len(shard) <= _MOST_PIECES * _PIECE else len(shard)
    return [shard[start : start + size] for start in range(0, len(shard), size)]


class GroupError(Exception):
    """Another worker is gone, or this one has been started again by Ray."""


class Worker:
    _group: str | None = None

    def build(self, recipe: bytes, rank: int, backends: Sequence[str]) -> None:
        # Replicas stay alike only if each does the same arithmetic.
        self._replica = Replica(recipe, rank, backends[rank], backends[0] if len(set(backends)) == 1 else "numpy")
        self._rank, self._count = rank, len(backends)

    def join(self, group: str) -> None:
        if not hasattr(self, "_replica"):
            raise GroupError(_RESTARTED)
        if self._count > 1:
            from ray.util import collective

            _together(collective.init_collective_group, self._count, self._rank, "gloo", group, 1000 * _MEETING)
        self._group = group

    def load(self, values: Values, random: Any) -> Any:
        """Gives the state of its draws, which is its own if ``random`` is None."""
        self._loaded().set(values)
        if random is not None:
            self._replica.model.random = random
        return self._replica.model.random

    def _loaded(self) -> Replica:
        if self._group is None:
            raise GroupError(_RESTARTED)
        return self._replica

    def step(self, changes: Values, share: float, *pieces: bytes) -> float:
        replica = self._loaded()
        if changes:
            replica.set(changes)
        try:
            loss = replica.contribute(b"".join(pieces), share)
        except Exception:
            replica.failures[...] = 1
            self._add_up()  # or the others would wait for ever
            raise
        self._add_up()
        if not replica.failures.any():
            replica.update()
        return loss

    def _add_up(self) -> None:
        if self._count > 1:
            from ray.util import collective

            for buffer in self._replica.buffers:
                _together(collective.allreduce, buffer, self._group)

    def get(self, positions: Iterable[int]) -> tuple[Values, Any]:
        replica = self._loaded()
        return replica.get(positions), replica.model.random


def _together(function: Callable[..., object], *args: object) -> None:
    try:
        function(*args)
    except (RuntimeError, TimeoutError) as error:
        raise GroupError(str(error)) from None


class Team:
    """``values`` has every variable at the first snapshot. A step changes those that are ``trained``."""

    def __init__(
        self, recipe: bytes, backends: Sequence[str], options: dict[str, Any], values: Values, trained: Sequence[int]
    ) -> None:
        self._ray = running_ray()
        if len(backends) > 1 and find_spec("torch") is None:
            raise ImportError(f"Ray's collective on Gloo needs PyTorch, whatever the backend. {install_hint('ray')}")
        self._recipe, self._backends, self._options, self._trained = recipe, backends, options, trained
        self._values, self._random, self._log = dict(values), [None] * len(backends), list[Step]()
        self._stepping = self._snapshot_time = 0.0
        self.restarts = 0
        self.workers: list[Any] = []
        self._start()

    def _start(self) -> None:
        self.stop()
        actor = self._ray.remote(Worker).options(**self._options)
        self.workers, self._have_met = [actor.remote() for _ in self._backends], False

    def _meet(self, timeout: float | None) -> None:
        ray, group = self._ray, f"tensorfuse-{uuid.uuid4().hex}"
        recipe = ray.put(self._recipe)
        ray.get([x.build.remote(recipe, rank, self._backends) for rank, x in enumerate(self.workers)], timeout=timeout)
        ray.get([worker.join.remote(group) for worker in self.workers], timeout=_MEETING)
        self._have_met = True

    def stop(self) -> None:
        workers, self.workers, self._is_current = self.workers, [], False
        for worker in workers if self._ray.is_initialized() else ():
            self._ray.kill(worker)

    def step(self, step: Step, timeout: float | None, max_restarts: int) -> float:
        """The loss. If it raises, the step has not been taken."""
        attempt = 0
        while True:
            try:
                return self._step(step, timeout)
            except BaseException as error:
                if self._is_models(error):
                    raise
                self._start()  # the others may be waiting for one that is gone, or that was never asked
                if not isinstance(error, self._losses()):
                    raise
                if attempt >= max_restarts:
                    raise RuntimeError(
                        f"A worker died or gave no answer in {timeout} s, {attempt + 1} times in one step: {error} "
                        f"Check that the cluster has room for {len(self.workers)} workers, or raise timeout."
                    ) from None
                self.restarts, attempt = self.restarts + 1, attempt + 1

    def _losses(self) -> tuple[type[BaseException], ...]:
        errors = self._ray.exceptions
        return GroupError, *(getattr(errors, name) for name in _LOSSES if hasattr(errors, name))

    def _is_models(self, error: BaseException) -> bool:
        """Ray gives the model's own error that error's class too."""
        return hasattr(error, "traceback_str") and not isinstance(error, GroupError)

    def _step(self, step: Step, timeout: float | None) -> float:
        if not self._is_current:
            self._restore(timeout)
        is_due = self._stepping > _STEPS_PER_SNAPSHOT * self._snapshot_time
        if self._log and (is_due or sum(x.nbytes for x in self._log) > _MOST_LOGGED):
            self._snapshot(timeout)
        began, self._is_current = time.perf_counter(), False
        loss = self._take(step, timeout)
        self._log.append(step)
        self._is_current, self._stepping = True, self._stepping + time.perf_counter() - began
        return loss

    def _take(self, step: Step, timeout: float | None) -> float:
        changes = self._ray.put(step.changes) if step.changes else None
        parts = zip(self.workers, step.shards, step.shares, strict=True)
        asked = [worker.step.remote(changes, share, *_pieces(shard)) for worker, shard, share in parts]
        return sum(self._ray.get(asked, timeout=timeout))

    def _restore(self, timeout: float | None) -> None:
        if not self._have_met:
            self._meet(timeout)
        values, pairs = self._ray.put(self._values), zip(self.workers, self._random, strict=True)
        loading = [worker.load.remote(values, random) for worker, random in pairs]
        self._random = copy.deepcopy(self._ray.get(loading, timeout=timeout))
        for step in self._log:
            self._take(step, timeout)
        self._is_current = True

    def _snapshot(self, timeout: float | None) -> None:
        began = time.perf_counter()
        asked = [worker.get.remote(() if rank else self._trained) for rank, worker in enumerate(self.workers)]
        answers = copy.deepcopy(self._ray.get(asked, timeout=timeout))  # out of Ray's memory
        self._keep(answers[0][0], [random for _, random in answers])
        self._snapshot_time = time.perf_counter() - began

    def _keep(self, trained: Values, random: list[Any]) -> None:
        values = self._values | {i: value for step in self._log for i, value in step.changes.items()} | dict(trained)
        self._values, self._random, self._log, self._stepping = values, random, [], 0.0

    def value(self, position: int, timeout: float | None) -> Any:
        """Of a variable now. If the workers cannot say, the steps since the snapshot are taken here."""
        if self._log and self._is_current and self._ray.is_initialized():
            try:
                self._snapshot(timeout)
            except self._losses():
                pass  # the next step meets it too, and replaces them
        if self._log:
            self._replay_here()
        return copy.deepcopy(self._values[position])

    def _replay_here(self) -> None:
        replicas = [Replica(self._recipe, rank, "numpy", "numpy") for rank in range(len(self._backends))]
        for replica, random in zip(replicas, self._random, strict=True):
            replica.set(self._values)
            replica.model.random = random
        for step in self._log:
            for replica, shard, share in zip(replicas, step.shards, step.shares, strict=True):
                replica.set(step.changes)
                replica.contribute(shard, share)
            for buffers in zip(*(replica.buffers for replica in replicas), strict=True):
                total = sum(buffers)
                for buffer in buffers:
                    buffer[...] = total
            for replica in replicas:
                replica.update()
        self._is_current = False
        self._keep(replicas[0].get(self._trained), [replica.model.random for replica in replicas])


def running_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise ImportError(f"DataParallel needs Ray. {install_hint('ray')}") from None
    if not ray.is_initialized():  # or the first remote call would start a cluster
        raise RuntimeError("Ray is not initialised. Call ray.init(...) for your cluster first; tensorfuse never does.")
    return ray
