"""Factorisations and solves, by the LAPACK that SciPy carries. A failure gives NaN, which the plan's checks notice."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from math import prod
from typing import NamedTuple

import numpy as np

from tensorfuse.backend.llvm.arrays import Array, Buffer, require
from tensorfuse.backend.llvm.ir import SIZES, KernelCode
from tensorfuse.backend.llvm.steps import Call, Steps, apply, constant, empty, number, positions


class FortranKernel(NamedTuple):
    """Calls a routine for each matrix of a stack. Every argument of Fortran's is a pointer."""

    arity: int

    def code(self) -> str:
        code = KernelCode()
        routine, places = code.argument("ptr"), [(code.buffer(), code.argument()) for _ in range(self.arity)]
        with code.loop(code.start, code.stop) as matrix:
            pointers = [str(start.at(matrix.index * stride, "int8")) for start, stride in places]
            code.line(f"call void {routine.name}({', '.join(pointers)})")
        return code.text()


@cache
def _routine(library: str, name: str) -> int:
    capsule = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule)))


def _call(steps: Steps, library: str, name: str, a: Array, operands: Sequence[Array | bytes | int | float]) -> None:
    """The arrays are stacks like ``a``, and any may be overwritten."""
    count, buffers = prod(a.shape[:-2]), set[Buffer]()
    arguments: list[int | Buffer] = [_routine(library, ("s" if a.dtype == "float32" else "d") + name)]
    for x in operands:
        if isinstance(x, Array):
            buffers.add(buffer := steps.buffer(x))
            arguments += [buffer, x.size // count * SIZES[x.dtype]]
        else:
            data = (
                np.frombuffer(x, "uint8") if isinstance(x, bytes) else np.array(x, "i4" if type(x) is int else a.dtype)
            )
            arguments += [steps.buffer(constant(data)), 0]
    steps.items.append(
        Call(FortranKernel(len(operands)), arguments, count, a.size * a.shape[-1], False, buffers, buffers)
    )


def _unless_failed(status: Array, x: Array) -> Array:
    return apply("switch", x.dtype, apply("neq", "bool", status, number(0, "int32")), number(np.nan, x.dtype), x)


def _swapped(x: Array) -> Array:
    """Fortran reads our matrices as their transposes."""
    rank = len(x.shape)
    return x.transposed([*range(rank - 2), rank - 1, rank - 2])


def cholesky(steps: Steps, a: Array) -> Array:
    n, rank = a.shape[-1], len(a.shape)
    require(a.shape[-2] == n)
    if not a.size:
        return a
    factor, status = steps.stored(a), empty((*a.shape[:-2], 1, 1), "int32")
    _call(steps, "lapack", "potrf", a, [b"U", n, factor, n, status])
    lower = apply("ge", "bool", positions(a.shape, rank - 2), positions(a.shape, rank - 1))
    return _unless_failed(status, apply("switch", a.dtype, lower, factor, number(0, a.dtype)))


def solve(steps: Steps, a: Array, b: Array, lower: bool | None = None) -> Array:
    """``lower`` says which triangle of ``a`` to read, if only one."""
    n, columns = b.shape[-2:]
    require(a.shape == (*b.shape[:-1], n))
    if not b.size:
        return b
    if lower is not None:
        x, triangle = steps.stored(b), b"U" if lower else b"L"
        _call(steps, "blas", "trsm", a, [b"R", triangle, b"N", b"N", columns, n, 1.0, a, n, x, columns])
        return x
    x, pivots, status = steps.stored(_swapped(b)), empty(b.shape[:-1], "int32"), empty((*a.shape[:-2], 1, 1), "int32")
    _call(steps, "lapack", "gesv", a, [n, columns, steps.stored(_swapped(a)), n, pivots, x, n, status])
    return _unless_failed(status, _swapped(x))
