"""Patches of images as the rows of a matrix, and back."""

from __future__ import annotations

from math import prod
from typing import Any

from tensorfuse import config
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import upcast
from tensorfuse.ops.conv import cropped, padded
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import take
from tensorfuse.ops.pool import window_count, window_positions
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.shape import reshape
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import as_sizes, checked, ranked
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = ["Images2Neibs", "images2neibs", "neibs2images"]

_MODES = ("valid", "ignore_borders", "half", "full", "wrap_centered")


class Images2Neibs(TheanoOp):
    __props__ = ("mode",)

    def __init__(self, mode: str = "valid") -> None:
        if mode not in _MODES:
            raise NotImplementedError(f"The mode must be one of {', '.join(_MODES)}; got {mode!r}.")
        self.mode = mode

    def build(self, ten4: Any, neib_shape: Any, neib_step: Any = None) -> Variable:
        x, window = ranked(ten4, 4, "The images"), as_sizes(neib_shape, 2, "neib_shape")
        step = window if neib_step is None else as_sizes(neib_step, 2, "neib_step")
        window, step = _positive(window, "neib_shape"), _positive(step, "neib_step")
        x, counts = self._prepared(x, window, step)
        if self.mode != "wrap_centered" and window == step:
            x = cropped(x, (0, 0), [n * k for n, k in zip(counts, window, strict=True)])
            x = reshape(x, [*dims(x)[:2], counts[0], window[0], counts[1], window[1]])
        else:
            for i in (1, 0):
                positions = window_positions(counts[i], window[i], step[i])
                if self.mode == "wrap_centered":
                    positions = (positions - window[i] // 2) % E.maximum(as_size(dims(x)[2 + i]), 1)
                x = take(x, positions, 2 + i)
        patches = reshape(dimshuffle(x, (0, 1, 2, 4, 3, 5)), [prod([*dims(x)[:2], *counts]), prod(window)])
        return with_pattern(patches, (False, False))

    def _prepared(self, x: Variable, window: Any, step: Any) -> tuple[Variable, list[Size]]:
        """The checked and padded images, and the number of patches along each axis."""
        mode, sizes = self.mode, [as_size(n) for n in dims(x)[2:]]
        pads = [k // 2 if mode == "half" else k - 1 if mode == "full" else 0 for k in window]
        axes = list(zip(sizes, window, step, pads, strict=True))
        if mode != "ignore_borders":
            x = checked(x, TypeError, "The patches are larger than the images", *(n >= k for n, k, _, _ in axes))
        if mode == "wrap_centered":
            x = checked(x, TypeError, "wrap_centered needs an odd neib_shape", *(k % 2 > 0 for k in window))
            return x, [(n + s - 1) // s for n, _, s, _ in axes]
        if mode != "ignore_borders":
            message = f"In mode {mode!r} the patches must end at the edge of the images. Use mode='ignore_borders'"
            x = checked(x, TypeError, message, *((n + 2 * p - k) % s < 1 for n, k, s, p in axes))
        return padded(x, [(p, p) for p in pads]), [window_count(n + 2 * p, k, s) for n, k, s, p in axes]


def _positive(sizes: tuple[Size, ...], what: str) -> tuple[Size, ...]:
    return tuple(checked(n, ValueError, f"{what} must be positive", n > 0) for n in sizes)


@scoped
def images2neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> Variable:
    """One flattened patch in each row, ordered by image, channel, row and column.

    ``mode`` says what happens at the edges: "valid" patches must fit exactly, "ignore_borders" drops what is left
    over, "half" and "full" pad with zeros as ``conv2d`` does, and "wrap_centered" wraps around.
    """
    return Images2Neibs(mode)(ten4, neib_shape, neib_step)


@scoped
def neibs2images(neibs: Any, neib_shape: Any, original_shape: Any, mode: str = "valid") -> Variable:
    """Undo ``images2neibs`` for patches that do not overlap. Borders that it ignored come back as zeros."""
    if mode not in ("valid", "ignore_borders"):
        raise NotImplementedError(f"neibs2images takes the mode 'valid' or 'ignore_borders'; got {mode!r}.")
    neibs, window = ranked(neibs, 2, "The patches"), _positive(as_sizes(neib_shape, 2, "neib_shape"), "neib_shape")
    batch, channels, *sizes = as_sizes(original_shape, 4, "original_shape")
    counts = [n // k for n, k in zip(sizes, window, strict=True)]
    tiles = dimshuffle(reshape(neibs, [batch, channels, *counts, *window]), (0, 1, 2, 4, 3, 5))
    if mode == "valid":
        return reshape(tiles, [batch, channels, *sizes])
    x = reshape(tiles, [batch, channels, *(n * k for n, k in zip(counts, window, strict=True))])
    x = cast(x, upcast(x.dtype, config.floatX))
    return with_pattern(padded(x, [(0, n % k) for n, k in zip(sizes, window, strict=True)]), (False,) * 4)
