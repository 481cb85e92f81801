"""The places where TensorFlow's kernels differ from NumPy, on the plain graph and on XLA."""

import numpy as np
import pytest

import tensorfuse
from tensorfuse import tensor as T
from tensorfuse.graph.types import ALL_DTYPES, TensorType
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.conv import Conv, ConvFilterGrad, ConvInputGrad
from tensorfuse.ops.elemwise import SCALARS, Elemwise
from tensorfuse.ops.fft import IRFFT, RFFT
from tensorfuse.ops.pool import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad

pytestmark = pytest.mark.engine("tensorflow")
DTYPES = ["bool", "int8", "uint32", "uint64", "float16", "float64", "complex64"]  # each takes its own route
TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "complex64": 2e-5}


@pytest.fixture(params=["never", "always"], autouse=True)
def jit(request, monkeypatch):
    monkeypatch.setenv("TENSORFUSE_TF_JIT", request.param)
    return request.param


def symbols(arrays):
    return [TensorType(array.dtype.name, (False,) * array.ndim)() for array in arrays]


def agree(inputs, outputs, *calls, compiled=True):
    """``outputs``, a dict, is the same on TensorFlow alone as on NumPy."""
    ours, reference = (
        tensorfuse.function(inputs, outputs, backend=name, on_unused_input="ignore") for name in ("tensorflow", "numpy")
    )
    wrong = []
    for arrays in calls:
        results = ours(*arrays)
        for name, expected in reference(*arrays).items():
            got, tolerance = results[name], TOLERANCES.get(expected.dtype.name, 1e-11)
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
            same = np.isclose(got, expected, tolerance, tolerance, True) if got.dtype.kind in "fc" else got == expected
            if not same.all():
                wrong.append(f"{name} at {np.argwhere(~same)[:4].tolist()}: {got[~same][:4]}, {expected[~same][:4]}")
    assert not wrong, "\n".join(wrong)
    assert "host nodes: none" in ours.explain()
    assert not compiled or "refused" not in ours.explain(), ours.explain()


