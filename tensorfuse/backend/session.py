"""Sessions: a backend, a device, compiled code and the engine's state."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, ClassVar

from tensorfuse import config
from tensorfuse.backend import registry
from tensorfuse.backend.contract import Backend, start
from tensorfuse.config._options import OF_BACKENDS

# The sessions entered in this thread or task, innermost last, each with what leaving it must undo.
_entered: ContextVar[tuple[tuple[Session, ExitStack], ...]] = ContextVar("sessions", default=())
_defaults: dict[tuple[str, str], Session] = {}
_lock = threading.RLock()
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_lost_in_fork: dict[str, list[Any]] = {}  # by backend, its objects: even freeing them could wait for ever


class Session:
    """Inside ``with Session(backend="jax"):`` every ``function`` and ``eval`` uses this session.

    Leaving the block frees nothing, and functions made in it keep working. ``close`` frees compiled code and the
    engine's state; shared variables keep their values, and a function that is called again compiles again.
    """

    #: Each backend's package exports a subclass that names its own.
    default_backend: ClassVar[str | None] = None

    def __init__(self, backend: str | None = None, device: str | None = None, **settings: object) -> None:
        """``settings`` are backends' options of ``config``, such as ``tf_jit``, for this session alone."""
        if unknown := settings.keys() - OF_BACKENDS:
            raise TypeError(f"Session has no setting {min(unknown)!r}. It has: {', '.join(OF_BACKENDS)}.")
        self._settings = {name: config._backend_setting(name, settings) for name in settings}
        self.backend = config.backend_name(backend or self.default_backend or config.backend)
        #: What was compiled here. Each has a method ``_forget``.
        self.functions: weakref.WeakSet[Any] = weakref.WeakSet()
        _refuse_after_fork(self.backend)
        engine, wanted = registry.load(self.backend).Engine, config.device if device is None else device
        try:
            self.device = device_name(wanted)
            self._engine: Backend | None = start(engine, self.device, self._settings)
        except ValueError as error:
            if not config.gpu_missing(wanted, error):  # Theano's device=gpu falls back to the CPU, with a warning
                raise
            self.device, self._engine = "cpu", start(engine, "cpu", self._settings)
        _sessions.add(self)

    @property
    def engine(self) -> Backend:
        _refuse_after_fork(self.backend)
        with _lock:
            if self._engine is None:
                self._engine = start(registry.load(self.backend).Engine, self.device, self._settings)
            return self._engine

    def close(self) -> None:
        with _lock:
            engine, self._engine = self._engine, None
        for function in list(self.functions):
            function._forget()
        if engine is not None:
            for storage in list(engine.storages):
                storage.evict(engine)
            engine.close()

    def __enter__(self) -> Session:
        undo = ExitStack()
        undo.enter_context(self.engine.scope())
        _entered.set((*_entered.get(), (self, undo)))
        return self

    def __exit__(self, *error: Any) -> None:
        *outer, (_, undo) = _entered.get()
        _entered.set(tuple(outer))
        undo.close()

    def __repr__(self) -> str:
        return f"Session(backend={self.backend!r}, device={self.device!r})"


def device_name(device: str) -> str:
    """ "cpu", "cuda" or "cuda:N", from any of the usual spellings."""
    match = re.fullmatch(r"(cpu)|(?:cuda|gpu)(?::?(\d+))?", str(device).strip().lower())
    if match is None:
        raise ValueError(f"Unknown device {device!r}. Set TENSORFUSE_DEVICE (or device=) to cpu, cuda or cuda:N.")
    return match[1] or ("cuda" if match[2] is None else f"cuda:{int(match[2])}")


def get_session(backend: str | None = None) -> Session:
    """The innermost entered session (of ``backend``, if one is named), else the process-wide default."""
    if not (backend or _entered.get()) and (usual := _defaults.get((config.backend, config.device))):
        return usual  # every jitted call asks
    name = backend and config.backend_name(backend)
    for session, _ in reversed(_entered.get()):
        if not name or session.backend == name:
            return session
    # The device setting is meant for the mode's engine: NumPy beside it is on the CPU.
    is_beside = config.device != "cpu" and name == "numpy" != config.backend
    key = (name or config.backend, "cpu" if is_beside else config.device)
    if key not in _defaults:
        with _lock:
            if key not in _defaults:
                _defaults[key] = getattr(registry.load(key[0]), "Session", Session)(*key)
    return _defaults[key]


def reset_session(backend: str | None = None) -> Session:
    """Free the current session's compiled code and engine state, and return it, started afresh."""
    session = get_session(backend)
    session.close()
    session.engine.after_reset()
    return session


def bound_to(backend: str) -> tuple[type[Session], Callable[[], Session], Callable[[], Session]]:
    """The ``Session``, ``get_session`` and ``reset_session`` that a backend's package exports."""
    kind = type("Session", (Session,), {"default_backend": backend, "__module__": f"tensorfuse.backend.{backend}"})
    return kind, lambda: get_session(backend), lambda: reset_session(backend)


def open_places() -> list[Backend | None]:
    sessions = [session for session, _ in reversed(_entered.get())] + list(_defaults.values())
    return [session._engine.place for session in sessions if session._engine is not None]


def _refuse_after_fork(backend: str) -> None:
    if backend in _lost_in_fork:
        raise RuntimeError(
            f"The {backend} backend cannot run in a process that was forked after it had started. "
            "Use multiprocessing.get_context('spawn'), or fork before the backend is first used."
        )


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for session in list(_sessions):
        if session._engine is not None and not session._engine.after_fork():
            kept = _lost_in_fork.setdefault(session.backend, [])
            for function in list(session.functions):
                kept.append(dict(vars(function)))
                function._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
