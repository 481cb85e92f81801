"""The loop's gradient: a loop in the other direction, over what the forward steps have kept.

A loop whose steps make whole new values stacks its activations, in a copy that the plan merges with the original.
One that writes into arrays, or whose count of steps varies, logs to tapes. Under ``jit`` either is checkpointed if
that would take more than ``config.gradient_memory``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from tensorfuse import config
from tensorfuse.graph import tracing
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import dependents, rebuild
from tensorfuse.graph.types import NullType
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import IfElse, Loop, OpenLoop, Prefer
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import Shape
from tensorfuse.ops.primitive import Primitive, Size, is_tensor
from tensorfuse.ops.shape import zeros
from tensorfuse.ops.subtensor import Subtensor
from tensorfuse.ops.user_op import Terms
from tensorfuse.transform.checkpoints import Stretches
from tensorfuse.transform.lengths import Lengths, as_number
from tensorfuse.transform.parts import is_written, writes_in_parts
from tensorfuse.transform.reverse import carry_back, is_continuous
from tensorfuse.transform.spelled import recognise
from tensorfuse.transform.step_gradient import StepGradient, Steps, fitted
from tensorfuse.transform.steps import (
    close_lazily,
    fill_test_values,
    irrecoverable,
    needed,
    unconditional,
    unsteady,
    with_results,
)
from tensorfuse.transform.tapes import Recording, Tape, Unrecordable, can_record, counted, uncounted

_BOUND_ARITHMETIC = ("add", "sub", "mul", "neg", "cast")
Totals = Mapping[int, Variable]


@carry_back.register(Loop)
def _loop_vjp(
    op: Loop, node: Apply, cotangents: Terms, wanted: Sequence[int], so_far: Totals, lengths: Lengths | None
) -> Terms:
    with without_test_values():
        results = _gradient(node, cotangents, wanted, so_far, lengths)
    fill_test_values(results)
    return results


def _gradient(node: Apply, cotangents: Terms, wanted: Sequence[int], so_far: Totals, lengths: Lengths | None) -> Terms:
    traced, is_nested = tracing.active.get() is not None, lengths is not None
    plain = None
    if can_record(node) and (traced or _writes_unstacked(node.op, cotangents)):
        lengths = lengths or Lengths.around(node)
        if traced and _is_regular(node):
            plain = _Stacked(node, cotangents, wanted, so_far)
        if plain is None or not plain.fits(lengths):
            with suppress(Unrecordable):
                return _Logged(node, cotangents, wanted, so_far, lengths).build(traced, is_nested)
    return (plain or _Stacked(node, cotangents, wanted, so_far)).build()


def _writes_unstacked(op: Loop, cotangents: Terms) -> bool:
    """Whether a step may write into a carry whose every state is not a result anyway."""
    stacked = {y for y, g in zip(op.results, cotangents[op.n_carry :], strict=True) if g is not None}
    arrays = [y for y in op.body.outputs[: op.n_carry] if is_tensor(y) and y.ndim and y not in stacked]
    return any(is_written(y) for y in arrays)


def _is_regular(node: Apply) -> bool:
    """Whether each step makes whole new values, of shapes that do not change, and the steps are known beforehand."""
    op: Loop = node.op
    if op.until or any(isinstance(inner.op, (Loop, Subtensor)) for inner in op.body.nodes()):
        return False
    if writes_in_parts(op):
        return False
    return bool(op.n_seq or op.results) or as_number(node.inputs[0]) is not None


class _Logged:
    """The gradient of a whole nest by its tapes."""

    def __init__(
        self,
        node: Apply,
        cotangents: Terms,
        wanted: Sequence[int],
        so_far: Totals,
        lengths: Lengths,
        whole_nest: bool = True,
    ) -> None:
        self.node, self.cotangents, self.wanted, self.so_far = node, cotangents, wanted, so_far
        self.lengths, copy, at = lengths, counted(node), node.op.n_carry
        extra = copy.op.n_carry - at

        def moved(i: int) -> int:
            return i + extra if i > at else i

        self.recording = recording = Recording(copy, lengths, whole_nest)
        given = [*cotangents[:at], *[None] * extra, *cotangents[at:]]
        terms = recording.back(given, list(map(moved, wanted)), {moved(i): x for i, x in so_far.items()})
        terms = [terms[moved(i)] for i in range(node.nin)]
        self.terms = {i: g for i, g in enumerate(terms) if g is not None and g is not so_far.get(i)}
        self.outer = {*node.inputs, *so_far.values(), *(g for g in cotangents if g is not None)}
        used, growth = needed(list(self.terms.values()), self.outer), recording.growth()
        widths = {tape: sum(x.type.numpy_dtype.itemsize for x in tape.buffers.values() if x in used) for tape in growth}
        step_bytes = sum(n * widths[tape] for tape, n in growth.items() if widths[tape])
        self.steps, sums, (self.largest,) = recording.over_steps(list(growth.values()), [step_bytes])
        self.capacities: dict[Tape, Size] = dict(zip(growth, sums, strict=True))
        self.bytes = sum(n * widths[tape] for tape, n in self.capacities.items() if widths[tape])
        self.most = sum(n * widths[tape] for tape, n in recording.bounds().items() if widths[tape])

    def whole(self) -> tuple[dict[int, Variable], list[Variable]]:
        """The cotangents from one log of all the steps, and the loop's outputs as the logging loop gives them."""
        recording, empty = self.recording, {}
        for tape, n in self.capacities.items():
            # An engine that compiles both branches wants room for an entry even where none is made.
            room = n + (as_number(tape.size) or 0) + 1
            empty[tape] = [as_size(0), *(zeros([room], x.dtype) for x in tape.buffers)]
            empty[tape][1:] = map(fitted, empty[tape][1:], tape.buffers.values())
        outputs, full = recording.forward(empty)
        given = {x: x for x in self.outer} | dict(zip(recording.node.outputs, outputs, strict=True))
        for tape, (end, *arrays) in full.items():
            given |= {recording.ends[tape]: end, **dict(zip(tape.buffers.values(), arrays, strict=True))}
        terms = rebuild(list(self.terms.values()), given)
        return dict(zip(self.terms, terms, strict=True)), uncounted(self.node, outputs)

    def build(self, traced: bool, is_nested: bool) -> Terms:
        node, size, limit = self.node, as_number(self.bytes), config.gradient_memory
        is_dense = all(map(is_tensor, (*node.outputs, *self.terms.values())))
        # Each choice that is left to the call doubles the code, so only the outermost loop has one.
        fits_surely = self.most <= limit or (is_nested if size is None else size <= limit)
        if fits_surely or not traced or not is_dense or not self.terms:
            terms, outputs = self.whole()
        elif size is not None:
            terms, outputs = self._in_stretches(limit), node.outputs
        else:
            (terms, outputs), slowly, fits = self.whole(), self._in_stretches(limit), self.bytes <= limit
            pairs = [(fitted(g, slowly[i]), slowly[i]) for i, g in terms.items()]
            pairs += zip(outputs, node.clone_with_new_inputs(node.inputs).outputs, strict=True)
            # The cotangents may be computed from the outputs, so these cannot be one choice.
            first, second = pairs[: len(terms)], pairs[len(terms) :]
            terms = dict(zip(terms, _chosen(fits, first), strict=True))
            outputs = _chosen(fits, second)
        if traced and not is_nested and outputs != node.outputs:
            terms = {i: Prefer()(g, *outputs, *node.outputs) if is_tensor(g) else g for i, g in terms.items()}
        return [terms.get(i, self.so_far.get(i)) for i in range(node.nin)]

    def _in_stretches(self, limit: int) -> dict[int, Variable]:
        """Half the memory is for the log of a stretch, and half for states."""
        node, largest = self.node, as_number(self.largest)
        # If one step is too much, its inner loops are checkpointed by themselves.
        whole_nest = largest is None or largest <= limit // 2
        own = self if whole_nest else _Logged(node, self.cotangents, self.wanted, self.so_far, self.lengths, False)
        state = self.lengths.bytes(node.inputs[1 : 1 + node.op.n_carry]) + 8
        span = E.maximum(limit // 2 // E.maximum(as_size(own.largest), 1), 1)
        stretches = Stretches(node, self.lengths, own.steps, span, limit // 2 // state - 1)
        terms = stretches.back(partial(self._stretch, whole_nest), self.cotangents, list(self.terms), self.so_far)
        return {i: g for i in self.terms if (g := terms[i]) is not None}

    def _stretch(self, whole_nest: bool, node: Apply, cotangents: Terms, so_far: Totals) -> Terms:
        terms, _ = _Logged(node, cotangents, self.wanted, so_far, self.lengths, whole_nest).whole()
        return [terms.get(i) for i in range(node.nin)]


def _chosen(condition: Variable, pairs: Sequence[tuple[Variable, Variable]]) -> list[Variable]:
    return IfElse()(condition, *(a for a, _ in pairs), *(b for _, b in pairs), return_list=True)


class _Apart:
    """A step whose inner loops are each differentiated by themselves."""

    def path(self, node: Apply) -> None:
        return None

    def pull(self, node: Apply, cotangents: Terms, wanted: Sequence[int], so_far: Totals) -> Terms:
        return carry_back(node.op, node, cotangents, wanted, so_far, Lengths.around(node))


class _Stacked:
    """The backward step is first written on the forward body's own variables, then moved into a loop of its own."""

    def __init__(self, node: Apply, cotangents: Terms, wanted: Sequence[int], so_far: Totals) -> None:
        self.node, self.so_far, body = node, so_far, node.op.body
        # In a flat step the plan adds each part to its total.
        is_flat = not any(isinstance(inner.op, (Loop, IfElse)) for inner in body.nodes())
        inside = None if is_flat and tracing.active.get() is None else _Apart()
        self.step = StepGradient(node, body.inputs, body.outputs, cotangents, wanted, inside)
        self.saved = _activations(node.op, list(self.step.terms.values()))

    def fits(self, lengths: Lengths) -> bool:
        """Whether the stacks are not known to take too much memory."""
        node, op = self.node, self.node.op
        for i, (x, operand) in enumerate(zip(op.body.inputs, node.inputs[1:], strict=True)):
            lengths.known[x] = lengths.of(operand)[op.n_carry <= i < op.n_carry + op.n_seq :]
        size = as_number(lengths.resolved([as_size(lengths.bytes(filter(is_tensor, self.saved)))], op.body.inputs)[0])
        return (size or 0) * (as_number(node.inputs[0]) or 0) <= config.gradient_memory

    def build(self) -> Terms:
        node, op, step, saved = self.node, self.node.op, self.step, self.saved
        if step.spoilt is not None:  # it spoils every earlier step
            return [step.spoilt] * node.nin
        if not step.terms and not any(k < op.n_carry for k in step.seeds):
            return [step.nulls.get(i - 1, self.so_far.get(i)) for i in range(node.nin)]
        if not all(map(is_tensor, saved)):
            return [NullType("The gradient of scan needs an earlier value of a state that is no tensor.")()] * node.nin
        operands, first_constant = node.inputs[1:], op.n_carry + op.n_seq
        extra = [*saved, constant(0, "int8")] if op.until else saved
        stacks = with_results(node, extra)[1] if extra else []
        steps = Steps(node, Dim(0)(stacks[-1]) if op.until else None)

        moved = {x: x.type(x.name) for x in (*op.split(op.body.inputs)[1], *saved)}
        sequences = [*zip([*operands[op.n_carry : first_constant], *stacks], moved.values(), strict=False), *step.rows]
        sequences = [(steps.select(sequence), element) for sequence, element in sequences]
        moved.update(zip(op.body.inputs[first_constant:], operands[first_constant:], strict=True))
        carries = step.carries(self.so_far)
        news = rebuild([*(carry.new for carry in carries.values()), *step.stacked.values()], moved)
        moving = [carry._replace(new=new) for carry, new in zip(carries.values(), news, strict=False)]
        loop = OpenLoop(steps.count, moving, sequences, news[len(moving) :], reverse=not op.reverse)
        found = dict(zip([*carries, *step.stacked], close_lazily(loop, set(operands)), strict=True))
        return step.results(found, steps, self.so_far)


def _is_index(x: Variable) -> bool:
    return is_tensor(x) and x.ndim == 0 and not is_continuous(x)


def _activations(op: Loop, terms: list[Variable]) -> list[Variable]:
    """The forward values to save for ``terms``. The others are at hand, or are computed again from these."""
    nodes = op.body.nodes()
    carries, elements, _ = op.split(op.body.inputs)
    varying = dependents(nodes, [*carries, *elements])
    always = unconditional(op.body.roots)
    resized = unsteady(nodes, [*carries, *elements])
    lost = irrecoverable(nodes, carries)
    # The backward step then holds each spelled-out composite whole, so that the plan can find it there too.
    spelled = {node for form in recognise(nodes).values() for node in form.inside}

    def again(x: Variable) -> bool:
        node = x.owner
        if is_tensor(x) and not lost.isdisjoint(node.inputs):
            return False
        cheap = isinstance(node.op, Primitive) and (node.op.view or isinstance(node.op, (Dim, Shape)))
        # Slice bounds such as 2 * t and 2 * (t + 1), if saved, would no longer show that the length is fixed.
        cheap |= getattr(node.op, "name", None) in _BOUND_ARITHMETIC and all(map(_is_index, (x, *node.inputs)))
        return cheap or node in spelled or x in resized or node not in always or not is_tensor(x)

    saved: list[Variable] = []
    seen, stack = set(elements), terms[::-1]
    while stack:
        x = stack.pop()
        if x in seen or isinstance(x, Constant):
            continue
        seen.add(x)
        if x in varying and (x.owner is None or not again(x)):
            saved.append(x)
        elif x.owner is not None:
            stack.extend(reversed(x.owner.inputs))
    return saved
