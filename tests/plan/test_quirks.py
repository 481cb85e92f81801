"""The passes that mend a graph for an engine's quirks keep its meaning, and remove what the engine declared."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.graph.traversal import Graph
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.plan.build import optimise
from tensorfuse.plan.layout import ChannelsLast
from tensorfuse.plan.quirks import Quirks, Widen, mend
from tensorfuse.tensor.signal.pool import pool_2d

WINDOWS = "conv conv_input_grad conv_filter_grad max_pool max_pool_grad sum_pool sum_pool_grad".split()


def mended(quirks, given, outputs, check=assert_array_equal):
    """The nodes after mending, once the results have proved the same."""
    graph = optimise(Graph(list(given), outputs))
    after = mend(graph, quirks)
    assert [y.type for y in after.outputs] == [y.type for y in graph.outputs]
    for got, expected in zip(*(evaluate(each, list(given.values())) for each in (after, graph)), strict=True):
        check(got, expected)
    return after.all_nodes()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64"])
def test_a_widened_dtype_is_only_cast(dtype):
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    a = np.array([-1, 0, 3, -100, 7]).astype(dtype)
    outputs = [x + y, x * y, abs(x), x < y, T.maximum(x, y), x.max(), x.argmax(), x.sort(), T.switch(x > y, x, y)]
    outputs += [x.cumsum(), x.sum(dtype=dtype, acc_dtype=dtype), tensorfuse.scan(lambda v, s: s * s + v, x, y[0])[0]]
    nodes = mended(Quirks((Widen({dtype: "int64"}),)), {x: a, y: a[::-1]}, outputs)
    narrow = {node.op.name for node in nodes if any(v.dtype == dtype for v in node.inputs)}
    assert narrow <= {"cast", "loop", "dim", "and", "or", "any", "switch"}


def test_nan_is_restored_around_a_careless_reduction():
    x = T.dmatrix()
    given = {x: np.array([[1, np.nan, 3], [2, 5, -np.inf]])}
    quirks = Quirks(drops_nan=("max", "argmax", "minimum"))
    names = [node.op.name for node in mended(quirks, given, [x.max(1), x.argmax(1), T.minimum(x, 2), x.min(0)])]
    assert names.count("any") == 2 and "minimum" not in names


def test_fences_stand_only_where_rounding_or_overflow_matters():
    x, y = T.dvectors(2)
    given = {x: np.array([7, np.nan, -0.0, np.inf]), y: np.array([49, 1, 3, 2.0])}

    def fences(output):
        return sum(node.op.name == "switch" for node in mended(Quirks(regroups=True), given, [output]))

    assert fences(T.tanh(x * y + x / 3)) == fences(T.maximum(x + y, 0) > 0) == 0
    assert fences(x * y + 1 > 0) == fences(x / y / y) == 1
    assert fences(T.floor(tensorfuse.scan(lambda v, s: s + v * 0.1, x, y[0])[0])) == 1


def test_only_the_images_are_transposed():
    rng = np.random.RandomState(0)
    x, w, b = T.dtensor4(), T.dtensor4(), T.dvector()
    h = T.tanh(pool_2d(T.nnet.conv2d(x, w, border_mode="half") + b[:, None, None], (2, 2), ignore_border=True))
    h = T.concatenate([h[:, :1, ::-1], h[:, 1:] * 2], 1)[:, :, 1:, :4]
    cost = pool_2d(T.nnet.conv2d(h, w), (2, 2), ignore_border=True, mode="sum").max((2, 3)).sum()
    given = {x: rng.randn(2, 3, 10, 12), w: rng.randn(3, 3, 3, 3), b: rng.randn(3)}
    nodes = mended(Quirks(channels_last=True, maps_last=True), given, [cost, *T.grad(cost, [w, b])], assert_allclose)
    assert {node.op.inner.name for node in nodes if isinstance(node.op, ChannelsLast)} == set(WINDOWS)
    moved = [node for node in nodes if node.op.name == "dimshuffle" and list(node.op.kept) != sorted(node.op.kept)]
    assert len(moved) == 3  # x, w and the gradient of w
