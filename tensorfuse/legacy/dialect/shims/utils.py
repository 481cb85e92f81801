"""Small functions from Theano's top level, ``gof`` and ``compat``."""

from __future__ import annotations

import warnings
from collections import OrderedDict  # noqa: F401
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorfuse import config, sparse, tensor
from tensorfuse.compile import function, shared
from tensorfuse.graph import op
from tensorfuse.graph.hints import Size, TensorLike
from tensorfuse.graph.types import Generic, TensorType
from tensorfuse.graph.variable import Variable
from tensorfuse.random._sampling import counts

PY3 = enable_sparse = True
izip, imap, ifilter = zip, map, filter
generic = Generic()
_STORED = ("data", "indices", "indptr")
_shared = shared


def _asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, config.floatX if str(dtype) == "floatX" else dtype, order)


def dot(l: Any, r: Any) -> Any:  # noqa: E741
    """The product of dense or sparse operands, as their ``dot`` method gives it."""
    dense = all(isinstance(x.type, TensorType) if isinstance(x, Variable) else not hasattr(x, "tocsr") for x in (l, r))
    return tensor.dot(l, r) if dense else sparse.structured_dot(l, r)


def exc_message(error: BaseException) -> object:
    return exc_message(error.args[0]) if isinstance(error.args[0], BaseException) else error.args[0]


def may_share_memory(a: object, b: object, raise_other_type: bool = True) -> bool:
    """Of arrays and of SciPy's compressed matrices."""
    parts = [[x] if isinstance(x, np.ndarray) else [getattr(x, name, None) for name in _STORED] for x in (a, b)]
    if all(isinstance(part, np.ndarray) for group in parts for part in group):
        return any(np.may_share_memory(x, y) for x in parts[0] for y in parts[1])
    if raise_other_type:
        raise TypeError(f"may_share_memory takes arrays and sparse matrices; got a {type(a)} and a {type(b)}.")
    return False


class MultinomialFromUniform:
    """The counts of each row's outcomes in ``n`` trials, given a uniform number for each trial of each row."""

    def __init__(self, odtype: str) -> None:
        self.odtype = odtype

    def __call__(self, pvals: TensorLike, unis: TensorLike, n: Size = 1) -> Variable:
        p, u = tensor.as_tensor_variable(pvals), tensor.as_tensor_variable(unis)
        if (p.ndim, u.ndim) != (2, 1):
            raise NotImplementedError(f"MultinomialFromUniform takes a matrix and a vector; got {p.type} and {u.type}.")
        return counts(p, u, n).astype(p.dtype if self.odtype == "auto" else self.odtype)


def sparse_grad(var: Variable) -> Variable:
    """The gradient of a look-up of rows already touches only those rows, and its values are the same."""
    return var


def psd(v: Variable) -> Variable:
    """A hint to Theano's optimiser that a matrix is positive semi-definite. It changes no value."""
    return v


def no_lock(*args: object, **options: object) -> None:
    """Theano locked the folder of its C code. Nothing here needs that."""


def pfunc(params: Any, *args: Any, **options: Any) -> Any:
    return function(params, *args, **options)


def get_test_value(v: Any) -> Any:
    return op.get_test_value(v if isinstance(v, Variable) else tensor.as_tensor_variable(v))


def debug_error_message(msg: str) -> None:
    if config.compute_test_value in ("raise", "ignore"):
        raise ValueError(msg)
    warnings.warn(msg, stacklevel=2)


def get_debug_values(*args: Any) -> list[Any]:
    """A list of one item, the test values, to loop over; it is empty when there are none to check."""
    if config.compute_test_value == "off":
        return []
    try:
        values = tuple(map(get_test_value, args))
    except AttributeError as error:
        if config.compute_test_value == "raise":
            raise
        if config.compute_test_value == "warn":
            debug_error_message(str(error))
        return []
    return [values[0] if len(values) == 1 else values]


def hashtype(self: Any) -> int:
    """A hash of the object's class."""
    return hash(type(self))


def uniq(seq: Iterable[Any]) -> list[Any]:
    found: list[Any] = []
    for item in seq:
        if item not in found:
            found.append(item)
    return found


def flatten(a: Any) -> list[Any]:
    return [leaf for item in a for leaf in flatten(item)] if isinstance(a, (tuple, list, set)) else [a]
