"""``ifelse`` and ``OpFromGraph``."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse.tensor as T
from tensorfuse import OpFromGraph, Rop, function, grad, scan, shared
from tensorfuse.gradient import DisconnectedType, NullType
from tensorfuse.graph.errors import DisconnectedInputError, MissingInputError, NullTypeGradError
from tensorfuse.ifelse import ifelse


def test_only_the_taken_branch_runs(backend):
    x, i = T.dvector("x"), T.lscalar("i")
    value, part = ifelse(i < x.shape[0], (x[i] ** 2, x[:1]), (x.sum(), x))
    in_loop, _ = scan(lambda a, s: ifelse(a < 0, x[i] * s, s + a), x, np.float64(0))
    f = function([x, i], [value, part, grad(value, x), in_loop, grad(in_loop[-1], x)])
    for position, expected in [(1, [9, [2], [0, 6]]), (7, [5, [2, 3], [1, 1]])]:
        for result, wanted in zip(f([2, 3], position), [*expected, [2, 5], [1, 1]], strict=True):
            assert_allclose(result, wanted)
    with pytest.raises(IndexError):
        f([2, -3], 7)


def test_the_other_branch_does_not_spoil_derivatives(backend):
    x = T.dscalar("x")
    y = ifelse(x > 0, x + 1, T.exp(x))
    assert_allclose(function([x], [grad(y, x), Rop(y, x, 1.0), grad(grad(y, x), x)])(1000), [1, 1, 0])


def test_ifelse_checks_its_arguments():
    x = T.dvector("x")
    for condition, true, false in [(x[0], x, x.astype("float32")), (x[0], x, x.sum(keepdims=True)), (x, x, x)]:
        with pytest.raises(TypeError):
            ifelse(condition, true, false)
    with pytest.raises(ValueError):
        ifelse(x[0], [x, x], [x])
    assert ifelse(0, 1, 2).eval() == 2


def test_op_from_graph(backend):
    a, b, x, w = T.dvector("a"), T.dvector("b"), T.dvector("x"), shared(2.0)
    g, y = T.dvector("g"), T.dvector("y")
    plain = OpFromGraph([a, b], [a * b * w, a + b])
    guided = OpFromGraph([a], [a * a], grad_overrides=lambda inputs, grads: [T.maximum(grads[0], 0)])
    partly = OpFromGraph([a, b], [a * b], lop_overrides=[lambda inputs, outputs, grads: outputs[0], "default"])
    by_graph = OpFromGraph([a], [T.exp(a)], lop_overrides=OpFromGraph([a, y, g], [g * 5]), inline=True)
    ahead = OpFromGraph([a], [a * a], rop_overrides=lambda inputs, points: [points[0] * 7])
    product, total = plain(x, x + 1)
    cases = [
        (product + total, [7, 17]),
        (grad(product.sum(), x), [6, 10]),
        (grad(product.sum(), w), 8),
        (grad(T.dot(guided(x), [-1, 3]), x), [0, 3]),
        (Rop(guided(x), x, x), [2, 8]),
        (grad(partly(x, x).sum(), x), [2, 6]),
        (grad(scan(by_graph, outputs_info=x, n_steps=2)[0][-1].sum(), x), [25, 25]),
        (Rop(ahead(x), x, x), [7, 14]),
        (grad(ahead(x).sum(), x), [2, 4]),
    ]
    f = function([x], [output for output, _ in cases])
    for result, (_, expected) in zip(f([1, 2]), cases, strict=True):
        assert_allclose(result, expected)
    assert_allclose(pickle.loads(pickle.dumps(function([x], grad(by_graph(x).sum(), x))))([1, 2]), [5, 5])


def test_op_from_graph_can_cut_a_gradient_off():
    a, b = T.dscalar("a"), T.dscalar("b")
    for options, error in [
        ({"grad_overrides": ["default", NullType()()]}, NullTypeGradError),
        ({"grad_overrides": ["default", DisconnectedType()()]}, DisconnectedInputError),
        ({"connection_pattern": [[True], [False]]}, DisconnectedInputError),
    ]:
        y = OpFromGraph([a, b], [a * b], **options)(a, b)
        assert grad(y, a).eval({b: 3}) == 3
        with pytest.raises(error):
            grad(y, b)


def test_op_from_graph_checks_its_arguments():
    a, b = T.dscalar("a"), T.dscalar("b")
    with pytest.raises(TypeError, match="list"):
        OpFromGraph([a], a + 1)
    with pytest.raises(MissingInputError, match="'b'"):
        OpFromGraph([a], [a + b])
    with pytest.raises(ValueError, match="1 entries"):
        OpFromGraph([a], [a + 1], grad_overrides=["default", "default"])
    with pytest.raises(ValueError, match="expected 1 inputs"):
        OpFromGraph([a], [a + 1])(a, b)
    with pytest.raises(TypeError, match="'a'"):
        OpFromGraph([a], [a + 1])(T.dvector())
