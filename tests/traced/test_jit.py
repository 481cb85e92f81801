import math
import pickle
import threading
import warnings
from collections import namedtuple
from dataclasses import dataclass

import numpy
import pytest
import scipy.special

import tensorfuse
import tensorfuse.numpy as np
import tensorfuse.tensor as T
from tensorfuse import TracingError, jit
from tests.traced.compare import agrees, assert_same, needs_numpy_2

V = numpy.array([1.0, -2.0, 3.0, 0.5])
TABLE = numpy.array([10, 20, 30])
Pair = namedtuple("Pair", "first second")


@dataclass
class Body:
    position: numpy.ndarray
    time: float
    name: str = "moon"


@jit
def doubled(x):
    return 2 * x


def test_outside_a_trace_the_namespace_is_numpy():
    assert np.sin is numpy.sin and np.float32 is numpy.float32 and np.linalg.solve is numpy.linalg.solve
    assert type(np.zeros(2)) is numpy.ndarray and T.sum is not numpy.sum
    assert np.random.default_rng(1).random() == numpy.random.default_rng(1).random()


def test_nested_arguments_and_results(backend):
    def f(tree, body):
        return {"z": Pair(tree["b"][0] + body.position, None), "a": [Body(tree["a"] * body.time, 1.5), "text"]}

    got = agrees(f, {"b": [V], "a": V}, Body(V, 2.0))
    assert list(got) == ["z", "a"] and type(got["z"]) is Pair and type(got["a"][0]) is Body


def test_writes_reach_the_callers_arrays_and_containers(backend):
    def step(body, log):
        body.position[1:] += body.time
        body.time += 0.5
        log["peak"] = body.position.max()
        return body, body.position[::2]

    body, log, f = Body(V.copy(), 1.0), {"peak": numpy.float64(0)}, jit(step)
    for _ in range(2):
        returned, view = f(body, log)
    assert returned is body and view.base is body.position and f.traces == 1
    assert body.time == 2 and log == {"peak": 5.5} and body.position.tolist() == [1, 0.5, 5.5, 3]


def test_one_array_given_twice_and_overlapping_ones():
    def f(a, b):
        a += 1
        return b * 2

    x, g = V.copy(), jit(f)
    assert g(x, V.copy())[0] == 2 and g(x, x)[0] == 6 and g(x, V.copy())[0] == 2
    with pytest.raises(TracingError, match="writes into a, which overlaps b"):
        g(x[1:], x[:-1])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only.*writes into a"):
        g(x, V)


def test_a_failing_call_writes_nothing(backend):
    def f(x, i):
        x += 1
        return x[i]

    x = V.copy()
    with pytest.raises(IndexError, match=r"(?s)index 9.*return x\[i\]"):
        jit(f)(x, numpy.array([9]))
    assert (x == V).all()


