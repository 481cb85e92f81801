"""Which kernels of a loop or a branch are written into its function, and which buffers become its local variables."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tensorfuse.codegen.arrays import Buffer
from tensorfuse.codegen.ir import Effort
from tensorfuse.codegen.lengths import at_most, estimate, varies
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Call, Repeat, Step, within


class Inlined(NamedTuple):
    calls: set[Call]
    local: set[Buffer]
    #: The loops whose steps call no kernel.
    tight: set[Repeat]
    effort: Effort


def inlined(schedule: Schedule, root: Step) -> Inlined:
    """Scalar work always is, and so is all of a loop of small steps; unless the function would be slow to compile."""
    calls = _calls([root])
    rare = {
        call for step in within([root]) if isinstance(step, Branch) and step.is_rare for call in _calls(step.otherwise)
    }
    loops = {
        step: [call for call in _calls(step.body) if call not in rare]
        for step in within([root])
        if isinstance(step, Repeat)
    }
    tight = {loop for loop, inside in loops.items() if all(_is_small(schedule, call) for call in inside)}
    scalars = {call for call in calls if call.weight is not None and call.cost == 0}
    chosen = scalars.union(*(loops[loop] for loop in tight))
    if _weight(chosen) > schedule.most_inlined:
        chosen = scalars if _weight(scalars) <= schedule.most_inlined else set()
        tight = {loop for loop in tight if chosen.issuperset(loops[loop])}
    passed = {x for call in calls if call not in chosen for x in call.arguments if isinstance(x, Buffer)}
    small = {b for b in root.reads | root.writes if not varies(b.size) and at_most(b.size, schedule.registers)}
    if isinstance(root, Repeat) and root.private is not None:  # a copy would undo other threads' writes
        small -= root.writes - root.private
    small -= _of_mixed_widths(chosen)
    if tight:
        effort = Effort.MOST if any(scalars.issuperset(loops[loop]) for loop in tight) else Effort.MORE
    else:
        effort = Effort.USUAL if _weight(chosen) > schedule.trivial else Effort.LEAST
    return Inlined(chosen, {b for b in small - passed if not b.partners} if chosen else set(), tight, effort)


def _of_mixed_widths(calls: set[Call]) -> set[Buffer]:
    """LLVM would blend narrower vectors into one whose width is no power of two, and can end the process over that."""
    widths = defaultdict[Buffer, set[int]](set)
    for call in calls:
        for buffer in call.reads | call.writes:
            widths[buffer].add(getattr(call.kernel, "lanes", 1))
    return {b for b, found in widths.items() if len(found - {1}) > 1 and any(n.bit_count() > 1 for n in found)}


def _calls(block: Block) -> list[Call]:
    return [step for step in within(block) if isinstance(step, Call)]


def _is_small(schedule: Schedule, call: Call) -> bool:
    if call.weight is None:
        return False
    if varies(call.cost):
        return not call.parallel or estimate(call.cost) < schedule.share
    return at_most(call.cost if varies(call.cost) else estimate(call.cost), schedule.small_step)


def _weight(calls: set[Call]) -> int:
    return sum(call.weight or 0 for call in calls)
