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
from typing import Any, NoReturn

from tensorfuse.legacy.process import state
from tensorfuse.legacy.process.origins import is_old

ArgSpec = namedtuple("ArgSpec", "args varargs keywords defaults")
NINF, PZERO, NZERO = -math.inf, 0.0, -0.0
alen = len


def getargspec(function: Any) -> Any:
    return ArgSpec(*inspect.getfullargspec(function)[:4])


def load_source(name: str, pathname: str, file: Any = None) -> ModuleType:
    """``imp.load_source``, by which old programs read their configuration files."""
    from importlib.util import module_from_spec, spec_from_loader

    loader = state.loader_for(name, pathname)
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
    if name == "matrix_multiply":
        return _numpy().matmul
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


def find_common_type(array_types: list[str], scalar_types: list[str]) -> object:
    """Scalars count only if they are of a higher kind than every array."""
    np, kinds = _numpy(), "buifcO"
    arrays = [np.dtype(dtype) for dtype in array_types]
    top = max((kinds.index(dtype.kind) for dtype in arrays), default=-1)
    return np.result_type(*arrays, *(dtype for dtype in scalar_types if kinds.index(np.dtype(dtype).kind) > top))


def asfarray(a: Any, dtype: Any = "float64") -> Any:
    return _numpy().asarray(a, dtype if _numpy().dtype(dtype).kind in "fc" else "float64")


def msort(a: Any) -> Any:
    return _numpy().sort(a, axis=0)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return _numpy().isin(ar1, ar2, assume_unique, invert).ravel()


def inner1d(a: Any, b: Any) -> Any:
    return _numpy().einsum("...i,...i->...", a, b)


class MachAr:
    def __init__(self) -> None:
        limits = _numpy().finfo(float)
        self.eps, self.tiny, self.huge, self.precision = limits.eps, limits.tiny, limits.max, limits.precision


class Tester:
    """Packages made one to offer ``package.test()``."""

    def test(self, *args: object, **options: object) -> NoReturn:
        raise NotImplementedError("NumPy's test runner is gone. Run the package's tests with: tensorfuse run -m pytest")

    bench = test


def wrap(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function by ``wrapper``, which is given the original first."""
    original = getattr(module, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **options: Any) -> Any:
        return wrapper(original, *args, **options)

    setattr(module, name, wrapped)


def _ragged(np: Any, rows: Any) -> Any:
    """An object array, with as many axes as all the rows agree on."""
    shape: list[int] = []
    items = [rows]
    while all(isinstance(x, (list, tuple)) or getattr(type(x), "__array__", None) and x.ndim for x in items):
        if len(lengths := set(map(len, items))) != 1:
            break
        shape, items = [*shape, *lengths], [part for x in items for part in x]
    return np.fromiter(items, object, len(items)).reshape(shape)


def numpy_array(np: Any) -> None:
    def lenient(original: Any) -> Any:
        @functools.wraps(original)
        def array(*args: Any, **options: Any) -> Any:
            try:
                return original(*args, **options)
            except ValueError as error:
                if not args or not is_old(sys._getframe(1).f_globals):
                    raise
                dtype = args[1] if len(args) > 1 else options.get("dtype")
                if "inhomogeneous" in str(error) and dtype is None:
                    return _ragged(np, args[0])
                if options.get("copy") is not False:
                    raise
            return original(*args, **{**options, "copy": None})

        return array

    if not np.__version__.startswith("1.23."):
        np.array, np.asarray = lenient(np.array), lenient(np.asarray)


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

    wrap(np, "load", load)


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
        wrap(np, name, save)


def numpy_fromstring(np: Any) -> None:
    def fromstring(original: Any, string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        if sep:
            return original(string, dtype, count, sep=sep)
        return np.frombuffer(
            string.encode("latin1", "surrogateescape") if isinstance(string, str) else string, dtype, count
        ).copy()

    wrap(np, "fromstring", fromstring)


def numpy_printing(np: Any) -> None:
    if not np.__version__.startswith("1."):
        np.set_printoptions(legacy="1.25")


def solve(function: Callable[..., object], /, *args: object, sym_pos: bool, **options: object) -> object:
    return function(*args, **options, assume_a="pos") if sym_pos else function(*args, **options)


def joblib_load(joblib: Any) -> None:
    """Python 2's arrays are pickled as its text, which joblib would read as ASCII."""

    def start(original: Any, unpickler: Any, *args: Any, **options: Any) -> None:
        original(unpickler, *args, **options)
        unpickler.encoding = "latin1"

    wrap(joblib.numpy_pickle.NumpyUnpickler, "__init__", start)
    wrap(joblib.numpy_pickle_compat.ZipNumpyUnpickler, "__init__", start)


def yaml_load(yaml: Any) -> None:
    if hasattr(yaml, "FullLoader"):
        wrap(yaml, "load", lambda original, stream, Loader=yaml.FullLoader: original(stream, Loader))


def h5py_2(h5py: Any) -> None:
    if hasattr(h5py.Dataset, "value"):
        return
    h5py.Dataset.value = property(lambda self: self[()])

    def attribute(original: Any, attrs: Any, name: str) -> Any:
        value = original(attrs, name)
        text = h5py.check_string_dtype(attrs.get_id(name).dtype)
        if text is None or text.length is not None or text.encoding != "ascii" or isinstance(value, h5py.Empty):
            return value
        if isinstance(value, str):
            return value.encode("utf-8", "surrogateescape")
        return _numpy().char.encode(value.astype(str), "utf-8", "surrogateescape")

    wrap(h5py.AttributeManager, "__getitem__", attribute)
