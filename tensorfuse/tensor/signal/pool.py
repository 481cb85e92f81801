"""Pooling over the last axes of a tensor."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import ShapeLike, TensorLike
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import cast
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import as_sizes, transposed
from tensorfuse.tensor.signal._windows import Windows, pooled_length
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = [
    "AveragePoolGrad", "DownsampleFactorMaxGradGrad", "MaxPoolGrad", "MaxPoolRop", "Pool", "PoolGrad",
    "max_pool_2d_same_size", "pool_2d", "pool_3d",
]  # fmt: skip

_MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")


def _renamed(
    ws: ShapeLike, stride: ShapeLike, pad: Any, ds: ShapeLike, st: ShapeLike, padding: ShapeLike
) -> tuple[Any, Any, Any]:
    """The window, stride and padding, each given by its name or by its older one."""
    if isinstance(pad, (tuple, list)) and all(isinstance(n, int) and n == 0 for n in pad):
        pad = None
    pairs = {"ws or ds": (ws, ds), "stride or st": (stride, st), "pad or padding": (pad, padding)}
    for names, (new, old) in pairs.items():
        if new is not None and old is not None:
            raise ValueError(f"Give {names}, not both: the second is the older name of the first.")
    ws, stride, pad = (old if new is None else new for new, old in pairs.values())
    if ws is None:
        raise ValueError("Give the size of the pooling window, such as ws=(2, 2).")
    return ws, stride, pad


class _Pooling(TheanoOp):
    __props__ = ("ignore_border", "mode", "ndim")

    def __init__(
        self, ignore_border: bool = False, mode: str = "max", ndim: int = 2, openmp: bool | None = None
    ) -> None:
        self.ignore_border, self.ndim = ignore_border, ndim
        self.mode = "max" if mode == "max_deterministic" else mode
        if self.mode not in _MODES:
            raise ValueError(f"The pooling mode must be one of {', '.join(_MODES)}; got {mode!r}.")

    def _windows(self, x: TensorLike, ws: ShapeLike, stride: ShapeLike, pad: ShapeLike) -> Windows:
        return Windows(x, self.ndim, bool(self.ignore_border), ws, stride, pad)

    @staticmethod
    def out_shape(
        imgshape: Any,
        ws: Any = None,
        ignore_border: bool = False,
        stride: Any = None,
        pad: Any = None,
        ndim: int | None = 2,
        ds: Any = None,
        st: Any = None,
        padding: Any = None,
    ) -> list[Any]:
        """The shape after pooling. Lengths may be ints, scalar variables or None."""
        ws, stride, pad = _renamed(ws, stride, pad, ds, st, padding)
        rank, shape = 2 if ndim is None else ndim, [int(n.data) if isinstance(n, Constant) else n for n in imgshape]
        if len(shape) < rank:
            raise TypeError(f"imgshape must have at least {rank} lengths; got {imgshape}.")
        options = {"ws": ws, "stride": ws if stride is None else stride, "pad": (0,) * rank if pad is None else pad}
        axes = zip(shape[-rank:], *(as_sizes(value, rank, name) for name, value in options.items()), strict=True)
        return shape[:-rank] + [
            None if n is None else pooled_length(n + 2 * p, k, s, ignore_border) for n, k, s, p in axes
        ]


class Pool(_Pooling):
    """Pool over the last ``ndim`` axes. Call it with the tensor, the window, and optionally stride and padding."""

    stands_for = ("max_pool", "sum_pool")

    def _operands(self, *inputs: Any) -> Any:
        x, ws, stride, pad = (*inputs, None, None)[:4]
        return x, ws, ws if stride is None else stride, (0,) * self.ndim if pad is None else pad

    def build(self, x: Any, ws: Any, stride: Any = None, pad: Any = None) -> Variable:
        windows = self._windows(x, ws, stride, pad)
        return windows.pool(windows.x, self.mode)


class PoolGrad(_Pooling):
    """The base of the gradient classes."""


class MaxPoolGrad(PoolGrad):
    stands_for = ("max_pool_grad",)

    def __init__(self, ignore_border: bool, ndim: int = 2, openmp: bool | None = None) -> None:
        super().__init__(ignore_border, "max", ndim)

    def build(self, x: Any, maxout: Any, gz: Any, ws: Any, stride: Any = None, pad: Any = None) -> Variable:
        return self._windows(x, ws, stride, pad).to_maxima(maxout, gz)


class AveragePoolGrad(PoolGrad):
    def __init__(self, ignore_border: bool, mode: str = "average_inc_pad", ndim: int = 2) -> None:
        if mode.startswith("max"):
            raise ValueError("AveragePoolGrad is for sums and averages. Use MaxPoolGrad.")
        super().__init__(ignore_border, mode, ndim)

    def build(self, x: Any, gz: Any, ws: Any, stride: Any = None, pad: Any = None, dummy: Any = None) -> Variable:
        windows = self._windows(x, ws, stride, pad)
        return transposed(lambda v: windows.pool(v, self.mode), windows.x, cast(gz, windows.x.dtype))


class _AtMaxima(_Pooling):
    def __init__(
        self, ignore_border: bool = False, mode: str = "max", ndim: int = 2, openmp: bool | None = None
    ) -> None:
        super().__init__(ignore_border, mode, ndim)
        if self.mode != "max":
            raise ValueError(f"{type(self).__name__} is only for the mode 'max'; got {mode!r}.")


class DownsampleFactorMaxGradGrad(_AtMaxima):
    def build(self, x: Any, maxout: Any, gz: Any, ws: Any, stride: Any = None, pad: Any = None) -> Variable:
        return self._windows(x, ws, stride, pad).from_maxima(maxout, gz)


class MaxPoolRop(_AtMaxima):
    def build(self, x: Any, eval_point: Any, ws: Any, stride: Any = None, pad: Any = None) -> Variable:
        windows = self._windows(x, ws, stride, pad)
        return windows.from_maxima(windows.pool(windows.x, "max"), eval_point)


def _pool(rank: int, x: TensorLike, ignore_border: bool | None, mode: str, options: tuple[Any, Any, Any]) -> Variable:
    x = as_tensor(x)
    if x.ndim < rank:
        raise NotImplementedError(f"pool_{rank}d needs a tensor with at least {rank} axes; {x} has {x.ndim}.")
    return Pool(bool(ignore_border), mode, rank)(x, *options)


@scoped
def pool_2d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """Reduce each window of size ``ws`` in the last two axes.

    ``mode`` is "max", "sum", "average_inc_pad" or "average_exc_pad". ``stride`` is ``ws`` by default. Partial windows
    at the end are kept unless ``ignore_border`` is true, which ``pad`` needs. Every tied maximum gets the whole
    gradient. ``ds``, ``st`` and ``padding`` are the older names of ``ws``, ``stride`` and ``pad``.
    """
    return _pool(2, input, ignore_border, mode, _renamed(ws, stride, pad, ds, st, padding))


@scoped
def pool_3d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """Like ``pool_2d``, in the last three axes."""
    return _pool(3, input, ignore_border, mode, _renamed(ws, stride, pad, ds, st, padding))


@scoped
def max_pool_2d_same_size(input: TensorLike, patch_size: Any) -> Variable:
    """Keep the maximum of each whole patch where it is, and set all else to zero."""
    top = Pool(True)(input, patch_size)
    return MaxPoolGrad(True)(input, top, top, patch_size)
