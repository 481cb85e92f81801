"""What programs lean on, higher derivatives, and the errors."""

import pickle

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.scopes import argscope
from tensorfuse.tensor import nnet
from tensorfuse.tensor.nnet import abstract_conv, corr, corr3d
from tensorfuse.tensor.signal import downsample, pool
from tensorfuse.tensor.signal.pool import pool_2d, pool_3d
from tests.nets import loops


class Table:
    """Collects inputs and expected results, to run them all in one function."""

    def __init__(self):
        self.inputs, self.rows = {}, []

    def input(self, value, dtype="float32"):
        x = T.TensorType(dtype, (False,) * np.ndim(value))()
        self.inputs[x] = np.asarray(value, dtype)
        return x

    def expect(self, x, expected):
        self.rows.append((x, expected))

    def check(self, rtol=1e-6, atol=0):
        outputs = [x for pair in self.rows for x in pair if isinstance(x, tensorfuse.Variable)]
        found = iter(tensorfuse.function(list(self.inputs), outputs)(*self.inputs.values()))
        for i, (x, expected) in enumerate(self.rows):
            value = next(found)
            expected = next(found) if isinstance(expected, tensorfuse.Variable) else expected
            assert (value.shape, value.dtype.name) == (np.shape(expected), x.dtype), f"row {i}"
            np.testing.assert_allclose(value, expected, rtol=rtol, atol=atol, err_msg=f"row {i}")


def image(rows):
    return np.array(rows)[None, None]


def test_convolution_flips_and_pads(backend):
    t = Table()
    x, w = t.input(image([[1, 2, 3, 4]])), t.input(image([[1, 0]]))
    t.expect(nnet.conv2d(x, w), image([[2, 3, 4]]))
    t.expect(nnet.conv2d(x, w, filter_flip=False), image([[1, 2, 3]]))
    t.expect(nnet.conv2d(x[..., :3], w), image([[2, 3]]))
    t.expect(nnet.conv2d(x[..., :3], w, filter_flip=False), image([[1, 2]]))
    t.expect(nnet.conv1d(x[:, :, 0], w[:, :, 0], border_mode=(1, 0), subsample=2), [[[1, 3]]])
    t.expect(nnet.conv2d(x, w.astype("float64")), image([[2, 3, 4]]))
    square, kernel = t.input(np.ones((1, 1, 5, 5))), t.input(np.ones((1, 1, 3, 3)))
    for mode, row in {"valid": [3, 3, 3], "half": [2, 3, 3, 3, 2], "full": [1, 2, 3, 3, 3, 2, 1]}.items():
        t.expect(nnet.conv2d(square, kernel, border_mode=mode), image(np.outer(row, row)))
    t.check()


def test_pooling_edges_and_ties(backend):
    t = Table()
    grid = np.arange(25).reshape(5, 5)
    x, ones, row = t.input(grid), t.input(np.ones((2, 2))), t.input([[10, 20]])
    t.expect(pool_2d(x, (2, 2)), grid[[1, 3, 4]][:, [1, 3, 4]])
    t.expect(pool_2d(x, (2, 2), ignore_border=True), grid[1::2, 1::2])
    t.expect(downsample.max_pool_2d(t.input(grid, "int32"), ds=(2, 2), ignore_border=True), grid[1::2, 1::2])
    t.expect(pool_2d(-ones, ds=(2, 2), ignore_border=True, st=(2, 2), padding=(1, 1)), -np.ones((2, 2)))
    t.expect(pool_2d(x, (6, 2), ignore_border=True), np.zeros((0, 2)))
    t.expect(pool_2d(t.input([[1, np.nan, 3, 4]]), (1, 2)), [[np.nan, 4]])
    t.expect(T.grad(pool_2d(ones, (2, 2), True).sum(), ones), np.ones((2, 2)))
    for mode, corner, mean, slope in (("average_inc_pad", 0.25, 10, 2 / 3), ("average_exc_pad", 1, 15, 1)):
        t.expect(pool_2d(ones, (2, 2), True, pad=(1, 1), mode=mode), np.full((2, 2), corner))
        t.expect(y := pool_2d(row, (1, 3), True, (1, 1), (0, 1), mode), [[mean, mean]])
        t.expect(T.grad(y.sum(), row), [[slope, slope]])
    t.check()


