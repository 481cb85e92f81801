"""One process's copy of a model that is trained in parallel, with its optimiser."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import Any, Protocol

import numpy as np

from tensorfuse import config
from tensorfuse.compile import function
from tensorfuse.compile.compiled_function import Function
from tensorfuse.gradient import grad
from tensorfuse.graph.hints import Array
from tensorfuse.graph.traversal import inputs as leaves
from tensorfuse.graph.types import BFLOAT16, HELD_FLOATS
from tensorfuse.graph.variable import SharedVariable
from tensorfuse.model.state import is_random_state
from tensorfuse.model.weights import Weights
from tensorfuse.numpy.random import default_rng
from tensorfuse.ops.generators import set_state, state_of
from tensorfuse.trace import jit, trees, value_and_grad
from tensorfuse.trace.trees import Tree

#: Values of variables, by their positions in ``Replica.variables``.
Values = Mapping[int, Any]
#: What the collective adds in place of a dtype that it lacks, or that would round the sum.
_CARRIERS = {BFLOAT16: "float32", "float16": "float32", "float32": "float32", "float64": "float64"}


class Model(Protocol):
    parameters: list[SharedVariable]
    #: Those that computing the loss updates, such as batch normalisation's averages.
    running: list[SharedVariable]
    #: All that every worker has alike.
    variables: list[SharedVariable]
    #: The state of this worker's own draws.
    random: Any

    def gradients(self, *shard: Any) -> Sequence[Array]:
        """The loss, and then its gradient by each parameter."""


class Built:
    """A symbolic model, which ``build`` makes once in each process."""

    def __init__(self, build: Callable[..., Any], floatX: str, rank: int, backend: str) -> None:
        with config.change_flags(floatX=floatX):
            wants_rank = "rank" in inspect.signature(build).parameters
            built = build(rank=rank) if wants_rank else build()
        if not isinstance(built, (tuple, list)) or len(built) not in (2, 3):
            raise TypeError(f"build must return (inputs, loss) or (inputs, loss, parameters); got {built!r}.")
        self.inputs, self.loss, *named = built
        self.parameters = list(named[0]) if named else _trainable(self.loss)
        self.function = function(self.inputs, [self.loss, *grad(self.loss, self.parameters)], backend=backend)
        states = self.function.get_shared()
        updated = [states[i] for i in self.function._task.updated]
        self._streams = [x for x in updated if is_random_state(x)]
        self.running = [x for x in updated if not is_random_state(x)]
        self.variables = distinct([*self._streams, *self.parameters, *states])[len(self._streams) :]

    def gradients(self, *shard: Any) -> Sequence[Array]:
        return self.function(*shard)

    @property
    def random(self) -> Any:
        return [x.get_value() for x in self._streams]

    @random.setter
    def random(self, values: Any) -> None:
        for x, value in zip(self._streams, values, strict=True):
            x.set_value(value)


def _trainable(loss: Any) -> list[SharedVariable]:
    states = [x for x in leaves([loss]) if isinstance(x, SharedVariable)]
    moving = {x.container for x in states if getattr(x, "default_update", None) is not None}
    floats = [x for x in Weights(loss).variables.values() if x.dtype in HELD_FLOATS and x.container not in moving]
    found = grad(loss, floats, disconnected_inputs="ignore", return_disconnected="None")
    return [x for x, g in zip(floats, found, strict=True) if g is not None]


def distinct(variables: Iterable[SharedVariable]) -> list[SharedVariable]:
    """The first of each variable's clones."""
    found: dict[object, SharedVariable] = {}
    for x in variables:
        found.setdefault(x.container, x)
    return list(found.values())


