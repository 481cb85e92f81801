"""Loops and conditionals. A body is given the buffers that it updates, so that a write there costs what it writes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tensorfuse.codegen.arrays import Array, Buffer, as_length, buffers_of, empty, may_agree, require, scalar
from tensorfuse.codegen.lengths import Index, at_most, estimate, varies
from tensorfuse.codegen.lower.counters import counters_of, most_steps
from tensorfuse.codegen.lower.graphs import Lowering
from tensorfuse.codegen.lower.integers import is_tame
from tensorfuse.codegen.lower.resizing import Resized, put, ready, take_over
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Branch, Repeat, Swap
from tensorfuse.graph.types import COMPLEX_DTYPES, REAL_PART
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop, names_within
from tensorfuse.plan.writes import updated_operands


def _passed(t: Lowering, x: Variable) -> Array:
    """An operand of a body, which is not to be computed again there. A size stays as it is, and so stays known."""
    value = t.value(x)
    free = not value.element.operands or not value.shape and value.element.cost < t.schedule.cheap
    return value if free else t.steps.strided(value)


def _is_small(t: Lowering, x: Array) -> bool:
    return at_most(x.size, t.schedule.registers) and not varies(x.size)


def _claimed(t: Lowering, node: Apply) -> list[int]:
    """The positions of the operands whose buffers the node's bodies may overwrite."""
    copied = [1 + k for k in node.op.resizing] if isinstance(node.op, Loop) else []
    wanted = [(i, t.value(node.inputs[i])) for i in updated_operands(node) if i not in copied]
    return [i for i, x in wanted if not _is_small(t, x) and t.claim(node, node.inputs[i], x.whole_buffer)]


def control(t: Lowering, node: Apply, *_: Array) -> list[Array]:
    lower = _loop if isinstance(node.op, Loop) else _cond
    if t.in_body or not node.op.resizing:
        return lower(t, node)
    outer, t.steps = t.steps, Steps(t.schedule, t.steps.lines)
    results = lower(t, node)
    outer.as_one(t.steps.items)
    t.steps = outer
    return results


def _cond(t: Lowering, node: Apply) -> list[Array]:
    flag = t.steps.buffer(t.value(node.inputs[0]))
    claimed, inputs = _claimed(t, node), [_passed(t, x) for x in node.inputs[1:]]
    branches = [t.body(body, inputs, [body.inputs[i - 1] for i in claimed], False) for body in node.op.bodies]
    written = set[Buffer]().union(*(step.writes for branch in branches for step in branch.steps.items))
    # Outside a loop, a buffer that is only passed on is better copied than swapped.
    spare = [b for i in claimed if (b := inputs[i - 1].whole_buffer) and (t.in_loop or b in written)]
    spare.sort(key=lambda buffer: buffer not in written)
    results, resized = dict[int, Array](), dict[int, Resized]()
    for k, pair in enumerate(zip(*(map(branch.value, branch.graph.outputs) for branch in branches), strict=True)):
        if k in node.op.resizing:
            resized[k] = Resized(t.steps, node.outputs[k], pair[0])
            continue
        homes = [buffer for buffer in spare if any(y.whole_buffer is buffer for y in pair)]
        if homes:
            spare.remove(homes[0])
        results[k] = Array.of(homes[0], pair[0].shape) if homes else empty(pair[0].shape, pair[0].dtype)
    given = buffers_of(x.element for x in inputs)
    for branch in branches:
        moves = [(result, branch.value(branch.graph.outputs[k])) for k, result in results.items()]
        for result, y in moves:
            if result.view.buffer not in given:
                branch.steps.assign(result, y)
        _end(branch, [(result, y) for result, y in moves if result.view.buffer in given], resized, given)
    t.steps.items.append(Branch(flag, branches[0].steps.items, branches[1].steps.items))
    return [results[k] if k in results else resized[k].taken(t.steps) for k in range(node.nout)]


