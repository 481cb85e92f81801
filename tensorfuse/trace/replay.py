"""A recording as a compiled function, and the generated code of a call: guards, then that function, then effects."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuse.backend.contract import Overwrite
from tensorfuse.backend.interrupts import release
from tensorfuse.backend.session import Session
from tensorfuse.backend.source import listed
from tensorfuse.compile.collect import collect, declared_shapes
from tensorfuse.compile.compiled_function import Function
from tensorfuse.compile.io import In
from tensorfuse.graph.fingerprint import fingerprint
from tensorfuse.graph.handlers import is_from_handler
from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.traversal import ancestors
from tensorfuse.graph.types import TensorType, to_numpy
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import raises_float_errors
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import converted
from tensorfuse.numpy._core.tracing import Generator, Trace, TracingError
from tensorfuse.ops.control import Raised
from tensorfuse.ops.generators import bits_of, set_state, state_of
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.build import rewriting
from tensorfuse.trace.ending import Ending
from tensorfuse.trace.flow import failures
from tensorfuse.trace.outside.places import Place, Role
from tensorfuse.trace.outside.reach import Reach, check_unwritten, stale
from tensorfuse.trace.outside.world import dtype_of
from tensorfuse.trace.recording import Call, Recording
from tensorfuse.trace.writes import steady

_RECENT = 32  # compiled functions kept for traces that serve one call
_recent: OrderedDict[object, Function] = OrderedDict()
#: Its result is the same object for as long as NumPy's handling of errors is, and comes far sooner than ``geterr``'s.
_error_state = np.geterr if np.__version__ < "2" else np._core.umath._extobj_contextvar.get  # type: ignore[attr-defined]
#: In the place of the first call's values: only ask whether the guards hold.
_ASKING = object()
_OF_LENGTHS = "_tensorfuse_of_lengths"


def compiled(
    trace: Trace,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    updates: Mapping[SharedVariable, Variable],
    session: Session,
    native_outputs: bool,
) -> Function:
    shapes = {x: [n if type(n) is int else None for n in trace.shapes[x]] for x in inputs if is_tensor(x)}
    sized = [TensorType(x.dtype, shape=shapes[x])(x.name) if x in shapes else x.type() for x in inputs]
    with rewriting():
        task, states, _ = collect(inputs, outputs, updates, None, True)
    task = replace(task, declared=declared_shapes(sized), as_written=True)
    options = {"backend": None, "native_outputs": native_outputs}
    return Function(task, states, list(map(In, sized)), False, options, session)


def reused(f: Function) -> Function:
    task, storages = f._task, (x.container for x in f._states)
    key = (f._session, f._options["native_outputs"], fingerprint(task.graph), task.declared, task.updated, *storages)
    key += f._overwrites
    _recent[key] = f = _recent.pop(key, f)
    for old in list(_recent)[:-_RECENT]:
        _recent.pop(old, None)
    return f


class Replay:
    """``run(args, kwargs, call)`` gives the function's result, or ``OTHER``. ``call`` is ``function``.

    The call that was traced has made its reads already, and passes ``first`` as well.
    """

    def __init__(self, recording: Recording[Ending], session: Session, native_outputs: bool, name: str) -> None:
        tracer, world, ending = recording.tracer, recording.world, recording.conclusion
        self.session, self.once, self.is_symbolic = session, world.once, bool(tracer.symbols)
        self.assumes = bool(tracer.assumptions.errors)
        self.effects = list(dict.fromkeys(world.host.effects))
        #: For an export of the latest call.
        self.example: Call | None = None
        needed = set(ancestors([*ending.outputs, *ending.updates.values(), *ending.overwritten]))
        arrays = {x: place for place, _, x in world.arrays if x in needed}
        feeds = {x: number for x, number in tracer.feeds.items() if x in needed}
        inputs = [*arrays, *feeds, *(tracer.top.entered[g] for g in ending.drawn)]
        self.function = compiled(tracer, inputs, ending.outputs, ending.updates, session, native_outputs)
        self.function.name = name
        self.function._overwrites = tuple(
            Overwrite(k, inputs.index(x), in_part) for x, (k, in_part) in ending.overwritten.items()
        )
        is_kept = not (self.once or recording.attempt.once)
        values = [*(place.value for place in arrays.values()), *(number._value for number in feeds.values())]
        if is_kept:
            for spec, x in zip(self.function._specs, values, strict=False):  # the guards have checked those
                dtype = getattr(spec.variable.type, "numpy_dtype", None)
                spec._needs_check = not (type(x) is np.ndarray or isinstance(x, np.generic)) or x.dtype is not dtype
        else:
            self.function = reused(self.function)

        read = [place for place, _, x in world.arrays if x in needed or x in tracer.pinned]
        names = [*map(ending.name, arrays.values()), *map(ending.name, feeds.values())]
        operands = [
            f"{world.code.ref(np.asarray)}({name})" if isinstance(x, np.generic) else ending.steadied.get(name, name)
            for name, x in zip(names, values, strict=True)
        ]
        for _, i, _ in self.function._overwrites:
            if operands[i] != names[i]:  # the result is compared with that copy
                operands[i] = f"{names[i]} if {operands[i]} is {names[i]} else {operands[i]}.copy()"
        copies = [f"{before} = {world.code.ref(steady)}({name})" for name, before in ending.steadied.items()]
        self.bridge = bridge = None if world.caller is None else world.caller.bridge(recording, inputs, self.function)
        calling = _giving_way(recording, _catching(recording, _raising(recording, _call(recording, operands))))
        work = [
            *([] if bridge is None else [f"call = {world.code.ref(bridge.instead_of)}(call)"]),
            *_write_checks(recording, read),
            *_host_checks(recording),
            *copies,
            *_releasing(recording, [*calling, *ending.lines]),
            *ending.last_lines,
        ]
        guards = _guards(recording) if is_kept else []
        code = world.code
        with code.block("def run(args, kwargs, call, first=None)"):
            with code.block(f"if first is None or first is {code.ref(_ASKING)}"):
                with code.block("try"):
                    for line in guards:
                        code.line(line)
                # An error that comes again is the data's, and a new trace words it. Any other is a signal handler's.
                with code.block("except Exception"):
                    code.line(f"if first or again(args, kwargs, None, {code.ref(_ASKING)}) is OTHER: return OTHER")
                    code.line("raise")
                code.line("if first: return")
            with code.block("else"):
                code.line(f"{listed(ending.used)} = first")
            for line in work:
                code.line(line)
        self.run: Callable[..., Any] = code.function("run")
        run = weakref.ref(self.run)
        code.namespace["again"] = lambda *args: run()(*args)  # type: ignore[misc]


def _guards(recording: Recording[Ending]) -> list[str]:
    tracer, world, ending = recording.tracer, recording.world, recording.conclusion
    viewed = any(a._parent is not None for a in ending.arrays.values())
    strided = tracer.read_layout or tracer.reshaped and (tracer.wrote or viewed)
    for place, a, x in world.arrays:
        if strided and isinstance(place.value, np.ndarray) and a._has_symbolic_layout:
            world.refuse("{}({}) != {}", layout.pattern, place, layout.pattern(place.value))
        elif strided and isinstance(place.value, np.ndarray):
            world.refuse(f"{{}}.strides != {place.value.strides}", place)
        if x in tracer.pinned:
            world.refuse("{}({}, {}) != {}", _bytes, place, x.type.numpy_dtype, tracer.pinned[x].tobytes())
            world.learnt.described[place.label] = f"an array with the hash {hash(tracer.pinned[x].tobytes()):x}"
    kinds: dict[type, list[Place]] = {}
    with_arrays = world.tells_arrays_apart
    for place in world.distinct:
        if with_arrays or dtype_of(place.value) is None:
            kinds.setdefault(type(place.value), []).append(place)
    for places in kinds.values():
        if len(places) > 1 and not all(map(world.is_constant, places)):
            ids = ", ".join(["id({})"] * len(places))
            world.refuse("{} is {}" if len(places) == 2 else f"len({{{{{ids}}}}}) < {len(places)}", *places)
    for storage, (x, _) in tracer.shared.items():
        if is_tensor(x):
            world.refuse(f"{{}}.shape != {x.container.shape}", storage)
    if not raises_float_errors():
        world.refuse("{}() is not {} and {}()", _error_state, _error_state(), raises_float_errors)

    def place_of(x: Any) -> object:
        return Place(ending.number_name(x), x._value, "", Role.STATIC) if type(x) is Number else x

    for number, pinned in tracer.numbers:
        if pinned:
            world.require_equal(place_of(number))  # type: ignore[arg-type]
        elif number._function is not None:
            cannot_overflow = number._function is converted and number._value.dtype.kind == "f"
            function = np.asarray if cannot_overflow else number._function
            world.compute(ending.number_name(number), function, list(map(place_of, number._operands)))
    return world.lines


def _bytes(x: object, dtype: np.dtype[Any]) -> bytes:
    return np.asarray(to_numpy(x), dtype).tobytes()


def _write_checks(recording: Recording[Ending], read: Sequence[Place]) -> Iterator[str]:
    ending, ref = recording.conclusion, recording.world.code.ref
    for place in ending.written:
        error = f"assignment destination is read-only: the function writes into {place.label}. Pass a .copy()."
        yield f"if not {ending.name(place)}.flags.writeable: raise ValueError({ref(error)})"
    arrays = {ending.name(x): x.label for x in (*ending.written, *read) if ending.written and _is_numpys(x)}
    if len(arrays) > 1:
        check = f"{ref(_check_apart)}({listed(arrays)}, {len(ending.written)}, {ref(list(arrays.values()))})"
        yield f"if not {'.base is '.join(arrays)}.base is None: {check}"


def _host_checks(recording: Recording[Ending]) -> Iterator[str]:
    """What a call on the host uses must not be waiting for one of the function's writes."""
    ending, ref = recording.conclusion, recording.world.code.ref
    groups = {tuple(x.name for x in places): (label, places) for label, places in recording.world.host.objects}
    for label, places in groups.values():
        reach = Reach([x.value for x in places])
        for change in filter(reach.sees, recording.changes):
            raise stale(change.label, label)
        for name in reach.rebinds(recording.world.watched):
            raise TracingError(
                f"The function reads {name} before its work starts, and the {label} assigns it later. Let the "
                "callback return the new value."
            )
        if ending.written:
            written = f"{listed(map(ending.name, ending.written))}, {ref([x.label for x in ending.written])}"
            yield f"{ref(check_unwritten)}({listed(map(ending.name, places))}, {ref(label)}, {written})"


