"""Every lowering of the jax and torch backends against the primitive's NumPy meaning, in every dtype."""

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import ALL_DTYPES
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.conv import Conv, ConvFilterGrad, ConvInputGrad
from tensorfuse.ops.elemwise import SCALARS, E, cast
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.nets import Softmax
from tensorfuse.ops.order import ArgSort, Sort
from tensorfuse.ops.pool import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad
from tensorfuse.ops.reduce import ArgMax, Cumulative, reduce

ENGINES = [pytest.param(name, marks=pytest.mark.engine(name)) for name in ("jax", "torch")]
pytestmark = pytest.mark.parametrize("engine", ENGINES)
TOLERANCE = {"float16": 4e-3, "float32": 2e-5, "complex64": 2e-5}


def like(array):
    return T.TensorType(array.dtype.name, (False,) * array.ndim)()


def agree(engine, given, outputs, host=()):
    """``given`` maps inputs to arrays, and ``outputs`` maps labels to expressions."""
    f = tensorfuse.function(list(given), outputs, backend=engine, on_unused_input="ignore")
    results = f(*given.values())
    expected = evaluate(Graph(list(given), list(outputs.values())), list(given.values()))
    wrong = []
    for (label, got), want in zip(results.items(), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), label
        tolerance = TOLERANCE.get(want.dtype.name, 1e-10)
        exact = want.dtype.kind in "biu"
        if not (np.array_equal(got, want) if exact else np.allclose(got, want, tolerance, tolerance, equal_nan=True)):
            wrong.append(f"{label}: expected {want.ravel()[:16]}, got {got.ravel()[:16]}")
    assert not wrong, "\n".join(wrong)
    assert {node.op.name for node in f._compiled().host_nodes} <= set(host)


def samples(dtype):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([1, 0, 1, 1, 0, 0], dtype), np.ones(6, dtype)
    if kind in "iu":
        info = np.iinfo(dtype)
        return np.array([info.max, info.min, 7, 0, info.min + 3, 100], dtype), np.array([3, 2, 65, 1, 7, 9], dtype)
    if kind == "c":
        return np.array([1 + 2j, -0.5j + 0.1, 2, 0.3 - 1j, -1 + 1j, 0.5], dtype), np.full(6, 0.5 - 1j, dtype)
    x = [0.3, -2.5, 0, np.nan, np.inf, -np.inf, 8, 1, -1, 49, 1.5, 1000]
    return np.array(x, dtype), np.array([2, 2, 1, 1, 2, 2, 3, 0.5, 3, 49, 1, 2], dtype)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_every_dtype(engine, dtype):
    a, b = samples(dtype)
    x, y, kind = like(a), like(b), a.dtype.kind
    outputs = {}
    for name, rule in SCALARS.items():
        if name in ("cast", "switch", "jv", "iv", "polygamma", "gammainc", "gammaincc"):
            continue
        try:
            z = getattr(E, name)(*(x, y)[: rule.arity])
        except TypeError:
            continue
        special = name.startswith(("erf", "gamma", "psi", "tri_"))
        if not special and (kind in "fc" or z.dtype in (dtype, "bool")):
            outputs[name] = z
    index, m = np.array([1, 0, 1, 2]), x.reshape((3, -1))
    outputs |= {name: reduce(name, m, [1]) for name in ("sum", "prod", "max", "min")[: 2 if kind == "c" else 4]}
    outputs |= {name: Cumulative(name, 0)(x) for name in ("cumsum", "cumprod")}
    outputs |= {"switch": E.switch(E.eq(x, y), x, y), "flip": x[::-2], "gather": m[index], "dot": MatMul()(y, y)}
    outputs |= {"set": T.set_subtensor(x[index], y[:4]), "add_at": T.inc_subtensor(x[index], y[:4])}
    outputs |= {"set_slice": T.set_subtensor(x[1:6:2], y[:3]), "add_slice": T.inc_subtensor(x[1:6:2], y[:3])}
    outputs |= {
        "concat": T.concatenate([x, y]),
        "pack": T.stack([x[1], y[0]]),
        "matmul": MatMul()(y.reshape((3, -1)), y.reshape((-1, 3))),
    }
    if kind != "c":
        outputs |= {"argmax": ArgMax(0)(x), "sort": Sort()(x), "argsort": ArgSort()(x)}
        outputs |= {f"to {target}": cast(y, target) for target in ALL_DTYPES}
    agree(engine, {x: a, y: b}, outputs, ("int_div", "mod") if (engine, dtype) == ("torch", "uint64") else ())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_functions(engine, dtype):
    a = np.array([0.3, -2.5, 0, np.nan, 0.9, 1, 1.5, 5.9, 6.1, 30, -0.4], dtype)
    x = like(a)
    names = "erf erfc erfcx erfinv erfcinv gamma gammaln psi tri_gamma".split()
    outputs = {name: getattr(E, name)(x) for name in names}
    outputs |= {name: getattr(E, name)(2, abs(x)) for name in ("polygamma", "gammainc", "gammaincc")}
    agree(engine, {x: a}, outputs | {"i0": E.iv(0, x), "i1": E.iv(1, x)})


