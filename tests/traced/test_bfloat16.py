"""bfloat16: NumPy's dtypes and roundings, with totals and products made in float32."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import Weights, grad, jit, optim, vmap
from tensorfuse.model.replica import Built, Replica
from tensorfuse.runtime.agreement import Reference

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
RNG = np.random.default_rng(0)
A, X = RNG.normal(size=(40, 48)).astype(bfloat16), RNG.normal(size=(9, 40)).astype("float32")


def same(ours, numpys, rtol=0.0):
    assert (ours.dtype, ours.shape) == (numpys.dtype, numpys.shape)
    assert_allclose(ours.astype("float64"), numpys.astype("float64"), rtol, rtol)


def test_every_number_is_converted_and_rounded_as_by_numpy(backend):
    every = np.arange(2**16, dtype="uint32") << 16
    floats = np.concatenate([every + low for low in (0, 0x7FFF, 0x8000, 0x8001)]).view("float32")
    with np.errstate(all="ignore"):
        floats = floats[~(abs(floats) < 2e-38) | (floats == 0)]  # some engines flush the others
        narrow, wide, back = jit(lambda x, y: (x.astype(bfloat16), y.astype("f4"), x.astype(bfloat16).astype("f8")))(
            floats, expected := floats.astype(bfloat16)
        )
        assert narrow.dtype == bfloat16
        for ours in (narrow, wide, back):
            assert_array_equal(ours.astype("float32"), expected.astype("float32"))


def written(a):
    b = np.zeros_like(a)
    for i in range(1, len(a)):
        b[i] = b[i - 1] * 0.5 + a[i] if a[i, 0] > 0 else a[i - 1]
    b[[0, 2], 1:] += 3
    return b


EXACT = [
    lambda a: (a * a + bfloat16(0.1)) / 3 - a,
    lambda a: a.T[::-2, 3:].reshape(-1),
    lambda a: np.concatenate([a[np.array([3, 1])], np.take(a, [0], 0), np.ones((1, 48), bfloat16)]),
    lambda a: np.where(a > 0.25, a, a[0]),
    lambda a: np.maximum(a, 0).max(1) * np.int8(3),
    lambda a: a * a.astype("float16") + np.pad(a[1:], [(1, 0), (0, 0)]),
    lambda a: np.clip(a, 0, 1),
    lambda a: a.argmax(0) + (a * 9).astype("int32")[0],
    lambda a: np.sort(a)[a[:, 0] > 0],
    written,
]


def test_a_python_number_is_rounded_first(backend):
    same(jit(lambda a: np.where(a > 0, a * 0.1, 0.3))(A), np.where(A > 0, A * bfloat16(0.1), bfloat16(0.3)))


@pytest.mark.parametrize("f", EXACT)
def test_results_are_numpys(backend, f):
    same(jit(f)(A), f(A))


@pytest.mark.parametrize(
    "f", [np.exp, np.sum, np.var, np.cumsum, np.linalg.norm, lambda a: a @ a.T, lambda a: a.mean(0, dtype="float32")]
)
def test_totals_are_made_in_float32(backend, f):
    same(jit(f)(A), f(A.astype("float64")).astype(f(A).dtype), 0.008)


def test_weights_in_a_product_and_their_training(backend):
    def loss(w, x):
        return np.tanh(x @ w).sum() + w[np.array([1, 1, 5])].sum()

    wide = A.astype("float32")
    same(jit(lambda w, x: x @ w)(A, X), X @ wide, 1e-5)
    same(jit(vmap(lambda x: x @ A))(X), X @ wide, 1e-5)
    same(g := jit(grad(loss))(A, X), grad(loss)(wide, X).astype(bfloat16), 0.02)
    adam = optim.Adam(0.1)
    new, _ = jit(adam.step)(A, g, adam.init(A))
    same(new, (wide - 0.1 * np.sign(g.astype("float32"))).astype(bfloat16), 0.02)


def test_shared_variables_hold_it_and_arithmetic_gives_float32(backend, tmp_path):
    w, x = tensorfuse.shared(A, "w"), T.fmatrix("x")
    y = T.dot(x, w)
    step = tensorfuse.function([x], y, updates={w: (w - T.grad(y.sum(), w)).astype("bfloat16")})
    assert (w[0].dtype, (w + 1).dtype) == ("bfloat16", "float32")
    same(step(X), X @ A.astype("float32"), 1e-5)
    same(new := w.get_value(), A - X.sum(0)[:, None].astype(bfloat16), 0.008)
    Weights(y).save(tmp_path / "w.safetensors")
    w.set_value(A)
    Weights(y).load(tmp_path / "w.safetensors")
    same(w.get_value(), new)
    same(pickle.loads(pickle.dumps(w)).get_value(), new)


@pytest.mark.engine("torch")
def test_pytorchs_tensors_keep_it():
    import torch

    w = torch.tensor(A.astype("float32"), dtype=torch.bfloat16, requires_grad=True)
    y = jit(lambda w: w * w, backend="numpy")(w)
    y.sum().backward()
    assert torch.equal(y, w * w) and torch.equal(w.grad, 2 * w)


def test_replicas_add_up_its_gradients():
    def build():
        w, x = tensorfuse.shared(A / 8, "w"), T.fmatrix("x")
        return [x], T.tanh(T.dot(x, w)).mean()

    model = Built(build, "float32", 0, "numpy")
    (w,), g = model.parameters, model.parameters[0].type()
    update = tensorfuse.function([g], [], updates={w: g}, backend="numpy")
    recipe = pickle.dumps((partial(_made, model), update, [0]))
    first, second = (Replica(recipe, rank, "numpy", "numpy") for rank in range(2))
    for replica, shard in ((first, X[:4]), (second, X[4:])):
        replica.set({})
        replica.contribute(pickle.dumps((shard,)), len(shard) / len(X))
    first.buffers[0] += second.buffers[0]
    first.update()
    assert_allclose(first.get([0])[0].astype("f4"), model.gradients(X)[1].astype("f4"), 0.02, 1e-4)


def _made(model, rank, backend):
    return model


def test_engines_agree_though_they_round_it_apart():
    reference = Reference([A], [None], lambda k: [A])
    assert reference.agrees([np.nextafter(A, bfloat16(9))]) and not reference.agrees([A * bfloat16(1.25)])


def test_a_loss_may_be_in_it():
    same(grad(lambda a: (a * a).sum())(A), A * bfloat16(2))
