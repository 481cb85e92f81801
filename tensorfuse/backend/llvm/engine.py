"""Regions as native calls on NumPy's arrays. Shared variables stay on the host."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorfuse.backend import interrupts
from tensorfuse.backend.by_shapes import ByShapes, Key
from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.contract import Form, Kernel, Region
from tensorfuse.backend.llvm import jit, machine
from tensorfuse.backend.llvm.ir import SIZES
from tensorfuse.backend.llvm.layout import Layout
from tensorfuse.backend.llvm.lowering import LOWERINGS, can_lower
from tensorfuse.backend.on_host import HostBackend
from tensorfuse.backend.source import Source, listed
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.evaluate import CheckFailed
from tensorfuse.ops.switches import without_scipys_threads
from tensorfuse.plan.build import rewriting


class Arenas:
    """Memory for temporaries. Calls that run at the same time have one each, and later calls use them again."""

    def __init__(self) -> None:
        self.idle: list[Array] = []

    def take(self, size: int) -> Array:
        try:
            if len(arena := self.idle.pop()) >= size:
                return arena
            del arena
        except IndexError as error:
            raise_if_from_handler(error)
        memory = np.empty(size + 64, "uint8")
        return memory[-memory.ctypes.data % 64 :]


class _Layouts(ByShapes):
    def __init__(self, region: Region, arenas: Arenas, disk: CodeCache) -> None:
        super().__init__(region)
        self.arenas, self.disk = arenas, disk

    def operand(self, code: Source, name: str, x: Variable, form: Form) -> str | None:
        is_number = not x.ndim and form is not Form.SIZE
        as_array = f"{code.ref(np.asarray)}({name}, {code.ref(np.dtype(x.dtype))})"
        return as_array if is_number else super().operand(code, name, x, form)

    def make(self, key: Key) -> Kernel:
        with rewriting():
            return _caller(Layout(self.region, key, self.disk), self.arenas)


def _caller(layout: Layout, arenas: Arenas) -> Kernel:
    code = Source({"empty": np.empty, "run": machine.runner(), "take": arenas.take, "give": arenas.idle.append})
    code.namespace |= {"partial": partial, "layout": layout}  # the layout keeps the constants alive
    names = [code.fresh("a") for _ in range(layout.count - 1 - len(layout.shapes))]
    with code.block(f"def call({', '.join(names)})"):
        arrays = [code.let(f"take({layout.arena_bytes})"), *names]
        arrays += [code.let(f"empty({shape}, {code.ref(np.dtype(dtype))})") for shape, dtype in layout.shapes]
        code.line(f"arrays = {code.ref(layout.words)}, {code.ref(machine.pool)}, {', '.join(arrays)},")
        with code.block("if status := run(arrays)"):
            code.line(f"arrays = {code.ref(_unusual)}(status, arrays)")
        if layout.last_words is None:
            code.line(f"give({arrays[0]})")
        else:
            write = f"partial(run, ({code.ref(layout.last_words)}, *arrays[1:]))"
            code.line(f"{code.ref(interrupts.at_last)}({write}, partial(give, {arrays[0]}))")
        code.line(f"return {listed(f'arrays[{2 + (position or 0)}]' for position in layout.results)}")
    return code.function("call")


def _unusual(status: int, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    if status == machine.SCATTERED:
        arrays = tuple(np.require(x, requirements=["C", "A"]) for x in arrays)
        status = machine.runner()(arrays)
    if status == machine.INTERRUPTED:
        machine.raise_again(arrays[2])
    if status:
        raise CheckFailed
    return arrays


class Engine(HostBackend):
    name = "llvm"
    checks_first = defers_writes = True
    splits_complex = True
    dtypes = (SIZES.keys() - {"ptr"}).union(COMPLEX_DTYPES)
    lowerings = LOWERINGS

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.arenas = Arenas()
        self.disk = CodeCache(self.setting("cache_dir"), "llvm", jit.MOST_FILES)
        machine.load(self.disk)

    def supports(self, node: Apply) -> bool:
        return super().supports(node) and can_lower(node)

    def compile(self, region: Region) -> Kernel:
        kernel = _Layouts(region, self.arenas, self.disk).kernel()
        # With LAPACK's own threads, a result's last bits would depend on their number.
        by_lapack = any(node.op.name in ("cholesky", "solve", "solve_triangular") for node in region.graph.all_nodes())
        return without_scipys_threads(kernel) if by_lapack else kernel

    def describe(self, kernel: Kernel) -> str:
        return f"native code with {jit.target().vector_bytes * 8}-bit vectors, on {machine.threads()} thread(s)"

    def close(self) -> None:
        self.arenas.idle.clear()
