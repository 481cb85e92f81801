"""Programs that a careless rewrite, accumulator or engine would give another value."""

import numpy as np
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse.tensor as T
from tensorfuse import function, scan


def test_nothing_cancels_through_a_cast(backend):
    x, a = T.dvector(), T.dvector()
    step = T.nnet.sigmoid(a)
    outputs = [T.cast(x / step, dtype) * step for dtype in ("int32", "bool")]
    outputs += [T.log(T.cast(T.nnet.sigmoid(a + 9), "int8") + 1.0), T.cast(T.exp(a + 0.5), "int32") - 1.0]
    assert_allclose(np.hstack(function([x, a], outputs)([1.7], [0])), [1.5, 0.5, 0, 0])


def test_regrouping_in_a_loop_does_not_overflow(backend):
    x, y, zero, big = T.fvector(), T.fvector(), np.float32(0), np.float32(6e36)
    products, _ = scan(lambda a, b, s: (s * T.exp(a)) * T.exp(b), [x, y], zero)
    sums, _ = scan(lambda a, b, s: (s + a * big) + b * big - a * big, [x, y], big * np.float32(-50))
    found = function([x, y], [products, sums[0]])(*np.full((2, 2), 50, "float32"))
    assert_array_equal(found[0], [0, 0])
    assert abs(found[1]) < 1e32


def test_scalings_neither_overflow_nor_hide_a_nan(backend):
    x, rate, table, i = T.fvector(), T.fscalar(), T.fmatrix(), T.lvector()
    step = table - rate * T.grad(table[i].sum(), table)
    big = np.float32(1e30)
    f = function([x, rate, table, i], [x * big * big, (x * (1 / big)).sum() * big, x * 0, step])
    scaled, total, nothing, stepped = f(np.float32([1e-30, 0]), np.nan, np.ones((2, 1), "float32"), [0])
    assert_allclose(scaled, [1e30, 0], 1e-5)
    assert np.isfinite(total) and not nothing.any() and np.isnan(stepped).all()
    assert np.isnan(f(np.float32([np.nan]), 1, np.ones((2, 1), "float32"), [0])[2]).all()


def test_a_long_float32_sum_in_a_gradient_does_not_drift(backend):
    x, b, c = T.ftensor3(), T.fvector(), T.fscalar()
    gradients = T.grad(T.sqr(x + b + c).mean(), [b, c])
    found = function([x, b, c], gradients)(np.full((2048, 1024, 2), 0.1, "float32"), np.zeros(2, "float32"), 0)
    assert_allclose(np.hstack(found), [0.1, 0.1, 0.2], 1e-4)


def test_the_gradient_of_a_float32_product_does_not_overflow(backend):
    x = T.fvector()
    assert_allclose(T.grad(x.prod(), x).eval({x: np.float32([0.1] * 50 + [10] * 50)})[[0, -1]], [10, 0.1], 1e-4)


def test_truncation_holds_in_a_nested_loop_and_with_deep_taps(backend):
    x, w = T.dvector(), T.dscalar()
    rows, _ = scan(lambda a: scan(lambda s: s * w, outputs_info=a, n_steps=4, truncate_gradient=1)[0][-1], x)
    deep, _ = scan(lambda a, b: a + b * w, outputs_info=dict(initial=x, taps=[-9, -1]), n_steps=4, truncate_gradient=1)
    nested, tapped, before = function([x, w], [T.grad(rows.sum(), w), T.grad(deep[-1], w), deep[-2]])(np.ones(9), 2)
    assert nested == 72 and tapped == before


def test_a_repeated_index_takes_the_last_value_in_any_layout(backend):
    x, i, y = T.lvector(), T.lmatrix(), T.lvector()
    f = function([x, i, y], T.set_subtensor(x[i], y))
    for seed in range(10):
        index = np.random.RandomState(seed).randint(0, 2, (4, 3))
        assert_array_equal(f([0, 0], np.asfortranarray(index), [1, 2, 3]), f([0, 0], index, [1, 2, 3]))


def test_rounding_follows_the_written_arithmetic_in_every_call(backend):
    x = T.dvector()
    f, values = function([x], [T.floor(x * 49 / 49), T.floor(x / 49), T.eq(x * 0.1 - 4.9, 0)]), np.full(50000, 49.0)
    wanted = [49, 1, 49 * 0.1 - 4.9 == 0]
    assert all([y[0] for y in f(values)] == wanted for _ in range(300))


def test_logarithms_of_powers_are_exact(backend):
    for dtype, count in (("float64", 22), ("float32", 10)):
        x, y, powers = T.vector(dtype=dtype), T.vector(dtype=dtype), np.arange(count)
        found = function([x, y], [T.log10(x), T.log2(y)])((10.0**powers).astype(dtype), (8.0**powers).astype(dtype))
        assert_array_equal(found, [powers, 3 * powers])


def test_special_functions_overflow_no_sooner_than_their_values(backend):
    x = T.dvector()
    found = function([x], [T.i0(x), T.i1(x), T.cosh(x - 3), T.sinh(x - 3)])([713, 20])
    values = np.array([713.0, 20.0])
    scaled = [f(values) * np.exp(values / 2) * np.exp(values / 2) for f in (scipy.special.i0e, scipy.special.i1e)]
    assert_allclose(found, [*scaled, np.cosh(values - 3), np.sinh(values - 3)], 1e-9)


def test_empty_operands_keep_their_other_axes(backend):
    m, v = T.dmatrix(), T.dvector()
    outputs = [T.dot(m, v) + 1, T.log(T.exp(m).sum(1)), T.nnet.softmax(m), T.dot(m, m.T) * 2 + 1]
    found = function([m, v], outputs)(np.ones((3, 0)), [])
    for got, want in zip(found, [np.ones(3), np.full(3, -np.inf), np.ones((3, 0)), np.ones((3, 3))], strict=True):
        assert got.shape == want.shape and (got == want).all()
