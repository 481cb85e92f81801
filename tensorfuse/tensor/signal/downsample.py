"""Pooling under the names that it had until Theano 0.8."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import ShapeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.scopes import scoped
from tensorfuse.tensor.signal import pool
from tensorfuse.tensor.signal.pool import max_pool_2d_same_size
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = ["DownsampleFactorMax", "DownsampleFactorMaxGrad", "max_pool_2d", "max_pool_2d_same_size"]


class _Downsampling(TheanoOp):
    __props__ = ("ds", "ignore_border", "st", "padding", "mode")

    def __init__(
        self, ds: Any, ignore_border: bool = False, st: Any = None, padding: Any = (0, 0), mode: str = "max"
    ) -> None:
        self.ds, self.st, self.padding = tuple(ds), tuple(ds if st is None else st), tuple(padding)
        self.ignore_border, self.mode = ignore_border, mode

    @staticmethod
    def out_shape(
        imgshape: Any,
        ds: ShapeLike,
        ignore_border: bool = False,
        st: ShapeLike | None = None,
        padding: ShapeLike = (0, 0),
    ) -> list[Any]:
        """The shape after pooling."""
        return pool.Pool.out_shape(imgshape, ds, ignore_border, st, padding)


class DownsampleFactorMax(_Downsampling):
    def build(self, x: TensorLike) -> Variable:
        return pool.Pool(self.ignore_border, self.mode)(x, self.ds, self.st, self.padding)


class DownsampleFactorMaxGrad(_Downsampling):
    def build(self, x: TensorLike, maxout: Any, gz: Any) -> Variable:
        if self.mode == "max":
            return pool.MaxPoolGrad(self.ignore_border)(x, maxout, gz, self.ds, self.st, self.padding)
        return pool.AveragePoolGrad(self.ignore_border, self.mode)(x, gz, self.ds, self.st, self.padding)


@scoped
def max_pool_2d(
    input: TensorLike,
    ds: ShapeLike,
    ignore_border: bool = False,
    st: ShapeLike | None = None,
    padding: ShapeLike = (0, 0),
    mode: str = "max",
) -> Variable:
    """``pool.pool_2d``, with ``ds`` for the window and ``st`` for the stride."""
    return pool.Pool(ignore_border, mode)(input, ds, st, padding)
