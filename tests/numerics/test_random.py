"""What random streams do beyond the recorded numbers: state, seeding, loops, gradients and errors."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams
from tensorfuse.tensor.shared_randomstreams import RandomStateSharedVariable, RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.graph.errors import NullTypeGradError
from tensorfuse.ops.mrg import M1, M2, MRGUniform, jump, substreams
from tensorfuse.tensor import raw_random

both = pytest.mark.parametrize("streams", [MRG_RandomStreams, RandomStreams])


@both
def test_one_draw_per_call_and_seeding(backend, streams):
    stream, w = streams(7), T.vector("w")
    u, mask = stream.uniform((5,)), stream.binomial(w.shape, p=0.5, dtype=w.dtype)
    f = tensorfuse.function([w], [u, u - u, mask, T.grad((w * mask).sum(), w)])
    ones = np.ones(40, w.dtype)
    first, second = f(ones), f(ones)
    assert not first[1].any() and (first[0] != second[0]).all() and 0 < first[2].sum() < 40
    assert_array_equal(first[2], first[3])
    stream.seed(8)
    assert (f(ones)[0] != first[0]).all()
    stream.seed()
    for found, expected in zip(f(ones), first, strict=True):
        assert_array_equal(found, expected)
    assert all(state.tag.is_rng and state.default_update is new for state, new in stream.updates())


@both
def test_steps_of_a_loop_draw_what_successive_calls_do(backend, streams):
    stream, x = streams(3), T.matrix("x")
    rows, updates = tensorfuse.scan(lambda row: row + stream.uniform(row.shape), x)
    f = tensorfuse.function([x], rows, updates=updates)
    found = np.concatenate([f(np.zeros((3, 4), x.dtype)) for _ in range(2)])
    with tensorfuse.Session("numpy"):
        u = streams(3).uniform(x.shape[1:])
        assert_array_equal(found, [u.eval({x: found}) for _ in range(6)])
    assert streams is RandomStreams or not f.explain().count("host node:")


def test_the_generator_at_the_extremes_of_its_state(backend):
    edges = [[M1 - 1] * 3 + [M2 - 1] * 3, [0, 0, 1, 0, 0, 1], [1, M1 - 1, 0, M2 - 1, 0, 0], [5, 0, 0, 0, 5, 0]]
    state, op = T.imatrix("state"), MRGUniform("float64")
    f = tensorfuse.function([state], op(state, np.int64(23)))
    for found, expected in zip(f(edges), op.compute(np.array(edges), 23), strict=True):
        assert_array_equal(found, expected)
    assert "host nodes: none" in f.explain()


def test_jumps_agree_with_steps():
    start = np.arange(1, 7)
    assert_array_equal(jump(start, 1001), MRGUniform("float64").compute(start[None], 1001)[0][0])
    assert_array_equal(substreams(start, 15360)[-1], jump(start, 15359 * 2**72))


def test_half_precision_never_gives_zero_or_one():
    u = MRG_RandomStreams(1).uniform((200000,), dtype="float16").eval()
    assert u.dtype == "float16" and 0 < u.min() < 1e-4 and 0.99 < u.max() < 1


@both
def test_a_failed_call_draws_nothing(streams):
    i = T.lscalar("i")
    f, untouched = (tensorfuse.function([i], streams(1).uniform((3,))[i]) for _ in range(2))
    with pytest.raises(IndexError):
        f(3)
    assert f(0) == untouched(0)


@both
def test_a_pickled_function_goes_on_from_where_it_was(streams):
    f = tensorfuse.function([], streams(1).normal((3,)))
    f()
    data = pickle.dumps(f)
    assert b"_NoEntropy" not in data
    assert_array_equal(pickle.loads(data)(), f())


@both
def test_sizes_and_parameters(streams):
    stream, size, mean = streams(1), T.lvector("size"), T.scalar("mean")
    u = stream.uniform(size, ndim=2)
    assert u.eval({size: [2, 3]}).shape == (2, 3)
    for bad in ([2, 3, 4], [2, -3], [-2, -3]):
        with pytest.raises(ValueError):
            u.eval({size: bad})
    for options in ({"size": size}, {"size": (2, -3)}, {"size": (2,), "ndim": 2}):
        with pytest.raises(ValueError):
            stream.uniform(**options)
    with pytest.raises(TypeError):
        stream.uniform((2.5,))
    with pytest.raises(NullTypeGradError, match="scale and shift"):
        T.grad(stream.normal((2,), avg=mean).sum(), mean)
    assert T.grad((mean + stream.normal((2,))).sum(), mean).eval({mean: 0}) == 2


def test_what_the_mrg_streams_refuse():
    stream, p = MRG_RandomStreams(1), T.matrix("p")
    for error, build in (
        (ValueError, lambda: MRG_RandomStreams(0)),
        (ValueError, lambda: MRG_RandomStreams(M2)),
        (ValueError, lambda: MRG_RandomStreams([1, 1, 1, 0, 0, 0])),
        (TypeError, lambda: MRG_RandomStreams([1, 2])),
        (ValueError, lambda: stream.uniform((0, 2))),
        (TypeError, lambda: stream.uniform((2,), dtype="int32")),
        (NotImplementedError, lambda: stream.binomial((2,), n=2)),
        (NotImplementedError, lambda: stream.multinomial(pvals=p[0])),
        (ValueError, lambda: stream.multinomial((2,), pvals=p)),
        (ValueError, lambda: stream.multinomial_wo_replacement(n=3, pvals=p).eval({p: [[0.5, 0.5]]})),
    ):
        with pytest.raises(error):
            build()


def test_host_states_are_plain_random_states():
    stream = RandomStreams(5)
    u, twin = stream.uniform((2,), dtype="float64"), np.random.RandomState(np.random.RandomState(5).randint(2**30))
    assert isinstance(u.rng, RandomStateSharedVariable) and u.update[0] is u.rng
    assert_array_equal(u.eval(), twin.uniform(size=2))
    assert stream[u.rng].rand() == twin.rand()
    assert_array_equal(u.eval(), twin.uniform(size=2))
    stream[u.rng] = np.random.RandomState(9)
    assert_array_equal(u.eval(), np.random.RandomState(9).uniform(size=2))
    with pytest.raises(TypeError, match="RandomState"):
        u.rng.set_value(9)


def test_explicit_states_are_not_changed():
    state, given, twin = raw_random.random_state_type("state"), np.random.RandomState(2), np.random.RandomState(2)
    after, z = raw_random.normal(state, (3,), dtype="float64")
    after, shares = raw_random.RandomFunction("dirichlet", T.dmatrix, ndim_added=1)(after, (2,), [1.0, 2.0])
    after, z, shares = tensorfuse.function([state], [after, z, shares])(given)
    assert_array_equal(z, twin.normal(size=3))
    assert_array_equal(shares, twin.dirichlet([1, 2], 2))
    assert after.normal() == twin.normal() and given.normal() == z[0]
    assert isinstance(tensorfuse.shared(given), RandomStateSharedVariable)


def test_the_default_stream():
    random = tensorfuse.random
    random.seed(1)
    old = random.uniform((2,))
    assert_allclose(old.eval(), [0.00192267, 0.73635966], 1e-5)
    random.seed(1)
    assert_allclose(old.eval(), [0.00192267, 0.73635966], 1e-5)
    random.seed(1)
    new = random.uniform(2)
    assert_allclose(new.eval(), [0.00192267, 0.73635966], 1e-5)
    assert not np.isclose(old.eval(), [0.00192267, 0.73635966]).any()
    z, k = random.normal((20000,), 3, 2).eval(), random.binomial((20000,), 4, 0.25).eval()
    assert_allclose([z.mean(), z.std(), k.mean(), k.var()], [3, 2, 1, 0.75], atol=0.05)
    state = weakref.ref(random.uniform().rstate.container)
    gc.collect()
    assert state() is None


def test_the_old_use_cuda_option_changes_no_number():
    draws = MRG_RandomStreams(1, use_cuda=True).uniform((2,)).eval()
    np.testing.assert_allclose(draws, [0.00192267, 0.73635966], atol=1e-8)
