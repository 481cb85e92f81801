"""``tensor.inplace``. Each result has its first operand's type, as in Theano, and no operand is overwritten."""

from __future__ import annotations

from collections.abc import Callable

from tensorfuse import tensor
from tensorfuse.graph.variable import Variable

_NAMES = """
    abs_ add and_ arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil chi2sf conj cos cosh deg2rad eq erf erfc
    erfcx exp exp2 expm1 fill floor gamma gammaln ge gt i0 i1 int_div inv invert iv j0 j1 jv le log log10 log1p log2 lt
    maximum minimum mod mul neg neq or_ pow psi rad2deg round_half_away_from_zero round_half_to_even second sgn sin sinh
    sqr sqrt sub tan tanh transpose tri_gamma true_div trunc xor
"""
__all__ = [f"{name}_inplace" for name in _NAMES.split()]


def _typed_as_first(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda x, *others: function(x, *others).astype(tensor.as_tensor_variable(x).dtype)


globals().update({f"{name}_inplace": _typed_as_first(getattr(tensor, name)) for name in _NAMES.split()})
