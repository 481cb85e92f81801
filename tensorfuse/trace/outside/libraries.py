"""What becomes of the code that is not traced: Python's library, NumPy, and a few other packages.

Its functions are of three kinds. One that only computes is called on the shadows. One that only writes a message is
put off until the work is done. Any other is *foreign*: see ``foreign``. All other code is the user's, wherever it is
installed.
"""

from __future__ import annotations

import builtins
import importlib
import inspect
import operator
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorfuse import lazy
from tensorfuse.numpy import _miscellany, _random
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.table import FUNCTIONS, xp
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.numpy._dispatch import untraced
from tensorfuse.numpy._joining import INDEXED
from tensorfuse.numpy._namespace import traced
from tensorfuse.trace import scalars
from tensorfuse.trace.mathematics import of_math
from tensorfuse.trace.outside import bars, foreign
from tensorfuse.trace.outside.places import MISSING, Role

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World

_PURE = """
    __future__ abc argparse bisect builtins cmath collections collections_abc contextlib copy copyreg dataclasses
    decimal enum fractions functools inspect itertools math numbers operator py_warnings re statistics string struct
    textwrap traceback types typing warnings array_api_compat einops numpy optree tensorfuse
""".split()
_PURE_SCIPY = """
    cluster constants differentiate fft fftpack integrate interpolate linalg ndimage optimize signal sparse spatial
    special stats
""".split()
#: Their state is in C, or their work is input and output.
_FOREIGN = """
    scipy pandas xarray dask polars pyarrow h5py torch jax jaxlib tensorflow keras mxnet cupy numba llvmlite theano
    pytensor matplotlib PIL cv2 tqdm rich IPython ipykernel joblib threadpoolctl ray
""".split()
_IMPURE_NAMES = """
    open input breakpoint exit quit help load loadtxt genfromtxt fromfile fromregex save savez savez_compressed savetxt
    memmap open_memmap NormalDist kde_random
""".split()
#: Modules of NumPy's and ours whose objects keep all their state in attributes.
_WITH_PLAIN_OBJECTS = (
    *(
        "numpy.polynomial",
        "tensorfuse.optim",
        "tensorfuse.trace.custom",
        "tensorfuse.trace.wrapping",
        "tensorfuse.numpy._miscellany",
    ),
    *("abc", "argparse", "collections", "contextlib", "numbers"),
)
_MIRRORED = ("numpy", "numpy.fft", "numpy.lib.stride_tricks", "numpy.linalg", "numpy.random")
_MIRRORED_SCIPY = ("scipy.linalg", "scipy.special")


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_users(module: object) -> bool:
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return package not in _PURE and package not in _FOREIGN
    file = getattr(sys.modules.get(package), "__file__", None) or ""  # a user's wave.py hides Python's
    return file.endswith(".py") and not file.startswith(os.path.dirname(os.__file__))


def has_plain_objects(kind: type) -> bool:
    return kind.__module__.startswith(_WITH_PLAIN_OBJECTS) or kind in (np.poly1d, np.vectorize, np.finfo, np.iinfo)


def is_ours(kind: type) -> bool:
    """Such as a variable, a compiled function, or a user's op."""
    return any(package_of(base.__module__) == "tensorfuse" and not has_plain_objects(base) for base in kind.__mro__)


def is_constant(x: object) -> bool:
    """An object that a trace takes as it is. Ours know of traces themselves."""
    package = package_of(type(x).__module__)
    if is_ours(type(x)):
        return True
    descriptors = ("method_descriptor", "wrapper_descriptor", "classmethod_descriptor", "getset_descriptor")
    return (
        package in ("typing", "dataclasses", "operator")
        or type(x) in (inspect.Signature, inspect.Parameter)
        or type(x).__name__ in (*descriptors, "_tuplegetter", "GenericAlias", "UnionType", "code")
        or type(x).__module__.endswith(("index_tricks_impl", "index_tricks", "numpy._globals"))
    )


def is_pure(module: object, name: str) -> bool:
    parts = f"{module}.".split(".")
    if parts[0] == "scipy":
        return parts[1] in _PURE_SCIPY or name == "issparse"
    return parts[0].removeprefix("_") in _PURE and name not in _IMPURE_NAMES and parts[:2] != ["numpy", "random"]


def is_scipys(x: object) -> bool:
    """Whether it is an instance of one of SciPy's classes, and no function."""
    if type(x).__name__ == "SuperLU":  # which names no module
        return True
    return is_pure(module := type(x).__module__, "") and package_of(module) == "scipy" and not isinstance(x, type)


def is_polynomial(kind: type) -> bool:
    """Whether it is one of the classes of ``numpy.polynomial``."""
    return kind.__module__.startswith("numpy.polynomial") and hasattr(kind, "fit")


