"""What stands in for ``pkg_resources`` and ``distutils.version`` where they are gone."""

from __future__ import annotations

import functools
import os
import pkgutil
import re
from importlib import import_module, metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

from tensorfuse.legacy.process import PACKAGE, theano_version

__path__: list[str] = []  # so that distutils.version can be imported from it

DistributionNotFound = metadata.PackageNotFoundError


@functools.total_ordering
class LooseVersion:
    def __init__(self, vstring: Any) -> None:
        self.vstring = str(vstring)
        self.version = [int(part) if part.isdigit() else part for part in re.findall(r"\d+|[A-Za-z]+", self.vstring)]

    def _key(self) -> list[tuple[int, Any]]:
        # A word, as in 1.0rc1, comes before the end, and the end before any further number.
        release = re.sub(r"^(\d+(?:\.\d+)*?)(?:\.0)+(?![.]?\d)", r"\1", self.vstring.partition("+")[0])
        return [*((1, part) if isinstance(part, int) else (-1, part) for part in LooseVersion(release).version), (0, 0)]

    def __eq__(self, other: object) -> bool:
        return self._key() == LooseVersion(other)._key()

    def __lt__(self, other: object) -> bool:
        return self._key() < LooseVersion(other)._key()

    def __hash__(self) -> int:
        return hash(tuple(self._key()))

    def __repr__(self) -> str:
        return self.vstring


StrictVersion = parse_version = LooseVersion


def get_distribution(requirement: str) -> Any:
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    if name.lower().startswith("theano"):
        number, location = theano_version(), os.path.dirname(PACKAGE)
    else:
        number, location = metadata.version(name), str(metadata.distribution(name).locate_file(""))
    parsed = LooseVersion(number)
    return SimpleNamespace(
        project_name=name, key=name.lower(), version=number, parsed_version=parsed, location=location
    )


def require(*requirements: str) -> list[Any]:
    return [get_distribution(requirement) for requirement in requirements]


def resource_filename(package: str, name: str) -> str:
    return os.path.join(os.path.dirname(import_module(package).__file__ or ""), name)


def resource_string(package: str, name: str) -> bytes:
    return Path(resource_filename(package, name)).read_bytes()


def resource_stream(package: str, name: str) -> BinaryIO:
    return open(resource_filename(package, name), "rb")


def resource_exists(package: str, name: str) -> bool:
    return os.path.exists(resource_filename(package, name))


def resource_listdir(package: str, name: str) -> list[str]:
    return os.listdir(resource_filename(package, name))


class EntryPoint:
    def __init__(self, name: str, value: str) -> None:
        self.name, self._point = name, metadata.EntryPoint(name, value, "")
        self.module_name = self._point.module

    @classmethod
    def parse(cls, src: str) -> EntryPoint:
        name, equals, value = src.partition("=")
        if not equals:
            raise ValueError(f"An entry point is written 'name = module:attribute'; got {src!r}.")
        return cls(name.strip(), value.strip())

    def load(self, require: bool = True) -> object:
        """Whatever it requires is found, or not, as its module is imported."""
        return self._point.load()

    resolve = load


def iter_entry_points(group: str, name: str | None = None) -> list[EntryPoint]:
    points = metadata.entry_points(group=group)
    return [EntryPoint(point.name, point.value) for point in points if name in (None, point.name)]


def declare_namespace(name: str) -> None:
    package = import_module(name)
    package.__path__ = pkgutil.extend_path(package.__path__, name)