def awkward(dtype):
    kind = np.dtype(dtype).kind
    if kind == "f":
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 1.5, 3, 1e-3, 30, np.inf, -np.inf, np.nan], dtype)
    if kind in "bc":
        return np.array([0, 1, 1, 0] if kind == "b" else [1 + 2j, -0.5 + 0.1j, 0.3 - 0.4j, 2], dtype)
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 100, info.max, info.max - 2, info.min, *([-1, -7] if kind == "i" else [])], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_arithmetic(dtype):
    values = awkward(dtype)
    arrays = [np.repeat(values, len(values)), np.tile(values, len(values))]
    (x, y), whole, outputs = symbols(arrays), values.dtype.kind in "biu", {}
    left_out = {"cast", "switch", "jv", "iv", "polygamma", "gammainc", "gammaincc", "tri_gamma", "complex"}
    for kind in sorted(SCALARS.keys() - left_out):
        second = T.switch(y > 0, y, T.constant(3, dtype=dtype)) if whole and kind in ("int_div", "mod", "pow") else y
        try:
            result = Elemwise(kind)(*[x, second][: SCALARS[kind].arity])
        except TypeError:
            continue
        on_host = "complex" in dtype and kind.startswith(("arc", "is", "erf"))
        if not (whole and "float" in result.dtype or on_host):
            outputs[kind] = result
    outputs["switch"] = T.switch(T.eq(x, y), x, y)
    if whole:
        outputs |= {f"cast to {target}": T.cast(x, target) for target in ALL_DTYPES}
    agree([x, y], outputs, arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_functions(dtype):
    arrays = [np.array([1e-20, 1e-5, 0.3, 0.999, 2.5, 26, 1e4], dtype)]
    (x,) = symbols(arrays)
    outputs = {kind: Elemwise(kind)(x + 1, x) for kind in ("gammainc", "gammaincc")}
    outputs |= {kind: Elemwise(kind)(x) / x for kind in ("erfinv", "expm1", "log1p", "sinh", "tanh", "arcsinh")}
    outputs |= {"erfcx": T.erfcx(x) * x, "tri_gamma": T.tri_gamma(x + 1), "softplus": Elemwise("softplus")(-x) * 1e10}
    agree([x], outputs | {"polygamma": Elemwise("polygamma")(2, x + 1)}, arrays)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_orders_and_moves(dtype):
    values = awkward(dtype)
    arrays = [np.random.default_rng(0).choice(values, (6, 5)), np.array([3, 1, 3, -1]), np.array(1)]
    x, i, k = inputs = symbols(arrays)
    small = T.switch(T.isinf(x), 0, x).astype(dtype) if "float" in dtype else x
    outputs = {
        "sum": small.sum(0, dtype=dtype, acc_dtype=dtype),
        "prod": small[:2].prod(0),
        "cumsum": T.cumsum(small, 1),
        "cumprod": T.cumprod(small[:2], 0),
        "dot": T.dot(small.T, small),
        "moves": T.concatenate([x.T[::-1], T.alloc(x[0, 0], 5, 2), T.alloc(x[:, 0], 5, 6)], 1),
        "slice": x[k::2, 1:],
        "gather": T.stack([x[i][:, 0], x[i, i]]),
        "set": T.set_subtensor(x[i], x[:4]),
        "add": T.inc_subtensor(small[i, i], small[0, :4]),
        "set slice": T.set_subtensor(x[k : k + 2], x[:2]),
        "add slice": T.inc_subtensor(small[::2, k], small[:3, 0]),
        "copy": x,
    }
    if "complex" not in dtype:
        outputs |= {name: getattr(T, name)(x, axis=0) for name in ("max", "min", "argmax", "sort")}
        outputs["argsort"] = T.argsort(x.flatten(), kind="mergesort")
    agree(inputs, outputs, arrays)


def test_long_arrays_keep_nan_ties_and_the_last_write():
    rng = np.random.default_rng(1)
    arrays = [rng.integers(0, 5, 50_000).astype("float32"), rng.integers(0, 50, 50_000)]
    x, i = inputs = symbols(arrays)
    outputs = {name: getattr(T, name)(x) for name in ("max", "min", "argmax", "argmin", "argsort")}
    outputs["set"] = T.set_subtensor(T.zeros([50])[i], x)
    agree(inputs, outputs, arrays, [np.where(np.arange(50_000) % 20_000 == 777, np.nan, arrays[0]), arrays[1]])


def test_broadcasting_over_many_axes():
    rng = np.random.default_rng(2)
    x, y = (TensorType("float32", [i % 2 == k for i in range(7)])() for k in (0, 1))
    arrays = [rng.random([1 if flag else 2 for flag in v.broadcastable], "float32") for v in (x, y)]
    agree([x, y], {"add": x + y, "switch": T.switch(x > 0.5, y, 0), "alloc": T.alloc(x, *[2] * 7)}, arrays)


def test_empty_arrays():
    x, i, n = T.dmatrix(), T.lvector(), T.lscalar()
    head = x[:, :n]
    outputs = {"gather": head[i], "add": T.inc_subtensor(head[i], 1), "sort": T.sort(head), "dot": head.dot(head.T)}
    outputs["scan"] = tensorfuse.scan(lambda row, total: total + row, head, T.zeros([head.shape[1]]))[0]
    index = np.array([0, 1])
    agree([x, i, n], outputs, [np.ones((2, 3)), index, 0], [np.ones((2, 0)), index, 2], [np.ones((0, 3)), index[:0], 2])


@pytest.mark.parametrize(("dtype", "rank"), [("float32", 2), ("float64", 2), ("float32", 3)])
def test_convolution_and_pooling(dtype, rank):
    rng, outputs = np.random.default_rng(3), {}
    arrays = [rng.integers(0, 4, shape).astype(dtype) for shape in [(2, 3, *[7] * rank), (4, 3, *[2] * rank)]]
    x, w = inputs = symbols(arrays)
    image, kernel = ([v.shape[2 + i] for i in range(rank)] for v in inputs)
    for step, gap, pad in [(2, 1, 1), (3, 2, 0)][: 4 - rank]:
        pads, options = [as_size(pad), as_size(0)] * rank, ((step,) * rank, (gap,) * rank)
        y = outputs[f"conv {step}"] = Conv(*options)(x, w, *pads)
        outputs[f"by input {step}"] = ConvInputGrad(*options)(y, w, *pads, *image)
        outputs[f"by filter {step}"] = ConvFilterGrad(*options)(x, y, *pads, *kernel)
        options = ((2,) * rank, (step,) * rank)
        for name, z in {"": x, "odd ": T.switch(T.eq(x, 0), np.float32("nan"), T.log(x // 3))}.items():
            y = outputs[f"{name}max {step}"] = MaxPool(*options)(z, *pads)
            outputs[f"{name}max grad {step}"] = MaxPoolGrad(*options)(z, y, SumPool(*options)(x, *pads), *pads)
        outputs[f"sum grad {step}"] = SumPoolGrad(*options)(SumPool(*options)(x, *pads), *pads, *image)
    agree(inputs, outputs, arrays)


def test_a_window_larger_than_the_image():
    x, options, pads = T.ftensor4(), ((3, 3), (3, 3)), [as_size(0)] * 4
    y = MaxPool(*options)(x, *pads)
    outputs = {"max": y, "sum": SumPool(*options)(x, *pads), "grad": MaxPoolGrad(*options)(x, y, y, *pads)}
    agree([x], outputs, *([np.ones((2, 1, n, 4), "float32")] for n in (1, 2, 3)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fourier_transforms(dtype):
    rng = np.random.default_rng(4)
    arrays = [rng.random((2, 3, 5)).astype(dtype), rng.random((2, 3, 4, 2)).astype(dtype)]
    x, z = inputs = symbols(arrays)
    outputs = {"forward": RFFT()(x), "even": IRFFT()(z, as_size(6)), "odd": IRFFT()(z[0], as_size(7))}
    agree(inputs, outputs, arrays, compiled=False)
