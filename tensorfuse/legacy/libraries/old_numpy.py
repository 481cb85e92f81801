"""What NumPy and its companions once accepted and now refuse, for old code only.

An array's methods cannot be replaced, so ``rewriting`` turns the expressions concerned into calls of this module,
which they know as ``__old_numpy__``. Nearly all of them try today's meaning first.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

from tensorfuse.legacy.libraries.restorations import TABLE, Keywords, beside, renames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: Functions, and the positions of the arguments that were truncated if they were floats. All of a method's were.
SIZES = {
    **dict.fromkeys("zeros ones empty full ndarray identity random random_sample standard_normal".split(), slice(1)),
    **dict.fromkeys("reshape resize tile pad choice".split(), slice(1, 2)),
    **dict.fromkeys("linspace logspace normal uniform binomial randint".split(), slice(2, 3)),
    **dict.fromkeys("eye tri rand randn".split(), slice(2**31)),
}
_SIZE_NAMES = ("shape", "size", "num", "reps", "pad_width", "N", "M")
STACKS = ("stack", "vstack", "hstack", "dstack", "column_stack")
#: Built-in functions, and those of ``math``, that took an array of one element for a number.
OF_NUMBERS = frozenset(
    "float int long complex acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh degrees erf erfc exp "
    "expm1 fabs floor fmod frexp gamma hypot isfinite isinf isnan ldexp lgamma log log10 log1p log2 modf pow radians "
    "sin sinh sqrt tan tanh".split()
)


def _is_array(x: object) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and isinstance(x, np.ndarray)


def _whole(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_whole, x))
    if type(x) is slice:
        return slice(_whole(x.start), _whole(x.stop), _whole(x.step))
    is_float = isinstance(x, float) or getattr(x, "shape", None) == () and x.dtype.kind == "f"
    return int(x) if is_float else x


def _listed(key: list[Any]) -> Any:
    """A short list that holds more than numbers was taken for a tuple."""
    nested = len(key) < 32 and any(
        x is None or x is ... or type(x) in (slice, list, tuple) or _has_axes(x) for x in key
    )
    return tuple(key) if nested else key


def _has_axes(x: Any) -> bool:
    return _is_array(x) and x.ndim > 0


def item(x: Any, key: Any) -> Any:
    try:
        return x[_listed(key) if type(key) is list and _is_array(x) else key]
    except (IndexError, TypeError):
        if not _is_array(x):
            raise
    return x[_whole(_listed(key) if type(key) is list else key)]


class _Target:
    """Stands for an array that is being assigned to."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, key: Any) -> Any:
        return item(self.array, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        key = _listed(key) if type(key) is list else key
        try:
            self.array[key] = value
            return
        except (IndexError, TypeError, ValueError):
            pass
        self.array[_whole(key)] = _single(value)


def target(x: Any) -> Any:
    return _Target(x) if _is_array(x) else x


def _single(x: Any) -> Any:
    return x.reshape(()) if _is_array(x) and x.size == 1 else x


def taking_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """An array of one element served as that element."""
    if function is float or function is int or function is complex or getattr(function, "__module__", "") == "math":
        return lambda *args, **options: function(*map(_single, args), **options)
    return function


class _Formatted:
    """An array of one element: a number to ``%f`` and ``%d``, and still an array to ``%s``."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __float__(self) -> float:
        return float(self.array.item())

    def __index__(self) -> int:
        return int(self.array.item())

    def __str__(self) -> str:
        return str(self.array)

    def __repr__(self) -> str:
        return repr(self.array)


def _formatted(x: Any) -> Any:
    return _Formatted(x) if _is_array(x) and x.size == 1 else x


def percent(left: Any, right: Any) -> Any:
    try:
        return left % right
    except TypeError:
        if not isinstance(left, str):
            raise
    if isinstance(right, dict):
        return left % {key: _formatted(x) for key, x in right.items()}
    return left % (tuple(map(_formatted, right)) if isinstance(right, tuple) else _formatted(right))


def fields(dtype: Any) -> Any:
    """A field of shape 1 was a scalar, and the code ``a`` meant ``S``."""
    if type(dtype) is not list:
        return dtype
    return [_field(*field) if type(field) is tuple and len(field) in (2, 3) else field for field in dtype]


def _field(name: Any, kind: Any, *shape: Any) -> tuple[Any, ...]:
    if isinstance(kind, str) and kind.rstrip("0123456789") == "a":
        kind = "S" + kind[1:]
    is_scalar = len(shape) == 1 and type(shape[0]) is int and shape[0] == 1
    if is_scalar and sys.modules["numpy"].dtype(fields(kind)).itemsize:  # else the 1 is the length of a string
        shape = ()
    return name, fields(kind), *shape


def call(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    try:
        return function(*args, **options)
    except TypeError:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        modules = (str(getattr(function, "__module__", "")), type(owner).__module__)
        if not (name in SIZES or name in STACKS) or not any(module.startswith("numpy") for module in modules):
            raise
    given = list(args)
    if name in STACKS:
        given[:1] = map(list, given[:1])  # a generator, or a dictionary's values
    else:
        where = slice(None) if _is_array(owner) else SIZES[name]
        given[where] = _whole(given[where])
    if "newshape" in options:
        given.append(_whole(options.pop("newshape")))
    return function(*given, **{key: _whole(x) if key in _SIZE_NAMES else x for key, x in options.items()})


#: The rows of the table, by the name of each function.
KEYWORDS = {name: row for row in TABLE if isinstance(row, Keywords) for name in row.functions.split()}


def with_old_keywords(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    row = KEYWORDS[name]
    if str(getattr(function, "__module__", "")).partition(".")[0] != row.module:
        return function
    pairs = renames(row.names)

    def call(*args: Any, **options: Any) -> Any:
        from inspect import signature

        dropped = (pairs.keys() & options.keys()) - signature(function).parameters.keys()
        if dropped and row.adapter:
            return beside(row.adapter)(function, *args, **options)
        return function(*args, **{pairs[key] if key in dropped else key: x for key, x in options.items()})

    return call


def _itemset(x: Any, *args: Any) -> None:
    *index, value = args
    if len(index) == 1 and not isinstance(index[0], tuple):
        x.flat[index[0]] = value
    else:
        x[index[0] if len(index) == 1 else tuple(index)] = value


METHODS: dict[str, Callable[..., Any]] = {
    "itemset": _itemset,
    "newbyteorder": lambda x, *order: x.view(x.dtype.newbyteorder(*order)),
    "ptp": lambda x, *args, **options: sys.modules["numpy"].ptp(x, *args, **options),
    "tostring": lambda x, *args, **options: x.tobytes(*args, **options),
}


def method(x: Any, name: str) -> Any:
    """One that arrays have lost."""
    if hasattr(x, name) or not _is_array(x):
        return getattr(x, name)
    return lambda *args, **options: METHODS[name](x, *args, **options)


def keep_builtins(namespace: dict[str, object]) -> None:
    """``from numpy import *`` did not bring these, so ``min(x, 0)`` was no reduction over axis 0."""
    for name in ("abs", "bool", "long", "max", "min", "pow", "round"):
        if name in namespace and namespace[name] is vars(sys.modules["numpy"]).get(name):
            del namespace[name]


def compared(x: Any, literal: object) -> Any:
    """In a condition, an array was simply unequal to None, to an empty list, and to text if it held numbers."""
    if _is_array(x) and (literal is None or x.size and x.dtype.kind not in "OSU"):
        return NotImplemented  # which equals nothing
    return x


def truth(x: Any) -> object:
    """An empty array was false."""
    return False if _is_array(x) and not x.size else x
