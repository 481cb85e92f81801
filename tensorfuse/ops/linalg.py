"""Factorisations and solvers.

Every operand is a matrix, or a stack of matrices of rank 3, in float32, float64, complex64 or complex128; the operands
of one node have one rank and one dtype. Where ``compute`` raises ``LinAlgError``, a lowering may raise anything or
return non-finite values: the guard notices those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import REAL_PART, NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.control import Check, GradMarker, IfElse
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.matmul import swap_last
from tensorfuse.ops.matrices import (
    adjoint,
    all_finite,
    as_row,
    diagonal,
    identity_like,
    in_double,
    is_complex,
    is_finite,
    mirrored,
    on_diagonal,
    per_matrix,
    product,
    significant,
    smaller,
    split_at,
    triangle,
)
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, Shapes
from tensorfuse.ops.reach import reached
from tensorfuse.ops.reduce import Peak, product_of_others, reduce
from tensorfuse.ops.shape import by_merging, for_each, full_like, reshape
from tensorfuse.ops.switches import without_scipys_threads

_MUCH_WORK = 5e9  # multiplications: from here on SciPy's threads gain more than their spinning afterwards costs
_ONLY_COMPLETE = Check(
    "NotImplementedError", "The columns that only complete a basis have no gradient. Use the reduced decomposition."
)


class OnMatrices(Primitive):
    def types(self, *inputs: Variable) -> Type:
        first = inputs[0]
        if any(x.ndim not in (2, 3) or x.dtype not in REAL_PART for x in inputs) or any(
            (x.ndim, x.dtype) != (first.ndim, first.dtype) for x in inputs
        ):
            got = ", ".join(f"{x} ({x.dtype}, rank {x.ndim})" for x in inputs)
            raise TypeError(f"{self.name} takes float or complex matrices of one dtype and rank; got {got}.")
        return self._types(*inputs)

    def _types(self, *inputs: Variable) -> Any:
        return inputs[-1].type

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        return self._square(s, inputs[0])

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        if node.inputs[0].ndim == 3:
            return by_merging(len(operands))(self, node, operands, mapped, n)
        return self(*(for_each(x, m, n) for x, m in zip(operands, mapped, strict=True)))

    def _square(self, s: Shapes, x: Variable) -> Dims:
        *batch, rows, columns = s.of(x)
        try:
            n = s.same(rows, columns, f"{self.name} needs a square matrix, so its numbers of rows and columns")
        except ValueError as error:
            raise LinAlgError(*error.args) from None
        return (*batch, n, n)


@cache
def _of_scipy(name: str, is_large: bool) -> Callable[..., Array]:
    function = getattr(import_module("scipy.linalg"), name)
    return function if is_large else without_scipys_threads(function)


def matrix_type(x: Variable, rank: int, real: bool = False) -> Any:
    """The type of a scalar, vector or matrix for each matrix of ``x``."""
    return tensor_type(REAL_PART[x.dtype] if real else x.dtype, x.broadcastable[:-2] + (False,) * rank)


@dataclass(frozen=True)
class Cholesky(OnMatrices):
    """The lower factor, zero above the diagonal, of a matrix that is exactly symmetric (Hermitian)."""

    name = "cholesky"

    def compute(self, x: Array) -> Array:
        require_finite(x)
        return np.linalg.cholesky(x)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        if is_complex(node.out):
            return _no_complex_gradient(self)
        upper, solve = swap_last(node.out), SolveTriangular(lower=False)
        inner = product(upper, g)
        inner = triangle(inner, True) - E.switch(on_diagonal(inner), inner / 2, 0)
        return [_symmetric_part(solve(upper, swap_last(solve(upper, inner))))]

    def guard(self, node: Apply) -> tuple[Any, Variable] | None:
        return node.out, is_finite(node.out) & is_finite(node.inputs[0])


@dataclass(frozen=True)
class CholeskyOrNan(Cholesky):
    """Like ``cholesky``, but it never raises: the result for a matrix with no factor holds at least one NaN."""

    name = "cholesky_or_nan"

    def compute(self, x: Array) -> Array:
        if x.ndim == 3:
            return _each(self.compute, x)
        try:
            return super().compute(x)
        except LinAlgError:
            return np.full_like(x, np.nan)

    def guard(self, node: Apply) -> None:
        return None


@dataclass(frozen=True)
class Solve(OnMatrices):
    """The ``x`` with ``a @ x == b``, by LU with partial pivoting. ``b`` is a matrix too. NaN in gives NaN out."""

    name = "solve"

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        left, right = self._square(s, inputs[0]), s.of(inputs[1])
        what = "In a linear system, the lengths of the matrix's and the right-hand side's leading axes"
        return (*(s.same(p, q, what) for p, q in zip(left[:-1], right[:-1], strict=True)), right[-1])

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        a, b = operands
        if mapped[0] or a.ndim == 3:
            return super().batch(node, operands, mapped, n)
        _, rows, columns = dims(b)  # one factorisation serves every case
        wide = self(a, reshape(dimshuffle(b, (1, 0, 2)), (rows, n * columns)))
        return dimshuffle(reshape(wide, (rows, n, columns)), (1, 0, 2))

    def compute(self, a: Array, b: Array) -> Array:
        try:
            return np.linalg.solve(a, b)
        except LinAlgError:
            raise LinAlgError("Singular matrix. Add a little to its diagonal, or use pinv.") from None

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        by_b = self(swap_last(node.inputs[0]), g)
        return -product(by_b, swap_last(node.out)), by_b

    def guard(self, node: Apply) -> tuple[Any, Variable]:
        a, b = node.inputs
        return node.out, all_finite(node.out) | ~(all_finite(a) & all_finite(b))


@dataclass(frozen=True)
class SolveTriangular(Solve):
    """The ``x`` with ``a @ x == b``, where only the lower (or else the upper) triangle of ``a`` is read."""

    name = "solve_triangular"
    lower: bool

    def compute(self, a: Array, b: Array) -> Array:
        if a.ndim == 3 or not b.size:
            return _each(self.compute, a, b)
        solve = _of_scipy("solve_triangular", a.size * b.shape[-1] > _MUCH_WORK)
        return solve(a, b, lower=self.lower, check_finite=False)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        by_b = SolveTriangular(not self.lower)(swap_last(node.inputs[0]), g)
        return -triangle(product(by_b, swap_last(node.out)), self.lower), by_b

    def decompose(self, a: Variable, b: Variable) -> Rewritten:
        return Solve()(triangle(a, self.lower), b)

    def guard(self, node: Apply) -> tuple[Any, Variable]:
        return node.out, E.neq(diagonal(node.inputs[0]), 0)


@dataclass(frozen=True)
class Det(OnMatrices):
    """The determinant; zero, and no error, for a singular matrix."""

    name = "det"

    def _types(self, *inputs: Variable) -> Any:
        return matrix_type(inputs[0], 0)

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        return self._square(s, inputs[0])[:-2]

    def compute(self, x: Array) -> Array:
        return np.linalg.det(x)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [per_matrix(g) * Cofactors()(node.inputs[0])]

    def decompose(self, x: Variable) -> Rewritten:
        sign, magnitude = SLogDet()(x)
        return sign * E.exp(magnitude)


@dataclass(frozen=True)
class Cofactors(OnMatrices):
    """The determinant's derivative by each element, which a singular matrix has too."""

    name = "cofactors"
    surface = True

    def speculate(self, s: Shapes, x: Variable) -> Rewritten:
        """By the inverse, unless rounding decides the determinant. That test ignores the rows' and columns' scales."""
        det, slopes, last = Det()(x), swap_last(inverse(x)), x.ndim - 1
        condition = reduce("sum", abs(x * slopes), [last - 1, last])
        regular = (condition <= dims(x)[-1] * constant(np.finfo(x.dtype).eps ** -0.5, "float64")) & E.neq(det, 0)
        s.require(reduce("all", regular), "The matrix is far from singular")
        return per_matrix(det) * slopes

    def decompose(self, x: Variable) -> Rewritten:
        u, s, vh, phase = _signed_svd(x)
        cofactors = product(u * as_row(product_of_others(s, [s.ndim - 1])), vh)
        return phase * (E.conj(cofactors) if is_complex(x) else cofactors)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        # Between the singular vectors, a second derivative is the product of all the singular values but two.
        u, s, vh, phase = _signed_svd(node.inputs[0])
        inner = product(swap_last(E.conj(u)), product(g, swap_last(E.conj(vh))))
        same = on_diagonal(inner)
        others = E.switch(same, 0, product_of_others(E.switch(same, 1, as_row(s)), [inner.ndim - 1]))
        along = reduce("sum", others * as_row(diagonal(inner)), [inner.ndim - 1], keepdims=True)
        return [phase * product(E.conj(u), product(E.switch(same, along, -others * swap_last(inner)), E.conj(vh)))]


