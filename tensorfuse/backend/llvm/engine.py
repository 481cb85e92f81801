"""Regions as native calls on NumPy's arrays. Shared variables stay on the host."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorfuse.backend import interrupts
from tensorfuse.backend.by_shapes import ByShapes, Key
from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.contract import Form, Kernel, Region, timing
from tensorfuse.backend.llvm import jit, machine, threads
from tensorfuse.backend.llvm.layout import History, Layout, Table
from tensorfuse.backend.llvm.memory import Memory
from tensorfuse.backend.llvm.timing import time_parts
from tensorfuse.backend.on_host import HostBackend
from tensorfuse.backend.source import Source, listed
from tensorfuse.codegen import report
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.frames import SCATTERED
from tensorfuse.codegen.lower.primitives import LOWERINGS, can_lower
from tensorfuse.codegen.program import Program
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.support import is_called, runs_natively
from tensorfuse.graph.hints import Array
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Apply, Variable, user_line
from tensorfuse.ops.axes import dimshuffle
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.evaluate import CheckFailed
from tensorfuse.ops.generators import GeneratorState
from tensorfuse.ops.switches import without_scipys_threads
from tensorfuse.plan.build import rewriting

_MOST_LAYOUTS, _MOST_TURNINGS = 32, 4  # kept for each region
_LEAST_TURNED = 2**14  # elements: fewer are copied sooner than more code is made


class _Layouts(ByShapes):
    def __init__(self, region: Region, memory: Memory, disk: CodeCache, turns: bool = True) -> None:
        super().__init__(region)
        self.turned = _Turned(region, memory, disk) if turns else None
        self.memory, self.disk, self.site = memory, disk, user_line()
        self.layouts: deque[tuple[Layout, Callable[[Table, Key], Kernel]]] = deque(maxlen=_MOST_LAYOUTS)
        self.history = History()
        self.timed: tuple[Program, report.Seconds] | None = None

    def operand(self, code: Source, name: str, x: Variable, form: Form) -> str | None:
        is_number = not x.ndim and form is not Form.SIZE
        as_array = f"{code.ref(np.asarray)}({name}, {code.ref(np.dtype(x.dtype))})"
        return as_array if is_number else super().operand(code, name, x, form)

    def make(self, key: Key) -> Kernel:
        if timing.get():
            return partial(self._timed, key)
        numbers = self.history.note(key)
        for layout, caller in self.layouts:  # the oldest first, so that a key gets the same code each time
            if (table := layout.table_for(numbers)) is not None:
                return caller(table, key)
        with rewriting():
            layout = Layout(self.region, key, self.history.moving, _schedule(), self.disk)
            self.layouts.append((layout, caller := _caller(layout, self.memory, self.turned)))
        return caller(layout.table, key)

    def program(self, key: Key) -> Program:
        with rewriting():
            plain = [item if isinstance(item, tuple) else int(item) for item in key]
            return Program(self.region.graph, plain, self.region.writes, self.region.in_part, _schedule())

    def _timed(self, key: Key, *inputs: Array) -> Sequence[Array]:
        program, layout = self.program(key), Layout(self.region, key, {}, _schedule(), self.disk)
        self.timed = program, time_parts(program, layout, inputs)
        return _caller(layout, self.memory, None)(layout.table, key)(*inputs)


class _Turned:
    """Reads large inputs in Fortran's order, such as a transpose or a data frame's values, where they lie."""

    def __init__(self, region: Region, memory: Memory, disk: CodeCache) -> None:
        self.region, self.memory, self.disk = region, memory, disk
        self.layouts: dict[tuple[int, ...], _Layouts] = {}

    def __call__(self, key: Key, *given: Array) -> Sequence[Array] | None:
        """None if there is no such input."""
        region = self.region
        arrays = dict(zip((i for i, form in enumerate(region.forms) if form is not Form.SIZE), given, strict=True))
        turned = tuple(i for i, x in arrays.items() if i not in region.writes.values() and _is_worth_turning(x))
        if not turned or turned not in self.layouts and len(self.layouts) >= _MOST_TURNINGS:
            return None
        if turned not in self.layouts:
            self.layouts[turned] = _Layouts(_with_transposes(region, turned), self.memory, self.disk, False)
        key = tuple(item[::-1] if i in turned else item for i, item in enumerate(key))
        return self.layouts[turned].kernel_for(key)(*(x.T if i in turned else x for i, x in arrays.items()))


def _is_worth_turning(x: Array) -> bool:
    return x.size >= _LEAST_TURNED and x.dtype.kind != "c" and x.flags.f_contiguous and not x.flags.c_contiguous


def _with_transposes(region: Region, turned: Collection[int]) -> Region:
    """It takes the transposes of those inputs."""
    inputs, operands = list(region.graph.inputs), list(region.graph.inputs)
    for i in turned:
        inputs[i] = tensor_type(inputs[i].dtype, inputs[i].broadcastable[::-1])()
        operands[i] = dimshuffle(inputs[i], range(inputs[i].ndim)[::-1])
    with rewriting():
        return replace(region, graph=Graph(inputs, *region.graph.inline(operands)))


def _schedule() -> Schedule:
    return Schedule(jit.target().vector_bytes, threads.threads())


def _caller(layout: Layout, memory: Memory, turned: _Turned | None) -> Callable[[Table, Key], Kernel]:
    code = Source({"maker": memory.maker, "run": machine.runner(), "take": memory.arena, "give": memory.idle.append})
    code.namespace |= {"partial": partial, "layout": layout}  # the layout keeps the code and the constants alive
    names, shapes = [code.fresh("a") for _ in range(layout.n_inputs)], [code.fresh() for _ in layout.dtypes]
    with code.block("def caller(table, key)"):
        code.line(f"words, last_words, arena_bytes, {listed(shapes)} = table")
        forms = [f"({n}, {code.ref(np.dtype(d))})" for n, d in zip(shapes, layout.dtypes, strict=True)]
        made = [code.let(f"maker{form}") + form for form in forms]
        with code.block(f"def call({', '.join(names)})"):
            arrays = [code.let("take(arena_bytes)"), *names]
            arrays += map(code.let, made)
            code.line(f"arrays = words, {code.ref(threads.pool)}, {', '.join(arrays)},")
            with code.block("if status := run(arrays)"):
                if turned is not None:
                    other = f"{code.ref(turned)}(key, {', '.join(names)})"
                    with code.block(f"if status == {SCATTERED}"):
                        code.line(f"give({arrays[0]})")
                        code.line(f"if (results := {other}) is not None: return results")
                        code.line(f"arrays = *arrays[:2], ({arrays[0]} := take(arena_bytes)), *arrays[3:]")
                code.line(f"arrays = {code.ref(_unusual)}(status, arrays)")
            if layout.table.last_words is None:
                code.line(f"give({arrays[0]})")
            else:
                write = "partial(run, (last_words, *arrays[1:]))"
                code.line(f"{code.ref(interrupts.at_last)}({write}, partial(give, {arrays[0]}))")
            code.line(f"return {listed(f'arrays[{2 + position}]' for position in layout.results)}")
        code.line("return call")
    return code.function("caller")


def _unusual(status: int, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    if status == SCATTERED:
        arrays = tuple(np.require(x, requirements=["C", "A"]) for x in arrays)
        status = machine.runner()(arrays)
    machine.raise_for(status, arrays[2])
    return arrays


class Engine(HostBackend):
    name = "llvm"
    checks_first = defers_writes = overwrites_arguments = True
    splits_complex = True
    dtypes = (SIZES.keys() - {"ptr"}).union(COMPLEX_DTYPES)
    lowerings = LOWERINGS

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.memory = Memory()
        self.disk = CodeCache(self.setting("cache_dir"), "llvm", jit.MOST_FILES)
        machine.load(self.disk)

    def holds(self, x: Variable) -> bool:
        if not super().holds(x):
            return isinstance(x.type, GeneratorState)
        return x.dtype != "float16" or jit.target().converts_halves

    def supports(self, node: Apply) -> bool:
        return super().supports(node) and can_lower(node)

    def runs_whole(self, node: Apply) -> bool:
        def can_call(each: Apply) -> bool:
            return all(map(self.holds, (*each.inputs, *each.outputs)))

        return runs_natively(node, self.supports, can_call, can_resize=True)

    def calls_host(self, node: Apply) -> bool:
        return is_called(node, self.supports)

    def compile(self, region: Region) -> Kernel:
        kernel = _Layouts(region, self.memory, self.disk).kernel()
        # With LAPACK's own threads, a result's last bits would depend on their number.
        by_lapack = any(
            node.op.name in ("cholesky", "cholesky_or_nan", "solve", "solve_triangular")
            for node in region.graph.all_nodes()
        )
        return without_scipys_threads(kernel) if by_lapack else kernel

    def describe(self, kernel: Kernel) -> str:
        return f"native code with {jit.target().vector_bytes * 8}-bit vectors, on {threads.threads()} thread(s)"

    def details(self, kernel: Kernel, shapes: Key | None, ir: bool) -> list[str]:
        maker: _Layouts = vars(kernel)["maker"]
        key = next(reversed(maker.kernels), shapes)
        if key is None:
            return ["its loops are chosen when it is called"]
        try:
            program, seconds = maker.timed or (maker.program(key), {})
        except CheckFailed:
            return ["these shapes do not fit it"]
        return report.summary(program, seconds, maker.site) + (report.listing(program, maker.site) if ir else [])

    def close(self) -> None:
        self.memory.clear()
