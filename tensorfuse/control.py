"""Loops and branches on traced values, with JAX's names and arguments.

Under ``jit`` each function given here is traced once, and the engine runs the loop. Anywhere else these are plain
Python. A function may write into the carry or operands that it is given: those are copies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.loops import branch, loop
from tensorfuse.numpy._core.numbers import is_symbolic
from tensorfuse.numpy._core.operands import as_length, asarray, differ, operand
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.ops.control import FOR_EVER
from tensorfuse.trace import trees
from tensorfuse.trace.jitted import always_traced
from tensorfuse.trace.mapping import vmap
from tensorfuse.trace.tracer import traced_once
from tensorfuse.trace.trees import Tree

__all__ = ["cond", "fori_loop", "map", "scan", "switch", "while_loop"]


def _copied(tree: Tree) -> Tree:
    return trees.tree_map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


class _Form:
    """A tree's structure, and its leaves that are no arrays, such as None."""

    def __init__(self, tree: Tree) -> None:
        self._leaves, self._structure = trees.flatten(tree)
        self.arrays = [operand(x) for x in self._leaves if trees.is_numeric(x)]

    def filled(self, arrays: Sequence[Any]) -> Tree:
        rest = iter(arrays)
        return self._structure.unflatten(next(rest) if trees.is_numeric(x) else x for x in self._leaves)

    def arrays_of(self, tree: Tree, what: str) -> list[Array]:
        pairs = list(zip(self._leaves, trees.leaves_like(self._structure, tree, what), strict=True))
        for old, new in pairs:
            if trees.is_numeric(old) != trees.is_numeric(new) or not trees.is_numeric(old) and old != new:
                raise TypeError(f"{what} has {new!r} in place of {old!r}. Only arrays and numbers may change.")
        return [operand(new) for old, new in pairs if trees.is_numeric(old)]


def _length(sequences: Sequence[Any], length: Any) -> Any:
    lengths = [np.shape(x)[0] if np.ndim(x) else None for x in sequences] + (
        [] if length is None else [as_length(length)]
    )
    if not lengths or any(n is None or differ(n, lengths[0]) for n in lengths):
        raise ValueError(f"scan needs arrays in xs that are equally long, or length; got the lengths {lengths}.")
    return lengths[0]


def _pair(result: Any) -> tuple[Tree, Tree]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(f"The function of scan must return (carry, result); got {result!r}. Use None for no result.")
    return result[0], result[1]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Tree, Tree]:
    """``carry, y = f(carry, x)`` for each ``x`` along the first axis of ``xs``: the last carry, and the stacked ``y``.

    ``unroll`` is JAX's hint, and changes nothing.
    """
    if active.get() is None:
        if not (
            n := _length([x for x in trees.flatten(xs)[0] if x is not None], length)
        ):  # only a trace tells the shapes
            return always_traced(lambda init, xs: scan(f, init, xs, length))(init, xs)
        carry, ys = _copied(init), []
        for t in range(n)[:: -1 if reverse else 1]:
            carry, y = _pair(f(carry, trees.tree_map(partial(lambda t, x: x[t], t), xs)))
            ys.append(_copied(y))
        return carry, trees.tree_map(lambda *rows: np.stack(rows[:: -1 if reverse else 1]), *ys)
    carried, sequences, found = _Form(init), _Form(xs), list[_Form]()

    def step(carries: list[Array], elements: list[Array]) -> tuple[list[Array], list[Array], None]:
        carry, y = _pair(traced_once(f, carried.filled(carries), sequences.filled(elements)))
        found[:] = [_Form(y)]
        return carried.arrays_of(carry, "The carry that scan gets back"), found[0].arrays, None

    lasts, stacks = loop(
        "scan", step, carried.arrays, sequences.arrays, _length(sequences.arrays, length), bool(reverse)
    )
    return carried.filled(lasts), found[0].filled(stacks)