def test_logarithms_of_probabilities_are_stable(backend):
    t = Table()
    low, high, label, one_hot = t.input([-200]), t.input([50]), t.input([0], "int32"), t.input([[1, 0]])

    def expect(loss, x, value, gradient):
        t.expect(loss.sum(), value)
        t.expect(T.grad(loss.sum(), x), gradient)

    expect(T.log(nnet.sigmoid(low)), low, -200, [1])
    expect(nnet.binary_crossentropy(nnet.sigmoid(high), 0), high, 50, [1])
    expect(nnet.binary_crossentropy(nnet.sigmoid(low), T.ones_like(low)), low, 200, [-1])
    expect(nnet.sigmoid_binary_crossentropy(high, 0), high, 50, [1])
    for size in (200, 1000):
        x = t.input([[0, size]])
        p = nnet.softmax(x)
        expect(-T.log(p)[T.arange(label.shape[0]), label], x, size, [[-1, 1]])
        expect(nnet.categorical_crossentropy(p, label), x, size, [[-1, 1]])
        expect(nnet.categorical_crossentropy(p, one_hot), x, size, [[-1, 1]])
    expect(nnet.categorical_crossentropy(nnet.softmax(x[None]), label[None]), x, size, [[-1, 1]])
    expect(nnet.crossentropy_softmax_1hot(x, label)[0], x, size, [[-1, 1]])
    # Across a wrt variable no logarithm can be rewritten; the function then cancels the division.
    t.expect(T.grad(nnet.categorical_crossentropy(p, label).sum(), [x, p])[0], [[-1, 1]])
    sure = t.input([[1, 0]])
    expect(nnet.categorical_crossentropy(sure, label), sure, 0, [[-1, 0]])
    t.check()


def test_activations_at_their_corners(backend):
    t = Table()
    x = t.input([-1000, 0, 1, 1000])
    t.expect(T.grad(nnet.relu(x).sum(), x), [0, 0.5, 1, 1])
    t.expect(T.grad(nnet.relu(x, 0.5).sum(), x), [0.5, 0.75, 1, 1])
    t.expect(T.grad(nnet.elu(x).sum(), x), [0, 1, 1, 1])
    t.expect(nnet.hard_sigmoid(x), [0, 0.5, 0.7, 1])
    t.expect(nnet.softplus(x), [0, np.log(2), np.log1p(np.e), 1000])
    t.expect(nnet.softmax(x), [[0, 0, 0, 1]])
    t.expect(nnet.logsoftmax(x), [[-2000, -1000, -999, 0]])
    t.expect(nnet.softmax(t.input(np.zeros((2, 1, 3, 4)))), np.full((2, 1, 3, 4), 0.25))
    t.check()


SECOND_ORDER = {
    "conv1d": lambda x, w: nnet.conv1d(x[:, :, 0], w[:, :, 0], None, None, "full", 2, True, 2, 2),
    "conv2d": lambda x, w: nnet.conv2d(x, w, border_mode="half", subsample=(2, 1), num_groups=2),
    "transposed": lambda x, w: nnet.conv2d_transpose(x, w, (None, 1, 6, 13), input_dilation=(1, 2)),
    "pooling": lambda x, w: pool_2d(pool_2d(x * w.sum(), (2, 2), False), (2, 2), True, (1, 1), (1, 0)),
    "average": lambda x, w: pool_3d(x * w.sum(), (2, 3, 2), True, (1, 2, 2), (0, 1, 1), "average_exc_pad"),
}


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_two_derivatives_against_finite_differences(backend, name):
    rng = np.random.default_rng(0)
    point = [rng.normal(size=shape) for shape in ((2, 2, 5, 6), (2, 1, 2, 3))]
    direction = [rng.normal(size=value.shape) for value in point]
    inputs = [T.dtensor4("x"), T.dtensor4("w")]
    orders = [T.sin(SECOND_ORDER[name](*inputs)).sum()]
    for _ in range(2):
        orders.append(sum((g * v).sum() for g, v in zip(T.grad(orders[-1], inputs), direction, strict=True)))
    f = tensorfuse.function(inputs, orders)
    below, at, above = (
        np.array(f(*(x + h * v for x, v in zip(point, direction, strict=True)))) for h in (-1e-6, 0, 1e-6)
    )
    np.testing.assert_allclose((above - below)[:2] / 2e-6, at[1:], rtol=1e-6)


