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

from tensorfuse import config
from tensorfuse.config._backends import DISTRIBUTIONS
from tensorfuse.graph.fingerprint import fingerprint
from tensorfuse.graph.traversal import Graph
from tensorfuse.runtime.auto.trials import Trial

VERSION = 1
_MOST_FILES = 2000


def folder(chosen: str) -> Path:
    return config._cache_folder(chosen) / "auto"


@cache
def _machine() -> str:
    from importlib import metadata

    facts: list[Any] = [platform.node(), platform.machine(), platform.python_version()]
    facts.append(sys.modules["tensorfuse"].__version__)
    facts.append(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    for package in DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            facts.append((package, metadata.version(package)))
    return repr(facts)


def key(graph: Graph, *facts: object) -> str:
    return hashlib.sha256(repr((_machine(), facts, fingerprint(graph))).encode()).hexdigest()[:32]


def load(where: Path, name: str, home: str) -> dict[str, Trial]:
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        stored = json.loads((where / f"{name}.json").read_text())
        if stored["version"] == VERSION:
            trials = {backend: Trial(**fields) for backend, fields in stored["trials"].items()}
            if home in trials and all(t.seconds >= 0 and t.per_shape >= 0 for t in trials.values()):
                return trials
    return {}


def save(where: Path, name: str, trials: dict[str, Trial]) -> None:
    with suppress(OSError):
        where.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=where, suffix=".part", delete=False) as file:
            json.dump({"version": VERSION, "trials": {key: asdict(t) for key, t in trials.items()}}, file)
        os.replace(file.name, where / f"{name}.json")
        files = list(where.iterdir())
        if len(files) > _MOST_FILES:
            for old in sorted(files, key=os.path.getmtime)[: _MOST_FILES // 2]:
                old.unlink()
