"""Expressions that run on tensorfuse and on Theano alike. ``record.py`` stores Theano's answers to them.

A case is (group, name): (the inputs' shapes, a function of the namespace and the inputs). Inputs are float64.
"""

import zlib
from importlib import import_module
from types import SimpleNamespace

import numpy as np

CASES = {}


def namespace(package):
    names = "nnet nnet.abstract_conv nnet.bn nnet.neighbours nnet.conv3d2d nnet.blocksparse nnet.corr signal.pool"
    modules = {name.split(".")[-1]: import_module(f"{package}.tensor.{name}") for name in names.split()}
    return SimpleNamespace(
        top=import_module(package),
        T=import_module(f"{package}.tensor"),
        old=import_module(f"{package}.tensor.nnet.conv"),
        signal=import_module(f"{package}.tensor.signal.conv"),
        **modules,
    )


def values(key, shapes):
    """Multiples of a quarter, so that there are ties and zeros."""
    rng = np.random.RandomState(zlib.crc32(" ".join(key).encode()))
    return [rng.randint(-8, 9, shape) / 4 for shape in shapes]


def build(m, key):
    """The input variables, the results, and unless the name ends in "!" the gradients of the first result."""
    shapes, function = CASES[key]
    inputs = [m.T.TensorType("float64", (False,) * len(shape))() for shape in shapes]
    results = function(m, *inputs)
    results = list(results) if isinstance(results, (list, tuple)) else [results]
    if not key[1].endswith("!"):
        results += m.top.grad(None, inputs, known_grads={results[0]: results[0]})
    return inputs, results


def case(group, name, shapes, function):
    CASES[group, name] = shapes, function


def call(group, name, shapes, path, *args, **options):
    module, function = path.split(".")
    case(group, name, shapes, lambda m, *x: getattr(getattr(m, module), function)(*x, *args, **options))


X, W = (2, 2, 5, 6), (3, 2, 3, 2)
for name, border in {"valid": "valid", "half": "half", "full": "full", "1": 1, "uneven": ((2, 0), 1)}.items():
    call("conv2d", name, [X, W], "nnet.conv2d", border_mode=border)
call("conv2d", "hints", [X, W], "nnet.conv2d", (None, 2, 5, 6), W, "half", (2, 1), False)
call("conv2d", "dilated", [X, W], "nnet.conv2d", border_mode="half", subsample=(2, 3), filter_dilation=(2, 3))
call("conv2d", "groups", [(2, 4, 4, 4), (6, 2, 2, 2)], "nnet.conv2d", border_mode="full", num_groups=2)
call("conv2d", "depthwise", [(1, 6, 4, 4), (6, 1, 3, 3)], "nnet.conv2d", subsample=(2, 2), border_mode=1, num_groups=6)

UNSHARED = {"unshared": True, "num_groups": 2, "subsample": (2, 1), "border_mode": (1, 0)}
XU, WU, YU = (2, 2, 4, 3), (4, 2, 2, 1, 3, 2), (2, 4, 2, 2)
call("unshared", "forward", [XU, WU], "nnet.conv2d", **UNSHARED)
call("unshared", "inputs", [YU, WU], "abstract_conv.conv2d_grad_wrt_inputs", XU, **UNSHARED)
call("unshared", "weights", [XU, YU], "abstract_conv.conv2d_grad_wrt_weights", WU, **UNSHARED)

X3, W3, Y3 = (1, 2, 3, 4, 3), (2, 2, 2, 3, 1), (1, 2, 4, 2, 3)
OPTIONS3 = {"border_mode": "half", "subsample": (1, 2, 1)}
call("conv3d", "forward", [X3, W3], "nnet.conv3d", **OPTIONS3)
call("conv3d", "groups", [X3, (2, 1, 2, 2, 2)], "nnet.conv3d", filter_dilation=(1, 2, 1), num_groups=2)
call("conv3d", "inputs", [Y3, W3], "abstract_conv.conv3d_grad_wrt_inputs", X3, **OPTIONS3)
call("conv3d", "weights", [X3, Y3], "abstract_conv.conv3d_grad_wrt_weights", W3, **OPTIONS3)
call("conv3d", "separable", [X3, (2, 1, 2, 2, 2), (3, 2, 1, 1, 1)], "abstract_conv.separable_conv3d", 2)
call("conv3d", "older", [(1, 3, 2, 3, 3), (2, 2, 2, 2, 3)], "conv3d2d.conv3d", border_mode=("full", "half", "half"))

