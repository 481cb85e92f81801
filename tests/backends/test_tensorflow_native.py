"""The contract's helpers and the model helpers, on TensorFlow's own variables and graphs."""

import numpy as np
import pytest

import tensorfuse
from tensorfuse import tensor as T

pytestmark = pytest.mark.engine("tensorflow")


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def api():
    import tensorfuse.backend.tensorflow

    return tensorfuse.backend.tensorflow


@pytest.fixture
def models():
    from tensorfuse.backend.tensorflow import variables as models

    return models


@pytest.fixture
def engine(api):
    with api.Session() as session:
        yield session.engine
    session.close()


def test_our_own_variables(api):
    x, s = T.dvector("x"), tensorfuse.shared(np.zeros(2))
    api.set_value(s, [1, 2])
    assert api.is_variable(x) and api.get_inputs(x + s) == [x, s] and api.get_value(s).tolist() == [1, 2]
    assert api.shape(x).ndim == 1 and api.shape(np.ones((2, 3))) == (2, 3) and not api.is_variable(np.ones(2))


def test_eager_variables(tf, api):
    v, free = tf.Variable([1.0, 2.0], name="v"), tf.Variable([1], shape=[None])
    api.set_value(v, [3, 4])
    api.set_value(free, [1, 2, 3])
    assert api.is_variable(v) and not api.is_variable(v + 1)
    assert api.shape(v) == api.shape(v + 1) == (2,) and api.shape(free) == (3,)
    for value, error in [(np.ones(2) / 3, TypeError), (np.ones((1, 2), "f"), TypeError), ([1, 2, 3], ValueError)]:
        with pytest.raises(error, match="'v'"):
            api.set_value(v, value)
    assert api.get_value(v).tolist() == [3, 4]
    with pytest.raises(TypeError, match="no graph to walk"):
        api.get_inputs(v + 1)
    with pytest.raises(TypeError, match="Expected a variable"):
        api.get_value(v + 1)


def test_concrete_functions(tf, api, models):
    used, unused = tf.Variable(2.0), tf.Variable(3.0)
    traced = tf.function(lambda x: (unused * 1, x * used)[1], autograph=False).get_concrete_function(tf.TensorSpec([]))
    x, found = api.get_inputs(traced.outputs)
    assert x is traced.inputs[0] and found is used
    assert any(variable is used for variable in models.find_variables(traced))


@pytest.mark.parametrize("resource", [True, False])
def test_graph_variables(tf, api, engine, resource):
    x = tf.compat.v1.placeholder("float32", [None, 2])
    w = tf.compat.v1.get_variable("w", [2], use_resource=resource)
    y = x * w
    assert api.is_variable(x) and api.is_variable(w) and api.shape(w) == (2,)
    assert [id(leaf) for leaf in api.get_inputs(y)] == [id(x), id(w)]
    assert engine.sess.run(api.shape(x), {x: np.ones((3, 2))}).tolist() == [3, 2]
    engine.graph.finalize()
    with pytest.raises(ValueError, match="no value yet: 'w'"):
        api.get_value(w)
    api.set_value(w, [1, 2])
    assert api.get_value(w).tolist() == [1, 2] and api.tf_get_session() is engine.sess


def test_a_reset_adopts_the_users_graph(tf, api):
    s = tensorfuse.shared(1.0)
    f = tensorfuse.function([], s, updates=[(s, s + 1)], backend="tensorflow")
    old = api.tf_get_session()
    f()
    with tf.Graph().as_default() as graph:
        v = tf.compat.v1.get_variable("v", initializer=1.0)
        assert api.tf_reset_session().graph is graph and api.Session().engine.graph is not graph
    api.set_value(v, 4)
    assert api.tf_get_session().run(v) == 4 and f() == 2
    with pytest.raises(RuntimeError, match="closed"):
        old.run([])
    assert api.tf_reset_session().graph is not graph
    with pytest.raises(ValueError, match="a graph that the session does not run"):
        api.get_value(v)


def test_the_session_is_configured_before_its_first_use(tf, api):
    engine = api.Session().engine
    engine.session_config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    assert sum(device.device_type == "CPU" for device in engine.sess.list_devices()) == 2
    with pytest.raises(RuntimeError, match="before"):
        engine.session_config = None
    with pytest.raises(TypeError, match="ConfigProto"):
        engine.session_config = {}


def test_variables_are_found_through_loops_branches_and_calls(tf, models, engine):
    with models.name_scope("net"):
        a, b, c, unused = (tf.compat.v1.get_variable(name, initializer=2.0) for name in "abcd")
    old = tf.compat.v1.get_variable("old", initializer=unused + 1, use_resource=False)
    hidden = tf.compat.v1.Variable(5.0, name="hidden", trainable=False, collections=[])
    x = tf.compat.v1.placeholder("float32", [])
    y = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * a), (0, x))[1]
    y = tf.function(lambda y: y + c, autograph=False)(tf.cond(y > 0, lambda: y + b, lambda: y)) + old + hidden
    noisy = y + tf.random.Generator.from_seed(1).normal([])
    engine.graph.finalize()
    found = models.find_variables([noisy])
    assert list(map(models.name, found)) == ["net/a", "net/b", "net/c", "old", "hidden"]
    assert (models.shape(a), models.dtype(old), len(models.all_variables(engine.graph))) == ((), "float32", 7)
    models.set_values([a], [3], engine.sess)
    models.initialise(engine.sess)
    assert models.get_values(found, engine.sess) == [3, 2, 2, 3, 5]
    assert models.run(engine.sess, {"y": y}, {x: 1}) == {"y": 21}
    models.initialise(engine.sess, again=True)
    assert models.get_values([a], engine.sess) == [2]


def test_many_values_are_set_together_or_not_at_all(tf, models, engine):
    start = tf.constant([1, 1])
    a, b = tf.Variable(start), tf.Variable(start)
    tf.get_static_value(start)  # which makes it unfeedable
    engine.graph.finalize()
    models.set_values([a, b], [[1, 2], [3, 4]], engine.sess)
    with pytest.raises(ValueError, match="shape"):
        models.set_values([a, b], [[0, 0], [0]], engine.sess)
    assert np.array(models.get_values([a, b])).tolist() == [[1, 2], [3, 4]]


@pytest.mark.extras
def test_models_live_side_by_side(tf, api, models):
    import tf_keras

    def build(value):
        with api.Session() as session:
            x, scale = tf.compat.v1.placeholder("float32", [None, 2]), tf.compat.v1.get_variable("x", initializer=value)
            y = tf_keras.Sequential([tf_keras.layers.Dense(1, kernel_initializer="ones", name="layer")])(x) * scale
            models.initialise(session.engine.sess)
        return session, x, y, models.find_variables(y)

    first, second = build(1.0), build(10.0)
    assert list(map(models.name, first[3])) == list(map(models.name, second[3])) and len(first[3]) == 3
    api.set_value(first[3][2], [4])
    assert [s.engine.sess.run(y, {x: [[1, 2]]}).item() for s, x, y, _ in (first, second)] == [7, 30]
    assert tf.executing_eagerly()
