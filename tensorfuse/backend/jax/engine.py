"""Regions as XLA executables, one for each set of shapes. Shared variables are ``jax.Array``s, updated by donation."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from contextvars import copy_context
from math import prod
from typing import Any

import jax
import numpy as np

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.contract import Backend, Form, Kernel, Region
from tensorfuse.backend.jax.compiling import MOST_FILES, compiled
from tensorfuse.backend.jax.lowering import LOWERINGS, QUIRKS, JaxTracer, can_lower
from tensorfuse.backend.jax.pacing import Pace
from tensorfuse.backend.jax.windows import precision
from tensorfuse.backend.source import Source, listed
from tensorfuse.backend.tracing import Specialised
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.plan.specialise import Shape

_LARGE_CONSTANT = 1024  # elements; XLA would spend its compile time folding and copying larger ones
_LARGE_RESULT = 2**16  # bytes; from here on a copy costs more than taking the buffer over
_WIDE = ("int64", "uint64", "float64", "complex128")


def _find_device(name: str) -> Any:
    platform, _, number = name.partition(":")
    if platform != "cpu":  # or JAX takes three quarters of the memory at once
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError:
        devices = []
    if int(number or 0) >= len(devices):
        raise ValueError(
            f"The device {name!r} is not available to the jax backend: JAX finds {len(devices)} {platform} devices. "
            "Set TENSORFUSE_DEVICE (or device=) to cpu, or install a build of JAX for your GPU."
        )
    return devices[int(number or 0)]


class _TakenOver:
    """A finished result's memory, offered to NumPy as writable. Nothing else may refer to the result."""

    def __init__(self, value: Any) -> None:
        self.view = np.asarray(value)
        interface = self.view.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def _take_over(value: Any) -> np.ndarray:
    array = np.asarray(taken := _TakenOver(value))
    return array.view(taken.view.dtype) if array.dtype.kind == "V" else array  # the interface has no bfloat16


