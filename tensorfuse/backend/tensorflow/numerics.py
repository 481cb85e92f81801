"""Linear algebra and Fourier transforms."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tensorfuse.backend.tensorflow.elementwise import where
from tensorfuse.backend.tensorflow.tracer import Lowering, TensorFlowTracer, cast
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Apply


def _slogdet(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> list[Any]:
    sign, magnitude = tf.linalg.slogdet(x)
    return [sign, tf.math.real(magnitude)]


def _eigh(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> list[Any]:
    values, vectors = tf.linalg.eigh(x)
    return [tf.math.real(values), vectors]


def _svd(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> list[Any]:
    s, u, v = tf.linalg.svd(x)
    return [u, s, tf.linalg.adjoint(v)]


def _expm(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    finite = tf.reduce_all(tf.math.is_finite(tf.abs(x)), [-2, -1], keepdims=True)
    return where(finite, tf.linalg.expm(where(finite, x, 0)), float("nan"))


def _along_middle_axes(transform: Any, z: tf.Tensor) -> Any:
    """A complex transform of each axis but the first and the last."""
    last = z.shape.rank - 1
    for axis in range(1, last):
        swap = [*range(axis), last, *range(axis + 1, last), axis]
        z = tf.transpose(transform(tf.transpose(z, swap)), swap)
    return z


def _rfft(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    z = _along_middle_axes(tf.signal.fft, tf.signal.rfft(x))
    return tf.stack([tf.math.real(z), tf.math.imag(z)], -1)


def _irfft(t: TensorFlowTracer, node: Apply, x: tf.Tensor, n: Any) -> Any:
    z = _along_middle_axes(tf.signal.ifft, tf.complex(*tf.unstack(x, 2, -1)))
    return tf.signal.irfft(z, [cast(n, "int32")])


def supports(node: Apply, xla: bool) -> bool:
    if xla:  # its other factorisations are slower and less exact than the plain graph's, and differ in signs
        return node.op.name in ("cholesky", "cholesky_or_nan", "solve_triangular")
    return node.op.name != "qr" or node.inputs[0].dtype not in COMPLEX_DTYPES


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("cholesky", "cholesky_or_nan"), lambda t, node, x: tf.linalg.cholesky(x)),
    "solve": lambda t, node, a, b: tf.linalg.solve(a, b),
    "solve_triangular": lambda t, node, a, b: tf.linalg.triangular_solve(a, b, node.op.lower),
    "det": lambda t, node, x: tf.linalg.det(x),
    "slogdet": _slogdet,
    "eigh": _eigh,
    "svd": _svd,
    "qr": lambda t, node, x: list(tf.linalg.qr(x, node.op.complete)),
    "expm": _expm,
    "fft": lambda t, node, x: (tf.signal.ifft if node.op.inverse else tf.signal.fft)(x),
    "rfft": _rfft,
    "irfft": _irfft,
}
