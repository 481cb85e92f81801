"""``Scan`` as our loop.

PyTensor gives each recurrent output a buffer, which starts with the initial states. A step reads it at its *taps*,
counted from the step's position. Here the rows that a step can reach are the loop's carries.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from pytensor.graph import basic as theirs
from pytensor.scan.op import Scan

from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, dims, pad_left, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Carry, Check, OpenLoop
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Concat, concat, pick, slice_axis
from tensorfuse.ops.primitive import Rewritten, is_tensor, maker
from tensorfuse.ops.shape import zeros
from tensorfuse.ops.subtensor import subtensor
from tensorfuse.pytensor_mode.translate import Node, rule, translated

_LENGTHS = Check("ValueError", "The lengths of a scan's operands do not fit its number of steps")


def row_of(x: Variable) -> Variable:
    return tensor_type(x.dtype, x.broadcastable[1:])()


def _like(new: Variable, x: Variable) -> Variable:
    return with_pattern(cast(new, x.dtype), x.broadcastable) if is_tensor(x) else new


class _Window:
    """The rows of a buffer that one step reads or writes. The last is new to the step, and the others are carried."""

    def __init__(self, buffer: Variable, read: Sequence[int], written: Sequence[int]) -> None:
        self.buffer, start = buffer, min(read)
        self.read, self.written = [tap - start for tap in read], [tap - start for tap in written]
        self.depth = max(self.read + self.written)
        self.rows = [row_of(buffer) for _ in range(self.depth + 1)]

    def after(self, values: Iterator[Variable]) -> list[Variable]:
        rows = list(self.rows)
        for place in self.written:
            rows[place] = _like(next(values), rows[place])
        return rows

    def carries(self, after: list[Variable]) -> list[Carry]:
        return [Carry(pick(self.buffer, k), self.rows[k], after[k + 1]) for k in range(self.depth)]


@rule("Scan", any_type=True)
def _scan(node: Node, count: Variable, *operands: Variable) -> Rewritten:
    info, rest = node.op.info, iter(operands)
    if info.as_while and info.n_mit_mot:
        return None
    sequences = list(islice(rest, info.n_seqs))
    # A gradient's buffer is written at several taps, and holds terms to add to; a state's only at tap 0.
    taps = zip(info.mit_mot_in_slices, info.mit_mot_out_slices, strict=True)
    sums = [_Window(next(rest), read, written) for read, written in taps]
    states = [_Window(next(rest), read, [0]) for read in (*info.mit_sot_in_slices, *info.sit_sot_in_slices)]
    untraced, lengths = list(islice(rest, info.n_untraced_sit_sot)), list(islice(rest, info.n_nit_sot))

    n = as_size(count)
    fits = [Dim(0)(x) >= n for x in sequences] + [Dim(0)(w.buffer) >= n + w.depth for w in sums]
    fits += [E.eq(Dim(0)(w.buffer), n + w.depth) for w in states] + [length >= n for length in lengths]
    n = _LENGTHS(n, n >= 0, *fits)

    elements, current = list(map(row_of, sequences)), [x.type() for x in untraced]
    tapped = [window.rows[place] for window in (*sums, *states) for place in window.read]
    made = iter(translated(node.op.fgraph, [*elements, *tapped, *current, *rest]))
    after = {window: window.after(made) for window in (*sums, *states)}
    results = [after[w][0] for w in sums] + [after[w][-1] for w in states] + list(islice(made, info.n_nit_sot))
    carries = [Carry(first, x, _like(next(made), x)) for first, x in zip(untraced, current, strict=True)]
    carries += [carry for window, rows in after.items() for carry in window.carries(rows)]
    scanned = [(slice_axis(x, 0, 0, n), element) for x, element in zip(sequences, elements, strict=True)]
    scanned += [(slice_axis(w.buffer, 0, w.depth, n), w.rows[-1]) for w in sums]
    stop = cast(next(made), "bool") if info.as_while else None

    outputs = OpenLoop(n, carries, scanned, results, stop).close()
    lasts, stacks = iter(outputs[len(untraced) : len(carries)]), iter(outputs[len(carries) :])
    whole = [_filled(w, n, next(stacks), list(islice(lasts, w.depth))) for w in sums]
    whole += [concat([slice_axis(w.buffer, 0, 0, w.depth), next(stacks)], 0) for w in states]
    for length, stack in zip(lengths, stacks, strict=True):
        # A truncated gradient takes fewer steps than it has rows.
        rest_is_zero = length is not count and not info.as_while
        whole.append(concat([stack, zeros([length - n, *dims(stack)[1:]], stack.dtype)], 0) if rest_is_zero else stack)
    return [*whole, *outputs[: len(untraced)]]


def _filled(window: _Window, n: Variable, left: Variable, lasts: list[Variable]) -> Variable:
    """A gradient's buffer: the rows that the window has left, those that it ends on, and any that it never reached."""
    end = n + window.depth
    unreached = slice_axis(window.buffer, 0, end, dims(window.buffer)[0] - end)
    return concat([left, *(pad_left(row, left.ndim) for row in lasts), unreached], 0)


def from_steps(old: theirs.Variable, whole: Variable, key: tuple[object, ...]) -> Variable | None:
    """``whole[key]`` from the steps alone, if it is a scan's states and the key leaves the initial ones out.

    Our plan then sees which steps are used, and keeps no others.
    """
    joined = maker(whole, Concat)
    if joined is None or not key or old.owner is None or not isinstance(old.owner.op, Scan):
        return None
    info, first = old.owner.op.info, key[0]
    if not info.n_mit_mot <= old.index < len(info.tap_array):
        return None
    if isinstance(first, slice) and first.stop is None and first.step is None:
        leaves_out = _number(first.start) == -min(info.tap_array[old.index])
        return subtensor(joined.inputs[1], (slice(None), *key[1:])) if leaves_out else None
    return subtensor(joined.inputs[1], key) if _number(first) == -1 else None


def _number(entry: object) -> int | None:
    return int(entry.data) if isinstance(entry, Constant) and not entry.data.ndim else None
