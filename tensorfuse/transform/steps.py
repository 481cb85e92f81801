"""Questions about a loop's step that ``scan``, its derivatives and its rewrites have in common."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from tensorfuse import config
from tensorfuse.graph.op import perform
from tensorfuse.graph.traversal import Rule, as_list, dependents, rebuild, toposort
from tensorfuse.graph.variable import Apply, Constant, SharedVariable, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.composite import Composite
from tensorfuse.ops.control import GradMarker, IfElse, Loop, Mention, OpenLoop
from tensorfuse.ops.index import Shape
from tensorfuse.ops.primitive import Primitive, is_tensor


def unconditional(roots: Iterable[Variable], stop: Container[Variable] = ()) -> set[Apply]:
    """The nodes that run whichever branch each ``ifelse`` takes."""
    found: set[Apply] = set()
    stack = list(roots)
    while stack:
        x = stack.pop()
        if (node := x.owner) is not None and node not in found and x not in stop:
            found.add(node)
            stack.extend(node.inputs[:1] if isinstance(node.op, IfElse) else node.inputs)
    return found


def close_lazily(loop: OpenLoop, outer: Container[Variable]) -> list[Variable]:
    """Close a loop, keeping inside it the invariant work that only a branch of its step needs: that may fail."""
    roots = [*loop.outputs, *loop.checks]
    nodes = toposort(roots, outer)
    inside = dependents(nodes, loop.placeholders)
    if any(isinstance(node.op, IfElse) and node.outputs[0] in inside for node in nodes):
        always = unconditional(roots, outer)
        branches = {node for node in nodes if isinstance(node.op, IfElse) and node.outputs[0] in inside}
        guarded = toposort((x for node in branches for x in node.inputs[1:]), outer)
        # A loop is left where it is, so that it is not run again in every step.
        risky = [x for node in guarded if node not in always and not isinstance(node.op, Loop) for x in node.outputs]
        inside = dependents(nodes, [*loop.placeholders, *risky])
    # An inner loop's gradient finds its truncation on its length, so that stays beside it.
    inner = [node for node in nodes if isinstance(node.op, Loop) and node.outputs[0] in inside]
    return loop.close(inside.union(node.inputs[0] for node in inner if truncation(node) is not None))


def irrecoverable(nodes: Iterable[Apply], carries: Iterable[Variable]) -> set[Variable]:
    """The states that are no tensors, such as a random generator's. What a step makes of one cannot be made again."""
    lost = {x for x in carries if not is_tensor(x)}
    for node in nodes:
        if not lost.isdisjoint(node.inputs):
            lost.update(x for x in node.outputs if not is_tensor(x))
    return lost


def needed(roots: Sequence[Variable], stop: Container[Variable] = ()) -> set[Variable]:
    """The variables that ``roots`` are computed from, leaving out what only other outputs of a node need."""
    found = set(roots)
    for node in reversed(toposort(roots, stop)):
        if outputs := [y.index for y in node.outputs if y in found]:
            found.update(_needed_operands(node, outputs))
    return found


def needed_inside(op: Loop, outputs: Iterable[int]) -> set[Variable]:
    """The variables of the body that these outputs need."""
    body = op.body
    # A carry's last value is its first one after no steps.
    roots = [body.inputs[k] if k < op.n_carry else body.outputs[k] for k in outputs]
    roots += [*body.checks, *body.outputs[len(body.outputs) - op.until :]]
    found = needed(roots)
    while news := [
        y for x, y in zip(body.inputs[: op.n_carry], body.outputs, strict=False) if x in found and y not in found
    ]:
        found |= needed(news)
    return found


def _needed_operands(node: Apply, outputs: Sequence[int]) -> list[Variable]:
    if isinstance(node.op, IfElse):
        return [node.inputs[i] for i in node.op.connected(node, outputs)]
    if not isinstance(node.op, Loop):
        return node.inputs
    inside = needed_inside(node.op, outputs)
    return [
        node.inputs[0],
        *(x for x, inner in zip(node.inputs[1:], node.op.body.inputs, strict=True) if inner in inside),
    ]


