"""The older 2-d convolution. It always flips its filters."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.errors import NotScalarConstantError
from tensorfuse.graph.hints import KnownShape, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims
from tensorfuse.ops.shape import zeros
from tensorfuse.ops.subtensor import update_subtensor
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import ranked
from tensorfuse.tensor.nnet._conv_ops import AbstractConv2d
from tensorfuse.tensor.nnet._conv_shapes import get_conv_shape_1axis, known
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = ["ConvOp", "conv2d"]


class ConvOp(TheanoOp):
    """The logical shapes spread the images or the filters out with zeros. The other options after ``output_mode``
    tuned Theano's C code, and change no result."""

    __props__ = tuple("imshp kshp dx dy out_mode imshp_logical kshp_logical kshp_logical_top_aligned".split())

    def __init__(
        self,
        imshp: KnownShape = None,
        kshp: KnownShape = None,
        nkern: Any = None,
        bsize: Any = None,
        dx: Any = 1,
        dy: Any = 1,
        output_mode: str = "valid",
        unroll_batch: Any = None,
        unroll_kern: Any = None,
        unroll_patch: Any = None,
        imshp_logical: Any = None,
        kshp_logical: Any = None,
        kshp_logical_top_aligned: bool = True,
        verbose: Any = 0,
        version: Any = -1,
        direction_hint: Any = "forward",
        openmp: bool | None = None,
    ) -> None:
        if output_mode not in ("valid", "full"):
            raise ValueError(
                f"This convolution's border mode is 'valid' or 'full'; got {output_mode!r}. Use nnet.conv2d."
            )
        self.imshp = (None,) * 3 if imshp is None else (1, *imshp) if len(imshp) == 2 else tuple(imshp)
        self.kshp = (None, None) if kshp is None else tuple(kshp)
        self.imshp_logical = self.imshp if imshp_logical is None else tuple(imshp_logical)
        self.kshp_logical = self.kshp if kshp_logical is None else tuple(kshp_logical)
        if [len(shape) for shape in (self.imshp, self.imshp_logical, self.kshp, self.kshp_logical)] != [3, 3, 2, 2]:
            raise ValueError(f"imshp is (channels, rows, columns) and kshp (rows, columns); got {imshp} and {kshp}.")
        self.nkern, self.bsize, self.out_mode = nkern, bsize, output_mode
        self.dx, self.dy = (1 if n is None else int(n) if n == int(n) else n for n in (dx, dy))
        self.kshp_logical_top_aligned = kshp_logical_top_aligned
        self.outshp = self.getOutputShape(self.imshp_logical[1:], self.kshp_logical, (self.dx, self.dy), output_mode)

    @staticmethod
    def getOutputShape(inshp: Any, kshp: Any, stride: Any = (1, 1), mode: str = "valid") -> tuple[Any, ...]:
        return tuple(get_conv_shape_1axis(n, k, mode, s) for n, k, s in zip(inshp, kshp, stride, strict=False))

    def build(self, inputs: Any, kerns: Any) -> Variable:
        images = _spread(ranked(inputs, 4, "The images"), self.imshp[1:], self.imshp_logical[1:], True)
        filters = _spread(ranked(kerns, 4, "The filters"), self.kshp, self.kshp_logical, self.kshp_logical_top_aligned)
        return AbstractConv2d(None, (None, None, *self.kshp_logical), self.out_mode, (self.dx, self.dy))(
            images, filters
        )


def _spread(x: Variable, actual: tuple[Any, ...], logical: tuple[Any, ...], top_aligned: bool) -> Variable:
    if actual == logical:
        return x
    if None in actual + logical:
        raise ValueError(f"A logical shape needs it and the actual shape in full; got {logical} and {actual}.")
    steps = [-(-wide // n) for wide, n in zip(logical, actual, strict=True)]
    starts = [0 if top_aligned else (wide - 1) % step for wide, step in zip(logical, steps, strict=True)]
    if any(len(range(a, wide, step)) != n for a, wide, step, n in zip(starts, logical, steps, actual, strict=True)):
        raise ValueError(f"The shape {actual} cannot be spread evenly over the logical shape {logical}.")
    canvas = zeros([*dims(x)[:2], *logical], x.dtype)
    key = (..., *(slice(start, None, step) for start, step in zip(starts, steps, strict=True)))
    return update_subtensor(canvas[key], x, "set")


def _constants(shape: Any, what: str) -> list[int | None]:
    entries = [None] * 4 if shape is None else list(shape)
    if any(n is not None and known(n) is None for n in entries):
        raise NotScalarConstantError(f"{what} must hold constants, and None for lengths not known; got {shape}.")
    return [known(n) for n in entries]


@scoped
def conv2d(
    input: TensorLike,
    filters: TensorLike,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: str = "valid",
    subsample: Any = (1, 1),
    **kargs: Any,
) -> Variable:
    """Convolve (batch, channels, rows, columns) with (maps, channels, rows, columns). ``kargs`` go to ``ConvOp``."""
    image, kernel = _constants(image_shape, "image_shape"), _constants(filter_shape, "filter_shape")
    if None not in (image[1], kernel[1]) and image[1] != kernel[1]:
        raise AssertionError(f"The images {image_shape} and the filters {filter_shape} must have the same channels.")
    op = ConvOp(image[1:], kernel[2:], kernel[0], image[0], subsample[0], subsample[1], border_mode, **kargs)
    return op(input, filters)
