"""A Python loop as the graph's. Its step is traced until it changes nothing but what the loop already carries."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensorfuse.graph.traversal import ancestors
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.numpy._core.array import Array, Length, Memory, new, weak
from tensorfuse.numpy._core.loops import Older, repeated
from tensorfuse.numpy._core.operands import Literal, in_dtype, is_static, operand
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.control import Carry
from tensorfuse.trace.flow import effects, piles, values
from tensorfuse.trace.flow.branches import Run
from tensorfuse.trace.flow.context import Flow, Hint, Site, may_share, refusal
from tensorfuse.trace.flow.snapshot import Growth, Slot, Snapshot
from tensorfuse.trace.flow.trees import EXIT, GOING
from tensorfuse.trace.flow.values import Kind, Maybe, Path, Unlike
from tensorfuse.trace.outside.places import MISSING
from tensorfuse.trace.outside.world import Several

_MOST_PASSES = 12
#: From the number of the step, whether it is the last; None if it never is.
Step = Callable[[Array], object]


class _Last(Slot):
    """The last item of a list that grows."""

    def get(self) -> object:
        return self.container[-1]

    def set(self, value: object) -> None:
        list.append(self.container, value)


@dataclass(eq=False)
class _Carry:
    first: Array
    kind: Kind
    #: The older memories that it may be, and the other carries.
    memories: set[Memory] = field(default_factory=set)
    others: set[_Carry] = field(default_factory=set)

    def start(self) -> None:
        self.inner = self.kind.array(placeholder := self.kind.placeholder())
        self.placeholder = placeholder


class Loop:
    """``dead`` are the variables that no later code reads, and ``results`` those that no later step does."""

    def __init__(
        self, flow: Flow, site: Site, step: Step, roots: Sequence[object], dead: Sequence[Slot], results: Sequence[Slot]
    ) -> None:
        self._flow, self._site, self._step, self._roots = flow, site, step, roots
        self._dead, self._results, self._outer = set(dead), results, flow.trace.scope
        self._carries: dict[Slot, dict[Path, _Carry]] = {}
        self._firsts: dict[Slot, object] = {}
        self._lost: dict[Slot, Unlike] = {}
        self._arrays: dict[Memory, Array] = {}
        self._stale: dict[Memory, str | None] = {}
        #: The lists and other objects that a carried variable has been, and whether a step may leave it an older one.
        self._objects: list[object] = []
        self._keeps_objects = self._is_closed = False

    def _refusal(self, why: object, is_of_first_step: bool = False) -> TracingError:
        error = refusal(f"To stay a loop, {self._site} is traced once; but it {why}.", self._site)
        error.is_of_first_step = is_of_first_step
        return error

    def run(self, count: Length, most: int, accepts: Callable[[Run], bool] = bool) -> bool:
        """At most ``count`` steps, which is at most ``most``. Returns whether the traced step was accepted."""
        with Snapshot(self._flow.world, self._roots) as snapshot:
            if snapshot.iterator is not None:
                raise self._refusal(f"uses the iterator {snapshot.iterator}")
            self._snapshot, self._most, self._count = snapshot, most, count
            self._known_tables = {memory for memory in self._flow.tables.memories if memory.concrete}
            self._take_hints()
            for _ in range(_MOST_PASSES):
                run = self._pass()
                try:
                    if run.error is not None:
                        raise run.error
                    if self._has_settled(run) and not self._wants_whole_windows():
                        return self._close(run, count) if accepts(run) else self._decline()
                except Unlike as why:
                    raise self._refusal(why) from None
                finally:
                    if not self._is_closed:
                        run.forget()
        raise self._refusal("gives its variables new types at each step")

    def _wants_whole_windows(self) -> bool:
        """Whether to trace it again with those, as for ``[x[i : i + 3] for i in found]``, which cannot be unrolled."""
        codes = self._flow.trace.whole_windows
        appended = [x for growth in self._changes.growths.values() for x in _appended_arrays(growth)]
        if self._site.optional or self._site.code in codes or all(is_static(x.shape) for x in appended):
            return False
        codes.add(self._site.code)
        return True

    def _decline(self) -> bool:
        """Python will take the steps, so the tables that it could read before it still can."""
        for memory in self._known_tables.intersection(self._arrays):
            memory.concrete = True
        return False

    def is_constant(self, run: Run) -> bool:
        """Whether it computes nothing but Python numbers, from constants."""
        with run.at_end():
            lasts = [y for slot in self._results for y in self._last_values(slot, run)[1].values()]
            ends: list[Any] = [*(c.first for c in self._all()), *self._news.values(), *lasts]
            ends += [y for growth in self._changes.growths.values() for y in growth.added]
            ends += [] if self._stop is None else [operand(self._stop)]
            if run.later or not self._known_tables.issuperset(self._arrays):
                return False
            if not all(type(y) in (Array, Literal) and y._weak for y in ends):
                return False
            roots = [*(y._value for y in ends), *(run.values[memory] for memory in self._arrays)]
            leaves = {x for x in ancestors(roots) if x.owner is None and not isinstance(x, Constant)}
        return leaves <= {self._counted, *self._inner_arrays.values(), *(carry.placeholder for carry in self._all())}

    def _take_hints(self) -> None:
        snapshot = self._snapshot
        dtypes = frozenset((name, root.dtype) for name, root in snapshot.near_arrays if root.ndim)
        self._hint = self._flow.hints.setdefault((self._site.code, dtypes), Hint(set(), {}))
        for memory, (name, root) in snapshot.arrays.items():
            if name in self._hint.arrays and not (root._scalar or memory.locked or memory.stale or memory.twins):
                self._arrays[memory] = root
        for old, kind in self._hint.numbers.items():
            slot = snapshot.slot_like(old)
            if slot is not None and values.is_numeric(first := self._flow.read(slot)) and operand(first)._scalar:
                a, self._firsts[slot] = values.as_array(first), first
                self._carries[slot] = {(): _Carry(a, Kind.of(a, self._outer).joined(kind))}

    def _leave_hints(self, written: Collection[Memory]) -> None:
        self._hint.arrays.update(name for memory, (name, _) in self._snapshot.arrays.items() if memory in written)
        for slot, carries in self._carries.items():
            if type(slot) is Slot and () in carries and carries[()].kind.scalar:
                self._hint.numbers[slot] = carries[()].kind

    def _all(self) -> list[_Carry]:
        return [carry for carries in self._carries.values() for carry in carries.values()]

    def _pass(self) -> Run:
        flow = self._flow

        def body() -> None:
            self._counter = weak(tensor_type("int64", ())())
            self._counter._range = 0, self._most - 1
            self._counted = self._counter._value
            flow.trace.counts[self._counted] = self._count
            self._inner_arrays = {
                memory: Kind.of(root, self._outer).placeholder() for memory, root in self._arrays.items()
            }
            starts = flow.trace.scope.starts
            starts[self._counted] = partial(constant, 0, "int64")
            for memory, root in self._arrays.items():
                starts[self._inner_arrays[memory]] = partial(_itself, root._value)
                root._note_write()
                root._replace(self._inner_arrays[memory])
            for memory, why in self._stale.items():
                memory.make_stale(why or "")
            self._start_carries()
            with Snapshot(flow.world, self._roots) as start:
                self._stop = self._step(self._counter)
                self._changes, self._start = start.changes(), start

        self._older = Older()
        return Run(flow, self._site, self._snapshot, body, False)

    def _start_carries(self) -> None:
        flow, self._inner = self._flow, dict[Slot, object]()
        for carry in self._all():
            carry.start()
            flow.trace.scope.starts[carry.placeholder] = partial(carry.kind.value, carry.first)
            if not carry.kind.scalar:
                flow.identities.note(carry.inner, weak(tensor_type("int64", ())()))
        for carry in self._all():
            for memory in (*carry.memories, *(other.inner._memory for other in carry.others)):
                carry.inner._memory.entangle(memory)
        for slot, carries in self._carries.items():
            inner = {path: carry.inner for path, carry in carries.items()}
            self._inner[slot] = values.replaced(self._firsts[slot], inner)
            flow.write(slot, self._inner[slot])
        for slot in (*self._lost, *(slot for slot in self._results if slot.name != EXIT)):
            slot.set(MISSING)

    def _ends(self) -> dict[Slot, object]:
        """The values with which the step leaves the slots that the next one may read."""
        slots = {slot: self._flow.unchecked(x) for slot, x in self._changes.slots.items()}
        for growth in self._changes.growths.values():
            if growth.looks:
                if set(growth.looks) != {-1} or type(growth.added[-1]) is Rows:
                    if any(type(x) is Rows and x.mask is not None for x in growth.added):
                        piles.ask_for(growth.items)  # unrolled, each step would join all that came before
                    raise Unlike(f"both reads {growth.name} and appends to it. Use an array of the full length")
                slots[_Last(id(growth.items), "last", growth.items, f"{growth.name}[-1]")] = growth.added[-1]
        skipped = {*self._dead, *self._results, *self._lost}
        return self._inner | {slot: x for slot, x in slots.items() if slot not in skipped}

    def _has_settled(self, run: Run) -> bool:
        before = self._signature()
        self._arrays |= {memory: root for memory, (root, _) in run.scope.written.items()}
        self._stale |= run.stale
        self._news: dict[_Carry, Array] = {}
        for slot, end in self._ends().items():
            try:
                self._compare(slot, end, run)
            except Unlike as why:
                if not slot.is_variable or self._firsts[slot] is not MISSING:
                    raise self._refusal(f"makes {slot.name} {why}", True) from None
                self._lost[slot] = why
                self._carries.pop(slot, None)
        if self._signature() != before:
            return False
        for carry, end in self._news.items():
            if not end._scalar:
                carry.memories |= {m for m in (end._memory, *end._memory.twins) if self._outer.is_within(m.scope)}
                carry.others |= {other for other, y in self._news.items() if other is not carry and may_share(end, y)}
        return self._signature() == before or not self._writes(run)

    def _writes(self, run: Run) -> bool:
        """Whether the step writes into an array that a carry may be."""
        return any(
            carry.inner._memory.version or carry.inner._memory.stale or not carry.memories.isdisjoint(self._arrays)
            for carry in self._all()
        )

    def _signature(self) -> list[Hashable]:
        kinds = [(*c.kind[:3], *(n is None for n in c.kind.shape), len(c.memories), len(c.others)) for c in self._all()]
        return [len(self._arrays), len(self._stale), len(self._lost), *kinds]

    def _compare(self, slot: Slot, end: object, run: Run) -> None:
        flow = self._flow
        first = self._firsts.setdefault(slot, flow.read(slot))
        if first is MISSING and slot.is_variable or first is None and values.may_be_none(end):
            if first is MISSING:
                flow.check_unset(slot)
            value = end.value if type(end) is Maybe else end
            if not values.is_numeric(value):
                raise Unlike(f"{values.described(value)} or no value")
            with run.at_end():
                kind = Kind.of(values.as_array(value), self._outer)
            first = self._firsts[slot] = Maybe(kind.array(kind.unread()), False, first)
        start = self._inner.get(slot, first)
        if type(start) is Maybe and type(end) is not Maybe:
            end = start._replace(is_set=False) if end is start.otherwise else Maybe(end, True, start.otherwise)
        carries = self._carries.setdefault(slot, {})
        ends = {path: carry.inner for path, carry in carries.items()}
        ends |= {path: y for path, _, y in values.differences(start, end, self._seen)}
        holders = {
            id(x): x for path in ends for k in range(len(path)) if not isinstance(x := values.at(end, path[:k]), tuple)
        }
        self._keeps_objects |= type(slot) is not _Last and any(map(self._is_older, holders.values()))
        for path, y in ends.items():
            if path not in carries:
                a = values.as_array(values.at(first, path))
                carries[path] = carry = _Carry(a, Kind.of(a, self._outer))
                carry.memories = set() if a._scalar else {a._memory, *a._memory.twins}
                for other in self._all():
                    if other is not carry and may_share(a, other.first):
                        carry.others.add(other)
            carry = carries[path]
            with run.at_end():
                self._news[carry] = y = values.as_array(y)
                kind = Kind.of(y, self._outer)
            if hasattr(carry, "inner"):  # a length that the step keeps is the carry's own
                kept = zip(y.shape, carry.inner.shape, carry.kind.shape, kind.shape, strict=True)
                kind = kind._replace(shape=tuple(old if n is m else other for n, m, old, other in kept))
            carry.kind = carry.kind.joined(kind)

    def _is_older(self, container: object) -> bool:
        """Than the step, or perhaps so."""
        return self._start.is_old(container) or self._flow.is_chosen(container)

    def _seen(self, container: object) -> None:
        self._objects.append(container)
        if any(slot.where == id(container) for slot in self._changes.slots) or id(container) in self._changes.growths:
            raise Unlike(f"another {container.__class__.__name__}, and also changes the one that it was")

    def _close(self, run: Run, count: Length) -> bool:
        flow, carries = self._flow, self._all()
        moved = [Carry(constant(0, "int64"), self._counted, self._counted + constant(1, "int64"))]
        firsts = [carry.kind.value(carry.first) for carry in carries]
        written = {m: root for m, root in self._arrays.items() if run.values[m] is not self._inner_arrays[m]}
        olds = {memory: root._value for memory, root in self._arrays.items()}
        named = [carry for carry in carries if not carry.kind.scalar]
        first_numbers = self._numbers([carry.first for carry in named])
        with run.at_end():
            numbers = self._numbers([c.inner for c in named]), self._numbers([self._news[c] for c in named])
            moved += [
                Carry(x, c.placeholder, c.kind.value(self._news[c])) for x, c in zip(firsts, carries, strict=True)
            ]
            moved += [Carry(olds[memory], inner, run.values[memory]) for memory, inner in self._inner_arrays.items()]
            lasts = {slot: self._last_values(slot, run) for slot in self._results}
            kept = [(y, Kind.of(y, self._outer)) for _, leaves in lasts.values() for y in leaves.values()]
            ends = [kind.value(y) for y, kind in kept]
            rows = [(growth, self._rows(growth, run)) for growth in self._changes.growths.values()]
            shown = [x for x in effects.printed(flow.trace, run.later) if not self._outer.is_within(x._memory.scope)]
            stacked = [*(y for _, row in rows for y in row.arrays()), *shown]
            if not all(is_static(y.shape) for y in stacked):
                raise Unlike("appends or prints arrays whose shapes change")
            results = [y._value for y in stacked]
            stop = None if self._stop is None else operand(self._stop).astype(bool)._value
        moved += [Carry(kind.unread(), kind.placeholder(), y) for (_, kind), y in zip(kept, ends, strict=True)]
        moved += [Carry(*three) for three in zip(first_numbers, *numbers, strict=True)]
        outputs = iter(repeated(run.scope, self._older, count, moved, [], results, stop))
        self._is_closed = True
        self._leave_hints(written)

        steps = next(outputs)
        finals = {carry: carry.kind.array(next(outputs)) for carry in carries}
        for (memory, root), value in zip(self._arrays.items(), outputs, strict=False):
            if memory in written:
                root._assign_somewhere(value)
        run.keep_stale()
        arrays = [(self._news[carry], y) for carry, y in finals.items()] + [
            (y, k.array(next(outputs))) for y, k in kept
        ]
        for carry in named:
            flow.identities.note(finals[carry], weak(next(outputs)))
        stacks = list(outputs)
        n = count if stop is None else weak(Dim(0)(stacks[0])) if stacks else weak(steps)
        columns = iter([new(value, (n, *y.shape)) for value, y in zip(stacks, stacked, strict=True)])
        for growth, row in rows:
            list.append(growth.items, joined := row.of_steps(columns))
            arrays += [(x, joined.stack) for x in _appended_arrays(growth)]
        if run.later:
            flow.world.later.append(Several(weak(steps), shown, list(columns), run.later))
        self._entangle(arrays, finals)
        self._set_variables(finals, lasts, iter(y for _, y in arrays[len(finals) :]))
        return True

    def _numbers(self, arrays: Sequence[Array]) -> list[Variable]:
        return [in_dtype(self._flow.identities.number_of(a), np.dtype("int64")) for a in arrays]

    def _last_values(self, slot: Slot, run: Run) -> tuple[object, dict[Path, Array]]:
        value = self._flow.unchecked(self._changes.slots.get(slot, GOING if slot.name == EXIT else MISSING))
        return value, dict(values.made_in(run.scope, value, self._snapshot.is_old))

    def _rows(self, growth: Growth, run: Run) -> Rows:
        for x in _appended_arrays(growth):
            is_carried = any(may_share(x, y) for carry in self._all() for y in (carry.inner, self._news[carry]))
            if is_carried and self._writes(run) or not {x._memory, *x._memory.twins}.isdisjoint(self._arrays):
                raise Unlike(f"appends an array to {growth.name} that it also writes into. Append a .copy()")
        return Rows.joined(effects.as_rows(growth))

    def _entangle(self, arrays: Sequence[tuple[Array, Array]], finals: dict[_Carry, Array]) -> None:
        """Each pair is an array at the end of a step, and what it is after the loop."""
        for carry, y in finals.items():
            for memory in carry.memories:
                y._memory.entangle(memory)
            for other in carry.others:
                y._memory.entangle(finals[other]._memory)
        for end, y in arrays:
            for memory in () if end._scalar else (end._memory, *end._memory.twins):
                if self._outer.is_within(memory.scope):
                    y._memory.entangle(memory)
        for (a, x), (b, y) in itertools.combinations(arrays, 2):
            if may_share(a, b) and x is not y:
                x._memory.entangle(y._memory)

    def _set_variables(
        self, finals: dict[_Carry, Array], lasts: dict[Slot, tuple[object, dict[Path, Array]]], rest: Iterator[Array]
    ) -> None:
        flow = self._flow
        copies = list[object]()
        found = {
            slot: values.replaced(self._firsts[slot], {path: finals[c] for path, c in carries.items()}, copies.append)
            for slot, carries in self._carries.items()
            if type(slot) is not _Last
        }
        if self._keeps_objects or not is_static([self._count]):  # the second may take no step
            for container in (*copies, *filter(self._snapshot.is_old, self._objects)):
                flow.freeze(container, self._site)
        found |= {
            slot: values.replaced(x, {path: next(rest) for path in leaves}) for slot, (x, leaves) in lasts.items()
        }
        for slot, value in found.items():
            try:
                flow.write(slot, value)
            except Unlike as why:
                self._lost[slot] = why
        for slot, reason in self._lost.items():
            flow.lose(slot, reason, self._site)


def _itself(x: Variable) -> Variable:
    return x


def _appended_arrays(growth: Growth) -> list[Array]:
    stacks = [x.stack for x in growth.added if type(x) is Rows and x.stack.ndim > 1]
    return stacks + [x for x in growth.added if type(x) is Array and not x._scalar]
