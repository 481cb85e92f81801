"""``clone`` and ``eval``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorfuse.backend.session import get_session
from tensorfuse.compile.collect import replacements
from tensorfuse.compile.make_function import function
from tensorfuse.graph.traversal import as_list, inputs, rebuild
from tensorfuse.graph.variable import Constant, Variable


def clone(
    output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True, copy_inputs: bool | None = None
) -> Any:
    """A copy of the graph of ``output`` (a variable or a list), in which each key of ``replace`` is replaced once.

    Unless ``share_inputs``, the leaves are new variables too; a shared variable's copy is on the same storage.
    ``copy_inputs`` is the older name of ``share_inputs``.
    """
    outputs = as_list(output)
    for item in outputs:
        if not isinstance(item, Variable):
            raise TypeError(f"clone takes a variable or a list of them; got {item!r}.")
    replace = replacements(replace, strict)
    outputs = rebuild(outputs, replace, copy=True)
    if not (share_inputs if copy_inputs is None else copy_inputs):
        leaves = [x for x in inputs(outputs) if not isinstance(x, Constant)]
        outputs = rebuild(outputs, {x: x.clone() for x in leaves})
    return outputs if isinstance(output, (list, tuple)) else outputs[0]


def evaluate(self: Variable, inputs_to_values: Mapping[Variable, Any] | None = None) -> Any:
    """This variable's value, given those of the inputs that it depends on. The compiled function is kept."""
    given = dict(inputs_to_values or {})
    variables = tuple(sorted(given, key=id))
    cache = self.__dict__.setdefault("_fn_cache", {})
    key = (get_session(), *variables)
    if key not in cache:
        if len(cache) >= 8:
            cache.clear()
        cache[key] = function(variables, self)
    return cache[key](*(given[x] for x in variables))
