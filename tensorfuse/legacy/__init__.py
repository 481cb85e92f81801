"""All that serves old programs: Theano's dialect and its pickles, Python 2, old libraries, and the hooks.

Under the runner this package loads before the program's first line, without ``tensorfuse`` itself, as do ``hooks``,
``py2``, ``libraries`` and ``process``. They reach the rest only through ``upward``. They import modules by their full
names, since ``from tensorfuse.legacy import hooks`` would load ``tensorfuse``.
"""

from __future__ import annotations

import os
from importlib.util import find_spec

from tensorfuse.legacy.hooks import environment, install
from tensorfuse.legacy.process import state
from tensorfuse.legacy.upward import pickle_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorfuse.legacy.pickles.files import load, load_arrays

__all__ = ["install_as_theano", "load", "load_arrays"]


def install_as_theano(restore: bool = True, py2: bool = False) -> None:
    """From now on ``import theano`` gives tensorfuse, in this process and in those that it starts.

    With ``restore``, what old programs need from older Python, NumPy and SciPy is put back, as under the runner.
    With ``py2``, the project's files that are imported from now on, and a notebook's later cells, are converted
    from Python 2.
    """
    if py2 and find_spec("fissix") is None:
        raise ImportError("py2=True needs the fissix library: pip install fissix")
    install(restore, py2)
    os.environ.update(environment(restore, state.py2))


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(pickle_files(), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
