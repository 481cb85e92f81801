"""Each rule gives what PyTensor's own op does."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.ifelse import ifelse
from pytensor.scan import until
from pytensor.tensor.signal import convolve1d

from tensorfuse import pytensor_mode
from tests.pytensor_mode.comparing import agree, assert_same, our_function, plain_function

x, y, v, w = pt.dmatrix("x"), pt.dmatrix("y"), pt.dvector("v"), pt.dvector("w")
a, k, places = pt.dscalar("a"), pt.lscalar("k"), pt.lvector("places")
INPUTS = [x, y, v, w, a, k, places]
_UNARY = """neg abs sqr sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arctanh sigmoid softplus erf erfc erfcx erfinv erfcinv gamma gammaln psi tri_gamma reciprocal sign deg2rad i0 j1"""


def values(n):
    rng = np.random.default_rng(n)
    return *rng.uniform(0.1, 0.9, (2, n, n)), *rng.uniform(0.1, 0.9, (2, n)), 0.7, 2, np.array([2, 0, 2, -1])


def scan(step, **options):
    return pytensor.scan(step, return_updates=False, **options)


def with_gradients(outputs, *variables):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return outputs + pt.grad(sum(pt.sin(output).sum() for output in outputs), list(variables))


def functions():
    return [pt.stack([getattr(pt, name)(v) for name in _UNARY.split()]), pt.log1mexp(-v), pt.arccosh(1 + v)]


def arithmetic():
    whole, single = (v * 9).astype("int8") - 4, v.astype("float32")
    rounded = [pt.floor(v * 5), pt.ceil(v * 5), pt.round(v * 5), pt.round(v * 5, "half_away_from_zero"), v // w, v % w]
    integers = [whole // k, whole % k, whole**2, whole / k, whole & 3, ~whole, pt.maximum(whole, 0), pt.exp(whole)]
    logic = [(v < w) | (v >= a), pt.eq(whole, 0) ^ pt.isnan(v), pt.switch(whole, v, 1), pt.clip(v, 0.3, a)]
    return [*rounded, *integers, *logic, single * 2 + whole, v**w, pt.arctan2(v, w), x + v, pt.ones_like(x) * a]


def shapes():
    joined = [pt.concatenate([x, y], -1), pt.stack([a, k]), *pt.split(v, [k, v.size - k], n_splits=2)]
    made = [pt.arange(k, 7), pt.eye(k, 3, 1), pt.full((k, 3), a), pt.tri(3, k), pt.diag(v), pt.diagonal(x, 1)]
    return [*joined, *made, x.T.reshape((-1, 1)), x.shape, pt.repeat(v, k), pt.tile(v, (2, 1)), pt.pad(v, 2)]


def indexing():
    read = [x[k], x[1:, ::-1], x[:k, None], x[places], x[places, places], x[:, places], x[k:, places], v[v > 0.5]]
    written = [x[k].set(v), x[1:].inc(a), v[places].inc(a), x[places, 1:].inc(v[1:]), x[y > 0.5].set(0)]
    return [*read, *written, pt.inc_subtensor(v[places], a, ignore_duplicates=True), pt.fill_diagonal(x, a)]


def reductions():
    totals = [x.sum(0), x.prod(), x.max(1), x.min(), x.var(1), (x > 0.5).sum(), (x > 0.2).all(0), (x > 0.8).any()]
    orders = [x.argmax(), x.argmin(1), pt.sort(x, 0), pt.argsort(v), pt.searchsorted(pt.sort(v), w)]
    softmax = [pt.special.softmax(x, axis=0), pt.special.log_softmax(x, axis=None), pt.logsumexp(x, axis=1)]
    return [*totals, *orders, x.cumsum(1), v.cumprod(), *with_gradients(softmax, x)]


def products():
    stack = pt.stack([x, y])
    return [x @ y, x @ v, v @ w, stack @ x, stack[:, None] @ stack[None], pt.einsum("ij,jk,k->i", x, y, v)]


def convolutions():
    return [convolve1d(v, w[:2], "valid"), convolve1d(x[None], y[:2, None, 1:], "full")]


def solvers():
    square, linalg = x @ x.T + pt.eye(v.size), pt.linalg
    triangles = [linalg.solve_triangular(x + 1, v, lower=True), linalg.solve_triangular(x, y, unit_diagonal=True)]
    solved = [linalg.solve(square + y, v, assume_a=form, lower=True) for form in ("gen", "sym")]
    others = [linalg.solve(square, y, assume_a="pos"), linalg.cho_solve((x + 1, False), v), linalg.inv(square)]
    return [*triangles, *solved, *others, linalg.det(x), *linalg.slogdet(y), linalg.block_diag(x, y[1:])]


def factors():
    stack = pt.stack([x @ x.T, y @ y.T]) + pt.eye(v.size)
    upper = pt.linalg.cholesky(stack[0] + pt.tril(y, -1), lower=False)
    return [*with_gradients(pt.linalg.cholesky(stack), x), upper, pt.linalg.cholesky(-stack[0])]


def recurrences():
    taps = [dict(initial=x[:3], taps=[-3, -1]), a, None]
    outputs = scan(lambda e, p, q, s: (pt.tanh(p * e + q), s * e + p.sum(), q * s), sequences=[v], outputs_info=taps)
    return with_gradients([*outputs, outputs[1][-1]], x, v, a)


def loops():
    ended = scan(lambda s: (s * 2, until(s > 5)), outputs_info=[a], n_steps=20)
    cut = scan(lambda e, s: pt.sin(s + e), sequences=[v], outputs_info=[a], truncate_gradient=2, go_backwards=True)
    rows = scan(lambda row: scan(lambda e, s: s * a + e, sequences=[row], outputs_info=[a])[-1], sequences=[x])
    return [*with_gradients([ended, cut], a, v), rows]


def inner_graphs():
    inner = OpFromGraph([v, a], [pt.exp(v) * a, v.sum()])
    return [*with_gradients(inner(w, a), w), ifelse(a > 0, v[:2], v[k * 100] * v), ifelse(k - 2, x, y)]


def series():
    return [pt.grad(pt.gammainc(v * 4, w * 3).sum(), v)]


_GROUPS = [functions, arithmetic, shapes, indexing, reductions, products, convolutions, solvers, factors]
_GROUPS += [recurrences, loops, inner_graphs, series]


@pytest.mark.parametrize("group", _GROUPS)
def test_ops_for_fixed_shapes_and_then_for_any(group):
    agree(INPUTS, group(), values(4), values(5))


@pytest.mark.parametrize("group", [arithmetic, indexing, factors, recurrences])
def test_ops_on_each_engine(backend, group):
    agree(INPUTS, group(), values(4))


@pytest.mark.parametrize("lower", [True, False])
def test_a_positive_definite_solve_reads_the_triangle_that_it_names(lower):
    whole = np.array([[4.0, 1.0], [1.0, 3.0]])
    f = our_function([x, y], pt.linalg.solve(x, y, assume_a="pos", lower=lower))
    np.testing.assert_allclose(f(np.tril(whole) if lower else np.triu(whole), np.eye(2)), np.linalg.inv(whole))


def test_the_linker_takes_what_all_of_pytensors_rewrites_make():
    outputs = [*recurrences(), pt.exp(x) * v + a, pt.sum(pt.log(v) * w)]
    fused = pytensor.function(INPUTS, outputs, mode=pytensor.Mode("tensorfuse", "fast_run"), on_unused_input="ignore")
    assert_same(fused(*values(4)), plain_function(INPUTS, outputs)(*values(4)))
    assert pytensor_mode.explain(fused).endswith("not translated: none")


def test_stable_forms_are_kept():
    logs = [pt.log(1 + pt.exp(v)), pt.log(pt.sigmoid(-v)), pt.log(pt.exp(v).sum()), pt.log(pt.erfc(v))]
    guarded = pt.switch(v < 0, pt.sqrt(-v), 0)
    inside = scan(lambda e: pt.grad(pt.log(pt.sigmoid(-e)), e), sequences=[v])
    outputs = [*logs, *(pt.grad(output.sum(), v) for output in (*logs, guarded)), inside]
    found = np.concatenate([np.ravel(value) for value in our_function([v], outputs)([1000.0])])
    np.testing.assert_allclose(found, [1000, -1000, 1000, -1000007.48012, 1, -1, 1, -2000.001, 0, -1], rtol=1e-6)
