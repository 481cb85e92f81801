"""Synchronous data-parallel training on a Ray cluster.

The driver owns all state. A worker is sent what changes with each shard, and says so if it lacks the rest. So one that
dies is replaced and asked again, and the step is applied once, when every shard is in.
"""

from __future__ import annotations

import inspect
import itertools
import pickle
import uuid
import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.backend.registry import install_hint
from tensorfuse.compile import function
from tensorfuse.gradient import grad
from tensorfuse.graph.traversal import inputs as leaves
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import SharedVariable
from tensorfuse.model.state import is_random_state
from tensorfuse.model.weights import Weights

#: Ray's errors for a worker or an answer that is gone. Which of them exist depends on its version.
_LOSSES = """
    RayActorError ActorUnschedulableError ObjectLostError OutOfMemoryError NodeDiedError LocalRayletDiedError
    WorkerCrashedError GetTimeoutError
""".split()


class _Replica:
    """The model, built once in each process, and a function for its loss and gradients."""

    def __init__(self, build: Callable[..., Any], rank: int, backend: str, floatX: str) -> None:
        with config.change_flags(floatX=floatX):
            wants_rank = "rank" in inspect.signature(build).parameters
            self.built = build(rank=rank) if wants_rank else build()
        if not isinstance(self.built, (tuple, list)) or len(self.built) not in (2, 3):
            raise TypeError(f"build must return (inputs, loss) or (inputs, loss, parameters); got {self.built!r}.")
        self.inputs, self.loss, *named = self.built
        self.parameters = list(named[0]) if named else _trainable(self.loss)
        self.gradients = function(self.inputs, [self.loss, *grad(self.loss, self.parameters)], backend=backend)
        self.states = self.gradients.get_shared()
        updated = [self.states[i] for i in self.gradients._task.updated]
        self.random = [x for x in updated if is_random_state(x)]
        self.running = [x for x in updated if not is_random_state(x)]  # such as batch normalisation's averages
        sent = {x.container for x in (*self.parameters, *updated)}
        self.fixed = [x for x in self.states if x.container not in sent]
        self.version: str | None = None  # of the values in ``fixed``

    def step(
        self, common: list[Any], random: list[Any] | None, shard: list[Any], version: str, fixed: list[Any] | None
    ) -> tuple[list[Any], list[Any]] | None:
        """None if it needs the ``fixed`` values of this version, as it does after any start."""
        if fixed is not None:
            for x, value in zip(self.fixed, fixed, strict=True):
                x.set_value(value)
            self.version = version
        if self.fixed and self.version != version:
            return None
        for x, value in zip([*self.parameters, *self.running], common, strict=True):
            x.set_value(value, borrow=True)
        for x, value in zip(self.random, random or (), strict=False):
            x.set_value(value)
        results = self.gradients(*shard)
        return results + [x.get_value() for x in self.running], [x.get_value() for x in self.random]


def _trainable(loss: Any) -> list[SharedVariable]:
    states = [x for x in leaves([loss]) if isinstance(x, SharedVariable)]
    moving = {x.container for x in states if getattr(x, "default_update", None) is not None}
    floats = [x for x in Weights(loss).variables.values() if x.dtype in FLOAT_DTYPES and x.container not in moving]
    found = grad(loss, floats, disconnected_inputs="ignore", return_disconnected="None")
    return [x for x, g in zip(floats, found, strict=True) if g is not None]


