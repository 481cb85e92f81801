"""From LLVM's text to machine code in this process, by way of a cache on disk."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from tensorfuse.backend.code_cache import CodeCache, name_for
from tensorfuse.backend.llvm.steps import Kernel

MOST_FILES = 5000  # of a few kilobytes each
_FROM_PYTHON = """PyGILState_Ensure PyGILState_Release PyErr_CheckSignals PyErr_Fetch PyThread_acquire_lock
PyThread_release_lock""".split()
_lock = threading.RLock()
_loaded: set[str] = set()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512vl" in features else 32 if "+avx2" in features else 16

    def compile(self, text: str) -> bytes:
        module = llvm.parse_assembly(f'target triple = "{self.triple}"\n{text}')
        module.verify()
        return bytes(_machine(self).emit_object(module))


@cache
def target() -> Target:
    # Only x86 differs in its vectors, and elsewhere LLVM may be unable to ask.
    features = llvm.get_host_cpu_features().flatten() if platform.machine() in ("x86_64", "AMD64") else ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _new_machine(kind: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(kind.triple)
    return family.create_target_machine(cpu=kind.cpu, features=kind.features, opt=2, jit=True)


_machine = cache(_new_machine)


@cache
def _engine() -> llvm.ExecutionEngine:
    for name in _FROM_PYTHON:
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target()))


def load(text: str, disk: CodeCache | None, suffix: str = "") -> int:
    """The address of the module's function ``ENTRY`` + ``suffix``."""
    name = name_for(text, target(), llvm.llvm_version_info)
    with _lock:
        engine = _engine()
        if name not in _loaded:
            if (code := disk and disk.get(name)) is None:
                code = target().compile(text.replace("@ENTRY", f"@{name}"))
                if disk is not None:
                    disk.put(name, code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            _loaded.add(name)
        engine.finalize_object()
        return int(engine.get_function_address(name + suffix))


_addresses: dict[tuple[type, Kernel], int] = {}


def address(kernel: Kernel, disk: CodeCache) -> int:
    if (key := (type(kernel), kernel)) not in _addresses:
        _addresses[key] = load(kernel.code(), disk)
    return _addresses[key]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