def _signed_svd(x: Variable) -> tuple[Variable, Variable, Variable, Variable]:
    """Of square matrices: u, s, vh and the determinant of ``u @ vh``, which is NaN where ``x`` is not finite."""
    finite = reduce("all", is_finite(x), [x.ndim - 2, x.ndim - 1], keepdims=True)
    u, s, vh = SVD()(E.switch(finite, x, 0))
    phase = per_matrix(Det()(product(u, vh)))
    return u, s, vh, E.switch(finite, phase if is_complex(x) else E.sgn(phase), constant(np.nan, x.dtype))


@dataclass(frozen=True)
class SLogDet(OnMatrices):
    """The determinant's sign and the log of its absolute value; 0 and -inf, and no error, for a singular matrix."""

    name = "slogdet"

    def _types(self, *inputs: Variable) -> Any:
        return [matrix_type(inputs[0], 0), matrix_type(inputs[0], 0, real=True)]

    def shape(self, s: Shapes, *inputs: Variable) -> Any:
        return [self._square(s, inputs[0])[:-2]] * 2

    def compute(self, x: Any) -> Any:
        return list(np.linalg.slogdet(x))

    def vjp(self, node: Apply, _: Variable | None, g: Variable | None) -> Sequence[Variable]:
        if is_complex(node.inputs[0]):
            return _no_complex_gradient(self)
        return () if g is None else [per_matrix(g) * swap_last(inverse(node.inputs[0]))]


