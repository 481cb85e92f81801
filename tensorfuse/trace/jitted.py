"""``jit``: a NumPy function, traced once for each kind of call and run on the session's backend."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from tensorfuse.backend.by_shapes import one_to_drop
from tensorfuse.backend.session import get_session
from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.tracing import active
from tensorfuse.trace.dynamic import DynamicAxes
from tensorfuse.trace.ending import Ending
from tensorfuse.trace.exporting import export, stand_ins
from tensorfuse.trace.flow.failures import Step, failed_step
from tensorfuse.trace.outside.host import Surprise, is_repeatable
from tensorfuse.trace.outside.places import OTHER
from tensorfuse.trace.outside.world import Attempt, Learnt, Static
from tensorfuse.trace.recording import Call, parameters, record
from tensorfuse.trace.replay import Replay, needs_fixed_lengths
from tensorfuse.trace.tracer import Tracer
from tensorfuse.trace.wrapping import Decorated

P = ParamSpec("P")
R = TypeVar("R")
#: Traces kept for one function, and the count at which it warns.
CACHE_SIZE, MANY_TRACES = 256, 10
#: Of those, the ones that must run to learn whether they fit a call.
_MOST_ASSUMING = 32
_tracer = active.get


class RetraceWarning(UserWarning):
    """A function keeps being traced again."""


class _Reached(Exception):
    """Ends a replay just before its call, with that call's arguments."""


def _reach(*arguments: object) -> None:
    raise _Reached(*arguments)


def _in_torch_compile(self: Jitted[..., Any] | Transformed, /, *args: Any, **kwargs: Any) -> Any:
    from tensorfuse.interop.dynamo import call  # a statement, which PyTorch's tracer can follow

    return call(self, args, kwargs)


