"""Small functions from Theano's top level, ``gof`` and ``compat``."""

from __future__ import annotations

from collections import OrderedDict  # noqa: F401
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse import config, tensor
from tensorfuse.compile import function, shared
from tensorfuse.graph import op
from tensorfuse.graph.types import ALL_DTYPES, Generic, TensorType
from tensorfuse.graph.variable import Variable

PY3 = enable_sparse = True
sparse_dtypes = set(ALL_DTYPES) - {"bool", "float16"}
izip, imap, ifilter = zip, map, filter
generic = Generic()
_shared = shared


def _asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, config.floatX if str(dtype) == "floatX" else dtype, order)


def dot(l: Any, r: Any) -> Any:  # noqa: E741
    """The product of dense or sparse operands."""
    dense = all(isinstance(x.type, TensorType) if isinstance(x, Variable) else not hasattr(x, "tocsr") for x in (l, r))
    return (tensor if dense else import_module("tensorfuse.sparse")).dot(l, r)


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
    import_module("warnings").warn(msg, stacklevel=2)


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