class Iterative(OnMatrices):
    """The iteration may never end on an operand that is not finite, so it gets zeros instead."""

    def guard(self, node: Apply) -> tuple[Any, Variable]:
        (x,) = node.inputs
        finite = is_finite(x)
        return self(E.switch(finite, x, 0)), finite


@dataclass(frozen=True)
class Eigh(Iterative):
    """The ascending eigenvalues, and unit eigenvectors of any sign as columns, of an exactly symmetric matrix."""

    name = "eigh"

    def _types(self, *inputs: Variable) -> Any:
        return [matrix_type(inputs[0], 1, real=True), matrix_type(inputs[0], 2)]

    def shape(self, s: Shapes, *inputs: Variable) -> Any:
        square = self._square(s, inputs[0])
        return [square[:-1], square]

    def compute(self, x: Any) -> Any:
        require_finite(x)
        return list(np.linalg.eigh(x))

    def vjp(self, node: Apply, gw: Variable | None, gv: Variable | None) -> Sequence[Variable]:
        w, v = node.outputs
        if is_complex(v):
            return _no_complex_gradient(self)
        terms = [] if gw is None else [v * as_row(gw)]
        if gv is not None:
            terms.append(product(v, _over_gaps(product(swap_last(v), gv), w, gv)))
        return [_symmetric_part(product(E.add(*terms), swap_last(v)))]


