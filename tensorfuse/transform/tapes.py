"""The gradient of a nest of loops that write into arrays: forward with a log, then backward, undoing each write.

The forward nest appends to tapes what each step overwrites, its small carries and its costly results. The backward
nest starts from the arrays as they were left. Each step puts back what was overwritten, and so has every array as the
forward step saw it; the rest it reads from the tapes or computes again. Everything is recorded that could be needed,
and the plan drops what is not: a linear update keeps no log at all.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tensorfuse.graph.traversal import clients, dependents, rebuild, toposort
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, dimshuffle, with_pattern
from tensorfuse.ops.composite import Composite
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Carry, Identity, IfElse, Loop, OpenLoop, Prefer
from tensorfuse.ops.elemwise import E, Elemwise
from tensorfuse.ops.host import HostCall
from tensorfuse.ops.index import Slice, SliceUpdate, slice_axis
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.primitive import Primitive, Rewritten, Size, is_tensor, maker, operands_of
from tensorfuse.ops.reduce import ArgMax, Reduce
from tensorfuse.ops.shape import reshape
from tensorfuse.ops.user_op import Terms
from tensorfuse.transform.branches import Path, joined, on_path, paths, within
from tensorfuse.transform.lengths import Lengths, as_number, times
from tensorfuse.transform.parts import (
    Narrowing,
    arranged_back,
    is_rearrangement,
    is_same_place,
    is_write,
    overwritten,
    undone,
)
from tensorfuse.transform.reverse import carry_back, is_continuous
from tensorfuse.transform.spelled import recognise
from tensorfuse.transform.step_gradient import StepGradient, Steps
from tensorfuse.transform.steps import close_lazily, irrecoverable, needed, truncation

_INTEGER = tensor_type("int64", ())
_SMALL = 16  # elements that get room in every step, if a branch may log them


class Unrecordable(Exception):
    """A step needs an earlier value that no tape can hold."""


@dataclass(eq=False)
class Tape:
    """Flat arrays that grow together: by ``size`` elements in each step that takes the ``path``."""

    path: Path
    size: Size
    #: The position after this step's entries, in the backward loop.
    end: Variable = field(default_factory=_INTEGER)
    #: Each value that is logged, and the placeholder for the full array.
    buffers: dict[Variable, Variable] = field(default_factory=dict)


#: For each tape its position, then its arrays.
Tapes = dict[Tape, list[Variable]]


def counted(node: Apply) -> Apply:
    """A copy of the loop. If it may stop early, one more carry, the last, counts its steps."""
    op: Loop = node.op
    if not op.until:
        return node.clone_with_new_inputs(node.inputs)
    at, count, body = op.n_carry, _INTEGER(), op.body
    inputs, outputs = [*body.inputs[:at], count, *body.inputs[at:]], [*body.outputs[:at], count + 1, *body.outputs[at:]]
    wider = replace(op, body=replace(body, inputs=inputs, outputs=outputs), n_carry=at + 1)
    copy = wider.make_node(*node.inputs[: 1 + at], as_size(0), *node.inputs[1 + at :])
    copy.origin = node.origin
    return copy


def uncounted(node: Apply, outputs: Sequence[Variable]) -> list[Variable]:
    """Of the outputs of ``counted(node)``, those that the node has."""
    return [y for k, y in enumerate(outputs) if k != node.op.n_carry or not node.op.until]


def can_record(node: Apply) -> bool:
    op = node.op
    return type(op) is Loop and not (op.resizing or op.padded or op.body.checks) and truncation(node) is None


class Recording:
    """One loop of the nest, as ``counted`` gives it. Call ``back``, and then ``forward``.

    With ``whole_nest``, the inner loops log to this one's tapes. Otherwise each backward step runs them again.
    """

    def __init__(self, node: Apply, lengths: Lengths, whole_nest: bool = True) -> None:
        self.node, self.lengths, self.whole_nest = node, lengths, whole_nest
        op: Loop = node.op
        first, self.taken = op.n_carry + op.n_seq, node.outputs[op.n_carry - 1] if op.until else node.inputs[0]
        self.inputs = [x.type(x.name) for x in op.body.inputs[:first]] + list(map(Identity(), node.inputs[1 + first :]))
        for i, (x, operand) in enumerate(zip(self.inputs, node.inputs[1:], strict=True)):
            lengths.known[x] = lengths.of(operand)[op.n_carry <= i < first :]
        sizes = [n for x in self.inputs for n in lengths.of(x) if isinstance(n, Variable)]
        self.outer = {*node.inputs, *self.inputs[first:], *sizes}
        self._narrowing = Narrowing(lengths, self.outer)
        self.outputs = rebuild(op.body.outputs, dict(zip(op.body.inputs, self.inputs, strict=True)), self._prepared)
        self.nodes = toposort(self.outputs, self.outer)
        self.varying = dependents(self.nodes, self.inputs[:first])
        self._readers = clients(self.nodes)
        self.paths = paths(self.outputs, self.nodes)
        self._lost = irrecoverable(self.nodes, self.inputs[: op.n_carry])
        self._spelled = {inner for form in recognise(self.nodes).values() for inner in form.inside}
        self.inner: dict[Apply, Recording] = {}
        self.tapes: dict[Hashable, Tape] = {}
        #: How the backward step gets each value of the forward step that it does not compute again.
        self._sources: dict[Variable, Variable] = {}
        #: For each tape of the nest: a placeholder for its position after this loop, and its position before it.
        self.ends: dict[Tape, Variable] = {}
        self.starts: dict[Tape, Variable] = {}
        #: The first values of the carries whose writes the backward loop undoes.
        self.restored: dict[int, Variable] = {}
        #: The loop's outputs that its gradient needs.
        self.reads: set[Variable] = set()
        self._note_counters()

    def _note_counters(self) -> None:
        ranges, (_, most) = self.lengths.range, self.lengths.range(self.node.inputs[0])
        for k, old in enumerate(self.inputs[: self.node.op.n_carry]):
            if is_tensor(old) and not old.ndim and (stride := self._stride(old, self.outputs[k])) is not None:
                (low, high), (back, on) = ranges(self.node.inputs[1 + k]), times(ranges(stride), (0, most))
                self.lengths.ranges[old] = low + back, high + on

    def _prepared(self, node: Apply) -> Rewritten:
        if isinstance(node.op, Prefer):
            return node.inputs[0]
        if can_record(node) and node.op.until and self.whole_nest:
            return uncounted(node, counted(node).outputs)
        return self._narrowing(node)

    # What reverse mode asks of the step that it is in.

    def path(self, node: Apply) -> Path | None:
        """For an inner loop that logs to this one's tapes."""
        is_own = self.whole_nest and can_record(node) and node.outputs[0] in self.varying
        return self.paths.get(node) if is_own else None

    def pull(self, node: Apply, cotangents: Terms, wanted: Sequence[int], so_far: Mapping[int, Variable]) -> Terms:
        if self.path(node) is None:
            return carry_back(node.op, node, cotangents, wanted, so_far, self.lengths)
        self.inner[node] = Recording(node, self.lengths)
        return self.inner[node].back(cotangents, wanted, so_far)

    # The backward loop.

    def back(self, cotangents: Terms, wanted: Collection[int], so_far: Mapping[int, Variable]) -> Terms:
        """The cotangents of the operands. They read the placeholders for the tapes, and the node's outputs."""
        node, op = self.node, self.node.op
        step = StepGradient(node, self.inputs, self.outputs, cotangents, wanted, self)
        if step.spoilt is not None:
            raise Unrecordable
        self.lengths.known.update((seed, self.lengths.of(y)) for seed, y in step.likes.items())
        cotangent, rewound = step.carries(so_far), {k: self._rewound(k) for k in range(op.n_carry)}
        arrays = {k: carry for k, carry in rewound.items() if carry is not None}
        carries = [*cotangent.values(), *arrays.values()]
        news, positions = self._step([*(carry.new for carry in carries), *step.stacked.values()])
        carries = [carry._replace(new=new) for carry, new in zip(carries, news, strict=False)]
        self.ends = {tape: _INTEGER() for tape in positions}
        carries += [Carry(self.ends[tape], *pair) for tape, pair in positions.items()]

        steps = Steps(node, self.taken if op.until else None)
        sequences = [*zip(op.split(node.inputs[1:])[1], op.split(self.inputs)[1], strict=True), *step.rows]
        sequences = [(steps.select(sequence), element) for sequence, element in sequences]
        stacked = news[len(cotangent) + len(arrays) :]
        # Without positions there is no direction; and a reversed loop would be allowed to stack its terms.
        loop = OpenLoop(self.taken, carries, sequences, stacked, reverse=bool(sequences) and not op.reverse)
        lasts = iter(self._closed(loop) if carries or stacked else ())
        found = {i: next(lasts) for i in cotangent}
        self.restored = {k: next(lasts) for k in arrays}
        self.starts = {tape: next(lasts) for tape in positions}
        found |= dict(zip(step.stacked, lasts, strict=True))
        given = {*self.outer, *node.outputs, *(g for g in cotangents if g is not None), *so_far.values()}
        self.reads = needed(list(found.values()), given).intersection(node.outputs)
        return step.results(found, steps, so_far)

    def _closed(self, loop: OpenLoop) -> list[Variable]:
        outputs, count = joined(loop.outputs, self.outer), len(loop.carries)
        carries = [carry._replace(new=new) for carry, new in zip(loop.carries, outputs, strict=False)]
        stop = None if loop.stop is None else outputs.pop()
        lasts = close_lazily(replace(loop, carries=carries, results=outputs[count:], stop=stop), self.outer)
        lasts[0].owner.origin = self.node.origin
        return lasts

    def _rewound(self, k: int) -> Carry | None:
        """The backward loop's carry that follows carry ``k`` back, if it is a counter or is written in parts."""
        old, new = self.inputs[k], self.outputs[k]
        if not is_tensor(old):
            return None
        after = old.type()
        self.lengths.known[after] = self.lengths.of(old)
        if not old.ndim:
            if (stride := self._stride(old, new)) is None:
                return None
            self._sources[old] = after - stride
            return Carry(self.node.inputs[1 + k] + self.taken * stride, after, old)
        versions, sources = self._versions(old), dict[Variable, Variable]()
        base, before = self._undo(new, after, (), versions, sources)
        if base is None or base is not old:
            return None
        self._sources = sources | {old: before} | self._sources
        self._log_reads([*sources, old])
        return Carry(self.node.outputs[k], after, old)

    def _stride(self, old: Variable, new: Variable) -> Variable | None:
        operands = operands_of(new, "add") if old.dtype == "int64" else []
        others = [x for x in operands if x is not old]
        is_steady = len(operands) == 2 and len(others) == 1 and others[0] not in self.varying
        return others[0] if is_steady and others[0].dtype != "uint64" else None

    def _versions(self, old: Variable) -> set[Variable]:
        """The variables that may be this carry with parts of it changed."""
        found = {old}
        for node in self.nodes:
            if found.isdisjoint(node.inputs):
                continue
            if isinstance(node.op, IfElse):
                found.update(y for y in node.outputs if not found.isdisjoint(node.inputs[1 + y.index :: node.nout]))
            elif self.path(node) is not None:
                if node not in self.inner:
                    self.pull(node, [None] * node.nout, (), {})
                found.update(node.outputs[k] for k in self.inner[node].restored if node.inputs[1 + k] in found)
            elif (is_write(node) or is_rearrangement(node)) and node.inputs[0] in found:
                found.add(node.out)
        return found

    def _undo(
        self, x: Variable, value: Variable, path: Path, versions: set[Variable], sources: dict[Variable, Variable]
    ) -> tuple[Variable | None, Variable]:
        """From a version and its value, the last one before the ``path``'s branch, if any, and its value."""
        while x in versions and (node := x.owner) is not None:
            if (own := self.paths.get(node)) is None or own != path:
                return (x if own is not None and own == path[: len(own)] else None), value
            sources[x] = value
            if isinstance(node.op, IfElse):
                base, value = self._undo_branch(x, value, path, versions, sources)
                if base is None:
                    return None, value
                x = base
            elif isinstance(node.op, Loop):
                x, value = node.inputs[1 + x.index], self.inner[node].restored[x.index]
            elif is_write(node):
                x, value = node.inputs[0], undone(node, value, self._overwritten(node, path))
            else:
                x, value = node.inputs[0], arranged_back(node, value)
        return (x if x in versions else None), value

    def _undo_branch(
        self, x: Variable, value: Variable, path: Path, versions: set[Variable], sources: dict[Variable, Variable]
    ) -> tuple[Variable | None, Variable]:
        condition, sides = x.owner.inputs[0], x.owner.inputs[1 + x.index :: x.owner.nout]
        ways = [within(path, condition, taken) for taken in (True, False)]
        if path in ways:  # an outer branch has settled the condition
            return sides[ways.index(path)], value
        ends = [self._undo(side, value, way, versions, sources) for side, way in zip(sides, ways, strict=True)]
        if (base := next((end for end, _ in ends if end is not None), None)) is None:
            return None, value
        values = [
            before if end is base else self._logged(base, way) for (end, before), way in zip(ends, ways, strict=True)
        ]
        return base, IfElse()(condition, *values)

    def _overwritten(self, write: Apply, path: Path) -> Variable:
        """From the log. If the step read the same part, and no other, the array itself need not be restored."""
        for read in self._readers.get(write.inputs[0], ()):
            if isinstance(read.op, Slice) and self.paths.get(read) == path and is_same_place(read, write):
                return self._sources.setdefault(read.out, self._logged(read.out, path))
        return self._logged(overwritten(write), path)

    def _log_reads(self, versions: Collection[Variable]) -> None:
        """Inner loops write much and this step reads little: log the reads, unless those loops need the array too."""
        loops = [x for x in versions if x.owner in self.inner]
        if loops and not any(x in self.inner[x.owner].reads for x in loops):
            for read in (node for x in versions for node in self._readers.get(x, ())):
                if isinstance(read.op, Slice) and read in self.paths and read.out not in self._sources:
                    self._sources[read.out] = self._logged(read.out, self.paths[read])

    def _logged(self, x: Variable, path: Path) -> Variable:
        """Have the forward step log ``x`` when it takes the path. Returns how the backward step reads it."""
        shape = self.lengths.of(x)
        key = (path, *(n for n in shape if not isinstance(n, int) or n != 1))
        if key not in self.tapes:
            self.tapes[key] = Tape(path, self.lengths.size(x))
        tape = self.tapes[key]
        buffer = tape.buffers.setdefault(x, tensor_type(x.dtype, (False,))())
        entry = slice_axis(buffer, 0, tape.end - tape.size, tape.size)
        return with_pattern(reshape(entry, shape) if shape else dimshuffle(entry, ()), x.broadcastable)

    def _step(self, terms: list[Variable]) -> tuple[list[Variable], dict[Tape, tuple[Variable, Variable]]]:
        """The terms as the backward step computes them, and each tape's position before and after that step."""
        while True:
            positions = {tape: (tape.end, tape.path, tape.end - tape.size) for tape in self.tapes.values()}
            for node, inner in self.inner.items():
                positions |= {tape: (end, self.paths[node], inner.starts[tape]) for tape, end in inner.ends.items()}
            roots = [*terms, *(on_path(path, [start], [end])[0] for end, path, start in positions.values())]
            count = len(self.tapes)
            if (found := self._translated(roots)) is not None and count == len(self.tapes):
                ends = [end for end, _, _ in positions.values()]
                return found[: len(terms)], dict(
                    zip(positions, zip(ends, found[len(terms) :], strict=True), strict=True)
                )

    def _translated(self, roots: list[Variable]) -> list[Variable] | None:
        """None if a value would be computed from an array that can be restored only once that value is known.

        One such value is then logged, for the next try.
        """
        done = {x: x for x in self.outer}
        waiting: dict[Variable, None] = {}
        stack = roots[::-1]
        while stack:
            if (x := stack[-1]) in done:
                stack.pop()
                continue
            source = self._source(x)
            needs = [source] if source is not None else x.owner.inputs if x.owner else []
            if missing := [y for y in needs if y not in done]:
                waiting[x] = None
                if (again := next((y for y in missing if y in waiting), None)) is not None:
                    self._break(list(waiting)[list(waiting).index(again) :])
                    return None
                stack += missing[::-1]
                continue
            waiting.pop(x, None)
            operands = [done[y] for y in needs]
            if source is not None or x.owner is None:
                done[x] = x if source is None else operands[0]
            else:
                node = x.owner if operands == needs else x.owner.clone_with_new_inputs(operands)
                done.update(
                    (a, b) for a, b in zip(x.owner.outputs, node.outputs, strict=True) if a is x or not self._source(a)
                )
        return [done[x] for x in roots]

    def _source(self, x: Variable) -> Variable | None:
        """What stands for a variable in the backward step, unless it is computed from its operands."""
        if x in self._sources:
            return self._sources[x]
        node = x.owner
        if node is not None and (length := self.lengths.answer(node)) is not None and not _is_same_read(length, node):
            self._sources[x] = length
        elif (path := self._when(x)) is not None and (node is None or self._is_costly(x)):
            self._sources[x] = self._logged(x, path)
        elif x in self._lost and node is None:
            raise Unrecordable
        elif x in self.varying and (branch := maker(x, IfElse)) is not None and branch.nout > 1:
            self._sources[x] = IfElse()(branch.inputs[0], *branch.inputs[1 + x.index :: branch.nout])
        return self._sources.get(x)

    def _when(self, x: Variable) -> Path | None:
        """The path on which the forward step has this value, if it is one that can be logged."""
        if not is_tensor(x):
            return None
        x = node.inputs[0] if (node := maker(x, Dim)) is not None else x
        if x.owner is None:
            return () if x in self.inputs[: self.node.op.n_carry] else None
        return self.paths.get(x.owner) if x in self.varying else None

    def _is_costly(self, x: Variable) -> bool:
        node, op = x.owner, x.owner.op
        if (
            not self._lost.isdisjoint(node.inputs)
            or isinstance(op, (Loop, Dim, HostCall))
            or not isinstance(op, Primitive)
        ):
            return True
        if isinstance(op, IfElse):
            return not x.ndim
        # Computed again, a float may differ in its last digit. A decision must not, and a maximum is compared.
        if not is_continuous(x) and isinstance(op, Elemwise) and any(map(is_continuous, node.inputs)):
            return True
        if isinstance(op, Reduce) and op.kind in ("max", "min") and is_continuous(x):
            return False
        is_product = isinstance(op, (MatMul, Reduce, ArgMax)) or isinstance(op, Composite) and not x.ndim
        return is_product and node not in self._spelled

    def _break(self, cycle: list[Variable]) -> None:
        candidates = [(x, path) for x in cycle if (path := self._when(x)) is not None and not self._is_logged(x, path)]
        if not candidates:
            raise Unrecordable
        x, path = min(candidates, key=lambda pair: pair[0].broadcastable.count(False))
        self._sources[x] = self._logged(x, path)

    def _is_logged(self, x: Variable, path: Path) -> bool:
        return any(x in tape.buffers and tape.path == path for tape in self.tapes.values())

    # The forward loop.

    def _opened(self) -> OpenLoop:
        node, op = self.node, self.node.op
        (firsts, sequences, _), (olds, elements, _) = op.split(node.inputs[1:]), op.split(self.inputs)
        carries = [Carry(*parts) for parts in zip(firsts, olds, self.outputs, strict=False)]
        results, stop = self.outputs[op.n_carry : node.nout], self.outputs[-1] if op.until else None
        rows = list(zip(sequences, elements, strict=True))
        return OpenLoop(node.inputs[0], carries, rows, results, stop, reverse=op.reverse)

    def forward(self, tapes: Tapes) -> tuple[list[Variable], Tapes]:
        """The loop's outputs, and the tapes with its entries added."""
        olds = {tape: [x.type() for x in tapes[tape]] for tape in self.ends}
        done, news = {x: x for x in self.outer}, dict[Tape, list[Variable]]()
        for node in filter(self.inner.__contains__, self.nodes):
            outputs, after = self.inner[node].forward(olds)
            done.update(zip(node.outputs, rebuild(outputs, memo=done), strict=True))
            news |= {tape: on_path(self.paths[node], state, olds[tape]) for tape, state in after.items()}
        for tape in self.tapes.values():
            (at, *arrays), size = olds[tape], as_size(tape.size)
            entries = (reshape(x, [size]) if x.ndim else dimshuffle(x, ["x"]) for x in tape.buffers)
            longer = [SliceUpdate((0,), (1,), "set")(*pair, at, size) for pair in zip(arrays, entries, strict=True)]
            news[tape] = on_path(tape.path, [at + size, *longer], olds[tape])
        loop, count = self._opened(), self.node.op.n_carry
        logs = [Carry(*parts) for tape in olds for parts in zip(tapes[tape], olds[tape], news[tape], strict=True)]
        loop.carries = [carry._replace(new=rebuild([carry.new], memo=done)[0]) for carry in (*loop.carries, *logs)]
        loop.results = rebuild(loop.results, memo=done)
        loop.stop = None if loop.stop is None else rebuild([loop.stop], memo=done)[0]
        lasts = self._closed(loop)
        filled = iter(lasts[count:])
        return lasts[:count] + lasts[count + len(logs) :], {tape: [next(filled) for _ in olds[tape]] for tape in olds}

    # How long the tapes must be.

    def growth(self) -> dict[Tape, Size]:
        """At most how many elements a step adds to each tape."""
        amounts: Iterator[tuple[Tape, Path, Size]] = (
            (tape, self.paths[node], n) for node, inner in self.inner.items() for tape, n in inner.capacities().items()
        )
        found: dict[Tape, Size] = {}
        for tape, path, n in (*amounts, *((tape, tape.path, tape.size) for tape in self.tapes.values())):
            if (number := as_number(n)) is not None and (not path or number <= _SMALL):
                found[tape] = number
            else:
                found[tape] = on_path(path, [as_size(n)], [as_size(0)])[0]
        return found

    def bounds(self) -> dict[Tape, float]:
        """What each tape's length cannot exceed, whatever the arguments. It may be infinite."""
        step = {tape: n for inner in self.inner.values() for tape, n in inner.bounds().items()}
        step |= {tape: self.lengths.range(tape.size)[1] for tape in self.tapes.values()}
        most = max(self.lengths.range(self.node.inputs[0])[1], 0)
        return {tape: times((0, most), (0, n))[1] for tape, n in step.items()}

    def capacities(self) -> dict[Tape, Size]:
        growth = self.growth()
        return dict(zip(growth, self.over_steps(list(growth.values()))[1], strict=True))

    def over_steps(self, amounts: Sequence[Size], peaks: Sequence[Size] = ()) -> tuple[Size, list[Size], list[Size]]:
        """The count of steps, and over those steps the sum of each amount and the largest of each of the ``peaks``.

        Those that change with the step take one more loop, of which the plan keeps only what decides them.
        """
        loop, variables = self._opened(), [n for n in (*amounts, *peaks) if isinstance(n, Variable)]
        changing = dependents(toposort(variables, self.outer), loop.placeholders)
        count, folded = len(loop.carries), dict[tuple[object, Size], int]()
        for fold, group in ((E.add, amounts), (E.maximum, peaks)):
            for n in group:
                if isinstance(n, Variable) and n in changing and (fold, n) not in folded:
                    folded[fold, n] = len(loop.carries)
                    loop.carries.append(Carry(as_size(0), total := _INTEGER(), fold(total, n)))
        lasts = close_lazily(replace(loop, results=[]), self.outer) if folded else self.node.outputs
        steps: Size = lasts[count - 1] if loop.stop is not None else self.node.inputs[0]
        steps = int(steps.data) if isinstance(steps, Constant) else steps
        sums = [lasts[folded[E.add, n]] if (E.add, n) in folded else steps * n for n in amounts]
        return steps, sums, [lasts[folded[E.maximum, n]] if (E.maximum, n) in folded else n for n in peaks]


def _is_same_read(length: Variable, node: Apply) -> bool:
    return (other := maker(length, Dim)) is not None and other.op == node.op and other.inputs == node.inputs
