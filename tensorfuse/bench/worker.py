"""The process that measures one backend."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import tensorfuse
from tensorfuse.backend.session import Session, get_session
from tensorfuse.bench import measure, user, workloads
from tensorfuse.bench.workloads import Case
from tensorfuse.compile import Function
from tensorfuse.runtime.agreement import shaken

Request = dict[str, Any]


class _Watch(ExitStack):
    """Finds the functions behind a call and the variables that they update, and then gets out of the way."""

    def __init__(self, shake: Callable[[Any], Any] | None) -> None:
        super().__init__()
        self.shake = shake
        self.calls: dict[Function, tuple[Any, Any]] = {}
        self.before: dict[Any, Any] = {}
        self.pending: list[Any] = []
        self.native = False
        self.enter_context(user.intercepting(self._note))

    def _note(self, plain: Callable[..., Any], f: Function, args: Any, kwargs: Any) -> Any:
        if self.shake is not None:
            args, kwargs = list(map(self.shake, f._converted(args, kwargs))), {}
            for x in f._states if f not in self.calls else ():
                x.set_value(self.shake(x.get_value()))
        if f not in self.calls:
            updated = [f._states[i] for i in f._task.updated]
            self.before |= {x: x.get_value() for x in updated if x not in self.before}
            self.native |= bool(f._options["native_outputs"])
            if updated and not f._task.n_results:  # no result says when such a call is over
                self.pending.append(min(updated, key=lambda x: np.size(self.before[x])))
        self.calls[f] = (args, kwargs)
        return plain(f, *args, **kwargs)

    def state(self) -> list[Any]:
        self.close()
        return [x.get_value() for x in self.before]

    def wait(self, result: Any) -> None:
        for x in self.pending:
            x.get_value(borrow=True)
        if self.native:
            list(measure.leaves(result))

    def tune(self, case: Case) -> str:
        chosen = [f.tune(*args, **kwargs) for f, (args, kwargs) in self.calls.items() if f.backend == "auto"]
        return ", ".join(dict.fromkeys(chosen))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy._core") and np.__version__.startswith("1."):  # recorded under NumPy 2
            module = module.replace("._core", ".core", 1)
        return super().find_class(module, name)


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _Unpickler(file).load()


def _recorded(request: Request) -> Callable[[], tuple[Any, Any]]:
    sys.path.insert(0, request["path"])
    if "theano" not in sys.modules:  # for the script's own modules, if they define ops
        tensorfuse.install_as_theano()
    folder = Path(request["recording"])
    f = _unpickle(folder / "function")
    f._session = get_session()  # even if the script named a backend
    calls = [_unpickle(folder / name) for name in request["calls"]]
    return lambda: (f, calls)


def _from_file(request: Request) -> Callable[[], tuple[Any, Any]]:
    make = user.load(request["file"])[request["name"]]

    def build() -> tuple[Any, Any]:
        call = make()
        if not callable(call):
            raise TypeError(
                f"The benchmark {request['name']!r} must return the call to time, such as `lambda: f(x)`; "
                f"it returned {type(call).__name__}."
            )
        return call, [()]

    return build


def _handle(backend: str, request: Request) -> Request:
    random.seed(0)  # so that every process draws the same data
    np.random.seed(0)
    if "list" in request:
        return {"status": "ok", "names": list(user.load(request["list"]))}
    run = partial(measure.measure, request=request, tiered=backend in ("tensorflow", "auto"))
    shake = partial(shaken, generator=np.random.default_rng(request["shake"])) if "shake" in request else None
    if "file" in request or "recording" in request:
        build = (_from_file if "file" in request else _recorded)(request)
        with _Watch(shake) as watch:
            return run(
                lambda: Case(*build(), watch.state, watch.wait),
                lambda: [watch.before.pop(x) for x in list(watch.before)],
                tune=watch.tune if backend == "auto" else None,
            )
    name = request["workload"]
    values, calls = workloads.data(name, request["small"])
    if shake is not None:
        values, calls = list(map(shake, values)), [tuple(map(shake, call)) for call in calls]
    tune = _tune if backend == "auto" else None
    return run(lambda: workloads.build(name, tensorfuse, values, calls), lambda: values, tune=tune)


def _tune(case: Any) -> str:
    return str(case.function.tune(*case.calls[len(case.calls) // 2]))


def main(backend: str) -> None:
    def start() -> Callable[[Request], Request]:
        Session(backend).close()  # importing is no part of the time to the first result
        for module in ("loops", "tensor.nnet", "tensor.signal.pool"):
            import_module(f"tensorfuse.{module}")
        return handle

    def handle(request: Request) -> Request:
        session = Session(backend)
        try:
            with session:
                return _handle(backend, request)
        finally:
            session.close()

    measure.serve(start)