@dataclass(frozen=True)
class Eig(OnMatrices):
    """``numpy.linalg.eig`` as four real arrays: the real and imaginary parts of the values, then of the vectors.

    Backends do not lower it: the order of the values is LAPACK's own, which engines do not share.
    """

    name = "eig"
    #: It stands for ``eigvals``, whose order may differ.
    for_values: bool = False

    def _types(self, *inputs: Variable) -> Any:
        return [matrix_type(inputs[0], rank, real=True) for rank in (1, 1, 2, 2)]

    def shape(self, s: Shapes, *inputs: Variable) -> Any:
        square = self._square(s, inputs[0])
        return [square[:-1], square[:-1], square, square]

    def compute(self, x: Any) -> Any:
        return [np.array(part) for z in np.linalg.eig(x) for part in (z.real, z.imag)]

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable]:
        if is_complex(node.inputs[0]):
            return _no_complex_gradient(self)
        (w, imaginary, v, _), (gw, _, gv, _) = node.outputs, cotangents
        v = Check("NotImplementedError", "The gradient of eig needs real eigenvalues.")(v, E.eq(imaginary, 0))
        terms = [] if gw is None else [E.switch(on_diagonal(v), as_row(gw), 0)]
        if gv is not None:
            along = reduce("sum", v * gv, [v.ndim - 2], keepdims=True)  # a vector's length stays 1
            terms.append(_over_gaps(product(swap_last(v), gv - v * along), w, gv))
        return [Solve()(swap_last(v), product(E.add(*terms), swap_last(v)))] if terms else ()


@dataclass(frozen=True)
class SVD(Iterative):
    """The thin decomposition of an m by n matrix: u (m, k), descending s (k) and vh (k, n), for k = min(m, n).

    ``x == (u * s) @ vh``. A pair of singular vectors may have either sign.
    """

    name = "svd"

    def _types(self, *inputs: Variable) -> Any:
        (x,) = inputs
        return [matrix_type(x, 2), matrix_type(x, 1, real=True), matrix_type(x, 2)]

    def shape(self, s: Shapes, *inputs: Variable) -> Any:
        *batch, m, n = s.of(inputs[0])
        k = smaller(m, n)
        return [(*batch, m, k), (*batch, k), (*batch, k, n)]

    def compute(self, x: Any) -> Any:
        require_finite(x)
        return list(np.linalg.svd(x, full_matrices=False))

    def vjp(self, node: Apply, gu: Variable | None, gs: Variable | None, gvh: Variable | None) -> Sequence[Variable]:
        u, s, vh = node.outputs
        if is_complex(u):
            return _no_complex_gradient(self)
        terms = [] if gs is None else [product(u * as_row(gs), vh)]
        if gu is not None:
            terms.append(product(_by_singular_vectors(u, s, gu), vh))
        if gvh is not None:
            terms.append(product(u, swap_last(_by_singular_vectors(swap_last(vh), s, swap_last(gvh)))))
        return [E.add(*terms)]


def _by_singular_vectors(u: Variable, s: Variable, g: Variable) -> Variable:
    """One side's share of the SVD's gradient, in the other side's basis."""
    inside = product(swap_last(u), g)
    sums = as_row(s) + swap_last(as_row(s))
    rotation = _over_gaps(inside - swap_last(inside), s, g) * (as_row(s) / E.switch(E.eq(sums, 0), 1, sums))
    # In a tall matrix, a singular value of zero ties with the vectors that the thin decomposition leaves out.
    vanishes = as_row(s) <= _resolution(s)
    weights = E.switch(vanishes, _nan_where(_used_columns(g), s), E.inv(E.switch(vanishes, 1, as_row(s))))
    return product(u, rotation) + (g - product(u, inside)) * E.switch(E.gt(*map(as_size, dims(u)[-2:])), weights, 0)


