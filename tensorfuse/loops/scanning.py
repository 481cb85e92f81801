"""``scan``: taps, direction, shared updates and truncation, translated into the one loop primitive."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from tensorfuse import config
from tensorfuse.compile.collect import stand_in
from tensorfuse.graph.errors import MissingInputError
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import ancestors, inputs, rebuild
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.legacy import process
from tensorfuse.loops.arguments import (
    Returned,
    Tapped,
    as_variable,
    listed,
    read_count,
    read_returned,
    read_sequence,
    read_state,
)
from tensorfuse.loops.updates import OrderedUpdates
from tensorfuse.ops.axes import Dim, as_size, pad_left, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import AfterFirst, Carry, Check, Identity, Mention, OpenLoop, without_mentions
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat, pick, slice_axis
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.shape import Flip
from tensorfuse.transform.steps import close_lazily, fill_test_values, known_test_value, truncated

__all__ = ["scan"]

_MAX_SHIFTED = 8  # a state with more earlier values than this keeps them in one array


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: Any = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: Any = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
) -> tuple[Any, OrderedUpdates]:
    """Loop over ``fn``, and return its outputs stacked over the steps, and the updates of its shared variables.

    ``fn`` is called once, on variables for the elements of ``sequences``, the earlier values of the outputs that
    have a state in ``outputs_info``, and ``non_sequences``. It returns outputs, then any updates, then any ``until``.
    ``mode``, ``name``, ``profile`` and ``allow_gc`` change no result: the step is compiled with the function around it.
    """
    tapped = [read_sequence(item) for item in listed(sequences)]
    states = [read_state(item) for item in listed(outputs_info)]
    fixed = [as_variable(item) for item in listed(non_sequences)]
    asked, limit = read_count(n_steps, "n_steps"), read_count(truncate_gradient, "truncate_gradient")
    once = isinstance(asked, Constant) and abs(int(asked.data)) == 1
    with without_test_values():
        n, windows = _windows(tapped, as_size(1) if once else asked, go_backwards)
        histories = [state and _History(state) for state in states]
    if once:
        outputs, updates = _single_step(fn, windows, histories, fixed)
    else:
        if limit is not None and not (isinstance(limit, Constant) and limit.data < 0):
            with without_test_values():
                n = truncated(n, limit)
        outputs, updates = _loop(fn, n, windows, histories, fixed, strict)
    fill_test_values([*outputs, *updates.values()])
    return (outputs[0] if len(outputs) == 1 and not return_list else outputs or None), updates


def _placeholder(like: Variable, name: str | None, tap: int) -> Variable:
    """A variable for ``like`` in the step, with its test value."""
    x: Variable = like.type.unsized(name and f"{name}[t{tap:+d}]".replace("+0]", "]"))
    if config.compute_test_value != "off":
        fill_test_values([like])
        if (value := known_test_value(like)) is not None:
            x.tag.test_value = value
    return x


def _windows(
    tapped: list[Tapped], asked: Variable | None, backwards: bool
) -> tuple[Variable, list[tuple[Variable, Variable]]]:
    """The number of steps, and for each tap of each sequence the part that it reads and a variable for one element."""
    if not tapped and asked is None:
        raise ValueError("scan cannot tell how many steps to take. Give it sequences, or n_steps.")
    spans = [max(0, *taps) - min(0, *taps) for _, taps in tapped]
    lengths = [
        E.maximum(Dim(0)(x) - span, 0) if span else Dim(0)(x) for (x, _), span in zip(tapped, spans, strict=True)
    ]
    n = reduce(E.minimum, lengths) if asked is None else asked
    if asked is not None and not (isinstance(asked, Constant) and asked.data >= 0):
        n = Check("IndexError", "The n_steps of scan cannot be negative. To go back, use go_backwards=True")(n, n >= 0)
    windows = []
    for (x, taps), span, length in zip(tapped, spans, lengths, strict=True):
        name = x.name
        if asked is not None:
            message = f"The sequence {x} is shorter than the n_steps of scan, plus what its taps need"
            x = Check("ValueError", message)(x, n <= length)
        for tap in taps:
            # Tap k of a step reads position t + k, in either direction.
            window = x
            if span or n is not length:
                start = tap - min(0, *taps)
                # Even the empty window of a sequence that is shorter than its taps must lie inside it.
                first = E.minimum(start + length - n if backwards else start, Dim(0)(x)) if start or backwards else 0
                window = slice_axis(x, 0, first, n)
            window = Flip((0,))(window) if backwards else window
            windows.append((window, _placeholder(pick(window, 0), name, tap)))
    return n, windows


class _History:
    """The carries that hold an output's earlier values, oldest first."""

    def __init__(self, state: Tapped) -> None:
        self.initial, self.taps = initial, taps = state
        self.depth = depth = -min(taps)
        self.packed = depth > _MAX_SHIFTED
        if taps == [-1]:
            self.firsts = [initial]
        else:
            message = f"The initial state {initial} needs {depth} rows for the taps {taps}"
            rows = Check("ValueError", message)(initial, Dim(0)(initial) >= depth)
            self.firsts = [slice_axis(rows, 0, 0, depth)] if self.packed else [pick(rows, k) for k in range(depth)]
        self.inner = [_placeholder(first, initial.name, k - depth) for k, first in enumerate(self.firsts)]
        self.type = tensor_type(initial.dtype, self.firsts[0].broadcastable[self.packed :])

    def read(self, values: list[Variable]) -> list[Variable]:
        """What the step is given, if the carries are ``values``."""
        with without_test_values():
            found = [pick(values[0], self.depth + tap) if self.packed else values[tap] for tap in self.taps]
        fill_test_values(found)
        return found

    def conformed(self, new: Variable, position: int) -> Variable:
        about = f"Output {position} of the step of scan, {new}, and its initial state in outputs_info, {self.initial},"
        if new.ndim != self.type.ndim:
            extra = "" if self.taps == [-1] else " (after its first axis, which is for the taps)"
            raise ValueError(f"{about} must have the same rank; got {new.ndim} and {self.type.ndim}{extra}.")
        if new.dtype != self.type.dtype:
            raise ValueError(
                f"{about} must have the same dtype; got {new.dtype} and {self.type.dtype}. "
                f"Make the initial state {new.dtype}, or cast the output."
            )
        return with_pattern(new, self.type.broadcastable)

    def before(self, states: Variable) -> Variable:
        """``states``, as the later part of an array that starts with the initial ones."""
        rows = pad_left(self.initial, states.ndim) if self.taps == [-1] else slice_axis(self.initial, 0, 0, self.depth)
        return AfterFirst()(concat([rows, states], 0), states)

    def carries(self, new: Variable) -> list[Carry]:
        following = [*self.inner[1:], new]
        if self.packed:
            shifted = concat([slice_axis(self.inner[0], 0, 1, self.depth - 1), pad_left(new, new.ndim + 1)], 0)
            following = [Identity()(shifted)]  # by which a truncated gradient knows it
        return [Carry(*parts) for parts in zip(self.firsts, self.inner, following, strict=True)]


