"""How functions run on TensorFlow: the choice of XLA, variables, memory, and the user's own modes."""

import gc
import itertools
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

import tensorfuse
from tensorfuse import tensor as T

pytestmark = pytest.mark.engine("tensorflow")


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(params=["never", "always"])
def jit(request, monkeypatch):
    monkeypatch.setenv("TENSORFUSE_TF_JIT", request.param)
    return request.param


@pytest.fixture
def builds(monkeypatch):
    """For each kernel that is built, whether it is for XLA."""
    from tensorfuse.backend.tensorflow import kernels

    monkeypatch.setenv("TENSORFUSE_TF_JIT", "auto")
    built, build = [], kernels.build
    monkeypatch.setattr(kernels, "build", lambda *args: built.append(args[3:] == (True,)) or build(*args))
    return built


def function(*args, **kwargs):
    return tensorfuse.function(*args, backend="tensorflow", **kwargs)


def address(variable):
    """Where TensorFlow keeps a shared variable."""
    ((engine, state),) = variable.container.copies.items()
    return engine.native(state)._numpy().ctypes.data


def test_explain_says_how_it_runs(jit):
    x = T.dvector()
    f = function([x], T.sin(x) * 2)
    np.testing.assert_allclose(f([1, 2]), np.sin([1, 2]) * 2)
    assert ("XLA" in f.explain()) == (jit == "always")


def test_an_unknown_jit_setting_is_refused(monkeypatch):
    monkeypatch.setenv("TENSORFUSE_TF_JIT", "sometimes")
    with pytest.raises(ValueError, match="TENSORFUSE_TF_JIT must be one of auto, always, never"):
        function([], tensorfuse.shared(1.0) + 1)


def test_many_shapes_share_one_graph(builds):
    x = T.dvector()
    f = function([x], T.tanh(x * x + 1)[1:].sum() / x.shape[0])
    for n in range(1, 300):
        assert f(np.zeros(n)) == pytest.approx(np.tanh(1) * (n - 1) / n)
    assert True not in builds and len(builds) <= 2


@pytest.mark.parametrize("xla_wins", [True, False])
def test_a_hot_shape_tries_xla_and_updates_once_a_call(builds, monkeypatch, xla_wins):
    from tensorfuse.backend.tensorflow import choice

    record = choice._Contest._record
    monkeypatch.setattr(choice._Contest, "_record", lambda self, xla, _: record(self, xla, 1 + (xla != xla_wins)))
    monkeypatch.setattr(choice, "_kept", itertools.count(choice.MOST_KEPT - 1))
    x, total = T.dscalar(), tensorfuse.shared(0.0)
    f, g = (function([x], total, updates=[(total, total + abs(x) * 2 - 1)]) for _ in range(2))
    assert [f(1) for _ in range(30)] == list(range(30))
    assert builds == [False, True]
    assert ("XLA for 1 set" in f.explain()) == xla_wins
    assert [g(1) for _ in range(30)] == list(range(30, 60))
    assert builds == [False, True, False]  # the process has kept as much of XLA's code as it may


def test_what_xla_cannot_do_stays_on_the_plain_graph(monkeypatch):
    from tensorfuse.ops.linalg import Det

    monkeypatch.setenv("TENSORFUSE_TF_JIT", "always")
    x, calls = T.dmatrix(), tensorfuse.shared(0)
    f = function([x], Det()(x), updates=[(calls, calls + 1)])
    assert f(np.eye(2) * 3) == pytest.approx(9) and calls.get_value() == 1
    assert "XLA refused" in f.explain()


def test_rows_are_updated_in_place_after_they_are_read(jit):
    expected = np.arange(4000.0).reshape(1000, 4)
    table, i, k = tensorfuse.shared(expected), T.lvector(), T.lscalar()
    add = function([i], table[i], updates=[(table, T.inc_subtensor(table[i], table[0]))])
    move = function([k], table[k], updates=[(table, T.set_subtensor(table[k], table[k + 1]))])
    look = function([k], table[k : k + 2].sum())
    add([1]), move(2)
    place, expected = address(table), table.get_value()
    for _ in range(3):
        np.testing.assert_array_equal(add([0, 5, 5]), expected[[0, 5, 5]])
        np.add.at(expected, [0, 5, 5], expected[0].copy())
        np.testing.assert_array_equal(move(5), expected[5])
        expected[5] = expected[6]
        assert look(4) == expected[4:6].sum() and address(table) == place
    with pytest.raises(IndexError):
        add([3, 1000])
    np.testing.assert_array_equal(table.get_value(), expected)


