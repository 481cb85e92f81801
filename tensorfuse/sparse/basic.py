"""Make, convert, combine and multiply sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorfuse import tensor
from tensorfuse.graph.types import dtype_name
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.constants import as_tensor, is_integer, upcast
from tensorfuse.ops.constants import constant as dense_constant
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import Pack
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.shape import broadcast, full_like, iota, zeros
from tensorfuse.sparse import _ops as S
from tensorfuse.sparse.type import (
    SparseConstant,
    SparseOperators,
    SparseTensorSharedVariable,
    SparseType,
    SparseVariable,
    _is_sparse,
    _own_format,
)

__all__ = [
    "CSC", "CSM", "CSR", "DenseFromSparse", "SparseConstant", "SparseFromDense", "SparseTensorSharedVariable",
    "SparseType", "SparseVariable", "add", "as_sparse", "as_sparse_or_tensor_variable", "as_sparse_variable",
    "bsr_dmatrix", "bsr_fmatrix", "bsr_matrix", "cast", "clean", "col_scale", "constant", "csc_dmatrix", "csc_fmatrix",
    "csc_from_dense", "csc_matrix", "csm_data", "csm_indices", "csm_indptr", "csm_properties", "csm_shape",
    "csr_dmatrix", "csr_fmatrix", "csr_from_dense", "csr_matrix", "dense_from_sparse", "diag", "dot",
    "ensure_sorted_indices", "eq", "ge", "gt", "hstack", "le", "lt", "matrix", "mul", "mul_s_v", "neg", "neq",
    "remove0", "row_scale", "sampling_dot", "sp_ones_like", "sp_sum", "sp_zeros_like", "sparse_formats",
    "square_diagonal", "structured_add", "structured_add_s_v", "structured_dot", "structured_exp", "structured_log",
    "structured_maximum", "structured_minimum", "structured_pow", "structured_sigmoid", "sub", "transpose", "true_dot",
    "vstack", "arcsin", "arcsinh", "arctan", "arctanh", "ceil", "conj", "deg2rad", "expm1", "floor", "log1p", "rad2deg",
    "rint", "sgn", "sin", "sinh", "sqr", "sqrt", "tan", "tanh", "trunc", "add_s_s_data", "construct_sparse_from_list",
]  # fmt: skip

sparse_formats = ["csc", "csr"]
csc_dmatrix, csr_dmatrix, bsr_dmatrix = (SparseType(format, "float64") for format in ("csc", "csr", "bsr"))
csc_fmatrix, csr_fmatrix, bsr_fmatrix = (SparseType(format, "float32") for format in ("csc", "csr", "bsr"))


# Making and converting.


def matrix(format: str, name: str | None = None, dtype: Any = None) -> Variable:
    return SparseType(format, dtype)(name)


def csc_matrix(name: str | None = None, dtype: Any = None) -> Variable:
    return matrix("csc", name, dtype)


def csr_matrix(name: str | None = None, dtype: Any = None) -> Variable:
    return matrix("csr", name, dtype)


def bsr_matrix(name: str | None = None, dtype: Any = None) -> Variable:
    return matrix("bsr", name, dtype)


def constant(x: Any, name: str | None = None) -> Variable:
    if not _is_sparse(x):
        raise TypeError(f"Expected a SciPy sparse matrix; got a {type(x).__name__}. Use scipy.sparse.csr_matrix(x).")
    return SparseType(_own_format(x), x.dtype).make_constant(x.copy(), name)


def as_sparse_variable(x: Any, name: str | None = None) -> Variable:
    """``x`` if it is a sparse variable; a constant, with that name, if it is a SciPy matrix."""
    x = x.default_output() if isinstance(x, Apply) else x
    if isinstance(x, Variable) and not isinstance(x.type, SparseType):
        raise TypeError(f"Expected a sparse variable; got {x}, of type {x.type}. Use csr_from_dense.")
    return x if isinstance(x, Variable) else constant(x, name)


as_sparse = as_sparse_variable


def as_sparse_or_tensor_variable(x: Any, name: str | None = None) -> Variable:
    if _is_sparse(x) or isinstance(getattr(x, "type", None), SparseType):
        return as_sparse_variable(x, name)
    return dense_constant(x, name=name) if name and not isinstance(x, Variable) else as_tensor(x)


def _is_sparse_variable(x: Variable) -> bool:
    return isinstance(x.type, SparseType)


_is_dense_variable = is_tensor


@dataclass(frozen=True)
class DenseFromSparse:
    """A ``structured`` gradient has only the elements that the sparse matrix stores."""

    structured: bool = True

    def __call__(self, x: Any) -> Variable:
        return S.densified(as_sparse(x), self.structured)


@dataclass(frozen=True)
class SparseFromDense:
    """A vector becomes one row."""

    format: str

    def __call__(self, x: Any) -> Variable:
        x = as_tensor(x)
        if x.ndim > 2:
            raise TypeError(f"A sparse matrix has two axes; got {x}, with {x.ndim}. Reshape it first.")
        return S.in_format(dimshuffle(x, ["x"] * (2 - x.ndim) + list(range(x.ndim))), self.format)


@dataclass(frozen=True)
class CSM:
    """A "csr" or "csc" matrix from the four vectors that ``csm_properties`` gives."""

    format: str

    def __call__(self, data: Any, indices: Any, indptr: Any, shape: Any) -> Variable:
        data, *where = vectors = [as_tensor(x) for x in (data, indices, indptr, shape)]
        if self.format not in sparse_formats:
            raise ValueError(f"format must be 'csr' or 'csc'; got {self.format!r}.")
        if any(x.ndim != 1 for x in vectors) or not all(map(is_integer, where)):
            got = ", ".join(str(x.type) for x in vectors)
            raise TypeError(f"CSM needs a vector of values, then three integer vectors; got {got}.")
        return S.Assemble(self.format, False)(data, *where[:2], where[2][0], where[2][1])


dense_from_sparse = DenseFromSparse()
csr_from_dense, csc_from_dense = SparseFromDense("csr"), SparseFromDense("csc")
CSR, CSC = CSM("csr"), CSM("csc")


def csm_properties(csm: Any) -> list[Variable]:
    """The values, indices, index pointers and shape, the last three in int32."""
    x = S.compressed(as_sparse(csm))
    return [S.Data()(x), *S.Structure(False)(x), x.shape.astype("int32")]


def csm_data(csm: Any) -> Variable:
    return csm_properties(csm)[0]


def csm_indices(csm: Any) -> Variable:
    return csm_properties(csm)[1]


def csm_indptr(csm: Any) -> Variable:
    return csm_properties(csm)[2]


def csm_shape(csm: Any) -> Variable:
    return csm_properties(csm)[3]


def cast(variable: Any, dtype: Any) -> Variable:
    x, dtype = as_sparse(variable), dtype_name(dtype)
    return x if x.dtype == dtype else S.Convert(x.format, dtype)(x)


def sp_ones_like(x: Any) -> Variable:
    """Ones where ``x`` stores a value."""
    return S.with_data(as_sparse(x), full_like(csm_data(x), 1))


def sp_zeros_like(x: Any) -> Variable:
    x, nowhere = as_sparse(x), zeros([0], "int64")
    return S.Assemble(x.format, True)(zeros([0], x.dtype), nowhere, nowhere, *S.lengths(x))


def remove0(x: Any) -> Variable:
    return S.Tidy("eliminate_zeros")(as_sparse(x))


def ensure_sorted_indices(x: Any) -> Variable:
    return S.Tidy("sort_indices")(as_sparse(x))


def clean(x: Any) -> Variable:
    return ensure_sorted_indices(remove0(x))


# Moving elements.


def transpose(x: Any) -> Variable:
    return S.Transpose()(as_sparse(x))


def _stack(axis: int, blocks: Sequence[Any], format: str | None, dtype: Any) -> Variable:
    parts = [as_sparse(block) for block in blocks]
    if not parts:
        raise ValueError("Cannot stack an empty list of sparse matrices.")
    return S.Stack(axis, format or "csc", dtype_name(dtype or upcast(*(x.dtype for x in parts))))(*parts)


def hstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Variable:
    """The blocks side by side, in "csc" by default."""
    return _stack(1, blocks, format, dtype)


def vstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Variable:
    """The blocks one above the other, in "csc" by default."""
    return _stack(0, blocks, format, dtype)


def diag(x: Any) -> Variable:
    """The diagonal of a square matrix, as a dense vector."""
    m, n = S.lengths(x := as_sparse(x))
    index = Check("ValueError", f"diag needs a square matrix, and '{x}' is not square.")(iota(m), E.eq(m, n))
    return S.elements(x, index, index)


def square_diagonal(x: Any) -> Variable:
    """The "csc" matrix with this vector on its diagonal."""
    x = _vector(x, "square_diagonal")
    n = as_size(dims(x)[0])
    return S.Assemble("csc", True)(x, iota(n), iota(n), n, n)


def construct_sparse_from_list(x: Any, values: Any, ilist: Any) -> Variable:
    """A "csc" matrix of the dense ``x``'s shape, with the rows of ``values`` added at the rows ``ilist``."""
    values, (m, n) = as_tensor(values), map(as_size, dims(as_tensor(x)))
    rows, columns = (broadcast(i, dims(values)).flatten() for i in (_vector(ilist, "ilist")[:, None], iota(n)[None]))
    return S.Assemble("csc", True)(values.flatten(), rows, columns, m, n)


