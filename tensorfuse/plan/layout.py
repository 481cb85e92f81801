"""Channels last. Each convolution and pooling gets its images that way, and the transpositions around it sink through
whatever works in any order of the axes, until they cancel or something needs them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np

from tensorfuse.graph.traversal import Graph, Node, rebuild
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim, DimShuffle, Rebroadcast, dimshuffle, with_pattern
from tensorfuse.ops.control import map_bodies
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.index import Concat, Slice, SliceUpdate
from tensorfuse.ops.primitive import Dims, Primitive, Shapes, has, maker, operands_of
from tensorfuse.ops.reduce import Reduce
from tensorfuse.ops.shape import Flip, broadcast
from tensorfuse.ops.traits import Trait

#: A way to hold a value: axis ``i`` of what is held is the value's axis ``order[i]``.
Order = tuple[int, ...]
LengthT = TypeVar("LengthT")


def _inverse(order: Sequence[int]) -> Order:
    return tuple(map(order.index, sorted(order)))


@dataclass(frozen=True)
class ChannelsLast(Primitive):
    """A convolution or pooling on images (batch, *spatial, channels).

    ``orders`` has the order of each array operand, then that of the result. Only ``mend`` makes these.
    """

    inner: Any  # the primitive that it stands for
    orders: tuple[Order, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    def geometry(self, lengths: Sequence[LengthT]) -> tuple[list[tuple[LengthT, LengthT]], list[LengthT]]:
        """The operands after the arrays as the padding of each spatial axis, and the sizes of a gradient's result."""
        return self.inner.split(lengths)

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(len(self.orders) - 1, len(node.inputs))

    def _channels_first(self, inputs: Sequence[Variable]) -> list[Variable]:
        arrays = [dimshuffle(x, _inverse(order)) for x, order in zip(inputs, self.orders[:-1], strict=False)]
        return [*arrays, *inputs[len(arrays) :]]

    def decompose(self, *inputs: Variable) -> Variable:
        return dimshuffle(self.inner(*self._channels_first(inputs)), self.orders[-1])

    def types(self, *inputs: Variable) -> TensorType:
        return TensorType((result := self.decompose(*inputs)).dtype, result.broadcastable)

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        def of(x: Variable) -> Dims:
            node = maker(x, DimShuffle)
            return s.of(x) if node is None else node.op.shape(s, *node.inputs)

        seen = SimpleNamespace(of=of, value=s.value, same=s.same, require=s.require)
        result = self.inner.shape(cast(Shapes, seen), *self._channels_first(inputs))
        return tuple(result[axis] for axis in self.orders[-1])

    def compute(self, *values: np.ndarray) -> np.ndarray:
        arrays = [x.transpose(_inverse(order)) for x, order in zip(values, self.orders[:-1], strict=False)]
        return np.transpose(self.inner.compute(*arrays, *values[len(arrays) :]), self.orders[-1])


def with_channels_last(graph: Graph, maps_last: bool) -> Graph:
    """Filters are held as (*spatial, depth, maps) if ``maps_last``, and else as images are."""
    if not any(has(node, Trait.SLIDES) for node in graph.all_nodes()):
        return graph
    return graph.with_roots(rebuild(graph.roots, rule=_Sinking(maps_last).rule))


def _shuffled(x: Variable, pattern: Sequence[int | str]) -> Variable:
    """One dimshuffle, however many have led to ``x``."""
    if (node := maker(x, DimShuffle)) is not None:
        return dimshuffle(node.inputs[0], [node.op.new_order[i] if isinstance(i, int) else i for i in pattern])
    if (filled := operands_of(x, "broadcast")) and not filled[0].ndim and list(pattern) != list(range(x.ndim)):
        moved = broadcast(filled[0], [filled[1 + i] if isinstance(i, int) else 1 for i in pattern])
        return with_pattern(moved, [not isinstance(i, int) or x.broadcastable[i] for i in pattern])
    return dimshuffle(x, pattern)


def _order_of(x: Variable) -> Order:
    """The order in which ``x`` can be had without moving its elements."""
    node = maker(x, DimShuffle)
    if node is None:
        return tuple(range(x.ndim))
    pattern = node.op.new_order
    moved = iter(map(pattern.index, sorted(node.op.kept)))
    return tuple(axis if entry == "x" else next(moved) for axis, entry in enumerate(pattern))


