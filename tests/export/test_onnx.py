"""Exported models pass ONNX's checker, and onnxruntime gives the function's own numbers."""

import numpy as np
import pytest
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.ifelse import ifelse
from tensorfuse.tensor import fft
from tensorfuse.tensor.signal.pool import pool_2d
from tests.fuzz.judge import verdict
from tests.fuzz.programs import Program

pytestmark = pytest.mark.extras


def load(f):
    import onnx
    import onnxruntime

    model = f.export("onnx")
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def agree(inputs, outputs, *calls, rtol=1e-11, atol=None):
    f = tensorfuse.function(inputs, outputs, on_unused_input="ignore", backend="numpy")
    session = load(f)
    for arguments in calls:
        feed = {x.name: np.asarray(value) for x, value in zip(session.get_inputs(), arguments, strict=True)}
        for k, (got, want) in enumerate(zip(session.run(None, feed), f(*arguments), strict=True)):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), f"output {k}"
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol, rtol if atol is None else atol, err_msg=f"output {k}")
            else:
                np.testing.assert_array_equal(got, want, err_msg=f"output {k}")


def normal(*shape, dtype="float64"):
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 2e-4), ("float64", 1e-11)])
def test_cnn_and_its_gradient(dtype, rtol):
    x, labels = T.tensor4("x", dtype), T.lvector("labels")
    w, v = tensorfuse.shared(normal(4, 2, 3, 3, dtype=dtype)), tensorfuse.shared(normal(4, 3, dtype=dtype))
    h = T.nnet.conv2d(x, w, border_mode="half", subsample=(1, 2))
    h = T.nnet.relu((h - h.mean((0, 2, 3), keepdims=True)) / T.sqrt(h.var((0, 2, 3), keepdims=True) + 0.5))
    h = pool_2d(pool_2d(h, (2, 2), ignore_border=False), (3, 3), True, (2, 2), (1, 1), "average_exc_pad")
    p = T.nnet.softmax(h.mean((2, 3)).dot(v))
    cost = T.nnet.categorical_crossentropy(p, labels).mean()
    calls = [(normal(n, 2, size, 9, dtype=dtype), np.arange(n) % 3) for n, size in ((2, 7), (5, 10))]
    agree([x, labels], [p, cost, *T.grad(cost, [x, w, v])], *calls, rtol=rtol)


def test_masked_lstm_on_embeddings_and_its_gradient():
    words, mask = T.lmatrix("words"), T.dmatrix("mask")
    table, u = tensorfuse.shared(normal(5, 12)), tensorfuse.shared(normal(3, 12))

    def step(x, m, h, c):
        z, m = x + h.dot(u), m[:, None]
        i, f, o = (T.nnet.sigmoid(z[:, k : k + 3]) for k in (0, 3, 6))
        new = f * c + i * T.tanh(z[:, 9:])
        return m * o * T.tanh(new) + (1 - m) * h, m * new + (1 - m) * c

    first = T.zeros((words.shape[1], 3), "float64")
    (h, _), _ = tensorfuse.scan(step, [table[words], mask], [first, first])
    shapes = (4, 2), (7, 3), (1, 1), (0, 2)
    calls = [(np.arange(n * b).reshape(n, b) % 5, 1.0 * (normal(n, b) > -0.5)) for n, b in shapes]
    agree([words, mask], [h, *T.grad((h**2).sum(), [table, u])], *calls)


def test_ifelse_and_until():
    x = T.dmatrix("x")
    y = ifelse(x.shape[0] > 2, T.tanh(x), x * x)
    steps, _ = tensorfuse.scan(lambda v: (v * 2, tensorfuse.loops.until(abs(v).sum() > 20)), None, x, n_steps=9)
    agree([x], [y, T.grad(y.sum(), x), steps[-1]], [normal(2, 3)], [normal(4, 5)])


def test_unusual_shapes():
    x, row = T.dmatrix("x"), T.dvector("row")
    outputs = [x[:3], x[5:], T.alloc(row, 2, x.shape[1]), T.set_subtensor(x[1:], row), ifelse(x.shape[0] > 2, x, x.T)]
    rows, _ = tensorfuse.scan(lambda v: ifelse(v.sum() > 0, v * 2, T.exp(v)), x)
    parts, _ = tensorfuse.scan(lambda v: ifelse(row.shape[0] > 1, v, v[1:]), x)
    agree([x, row], [*outputs, rows, parts], [normal(6, 4), normal(4)], [normal(2, 3), normal(1)])


