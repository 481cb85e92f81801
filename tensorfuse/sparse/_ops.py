"""The sparse primitives. No engine holds their operands, so they run on the host, through SciPy.

A sparse variable's cotangent may be dense, as that of ``dot`` is.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim, dims
from tensorfuse.ops.constants import tensor_type, upcast
from tensorfuse.ops.primitive import Primitive, is_tensor
from tensorfuse.ops.shape import full_like, iota
from tensorfuse.sparse.type import SparseType, _is_sparse, _matrix_class

_SCRATCH = 2**20  # elements


class _OnHost(Primitive):
    """A sparse result takes its type's format and dtype here. ``compute`` shares no memory with an operand."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        with np.errstate(all="ignore"):
            results = self.compute(*inputs)
        results = results if isinstance(results, list) else [results]
        for cell, output, value in zip(output_storage, node.outputs, results, strict=True):
            if is_tensor(output):
                cell[0] = np.asarray(value.toarray() if _is_sparse(value) else value, output.dtype)
            else:
                cell[0] = _matrix_class(output.format)(value).astype(output.dtype, copy=False)


def _matrix_type(format: str | None, dtype: str) -> Any:
    return SparseType(format, dtype) if format else tensor_type(dtype, (False, False))


def _vector_type(dtype: str) -> Any:
    return tensor_type(dtype, (False,))


@dataclass(frozen=True)
class Convert(_OnHost):
    """To another dtype and format, None being dense. A ``structured`` gradient has only the stored elements."""

    name = "sparse_convert"
    format: str | None
    dtype: str
    structured: bool = False

    def types(self, x: Variable) -> Any:
        return _matrix_type(self.format, self.dtype)

    def compute(self, x: Any) -> Any:
        return x.copy() if self.format and _is_sparse(x) else x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        (x,) = node.inputs
        if is_tensor(x):
            return [densified(g, structured=True)]
        return [with_data(x, sampled(g, x)) if self.structured else in_format(g, x.format)]


@dataclass(frozen=True)
class Transpose(_OnHost):
    name = "sparse_transpose"

    def types(self, x: Variable) -> Any:
        return SparseType({"csr": "csc", "csc": "csr"}.get(x.format, x.format), x.dtype)

    def compute(self, x: Any) -> Any:
        return x.transpose(copy=True)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g.T]


@dataclass(frozen=True)
class Tidy(_OnHost):
    """The same matrix, with its indices sorted or its stored zeros dropped."""

    name = "sparse_tidy"
    method: str

    def types(self, x: Variable) -> Any:
        return x.type

    def compute(self, x: Any) -> Any:
        x = x.copy()
        getattr(x, self.method)()
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g]


@dataclass(frozen=True)
class Data(_OnHost):
    """The stored values, in the order stored."""

    name = "sparse_data"

    def types(self, x: Variable) -> Any:
        return _vector_type(x.dtype)

    def compute(self, x: Any) -> Any:
        return x.data[: x.nnz].copy()

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [with_data(node.inputs[0], g)]


@dataclass(frozen=True)
class Structure(_OnHost):
    """``indices`` and ``indptr``; or, if ``expanded``, the row and the column of each stored value."""

    name = "sparse_structure"
    expanded: bool

    def types(self, x: Variable) -> Any:
        return [_vector_type("int64" if self.expanded else "int32")] * 2

    def compute(self, x: Any) -> Any:
        minor = x.indices[: x.nnz].copy()
        if not self.expanded:
            return [minor, x.indptr.copy()]
        major = np.repeat(np.arange(len(x.indptr) - 1), np.diff(x.indptr))
        return [major, minor] if x.format == "csr" else [minor, major]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return ()


@dataclass(frozen=True)
class Assemble(_OnHost):
    """Operands: values, the two vectors that ``Structure(expanded)`` gives, and the numbers of rows and columns."""

    name = "sparse_assemble"
    format: str
    expanded: bool

    def types(self, data: Variable, *where: Variable) -> Any:
        return SparseType(self.format, data.dtype)

    def compute(self, data: Any, first: Any, second: Any, m: Any, n: Any) -> Any:
        shape = int(m), int(n)
        if self.expanded:
            where = tuple(np.where(i < 0, i + size, i) for i, size in zip((first, second), shape, strict=True))
            return _matrix_class("coo")((data, where), shape)
        result = _matrix_class(self.format)((data, first, second), shape, copy=True)
        result.check_format()  # SciPy's kernels trust the indices
        return result

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [elements(g, *node.inputs[1:3]) if self.expanded else sampled(g, node.out)]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Elements(_OnHost):
    """``x[rows, columns]`` as a dense vector."""

    name = "sparse_elements"

    def types(self, x: Variable, rows: Variable, columns: Variable) -> Any:
        return _vector_type(x.dtype)

    def compute(self, x: Any, rows: Any, columns: Any) -> Any:
        return np.asarray(x[np.array(rows), np.array(columns)]).ravel() if len(rows) or len(columns) else rows

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, rows, columns = node.inputs
        return [Assemble(x.format, True)(g, rows, columns, *lengths(x))]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Take(_OnHost):
    """The rows, or the columns, at a vector of positions."""

    name = "sparse_take"
    axis: int

    def types(self, x: Variable, index: Variable) -> Any:
        return x.type

    def compute(self, x: Any, index: Any) -> Any:
        return x[:, np.array(index)] if self.axis else x[np.array(index)]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, index = node.inputs
        k, g = dims(index)[0], in_format(g, x.format)
        spread = Assemble("csr", True)(full_like(index, 1, g.dtype), index, iota(k), lengths(x)[self.axis], k)
        return [Product(x.format)(g, spread.T) if self.axis else Product(x.format)(spread, g)]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Stack(_OnHost):
    name = "sparse_stack"
    axis: int
    format: str
    dtype: str

    def types(self, *blocks: Variable) -> Any:
        return SparseType(self.format, self.dtype)

    def compute(self, *blocks: Any) -> Any:
        join = getattr(import_module("scipy.sparse"), "hstack" if self.axis else "vstack")
        return join(blocks, self.format, self.dtype) if len(blocks) > 1 else blocks[0].copy()

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        g, pieces = compressed(in_format(g, self.format)), []
        start: Variable | int = 0
        for block in node.inputs:
            n = lengths(block)[self.axis]
            pieces.append(in_format(Take(self.axis)(g, iota(n) + start), block.format))
            start = start + n
        return pieces