def _single_step(
    fn: Callable[..., Any], windows: list[tuple[Variable, Variable]], histories: list[Any], fixed: list[Variable]
) -> tuple[list[Variable], OrderedUpdates]:
    """As in Theano, ``n_steps=1`` makes no loop, so the outputs need not have the types of their states."""
    with without_test_values():
        elements = [pick(window, 0) for window, _ in windows]
    fill_test_values(elements)
    step = read_returned(fn(*elements, *(x for h in histories if h for x in h.read(h.firsts)), *fixed))
    outputs = [with_pattern(pad_left(y, y.ndim + 1), (False, *y.broadcastable)) for y in step.outputs]
    return outputs, OrderedUpdates(step.updates)


def _loop(
    fn: Callable[..., Any],
    n: Variable,
    windows: list[tuple[Variable, Variable]],
    histories: list[Any],
    fixed: list[Variable],
    strict: bool,
) -> tuple[list[Variable], OrderedUpdates]:
    earlier = [x for history in histories if history for x in history.read(history.inner)]
    step = read_returned(fn(*(element for _, element in windows), *earlier, *fixed))
    if histories and len(histories) != len(step.outputs):
        raise ValueError(
            f"The step of scan returned {len(step.outputs)} outputs, but outputs_info has {len(histories)} entries. "
            "Give None for each output that is not fed back."
        )
    # An expression that is passed in is computed once. One that the step closes over sees the step's updates.
    given = dict.fromkeys(x for x in fixed if not isinstance(x, (SharedVariable, Constant)))
    with without_test_values():
        inner = {*(x for _, x in windows), *(x for history in histories if history for x in history.inner)}
        step, mentioned = _unmentioned(step, inner)
        updates, read = _all_updates(step, given)
        if strict:
            _check_strict(read, {*fixed, *updates})
        current = {x: x.type(x.name) for x in updates}
        roots = [*step.outputs, *updates.values(), *([] if step.stop is None else [cast(step.stop, "bool")])]
        roots = rebuild(roots, {x: x for x in given} | current) if current else roots
        stop = None if step.stop is None else roots.pop()
        # Only the shift of a tap hands a carry on bare, by which a truncated gradient knows it.
        roots = [Identity()(y) if (y in inner or y in current.values()) and is_tensor(y) else y for y in roots]
        outputs = roots[: len(step.outputs)]
        carries = [Carry(x, current[x], new) for x, new in zip(updates, roots[len(outputs) :], strict=True)]
        for i, history in enumerate(histories):
            if history:
                outputs[i] = history.conformed(outputs[i], i)
                carries += history.carries(outputs[i])
        if not carries and not outputs:
            return [], OrderedUpdates()
        results = close_lazily(OpenLoop(n, carries, windows, outputs, stop), given)
        results = _with_operands(results, [x for x in given if x not in read])
        if unread := [x for x in mentioned if x not in inner]:
            results = [Mention()(y, *unread) for y in results]
        stacked = zip(results[len(carries) :], step.outputs, strict=True)
        outputs = [with_pattern(ys, (False, *y.broadcastable)) for ys, y in stacked]
        if process.state.theano and histories:
            outputs = [history.before(ys) if history else ys for history, ys in zip(histories, outputs, strict=True)]
    return outputs, OrderedUpdates(zip(updates, results, strict=False))


