"""The rows of the elementwise table for error, gamma and Bessel functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import uniform_value, upcast
from tensorfuse.ops.elemwise import SCALARS, E, Scalar, cast
from tensorfuse.ops.scalars import exactly, like, real
from tensorfuse.ops.ufuncs import Ufunc


def _trigamma(x: Any) -> Any:
    """Reflection below zero, ten steps of the recurrence, then the asymptotic series."""
    y = E.switch(x < 0, 1 - x, x)
    total = sum(E.inv(E.sqr(y + k)) for k in range(10))
    r = E.inv(y + 10)
    series = _polynomial(E.sqr(r), (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6))
    total = total + r + E.sqr(r) * (like(0.5, x) + r * series)
    pi = like(math.pi, x)
    return E.switch(x < 0, E.sqr(pi / E.sin(pi * x)) - total, total)


def _digamma(x: Any) -> Any:
    """In the same way, but in float64, since the terms cancel."""
    z = x.astype("float64")
    y = E.switch(z < 0, 1 - z, z)
    r = E.inv(E.sqr(y + 10))
    series = _polynomial(r, (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)) * r
    total = E.log(y + 10) - E.inv(2 * y + 20) - series - sum(E.inv(y + k) for k in range(1, 10)) - E.inv(y)
    part, pi = z - E.rint(z), like(math.pi, z)
    reflected = E.switch(E.eq(part, 0), like(math.nan, z), total - pi / E.tan(pi * part))
    return E.switch(z < 0, reflected, total).astype(x.dtype)


def _iv(order: Array, x: Array) -> Array:
    """The two commonest orders have functions that are ten times as fast, but overflow a little too soon."""
    if order.ndim or order not in (0, 1):
        return np.asarray(_special("iv")(order, x))
    is_finite = np.isfinite(y := np.asarray(_special("i1" if order else "i0")(x)))
    return y if is_finite.all() else np.where(is_finite, y, _special("iv")(order, x))


def _iv_by_series(order: Variable, x: Variable) -> Variable | None:
    """For a small whole order: the power series, whose terms have one sign, and from 20 on the asymptotic one."""
    if (known := uniform_value(order)) is None or known not in range(-2, 3) or order.ndim:
        return None
    n, z = abs(int(known)), cast(x, "float64")
    is_near, (powers, inverses) = abs(z) < 20, (35, 26) if x.dtype == "float64" else (27, 8)
    near, far = E.switch(is_near, z, 1) / 2, E.switch(is_near, 20, abs(z))
    series = [1 / (math.factorial(k) * math.factorial(k + n)) for k in range(powers)]
    ratios = [((2 * k - 1) ** 2 - 4 * n * n) / (8 * k) for k in range(1, inverses)]
    root = E.exp(far / 2)  # the result is finite a little beyond where exp(far) is
    large = _polynomial(E.inv(far), np.cumprod([1, *ratios])) * root / E.sqrt(far * like(2 * math.pi, z)) * root
    small = E.mul(_polynomial(E.sqr(near), series), *[near] * n)
    return cast(E.switch(is_near, small, large * E.sgn(z) if n % 2 else large), x.dtype)


def _polynomial(x: Variable, coefficients: Iterable[float]) -> Variable:
    """The constant term comes first."""
    return reduce(lambda total, c: total * x + c, [like(c, x) for c in coefficients][::-1])


def _jv(order: Array, x: Array) -> Array:
    """So too here; they lose digits for large arguments."""
    if order.ndim or order not in (0, 1):
        return np.asarray(_special("jv")(order, x))
    y, is_near = np.asarray(_special("j1" if order else "j0")(x)), abs(x) < 100
    return y if is_near.all() else np.where(is_near, y, _special("jv")(order, x))


def _bessel(name: str, sign: int) -> Scalar:
    def derivative(g: Any, z: Any, v: Any, x: Any) -> Any:
        function = getattr(E, name)
        return NotImplemented, g * (function(v - 1, x) + sign * function(v + 1, x)) / 2

    return Scalar(2, real, _iv, derivative, _iv_by_series) if name == "iv" else Scalar(2, real, _jv, derivative)


def _gamma_density(k: Any, x: Any) -> Any:
    return E.exp((k - 1) * E.log(x) - x - E.gammaln(k))


def _erf_slope(x: Any) -> Any:
    return like(2 / math.sqrt(math.pi), x) * E.exp(-E.sqr(x))


def _log_erfc(x: Variable) -> Variable:
    return E.switch(x > like(0.5, x), E.log(E.erfcx(x)) - E.sqr(x), E.log1p(-E.erf(x)))


def _log_erfc_derivative(g: Variable, z: Variable, x: Variable) -> Variable:
    return -g * E.switch(x > 0, like(2 / math.sqrt(math.pi), x) / E.erfcx(x), _erf_slope(x) / E.erfc(x))


def _special(name: str) -> Callable[..., Any]:
    # SciPy takes a fifth of a second to import, and most programs need none of these.
    return lambda *values: getattr(import_module("scipy.special"), name)(*values)


def _erfcx(x: Variable) -> Variable:
    """Far to the right erfc underflows, and the asymptotic series has converged."""
    z = cast(x, "float64")
    far = z > 8
    # Each form is given only values that it suits, so that an engine's own gradient of an export stays finite.
    near, large = E.switch(far, 0, z), E.switch(far, z, 8)
    step, series = like(0.5, z) / E.sqr(large), like(1, z)
    for odd in range(35, 0, -2):
        series = 1 - odd * step * series
    return cast(E.switch(far, series / large * like(math.pi**-0.5, z), E.exp(E.sqr(near)) * E.erfc(near)), x.dtype)


def _gamma(x: Variable) -> Variable:
    z = cast(x, "float64")
    size, floor = E.exp(E.gammaln(z)), E.floor(z)
    signed = E.switch((z < 0) & E.neq(floor, 2 * E.floor(z * like(0.5, z))), -size, size)
    whole = E.switch(z > 0, exactly(size, E.rint(size), z < 18), E.switch(z < 0, like(math.nan, z), E.inv(z)))
    return cast(E.switch(E.eq(z, floor), whole, signed), x.dtype)


def _from_log_erfc(target: Variable) -> Variable:
    """The z >= 0 with log(erfc(z)) == target, in float64: Winitzki's estimate, then two steps of Halley's method."""
    endless = E.eq(target, like(-math.inf, target))
    target, a = E.switch(endless, -1, target), 0.147
    level = target + E.log(2 - E.exp(target))
    middle = like(2 / (math.pi * a), target) + level * like(0.5, target)
    z = E.sqrt(E.maximum(E.sqrt(E.sqr(middle) - level / like(a, target)) - middle, like(1e-30, target)))
    for _ in range(2):
        log = E.log_erfc(z)
        slope = like(2 / math.sqrt(math.pi), z) * E.exp(-(log + E.sqr(z)))
        step = (log - target) / slope
        z = z + step / (1 + step * (slope * like(0.5, z) - z))
    z = E.switch(target > like(-1e-17, z), target * like(-math.sqrt(math.pi) / 2, z), z)
    return E.switch(endless, like(math.inf, z), z)


def _erfinv(x: Variable) -> Variable:
    y = cast(x, "float64")
    size = _from_log_erfc(E.log1p(E.switch(y < 0, y, -y)))
    return cast(E.switch(y < 0, -size, size), x.dtype)


def _ndtri(x: Variable) -> Variable:
    p = cast(x, "float64")
    upper = p > like(0.5, p)
    size = _from_log_erfc(E.log(2 * E.switch(upper, 1 - p, p))) * like(math.sqrt(2), p)
    return cast(E.switch(upper, size, 0 - size), x.dtype)


def _erfcinv(x: Variable) -> Variable:
    y = cast(x, upcast(x.dtype, "float32"))
    return cast(E.ndtri(y * like(0.5, y)) * like(-math.sqrt(0.5), y), x.dtype)


def known_order(node: Apply) -> int | None:
    """0 or 1, the orders of ``iv`` that engines have; else None."""
    order = node.inputs[0]
    known = isinstance(order, Constant) and not order.ndim and abs(order.data) in (0, 1)
    return abs(int(order.data)) if known else None


_ROWS = {
    "log_erfc": Scalar(1, real, None, _log_erfc_derivative, _log_erfc),
    "erf": Scalar(1, real, _special("erf"), lambda g, z, x: g * _erf_slope(x)),
    "erfc": Scalar(1, real, _special("erfc"), lambda g, z, x: -g * _erf_slope(x)),
    "erfcx": Scalar(
        1, real, _special("erfcx"), lambda g, z, x: g * (2 * x * z - like(2 / math.sqrt(math.pi), z)), _erfcx
    ),
    "erfinv": Scalar(1, real, _special("erfinv"), lambda g, z, x: g / _erf_slope(z), _erfinv),
    "erfcinv": Scalar(1, real, _special("erfcinv"), lambda g, z, x: -g / _erf_slope(z), _erfcinv),
    "ndtri": Scalar(
        1, real, _special("ndtri"), lambda g, z, x: g * like(math.sqrt(2 * math.pi), z) * E.exp(E.sqr(z) / 2), _ndtri
    ),
    "gamma": Scalar(1, real, _special("gamma"), lambda g, z, x: g * z * E.psi(x), _gamma),
    "gammaln": Scalar(1, real, _special("gammaln"), lambda g, z, x: g * E.psi(x)),
    "psi": Scalar(1, real, _special("psi"), lambda g, z, x: g * E.tri_gamma(x), _digamma),
    "tri_gamma": Scalar(
        1, real, lambda x: _special("polygamma")(1, x), lambda g, z, x: g * E.polygamma(like(2, z), x), _trigamma
    ),
    "polygamma": Scalar(2, real, _special("polygamma"), lambda g, z, n, x: (NotImplemented, g * E.polygamma(n + 1, x))),
    "gammainc": Scalar(2, real, _special("gammainc"), lambda g, z, k, x: (NotImplemented, g * _gamma_density(k, x))),
    "gammaincc": Scalar(2, real, _special("gammaincc"), lambda g, z, k, x: (NotImplemented, -g * _gamma_density(k, x))),
    "jv": _bessel("jv", -1),
    "iv": _bessel("iv", 1),
}
SCALARS.update(_ROWS)


def _on_host(kind: str, z: Variable) -> Variable:
    result: Variable = Ufunc(kind, True, (z.dtype,))(z)
    return result


SCALARS.update((kind, replace(_ROWS[kind], of_complex=partial(_on_host, kind))) for kind in ("erf", "erfc", "erfcx"))
