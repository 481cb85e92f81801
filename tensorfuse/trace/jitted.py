"""``jit``: a NumPy function, traced once for each kind of call and run on the session's backend."""

from __future__ import annotations

import inspect
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from tensorfuse.backend.session import get_session
from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.tracing import active
from tensorfuse.ops.with_gradient import keeping_rules
from tensorfuse.trace import trees
from tensorfuse.trace.recording import Static, dtype_of, is_number, record
from tensorfuse.trace.replay import OTHER, STALE, Replay, compiled
from tensorfuse.trace.tracer import users

P = ParamSpec("P")
R = TypeVar("R")
#: Traces kept for one function, and the count at which it warns.
CACHE_SIZE, MANY_TRACES = 64, 10
_tracer = active.get


class RetraceWarning(UserWarning):
    """A function keeps being traced again."""


class _Reached(Exception):
    """Ends a replay just before its call, with that call's arguments."""


def _reach(*arguments: object) -> None:
    raise _Reached(*arguments)


class Jitted(Generic[P, R]):
    """What ``jit`` gives. Call it as you would the function."""

    def __init__(
        self,
        function: Callable[P, R],
        static: tuple[set[int], set[str]],
        backend: str | None = None,
        native_outputs: bool = False,
        once: bool = False,
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._static, self._backend, self._native, self._once = (
            function,
            static,
            backend,
            native_outputs,
            once,
        )
        self._name = getattr(function, "__name__", type(function).__name__)
        self._replays: list[Replay] = []
        #: The latest, if its arguments were all leaves and none was named.
        self._plain: Replay | None = None
        self._lock = threading.RLock()
        #: How often it has been traced.
        self.traces = 0
        self._latest: dict[str, str] = {}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if _tracer() is not None:
            return users(self._function)(*args, **kwargs)
        replay = self._plain
        if (
            replay is not None
            and not kwargs
            and len(args) == replay.count
            and get_session(self._backend) is replay.session
        ):
            result = replay.run(args, None, replay.function)
            if result is not OTHER and result is not STALE:
                return result
        return self._run(args, kwargs, None)

    def _flat(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], trees.Structure]:
        numbers, names = self._static
        if numbers or names:
            args = tuple(Static(x) if i in numbers or i - len(args) in numbers else x for i, x in enumerate(args))
            kwargs = {key: Static(x) if key in names else x for key, x in kwargs.items()}
        return trees.flatten((args, kwargs), trees.ORDERED)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], call: Callable[..., Any] | None) -> Any:
        (leaves, structure), session = self._flat(args, kwargs), get_session(self._backend)
        values = [x.value if type(x) is Static else x for x in leaves] if any(self._static) else leaves
        for replay in self._replays:
            if replay.session is session and replay.structure == structure:
                result = self._replay(replay, values, (args, kwargs), call)
                if result is not OTHER and result is not STALE:
                    return result
        with self._lock:
            replay = self._traced(leaves, structure)
            self._replays = [replay, *self._replays[: CACHE_SIZE - 1]]
        result = self._replay(replay, values, (args, kwargs), call)
        if result is OTHER or result is STALE:
            raise TypeError(
                f"An argument of {self._name} is not equal to itself, so no trace can be kept for it. "
                "Pass plain values."
            )
        return result

    def _replay(self, replay: Replay, values: list[Any], arguments: Any, call: Callable[..., Any] | None) -> Any:
        try:
            result = replay.run(values, arguments, call or replay.function)
        except _Reached as reached:
            result = replay, reached.args
        if result is STALE or result is not OTHER and self._replays[:1] != [replay]:
            self._replays = [replay] * (result is not STALE) + [other for other in self._replays if other is not replay]
        if result is not OTHER:
            self._plain = replay if result is not STALE and replay.count >= 0 else None
        return result

    def _traced(self, leaves: list[Any], structure: trees.Structure) -> Replay:
        names = self._leaf_names(structure)
        for name, x in zip(names, leaves, strict=True):
            value = x.value if isinstance(x, Static) else x
            if (
                (value is not x or dtype_of(x) is None)
                and not _is_hashable(value)
                and not getattr(x, "_is_traced", False)
            ):
                fix = (
                    "Use a tuple, or leave it out of the static ones."
                    if value is not x
                    else "Pass arrays, numbers, lists, tuples, dicts and dataclasses."
                )
                raise TypeError(
                    f"The argument {name} of {self._name} must be hashable; got a {type(value).__name__}. {fix}"
                )
        recording, watched = record(self._function, leaves, structure, names)
        function = compiled(recording, get_session(self._backend), self._native, self._name, self._once)
        self._count_trace(names, leaves)
        return Replay(recording, watched, leaves, structure, names, function)

    def _leaf_names(self, structure: trees.Structure) -> list[str]:
        known = _parameters(self._function)
        names = []
        for _, key, *path in structure.paths():
            first = key if isinstance(key, str) else known[key] if key < len(known) else f"argument_{key}"
            names.append(first + "".join(f"[{part!r}]" for part in path))
        return names

    def _count_trace(self, names: list[str], leaves: list[Any]) -> None:
        self.traces += 1
        now = {name: _described(x) for name, x in zip(names, leaves, strict=True)}
        before, self._latest = self._latest, now
        if self.traces == MANY_TRACES:
            changes = [
                f"{name} was {before.get(name, 'absent')} and is {text}"
                for name, text in now.items()
                if before.get(name) != text
            ]
            warnings.warn(
                f"{self._name} has been traced {self.traces} times, and each takes far longer than a call. This time "
                f"{'; '.join(changes[:3]) or 'a global or captured value has changed'}. Pad arrays to a few shapes, "
                "pass what changes as an argument, and keep numbers that change out of shapes, range() and math's "
                "functions.",
                RetraceWarning,
                stacklevel=5,
            )

    def _lowered(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Function, tuple[Any, ...]]:
        """The compiled function for such a call, and its arguments."""
        replay, arguments = self._run(args, kwargs, _reach)
        return replay.function, arguments

    def _latest_replay(self) -> Replay:
        if not self._replays:
            raise ValueError(
                f"{self._name} has not been called yet, so its shapes are not known. Pass example arguments."
            )
        return self._replays[0]

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Where and how it runs for these arguments; with none, for those of the latest call. Nothing is run."""
        needless = args or kwargs or not _parameters(self._function)
        return (self._lowered(args, kwargs)[0] if needless else self._latest_replay().function).explain()

    def tune(self, /, *args: Any, **kwargs: Any) -> str:
        """In the auto mode, try the engines on these arguments now, and name the one chosen. Nothing is written."""
        function, arguments = self._lowered(args, kwargs)
        return function.tune(*arguments)

    def export(self, engine: str, /, *args: Any, **kwargs: Any) -> Any:
        """As ``Function.export``, for the shapes of these arguments or of the latest call.

        The export takes the arrays among the arguments, in order; any other argument keeps the value given here. It
        gives the arrays that the function computes, and then the new value of each argument that it writes.
        """
        if args or kwargs:
            leaves, structure = self._flat(args, kwargs)
            leaves = [Static(x) if is_number(x) else x for x in leaves]
        else:
            example, structure = self._latest_replay().example
            leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in example]
        token = keeping_rules.set(True)  # the engine may differentiate it
        try:
            replay = self._traced(leaves, structure)
        finally:
            keeping_rules.reset(token)
        if not replay.arrays_only:
            raise ValueError(
                f"An export of {self._name} can take only arrays. "
                "Pass example arguments, and draw random numbers outside."
            )
        function = replay.function.copy()
        function._structure = replay.single
        return function.export(engine)

    def clear_cache(self) -> None:
        """Drop every trace and its compiled code."""
        self._replays, self._plain = [], None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        home = getattr(inspect.getmodule(self._function), getattr(self, "__qualname__", ""), None)
        return (
            self.__qualname__ if home is self else (Jitted, (self._function, self._static, self._backend, self._native))
        )

    def __repr__(self) -> str:
        return f"jit({self._function!r})"


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _described(x: Any) -> str:
    return f"{dtype}{list(x.shape)}" if (dtype := dtype_of(x)) is not None else f"{getattr(x, 'value', x)!r:.40}"


def _parameters(function: Callable[..., Any]) -> list[str]:
    """The names of those that may be given by position."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # a ufunc, for one
        return ["x"]
    return [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _named(
    function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str], what: str
) -> tuple[set[int], set[str]]:
    """Some parameters, each by position and by name."""
    by_number, by_name = (
        {numbers} if isinstance(numbers, int) else set(numbers),
        {names} if isinstance(names, str) else set(names),
    )
    if not by_number and not by_name:
        return by_number, by_name
    known, signature = _parameters(function), inspect.signature(function)
    kinds = {p.kind for p in signature.parameters.values()}
    unknown = [
        i for i in by_number if not -len(known) <= i < len(known) and inspect.Parameter.VAR_POSITIONAL not in kinds
    ]
    strange = [
        name for name in by_name if name not in signature.parameters and inspect.Parameter.VAR_KEYWORD not in kinds
    ]
    if unknown or strange:
        raise ValueError(f"{what} names {[*unknown, *strange][0]!r}, and the function's parameters are {signature}.")
    return by_number | {known.index(name) for name in by_name if name in known}, by_name | {
        known[i] for i in by_number if 0 <= i < len(known)
    }


