"""The one place where upper layers add to the classes and tables of lower ones.

Imports point one way, so ``graph`` cannot define ``x + y``, ``x.eval()`` or its own stored form. What variables gain
here is declared for type checkers in ``graph/methods.pyi``.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import ModuleType

from tensorfuse import lazy, pickling
from tensorfuse.backend import session
from tensorfuse.backend.contract import Backend
from tensorfuse.compile import cloning
from tensorfuse.compile.shared import shared_constructor
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.variable import Variable
from tensorfuse.legacy.dialect import attributes, finder
from tensorfuse.legacy.process.importing import when_imported
from tensorfuse.random.host_streams import randomstate_constructor
from tensorfuse.runtime.program import Program
from tensorfuse.tensor import operators, static

#: Classes, and the members that each gains.
Members = Mapping[type, Mapping[str, object]]


def _picture(x: Variable) -> str | None:
    return lazy.source("printing.picture").notebook_svg(x)


def _offer_mode(pytensor: ModuleType) -> None:
    """A version that is too old for the mode must still import."""
    version = re.findall(r"\d+", getattr(pytensor, "__version__", ""))
    if tuple(map(int, version[:2])) >= (2, 38):
        lazy.source("pytensor_mode")


_ATTACHED: list[Members] = [
    {Variable: {"_stacked": staticmethod(static.stacked)}},
    {Variable: {"eval": cloning.evaluate, "_as_type": static.as_type, "_repr_svg_": _picture}},
    {Backend: {"_program": Program}, Storage: {"open_places": staticmethod(session.open_places)}},
    operators.METHODS,
    pickling.METHODS,
    attributes.THEANO_NAMES,
]


def assemble() -> None:
    """``import tensorfuse`` ends with this."""
    for members in _ATTACHED:
        for cls, added in members.items():
            for name, member in added.items():
                setattr(cls, name, member)
    shared_constructor(randomstate_constructor)
    finder.install()
    when_imported("pytensor", _offer_mode)  # it has no entry points
