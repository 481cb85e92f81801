"""Loops of a known count, as MXNet's ``foreach``. Each op in a step costs some microseconds, however small it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorfuse.backend.mxnet.symbols import Node, Symbol, as_json, ordered
from tensorfuse.backend.mxnet.tracer import MXNetTracer
from tensorfuse.graph.hints import Array
from tensorfuse.graph.variable import Apply

#: What lowerings make of values that no step changes. The plan has moved all other such work out of the loop.
_PREPARING = ("Reshape", "transpose", "broadcast_to", "_zeros", "_arange")


class _Step(MXNetTracer):
    """``fixed`` has those of its inputs that are the same in each step, with the values that they stand for."""

    def __init__(self, outside: MXNetTracer) -> None:
        super().__init__(outside.lowerings, outside.shapes)
        self.outside, self.fixed = outside, dict[Node | None, Symbol]()
        self._prepared: dict[Node | None, Symbol] = {}

    def array(self, data: Array) -> Symbol:
        x = super().array(data)
        self.fixed[x.node] = self.outside.array(data)
        return x

    def apply(self, op: str, inputs: Sequence[Symbol], to: Sequence[int] | None = None, **attributes: object) -> Symbol:
        if op not in _PREPARING or not all(x.node and x.node in self.fixed for x in inputs):
            return super().apply(op, inputs, to, **attributes)
        value = self.outside.apply(op, [self.fixed[x.node] for x in inputs], to, **attributes)
        x = self._prepared.setdefault(value.node, self.input(value.shape, value.dtype))
        self.fixed[x.node] = value
        return x


def loop(t: MXNetTracer, node: Apply, _: Symbol, *operands: Symbol) -> list[Symbol]:
    op, n = node.op, int(node.inputs[0].data)
    step = _Step(t)
    inner = [step.input(t.shapes[x], x.dtype) for x in op.body.inputs]
    outer = {x.node: t.held(y, z.dtype) for x, y, z in zip(inner, operands, op.body.inputs, strict=True) if x.size}
    carries, elements, fixed = op.split(inner)
    step.fixed.update((x.node, outer[x.node]) for x in fixed if x.size)
    outputs = list(map(step.held, step.trace(op.body, inner), (y.dtype for y in op.body.outputs)))
    for x in elements:
        if x.size:
            sequence = t.view(outer[x.node], (n, *x.shape))
            outer[x.node] = t.flip(sequence, 0) if op.reverse else sequence
    outer |= step.fixed
    pairs = [(old, new) for old, new in zip(carries, outputs, strict=False) if old.size]
    results = [y for y in outputs[op.n_carry :] if y.size]
    found = iter(_foreach(t, step, n, outer, elements, pairs, results))
    stacked = [next(found) if y.size else y for y in outputs[op.n_carry :]]
    lasts = [next(found) if x.size else x for x in carries]
    empties = [t.input(t.shapes[y], y.dtype) for y in node.outputs[op.n_carry :]]
    stacked = [(t.flip(y, 0) if op.reverse else y) if y.size else e for y, e in zip(stacked, empties, strict=True)]
    return lasts + stacked


def _foreach(
    t: MXNetTracer,
    step: MXNetTracer,
    n: int,
    outer: dict[Any, Symbol],
    elements: list[Symbol],
    carries: list[tuple[Symbol, Symbol]],
    results: list[Symbol],
) -> list[Symbol]:
    """The stacked results, then the last carries. The op wants a sequence, and a step that reads every carry."""
    read = set(ordered([y.node for y in (*results, *(new for _, new in carries))]))
    new = [y if x.node in read else step.apply("reshape_like", [y, x]) for x, y in carries]
    sequences, spare = [x for x in elements if x.node in read], []
    if not sequences:
        sequences = spare = [step.input((1,), "uint8")]
        outer[spare[0].node] = t.broadcast(t.number(0, "uint8"), (n, 1))
    body, inputs = as_json([*results, *spare, *new])
    groups: list[list[Any]] = [[x.node for x in sequences], [x.node for x, _ in carries]]
    groups.append([x for x in inputs if x not in groups[0] and x not in groups[1]])
    names = ("in_data_locs", "in_state_locs", "remain_locs")
    attributes: dict[str, Any] = {
        name: [inputs.index(x) for x in group] for name, group in zip(names, groups, strict=True)
    }
    stacked = len(results) + len(spare)
    attributes.update(num_args=1 + len(inputs), num_out_data=stacked, num_outputs=stacked + len(new))
    operands = [outer[x] for group in groups for x in group]
    node = Node("_foreach", operands, {name: str(value) for name, value in attributes.items()}, body=body)
    return [t.output(node, i, (n, *y.shape), y.dtype) for i, y in enumerate(results)] + [
        t.output(node, i, y.shape, y.dtype) for i, y in enumerate(new, stacked)
    ]
