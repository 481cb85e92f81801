import numpy as np
import pytest
from scipy.signal import correlate
from tensorfuse.gof import FunctionGraph, MissingInputError, graph
from tensorfuse.sandbox import cuda
from tensorfuse.sandbox.cuda import dnn
from tensorfuse.sandbox.cuda.basic_ops import gpu_alloc_empty, gpu_contiguous
from tensorfuse.sandbox.cuda.blas import GpuCorrMM

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import config, gpuarray


def probes():
    return {cuda.cuda_available, cuda.cuda_enabled, dnn.dnn_available(), gpuarray.pygpu_activated, dnn.dnn_present()}


def test_probes_follow_the_flags():
    with config.change_flags(device="cpu"):
        assert probes() == {False}
        cuda.use("gpu0")
        assert probes() == {True} and config.device == "gpu0"
        with config.change_flags({"dnn.enabled": "False"}):
            assert not gpuarray.dnn.dnn_available(None)


def test_gpu_wrappers_compute_on_any_device(backend):
    rng = np.random.RandomState(0)
    image, kernel = rng.randn(1, 1, 4, 4).astype("float32"), rng.randn(1, 1, 3, 3).astype("float32")
    x, k = T.ftensor4(), T.ftensor4()
    cross = dnn.dnn_conv(img=gpu_contiguous(x), kerns=k, border_mode=(1, 1), subsample=(2, 2), conv_mode="cross")
    description = dnn.GpuDnnConvDesc(border_mode=(1, 1), subsample=(2, 2), conv_mode="cross")(x.shape, k.shape)
    outputs = [
        cross,
        dnn.dnn_conv(x, k),
        GpuCorrMM(subsample=(1, 1), border_mode="full")(x, k),
        dnn.dnn_pool(x, (3, 3)),
        dnn.dnn_pool(x, (2, 2), (2, 2), "average"),
        dnn.GpuDnnSoftmax("bc01", "accurate", "channel")(T.concatenate([x, x], 1))[:, :1],
        dnn.GpuDnnConvGradI()(k, cross, gpu_alloc_empty(*x.shape), description),
        dnn.GpuDnnConvGradW()(x, cross, gpu_alloc_empty(*k.shape), description),
        *T.grad((cross**2).sum() / 2, [x, k]),
    ]
    results = tensorfuse.function([x, k], outputs)(image, kernel)
    expected = [
        correlate(image, kernel, "same")[..., ::2, ::2],
        correlate(image, kernel[..., ::-1, ::-1], "valid"),
        correlate(image, kernel, "full"),
        np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3)).max((4, 5)),
        image.reshape(1, 1, 2, 2, 2, 2).mean((3, 5)),
        np.full(image.shape, 0.5),
        *results[-2:],
    ]
    for result, wanted in zip(results, expected, strict=False):
        assert result.shape == wanted.shape
        np.testing.assert_allclose(result, wanted, 1e-4, 1e-5)


def test_graphs_are_walked_in_theanos_order():
    a, b, c = T.vectors("abc")
    left, right = a + b, b * c
    top = left - right
    assert graph.inputs([left, right]) == [b, c, a]
    assert graph.io_toposort([a, b, c], [top]) == [right.owner, left.owner, top.owner]
    assert graph.io_toposort([a, b, c], [left, right]) == [left.owner, right.owner]
    assert graph.io_toposort([left], [top]) == [right.owner, top.owner]
    assert graph.io_toposort([], [left, right], {right.owner: [left.owner]}) == [left.owner, right.owner]
    assert graph.orphans([left, b], [top]) == [c]
    assert graph.ops([left], [top]) == {right.owner, top.owner}


def test_a_scan_can_be_found_and_walked():
    from tensorfuse.scan_module.scan_op import Scan

    def step(item):
        inner = T.tanh(item)
        inner.tag.role = "hidden"
        return inner * 2

    rows, _ = tensorfuse.scan(step, T.matrix())
    [loop] = [node.op for node in graph.io_toposort([], [rows]) if isinstance(node.op, Scan)]
    assert "hidden" in [getattr(x.tag, "role", None) for x in graph.ancestors(loop.outputs)]


def test_copies_of_graphs():
    a, b = T.vectors("ab")
    (new_a, new_b), [total] = graph.clone([a, b], [a + 2 * b])
    assert new_a is not a and total.eval({new_a: [1], new_b: [2]}) == [5]
    whole = FunctionGraph([a, b], [a * b], clone=False)
    assert whole.clients(b) == [(whole.toposort()[0], 1)]
    with pytest.raises(MissingInputError, match="need b"):
        FunctionGraph([a], [a * b])


def test_a_program_can_add_an_option():
    from tensorfuse.configparser import AddConfigVar, IntParam

    AddConfigVar("shop.size", "How many.", IntParam(3, lambda size: size > 0))
    config.shop.size = "4"
    assert config.shop.size == 4
    with pytest.raises(ValueError):
        config.shop.size = 0


def test_a_program_can_define_ops_for_a_gpu_that_it_does_not_have():
    from tensorfuse.misc.pycuda_init import pycuda_available

    class Transform(cuda.GpuOp):
        def make_node(self, x):
            return tensorfuse.Apply(self, [x], [x.type()])

    x = T.dvector()
    assert not pycuda_available
    with pytest.raises(Exception, match="Transform has no perform"):
        Transform()(x).eval({x: [1]})
