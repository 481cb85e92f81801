"""A graph for given shapes as calls of kernels, and the memory that they use. The passes are here, in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Buffer, Shape, cast, scalar
from tensorfuse.codegen.kernels.control import ControlCode, SharedCall, Word, frame_of, most_pieces
from tensorfuse.codegen.kernels.frames import RESERVED
from tensorfuse.codegen.kernels.shared import outline
from tensorfuse.codegen.lengths import fixed, product, varies
from tensorfuse.codegen.lower.graphs import Lowering
from tensorfuse.codegen.lower.primitives import rule_for, write
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.passes import buffers
from tensorfuse.codegen.passes.expansion import expand
from tensorfuse.codegen.passes.forwarding import forward
from tensorfuse.codegen.passes.fusion import fuse
from tensorfuse.codegen.passes.ranges import keep_in_range
from tensorfuse.codegen.passes.recurrences import in_groups
from tensorfuse.codegen.passes.sharing import share, users_of
from tensorfuse.codegen.passes.shifts import join_shifted
from tensorfuse.codegen.passes.strips import in_strips
from tensorfuse.codegen.passes.triangles import multiply_whole
from tensorfuse.codegen.passes.unread import drop_unread
from tensorfuse.codegen.passes.updates import ended_in_place, moved_in_place, without_copies
from tensorfuse.codegen.passes.vectors import vectorise
from tensorfuse.codegen.passes.waves import in_waves
from tensorfuse.codegen.passes.widening import widen
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.sizes import larger
from tensorfuse.codegen.steps import Block, Call, Step, everywhere, within
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import COMPLEX_DTYPES, REAL_PART
from tensorfuse.plan.memory import last_writes

#: For each input its shape, or its value if it is a size.
Key = Sequence[tuple[int, ...] | int]


class Part(NamedTuple):
    """One call of the program's own. ``words`` are what ``launch`` takes."""

    step: Step
    words: list[Word]
    control: ControlCode | None


