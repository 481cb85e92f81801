"""Options for single inputs and outputs of a function."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.variable import Variable


class In:
    """An input with a ``name`` to call it by, a default ``value``, or an ``update`` that replaces that default.

    ``mutable`` and ``borrow`` only permit what tensorfuse never does: an argument is neither changed nor kept.
    """

    #: False if the caller has seen to it that the value fits as it is.
    _needs_check = True

    def __init__(
        self,
        variable: Variable,
        name: str | None = None,
        value: Any = None,
        update: Any = None,
        mutable: bool | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
        autoname: bool = True,
        implicit: bool | None = None,
        borrow: bool | None = None,
        shared: bool = False,
    ) -> None:
        if not isinstance(variable, Variable):
            raise TypeError(f"An input must be a symbolic variable, such as T.matrix('x'); got {variable!r}.")
        if not isinstance(name, (str, type(None))):
            raise TypeError(f"The name of the input {variable} must be a string; got {name!r}.")
        if isinstance(update, Variable) and getattr(update.type, "ndim", None) != getattr(variable.type, "ndim", None):
            raise TypeError(
                f"The update of the input {variable} must have its type, {variable.type}; got {update.type}."
            )
        self.variable = variable
        self.name = variable.name if name is None and autoname else name
        self.value, self.update = value, update
        self.strict, self.allow_downcast = strict, allow_downcast
        self.mutable, self.implicit, self.borrow, self.shared = mutable, implicit, borrow, shared

    def __repr__(self) -> str:
        return f"In({self.variable})"


class Param(In):
    """The older spelling of ``In``."""

    def __init__(self, variable: Variable, default: Any = None, name: str | None = None, **options: Any) -> None:
        super().__init__(variable, name=name, value=default, **options)


class Out:
    """An output. Results never share memory with anything, so ``borrow`` changes nothing."""

    def __init__(self, variable: Variable, borrow: bool = False) -> None:
        self.variable, self.borrow = variable, borrow
