"""Where Theano and PyTensor differ: types, the scan node, the rewrites to run, and how a function is called."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensorfuse.backend.source import Source, listed

# The plan has simplified the graph already, and the engines' algebraic rewrites change results (x / x, 0 * x, sums
# in another order). These are the ones that make it fast: BLAS calls, fused loops, and work in place.
_REWRITES = ("merge1", "merge2", "merge3", "BlasOpt", "elemwise_fusion", "inplace")
_INEXACT = ("local_add_mul_fusion", "add_mul_fusion", "canonicalize", "stabilize", "specialize", "uncanonicalize")


class Step(NamedTuple):
    """The inner graph of a scan. Carries are states of which the engine keeps no trace."""

    elements: list[Any]
    carries: list[Any]
    constants: list[Any]
    results: list[Any]
    new: list[Any]
    stop: list[Any]  # one condition, or none

    @property
    def graph(self) -> tuple[list[Any], list[Any]]:
        return [*self.elements, *self.carries, *self.constants], [*self.results, *self.new, *self.stop]


class Dialect:
    """One of the two engines, either tuned (its optimiser and compiled code) or quick (its Python code)."""

    name: ClassVar[str]
    title: ClassVar[str]
    compiler: ClassVar[str]

    def __init__(self, package: ModuleType, tuned: bool) -> None:
        self.package, self.tuned = package, tuned
        self.T: Any = self.module("tensor")
        self.uses_c = tuned and self.compiler == "C"
        self.uses_numba = tuned and self.compiler == "Numba"

    def module(self, path: str) -> Any:
        return import_module(f"{self.name}.{path}")

    def __str__(self) -> str:
        how = f"{self.compiler} code" if self.tuned else "quick mode"
        return f"{self.title} {self.package.__version__}, {how}"

    def tensor_type(self, dtype: str, pattern: Sequence[bool]) -> Any:
        raise NotImplementedError

    def constant(self, data: np.ndarray, pattern: Sequence[bool]) -> Any:
        if data.dtype.kind == "f" and data.size and not data.any() and np.signbit(data).all():
            return -self.constant(-data, pattern)  # the engine would merge it with 0.0
        return self.T.TensorConstant(self.tensor_type(data.dtype.name, pattern), data)

    def with_pattern(self, x: Any, pattern: tuple[bool, ...]) -> Any:
        """``x``, in a type that broadcasts wherever ``pattern`` says so."""
        raise NotImplementedError

    def scan(self, step: Step) -> Any:
        """The op. Operands: n, sequences, first carries, n for each result, constants. It gives results, carries."""
        raise NotImplementedError

    def settings(self) -> AbstractContextManager[Any]:
        """Set aside those of the user's settings that would break or change our graphs, while one is built."""
        raise NotImplementedError

    def function(self, inputs: list[Any], outputs: list[Any], mutable: Collection[int]) -> Callable[..., Any]:
        """A callable that checks nothing, is safe under threads, and may overwrite the ``mutable`` inputs."""
        raise NotImplementedError

    def _make(self, maker: Any, mode: Any, inputs: list[Any], outputs: list[Any], mutable: Collection[int]) -> Any:
        # The maker, because ``function`` first copies the graph by recursion.
        wrapped = [self.package.In(x, mutable=i in mutable, borrow=i in mutable) for i, x in enumerate(inputs)]
        return maker(wrapped, outputs, mode, on_unused_input="ignore").create([None] * len(inputs))


def _through_cells(function: Any, machine: Any) -> Callable[..., Any]:
    """Run the function's virtual machine directly. Values pass through its cells, so calls take turns."""
    inputs, outputs = ([item.storage for item in group] for group in (function.input_storage, function.output_storage))
    computed = [cell for x, cell in machine.storage_map.items() if x.owner is not None]

    def forget() -> None:
        # An op would reuse what a failed call left behind, which may be a view of that call's arguments.
        for cell in computed:
            cell[0] = None

    code = Source({"lock": threading.Lock(), "machine": machine, "forget": forget})
    names = [code.fresh("a") for _ in inputs]
    cells = [f"{code.ref(cell)}[0]" for cell in (*inputs, *outputs)]
    with code.block(f"def run({', '.join(names)})"), code.block("with lock"):
        with code.block("try"):
            for cell, name in zip(cells, names, strict=False):
                code.line(f"{cell} = {name}")
            code.line("machine()")
            code.line(f"return {listed(cells[len(inputs) :])}")
        with code.block("except BaseException"):
            code.line("forget()")
            code.line("raise")
        with code.block("finally"):
            for cell in cells:
                code.line(f"{cell} = None")
    return code.function("run")