class DataParallel:
    """Trains the model that ``build()`` makes, with each batch split among workers on the Ray cluster in use.

    ``build`` returns ``(inputs, loss)`` or ``(inputs, loss, parameters)``; the loss is a mean over the batch. If it
    has an argument ``rank``, it can seed each worker's random streams apart. ``backends`` names one backend for each
    worker, or one for all ``workers``. ``optimizer(parameters, gradients)`` returns updates; by default it is SGD
    with ``learning_rate``. ``worker_options`` go to Ray's ``options``. A worker that gives no answer for
    ``timeout`` seconds (None: no limit) is replaced, like one that dies.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        workers: int | None = None,
        backends: str | Sequence[str] | None = None,
        optimizer: Callable[..., Any] | None = None,
        learning_rate: float | None = None,
        batch_axis: int = 0,
        max_restarts: int = 3,
        worker_options: dict[str, Any] | None = None,
        timeout: float | None = 600.0,
    ) -> None:
        self._ray = _running_ray()
        names = (
            [backends or config.backend] * (2 if workers is None else workers)
            if backends is None or isinstance(backends, str)
            else list(backends)
        )
        if not names or workers not in (None, len(names)):
            raise ValueError(f"Expected one backend for each of one or more workers; got {workers=} and {backends=}.")
        if (optimizer is None) == (learning_rate is None):
            raise TypeError("Pass learning_rate for plain SGD, or optimizer; one of them, not both.")
        self.backends, self.batch_axis, self.max_restarts = (
            list(map(config.backend_name, names)),
            batch_axis,
            max_restarts,
        )
        self._build, self._floatX, self._options = build, config.floatX, worker_options or {}
        self._master = master = _Replica(build, 0, "numpy", self._floatX)
        self.inputs, self.loss, self.parameters = master.inputs, master.loss, master.parameters
        self.weights = Weights(self.loss, input_variables=self.parameters)
        gradients, running = ([x.type() for x in group] for group in (self.parameters, master.running))
        if optimizer is None:
            updates = [
                (p, p - np.asarray(learning_rate, p.dtype) * g) for p, g in zip(self.parameters, gradients, strict=True)
            ]
        else:
            updates = list(dict(optimizer(self.parameters, gradients)).items())
        updates += zip(master.running, running, strict=True)
        self._apply = function(gradients + running, [], updates=updates, on_unused_input="ignore", backend="numpy")
        self._random: list[Any] = [None] * len(names)
        self.steps = self.restarts = 0
        self.timeout = timeout
        self._seen: tuple[list[Any], list[int | None] | None, str] = [], None, ""
        #: The Ray actors.
        self.workers = [self._start(rank) for rank in range(len(names))]

    def _start(self, rank: int) -> Any:
        actor = self._ray.remote(_Replica).options(**self._options)
        return actor.remote(self._build, rank, self.backends[rank], self._floatX)

    def _version(self) -> str:
        """A name for the values of the variables that are not trained, which changes when any may have."""
        storages = [x.container for x in self._master.fixed]
        # Setting a value replaces ``copies``; an array that the user holds may be written to at any time.
        marks = [zlib.crc32(pickle.dumps(s.read(None), 5)) if s.lent else None for s in storages]
        now = [s.copies for s in storages]
        if marks != self._seen[1] or any(a is not b for a, b in zip(now, self._seen[0], strict=True)):
            self._seen = now, marks, uuid.uuid4().hex
        return self._seen[2]

    def _shards(self, batch: Sequence[Any]) -> tuple[list[list[Any]], list[int]]:
        arrays, axis, count = self._master.gradients._converted(tuple(batch), {}), self.batch_axis, len(self.workers)
        lengths = {x.shape[axis] for x in arrays if x.ndim > axis}
        if len(lengths) != 1 or 0 in lengths:
            shapes = ", ".join(f"{x} {value.shape}" for x, value in zip(self.inputs, arrays, strict=True))
            raise ValueError(f"The inputs must have one length, above 0, along axis {axis}; got {shapes}.")
        pieces = [np.array_split(x, count, axis) if x.ndim > axis else [x] * count for x in arrays]
        sizes = [len(part) for part in np.array_split(range(lengths.pop()), count)]
        return [list(shard) for shard in zip(*pieces, strict=True)], sizes

    def step(self, *batch: Any) -> float:
        """One update on the whole batch. Returns its loss; if it raises, nothing has changed."""
        if not self.workers:
            raise RuntimeError("This DataParallel has been closed. Make a new one.")
        ray, master = _running_ray(), self._master
        shards, sizes = self._shards(batch)
        common = ray.put([x.get_value(borrow=True) for x in (*self.parameters, *master.running)])

        version, fixed = self._version(), cache(lambda: ray.put([x.get_value() for x in master.fixed]))

        def ask(rank: int, in_full: bool = False) -> Any:
            arguments = common, self._random[rank], shards[rank], version, fixed() if in_full else None
            return self.workers[rank].step.remote(*arguments)

        asked = {rank: ask(rank) for rank, size in enumerate(sizes) if size}
        answers = {rank: self._answer(rank, pending, ask) for rank, pending in asked.items()}
        shares = [sizes[rank] / sum(sizes) for rank in answers]
        loss, *means = (_mean(column, shares) for column in zip(*(a[0] for a in answers.values()), strict=True))
        self._apply(
            *(np.asarray(value, x.dtype) for value, x in zip(means, (*self.parameters, *master.running), strict=True))
        )
        for rank, (_, random) in answers.items():
            self._random[rank] = random
        self.steps += 1
        return float(loss)

    def _answer(self, rank: int, pending: Any, ask: Callable[[int, bool], Any]) -> Any:
        ray = self._ray
        known = [name for name in _LOSSES if hasattr(ray.exceptions, name)]
        lost = tuple(getattr(ray.exceptions, name) for name in known)
        wait = partial(ray.get, timeout=self.timeout) if "GetTimeoutError" in known else ray.get
        for attempt in itertools.count():
            try:
                return wait(pending) or wait(ask(rank, True))
            except lost as error:
                if hasattr(error, "traceback_str"):
                    raise  # the model's own error, which Ray gives that error's class too
                ray.kill(self.workers[rank])
                self.workers[rank] = self._start(rank)
                if attempt == self.max_restarts:
                    raise RuntimeError(
                        f"Worker {rank} died or gave no answer in {self.timeout} s, {attempt + 1} times in one step: "
                        f"{error} Check that the cluster has room for {len(self.workers)} workers, or raise timeout."
                    ) from None
                self.restarts += 1
                pending = ask(rank, True)

    def close(self) -> None:
        """Stop the workers. The weights stay."""
        workers, self.workers = self.workers, []
        for worker in workers if self._ray.is_initialized() else ():
            self._ray.kill(worker)

    def __enter__(self) -> DataParallel:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


def _mean(values: Sequence[Any], shares: Sequence[float]) -> Any:
    if values[0].dtype.kind not in "fc":
        return values[0]  # a counter
    total = values[0] * values[0].dtype.type(shares[0])
    for value, share in zip(values[1:], shares[1:], strict=True):
        total += value * value.dtype.type(share)
    return total


def _running_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise ImportError(f"DataParallel needs Ray. {install_hint('ray')}") from None
    if not ray.is_initialized():  # or the first remote call would start a cluster
        raise RuntimeError("Ray is not initialised. Call ray.init(...) for your cluster first; tensorfuse never does.")
    return ray
