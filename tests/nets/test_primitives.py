"""Each primitive's NumPy meaning against plain loops, and its decomposition against that meaning."""

import tracemalloc

import numpy as np
import pytest

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import TensorType
from tensorfuse.ops import conv_numpy
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.conv import Conv, ConvFilterGrad, ConvInputGrad
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.pool import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad
from tensorfuse.plan.simplify import Simplifier, Target
from tests.nets import loops


def check(op, arrays, sizes):
    """The result of ``compute``, after comparing it with the decomposition down to core primitives."""
    before = [array.copy() for array in arrays]
    result = op.compute(*arrays, *sizes)
    assert not any(np.shares_memory(result, array) for array in arrays)
    for old, array in zip(before, arrays, strict=True):
        np.testing.assert_array_equal(old, array)
    inputs = [TensorType(array.dtype.name, (False,) * array.ndim)() for array in arrays]

    def is_core(node):
        return "conv" not in node.op.name and "pool" not in node.op.name

    graph = Simplifier(False, Target(is_core, guards=False)).run(Graph(inputs, [op(*inputs, *map(as_size, sizes))]))
    assert all(map(is_core, graph.nodes()))
    (decomposed,) = evaluate(graph, arrays)
    assert (decomposed.shape, decomposed.dtype) == (result.shape, result.dtype)
    np.testing.assert_allclose(decomposed, result, atol=1e-12)
    return result


@pytest.mark.parametrize("seed", range(24))
def test_convolutions(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:  # many pieces, cut along any axis
        monkeypatch.setattr(conv_numpy, "_SCRATCH_BYTES", 0)
        monkeypatch.setattr(conv_numpy, "_MIN_COLUMNS", int(rng.integers(1, 20)))
        monkeypatch.setattr(conv_numpy, "_TRANSPOSE_BLOCK", 2)
    rank, groups = seed % 3 + 1, [1, 1, 2, 5][seed // 6]
    kernel, stride, dilation = (tuple(rng.integers(1, 4, rank).tolist()) for _ in range(3))
    image = [(k - 1) * d + 1 + int(rng.integers(4)) for k, d in zip(kernel, dilation, strict=True)]
    pads = rng.integers(0, 4, (rank, 2)) * (seed % 5 > 0)
    batch, depth, maps = rng.integers(1, 4, 3)
    x, w = rng.normal(size=(batch, depth * groups, *image)), rng.normal(size=(maps * groups, depth, *kernel))
    options, flat = (stride, dilation, groups), pads.ravel().tolist()

    y = check(Conv(*options), [x, w], flat)
    np.testing.assert_allclose(y, loops.correlate(x, w, pads, *options), atol=1e-12)
    g = rng.normal(size=y.shape)
    dx = check(ConvInputGrad(*options), [g, w], [*flat, *image])
    dw = check(ConvFilterGrad(*options), [x, g], [*flat, *kernel])
    np.testing.assert_allclose([np.sum(dx * x), np.sum(dw * w)], np.sum(g * y), atol=1e-10)


@pytest.mark.parametrize(
    ("image", "window", "stride", "pads"),
    [
        ((7,), (2,), (2,), [(0, 1)]),
        ((45,), (20,), (7,), [(3, 3)]),
        ((45,), (20,), (20,), [(0, 0)]),
        ((4, 6), (2, 2), (2, 2), [(0, 0), (0, 0)]),
        ((5, 7), (2, 3), (2, 3), [(0, 0), (1, 1)]),
        ((7, 6), (3, 3), (2, 1), [(1, 1), (2, 0)]),
        ((7, 8), (2, 1), (3, 2), [(0, 1), (0, 0)]),
        ((5, 5), (5, 5), (5, 5), [(0, 0), (0, 0)]),
        ((16, 15), (14, 2), (1, 2), [(0, 0), (1, 1)]),
        ((3, 3), (1, 1), (1, 1), [(0, 0), (0, 0)]),
        ((2, 5), (4, 2), (1, 2), [(0, 0), (0, 0)]),
        ((4, 5, 4), (2, 2, 2), (2, 2, 2), [(0, 0)] * 3),
        ((4, 5, 4), (2, 3, 2), (1, 2, 3), [(1, 1), (1, 0), (0, 1)]),
    ],
)
def test_pooling_with_ties(image, window, stride, pads):
    rng = np.random.default_rng(0)
    x = -rng.integers(1, 4, (2, 3, *image)).astype("float64")
    flat, geometry = [n for pair in pads for n in pair], (window, stride, pads)
    y = check(MaxPool(window, stride), [x], flat)
    np.testing.assert_array_equal(y, loops.pool(np.max, x, *geometry))
    np.testing.assert_array_equal(check(SumPool(window, stride), [x], flat), loops.pool(np.sum, x, *geometry))
    g = rng.normal(size=y.shape)
    spread = check(SumPoolGrad(window, stride), [g], [*flat, *image])
    np.testing.assert_allclose(spread, loops.pool_gradient("sum", x, g, *geometry), atol=1e-12)
    for g.flat[:1] in (1.0, np.inf):  # noqa: B020
        chosen = check(MaxPoolGrad(window, stride), [x, y, g], flat)
        np.testing.assert_allclose(chosen, loops.pool_gradient("max", x, g, *geometry), atol=1e-12)


@pytest.mark.parametrize(("batch", "depth", "maps"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_convolutions_of_empty_arrays(batch, depth, maps):
    x, w, options = np.ones((batch, depth, 4, 4)), np.ones((maps, depth, 2, 2)), ((1, 1), (1, 1))
    y = check(Conv(*options), [x, w], [0] * 4)
    np.testing.assert_array_equal(y, np.zeros((batch, maps, 3, 3)))
    np.testing.assert_array_equal(check(ConvInputGrad(*options), [y + 1, w], [0] * 4 + [4, 4]), 0 * x)
    np.testing.assert_array_equal(check(ConvFilterGrad(*options), [x, y + 1], [0] * 4 + [2, 2]), 0 * w)


def test_scratch_memory_does_not_grow_with_the_windows():
    x, w = np.ones((4, 4, 128, 128), "float32"), np.ones((4, 4, 11, 11), "float32")  # the windows would take 108 MB
    options = (1, 1), (1, 1)
    tracemalloc.start()
    try:
        y = Conv(*options).compute(x, w, 0, 0, 0, 0)
        ConvInputGrad(*options).compute(y, w, 0, 0, 0, 0, 128, 128)
        ConvFilterGrad(*options).compute(x, y, 0, 0, 0, 0, 11, 11)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * x.nbytes
