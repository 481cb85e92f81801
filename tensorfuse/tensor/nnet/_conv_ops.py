"""Theano's convolution classes. Each holds the options of one convolution, and builds one of its three forms."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

from tensorfuse.graph.hints import Border, KnownShape, ShapeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.conv import Conv, ConvFilterGrad, ConvInputGrad, LikelySize, padded
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import take
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.shape import Flip, iota, reshape, zeros
from tensorfuse.tensor.nnet._common import as_sizes, checked, common_dtype, ranked, transposed
from tensorfuse.tensor.nnet._conv_shapes import assert_shape, border_mode_to_pad, known, per_axis
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = [
    "AbstractConv", "AbstractConv2d", "AbstractConv2d_gradInputs", "AbstractConv2d_gradWeights", "AbstractConv3d",
    "AbstractConv3d_gradInputs", "AbstractConv3d_gradWeights", "AbstractConv_gradInputs", "AbstractConv_gradWeights",
    "BaseAbstractConv",
]  # fmt: skip


def _steps(value: TensorLike, rank: int, what: str) -> tuple[int, ...]:
    steps = (1,) * rank if value is None else as_sizes(value, rank, what)
    if not all(isinstance(n, int) and n > 0 for n in steps):
        raise ValueError(f"{what} must be {rank} positive constant integers; got {value!r}.")
    return tuple(n for n in steps if isinstance(n, int))


def _hint(shape: Any, rank: int, what: str) -> tuple[int | None, ...]:
    entries = () if shape is None else tuple(shape)
    if any(n is not None and known(n) is None for n in entries):
        raise ValueError(f"{what} must hold constants, and None for lengths that are not known; got {shape}.")
    return tuple(map(known, entries)) or (None,) * rank


class BaseAbstractConv(TheanoOp):
    """``imshp`` and ``kshp`` are hints: the shapes of the arrays themselves decide the result."""

    spatial_rank: ClassVar[int | None] = None
    stands_for: ClassVar[tuple[str, ...]] = (Conv.name, ConvInputGrad.name, ConvFilterGrad.name)
    __props__ = tuple(
        "convdim border_mode subsample filter_flip imshp kshp filter_dilation num_groups unshared".split()
    )

    def __init__(
        self,
        convdim: int,
        imshp: Any = None,
        kshp: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        if convdim not in (1, 2, 3):
            raise ValueError(f"A convolution has 1, 2 or 3 spatial axes; got convdim={convdim!r}.")
        if num_groups < 1 or num_groups != int(num_groups):
            raise ValueError(f"num_groups must be an integer of at least 1; got {num_groups!r}.")
        pairs = border_mode_to_pad(border_mode, convdim, (1,) * convdim)
        if not isinstance(border_mode, str):
            modes = zip(per_axis(border_mode, convdim), pairs, strict=True)
            border_mode = tuple(m if isinstance(m, str) else a if a == b else (a, b) for m, (a, b) in modes)
        self.convdim, self.num_groups = convdim, int(num_groups)
        self.filter_flip, self.unshared = bool(filter_flip), bool(unshared)
        self.border_mode = "valid" if border_mode == (0,) * convdim else border_mode
        self.subsample = _steps(subsample, convdim, "subsample")
        self.filter_dilation = _steps(filter_dilation, convdim, "filter_dilation")
        self.imshp = _hint(imshp, convdim + 2, "The input shape (imshp)")
        self.kshp = _hint(kshp, self._filter_rank, "The filter shape (kshp)")

    @classmethod
    def matches(cls, op: Any) -> bool:
        return cls.spatial_rank in (None, op.rank)

    @property
    def _filter_rank(self) -> int:
        return 2 + self.convdim * (1 + self.unshared)

    def _images(self, img: TensorLike, check: bool = True) -> Variable:
        img = ranked(img, self.convdim + 2, f"The input of a {self.convdim}-d convolution (batch, channels, ...)")
        return assert_shape(img, self.imshp if check else None, f"The images do not have the shape {self.imshp}")

    def _filters(self, kern: TensorLike, check: bool = True) -> Variable:
        kern = ranked(kern, self._filter_rank, f"The filters of this {self.convdim}-d convolution")
        return assert_shape(kern, self.kshp if check else None, f"The filters do not have the shape {self.kshp}")

    def _top(self, topgrad: TensorLike) -> Variable:
        return ranked(topgrad, self.convdim + 2, f"The output of a {self.convdim}-d convolution (batch, maps, ...)")

    def _flipped(self, kern: Variable) -> Variable:
        return Flip(tuple(range(kern.ndim - self.convdim, kern.ndim)))(kern) if self.filter_flip else kern

    def _pads(self, kernel: Sequence[Size]) -> tuple[tuple[Size, Size], ...]:
        hints = ((None,) * self.convdim + self.kshp)[-self.convdim :]
        spans = [
            ((k if isinstance(k, int) or hint is None else LikelySize(hint)(k)) - 1) * d + 1
            for k, hint, d in zip(kernel, hints, self.filter_dilation, strict=True)
        ]
        return border_mode_to_pad(self.border_mode, self.convdim, spans)

    def _apply(self, kind: Any, a: Variable, b: Variable, kernel: Sequence[Size], sizes: Sequence[Size]) -> Variable:
        operands = [*(n for pair in self._pads(kernel) for n in pair), *sizes]
        return kind(self.subsample, self.filter_dilation, self.num_groups)(a, b, *map(as_size, operands))

    def _locally_connected(self, img: Variable, kern: Variable) -> Variable:
        """With filters (maps, *output, channels, *kernel): one batched product over positions and groups."""
        rank, groups, (batch, channels, *_) = self.convdim, self.num_groups, dims(img)
        maps, out, depth, kernel = dims(kern)[0], dims(kern)[1 : 1 + rank], dims(kern)[1 + rank], dims(kern)[2 + rank :]
        x = padded(img, self._pads(kernel))
        geometry = list(zip(dims(x)[2:], kernel, out, self.subsample, self.filter_dilation, strict=True))
        fits = [E.eq(as_size((n - (k - 1) * d - 1) // s + 1), o) for n, k, o, s, d in geometry]
        x = checked(x, ValueError, "Unshared filters need one entry for each output position", *fits)
        x = checked(
            x, ValueError, "The images' channels do not fit the filters", E.eq(as_size(channels), depth * groups)
        )
        for i, (_, k, o, s, d) in enumerate(geometry):
            x = take(x, dimshuffle(iota(o) * s, (0, "x")) + iota(k) * d, 2 + 2 * i)
        x = dimshuffle(x, [*range(2, x.ndim, 2), 1, *range(3, x.ndim, 2), 0])
        w = dimshuffle(self._flipped(kern), [*range(1, 1 + rank), 0, *range(1 + rank, kern.ndim)])
        count, inner = prod(out) * groups, depth * prod(kernel)
        y = MatMul()(reshape(w, [count, maps // groups, inner]), reshape(x, [count, inner, batch]))
        y = dimshuffle(reshape(y, [*out, maps, batch]), [rank + 1, rank, *range(rank)])
        return with_pattern(y, (img.broadcastable[0], kern.broadcastable[0], *[False] * rank))

    def flops(self, inp: Any, outp: Any) -> Any:
        """The multiplications and additions, for the shapes of the images and filters, and of the output."""
        return 2 * prod(inp[1][-self.convdim - 1 :]) * prod(outp[0])


class AbstractConv(BaseAbstractConv):
    stands_for = (Conv.name,)

    def build(self, img: TensorLike, kern: TensorLike) -> Variable:
        img, kern = common_dtype(self._images(img), self._filters(kern))
        if self.unshared:
            return self._locally_connected(img, kern)
        return self._apply(Conv, img, self._flipped(kern), dims(kern)[2:], ())


class AbstractConv_gradInputs(BaseAbstractConv):
    stands_for = (ConvInputGrad.name,)

    def build(self, kern: TensorLike, topgrad: TensorLike, shape: ShapeLike, add_assert_shape: bool = True) -> Variable:
        """The transposed convolution, to images of the spatial ``shape``."""
        kern, top = common_dtype(self._filters(kern, add_assert_shape), self._top(topgrad))
        sizes = as_sizes(shape, self.convdim, "The spatial shape of the result")
        if self.unshared:
            img = zeros([dims(top)[0], dims(kern)[-self.convdim - 1] * self.num_groups, *sizes], top.dtype)
            img = with_pattern(img, img.broadcastable[:2] + (False,) * self.convdim)
            return transposed(lambda x: self._locally_connected(x, kern), img, top)
        return self._apply(ConvInputGrad, top, self._flipped(kern), dims(kern)[2:], sizes)


class AbstractConv_gradWeights(BaseAbstractConv):
    stands_for = (ConvFilterGrad.name,)

    def build(self, img: TensorLike, topgrad: TensorLike, shape: ShapeLike, add_assert_shape: bool = True) -> Variable:
        """The gradient for filters of the spatial ``shape``."""
        img, top = common_dtype(self._images(img, add_assert_shape), self._top(topgrad))
        sizes = as_sizes(shape, self.convdim, "The spatial shape of the filters")
        if self.unshared:
            depth = dims(img)[1] // self.num_groups
            kern = zeros([*dims(top)[1:], depth, *sizes], top.dtype)
            loose = (False,) * self.convdim
            kern = with_pattern(kern, (top.broadcastable[1], *loose, img.broadcastable[1], *loose))
            return transposed(lambda w: self._locally_connected(img, w), kern, top)
        return self._flipped(self._apply(ConvFilterGrad, img, top, sizes, sizes))


class _TwoAxes(BaseAbstractConv):
    def __init__(
        self,
        imshp: KnownShape = None,
        kshp: KnownShape = None,
        border_mode: Border = "valid",
        subsample: ShapeLike = (1, 1),
        filter_flip: bool = True,
        filter_dilation: ShapeLike = (1, 1),
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        super().__init__(2, imshp, kshp, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)


class _ThreeAxes(BaseAbstractConv):
    def __init__(
        self,
        imshp: KnownShape = None,
        kshp: KnownShape = None,
        border_mode: Border = "valid",
        subsample: ShapeLike = (1, 1, 1),
        filter_flip: bool = True,
        filter_dilation: ShapeLike = (1, 1, 1),
        num_groups: int = 1,
    ) -> None:
        super().__init__(3, imshp, kshp, border_mode, subsample, filter_flip, filter_dilation, num_groups)


class AbstractConv2d(_TwoAxes, AbstractConv):
    """Call it with the images and the filters."""

    stands_for, spatial_rank = (Conv.name,), 2


class AbstractConv2d_gradInputs(_TwoAxes, AbstractConv_gradInputs):
    """Call it with the filters, the output's gradient, and the images' rows and columns."""

    stands_for, spatial_rank = (ConvInputGrad.name,), 2


class AbstractConv2d_gradWeights(_TwoAxes, AbstractConv_gradWeights):
    """Call it with the images, the output's gradient, and the filters' rows and columns."""

    stands_for, spatial_rank = (ConvFilterGrad.name,), 2


class AbstractConv3d(_ThreeAxes, AbstractConv):
    """Call it with the images and the filters."""

    stands_for, spatial_rank = (Conv.name,), 3


class AbstractConv3d_gradInputs(_ThreeAxes, AbstractConv_gradInputs):
    """Call it with the filters, the output's gradient, and the images' three spatial lengths."""

    stands_for, spatial_rank = (ConvInputGrad.name,), 3


class AbstractConv3d_gradWeights(_ThreeAxes, AbstractConv_gradWeights):
    """Call it with the images, the output's gradient, and the filters' three spatial lengths."""

    stands_for, spatial_rank = (ConvFilterGrad.name,), 3