class _Sinking:
    """Each result is a dimshuffle of what is really computed. One that every reader looks through is never made."""

    def __init__(self, maps_last: bool) -> None:
        self.maps_last = maps_last
        self.images: set[Variable] = set()  # held as convolutions want them, which spreads to the nodes around
        self._in_order = cache(_shuffled)

    def held(self, x: Variable, order: Order) -> Variable:
        return self._in_order(x, order) if x.ndim else x

    def is_image(self, x: Variable) -> bool:
        return any(source in self.images and source.ndim == x.ndim for source in operands_of(x, "dimshuffle"))

    def rule(self, node: Node) -> list[Variable] | Variable | None:
        op = node.op
        if op.bodies:
            return map_bodies(node, partial(with_channels_last, maps_last=self.maps_last))
        if has(node, Trait.SLIDES):
            return self._windowed(node)
        if not any(maker(x, DimShuffle) for x in node.inputs):
            return None
        x = node.inputs[0]
        if isinstance(op, DimShuffle):
            return _shuffled(x, op.new_order)
        if isinstance(op, Dim):
            return Dim(_order_of(x).index(op.axis))(self.held(x, _order_of(x)))
        if isinstance(op, Reduce):
            order = _order_of(x)
            result = replace(op, axes=tuple(sorted(map(order.index, op.axes))))(self.held(x, order))
            return dimshuffle(result, _inverse([axis for axis in order if axis not in op.axes]))
        if not isinstance(op, (Elemwise, Concat, Flip, Rebroadcast, Slice, SliceUpdate)):
            return None
        if isinstance(op, SliceUpdate) and x.owner is None:
            return None  # it may be written in place
        order, is_image = self._common_order(node)
        if list(order) == sorted(order):
            return None
        result = self._reordered(node, order)
        if is_image:
            self.images.add(result)
        return dimshuffle(result, _inverse(order))

    def _windowed(self, node: Node) -> Variable:
        rank, count = node.out.ndim, node.op.sizes(node)[0]
        image, filters = (0, *range(2, rank), 1), (*range(2, rank), 1, 0)
        place = {"conv": 1, "conv_input_grad": 1, "conv_filter_grad": 2}.get(node.op.name)
        orders = tuple(filters if i == place and self.maps_last else image for i in range(count + 1))
        result = ChannelsLast(node.op, orders)(*map(self.held, node.inputs, orders[:-1]), *node.inputs[count:])
        if place != count:
            self.images.add(result)
        return dimshuffle(result, _inverse(orders[-1]))

    def _common_order(self, node: Node) -> tuple[Order, bool]:
        """The order in which to combine the arrays, and whether it is that of images. Small arrays have no say."""
        arrays = [x for x in node.inputs if x.ndim]
        most = max((x.broadcastable.count(False) for x in arrays), default=0)
        large = [x for x in arrays if x.broadcastable.count(False) == most]
        if images := list(filter(self.is_image, large)):
            return _order_of(images[0]), True
        orders = set(map(_order_of, large))
        return (orders.pop() if len(orders) == 1 else ()), False

    def _reordered(self, node: Node, order: Order) -> Variable:
        op, operands = node.op, [self.held(x, order) for x in node.inputs]
        if isinstance(op, Concat):
            op = Concat(order.index(op.axis))
        elif isinstance(op, Flip):
            op = Flip(tuple(sorted(map(order.index, op.axes))))
        elif isinstance(op, Rebroadcast):
            op = Rebroadcast(tuple(op.pattern[axis] for axis in order))
        elif isinstance(op, (Slice, SliceUpdate)):
            first = len(operands) - 2 * len(op.axes)
            turns = sorted(range(len(op.axes)), key=[order.index(axis) for axis in op.axes].__getitem__)
            operands[first:] = [operands[first + 2 * i + j] for i in turns for j in (0, 1)]
            op = replace(
                op, axes=tuple(order.index(op.axes[i]) for i in turns), steps=tuple(op.steps[i] for i in turns)
            )
        return with_pattern(op(*operands), [node.out.broadcastable[axis] for axis in order])
