"""``function``: from symbolic outputs to a callable."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from weakref import WeakMethod

import numpy as np

from tensorfuse import config
from tensorfuse.backend.exporting import Exportable, unique_names
from tensorfuse.backend.program import Program
from tensorfuse.backend.registry import install_hint
from tensorfuse.backend.session import Session, get_session
from tensorfuse.backend.source import Source
from tensorfuse.compile.collect import collect
from tensorfuse.compile.io import In, Out
from tensorfuse.graph.errors import UnusedInputError
from tensorfuse.graph.storage import join_locks
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Constant, SharedVariable, Variable, user_line
from tensorfuse.ops.constants import as_tensor
from tensorfuse.plan.build import Task, rewriting


def function(
    inputs: Sequence[Any],
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
    backend: str | None = None,
) -> Function:
    """Compile ``outputs`` (a variable, a list or a dict of them) as a function of ``inputs``.

    ``updates`` pairs shared variables with their next values, and ``givens`` pairs variables with what replaces them.
    ``backend`` overrides the session's. Theano's optimiser modes and ``accept_inplace`` cannot change a result here.
    """
    specs = _input_specs(inputs, allow_input_downcast)
    keys = None
    if isinstance(outputs, Mapping):
        keys = list(outputs)
        outputs = [outputs[key] for key in keys]
    single = outputs is not None and not isinstance(outputs, (list, tuple))
    results = [_output(item) for item in ([outputs] if single else outputs or ())]
    carried = [spec for spec in specs if spec.update is not None]
    with rewriting():
        variables = [spec.variable for spec in specs]
        extra = [spec.update for spec in carried]
        task, states, unused = collect(variables, results + extra, updates, givens, no_default_updates, rebuild_strict)
    _report_unused(unused, variables, on_unused_input or config.on_unused_input)
    return Function(task, states, specs, keys if keys is not None else single, name, get_session(backend))


def _input_specs(inputs: Any, allow_downcast: bool | None) -> list[In]:
    if isinstance(inputs, (Variable, In, str, Mapping)) or not hasattr(inputs, "__iter__"):
        raise TypeError(f"The inputs of a function must be a list, even of one variable; got {inputs!r}.")
    specs = [item if isinstance(item, In) else In(item, allow_downcast=allow_downcast) for item in inputs]
    seen: set[Variable] = set()
    for spec in specs:
        x = spec.variable
        if isinstance(x, (SharedVariable, Constant)):
            kind = "shared variable" if isinstance(x, SharedVariable) else "constant"
            raise TypeError(f"The {kind} '{x}' cannot be an input. Leave it out, or replace it with givens.")
        if x in seen:
            raise UnusedInputError(f"The variable '{x}' is given twice as an input. Keep one.")
        seen.add(x)
    return specs


def _output(item: Any) -> Variable:
    item = item.variable if isinstance(item, Out) else item
    if not isinstance(item, Variable) and not hasattr(item, "_as_TensorVariable"):
        raise TypeError(f"An output must be a symbolic variable; got {item!r}. Wrap a number in T.constant.")
    return item if isinstance(item, Variable) else as_tensor(item)


def _report_unused(unused: list[Variable], inputs: list[Variable], policy: str) -> None:
    if policy not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input must be 'raise', 'warn' or 'ignore'; got {policy!r}.")
    for x in unused if policy != "ignore" else ():
        message = (
            f"Input {inputs.index(x)}, '{x}', is not used by the outputs or updates. "
            "Take it out, or pass on_unused_input='ignore'."
        )
        if policy == "raise":
            raise UnusedInputError(message)
        warnings.warn(message, stacklevel=3)


class Function:
    """A compiled function. ``structure`` is True for one output, False for a list, or a dict's keys."""

    def __init__(
        self,
        task: Task,
        states: list[SharedVariable],
        specs: list[In],
        structure: bool | list[Any],
        name: str | None,
        session: Session,
    ) -> None:
        self.name = name
        self.trust_input = False  # arguments are always checked: it costs less than a branch on this would
        self._task, self._states, self._specs, self._structure = task, states, specs, structure
        self._session, self._origin = session, user_line()
        self._defaults = {i: spec.value for i, spec in enumerate(specs) if spec.value is not None}
        self._carried = [i for i, spec in enumerate(specs) if spec.update is not None]
        self._group = join_locks(state.container for state in states)
        self._program: Program | None = None
        self._call = self._compile()
        self._count = len(specs)

    @property
    def backend(self) -> str:
        return self._session.backend

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._count:
            args = self._bind(args, kwargs)
        return self._call(*args)

    def explain(self) -> str:
        """Where and how the function runs, with any nodes that its engine leaves to the host."""
        return self._compiled().explain()

    def export(self, engine: str) -> Any:
        """The function in the terms of "jax", "torch", "tensorflow" or "onnx", without our run-time checks."""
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
        exportable = Exportable(self._task, arguments, states, values, results, self._structure)
        return import_module(f"tensorfuse.backend.{name}.export").export(exportable)

    def get_shared(self) -> list[SharedVariable]:
        return list(self._states)

    def _compiled(self) -> Program:
        if self._program is None:
            self._program = self._session.engine.program(self._task, [state.container for state in self._states])
            self._session.functions.add(self)
        return self._program

    def _forget(self) -> None:
        with self._group.held():
            self._program, self._call = None, self._recompile

    def _recompile(self, *args: Any) -> Any:
        with self._group.held() as self._group:
            self._call = self._compile()
        return self._call(*args)

    def _compile(self) -> Callable[..., Any]:
        """Generate the call path: check the arguments, take the lock, run, and arrange the results."""
        code = Source({"ndarray": np.ndarray, "program": self._compiled(), "group": self._group})
        names = [code.fresh("a") for _ in self._specs]
        arguments = "".join(f"{name}, " for name in names)

        def run() -> None:
            with code.block("try"):
                code.line(f"results = program.run({arguments})")
            with code.block("except Exception as error"):
                code.line(f"results = program.recover(error, ({arguments}))")

        with code.block(f"def call({arguments})"):
            for i, (name, spec) in enumerate(zip(names, self._specs, strict=True)):
                convert = code.ref(partial(_convert, spec, i, self.name, self._origin))
                code.line(f"if {_needs_converting(code, name, spec.variable.type)}: {name} = {convert}({name})")
            if self._states:
                with code.block("with group.lock"):
                    with code.block("if group.merged is None"):
                        run()
                        code.line(f"return {self._arranged(code)}")
                code.line(f"return {code.ref(_weakly(self._recompile))}({arguments})")
            else:
                run()
                code.line(f"return {self._arranged(code)}")
        return code.function("call")

    def _arranged(self, code: Source) -> str:
        for i in reversed(self._carried):
            code.line(f"{code.ref(self._defaults)}[{i}] = results.pop()")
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
                if i not in self._defaults:
                    where = ' made at File "{}", line {}'.format(*self._origin) if self._origin else ""
                    raise TypeError(
                        f"Missing required input: {spec.name or spec.variable}. "
                        f"The function{where} takes ({self._signature()})."
                    )
                default = self._defaults[i]
                given[i] = default.get_value() if isinstance(default, SharedVariable) else default
        return tuple(given[i] for i in range(self._count))

    def _signature(self) -> str:
        return ", ".join(spec.name or str(spec.variable) for spec in self._specs)

    def __getitem__(self, key: Any) -> Any:
        """The default value of an input."""
        return self._defaults.get(self._position(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        i = self._position(key)
        self._defaults[i] = _convert(self._specs[i], i, self.name, self._origin, value)


def _weakly(method: Callable[..., Any]) -> Callable[..., Any]:
    """So that a dropped function is freed at once, with its engine's memory."""
    reference: Any = WeakMethod(method)
    return lambda *args: reference()(*args)


def _needs_converting(code: Source, name: str, kind: Any) -> str:
    if not isinstance(kind, TensorType):
        return "True"
    tests = [f"type({name}) is not ndarray", f"{name}.dtype is not {code.ref(kind.numpy_dtype)}"]
    tests += [f"{name}.ndim != {kind.ndim}"]
    return " or ".join(tests + [f"{name}.shape[{axis}] != 1" for axis, flag in enumerate(kind.broadcastable) if flag])


def _convert(spec: In, position: int, function_name: str | None, origin: Any, value: Any) -> Any:
    try:
        return spec.variable.type.filter(value, strict=spec.strict, allow_downcast=spec.allow_downcast)
    except (TypeError, ValueError) as error:
        which = f" '{function_name}'" if function_name else ""
        where = ' (made at File "{}", line {})'.format(*origin) if origin else ""
        message = (
            f"Bad input argument '{spec.name or spec.variable}' at index {position} of the function{which}{where}."
        )
        raise type(error)(f"{message} {error}") from None
