"""Rules for products, softmax, factorisations and solvers.

Eigenvectors and singular vectors have none: their signs must be those of SciPy's routines.
"""

from __future__ import annotations

import math

from pytensor.compile.builders import OpFromGraph

from tensorfuse import tensor as T
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat
from tensorfuse.ops.linalg import CholeskyOrNan
from tensorfuse.ops.matrices import adjoint
from tensorfuse.ops.primitive import Rewritten
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import zeros
from tensorfuse.pytensor_mode.translate import RULES, Node, rule, translated
from tensorfuse.tensor import linalg
from tensorfuse.tensor._matrices import inexact, symmetric
from tensorfuse.tensor.exponentials import log_softmax, softmax

RULES.update(
    Dot=lambda node, a, b: T.dot(a, b),
    BatchedDot=lambda node, a, b: T.batched_dot(a, b),
    Cholesky=lambda node, a: _factor(a, node.op.lower) if node.op.lower else adjoint(_factor(a, False)),
    CholeskySolve=lambda node, c, b: _solve_by_factor(c if node.op.lower else adjoint(c), b),
    SolveTriangular=lambda node, a, b: linalg.solve_triangular(a, b, 0, node.op.lower, node.op.unit_diagonal),
    MatrixInverse=lambda node, a: linalg.inv(a),
    MatrixPinv=lambda node, a: linalg.pinv(a, hermitian=node.op.hermitian),
    Det=lambda node, a: linalg.det(a),
    SLogDet=lambda node, a: list(linalg.slogdet(a)),
    Expm=lambda node, a: linalg.expm(a),
    SVD=lambda node, a: None if node.op.compute_uv else linalg.svdvals(a),
    SoftmaxGrad=lambda node, g, p: g * p - T.sum(g * p, node.op.axis, keepdims=True) * p,
)


@rule("Softmax", "LogSoftmax")
def _softmax(node: Node, x: Variable) -> Rewritten:
    if isinstance(node.op, OpFromGraph):  # in later versions, where it takes several axes
        return translated(node.op.fgraph, [x])
    return (softmax if type(node.op).__name__ == "Softmax" else log_softmax)(x, node.op.axis)


def _factor(a: Variable, lower: bool) -> Variable:
    """The lower Cholesky factor from one triangle of ``a``; all NaN if there is none."""
    factor = CholeskyOrNan()(symmetric(inexact(a), lower, "cholesky"))
    return E.switch(T.any(T.isnan(factor)), like(math.nan, factor), factor)


def _solve_by_factor(lower: Variable, b: Variable) -> Variable:
    return linalg.solve_triangular(lower, linalg.solve_triangular(lower, b, lower=True), "C", lower=True)


@rule("Solve")
def _solve(node: Node, a: Variable, b: Variable) -> Rewritten:
    form, lower = node.op.assume_a, node.op.lower
    if form == "pos":
        return _solve_by_factor(_factor(a, lower), b)
    if form == "her" or form == "sym" and not a.dtype.startswith("complex"):
        return linalg.solve(symmetric(inexact(a), lower, "solve"), b)
    return linalg.solve(a, b) if form == "gen" else None


@rule("Eigvalsh")
def _eigenvalues(node: Node, a: Variable, *b: Variable) -> Rewritten:
    return None if b else linalg.eigvalsh(a, "L" if node.op.lower else "U")


@rule("QR")
def _qr(node: Node, a: Variable) -> Rewritten:
    if node.op.pivoting or node.op.mode == "raw" or a.dtype != node.outputs[0].dtype and "complex" in a.dtype:
        return None
    q, r = linalg.qr(a, "reduced" if node.op.mode == "economic" else "complete")
    return r if node.op.mode == "r" else [q, r]


@rule("BlockDiagonal")
def _block_diagonal(node: Node, *blocks: Variable) -> Rewritten:
    dtype = node.outputs[0].dtype

    def block(i: int, j: int) -> Variable:
        return cast(blocks[i], dtype) if i == j else zeros([dims(blocks[i])[0], dims(blocks[j])[1]], dtype)

    return concat([concat([block(i, j) for j in range(len(blocks))], 1) for i in range(len(blocks))], 0)
