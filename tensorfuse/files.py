"""Write a file so that a reader, or a crash, finds the old contents or the new ones and never a part."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes, mode: int | None = None, sync: bool = True) -> None:
    """A link is followed. Without ``mode``, a file keeps its permissions. ``sync`` waits for the disk."""
    if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout, which must not be replaced
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{os.urandom(16).hex()}.partial")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                draft.chmod(mode)
            elif target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
