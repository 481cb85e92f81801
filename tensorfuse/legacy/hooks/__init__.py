"""What the runner installs in each Python process. Each part is imported only where it is asked for."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from tensorfuse.legacy.process import state
from tensorfuse.legacy.upward import benchmark_recording

# An import statement that finds a package above its module missing goes on to load tensorfuse itself.
import_module("tensorfuse.legacy.libraries")

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

AS_THEANO = "TENSORFUSE_AS_THEANO"
RESTORE = "TENSORFUSE_RUN_RESTORE"
PY2 = "TENSORFUSE_RUN_PY2"
BENCH = "TENSORFUSE_RUN_BENCH"
#: JSON of the options that stand in for edits: see ``overrides.py``.
OVERRIDES = "TENSORFUSE_RUN_OVERRIDES"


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


def install(restore: bool, py2: bool = False) -> None:
    from tensorfuse.legacy.hooks.as_theano import install as install_theano
    from tensorfuse.legacy.hooks.loading import install as install_loading
    from tensorfuse.legacy.libraries.restoring import install as install_restorations

    install_theano()
    state.restore, state.py2 = state.restore or restore, state.py2 or py2
    if restore:
        install_restorations()
    install_loading()


def start() -> None:
    """Do what the runner's environment asks, as a process starts."""
    from tensorfuse.legacy.hooks.tracebacks import install as install_tracebacks

    restore, py2 = os.environ.get(RESTORE) != "0", os.environ.get(PY2) == "1"
    if py2:
        from importlib.util import find_spec

        py2 = find_spec("fissix") is not None  # it is not, in another Python that a command happens to start
    install(restore, py2)
    install_tracebacks()
    if os.environ.pop(BENCH, None):
        _record()
    if os.environ.get(OVERRIDES):
        from tensorfuse.legacy.hooks.overrides import install as install_overrides

        install_overrides(os.environ[OVERRIDES])


def _record() -> None:
    import atexit

    recording = benchmark_recording()
    recording.__enter__()

    def finish() -> None:
        if error := getattr(sys, "last_value", None):
            recording.__exit__(type(error), error, error.__traceback__)
        else:
            recording.__exit__(None, None, None)

    atexit.register(finish)