def _is_numpys(place: Place) -> bool:
    return isinstance(place.value, np.ndarray)


def _check_apart(arrays: Sequence[NumpyArray], written: int, labels: Sequence[str]) -> None:
    for i, a in enumerate(arrays[:written]):
        for k, b in enumerate(arrays[i + 1 :], i + 1):
            if (a.base is not None or b.base is not None) and np.may_share_memory(a, b) and np.shares_memory(a, b):
                raise TracingError(
                    f"The function writes into {labels[i]}, which overlaps {labels[k]}. "
                    "Use the whole array and slice it inside, or use a .copy()."
                )


def _releasing(recording: Recording[Ending], lines: list[str]) -> list[str]:
    """Once the call has written into an argument, signals wait for the other effects."""
    if not recording.conclusion.overwritten:
        return lines
    return ["try:", *(f"    {line}" for line in lines), "finally:", f"    {recording.world.code.ref(release)}()"]


def _raising(recording: Recording[Ending], lines: Iterator[str]) -> Iterator[str]:
    if not (errors := recording.tracer.flow.errors):
        yield from lines
        return
    ref = recording.world.code.ref
    yield from ("try:", *(f"    {line}" for line in lines), f"except {ref(Raised)} as raised:")
    if assumed := recording.tracer.assumptions.errors:
        yield f"    if first is None and raised.number in {ref(assumed)}: return OTHER"
    yield f"    raise {ref(errors)}[raised.number](raised.values) from None"


