"""Work for which llvm chooses an algorithm by its size, against NumPy, with guard zones round every buffer."""

import math

import numpy as np
import pytest
from scipy.linalg import solve_triangular
from scipy.special import gammaln

from tensorfuse import jit
from tensorfuse.ops.order_numpy import ranked_positions, ranked_values, stable_order
from tests.backends import guarded
from tests.traced.compare import assert_same

RNG = np.random.default_rng(0)


@pytest.fixture
def check(monkeypatch):
    guarded.install(monkeypatch.setattr)

    def checked(function, *args):
        compiled = jit(function, backend="llvm")
        with np.errstate(all="ignore"):
            assert_same(compiled(*args), function(*args))
        return compiled.explain()

    return checked


def awkward(shape, dtype):
    """With ties, neighbours that differ in the last digit, and the extremes."""
    if np.dtype(dtype).kind != "f":
        info = np.iinfo(dtype)
        return RNG.choice(np.array([info.min, info.max, info.max - 1, *range(40)], dtype), shape)
    x = np.round(RNG.normal(size=shape), 2).astype(dtype)
    x = np.where(RNG.random(shape) < 0.3, np.nextafter(x, x + 1), x)
    return np.where(RNG.random(shape) < 0.002, RNG.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], shape), x).astype(
        dtype
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint64"])
def test_orders_by_tagged_keys(dtype):
    few = (RNG.integers(0, 256, (2, 3000)) - 100 * (dtype[0] != "u")).astype(dtype)
    for x in (awkward((3, 900), dtype), awkward(5000, dtype), RNG.permutation(4000).astype(dtype), few):
        order, n = np.argsort(x, kind="stable"), x.shape[-1]
        np.testing.assert_array_equal(stable_order(x), order)
        for first, count in ((0, 5), (n - 7, 7), (n // 2, 1), (3, n // 2), (9, 0)):
            np.testing.assert_array_equal(ranked_positions(x, first, count), order[..., first : first + count])
            np.testing.assert_array_equal(ranked_values(x, first, count), np.sort(x)[..., first : first + count])


def selections(x):
    def order(a, axis=-1):
        return np.argsort(a, axis, kind="stable")

    ends = (
        np.sort(x)[:, :3],
        order(x + x)[:, -4:],
        order(x[::-1])[:, ::-1][:, 1:3],
        np.sort(x.T, 0)[-2],
        order(-x)[:, 2],
    )
    return ends, np.median(x, 1), np.sort(x[1])[40:50], order(x[0])[::-1][:70], np.sort(x[1:]), order(x[:2], 0)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_slice_of_a_sorted_array(backend, dtype):
    x = awkward((3, 90), dtype) if dtype == "int64" else np.round(RNG.normal(size=(3, 90)), 1).astype(dtype)
    assert_same(jit(selections)(x), selections(x))


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("shape", [(40, 1003), (3, 12)])
def test_selection(check, shape, dtype):
    assert ("selection" in check(selections, awkward(shape, dtype))) == (shape[1] > 1000)


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("n", [0, 5, 64, 1000])
def test_nonzero(check, n):
    for share in (0, 0.01, 0.5, 1):
        check(np.flatnonzero, RNG.random(n) < share)


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_totals_across_rows(check, dtype):
    def f(a, x):
        return x @ a, a.max(0), (a > 2).any(0), np.stack([a[:50], a[50:100]]).sum(1), a[:, ::2].sum(0)

    check(f, RNG.normal(size=(1101, 2203)).astype(dtype), RNG.normal(size=1101).astype(dtype))


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_symmetric_products_and_those_of_few_rows(check, dtype):
    a, b = RNG.normal(size=(531, 403)).astype(dtype), RNG.normal(size=(531, 2203)).astype(dtype)
    check(lambda a, b: (a @ a.T, a.T @ a, a.T[:3] @ b, a[:, :11].T.copy() @ b), a, b)


@pytest.mark.engine("llvm")
def test_the_host_is_called_from_inside_a_loop(check):
    def f(a, x):
        out = np.zeros((12, 4))
        for i in range(12):
            z = np.fft.ifft(np.fft.fft(x * i) ** 2)
            out[i, :2] = np.linalg.eigvalsh(a + a.T * i)[0], np.sqrt(z).real.max() + np.fft.irfft(np.fft.rfft(x))[i]
            out[i, 2:] = np.sort(x[: i + 1])[i // 2], np.linalg.solve(a[: i + 1, : i + 1], x[: i + 1]).sum()
        return out

    text = check(f, RNG.normal(size=(12, 12)) + 5 * np.eye(12), RNG.normal(size=20))
    assert "driven" not in text and "by NumPy or SciPy" in text


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shape", [(4, 4), (33, 64), (19, 90), (5, 7, 143), (3, 50, 6), (6, 17), (20, 3), (2, 630), (1, 1001), (4, 4200)]
)
def test_stacks_of_fourier_transforms(check, shape, dtype):
    def f(x, z):
        spectra = np.fft.fft(z), np.fft.ifft2(z[..., ::-1]), np.fft.fft(z.T, axis=1), np.fft.rfft2(x), np.fft.rfft(x.T)
        return (
            *(y / x.size for y in spectra),
            np.fft.irfft(z, shape[-1]),
            np.fft.irfft(z, shape[-1] + 1),
            np.fft.ifft(z[0]),
        )

    x, y = RNG.normal(size=(2, *shape)).astype(dtype)
    assert "Fourier transforms" in check(f, x, x + 1j * y)


@pytest.mark.engine("llvm")
def test_a_nan_stays_in_its_own_transform(check):
    x = RNG.normal(size=(21, 40))
    x[[3, 20], 5] = np.nan
    check(lambda x: (np.isnan(np.fft.rfft(x)), np.isnan(np.fft.irfft(x + 1j))), x)


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99, 1])
def test_the_positions_of_true_elements(check, share):
    flags = (RNG.random(5003) < share) * RNG.choice(np.array([1, 2, 128, 255], "uint8"), 5003)
    check(lambda mask: (np.flatnonzero(mask.astype(bool)), np.flatnonzero(mask[:200] != 0)), flags)
    np.testing.assert_array_equal(jit(np.flatnonzero, backend="llvm")(flags.view(bool)), np.flatnonzero(flags))


@pytest.mark.engine("llvm")
def test_an_error_on_the_host_leaves_the_loop():
    def f(a):
        for i in range(10):
            a[i, i] = np.linalg.eigvalsh(a)[0] / (5 - i)
        return a

    with pytest.raises(np.linalg.LinAlgError):
        jit(f, backend="llvm")(a := np.ones((10, 10)))
    assert (a == 1).all()


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_largest_of_a_long_axis(check, dtype):
    def f(x):
        return x.argmax(1), x.argmin(1), x.argmax(), x.ravel()[::-1].argmin(), x.T.argmax(0), np.sort(x).argmax(1)

    check(f, awkward((30, 301), dtype))


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (3, 2, 2), (37, 6, 6), (17, 12, 12)])
def test_small_systems(check, shape):
    a, b = RNG.normal(size=shape), RNG.normal(size=(*shape[:-1], 3))
    assert "elimination" in check(lambda a, b: (np.linalg.solve(a, b), np.linalg.inv(a)), a, b)
    a[..., 0, :] *= 1e-20
    check(np.linalg.solve, a, b)
    a.reshape(-1, *shape[-2:])[-1, 0] = 0
    with pytest.raises(np.linalg.LinAlgError):
        jit(np.linalg.solve, backend="llvm")(a, b)