@dataclass(frozen=True)
class QR(OnMatrices):
    """q (m, k) and upper triangular r (k, n) of an m by n matrix, for k = m if ``complete`` and else min(m, n).

    The signs are those of Householder's method as LAPACK's geqrf and Eigen have it.
    """

    name = "qr"
    complete: bool = False

    def _types(self, *inputs: Variable) -> Any:
        return [matrix_type(inputs[0], 2)] * 2

    def shape(self, s: Shapes, *inputs: Variable) -> Any:
        *batch, m, n = s.of(inputs[0])
        k = m if self.complete else smaller(m, n)
        return [(*batch, m, k), (*batch, k, n)]

    def compute(self, x: Any) -> Any:
        return list(np.linalg.qr(x, "complete" if self.complete else "reduced"))

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable]:
        (x,), (q, r) = node.inputs, node.outputs
        if is_complex(x):
            return _no_complex_gradient(self)
        gq, gr = (full_like(out, 0) if g is None else g for out, g in zip(node.outputs, cotangents, strict=True))
        last, k = x.ndim - 1, smaller(*dims(x)[-2:])
        if self.complete:
            q, (gq, extra) = split_at(q, last, k)[0], split_at(gq, last, k)
            gq = _ONLY_COMPLETE(gq, E.eq(extra, 0))
            r, gr = split_at(r, last - 1, k)[0], split_at(gr, last - 1, k)[0]
        # A wide matrix's first k columns decide q; the others, of which a tall one has none, are only rotated.
        square, (g_square, g_rest) = split_at(r, last, k)[0], split_at(gr, last, k)
        gq = gq + product(split_at(x, last, k)[1], swap_last(g_rest))
        inner = mirrored(product(square, swap_last(g_square)) - product(swap_last(gq), q), lower=True)
        first = swap_last(SolveTriangular(lower=False)(square, swap_last(gq + product(q, inner))))
        return [concat([first, product(q, g_rest)], last)]


@dataclass(frozen=True)
class Complement(Primitive):
    """The columns that make orthonormal ones a basis. Any rotation of them would do, so they have no derivative."""

    name = "complement"
    surface = True

    def decompose(self, x: Variable) -> Rewritten:
        return split_at(QR(True)(x)[0], x.ndim - 1, dims(x)[-1])[1]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [_ONLY_COMPLETE(full_like(node.inputs[0], 0), E.eq(g, 0))]

    def jvp(self, node: Apply, tangents: Sequence[Variable | None]) -> Sequence[Variable]:
        return [full_like(node.out, np.nan)]


@dataclass(frozen=True)
class Reflectors(OnMatrices):
    """``numpy.linalg.qr`` in its raw mode: LAPACK's packed factors, transposed, and the reflectors' scales."""

    name = "qr_raw"

    def _types(self, *inputs: Variable) -> Any:
        return [matrix_type(inputs[0], 2), matrix_type(inputs[0], 1)]

    def shape(self, s: Shapes, *inputs: Variable) -> Any:
        *batch, m, n = s.of(inputs[0])
        return [(*batch, n, m), (*batch, smaller(m, n))]

    def compute(self, x: Any) -> Any:
        return list(np.linalg.qr(x, "raw"))

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable]:
        return [NullType("qr has no gradient in its raw mode. Use mode='reduced'.")()]


@dataclass(frozen=True)
class Expm(OnMatrices):
    """The matrix exponential."""

    name = "expm"

    def compute(self, x: Array) -> Array:
        if x.ndim == 3 or not x.size:
            return _each(self.compute, x)
        expm = _of_scipy("expm", 10 * x.size * x.shape[-1] > _MUCH_WORK)
        return expm(x) if np.isfinite(x).all() else np.full_like(x, np.nan)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        # The derivative is a corner of a block matrix's exponential. It is linear in g, which is scaled so that
        # it does not decide how often that matrix is squared.
        a, last, n = swap_last(node.inputs[0]), g.ndim - 1, dims(g)[-1]
        scale = GradMarker("zero")(1 + reduce("sum", abs(g), [last - 1, last], keepdims=True))
        block = concat([concat([a, g / scale], last), concat([full_like(a, 0), a], last)], last - 1)
        return [slice_axis(slice_axis(self(block), last - 1, 0, n), last, n, n) * scale]


