"""Record a sample of a program's calls. The sample is kept on disk, so that the program's memory does not grow."""

from __future__ import annotations

import json
import os
import pickle
import random
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from tensorfuse.compile import Function

SAMPLE = 16  # calls for each function
SAMPLE_BYTES = 256 << 20  # of arguments for each function; one call is always kept
FUNCTIONS = 64
REPORTED = 12  # those in which the program spent longest
DISK_BYTES = 4 << 30


@dataclass
class _Record:
    name: str
    folder: Path
    calls: int = 0
    seconds: float = 0.0
    problem: str = ""
    #: For each sampled call: its number, its shapes and its size on disk.
    sample: list[tuple[int, Any, int]] = field(default_factory=list)


class Recorder:
    def __init__(self, folder: str) -> None:
        self.folder, self.pid, self.path = Path(folder), os.getpid(), ""
        self.records: list[_Record] = []
        self.unrecorded = 0
        self._known: weakref.WeakKeyDictionary[Function, _Record | None] = weakref.WeakKeyDictionary()
        self._random = random.Random(0)  # not the program's stream
        self._lock = threading.RLock()
        self._bytes = 0

    def around(self, plain: Callable[..., Any], f: Function, args: Any, kwargs: Any) -> Any:
        if os.getpid() != self.pid:
            return plain(f, *args, **kwargs)
        with self._lock:
            if f not in self._known:
                self._known[f] = self._meet(f)
            record = self._known[f]
        start = perf_counter()
        result = plain(f, *args, **kwargs)
        if record is not None and not record.problem:
            with self._lock:
                record.calls += 1
                record.seconds += perf_counter() - start if record.calls > 1 else 0  # the first call compiles
                try:
                    self._sample(record, f, args, kwargs)
                except Exception as error:
                    record.problem = f"{type(error).__name__}: {error}"
        return result

    def _meet(self, f: Function) -> _Record | None:
        """Save the function with its shared variables as they are before its first call."""
        self.path = self.path or os.path.abspath(sys.path[0])
        place = f"{os.path.basename(f._origin[0])}:{f._origin[1]}" if f._origin else "function"
        name = f.name or place
        twins = sum(record.name.partition(" #")[0] == name for record in self.records)
        # A line that makes functions in a loop must not crowd out the others.
        if len(self.records) >= FUNCTIONS or twins >= 8 or self._bytes > DISK_BYTES:
            self.unrecorded += 1
            return None
        record = _Record(name + (f" #{twins + 1}" if twins else ""), self.folder / str(len(self.records)))
        self.records.append(record)
        try:
            record.folder.mkdir()
            self._write(record.folder / "function", f)
        except Exception as error:
            record.problem = f"{type(error).__name__}: {error}"
        return record

    def _write(self, path: Path, value: Any) -> int:
        with path.open("wb") as file:
            pickle.dump(value, file, protocol=4)
            self._bytes += file.tell()
            return file.tell()

    def _sample(self, record: _Record, f: Function, args: Any, kwargs: Any) -> None:
        """Reservoir sampling: every call is as likely to be kept, so shapes come as often as in the program."""
        sample = record.sample
        if sample and (len(sample) >= SAMPLE or sum(item[2] for item in sample) > SAMPLE_BYTES):
            slot = self._random.randrange(record.calls)
            if slot >= len(sample):
                return
            number, _, size = sample.pop(slot)
            (record.folder / str(number)).unlink()
            self._bytes -= size
        values = f._converted(args, kwargs)
        size = self._write(record.folder / str(record.calls), values)
        sample.append((record.calls, tuple(getattr(x, "shape", None) for x in values), size))

    def finish(self) -> tuple[str | None, list[str]]:
        """Write the jobs to replay. Return their file, if there are any, and notes on what was left out."""
        notes = [f"{r.name} could not be recorded: {r.problem}" for r in self.records if r.problem]
        usable = sorted((r for r in self.records if r.sample and not r.problem), key=lambda r: -r.seconds)
        if left := self.unrecorded + len(usable[REPORTED:]):
            notes.append(f"{left} more function(s) are left out of the report")
        if not usable:
            return None, [*notes, "no call of a compiled function was recorded"]
        jobs = []
        for record in usable[:REPORTED]:
            shapes = len({item[1] for item in record.sample})
            job = {"workload": record.name, "recording": str(record.folder), "path": self.path}
            seen = {"calls": record.calls, "replayed": len(record.sample), "shapes": shapes}
            jobs.append(job | {"calls": [str(item[0]) for item in record.sample], "recorded": seen})
        (self.folder / "jobs.json").write_text(json.dumps(jobs))
        return str(self.folder / "jobs.json"), notes
