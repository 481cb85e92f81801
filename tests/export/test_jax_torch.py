"""Exports to JAX and PyTorch, under the engines' own transformations and optimisers."""

import copy
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.ifelse import ifelse
from tensorfuse.loops import until
from tensorfuse.tensor.signal.pool import pool_2d

on_jax, on_torch = pytest.mark.engine("jax"), pytest.mark.engine("torch")
ENGINES = [pytest.param("jax", marks=on_jax), pytest.param("torch", marks=on_torch)]


def weights(rng, **shapes):
    return [tensorfuse.shared((0.3 * rng.normal(size=s)).astype("float32"), name) for name, s in shapes.items()]


def cnn(rng):
    x, y = T.ftensor4("x"), T.ivector("y")
    params = k, b, w = weights(rng, k=(3, 2, 3, 3), b=(3,), w=(27, 4))
    h = T.tanh(pool_2d(T.nnet.conv2d(x, k, border_mode="half") + b[:, None, None], (2, 2), ignore_border=True))
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(h.flatten(2) @ w), y).mean()

    def data(n):
        return rng.normal(size=(n, 2, 6, 6)).astype("float32"), rng.integers(4, size=n).astype("int32")

    return [x, y], loss, params, data


def lstm(rng):
    tokens = T.imatrix("tokens")
    params = table, w, u = weights(rng, table=(9, 3), w=(3, 16), u=(4, 16))

    def step(x, h, c):
        z = x @ w + h @ u
        i, f, o = (T.nnet.sigmoid(z[:, 4 * k : 4 * k + 4]) for k in range(3))
        c = f * c + i * T.tanh(z[:, 12:])
        return o * T.tanh(c), c

    zero = T.zeros((tokens.shape[1], 4), "float32")
    (h, _), _ = tensorfuse.scan(step, table[tokens], [zero, zero])
    loss = ((h[-1] - 0.5) ** 2).mean() + (h**2).mean()
    return [tokens], loss, params, lambda n: (rng.integers(9, size=(n + 2, n)).astype("int32"),)


def exported(model, engine):
    inputs, loss, params, data = model(np.random.default_rng(0))
    reference = tensorfuse.function(inputs, [loss, *T.grad(loss, params)], backend="numpy")
    return tensorfuse.function(inputs, loss, backend="numpy").export(engine), reference, params, data


@on_jax
@pytest.mark.parametrize(("model", "x64"), [(cnn, False), (lstm, False), (lstm, True)])
def test_jax_export_under_jit_grad_and_vmap(model, x64):
    import jax

    with jax.enable_x64(x64):
        (fn, params), reference, shared, data = exported(model, "jax")
        assert set(params) == {p.name for p in shared}
        for n in (2, 5):
            batch = data(n)
            loss, *grads = reference(*batch)
            value, got = jax.jit(jax.value_and_grad(fn))(params, *batch)
            assert_allclose(value, loss, 1e-5)
            for p, want in zip(shared, grads, strict=True):
                assert_allclose(got[p.name], want, 1e-3, 1e-6)
        batches = [data(3), data(3)]
        mapped = jax.vmap(lambda batch: fn(params, *batch))([np.stack(parts) for parts in zip(*batches, strict=True)])
        assert_allclose(mapped, [reference(*batch)[0] for batch in batches], 1e-5)


@on_torch
@pytest.mark.parametrize("model", [cnn, lstm])
def test_torch_export_trains(model):
    import torch

    module, reference, shared, data = exported(model, "torch")
    assert isinstance(module, torch.nn.Module)
    assert set(module.state_dict()) == {p.name for p in shared}
    untrained, optimiser = copy.deepcopy(module), torch.optim.SGD(module.parameters(), 0.1)
    for n in (2, 5, 1):
        batch = data(n)
        want, *grads = reference(*batch)
        optimiser.zero_grad()
        loss = module(*map(torch.from_numpy, batch))
        loss.backward()
        optimiser.step()
        assert_allclose(loss.item(), want, 1e-5)
        for p, g in zip(shared, grads, strict=True):
            p.set_value(p.get_value() - np.float32(0.1) * g)
            assert_allclose(getattr(module, p.name).detach(), p.get_value(), 1e-4, 1e-6)
    want = module(*batch).item()
    assert untrained(*batch).item() != want
    untrained.load_state_dict(module.state_dict())
    assert untrained(*batch).item() == want
    torch.save(module, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False)(*batch).item() == want
    doubled = module.to(torch.float64)(*batch)
    assert doubled.dtype == torch.float64
    assert_allclose(doubled.item(), want, 1e-5)


def dropout_with_a_running_mean():
    x, w = T.fvector("x"), tensorfuse.shared(np.float32([1, 2, 3, 4, 5]), "layer.w")
    mean = tensorfuse.shared(np.float32(0), "training")
    y = x * w * MRG_RandomStreams(7).uniform(x.shape, dtype="float32", nstreams=2)
    return tensorfuse.function([x], {"y": y}, updates={mean: 0.5 * mean + y.mean()}, backend="numpy"), mean


