"""Small results that Theano programs lean on, written out: dtypes, ties, kinks, and where Theano itself fails."""

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.backend import tracing
from tensorfuse.gradient import DisconnectedInputError, disconnected_grad, zero_grad
from tensorfuse.runtime import program


class Rows:
    """Inputs and expected results, run in one function. The values are arguments, so that none is folded away."""

    def __init__(self):
        self.values = {}

    def input(self, value, dtype="float32"):
        x = T.TensorType(dtype, (False,) * np.ndim(value))()
        self.values[x] = np.asarray(value, dtype)
        return x

    def check(self, *rows):
        results = tensorfuse.function(list(self.values), [row[0] for row in rows])(*self.values.values())
        for k, (result, (variable, expected, dtype)) in enumerate(zip(results, rows, strict=True)):
            assert (k, variable.dtype, result.dtype, result.shape) == (k, dtype, dtype, np.shape(expected))
            np.testing.assert_allclose(result, expected, rtol=1e-6, err_msg=f"row {k}")


@pytest.fixture
def rows():
    tensorfuse.config.floatX = "float32"
    return Rows()


def test_promotion_and_rounding(backend, rows):
    x, i, hundred = rows.input([1, 2]), rows.input([-3, 4], "int32"), rows.input(100, "int8")
    tensorfuse.config.floatX = "float64"
    by_half, by_tenth = x * 0.5, x * 0.1
    tensorfuse.config.floatX = "float32"
    rows.check(
        (hundred + 100, -56, "int8"),
        (T.constant(100) + T.constant(100), -56, "int8"),
        (hundred + 200, 300, "int16"),
        (x * 70000, [70000, 140000], "float64"),
        (x * 0.1, [0.1, 0.2], "float32"),
        (by_half, [0.5, 1], "float32"),
        (by_tenth, [0.1, 0.2], "float64"),
        (x * np.float64(2), [2, 4], "float64"),
        (x / x.shape[0], [0.5, 1], "float64"),
        (x * hundred, [100, 200], "float32"),
        (T.exp(i), np.exp([-3, 4]), "float64"),
        (i / 2, [-1.5, 2], "float32"),
        ((x > 1).sum(), 1, "int64"),
        ((x > 1).mean(), 0.5, "float64"),
        (1 - (x > 1), [1, 0], "int8"),
        (i.sum(), 1, "int64"),
        (x.argmax(), 1, "int64"),
        (rows.input([1e8, 1, -1e8]).sum(), 1, "float32"),
        (T.round(rows.input([0.5, 1.5, 2.5])), [0, 2, 2], "float32"),
        (i // 2, [-2, 2], "int32"),
        (i % 2, [1, 0], "int32"),
        (np.ones(2, "float32") * np.sqrt(x), np.sqrt([1, 2]), "float32"),
        (T.sum([x, x]), 6, "float32"),
    )


def test_shapes_and_subtensors(backend, rows):
    m, t4, row = rows.input(np.zeros((2, 3))), rows.input(np.zeros((2, 3, 4, 5))), rows.input([[3, 4]])
    z, twice = rows.input([0, 0]), rows.input([0, 0, 1], "int64")
    rows.check(
        ((1,) + m.shape, [3, 4], "int64"),
        (np.prod([m.shape[0], m.shape[1]]), 6, "int64"),
        (row.squeeze(), [[3, 4]], "float32"),
        (t4.flatten(2).shape, [2, 60], "int64"),
        (T.stack(z, z + 1), [[0, 0], [1, 1]], "float32"),
        (T.dot(2, row), [[6, 8]], "float32"),
        (row[0].norm(2), 5, "float32"),
        (T.nnet.softmax(z), [[0.5, 0.5]], "float32"),
        (T.inc_subtensor(z[twice], 1), [2, 1], "float32"),
        (T.grad(z[twice].sum(), z), [2, 1], "float32"),
        (T.set_subtensor(z[twice], [5, 6, 7]), [6, 7], "float32"),
        (T.set_subtensor(m[0][1], 9), [0, 9, 0], "float32"),
        (T.set_subtensor(row[row > 3], 0), [[3, 0]], "float32"),
    )


def test_gradients_at_ties_and_kinks(backend, rows):
    a, b, z, other = rows.input([1, 1, 0]), rows.input([0, 2, 3]), rows.input([0]), rows.input([1, 1, 0])
    slopes = [
        (a.max(), a, [1, 1, 0]),
        (b.prod(), b, [6, 0, 0]),
        (T.maximum(a, other), a, [1, 1, 1]),
        (T.maximum(a, other), other, [0, 0, 0]),
        (T.minimum(a, other), a, [1, 1, 1]),
        (T.minimum(a, other), other, [0, 0, 0]),
        (a.clip(0, 1), a, [1, 1, 1]),
        (abs(z), z, [0]),
        (T.nnet.relu(z), z, [0.5]),
        (T.sqrt(z), z, [np.inf]),
        (z.norm(2), z, [np.nan]),
        *((y, b, [0, 0, 0]) for y in (T.round(b), T.sgn(b), b > 1, b.astype("int32"), zero_grad(b))),
    ]
    hidden = b * 3
    with pytest.raises(DisconnectedInputError):
        T.grad(disconnected_grad(b).sum(), b)
    rows.check(
        *((T.grad(y.sum(), x), expected, "float32") for y, x, expected in slopes),
        (T.grad((b * np.arange(3.0)).sum(), b), [0, 1, 2], "float64"),
        (T.grad((hidden**2).sum(), hidden), [0, 12, 18], "float32"),
        (T.grad(hidden.sum(), z, disconnected_inputs="ignore"), [0], "float32"),
        (T.grad((hidden * b).sum(), b, consider_constant=[hidden]), [0, 6, 9], "float32"),
        (T.grad(None, b, known_grads={hidden: a}), [3, 3, 0], "float32"),
    )


def test_numpys_result_where_theano_has_none(backend, rows):
    value = np.arange(12.0).reshape(3, 4)
    m, empty, long = rows.input(value), rows.input(np.zeros((2, 0))), np.ones(5000)
    long[3210] = np.nan
    rows.check(
        (m[::-2, None, 1], value[::-2, None, 1], "float32"),
        (T.dot(empty, empty.T), np.zeros((2, 2)), "float32"),
        (np.sum(m), 66, "float32"),
        (m @ m.T, value @ value.T, "float32"),
        (T.nnet.softmax(rows.input(np.zeros((1, 2, 2)))), np.full((1, 2, 2), 0.5), "float32"),
        (T.pow(2, 7).astype("int64"), 128, "int64"),
        (rows.input(long).max(), np.nan, "float32"),
    )


def test_switch_computes_both_branches(backend):
    x, i = T.dvector("x"), T.lscalar("i")
    guarded = tensorfuse.function([x, i], T.switch(i < x.shape[0], x[i], 0))
    assert guarded([2, 3], 1) == 3
    with pytest.raises(IndexError):
        guarded([2, 3], 7)


def test_an_index_into_an_axis_of_length_one_is_checked(backend):
    x, i = T.TensorType("float64", shape=(1,))("x"), T.lscalar("i")
    for output, expected in ((x[i], 2), (T.set_subtensor(x[i], 5), 5)):
        f = tensorfuse.function([x, i], output)
        assert f([2], -1) == expected
        with pytest.raises(IndexError):
            f([2], 1)


def test_new_values_and_offsets_compile_nothing(backend, monkeypatch):
    x, i, data = T.dvector("x"), T.lscalar("i"), tensorfuse.shared(np.zeros(6))
    window = tensorfuse.function([i], x.sum(), givens={x: data[2 * i : 2 * (i + 1)]})
    window(0)

    def refuse(*args, **options):
        pytest.fail("The function was compiled again.")

    monkeypatch.setattr(tracing, "specialised_region", refuse)
    monkeypatch.setattr(program, "make_plan", refuse)
    for k in range(1000):
        data.set_value(np.arange(6.0) + k)
        assert window(k % 3) == 4 * (k % 3) + 1 + 2 * k


def test_complex_slices_of_one_element_are_joined(backend):
    if backend == "mxnet":
        pytest.skip("MXNet has no complex numbers")
    a, b = T.dvectors("a", "b")
    z = T.complex(a, b)
    rolled = T.concatenate([z[1:], z[:1]]) + 30
    assert rolled.eval({a: [1, 2], b: [3, 4]}).tolist() == [32 + 4j, 31 + 3j]
