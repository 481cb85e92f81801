"""The array API: Theano's ``tensor`` module, and NumPy's spellings beside it."""

# ruff: noqa: F403, F405
from __future__ import annotations

from typing import TYPE_CHECKING

from tensorfuse import config as config
from tensorfuse.tensor import _help, basic, dispatch, extra_ops, operators  # noqa: F401
from tensorfuse.tensor.arrays import *
from tensorfuse.tensor.basic import *
from tensorfuse.tensor.basic import float16_atol, float16_rtol, float32_atol, float32_rtol, float64_atol, float64_rtol  # noqa: F401
from tensorfuse.tensor.composites import *
from tensorfuse.tensor.contraction import *
from tensorfuse.tensor.elementary import *
from tensorfuse.tensor.exponentials import *
from tensorfuse.tensor.extra_ops import *
from tensorfuse.tensor.logic import *
from tensorfuse.tensor.padding import *
from tensorfuse.tensor.sort import *

dispatch.enter(globals())

if TYPE_CHECKING:  # imported on first use, by the table in legacy.dialect.aliases
    from tensorfuse.gradient import Lop, Rop, consider_constant, grad, hessian, jacobian, verify_grad  # noqa: F401
    from tensorfuse.printing import pprint  # noqa: F401
    from tensorfuse.random import host_draws as raw_random  # noqa: F401
    from tensorfuse.random import host_streams as shared_randomstreams  # noqa: F401
    from tensorfuse.tensor import fft, linalg, nlinalg, nnet, opt, signal, slinalg, xlogx  # noqa: F401
    from tensorfuse.tensor.io import load  # noqa: F401

# Only Theano's names, so that a star import hides no more of Python's or NumPy's than it does there.
if not TYPE_CHECKING:  # a type checker reads no computed list, and without one it sees every name
    __all__ = [
        *basic.__all__,
        "config",
        "grad",
        "Rop",
        "Lop",
        "jacobian",
        "hessian",
        "verify_grad",
        "nnet",
        "extra_ops",
    ]
    __all__ += "DiffOp argsort argtopk bartlett bincount cumprod cumsum fill_diagonal fill_diagonal_offset".split()
    __all__ += "ravel_multi_index repeat sort topk topk_and_argtopk unravel_index".split()
