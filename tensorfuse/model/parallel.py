"""Synchronous data-parallel training on a Ray cluster."""

from __future__ import annotations

import pickle
import weakref
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorfuse import config, optim
from tensorfuse.compile import function
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.types import kind_of, to_numpy
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.model.replica import Built, Model, Traced, distinct
from tensorfuse.model.team import Step, Team, running_ray
from tensorfuse.model.weights import Weights
from tensorfuse.trace import Jitted, trees
from tensorfuse.trace.trees import Tree

_Updates = list[tuple[SharedVariable, Variable]]


class _Held(NamedTuple):
    position: int
    shape: tuple[int, ...]


class _OnWorkers:
    """The place of a trained variable's value, as an engine may be. It is fetched when something reads it."""

    def __init__(self, trainer: DataParallel) -> None:
        self._trainer = trainer
        self.storages: weakref.WeakSet[Storage] = weakref.WeakSet()

    def store(self, array: Any, share: bool = False) -> Any:
        raise TypeError("A value goes to the workers only with a step.")

    def is_native(self, x: object) -> bool:
        return False

    def fetch(self, state: _Held) -> Any:
        return self._trainer._team.value(state.position, self._trainer.timeout)

    native = fetch


class DataParallel:
    """Trains a model, with each batch split among workers on the Ray cluster in use. The loss is a mean over the batch.

    With ``params``, a tree of arrays, ``build`` is the loss: ``build(params, *batch)``, jitted or not. If it has an
    argument ``rng``, each worker gives it a generator of its own, made from ``seed``. ``optimizer`` is one of
    ``tensorfuse.optim``'s, which starts from ``state`` if that is given.

    Otherwise ``build()`` returns symbolic ``(inputs, loss)`` or ``(inputs, loss, parameters)``. If it has an argument
    ``rank``, it can seed each worker's random streams apart. ``optimizer`` may then also be a function of
    ``(parameters, gradients)`` that returns updates.

    The default optimizer is SGD with ``learning_rate``. ``backends`` names one backend for each worker, or one for all
    ``workers``. ``worker_options`` go to Ray's ``options``. A worker that gives no answer for ``timeout`` seconds
    (None: no limit) counts as dead.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        workers: int | None = None,
        backends: str | Sequence[str] | None = None,
        optimizer: Callable[..., Any] | optim.Optimizer | None = None,
        learning_rate: float | None = None,
        batch_axis: int = 0,
        max_restarts: int = 3,
        worker_options: dict[str, Any] | None = None,
        timeout: float | None = 600.0,
        *,
        params: Tree = None,
        state: optim.State | None = None,
        seed: int = 0,
    ) -> None:
        ray = running_ray()
        self.backends = _backends(workers, backends)
        if (optimizer is None) == (learning_rate is None):
            raise TypeError("Pass learning_rate for plain SGD, or optimizer; one of them, not both.")
        optimizer = optimizer if learning_rate is None else optim.SGD(learning_rate)
        self.batch_axis, self.max_restarts, self.timeout, self.steps = batch_axis, max_restarts, timeout, 0
        if params is not None:
            make, updates = self._of_tree(build, params, state, optimizer, seed)
        elif isinstance(build, Jitted) or state is not None:
            raise TypeError("A jitted loss, and an optimiser's state, need the tree of parameters. Pass params=.")
        else:
            make, updates = self._of_graph(build, optimizer)
        model = self._model
        gradients, running = ([x.type() for x in group] for group in (model.parameters, model.running))
        every = [*updates(gradients), *zip(model.running, running, strict=True)]
        update = function(gradients + running, [], updates=every, on_unused_input="ignore", backend="numpy")
        states = update.get_shared()
        self._variables = distinct([*model.variables, *states])
        positions = {x.container: i for i, x in enumerate(self._variables)}
        links = [i if (i := positions[x.container]) < len(model.variables) else None for x in states]
        self._trained = [positions[states[k].container] for k in update._task.updated]
        self._place, self._seen = _OnWorkers(self), list(map(_mark, self._variables))
        values = {i: x.get_value() for i, x in enumerate(self._variables)}
        recipe = ray.cloudpickle.dumps((make, update, links))
        self._team = Team(recipe, self.backends, worker_options or {}, values, self._trained)

    def _of_graph(
        self, build: Callable[..., Any], optimizer: Any
    ) -> tuple[Callable[..., Model], Callable[[list[Variable]], _Updates]]:
        make = partial(Built, build, config.floatX)
        self._model: Model = (built := make(0, "numpy"))
        self.inputs, self.loss, self.parameters = built.inputs, built.loss, built.parameters
        self.weights = Weights(self.loss, input_variables=self.parameters)
        if isinstance(optimizer, optim.Optimizer):
            return make, lambda gradients: optimizer.updates(gradients, self.parameters)
        return make, lambda gradients: list(dict(optimizer(self.parameters, gradients)).items())

    def _of_tree(
        self, loss: Callable[..., Any], params: Tree, state: optim.State | None, optimizer: Any, seed: int
    ) -> tuple[Callable[..., Model], Callable[[list[Variable]], _Updates]]:
        if not isinstance(optimizer, optim.Optimizer):
            raise TypeError(f"With params, optimizer must be one of tensorfuse.optim's; got {optimizer!r}.")
        params = trees.tree_map(_parameter, params)
        state = optimizer.init(params) if state is None else trees.tree_map(lambda x: to_numpy(x).copy(), state)
        self.weights = Weights(tree := {"params": params, "state": state})
        leaves, structure = trees.flatten(tree, trees.ORDERED)
        named = iter(self.weights.variables.values())
        old: Any = structure.unflatten(None if x is None else next(named) for x in leaves)
        make = partial(Traced, loss, old["params"], seed)
        self._model = make(0, "numpy")

        def updates(gradients: list[Variable]) -> _Updates:
            slopes = dict(zip(self._model.parameters, gradients, strict=True))
            new = optimizer.step(old["params"], trees.tree_map(slopes.get, old["params"]), old["state"])
            pairs = zip(trees.flatten((old["params"], old["state"]))[0], trees.flatten(new)[0], strict=True)
            return [(x, value) for x, value in pairs if x is not None]

        return make, updates

    @property
    def params(self) -> Tree:
        """A copy of the tree of parameters as it is now."""
        return self.weights.tree["params"]

    @property
    def state(self) -> optim.State:
        """A copy of the optimiser's state for that tree."""
        return self.weights.tree["state"]

    @property
    def workers(self) -> list[Any]:
        """The Ray actors."""
        return self._team.workers

    @property
    def restarts(self) -> int:
        """How often the workers have been replaced because one was lost."""
        return self._team.restarts

    def _split(self, batch: Sequence[Any]) -> tuple[list[bytes], list[float]]:
        """A pickle of each shard, which may be needed again, and its share."""
        if isinstance(self._model, Built):
            batch = self._model.function._converted(tuple(batch), {})
        leaves, structure = trees.flatten(tuple(batch), trees.ORDERED)
        arrays = {i: np.asarray(to_numpy(x)) for i, x in enumerate(leaves) if hasattr(x, "shape")}
        axis, count = self.batch_axis, len(self.workers)
        lengths = {x.shape[axis] for x in arrays.values() if x.ndim > axis}
        if len(lengths) != 1 or 0 in lengths:
            shapes = ", ".join(str(x.shape) for x in arrays.values()) or "no array"
            raise ValueError(f"The inputs must have one length, above 0, along axis {axis}; got {shapes}.")
        pieces = {i: np.array_split(x, count, axis) if x.ndim > axis else [x] * count for i, x in arrays.items()}
        shards = [
            structure.unflatten(pieces[i][rank] if i in pieces else x for i, x in enumerate(leaves))
            for rank in range(count)
        ]
        n = lengths.pop()
        shares = [(n // count + (rank < n % count)) / n for rank in range(count)]
        return list(map(running_ray().cloudpickle.dumps, shards)), shares

    def step(self, *batch: Any) -> float:
        """One update on the whole batch. Returns its loss; if it raises, nothing has changed."""
        if not self.workers:
            raise RuntimeError("This DataParallel has been closed. Make a new one.")
        marks = list(map(_mark, self._variables))
        changes = {
            i: self._variables[i].get_value()
            for i, (now, seen) in enumerate(zip(marks, self._seen, strict=True))
            if now[0] is not seen[0] or now[1] != seen[1]
        }
        loss = self._team.step(Step(changes, *self._split(batch)), self.timeout, self.max_restarts)
        for i in self._trained:
            storage = self._variables[i].container
            with storage.group.held():
                storage.copies, storage.lent = {self._place: _Held(i, storage.shape)}, False
            marks[i] = _mark(self._variables[i])
        self._seen, self.steps = marks, self.steps + 1
        return loss

    def close(self) -> None:
        """Stop the workers. The weights stay."""
        try:
            for x in self._variables:
                x.container.evict(self._place)
        finally:
            self._team.stop()

    def __enter__(self) -> DataParallel:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


def _backends(workers: int | None, backends: str | Sequence[str] | None) -> list[str]:
    if not (workers is None or isinstance(workers, (int, np.integer))):
        raise TypeError(f"workers must be a count; got a {type(workers).__name__}. Give parameters as params=.")
    if backends is None or isinstance(backends, str):
        names = [backends or config.backend] * (2 if workers is None else workers)
    else:
        names = list(backends)
    if not names or workers not in (None, len(names)):
        raise ValueError(f"Expected one backend for each of one or more workers; got {workers=} and {backends=}.")
    return list(map(config.backend_name, names))


def _parameter(x: object) -> Any:
    array = np.array(to_numpy(x))
    if kind_of(array.dtype) not in "fc":
        raise TypeError(f"Each of params must be an array of floats; got {x!r:.60}. Let the loss capture the others.")
    return array


def _mark(x: SharedVariable) -> tuple[object, int | None]:
    """Setting a value replaces ``copies``; an array that the user holds may be written to at any time."""
    storage = x.container
    return storage.copies, zlib.crc32(pickle.dumps(storage.read(None), 5)) if storage.lent else None