def _loop(t: Lowering, node: Apply) -> list[Array]:
    op: Loop = node.op
    (n,), (firsts, sequences, constants) = t.sizes(node.inputs[:1]), op.split(node.inputs[1:])
    if not n:
        return [*map(t.value, firsts), *map(_no_steps, op.results)]
    require(all(may_agree(t.value(x).shape[0], n) for x in sequences))
    inner, claimed = op.body.inputs[: op.n_carry], _claimed(t, node)
    starts = {x: as_length(t.value(first)) for x, first in zip(inner, firsts, strict=True) if _is_integer(x)}
    counters = counters_of(op, starts)
    bounds = {
        x: as_length(t.value(y)) for x, y in zip(op.split(op.body.inputs)[2], constants, strict=True) if _is_integer(x)
    }
    count = most_steps(t.steps, op, n, counters, bounds)
    counter = Index([0], [count - 1], estimate(count) // 2)
    position = n - 1 - counter.value if op.reverse else counter.value
    carries, resized, start_of_step = dict[int, Array](), dict[int, Resized](), Steps(t.schedule, t.steps.lines)
    for k, first in enumerate(map(t.value, firsts)):
        if k in op.resizing:
            resized[k] = Resized(t.steps, inner[k], first)
            put(t.steps, resized[k], first)
        else:
            carries[k] = first if 1 + k in claimed else t.steps.stored(first)
    olds = [carries[k] if k in carries else resized[k].taken(start_of_step) for k in range(op.n_carry)]
    values = {x: start + counter.value * step for x, (start, step) in counters.items()}
    inputs = [scalar(values[x]) if x in values and is_tame(values[x]) else y for x, y in zip(inner, olds, strict=True)]
    for x in map(t.value, sequences):
        inputs.append((x if x.element.op == "index" else t.steps.strided(x)).pick(position))
    has_products = "matmul" in names_within(node)
    for x in (_passed(t, x) for x in constants):
        # A transposed matrix is put in order once, for all the steps.
        is_matrix = len(x.shape) == 2 and x.is_strided and all(x.view.strides)
        inputs.append(t.steps.dense(x) if is_matrix and (has_products or not t.in_loop) else x)
    body = t.body(op.body, inputs, inner, True)
    stacks = [empty((n, *y.shape), y.dtype) for y in map(body.value, op.results)]
    for stack, y in zip(stacks, op.results, strict=True):
        body.steps.assign(stack.pick(position), body.value(y))
    stop = body.steps.buffer(body.steps.stored(body.value(op.body.outputs[-1]))) if op.until else None
    moves = [(carry, body.value(op.body.outputs[k])) for k, carry in carries.items()]
    _end(body, moves, resized, body.foreign | buffers_of(x.element for x in carries.values()))
    lengths = [n for home in resized.values() for n in home.lengths.values()]
    kept = [t.steps.buffer(x) for x in (*carries.values(), *stacks, *lengths)]
    kept += [home.memory for home in resized.values()]
    t.attend_to([], node)
    t.steps.items.append(Repeat(counter, count, start_of_step.items + body.steps.items, stop, kept, t.steps.lines))
    return [carries[k] if k in carries else resized[k].taken(t.steps) for k in range(op.n_carry)] + stacks


def _no_steps(y: Variable) -> Array:
    parts = [2] if y.dtype in COMPLEX_DTYPES else []
    return empty((0, *map(int, y.broadcastable), *parts), REAL_PART.get(y.dtype, y.dtype))


def _is_integer(x: Variable) -> bool:
    return not x.ndim and x.dtype == "int64"


def _end(
    body: Lowering, moves: Sequence[tuple[Array, Array]], resized: Mapping[int, Resized], given: Collection[Buffer]
) -> None:
    """``resized`` take the body's outputs at their positions. ``given`` are the buffers that they must leave alone."""
    values = [(home, body.value(body.graph.outputs[k])) for k, home in resized.items()]
    sources = ready(body.steps, values, {*given, *buffers_of(value.element for _, value in moves)})
    _hand_over(body, moves)
    take_over(body.steps, resized.values(), sources)


def _hand_over(body: Lowering, moves: Sequence[tuple[Array, Array]]) -> None:
    """End a body by giving each target, which fills a buffer that the body may have read, its new value.

    Small ones are copied. A large one takes the memory in which its value lies.
    """
    steps, homes = body.steps, [body.steps.buffer(target) for target, _ in moves]
    changed = {home: move for home, move in zip(homes, moves, strict=True) if move[1].whole_buffer is not home}
    taken = body.foreign.union(home for home in homes if home not in changed)
    copies, sources = [], dict[Buffer, Buffer]()
    for home, (target, value) in changed.items():
        require(all(map(may_agree, target.shape, value.shape)))
        if _is_small(body, target):
            is_safe = buffers_of([value.element]).isdisjoint(changed.keys() - ([] if target.shape else [home]))
            copies.append((target, value if is_safe else steps.stored(value)))
            continue
        source = value.whole_buffer
        if source is None or not source.is_temporary or source in taken or source.size != home.size:
            steps.assign(spare := empty(target.shape, target.dtype), value)
            source = steps.buffer(spare)
        taken.add(source)
        sources[home] = source
    for target, value in copies:
        steps.assign(target, value)
    holders = {source: source for source in sources.values()}  # the buffer that has each source's memory by now
    for home, source in sources.items():
        if (holder := holders.pop(source)) is not home:
            steps.items.append(Swap(home, holder))
            holders = {each: holder if place is home else place for each, place in holders.items()}
            group = list(dict.fromkeys([home, holder, *home.partners, *holder.partners]))
            for buffer in group:
                buffer.partners = group