Y = (2, 3, 3, 4)
call("transposed", "function", [Y, W], "nnet.conv2d_transpose", (None, 2, 6, 7), None, "half", (2, 2))
call("transposed", "weights", [X, Y], "abstract_conv.conv2d_grad_wrt_weights", W, None, 1, (2, 2))
case(
    "transposed",
    "class",
    [W, Y, X],
    lambda m, w, y, x: m.abstract_conv.AbstractConv2d_gradInputs(None, W, (1, 1), (2, 2), False)(w, y, x.shape[2:]) * x,
)
call("transposed", "separable", [X, (4, 1, 2, 3), (3, 4, 1, 1)], "nnet.separable_conv2d", 2, subsample=(1, 2))
call("transposed", "causal", [(2, 2, 7), (3, 2, 3)], "abstract_conv.causal_conv1d", (3, 2, 3), None, 2, True, 2)

for ratio in (1, 2, 3, 4):
    call("upsampling", f"by {ratio}", [(1, 2, 2, 3)], "abstract_conv.bilinear_upsampling", ratio)
for name, fraction in {"one": (6, 4), "two": ((2, 3), (5, 2))}.items():
    call("upsampling", name, [(1, 2, 4, 3)], "abstract_conv.bilinear_upsampling", None, fraction, use_1D_kernel=False)
case("upsampling", "kernel", [(5, 3)], lambda m, x: x * m.abstract_conv.bilinear_kernel_2D((3, 2)))

call("older", "valid!", [X, W], "old.conv2d", X, W, "valid", (2, 1))
call("older", "full!", [X, W], "old.conv2d", border_mode="full", subsample=(1, 2))
call("older", "logical!", [(1, 1, 3, 3), (1, 1, 2, 2)], "old.conv2d", (1, 1, 3, 3), (1, 1, 2, 2), "full",
     imshp_logical=(1, 5, 6), kshp_logical=(4, 3), kshp_logical_top_aligned=False)  # fmt: skip
for shapes in ([(4, 5), (2, 3)], [(2, 4, 5), (2, 3)], [(4, 5), (3, 2, 3)], [(2, 4, 5), (3, 2, 3)]):
    call("older", f"signal {len(shapes[0])} {len(shapes[1])}!", shapes, "signal.conv2d", border_mode="full")

for mode in ("max", "sum", "average_inc_pad", "average_exc_pad"):
    group, P = f"pool {mode}", [(1, 2, 5, 7)]
    call(group, "whole", P, "pool.pool_2d", (2, 2), True, mode=mode)
    call(group, "partial", P, "pool.pool_2d", (2, 3), False, mode=mode)
    call(group, "overlapping", P, "pool.pool_2d", (3, 4), False, (2, 2), mode=mode)
    call(group, "apart and too large", P, "pool.pool_2d", (7, 2), False, (1, 3), mode=mode)
    # Theano has no gradient for a padded average that leaves the padding out.
    call(group, "padded" + "!" * (mode == "average_exc_pad"), P, "pool.pool_2d", (3, 3), True, (2, 1), (1, 2), mode)
call("pool ranks", "matrix", [(5, 5)], "pool.pool_2d", (2, 2), False)
call("pool ranks", "five axes", [(2, 1, 2, 3, 4)], "pool.pool_2d", (2, 2), True)
call("pool ranks", "3-d", [(2, 1, 3, 4, 5)], "pool.pool_3d", (2, 2, 3), True, (1, 2, 2), (1, 0, 1))
call("pool ranks", "same size", [(1, 2, 5, 7)], "pool.max_pool_2d_same_size", (2, 2))

for mode, window, step in [
    ("valid", (2, 3), None),
    ("ignore_borders", (3, 2), (2, 3)),
    ("half", (3, 2), (1, 2)),
    ("full", (2, 3), (2, 1)),
    ("wrap_centered", (3, 3), (3, 2)),
]:
    call("neighbours", mode + "!" * (mode != "valid"), [(2, 1, 4, 6)], "neighbours.images2neibs", window, step, mode)
call("neighbours", "back!", [(8, 6)], "neighbours.neibs2images", (2, 3), (2, 1, 4, 6))
call("neighbours", "back with borders!", [(8, 6)], "neighbours.neibs2images", (2, 3), (2, 1, 5, 7), "ignore_borders")

