"""The object that PyTensor asks to make a graph callable."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from pytensor.graph.fg import FunctionGraph
from pytensor.link.basic import Container, PerformLinker

from tensorfuse.backend.session import get_session
from tensorfuse.pytensor_mode import rewrites
from tensorfuse.pytensor_mode.calls import Caller
from tensorfuse.pytensor_mode.host import Cell


class TensorfuseLinker(PerformLinker):
    """It holds no compiled code, so PyTensor can pickle it with a function, which then compiles again."""

    required_rewrites = rewrites.REQUIRED
    incompatible_rewrites = rewrites.INCOMPATIBLE

    def __init__(self, allow_gc: bool | None = None, backend: str | None = None) -> None:
        super().__init__(allow_gc=allow_gc)
        self.backend = backend

    def __repr__(self) -> str:
        return f"TensorfuseLinker(backend={self.backend!r})"

    def accept(self, fgraph: FunctionGraph, no_recycling: object = None, profile: object = None) -> TensorfuseLinker:
        """We recycle no output's memory. The backend is settled here, so that it goes along to another process."""
        linker = copy.copy(self)
        linker.fgraph, linker.backend = fgraph, get_session(self.backend).backend
        return linker

    def make_thunk(
        self, input_storage: Sequence[Cell] | None = None, **unused: object
    ) -> tuple[Caller, list[Container], list[Container]]:
        """PyTensor's function stores the updates, which are among the results."""
        inputs, outputs = self.fgraph.inputs, self.fgraph.outputs
        cells = input_storage or [[None] for _ in inputs]
        caller = Caller(self.fgraph, cells, get_session(self.backend), self.allow_gc)
        containers = [Container(x, cell) for x, cell in zip(inputs, cells, strict=True)]
        made = [Container(y, cell, readonly=True) for y, cell in zip(outputs, caller.result_cells, strict=True)]
        return caller, containers, made