def can_be_made(x: object) -> bool:
    """Whether a call on the host may give it, for later ones to use."""
    return is_scipys(x) or is_polynomial(type(x))


def is_sparse(x: object) -> bool:
    return is_scipys(x) and "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def is_lapacks(x: object) -> bool:
    return type(x).__name__ == "fortran" and lapack_name(x) is not None


def lapack_name(x: object) -> str | None:
    """If it is one of SciPy's wrappers of LAPACK and BLAS, which before NumPy 1.24 have no names of their own."""
    modules = {kind: vars(sys.modules.get(f"scipy.linalg._f{kind}", object)) for kind in ("blas", "lapack")}
    found = (f"scipy.linalg.{kind}.{name}" for kind, names in modules.items() for name, y in names.items() if y is x)
    return next(found, None)


def module_of(x: Any) -> str | None:
    owner = getattr(x, "__self__", None)  # as of datetime.now
    return getattr(x, "__module__", None) or (owner.__module__ if isinstance(owner, type) else None)


def _path_of(x: object) -> str | None:
    """Its name in the table of traced functions, if NumPy or SciPy offers it where we do."""
    if (found := next((name for name in INDEXED if getattr(np, name, None) is x), None)) is not None:
        return found
    modules = (*_MIRRORED, *filter(sys.modules.__contains__, _MIRRORED_SCIPY))
    name = getattr(x, "__name__", "")
    paths = (
        f"{module}.{name}".removeprefix("numpy.") for module in modules if vars(sys.modules[module]).get(name) is x
    )
    return next(paths, None)


def adapted(world: World, x: Any, path: str | None = None) -> object:
    """What stands for a library's function or class, or ``MISSING`` if it is foreign."""
    module, name = module_of(x), getattr(x, "__name__", "")
    if (special := _SPECIAL.get(id(x))) is not None:
        return special(world, x)
    if type(x) is BuiltinFunctionType and x in scalars.BUILTINS:
        return scalars.BUILTINS[x]
    if isinstance(x, type) and issubclass(x, BaseException):
        return x
    if name not in _IMPURE_NAMES and (path := path or _path_of(x)) is not None:
        if path in ("array", "asarray", "ascontiguousarray"):
            return lambda a, *args, **options: traced(path)(foreign.as_array(a), *args, **options)
        if not path.startswith("random.") or hasattr(np.random.RandomState, name):
            return traced(path)
    if f"{module}".startswith("numpy.testing") and name in (assertions := lazy.source("trace.flow.assertions")).TESTS:
        return wraps(x)(partial(assertions.asserted, x))
    if package_of(module) == "tqdm" and name in bars.STAND_INS:
        return bars.STAND_INS[name]
    if not is_pure(module, name) or isinstance(x, type) and is_polynomial(x):
        return MISSING
    if package_of(module) == "decimal":
        world.refuse("{}() != {}", _decimal_context, _decimal_context())
    if package_of(module) == "scipy":
        return MISSING if isinstance(x, type) else wraps(x)(partial(untraced, x))
    if isinstance(x, type):
        return x
    if f"{module}".startswith("numpy.polynomial"):
        return wraps(x)(partial(_traced_or_on_host, world, x))
    return wraps(x)(partial(of_math, x)) if module in ("math", "cmath") else x


def _decimal_context() -> tuple[int, str]:
    context = sys.modules["decimal"].getcontext()
    return context.prec, context.rounding


def _traced_or_on_host(world: World, function: Callable[..., object], /, *args: object, **options: object) -> object:
    """For NumPy's own Python, which writes into no argument."""
    earlier = world.trace.refusal
    try:
        return function(*args, **options)
    except TracingError:
        world.trace.refusal = earlier
    return untraced(function, *args, **options)


def polynomial_at(world: World, series: Any, kind: Any, x: Array) -> object:
    offset, scale = np.polynomial.polyutils.mapparms(series.domain, series.window)
    if kind is np.polynomial.Polynomial:
        return xp.polyval(series.coef[::-1], offset + scale * x)
    return _traced_or_on_host(world, kind._val, offset + scale * x, series.coef)


