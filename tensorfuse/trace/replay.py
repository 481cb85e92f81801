"""A recording as a compiled function, and the generated code that checks a call against it and makes that call."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuse.backend.session import Session
from tensorfuse.backend.source import Source, listed
from tensorfuse.compile.collect import collect, declared_shapes
from tensorfuse.compile.compiled_function import Function
from tensorfuse.compile.io import In
from tensorfuse.graph.fingerprint import fingerprint
from tensorfuse.graph.types import TensorType, to_numpy
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.random import set_state, state_of
from tensorfuse.plan.build import rewriting
from tensorfuse.trace import captured, trees
from tensorfuse.trace.recording import Container, Output, Recording, Static, dtype_of, is_generator, same_arrays

#: What a replay gives for a call that is not like its own, and once it can serve none.
OTHER, STALE = object(), object()
_RECENT = 32  # compiled functions kept for transformations that are not under jit
_recent: OrderedDict[object, Function] = OrderedDict()
_lock = threading.Lock()


def compiled(recording: Recording, session: Session, native_outputs: bool, name: str, reuse: bool = False) -> Function:
    """Its arguments are the array leaves, the numbers that Python computes, and the generators' states."""
    tracer = recording.tracer
    inputs = [*recording.inputs, *tracer.feeds, *(tracer.top.entered[g] for g in recording.drawn)]
    sized = [TensorType(x.dtype, shape=tracer.shapes[x])(x.name) if is_tensor(x) else x.type() for x in inputs]
    with rewriting():
        task, states, _ = collect(inputs, recording.outputs, recording.updates, None, True)
    task = replace(task, declared=declared_shapes(sized), as_written=True)
    f = Function(
        task, states, list(map(In, sized)), False, {"backend": None, "native_outputs": native_outputs}, session
    )
    f.name = name
    if not reuse:
        return f
    key = (session, fingerprint(task.graph), task.declared, task.updated, *(x.container for x in states))
    with _lock:
        f = _recent.setdefault(key, f)
        _recent.move_to_end(key)
        if len(_recent) > _RECENT:
            _recent.popitem(last=False)
    return f


def _without_data(leaf: Any) -> Any:
    if (dtype := dtype_of(leaf)) is None or isinstance(leaf, np.generic):
        return leaf
    return np.broadcast_to(np.zeros((), dtype), tuple(leaf.shape))


