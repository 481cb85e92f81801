"""From LLVM's text to machine code in this process, by way of a cache on disk."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import os
import platform
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from tensorfuse.backend.llvm.steps import Kernel

MOST_FILES = 5000  # of a few kilobytes each
_FROM_PYTHON = """PyGILState_Ensure PyGILState_Release PyErr_CheckSignals PyErr_Fetch PyThread_acquire_lock
PyThread_release_lock""".split()
_lock = threading.RLock()
_loaded: set[str] = set()
#: Where compiled code is kept. The engine that started last has set it.
folder: Path | None = None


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


def _is_private(path: Path) -> bool:
    """Code on disk is run, so nobody else may be able to put it there."""
    status = path.stat()
    return not hasattr(os, "getuid") or status.st_uid == os.getuid() and not status.st_mode & 0o022


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _machine_code(name: str, text: str) -> bytes:
    with suppress(OSError):
        if folder is not None and _is_private(folder) and _is_private(folder / name):
            stored = (folder / name).read_bytes()
            if stored[:32] == _seal(name, stored[32:]):
                return stored[32:]
    code = target().compile(text)
    with suppress(OSError):
        if folder is not None:
            _keep(folder, name, _seal(name, code) + code)
    return code


_kept = itertools.count()


def _keep(place: Path, name: str, content: bytes) -> None:
    place.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(place):
        return
    with tempfile.NamedTemporaryFile(dir=place, delete=False) as file:
        file.write(content)
    os.replace(file.name, place / name)
    # Listing a full folder takes as long as a compile, so it is done for the first file and then now and again.
    if next(_kept) % (MOST_FILES // 100 + 1) == 0 and len(names := os.listdir(place)) > MOST_FILES:
        for old in sorted((place / each for each in names), key=os.path.getmtime)[: len(names) - MOST_FILES * 3 // 4]:
            old.unlink(missing_ok=True)


def load(text: str, suffix: str = "") -> int:
    """The address of the module's function ``ENTRY`` + ``suffix``."""
    name = "k" + hashlib.sha256(repr((text, target(), llvm.llvm_version_info)).encode()).hexdigest()[:40]
    with _lock:
        engine = _engine()
        if name not in _loaded:
            code = _machine_code(name, text.replace("@ENTRY", f"@{name}"))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            _loaded.add(name)
        engine.finalize_object()
        return int(engine.get_function_address(name + suffix))


_addresses: dict[tuple[type, Kernel], int] = {}


def address(kernel: Kernel) -> int:
    if (key := (type(kernel), kernel)) not in _addresses:
        _addresses[key] = load(kernel.code())
    return _addresses[key]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