class TheanoDialect(Dialect):
    name, title, compiler = "theano", "Theano", "C"

    def tensor_type(self, dtype: str, pattern: Sequence[bool]) -> Any:
        return self.T.TensorType(dtype, pattern)

    def with_pattern(self, x: Any, pattern: tuple[bool, ...]) -> Any:
        # Its scan and ifelse want equal types, so flags are taken off as well.
        return x if x.broadcastable == pattern else self.T.Rebroadcast(*enumerate(pattern))(x)

    @cached_property
    def mode(self) -> Any:
        query, linker = self.package.gof.Query, self.package.gof.vm.VM_Linker
        if not self.tuned:
            return self.package.Mode(linker(allow_gc=True, use_cloop=False, c_thunks=False), query([]))
        rewrites = query(["fast_run"], exclude=[*_INEXACT, *self._other_stages()])
        naming = self.package.gof.optimizer(self._name_fused_loops)
        naming.name = "name_fused_loops"
        return self.package.Mode(linker(allow_gc=True, use_cloop=True), rewrites.register((naming, 1000)))

    def _name_fused_loops(self, graph: Any) -> None:
        """Theano would name each by its expression written out as a tree, which doubles with every reuse of a value."""
        for node in graph.apply_nodes:
            if isinstance(fused := getattr(node.op, "scalar_op", None), self.package.scalar.Composite):
                fused.name = "Composite"

    def _other_stages(self) -> list[str]:
        stages = self.module("compile.mode").optdb
        kept = {stage.name for tag in _REWRITES for stage in stages.__db__[tag]}
        return [name for name in stages.__position__ if name not in kept]

    def scan(self, step: Step) -> Any:
        info: dict[str, Any] = OrderedDict(
            n_seqs=len(step.elements),
            n_shared_outs=len(step.carries),
            n_nit_sot=len(step.results),
            as_while=bool(step.stop),
            mode=self.mode,
            tap_array=[],
            mit_mot_out_slices=[],
            destroy_map=OrderedDict(),
            truncate_gradient=-1,
            name=None,
            strict=True,
        )
        info.update(dict.fromkeys(("n_mit_mot", "n_mit_mot_outs", "n_mit_sot", "n_sit_sot"), 0))
        info.update(dict.fromkeys(("gpua", "profile", "allow_gc"), False))
        return self.module("scan_module.scan_op").Scan(*step.graph, info)

    def settings(self) -> AbstractContextManager[Any]:
        flags = {"compute_test_value": "off", "warn_float64": "ignore", "on_opt_error": "ignore"}
        flags["traceback.limit"] = "0"  # recording where each node was made takes a quarter of the time
        return self.package.change_flags(flags, cast_policy="custom")

    def function(self, inputs: list[Any], outputs: list[Any], mutable: Collection[int]) -> Callable[..., Any]:
        function = self._make(self.package.FunctionMaker, self.mode, inputs, outputs, mutable)
        return _through_cells(function, function.fn)


class PyTensorDialect(Dialect):
    name, title, compiler = "pytensor", "PyTensor", "Numba"

    def tensor_type(self, dtype: str, pattern: Sequence[bool]) -> Any:
        return self.T.TensorType(dtype, shape=[1 if flag else None for flag in pattern])

    def with_pattern(self, x: Any, pattern: tuple[bool, ...]) -> Any:
        missing = [axis for axis, flag in enumerate(pattern) if flag and not x.broadcastable[axis]]
        return self.T.specify_broadcastable(x, *missing) if missing else x

    @cached_property
    def mode(self) -> Any:
        modes, query = self.module("compile.mode"), self.module("graph.rewriting.db").RewriteDatabaseQuery
        if not self.tuned:
            linker = self.module("link.vm").VMLinker(allow_gc=True, use_cloop=False, c_thunks=False)
            return modes.Mode(linker, query([]))
        tags = (*_REWRITES, "minimum_compile", "introduce_explicit_core_shape_blockwise")
        kept = {stage.name for tag in tags for stage in modes.optdb.__db__[tag]}
        others = [name for name in modes.optdb.__position__ if name not in kept]
        return modes.Mode("numba", query(["fast_run"], exclude=[*_INEXACT, *others]))

    def scan(self, step: Step) -> Any:
        scan = self.module("scan.op")
        counts = len(step.results), len(step.carries), len(step.constants)
        info = scan.ScanInfo(len(step.elements), (), (), (), (), *counts, bool(step.stop))
        return scan.Scan(*step.graph, info, mode=self.mode, allow_gc=False)

    def settings(self) -> AbstractContextManager[Any]:
        flags = {"warn_float64": "ignore", "on_opt_error": "ignore", "cast_policy": "custom", "traceback__limit": 0}
        # With fastmath, 49 / 49 is not 1.
        return self.package.config.change_flags(**flags, numba__fastmath=False)

    def function(self, inputs: list[Any], outputs: list[Any], mutable: Collection[int]) -> Callable[..., Any]:
        function = self._make(self.module("compile.maker").FunctionMaker, self.mode, inputs, outputs, mutable)
        # Numba's function keeps nothing between calls, so it needs neither cells nor a lock.
        return function.vm.jit_fn if self.tuned else _through_cells(function, function.vm)
