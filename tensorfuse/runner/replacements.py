"""What the table of restorations cannot find under another name."""

from __future__ import annotations

import functools
import inspect
import math
import sys
import warnings
from collections import namedtuple
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

ArgSpec = namedtuple("ArgSpec", "args varargs keywords defaults")
NINF, PZERO, NZERO = -math.inf, 0.0, -0.0
alen = len


def getargspec(function: Any) -> Any:
    return ArgSpec(*inspect.getfullargspec(function)[:4])


def load_source(name: str, pathname: str, file: Any = None) -> ModuleType:
    """``imp.load_source``, by which old programs read their configuration files."""
    from importlib.machinery import SourceFileLoader
    from importlib.util import module_from_spec, spec_from_loader

    py2 = sys.modules.get("tensorfuse.runner.py2.loading")
    loader = (py2.loader_for if py2 else SourceFileLoader)(name, pathname)
    spec = spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    loader.exec_module(module)
    return module


new_module = ModuleType


def _numpy() -> Any:
    return import_module("numpy")


def __getattr__(name: str) -> Any:
    if name == "reload":
        return import_module("importlib").reload
    if name == "typeDict":
        return _numpy().sctypeDict
    if name == "sctypes":
        kinds = {"int": "bhil", "uint": "BHIL", "float": "efdg", "complex": "FDG", "others": "?OSUV"}
        return {kind: [_numpy().dtype(code).type for code in codes] for kind, codes in kinds.items()}
    raise AttributeError(f"The runner does not restore {name!r}.")


class _Cast:
    def __getitem__(self, dtype: Any) -> Callable[[Any], Any]:
        return lambda value: _numpy().asarray(value).astype(dtype)


cast = _Cast()


def asscalar(a: Any) -> Any:
    return a.item()


def asfarray(a: Any, dtype: Any = "float64") -> Any:
    return _numpy().asarray(a, dtype if _numpy().dtype(dtype).kind in "fc" else "float64")


def msort(a: Any) -> Any:
    return _numpy().sort(a, axis=0)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return _numpy().isin(ar1, ar2, assume_unique, invert).ravel()


def _wrap(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function by ``wrapper``, which is given the original first."""
    original = getattr(module, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **options: Any) -> Any:
        return wrapper(original, *args, **options)

    setattr(module, name, wrapped)


def numpy_load(np: Any) -> None:
    def load(
        original: Any,
        file: Any,
        mmap_mode: Any = None,
        allow_pickle: bool = True,
        fix_imports: bool = True,
        encoding: str = "latin1",
        **options: Any,
    ) -> Any:
        return original(getattr(file, "buffer", file), mmap_mode, allow_pickle, fix_imports, encoding, **options)

    _wrap(np, "load", load)


def numpy_save(np: Any) -> None:
    def ragged(value: Any) -> Any:
        if not isinstance(value, (list, tuple)):
            return value
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return np.asanyarray(value)
        except ValueError:
            return np.fromiter(value, object, len(value))

    def save(original: Any, file: Any, *args: Any, **options: Any) -> Any:
        options = {name: ragged(value) for name, value in options.items()}
        return original(getattr(file, "buffer", file), *map(ragged, args), **options)

    for name in ("save", "savez", "savez_compressed"):
        _wrap(np, name, save)


def numpy_fromstring(np: Any) -> None:
    def fromstring(original: Any, string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        if sep:
            return original(string, dtype, count, sep=sep)
        return np.frombuffer(string.encode("latin1") if isinstance(string, str) else string, dtype, count).copy()

    _wrap(np, "fromstring", fromstring)


def numpy_printing(np: Any) -> None:
    if not np.__version__.startswith("1."):
        np.set_printoptions(legacy="1.25")


def scipy_names(scipy: Any) -> None:
    earlier = vars(scipy).get("__getattr__")

    def __getattr__(name: str) -> Any:
        if name == "misc":
            return import_module("scipy.misc")
        try:
            if earlier is not None:
                return earlier(name)
        except AttributeError:
            pass
        for home in (_numpy(), _numpy().random) if name in ("rand", "randn") else (_numpy(),):
            value = vars(home).get(name)
            if value is not None and name[0] != "_" and (name == "random" or not isinstance(value, ModuleType)):
                return value
        raise AttributeError(f"module 'scipy' has no attribute {name!r}")

    scipy.__getattr__ = __getattr__


def yaml_load(yaml: Any) -> None:
    if hasattr(yaml, "FullLoader"):
        _wrap(yaml, "load", lambda original, stream, Loader=yaml.FullLoader: original(stream, Loader))


def h5py_2(h5py: Any) -> None:
    if hasattr(h5py.Dataset, "value"):
        return
    h5py.Dataset.value = property(lambda self: self[()])

    def attribute(original: Any, attrs: Any, name: str) -> Any:
        value = original(attrs, name)
        text = h5py.check_string_dtype(attrs.get_id(name).dtype)
        if text is None or text.length is not None or text.encoding != "ascii" or isinstance(value, h5py.Empty):
            return value
        return _numpy().frompyfunc(lambda item: item.encode("utf-8", "surrogateescape"), 1, 1)(value)

    _wrap(h5py.AttributeManager, "__getitem__", attribute)