class _Wrapper(Decorated):
    """A function that was wrapped outside a trace is the real one, and inside a trace its shadow is called."""

    _bound: Callable[..., object] = MethodType

    def __init__(self, function: Callable[..., Any], like: Callable[..., Any]) -> None:
        update_wrapper(self, like, updated=())
        self._function, self._is_real = function, _tracer() is None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _shadow(self) -> Callable[..., Any]:
        world = cast(Tracer, _tracer()).world
        return world.shadow(world.constant(self._function, "the function")) if self._is_real else self._function

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        vars(cls.__call__)["_torchdynamo_inline"] = _in_torch_compile  # what torch.compile reads in its place

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._bound(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        if any(base.__module__ == "torch.nn.modules.module" for base in owner.__mro__):
            self._bound = partial  # torch.compile takes every method of a module for a Python function's


class Jitted(_Wrapper, Generic[P, R]):
    """What ``jit`` gives. Call it as you would the function."""

    def __init__(
        self,
        function: Callable[P, R],
        static: tuple[set[int], set[str]],
        backend: str | None = None,
        native_outputs: bool = False,
        once: bool = False,
    ) -> None:
        super().__init__(function, function)
        self._static, self._backend, self._native, self._once = static, backend, native_outputs, once
        self._name = getattr(function, "__name__", type(function).__name__)
        #: The latest comes first. One that served a single call is only there to be explained.
        self._replays: list[Replay] = []
        self._quick: Replay | None = None
        self._learnt = Learnt()
        #: How often it has been traced.
        self.traces = 0

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if _tracer() is not None:
            return self._shadow()(*args, **kwargs)
        replay = self._quick
        try:
            if replay is not None and get_session(self._backend) is replay.session:
                result = replay.run(args, kwargs, replay.function._call)
                if result is not OTHER:
                    return result
            return self._run(args, kwargs, None, replay)
        except Exception as error:
            if (again := self._another_way(error)) is None:
                raise
        return again(args, kwargs)

    def _another_way(self, error: Exception) -> Callable[[Sequence[Any], dict[str, Any]], R] | None:
        """To make a call that has failed, if it has changed nothing."""
        is_of_lengths = needs_fixed_lengths(error)
        step = failed_step(error)
        if is_repeatable(error):
            return self._afresh if isinstance(error, Surprise) else self._with_calls_at_once
        if step is not None:
            return partial(self._with_failing, frozenset([step]))
        return self._with_fixed_lengths if is_of_lengths else None

    def _afresh(self, args: Sequence[Any], kwargs: dict[str, Any]) -> R:
        self.clear_cache()
        return self(*args, **kwargs)

    def _with_calls_at_once(self, args: Sequence[Any], kwargs: dict[str, Any]) -> R:
        """The function may catch an error from the host, so it must meet it."""
        return self._with_failing(frozenset(), args, kwargs, calls_at_once=True)

    def _with_failing(
        self, steps: frozenset[Step], args: Sequence[Any], kwargs: dict[str, Any], calls_at_once: bool = False
    ) -> R:
        """Its handlers must meet the errors of these steps. Such a trace serves only this call."""
        call = self._call(args, kwargs)
        while True:
            replay, first = self._traced(call, calls_at_once, fixes_lengths=True, failing=steps)
            try:
                return replay.run(call.args, call.kwargs, replay.function, first)
            except Exception as error:
                if (step := failed_step(error)) is None:
                    raise
                steps |= {step}

    def _with_fixed_lengths(self, args: Sequence[Any], kwargs: dict[str, Any]) -> R:
        try:
            return self._run(args, kwargs, None, fixes_lengths=True)
        except Exception as error:
            if (again := self._another_way(error)) is None:
                raise
        return again(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        numbers, names = self._static
        if numbers or names:
            args = tuple(Static(x) if i in numbers or i - len(args) in numbers else x for i, x in enumerate(args))
            kwargs = {key: Static(x) if key in names else x for key, x in kwargs.items()}
        return Call(self._function, args, kwargs)

    def _run(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        then: Callable[..., Any] | None,
        tried: Replay | None = None,
        fixes_lengths: bool = False,
    ) -> Any:
        call, session = self._call(args, kwargs), get_session(self._backend)
        for replay in self._replays:
            if fixes_lengths and replay.is_symbolic:
                continue
            if replay.session is session and replay is not tried and not replay.once:
                if (result := self._replay(replay, call, then, None)) is not OTHER:
                    return result
        replay, first = self._traced(call, fixes_lengths=fixes_lengths)
        try:
            return self._replay(replay, call, then, first)
        finally:  # not before it has compiled, or a forked child might wait for a thread that it lacks
            self._use(replay)

    def _replay(self, replay: Replay, call: Call, then: Callable[..., Any] | None, first: list[object] | None) -> Any:
        try:
            result = replay.run(call.args, call.kwargs, then or replay.function, first)
        except _Reached as reached:
            result = replay, reached.args
        if result is not OTHER:
            self._use(replay)
        return result

    def _use(self, replay: Replay) -> None:
        others = [other for other in self._replays if other is not replay and not other.once]
        if len(assuming := [other for other in others if other.assumes]) >= _MOST_ASSUMING:
            others.remove(assuming[-1])
        if len(others) >= CACHE_SIZE:
            del others[-1 - one_to_drop(CACHE_SIZE)]
        self._replays = [replay, *others]
        self._quick = None if replay.once or any(self._static) else replay

    def _traced(
        self,
        call: Call,
        calls_at_once: bool = False,
        fixes_lengths: bool = False,
        failing: frozenset[Step] = frozenset(),
    ) -> tuple[Replay, list[object]]:
        """Also what the call has read."""
        for name, x in call.labelled():
            if type(x) is Static and not _is_hashable(x.value):
                raise TypeError(
                    f"The argument {name} of {self._name} must be hashable; got a {type(x.value).__name__}. "
                    "Use a tuple, or leave it out of the static ones."
                )
        attempt = Attempt(
            self._learnt, once=self._once, calls_at_once=calls_at_once, backend=self._backend, native=self._native
        )
        attempt = replace(attempt, fixed=None if fixes_lengths else attempt.fixed, failing=failing)
        session = get_session(self._backend)
        ending = partial(Ending, native=self._native, in_place=session.engine.overwrites_arguments)
        recording = record(call, attempt, ending)
        try:
            replay = Replay(recording, session, self._native, self._name)
        finally:
            recording.world.close()
        replay.example = None if self._once else stand_ins(call)
        self._count_trace(recording.world.learnt, replay.once)
        first = list(recording.conclusion.used.values())
        recording.conclusion.used.clear()
        return replay, first

    def _count_trace(self, learnt: Learnt, once: str | None) -> None:
        self.traces += 1
        before, self._learnt = self._learnt.described, learnt
        if self.traces != MANY_TRACES:
            return
        changes = [
            f"{label} was {before.get(label, 'not read')} and is {text}"
            for label, text in learnt.described.items()
            if before.get(label) != text
        ]
        if once is None:
            why = (
                f"This time {'; '.join(changes[:3]) or 'a function or an object that it uses is another one'}. "
                "Keep what changes out of keys, lists' indices and int(), or pad arrays to a few shapes."
            )
        else:
            why = f"It uses {once}, which only Python can do, so every call is traced. "
            why += "Do that outside, or in a callback."
        warnings.warn(
            f"{self._name} has been traced {self.traces} times, and each takes far longer than a call. {why}",
            RetraceWarning,
            stacklevel=5,
        )

    def _lowered(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Function, tuple[Any, ...]]:
        """The compiled function for such a call, and its arguments."""
        replay, arguments = self._run(args, kwargs, _reach)
        return replay.function, arguments

    def _latest(self) -> Replay:
        if not self._replays:
            raise ValueError(
                f"{self._name} has not been called yet, so its shapes are not known. Pass example arguments."
            )
        return self._replays[0]

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Where and how it runs for these arguments; with none, for those of the latest call. Nothing is written.

        ``ir=True`` and ``times=True`` are as for ``Function.explain``, unless the function has such a parameter.
        """
        own = parameters(self._function)
        ir, times = (name not in own and kwargs.pop(name, False) for name in ("ir", "times"))
        is_given = args or kwargs or times or not self._replays and not own
        replay, arguments = self._run(args, kwargs, _reach) if is_given else (self._latest(), ())
        text = replay.function.explain(*arguments, ir=ir, times=True) if times else replay.function.explain(ir=ir)
        at_once = [f"on the host, in a trace at every call: {name}" for name in replay.effects if replay.once]
        return "\n".join([text, *at_once])

    def tune(self, /, *args: Any, **kwargs: Any) -> str:
        """In the auto mode, try the engines on these arguments now, and name the one chosen. Nothing is written."""
        function, arguments = self._lowered(args, kwargs)
        return function.tune(*arguments)

    def export(self, engine: str, /, *args: Any, dynamic_axes: DynamicAxes | None = None, **kwargs: Any) -> Any:
        """As ``Function.export``, for the shapes of these arguments or of the latest call.

        The export takes the arrays among the arguments, in order. Any other argument, and all that the function
        captures, keeps the value that it has now. It gives the arrays that the function returns, and then the new
        value of each argument that it writes.

        ``dynamic_axes``, as ``{"x": [0]}`` or ``{"x": {0: "batch"}}``, are those that may have other lengths. The
        export refuses the lengths at which the function would take another path.
        """
        call = self._call(args, kwargs) if args or kwargs else self._latest().example
        if call is None:
            raise ValueError(f"The latest call of {self._name} took more than arrays. Pass example arguments.")
        return export(call, self._name, get_session(self._backend), engine, dynamic_axes or {})

    def clear_cache(self) -> None:
        """Drop every trace and its compiled code."""
        self._replays, self._quick = [], None

    def _recipe(self, function: Callable[..., object]) -> tuple[object, ...]:
        return Jitted, (function, self._static, self._backend, self._native)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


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
    known, signature = parameters(function), inspect.signature(function)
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

    A length that changes becomes symbolic, so that one more trace serves the others. It is traced again for other
    ranks, dtypes or static arguments. Those must be hashable; strings, bools and None are always static. With
    ``native_outputs`` the results are the engine's own arrays, which can be passed back without leaving its device.
    Donating an argument is allowed, as in JAX, and changes nothing: none is copied.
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


class Transformed(_Wrapper):
    """What ``make(function, *options)`` gives, if that is ``grad``, ``vmap`` or the like. ``traced`` does the work.

    Outside ``jit`` it is traced at each call, unless it ``is_plain`` Python there. Equal graphs compile once.
    """

    def __init__(self, traced: Callable[..., Any], recipe: tuple[Any, ...], is_plain: bool = False) -> None:
        super().__init__(traced, recipe[1] if recipe else traced)
        self._made_by, self._is_plain = recipe, is_plain

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _tracer() is not None:
            return self._shadow()(*args, **kwargs)
        if self._is_plain:
            return self._function(*args, **kwargs)
        return Jitted(self._function, (set(), set()), once=True)(*args, **kwargs)

    def _recipe(self, function: Callable[..., object]) -> tuple[object, ...]:
        if not self._made_by:
            return always_traced, (function,)
        return self._made_by[0], (function, *self._made_by[2:])


def always_traced(traced: Callable[..., R], *recipe: object) -> Callable[..., R]:
    """``recipe`` is the transformation that calls this, and its arguments."""
    if recipe:
        traced.__wrapped__ = recipe[1]  # type: ignore[attr-defined]  # for its parameters' names
    return Transformed(traced, recipe)
