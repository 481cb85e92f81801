"""Nested lists, tuples, dicts and dataclasses, as optree takes them apart. None is a leaf."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import optree

from tensorfuse.numpy._core.operands import is_array
from tensorfuse.trace.outside.containers import LAZY

#: Any nesting of containers around arrays, numbers and other values.
Tree: TypeAlias = Any
Structure = optree.PyTreeSpec
#: A dict's order counts in the first, since a traced function may iterate over it, and not in the second.
ORDERED, SORTED = "tensorfuse.ordered", "tensorfuse"
_forever = ExitStack()
_forever.enter_context(optree.dict_insertion_ordered(True, namespace=ORDERED))
_lock = threading.Lock()
_seen: weakref.WeakSet[type] = weakref.WeakSet()


def _rebuilt(kind: type, names: tuple[str, ...], values: Iterable[object]) -> object:
    """Without ``__init__``, whose checks and conversions have been made once."""
    instance: object = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance


def _attributes(instance: object) -> tuple[list[object], tuple[str, ...], tuple[str, ...]]:
    fields = vars(instance) if hasattr(instance, "__dict__") else [f.name for f in dataclasses.fields(instance)]  # type: ignore[arg-type]
    names = tuple(fields)
    return [getattr(instance, name) for name in names], names, names


def _register(kinds: set[type]) -> None:
    with _lock:
        for kind in kinds.difference(_seen):
            for namespace in (ORDERED, SORTED) if dataclasses.is_dataclass(kind) else ():
                optree.register_pytree_node(kind, _attributes, partial(_rebuilt, kind), namespace=namespace)  # type: ignore[arg-type]
            _seen.add(kind)


def forget(kinds: Iterable[type]) -> None:
    """Of classes that last only as long as a trace."""
    with _lock:
        for kind in kinds:
            for namespace in (ORDERED, SORTED) if kind in _seen and hasattr(kind, "__dataclass_fields__") else ():
                optree.unregister_pytree_node(kind, namespace=namespace)
            _seen.discard(kind)


def flatten(tree: Tree, namespace: str = SORTED) -> tuple[list[Any], Structure]:
    while True:
        leaves, structure = optree.tree_flatten(tree, none_is_leaf=True, namespace=namespace)
        if all(map(_seen.__contains__, kinds := set(map(type, leaves)))):
            return leaves, structure
        _register(kinds.difference(LAZY))
        if not kinds.isdisjoint(LAZY):
            tree = structure.unflatten(x.copy() if type(x) in LAZY else x for x in leaves)


def _plain(tree: Tree) -> Tree:
    leaves, structure = flatten(tree)
    return structure.unflatten(leaves)


def leaves_like(structure: Structure, tree: Tree, what: str) -> list[Any]:
    """The leaves of a tree that must have this structure."""
    found, other = flatten(tree)
    if other != structure:
        raise TypeError(f"{what} must have the structure {_shown(structure)}; got {_shown(other)}.")
    return found


def _shown(structure: Structure) -> str:
    return repr(structure).removeprefix("PyTreeSpec(").partition(", NoneIsLeaf")[0]


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """``function`` of each leaf, and of the leaves in the same place of the others. None stays None."""
    first, structure = flatten(tree)
    rows = zip(first, *(leaves_like(structure, other, "Each tree") for other in others), strict=True)
    return structure.unflatten(None if row[0] is None else function(*row) for row in rows)


def spread(prefix: Tree, tree: Tree, what: str) -> list[Any]:
    """For each leaf of ``tree``, the leaf of ``prefix`` that is above it."""
    try:
        return optree.broadcast_prefix(_plain(prefix), _plain(tree), none_is_leaf=True, namespace=SORTED)
    except ValueError as error:
        raise ValueError(f"{what} does not fit the structure {_shown(flatten(tree)[1])}: {error}") from None


def is_numeric(x: object) -> bool:
    return (
        is_array(x) or isinstance(x, (np.ndarray, np.number, np.bool_, int, float, complex)) or hasattr(x, "_as_type")
    )