class Replay:
    """``run(leaves, arguments, call)`` gives the function's result, or ``OTHER`` or ``STALE``.

    ``call`` is ``function``.
    """

    def __init__(
        self,
        recording: Recording,
        watched: Sequence[captured.Place],
        leaves: Sequence[Any],
        structure: trees.Structure,
        names: Sequence[str],
        function: Function,
    ) -> None:
        self.structure, self.function, self.session = structure, function, function._session
        #: Arguments like those that it was traced for, which hold no memory.
        self.example = [_without_data(x) for x in leaves], structure
        args, kwargs = structure.children()
        #: The number of arguments, if they are the leaves; else -1.
        self.count = len(leaves) if args.is_one_level() and not kwargs.num_children else -1
        self.arrays_only = len(function._specs) == len(recording.inputs)
        self.single = recording.structure.child(0).is_leaf() and len(recording.outputs) == 1
        self._native = function._options["native_outputs"]
        self._code = code = Source({"OTHER": OTHER, "STALE": STALE, "ndarray": np.ndarray})
        self._names = [code.fresh("a") for _ in leaves]
        self._numbers = {id(x): name for x, name in zip(recording.given, self._names, strict=True) if type(x) is Number}
        with code.block("def run(leaves, arguments, call)"):
            code.line(f"{listed(self._names)} = leaves")
            self._check_leaves(recording, leaves)
            self._check_captured(recording, watched)
            self._compute_numbers(recording)
            self._check_writes(recording, leaves, names)
            self._call(recording, leaves)
        self.run: Callable[..., Any] = code.function("run")
        del self._code, self._names, self._numbers

    def _check_leaves(self, recording: Recording, leaves: Sequence[Any]) -> None:
        code, tracer = self._code, recording.tracer
        viewed = any(isinstance(y, Output) and y.view for y in recording.results)
        strided = tracer.read_layout or tracer.reshaped and (tracer.wrote or viewed)
        for x, given, name in zip(leaves, recording.given, self._names, strict=True):
            value = x.value if isinstance(x, Static) else x
            tests = [f"type({name}) is not {code.ref(type(value))}"]
            if type(given) is Array:
                tests += [f"{name}.shape != {tuple(map(int, x.shape))}", f"{name}.dtype != {code.ref(x.dtype)}"]
                tests += [f"{name}.strides != {x.strides}"] if strided and isinstance(x, np.ndarray) else []
            elif given is value:
                tests += [f"{name} is not {code.ref(value)} and not {code.ref(_equal)}({name}, {code.ref(value)})"]
            code.line(f"if {' or '.join(tests)}: return OTHER")

    def _check_captured(self, recording: Recording, watched: Sequence[captured.Place]) -> None:
        code = self._code
        for read, value in watched:
            name = code.ref(value)
            code.line(
                f"if (now := {code.ref(read)}()) is not {name} and not {code.ref(captured.is_unchanged)}(now, "
                f"{name}): return STALE"
            )
            if type(value) is np.ndarray and value.nbytes <= captured.SMALL_BYTES:
                code.line(f"if {name}.tobytes() != {code.ref(value.tobytes())}: return STALE")
        for storage, (x, _) in recording.tracer.shared.items():
            if is_tensor(x):
                code.line(f"if {code.ref(storage)}.shape != {x.container.shape}: return OTHER")

    def _compute_numbers(self, recording: Recording) -> None:
        code, names = self._code, self._numbers
        for number, pinned in recording.tracer.numbers:
            if pinned:
                value, name = number._value, names[id(number)]
                plain = type(value) in (bool, int, type)
                code.line(
                    f"if {name} != {code.ref(value)}: return OTHER"
                    if plain
                    else f"if not {code.ref(_equal)}({name}, {code.ref(value)}): return OTHER"
                )
            elif number._function is not None:
                operands = (names[id(x)] if type(x) is Number else code.ref(x) for x in number._operands)
                names[id(number)] = code.let(f"{code.ref(number._function)}({', '.join(operands)})")

    def _check_writes(self, recording: Recording, leaves: Sequence[Any], names: Sequence[str]) -> None:
        code, written = self._code, recording.written
        if written and sum(isinstance(x, np.ndarray) for x in leaves) > 1:
            code.line(
                f"if {code.ref(same_arrays)}(leaves, {code.ref(written)}, {code.ref(names)}) != "
                f"{code.ref(recording.twins)}: return OTHER"
            )
        for i in written:
            error = code.ref(
                f"assignment destination is read-only: the function writes into {names[i]}. Pass a .copy()."
            )
            code.line(f"if not {self._names[i]}.flags.writeable: raise ValueError({error})")

    def _call(self, recording: Recording, leaves: Sequence[Any]) -> None:
        code, names = self._code, self._names
        passed = {id(x): name for x, name in zip(leaves, names, strict=True) if is_generator(x)}
        generators = {passed.get(id(g)) or code.ref(g): k for g, k in recording.drawn.items()}
        operands = [
            *(names[i] for i in recording.arrays),
            *(self._numbers[id(x)] for x in recording.tracer.feeds.values()),
        ]
        code.line(f"r = call({', '.join([*operands, *(f'{code.ref(state_of)}({g})' for g in generators)])})")
        if recording.written:  # in one statement, so that no signal's handler comes between two
            values = (
                f"{code.ref(to_numpy)}(r[{k}])" if self._native else f"r[{k}]" for k in recording.written.values()
            )
            code.line(f"{listed(f'{names[i]}[...]' for i in recording.written)} = {listed(values)}")
        for generator, k in generators.items():
            code.line(f"{code.ref(set_state)}({generator}, r[{k}])")
        if recording.refills or any(isinstance(x, Container) for x in recording.results):
            code.line(f"held = {code.ref(trees.containers)}(arguments)")
        results = [self._result(x) for x in recording.results]
        if recording.structure.child(0).is_leaf() and not recording.refills:
            return code.line(f"return {results[0]}")
        code.line(f"result, changed = {code.ref(recording.structure.unflatten)}({listed(results)})")
        if recording.refills:
            code.line(f"for k, items in changed.items(): {code.ref(trees.refill)}(held[k], items)")
        code.line("return result")

    def _result(self, x: Any) -> str:
        code = self._code
        if type(x) is Number:
            return self._numbers[id(x)]
        if isinstance(x, Container):
            return f"held[{x.number}]"
        if not isinstance(x, Output):
            return f"{code.ref(x)}.copy()" if isinstance(x, np.ndarray) else code.ref(x)
        text = self._names[x.number] if x.of_argument else f"r[{x.number}]"
        if x.view is not None:
            return f"{code.ref(x.view)}({code.ref(np.asarray)}({code.ref(to_numpy)}({text})))"
        return f"{text}.item()" if x.weak else f"{text}[()]" if x.scalar and not self._native else text


def _equal(a: Any, b: Any) -> bool:
    """As a key would be, except that 0.0 is not -0.0 nor 1 1.0, and NaN is itself."""
    if isinstance(b, np.ndarray):
        return a.tobytes() == b.tobytes()
    if isinstance(b, tuple):
        return isinstance(a, tuple) and len(a) == len(b) and all(map(_equal, a, b))
    return type(a) is type(b) and (repr(a) == repr(b) if isinstance(b, (float, complex, np.inexact)) else bool(a == b))
