"""What ``help`` says of the elementwise primitives and of the tensor types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from tensorfuse.graph.types import TensorType
from tensorfuse.ops.elemwise import Elemwise

T = TypeVar("T")
_TRIGONOMETRY = {"sin": "sine", "cos": "cosine", "tan": "tangent"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "neq": "!="}
_MEANINGS = {
    **{kind: f"The {word} of an angle in radians" for kind, word in _TRIGONOMETRY.items()},
    **{f"arc{kind}": f"The inverse {word}, in radians" for kind, word in _TRIGONOMETRY.items()},
    **{f"{kind}h": f"The hyperbolic {word}" for kind, word in _TRIGONOMETRY.items()},
    **{f"arc{kind}h": f"The inverse hyperbolic {word}" for kind, word in _TRIGONOMETRY.items()},
    **{kind: f"Whether ``a {sign} b``" for kind, sign in _COMPARISONS.items()},
    **{kind: f"The bitwise ``{kind}`` of integers or booleans" for kind in ("and", "or", "xor")},
    "add": "The sum of any number of operands",
    "sub": "``a - b``",
    "mul": "The product of any number of operands",
    "true_div": "``a / b``; of integers, in floatX",
    "int_div": "The floor of ``a / b``",
    "mod": "The remainder of ``a / b``, with the sign of ``b``",
    "pow": "``a ** b``",
    "neg": "``-x``",
    "abs": "The absolute value",
    "sgn": "The sign: -1, 0 or 1",
    "sqr": "``x * x``",
    "inv": "``1 / x``",
    "sqrt": "The square root",
    "maximum": "The greater of two operands; NaN if either is",
    "minimum": "The lesser of two operands; NaN if either is",
    "isnan": "Whether a float is NaN",
    "isinf": "Whether a float is infinite",
    "invert": "The bits of an integer or a boolean, inverted",
    "switch": "``switch(condition, a, b)`` is ``a`` where the condition holds and else ``b``; both are computed",
    "floor": "The nearest whole number at or below",
    "ceil": "The nearest whole number at or above",
    "trunc": "The nearest whole number towards zero",
    "rint": "The nearest whole number, with halves going to the even one",
    "exp": "``e ** x``",
    "exp2": "``2 ** x``",
    "expm1": "``exp(x) - 1``, accurate near zero",
    "log": "The natural logarithm",
    "log2": "The logarithm to base 2",
    "log10": "The logarithm to base 10",
    "log1p": "``log(1 + x)``, accurate near zero",
    "arctan2": "``arctan2(y, x)`` is the angle of the point (x, y), from -pi to pi",
    "sigmoid": "``1 / (1 + exp(-x))``",
    "softplus": "``log(1 + exp(x))``, without overflow",
    "real": "The real part",
    "imag": "The imaginary part",
    "conj": "The complex conjugate",
    "complex": "The complex number of a real and an imaginary part",
    "erf": "The error function",
    "erfc": "``1 - erf(x)``, accurate for large ``x``",
    "erfcx": "``exp(x**2) * erfc(x)``, without overflow",
    "erfinv": "The inverse of ``erf``",
    "erfcinv": "The inverse of ``erfc``",
    "gamma": "The gamma function",
    "gammaln": "The logarithm of the gamma function's absolute value",
    "psi": "The derivative of ``gammaln``",
    "tri_gamma": "The derivative of ``psi``",
    "polygamma": "``polygamma(n, x)`` is the n-th derivative of ``psi``",
    "gammainc": "``gammainc(k, x)`` is the regularised lower incomplete gamma function",
    "gammaincc": "``1 - gammainc(k, x)``, accurate where that is small",
    "jv": "``jv(v, x)`` is the Bessel function of the first kind, of order ``v``",
    "iv": "``iv(v, x)`` is the modified Bessel function of the first kind, of order ``v``",
}


class _Own(Generic[T]):
    def __init__(self, of_class: str | None, describe: Callable[[T], str | None]) -> None:
        self.of_class, self.describe = of_class, describe

    def __get__(self, instance: T | None, owner: type) -> str | None:
        return instance is not None and self.describe(instance) or self.of_class


def _document_instances(kind: type[T], describe: Callable[[T], str | None]) -> None:
    """Each instance's ``__doc__`` is what ``describe`` says of it, in place of its class's."""
    kind.__doc__ = _Own(kind.__doc__, describe)  # type: ignore[assignment]


def _of_type(kind: TensorType) -> str:
    return f"Call it, with a name or none, for a symbolic input of {kind.dtype} and of shape {kind.shape}."


_document_instances(Elemwise, lambda op: f"{_MEANINGS[op.kind]}. Elementwise." if op.kind in _MEANINGS else None)
_document_instances(TensorType, _of_type)