@needs_numpy_2
def test_python_numbers_are_weak_and_need_no_new_trace(backend):
    f = jit(lambda x, rate, t: (x[t % 4] * (1 - 0.9**t), x[t % 3 : t % 3 + 2] * rate if t > 0 else x, 2**t))
    x = V.astype("float32")
    for t in range(60, 70):
        assert_same(f(x, 0.1 * t, t), f.__wrapped__(x, 0.1 * t, t))
    assert f.traces == 1
    agrees(lambda v: ((v > 0) * 100 * 2, v.astype("int8") + 100, v.astype("uint8") < -1, v // 0.1), V + 2)
    with pytest.raises(OverflowError, match="300"):
        jit(lambda x, n: x + n)(numpy.ones(2, "int8"), 300)


def test_numbers_that_decide_something_are_pinned():
    def f(x, n, dt):
        assert isinstance(n, int) and isinstance(x, np.ndarray) and isinstance(x[0], np.float64)
        return np.zeros(n) + sum(x[i] for i in range(int(np.ceil(1 / dt)))) * math.sqrt(dt)

    g = jit(f)
    for n, dt in ((2, 0.5), (3, 0.5), (3, 0.3), (2, 0.5)):
        assert_same(g(V, n, dt), f(V, n, dt))
    assert g.traces == 2


def test_static_arguments():
    f = jit(lambda x, axes, how="sum": getattr(x, how)(axes), static_argnames="axes")
    x = numpy.ones((2, 3))
    assert f(x, (0,)).shape == (3,) and f(x, axes=(1,), how="max").tolist() == [1, 1] and f(x, (0, 1)) == 6
    with pytest.raises(TypeError, match="axes.*hashable.*list"):
        f(x, [0])
    with pytest.raises(ValueError, match="'axis'"):
        jit(lambda x: x, static_argnames="axis")


def test_the_cache_is_bounded_and_warns_once(monkeypatch):
    monkeypatch.setattr("tensorfuse.trace.jitted.CACHE_SIZE", size := 40)
    f = jit(lambda x: x + len(list(x)), backend="numpy")
    with pytest.warns(tensorfuse.RetraceWarning, match=r"x was float64\[8\] and is float64\[9\]") as caught:
        for n in range(size + 5):
            f(numpy.ones(n))
    assert len(caught) == 1 and caught[0].filename == __file__ and len(f._replays) == size
    f(numpy.ones(30)), f(numpy.ones(60)[::2])
    assert f.traces == size + 5
    for n in range(size + 5):  # a cycle that does not fit still finds most
        f(numpy.ones(n))
    assert f.traces < 1.5 * (size + 5)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: list(filter(None, x > 0)), "np.where"),
        (lambda x: "ab" * x.argmin(), "as a length, a count"),
        (lambda x: ["a", "b"][x.argmin()], "np.asarray"),
        (lambda x: x.astype("U3"), "cannot be traced"),
        (lambda x: x.view("int64"), "astype"),
        (lambda x: x.resize(2), "reshape"),
        (lambda x: np.einsum("i->i", x).fill(0), "copy"),
    ],
)
def test_what_cannot_be_matched_is_an_error_at_the_users_line(function, words, monkeypatch):
    monkeypatch.setattr("tensorfuse.trace.flow.assuming.MOST", 0)
    with pytest.raises(TracingError, match=words) as caught:
        jit(function)(V.copy())
    assert f'"{__file__}", line {function.__code__.co_firstlineno}' in str(caught.value)


def test_an_array_that_outlives_its_trace_is_refused():
    def f(x):
        kept = []
        tensorfuse.vmap(lambda a: kept.append(a + 1))(x)
        return kept[0] * 2

    with pytest.raises(TracingError, match="has returned"):
        jit(f)(V)


def test_shapes_that_depend_on_data(backend):
    def f(x, y):
        chosen = x[x > 0]
        both = np.concatenate([chosen, y[np.nonzero(x > 1)]])
        return chosen * y[x > 0], both.mean(), np.sort(both)[::-1], chosen.shape[0], chosen.reshape(-1, 1) + x

    g = jit(f)
    for x in (V, -V, V * V):
        assert_same(g(x, V), f(x, V))
    assert g.traces == 1
    with pytest.raises(ValueError, match="zero-size"):
        jit(lambda x: x[x > 9].max())(V)


def test_tensor_and_numpy_itself_work_too(backend):
    def with_tensor(x):
        y = T.zeros(x.shape)
        y[1:] = T.sum((x > 0) * 100 * 2) + T.sqr(x[1:]) + T.nnet.relu(x[1:])
        return y == 601

    def with_numpy(x, i):
        y = numpy.zeros(4)
        y[:3] = TABLE[i] + scipy.special.logsumexp(x)
        y += numpy.linalg.norm(x) + scipy.special.erf(x)
        return numpy.array([y, x])

    assert jit(with_tensor)(V).tolist() == [False] * 4 and jit(with_tensor)(V * 0 + [1, 1, 0, 1])[2] == 0
    agrees(with_numpy, V, numpy.array([2, 0, 1]))


def test_a_change_to_what_it_closes_over_is_seen():
    class Model:
        def __init__(self):
            self.w = V.copy()

        @jit
        def predict(self, x):
            return x @ self.w * scale

    model, scale = Model(), 1
    assert model.predict(V) == V @ V
    model.w[0], scale = 0, 2
    assert model.predict(V) == 2 * (V @ V - 1) == model.predict(V) and Model.predict.traces == 2


