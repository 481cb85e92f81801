"""The usual special cases of ``scan``."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce as fold
from typing import Any

from tensorfuse.graph.variable import Variable
from tensorfuse.loops.arguments import as_variable, listed, read_count
from tensorfuse.loops.scanning import scan
from tensorfuse.loops.updates import OrderedUpdates
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.shape import iota

__all__ = ["foldl", "foldr", "map", "reduce", "scan_checkpoints"]

Step = Callable[..., Any]


def map(
    fn: Step,
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: Any = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, OrderedUpdates]:
    """``fn`` of each element of the sequences, stacked, and the updates."""
    return scan(fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards, mode, name)


def reduce(
    fn: Step,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, OrderedUpdates]:
    """Like ``scan``, but only the last step's outputs."""
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, None, -1, go_backwards, mode, name)
    return ([y[-1] for y in outputs] if isinstance(outputs, list) else outputs and outputs[-1]), updates


def foldl(
    fn: Step, sequences: Any, outputs_info: Any, non_sequences: Any = None, mode: Any = None, name: str | None = None
) -> tuple[Any, OrderedUpdates]:
    """``reduce`` from the first element to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences, False, mode, name)


def foldr(
    fn: Step, sequences: Any, outputs_info: Any, non_sequences: Any = None, mode: Any = None, name: str | None = None
) -> tuple[Any, OrderedUpdates]:
    """``reduce`` from the last element to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, True, mode, name)


def scan_checkpoints(
    fn: Step,
    sequences: Any = (),
    outputs_info: Any = None,
    non_sequences: Any = (),
    name: str = "checkpointscan_fn",
    n_steps: Any = None,
    save_every_N: int = 10,  # noqa: N803  (Theano's name)
    padding: bool = True,
) -> tuple[Any, OrderedUpdates]:
    """Like ``scan``, but keeps only every ``save_every_N``-th step and the last; the gradient computes the rest again.

    Any number of steps works without padding, so ``padding`` changes nothing.
    """
    states = listed(outputs_info)
    if any(isinstance(item, Mapping) and "taps" in item for item in (*states, *listed(sequences))):
        raise RuntimeError("scan_checkpoints does not take taps. Use scan, or carry the earlier values as states.")
    if save_every_N < 1:
        raise ValueError(f"save_every_N must be 1 or more; got {save_every_N}.")
    inputs = [as_tensor(item["input"] if isinstance(item, Mapping) else item) for item in listed(sequences)]
    states = [item.get("initial") if isinstance(item, Mapping) else item for item in states]
    fixed = [as_variable(item) for item in listed(non_sequences)]
    n = read_count(n_steps, "n_steps")
    if n is None and not inputs:
        raise ValueError("scan_checkpoints cannot tell how many steps to take. Give it sequences, or n_steps.")
    total = fold(E.minimum, [Dim(0)(x) for x in inputs]) if n is None else n

    def chunk(start: Variable, *rest: Variable) -> Any:
        earlier = iter(rest)
        firsts = [None if state is None else next(earlier) for state in states]
        length = E.minimum(total - start, save_every_N)
        parts = [x[start : start + length] for x in inputs]
        outputs, updates = scan(fn, parts, firsts, fixed, length, name=name, return_list=True)
        return [y[-1] for y in outputs or ()], updates

    starts = iota((total + (save_every_N - 1)) // save_every_N) * save_every_N
    return scan(chunk, starts, states, [*fixed, *inputs, total], name=name)
