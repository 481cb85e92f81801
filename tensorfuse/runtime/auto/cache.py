"""Trials' measurements on disk, by graph, shapes, machine and versions. Any fault here only means trials again."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.runtime.auto.trials import Trial

VERSION = 1
_MOST_FILES = 2000
_PACKAGES = ("numpy", "scipy", "tensorflow", "tensorflow-cpu", "jax", "jaxlib", "torch", "mxnet", "theano", "pytensor")


def folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TENSORFUSE_CACHE_DIR") or os.path.join(root, "tensorfuse")) / "auto"


@cache
def _machine() -> str:
    from importlib import metadata

    facts: list[Any] = [platform.node(), platform.machine(), platform.python_version()]
    facts.append(sys.modules["tensorfuse"].__version__)
    facts.append(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            facts.append((package, metadata.version(package)))
    return repr(facts)


def _digest(graph: Graph, digest: Any) -> None:
    numbers = {x: i for i, x in enumerate(graph.inputs)}
    digest.update(repr([getattr(x.type, "dtype", None) for x in graph.inputs]).encode())

    def number(x: Variable) -> int:
        if x not in numbers:
            numbers[x] = len(numbers)
            if isinstance(x, Constant) and isinstance(x.data, np.ndarray):
                digest.update(repr((x.data.dtype, x.data.shape)).encode() + x.data.ravel()[:64].tobytes())
        return numbers[x]

    for node in graph.nodes():
        params = [value for value in getattr(node.op, "params", {}).values() if not isinstance(value, Graph)]
        digest.update(repr((type(node.op).__name__, params, [number(x) for x in node.inputs + node.outputs])).encode())
        for body in getattr(node.op, "bodies", ()):
            _digest(body, digest)
    digest.update(repr([number(x) for x in graph.outputs]).encode())


def key(graph: Graph, *facts: Any) -> str:
    digest = hashlib.sha256(repr((_machine(), facts)).encode())
    _digest(graph, digest)
    return digest.hexdigest()[:32]


def load(name: str) -> dict[str, Trial]:
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        stored = json.loads((folder() / f"{name}.json").read_text())
        if stored["version"] == VERSION:
            trials = {backend: Trial(**fields) for backend, fields in stored["trials"].items()}
            if "numpy" in trials and all(t.seconds >= 0 and t.per_shape >= 0 for t in trials.values()):
                return trials
    return {}


def save(name: str, trials: dict[str, Trial]) -> None:
    with suppress(OSError):
        where = folder()
        where.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=where, suffix=".part", delete=False) as file:
            json.dump({"version": VERSION, "trials": {key: asdict(t) for key, t in trials.items()}}, file)
        os.replace(file.name, where / f"{name}.json")
        files = list(where.iterdir())
        if len(files) > _MOST_FILES:
            for old in sorted(files, key=os.path.getmtime)[: _MOST_FILES // 2]:
                old.unlink()