def _unmentioned(step: Returned, inner: Collection[Variable]) -> tuple[Returned, list[Variable]]:
    """The step without what it only mentions, as a gradient does its cost; and the inputs that this takes away."""
    values = [value for _, value in step.updates if isinstance(value, Variable)]
    roots = [*step.outputs, *values, *([] if step.stop is None else [step.stop])]
    bare = dict(zip(roots, without_mentions(roots, inner), strict=True))
    if all(old is new for old, new in bare.items()):
        return step, []
    updates = [(x, bare[value] if isinstance(value, Variable) else value) for x, value in step.updates]
    stop, kept = None if step.stop is None else bare[step.stop], set(inputs(bare.values()))
    lost = [x for x in inputs(roots) if x not in kept and not isinstance(x, (Constant, SharedVariable))]
    return Returned([bare[y] for y in step.outputs], updates, stop), lost


def _all_updates(step: Returned, given: Collection[Variable]) -> tuple[OrderedUpdates, dict[Variable, None]]:
    """The step's updates and the default updates of the shared variables that it reads, and all that it reads."""
    updates = OrderedUpdates()
    for target, value in OrderedUpdates(step.updates).items():
        updates[target] = stand_in(target, value, "update")
    read: dict[Variable, None] = {}
    pending = [*step.outputs, *updates.values(), *([] if step.stop is None else [step.stop])]
    while pending:
        fresh = [x for x in ancestors(pending[::-1], given) if x not in read]
        read.update(dict.fromkeys(fresh))
        pending = []
        for x in fresh:
            if isinstance(x, SharedVariable) and x not in updates and getattr(x, "default_update", None) is not None:
                updates[x] = stand_in(x, x.default_update, "default update")
                pending.append(updates[x])
    return updates, read


def _check_strict(read: Collection[Variable], allowed: Collection[Variable]) -> None:
    for x in read:
        if isinstance(x, SharedVariable) and x not in allowed:
            raise MissingInputError(
                f"The step of scan uses the shared variable '{x}', and strict=True. Add it to non_sequences."
            )


def _with_operands(results: list[Variable], unread: Sequence[Variable]) -> list[Variable]:
    """A non-sequence that the step ignores is still part of the graph, so ``function`` accepts it as an input."""
    if not unread:
        return results
    node = results[0].owner
    body = replace(node.op.body, inputs=[*node.op.body.inputs, *(x.type(x.name) for x in unread)])
    return replace(node.op, body=body)(*node.inputs, *unread, return_list=True)
