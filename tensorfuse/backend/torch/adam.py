"""Adam's updates, however a program spells them, as one call of PyTorch's fused kernel, in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tensorfuse.backend import interrupts
from tensorfuse.backend.contract import Form, Kernel, Region
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.matching import made, named, scalar
from tensorfuse.plan.fuse import Uses
from tensorfuse.plan.memory import Aliases, whole

#: Scalars, each with its power.
Factor = tuple[tuple[Variable, int], ...]


class _Step(NamedTuple):
    """m = a * m + b * g;  v = c * v + d * g**2;  p = p - e * m / (sqrt(f * v) + epsilon). Factors in that order."""

    news: tuple[Variable, Variable, Variable]  # p, m and v
    gradient: Variable
    factors: tuple[Factor, ...]


_MOVED = named("old") - named("step")
_DIVISOR = made("sqrt", named("radicand")) + scalar("epsilon")
_AVERAGE = named("kept") + named("added")


def _scaled(uses: Uses, x: Variable, private: bool = False) -> tuple[list[tuple[Variable, int]], Factor]:
    """A product, as its arrays and its scalars. With ``private``, what several nodes read is not taken apart."""
    if not x.ndim:
        return [], ((x, 1),)
    parts = uses.operands(x, "mul", "true_div", "sqr")
    if not parts or private and len(set(uses.readers(x))) != 1:
        return [(x, 1)], ()
    (a, s), (b, t) = _scaled(uses, parts[0], private), _scaled(uses, parts[-1], private)
    sign = -1 if uses.kind(x) == "true_div" else 1
    return a + [(y, n * sign) for y, n in b], s + tuple((y, n * sign) for y, n in t)


def _averages(uses: Uses, new: Variable, old: Variable | None) -> Iterator[tuple[Factor, Variable]]:
    """The factor of the old value, and the other term."""
    for found in uses.matches(_AVERAGE, new):
        arrays, factor = _scaled(uses, found["kept"])
        if arrays == [(old, 1)]:
            yield factor, found["added"]


def _step(uses: Uses, p: Variable, olds: dict[Variable, Variable]) -> _Step | None:
    if not (moved := uses.match(_MOVED, p, old=olds[p])):
        return None
    arrays, e = _scaled(uses, moved["step"])
    by_power = {power: x for x, power in arrays}
    if len(arrays) != 2 or len(by_power) != 2 or not (divisor := uses.match(_DIVISOR, by_power[-1])):
        return None
    arrays, f = _scaled(uses, divisor["radicand"])
    if len(arrays) != 1 or arrays[0][1] != 1:
        return None
    m, v = by_power[1], arrays[0][0]
    pairs = zip(_averages(uses, m, olds.get(m)), _averages(uses, v, olds.get(v)), strict=False)
    for (a, first), (c, second) in pairs:
        (once, b), (twice, d) = _scaled(uses, first, private=True), _scaled(uses, second, private=True)
        if len(once) == 1 and once[0][1] == 1 and twice == once * 2:
            if p.type == m.type == v.type == once[0][0].type and p.dtype in ("float32", "float64"):
                return _Step((p, m, v), once[0][0], (a, b, c, d, e, f, ((divisor["epsilon"], 1),)))
    return None


def with_fused_adam(region: Region, build: Callable[[Region], Kernel]) -> Kernel:
    """``build`` makes the kernel for all else. The updates are those of the largest group with the same factors."""
    graph = region.graph
    olds = {graph.outputs[k]: graph.inputs[i] for k, i in region.writes.items() if region.wants[k] is Form.STATE}
    uses, groups = Uses(graph), dict[tuple[Factor, ...], list[_Step]]()
    for p in olds:
        if step := _step(uses, p, olds):
            groups.setdefault(step.factors, []).append(step)
    steps = max(groups.values(), key=len, default=[])
    news = [step.news[k] for k in range(3) for step in steps]
    if not steps or len(set(news)) < len(news):
        return build(region)
    kept = [k for k, y in enumerate(graph.outputs) if y not in set(news)]
    factors = [_product(factor, news[0].dtype) for factor in steps[0].factors]
    extra = [*factors, *(step.gradient for step in steps)]
    rest = Graph(graph.inputs, [*(graph.outputs[k] for k in kept), *extra], graph.checks)
    aliases, changed = Aliases(rest.nodes()), {olds[y] for y in news}
    looks_back = any(not changed.isdisjoint(aliases[whole(y)]) for y in rest.outputs)
    if looks_back or not set(news).isdisjoint(y for node in rest.nodes() for y in node.outputs):
        return build(region)
    writes = {kept.index(k): i for k, i in region.writes.items() if k in kept}
    wants = [*(region.wants[k] for k in kept), *[Form.ENGINE] * len(extra)]
    kernel = build(replace(region, graph=rest, wants=wants, writes=writes))
    sources = [graph.inputs.index(olds[y]) for y in news]
    order = {y: k for k, y in enumerate([*rest.outputs[: len(kept)], *news])}
    places, n = [order[y] for y in graph.outputs], len(kept)

    def call(*arguments: Tensor) -> Sequence[object]:
        results, states = list(kernel(*arguments)), [arguments[i] for i in sources]
        results[n:] = _update(states, results[n + len(factors) :], *map(float, results[n : n + len(factors)]))
        return [results[k] for k in places]

    return call


def _product(factor: Factor, dtype: str) -> Variable:
    total = constant(1, dtype) if not factor or factor[0][1] < 0 else None
    for x, power in factor:
        total = x if total is None else (E.mul if power > 0 else E.true_div)(total, x)
    assert total is not None
    return total


_NO_CORRECTION = torch.tensor(1e30)  # as the number of the step. The program's own corrections are in its factors


def _update(states: list[Tensor], gradients: list[Tensor], *factors: float) -> list[Tensor]:
    (a, b, c, d, e, f, epsilon), n = factors, len(gradients)
    ps, ms, vs = states[:n], states[n : 2 * n], states[2 * n :]
    rounding = torch.finfo(ps[0].dtype).eps
    averages = all(0 < x < 1 and math.isclose(1 - x, y, rel_tol=rounding) for x, y in ((b, a), (d, c)))
    if not (averages and 0 < f < math.inf and all(x.is_contiguous() for x in states)):
        ms = [m * a + g * b for m, g in zip(ms, gradients, strict=True)]
        vs = [v * c + g * g * d for v, g in zip(vs, gradients, strict=True)]
        return [*(p - e * m / ((v * f).sqrt() + epsilon) for p, m, v in zip(ps, ms, vs, strict=True)), *ms, *vs]
    arrays: tuple[list[Tensor], ...] = ps, [g.contiguous() for g in gradients], ms, vs, [], [_NO_CORRECTION] * n
    options = {"lr": e / f**0.5, "eps": epsilon / f**0.5, "beta1": 1 - b, "beta2": 1 - d, "weight_decay": 0.0}
    interrupts.at_last(partial(torch._fused_adam_, *arrays, **options, amsgrad=False, maximize=False))
    return states