@pytest.mark.engine("llvm")
def test_halves_round_as_numpys(check):
    every = np.arange(2**16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        between = (every[:-1].astype(float) + every[1:]) / 2
        x = np.concatenate([between, between * (1 + 1e-12), between * (1 - 1e-12), [1e300, 65520, 1e-300]])
        f = jit(lambda x, h: (x.astype("float16"), h * h[::-1] + h, h > 1, np.sqrt(h)), backend="llvm")
        for got, expected in zip(f(x, every), f.__wrapped__(x, every), strict=True):
            np.testing.assert_array_equal(got, expected)
    assert "host nodes: none" in f.explain()


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_narrow_weights(check, dtype):
    def f(x, w):
        wide = w.astype("float32")
        return x[0] @ wide, x[:5] @ wide, x @ wide, x[:, :99] @ wide[:70, :99].T, x[0].astype(w.dtype) @ w[:, :40]

    check(f, RNG.normal(size=(40, 600)).astype("float32"), (3 * RNG.normal(size=(600, 1800))).astype(dtype))


@pytest.mark.engine("llvm")
def test_powers_are_close_and_exact_where_they_can_be():
    x, f = np.exp(RNG.normal(size=20000) * np.repeat([1e-9, 0.3, 5, 99], 5000)), jit(np.power, backend="llvm")
    y = RNG.uniform(-120, 120, len(x)) / np.log(x)
    np.testing.assert_array_max_ulp(f(x, y), np.array(list(map(math.pow, x, y))), 4)
    base, power = np.mgrid[1:30, 0:7].astype(float)
    assert (f(base, power) == base.astype(int) ** power.astype(int)).all() and (
        f(base**2, power * 0 + 0.5) == base
    ).all()


def test_values_without_vectors_and_a_mask_of_several_axes(backend):
    def f(t):
        return np.linalg.svd(t, compute_uv=False), np.linalg.eigvalsh(t[0] @ t[0].T), t[t > 0], t[t[..., 0] > 0]

    assert_same(jit(f)(t := RNG.normal(size=(2, 3, 4))), f(t))


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "complex128"])
def test_running_totals_along_long_rows(dtype):
    def f(x):
        return np.cumsum(x, 2), np.cumprod(x[1, :, ::-2].T, 0), np.cumsum(x[::-1].ravel()), np.cumsum(x[:, :1] * x, -1)

    x = np.random.default_rng(0).choice([1, 1, -1], (2, 3, 200)).astype(dtype)
    compiled = jit(f, backend="llvm")
    for ours, numpys in zip(compiled(x), f(x), strict=True):
        assert ours.dtype == numpys.dtype and ours.tolist() == numpys.tolist()
    assert "running total" in compiled.explain()


