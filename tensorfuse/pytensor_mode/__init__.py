"""A mode for PyTensor, and so for PyMC, that runs their graphs on our engines. Importing this registers it.

``rewrites``   which of PyTensor's own rewrites run first
``translate``  its graph as ours, by the rules in ``scalars``, ``arrays``, ``linalg``, ``nested`` and ``scan``
``host``       an op that has no rule
``linker``     what PyTensor asks for; ``calls`` is what it then calls

``backend/theano`` goes the other way, and runs our graphs on PyTensor.
"""

from __future__ import annotations

from pytensor.compile import Function
from pytensor.compile.mode import Mode, register_linker, register_mode

from tensorfuse import config
from tensorfuse.pytensor_mode import arrays, linalg, nested, scalars, scan  # noqa: F401  (they add their rules)
from tensorfuse.pytensor_mode.calls import Caller
from tensorfuse.pytensor_mode.linker import TensorfuseLinker
from tensorfuse.pytensor_mode.rewrites import QUERY

__all__ = ["explain", "host_ops", "mode"]


def mode(backend: str | None = None) -> Mode:
    """The mode ``"TENSORFUSE"``, on ``backend`` if one is named, and otherwise on the session's."""
    return Mode(TensorfuseLinker(backend=backend and config.backend_name(backend)), QUERY)


def explain(function: Function, ir: bool = False) -> str:
    """Where and how a function that PyTensor compiled in this mode runs. On llvm, ``ir`` adds the loop IR."""
    return _caller(function).explain(ir)


def host_ops(function: Function) -> list[str]:
    """The ops of such a function that are not translated, and run their own ``perform``."""
    return _caller(function).host_ops()


def _caller(function: Function) -> Caller:
    caller = getattr(function, "vm", None)
    if not isinstance(caller, Caller):
        raise TypeError(f"Expected a function from pytensor.function(..., mode='TENSORFUSE'); got {function!r}.")
    return caller


register_linker("tensorfuse", TensorfuseLinker())
register_mode("TENSORFUSE", mode())