def map(f: Callable[[Any], Any], xs: Tree, *, batch_size: int | None = None) -> Tree:
    """``f`` of each slice along the first axis, one after another.

    With ``batch_size``, a trace does so many at once, by ``vmap``; with 0, all of them.
    """
    if batch_size is not None and not (isinstance(batch_size, (int, np.integer)) and batch_size >= 0):
        raise ValueError(f"batch_size must be None or an integer of at least 0; got {batch_size!r}.")
    if batch_size is None or active.get() is None:
        return scan(lambda _, x: (None, f(x) if active.get() is None else traced_once(f, x)), None, xs)[1]
    batched, size = vmap(partial(traced_once, f)), int(batch_size)
    n = int(_length([x for x in trees.flatten(xs)[0] if x is not None], None))
    if not 0 < size < n:
        return batched(xs)
    end = n - n % size
    batches = trees.tree_map(lambda x: asarray(x)[:end].reshape(end // size, size, *x.shape[1:]), xs)
    parts = [trees.tree_map(lambda y: y.reshape(end, *y.shape[2:]), map(batched, batches))]
    if end < n:
        parts.append(batched(trees.tree_map(lambda x: x[end:], xs)))
    return trees.tree_map(lambda *ys: xp.concatenate(ys), *parts)


def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Tree, *, unroll: int | bool | None = None
) -> Tree:
    """``value = body_fun(i, value)`` for ``i`` in ``range(lower, upper)``. The bounds may be traced."""
    if active.get() is None:
        value = _copied(init_val)
        for i in range(lower, upper):
            value = body_fun(i, value)
        return value
    first, last, carried = operand(lower), operand(upper), _Form(init_val)
    if any(x.ndim or x.dtype.kind not in "iu" for x in (first, last)):
        raise TypeError(f"The bounds of fori_loop must be integers; got {first!r} and {last!r}.")

    def step(carries: list[Array], _: list[Array]) -> tuple[list[Array], list[Array], None]:
        value = traced_once(body_fun, carries[0], carried.filled(carries[1:]))
        return [carries[0] + 1, *carried.arrays_of(value, "The value that fori_loop gets back")], [], None

    count = xp.maximum(xp.subtract(last, first, dtype=int), 0)
    counter = operand(first.item())  # type: ignore[attr-defined]
    return carried.filled(
        loop("fori_loop", step, [counter, *carried.arrays], [], int(count) if count._concrete else count)[0][1:]
    )


def _truth(x: Any, what: str) -> Array:
    if not trees.is_numeric(x) or asarray(x).size != 1:
        raise TypeError(f"{what} must be one boolean; got {x!r}. Use .any() or .all(), or np.where for each element.")
    return asarray(x).astype(bool).reshape(())


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Tree) -> Tree:
    """``value = body_fun(value)`` for as long as ``cond_fun(value)``."""
    if active.get() is None:
        value = _copied(init_val)
        while cond_fun(value):
            value = body_fun(value)
        return value
    carried = _Form(init_val)

    def going(arrays: Sequence[Array]) -> Array:
        return _truth(traced_once(cond_fun, carried.filled(arrays)), "The condition of while_loop")

    def step(carries: list[Array], _: list[Array]) -> tuple[list[Array], list[Array], Array]:
        def taken() -> list[Array]:
            value = traced_once(body_fun, carried.filled([a.copy() for a in carries[1:]]))
            arrays = carried.arrays_of(value, "The value that while_loop gets back")
            return [going(arrays), *arrays]

        # The graph's loop takes a step before it asks, so the first may have to do nothing.
        after = branch(carries[0], taken, lambda: carries, "while_loop")
        return after, [], ~after[0]

    return carried.filled(loop("while_loop", step, [going(carried.arrays), *carried.arrays], [], FOR_EVER)[0][1:])


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Tree) -> Tree:
    """``true_fun(*operands)`` if ``pred``, else ``false_fun(*operands)``. Only the one is run."""
    if is_symbolic(pred) and pred._symbols <= current().in_shapes:  # with fixed lengths it would be known
        pred = bool(pred)
    if active.get() is None or (truth := _truth(pred, "The condition of cond"))._concrete:
        chosen = true_fun if pred else false_fun
        return chosen(*_copied(operands))
    forms: list[_Form] = []

    def side(function: Callable[..., Any]) -> list[Array]:
        result = traced_once(
            function, *trees.tree_map(lambda x: xp.copy(x) if isinstance(x, np.ndarray) else x, operands)
        )
        forms.append(_Form(result))
        return forms[0].arrays_of(result, "The result of the second branch of cond")

    arrays = branch(truth, partial(side, true_fun), partial(side, false_fun), "cond")
    return forms[0].filled(arrays)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Tree) -> Tree:
    """``branches[index](*operands)``. An index out of range takes the nearest branch."""
    if len(branches) == 1:
        return cond(True, branches[0], branches[0], *operands)
    half = len(branches) // 2
    return cond(
        index < half, partial(switch, index, branches[:half]), partial(switch, index - half, branches[half:]), *operands
    )
