"""What the runner installs in each Python process.

This package loads before the program's first line, without ``tensorfuse`` itself. So it imports only the standard
library and its own modules, by their full names, until the program asks for more.
"""

from __future__ import annotations

import os
import sys

HOME = os.path.dirname(os.path.abspath(__file__))
PACKAGE = os.path.dirname(HOME)
STARTUP = os.path.join(HOME, "startup")

AS_THEANO = "TENSORFUSE_AS_THEANO"
RESTORE = "TENSORFUSE_RUN_RESTORE"
PY2 = "TENSORFUSE_RUN_PY2"
BENCH = "TENSORFUSE_RUN_BENCH"


def environment(restore: bool, py2: bool) -> dict[str, str]:
    """The variables under which a new Python process installs the hooks."""
    inherited = os.environ.get("PYTHONPATH", "")
    rest = [entry for entry in inherited.split(os.pathsep) if entry != STARTUP] if inherited else []
    return {
        AS_THEANO: "1",
        RESTORE: str(int(restore)),
        PY2: str(int(py2)),
        "PYTHONPATH": os.pathsep.join([STARTUP, *rest]),
    }


def install(restore: bool) -> None:
    from tensorfuse.runner.as_theano import install as install_theano
    from tensorfuse.runner.restorations import install as install_restorations

    install_theano()
    if restore:
        install_restorations()


def start() -> None:
    """Do what the runner's environment asks, as a process starts."""
    from tensorfuse.runner.tracebacks import install as install_tracebacks

    restore, py2 = os.environ.get(RESTORE) != "0", os.environ.get(PY2) == "1"
    if py2:
        from importlib.util import find_spec

        py2 = find_spec("fissix") is not None  # it is not, in another Python that a command happens to start
    install(restore)
    install_tracebacks(py2)
    if py2:
        from tensorfuse.runner.py2.loading import install as install_py2

        install_py2()
    if os.environ.pop(BENCH, None):
        _record()


def _record() -> None:
    import atexit
    from importlib import import_module

    recording = import_module("tensorfuse.cli.bench").recording()
    recording.__enter__()

    def finish() -> None:
        error = getattr(sys, "last_value", None)
        recording.__exit__(*((type(error), error, error.__traceback__) if error else (None, None, None)))

    atexit.register(finish)
