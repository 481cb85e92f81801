"""``tensorfuse info``: each engine's version and devices, or why it cannot be used and how to fix that."""

from __future__ import annotations

import argparse
import json
import platform
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorfuse
from tensorfuse import config
from tensorfuse.backend import registry
from tensorfuse.config._default import why_not_llvm

_MARK = "tensorfuse-info:"


def probe(name: str) -> None:
    """Print what one backend can do. Runs in a process of its own, since a broken engine may crash on import."""
    report: dict[str, Any] = {}
    try:
        x = tensorfuse.tensor.fvector()
        with tensorfuse.Session(name, "cpu"):
            tensorfuse.function([x], x, backend=name)([1])
        packages = [package for package in registry.ENGINES.get(name, ()) if package in sys.modules]
        report["version"] = f"{packages[0]} {sys.modules[packages[0]].__version__}" if packages else name
        report["devices"] = ["cpu"]
        while len(report["devices"]) < 64:
            device = f"cuda:{len(report['devices']) - 1}"
            try:
                tensorfuse.Session(name, device)
            except ValueError:
                break
            report["devices"].append(device)
    except Exception as error:
        report = {"problem": f"{type(error).__name__}: {error}"}
    print(_MARK + json.dumps(report))


def status(name: str) -> str:
    if name not in registry.available_backends():
        return f"not installed. {registry.install_hint(name)}"
    command = [sys.executable, "-c", "import sys, tensorfuse.cli.info as info; info.probe(sys.argv[1])", name]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    except subprocess.TimeoutExpired:
        return f"cannot be used: it did not start in 300 s. {registry.install_hint(name)}"
    lines = [line for line in done.stdout.splitlines() if line.startswith(_MARK)]
    last_words = "".join(done.stderr.strip().splitlines()[-1:])
    report = (
        json.loads(lines[-1][len(_MARK) :]) if lines else {"problem": f"exit status {done.returncode}. {last_words}"}
    )
    if "problem" not in report:
        return f"{report['version']}; devices: {', '.join(report['devices'])}"
    fix = "" if "pip install" in report["problem"] else f" {registry.install_hint(name)}"
    return f"cannot be used: {report['problem'].rstrip('.')}.{fix}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tensorfuse info", description=__doc__)
    parser.add_argument("backends", nargs="*", type=config.backend_name, help="only these (default: all)")
    names = parser.parse_args(argv).backends or list(dict.fromkeys([*registry.ENGINES, *registry.available_backends()]))
    print(f"tensorfuse {tensorfuse.__version__} on Python {platform.python_version()}")
    print(f"mode {config.backend}, device {config.device}, floatX {config.floatX}")
    print(f"The default mode is numpy, since {reason}\n" if (reason := why_not_llvm()) else "")
    with ThreadPoolExecutor(3) as pool:
        for name, text in zip(names, pool.map(status, names), strict=True):
            print(f"{name:<11} {text}", flush=True)
    return 0