def test_updates_are_simultaneous_and_may_change_shapes(jit):
    a, b = tensorfuse.shared(np.zeros(2)), tensorfuse.shared(np.ones(2))
    swap, grow = function([], updates=[(a, b), (b, a)]), function([], updates=[(a, T.concatenate([a, b]))])
    swap(), grow(), swap()
    assert a.get_value().tolist() == [0, 0] and b.get_value().tolist() == [1, 1, 0, 0]


def test_results_and_variables_share_no_memory(jit):
    block = np.ones(128)
    start = -block.ctypes.data % 64 // 8  # TensorFlow uses an array at such an address without copying it
    array = block[start : start + 8].reshape(1, 8)
    x, s, kept = T.dmatrix(), tensorfuse.shared(np.ones((1, 8))), tensorfuse.shared(np.ones(8))
    outputs = [x.T, x.sum(0), x.max(0), T.constant(np.ones(3)) * T.ones([x.shape[0]]).sum(), x * x, x * x]
    stateful = function([x], [*outputs, s.T, s.sum(0), s[0]], updates=[(kept, x.sum(0))])
    for f in (function([x], outputs), stateful):
        for _ in range(2):
            for result in f(array):
                assert (result == 1).all()
                result[...] = 7
    assert (array == 1).all()
    array[...] = 5
    assert (kept.get_value() == 1).all() and (s.get_value() == 1).all()


def test_set_value_builds_nothing(builds):
    s = tensorfuse.shared(np.zeros(3))
    f = function([], s.sum())
    for n in range(1, 50):
        s.set_value(np.ones(n))
        assert f() == n
    assert builds == [False]


def test_a_dropped_function_leaves_nothing_registered():
    from tensorflow.python.eager.context import context

    def use():
        s = tensorfuse.shared(np.ones(3))
        f = function([], updates=[(s, T.tanh(s * 2) + 1)])
        f()
        return weakref.ref(f._program.report.kernels[0][1].maker)

    use(), gc.collect()
    before = context().list_function_names()
    assert use()() is None
    gc.collect()
    assert context().list_function_names() <= before


def test_large_constants_and_loops(jit):
    data, n = np.arange(100_000.0), T.lscalar()
    steps, _ = tensorfuse.scan(lambda i, total: total + T.constant(data)[i], T.arange(n), np.float64(0))
    assert function([n], steps)(4).tolist() == [0, 1, 3, 6]


def test_inside_the_users_graph_and_function(tf, jit):
    x, s = T.dvector(), tensorfuse.shared(np.ones(2))

    def use():
        results = function([x], x * s, updates=[(s, s + 1)])([1, 2]), function([x], x + 1)([1])
        return [result.tolist() for result in results]

    with tf.Graph().as_default() as graph, tf.device("/job:nowhere"), tf.name_scope("mine"):
        assert use() == [[1, 2], [2]] and s.get_value().tolist() == [2, 2]
    assert not graph.get_operations()
    seen = []
    traced = tf.function(lambda: seen.append(use()), autograph=False).get_concrete_function()
    assert seen == [[[2, 4], [2]]] and not traced.graph.get_operations()
    assert tf.executing_eagerly() and not tf.config.optimizer.get_jit()


def test_the_public_api_alone_is_enough(monkeypatch, jit):
    from tensorfuse.backend.tensorflow import runtime

    monkeypatch.setattr(runtime, "PRIVATE", False)
    x, i, s = T.dvector(), T.lscalar(), tensorfuse.shared(np.zeros(3))
    with tensorfuse.Session("tensorflow") as session:
        assert type(session.engine.runtime) is runtime.Runtime
        f = function([x, i], s.sum(), updates=[(s, T.inc_subtensor(s[i], x.sum()))])
        assert [f([1, 2], 1), f([1], 0), function([x, i], x[i] * 2)([1, 2], 1)] == [0, 3, 4]
    assert s.get_value().tolist() == [1, 3, 0]