def _getitem(x: Variable, key: Any) -> Variable:
    """Two integers, or two vectors of them, give dense elements. Otherwise the result keeps both axes."""
    key = key if isinstance(key, tuple) else (key,)
    entries = [entry if isinstance(entry, slice) else as_tensor(entry) for entry in key]
    arrays = [entry for entry in entries if not isinstance(entry, slice)]
    if len(key) > 2 or not all(is_integer(entry) and entry.ndim < 2 for entry in arrays):
        raise IndexError(f"The sparse matrix {x} takes one or two slices, integers or integer vectors; got {key}.")
    vectors = {entry: entry if entry.ndim else Pack()(entry) for entry in arrays}
    if len(arrays) == 2:
        picked = S.elements(x, *(vectors[entry] for entry in arrays))
        return picked if any(entry.ndim for entry in arrays) else picked[0]
    result = S.compressed(x)
    for axis, (entry, n) in enumerate(zip(entries, S.lengths(x), strict=False)):
        if not isinstance(entry, slice):
            result = S.Take(axis)(result, vectors[entry])
        elif entry != slice(None):
            result = S.Take(axis)(result, iota(n)[entry])
    return result


# Arithmetic.


def _operands(function: str, x: Any, y: Any) -> tuple[Variable, Variable]:
    x, y = as_sparse_or_tensor_variable(x), as_sparse_or_tensor_variable(y)
    if is_tensor(x) and is_tensor(y):
        raise TypeError(f"sparse.{function} needs a sparse operand; {x} and {y} are dense. Use tensor.{function}.")
    if max(x.ndim, y.ndim) > 2:
        raise TypeError(f"sparse.{function} takes no operand of more than two axes; got {x.type} and {y.type}.")
    return x, y


