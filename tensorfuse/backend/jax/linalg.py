"""Factorisations, solvers and Fourier transforms. A bad matrix gives NaN or infinity, which the plan's guards see."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import expm

from tensorfuse.backend.tracing import static
from tensorfuse.graph.variable import Apply


def _cholesky(t: Any, node: Apply, x: Any) -> Any:
    return lax.linalg.cholesky(x, symmetrize_input=False)


def _eigh(t: Any, node: Apply, x: Any) -> list[Any]:
    vectors, values = lax.linalg.eigh(x, symmetrize_input=False)
    return [values, vectors]


def _rfft(t: Any, node: Apply, x: Any) -> Any:
    z = jnp.fft.rfft(x)
    for axis in range(1, x.ndim - 1):  # XLA transforms at most three axes at once
        z = jnp.fft.fft(z, axis=axis)
    return jnp.stack([z.real, z.imag], -1)


def _irfft(t: Any, node: Apply, x: Any, n: Any) -> Any:
    z = lax.complex(x[..., 0], x[..., 1])
    for axis in range(1, z.ndim - 1):
        z = jnp.fft.ifft(z, axis=axis)
    return jnp.fft.irfft(z, static(node.inputs[1]))


LOWERINGS: dict[str, Callable[..., Any]] = {
    "cholesky": _cholesky,
    "cholesky_or_nan": _cholesky,
    "solve": lambda t, node, a, b: jnp.linalg.solve(a, b),
    "solve_triangular": lambda t, node, a, b: lax.linalg.triangular_solve(a, b, left_side=True, lower=node.op.lower),
    "det": lambda t, node, x: jnp.linalg.det(x),
    "slogdet": lambda t, node, x: list(jnp.linalg.slogdet(x)),
    "eigh": _eigh,
    "svd": lambda t, node, x: list(lax.linalg.svd(x, full_matrices=False)),
    "qr": lambda t, node, x: list(lax.linalg.qr(x, full_matrices=node.op.complete)),
    "expm": lambda t, node, x: expm(x, max_squarings=64),
    "fft": lambda t, node, x: (jnp.fft.ifft if node.op.inverse else jnp.fft.fft)(x),
    "rfft": _rfft,
    "irfft": _irfft,
}
