"""From LLVM's text to machine code in this process, by way of a cache on disk."""

from __future__ import annotations

import ctypes
import gc
import hashlib
import itertools
import mmap
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from tensorfuse import codegen
from tensorfuse.backend.code_cache import CodeCache, name_for
from tensorfuse.backend.llvm.errands import Errands
from tensorfuse.codegen.checker import check
from tensorfuse.codegen.emit import ENTRY, llvm_text
from tensorfuse.codegen.ir import Effort, Function
from tensorfuse.codegen.kernels.frames import Kernel, function_of

MOST_FILES = 5000  # of a few kilobytes each
_FROM_PYTHON = """PyGILState_Ensure PyGILState_Release PyErr_CheckSignals PyErr_Fetch PyThread_acquire_lock
PyThread_release_lock PyObject_CallFunction Py_DecRef PyEval_SaveThread PyEval_RestoreThread PyLong_FromLongLong
PyMem_RawMalloc PyMem_RawFree""".split()
_lock, _machines_lock = threading.RLock(), threading.RLock()
_LOADS_PER_LINKER = 1000  # a linker keeps some kilobytes for each object that it has ever loaded
_SPARE_MAPPINGS = 8
_LLVM, _NEWEST_TRIED = llvm.llvm_version_info[0], 22


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512vl" in features else 32 if "+avx2" in features else 16

    @property
    def converts_halves(self) -> bool:
        return "+f16c" in self.features.split(",") or self.triple.startswith(("aarch64", "arm64"))

    def compile(self, text: str, effort: Effort = Effort.USUAL) -> bytes:
        with Errands(1) as errands:
            return self.started(text, effort, errands)()

    def started(self, text: str, effort: Effort, errands: Errands) -> Callable[[], bytes]:
        """Gives a function that waits for the code. An errand makes one call, since each must wait for the GIL."""
        level = 0 if effort is Effort.LEAST else 2
        context = errands.enter_context(llvm.create_context())  # its own, so that threads share nothing
        module = errands.enter_context(llvm.parse_assembly(f'target triple = "{self.triple}"\n{text}', context))
        module.verify()
        if effort in (Effort.MORE, Effort.MOST):
            with _machine(self, level) as machine:
                _optimise(module, machine, effort is Effort.MOST)

        def emit() -> Callable[[], bytes]:
            with _machine(self, level) as machine:
                return _emitted(machine, module)

        emitted = errands.add(emit)
        return lambda: emitted()()


def _emitted(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> Callable[[], bytes]:
    """As ``emit_object``, without the lock that llvmlite holds for every call, in the versions that were tried."""
    if _LLVM > _NEWEST_TRIED:
        return partial(bytes, machine.emit_object(module))
    api, error = llvm.ffi.lib, llvm.ffi.OutputString()
    buffer = api.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)

    def taken() -> bytes:
        if not buffer:
            raise RuntimeError(str(error))
        try:
            return ctypes.string_at(api.LLVMPY_GetBufferStart(buffer), api.LLVMPY_GetBufferSize(buffer))
        finally:
            api.LLVMPY_DisposeMemoryBuffer(buffer)

    return taken


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine, fully: bool) -> None:
    module.data_layout = str(machine.target_data)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes = builder.getModulePassManager() if fully else _few_passes()
    passes.run(module, builder)
    # llvmlite's own ``close`` finds the wrong method, and leaves 50 kB behind.
    if (dispose := getattr(llvm.newpassmanagers.NewPassManager, "_dispose", None)) is not None:
        dispose(passes)
        passes.detach()