def test_a_complex_element_is_written_where_it_lies():
    def f(z, order):
        out, grid = np.zeros_like(z), np.zeros((len(z), 3), z.dtype)
        for i in range(1, len(z)):
            out[order[i]] = out[i - 1] * 0.5j + z[i]
            grid[i, 1:] += out[i]
            np.add.at(grid, ([i, i], [0, 0]), z[i])
        return out, grid

    z, order = np.exp(1j * np.arange(300)), np.random.default_rng(0).permutation(300)
    compiled = jit(f, backend="llvm")
    for ours, numpys in zip(compiled(z, order), f(z, order), strict=True):
        np.testing.assert_allclose(ours, numpys)
    assert "native calls" not in compiled.explain() and "driven" not in compiled.explain()


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("n, columns, dtype", [(384, 1, "float64"), (517, 70, "float64"), (400, 3, "float32")])
def test_large_matrices_are_factorised_in_blocks(n, columns, dtype):
    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(n, n)).astype(dtype), rng.normal(size=(n, columns)).astype(dtype)
    square, tolerance = a @ a.T / n + np.eye(n, dtype=dtype), 3000 * np.finfo(dtype).eps
    f = jit(lambda a, b, s: (np.linalg.solve(a, b), np.linalg.cholesky(s)), backend="llvm")
    x, factor = f(a, b, square + np.triu(a, 1))
    assert (
        abs(a @ x - b).max() < tolerance * abs(x).max() and abs(factor - np.linalg.cholesky(square)).max() < tolerance
    )
    assert "product" in f.explain(a, b, square)
    for k in (0, 200, n - 1):
        spoilt = np.arange(n) != k
        for given in ((a * spoilt, b, square), (a, b, square * spoilt)):
            with pytest.raises(np.linalg.LinAlgError):
                f(*given)


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64"])
@pytest.mark.parametrize(
    "shape, order", [((131, 150), (1, 0)), ((7, 4001), (1, 0)), ((5, 67, 70), (0, 2, 1)), ((33, 20, 41), (2, 1, 0))]
)
def test_copies_that_transpose(dtype, shape, order):
    a = np.random.default_rng(0).integers(-3, 99, shape).astype(dtype)
    f = jit(lambda a: a[1:].transpose(order).copy(), backend="llvm")
    np.testing.assert_array_equal(f(a), a[1:].transpose(order))
    has_two_lanes = dtype == "float64" and "128-bit vectors" in f.explain(a)
    assert ("transposition" in f.explain(a)) != has_two_lanes


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(40, 150), (33, 128), (5, 2), (3, 20, 130)])
def test_systems_with_many_right_hand_sides_or_complex_ones(dtype, shape):
    *stack, n, _ = shape
    rng, turn = np.random.default_rng(0), 1j if "complex" in dtype else 0
    a, b = (rng.normal(size=s) + turn * rng.normal(size=s) for s in ((*stack, n, n), shape))
    a, b = (a + n * np.eye(n)).astype(dtype), b.astype(dtype)
    solve, tolerance = jit(np.linalg.solve, backend="llvm"), 500 * np.finfo(dtype).eps
    np.testing.assert_allclose(solve(a, b), np.linalg.solve(a, b), tolerance, tolerance)
    assert "host nodes: none" in solve.explain()
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        solve(a * 0, b)
    for lower in () if stack else (True, False):
        found = jit(lambda a, b, lower=lower: solve_triangular(a, b, lower=lower), backend="llvm")(a, b)
        np.testing.assert_allclose(found, solve_triangular(a, b, lower=lower), tolerance, tolerance)


