"""What a PyTensor function calls: generated code that takes the arguments from its cells and runs our program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import attrgetter

import numpy as np
from pytensor.graph.fg import FunctionGraph
from pytensor.link.utils import raise_with_op
from pytensor.link.vm import VMLinker

from tensorfuse.backend.session import Session
from tensorfuse.backend.source import Source, listed
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.build import Task, rewriting
from tensorfuse.pytensor_mode.host import Cell, Performed, as_scalar, is_scalar, our_type
from tensorfuse.pytensor_mode.translate import translated
from tensorfuse.runtime.program import Program

Shape = tuple[int, ...] | None
#: What our ops raise for a bad value or shape.
_REFUSALS = (ArithmeticError, AssertionError, IndexError, ValueError)


class Caller:
    """It compiles at the first call, for the shapes of that call, so that later ones do no arithmetic on shapes.

    When an argument's shape changes, it compiles again, for any shape of that argument.
    """

    __call__ = property(attrgetter("_call"))  # no frame of ours before the generated code

    def __init__(self, fgraph: FunctionGraph, cells: Sequence[Cell], session: Session, allow_gc: bool) -> None:
        self.fgraph, self.cells, self.session, self.allow_gc = fgraph, cells, session, allow_gc
        self.storage_map = dict(zip(fgraph.inputs, cells, strict=True))
        #: The results are returned too, but a ``Scan`` that has this mode for its step looks here.
        self.result_cells: list[Cell] = [[None] for _ in fgraph.outputs]
        self._shapes: list[Shape] | None = None
        self._left_to_pytensor = 0
        self._forget()

    def _forget(self) -> None:
        self._program: Program | None = None
        self._call: Callable[[], Sequence[object]] = self._compile_and_call

    @cached_property
    def _graph(self) -> Graph:
        inputs = [our_type(x.type)(x.name) for x in self.fgraph.inputs]
        with rewriting():
            return Graph(inputs, translated(self.fgraph, inputs))

    def _compile_and_call(self) -> Sequence[object]:
        pairs = zip(self._graph.inputs, self.cells, strict=True)
        shapes = [_filtered(x, cell[0]).shape if is_tensor(x) else None for x, cell in pairs]
        self._shapes = [new if new == old else None for new, old in zip(shapes, self._shapes or shapes, strict=True)]
        self._program = self._planned(self._shapes)
        self._call = self._generated(self._program, self._shapes)
        self.session.functions.add(self)
        return self._call()

    def _planned(self, shapes: Sequence[Shape]) -> Program:
        return self.session.engine.program(Task(self._graph, len(shapes), (), tuple(shapes)), [])

    def _generated(self, program: Program, shapes: Sequence[Shape]) -> Callable[[], Sequence[object]]:
        """Arguments are checked even with ``trust_input``: native code would misread one of another type."""
        code, names = Source({"ndarray": np.ndarray, "program": program, "caller": self}), []
        with code.block("def call()"):
            for x, cell, shape in zip(self._graph.inputs, self.cells, shapes, strict=True):
                names.append(name := code.let(f"{code.ref(cell)}[0]"))
                if not is_tensor(x):
                    continue
                tests = [f"type({name}) is not ndarray", f"{name}.dtype != {code.ref(np.dtype(x.dtype))}"]
                if shape is None:
                    tests.append(f"{name}.ndim != {x.ndim}")
                    tests += [f"{name}.shape[{axis}] != 1" for axis, flag in enumerate(x.broadcastable) if flag]
                code.line(f"if {' or '.join(tests)}: {name} = {code.ref(partial(_filtered, x))}({name})")
                if shape is not None:
                    code.line(f"if {name}.shape != {shape}: return caller._compile_and_call()")
            with code.block("try"):
                code.line(f"results = program.run({', '.join(names)})")
            with code.block("except Exception as error"):
                code.line(f"results = caller._recovered(program, error, {listed(names)})")
            code.line("if results is None: results = caller._by_pytensor()")
            for i, y in enumerate(self.fgraph.outputs):
                if is_scalar(y.type):
                    code.line(f"results[{i}] = {code.ref(as_scalar)}(results[{i}])")
            code.line(f"{listed(f'{code.ref(cell)}[0]' for cell in self.result_cells)} = results")
            code.line("return results")
        return code.function("call")

    def _recovered(self, program: Program, error: Exception, arguments: list[object]) -> list[object] | None:
        try:
            return program.recover(error, arguments)
        except _REFUSALS as refusal:
            raise_if_from_handler(refusal)
            return None

    def _by_pytensor(self) -> list[object]:
        """Where our ops refuse a call, PyTensor's own say what it means: mostly an error, in its class and words.

        A few give a value, as ``solve`` gives NaN for a singular matrix.
        """
        linker = VMLinker(allow_gc=False, use_cloop=False, c_thunks=False).accept(self.fgraph)
        vm, _, outputs = linker.make_thunk(input_storage=[list(cell) for cell in self.cells])
        try:
            vm()
        except Exception:
            if hasattr(vm, "position_of_error"):
                at = vm.position_of_error
                raise_with_op(self.fgraph, vm.nodes[at], vm.thunks[at], storage_map=vm.storage_map)
            raise
        self._left_to_pytensor += 1
        return [y.data for y in outputs]

    def host_ops(self) -> list[str]:
        return sorted({str(node.op) for node in self._graph.all_nodes() if isinstance(node.op, Performed)})

    def explain(self, ir: bool) -> str:
        program = self._program or self._planned([None] * len(self.cells))
        lines = [program.explain(ir), f"not translated: {', '.join(self.host_ops()) or 'none'}"]
        if self._left_to_pytensor:
            lines.append(f"calls that our ops refused and PyTensor's answered: {self._left_to_pytensor}")
        return "\n".join(lines)


def _filtered(x: Variable, value: object) -> np.typing.NDArray[np.generic]:
    try:
        return x.type.filter(value)
    except TypeError as error:
        raise TypeError(f"Bad value for the input '{x}'. {error}") from None
