"""Reverse and forward mode, through loops too, against finite differences; and the rest of ``gradient``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse.tensor as T
from tensorfuse import Lop, Op, Rop, function, grad, gradient, scan, shared
from tensorfuse.gradient import GradientError, hessian, jacobian, verify_grad
from tensorfuse.graph.errors import DisconnectedInputError, NullTypeGradError
from tensorfuse.graph.traversal import Graph
from tensorfuse.ifelse import ifelse
from tensorfuse.ops.evaluate import evaluate
from tests.loops.models import MODELS, Inputs


def inner(left, right):
    return sum((a * b).sum() for a, b in zip(left, right, strict=True))


def differences(v, outputs, directions, step=1e-6):
    graph, moved = Graph(list(v), outputs), dict(zip(v.floats, directions, strict=True))
    ends = [
        evaluate(graph, [np.asarray(value + sign * step * moved[x]) if x in moved else value for x, value in v.items()])
        for sign in (1, -1)
    ]
    return [(a - b) / (2 * step) for a, b in zip(*ends, strict=True)]


def directions_for(v):
    return [np.asarray(v.rng.normal(size=v[x].shape)) for x in v.floats]


@pytest.mark.parametrize("model", MODELS)
def test_gradients_of_loops(backend, model):
    v = Inputs()
    cost, directions = model(v), directions_for(v)
    value, *slopes = function(list(v), [cost, *grad(cost, v.floats)])(*v.values())
    assert_allclose(value, evaluate(Graph(list(v), [cost]), list(v.values()))[0])
    assert_allclose(inner(slopes, directions), differences(v, [cost], directions)[0], rtol=1e-6)


def check_second_order(model):
    v = Inputs()
    cost, directions = model(v), directions_for(v)
    slopes = grad(cost, v.floats)
    twice_back = grad(inner(slopes, directions), v.floats, disconnected_inputs="ignore")
    outputs = [Rop(cost, v.floats, directions), *Rop(slopes, v.floats, directions), *twice_back]
    expected = differences(v, [cost, *slopes, *slopes], directions)
    for result, estimate in zip(function(list(v), outputs)(*v.values()), expected, strict=True):
        assert_allclose(result, estimate, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("model", MODELS)
def test_second_derivatives_of_loops(model):
    check_second_order(model)


@pytest.mark.parametrize("name", ["recurrence", "early_exit", "language_model"])
def test_second_derivatives_on_each_backend(backend, name):
    check_second_order(next(model for model in MODELS if model.__name__ == name))


def test_any_order_in_any_mix_of_modes():
    a = T.dscalar("a")
    y = scan(lambda s: s * a, outputs_info=a, n_steps=4)[0][-1]
    derivatives = []
    for forward in (False, True, False, True):
        derivatives.append(y := Rop(y, a, 1.0) if forward else grad(y, a))
    assert_allclose(function([a], derivatives)(2), [80, 160, 240, 240])


def test_forward_mode_of_each_kind_of_operation(backend):
    v = Inputs()
    m, x, s = v.normal(3, 3), v.normal(3), v.normal()
    images = T.stack([m, m * x]).dimshuffle("x", 0, 1, 2)
    outputs = [
        s + np.ones(3),
        T.exp(x) ** s / (2 + m),
        T.switch(x > 0, T.sqrt(x), s),
        T.maximum(m, x),
        T.dot(m, T.dot(m, x)),
        m.max(0) * m.min() * m.prod(1),
        T.cumsum(x) + T.cumprod(x),
        T.sort(m),
        T.log(T.nnet.softmax(m)),
        T.set_subtensor(m[[0, 2], 1:], s),
        T.concatenate([x, np.ones(2), T.stack([s, s * s])]),
        ifelse(s > 9, x[:2] * s, x * x),
        T.alloc(s, m.shape[0], 2) * T.argmax(x),
        T.nlinalg.matrix_inverse(m),
        T.nnet.conv2d(images, images[:, :, :2, :2]),
    ]
    directions = directions_for(v)
    results = function(list(v), Rop(outputs, v.floats, directions))(*v.values())
    for i, (result, estimate) in enumerate(zip(results, differences(v, outputs, directions), strict=True)):
        assert result.shape == estimate.shape
        assert_allclose(result, estimate, rtol=1e-5, atol=1e-7, err_msg=f"output {i}")


class Cube(Op):
    itypes = otypes = (T.dvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] ** 3


class CubeWithGrad(Cube):
    def grad(self, inputs, output_grads):
        return [3 * inputs[0] ** 2 * output_grads[0]]


class CubeWithRop(Cube):
    def R_op(self, inputs, eval_points):  # noqa: N802
        return [3 * inputs[0] ** 2 * eval_points[0]]


def test_users_ops(backend):
    x = T.dvector("x")
    y, _ = scan(lambda s: T.sqrt(CubeWithGrad()(s)) ** 2, outputs_info=x, n_steps=2)
    outputs = [Rop(CubeWithGrad()(x), x, x), Rop(CubeWithRop()(x), x, x), grad(y[-1].sum(), x), Rop(y[-1], x, x)]
    assert_allclose(function([x], outputs)([1, 2]), [[3, 24], [3, 24], [9, 2304], [9, 4608]])
    with pytest.raises(NotImplementedError, match="Cube"):
        Rop(Cube()(x), x, x)
    with pytest.raises(NullTypeGradError, match="Cube"):
        grad(scan(Cube(), outputs_info=x, n_steps=2)[0].sum(), x)


def test_jacobian_hessian_and_lop(backend):
    x, m = T.dvector("x"), T.dmatrix("m")
    products, _ = scan(lambda a, s: a * s, x, np.float64(1))
    by_x, by_m = jacobian(T.dot(m, x), (x, m))
    outputs = [
        by_x,
        by_m,
        jacobian(products, x),
        hessian(products[-1], x),
        hessian(x.sum(), x),
        Lop([x * x, x], x, [x, x]),
    ]
    matrix = np.arange(6.0).reshape(2, 3)
    expected = [
        matrix,
        np.eye(2)[:, :, None] * [2, 3, 4],
        [[1, 0, 0], [3, 2, 0], [12, 8, 6]],
        [[0, 4, 3], [4, 0, 2], [3, 2, 0]],
        np.zeros((3, 3)),
        [10, 21, 36],
    ]
    for result, value in zip(function([x, m], outputs)([2, 3, 4], matrix), expected, strict=True):
        assert_allclose(result, value)


def test_markers(backend):
    x, factor = T.dvector("x"), shared(-3.0)
    marked = [
        gradient.grad_clip(x, -1, 1),
        gradient.grad_scale(x, 0.5),
        gradient.grad_scale(x, factor),
        gradient.zero_grad(x),
        scan(lambda a: gradient.grad_clip(a, -1, 1), x)[0],
    ]
    results = function([x], [*marked, *(grad((y**2).sum(), x) for y in marked)])([-2, 0.25])
    assert_allclose(results, [[-2, 0.25]] * 5 + [[-1, 0.5], [-2, 0.25], [12, -1.5], [0, 0], [-1, 0.5]])
    with pytest.raises(DisconnectedInputError):
        grad(gradient.disconnected_grad(x).sum(), x)
    with pytest.raises(NullTypeGradError):
        grad(gradient.undefined_grad(x).sum(), x)


def test_conventions_of_rop():
    x, other = T.dvector("x"), T.dvector("other")
    assert isinstance(Rop((x * 2,), x, x), tuple) and isinstance(Rop([x * 2], [x], [x]), list)
    assert Rop(x.max(), x, np.array([1.0, 2, 3])).eval({x: [1, 1, 0]}) == 1
    assert_allclose(Rop(other * 2, x, x).eval({other: [1, 2]}), [0, 0])
    with pytest.raises(DisconnectedInputError):
        Rop(gradient.disconnected_grad(x), x, x)
    assert Rop(other, x, x, "ignore", "None") is None
    with pytest.raises(ValueError, match="'x'"):
        Rop(x * 2, x, T.dmatrix())


def test_subgraph_grad():
    a, b = T.dscalar("a"), T.dscalar("b")
    hidden = a * 3
    (by_b,), (by_hidden,) = gradient.subgraph_grad([b], [hidden], cost=hidden * b)
    (by_a,), _ = gradient.subgraph_grad([a], [], {hidden: by_hidden}, a * a)
    assert_allclose(function([a, b], [by_a, by_b])(2, 5), [19, 6])


def test_verify_grad():
    rng = np.random.RandomState(0)
    verify_grad(lambda a, b: T.tanh(T.dot(a, b)), [rng.rand(2, 3), rng.rand(3).astype("float32")], rng=rng)
    with pytest.raises(GradientError, match="argument 1") as caught:
        verify_grad(lambda a, b: a * gradient.grad_scale(b, 2), [rng.rand(3), rng.rand(3)], rng=rng)
    assert_allclose(caught.value.val1, 2 * caught.value.val2, rtol=1e-4)
    with pytest.raises(TypeError, match="rng"):
        verify_grad(T.exp, [rng.rand(3)])