@pytest.mark.parametrize("n", [2, 5, 16, 37])
def test_every_other_element_is_moved_in_vectors(check, n):
    def f(z, x, flags):
        return z * z[::-1] + x[:, ::2], x[:, 1::2] * flags[::2], np.arange(0, 2 * n, 2) + z.imag, x[:, ::2].sum(1)

    z = RNG.normal(size=(3, n)) + 1j * RNG.normal(size=(3, n))
    check(f, z, RNG.normal(size=(3, 2 * n)), RNG.random(2 * n - 1) < 0.5)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32", "float64"])
def test_elements_a_few_apart_are_picked_from_vectors(check, dtype):
    rows = [(4 * RNG.random(size) ** 3).astype(dtype) for size in (3 * 40 - 2, 7 * 33 - 6, (70, 8), (37, 4))]
    check(lambda a, b, c, d: (a[::3] * a[::3], b[::7].copy(), c.max(1), d[:, 3] + d[:, 0]), *rows)


@pytest.mark.parametrize("dtype", ["bool", "uint64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(300, 3), (2, 50, 16), (9,), (4, 1)])
def test_short_rows_are_ordered(check, shape, dtype):
    def f(x):
        return np.argsort(x, kind="stable"), np.argsort(x.T, 0, kind="stable")[-1:]

    x = RNG.random(shape) < 0.5 if dtype == "bool" else awkward(shape, dtype)
    check(f, np.where(RNG.random(shape) < 0.2, np.nan, x).astype(dtype) if dtype[0] == "f" else x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_the_exponent_have_every_digit(dtype):
    x = RNG.integers(0, 256, 40_000, "uint8").view(dtype)
    info, n = np.finfo(dtype), RNG.integers(-1200, 1200, len(x) + 8) * RNG.choice([1, 1, 2**40], len(x) + 8)
    x = np.append(x, np.array([0, -0.0, np.inf, -np.inf, info.max, info.tiny, info.smallest_subnormal, -27], dtype))
    compiled = jit(lambda x, n: (*np.frexp(x), np.ldexp(x, n), np.ldexp(x, n // 8), np.cbrt(x)), backend="llvm")
    *exact, root = compiled(x, n)
    with np.errstate(all="ignore"):
        parts = np.frexp(x)[0], np.frexp(x)[1] * np.isfinite(x)  # C leaves an infinity's exponent open
        for found, expected in zip(exact, (*parts, np.ldexp(x, n), np.ldexp(x, n // 8)), strict=True):
            np.testing.assert_array_equal(found[x == x], expected[x == x], strict=True)
        np.testing.assert_allclose(root, np.cbrt(x.astype(np.longdouble)).astype(dtype), 2 * info.eps)
    whole = np.arange(-200, 200, dtype=dtype)
    np.testing.assert_array_equal(compiled(whole * whole * whole, n[:400])[-1], whole)


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("order", "CF")
def test_joins_of_joins(check, order):
    def f(a, b):
        kept = np.hstack([a, b])
        nested = np.block(
            [[np.vstack([a[:7] + 1, b[7:]]), b[:, :0]], [a[::-1, :1], np.hstack([b[:, 1:50], a[:, 50:]])]]
        )
        return nested, np.pad(a, (2, 3), "edge"), np.vstack([kept, kept * 2]), kept.sum(0)

    check(f, *(np.asarray(x, order=order) for x in RNG.normal(size=(2, 170, 100))))


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_in_wide_tiles(check, dtype):
    a, b = RNG.uniform(size=(67, 530)).astype(dtype), RNG.uniform(size=(2, 530, 523)).astype(dtype)
    check(lambda a, b: (a @ b, a[0] @ b, a[:, :523] @ b[0].T, b[0] @ b[0].T, b[1].T @ b[0]), a, b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gammaln_keeps_its_digits_near_its_zeros_and_poles(dtype):
    near = np.add.outer([0, 1, 2, 8], np.outer([-1, 1], np.logspace(-12, -1, 23)))
    x = np.concatenate([np.arange(-9, 30, 1 / 16), near.ravel(), np.logspace(-37, 35, 99), [-0.0, np.inf, np.nan]])
    x = x.astype(dtype)
    found, expected = jit(gammaln, backend="llvm")(x), gammaln(x.astype(float))
    np.testing.assert_allclose(found[x > 2.2], expected[x > 2.2], 4 * np.finfo(dtype).eps)
    np.testing.assert_allclose(found, expected, 16 * np.finfo(dtype).eps, 2e-15)
    by_series = 2.0**-20 * (-np.euler_gamma + 2.0**-20 * (np.pi**2 / 12 - 2.0**-20 * 0.40068563))
    np.testing.assert_allclose(
        jit(gammaln, backend="llvm")(np.full(9, 1 + 2.0**-20, dtype)), by_series, 4 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_powers_of_integers(check, dtype):
    x, y = RNG.integers(-9, 9, 70).astype(dtype), np.abs(awkward(70, dtype) // 2)
    check(lambda x, y: (x**y, x[0] ** y, x ** y[1], x[2] ** y[3], x**7), x, y)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("shape", [(70, 50), (3, 4), (1, 9), (9, 1), (0, 3)])
def test_complex_matrices_by_vectors(check, shape, dtype):
    def f(a, x, y):
        total = sum(a[: k + 1, k:] @ x[k:] @ y[: k + 1] for k in range(2))
        return a @ x, y @ a, a.T @ y, x @ a.conj().T, a[::-2] @ (x * 2), np.vstack([a, x]), total

    check(f, *((RNG.normal(size=size) + 1j * RNG.normal(size=size)).astype(dtype) for size in (shape, *shape[::-1])))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_totals_of_rows_side_by_side(check, dtype):
    def f(a, x):
        return a @ x[0], a[:35, 1:].max(1), (a > 0.999).any(1), a @ x.T, a[:, :1027].T @ a[:, :7], a[::2] @ x[:2].T

    check(f, RNG.random((1031, 1100), dtype), RNG.random((3, 1100), dtype))
