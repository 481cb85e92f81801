"""The cache on disk, of compiled code and of trials.

A folder that is damaged, read-only or open to others only means doing the work again.
"""

from __future__ import annotations

import hashlib
import itertools
import os
from pathlib import Path

from tensorfuse import config
from tensorfuse.files import write_atomically
from tensorfuse.graph.handlers import tolerating


def _is_private(path: Path) -> bool:
    """Code on disk is run, so nobody else may be able to put it there."""
    if not hasattr(os, "getuid"):  # Windows has no such bits. It keeps a user's profile from other users
        return Path.home().resolve() in path.resolve(strict=True).parents
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def name_for(*facts: object) -> str:
    """``facts`` are all that the code depends on."""
    return "k" + hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


class CodeCache:
    """About ``most`` files in a folder of the engine's name. ``chosen`` is the setting ``cache_dir``."""

    def __init__(self, chosen: str, engine: str, most: int) -> None:
        self.folder, self.most, self._kept = config._cache_folder(chosen) / engine, most, itertools.count()

    def get(self, name: str) -> bytes | None:
        with tolerating(OSError):
            if _is_private(self.folder) and _is_private(self.folder / name):
                stored = (self.folder / name).read_bytes()
                if stored[:32] == _seal(name, stored[32:]):
                    return stored[32:]
        return None

    def put(self, name: str, code: bytes) -> None:
        with tolerating(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(self.folder):
                write_atomically(self.folder / name, _seal(name, code) + code, 0o600, sync=False)
                self._trim()

    def _trim(self) -> None:
        # Listing a full folder takes as long as a compile, so it is done for the first file and then now and again.
        if next(self._kept) % (self.most // 100 + 1) == 0 and len(names := os.listdir(self.folder)) > self.most:
            paths = sorted((self.folder / name for name in names), key=os.path.getmtime)
            for old in paths[: len(names) - self.most * 3 // 4]:
                old.unlink(missing_ok=True)
