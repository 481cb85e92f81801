"""After each pass the graph is well formed, and gives what the unrewritten one does."""

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.graph.checker import check_graph
from tensorfuse.ops.evaluate import CheckFailed, evaluate
from tensorfuse.plan.build import Choices, make_plan, rewriting, stages
from tensorfuse.plan.simplify import Target
from tests.fuzz import extremes
from tests.fuzz.judge import verdict
from tests.fuzz.programs import Program


def passes(f, speculate, eager):
    with rewriting():
        graphs = list(stages(f._task.graph, Choices(speculate, eager)))
    for graph in graphs:
        check_graph(graph)
    return graphs


@pytest.mark.parametrize("seed", range(40))
def test_programs(seed):
    speculate, eager = divmod(seed % 4, 2)

    def through_every_pass(f):
        graphs = passes(f, speculate, eager)

        def call(*arguments):
            values = [*f._converted(arguments, {}), *(x.get_value() for x in f.get_shared())]
            wanted = evaluate(f._task.graph, values)
            for number, graph in enumerate(graphs):
                try:
                    found = evaluate(graph, values)
                except (CheckFailed, IndexError, ValueError):
                    if speculate:
                        break  # an assumption about shapes that this call does not meet
                    raise
                for got, want in zip(found, wanted, strict=True):
                    assert (got.shape, got.dtype) == (want.shape, want.dtype), f"pass {number}"
                    close = 1e-3 if got.dtype == "float32" else 1e-8
                    assert np.allclose(got, want, close, close * np.abs(want).max(initial=1), True), f"pass {number}"
            return f(*arguments)

        return call

    assert verdict(Program(seed), "numpy", wrap=through_every_pass) in (None, "unjudged")


@pytest.mark.parametrize("number", range(3))
def test_extreme_values(number):
    def after_that_pass(f):
        graph = passes(f, False, True)[number]
        return lambda *values: evaluate(graph, values)

    assert not list(filter(None, (extremes.verdict(seed, "numpy", after_that_pass) for seed in range(100))))


@pytest.mark.parametrize("sums_pairwise", [False, True])
def test_only_terms_that_may_cancel_need_a_wide_total_where_sums_are_in_pairs(sums_pairwise):
    x = T.fmatrix()
    f = tensorfuse.function([x], [T.sum(x**2), T.exp(x).sum(), x.sum()])
    plan = make_plan(f._task, Target(lambda node: True, sums_pairwise=sums_pairwise))
    totals = [node.out.dtype for node in plan.graph.nodes() if node.op.name == "sum"]
    assert sorted(totals) == ["float32" if sums_pairwise else "float64"] * 2 + ["float64"]
