"""Composites as programs spell them out, such as a batch norm that is made of means and a root.

The user's graph keeps its own variables, and so does its gradient, which is taken as it is written. Reverse mode only
marks what it found with ``Cotangent``. The plan looks again, after ``givens``, and puts a composite in place of each
form that still stands, and that composite's gradient in place of each mark.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.transform.spelled import activations, norms
from tensorfuse.transform.spelled.forms import Finder, Spelled, kind

__all__ = ["Spelled", "recognise"]

_REACH = 7  # nodes from a form's telltale part to its result
_ON_THE_WAY = ("mul", "true_div", "inv", "add", "dimshuffle")


def recognise(nodes: Iterable[Apply]) -> dict[Variable, Spelled]:
    """By their results. The nodes are in order. A form may be a part of a larger one, as a norm is with its bias."""
    near: dict[Variable, tuple[int, Finder]] = {}
    found = {}
    for node in nodes:
        y = node.outputs[0]
        if (name := kind(y)) in _ON_THE_WAY:
            if leads := [near[x] for x in node.inputs if x in near]:
                steps, find = min(leads, key=lambda lead: lead[0])
                near.update({y: (steps + 1, find)} if steps < _REACH else {})
                if (form := find(y)) is not None and form.is_sound:
                    found[y] = form
        elif name is not None and (finder := norms.finder(y) or activations.finder(y)):
            near[y] = 0, finder
    return found