def test_symbolic_windows_give_what_constant_ones_do(backend):
    t = Table()
    x = t.input(np.random.default_rng(0).integers(-3, 0, (2, 5, 7)), "float64")
    ws, stride, pad = (t.input(pair, "int32") for pair in ((3, 2), (2, 2), (1, 1)))
    for mode, whole in (("max", True), ("max", False), ("average_exc_pad", True), ("average_inc_pad", False)):
        found = pool_2d(x, ws, whole, (stride[0], 2), pad * int(whole), mode)
        expected = pool_2d(x, (3, 2), whole, (2, 2), (int(whole),) * 2, mode)
        t.expect(found, expected)
        t.expect(*(T.grad(T.sqr(y).sum(), x) for y in (found, expected)))
    top = pool_2d(x, (3, 2), True, (2, 2))
    t.expect(
        pool.MaxPoolRop(True)(x, x * x, ws, stride),
        pool.DownsampleFactorMaxGradGrad(True)(x, top, x * x, (3, 2), (2, 2)),
    )
    t.expect(pool.max_pool_2d_same_size(x, ws), pool.max_pool_2d_same_size(x, (3, 2)))
    patches = (
        nnet.neighbours.images2neibs(x[None], *pair, "ignore_borders") for pair in ((ws, stride), ((3, 2), (2, 2)))
    )
    t.expect(*patches)
    t.check(1e-12)


