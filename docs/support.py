"""Write support.rst: python docs/support.py

It fills in the columns of the backends that are installed, and keeps the others as they are.
"""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.backend.registry import ENGINES
from tensorfuse.graph.traversal import Graph, inputs
from tensorfuse.graph.variable import Apply, Constant
from tensorfuse.ifelse import ifelse
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.elemwise import SCALARS, Elemwise
from tensorfuse.ops.fft import FFT
from tensorfuse.ops.lapack import EigValues, LapackBasis, LapackEigh, LapackSVD, Spectrum
from tensorfuse.ops.norms import root_mean_square_norm
from tensorfuse.ops.order import Ranked
from tensorfuse.ops.shape import Copy
from tensorfuse.plan.build import Choices, Task, optimise
from tensorfuse.runtime.schedule import runs_on

PAGE = Path(__file__).with_suffix(".rst")
HEAD = """\
Support table
=============

How each backend runs each primitive, on float32 or its nearest kind. **native**: the backend lowers it.
**decomposed**: it is written in simpler primitives, which the engine runs. **host**: all or part of it runs through
NumPy, and ``f.explain()`` says so. Other dtypes and sizes may differ; each backend's page says where.

On every backend, sparse matrices, the ufuncs that are not listed here, users' own ops and, but in llvm's loops, draws
from NumPy's generators run on the host, and ``dim`` and other arithmetic on sizes runs in Python.
``python docs/support.py`` writes this page.

.. csv-table::
   :header-rows: 1

"""


def _expressions() -> list[Any]:
    v, m, t, i, c = T.fvector(), T.fmatrix(), T.ftensor4(), T.lvector(), T.cvector()
    found = [v.astype("int32"), T.switch(v > 0, v, v[0])]
    for kind, rule in SCALARS.items():
        if kind not in ("cast", "switch"):
            bits = kind in ("and", "or", "xor", "invert", "left_shift", "right_shift")
            parts = kind in ("real", "imag", "conj", "angle")
            found.append(Elemwise(kind)(*((i if bits else c if parts else v).type() for _ in range(rule.arity))))
    found += [f(m, axis=0) for f in (T.sum, T.prod, T.max, T.min, T.all, T.any, T.argmax, T.cumsum, T.cumprod, T.sort)]
    found += [T.argsort(v), T.nnet.softmax(m), T.nnet.logsoftmax(m), m @ m, m.T, m[::-1], m.flatten(), v.nonzero()[0]]
    layers = [T.nnet.gelu(m), T.nnet.layer_norm(m, v, v), T.nnet.attention(t, t, t), T.nnet.softmax_cross_entropy(m, i)]
    layers += [T.nnet.bn.batch_normalization_train(m, v, v)[0], T.nnet.softmax(m), T.nnet.logsoftmax(m)]
    layers += [root_mean_square_norm(m, v, epsilon=1e-6), T.nnet.relu(m)]
    layers += [(m - m.mean(0)) / T.sqrt(m.var(0) + T.constant(1e-5, dtype="float32"))]
    found += [*layers, *(T.grad((y**2).sum(), [m, t], disconnected_inputs="ignore")[y.ndim == 4] for y in layers)]
    found += [
        T.stack(v[0], v[1]),
        T.concatenate([v, v]),
        T.zeros_like(v),
        T.arange(i[0]),
        T.addbroadcast(m, 0),
        Copy()(v),
    ]
    found += [
        T.roll(v, i[0]),
        EigValues()(m)[0],
        m[i],
        T.inc_subtensor(m[i], 1),
        T.set_subtensor(v[1:], 0),
        ifelse(v[0] > 0, v, -v),
    ]
    found.append(tensorfuse.scan(lambda item, total: total + item, v, v[0])[0])
    w = t.type()
    for y in (T.nnet.conv2d(t, w), *(T.signal.pool.pool_2d(t, (2, 2), True, mode=mode) for mode in ("max", "sum"))):
        found += [y, *T.grad((y**2).sum(), [t, w], disconnected_inputs="ignore")]
    n, s = T.nlinalg, T.slinalg
    found += [s.cholesky(m), s.Cholesky(on_error="nan")(m), s.solve(m, m), s.solve_lower_triangular(m, m), s.expm(m)]
    found += [n.det(m), T.linalg.slogdet(m)[1], n.eigh(m)[1], n.eig(m)[0], n.svd(m)[0], n.qr(m)[0], n.qr(m, "raw")[0]]
    found += [LapackEigh()(m)[1], LapackSVD()(m)[0], LapackBasis(True)(m), Spectrum(True)(m)]
    return [*found, T.fft.irfft(T.fft.rfft(m)), FFT()(c), Ranked(False, False)(v, as_size(1), as_size(2))]


def samples() -> dict[str, Apply]:
    """A node of each primitive that a backend may meet."""
    found: dict[str, Apply] = {}
    for y in _expressions():
        leaves = [x for x in inputs([y]) if not isinstance(x, Constant)]
        for node in reversed(optimise(Graph(leaves, [y]), Choices(binds=lambda node: True)).nodes()):
            if node.op.name != "dim" and (node.op.name not in found or y.owner.op == node.op):
                found[node.op.name] = node
    return dict(sorted(found.items()))


def column(backend: str) -> dict[str, str]:
    engine = tensorfuse.Session(backend).engine
    cells = {}
    for name, node in samples().items():
        operands = [x for x in dict.fromkeys(node.inputs) if not isinstance(x, Constant)]
        graph = Graph.cut(operands, node.outputs)
        if runs_on(engine, node) and not engine.calls_host(node):
            cells[name] = "native"
        else:
            program = engine.program(Task(graph, len(operands), ()), [])
            cells[name] = "host" if program.host_nodes else "decomposed"
    return cells


def read() -> dict[str, dict[str, str]]:
    rows = [
        re.split(r",\s*", line.strip()) for line in PAGE.read_text().partition(":header-rows: 1\n\n")[2].splitlines()
    ]
    return {backend: {row[0]: row[k] for row in rows[1:]} for k, backend in enumerate(rows[0]) if k}


def main() -> None:
    installed = [name for name in tensorfuse.available_backends() if name != "theano" or find_spec("theano")]
    columns = (read() if PAGE.exists() else {}) | {name: column(name) for name in installed}
    rows = [["primitive", *ENGINES]]
    rows += [[name, *(columns.get(backend, {}).get(name, "?") for backend in ENGINES)] for name in samples()]
    lines = [
        "   " + "".join(f"{cell},".ljust(12 if k else 20) for k, cell in enumerate(row)).rstrip(", ") for row in rows
    ]
    PAGE.write_text(HEAD + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
