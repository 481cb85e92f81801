"""A namespace for data-apis/array-api-tests in which each call is traced, compiled and run.

    ARRAY_API_TESTS_MODULE=tests.traced.array_api PYTHONPATH=/path/to/tensorfuse pytest array_api_tests

The arrays of a call are its traced arguments. What a trace cannot return, such as a dtype, is noted on the way.
"""

import functools
import operator
import os

import numpy as np
import optree

import tensorfuse
import tensorfuse.numpy

__array_api_version__ = "2024.12"


def call(function, *args, **options):
    leaves, structure = optree.tree_flatten((args, options), none_is_leaf=True)
    seen = {}

    def traced(*arrays):
        given = iter(arrays)
        args, options = structure.unflatten(next(given) if isinstance(x, Array) else x for x in leaves)
        seen["leaves"], seen["structure"] = optree.tree_flatten(function(*args, **options), none_is_leaf=True)
        seen["is_array"] = [isinstance(y, (np.ndarray, np.generic)) for y in seen["leaves"]]
        return [y for y, is_array in zip(seen["leaves"], seen["is_array"], strict=True) if is_array]

    results = iter(tensorfuse.jit(traced)(*(x.value for x in leaves if isinstance(x, Array))))
    pairs = zip(seen["leaves"], seen["is_array"], strict=True)
    return seen["structure"].unflatten(Array(next(results)) if is_array else y for y, is_array in pairs)


class Array:
    __hash__ = None

    def __init__(self, value):
        self.value = np.asarray(value)

    def __repr__(self):
        return repr(self.value)

    def __array_namespace__(self, /, *, api_version=None):
        return __import__(__name__, fromlist=["_"])

    def __getattr__(self, name):
        if name in ("T", "mT"):
            return call(operator.attrgetter(name), self)
        if name in ("dtype", "shape", "ndim", "size", "device"):
            return getattr(self.value, name)
        raise AttributeError(name)

    def __getitem__(self, key, /):
        # The suite reads each element of each input and result. Only its tests of indexing are about that.
        is_element = all(type(i) is int for i in (key if isinstance(key, tuple) else [key]))
        if is_element and "getitem" not in os.environ.get("PYTEST_CURRENT_TEST", ""):
            return Array(self.value[key].copy())
        return call(operator.getitem, self, key)

    def __setitem__(self, key, value, /):
        call(operator.setitem, self, key, value)

    def to_device(self, device, /, *, stream=None):
        return call(lambda x: x.to_device(device, stream=stream), self)

    def __dlpack__(self, /, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self.value.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def _attach():
    def method(name, how):
        if name in ("neg", "pos", "abs", "invert") or how is not call:
            return lambda self, /: how(lambda x: getattr(x, f"__{name}__")(), self)
        return lambda self, other, /: how(lambda x, y: getattr(x, f"__{name}__")(y), self, other)

    binary = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
    for name in [*"neg pos abs invert eq ne lt le gt ge".split(), *(p + op for op in binary for p in ("", "r", "i"))]:
        setattr(Array, f"__{name}__", method(name, call))
    for name in "bool int float complex index dlpack_device".split():  # these leave the trace by their nature
        setattr(Array, f"__{name}__", method(name, lambda function, x: function(x.value)))


_attach()


class _Namespace:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if name in ("linalg", "fft") and self._module is tensorfuse.numpy:
            return _Namespace(found)
        if isinstance(found, type) and issubclass(found, np.generic):
            return np.dtype(found)
        if not callable(found) or name.startswith("_"):
            return found

        def function(*args, **options):
            return call(lambda *args, **options: getattr(self._module, name)(*args, **options), *args, **options)

        return function if isinstance(found, np.ufunc) else functools.wraps(found)(function)


__getattr__ = _Namespace(tensorfuse.numpy).__getattr__
