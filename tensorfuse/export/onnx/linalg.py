"""Fourier transforms, and elimination as a loop over columns. A bad matrix gives NaN or infinity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorfuse.export.onnx.builder import Value, where
from tensorfuse.graph.variable import Apply


def _line(x: Value, k: Value, axis: int) -> Value:
    """Row or column ``k``, as a matrix."""
    return x.op("Gather", k.op("Unsqueeze", [0]), axis=axis)


def _row_numbers(x: Value) -> Value:
    return x.builder.literal(0).op("Range", x.length(0), 1).op("Unsqueeze", [1])


def _cholesky(t: Any, node: Apply, x: Value) -> Value:
    rows = _row_numbers(x)

    def step(k: Value, go_on: Value, rest: Value) -> list[Value]:
        column = _line(rest, k, 1)
        column = where(rows < k, 0, column / _line(column, k, 0).op("Sqrt"))
        return [go_on, where(rows.op("Transpose").equals(k), column, rest - column * column.op("Transpose"))]

    return t.loop(x.length(0), [x], step)[0].to(x.dtype)


def _substituted(a: Value, b: Value, lower: bool) -> Value:
    rows, n = _row_numbers(a), a.length(0)

    def step(i: Value, go_on: Value, x: Value) -> list[Value]:
        k = i if lower else n - 1 - i
        column = _line(a, k, 1)
        solved = _line(x, k, 0) / _line(column, k, 0)
        return [go_on, where(rows.equals(k), solved, where(rows > k if lower else rows < k, x - column * solved, x))]

    return a.builder.loop(n, [b], step)[0]


def _eliminated(x: Value) -> list[Value]:
    """Gauss's method with partial pivoting: the upper triangle, the determinant's sign and the log of its size."""
    rows = _row_numbers(x)

    def step(k: Value, go_on: Value, m: Value, sign: Value, log: Value) -> list[Value]:
        best = where(rows < k, -1, abs(_line(m, k, 1))).op("ArgMax", dtype="int64").reshape([])
        m = m.op("Gather", where(rows.equals(k), best, where(rows.equals(best), k, rows)).reshape([-1]))
        column = _line(m, k, 1)
        pivot = _line(column, k, 0).reshape([])
        m = where((rows > k) & ~pivot.equals(0), m - column / pivot * _line(m, k, 0), m)
        return [go_on, m, where(best.equals(k), sign, -sign) * pivot.op("Sign"), log + abs(pivot).op("Log")]

    return x.builder.loop(x.length(0), [x, x.like(1), x.like(0)], step)


def _solve(t: Any, node: Apply, a: Value, b: Value) -> Value:
    both, n = _eliminated(a.op("Concat", b, axis=1))[0], a.shape(end=1)
    return _substituted(both, both.op("Slice", n, both.shape(start=1), [1]), lower=False).to(b.dtype)


def _rfft(t: Any, node: Apply, x: Value) -> Value:
    last = node.inputs[0].ndim - 1
    z = x.op("Unsqueeze", [-1]).op("DFT", axis=last, onesided=1)
    for axis in range(1, last):
        z = z.op("DFT", axis=axis)
    return z.to(node.out.dtype)


def _irfft(t: Any, node: Apply, x: Value, n: Value) -> Value:
    """The forward transform of the conjugate: onnxruntime scales its inverse by a float32."""
    z, n, last = x * [1, -1], n.to("int64"), node.out.ndim - 1
    for axis in range(1, last):
        z = z.op("DFT", axis=axis) / z.length(axis).to(z.dtype)
    k = t.literal(0).op("Range", n, 1)
    mirrored = k > n - k  # the upper frequencies are the conjugates of the lower
    z = z.op("Gather", where(mirrored, n - k, k), axis=last)
    z = where(mirrored.op("Unsqueeze", [1]), z * [1, -1], z)
    return (z.op("DFT", axis=last).op("Gather", 0, axis=-1) / n.to(z.dtype)).to(node.out.dtype)


LOWERINGS: dict[str, Callable[..., Any]] = {
    "cholesky": _cholesky,
    "cholesky_or_nan": _cholesky,
    "solve": _solve,
    "solve_triangular": lambda t, node, a, b: _substituted(a, b, node.op.lower).to(b.dtype),
    "slogdet": lambda t, node, x: [y.to(x.dtype) for y in _eliminated(x)[1:]],
    "rfft": _rfft,
    "irfft": _irfft,
}
