"""Regions as generated NumPy code. Shared variables stay on the host."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorfuse.backend.contract import Kernel, Region
from tensorfuse.backend.eager import Emitter, writes_as_it_goes
from tensorfuse.backend.numpy.fusion import fusions
from tensorfuse.backend.numpy.lowering import LOWERINGS, UFUNCS
from tensorfuse.backend.on_host import HostBackend
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.plan.fuse import fuse


def _error_state() -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Functions that silence floating-point warnings, as compiled engines do, and restore them.

    ``numpy.errstate`` would cost as much as the rest of a small call.
    """
    with np.errstate(all="ignore"):
        if hasattr(np, "geterrobj"):
            get, put, silent = np.geterrobj, np.seterrobj, list(np.geterrobj())  # type: ignore[attr-defined]
            return lambda: (get(), put(silent))[0], put
        state = getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]
        if state is not None:
            return partial(state.set, state.get()), state.reset
    return lambda: np.seterr(all="ignore"), lambda old: np.seterr(**old)


_silence, _restore = _error_state()


class NumpyEmitter(Emitter):
    lowerings = LOWERINGS
    writes_into = {*UFUNCS, "sigmoid", "softplus"}

    def constant(self, x: Constant) -> Any:
        return x.data

    def from_int(self, name: str, dtype: str) -> str:
        return f"{self.ref(np.dtype(dtype).type)}({name})"

    def upload(self, name: str, x: Variable) -> str:
        return name

    download = upload

    def copy(self, name: str) -> str:
        return f"{self.ref(np.array)}({name}, order='C')"

    def stack(self, name: str, element: Variable) -> str:
        empty = np.zeros((0, *map(int, element.broadcastable)), element.dtype)
        return f"{self.ref(np.array)}({name} or {self.ref(empty)})"

    def guarded(self, emit: Callable[[], None]) -> None:
        token = self.code.let(f"{self.ref(_silence)}()")
        with self.code.block("try"):
            emit()
        with self.code.block("finally"):
            self.code.line(f"{self.ref(_restore)}({token})")


class Engine(HostBackend):
    name = "numpy"
    sums_pairwise = True
    eager = True
    lowerings = LOWERINGS

    def supports(self, node: Apply) -> bool:
        """Any primitive with a NumPy meaning, which runs where there is no lowering."""
        known = node.op.has_meaning or node.op.name in LOWERINGS
        return known and all(map(self.holds, (*node.inputs, *node.outputs)))

    def runs_whole(self, node: Apply) -> bool:
        return writes_as_it_goes(self, node)

    def compile(self, region: Region) -> Kernel:
        return NumpyEmitter(self).kernel(
            replace(region, graph=fuse(region.graph, partial(fusions, as_written=region.as_written)))
        )

    def describe(self, kernel: Kernel) -> str:
        return "generated NumPy code"
