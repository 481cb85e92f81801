"""scan and its special cases, against plain Python loops and the answers of Theano 1.0.5."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams
from tensorfuse.tensor.shared_randomstreams import RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import config, function, grad, scan, shared
from tensorfuse.graph.errors import DisconnectedInputError, MissingInputError
from tensorfuse.graph.traversal import inputs
from tensorfuse.loops import OrderedUpdates, scan_checkpoints, until

ZERO = np.float64(0)


def add(x, total):
    return total + x


def check(variables, values, cases):
    results = function(variables, [y for y, _ in cases])(*values)
    for i, (result, (_, expected)) in enumerate(zip(results, cases, strict=True)):
        assert result.shape == np.shape(expected), i
        assert_allclose(result, expected, err_msg=f"case {i}")


def test_stepping(backend):
    x, y, n = T.dvector("x"), T.dvector("y"), T.iscalar("n")
    running = scan(add, x, ZERO)[0]
    back = scan(add, x, ZERO, go_backwards=True)[0]
    window = {"input": y, "taps": [-1, 1]}
    cases = [
        (running, [1, 3, 6]),
        (grad(running.sum(), x), [3, 2, 1]),
        (back, [3, 5, 6]),
        (grad(back.sum(), x), [1, 2, 3]),
        (scan(lambda a, b: a * b, [x, y])[0], [1, 4, 9]),
        (scan(lambda a, b: a * b, [x, y], go_backwards=True)[0], [18, 10, 4]),
        (scan(lambda a, b: 10 * a + b, window)[0], [13, 24, 35, 46]),
        (scan(lambda a, b: 10 * a + b, window, n_steps=n, go_backwards=True)[0], [46, 35, 24]),
        (scan(lambda a: a, {"input": y, "taps": [-2]})[0], [1, 2, 3, 4]),
        (scan(lambda a: a, {"input": y, "taps": 2})[0], [3, 4, 5, 6]),
        (scan(add, outputs_info={"initial": x[:2] - 1, "taps": [-2, -1]}, n_steps=n)[0], [1, 2, 3]),
        (scan(lambda a: a * 10, outputs_info={"initial": x, "taps": [-3]}, n_steps=4)[0], [10, 20, 30, 100]),
        (scan(add, x, np.float32(5), n_steps=1)[0], [6]),
        (scan(lambda t: y[:t].sum(), T.arange(n))[0], [0, 1, 3]),
        (tensorfuse.map(lambda a, k: a * k, x, n)[0], [3, 6, 9]),
        (tensorfuse.reduce(add, y, ZERO)[0], 21),
        (tensorfuse.foldl(lambda a, s: 10 * s + a, x, ZERO)[0], 123),
        (tensorfuse.foldr(lambda a, s: 10 * s + a, x, ZERO)[0], 321),
    ]
    check([x, y, n], [[1, 2, 3], [1, 2, 3, 4, 5, 6], 3], cases)


def test_truncated_gradients(backend):
    x, first, k = T.dvector("x"), T.dscalar("first"), T.iscalar("k")
    cases = []
    for limit, expected, by_first in [(2, [0, 0, 1, 1], 0), (k, [0, 1, 1, 1], 0), (9, [1, 1, 1, 1], 1)]:
        last = scan(add, x, first, truncate_gradient=limit)[0][-1]
        cases += [(last, 10), (grad(last, x), expected), (grad(last, first), by_first)]
    cases.append((grad(scan(add, x, first, truncate_gradient=2)[0].sum(), x), [0, 0, 2, 1]))
    tapped = scan(add, outputs_info={"initial": x, "taps": [-2, -1]}, n_steps=4, truncate_gradient=k)[0]
    cases.append((grad(tapped[-1], x), [0, 2, 0, 0]))
    state = [{"initial": x, "taps": [-2, -1]}, None]
    (repeated, _), _ = scan(lambda older, newer: [older, newer], outputs_info=state, n_steps=4, truncate_gradient=k)
    cases.append((grad(repeated.sum(), x), [0, 2, 0, 0]))
    check([x, first, k], [[1, 2, 3, 4], 0, 3], cases)


def test_until_keeps_the_stopping_step_and_allocates_nothing_for_the_bound(backend):
    a, limit = T.dscalar("a"), T.dscalar("limit")
    y, _ = scan(lambda s: (s * a, until(s * a > limit)), outputs_info=ZERO + 1, n_steps=10**9)
    f = function([a, limit], [y, grad(y[-1], a)])
    for bound, steps in [(5, 3), (0, 1), (2.0**39, 40)]:
        values, slope = f(2, bound)
        assert_allclose(values, 2.0 ** np.arange(1, steps + 1))
        assert_allclose(slope, steps * 2.0 ** (steps - 1))


def test_one_function_for_any_length_even_none(backend):
    x, w = T.dmatrix("x"), T.dmatrix("w")
    h, _ = scan(lambda x, h: T.tanh(T.dot(x, w) + T.dot(h, w)), x, T.zeros_like(w[0]))
    f = function([x, w], [h, *grad(h.sum(), [x, w])])
    weights = np.array([[0.5, -0.2], [0.1, 0.3]])
    for n in (3, 0, 1):
        rows, state, expected = np.arange(2.0 * n).reshape(n, 2), np.zeros(2), np.zeros((n, 2))
        for t in range(n):
            expected[t] = state = np.tanh((rows[t] + state) @ weights)
        result, by_x, by_w = f(rows, weights)
        assert result.shape == by_x.shape == (n, 2) and by_w.any() == (n > 0)
        assert_allclose(result, expected)


def test_shared_updates_in_the_step(backend):
    count, total, ticks = shared(0), shared(np.zeros(2)), shared(0)
    ticks.default_update = ticks + 10
    closed_over, passed = count * 2, count * 3
    y, updates = scan(
        lambda k: ([closed_over + ticks, k], [(count, count + 1), (total, total + count)]),
        n_steps=3,
        non_sequences=passed,
    )
    assert isinstance(updates, OrderedUpdates) and list(updates) == [count, total, ticks]
    f = function([], y, updates=updates)
    assert_array_equal(f(), [[0, 12, 24], [0, 0, 0]])
    assert_array_equal(f(), [[36, 48, 60], [9, 9, 9]])
    assert (count.get_value(), ticks.get_value(), total.get_value()[0]) == (6, 60, 15)


@pytest.mark.parametrize("streams", [MRG_RandomStreams, RandomStreams])
def test_random_draws_in_the_step(backend, streams):
    rng, x = streams(7), T.dvector("x")
    y, updates = scan(lambda: x * rng.uniform((2,), dtype="float64"), n_steps=3)
    f = function([x], [y, grad(y.sum(), x)], updates=updates)
    (first, slope), (second, _) = f([1, 1]), f([1, 1])
    assert len({*first.flat, *second.flat}) == 12
    assert_allclose(slope, first.sum(0))


def test_without_its_updates_a_random_state_moves_one_step_a_call(backend):
    rng = MRG_RandomStreams(7)
    f = function([], scan(lambda: rng.uniform((2,)), n_steps=3)[0])
    assert_array_equal(f()[1:], f()[:-1])


def test_a_failing_call_changes_nothing(backend):
    table, positions, n, count = T.dvector("table"), T.lvector("positions"), T.lscalar("n"), shared(0)
    y, updates = scan(lambda i, s: (s + table[i], {count: count + 1}), positions, ZERO, n_steps=n)
    f = function([table, positions, n], y[-1], updates=updates)
    for arguments, error, text in [
        (([0, 5], 2), IndexError, "out of bounds"),
        (([0, 1], 3), ValueError, "positions is shorter"),
        (([0, 1], -2), IndexError, "negative"),
    ]:
        with pytest.raises(error, match=text):
            f([1, 2], *arguments)
    assert count.get_value() == 0 and f([1, 2], [0, 1], 2) == 3


def test_the_logarithm_of_a_softmax_in_the_step_is_stable(backend):
    x = T.dtensor3("x")
    p, _ = scan(lambda x, s: T.nnet.softmax(x + 0 * s), x, x[0])
    cost = -T.log(p[:, 0, 0]).sum()
    check([x], [[[[0, 1000]]] * 2], [(cost, 2000), (grad(cost, x), [[[-1, 1]]] * 2)])


def test_checkpoints(backend):
    x, a = T.dvector("x"), T.dscalar("a")
    every, _ = scan(lambda x, s, a: T.sin(s * a + x), x, ZERO, a)
    some, _ = scan_checkpoints(lambda x, s, a: T.sin(s * a + x), x, ZERO, a, save_every_N=3)
    f = function([x, a], [some, grad(some[-1], a), every[[2, 5, 6]], grad(every[-1], a)])
    results = f(np.linspace(0, 1, 7), 0.9)
    assert_allclose(results[0], results[2])
    assert_allclose(results[1], results[3])


def test_what_a_step_may_return():
    x, w = T.dvector("x"), shared(0.0)
    one, updates = scan(lambda a: [a], x)
    assert one.ndim == 1 and not updates
    assert len(scan(lambda a: a, x, return_list=True)[0]) == 1
    assert len(scan(lambda a: (a, a + 1), x)[0]) == 2
    for step in (lambda a: {w: a}, lambda a: [(w, a)], lambda a: ([], {w: a}), lambda a: ({w: a}, until(a > 0))):
        outputs, updates = scan(step, x)
        assert outputs is None and list(updates) == [w]
    for step in (lambda a: (a, {w: a}, until(a > 0)), lambda a: ([a], [(w, a)]), lambda a: (a, [])):
        assert scan(step, x)[0].type == x.type
    for step in (lambda a: 1.0, lambda a: ({w: a}, a), lambda a: None, lambda a: (until(a > 0), a)):
        with pytest.raises(ValueError, match="must return its outputs"):
            scan(step, x)


@pytest.mark.parametrize(
    "options, error, text",
    [
        ({"outputs_info": np.float32(0)}, ValueError, "same dtype"),
        ({"outputs_info": [ZERO, None]}, ValueError, "returned 1 outputs"),
        ({"outputs_info": {"initial": np.zeros(2), "taps": [0]}}, ValueError, "negative"),
        ({"outputs_info": {"taps": [-1]}}, ValueError, "needs a state"),
        ({"outputs_info": ZERO, "n_steps": T.dscalar()}, ValueError, "integer scalar"),
        ({"outputs_info": ZERO, "sequences": None}, ValueError, "how many steps"),
        ({"outputs_info": ZERO, "sequences": T.dmatrix()}, ValueError, "same rank"),
    ],
)
def test_bad_arguments(options, error, text):
    with pytest.raises(error, match=text):
        scan(add, **{"sequences": T.dvector(), **options})


def test_what_the_outer_graph_sees():
    x, ignored, w, other = T.dvector("x"), T.dscalar("ignored"), shared(2.0, "w"), shared(3.0, "other")
    (y, z), _ = scan(lambda a, _: [a * w, a * other], x, non_sequences=ignored)
    assert {w, ignored} <= set(inputs([y]))
    assert function([x, ignored], grad(y.sum(), w))([1, 2], 0) == 3
    for unrelated in (ignored, other):
        with pytest.raises(DisconnectedInputError):
            grad(y.sum(), unrelated)
    with pytest.raises(MissingInputError, match="'w'"):
        scan(lambda a: a * w, x, strict=True)
    scaled = scan(lambda a, k: a * k, x, non_sequences=w * 2, strict=True)[0]
    assert_array_equal(function([x], scaled, givens={w: other})([1, 2]), [6, 12])


def test_test_values(monkeypatch):
    monkeypatch.setattr(config, "compute_test_value", "raise")
    x, seen = T.dvector("x"), []
    x.tag.test_value = np.array([1.0, 2, 3])

    def step(a, older, newer):
        seen.extend(item.tag.test_value for item in (a, older, newer))
        return a * older + newer

    y, _ = scan(step, x, {"initial": x[1:], "taps": [-2, -1]})
    assert seen == [1, 2, 3]
    assert_array_equal(y.tag.test_value, [5, 11, 26])
    assert_array_equal(grad(y[0], x).tag.test_value, [2, 1, 1])


def test_pickling():
    x = T.dvector("x")
    y, _ = scan(lambda a, s: a * s, x, ZERO + 1, truncate_gradient=2)
    x, y = pickle.loads(pickle.dumps((x, y)))
    assert_array_equal(grad(y[-1], x).eval({x: [2, 3, 4]}), [0, 8, 6])


def test_ordered_updates():
    a, b = shared(0.0), shared(0.0)
    updates = OrderedUpdates({a: b})
    assert list([(b, a)] + updates) == [b, a] and list(updates + {b: a, a: b}) == [a, b]
    with pytest.raises(KeyError):
        updates.update({b: a, a: a})
    with pytest.raises(TypeError):
        updates[a + 1] = a
    assert list(updates) == [a]
