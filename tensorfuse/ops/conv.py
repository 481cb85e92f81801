"""Convolution: three bilinear primitives that are each other's derivatives.

With 1, 2 or 3 spatial axes, channels first, and one dtype for both arrays::

    x  (batch, channels, *n)     w  (maps, channels / groups, *k)     y  (batch, maps, *o)

    y[b, f, i] = sum over c, j of  padded_x[b, group(f) * channels / groups + c, i * stride + j * dilation] * w[f, c, j]
    o = (n + low + high - ((k - 1) * dilation + 1)) // stride + 1,  at least 1

This is cross-correlation: nothing is flipped. After its two arrays each primitive takes the zero padding as size
operands (low, high, low, high, ...); the two gradient forms then take the spatial sizes of their result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops import conv_numpy
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.index import Gather, Slice, SliceUpdate, concat, slice_axis
from tensorfuse.ops.matmul import MatMul, rows
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, Shapes, Size
from tensorfuse.ops.shape import Flip, broadcast, by_merging, for_each, iota, reshape, zeros
from tensorfuse.ops.traits import Trait

_FEW_GROUPS = 4  # more than this are one batched product, so that the graph does not grow with them


@dataclass(frozen=True)
class _Convolution(Primitive):
    traits = Trait.SLIDES
    bilinear = True
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.stride)

    def split(self, operands: Sequence[Any]) -> tuple[list[tuple[Any, Any]], list[Any]]:
        """The operands after the two arrays, as a (low, high) pair for each axis, and the result's spatial sizes."""
        end = 2 * self.rank
        return list(zip(operands[:end:2], operands[1:end:2], strict=True)), list(operands[end:])

    def spans(self, kernel: Sequence[Size]) -> list[Size]:
        """The lengths that the dilated filters cover."""
        return [k if d == 1 else (k - 1) * d + 1 for k, d in zip(kernel, self.dilation, strict=True)]

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(2, len(node.inputs))

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        """With the same filters the cases are more images; else each is a group of channels."""
        by_filters = isinstance(self, ConvFilterGrad)
        if any(mapped[2:]) or not (by_filters or mapped[1]):
            return by_merging(1)(self, node, operands, mapped, n)
        a, b = (for_each(x, m, n) for x, m in zip(operands[:2], mapped, strict=False))
        a, b = (
            reshape(dimshuffle(x, (1, 0, *range(2, x.ndim))), (dims(x)[1], n * dims(x)[2], *dims(x)[3:]))
            if images
            else rows(x)
            for x, images in ((a, True), (b, by_filters))
        )
        if not isinstance(n, Constant) or n.data < 1:
            return None
        y = replace(self, groups=self.groups * int(n.data))(a, b, *operands[2:])
        if by_filters:
            return reshape(y, (n, dims(y)[0] // n, *dims(y)[1:]))
        return dimshuffle(reshape(y, (dims(y)[0], n, dims(y)[1] // n, *dims(y)[2:])), (1, 0, *range(2, y.ndim + 1)))

    def _type(self, a: Variable, b: Variable, leading: tuple[bool, bool]) -> Any:
        for x in (a, b):
            if x.ndim != self.rank + 2:
                raise TypeError(f"A {self.rank}-d convolution takes tensors of {self.rank + 2} axes; {x} has {x.ndim}.")
        if a.dtype != b.dtype:
            raise TypeError(f"A convolution takes one dtype; {a} is {a.dtype} and {b} is {b.dtype}. Cast one of them.")
        return tensor_type(a.dtype, leading + (False,) * self.rank)

    def _outputs(self, s: Shapes, image: Dims, kernel: Dims, operands: Sequence[Variable]) -> Dims:
        result = []
        for i, (span, (low, high)) in enumerate(zip(self.spans(kernel), self.split(operands)[0], strict=True)):
            room = image[i] + s.value(low) + s.value(high) - span
            s.require(kernel[i] > 0, f"The filters are empty along axis {i + 2}")
            s.require(room >= 0, f"Along axis {i + 2} the filters are larger than the padded image. {_TOO_LARGE}")
            result.append(room // self.stride[i] + 1)
        return tuple(result)

    def _match(self, s: Shapes, expected: Dims, given: Dims) -> None:
        for axis, (a, b) in enumerate(zip(expected, given, strict=True), 2):
            s.same(a, b, f"Along axis {axis}, the output length that these shapes imply and that of the given output")

    def _divides(self, s: Shapes, n: Size, what: str) -> None:
        if self.groups > 1:
            s.same(n % self.groups, 0, f"The {what} are split into {self.groups} groups, so the remainder and 0")

    def _as(self, kind: type[_Convolution]) -> Any:
        return kind(self.stride, self.dilation, self.groups)

    def _valid(self, x: Variable, w: Variable) -> Variable:
        return self._as(Conv)(x, w, *[as_size(0)] * (2 * self.rank))

    def _in_two_axes(self, a: Variable, b: Variable, *operands: Variable) -> Variable:
        """A 1-d form as the 2-d form on images that are one row high."""
        op = replace(self, stride=(1, *self.stride), dilation=(1, *self.dilation))
        a, b = (dimshuffle(x, (0, 1, "x", 2)) for x in (a, b))
        sizes = [as_size(1), *operands[2:]] if operands[2:] else []
        y = op(a, b, as_size(0), as_size(0), *operands[:2], *sizes)
        return reshape(y, [*dims(y)[:2], dims(y)[3]])


_TOO_LARGE = "Use smaller filters, or border_mode='half' or 'full'"


@dataclass(frozen=True)
class Conv(_Convolution):
    """y, from the operands x, w and the padding."""

    name = "conv"

    def types(self, x: Variable, w: Variable, *pads: Variable) -> Type:
        return self._type(x, w, (x.broadcastable[0], w.broadcastable[0]) if x.ndim and w.ndim else (False, False))

    def shape(self, s: Shapes, x: Variable, w: Variable, *pads: Variable) -> Dims:
        image, filters = s.of(x), s.of(w)
        groups = f" times {self.groups} groups" if self.groups > 1 else ""
        s.same(image[1], filters[1] * self.groups, f"The channels (axis 1) of the images and of the filters{groups}")
        self._divides(s, filters[0], "filters")
        return image[0], filters[0], *self._outputs(s, image[2:], filters[2:], pads)

    def compute(self, x: Array, w: Array, *pads: Any) -> Array:
        return conv_numpy.forward(self, x, w, self.split([int(n) for n in pads])[0])

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, w, *pads = node.inputs
        return (
            self._as(ConvInputGrad)(g, w, *pads, *spatial(x)),
            self._as(ConvFilterGrad)(x, g, *pads, *spatial(w)),
        )

    def decompose(self, x: Variable, w: Variable, *pads: Variable) -> Rewritten:
        if self.rank == 1:
            return self._in_two_axes(x, w, *pads)
        if (wider := padded(x, self.split(pads)[0])) is not x:
            return self._valid(wider, w)
        if 1 < self.groups <= _FEW_GROUPS:
            single, c, f = replace(self, groups=1), dims(w)[1], dims(w)[0] // self.groups
            parts = [(slice_axis(x, 1, i * c, c), slice_axis(w, 0, i * f, f)) for i in range(self.groups)]
            return concat([single(*part, *pads) for part in parts], 1)
        return self._by_windows(x, w)

    def _by_windows(self, x: Variable, w: Variable) -> Variable:
        """One gather and one product. With the batch last, the gather copies whole rows."""
        (batch, channels, *image), (maps, depth, *kernel) = dims(x), dims(w)
        out = [(n - span) // s + 1 for n, span, s in zip(image, self.spans(kernel), self.stride, strict=True)]
        rank = 1 + 2 * self.rank
        index = along(iota(channels), 0, rank)
        for i, n in enumerate(image):
            index = index * n + along(iota(kernel[i]) * self.dilation[i], 1 + i, rank)
            index = index + along(iota(out[i]) * self.stride[i], 1 + self.rank + i, rank)
        rows = reshape(dimshuffle(x, [*range(1, x.ndim), 0]), [channels * prod(image), batch])
        windows = Gather()(rows, reshape(index, [channels * prod(kernel) * prod(out)]))
        stack, inner = [self.groups] if self.groups > 1 else [], depth * prod(kernel)
        y = MatMul()(
            reshape(w, [*stack, maps // self.groups, inner]), reshape(windows, [*stack, inner, prod(out) * batch])
        )
        return dimshuffle(reshape(y, [maps, *out, batch]), [x.ndim - 1, *range(x.ndim - 1)])


@dataclass(frozen=True)
class ConvInputGrad(_Convolution):
    """The transposed convolution. An array like x, from the operands y, w, the padding and x's spatial sizes."""

    name = "conv_input_grad"

    def types(self, y: Variable, w: Variable, *operands: Variable) -> Type:
        return self._type(y, w, (y.broadcastable[:1] == (True,), self.groups == 1 and w.broadcastable[1:2] == (True,)))

    def shape(self, s: Shapes, y: Variable, w: Variable, *operands: Variable) -> Dims:
        top, filters, image = s.of(y), s.of(w), tuple(map(s.value, self.split(operands)[1]))
        s.same(top[1], filters[0], "The channels (axis 1) of the convolution's output and the number of filters")
        self._divides(s, filters[0], "filters")
        self._match(s, self._outputs(s, image, filters[2:], operands), top[2:])
        return top[0], filters[1] * self.groups, *image

    def compute(self, y: Array, w: Array, *operands: Any) -> Array:
        return conv_numpy.input_grad(self, y, w, *self.split([int(n) for n in operands]))

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        y, w, *pads = node.inputs[: 2 + 2 * self.rank]
        return self._as(Conv)(g, w, *pads), self._as(ConvFilterGrad)(g, y, *pads, *spatial(w))

    def decompose(self, y: Variable, w: Variable, *operands: Variable) -> Rewritten:
        """Spread y out by the stride, surround it with zeros, and convolve it with the mirrored filters."""
        if self.rank == 1:
            return self._in_two_axes(y, w, *operands)
        pads, image = self.split(operands)
        maps, depth, *kernel = dims(w)
        margins = [span - 1 for span in self.spans(kernel)]
        whole = [n + low + high + margin for n, (low, high), margin in zip(image, pads, margins, strict=True)]
        spread = placed(zeros([*dims(y)[:2], *whole], y.dtype), y, margins, self.stride)
        spread = cropped(spread, [low for low, _ in pads], [n + m for n, m in zip(image, margins, strict=True)])
        if self.groups == 1:
            w = _swapped(w)
        else:
            w = reshape(w, [self.groups, maps // self.groups, depth, *kernel])
            w = reshape(dimshuffle(w, [0, 2, 1, *range(3, w.ndim)]), [self.groups * depth, dims(w)[1], *kernel])
        return replace(self, stride=(1,) * self.rank)._valid(spread, Flip(tuple(range(2, w.ndim)))(w))


@dataclass(frozen=True)
class ConvFilterGrad(_Convolution):
    """An array like w, from the operands x, y, the padding and w's spatial sizes."""

    name = "conv_filter_grad"

    def types(self, x: Variable, y: Variable, *operands: Variable) -> Type:
        return self._type(x, y, (y.broadcastable[1:2] == (True,), x.broadcastable[1:2] == (True,)))

    def shape(self, s: Shapes, x: Variable, y: Variable, *operands: Variable) -> Dims:
        image, top, kernel = s.of(x), s.of(y), tuple(map(s.value, self.split(operands)[1]))
        s.same(image[0], top[0], "The batch sizes of the images and of the convolution's output")
        self._divides(s, image[1], "channels")
        self._divides(s, top[1], "filters")
        self._match(s, self._outputs(s, image[2:], kernel, operands), top[2:])
        return top[1], image[1] // self.groups, *kernel

    def compute(self, x: Array, y: Array, *operands: Any) -> Array:
        return conv_numpy.filter_grad(self, x, y, *self.split([int(n) for n in operands]))

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, y, *pads = node.inputs[: 2 + 2 * self.rank]
        return self._as(ConvInputGrad)(y, g, *pads, *spatial(x)), self._as(Conv)(x, g, *pads)

    def decompose(self, x: Variable, y: Variable, *operands: Variable) -> Rewritten:
        """Convolve x with y, with batch and channels, and stride and dilation, in each other's places."""
        if self.rank == 1:
            return self._in_two_axes(x, y, *operands)
        pads, kernel = self.split(operands)
        if (wider := padded(x, pads)) is not x:
            return self(wider, y, *[as_size(0)] * (2 * self.rank), *kernel)
        used = [span + (o - 1) * s for span, o, s in zip(self.spans(kernel), dims(y)[2:], self.stride, strict=True)]
        x = cropped(x, [0] * self.rank, used)
        if self.groups == 1:
            x = _swapped(x)
        else:
            batch, depth = dims(x)[0], dims(x)[1] // self.groups
            x = reshape(x, [batch, self.groups, depth, *used])
            x = reshape(dimshuffle(x, [2, 1, 0, *range(3, x.ndim)]), [depth, self.groups * batch, *used])
        return _swapped(replace(self, stride=self.dilation, dilation=self.stride)._valid(x, _swapped(y)))


@dataclass(frozen=True)
class LikelySize(Primitive):
    """A size that the user has said will be ``expected``. The plan counts on that, until a call proves it wrong."""

    name = "likely_size"
    surface = True
    expected: int

    def types(self, n: Variable) -> Type:
        return n.type

    def compute(self, n: Any) -> Array:
        return n

    def speculate(self, s: Shapes, n: Variable) -> Rewritten:
        s.same(s.value(n), self.expected, "A length and the one given for it")
        return as_size(self.expected)

    def decompose(self, n: Variable) -> Rewritten:
        return n


def _swapped(x: Variable) -> Variable:
    return dimshuffle(x, [1, 0, *range(2, x.ndim)])


def spatial(x: Variable) -> list[Variable]:
    """The lengths of the axes after batch and channels, as size operands."""
    return [as_size(n) for n in dims(x)[2:]]


def along(vector: Variable, axis: int, rank: int) -> Variable:
    """A vector as a tensor that varies along one axis and broadcasts along the others."""
    return dimshuffle(vector, [0 if i == axis else "x" for i in range(rank)])


def is_unpadded(pads: Sequence[tuple[Size, Size]]) -> bool:
    return all(isinstance(size := as_size(n), Constant) and size.data == 0 for pair in pads for n in pair)


def padded(x: Variable, pads: Sequence[tuple[Size, Size]], fill: Any = 0) -> Variable:
    """``x`` with ``fill`` around its last axes; ``x`` itself if the padding is known to be none."""
    if is_unpadded(pads):
        return x
    sizes = dims(x)
    wider = [n + low + high for n, (low, high) in zip(sizes[-len(pads) :], pads, strict=True)]
    canvas = broadcast(constant(fill, x.dtype), [*sizes[: -len(pads)], *wider])
    return placed(canvas, x, [low for low, _ in pads])


def placed(canvas: Variable, x: Variable, starts: Sequence[Size], steps: Sequence[int] | None = None) -> Variable:
    """``canvas`` with ``x`` written at ``starts`` of the last axes."""
    axes = tuple(range(x.ndim - len(starts), x.ndim))
    bounds = [as_size(n) for axis, start in zip(axes, starts, strict=True) for n in (start, dims(x)[axis])]
    return SliceUpdate(axes, tuple(steps or (1,) * len(axes)), "set")(canvas, x, *bounds)


def cropped(x: Variable, starts: Sequence[Size], lengths: Sequence[Size]) -> Variable:
    """A box, known to be in range, of the last axes of ``x``."""
    bounds = [as_size(n) for pair in zip(starts, lengths, strict=True) for n in pair]
    return Slice(tuple(range(x.ndim - len(starts), x.ndim)), (1,) * len(starts))(x, *bounds)