@dataclass(frozen=True)
class Pairwise(_OnHost):
    """``add``, ``mul`` or a comparison of two sparse matrices of one shape, in the first's format."""

    name = "sparse_pairwise"
    kind: str

    def types(self, x: Variable, y: Variable) -> Any:
        return SparseType(x.format, upcast(x.dtype, y.dtype) if self.kind in ("add", "mul") else "uint8")

    def compute(self, x: Any, y: Any) -> Any:
        if x.shape != y.shape:
            raise ValueError(f"Sparse matrices do not broadcast; got shapes {x.shape} and {y.shape}.")
        if self.kind in ("eq", "le", "ge"):  # true where both are zero, so dense in effect
            return getattr(operator, self.kind)(x.toarray(), y.toarray())
        return x.multiply(y) if self.kind == "mul" else getattr(operator, self.kind)(x, y)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, y = node.inputs
        if self.kind == "add":
            return [g if is_tensor(g) else in_format(g, z.format) for z in (x, y)]
        return [in_format(y * g, x.format), in_format(x * g, y.format)]


@dataclass(frozen=True)
class Product(_OnHost):
    """The matrix product, with at least one sparse operand, in ``format``; None is dense.

    A sparse operand's gradient is dense, unless it is ``structured`` and so has only the stored elements.
    """

    name = "sparse_dot"
    format: str | None = None
    structured: bool = False

    def types(self, x: Variable, y: Variable) -> Any:
        dtype = upcast(x.dtype, y.dtype)
        pattern = (x.type.broadcastable[0], y.type.broadcastable[1])
        return SparseType(self.format, dtype) if self.format else tensor_type(dtype, pattern)

    def compute(self, x: Any, y: Any) -> Any:
        if x.shape[1] != y.shape[0]:
            raise ValueError(f"Shape mismatch in a sparse product: got shapes {x.shape} and {y.shape}.")
        return x @ y

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, y = node.inputs
        return [self._by(x, g, y.T), self._by(y, x.T, g)]

    def _by(self, operand: Variable, left: Variable, right: Variable) -> Variable:
        if self.structured and not is_tensor(operand):
            return with_data(operand, ProductElements()(left, right, *positions(operand)))
        if self.format and not is_tensor(operand):
            return Product(operand.format)(in_format(left, "csr"), in_format(right, "csr"))
        return dense_product(left, right)


@dataclass(frozen=True)
class ProductElements(_OnHost):
    """``dot(x, y)[rows, columns]``, without the rest of the product. Either matrix may be sparse."""

    name = "sparse_dot_elements"

    def types(self, x: Variable, y: Variable, rows: Variable, columns: Variable) -> Any:
        return _vector_type(upcast(x.dtype, y.dtype))

    def compute(self, x: Any, y: Any, rows: Any, columns: Any) -> Any:
        x, y = (z.tocsr() if _is_sparse(z) else np.ascontiguousarray(z) for z in (x, y.T))
        result, step = np.empty(len(rows), np.result_type(x.dtype, y.dtype)), _SCRATCH // max(x.shape[1], 1) + 1
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            a, b = sorted((x[rows[part]], y[columns[part]]), key=_is_sparse)
            result[part] = np.ravel(b.multiply(a).sum(1)) if _is_sparse(b) else np.einsum("ij,ij->i", a, b)
        return result

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, y, rows, columns = node.inputs
        spread = Assemble("csr", True)(g, rows, columns, lengths(x)[0], lengths(y)[1])
        return [Product()(spread, y.T), Product()(x.T, spread)]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0, 1)


def lengths(x: Variable) -> tuple[Variable, Variable]:
    return Dim(0)(x), Dim(1)(x)


def in_format(x: Variable, format: str) -> Variable:
    return x if not is_tensor(x) and x.format == format else Convert(format, x.dtype)(x)


def compressed(x: Variable) -> Variable:
    """With single elements, not blocks."""
    return in_format(x, "csr") if x.format == "bsr" else x


def densified(x: Variable, structured: bool = False) -> Variable:
    return x if is_tensor(x) else Convert(None, x.dtype, structured)(x)


def positions(x: Variable) -> list[Variable]:
    return Structure(True)(compressed(x))


def with_data(x: Variable, data: Variable) -> Variable:
    """A matrix that stores ``data`` where ``x`` stores its values."""
    plain = compressed(x)
    return in_format(Assemble(plain.format, False)(data, *Structure(False)(plain), *lengths(x)), x.format)


def elements(x: Variable, rows: Variable, columns: Variable) -> Variable:
    return x[rows, columns] if is_tensor(x) else Elements()(compressed(x), rows, columns)


def sampled(x: Variable, model: Variable) -> Variable:
    """The elements of ``x`` where ``model`` stores values."""
    return elements(x, *positions(model))


def dense_product(x: Variable, y: Variable) -> Variable:
    return x @ y if is_tensor(x) and is_tensor(y) else Product()(x, y)