def test_one_function_takes_other_shapes_than_its_hints(backend):
    x, w = T.dtensor4("x"), T.dtensor4("w")
    y = nnet.conv2d(x, w, (2, 1, 4, 4), (2, 1, 3, 3), "half", filter_flip=False)
    f = tensorfuse.function([x, w], pool_2d(y, (2, 2), False))
    rng = np.random.default_rng(0)
    for batch, n, k in ((2, 4, 3), (3, 5, 3), (1, 6, 5)):
        images, filters = rng.normal(size=(batch, 1, n, n)), rng.normal(size=(2, 1, k, k))
        expected = loops.correlate(images, filters, [(k // 2,) * 2] * 2, (1, 1), (1, 1))
        np.testing.assert_allclose(f(images, filters), loops.pool(np.max, expected, (2, 2), (2, 2), [(0, n % 2)] * 2))


def test_bad_values_raise_and_change_nothing(backend):
    x, y = T.dtensor4("images"), T.ivector("labels")
    w = tensorfuse.shared(np.ones((3, 1, 2, 2)), name="filters")
    loss = nnet.categorical_crossentropy(nnet.softmax(nnet.conv2d(x, w).sum((2, 3))), y).sum()
    f = tensorfuse.function([x, y], loss, updates={w: w - T.grad(loss, w)})
    for shape, labels, message in [
        ((2, 1, 3, 3), [0, 3], "(?s)from 0 to 2; got 3.*'labels'"),
        ((2, 1, 3, 3), [0, -1], "from 0 to 2; got -1"),
        ((2, 1, 3, 3), [0], "one label for each row"),
        ((2, 2, 3, 3), [0, 1], "(?s)channels.*got 2 and 1.*'images'.*'filters'.*test_semantics.py"),
        ((2, 1, 3, 1), [0, 1], "axis 3 the filters are larger"),
    ]:
        with pytest.raises(ValueError, match=message):
            f(np.ones(shape), labels)
    np.testing.assert_array_equal(w.get_value(), 1)
    np.testing.assert_allclose(f(np.ones((2, 1, 3, 3)), [0, 1]), 2 * np.log(3))


X, M = T.dtensor4("x"), T.dmatrix("m")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: nnet.conv2d(X, X, border_mode="same"), ValueError, "use 'half'"),
        (lambda: nnet.conv2d(X, X, border_mode=(1, -1)), ValueError, "Invalid border_mode"),
        (lambda: nnet.conv2d(X, X, border_mode=(1, 1, 1)), ValueError, "Invalid border_mode"),
        (lambda: nnet.conv2d(X, X, subsample=(1, 0)), ValueError, "subsample must be 2 positive"),
        (lambda: nnet.conv2d(X, X, filter_dilation=(1,)), ValueError, "filter_dilation must have 2"),
        (lambda: nnet.conv2d(X, X, num_groups=0), ValueError, "num_groups"),
        (lambda: nnet.conv2d(X, X, X.shape), ValueError, "must hold constants"),
        (lambda: nnet.conv2d(M, X), TypeError, "must have 4 axes; m has 2"),
        (lambda: nnet.conv2d(X, X, unshared=True), TypeError, "must have 6 axes"),
        (lambda: nnet.conv2d_transpose(X, X, (1, 1, None, 3)), ValueError, "last 2 lengths"),
        (lambda: nnet.conv.conv2d(X, X, border_mode="half"), ValueError, "'valid' or 'full'"),
        (lambda: abstract_conv.bilinear_upsampling(X), ValueError, "one of ratio and frac_ratio"),
        (lambda: pool_2d(X), ValueError, "size of the pooling window"),
        (lambda: pool_2d(X, (2, 2), ds=(2, 2)), ValueError, "not both"),
        (lambda: pool_2d(X, (2.0, 2.0)), TypeError, "must be integers"),
        (lambda: pool_2d(X, (0, 2)), ValueError, "must be positive"),
        (lambda: pool_2d(X, (2, 2), mode="mean"), ValueError, "average_inc_pad"),
        (lambda: pool_2d(X, (2, 2), False, pad=(1, 1)), NotImplementedError, "ignore_border=True"),
        (lambda: pool_2d(X, (2, 2), True, pad=(2, 1)), NotImplementedError, "smaller than"),
        (lambda: pool_3d(M, (2, 2, 2)), NotImplementedError, "m has 2"),
        (lambda: nnet.softmax(T.imatrix("i")), ValueError, "float tensor"),
        (lambda: nnet.categorical_crossentropy(M, T.dvector("v")), TypeError, "v has type"),
        (lambda: nnet.categorical_crossentropy(X, M), TypeError, "rank of the targets"),
        (lambda: nnet.bn.batch_normalization_train(X, M, M), ValueError, "gamma must have 3 axes"),
        (lambda: nnet.bn.batch_normalization_train(X, X, X, epsilon=1e-6), ValueError, "at least 1e-5"),
        (lambda: nnet.bn.batch_normalization_test(X, X, X, X, X, (4,)), ValueError, "from 0 to 3"),
        (lambda: nnet.neighbours.images2neibs(X, (2, 2), mode="same"), NotImplementedError, "wrap_centered"),
        (lambda: nnet.neighbours.images2neibs(X, (2, 2)).eval({X: np.ones((1, 1, 3, 4))}), TypeError, "at the edge"),
    ],
)
def test_bad_options_are_explained(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_an_unknown_conv2d_option_warns():
    with pytest.warns(UserWarning, match="no option stride.*subsample") as caught:
        nnet.conv2d(X, X, stride=(2, 2), unroll_batch=4)
    assert caught[0].filename == __file__


def test_hints_are_checked_when_the_flag_says_so():
    with tensorfuse.config.change_flags(**{"conv.assert_shape": True}):
        y = nnet.conv2d(X, X, (2, None, 3, 3))
    assert y.eval({X: np.ones((2, 1, 3, 3))}).shape == (2, 2, 1, 1)
    with pytest.raises(AssertionError, match="do not have the shape"):
        y.eval({X: np.ones((1, 1, 3, 3))})


def test_shape_helpers():
    images, filters, options = (None, 4, 9, 8), (6, 2, 3, 2), (((2, 1), 0), (1, 1), (2, 1))
    assert abstract_conv.get_conv_output_shape(images, filters, *options) == (None, 6, 8, 7)
    assert abstract_conv.get_conv_gradinputs_shape(filters, (None, 6, 8, 7), *options, 2) == images
    assert abstract_conv.get_conv_gradweights_shape(images, (None, 6, 8, 7), *options, 2) == filters
    assert abstract_conv.get_conv_gradinputs_shape(filters, (1, 6, 8, 7), "full", (2, 1)) == (1, 2, None, 6)
    assert abstract_conv.check_conv_gradinputs_shape(images, filters, (5, 6, 8, 7), *options)
    assert not abstract_conv.check_conv_gradinputs_shape(images, filters, (5, 6, 8, 8), *options)
    assert pool.Pool.out_shape(images, (2, 3)) == [None, 4, 5, 3]
    assert downsample.DownsampleFactorMax.out_shape(images, (3, 3), True, (2, 2), (1, 0)) == [None, 4, 5, 3]
    symbolic = [
        *abstract_conv.get_conv_output_shape(X.shape, filters, "half", (2, 2)),
        *pool.Pool.out_shape(X.shape, (2, 3)),
    ]
    assert T.stack(symbolic).eval({X: np.ones((1, 2, 9, 8))}).tolist() == [1, 6, 5, 5, 1, 2, 5, 3]


def test_classes_give_what_the_functions_and_their_gradients_do():
    t, rng = Table(), np.random.default_rng(0)
    for rank, classes in (
        (2, (corr.CorrMM, corr.CorrMM_gradInputs, corr.CorrMM_gradWeights)),
        (3, (corr3d.Corr3dMM, corr3d.Corr3dMM_gradInputs, corr3d.Corr3dMM_gradWeights)),
    ):
        x, w = (t.input(rng.normal(size=(2, 2, *[n] * rank)), "float64") for n in (4, 2))
        y = getattr(nnet, f"conv{rank}d")(x, w, border_mode="full", filter_flip=False)
        forward, by_inputs, by_weights = (kind("full") for kind in classes)
        t.expect(forward(x, w), y)
        t.expect(by_inputs(w, y), T.grad(None, x, known_grads={y: y}))
        t.expect(by_weights(x, y), T.grad(None, w, known_grads={y: y}))
    for mode in ("max", "average_exc_pad"):
        options = (2, 3), True, (1, 2), (1, 1), mode
        y = downsample.DownsampleFactorMax(*options)(x)
        t.expect(downsample.DownsampleFactorMaxGrad(*options)(x, y, y), T.grad(None, x, known_grads={y: y}))
    t.expect(pool.MaxPoolRop(True)(x, x * x, (2, 2)), T.Rop(pool_2d(x, (2, 2), True), x, x * x))
    t.expect(T.Rop(nnet.conv3d(x, w), w, w * w), nnet.conv3d(x, w * w))
    scale = T.patternbroadcast(w[:1], (True, False, False, False, False))
    y, mean, invstd = nnet.bn.AbstractBatchNormTrain((0,))(w, scale, bias := scale * 2)
    expected = T.grad(None, [scale, bias], known_grads={y: y}, consider_constant=[bias])
    for pair in zip(nnet.bn.AbstractBatchNormTrainGrad((0,))(w, y, scale, mean, invstd)[1:], expected, strict=True):
        t.expect(*pair)
    t.check(1e-10, 1e-12)


def test_argscope_and_pickles():
    with argscope([pool_2d], ws=(2, 2), mode="sum"), argscope(nnet.conv2d, border_mode="full"):
        y = nnet.softmax(pool_2d(nnet.conv2d(X, X, None, (1, 1, 2, 2))))
    x, y = pickle.loads(pickle.dumps((X, y)))
    expected = np.exp([[9, 3], [3, 1]])
    np.testing.assert_allclose(y.eval({x: np.ones((1, 1, 2, 2))})[0, 0], expected / expected.sum(1, keepdims=True))
    assert pickle.loads(pickle.dumps([nnet.relu, nnet.softmax, nnet.sigmoid])) == [
        nnet.relu,
        nnet.softmax,
        nnet.sigmoid,
    ]


def test_classes_recognise_the_nodes_of_their_operations():
    class Mine(abstract_conv.AbstractConv2d):
        pass

    x, w = T.tensor4s("xw")
    y = nnet.conv2d(x, w, subsample=(2, 1))
    op, back, pooling = y.owner.op, abstract_conv.AbstractConv2d_gradInputs, pool_2d(x, (2, 2), True).owner.op
    assert isinstance(op, abstract_conv.AbstractConv2d) and isinstance(op, abstract_conv.BaseAbstractConv)
    assert not isinstance(op, (abstract_conv.AbstractConv3d, back, pool.Pool, Mine))
    assert (op.subsample, op.filter_dilation, op.num_groups) == ((2, 1), (1, 1), 1)
    assert isinstance(back()(w, y, (4, 4)).owner.op, back) and isinstance(pooling, pool.Pool)
    assert isinstance(Mine(), abstract_conv.AbstractConv2d)


def test_a_subclass_chooses_its_own_gradient():
    class Spreading(pool.Pool):
        def grad(self, inputs, output_grads):
            x, window, stride, pad = inputs
            spread = pool.AveragePoolGrad(True, "sum")(x, output_grads[0], window, stride, pad)
            return [spread] + [tensorfuse.gradient.DisconnectedType()()] * 3

    class Frozen(abstract_conv.AbstractConv2d):
        def L_op(self, inputs, outputs, output_grads):  # noqa: N802
            return [T.ones_like(inputs[0]), T.zeros_like(inputs[1])]

    x, w = tensorfuse.shared(np.arange(4.0).reshape(1, 1, 2, 2)), tensorfuse.shared(np.full((1, 1, 2, 2), 2.0))
    pooled, convolved = Spreading(True)(x, (2, 2)).sum(), Frozen()(x, w).sum()
    results = tensorfuse.function([], [pooled, T.grad(pooled, x), convolved, *T.grad(convolved, [x, w])])()
    assert [result.ravel().tolist() for result in results] == [[3], [1] * 4, [12], [1] * 4, [0] * 4]