class Library:
    """For a library's module."""

    _world: World
    _module: ModuleType

    def __init__(self, world: World, module: ModuleType) -> None:
        name = module.__name__.removeprefix("tensorfuse.")
        mirrors = name in (*_MIRRORED, *_MIRRORED_SCIPY, "numpy.lib", "scipy")
        vars(self).update(_world=world, _module=importlib.import_module(name) if mirrors else module)

    def __getattr__(self, name: str) -> object:
        world, module = self._world, self._module
        path = f"{module.__name__}.{name}".removeprefix("numpy.")
        in_table = module.__name__ in (*_MIRRORED, *_MIRRORED_SCIPY)
        if in_table and name not in vars(module) and (path == "bool" or path in FUNCTIONS):
            return traced(path)  # an older NumPy lacks it
        with world.paused(package_of(module.__name__) != "tensorfuse"):  # it may import
            value = getattr(module, name)
        if not callable(value) and not isinstance(value, ModuleType) and package_of(module.__name__) != "numpy":
            label = f"{module.__name__}.{name}"
            return world.shadow(world.read("getattr({}, {})", module, name, value=value, label=label, role=Role.STATIC))
        if package_of(module.__name__) == "tensorfuse" and not isinstance(value, ModuleType):
            return value
        vars(self)[name] = found = world.shadow(world.constant(value, name, Role.STATIC), path if in_table else None)
        return found

    def __setattr__(self, name: str, value: object) -> None:
        raise TracingError(f"{self._module.__name__}.{name} cannot be set while tracing. Set it before the call.")

    def __dir__(self) -> list[str]:
        return dir(self._module)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return ModuleType


class _Type(type):
    """Of ``type`` while tracing, which answers as it would without a trace."""

    def __call__(cls, *args: Any) -> Any:
        if len(args) != 1:
            return type(*args)
        kind = args[0].__class__
        world = cls.world  # type: ignore[attr-defined]
        return kind if is_users(kind.__module__) else world.shadow(world.constant(kind, kind.__name__))

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, type)


def _print(world: World, real: Callable[..., None]) -> Callable[..., None]:
    def print(*args: object, **options: object) -> None:
        world.put_off(real, [str(x) for x in args], options)

    return print


def _id(world: World, real: Callable[[object], int]) -> Callable[[object], int]:
    def id(x: object) -> int:
        if (place := world.origin(x)) is not None:
            world.refuse("id({}) != {}", place, real(place.value))
            return real(place.value)
        if type(x) is Array:
            raise TracingError(
                "An array that the function computes has no id() yet. Use a name or a position as a key."
            )
        return real(x)

    return id


def _import(world: World, real: Callable[..., ModuleType]) -> Callable[..., object]:
    def __import__(
        name: str,
        names: Mapping[str, object] | None = None,
        _: object = None,
        wanted: Sequence[str] = (),
        level: int = 0,
    ) -> object:
        place = world.origin(names)
        with world.paused():
            module = real(name, names if place is None else place.value, None, wanted, level)
        return world.shadow(world.constant(module, name))

    return __import__


def _later(world: World, real: Callable[..., object]) -> Callable[..., None]:
    return lambda *args, **options: world.put_off(real, args, options)


def _seterr(world: World, real: Callable[..., object]) -> Callable[..., object]:
    def seterr(*args: object, **options: object) -> object:
        if {"raise", "call"}.intersection([*args, *options.values()]):
            raise TracingError("Compiled code does not notice floating-point errors. Test the result with np.isfinite.")
        world.put_off(real, args, options)
        world.refuse("{}() != {}", np.geterr, np.geterr())
        return np.geterr()

    return seterr


def _default_rng(world: World, real: Callable[..., object]) -> Callable[..., object]:
    def default_rng(seed: object = None) -> object:
        if not issubclass(type(seed), foreign.Foreign):
            return _random.default_rng(seed)
        return foreign.call(world, real, [seed], {}, "default_rng")  # of a SeedSequence or a BitGenerator

    return default_rng


def _evaluated(real: Callable[..., object], source: Any, names: Any = None, local: Any = None, /) -> object:
    """``eval`` and ``exec`` read the globals with no call of ours, so those that the text names are read first."""
    if names is None:
        frame = sys._getframe(1)
        names, local = frame.f_globals, frame.f_locals if local is None else local
    if not isinstance(source, CodeType):
        source = compile(source.strip() if real is eval else source, "<string>", real.__name__)
    for name in source.co_names:
        names.get(name)
    return real(source, names, local)


_SPECIAL: dict[int, Callable[[World, Any], object]] = {
    id(print): _print,
    id(id): _id,
    id(type): lambda world, real: _Type("type", (type,), {"world": world}),
    id(__import__): _import,
    id(warnings.warn): _later,
    id(np.set_printoptions): _later,
    id(np.seterr): _seterr,
    id(np.random.default_rng): _default_rng,
    id(operator.concat): lambda world, real: lambda a, b: real(a, list(b) if isinstance(b, list) else b),
    id(np.random.RandomState): lambda world, real: _random.RandomState,
    **dict.fromkeys((id(eval), id(exec)), lambda world, real: partial(_evaluated, real)),
    id(np.vectorize): lambda world, real: _miscellany.vectorize,
}
_BUILTINS = (
    "print",
    "id",
    "type",
    "__import__",
    "open",
    "input",
    "eval",
    "exec",
    *(function.__name__ for function in scalars.BUILTINS),
)


def builtins_for(world: World) -> dict[str, object]:
    return vars(builtins) | {name: world.shadow(world.constant(vars(builtins)[name], name)) for name in _BUILTINS}
