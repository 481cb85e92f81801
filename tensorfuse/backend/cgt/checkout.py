"""Import CGT from a checkout. Its source is Python 2, and is converted in memory; nothing else is."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType

from tensorfuse.legacy.py2.conversion import convert

_PACKAGES = ("cgt", "thirdparty")


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        tree, vars(module)["__builtins__"] = convert(self.get_data(self.path), self.path)
        exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))


class _Finder:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path or [self.folder]) if name.partition(".")[0] in _PACKAGES else None
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


def load(folder: str) -> ModuleType:
    folder = os.path.abspath(os.path.expanduser(folder)) if folder else ""
    if not folder or not os.path.isfile(os.path.join(folder, "cgt", "core.py")):
        raise ImportError(
            f"The cgt backend needs a checkout of CGT, which is not on PyPI; got {folder or 'none'}. Clone "
            "https://github.com/joschu/cgt, and set TENSORFUSE_CGT_PATH to the folder that holds cgt/core.py."
        )
    if find_spec("fissix") is None:
        raise ImportError("The cgt backend needs the fissix library to read CGT's Python 2: pip install fissix")
    if "cgt" in sys.modules:
        if not os.path.samefile(os.path.dirname(str(sys.modules["cgt"].__file__)), os.path.join(folder, "cgt")):
            raise ImportError(f"Another cgt than that of {folder} is imported already. Start a new process.")
        return sys.modules["cgt"]
    sys.meta_path.insert(0, finder := _Finder(folder))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that its compiled executor is missing
            cgt = import_module("cgt")
    finally:
        sys.meta_path.remove(finder)
    # It gives NumPy one of its own types for a dtype, which NumPy no longer takes.
    usual = cgt.core.as_valid_array
    cgt.core.as_valid_array = lambda x, dtype=None: usual(x, getattr(dtype, "dtype", dtype))
    return cgt
