"""``vmap``."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from tensorfuse.graph.traversal import ancestors
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, Shape, new
from tensorfuse.numpy._core.loops import mapped
from tensorfuse.numpy._core.operands import asarray, differ
from tensorfuse.numpy._core.progress import generators
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.trace import trees
from tensorfuse.trace.jitted import always_traced
from tensorfuse.trace.trees import Tree


def vmap(
    fun: Callable[..., Any],
    in_axes: Tree = 0,
    out_axes: Tree = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies ``fun`` to each slice of its arguments, as operations on all the slices at once.

    ``in_axes`` is an axis, or a tuple with one for each argument, nested as that is; None shares the argument among
    the cases. Keyword arguments are mapped along axis 0. ``out_axes`` says where the results have the cases.
    A generator gives each case the numbers that a loop over the cases would. Errors use ``axis_name``.
    """
    what = "vmap" if axis_name is None else f"vmap over {axis_name!r}"

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        axes = trees.spread((_like(in_axes, args), 0), (args, kwargs), "in_axes")
        stacks = {
            i: _stack(x, axis)
            for i, (x, axis) in enumerate(zip(leaves, axes, strict=True))
            if axis is not None and x is not None
        }
        rows = [*stacks.values(), *([] if axis_size is None else [xp.zeros(axis_size, bool)])]
        if not rows:
            raise ValueError(f"{what} needs an argument to map over, or axis_size; every one of in_axes is None.")
        if any(differ(a.shape[0], rows[0].shape[0]) for a in rows):
            raise ValueError(
                f"The axes of {what} must be equally long; got {[a.shape[0] for a in rows]}. "
                "Use None in in_axes for a shared argument."
            )
        found: list[Any] = []
        shared: list[tuple[Variable, Shape]] = []

        def one_case(cases: list[Array]) -> list[Array]:
            given, varying = dict(zip(stacks, cases, strict=False)), {a._value for a in cases}
            own: Any = structure.unflatten(given.get(i, x) for i, x in enumerate(leaves))
            result = fun(*own[0], **own[1])
            varying.update(map(current().scope.entered.__getitem__, generators(current().scope)))
            results, outer = trees.flatten(result)
            wanted = trees.spread(_like(out_axes, result), result, "out_axes")
            found[:] = outer, results, wanted
            arrays = [(asarray(y), axis) for y, axis in zip(results, wanted, strict=True) if trees.is_numeric(y)]
            if not varying.isdisjoint(ancestors([y._value for y, axis in arrays if axis is None])):
                raise ValueError("out_axes is None for a result that differs between the cases. Give it an axis.")
            shared.extend((y._value, y.shape) for y, axis in arrays if axis is None)
            return [y for y, axis in arrays if axis is not None]

        stacked, single = iter(mapped("vmap", one_case, rows)), iter(shared)
        outer, results, wanted = found
        return outer.unflatten(
            y
            if not trees.is_numeric(y)
            else new(*next(single))
            if axis is None
            else xp.moveaxis(next(stacked), 0, axis)
            for y, axis in zip(results, wanted, strict=True)
        )

    return always_traced(call, vmap, fun, in_axes, out_axes, axis_name, axis_size)


def _like(axes: Tree, values: Tree) -> Tree:
    """A list of axes serves for a tuple."""
    return tuple(axes) if isinstance(axes, list) and type(values) is tuple else axes


def _stack(x: Any, axis: int) -> Array:
    if not trees.is_numeric(x) or not -(a := asarray(x)).ndim <= axis < a.ndim:
        got = f"the shape {asarray(x).shape}" if trees.is_numeric(x) else repr(x)
        raise ValueError(f"vmap cannot map over axis {axis} of an argument with {got}. Use None in in_axes for it.")
    return xp.moveaxis(a, axis, 0)
