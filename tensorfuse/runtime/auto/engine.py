"""The engines that one auto session chooses among."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

from tensorfuse import config
from tensorfuse.backend import registry
from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.contract import Backend, Natives, start
from tensorfuse.graph.handlers import tolerating
from tensorfuse.graph.storage import Storage
from tensorfuse.plan.build import Task
from tensorfuse.runtime.auto import cache
from tensorfuse.runtime.auto.choice import AutoProgram, costs


class Engine(Backend):
    name = "auto"
    lowerings = {}

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.engines: dict[str, Backend] = {}
        self.programs: weakref.WeakSet[AutoProgram] = weakref.WeakSet()
        self.lock = threading.RLock()
        self.disk = CodeCache(self.setting("cache_dir"), "trials", cache.MOST_FILES)
        self.asked = list(map(config.backend_name, self.setting("auto_backends")))
        installed = registry.available_backends()
        if "pytensor" in installed and "theano" in installed:
            installed.remove("theano")  # as a rule the same engine
        names = sorted(self.asked or installed, key=costs)
        #: Where functions start, and where they stay if nothing else is tried.
        self.home = "llvm" if "llvm" in names and "llvm" in installed else "numpy"
        self.candidates = [name for name in dict.fromkeys(["numpy", *names]) if name not in (self.home, "auto")]
        if device != "cpu":
            self.candidates = [name for name in self.candidates if name != "numpy" and self._has_device(name)]
            if not self.candidates:
                raise ValueError(f"No installed engine finds the device {device!r}. Set TENSORFUSE_DEVICE=cpu.")

    def _has_device(self, name: str) -> bool:
        with tolerating(ImportError, ValueError):
            self.engine(name)
        return name in self.engines

    @property
    def place(self) -> None:
        return None

    def engine(self, name: str) -> Backend:
        with self.lock:
            if name not in self.engines:
                device = "cpu" if name in (self.home, "numpy") else self.device
                self.engines[name] = start(registry.load(name).Engine, device, self.settings)
            return self.engines[name]

    def program(self, task: Task, storages: Sequence[Storage], natives: Natives | None = None) -> Any:
        program = AutoProgram(self, task, storages, Natives(results=bool(natives and natives.results)))
        with self.lock:
            self.programs.add(program)
        return program

    def upload(self, array: Any) -> Any:
        return array

    def after_fork(self) -> bool:
        """Functions go back home from an engine that did not survive, and stay there."""
        self.lock = threading.RLock()
        lost = [name for name, engine in self.engines.items() if not engine.after_fork()]
        if lost:
            self.candidates = []
            for program in self.programs:
                program.retreat()
        return True

    def close(self) -> None:
        for engine in self.engines.values():
            for storage in list(engine.storages):
                storage.evict(engine)
            engine.close()