def with_copies(
    roots: Sequence[Variable], copies: Mapping[Variable, Variable], rule: Rule | None = None
) -> list[Variable]:
    """``roots`` with some loops' outputs replaced by those of copies, which have the same operands and do more."""
    done: dict[Variable, Variable] = {}
    # Earlier loops go first, since a later copy may read them.
    for old in (y for node in toposort(roots) for y in node.outputs if y in copies):
        new = copies[old]
        while new in copies:
            new = copies[new]
        done[old] = rebuild([new], rule=rule, memo=done)[0]
    return rebuild(roots, rule=rule, memo=done)


def with_results(node: Apply, extra: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
    """The same loop's outputs again, and the stacked values of more of its body's variables."""
    op: Loop = node.op
    outputs, at = op.body.outputs, len(node.outputs)
    wider = replace(op, body=replace(op.body, outputs=[*outputs[:at], *extra, *outputs[at:]]))
    results = wider(*node.inputs, return_list=True)
    results[0].owner.origin = node.origin
    return results[:at], results[at:]


def truncated(n: Variable, steps: Variable) -> Variable:
    """A loop's length, marked so that its gradient goes back through the last ``steps`` steps only."""
    return GradMarker("truncate")(n, steps)


def truncation(node: Apply) -> Variable | None:
    marker = node.inputs[0].owner
    return marker.inputs[1] if marker is not None and marker.op == GradMarker("truncate") else None


def unsteady(nodes: Iterable[Apply], varying: Iterable[Variable], resized: Iterable[Variable] = ()) -> set[Variable]:
    """The variables whose shape may change with the step, if the values of ``varying`` and shapes of ``resized`` do."""
    shapes = set(resized)
    values = shapes.union(varying)
    for node in nodes:
        if values.isdisjoint(node.inputs) or isinstance(node.op, (Dim, Shape)) and node.inputs[0] not in shapes:
            continue
        values.update(node.outputs)
        if not shapes.isdisjoint(node.inputs) or _shaped_by(node, values):
            shapes.update(x for x in node.outputs if not (is_tensor(x) and all(x.broadcastable)))
    return shapes


def _shaped_by(node: Apply, values: set[Variable]) -> bool:
    op = node.op
    if isinstance(op, Loop):
        inner = [x for x, operand in zip(op.body.inputs, node.inputs[1:], strict=True) if operand in values]
        inner += op.body.inputs[: op.n_carry]
        changing = unsteady(op.body.nodes(), inner)
        return op.until or bool(op.resizing) or node.inputs[0] in values or not changing.isdisjoint(op.results)
    if isinstance(op, IfElse):
        return node.inputs[0] in values
    if not isinstance(op, Primitive):
        return True
    if any(node.inputs[i] in values for i in op.sizes(node)):
        return True
    if isinstance(op, Composite) and type(op).shape is Primitive.shape:
        stand_ins = {x: x.type() for x in node.inputs if x in values}
        parts = as_list(op.decompose(*(stand_ins.get(x, x) for x in node.inputs)) or [])
        return not unsteady(toposort(parts, node.inputs), stand_ins.values()).isdisjoint(parts)
    return not op.surface and type(op).shape is Primitive.shape and not getattr(op, "uniform", False)


def known_test_value(x: Variable) -> object:
    """The variable's test value, or None."""
    if isinstance(x, Constant):
        return x.data
    if isinstance(x, SharedVariable):
        return x.get_value()
    value = getattr(x.tag, "test_value", None)
    return None if value is None else x.type.filter(value)


def fill_test_values(outputs: Iterable[Variable | None]) -> None:
    """Give test values to nodes that were built without, where their operands have them."""
    if config.compute_test_value == "off":
        return
    for node in toposort(x for x in outputs if x is not None):
        if not hasattr(node.outputs[0].tag, "test_value"):
            needed = node.inputs[:1] * node.nin if isinstance(node.op, Mention) else node.inputs
            values = [known_test_value(x) for x in needed]
            if all(value is not None for value in values):
                for output, value in zip(node.outputs, perform(node, values), strict=True):
                    output.tag.test_value = value
