"""Theano's old paths, its pickles, and the import hook that lets old programs run unchanged."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tensorfuse import lazy, runner

if TYPE_CHECKING:
    from tensorfuse.legacy.pickles.files import load, load_arrays

__all__ = ["install_as_theano", "load", "load_arrays"]


def install_as_theano(restore: bool = True) -> None:
    """From now on ``import theano`` gives tensorfuse, in this process and in those that it starts.

    With ``restore``, what old programs need from older Python, NumPy and SciPy is put back, as under the runner.
    """
    runner.install(restore)
    os.environ.update(runner.environment(restore, py2=os.environ.get(runner.PY2) == "1"))


lazy.provide(__name__, {"legacy.pickles.files": "load load_arrays"})