def test_compiled_functions_and_shared_variables(backend):
    w, calls, x = tensorfuse.shared(numpy.ones((4, 2)), "w"), tensorfuse.shared(0), T.dmatrix("x")
    layer = tensorfuse.function([x], T.tanh(x @ w), updates={calls: calls + 1})

    @jit
    def f(v):
        first = layer(v[None])
        w.set_value(w.get_value() * 2)
        return first + layer(v[None]) + (w * v[:, None]).sum() + np.sum(calls)

    for k, scale in enumerate((1, 2), 1):
        expected = numpy.tanh(V.sum() * scale) + numpy.tanh(V.sum() * 2 * scale) + 4 * scale * V.sum() + 2 * k
        assert_same(f(V), numpy.full((1, 2), expected))
    assert calls.get_value() == 4 and f.traces == 1
    with pytest.raises(TypeError, match=r"input 'x'.*shape \(4,\)"):
        jit(lambda v: layer(v))(V)


def draws(rng, x):
    y = x.copy()
    rng.shuffle(y)
    rows = rng.choice(4, 2, replace=False, p=abs(x) / abs(x).sum())
    return (
        y,
        x[rows],
        rng.normal(x, 2),
        rng.poisson(abs(x)),
        rng.uniform(size=(2, 2)),
        rng.permutation(5),
        rng.beta(1, 2),
    )


@pytest.mark.parametrize("make", [numpy.random.default_rng, numpy.random.RandomState, np.random.default_rng])
def test_a_generator_draws_numpys_numbers_anew(backend, make):
    ours, theirs = make(3), make(3)
    given, closed = jit(draws), jit(lambda x: draws(ours, x))
    for call in (lambda: given(ours, V), lambda: closed(V)) * 2:
        assert_same(call(), draws(theirs, V))
    assert ours.random() == theirs.random() and given.traces == closed.traces == 1


def test_seeds_inside_and_the_global_generator():
    def seeded(x, seed):
        np.random.seed(seed)
        return np.random.default_rng(seed).integers(0, 9, 4) + np.random.randn(4) * x + np.random.randint(5)

    f, noisy = jit(seeded), jit(lambda: numpy.random.rand())
    for seed in (1, 2, 1):
        assert_same(f(V, seed), seeded(V, seed))
    assert f.traces == 1 and noisy() != noisy()


def test_explain_compare_and_pickle(backend):
    f, x = jit(lambda x: np.multiply(x, 2, out=x).sum()), V.copy()
    assert backend in f.explain(x) == f.explain()
    assert tensorfuse.compare(f, x, backends=["numpy", backend]).agrees and (x == V).all()
    assert pickle.loads(pickle.dumps(doubled)) is doubled


@pytest.mark.engine("jax")
def test_export_tune_and_native_outputs():
    f = jit(lambda x, k: np.tanh(x) * k)
    apply, params = f.export("jax", V.astype("float32"), 3.0)
    assert numpy.allclose(apply(params, V.astype("float32")), numpy.tanh(V) * 3)
    native = jit(lambda x: x + 1, backend="jax", native_outputs=True)
    assert type(native(V)) is not numpy.ndarray and native(native(V))[0] == 3
    with tensorfuse.Session("auto"):
        assert f.tune(V, 2.0) in tensorfuse.available_backends()


def test_threads_trace_apart():
    f, results = jit(lambda x: np.zeros(x.shape) + x), {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: f(numpy.ones(n))})) for n in range(6)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert [results[n].sum() for n in range(6)] == list(range(6))


@pytest.mark.extras
def test_einops_and_the_array_api():
    import array_api_compat
    import einops
    import einops.array_api

    def f(x):
        xp = array_api_compat.array_namespace(x)
        y = einops.rearrange(x, "a (b c) -> c a b", c=2) + einops.array_api.reduce(x, "a (b c) -> a b", "max", c=2)
        return xp.concat([xp.astype(y, xp.float32), einops.repeat(xp.ones((2, 2), dtype=xp.float32), "a b -> 1 a b")])

    agrees(f, numpy.arange(8.0).reshape(2, 4))