def test_dropout_continues_from_the_state_fed_back():
    x = T.dmatrix("x")
    f = tensorfuse.function([x], x * MRG_RandomStreams(1).binomial(x.shape, p=0.5, dtype="float64"))
    session, state = load(f), {}
    for value in (normal(2, 3), normal(50, 7), normal(2, 3)):
        y, new = session.run(None, {"x": value, **state})
        state = {session.get_outputs()[1].name.removesuffix(".new"): new}
        np.testing.assert_array_equal(y, f(value))


def test_names():
    x, w, b = T.dvector("x"), tensorfuse.shared(np.ones(2), "w"), tensorfuse.shared(2.0, "_0")
    f = tensorfuse.function([x], {"total": (x * w).sum() + b, "x": x}, updates={w: w + x})
    graph = f.export("onnx").graph
    assert {item.name for item in graph.initializer} == {"w", "_0"}
    assert [item.name for item in graph.output] == ["total", "x_", "w.new"]
    assert [item.name for item in load(f).get_inputs()] == ["x"]


def test_special_functions_have_double_precision():
    x = T.dvector("x")
    names = "log1p expm1 log2 log10 tan arctan arcsin arccos sinh cosh arcsinh arccosh arctanh erf erfc erfcx erfinv"
    outputs = [getattr(T, name)(x) for name in f"{names} erfcinv gamma".split()]
    points = np.array([1e-200, 1e-9, 0.3, 0.77, 0.999999, 1.5, 1.99, 2.01, 4.2, 11.3, 25.5, np.nan])
    agree([x], outputs, [np.concatenate([points, -points, [0, 1, 8]])], atol=0)
    agree([x], [T.gammaln(x), T.psi(x)], [np.concatenate([points, -points[1:]])])


def test_constants_are_not_rounded_to_single_precision():
    x = T.dmatrix("x")
    outputs = [x.dot(x) * 0.1, T.batched_dot(x[None], x[None]) / 3, -(x * (1 + 1e-9)), T.log(abs(x) + 1e-100)]
    agree([x], outputs, [np.triu(normal(3, 3))], rtol=1e-13)


def test_edge_values_keep_their_meaning():
    x, n = T.dmatrix("x"), T.lvector("n")
    outputs = [x.max(1), x.argmax(1), x.argsort(), T.maximum(x, 0), T.round(x, "half_to_even"), x % -2, x[::-1, ::-2]]
    outputs += [n // -3, n % -3, n.sum(), n.prod(), n.max(), T.minimum(n, 5), x[:0].sum(0), x[:0].prod(0)]
    outputs += [write(x[[0, 1, 0]], x[[1, 0, 0]]) for write in (T.set_subtensor, T.inc_subtensor)]
    values = np.array([[0.5, np.nan, np.inf, 2.5], [-1.5, 3, 3, -np.inf]]), np.array([2**60 + 1, -7, 2**31, 7])
    agree([x, n], outputs, values)


def test_linear_algebra_and_fourier_transforms():
    a, b = T.dmatrix("a"), T.dmatrix("b")
    factor = T.slinalg.cholesky(a.dot(a.T) + T.eye(a.shape[0]))
    outputs = [factor, T.slinalg.solve(a, b), T.slinalg.solve_lower_triangular(factor, b), T.nlinalg.det(a)]
    outputs += [T.nlinalg.matrix_inverse(a), T.grad(factor.sum(), a), fft.rfft(b), fft.irfft(fft.rfft(b[None]))]
    agree([a, b], [*outputs, fft.irfft(fft.rfft(b), is_odd=True)], *((normal(n, n), normal(n, n + 1)) for n in (3, 6)))


def exported(f):
    def call(*arguments):
        session = load(f)  # again each time, since shared variables are stored in the model
        return session.run(None, {x.name: np.asarray(a) for x, a in zip(session.get_inputs(), arguments, strict=True)})

    return call


def is_exportable(program):
    return not program.updates and not program.flavour and "ifelse" not in program.features() and program.outputs


@pytest.mark.parametrize("program", list(filter(is_exportable, map(Program, range(200)))), ids=lambda p: str(p.seed))
def test_random_programs(program):
    assert verdict(program, "numpy", wrap=exported) in (None, "unjudged")


def test_refusals_name_the_operation():
    x = T.dmatrix("x")
    with pytest.raises(NotImplementedError, match=r"Cannot export svd.*test_onnx.* to onnx"):
        tensorfuse.function([x], T.nlinalg.svd(x)).export("onnx")
    steps, _ = tensorfuse.scan(lambda v: T.concatenate([v, v])[: v.sum().astype("int64")].sum(0), x[None, :])
    with pytest.raises(NotImplementedError, match=r"Cannot export loop.*driven from the host"):
        tensorfuse.function([x], steps).export("onnx")
    with pytest.raises(ValueError, match="no outputs"):
        tensorfuse.function([], []).export("onnx")
