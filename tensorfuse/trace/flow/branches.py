"""A branch on a traced value. Each side is traced and undone, and what they changed is then chosen by the graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, Memory, wrap
from tensorfuse.numpy._core.loops import chosen
from tensorfuse.numpy._core.operands import Literal, in_dtype, is_static
from tensorfuse.numpy._core.progress import CHECKS
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import Scope, TracingError
from tensorfuse.trace.flow import effects, values
from tensorfuse.trace.flow.context import Flow, Site, may_share, refusal
from tensorfuse.trace.flow.snapshot import Changes, Slot, Snapshot
from tensorfuse.trace.flow.trees import BROKEN, EXIT, RESULT, RETURNED
from tensorfuse.trace.flow.values import Kind, Maybe, Path, Unlike
from tensorfuse.trace.outside.places import MISSING
from tensorfuse.trace.outside.world import Several
from tensorfuse.trace.scalars import is_number

#: In the place of a side's value: None, beside a number or an array; and one that nothing reads.
_NONE, _UNREAD = object(), object()


class Dead(NamedTuple):
    """The variables that no later code reads; and those that none reads once the innermost loop is left."""

    now: Sequence[Slot] = ()
    after_loop: Sequence[Slot] = ()


NONE_DEAD = Dead()


class Run:
    """A body, traced in a scope of its own, and then undone."""

    def __init__(
        self, flow: Flow, site: Site, snapshot: Snapshot, body: Callable[[], object], compares: bool = True
    ) -> None:
        self.flow, self.changes = flow, Changes({}, {})
        self.error: Exception | None = None
        self.scope = Scope()
        world, trace = flow.world, flow.trace
        printed, marks = len(world.later), len(trace.texts)
        try:
            with flow.inside(site) as self.scope:
                body()
                self.changes = snapshot.changes() if compares else self.changes
        except Unlike as error:
            self._forget(marks)
            raise refusal(f"Since {site} depends on a traced value, it is traced once; but it {error}.", site) from None
        except Exception as error:
            raise_if_from_handler(error)
            if isinstance(error, (TracingError, MemoryError, RecursionError)) or trace.refusal is not None:
                self._forget(marks)
                raise (trace.refusal or error) from None
            self.error = error
        finally:
            self.later, world.later[printed:] = world.later[printed:], []
            self._marks = marks
            self.values = {memory: root._held for memory, (root, _) in self.scope.written.items()}
            self.stale = {memory: memory.stale for memory in self.scope.staled}
            self._undo_writes()
            snapshot.undo()

    def _forget(self, marks: int) -> None:
        self.flow.trace.shown.update(list(self.flow.trace.texts)[marks:])

    def forget(self) -> None:
        """It will not be part of the graph."""
        self._forget(self._marks)

    def _undo_writes(self) -> None:
        for root, value in self.scope.written.values():
            root._replace(value)
        for memory in self.scope.staled:
            memory.stale = None

    @contextmanager
    def at_end(self) -> Iterator[None]:
        """With the arrays as the body left them."""
        for memory, value in self.values.items():
            self.scope.written[memory][0]._replace(value)
        for memory, why in self.stale.items():
            memory.stale = why
        try:
            with self.flow.trace.reopened(self.scope):
                yield
        finally:
            self._undo_writes()

    def keep_stale(self) -> None:
        for memory, why in self.stale.items():
            memory.make_stale(why or "")


class _Choices:
    """Pairs of arrays, of which either may be None. Once they are closed, ``results`` has the chosen ones."""

    def __init__(self, flow: Flow, runs: Sequence[Run]) -> None:
        self._flow, self._runs = flow, runs
        self._pairs: list[list[Array | None]] = []
        self._kinds: list[Kind] = []
        self._sides: list[list[Variable]] = [[], []]
        self._identities: dict[int, int] = {}

    def add_identity(self, a: object, b: object) -> int:
        return self.add(*(None if x is None else self._flow.identities.number_of(x) for x in (a, b)))

    def add(self, a: object, b: object) -> int:
        outer, pair, kinds = self._flow.trace.scope, list[Array | None](), []
        for run, x in zip(self._runs, (a, b), strict=True):
            with run.at_end():
                pair.append(array := None if x is None else values.as_array(x))
                kinds += [] if array is None else [Kind.of(array, outer)]
                if array is not None and array._memory.stale:
                    raise Unlike("an array that was then written under another name, or another")
        kind = kinds[0].joined(kinds[-1])
        for run, array, side in zip(self._runs, pair, self._sides, strict=True):
            with run.at_end():
                side.append(kind.unread() if array is None else kind.value(array))
        self._pairs.append(pair)
        self._kinds.append(kind)
        position = len(self._pairs) - 1
        if not kind.scalar:
            self._identities[position] = self.add_identity(a, b)
        return position

    def close(self, condition: Array, roots: dict[Memory, Array]) -> list[Array]:
        """The ``roots`` have been written on either side, and are written now."""
        sides = [
            [*side, *(run.values.get(m) or root._value for m, root in roots.items())]
            for run, side in zip(self._runs, self._sides, strict=True)
        ]
        outputs = chosen(condition, sides, [run.scope for run in self._runs])
        for root, value in zip(roots.values(), outputs[len(self._kinds) :], strict=True):
            root._assign_somewhere(value)
        for run in self._runs:
            run.keep_stale()
        results = [kind.array(y) for kind, y in zip(self._kinds, outputs, strict=False)]
        for k, number in self._identities.items():
            self._flow.identities.note(results[k], results[number])
        outer, arrays = self._flow.trace.scope, [k for k, y in enumerate(results) if not y._scalar]
        for k in arrays:
            for x in self._pairs[k]:
                for memory in () if x is None else (x._memory, *x._memory.twins):
                    if outer.is_within(memory.scope):
                        results[k]._memory.entangle(memory)
        for i, k in itertools.combinations(arrays, 2):
            pairs = zip(self._pairs[i], self._pairs[k], strict=True)
            if any(a is not None and b is not None and may_share(a, b) for a, b in pairs):
                results[i]._memory.entangle(results[k]._memory)
        return results


def branch(
    flow: Flow,
    site: Site,
    condition: Array,
    bodies: Sequence[Callable[[], object]],
    dead: Dead,
    roots: Sequence[object],
) -> bool | None:
    """If one side raises, that becomes a check, and the other is returned for the caller to run."""
    with Snapshot(flow.world, [*bodies, *roots]) as snapshot:
        if snapshot.iterator is not None:
            raise refusal(f"{site} depends on a traced value, so it cannot use the iterator {snapshot.iterator}.", site)
        runs: list[Run] = []
        for taken, body in zip((True, False), bodies, strict=True):
            runs.append(run := Run(flow, site, snapshot, body))
            if run.error is not None:
                _raise_if(flow, site, condition if taken else ~condition.astype(bool), run)
                runs[0].forget()
                return not taken
        try:
            _merge(flow, site, condition, runs, snapshot, dead)
        except TracingError:
            snapshot.undo()
            runs[0].forget()
            raise
    return None


def _raise_if(flow: Flow, site: Site, condition: Array, run: Run) -> None:
    assert run.error is not None
    # Python decides a test of its own numbers cheaply. For one of arrays it would need a trace for each value.
    if site.optional and type(condition) is Literal or flow.catches(run.error):
        run.forget()
        raise refusal(
            f"{site} may raise {type(run.error).__name__}, depending on a traced value, and compiled code cannot catch "
            "that. Test for the case in place of using try.",
            site,
        )
    with run.at_end():
        make, arrays = effects.error_maker(flow.trace, run.error)
        kinds = [Kind.of(a, flow.trace.top) for a in arrays]
        shown = [kind.value(a) for kind, a in zip(kinds, arrays, strict=True)]
    run.forget()
    for key in [key for key in run.scope.states if key is not CHECKS]:
        del run.scope.states[key]
    found = chosen(condition, [shown, [kind.unread() for kind in kinds]], [run.scope, Scope()])
    flow.check(~in_dtype(condition, np.dtype(bool)), make, *found)


def _merge(flow: Flow, site: Site, condition: Array, runs: Sequence[Run], snapshot: Snapshot, dead: Dead) -> None:
    choices, frozen, objects = _Choices(flow, runs), list[object](), dict[Slot, int]()
    changed = {slot.where for run in runs for slot in run.changes.slots} | {
        k for run in runs for k in run.changes.growths
    }

    def seen(container: object) -> None:
        if id(container) in changed:
            raise Unlike(f"a {container.__class__.__name__} that it has also changed, or another")
        frozen.append(container)

    merged: dict[Slot, tuple[object, dict[Path, int]] | Unlike] = {}
    for slot in dict.fromkeys(slot for run in runs for slot in run.changes.slots if slot not in dead.now):
        a, b = (_to_merge(flow, slot, run.changes.slots.get(slot, slot.get())) for run in runs)
        if slot in dead.after_loop and _are_unlike(a, b) and any(map(_leaves_loop, runs)):
            a, b = (_UNREAD, b) if _leaves_loop(runs[0]) else (a, _UNREAD)
        try:
            a, b = (a, b) if site.optional else _or_none(flow, a, b)
            merged[slot] = _paired(slot, a, b, runs, choices, snapshot, seen)
            if any(a is x for x in frozen):
                objects[slot] = choices.add_identity(a, b)
        except Unlike as why:
            merged[slot] = why
            if not slot.is_variable or site.optional:
                flow.lose(slot, why, site)
    try:
        carried = [_Carried(flow, run, side, choices) for side, run in enumerate(runs)]
    except Unlike as why:
        raise refusal(f"Since {site} depends on a traced value, it is traced once; but it {why}.", site) from None
    results = choices.close(
        condition, {memory: root for run in runs for memory, (root, _) in run.scope.written.items()}
    )
    for slot, found in merged.items():
        try:
            if isinstance(found, Unlike):
                raise found
            flow.write(
                slot, values.replaced(found[0], {path: results[k] for path, k in found[1].items()}, frozen.append)
            )
            if slot in objects and found[1]:
                flow.identities.note(slot.get(), results[objects[slot]])
        except Unlike as why:
            flow.lose(slot, why, site)
    for container in frozen:
        flow.freeze(container, site)
    for side, item in enumerate(carried):
        item.finish(~condition.astype(bool) if side else condition.astype(bool), results)


def _to_merge(flow: Flow, slot: Slot, x: object) -> object:
    """Only a variable can be unset. An attribute that is given such a one keeps the check."""
    found = flow.unchecked(x)
    return found if slot.is_variable or values.may_be_none(found) else x


def _leaves_loop(run: Run) -> bool:
    codes = [x for slot, x in run.changes.slots.items() if slot.name == EXIT]
    return any(type(code) is int and code in (BROKEN, RETURNED) for code in codes)


def _are_unlike(a: object, b: object) -> bool:
    """An array, and something that could not be chosen in its place."""
    arrays = [x for x in (a, b) if type(x) is Array and not x._scalar]
    if len(arrays) == 2:
        return (arrays[0].dtype, arrays[0].ndim) != (arrays[1].dtype, arrays[1].ndim)
    return bool(arrays) and any(issubclass(type(x), (list, tuple)) for x in (a, b))


def _unread_like(x: Any) -> object:
    return x.__class__(0) if is_number(x) else wrap(np.zeros(x.shape, x.dtype))


def _or_none(flow: Flow, a: Any, b: Any) -> tuple[object, object]:
    """None beside a number or an array is no value, of one that may be None."""
    if a is not None and b is None:
        return _or_none(flow, b, a)[::-1]
    if a is None and (values.is_numeric(b) or values.may_be_none(b)):
        return _NONE, b if type(b) is Maybe else Maybe(b, True, None)
    if type(a) is type(b) is tuple and len(a) == len(b) and a is not b:
        pairs = [_items_or_none(flow, *pair) for pair in zip(a, b, strict=True)]
        return tuple(x for x, _ in pairs), tuple(y for _, y in pairs)
    return a, b


def _items_or_none(flow: Flow, a: object, b: object) -> tuple[object, object]:
    """Items of two tuples, of which either is a ``Maybe`` only if both are."""
    if a is b:
        return a, b
    pair = _or_none(flow, flow.unchecked(a), flow.unchecked(b))
    model = next(filter(values.may_be_none, pair), None)
    if model is None or not is_static(getattr(model.value, "shape", ())):
        return pair if type(a) is tuple else (a, b)
    missing = Maybe(_unread_like(model.value), False, None)
    first, second = (missing if x is _NONE else x if type(x) is Maybe else Maybe(x, True, None) for x in pair)
    return first, second


def _paired(
    slot: Slot,
    a: object,
    b: object,
    runs: Sequence[Run],
    choices: _Choices,
    snapshot: Snapshot,
    seen: Callable[[object], None],
) -> tuple[object, dict[Path, int]]:
    """A model of the slot's value, and the places in it that are chosen."""
    if a is b:
        return a, {}
    lacks_first, lacks_second = (x is _NONE or x is _UNREAD or slot.is_variable and x is MISSING for x in (a, b))
    if lacks_first or lacks_second:
        run, x = (runs[1], b) if lacks_first else (runs[0], a)
        if a is MISSING or b is MISSING:
            run.flow.check_unset(slot)
        if slot.name != RESULT and a is not _UNREAD and b is not _UNREAD:  # a result is read only if it is set
            x = x if type(x) is Maybe else Maybe(x, True)
        pairs: dict[Path, tuple[object, object]] = {
            path: (y, None) for path, y in values.made_in(run.scope, x, snapshot.is_old)
        }
        if type(x) is Maybe:
            pairs[1,] = x.is_set, False
        return x, {path: choices.add(*(pair[::-1] if lacks_first else pair)) for path, pair in pairs.items()}
    if Maybe in (type(a), type(b)):
        otherwise = next(x.otherwise for x in (a, b) if type(x) is Maybe)
        a, b = (x if type(x) is Maybe else Maybe(x, True, otherwise) for x in (a, b))
    return a, {path: choices.add(x, y) for path, x, y in list(values.differences(a, b, seen))}


class _Carried:
    """What one side has appended and printed."""

    def __init__(self, flow: Flow, run: Run, side: int, choices: _Choices) -> None:
        def add(x: Array) -> int:
            return choices.add(*((None, x) if side else (x, None)))

        self._flow, self._later = flow, run.later
        with run.at_end():
            rows = [(growth.items, row) for growth in run.changes.growths.values() for row in effects.as_rows(growth)]
        self._rows = [(items, row, add(row.stack), None if row.mask is None else add(row.mask)) for items, row in rows]
        self._inner = [
            x for x in effects.printed(flow.trace, run.later) if not flow.trace.scope.is_within(x._memory.scope)
        ]
        self._outer = list(map(add, self._inner))

    def finish(self, taken: Array, results: Sequence[Array]) -> None:
        for items, row, stack, mask in self._rows:
            kept = xp.broadcast_to(taken, results[stack].shape[:1]) if mask is None else results[mask] & taken
            list.append(items, replace(row, stack=results[stack], mask=kept))
        if self._later:
            self._flow.world.later.append(Several(taken, self._inner, [results[k] for k in self._outer], self._later))