def test_rounding_sees_exact_products_quotients_and_logarithms(engine):
    a = np.arange(1.0, 200)
    x, n = like(a), T.dscalar()
    outputs = {"constant": x * 49 // 49, "scalar": T.floor(x * n / n), "stretched": (x * x)[:, None] // x[None]}
    outputs |= {"no fused multiply-add": T.sgn(x * 0.1 - T.floor(x / 10)), "nor here": T.sgn(1 - x * (1 / x))}
    outputs |= {"log2": T.floor(T.log2(2**x)), "log10": T.floor(T.log10(10 ** x[:15]))}
    agree(engine, {x: a, n: np.array(49.0)}, outputs)


def test_large_arrays_keep_nan_and_the_last_write(engine):
    rng = np.random.default_rng(0)
    a, index = rng.normal(size=(50000, 2)).astype("float32"), rng.integers(-20, 20, 50000)
    b = a.copy()
    b[4321, 1] = np.nan
    x, y, i = like(a), like(b), like(index)
    outputs = {"max": y.max(), "min": y.min(0), "argmax": y.argmax(0), "set": T.set_subtensor(x[i], x)}
    outputs |= {
        "set pairs": T.set_subtensor(x[i, i % 2], x[:, 0]),
        "count": T.inc_subtensor(T.zeros_like(x)[i, i % 2], 1),
    }
    agree(engine, {x: a, y: b, i: index}, outputs | {"softmax": Softmax()(y.T)})


def test_large_sums_accumulate_in_float64(engine):
    a = np.random.default_rng(0).normal(size=(701, 501)).astype("float32")
    a[0, 0] = a[-1, -1] = 1e8
    a[0, -1] = a[-1, 0] = -1e8
    x = like(a)
    agree(engine, {x: a}, {f"axis {axis}": x.sum(axis) for axis in (None, 0, 1)})


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(engine, rank):
    rng = np.random.default_rng(rank)
    given, outputs = {}, {}
    for case, (groups, batch, depth) in enumerate([(1, 2, 1), (1, 2, 3), (2, 3, 2), (3, 1, 1), (1, 0, 2), (1, 2, 0)]):
        kernel, stride, dilation = (tuple(rng.integers(1, 4, rank).tolist()) for _ in range(3))
        image = [(k - 1) * d + 1 + int(rng.integers(4)) for k, d in zip(kernel, dilation, strict=True)]
        pads = rng.integers(0, 4, 2 * rank).tolist() if case % 2 else [case // 2] * (2 * rank)
        arrays = [rng.normal(size=(batch, depth * groups, *image)), rng.normal(size=(2 * groups, depth, *kernel))]
        arrays.append(rng.normal(size=Conv(stride, dilation, groups).compute(*arrays, *pads).shape))
        arrays = [array.astype("float32" if case % 3 else "float64") for array in arrays]
        x, w, g = variables = list(map(like, arrays))
        given.update(zip(variables, arrays, strict=True))
        outputs[f"y{case}"] = Conv(stride, dilation, groups)(x, w, *map(as_size, pads))
        outputs[f"x{case}"] = ConvInputGrad(stride, dilation, groups)(g, w, *map(as_size, [*pads, *image]))
        outputs[f"w{case}"] = ConvFilterGrad(stride, dilation, groups)(x, g, *map(as_size, [*pads, *kernel]))
    agree(engine, given, outputs)


def test_pooling_with_ties_and_nan(engine):
    rng = np.random.default_rng(0)
    given, outputs = {}, {}
    for case, (image, window, stride, pads) in enumerate(
        [
            ((7,), (2,), (2,), (0, 1)),
            ((4, 6), (2, 2), (2, 2), (0, 0, 0, 0)),
            ((5, 7), (2, 3), (2, 3), (0, 0, 1, 1)),
            ((7, 6), (3, 3), (2, 1), (1, 1, 2, 0)),
            ((7, 8), (2, 1), (3, 2), (0, 1, 0, 0)),
            ((9, 7), (5, 2), (2, 2), (1, 0, 0, 0)),
            ((2, 5), (4, 2), (4, 2), (0, 0, 0, 0)),
            ((4, 5, 4), (2, 2, 2), (2, 2, 2), (0,) * 6),
        ]
    ):
        a = -rng.integers(1, 4, (2, 3, *image)).astype("float32")
        a.flat[8] = np.nan
        b = rng.normal(size=MaxPool(window, stride).compute(a, *pads).shape).astype("float32")
        x, g, sizes = like(a), like(b), list(map(as_size, pads))
        given |= {x: a, g: b}
        outputs[f"max{case}"] = y = MaxPool(window, stride)(x, *sizes)
        outputs[f"sum{case}"] = SumPool(window, stride)(x, *sizes)
        outputs[f"max grad{case}"] = MaxPoolGrad(window, stride)(x, y, g, *sizes)
        outputs[f"sum grad{case}"] = SumPoolGrad(window, stride)(g, *sizes, *map(as_size, image))
    agree(engine, given, outputs)
