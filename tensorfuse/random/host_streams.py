"""Random streams that draw from NumPy's ``RandomState`` on the host, with the numbers that Theano gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.ops.random import copy_state
from tensorfuse.random import host_draws as raw_random

__all__ = ["RandomStateSharedVariable", "RandomStreams", "randomstate_constructor"]


class RandomStateSharedVariable(SharedVariable):
    """A ``RandomState`` that lives between calls."""


def randomstate_constructor(
    value: TensorLike,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
) -> RandomStateSharedVariable:
    kind = raw_random.random_state_type
    if isinstance(value, (np.ndarray, int, float)):  # before numpy.random is imported for the test
        raise TypeError
    state = kind.filter(value)
    variable = RandomStateSharedVariable(name, kind, state if borrow else copy_state(state), strict, allow_downcast)
    variable.tag.is_rng = True
    return variable


class RandomStreams(raw_random.RandomStreamsBase):
    """A maker of random variables. Each has its own state, ``.rng``, which every call that uses it advances."""

    def __init__(self, seed: Any = None) -> None:
        self.state_updates: list[tuple[SharedVariable, Variable]] = []
        self.default_instance_seed = seed
        self.gen_seedgen = np.random.RandomState(seed)

    def __getstate__(self) -> dict[str, object]:
        """NumPy's own pickle of a RandomState does not open on its older versions."""
        kind, key, *rest = self.gen_seedgen.get_state()
        return {**vars(self), "gen_seedgen": (kind, np.asarray(key).tolist(), *rest)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(saved := state.get("gen_seedgen"), tuple):
            self.gen_seedgen = np.random.RandomState()
            self.gen_seedgen.set_state(saved)

    def updates(self) -> list[tuple[SharedVariable, Variable]]:
        """Each state and its next value. They are default updates too, so ``function`` need not be given them."""
        return list(self.state_updates)

    def seed(self, seed: Any = None) -> None:
        """Start every variable made so far again, as if this object had been made with ``seed``."""
        seeds = np.random.RandomState(self.default_instance_seed if seed is None else seed)
        for state, _ in self.state_updates:
            state.set_value(_next_state(seeds), borrow=True)

    def __getitem__(self, item: SharedVariable) -> Any:
        """The RandomState itself, not a copy, of a variable's ``.rng``."""
        return item.get_value(borrow=True)

    def __setitem__(self, item: SharedVariable, val: TensorLike) -> None:
        item.set_value(val, borrow=True)

    def gen(self, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Variable:
        """The draw of ``op(state, *args, **kwargs)``, for a new state."""
        state = randomstate_constructor(_next_state(self.gen_seedgen), borrow=True)
        state.default_update, draw = op(state, *args, **kwargs)
        draw.rng, draw.update = state, (state, state.default_update)
        self.state_updates.append(draw.update)
        return draw


def _next_state(seeds: Any) -> Any:
    return np.random.RandomState(int(seeds.randint(2**30)))
