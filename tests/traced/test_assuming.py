"""Values that Python itself needs: a trace takes those of its call, and checks them at the others."""

import numpy as np
import pytest

import tensorfuse
from tensorfuse import TracingError, grad, jit, vmap

VECTORS = [np.array(x) for x in ([1.0, 1], [-1.0, -2], [3.0, 1], [0.0, 0], [1.5, 0.5], [-3.0, 4], [3.0, 2])]


def unit(v):
    length = np.linalg.norm(v)
    if length == 0:
        return v
    return v / length


def structures(x):
    if x.sum() < 0:
        return None
    return "large" if x[0] > 2 else [x, x * 2]


def by_name(x):
    kind = "linear" if x.max() < 2 else "squares"
    return {"linear": lambda v: v * 2, "squares": np.square}[kind](x).sum()


def distinct(x):
    if len(set(x.astype(int))) != len(x):
        raise ValueError("repeated")
    return x.prod()


def depth(x):
    return 0 if x[0] <= 0 else 1 + depth(x - 1)


def checked_first(x):
    assert x[0] >= 0, "negative"
    return "abcd"[x.astype(int)[0]]


def outcome(f, *args):
    try:
        return repr(f(*args))
    except (ValueError, AssertionError) as error:
        return type(error), str(error).split("\n")[0]


@pytest.mark.parametrize(
    "f", [structures, by_name, distinct, depth, checked_first, lambda x: list(x[x > 0]), lambda x: unit(x.astype(int))]
)
def test_each_path_has_its_trace(backend, f):
    jitted = jit(f)
    for x in VECTORS:
        assert outcome(jitted, x) == outcome(f, x)
    traces = jitted.traces
    assert [outcome(jitted, x) for x in VECTORS] == [outcome(f, x) for x in VECTORS] and jitted.traces == traces


def test_eigenvalues_are_real_where_numpys_are(backend):
    f = jit(lambda a: (*np.linalg.eig(a), np.linalg.eigvals(a)))
    for a in (np.diag([1.0, 2]), np.array([[0.0, 1], [-1, 0]]), np.array([[2.0, 1], [0, 3]]), np.eye(2)):
        for ours, theirs in zip(f(a), f.__wrapped__(a), strict=True):
            assert ours.dtype == theirs.dtype and np.allclose(ours, theirs)
    assert f.traces == 2
    noisy = jit(lambda a: (np.linalg.eigvals(a), tensorfuse.callback(lambda: None, None))[0])
    assert noisy(np.eye(2)).tolist() == [1, 1]


def test_a_call_that_goes_to_another_trace_writes_and_draws_once(backend):
    def step(x, total, log, rng):
        total += x
        log.append(rng.random())
        return "up" if total[1] + rng.normal() > 2 else None

    found = []
    for f in (jit(step), step):
        state = np.zeros(2), [], np.random.default_rng(0)
        found.append(([f(x, *state) for x in VECTORS], state[0].tolist(), state[1], state[2].random()))
    assert found[0] == found[1] and {*found[0][0]} == {"up", None}


def test_gradients_follow_the_path(backend):
    for slope in (grad(by_name), jit(grad(by_name))):
        assert [slope(x).tolist() for x in VECTORS[:3]] == [[2, 2], [2, 2], [6, 2]]


def test_a_row_that_may_be_its_own_view_is_written_back_in_a_loop(backend):
    def normalised(rows):
        for i in range(len(rows)):
            rows[i] = unit(rows[i])

    f, rows = jit(normalised), np.tile([[0.0, 0], [3, 4]], (50, 1))
    f(rows), f(np.ones((100, 2)))
    assert np.allclose(rows[-2:], [[0, 0], [0.6, 0.8]]) and f.traces == 1


def test_nothing_is_assumed_where_a_call_could_not_start_again():
    seen = []

    def noisy(x):
        tensorfuse.callback(lambda v: seen.append(v), None, x)
        return structures(x)

    for refused in (jit(noisy), lambda x: vmap(by_name)(x[None]), lambda x: jit(by_name).export("numpy", x)):
        with pytest.raises(TracingError, match="depends on a traced value"):
            refused(VECTORS[0])
    assert not seen
    with pytest.raises(TracingError, match="recursion as a loop"):
        jit(depth)(np.full(1, 200.0))


def test_the_warning_names_the_line():
    f = jit(lambda x: "ab" * x.argmax())
    with pytest.warns(tensorfuse.RetraceWarning, match=r"the value that line \d+ needs was 8 and is 9"):
        assert [len(f(row)) for row in np.eye(10)] == list(range(0, 20, 2))


def test_a_list_that_becomes_an_array_needs_no_assumption(backend):
    def levels(graph):
        level, frontier = np.full(len(graph), -1), [0]
        level[0] = 0
        while True:
            reached = graph[frontier].any(0) & (level < 0)
            if not reached.any():
                break
            level[reached] = level.max() + 1
            (frontier,) = np.where(reached)
        return level

    f = jit(levels)
    for graph in (np.eye(5, k=1) > 0, np.ones((5, 5), bool), np.eye(5) > 0):
        assert f(graph).tolist() == levels(graph).tolist()
    assert f.traces == 1


def test_a_check_of_a_captured_array_needs_no_trace_for_each_value(backend):
    weights = np.ones(3)

    @jit
    def weighted(x):
        if weights.min() < 0:
            raise ValueError("negative")
        return weights @ x

    for k in range(3):
        weights[0] = k
        assert weighted(np.ones(3)) == k + 2
    weights[0] = -1
    with pytest.raises(ValueError, match="negative"):
        weighted(np.ones(3))
    assert weighted.traces == 1


def test_a_string_is_chosen_beside_a_call_on_the_host(backend):
    stats = pytest.importorskip("scipy.stats")

    def verdict(v):
        if stats.norm.cdf(v.sum()) > 0.5:
            word = "high"
        else:
            word = "low"
        return word

    compiled = jit(verdict)
    assert [compiled(v) for v in VECTORS] == [verdict(v) for v in VECTORS] and compiled.traces == 2
