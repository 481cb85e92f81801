"""Norms and activations as programs spell them: they are recognised, and mean what they meant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.norms import NormaliseGrad
from tensorfuse.ops.primitive import Primitive
from tensorfuse.plan.composites import with_composites
from tensorfuse.plan.stabilise import stabilise_graph


def middle(v):
    return v.dimshuffle("x", 0, "x")


def lasagne(x, w, v):
    mean, inverse = x.mean((0, 2)), T.inv(T.sqrt(x.var((0, 2)) + 1e-4))
    return (x - middle(mean)) * middle(w * inverse) + middle(w**2) + middle(mean * inverse)


def running(x, w, v):
    mean, inverse = x.mean((0, 2)) + 0 * T.exp(w), T.inv(T.sqrt(x.var((0, 2)) + 1e-4)) + 0 * T.sin(w)
    return (x - middle(mean)) * (middle(w) * middle(inverse)) + middle(w**2)


def transformer(x, w, v):
    centred = x - x.mean(-1, keepdims=True)
    return centred / T.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * v + v[::-1]


def channels_last(x, w, v):
    return v * (x - x.mean((0, 1))) * (1e-3 + x.var((0, 1))) ** -0.5


def instances(x, w, v):
    return (x - x.mean(2)[:, :, None]) / T.sqrt(x.var(2) + 1e-3)[:, :, None] * middle(w) + x


def softmax(x, w, v):
    e = T.exp((z := x * v) - z.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def stopped(x, w, v):
    e = T.exp(x - tensorfuse.gradient.disconnected_grad(x.max(-1, keepdims=True)))
    return e / e.sum(-1, keepdims=True)


def in_a_loop(x, w, v):
    def step(row, h):
        z = row + h
        return T.nnet.relu((z - z.mean(1, keepdims=True)) / T.sqrt(z.var(1, keepdims=True) + 1e-5) * v)

    return tensorfuse.scan(step, x, T.zeros_like(x[0]))[0]


def other_axes(x, w, v):
    return (x - x.mean(1, keepdims=True)) / T.sqrt(x.var(2, keepdims=True) + 1e-5)


def transposed_mean(x, w, v):
    x = x[:, :, :3]
    return (x - x.mean(2)[:, None, :]) / T.sqrt(x.var(2)[:, None, :] + 1e-5)


def unbiased(x, w, v):
    return (x - x.mean(2, keepdims=True)) / T.sqrt(x.var(2, ddof=1, keepdims=True) + 1e-5)


NORMS = (lasagne, running, transformer, channels_last, instances, in_a_loop)
ROOT = np.sqrt(2 / np.pi)
#: Each with the composite that it is, if any.
FORMS = {
    **{form.__name__: (form, "normalise") for form in NORMS},
    **{form.__name__: (form, None) for form in (other_axes, transposed_mean, unbiased)},
    "softmax": (softmax, "softmax"),
    "softmax whose maximum is held": (stopped, "softmax"),
    "relu": (lambda x, w, v: T.nnet.relu(T.round(x) * v), "relu"),
    "gelu by tanh": (lambda x, w, v: 0.5 * (z := x * v) * (1 + T.tanh(ROOT * (z + 0.044715 * z**3))), "gelu"),
    "gelu by erf": (lambda x, w, v: x * (1 + T.erf(x / np.sqrt(2))) / 2, "gelu"),
    "nearly a gelu": (lambda x, w, v: 0.5 * x * (1 + T.tanh(0.8 * (x + 0.044715 * x**3))), None),
}
INPUTS = [T.dtensor3("x"), T.dvector("w"), T.dvector("v")]
VALUES = [np.random.RandomState(0).randn(*shape) for shape in ((2, 3, 4), (3,), (4,))]


def derivatives(cost):
    return T.grad(cost, INPUTS, disconnected_inputs="ignore")


def composites(outputs):
    graph = with_composites(stabilise_graph(Graph(INPUTS, outputs)))
    return {node.op.name for node in graph.all_nodes()} & {
        f"{name}{end}" for name in ("normalise", "softmax", "relu", "gelu") for end in ("", "_grad")
    }


def assert_as_written(outputs, values=VALUES):
    found = function(INPUTS, outputs, on_unused_input="ignore")(*values)
    for a, b in zip(found, evaluate(Graph(INPUTS, outputs), values), strict=True):
        assert_allclose(a, b, 1e-9, 1e-10)


@pytest.mark.parametrize("name", FORMS)
def test_value_and_two_derivatives(backend, name):
    form, composite = FORMS[name]
    first = derivatives(T.sin(y := form(*INPUTS)).sum())
    found = composites([y, *first])
    assert {composite, f"{composite}_grad"} <= found if composite else not found
    assert_as_written([y, *first, *derivatives(sum((g**2).sum() for g in first))])


@pytest.mark.parametrize("name", ["transformer", "softmax", "gelu by tanh"])
def test_givens_reach_every_variable_of_the_gradient(name):
    y = FORMS[name][0](*INPUTS)
    gradients = derivatives(T.sin(y).sum())
    for node in toposort([y]):
        if node.out.dtype == "float64" and node.out.ndim:
            changed = tensorfuse.clone(node.out) * 1.25
            assert_as_written(tensorfuse.clone([y, *gradients], {node.out: changed}))


def test_a_mean_can_be_held_constant(backend):
    x = INPUTS[0]
    centred = x - (mean := x.mean(-1, keepdims=True))
    y = centred / T.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    assert abs(T.grad(y.sum(), x).eval({x: VALUES[0]})).max() < 1e-9
    held = T.grad(y.sum(), x, consider_constant=[mean]).eval({x: VALUES[0]})
    assert_allclose(held * np.sqrt(VALUES[0].var(-1, keepdims=True) + 1e-5), 1)


def test_a_gradient_asks_for_no_input_that_it_does_not_read(backend):
    x, bias, g = INPUTS[0], INPUTS[2], T.dtensor3()
    y = (x - x.mean(-1, keepdims=True)) / T.sqrt(x.var(-1, keepdims=True) + 1e-5) + bias
    by_x, by_bias = T.Lop(y, [x, bias], g)
    assert abs(function([x, g], by_x)(VALUES[0], np.ones((2, 3, 4)))).max() < 1e-9
    assert_allclose(function([g], by_bias)(VALUES[0]), VALUES[0].sum((0, 1)))


def test_a_switch_still_keeps_nan_out(backend):
    x, w, v = INPUTS
    values = [VALUES[0].copy(), *VALUES[1:]]
    values[0][0] = np.nan
    g = T.grad(T.switch(T.isnan(x), 0, transformer(x, w, v)).sum(), v)
    assert np.isfinite(g.eval({x: values[0], v: values[2]})).all()


@pytest.mark.parametrize("name", ["lasagne", "transformer", "relu"])
def test_nan_and_empty_batches(backend, name):
    outputs = [y := FORMS[name][0](*INPUTS), *derivatives(y.sum())]
    spoilt = VALUES[0].copy()
    spoilt[0, 0, 0] = np.nan
    assert_as_written(outputs, [spoilt, *VALUES[1:]])
    assert_as_written(outputs[:2], [VALUES[0][:0], *VALUES[1:]])


def test_a_long_batch_does_not_drift(backend):
    x, w = T.fmatrix(), T.fvector()
    y = (x - x.mean(0)) / T.sqrt(x.var(0) + np.float32(1e-5)) * w
    values = np.random.RandomState(0).rand(2_000_000, 2).astype("float32") + 3
    found, g = function([x, w], [y[0], T.grad((y * x).sum(), w)])(values, np.ones(2, "float32"))
    wide = values.astype("float64")
    expected = (wide - wide.mean(0)) / np.sqrt(wide.var(0) + 1e-5)
    assert_allclose(found, expected[0], atol=1e-5)
    assert_allclose(g, (expected * wide).sum(0), 1e-4)


def test_nan_in_a_running_average_is_not_hidden(backend):
    x, w, v = INPUTS
    y = (x - middle(x.mean((0, 2)) + 0 * w)) / middle(T.sqrt(x.var((0, 2)) + 1e-4))
    assert composites([y]) == {"normalise"}
    assert_as_written([y], [VALUES[0], np.array([1, np.nan, np.inf]), VALUES[2]])


def test_a_norm_in_numpy_code_is_recognised(backend, monkeypatch):
    def cost(h, scale):
        return (((h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5) * scale) ** 3).sum()

    seen = []
    monkeypatch.setattr(NormaliseGrad, "__call__", lambda *args: seen.append(1) or Primitive.__call__(*args))
    x, _, v = INPUTS
    expected = evaluate(Graph([x, v], [T.grad(((transformer(x, None, v) - v[::-1]) ** 3).sum(), x)]), VALUES[::2])
    assert_allclose(tensorfuse.jit(tensorfuse.grad(cost))(*VALUES[::2]), expected[0], 1e-9, 1e-10)
    assert seen
