"""The names of Theano that tensorfuse does not have, and why. docs/left-out.rst is generated from this table."""

from __future__ import annotations

from importlib import import_module
from typing import Any

REASONS = {
    "optimiser": "It belongs to Theano's graph optimiser. tensorfuse plans each graph itself and takes no rewrites.",
}

#: Reason, then module, then names. A name may be a submodule's.
TABLE: dict[str, dict[str, str]] = {}


def reason(module: str, name: str) -> str | None:
    """Why ``theano.<module>.<name>`` is left out, if it is."""
    for key, modules in TABLE.items():
        if name in modules.get(module, "").split():
            return f"{'.'.join(filter(None, ('theano', module, name)))} is left out of tensorfuse. {REASONS[key]}"
    return None


def missing(module: str, name: str) -> Any:
    """For a module's ``__getattr__`` to return: an old spelling's object, or else an AttributeError that says why not.

    ``module`` is the path below the package, such as ``"tensor.nnet"``; the package itself is ``""``.
    """
    path = f"tensorfuse.{module}".rstrip(".")
    if not name.startswith("__"):
        found = import_module("tensorfuse.legacy.aliases").find(module, name)
        if found:
            return found[0]
    raise AttributeError(reason(module, name) or f"module {path!r} has no attribute {name!r}")
