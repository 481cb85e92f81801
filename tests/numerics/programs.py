"""Programs that run on both Theano and tensorfuse. Each takes the package and returns a dict of arrays."""

from importlib import import_module

import numpy as np


def _module(lib, path):
    return import_module(f"{lib.__name__}.{path}")


def _named(lib, inputs, outputs, *calls):
    """The results of each call, and with them each output's broadcast pattern."""
    f = lib.function(inputs, list(outputs.values()))
    found = {f"{name}.pattern": np.array(x.broadcastable, bool) for name, x in outputs.items() if "sparse" not in name}
    for i, arguments in enumerate(calls):
        for name, value in zip(outputs, f(*arguments), strict=True):
            value = value.toarray() if hasattr(value, "toarray") else np.asarray(value)
            found[f"{name}.{i}.shape"] = np.array(value.shape)
            found[f"{name}.{i}"] = value if value.size < 500 else value.ravel()[::397]
    return found


def _probabilities(lib, rows):
    p = np.random.RandomState(rows).uniform(0.1, 1, (rows, 5))
    return (p / p.sum(1, keepdims=True)).astype(lib.config.floatX)


def mrg_uniform(lib):
    stream, x = _module(lib, "sandbox.rng_mrg").MRG_RandomStreams(234), lib.tensor.matrix()
    outputs = {
        "constant": stream.uniform((4, 1, 5), low=-2, high=3),
        "scalar": stream.uniform(()),
        "streams": stream.uniform(x.shape, nstreams=7, dtype="float64"),
        "mask": stream.binomial(x.shape, p=0.3, dtype=lib.config.floatX),
    }
    shapes = [(2, 3), (170, 200), (0, 3), (2, 7), (2, 7)]
    return _named(lib, [x], outputs, *([np.zeros(shape, x.dtype)] for shape in shapes))


def mrg_normal(lib):
    stream, n = _module(lib, "sandbox.rng_mrg").MRG_RandomStreams([1, 2, 3, 4, 5, 6]), lib.tensor.lscalar()
    outputs = {
        "odd": stream.normal((3, 3), avg=1.5, std=0.25),
        "cut": stream.normal((n,), truncate=True, nstreams=4),
        "widened": stream.truncated_normal((2, 60), std=2.0),
    }
    return _named(lib, [n], outputs, [201], [201], [4])


def mrg_discrete(lib):
    stream, p, n = _module(lib, "sandbox.rng_mrg").MRG_RandomStreams(), lib.tensor.matrix(), lib.tensor.iscalar()
    outputs = {
        "one_hot": stream.multinomial(pvals=p, dtype="float32"),
        "counts": stream.multinomial(pvals=p, n=n * 10),
        "choice": stream.choice(size=n, replace=False, p=p),
    }
    return _named(lib, [p, n], outputs, [_probabilities(lib, 6), 3], [_probabilities(lib, 2), 5])


def host_streams(lib):
    stream, p = _module(lib, "tensor.shared_randomstreams").RandomStreams(42), lib.tensor.matrix()
    outputs = {
        "uniform": stream.uniform((2, 1), low=-1, high=2),
        "scalar": stream.uniform(),
        "normal": stream.normal(avg=p, std=p[0]),
        "wild": stream.normal((2, -1), avg=p[0], dtype="float64"),
        "binomial": stream.binomial(p.shape, n=5, p=p),
        "integers": stream.random_integers((3, 2), low=[0, 100], high=[5, 127]),
        "choice": stream.choice((4,), a=6, replace=False, p=[0.1, 0.2, 0.3, 0.1, 0.1, 0.2]),
        "elements": stream.choice((2, 2), a=p[0], dtype="float64"),
        "poisson": stream.poisson((5,), lam=4.0),
        "permutation": stream.permutation(n=p.shape[1]),
        "permutations": stream.permutation((2,), n=4),
        "multinomial": stream.multinomial(n=7, pvals=p),
        "repeated": stream.multinomial((3,), n=100, pvals=[0.5, 0.5, 0.0]),
        "shuffled": stream.shuffle_row_elements(p),
    }
    return _named(lib, [p], outputs, [_probabilities(lib, 3)], [_probabilities(lib, 3)])


def _with_gradients(lib, outputs, wrt):
    """Also the gradient of one sum in which every output counts differently."""
    cost = sum(lib.tensor.sin(x * (1 + i % 3) / 4).sum() for i, x in enumerate(outputs.values()))
    return outputs | {f"by_{x.name}": g for x, g in zip(wrt, lib.grad(cost, wrt), strict=True)}