def _vector(x: Any, function: str) -> Variable:
    x = as_tensor(x)
    if x.ndim != 1:
        raise TypeError(f"{function} needs a dense vector; got {x}, with {x.ndim} axes.")
    return x


def _at_stored(y: Variable, x: Variable) -> Variable:
    """The dense ``y``, broadcast against ``x``, where that stores values."""
    return S.sampled(broadcast(y, S.lengths(x)), x) if y.ndim else y


def add(x: Any, y: Any) -> Variable:
    """Sparse if both are, else dense."""
    x, y = _operands("add", x, y)
    if is_tensor(x) or is_tensor(y):
        return S.densified(x, structured=True) + S.densified(y, structured=True)
    return S.Pairwise("add")(x, y)


def add_s_s_data(x: Any, y: Any) -> Variable:
    """The sum of two matrices that store the same places."""
    return S.with_data(as_sparse(x), csm_data(x) + csm_data(y))


def neg(x: Any) -> Variable:
    return mul(x, dense_constant(-1).astype(as_sparse(x).dtype))


def sub(x: Any, y: Any) -> Variable:
    return add(x, -as_sparse_or_tensor_variable(y))


def mul(x: Any, y: Any) -> Variable:
    """Element by element. The result is sparse."""
    x, y = sorted(_operands("mul", x, y), key=is_tensor)
    return S.with_data(x, csm_data(x) * _at_stored(y, x)) if is_tensor(y) else S.Pairwise("mul")(x, y)


def col_scale(x: Any, s: Any) -> Variable:
    return mul(as_sparse(x), _vector(s, "col_scale"))


def row_scale(x: Any, s: Any) -> Variable:
    return mul(as_sparse(x), dimshuffle(_vector(s, "row_scale"), (0, "x")))


mul_s_v = col_scale


def structured_add_s_v(x: Any, y: Any) -> Variable:
    """``y[j]`` added to the stored values of each column ``j``."""
    return structured_add(x, _at_stored(_vector(y, "structured_add_s_v"), as_sparse(x)))


def _comparison(kind: str) -> Callable[[Any, Any], Variable]:
    def compare(x: Any, y: Any) -> Variable:
        """In uint8: sparse if both are, else dense."""
        x, y = _operands(kind, x, y)
        if is_tensor(x) or is_tensor(y):
            return getattr(E, kind)(S.densified(x), S.densified(y)).astype("uint8")
        return S.Pairwise("ne" if kind == "neq" else kind)(x, y)

    return compare


eq, neq, lt, le, gt, ge = map(_comparison, ("eq", "neq", "lt", "le", "gt", "ge"))


def _on_stored(function: Callable[..., Variable]) -> Callable[..., Variable]:
    def apply(x: Any, *others: Any) -> Variable:
        """The function of the stored values; the others stay zero."""
        return S.with_data(as_sparse(x), function(csm_data(x), *others))

    return apply