class Traced:
    """``loss(params, *batch)``, for a tree of shared variables, which keep the values on the engine."""

    def __init__(self, loss: Callable[..., Any], params: Tree, seed: int, rank: int, backend: str) -> None:
        self._loss, self._params = jit(loss), params
        self.variables = self.parameters = [x for x in trees.flatten(params)[0] if x is not None]
        self.running: list[SharedVariable] = []
        self._rng = default_rng([seed, rank])
        self._named = {"rng": self._rng} if "rng" in inspect.signature(loss).parameters else {}
        self._compiled = jit(self._traced, backend=backend)

    def _traced(self, *shard: Any, **named: Any) -> list[Any]:
        params = trees.tree_map(lambda x: x.get_value(), self._params)
        loss, slopes = value_and_grad(self._loss)(params, *shard, **named)
        return [loss, *(g for g in trees.flatten(slopes)[0] if g is not None)]

    def gradients(self, *shard: Any) -> Sequence[Array]:
        return self._compiled(*shard, **self._named)

    @property
    def random(self) -> Any:
        return state_of(self._rng)

    @random.setter
    def random(self, state: Any) -> None:
        set_state(self._rng, state)


class Replica:
    """``recipe`` is a pickle of what makes the model; of the function that updates it, from the mean gradients and
    running values; and of the model's variable, if any, that each of that function's stands for.

    A step is ``contribute``, a sum of all the replicas' ``buffers``, and ``update``.
    """

    def __init__(self, recipe: bytes, rank: int, backend: str, update_backend: str) -> None:
        make, update, links = pickle.loads(recipe)
        self.model: Model = make(rank, backend)
        states = [x if i is None else self.model.variables[i] for x, i in zip(update.get_shared(), links, strict=True)]
        options = update._options | {"backend": update_backend}
        self._update = Function.restored(update._task, states, update._specs, update._structure, options)
        self.variables, self._rank = distinct([*self.model.variables, *states]), rank
        self._summed = [*self.model.parameters, *self.model.running]
        self._shapes: list[tuple[int, ...]] | None = None

    def set(self, values: Values) -> None:
        for i, value in values.items():
            self.variables[i].set_value(value)
        if (shapes := [x.container.shape for x in self._summed]) != self._shapes:
            self._lay_out(shapes)

    def get(self, positions: Iterable[int]) -> Values:
        return {i: self.variables[i].get_value() for i in positions}

    def _lay_out(self, shapes: list[tuple[int, ...]]) -> None:
        """One buffer for each dtype, so that a step needs few sums. The first element of all counts failures."""
        dtypes = [x.dtype if "complex" in x.dtype else _CARRIERS.get(x.dtype, "int64") for x in self._summed]
        dtypes, sizes = [dtypes[0], *dtypes], [1, *map(prod, shapes)]
        parts: dict[int, Array] = {}
        self._shapes, self.buffers = shapes, list[Array]()
        for dtype in dict.fromkeys(dtypes):
            members = [k for k, other in enumerate(dtypes) if other == dtype]
            ends = list(accumulate(sizes[k] for k in members))
            buffer = np.zeros(ends[-1], dtype)
            parts.update(zip(members, np.split(buffer, ends[:-1]), strict=True))
            self.buffers.append(buffer.view(buffer.real.dtype))
        self.failures = parts[0]
        self._parts = [parts[k].reshape(shape) for k, shape in enumerate(shapes, 1)]

    def contribute(self, shard: bytes, share: float) -> float:
        """Fill the buffers for a pickled shard that is this share of the batch, and give its share of the loss."""
        self.failures[...] = 0
        if not share:
            for buffer in self.buffers:
                buffer.fill(0)
            return 0.0
        loss, *gradients = self.model.gradients(*pickle.loads(shard))
        for part, value in zip(self._parts, [*gradients, *(x.get_value() for x in self.model.running)], strict=True):
            if part.dtype.kind in "fc":
                np.multiply(value, share, out=part, dtype=part.dtype)
            else:  # a counter, which the first worker always has
                part[...] = 0 if self._rank else value
        return share * float(loss)

    def update(self) -> None:
        self._update(*(part.astype(x.dtype, copy=False) for part, x in zip(self._parts, self._summed, strict=True)))