def linear_algebra(lib):
    T, nl, sl = lib.tensor, _module(lib, "tensor.nlinalg"), _module(lib, "tensor.slinalg")
    a, b, v = T.matrix("a"), T.matrix("b"), T.vector("v")
    outputs = {
        "inverse": nl.matrix_inverse(a),
        "det": nl.det(a / 3),
        "pinv": nl.pinv(b),
        "eigh_lower": nl.eigh(a)[0],
        "eigh_upper": nl.eigh(a, "U")[1] ** 2,
        "power": nl.matrix_power(a / 4, 3),
        "trace": nl.trace(nl.matrix_dot(b.T, a, b)),
        "diag": nl.diag(nl.diag(a)),
        "cholesky": sl.cholesky(a),
        "cholesky_upper": sl.Cholesky(lower=False)(a),
        "solve": sl.solve(a, v),
        "lower": sl.solve_lower_triangular(a, b),
        "upper": sl.solve_upper_triangular(a, v),
        "eigvalsh": sl.eigvalsh(a, T.dot(a, a.T) / 8),
        "kron": sl.kron(a, b),
        "expm": sl.expm(a / 5),
    }
    outputs = _with_gradients(lib, outputs, [a, b, v])
    outputs |= {f"norm_{order}": nl.norm(b, order) for order in (None, "inf", "-inf", 1, -1)}
    outputs |= {f"vector_norm_{order}": nl.norm(v, order) for order in (None, "inf", "-inf", 0, 1, 3)}
    outputs |= dict(zip(("q", "r", "q_all", "r_all"), nl.qr(b) + nl.qr(b, "complete"), strict=True))
    outputs |= dict(zip(("raw_h", "raw_tau", "eig_w"), nl.qr(b, "raw") + nl.eig(a)[:1], strict=True))
    u, s, vh = nl.svd(b, full_matrices=False)
    outputs |= {"only_r": nl.qr(b.T, "r"), "u": u**2, "s": s, "vh": vh**2, "kron_vector": sl.kron(v, b)}
    rng = np.random.RandomState(0)
    values = [rng.randn(4, 4) / 2 + np.diag([3, 4, 5, 7]), rng.randn(4, 3), rng.randn(4)]
    return _named(lib, [a, b, v], outputs, [value.astype(a.dtype) for value in values])


def fourier(lib):
    fft, x, z = _module(lib, "tensor.fft"), lib.tensor.matrix("x"), lib.tensor.tensor4("z")
    outputs = {
        "forward": fft.rfft(x),
        "ortho": fft.rfft(z[:, :, :, 0], norm="ortho"),
        "back": fft.irfft(z),
        "odd": fft.irfft(z, norm="ortho", is_odd=True),
        "unscaled": fft.irfft(z[:, 0], norm="no_norm"),
    }
    rng = np.random.RandomState(0)
    calls = [[rng.randn(2, n).astype(x.dtype), rng.randn(2, 3, 4, 2).astype(x.dtype)] for n in (5, 6)]
    return _named(lib, [x, z], _with_gradients(lib, outputs, [x, z]), *calls)


def sparse_matrices(lib):
    import scipy.sparse

    S, T = _module(lib, "sparse"), lib.tensor
    x, y, w = S.csr_matrix("x"), S.csc_matrix("y"), T.matrix("w")
    dense = S.dense_from_sparse
    outputs = {
        "structured": S.structured_dot(x, w),
        "reflected": S.structured_dot(w.T, y.T),
        "sum": S.sp_sum(x, axis=0, sparse_grad=True),
        "added": dense(x + y),
        "plus_dense": x + w.T,
        "times_dense": dense(y * w.T),
        "stacked": dense(S.hstack([x, y], format="csr")),
        "tanh": dense(S.tanh(x)),
        "round_trip": dense(S.csc_from_dense(w) * 2),
    }
    outputs = _with_gradients(lib, outputs, [x, y, w])
    outputs["sparse_by_x"], outputs["sparse_by_y"] = outputs.pop("by_x"), outputs.pop("by_y")
    outputs |= {
        "dot": S.dot(x, w[:, 0]),
        "dot_by_y": lib.grad(S.dot(y, w).sum(), y),
        "total": S.sp_sum(y),
        "shape": x.T.shape,
        "element": x[1, 2],
        "sparse_vstack": S.vstack([x, -y]),
        "sparse_product": S.true_dot(x, y.T),
        "sparse_times": x * y - x,
        "sparse_rows": x[1:3],
        "sparse_box": y[::2, 1:],
        "sparse_scaled": S.row_scale(y, w[0]),
    }
    rng = np.random.RandomState(0)
    first, second = ((rng.randn(3, 4) * (rng.rand(3, 4) < 0.6)).astype(w.dtype) for _ in range(2))
    arguments = [scipy.sparse.csr_matrix(first), scipy.sparse.csc_matrix(second), rng.randn(4, 3).astype(w.dtype)]
    return _named(lib, [x, y, w], outputs, arguments)


#: Each program, with the values of floatX that it is recorded for.
PROGRAMS = [
    (program, floatx)
    for program, dtypes in {
        mrg_uniform: ("float32", "float64"),
        mrg_normal: ("float32", "float64"),
        mrg_discrete: ("float32",),
        host_streams: ("float32", "float64"),
        linear_algebra: ("float32", "float64"),
        fourier: ("float32", "float64"),
        sparse_matrices: ("float64",),
    }.items()
    for floatx in dtypes
]
