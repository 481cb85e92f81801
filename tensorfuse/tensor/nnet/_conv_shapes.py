"""The arithmetic of convolution shapes. A length is an int, a scalar variable, or None where it is not known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from tensorfuse import config
from tensorfuse.graph.hints import ShapeLike
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.axes import as_size, dims
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E
from tensorfuse.tensor.nnet._common import checked

__all__ = [
    "assert_conv_shape", "assert_shape", "border_mode_to_pad", "check_conv_gradinputs_shape",
    "get_conv_gradinputs_shape", "get_conv_gradinputs_shape_1axis", "get_conv_gradweights_shape",
    "get_conv_gradweights_shape_1axis", "get_conv_output_shape", "get_conv_shape_1axis",
]  # fmt: skip


def _bad_border(mode: str) -> ValueError:
    advice = " For 'same', use 'half' with filters of odd size." if isinstance(mode, str) and mode == "same" else ""
    return ValueError(
        f"Invalid border_mode {mode!r}: expected 'valid', 'half', 'full', an integer that is not negative, or a tuple "
        f"with such an integer, or a (low, high) pair of them, for each spatial axis.{advice}"
    )


def axis_padding(mode: str, span: Any) -> tuple[Any, Any]:
    """The zeros before and after one axis, for filters that cover ``span``."""
    if isinstance(mode, str):
        if mode not in ("valid", "half", "full"):
            raise _bad_border(mode)
        return (0 if mode == "valid" else span // 2 if mode == "half" else span - 1,) * 2
    pair = tuple(mode) if isinstance(mode, (tuple, list)) else (mode, mode)
    if len(pair) != 2 or not all(isinstance(n, Integral) and int(n) >= 0 for n in pair):
        raise _bad_border(mode)
    return int(pair[0]), int(pair[1])


def per_axis(mode: str, rank: int) -> tuple[Any, ...]:
    if not isinstance(mode, (tuple, list)):
        return (mode,) * rank
    if len(mode) != rank:
        raise _bad_border(mode)
    return tuple(mode)


def border_mode_to_pad(mode: Any, convdim: int, kshp: Sequence[Any]) -> tuple[tuple[Any, Any], ...]:
    """A (low, high) pair for each spatial axis. ``kshp`` has the lengths that the dilated filters cover."""
    return tuple(axis_padding(entry, kshp[i]) for i, entry in enumerate(per_axis(mode, convdim)))


def _unknown(*values: Any) -> bool:
    return any(value is None for value in values)


def get_conv_shape_1axis(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1
) -> Any:
    """The output's length along one axis."""
    if _unknown(image_shape, kernel_shape, border_mode, subsample, dilation):
        return None
    span = (kernel_shape - 1) * dilation + 1
    return (image_shape + sum(axis_padding(border_mode, span)) - span) // subsample + 1


def get_conv_gradweights_shape_1axis(
    image_shape: Any, top_shape: Any, border_mode: Any, subsample: ShapeLike, dilation: Any
) -> Any:
    """The filters' length along one axis, or None where several lengths give this output."""
    if _unknown(image_shape, top_shape, border_mode, subsample, dilation) or subsample != 1 or border_mode == "half":
        return None
    if border_mode == "full":
        return (top_shape - image_shape) // dilation + 1
    return (image_shape + sum(axis_padding(border_mode, None)) - top_shape) // dilation + 1


def get_conv_gradinputs_shape_1axis(
    kernel_shape: Any, top_shape: Any, border_mode: Any, subsample: ShapeLike, dilation: Any
) -> Any:
    """The images' length along one axis, or None where several lengths give this output."""
    if _unknown(kernel_shape, top_shape, border_mode, subsample, dilation) or subsample != 1:
        return None
    span = (kernel_shape - 1) * dilation + 1
    return top_shape + span - 1 - sum(axis_padding(border_mode, span))


def _each_axis(rule: Callable[..., Any], a: Any, b: Any, mode: str, subsample: Any, dilation: Any) -> tuple[Any, ...]:
    """``rule`` over the last axes of two shapes."""
    rank = len(subsample)
    modes, dilation = per_axis(mode, rank), (1,) * rank if dilation is None else dilation
    return tuple(rule(a[i - rank], b[i - rank], modes[i], subsample[i], dilation[i]) for i in range(rank))


def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None
) -> tuple[Any, ...]:
    """(batch, maps, *lengths) of a convolution's output."""
    lengths = _each_axis(get_conv_shape_1axis, image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    return image_shape[0], kernel_shape[0], *lengths


def get_conv_gradweights_shape(
    image_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> tuple[Any, ...]:
    """The shape of the filters that make an output of ``top_shape``."""
    rule = get_conv_gradweights_shape_1axis
    lengths = _each_axis(rule, image_shape, top_shape, border_mode, subsample, filter_dilation)
    depth = None if image_shape[1] is None else image_shape[1] // num_groups
    return top_shape[1], *(top_shape[2:] if unshared else ()), depth, *lengths


def get_conv_gradinputs_shape(
    kernel_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
) -> tuple[Any, ...]:
    """The shape of the images that make an output of ``top_shape``."""
    rule = get_conv_gradinputs_shape_1axis
    lengths = _each_axis(rule, kernel_shape, top_shape, border_mode, subsample, filter_dilation)
    depth = kernel_shape[-len(lengths) - 1]
    return top_shape[0], None if depth is None else depth * num_groups, *lengths


def known(n: Any) -> int | None:
    """A length as an int, if it is a constant."""
    n = n.data if isinstance(n, Constant) else n
    return None if n is None or isinstance(n, Variable) else int(n)


def check_conv_gradinputs_shape(
    image_shape: Any,
    kernel_shape: Any,
    output_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> bool:
    """False if the lengths that are known now cannot belong to one convolution."""
    image, kernel, output = ([known(n) for n in shape] for shape in (image_shape, kernel_shape, output_shape))
    dilation = subsample if filter_dilation is None else filter_dilation
    if len({len(image), len(kernel), len(output), len(subsample) + 2, len(dilation) + 2}) > 1:
        return False
    expected = get_conv_output_shape(image, kernel, border_mode, subsample, filter_dilation)
    return all(_unknown(a, b) or a == b for a, b in zip(expected, output, strict=True))


def assert_conv_shape(shape: Any) -> tuple[Any, ...]:
    """``shape``, checked to have no negative length and no empty spatial axis."""
    result = []
    for axis, n in enumerate(shape):
        least, value = int(axis >= 2), known(n)
        message = f"The convolution would produce an invalid shape: axis {axis} would be shorter than {least}"
        if value is None:
            result.append(checked(n, AssertionError, message, n >= least))
        else:
            result.append(checked(n, ValueError, message, value >= least))
    return tuple(result)


def assert_shape(x: Any, expected_shape: Any, msg: str = "Unexpected shape.") -> Any:
    """``x``; with the flag ``conv.assert_shape``, checked against the entries of the shape that are not None."""
    if expected_shape is None or not config.conv.assert_shape:
        return x
    pairs = zip(dims(as_tensor(x)), expected_shape, strict=False)
    return checked(x, AssertionError, msg.rstrip("."), *(E.eq(as_size(a), b) for a, b in pairs if b is not None))