def _few_passes() -> llvm.ModulePassManager:
    """They take half the time of the whole optimiser. NewGVN is left out, since it can end the process."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_unroll_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


@cache
def target() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # on some systems LLVM cannot ask
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _new_machine(kind: Target, level: int = 2) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(kind.triple)
    return family.create_target_machine(cpu=kind.cpu, features=kind.features, opt=level, jit=True)


_idle_machines: defaultdict[tuple[Target, int], list[llvm.TargetMachine]] = defaultdict(list)


@contextmanager
def _machine(kind: Target, level: int) -> Iterator[llvm.TargetMachine]:
    idle = _idle_machines[kind, level]
    with _machines_lock:
        machine = idle.pop() if idle else _new_machine(kind, level)
    yield machine
    idle.append(machine)


@lru_cache(1)
def _linker(generation: int) -> llvm.LLJIT:
    llvm.check_jit_execution()
    return llvm.create_lljit_compiler(_new_machine(target()))


class Code:
    """Machine code, which stays in memory for as long as this object does."""

    _numbers = itertools.count()

    def __init__(self, compiled: bytes, entries: Sequence[str]) -> None:
        number, builder = next(self._numbers), llvm.JITLibraryBuilder().add_object_img(compiled).add_current_process()
        for name in _FROM_PYTHON:
            builder.import_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
        for name in entries:
            builder.export_symbol(name)
        linker = _linker(number // _LOADS_PER_LINKER)
        library = builder.link(linker, f"code{number}")
        self.addresses: dict[str, int] = {name: library[name] for name in entries}
        weakref.finalize(self, _unload, library, linker).atexit = False


def _unload(library: llvm.ResourceTracker, linker: llvm.LLJIT) -> None:
    """The linker is passed so that it outlives its library."""
    with _lock:
        library.close()


_by_name: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()
#: Code that had to be loaded a second time is kept for a while, since short-lived functions keep asking for it.
_history: deque[str] = deque(maxlen=1024)
_popular: deque[Code] = deque(maxlen=256)


def _can_map() -> bool:
    try:
        probes = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(_SPARE_MAPPINGS)]
    except OSError as error:
        if error.errno is None:  # from a signal's handler
            raise
        return False
    return bool(probes)


def _make_room() -> None:
    """LLVM ends the process if it cannot map memory."""
    if not _can_map():
        _popular.clear()
        gc.collect()
        if not _can_map():
            raise MemoryError(
                f"The process can map no more memory for machine code, of which it holds {len(_by_name)} pieces. "
                "Keep fewer compiled functions, pass changing numbers as arguments, or raise vm.max_map_count."
            )


def load(identity: object, compiled: Callable[[], bytes], disk: CodeCache | None, entries: Sequence[str]) -> Code:
    """``identity`` is all that the code depends on, but for the processor and LLVM."""
    name = _name(identity, entries)
    with _lock:
        return _found(name, disk, entries) or _kept(name, compiled(), disk, entries)


def _name(identity: object, entries: Sequence[str]) -> str:
    return name_for(identity, entries, target(), llvm.llvm_version_info)


def _found(name: str, disk: CodeCache | None, entries: Sequence[str]) -> Code | None:
    code = _by_name.get(name)
    if code is None and disk is not None and (stored := disk.get(name)) is not None:
        return _kept(name, stored, None, entries)
    return code


def _kept(name: str, compiled: bytes, disk: CodeCache | None, entries: Sequence[str]) -> Code:
    if disk is not None:
        disk.put(name, compiled)
    _make_room()
    code = _by_name[name] = Code(compiled, entries)
    if name in _history:
        _popular.append(code)
    _history.append(name)
    return code


@cache
def _compilers_source() -> str | None:
    """A hash of it, if it is at hand. A kernel is then found on disk without being written out."""
    files = sorted(Path(codegen.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest() if files else None


def codes_of(kernels: Iterable[Kernel | Function], disk: CodeCache, n_threads: int) -> list[Code]:
    """LLVM takes longest, so other threads compile each new kernel while this one writes the next."""
    names, found, new = list[str](), dict[str, Code](), dict[str, Callable[[], bytes]]()
    with _lock, Errands(n_threads) as errands:
        for kernel in kernels:
            function = text = None
            if isinstance(kernel, Function) or _compilers_source() is None:
                text = llvm_text(function := function_of(kernel))
                names.append(name := _name((text, function.effort), [ENTRY]))
            else:
                names.append(name := _name_of(type(kernel), kernel, target()))
            if name in found or name in new:
                continue
            if (code := _found(name, disk, [ENTRY])) is not None:
                found[name] = code
                continue
            check(function := function or function_of(kernel))
            new[name] = target().started(text or llvm_text(function), function.effort, errands)
        found.update((name, _kept(name, compiled(), disk, [ENTRY])) for name, compiled in new.items())
    return [found[name] for name in names]


@lru_cache(4096)
def _name_of(kind: type, kernel: Kernel, processor: Target) -> str:
    """Kernels are tuples, so those of two kinds may be equal."""
    return _name((kernel, _compilers_source()), [ENTRY])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
