import abc
import asyncio
import contextlib
import functools
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams
from tensorfuse.tensor.shared_randomstreams import RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import ModelMeta, Sandbox, Weights, get_session, get_variable, name_scope


class Regression(Sandbox):
    def __init__(self, start=0.5):
        self.x = T.matrix("x")
        with name_scope("layer"):
            self.w = get_variable("w", (3,), start)
        noise = MRG_RandomStreams(1).uniform((3,)) + RandomStreams(2).normal((3,))
        self.y = self.x.dot(self.w)
        loss = ((self.x.dot(self.w + noise / 10) - 1) ** 2).mean()
        with self.name_scope("optimiser"):
            speed = tensorfuse.shared(np.zeros(3))
        step = 0.9 * speed - 0.01 * T.grad(loss, self.w)
        self.train = tensorfuse.function([self.x], loss, updates={speed: step, self.w: self.w + step})


X = np.arange(6.0).reshape(2, 3) / 5


def test_models_live_side_by_side(backend):
    first, second = Regression(1), Regression(2)
    assert first.w.name == second.w.name == "layer/w" and first.sess is not second.sess and first._graph is first.graph
    assert first.train.backend == backend and first.get_variable("layer/w", 2).name == "layer/w_1"
    second.train(X)
    result = first.run({"y": (first.y, [first.w])}, {first.x: [[1, 1, 1]]})
    assert result["y"][0].tolist() == [3] and result["y"][1][0].tolist() == [1, 1, 1]
    second.init_vars()
    assert second.w.get_value().tolist() == [2, 2, 2]
    with first:
        assert get_variable("late", (), 0).name == "late"
    with pytest.raises(RuntimeError, match="closed"):
        first.run(first.y)


def test_a_run_resumes_on_another_backend(backend, tmp_path):
    class OnNumpy(Regression, backend="numpy"):
        pass

    model, resumed = Regression(), OnNumpy(9)
    model.train(X), model.train(X)
    model.save(tmp_path / "run")
    resumed.load(tmp_path / "run")
    np.testing.assert_allclose([resumed.train(X) for _ in range(3)], [model.train(X) for _ in range(3)], rtol=1e-9)
    model.save(tmp_path / "part", exclude_scopes=["optimiser"])
    with pytest.raises(ValueError, match="lacks: 'optimiser/variable'"):
        resumed.load(tmp_path / "part")
    resumed.load(tmp_path / "part", exclude_scopes="optimiser")


def test_a_dropped_model_is_freed(backend):
    model = Regression()
    model.train(X)
    references = [weakref.ref(thing) for thing in (model, model.w, model.train._session.engine)]
    del model
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_every_kind_of_member_runs_in_its_own_scope():
    class Mixin:
        def mixed(self):
            return get_session()

    class Base(abc.ABC, metaclass=ModelMeta):
        def __init__(self):
            self.in_base = get_session()

        @abc.abstractmethod
        def __call__(self): ...

    class Model(Mixin, Base):
        class Nested:
            def where(self):
                return get_session()

        def __init__(self, inner=None):
            super().__init__()
            self.inner = inner

        def __call__(self):
            return self.inner and self.inner()[1], get_session()

        def fail(self):
            raise KeyError

        def steps(self):
            yield get_session()

        async def later(self):
            await asyncio.sleep(0)
            return get_session()

        where = property(lambda self: get_session())
        cached = functools.cached_property(lambda self: get_session())
        static, of_class = staticmethod(get_session), classmethod(lambda cls: get_session())

    class Plain(Model):
        pass

    outside, model = get_session(), Plain(Model())
    steps = model.steps()
    with ThreadPoolExecutor(1) as pool:
        inside = [
            model.in_base,
            model.mixed(),
            model.where,
            model.cached,
            next(steps),
            pool.submit(model.mixed).result(),
        ]
    assert inside + [asyncio.run(model.later())] == [model.sess] * 7 and model() == (model.inner.sess, model.sess)
    with pytest.raises(KeyError):
        model.fail()
    assert [get_session(), model.static(), model.of_class(), Model.Nested().where()] == [outside] * 4
    with pytest.raises(TypeError, match="abstract"):
        Base()


def test_decorated_and_late_methods_run_in_the_scope():
    class Model(Sandbox):
        remembered = functools.lru_cache(lambda self: get_session())
        partly = functools.partialmethod(lambda self, unused: get_session(), 1)

        @contextlib.contextmanager
        def block(self):
            yield get_session()

    Model.late = lambda self: get_session()
    model, x = Model(), T.scalar()
    with model.block() as entered:
        assert [entered, model.remembered(), model.partly(), model.late()] == [model.sess] * 4
    assert model.remembered.cache_info().misses == 1 and model.sess.run(x + 1, {x: 1}) == 2


def test_reserved_names_and_the_hook():
    with pytest.raises(TypeError, match="_sess"):
        type("Bad", (Sandbox,), {"_sess": None})

    class OnDevice(Sandbox):
        def _config_session(self):
            return {"device": "cuda:5"}

    with pytest.raises(ValueError, match="cuda:5"):
        OnDevice()
    with pytest.raises(ValueError, match=r"'w' has the shape \(2,\)"):
        Sandbox().get_variable("w", 2, np.ones(3))


@pytest.mark.engine("tensorflow")
def test_tensorflows_own_code(tmp_path):
    import tensorflow.compat.v1 as tf1

    class Native(Sandbox, backend="tf"):
        def _config_session(self):
            return tf1.ConfigProto(inter_op_parallelism_threads=1)

        def __init__(self, value):
            self.x = tf1.get_variable("x", (), initializer=tf1.constant_initializer(value))
            tf1.get_variable("unused", (2,))
            self.feed = tf1.placeholder("float32", ())
            self.y = tf1.while_loop(lambda total: total < 10, lambda total: total + self.x, [self.feed])
            self.init_vars()

    first, second = Native(3), Native(4)
    assert (first.run(first.y, {first.feed: 0}), second.run(second.y, {second.feed: 1})) == (12, 13)
    weights, size = Weights(first.y, first.sess), len(first.graph.get_operations())
    weights.set_flat([5])
    assert weights.get_weights() == {"x": 5} == Weights(first.y).get_weights()
    first.save(tmp_path / "run")
    second.load(tmp_path / "run")
    assert second.run(second.x) == 5 and len(first.graph.get_operations()) == size
    first.init_vars()
    assert first.run(first.x) == 3


@pytest.mark.engine("tensorflow")
@pytest.mark.extras
def test_two_keras_models():
    import tf_keras

    class Keras(Sandbox, backend="tensorflow"):
        def __init__(self, value):
            start = tf_keras.initializers.Constant(value)
            self.net = tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=(2,), kernel_initializer=start)])

        def __call__(self, x):
            return self.net.predict(x, verbose=0).item()

    first, second = Keras(1), Keras(2)
    assert (first(np.ones((1, 2))), second(np.ones((1, 2)))) == (2, 4)
    Weights(second.net.output).set_weights(Weights(first.net.output).get_weights())
    assert second(np.ones((1, 2))) == 2