@dataclass(frozen=True)
class PseudoInverse(Primitive):
    """Operands: x, and a float64 scalar. Singular values up to that fraction of the largest count as zero."""

    name = "pinv"
    surface = True

    def types(self, x: Variable, rcond: Variable) -> Type:
        return swap_last(x).type

    def compute(self, x: Array, rcond: Any) -> Array:
        require_finite(x)
        return np.linalg.pinv(x.astype(np.promote_types(x.dtype, "float64")), rcond)

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        if node.inputs[0].ndim == 3:
            return by_merging(1)(self, node, operands, mapped, n)
        return None if mapped[1] else self(*operands)

    def decompose(self, x: Variable, rcond: Variable) -> Rewritten:
        # In single precision, rounding would pass for a singular value well above the usual cut.
        u, s, vh = SVD()(in_double(x))
        kept = significant(s, rcond)
        return cast(product(adjoint(vh) * as_row(kept / E.switch(kept, s, 1)), adjoint(u)), x.dtype)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, z = node.inputs[0], node.out
        if is_complex(x):
            return _no_complex_gradient(self)
        zt = swap_last(z)
        left, right = product(z, product(zt, g)), product(product(g, zt), z)
        total = left - product(product(left, x), z) + right - product(z, product(x, right))
        return [_with_cut_values(swap_last(total - product(product(z, swap_last(g)), z)), *node.inputs)]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0,)


def _with_cut_values(g: Variable, x: Variable, rcond: Variable) -> Variable:
    """The gradient by ``x``, from that by ``x`` less its cut singular values. Unless 0, those turn the rest."""
    u, s, vh = SVD()(in_double(x))
    kept, inner = as_row(significant(s, rcond)), product(swap_last(u), product(in_double(g), swap_last(vh)))
    across, row, column = E.neq(kept, swap_last(kept)), as_row(s), swap_last(as_row(s))
    high, low = E.maximum(row, column), E.minimum(row, column)
    turn = E.switch(across, low * (low * inner + high * swap_last(inner)) / (E.sqr(high) - E.sqr(low)), 0)
    matters = reduce("any", ~kept & (row > _resolution(s)))
    result: Variable = IfElse()(
        matters, with_pattern(g + cast(product(u, product(turn, vh)), g.dtype), g.broadcastable), g
    )
    return result


def require_finite(x: Any) -> None:
    if not np.isfinite(x).all():
        raise LinAlgError("The matrix must not contain infs or NaNs.")


def _each(function: Callable[..., Any], *stacks: Any) -> Any:
    """``function`` of each matrix, for a result with the last operand's shape."""
    if not stacks[-1].size:
        return np.empty_like(stacks[-1])
    return np.stack([function(*matrices) for matrices in zip(*stacks, strict=True)])


def _no_complex_gradient(op: Primitive) -> list[Variable]:
    return [NullType(f"The gradient of {op.name} is implemented for real matrices only.")()]


def _symmetric_part(x: Variable) -> Variable:
    return (x + swap_last(x)) / 2


def _over_gaps(x: Variable, w: Variable, g: Variable) -> Variable:
    """``x[i, j] / (w[j] - w[i])`` off the diagonal. ``g`` is the cotangent of the vectors that go with ``w``.

    Where two values tie, that is 0 / 0 or worse, and its limit depends on more than ``g``. So it is NaN, unless the
    program uses neither vector.
    """
    gaps, used = as_row(w) - swap_last(as_row(w)), _used_columns(g)
    tied = abs(gaps) <= _resolution(w)
    unknown = _nan_where((used | swap_last(used)) & ~on_diagonal(gaps), w)
    return x * E.switch(tied, unknown, E.inv(E.switch(tied, 1, gaps)))


def _resolution(w: Variable) -> Variable:
    """For each matrix: how far apart rounding puts eigenvalues or singular values that are equal."""
    return Peak((w.ndim,))(abs(as_row(w))) * constant(8 * np.finfo(w.dtype).eps, w.dtype)


def _nan_where(condition: Variable, model: Variable) -> Variable:
    return E.switch(condition, constant(np.nan, model.dtype), constant(0, model.dtype))


def _used_columns(g: Variable) -> Variable:
    return reduce("any", reached(g), [g.ndim - 2], keepdims=True)


def inverse(x: Variable) -> Variable:
    return Solve()(x, identity_like(x))