structured_add, structured_pow, structured_sigmoid = map(_on_stored, (E.add, E.pow, E.sigmoid))
structured_exp, structured_log = map(_on_stored, (E.exp, E.log))
structured_maximum, structured_minimum = map(_on_stored, (E.maximum, E.minimum))
sin, sinh, tan, tanh, log1p, expm1 = map(_on_stored, (E.sin, E.sinh, E.tan, E.tanh, E.log1p, E.expm1))
arcsin, arcsinh, arctan, arctanh = map(_on_stored, (E.arcsin, E.arcsinh, E.arctan, E.arctanh))
ceil, floor, rint, trunc, sgn = map(_on_stored, (E.ceil, E.floor, E.rint, E.trunc, E.sgn))
sqr, sqrt, conj = map(_on_stored, (E.sqr, E.sqrt, E.conj))
deg2rad, rad2deg = map(_on_stored, (tensor.deg2rad, tensor.rad2deg))


# Products and sums.


def _product(function: str, op: S.Product, x: Any, y: Any) -> Variable:
    x, y = _operands(function, x, y)
    if 0 in (x.ndim, y.ndim):
        raise TypeError(f"sparse.{function} takes vectors and matrices; got {x.type} and {y.type}. Use * to scale.")
    result = op(x if x.ndim == 2 else dimshuffle(x, ("x", 0)), y if y.ndim == 2 else dimshuffle(y, (0, "x")))
    return dimshuffle(result, [0] * (x.ndim - 1) + [1] * (y.ndim - 1)) if is_tensor(result) else result


def dot(x: Any, y: Any) -> Variable:
    """A dense product. The gradient by a sparse operand is dense."""
    return _product("dot", S.Product(), x, y)


def structured_dot(x: Any, y: Any) -> Variable:
    """Dense unless both are sparse. The gradient by a sparse operand has only the elements that it stores."""
    x, y = _operands("structured_dot", x, y)
    return _product("structured_dot", S.Product(None if is_tensor(x) or is_tensor(y) else x.format, True), x, y)


def true_dot(x: Any, y: Any, grad_preserves_dense: bool = True) -> Variable:
    """A sparse product. The gradient by a dense operand is dense, and no other is possible here."""
    if not grad_preserves_dense:
        raise NotImplementedError("A dense variable's gradient is dense. Use csr_from_dense on the operand instead.")
    x, y = _operands("true_dot", x, y)
    return _product("true_dot", S.Product((y if is_tensor(x) else x).format), x, y)


def sampling_dot(x: Any, y: Any, p: Any) -> Variable:
    """``p * dot(x, y.T)``, computed only where the sparse ``p`` stores values."""
    x, y, p = as_tensor(x), as_tensor(y), as_sparse(p)
    if (x.ndim, y.ndim) != (2, 2):
        raise TypeError(f"sampling_dot needs two dense matrices; got {x.type} and {y.type}.")
    fits = [E.eq(a, b) for a, b in zip((*S.lengths(p), dims(x)[1]), (dims(x)[0], *dims(y)), strict=True)]
    x = Check("ValueError", f"dot({x}, {y}.T) must exist and have the shape of {p}.")(x, *fits)
    return S.with_data(p, csm_data(p) * S.ProductElements()(x, y.T, *S.positions(p)))


def sp_sum(x: Any, axis: int | None = None, sparse_grad: bool = False) -> Variable:
    """A dense sum. The gradient is a sparse matrix, which with ``sparse_grad`` has only the stored elements."""
    x = as_sparse(x)
    if axis not in (None, 0, 1):
        raise ValueError(f"The axis of the sparse matrix {x} must be None, 0 or 1; got {axis!r}.")
    rows = x.T if axis == 0 else x
    ones = broadcast(dense_constant(1, x.dtype), S.lengths(rows)[1:])
    sums = structured_dot(rows, ones) if sparse_grad else dot(S.Convert(rows.format, x.dtype)(rows), ones)
    return sums.sum(dtype=x.dtype) if axis is None else sums


def _reflected(function: Callable[[Any, Any], Variable]) -> Callable[[Any, Any], Variable]:
    return lambda self, other: function(other, self)


for _name, _function in {"add": add, "sub": sub, "mul": mul, "dot": structured_dot, "matmul": structured_dot}.items():
    setattr(SparseOperators, f"__{_name}__", _function)
    setattr(SparseOperators, f"__r{_name}__", _reflected(_function))
for _name, _method in {
    "__neg__": neg,
    "__lt__": lt,
    "__le__": le,
    "__gt__": gt,
    "__ge__": ge,
    "__getitem__": _getitem,
    "__iter__": None,
    "T": property(transpose),
    "shape": property(lambda self: Pack()(*S.lengths(self))),
    "size": property(lambda self: csm_data(self).size),
    "astype": cast,
    "dot": structured_dot,
    "sum": sp_sum,
    "toarray": lambda self: dense_from_sparse(self),
    "zeros_like": sp_zeros_like,
}.items():
    setattr(SparseOperators, _name, _method)
