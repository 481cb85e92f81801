"""The leaves of a tree as named shared variables, which ``Weights`` then saves and loads like any others."""

from __future__ import annotations

import copy

import numpy as np

from tensorfuse.compile.shared import shared
from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import HELD_DTYPES, to_numpy
from tensorfuse.graph.variable import SharedVariable
from tensorfuse.numpy._core.tracing import Generator
from tensorfuse.ops.generators import set_state, state_of
from tensorfuse.trace import trees
from tensorfuse.trace.trees import Tree


class StoredTree:
    """None and strings stay as they are, and are not stored. The arrays are not copied."""

    def __init__(self, tree: Tree) -> None:
        self._leaves, self._structure = trees.flatten(tree, trees.ORDERED)
        self._variables: dict[int, SharedVariable] = {}
        for i, (leaf, path) in enumerate(zip(self._leaves, self._structure.accessors(), strict=True)):
            if leaf is not None and not isinstance(leaf, str):
                name = "/".join(str(getattr(step, "field", step.entry)) for step in path) or "variable"
                self._variables[i] = shared(_as_array(leaf, name), name, borrow=True)
        self.variables = list(self._variables.values())

    def now(self) -> Tree:
        return self._structure.unflatten(
            _like(leaf, self._variables[i].get_value()) if i in self._variables else leaf
            for i, leaf in enumerate(self._leaves)
        )


def _as_array(leaf: object, name: str) -> Array:
    if isinstance(leaf, Generator):
        return state_of(leaf)
    array = np.asarray(to_numpy(leaf))
    if array.dtype.name not in HELD_DTYPES:
        got = f"an array of {array.dtype}" if hasattr(leaf, "dtype") else f"a {type(leaf).__name__}"
        raise TypeError(
            f"Weights takes symbolic outputs, or a tree of arrays, numbers and generators; got {got} at '{name}'. "
            "Leave it out, or make its class a dataclass."
        )
    return array


def _like(leaf: object, value: Array) -> object:
    if isinstance(leaf, Generator):
        set_state(generator := copy.deepcopy(leaf), value)
        return generator
    if isinstance(leaf, np.generic):
        return value[()]
    return value.item() if isinstance(leaf, (int, float, complex)) else value
