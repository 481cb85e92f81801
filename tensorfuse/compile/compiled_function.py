"""A compiled function, and its generated call path."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from types import SimpleNamespace
from typing import Any
from weakref import WeakMethod

import numpy as np

from tensorfuse import config
from tensorfuse.backend.contract import Natives, Overwrite
from tensorfuse.backend.registry import available_backends, install_hint
from tensorfuse.backend.session import Session, get_session
from tensorfuse.backend.source import Source
from tensorfuse.compile.arguments import Argument, Default, NativeArgument, default_of
from tensorfuse.compile.io import In, Out
from tensorfuse.compile.mode import get_mode
from tensorfuse.compile.profiling import ProfileStats
from tensorfuse.export.exportable import Exportable, Lengths, unique_names
from tensorfuse.graph.storage import Storage, join_locks
from tensorfuse.graph.tracing import active
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import to_numpy
from tensorfuse.graph.variable import SharedVariable, Variable, user_line
from tensorfuse.plan.build import Task
from tensorfuse.runtime.program import Program

_MISSING = object()


class _Entry(property):
    """As ``__call__``, it sends a call straight to the generated code, with no frame of ours in between."""

    def __call__(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        return f._call(*args, **kwargs)


class Function:
    """Made by ``function``. ``structure`` is True for one output, False for a list, or a dict's keys."""

    def __init__(
        self,
        task: Task,
        states: list[SharedVariable],
        specs: list[In],
        structure: bool | list[Any],
        options: dict[str, Any],
        session: Session,
    ) -> None:
        self.name: str | None = None
        self.profile: Any = None
        self.trust_input = False  # arguments are always checked: it costs less than a branch on this would
        self._task, self._states, self._specs, self._structure = task, states, specs, structure
        self._options, self._session, self._origin, self._mode = options, session, user_line(), get_mode(None)
        self._defaults = [default_of(argument) for argument in self._arguments()]
        self._group = join_locks(state.container for state in states)
        self._count = len(specs)
        self._overwrites: tuple[Overwrite, ...] = ()  # jit's
        self._program: Program | None = None
        self._native_calls: dict[tuple[int, ...], Callable[..., Any]] = {}
        self._call = _weakly(self._recompile)

    @classmethod
    def restored(
        cls, task: Task, states: list[SharedVariable], specs: list[In], structure: Any, options: dict[str, Any]
    ) -> Function:
        """From a pickle. It compiles when first called, on the backend that it asked for if that is installed."""
        backend = options["backend"] and config.backend_name(options["backend"])
        session = get_session(backend if backend in ("auto", *available_backends()) else None)
        return cls(task, states, specs, structure, options, session)

    @property
    def backend(self) -> str:
        return self._session.backend

    __call__: Any = _Entry(attrgetter("_call"))

    def _call_by_name(self, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        given = tuple(value for value in given if value is not _MISSING)
        if (tracer := active.get()) is not None:
            return tracer.call(self, given, named)
        return self._call(*self._bind(given, named))

    def explain(self, /, *args: Any, ir: bool = False, times: bool = False, **kwargs: Any) -> str:
        """Where and how the function runs, with any nodes that its engine leaves to the host.

        On llvm, ``ir`` adds the compiler's loop IR. ``times`` runs it on these arguments, updating nothing, and adds
        the time of a call and, on llvm, of each part.
        """
        if (args or kwargs) and not times:
            raise TypeError("explain takes the function's arguments only to time it. Pass times=True, or none.")
        if not times:
            return self._compiled().explain(ir)
        with self._group.held():
            return self._compiled().explain(ir, self._converted(args, kwargs))

    def tune(self, *args: Any, **kwargs: Any) -> str:
        """In the auto mode, try the engines on these arguments now, and name the one chosen. Nothing is updated."""
        if self.backend != "auto":
            raise ValueError(
                f"This function is tied to the {self.backend} backend. "
                "To let it choose, set TENSORFUSE_MODE=auto or pass backend='auto'."
            )
        with self._group.held():
            return self._compiled().tune(self._converted(args, kwargs))  # type: ignore[attr-defined]

    def _converted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return [item.convert(value) for item, value in zip(self._arguments(), self._bind(args, kwargs), strict=True)]

    def export(self, engine: str) -> Any:
        """The function in the terms of "jax", "torch", "tensorflow" or "onnx", without our run-time checks."""
        return self._export(engine, None)

    def _export(self, engine: str, lengths: Lengths | None) -> Any:
        name = {"tf": "tensorflow", "pytorch": "torch"}.get(key := str(engine).strip().lower(), key)
        if name not in ("jax", "torch", "tensorflow", "onnx"):
            raise ValueError(f"Cannot export to {engine!r}. Choose 'jax', 'torch', 'tensorflow' or 'onnx'.")
        if find_spec(name) is None:
            raise ImportError(f"Exporting to {name} needs that package. {install_hint(name)}")
        arguments = unique_names((spec.variable for spec in self._specs), "input")
        states = unique_names(self._states, "shared", arguments)
        results = unique_names(self._task.graph.outputs[: self._task.n_results], "output", arguments + states)
        with self._group.held():
            values = [state.get_value() for state in self._states]
        shapes = [np.shape(value) for value in values] if self._task.as_written else None
        exportable = Exportable(self._task, arguments, states, values, results, self._structure, shapes, lengths)
        return import_module(f"tensorfuse.export.{name}").export(exportable)

    def get_shared(self) -> list[SharedVariable]:
        return list(self._states)

    @property
    def maker(self) -> Any:
        """The planned graph, where Theano's programs look for it: ``f.maker.fgraph``."""
        graph = self._compiled().plan.graph
        fgraph = SimpleNamespace(inputs=graph.inputs, outputs=graph.outputs, toposort=graph.nodes)
        fgraph.apply_nodes = set(graph.nodes())
        return SimpleNamespace(
            fgraph=fgraph, inputs=self._specs, outputs=list(map(Out, graph.outputs)), mode=self._mode
        )

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedVariable, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
    ) -> Function:
        """The same function on the same shared variables, apart from those that ``swap`` replaces."""
        swap = dict(swap or {})
        for old, new in swap.items():
            if old not in self._states or not isinstance(new, SharedVariable) or new.type != old.type:
                raise ValueError(f"swap must map this function's shared variables to others of their type; got {old}.")
        task = self._task
        if delete_updates:
            task = replace(task, graph=Graph(task.graph.inputs, task.graph.outputs[: task.n_results]), updated=())
        states = [swap.get(state, state) for state in self._states]
        other = Function(task, states, self._specs, self._structure, self._options, self._session)
        other.name, other._mode = name or self.name, self._mode
        other._defaults = [copy.copy(x) if isinstance(x, Default) else x for x in self._defaults]
        other.profile = ProfileStats(message=other.name) if profile is True else profile or None
        return other

    def free(self) -> None:
        """Drop the compiled code and its buffers. The next call compiles again."""
        self._forget()

    def __repr__(self) -> str:
        inputs = ", ".join(repr(spec.variable) for spec in self._specs)
        return f"<function {self.name or ''}({inputs}) on {self.backend}>"

    def _repr_svg_(self) -> str | None:
        return import_module("tensorfuse.printing.picture").notebook_svg(self)

    @property
    def _storages(self) -> list[Any]:
        return [state.container for state in self._states]

    @property
    def _where(self) -> str:
        origin = ' made at File "{}", line {}'.format(*self._origin) if self._origin else ""
        return "the function" + (f" '{self.name}'" if self.name else "") + origin

    def _arguments(self) -> list[Argument]:
        return [Argument(spec, i, self._where) for i, spec in enumerate(self._specs)]

    def _new_program(self, native: tuple[int, ...]) -> Program:
        start = time.perf_counter()
        natives = Natives(native, self._options["native_outputs"], self._overwrites)
        program = self._session.engine.program(self._task, self._storages, natives)
        self._session.functions.add(self)
        if self.profile:
            self.profile.compile_time += time.perf_counter() - start
            self.profile.explanation = program.explain()
        return program

    def _compiled(self) -> Program:
        self._program = self._program or self._new_program(())
        return self._program

    def _forget(self) -> None:
        with self._group.held():
            self._program, self._call, self._native_calls = None, _weakly(self._recompile), {}

    def _recompile(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._group.held() as self._group:
            self._call, self._native_calls = self._compile(), {}
        return self._call(*args, **kwargs)

    def _call_with_natives(self, *args: Any) -> Any:
        engine, arguments = self._session.engine, self._arguments()
        native = tuple(i for i, value in enumerate(args) if arguments[i].is_native(engine, value))
        if native not in self._native_calls:
            self._native_calls[native] = self._compile(native)
        return self._native_calls[native](*args)

    def _compile(self, native: tuple[int, ...] = ()) -> Callable[..., Any]:
        """Generate the call path: check the arguments, take the lock, run, and arrange the results."""
        program, engine = self._new_program(native) if native else self._compiled(), self._session.engine
        code = Source({"ndarray": np.ndarray, "program": program, "group": self._group, "Native": NativeArgument})
        names = [code.fresh("a") for _ in self._specs]
        given = "".join(f"{name}, " for name in names)
        passed = "".join(f"{code.ref(engine.upload)}({n}), " if i in native else f"{n}, " for i, n in enumerate(names))
        watchers = [self._mode.watcher(self._task, self._storages)]
        if self.profile:
            watchers.append(partial(self.profile.sample, program.plan, self._storages))

        def run() -> None:
            for watch in filter(None, watchers):
                shown = (f"{code.ref(to_numpy)}({n})" if i in native else n for i, n in enumerate(names))
                code.line(f"{code.ref(watch)}({', '.join(shown)})")
            if self.profile:
                code.line(f"start = {code.ref(time.perf_counter)}()")
            with code.block("try"):
                code.line(f"results = program.run({passed})")
            with code.block("except Exception as error"):
                code.line(f"results = program.recover(error, ({passed}))")
            if self.profile:
                code.line(f"{code.ref(self.profile.count_call)}(start)")
            code.line(f"return {self._arranged(code)}")

        missing = code.ref(_MISSING)
        optional = "".join(f"{name}={missing}, " for name in names) + ("/, " if names else "")
        with code.block(f"def call({optional}*more, **named)"):
            unusual = f"more or named or {code.ref(active.get)}() is not None"
            with code.block(f"if {unusual}" + (f" or {names[-1]} is {missing}" if names else "")):
                code.line(f"return {code.ref(_weakly(self._call_by_name))}(({given}*more,), named)")
            with code.block("try"):
                for name, argument in zip(names, self._arguments(), strict=True):
                    if argument.position not in native and argument.spec._needs_check:
                        convert = code.ref(partial(argument.convert_for, engine))
                        code.line(f"if {argument.test(code, name)}: {name} = {convert}({name})")
            with code.block("except Native"):
                code.line(f"return {code.ref(_weakly(self._call_with_natives))}({given})")
            carries = any(spec.update is not None for spec in self._specs)
            if self._states and (self._task.updated or carries or any(watchers)):  # one that only reads needs no turn
                with code.block("with group.lock"), code.block("if group.merged is None"):
                    run()
                code.line(f"return {code.ref(_weakly(self._recompile))}({given})")
            else:
                run()
        call = code.function("call")
        return call

    def _arranged(self, code: Source) -> str:
        for i in reversed([i for i, spec in enumerate(self._specs) if spec.update is not None]):
            code.line(f"{code.ref(self._defaults[i])}.value = results.pop()")
        if isinstance(self._structure, list):
            return f"dict(zip({code.ref(self._structure)}, results))"
        return "results[0]" if self._structure else "results"

    def _position(self, key: Any) -> int:
        if isinstance(key, int):
            return range(self._count)[key]
        found = [i for i, spec in enumerate(self._specs) if key is spec.variable or key == spec.name]
        if len(found) != 1:
            names = ", ".join(repr(spec.name) for spec in self._specs if spec.name)
            problem = "Several inputs are named" if found else "Unknown input or state:"
            raise TypeError(f"{problem} {key!r}. The named inputs are: {names or 'none'}.")
        return found[0]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if len(args) > self._count:
            raise TypeError(f"Too many arguments: expected {self._count} ({self._signature()}), got {len(args)}.")
        given = dict(enumerate(args))
        for key, value in kwargs.items():
            if (i := self._position(key)) in given:
                raise TypeError(f"Multiple values for input '{key}'. Pass it by position or by name, not both.")
            given[i] = value
        for i, spec in enumerate(self._specs):
            if i not in given:
                if (default := self._defaults[i].value) is None:
                    raise TypeError(
                        f"Missing required input: {spec.name or spec.variable}. "
                        f"Pass it to {self._where}, which takes ({self._signature()})."
                    )
                given[i] = default.get_value() if isinstance(default, SharedVariable) else default
        return tuple(given[i] for i in range(self._count))

    def _signature(self) -> str:
        return ", ".join(spec.name or str(spec.variable) for spec in self._specs)

    def __getitem__(self, key: Any) -> Any:
        """The default value of an input."""
        return self._defaults[self._position(key)].value

    @property
    def value(self) -> Function:
        """Theano also spells ``f[key]`` as ``f.value[key]``."""
        return self

    @property
    def container(self) -> _Containers:
        """``f.container[key].value`` is ``f[key]``, or the value of a shared variable that the function uses."""
        return _Containers(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._defaults[self._position(key)].value = value


class _Containers:
    def __init__(self, f: Function) -> None:
        self._function = f

    def __getitem__(self, key: int | str | Variable) -> Storage | Default:
        f = self._function
        shared = [x for x in f._states if key is x or key == x.name and key not in [spec.name for spec in f._specs]]
        return shared[0].container if shared else f._defaults[f._position(key)]


def _weakly(method: Callable[..., Any]) -> Callable[..., Any]:
    """So that a dropped function is freed at once, with its engine's memory."""
    reference: Any = WeakMethod(method)
    return lambda *args, **kwargs: reference()(*args, **kwargs)