B = (3, 2, 2, 2)
case(
    "batch norm",
    "running!",
    [B, *[(2,)] * 4],
    lambda m, *x: m.bn.batch_normalization_train(*x[:3], "spatial", 1e-3, 0.3, *x[3:]),
)
call("batch norm", "spatial", [B, (2,), (2,)], "bn.batch_normalization_train", "spatial")
call("batch norm", "per activation", [B, B[1:], B[1:]], "bn.batch_normalization_train")
call("batch norm", "full rank", [B, (1, 2, 1, 2), (1, 2, 1, 2)], "bn.batch_normalization_train", (0, 2))
case("batch norm", "test", [B, *[(2,)] * 4], lambda m, *x: m.bn.batch_normalization_test(*x[:4], x[4] ** 2, "spatial"))
for mode in ("low_mem", "high_mem"):
    case("batch norm", mode, [(3, 2), *[(2,)] * 4], lambda m, *x, o=mode: m.bn.batch_normalization(*x[:4], x[4] + 3, o))

for name in "sigmoid softplus hard_sigmoid relu elu selu softsign softmax logsoftmax softmax_graph".split():
    case("activations", name, [(4, 9)], lambda m, x, name=name: getattr(m.nnet, name)(x * 2) + x)
case("activations", "ultra fast!", [(4, 9)], lambda m, x: m.nnet.ultra_fast_sigmoid(x * 4))
case("activations", "leaky", [(4, 9), (9,)], lambda m, x, alpha: m.nnet.relu(x, alpha) + m.nnet.elu(x, 0.3) + x)
call("activations", "softmax of a vector", [(5,)], "nnet.softmax")
call("activations", "softmax with bias", [(3, 4), (4,)], "nnet.softmax_with_bias")
call("activations", "softmax grad!", [(3, 4), (3, 4)], "nnet.softmax_grad")
call("activations", "prepend 1!", [(3, 4)], "nnet.prepend_1_to_each_row")
call("activations", "prepend!", [(), (3, 4)], "nnet.prepend_scalar_to_each_row")

M, LABELS = (3, 4), np.array([2, 0, 3], "int32")
case("losses", "labels", [M], lambda m, x: m.nnet.categorical_crossentropy(x + 3, m.T.constant(LABELS)))
case("losses", "distribution", [M, M], lambda m, x, t: m.nnet.categorical_crossentropy(m.nnet.softmax(x), t))
case("losses", "binary", [M, M], lambda m, x, t: m.nnet.binary_crossentropy(m.nnet.sigmoid(x), t))
call("losses", "logits", [M, M], "nnet.sigmoid_binary_crossentropy")
call("losses", "fused", [M, (4,)], "nnet.crossentropy_softmax_argmax_1hot_with_bias", LABELS)
call("losses", "fused with maxima", [M], "nnet.crossentropy_softmax_max_and_argmax_1hot", LABELS)
call("losses", "fused gradient!", [(3,), M], "nnet.crossentropy_softmax_1hot_with_bias_dx", LABELS)
case(
    "losses",
    "gradient!",
    [(3,), M],
    lambda m, g, p: m.nnet.crossentropy_categorical_1hot_grad(g, p + 3, m.T.constant(LABELS)),
)
case(
    "losses", "confusion!", [(9,), (9,)], lambda m, a, b: m.nnet.confusion_matrix(a.astype("int32"), b.astype("int32"))
)

H, ROWS, COLUMNS = [(3, 2), (2, 3), (3,), (3, 2, 2), (3, 2)], np.array([[0, 2], [1, 1]]), np.array([[1], [0]])
case("blocks", "h_softmax", H, lambda m, x, *w: m.nnet.h_softmax(x, 3, 5, 3, 2, *w))
case("blocks", "h_softmax target", H, lambda m, x, *w: m.nnet.h_softmax(x, 3, 5, 3, 2, *w, m.T.constant(LABELS)))
case(
    "blocks",
    "dot",
    [(3, 2, 2, 3), (2, 2, 2), (2, 3)],
    lambda m, w, h, b: m.blocksparse.sparse_block_dot(w, h, m.T.constant(ROWS), b, m.T.constant(COLUMNS)),
)
case(
    "blocks",
    "outer!",
    [(3, 2, 2, 3), (2, 2, 2), (2, 1, 3)],
    lambda m, *x: m.blocksparse.sparse_block_outer(*x, m.T.constant(ROWS), m.T.constant(COLUMNS)),
)
