"""The leaves of a tree as named shared variables, which ``Weights`` then saves and loads like any others."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorfuse.compile.shared import shared
from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import ALL_DTYPES, to_numpy
from tensorfuse.graph.variable import SharedVariable
from tensorfuse.numpy._core.tracing import Generator
from tensorfuse.ops.random import set_state, state_of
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
        return _words(state_of(leaf))
    array = np.asarray(to_numpy(leaf))
    if array.dtype.name not in ALL_DTYPES:
        got = f"an array of {array.dtype}" if hasattr(leaf, "dtype") else f"a {type(leaf).__name__}"
        raise TypeError(
            f"Weights takes symbolic outputs, or a tree of arrays, numbers and generators; got {got} at '{name}'. "
            "Leave it out, or make its class a dataclass."
        )
    return array


def _like(leaf: object, value: Array) -> object:
    if isinstance(leaf, Generator):
        set_state(generator := copy.deepcopy(leaf), _from_words(state_of(leaf), iter(value.tolist())))
        return generator
    if isinstance(leaf, np.generic):
        return value[()]
    return value.item() if isinstance(leaf, (int, float, complex)) else value


def _words(state: Mapping[str, Any]) -> Array:
    """A generator's state, by the order of its keys. An integer may have 128 bits."""
    words: list[int] = []
    for _, x in sorted(state.items()):
        if isinstance(x, Mapping):
            words += _words(x).tolist()
        elif isinstance(x, np.ndarray):
            words += x.tolist()
        elif isinstance(x, float):
            words.append(int(np.float64(x).view("uint64")))
        elif not isinstance(x, str):
            words += divmod(int(x), 2**64)
    return np.array(words, "uint64")


def _from_words(like: Mapping[str, Any], words: Iterator[int]) -> dict[str, Any]:
    state = dict(like)
    for key, x in sorted(like.items()):
        if isinstance(x, Mapping):
            state[key] = _from_words(x, words)
        elif isinstance(x, np.ndarray):
            state[key] = np.array([next(words) for _ in x], x.dtype)
        elif isinstance(x, float):
            state[key] = float(np.uint64(next(words)).view("float64"))
        elif not isinstance(x, str):
            state[key] = next(words) * 2**64 + next(words)
    return state
