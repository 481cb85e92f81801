"""Make ``import theano``, and each of its submodules, give tensorfuse."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType

from tensorfuse.legacy.process import PACKAGE, theano_version
from tensorfuse.legacy.process.importing import Provide, when_imported
from tensorfuse.legacy.upward import become_theano, package

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STAR = """
    Apply Constant In Lop Mode Op OpFromGraph OrderedUpdates Out Param Rop Type Variable as_op change_flags clone
    compile config dot foldl foldr function gof grad gradient map pp pprint printing reduce scalar scan scan_module
    shared tensor
"""


def _make_theano() -> ModuleType:
    """The one module that is not tensorfuse's own: each of the two has its version to report."""
    tensorfuse = package()
    theano = ModuleType("theano", tensorfuse.__doc__)
    become_theano(theano)
    vars(theano).update(
        theano=theano,
        __file__=tensorfuse.__file__,
        __path__=[],
        __package__="theano",
        __spec__=_Finder().find_spec("theano"),
        __all__=_STAR.split(),
        __getattr__=lambda name: theano_version() if name == "__version__" else getattr(tensorfuse, our_path(name)),
        __dir__=lambda: sorted({*dir(tensorfuse), *_STAR.split()}),
    )
    return theano


def our_path(path: str) -> str:
    """Theano-PyMC's ``graph`` is Theano's ``gof``, not our package of that name."""
    first, dot, rest = path.partition(".")
    return {"graph": "gof"}.get(first, first) + dot + rest


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "theano":
            return Provide(_make_theano).spec(name, os.path.join(PACKAGE, "__init__.py"))
        if not name.startswith("theano."):
            return None
        ours = our_path(name.removeprefix("theano."))
        if f"tensorfuse.{ours}" not in sys.modules and find_spec(f"tensorfuse.{ours}") is None:
            return None
        return Provide(lambda: package(ours)).spec(name)


class _Ourselves:
    """Finds the tensorfuse that these hooks belong to, in a process whose path has none or another."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [os.path.dirname(PACKAGE)]) if name == "tensorfuse" else None


def _read_old_pickles(pickle: Any) -> None:
    from tensorfuse.legacy.hooks.unpickling import Unpickler, extend, load, loads

    load.__module__ = loads.__module__ = "pickle"  # other libraries pickle these by name
    for module in (pickle, import_module("_pickle")):
        vars(module).update(Unpickler=Unpickler, load=load, loads=loads)
    extend(pickle._Unpickler)


def _tell_pip(pip: ModuleType) -> None:
    from tensorfuse.legacy.libraries.packages import tell_pip

    tell_pip(pip)


def install() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("theano") is not None:
        raise RuntimeError(
            "The real Theano is already imported. Restart Python, and call install_as_theano() before anything "
            "imports theano."
        )
    sys.meta_path.insert(0, _Finder())
    sys.meta_path.insert(0, _Ourselves())
    when_imported("pickle", _read_old_pickles)
    when_imported("pip", _tell_pip)
