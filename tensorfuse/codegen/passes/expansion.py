"""Until here a product or a large reduction is one nest, which the passes can reason about. Now it is written out."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tensorfuse.codegen.arrays import Array
from tensorfuse.codegen.lower.products import in_tiles
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Nest, Repeat, with_blocks


def expand(schedule: Schedule, block: Block, loop: tuple[Repeat, Steps] | None = None) -> Block:
    """``loop`` is as in ``Steps``."""
    done: Block = []
    for step in block:
        if isinstance(step, Repeat):
            before = Steps(schedule, step.lines)
            new = replace(step, body=expand(schedule, step.body, (step, before)))
            done += [*before.items, new]
            continue
        if not isinstance(step, Nest) or step.stack is None and not step.splits:
            done.append(with_blocks(step, partial(expand, schedule)))
            continue
        ((target, value),), steps, axes = step.stores, Steps(schedule, step.lines), range(len(step.shape))
        result = Array(step.shape, target).transposed([axis for axis in axes if axis not in step.reduced])
        steps.loop = loop
        if step.stack is None:
            steps.total_in_parts(result, step.combine, Array(step.shape, value), step.reduced)
        else:
            a, b = (Array(step.shape, x) for x in value.operands)
            right = [*axes[: step.stack], *step.reduced, axes[-1]]
            in_tiles(steps, result, a.transposed(axes[:-1]), b.transposed(right), step.stack)
        done += expand(schedule, steps.items)
    return done