def _aligned_copy(array: Any) -> np.ndarray:
    """JAX would copy an array again unless it starts on a multiple of 64 bytes."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, raw, -raw.ctypes.data % 64)
    copy[...] = array
    return copy


class Engine(Backend):
    name = "jax"
    writes_at_once = True
    compiles_each_shape = True
    sums_pairwise = True
    lowerings = LOWERINGS
    quirks = QUIRKS

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.jax_device = _find_device(device)
        self._tf32 = self.setting("tf32")
        self._disk = CodeCache(self.setting("cache_dir"), "jax", MOST_FILES)
        self._sharding = jax.sharding.SingleDeviceSharding(self.jax_device)
        self._constants: weakref.WeakKeyDictionary[Variable, Any] = weakref.WeakKeyDictionary()

    def is_native(self, x: Any) -> bool:
        return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)

    def supports(self, node: Apply) -> bool:
        return super().supports(node) and can_lower(node)

    def compile(self, region: Region) -> Kernel:
        return Specialised(self, region, self._build).call

    def describe(self, kernel: Any) -> str:
        return f"jax.jit, compiled for {len(kernel.specialised.kernels)} sets of shapes"

    def _build(self, region: Region, shapes: list[Shape]) -> Kernel:
        graph = region.graph
        read = {x for node in graph.nodes() for x in node.inputs}
        # JAX pairs donated arguments with results of the same type, in order: so those results go first.
        pairs = sorted((i, k) for k, i in region.writes.items() if graph.inputs[i] in read)
        order = list(dict.fromkeys([*(k for _, k in pairs), *range(len(graph.outputs))]))
        large, pace = _large_constants(graph), Pace()

        def region_function(*values: Any) -> list[Any]:
            given: dict[Variable, Any] = dict(zip(large, values[len(shapes) :], strict=True))
            tracer = JaxTracer(given, on_cpu=self.device == "cpu", pace=None if region.writes else pace)
            context = copy_context()
            if self._tf32:
                context.run(precision.set, jax.lax.Precision.DEFAULT)
            results = context.run(tracer.trace, graph, values[: len(shapes)])
            return [results[k] for k in order]

        all_shapes = [*shapes, *(x.data.shape for x in large)]
        with jax.enable_x64(True), jax.disable_jit(False), jax.default_device(self.jax_device), jax.set_mesh(None):
            types = [
                jax.ShapeDtypeStruct(shape, x.dtype, sharding=self._sharding)
                for x, shape in zip([*graph.inputs, *large], all_shapes, strict=True)
            ]
            # The text names the stored executable, so it must show the arguments that these shapes leave unread too.
            jitted = jax.jit(
                region_function, donate_argnums=[i for i, _ in pairs], out_shardings=self._sharding, keep_unused=True
            )
            lowered = jitted.lower(*types)
            executable = compiled(lowered, self.jax_device, None if pace.is_used else self._disk)
        sizes = {k: prod(info.shape) * info.dtype.itemsize for k, info in zip(order, lowered.out_info, strict=True)}
        kernel = self._caller(region, executable, large, sizes)
        return pace.interruptible(kernel) if pace.is_used else kernel

    def _caller(self, region: Region, executable: Any, large: list[Constant], sizes: dict[int, int]) -> Kernel:
        """The straight-line call of an executable. ``sizes`` has its results in its own order, with their bytes."""
        code = Source({"run": executable, "x64": jax.enable_x64, "array": np.array, "take_over": _take_over})
        inputs = region.graph.inputs
        names = [code.fresh("a") for _ in inputs]
        operands = [
            f"{code.ref(np.dtype(x.dtype).type)}({name})" if form is Form.INT else name
            for x, name, form in zip(inputs, names, region.forms, strict=True)
        ]
        operands += [code.ref(self._resident(x)) for x in large]
        call = f"{listed(f'r{k}' for k in sizes)} = run({', '.join(operands)})"
        with code.block(f"def kernel({', '.join(names)})"):
            if any(x.dtype in _WIDE for x in (*inputs, *large)):
                with code.block("with x64(True)"):  # or JAX would narrow the arguments
                    code.line(call)
            else:
                code.line(call)
            # An error belongs to this call, and the caller's arrays may be read in place until the end.
            # Handing NumPy a result whose allocation failed would abort the process.
            code.line("r0.block_until_ready()")
            results = [
                f"{'take_over' if sizes[k] >= _LARGE_RESULT else 'array'}(r{k})" if form is Form.HOST else f"r{k}"
                for k, form in enumerate(region.wants)
            ]
            code.line(f"return {listed(results)}")
        return code.function("kernel")

    def _resident(self, x: Constant) -> Any:
        if x not in self._constants:
            self._constants[x] = self.upload(x.data)
        return self._constants[x]

    def upload(self, array: Any) -> Any:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return jax.device_put(array, self._sharding).block_until_ready()

    def download(self, value: Any) -> np.ndarray:
        return np.array(value)

    def store(self, array: Any, share: bool = False) -> Any:
        """Never shared: XLA takes its arrays to be immutable, and a donation would destroy the user's."""
        if not self.is_native(array):
            return self.upload(_aligned_copy(array))
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return jax.device_put(array, self._sharding, may_alias=False)

    def fetch(self, state: Any) -> np.ndarray:
        return np.array(state)

    def native(self, state: Any) -> Any:
        return self.store(state)

    def stack(self, values: Sequence[Any]) -> Any:
        # On the engine this would compile once for each number of values.
        return self.upload(np.stack([np.asarray(value) for value in values]))

    def after_fork(self) -> bool:
        return False  # a call would wait for ever on XLA's threads

    def close(self) -> None:
        self._constants.clear()


def _large_constants(graph: Graph) -> list[Constant]:
    nodes = graph.all_nodes()
    outputs = [y for body in (graph, *(body for node in nodes for body in node.op.bodies)) for y in body.outputs]
    leaves = dict.fromkeys([*(x for node in nodes for x in node.inputs), *outputs])
    return [x for x in leaves if isinstance(x, Constant) and x.data.size > _LARGE_CONSTANT]
