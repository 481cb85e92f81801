"""Theano's old paths, its pickles, and the import hook that lets old programs run unchanged."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tensorfuse import lazy, runner

if TYPE_CHECKING:
    from tensorfuse.legacy.pickles.files import load, load_arrays

__all__ = ["install_as_theano", "load", "load_arrays"]


def install_as_theano(restore: bool = True, py2: bool = False) -> None:
    """From now on ``import theano`` gives tensorfuse, in this process and in those that it starts.

    With ``restore``, what old programs need from older Python, NumPy and SciPy is put back, as under the runner.
    With ``py2``, the project's files that are imported from now on are converted from Python 2.
    """
    if py2 and find_spec("fissix") is None:
        raise ImportError("py2=True needs the fissix library: pip install fissix")
    runner.install(restore, py2)
    os.environ.update(runner.environment(restore, runner.state.py2))


lazy.provide(__name__, {"legacy.pickles.files": "load load_arrays"})
