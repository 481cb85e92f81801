"""Vectors with the signs that NumPy gives them. No backend lowers these: the signs are LAPACK's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.linalg import SVD, Complement, Eig, Eigh, Iterative, OnMatrices, matrix_type, require_finite
from tensorfuse.ops.primitive import Dims, Shapes


@dataclass(frozen=True)
class LapackEigh(Eigh):
    """The triangle that LAPACK starts from decides the signs."""

    lower: bool = True
    name = "lapack_eigh"

    def compute(self, x: Array) -> list[Array]:
        require_finite(x)
        return list(np.linalg.eigh(x, "L" if self.lower else "U"))


@dataclass(frozen=True)
class LapackSVD(SVD):
    name = "lapack_svd"


@dataclass(frozen=True)
class LapackBasis(OnMatrices):
    """All of a matrix's left singular vectors, or of its right ones. Those past the thin ones alone are for use."""

    left: bool
    name = "lapack_basis"

    def _types(self, *inputs: Variable) -> object:
        return matrix_type(inputs[0], 2)

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        *batch, m, n = s.of(inputs[0])
        return (*batch, m, m) if self.left else (*batch, n, n)

    def compute(self, x: Array) -> Array:
        require_finite(x)
        return np.linalg.svd(x)[0 if self.left else 2]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return Complement().vjp(node, g)

    def jvp(self, node: Apply, tangents: Sequence[Variable | None]) -> Sequence[Variable]:
        return Complement().jvp(node, tangents)


@dataclass(frozen=True)
class Spectrum(Iterative):
    """The values of ``eigh``, or else of ``svd``, which cost far less without their vectors. Only the plan makes it."""

    hermitian: bool
    name = "spectrum"

    def _types(self, *inputs: Variable) -> object:
        return matrix_type(inputs[0], 1, real=True)

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        return cast(Dims, Eigh().shape(s, *inputs)[0] if self.hermitian else SVD().shape(s, *inputs)[1])

    def compute(self, x: Array) -> Array:
        require_finite(x)
        return np.linalg.eigvalsh(x) if self.hermitian else np.linalg.svd(x, compute_uv=False)


@dataclass(frozen=True)
class EigValues(OnMatrices):
    """The first two results of ``eig``. Only the plan makes it."""

    name = "eigvals"

    def _types(self, *inputs: Variable) -> object:
        return [matrix_type(inputs[0], 1, real=True)] * 2

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        return cast(Dims, Eig().shape(s, *inputs)[:2])

    def compute(self, x: Array) -> list[Array]:
        values = np.linalg.eigvals(x)
        return [np.array(values.real), np.array(values.imag)]
