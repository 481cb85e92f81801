"""The loop rewrites change no value, and leave only the recurrence in the loop."""

import tracemalloc

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function, grad, scan
from tensorfuse.graph.checker import check_graph
from tensorfuse.graph.traversal import Graph
from tensorfuse.loops import until
from tensorfuse.ops.control import Loop
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.plan.build import Choices, optimise
from tensorfuse.plan.simplify import Simplifier, Target
from tests.loops import models
from tests.loops.models import MODELS, Inputs


def planned(inputs, outputs, eager=False, speculate=True):
    graph = Simplifier(speculate, Target(lambda node: True)).run(
        optimise(Graph(list(inputs), outputs), Choices(speculate, eager))
    )
    check_graph(graph)
    return graph


def loops(graph):
    return [node.op for node in graph.nodes() if isinstance(node.op, Loop)]


def names(op):
    return [node.op.name for node in op.body.nodes()]


def training_step(model, eager):
    v = Inputs()
    cost = model(v)
    return planned(v, [cost, *grad(cost, v.floats[1:])], eager)


def assert_unchanged(v, outputs):
    expected = evaluate(Graph(list(v), outputs), list(v.values()))
    for eager, speculate in [(True, True), (False, True), (True, False)]:
        graph = planned(v, outputs, eager, speculate)
        for a, b in zip(evaluate(graph, list(v.values())), expected, strict=True):
            assert a.shape == b.shape and a.dtype == b.dtype
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("model", MODELS)
def test_plans_agree_with_the_graph_as_written(model):
    v = Inputs()
    cost = model(v)
    assert_unchanged(v, [cost])
    assert_unchanged(v, [cost, *grad(cost, v.floats)])


def random_loop(rng, v):
    """A step of random operations on matrices of one shape, with random uses of its histories."""
    n = rng.choice([2, 3, 6])
    x, u, w, b = v.normal(n, 2, 2), v.normal(n + 1, 2, 2), v.normal(2, 2), v.normal(2)
    operations = [
        lambda p, q: p * q,
        lambda p, q: p + q,
        lambda p, q: p - q * b,
        lambda p, q: T.tanh(p),
        lambda p, q: p.T[::-1],
        lambda p, q: T.dot(p, w),
        lambda p, q: T.dot(w, p),
        lambda p, q: T.sin(T.dot(p, q)),
        lambda p, q: p + T.outer(q[0], q[:, 1]),
        lambda p, q: T.nnet.softmax(p) * q.sum(0),
        lambda p, q: T.concatenate([T.sin(p[:, :1]), T.sin(p[:, 1:])], 1),
        lambda p, q: T.dot(T.concatenate([p, q], 1), T.concatenate([w, w.T])),
        lambda p, q: T.inc_subtensor(p[[1, 1]], q),
        lambda p, q: p.reshape((4,)).cumsum().reshape((2, 2)),
    ]

    def step(*values):
        pool = [*values, w]
        for _ in range(7):
            pool.append(operations[rng.randint(len(operations))](*(pool[i] for i in rng.randint(len(pool), size=2))))
        a, c, d, e = (pool[i] for i in rng.randint(len(pool), size=4))
        return T.tanh(pool[-1]), a, values[4] + c, d, e[0, 1]

    histories, _ = scan(step, [x, u], [w, w, w * 2, None, None], go_backwards=rng.rand() < 0.3)
    uses = [
        lambda y: y[-1],
        lambda y: y[-1],
        lambda y: y[-2:],
        lambda y: y,
        lambda y: y[::-1][0],
        lambda y: y.T[..., -1],
    ]
    return [uses[rng.randint(len(uses))](y) for y in histories if rng.rand() < 0.7] or [histories[2][-1]]


@pytest.mark.parametrize("seed", range(8))
def test_random_loops(seed):
    v = Inputs()
    outputs = random_loop(np.random.RandomState(seed), v)
    assert_unchanged(v, outputs)
    assert_unchanged(v, grad(sum(T.sin(y).sum() for y in outputs), v.floats, disconnected_inputs="ignore"))


@pytest.mark.parametrize("model", [models.lstm, models.lstm_with_joined_inputs, models.batched_language_model])
@pytest.mark.parametrize("eager", [True, False])
def test_only_the_recurrent_products_stay_in_a_training_step(model, eager):
    recurrent = 2 if model is models.batched_language_model else 1
    ahead, back = loops(training_step(model, eager))
    assert names(ahead).count("matmul") == names(back).count("matmul") == recurrent
    assert back.n_carry == ahead.n_carry


def test_operations_in_a_step_on_an_eager_engine():
    ahead, back = loops(training_step(models.lstm, True))
    assert names(ahead).count("sigmoid") == 1 and len(ahead.results) == 5
    assert len(names(back)) <= 9 and len(back.results) == 1
    v = Inputs()
    cost = models.recurrence(v)
    ahead, back = loops(planned(v, [grad(cost, v.floats[0])], True))
    assert (names(ahead), len(ahead.results), names(back)) == (["mul", "add", "tanh"], 1, ["add", "mul"])


def test_derivatives_share_one_forward_loop():
    v = Inputs()
    cost = models.nested(v)
    slopes = grad(cost, v.floats)
    outputs = [cost, *slopes, tensorfuse.Rop(cost, v.floats, v.floats)]
    assert [op.reverse for op in loops(planned(v, outputs))] == [False, True]


@pytest.mark.parametrize("stops", [False, True])
def test_nothing_is_stacked_for_the_last_step(stops):
    x, w = T.dmatrix(), T.dmatrix()

    def step(x, h):
        new = T.tanh(T.dot(x, w) + h)
        return ([new, T.exp(h * x)], until(new.sum() > 9)) if stops else [new, T.exp(h * x)]

    (h, y), _ = scan(step, x, [x[0], None])
    graph = planned([x, w], [h.T[:, -1], y[-1, :2], y.shape], eager=True)
    (loop,) = loops(graph)
    assert not loop.results and "exp" not in names(loop) and "matmul" in names(loop)


def test_only_the_last_few_steps_are_stacked():
    x, n = T.dvector(), T.lscalar()
    y, _ = scan(T.cos, outputs_info=x, n_steps=n)
    graph = planned([x, n], [y[-3:], y[-2]])
    assert [int(node.inputs[0].data) for node in graph.nodes() if getattr(node.op, "results", ())] == [3]


def test_memory_and_plan_do_not_grow_with_the_steps():
    x = T.dvector()
    peaks, sizes = [], []
    for n in (10, 20_000):
        (_, y), _ = scan(lambda s: [s * 0.5 + 1, s + 3], outputs_info=[x, None], n_steps=n)
        sizes.append(len(planned([x], [y[-1]]).all_nodes()))
        f = function([x], y[-1])
        f(np.zeros(100))
        tracemalloc.start()
        result = f(np.zeros(100))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    np.testing.assert_allclose(result, 5)
    assert sizes[0] == sizes[1] and peaks[1] < peaks[0] + 20_000


def test_a_large_state_is_not_stacked_to_compute_small_results():
    x, c = T.dvector(), T.dmatrix()
    (_, y), _ = scan(lambda s: [T.sin(s), T.dot(c, s)], outputs_info=[x, None], n_steps=9)
    (loop,) = loops(planned([x, c], [y], eager=True))
    assert [result.owner.op.name for result in loop.results] == ["matmul"]


def test_a_map_of_array_operations_needs_no_loop():
    x, w = T.dtensor3(), T.dmatrix()
    y, _ = tensorfuse.map(lambda m: T.nnet.softmax(T.dot(m, w)).max(1), x)
    assert not loops(planned([x, w], [y]))
