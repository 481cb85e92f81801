"""Every backend runs the table. A failure lists each case that is wrong; ``TABLE_CASE=text`` narrows them down."""

import json
import lzma
import os
from functools import cache

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tests.table import cases, numpy_cases
from tests.table.groups import ANSWERS, build, numpy_answer, used
from tests.table.inputs import VALUES, symbols

GROUPS, SMOOTH = cases.GROUPS + numpy_cases.GROUPS, cases.SMOOTH + numpy_cases.SMOOTH
TOLERANCE = {"float16": 4e-3, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-9, "complex128": 1e-9}


@cache
def recorded():
    return json.loads(lzma.decompress(ANSWERS.read_bytes()))


def chosen(group):
    return [case for case in group.cases if os.environ.get("TABLE_CASE", "") in case]


def run(graphs, variables, *points):
    """For each point, the values of each case's graphs: from one function, or if that fails from one for each case."""
    names = used(graphs)
    try:
        outputs = [y for ys in graphs.values() for y in ys]
        function = tensorfuse.function([variables[name] for name in names], outputs, on_unused_input="ignore")
        results = [iter(function(*(point[name] for name in names))) for point in points]
    except Exception as error:
        if len(graphs) == 1:
            raise AssertionError(f"{next(iter(graphs))}: raised {error!r:.600}") from error
        problems = []
        for case, ys in graphs.items():
            try:
                run({case: ys}, variables, *points)
            except AssertionError as problem:
                problems.append(str(problem))
        raise AssertionError("\n".join(problems) or "The cases fail only together.") from error
    return [{case: [next(values) for _ in ys] for case, ys in graphs.items()} for values in results]


def difference(got, expected, tolerance):
    if got.shape != expected.shape:
        return f"shape {got.shape}, expected {expected.shape}"
    exact = got.dtype.kind in "biu" and expected.dtype.kind in "biu"
    if np.array_equal(got, expected) if exact else np.allclose(got, expected, tolerance, tolerance / 10, True):
        return None
    return f"{got.ravel()[:12].tolist()}, expected {expected.ravel()[:12].tolist()}"


def problems_of(group, case, outputs, values):
    dtypes = [y.dtype for y in outputs] + [VALUES[name].dtype.name for name in used([case])]
    tolerance = max(TOLERANCE.get(dtype, 1e-9) for dtype in dtypes)
    for y, value in zip(outputs, values, strict=True):
        if not isinstance(value, np.ndarray) or value.dtype != y.dtype:
            yield f"declared {y.dtype}, returned {type(value).__name__} of {value.dtype}"
    if case in group.recorded:
        for y, value, (dtype, pattern, shape, data) in zip(outputs, values, recorded()[group.key(case)], strict=True):
            if (y.dtype, list(y.broadcastable)) != (dtype, pattern):
                yield f"type {y.dtype} {y.broadcastable}; Theano's is {dtype} {tuple(pattern)}"
            elif text := difference(value, np.frombuffer(bytes.fromhex(data), dtype).reshape(shape), tolerance):
                yield f"{text} as in Theano"
    if group.numpy or case not in group.recorded:
        for value, expected in zip(values, numpy_answer(group.cases[case]), strict=True):
            if text := difference(value, expected, max(tolerance, TOLERANCE.get(expected.dtype.name, 0))):
                yield f"{text} as in NumPy"


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.name)
def test_values(backend, group):
    tensorfuse.config.floatX = group.floatX
    variables = symbols(T)
    graphs = {case: build(case, T, variables) for case in chosen(group)}
    (values,) = run(graphs, variables, VALUES)
    problems = [f"{case}: {text}" for case, ys in graphs.items() for text in problems_of(group, case, ys, values[case])]
    assert not problems, "\n".join(problems)


STEP = 1e-6
DIRECTIONS = {name: np.random.RandomState(len(name)).uniform(0.5, 1.5, value.shape) for name, value in VALUES.items()}
DIRECTIONS = {name: direction for name, direction in DIRECTIONS.items() if VALUES[name].dtype == "float64"}


def derivatives(case, variables):
    """A cost that weighs each element differently, its slope along DIRECTIONS, its gradients, and theirs along it."""
    (y,) = build(case, T, variables)
    names = [name for name in used([case]) if name in DIRECTIONS]
    wrt = [variables[name] for name in names]
    cost = T.sin(y.flatten() + T.arange(y.size)).sum()
    gradients = T.grad(cost, wrt)
    slope = sum((g * DIRECTIONS[name]).sum() for g, name in zip(gradients, names, strict=True))
    return [cost, *gradients, slope, *T.grad(slope, wrt, disconnected_inputs="ignore")]


@pytest.mark.parametrize("group", SMOOTH, ids=lambda group: group.name)
def test_gradients_to_second_order(backend, group):
    tensorfuse.config.floatX = "float64"
    variables = symbols(T)
    graphs = {case: derivatives(case, variables) for case in chosen(group)}
    moved = [VALUES | {name: VALUES[name] + step * d for name, d in DIRECTIONS.items()} for step in (STEP, -STEP)]
    here, ahead, behind = run(graphs, variables, VALUES, *moved)
    problems = []
    for case, values in here.items():
        half = len(values) // 2
        for position, exact in enumerate(values[half:]):
            estimate = (ahead[case][position] - behind[case][position]) / (2 * STEP)
            if text := difference(exact, np.asarray(estimate), 2e-5):
                problems.append(f"{case}: {'second' if position else 'first'} order: {text} by finite differences")
    assert not problems, "\n".join(problems)