def _catching(recording: Recording[Ending], lines: Iterator[str]) -> Iterator[str]:
    """Marks an error that one of the function's handlers would have caught."""
    world, ref = recording.world, recording.world.code.ref
    if not (steps := recording.tracer.failures.steps):
        yield from lines
        return
    yield from ("try:", *(f"    {line}" for line in lines), "except Exception as error:")
    yield from (
        f"    {ref(failures.note)}(error, {ref(steps)}, {not (world.host.effects or world.caller)})",
        "    raise",
    )


def _giving_way(recording: Recording[Ending], lines: Iterator[str]) -> Iterator[str]:
    """With fixed lengths an error may come while tracing, where the function can catch it. Nothing is written yet."""
    if not recording.tracer.symbols or recording.world.host.effects:
        yield from lines
        return
    yield from ("try:", *(f"    {line}" for line in lines), "except Exception as error:")
    yield from (f"    vars(error)[{_OF_LENGTHS!r}] = True", "    raise")


def needs_fixed_lengths(error: Exception) -> bool:
    """Whether the call that raised it is to be made again, on a trace with no symbolic length."""
    return vars(error).pop(_OF_LENGTHS, False) and not is_from_handler(error) and not isinstance(error, MemoryError)


def _call(recording: Recording[Ending], operands: Sequence[str]) -> Iterator[str]:
    world, ending, ref = recording.world, recording.conclusion, recording.world.code.ref
    names = [ending.name(world.generators[g]) if g in world.generators else ref(g) for g in ending.drawn]
    call = f"r = call({', '.join([*operands, *(f'{ref(state_of)}({name})' for name in names)])})"
    if not names:
        yield call
        return
    yield f"with {ref(_drawing)}({', '.join(names)}):"
    yield f"    {call}"
    yield from (
        f"    {ref(set_state)}({name}, {state})" for name, state in zip(names, ending.drawn.values(), strict=True)
    )


@contextmanager
def _drawing(*generators: Generator) -> Iterator[None]:
    """Hold NumPy's own locks, so that no other thread's draw is repeated or lost."""
    sources = {id(bits): bits for bits in map(bits_of, generators)}
    if len(sources) < len(generators):
        raise TracingError("The function draws from two generators that share one state. Use one of them for both.")
    with ExitStack() as stack:
        for key in sorted(sources):
            stack.enter_context(sources[key].lock)
        yield