@on_jax
def test_jax_export_returns_updates_and_draws_the_same_numbers_without_x64():
    import jax

    f, mean = dropout_with_a_running_mean()
    (fn, params), x = f.export("jax"), np.ones(5, "float32")
    slope = jax.grad(lambda x: fn(params, x)[0]["y"].sum())(x)
    assert_allclose(slope, fn(params, x)[0]["y"], 1e-6)
    for _ in range(2):
        outputs, params = jax.jit(fn)(params, x)
        assert_allclose(outputs["y"], f(x)["y"], 1e-6)
    assert_allclose(params["training"], mean.get_value(), 1e-6)
    assert not jax.config.jax_enable_x64


@on_torch
def test_torch_export_keeps_updated_variables_in_buffers():
    import torch

    f, mean = dropout_with_a_running_mean()
    module, x = f.export("torch"), np.ones(5, "float32")
    assert [name for name, _ in module.named_parameters()] == ["layer_w"]
    for _ in range(2):
        y = module(torch.from_numpy(x))["y"]
        y.sum().backward()
        assert_allclose(y.detach(), f(x)["y"], 1e-6)
    assert_allclose(module.training_, mean.get_value(), 1e-6)


@on_jax
def test_jax_export_follows_the_x64_setting():
    import jax

    x = T.dvector("x")
    fn, params = tensorfuse.function([x], [x / 3, x.argmax()], backend="numpy").export("jax")
    assert [y.dtype for y in fn(params, np.ones(2))] == ["float32", "int32"]
    with jax.enable_x64(True):
        third, position = fn(params, np.ones(2))
        assert (float(third[0]), position.dtype) == (1 / 3, "int64")


@on_jax
def test_jax_export_explains_what_static_shapes_forbid():
    import jax

    x, y, n = T.fvector("x"), T.fvector("y"), T.iscalar("n")
    with pytest.raises(NotImplementedError, match="depends on the values"):
        tensorfuse.function([x], x[x > 0], backend="numpy").export("jax")
    fn, params = tensorfuse.function([x, y, n], T.tile(x + y, n), backend="numpy").export("jax")
    assert_allclose(jax.jit(fn, static_argnums=3)(params, np.ones(1), np.ones(1), 3), [2, 2, 2])
    with pytest.raises(TypeError, match="'n' decides a shape"):
        jax.jit(fn)(params, np.ones(1), np.ones(1), 3)
    with pytest.raises(ValueError, match=r"x \(2,\), y \(3,\)"):
        fn(params, np.ones(2), np.ones(3), 1)
    with pytest.raises(TypeError, match="Expected 'x'"):
        fn(params, np.ones((2, 2)), np.ones(2), 1)


def value_and_slope(engine, x, cost, at):
    """By the engine's own differentiation of the export."""
    result = tensorfuse.function([x], cost, backend="numpy").export(engine)
    if engine == "jax":
        import jax

        return jax.value_and_grad(lambda x: result[0]({}, x))(at)
    import torch

    start = torch.tensor(at, requires_grad=True)
    value = result(start)
    return value.item(), torch.autograd.grad(value, start)[0]


@pytest.mark.parametrize("engine", ENGINES)
def test_exports_have_the_right_slopes_where_lowerings_are_composed(engine):
    x, at = T.fmatrix("x"), np.arange(25, dtype="float32").reshape(5, 5) / 8
    terms = [T.nnet.softplus(x), T.log2(x + 1), T.erfcx(4 * x), T.gamma(x + 1), T.sgn(x), x[::-2].cumprod(1)]
    terms += [pool_2d(x, (5, 2), ignore_border=True, mode=mode) for mode in ("max", "sum")]
    terms += [T.set_subtensor(x[[0, 2]], x[1] ** 2), T.inc_subtensor(x[::2], x[:3]), T.sort(x) * at, x.max(0)]
    cost = sum(term.sum() for term in terms)
    expected = tensorfuse.function([x], [cost, T.grad(cost, x)], backend="numpy")(at)
    for got, want in zip(value_and_slope(engine, x, cost, at), expected, strict=True):
        assert_allclose(got, want, 1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_exports_differentiate_through_until_and_ifelse(engine):
    a = T.fscalar("a")
    powers, _ = tensorfuse.scan(lambda s: (s * a, until(s * a > 5)), outputs_info=a, n_steps=20)
    assert value_and_slope(engine, a, ifelse(a > 0, powers[-1], -a), 2.0) == (8, 12)


@on_torch
def test_a_lookup_can_be_traced_and_mapped_by_pytorch():
    import torch

    i, table = T.lvector("i"), tensorfuse.shared(np.arange(10, dtype="float32").reshape(5, 2), "table")
    module = tensorfuse.function([i], table[i]).export("torch")
    traced = torch.export.export(module, (torch.tensor([1, 2]),)).module()
    assert traced(torch.tensor([-1, 0])).tolist() == [[8, 9], [0, 1]]
    assert torch.vmap(module)(torch.tensor([[1], [-2]])).tolist() == [[[2, 3]], [[6, 7]]]


@on_jax
def test_a_jax_export_keeps_bfloat16():
    import jax.numpy as jnp

    x, w = T.fmatrix("x"), tensorfuse.shared(np.ones((2, 2), "float32"), "w")
    fn, params = tensorfuse.function([x], T.tanh(x @ w) * 0.5 + 1).export("jax")
    y = fn({"w": params["w"].astype(jnp.bfloat16)}, jnp.ones((1, 2), jnp.bfloat16))
    assert y.dtype == jnp.bfloat16 and abs(float(y[0, 0]) - 1.482) < 0.02