@overload
def jit(
    function: Callable[P, R],
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    backend: str | None = None,
    native_outputs: bool = False,
) -> Jitted[P, R]: ...
@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    backend: str | None = None,
    native_outputs: bool = False,
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    backend: str | None = None,
    native_outputs: bool = False,
) -> Any:
    """Trace a NumPy function on its arguments, and run it on the session's backend, or on ``backend``.

    It is traced again for other shapes, dtypes or static arguments. Those must be hashable; strings, bools and None
    are always static. With ``native_outputs`` the results are the engine's own arrays, which can be passed back
    without leaving its device. Donating an argument is allowed, as in JAX, and changes nothing: none is copied.
    """
    if function is None:
        options = dict(
            static_argnums=static_argnums,
            static_argnames=static_argnames,
            donate_argnums=donate_argnums,
            donate_argnames=donate_argnames,
        )
        return partial(jit, **options, backend=backend, native_outputs=native_outputs)
    if not callable(function):
        raise TypeError(f"jit takes a function; got {function!r}. For a symbolic expression, use function().")
    _named(function, donate_argnums, donate_argnames, "A donated argument")
    return Jitted(
        function, _named(function, static_argnums, static_argnames, "A static argument"), backend, native_outputs
    )


def always_traced(function: Callable[..., R], like: object = None) -> Callable[..., R]:
    """Outside ``jit`` it is traced at each call, so that it sees its closure as it is. Equal graphs compile once."""

    def call(*args: Any, **kwargs: Any) -> R:
        if _tracer() is not None:
            return function(*args, **kwargs)
        return Jitted(function, (set(), set()), once=True)(*args, **kwargs)

    if like is not None:
        update_wrapper(function, like, updated=())  # type: ignore[arg-type]
    return update_wrapper(call, function, updated=())
