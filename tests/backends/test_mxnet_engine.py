"""The mxnet backend: its own objects and modes, and what MXNet gets wrong alone."""

import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.backend import registry
from tensorfuse.tensor import slinalg
from tensorfuse.tensor.signal.pool import pool_2d

pytestmark = pytest.mark.engine("mxnet")


@pytest.fixture
def mx():
    with tensorfuse.Session("mxnet"):
        yield sys.modules["mxnet"]


def agree(inputs, outputs, *calls, tolerance=0.0):
    f, reference = (tensorfuse.function(inputs, outputs, backend=name) for name in ("mxnet", "numpy"))
    for values in calls:
        for got, expected in zip(f(*values), reference(*values), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            if tolerance:
                assert_allclose(got, expected, tolerance, tolerance)
            else:
                assert_array_equal(got, expected)
    assert "host nodes: none" in f.explain()


def test_it_imports_silently_and_no_division_kills_the_process():
    code = (
        "import numpy, tensorfuse, tensorfuse.tensor as T\n"
        "before = vars(numpy)['__getattr__']\n"
        "x, y = T.lvectors(2)\n"
        "f = tensorfuse.function([x, y], [x // y, x % y], backend='mxnet')\n"
        "assert [r.tolist() for r in f([-2**63], [-1])] == [[-2**63], [0]]\n"
        "assert vars(numpy)['__getattr__'] is before\n"
        "try: f([1], [0])\n"
        "except ZeroDivisionError: print('raised')\n"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout, result.stderr) == (0, "raised\n", "")


def test_a_missing_device_is_refused():
    with pytest.raises(ValueError, match="'cuda:99' is not there"):
        tensorfuse.Session("mxnet", device="cuda:99")


def test_an_array_beyond_its_limit_is_refused(mx):
    n = T.lscalar()
    with pytest.raises(MemoryError, match="2\\*\\*31"):
        tensorfuse.function([n], T.arange(n).sum())(2**31)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_integers_are_exact_and_wrap(dtype):
    x, y = (T.vector(dtype=dtype) for _ in range(2))
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = np.array([high, high - 2, low, low + 1, 7], dtype), np.array([3, high, 5, low or 1, low + 2], dtype)
    outputs = [
        x + y,
        x - y,
        x * y,
        x // y,
        x % y,
        abs(x),
        ~x,
        x ^ y,
        x.max(),
        x.sum(dtype="int64", acc_dtype="int64"),
        x.cumsum(),
        x.argsort(),
    ]
    agree([x, y], [*outputs, x.astype("int16"), x.astype("uint32")], (a, b))


def test_arrays_of_many_axes():
    x, y = (T.TensorType("float64", [flag and axis % 2 == 0 for axis in range(8)])() for flag in (False, True))
    part = x[:, 1:, :, :, :, :, :, ::-1]
    outputs = [x.T + 1, x * y, T.switch(x > y, x, y), x.sum((0, 2, 4, 6)), x.argmax(3), T.inc_subtensor(part, 1)]
    agree([x, y], outputs, (np.arange(256.0).reshape((2,) * 8), np.arange(16.0).reshape((1, 2) * 4) * 9))


def test_order_is_stable_with_nan_last_and_the_last_write_wins():
    x, i = T.dvector(), T.lvector()
    rng = np.random.RandomState(0)
    values = rng.choice([np.nan, np.inf, -np.inf, 0, 1], 3000), rng.randint(50, size=3000)
    agree([x, i], [x.argsort(), x.sort(), x.argmax(), T.set_subtensor(x[i], T.arange(3000))], values)


def test_loops_give_each_call_its_own_answer():
    xs, w = T.dmatrix(), T.dmatrix()
    states, _ = tensorfuse.scan(lambda x, h: T.tanh(T.dot(h, w) + x), xs * 2, T.zeros(3, "float64"))
    rng = np.random.RandomState(0)
    calls = [(rng.randn(n, 3), rng.randn(3, 3)) for n in (5, 5, 5, 0, 1)]
    agree([xs, w], [states, *T.grad((states**2).sum(), [xs, w])], *calls, tolerance=1e-10)


def test_float32_networks_run_on_onednn_and_leave_their_weights_alone():
    rng = np.random.RandomState(0)
    values = [rng.randn(*shape).astype("float32") / 4 for shape in ((16, 3, 3, 3), (32, 16, 2, 2), (128, 64))]
    weights, x = list(map(tensorfuse.shared, values)), T.ftensor4()
    hidden = T.tanh(pool_2d(T.nnet.conv2d(x, weights[0], border_mode="half"), (2, 2), ignore_border=True))
    cost = T.nnet.softmax(T.dot(T.nnet.conv2d(hidden, weights[1], subsample=(2, 2)).flatten(2), weights[2]))[:, 0].sum()
    calls = [(rng.randn(8, 3, 8, 8).astype("float32"),) for _ in range(3)]
    agree([x], [cost, *T.grad(cost, weights), *weights], *calls, tolerance=1e-4)


def test_rows_of_a_table_are_updated_in_place_and_not_after_an_error(mx):
    table, i, d = tensorfuse.shared(np.zeros((50, 2))), T.lvector(), T.lscalar()
    f = tensorfuse.function([i, d], table[i], updates={table: T.inc_subtensor(table[i], (i // d)[:, None])})
    f([3, 4, 3], 1)
    (before,) = table.container.copies.values()
    assert f([3, 4, 4], 1)[:, 0].tolist() == [6, 4, 4] and list(table.container.copies.values()) == [before]
    with pytest.raises(ZeroDivisionError):
        f([3, 4, 3], 0)
    assert table.get_value()[:6, 0].tolist() == [0, 0, 0, 9, 12, 0]


def test_an_error_on_a_worker_thread_is_raised_by_its_own_call(mx):
    x, count = T.dmatrix(), tensorfuse.shared(0)
    f = tensorfuse.function([x], slinalg.cholesky(x), updates={count: count + 1})
    with pytest.raises(np.linalg.LinAlgError):
        f(-np.eye(2))
    assert_array_equal(f(4 * np.eye(2)), 2 * np.eye(2))
    assert count.get_value() == 1
    mx.nd.waitall()


def test_the_users_modes_and_arrays_are_left_as_they_were(mx):
    x, value = T.fvector(), np.ones(3, "float32")
    f = tensorfuse.function([x], x.sum())
    with mx.autograd.record(train_mode=False):
        assert f(value) == 3 and mx.autograd.is_recording() and not mx.autograd.is_training()
    with mx.np_shape():
        assert f(value) == 3 and mx.is_np_shape()
    assert f(mx.nd.ones(3)) == 3 and not mx.is_np_shape() and value.flags.writeable


def test_threads_share_a_function_over_many_shapes(mx):
    x = T.dvector()
    f = tensorfuse.function([x], T.dot(x, x))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: f(np.full(k % 70, k)), range(280))) == [k % 70 * k * k for k in range(280)]


def test_the_helpers_take_mxnets_own_objects(mx):
    helpers = registry.load("mxnet")
    a, b, c = map(mx.sym.var, "abc")
    w, array = mx.gluon.Parameter("w", shape=(2,)), mx.nd.zeros(2)
    w.initialize()
    assert all(map(helpers.is_variable, (a, a + b, w, T.vector()))) and not helpers.is_variable(array)
    assert [x.name for x in helpers.get_inputs([a + b, b + c])] == ["b", "c", "a"]
    assert helpers.shape(a).eval(a=array)[0].asnumpy().tolist() == [2] and helpers.shape(w) == (2,)
    for holder in (w, array):
        helpers.set_value(holder, [1, 2])
        assert helpers.get_value(holder).tolist() == [1, 2]
        with pytest.raises(TypeError, match="Cannot set"):
            helpers.set_value(holder, np.ones(2, "float64") / 3)
        with pytest.raises(ValueError, match="cannot resize"):
            helpers.set_value(holder, np.ones(3, "float32"))
    with pytest.raises(TypeError, match="holds no value"):
        helpers.get_value(a)
    with pytest.raises(TypeError, match="no graph"):
        helpers.get_inputs(array)


@pytest.mark.parametrize("shape", [(9, 8, 16, 17), (2000, 3, 2, 2), (2, 2, 3, 1500)])
def test_large_sums(shape):
    x, values = T.dtensor4(), np.random.RandomState(0).rand(*shape)
    values[1, 1, 1, 1], values[0, 0, 0, 0] = np.inf, np.nan
    axes = [axes for n in range(1, 5) for axes in itertools.combinations(range(4), n)]
    for found, over in zip(tensorfuse.function([x], [x.sum(k) for k in axes])(values), axes, strict=True):
        assert_allclose(found, values.sum(over), 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("shape", [(9, 40, 3, 31), (1031, 17), (2, 3, 2, 5, 4, 2, 48), (6000, 4)])
def test_large_arrays_take_other_kernels_to_the_same_results(shape, dtype):
    rng, rank = np.random.default_rng(0), len(shape)
    choices = [tuple(np.flatnonzero(rng.random(rank) < 0.5).tolist()) for _ in range(8)]

    def f(x):
        totals = [x.sum(axes, keepdims=True) for axes in choices]
        stretched = [y for total in totals for y in (total - x, np.broadcast_to(total, shape) * 1)]
        return [
            *totals,
            *stretched,
            *(np.flip(x, axes) + 1 for axes in choices),
            np.sign(x),
            np.concatenate([x, x[:, :2]], 1),
        ]

    x = rng.integers(-3, 4, shape).astype(dtype)
    for ours, numpys in zip(tensorfuse.jit(f, backend="mxnet")(x), f(x), strict=True):
        assert_array_equal(ours, numpys)


def test_what_a_step_prepares_from_fixed_values_is_made_outside_the_loop(monkeypatch):
    from tensorfuse.backend.mxnet import engine

    texts, usual = [], engine.CachedGraph
    monkeypatch.setattr(engine, "CachedGraph", lambda text: texts.append(text) or usual(text))
    h, w = T.fmatrix(), T.fmatrix()
    last = tensorfuse.scan(lambda h: T.tanh(h @ w), outputs_info=h, n_steps=5)[0][-1]
    values = np.random.default_rng(0).normal(0, 0.2, (2, 40, 40)).astype("float32")
    ours, numpys = (tensorfuse.function([h, w], last, backend=name)(*values) for name in ("mxnet", "numpy"))
    assert_allclose(ours, numpys, atol=1e-5)
    (step,) = (body for node in json.loads(texts[0])["nodes"] for body in node.get("subgraphs", ()))
    assert {node["op"] for node in step["nodes"]} <= {"null", "FullyConnected", "tanh", "_copy"}
