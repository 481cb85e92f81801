"""The type of SciPy's sparse matrices, and its variables."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse.compile.shared import shared_constructor
from tensorfuse.graph.types import ALL_DTYPES, Type, dtype_name
from tensorfuse.graph.variable import Constant, SharedVariable, Variable

__all__ = ["SparseConstant", "SparseTensorSharedVariable", "SparseType", "SparseVariable", "sparse_constructor"]


def _is_sparse(value: Any) -> bool:
    """Whether this is one of SciPy's matrices, which none can be before SciPy is imported."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value)


def _matrix_class(format: str) -> Any:
    return getattr(import_module("scipy.sparse"), f"{format}_matrix")


class _Unsupported(TypeError, NotImplementedError):
    """Theano raises the second, where for a dense tensor it raises the first."""


class SparseType(Type):
    """Matrices of one dtype, in the format "csr", "csc" or "bsr"."""

    ndim = 2
    broadcastable = (False, False)
    dtype_set = frozenset(ALL_DTYPES) - {"float16"}

    def __init__(self, format: str, dtype: Any) -> None:
        self.format, self.dtype = format, dtype_name(dtype)
        if format not in ("csr", "csc", "bsr"):
            raise _Unsupported(f"Unsupported sparse format {format!r}. Use 'csr', 'csc' or 'bsr'; see .tocsr().")
        if self.dtype not in self.dtype_set:
            raise _Unsupported(f"SciPy has no sparse matrices of {self.dtype}. Use float32.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseType) and (self.format, self.dtype) == (other.format, other.dtype)

    def __hash__(self) -> int:
        return hash((self.format, self.dtype))

    def __repr__(self) -> str:
        return f"Sparse[{self.dtype}, {self.format}]"

    def filter(self, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        """``data`` as a matrix of this type. Unless ``strict``, other formats and dense arrays are converted."""
        cls = _matrix_class(self.format)
        if isinstance(data, cls) and data.dtype == self.dtype:
            return data
        given = data if _is_sparse(data) or isinstance(data, Variable) else np.asarray(data)
        if strict or isinstance(data, Variable) or given.ndim != 2 or given.dtype.kind not in "biufc":
            raise TypeError(f"Expected a {cls.__name__} of {self.dtype}; got a {type(data).__name__}: {data!r:.80}")
        if not (allow_downcast or np.can_cast(given.dtype, self.dtype)):
            raise _Unsupported(f"Expected dtype {self.dtype}; got {given.dtype}. Use .astype('{self.dtype}').")
        return cls(given.astype(self.dtype))

    def make_variable(self, name: str | None = None) -> Variable:
        return SparseVariable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Variable:
        return SparseConstant(self, value, name)

    def values_eq(self, a: Any, b: Any) -> bool:
        return bool(a.shape == b.shape and (a != b).nnz == 0)

    def values_eq_approx(self, a: Any, b: Any, eps: float = 1e-6) -> bool:
        """Whether they differ nowhere by more than ``eps``."""
        return bool(a.shape == b.shape and (abs(a - b) > eps).nnz == 0)


class SparseOperators:
    """The base that gives sparse variables their operators; see ``tensorfuse.sparse.basic``."""

    type: Any
    __array_ufunc__ = None  # so that NumPy's operators defer to these
    __array_priority__ = 1000
    ndim = 2

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def format(self) -> str:
        return self.type.format


class SparseVariable(SparseOperators, Variable):
    """A symbolic sparse matrix."""


class SparseConstant(SparseOperators, Constant):
    """A fixed sparse matrix."""


class SparseTensorSharedVariable(SparseOperators, SharedVariable):
    """A sparse matrix that lives between calls."""


@shared_constructor
def sparse_constructor(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    format: str | None = None,
) -> SharedVariable:
    """A shared variable in ``format``: by default the matrix's own, or "csr" if that is not a compressed one."""
    if not _is_sparse(value):
        raise TypeError(f"Expected a SciPy sparse matrix; got a {type(value).__name__}.")
    kind = SparseType(format or _own_format(value), value.dtype)
    return SparseTensorSharedVariable(
        name, kind, kind.filter(value if borrow else value.copy()), strict, allow_downcast
    )


def _own_format(value: Any) -> str:
    return value.format if value.format in ("csc", "bsr") else "csr"
