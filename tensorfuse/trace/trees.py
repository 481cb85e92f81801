"""Nested lists, tuples, dicts and dataclasses, as optree takes them apart. None is a leaf."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import optree

from tensorfuse.numpy._core.operands import is_array

#: Any nesting of containers around arrays, numbers and other values.
Tree: TypeAlias = Any
Structure = optree.PyTreeSpec
#: A dict's order counts in the first, since a traced function may iterate over it, and not in the second.
ORDERED, SORTED = "tensorfuse.ordered", "tensorfuse"
_forever = ExitStack()
_forever.enter_context(optree.dict_insertion_ordered(True, namespace=ORDERED))
_lock = threading.Lock()
_seen: set[type] = set()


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
        for kind in kinds - _seen:
            for namespace in (ORDERED, SORTED) if dataclasses.is_dataclass(kind) else ():
                optree.register_pytree_node(kind, _attributes, partial(_rebuilt, kind), namespace=namespace)  # type: ignore[arg-type]
            _seen.add(kind)


def flatten(
    tree: Tree, namespace: str = SORTED, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], Structure]:
    while True:
        found = optree.tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=namespace)
        if _seen.issuperset(kinds := set(map(type, found[0]))):
            return found
        _register(kinds)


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
    flatten(tree)
    try:
        return optree.broadcast_prefix(prefix, tree, none_is_leaf=True, namespace=SORTED)
    except ValueError as error:
        raise ValueError(f"{what} does not fit the structure {_shown(flatten(tree)[1])}: {error}") from None


def is_numeric(x: object) -> bool:
    return (
        is_array(x) or isinstance(x, (np.ndarray, np.number, np.bool_, int, float, complex)) or hasattr(x, "_as_type")
    )


def containers(tree: Tree) -> list[Any]:
    """Those that can be changed, in the order of the leaves."""
    found: list[Any] = []

    def note(x: object) -> bool:
        if isinstance(x, (list, dict)) or dataclasses.is_dataclass(type(x)):
            found.append(x)
        return False

    optree.tree_flatten(tree, note, none_is_leaf=True, namespace=ORDERED)
    return found


def contents(container: Any) -> list[Any] | dict[Any, Any]:
    if isinstance(container, (list, dict)):
        return list(container) if isinstance(container, list) else dict(container)
    values, names, _ = _attributes(container)
    return dict(zip(names, values, strict=True))


def refill(container: Any, items: Any) -> None:
    if isinstance(container, list):
        container[:] = items
    elif isinstance(container, dict):
        container.clear()
        container.update(items)
    else:
        for name, value in items.items():
            object.__setattr__(container, name, value)
