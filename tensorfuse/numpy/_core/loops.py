"""Loops, branches and batches over flat lists of arrays. Their functions are traced once, in a scope of their own."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

import numpy as np

from tensorfuse.graph.traversal import ancestors, dependents, rebuild, toposort
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, DType, Length, Shape, new
from tensorfuse.numpy._core.operands import differ, in_dtype, is_one, is_static, result_type, size_of
from tensorfuse.numpy._core.progress import CHECKS, count_calls, counted_apart, generators, state_now
from tensorfuse.numpy._core.tracing import Scope, TracingError, current
from tensorfuse.ops.axes import as_size, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Carry, IfElse, OpenLoop
from tensorfuse.ops.generators import GeneratorDraw
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.reduce import reduce
from tensorfuse.transform.batching import vectorise
from tensorfuse.transform.steps import close_lazily

#: From the carries and an element of each sequence: the new carries, the step's results, and perhaps "stop".
Step = Callable[[list[Array], list[Array]], tuple[Sequence[Array], Sequence[Array], Array | None]]


def placeholder(shape: Shape, dtype: DType, scalar: bool = True, weak: bool = False) -> Array:
    array = new(tensor_type(dtype.name, tuple(map(is_one, shape)))(), shape, scalar=scalar)
    array._weak = weak
    return array


class Older(Container[Variable]):
    """The variables that arrays had when this was made."""

    def __init__(self) -> None:
        self.shapes = current().shapes
        self.count = len(self.shapes)
        self.newer: set[Variable] = set()

    def close(self) -> Older:
        """Call it once the newer ones have been made."""
        self.newer = {x for x, _ in zip(reversed(self.shapes), range(len(self.shapes) - self.count), strict=False)}
        return self

    def __contains__(self, x: object) -> bool:
        return x in self.shapes and x not in self.newer


def loop(
    what: str, step: Step, firsts: Sequence[Array], sequences: Sequence[Array], n: Length, reverse: bool = False
) -> tuple[list[Array], list[Array]]:
    """The last carries, and the stacked results."""
    trace, kinds = current(), [(a.dtype, a._weak) for a in firsts]
    while True:
        older = Older()
        with trace.inside(what, repeats=True) as scope:
            inner = [
                placeholder(a.shape, dtype, a._scalar, weak) for a, (dtype, weak) in zip(firsts, kinds, strict=True)
            ]
            elements = [placeholder(a.shape[1:], a.dtype) for a in sequences]
            for element in elements:
                element._memory.locked = f"The elements that {what} passes cannot be written. Use a .copy()."
            before = [a._value for a in (*inner, *elements)]
            carries, results, stop = step(list(inner), elements)
            # A Python number that starts a carry takes the dtype that the step gives it.
            settled = [
                (result_type(a, b), b._weak) if a._weak else (a.dtype, False)
                for a, b in zip(inner, carries, strict=True)
            ]
            if settled != kinds:
                kinds = settled
                continue
            for k, (a, b) in enumerate(zip(inner, carries, strict=True)):
                _check_alike(a, b, f"{what} takes carry {k} as", "and gets it back as")
            after = [
                with_pattern(in_dtype(b, a.dtype), x.broadcastable)
                for a, b, x in zip(inner, carries, before, strict=False)
            ]
            values, shapes = [y._value for y in results], [y.shape for y in results]
            until = None if stop is None else stop._value
        break
    if not all(map(is_static, shapes)):
        raise TracingError(
            f"{what} stacks its results, so their shapes cannot depend on data. Use np.where with a mask."
        )
    moved = [Carry(in_dtype(a, dtype), x, y) for a, (dtype, _), x, y in zip(firsts, kinds, before, after, strict=False)]
    rows = [(a._value, x) for a, x in zip(sequences, before[len(firsts) :], strict=True)]
    outputs = repeated(scope, older, n, moved, rows, values, until, reverse)
    lasts = [new(y, a.shape, scalar=a._scalar) for y, a in zip(outputs, firsts, strict=False)]
    for last, (_, weak) in zip(lasts, kinds, strict=True):
        last._weak = weak
    return lasts, [new(y, (n, *shape)) for y, shape in zip(outputs[len(moved) :], shapes, strict=True)]


def repeated(
    scope: Scope,
    older: Older,
    n: Length,
    carries: Sequence[Carry],
    rows: list[tuple[Variable, Variable]],
    results: list[Variable],
    until: Variable | None,
    reverse: bool = False,
) -> list[Variable]:
    """The carries' last values and the stacked results, of a step that was traced in ``scope``."""
    states = [Carry(state_now(g), scope.entered[g], state) for g, state in scope.states.items()]
    if not (carries or states or results):
        return []
    outputs = close_lazily(
        OpenLoop(size_of(n), [*carries, *states], rows, results, until, reverse=reverse), older.close()
    )
    current().scope.states.update(zip(scope.states, outputs[len(carries) :], strict=False))
    return outputs[: len(carries)] + outputs[len(carries) + len(states) :]