class Program:
    """A call's arrays are the arena, the inputs that are no sizes, and a new one for each of ``new_arrays``.

    ``results`` has the position of each output among them. Output ``k`` may overwrite the input ``writes[k]``, but
    only in ``last_parts``, which cannot fail; and if it is among ``in_part``, only where the graph writes. ``bases``,
    at the start of the arena, has ``RESERVED`` words and then the address of each of ``buffers``, of which those whose
    size varies come first.
    """

    def __init__(
        self, graph: Graph, key: Key, writes: Mapping[int, int], in_part: Collection[int], schedule: Schedule
    ) -> None:
        self.schedule = schedule
        first, last = self._steps(graph, key, writes)
        sparing = {self._outputs[k] for k in in_part}
        olds = {new: old for new, old in self._olds.items() if new not in sparing}
        first, moved, placed = moved_in_place(schedule, first, olds, set().union(*(step.reads for step in last)))
        last = moved + last
        first = everywhere(partial(join_shifted, schedule), first)
        first = in_strips(schedule, first, set[Buffer]().union(*(step.reads for step in last)))
        first = in_waves(schedule, first, last)
        block = buffers.reserve(share(schedule, expand(schedule, first + last)))
        block = everywhere(keep_in_range, block)
        olds, cut = {new: old for new, old in self._olds.items() if new not in placed}, len(block) - len(last)
        first, last, late = ended_in_place(schedule, block[:cut], block[cut:], olds, sparing)
        olds = {new: self._olds[new] for new in placed | late}
        first, last = without_copies(schedule, first, last, olds)
        self._number_arrays(olds)
        block = first + last
        for change in (partial(vectorise, schedule), partial(outline, schedule)):
            block = everywhere(change, block)
        users = Counter(buffer for step in block for buffer in step.reads | step.writes)
        shared = {buffer for buffer, count in users.items() if count > 1}
        parts = [self._part(step, shared) for step in block]
        self.parts, self.last_parts = parts[: len(parts) - len(last)], parts[len(parts) - len(last) :]

        used = dict.fromkeys(word for part in parts for word in part.words if isinstance(word, Buffer))
        self.buffers = sorted(used, key=lambda buffer: not varies(buffer.size))
        self.n_growing = sum(varies(buffer.size) for buffer in used)
        spans = buffers.lifetimes(block, (part.control.copied if part.control else () for part in parts))
        in_arena = [buffer for buffer in used if buffer.is_temporary and not varies(buffer.size)]
        self.offsets, self.arena_bytes = buffers.places(in_arena, spans, 8 * (RESERVED + len(used)))
        calls = [step for step in within(block) if isinstance(step, Call)]
        #: How many threads the program could keep busy.
        self.pieces = reduce(larger, (most_pieces(call, schedule) for call in calls), 0)

    def _steps(self, graph: Graph, key: Key, writes: Mapping[int, int]) -> tuple[Block, Block]:
        inputs, given = _inputs(graph, key)
        in_place = last_writes(graph, {graph.outputs[k]: graph.inputs[i] for k, i in writes.items()})
        lowering = Lowering(graph, inputs, steps := Steps(self.schedule), rule_for)
        lowering.run([node for node in graph.nodes() if node not in in_place])
        finals = {node.out: lowering.value(old) for node, old in in_place.items()}
        fresh: dict[Buffer, tuple[Shape, str]] = {}
        outputs = []
        for y in graph.outputs:
            lowering.attend_to([y])
            outputs.append(
                steps.buffer(finals[y]) if y in finals else _output(steps, lowering.value(y), y.dtype, fresh)
            )
        # Parts of inputs are written from copies, since an operand may look at one of them.
        operands = {node: [steps.stored(lowering.value(x)) for x in node.inputs[1:]] for node in in_place}
        lowering.steps = parts = Steps(self.schedule)
        for node, old in in_place.items():
            lowering.attend_to([], node)
            write(lowering, node, lowering.value(old), operands[node])

        first, last = steps.items, parts.items
        first = everywhere(partial(multiply_whole, self.schedule), widen(self.schedule, first, last))
        first = in_groups(self.schedule, first, last)
        first = everywhere(partial(forward, users_of(first + last)), first)
        first, last = (everywhere(partial(fuse, self.schedule), each) for each in (first, last))
        read = set[Buffer]().union(*(step.reads for step in first + last))
        first = everywhere(partial(drop_unread, read), first)
        self._olds = {outputs[k]: steps.buffer(inputs[i]) for k, i in writes.items() if outputs[k] in fresh}
        self.n_inputs, self._outputs, self._fresh = given, outputs, fresh
        return first, last

    def _number_arrays(self, olds: Mapping[Buffer, Buffer]) -> None:
        """``olds`` has the outputs that lie in inputs."""
        fresh = {buffer: form for buffer, form in self._fresh.items() if buffer not in olds}
        for new, old in olds.items():
            new.position = old.position
        for position, buffer in enumerate(fresh, 1 + self.n_inputs):
            buffer.position = position
        self.results = [buffer.position or 0 for buffer in self._outputs]
        self.new_arrays = [(fixed(shape), dtype) for shape, dtype in fresh.values()]

    def _part(self, step: Step, shared: set[Buffer]) -> Part:
        if isinstance(step, Call) and not isinstance(step, SharedCall):
            return Part(step, frame_of(step, self.schedule), None)
        control = ControlCode(step, shared, self.schedule)
        return Part(step, [control.function, 1, 0, len(control.words), *control.words], control)


def _inputs(graph: Graph, key: Key) -> tuple[list[Array], int]:
    """As lazy arrays; and the count of those that are no sizes."""
    inputs, given = [], 0
    for x, known in zip(graph.inputs, key, strict=True):
        if isinstance(known, tuple):
            shape, given = (*known, 2) if x.dtype in COMPLEX_DTYPES else known, given + 1
            inputs.append(Array.of(Buffer(REAL_PART.get(x.dtype, x.dtype), product(shape), given), shape))
        else:
            inputs.append(cast(scalar(known), x.dtype))
    return inputs, given


def _output(steps: Steps, value: Array, dtype: str, fresh: dict[Buffer, tuple[Shape, str]]) -> Buffer:
    buffer = value.whole_buffer
    if buffer is None or not buffer.is_temporary or buffer.partners:
        buffer = steps.buffer(steps.stored(value))
    buffer.position = 0  # it is no temporary; its place comes later
    fresh[buffer] = value.shape[: -1 if dtype in COMPLEX_DTYPES else None], dtype
    return buffer
