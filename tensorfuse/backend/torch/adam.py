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
from tensorfuse.ops.primitive import operands_of
from tensorfuse.plan.fuse import Uses
from tensorfuse.plan.memory import Aliases, whole

#: Scalars, each with its power.
Factor = tuple[tuple[Variable, int], ...]


class _Step(NamedTuple):
    """m = a * m + b * g;  v = c * v + d * g**2;  p = p - e * m / (sqrt(f * v) + epsilon). Factors in that order."""

    news: tuple[Variable, Variable, Variable]  # p, m and v
    gradient: Variable
    factors: tuple[Factor, ...]


def _scaled(
    x: Variable, stop: Callable[[Variable], bool] = lambda x: False
) -> tuple[list[tuple[Variable, int]], Factor]:
    """A product, as its arrays and its scalars."""
    if not x.ndim:
        return [], ((x, 1),)
    if stop(x) or not (parts := operands_of(x, "mul", "true_div") or operands_of(x, "sqr") * 2):
        return [(x, 1)], ()
    (a, s), (b, t), sign = _scaled(parts[0], stop), _scaled(parts[1], stop), -1 if operands_of(x, "true_div") else 1
    return a + [(y, n * sign) for y, n in b], s + tuple((y, n * sign) for y, n in t)


def _averages(new: Variable, old: Variable | None) -> Iterator[tuple[Factor, Variable]]:
    """The factor of the old value, and the other term."""
    terms = operands_of(new, "add")
    for first, second in zip(terms, terms[::-1], strict=True):
        arrays, factor = _scaled(first)
        if arrays == [(old, 1)]:
            yield factor, second


def _step(p: Variable, olds: dict[Variable, Variable], is_shared: Callable[[Variable], bool]) -> _Step | None:
    terms = operands_of(p, "sub")
    arrays, e = _scaled(terms[1]) if terms[:1] == [olds[p]] else ([], ())
    if [n for _, n in sorted(arrays, key=lambda pair: pair[1])] != [-1, 1]:
        return None
    (below, _), (m, _) = sorted(arrays, key=lambda pair: pair[1])
    epsilon, *root = sorted(operands_of(below, "add"), key=lambda x: x.ndim) or [below]
    arrays, f = _scaled(inner[0]) if not epsilon.ndim and (inner := operands_of(root[0], "sqrt")) else ([], ())
    if len(arrays) != 1 or arrays[0][1] != 1:
        return None
    v = arrays[0][0]
    for (a, first), (c, second) in zip(_averages(m, olds.get(m)), _averages(v, olds.get(v)), strict=False):
        (once, b), (twice, d) = _scaled(first, is_shared), _scaled(second, is_shared)
        if len(once) == 1 and once[0][1] == 1 and twice == once * 2:
            if p.type == m.type == v.type == once[0][0].type and p.dtype in ("float32", "float64"):
                return _Step((p, m, v), once[0][0], (a, b, c, d, e, f, ((epsilon, 1),)))
    return None


def with_fused_adam(region: Region, build: Callable[[Region], Kernel]) -> Kernel:
    """``build`` makes the kernel for all else. The updates are those of the largest group with the same factors."""
    graph = region.graph
    olds = {graph.outputs[k]: graph.inputs[i] for k, i in region.writes.items() if region.wants[k] is Form.STATE}
    uses, groups = Uses(graph), dict[tuple[Factor, ...], list[_Step]]()
    for p in olds:
        if step := _step(p, olds, lambda x: len(set(uses.readers(x))) != 1):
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