def test_the_lowering_for_other_devices_keeps_the_last_write(tf):
    from tensorfuse.backend.tensorflow.lowering import LOWERINGS
    from tensorfuse.backend.tensorflow.tracer import TensorFlowTracer
    from tensorfuse.graph.traversal import Graph
    from tensorfuse.ops.index import Scatter

    x, y, i = T.dvector(), T.dvector(), T.lvector()
    with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
        values = [tf.constant(v) for v in (np.zeros(3), np.array([1.0, 2, 3]), np.array([2, 0, 2]))]
        (result,) = TensorFlowTracer(LOWERINGS, on_cpu=False).trace(Graph([x, y, i], [Scatter("set")(x, y, i)]), values)
        assert sess.run(result.op.inputs[2]).tolist() == [3, 2, 3]


def test_layouts_are_chosen_once(tf):
    from tensorfuse.tensor.signal.pool import pool_2d

    x, w, b = T.ftensor4(), tensorfuse.shared(np.ones((2, 2, 3, 3), "float32")), tensorfuse.shared(np.ones(2, "f"))
    y = x
    for _ in range(3):
        y = T.tanh(pool_2d(T.nnet.conv2d(y, w), (2, 2), ignore_border=True) + b.dimshuffle("x", 0, "x", "x"))
    module = function([x], [y.sum(), tensorfuse.grad(y.sum(), b)]).export("tensorflow")
    operations = module.__call__.get_concrete_function().graph.get_operations()
    moved = [op.inputs[0].shape for op in operations if op.type == "Transpose"]
    assert sum(shape[0] is None for shape in moved) == 1  # the images; the rest are filters and biases


def test_native_arrays(tf):
    x, s = T.dvector(), tensorfuse.shared(np.zeros(2))
    f = function([x], x + s, updates=[(s, T.inc_subtensor(s[0], 1))], native_outputs=True)
    value, variable = tf.constant([1.0, 2.0], "float64"), tf.Variable([5.0, 5.0], dtype="float64")
    result = f(value)
    assert isinstance(result, tf.Tensor) and result.numpy().tolist() == [1, 2]
    s.set_value(value)
    assert f(variable).numpy().tolist() == [6, 7] and value.numpy().tolist() == [1, 2]
    s.set_value(variable)
    variable.assign_add([1, 1])
    assert s.get_value().tolist() == [5, 5]


def test_a_missing_device(tf):
    with pytest.raises(ValueError, match="'cuda:99' is not there"):
        tensorfuse.Session("tensorflow", device="cuda:99")


@pytest.mark.slow
def test_with_tensorflow_1_behaviour_and_after_a_fork():
    program = """
import os, numpy as np, tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
import tensorfuse, tensorfuse.tensor as T
from tensorfuse.backend.tensorflow import get_value, set_value, tf_get_session
x, s = T.dvector(), tensorfuse.shared(0.0)
sums = tensorfuse.scan(lambda e, total: total + e, x, np.float64(0))[0]
heads = tensorfuse.scan(lambda i: sums[:i].sum(), T.arange(x.shape[0]))[0]
f = tensorfuse.function([x], heads, updates=[(s, s + sums[-1])])
assert f([1, 2, 3]).tolist() == [0, 1, 4] and tensorfuse.function([x], sums)([1, 2]).tolist() == [1, 3]
v = tf.get_variable("v", [2])
set_value(v, [1, 2])
assert tf_get_session().run(v * 2).tolist() == [2, 4]
if hasattr(os, "fork"):
    if not os.fork():
        try:
            f([1, 2, 3])
        except RuntimeError as error:
            os._exit(not ("spawn" in str(error) and s.get_value() == 6))
        os._exit(1)
    assert os.wait()[1] == 0
"""
    environment = {**os.environ, "TENSORFUSE_MODE": "tensorflow"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
