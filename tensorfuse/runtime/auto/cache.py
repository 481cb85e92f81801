"""Trials' measurements on disk, by graph, shapes, machine and versions. Any fault here only means trials again."""

from __future__ import annotations

import json
import platform
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from typing import Any

from tensorfuse.backend.code_cache import CodeCache, name_for
from tensorfuse.config._backends import DISTRIBUTIONS
from tensorfuse.cores import cores
from tensorfuse.graph.fingerprint import fingerprint
from tensorfuse.graph.handlers import tolerating
from tensorfuse.graph.traversal import Graph
from tensorfuse.runtime.auto.trials import Trial

MOST_FILES = 2000


@cache
def _machine() -> str:
    from importlib import metadata

    facts: list[Any] = [platform.node(), platform.machine(), platform.python_version()]
    facts.append(sys.modules["tensorfuse"].__version__)
    facts.append(cores())
    for package in DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            facts.append((package, metadata.version(package)))
    return repr(facts)


def key(graph: Graph, *facts: object) -> str:
    return name_for(_machine(), facts, fingerprint(graph))


def load(disk: CodeCache, name: str, home: str) -> dict[str, Trial]:
    if (stored := disk.get(name)) is not None:
        with tolerating(TypeError):  # another checkout of this version may have other fields
            trials = {backend: Trial(**fields) for backend, fields in json.loads(stored).items()}
            if home in trials:
                return trials
    return {}


def save(disk: CodeCache, name: str, trials: dict[str, Trial]) -> None:
    disk.put(name, json.dumps({backend: asdict(trial) for backend, trial in trials.items()}).encode())
