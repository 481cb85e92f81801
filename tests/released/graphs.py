"""Graphs that hold every primitive. To store them in today's pickle format: python -m tests.released.graphs"""

import lzma
import pickle

import numpy as np
import scipy.sparse
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams
from tensorfuse.tensor.shared_randomstreams import RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import pickling, sparse
from tensorfuse.graph.traversal import Graph
from tensorfuse.ifelse import ifelse
from tensorfuse.ops.conv import LikelySize
from tensorfuse.ops.elemwise import SCALARS, Elemwise
from tensorfuse.ops.shape import Copy
from tensorfuse.plan.build import optimise
from tensorfuse.tensor import nlinalg, slinalg
from tests.released.surface import DATA

v, i, m, t = T.dvector("v"), T.lvector("i"), T.dmatrix("m"), T.dtensor4("t")
INPUTS = [v, i, m, t]
ARGUMENTS = [[0.2, 0.7, 0.4], [2, 0, 1], [[4, 1, 0], [1, 3, 1], [0, 1, 2]], np.sin(np.arange(32)).reshape(2, 1, 4, 4)]


def _elementwise():
    found = [v.astype("int32"), T.switch(v > 0.3, v, v[0])]
    for kind, rule in SCALARS.items():
        if kind not in ("cast", "switch", "left_shift", "right_shift"):  # these came after the stored files
            x = i if kind in ("and", "or", "xor", "invert") else v + int(kind == "arccosh")
            x = T.complex(v, 2 * v) if kind in ("real", "imag", "conj", "angle") else x
            found.append(Elemwise(kind)(*[T.cast(i, "float64") if kind == "polygamma" else x[::-1], x][-rule.arity :]))
    return found


def _arrays():
    found = [f(m, axis=0) for f in (T.sum, T.prod, T.max, T.min, T.all, T.any, T.argmax, T.cumsum, T.cumprod, T.sort)]
    found += [T.argsort(v), T.nnet.softmax(m), T.nnet.Softmax()(m), T.nnet.logsoftmax(m), m @ m, m.T, m[::-1], m.shape]
    found += [m.reshape((-1,)), v.nonzero()[0], T.stack(v[0], v[1]), T.concatenate([v, v]), T.arange(i[0]), Copy()(v)]
    found += [T.addbroadcast(m[:1], 0), m[i], m[i, i], T.inc_subtensor(m[i], 1), T.set_subtensor(v[1:], 0), v.copy()]
    spread = T.broadcast_to(m[:1], m.shape)
    return [*found, spread, T.grad((spread * m).sum(), m), T.opt.Assert("positive")(v, v[0] > 0)]


def _control():
    sums = tensorfuse.scan(lambda item, total: total * item + item, v, v[0], truncate_gradient=2)[0]
    doubled = tensorfuse.scan(lambda s: (2 * s, tensorfuse.loops.until(s > 3)), outputs_info=v[0], n_steps=99)[0]
    x = T.dvector()
    tripled = tensorfuse.OpFromGraph([x], [x * 2], grad_overrides=tensorfuse.OpFromGraph([x, v], [3 * v]))(v)
    clipped = tensorfuse.gradient.grad_clip(v, -1, 1)
    found = [sums, doubled, ifelse(v[0] > 0, v, -v), tripled, clipped]
    return found + [T.grad(y.sum(), v) for y in found]


def _networks():
    w = t[:, :, :2, :2]
    found = [T.nnet.conv2d(t, w, (None, 1, 4, 4), (2, 1, 2, 2))]
    found += [T.signal.pool.pool_2d(t, (2, 2), True, mode=mode) for mode in ("max", "sum")]
    found += [T.nnet.categorical_crossentropy(T.nnet.softmax(m), i), T.nnet.relu(v - 0.3), LikelySize(3)(v.shape[0])]
    return found[:3] + [T.grad((y**2).sum(), t) for y in found[:3]] + found[3:]


def _numerics():
    n, s = nlinalg, slinalg
    found = [s.cholesky(m), s.Cholesky(on_error="nan")(m), s.solve(m, m), s.solve_lower_triangular(m, m), s.expm(m)]
    found += [n.det(m), T.linalg.slogdet(m)[1], abs(n.eigh(m)[1]), T.sort(n.eig(m)[0]), n.svd(m)[1], n.pinv(m)]
    return [*found, abs(n.qr(m)[0]), abs(n.qr(m, "raw")[0]), T.fft.irfft(T.fft.rfft(t[0]))]


def _random():
    return [
        MRG_RandomStreams(1).normal((3,), avg=v, dtype="float64", nstreams=3),
        RandomStreams(1).normal((3,), dtype="float64"),
    ]


def _sparse():
    a, b = sparse.csr_from_dense(m), sparse.shared(scipy.sparse.csr_matrix(np.eye(3)))
    rebuilt = sparse.CSR(*sparse.csm_properties(a))
    matrices = [
        a.T,
        sparse.remove0(a),
        rebuilt,
        a[1:],
        sparse.hstack([a, b]),
        a + b,
        a * m,
        sparse.sampling_dot(m, m, a),
    ]
    return [*map(sparse.dense_from_sparse, matrices), sparse.dot(a, m), a[0, 1]]


def _planned():
    """The primitives that only a plan holds, which ``f.maker.fgraph`` hands to users."""
    outputs = [m[i, i], T.inc_subtensor(m[i], 1), T.set_subtensor(v[1:], 0), ifelse(v[0] > 0, v, -v), v[::-1]]
    stretched = m[i, i].owner.op.decompose(m, i, i)
    return [*optimise(Graph(INPUTS, outputs)).outputs, stretched]


def record():
    """For each family: a pickled function, the pickled graph, and the pickled results of the first call."""
    stored = {}
    for family in (_elementwise, _arrays, _control, _networks, _numerics, _random, _sparse, _planned):
        outputs = family()
        f = tensorfuse.function(INPUTS, outputs, on_unused_input="ignore")
        function, graph = pickle.dumps(f, 4), pickle.dumps((INPUTS, outputs), 4)
        stored[family.__name__[1:]] = function, graph, [(y.dtype.name, y.tolist()) for y in f(*ARGUMENTS)]
    objects = [MRG_RandomStreams(3), RandomStreams(3), tensorfuse.In(v, value=[1.0]), T.Join(), nlinalg.Det()]
    objects += [slinalg.Cholesky(lower=False), T.signal.pool.Pool(True), T.nnet.Softmax(), tensorfuse.Mode()]
    return stored, pickle.dumps(objects, 4)


if __name__ == "__main__":
    (DATA / f"primitives-v{pickling.VERSION}.pkl.xz").write_bytes(lzma.compress(pickle.dumps(record(), 4)))
