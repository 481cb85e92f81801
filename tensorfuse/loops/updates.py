"""The dictionary of updates that ``scan`` returns."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from tensorfuse.graph.variable import SharedVariable

__all__ = ["OrderedUpdates"]


class OrderedUpdates(OrderedDict[SharedVariable, Any]):
    """Shared variables and their new values. ``+`` and ``update`` refuse two different values for one variable."""

    def __setitem__(self, key: SharedVariable, value: Any) -> None:
        if not isinstance(key, SharedVariable):
            raise TypeError(f"Only a shared variable can be updated; got {key!r}. Make it with shared(value).")
        super().__setitem__(key, value)

    def update(self, other: Any = None) -> None:
        added = OrderedUpdates(other or ())
        for key, value in added.items():
            if key in self and self[key] is not value and self[key] != value:
                raise KeyError(f"The shared variable '{key}' has two updates. Combine them into one.")
        for key, value in added.items():
            self[key] = value

    def __add__(self, other: Any) -> OrderedUpdates:
        total = OrderedUpdates(self)
        total.update(other)
        return total

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates() + other + self
