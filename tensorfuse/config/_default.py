"""The mode when none is named: llvm wherever it can run, and otherwise numpy."""

from __future__ import annotations

import platform
import re
from functools import cache
from importlib import import_module

_PROCESSORS = ("x86_64", "amd64", "aarch64", "arm64")
_OLDEST = (0, 47)


def mode() -> str:
    return "numpy" if why_not_llvm() else "llvm"


@cache
def why_not_llvm() -> str:
    if platform.machine().lower() not in _PROCESSORS:
        return f"llvm has never run on a {platform.machine()} processor. Set TENSORFUSE_MODE=llvm to try it."
    try:
        version = import_module("llvmlite").__version__
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            return f"llvmlite {version} is too old. Run: pip install --upgrade llvmlite"
        binding = import_module("llvmlite.binding")
    except (ImportError, OSError, AttributeError) as error:
        return f"llvmlite does not load ({' '.join(str(error).split())}). Run: pip install --force-reinstall llvmlite"
    try:
        binding.check_jit_execution()
    except OSError as error:
        return f"this process may not run generated code ({error.strerror or error})."
    return ""