def chosen(condition: Array, sides: Sequence[Sequence[Variable]], scopes: Sequence[Scope]) -> list[Variable]:
    """The values of one of two sides, which were traced in these scopes."""
    drawn = list(dict.fromkeys(g for scope in scopes for g, x in scope.states.items() if x is not scope.entered.get(g)))
    true, false = (
        [*side, *(scope.states.get(g) or state_now(g) for g in drawn)]
        for side, scope in zip(sides, scopes, strict=True)
    )
    outputs = IfElse()(in_dtype(condition, np.dtype(bool)), *true, *false, return_list=True) if true else []
    current().scope.states.update(zip(drawn, outputs[len(sides[0]) :], strict=True))
    return outputs[: len(sides[0])]


def _check_alike(a: Array, b: Array, first: str, second: str) -> None:
    fits = a.dtype == b.dtype or b._weak and result_type(a.dtype, b) == a.dtype
    if not fits or a.ndim != b.ndim or any(map(differ, a.shape, b.shape)):
        raise TracingError(
            f"{first} {a.dtype} of shape {a.shape}, {second} {b.dtype} of shape {b.shape}. "
            "Make them agree, with astype or broadcast_to."
        )


def branch(
    condition: Array, true: Callable[[], Sequence[Array]], false: Callable[[], Sequence[Array]], what: str
) -> list[Array]:
    """The results of one of the functions. Only that one is run."""
    trace, scopes, results = current(), list[Scope](), list[Sequence[Array]]()
    for function in (true, false):
        with trace.inside(what) as scope:
            results.append(function())
        scope.open = True  # until its results have been read
        scopes.append(scope)
    dtypes = [result_type(a, b) for a, b in zip(*results, strict=True)]
    for k, (a, b) in enumerate(zip(*results, strict=True)):
        if not (a._weak and b._weak):
            _check_alike(
                b if a._weak else a,
                a if a._weak else b,
                f"One way through {what} gives result {k} as",
                "and the other as",
            )
        if not is_static(a.shape) and any(m is not n for m, n in zip(a.shape, b.shape, strict=True)):
            raise TracingError(f"The shape of result {k} of {what} depends on data. Use np.where with a mask.")
    sides = [[in_dtype(y, dtype) for y, dtype in zip(side, dtypes, strict=True)] for side in results]
    for scope in scopes:
        scope.open = False
    found = [
        new(y, a.shape, scalar=a._scalar) for y, a in zip(chosen(condition, sides, scopes), results[0], strict=True)
    ]
    for y, a, b in zip(found, *results, strict=True):
        y._weak = a._weak and b._weak
    return found


def mapped(what: str, function: Callable[[list[Array]], Sequence[Array]], stacks: Sequence[Array]) -> list[Array]:
    """``function`` of each row of the stacks, as operations on all the rows at once. A write into a row is kept."""
    trace, older, n = current(), Older(), stacks[0].shape[0]
    with trace.inside(what) as scope, counted_apart() as calls:
        cases = [placeholder(a.shape[1:], a.dtype) for a in stacks]
        given = {case._value: a._value for case, a in zip(cases, stacks, strict=True)}
        results = list(function(list(cases)))
        written = [(a, case) for a, case in zip(stacks, cases, strict=True) if case._memory.version]
        results += [case for _, case in written]
        values = [y._value for y in results]
    if not all(is_static(y.shape) for y in results):
        raise TracingError(
            f"{what} stacks its results, so their shapes cannot depend on data. Use np.where with a mask."
        )
    roots = [*values, *calls, *([scope.states[CHECKS]] if CHECKS in scope.states else [])]
    given |= _draws_of_cases(scope, roots, given, n, older.close())
    outputs = vectorise(roots, given, as_size(size_of(n)), older)
    if CHECKS in scope.states:
        trace.scope.states[CHECKS] = reduce("all", outputs.pop())
    if calls:
        count_calls(outputs.pop().sum())
    arrays = [new(y, (n, *result.shape)) for y, result in zip(outputs, results, strict=True)]
    for (a, _), y in zip(written, arrays[len(arrays) - len(written) :], strict=True):
        a[...] = y
    return arrays[: len(arrays) - len(written)]


def _draws_of_cases(
    scope: Scope, roots: list[Variable], stacks: dict[Variable, Variable], n: Length, older: Older
) -> dict[Variable, Variable]:
    """The stack of each draw. A loop makes them case by case, so the numbers are those of Python's own loop."""
    drawn = generators(scope)
    if not drawn:
        return {}
    inner = {scope.entered[g]: scope.entered[g].type() for g in drawn}
    lasts = [scope.states[g] for g in drawn]
    nodes = toposort([*roots, *lasts], older)
    after = dependents(nodes, inner)
    drawing = [node for node in nodes if any(x in after and not is_tensor(x) for x in node.inputs)]
    # A draw in a branch, a loop or a checkpoint takes the rest of its case with it.
    is_plain = all(isinstance(node.op, GeneratorDraw) for node in drawing)
    wanted = [node.outputs[1] for node in drawing] if is_plain else [y for y in dict.fromkeys(roots) if y in after]
    step = rebuild([*lasts, *wanted], inner)
    carries = [Carry(first, x, y) for (first, x), y in zip(inner.items(), step, strict=False)]
    read = set(ancestors(step, older))
    rows = [(stack, x) for x, stack in stacks.items() if x in read]
    outputs = close_lazily(OpenLoop(size_of(n), carries, rows, step[len(drawn) :]), older)
    current().scope.states.update(zip(drawn, outputs, strict=False))
    return dict(zip(wanted, outputs[len(drawn) :], strict=True))
