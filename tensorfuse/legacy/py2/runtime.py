"""Python 2's operators, methods and built-in names, for converted files only."""

from __future__ import annotations

import atexit
import builtins
import functools
import importlib
import io
import math
import operator
import sys
import weakref
from collections.abc import Callable, ItemsView, KeysView, Mapping, ValuesView
from numbers import Integral, Real
from typing import Any

from tensorfuse.legacy.py2 import text

# Arithmetic


def _is_integer(x: Any) -> bool:
    dtype = getattr(x, "dtype", None)
    if dtype is None or type(x).__module__.startswith(("pandas", "scipy.sparse")):  # these always divided exactly
        return isinstance(x, Integral) or (isinstance(x, (list, tuple)) and all(map(_is_integer, x)))
    return str(dtype).startswith(("int", "uint", "bool"))


def _by_value(x: Any, y: Any) -> tuple[Any, Any]:
    """Before NumPy 2, a float64 scalar such as ``np.sqrt(2)`` did not widen a float32 array."""
    np = sys.modules.get("numpy")
    if np is not None:
        if type(y) is np.float64 and isinstance(x, np.ndarray) and x.ndim and x.dtype.kind == "f":
            return x, float(y)
        if type(x) is np.float64 and isinstance(y, np.ndarray) and y.ndim and y.dtype.kind == "f":
            return float(x), y
    return x, y


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: operation(x, y) if type(x) is type(y) else operation(*_by_value(x, y))


add, sub, mul, truediv = map(_arithmetic, (operator.add, operator.sub, operator.mul, operator.truediv))


def _floors(x: Any, y: Any) -> bool:
    if not (_is_integer(x) and _is_integer(y)):
        return False
    graph = sys.modules.get("tensorfuse.graph.variable")
    if graph is None or not (isinstance(x, graph.Variable) or isinstance(y, graph.Variable)):
        return True
    policy = sys.modules["tensorfuse.config"].int_division
    if policy == "raise":
        raise ArithmeticError(f"{x} / {y} divides integers, and config.int_division is 'raise'. Use // or a cast.")
    return bool(policy == "int")


def div(x: Any, y: Any) -> Any:
    return x // y if _floors(x, y) else truediv(x, y)


def idiv(x: Any, y: Any) -> Any:
    return operator.ifloordiv(x, y) if _floors(x, y) else operator.itruediv(x, y)


def _rank(x: object) -> tuple[int, str] | None:
    """None came before numbers, and those before the other built-in types, which went by their names."""
    if x is None:
        return 0, ""
    if isinstance(x, Real) or type(x).__name__ == "ndarray" and not x.ndim:  # type: ignore[attr-defined]
        return 1, ""
    return (2, type(x).__name__) if type(x) in (str, list, tuple, dict) else None


def _comparing(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compare(x: Any, y: Any) -> Any:
        try:
            return test(x, y)
        except TypeError:
            left, right = _rank(x), _rank(y)
            if left is None or right is None or left == right and x is not None:
                raise
        return test(left, right)

    return compare


lt, le, gt, ge = map(_comparing, (operator.lt, operator.le, operator.gt, operator.ge))


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    """Programs start a running maximum at None."""

    def chosen(*args: Any, **options: Any) -> Any:
        if len(args) > 1 and not options and any(x is None for x in args):
            return choose(args, key=lambda x: (0, 0) if x is None else (1, x))
        return choose(*args, **options)

    return chosen


def number(x: Any) -> float:
    """An array of one element served too."""
    return float(x.item() if hasattr(x, "item") else x)


def _round(x: Any, ndigits: int = 0) -> float:
    """A float, with halves going away from zero."""
    from decimal import ROUND_HALF_UP, Context, Decimal

    if not math.isfinite(x := number(x)):
        return x
    return float(Decimal(x).quantize(Decimal(1).scaleb(-ndigits), ROUND_HALF_UP, Context(prec=800)))


# Text


class _Float(float):
    """A float whose ``str`` has 12 digits."""

    __repr__ = float.__repr__

    def __str__(self) -> str:
        return format(float(self), ".12")

    def __format__(self, spec: str) -> str:
        return format(float(self), spec or ".12")


def shown_alone(value: Any) -> Any:
    return _Float(value) if type(value) is float else text.as_text(value)


def shown(value: Any) -> Any:
    return tuple(map(shown_alone, value)) if type(value) is tuple else shown_alone(value)


def as_text(x: Any) -> Any:
    """For a comparison with a literal, which an array of bytes may be a side of too."""
    np = sys.modules.get("numpy")
    if np is not None and type(x) is np.ndarray and x.dtype.kind == "S":
        return np.char.decode(x, "ascii", "surrogateescape")
    return text.as_text(x)


def lines(x: Any) -> Any:
    """What a loop goes through. A binary file that a library opened gives its lines as text too."""
    return map(text.as_text, x) if text.is_binary_file(x) else x


def formatter(pattern: str) -> Callable[..., str]:
    return lambda *args, **named: pattern.format(*shown(args), **{key: shown_alone(x) for key, x in named.items()})


_owed_space: weakref.WeakSet[Any] = weakref.WeakSet()  # files whose last print statement ended with a comma


def print_function(*values: Any, file: Any = None, **options: Any) -> None:
    print(*shown(values), file=text.File(file) if text.is_binary_file(file) else file, **options)


def print_statement(*values: Any, end: str = "\n", file: Any = None, **others: Any) -> None:
    file = sys.stdout if file is None else file
    write = text.method(file, "write") or file.write
    try:
        owed = file in _owed_space
    except TypeError:
        owed = False
    for value in values:
        words = str(shown_alone(value))
        words = text.readable(words) if file in (sys.stdout, sys.stderr) and not words.isascii() else words
        write(" " + words if owed else words)
        owed = not words.endswith(("\n", "\r", "\t"))
    if end == "\n":
        write(end)
    try:
        (_owed_space.add if owed and end != "\n" else _owed_space.discard)(file)
    except TypeError:
        write(" " if owed and end != "\n" else "")


@atexit.register
def _end_line() -> None:
    if any(file is sys.stdout for file in _owed_space):
        print()


# Methods


def _ordering(cmp: Any = None, key: Any = None, reverse: bool = False) -> dict[str, Any]:
    wrap = cmp and functools.cmp_to_key(cmp)
    return {"key": (lambda x: wrap(key(x))) if wrap and key else wrap or key, "reverse": bool(reverse)}


def _listed(bound: Any, *args: Any, **options: Any) -> Any:
    result = bound(*args, **options)
    return list(result) if isinstance(result, (KeysView, ValuesView, ItemsView)) else result


METHODS = frozenset("keys values items next sort tostring isAlive".split()) | text.METHODS
_RENAMED = {"next": "__next__", "has_key": "__contains__", "tostring": "tobytes", "isAlive": "is_alive"}


def method(owner: Any, name: str) -> Any:
    if name in text.METHODS:
        return text.method(owner, name) or getattr(owner, name)
    if name in ("keys", "values", "items"):
        return functools.partial(_listed, getattr(owner, name))
    if name == "sort" and isinstance(owner, list) and type(owner).sort is list.sort:
        return lambda *args, **options: owner.sort(**_ordering(*args, **options))
    if not hasattr(owner, name):
        if name.startswith("iter") and (isinstance(owner, Mapping) or hasattr(owner, name[4:])):
            return lambda: iter(getattr(owner, name[4:])())
        if hasattr(owner, _RENAMED.get(name, name)):
            return getattr(owner, _RENAMED[name])
    return getattr(owner, name)


# Classes

_SPECIAL = {
    "__div__": "__truediv__",
    "__rdiv__": "__rtruediv__",
    "__idiv__": "__itruediv__",
    "__nonzero__": "__bool__",
    "next": "__next__",
}


def _build_class(*args: Any, **options: Any) -> Any:
    cls = builtins.__build_class__(*args, **options)
    if not isinstance(cls, type):
        return cls
    own = vars(cls)
    for old, new in _SPECIAL.items():
        if callable(own.get(old)) and new not in own:
            setattr(cls, new, own[old])
    if "__eq__" in own and own.get("__hash__", 0) is None:
        cls.__hash__ = next(base.__hash__ for base in cls.__mro__[1:] if "__hash__" in vars(base))  # type: ignore
    if "__cmp__" in own:
        for name in ("lt", "le", "gt", "ge", "eq"):
            if f"__{name}__" not in own:
                setattr(cls, f"__{name}__", _by_cmp(getattr(operator, name)))
    return cls


def slots(namespace: Mapping[str, Any]) -> list[str]:
    """A class's own attribute used to take the place of a slot of the same name."""
    names = namespace["__slots__"]
    return [name for name in ([names] if isinstance(names, str) else names) if name not in namespace]


def _by_cmp(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: test(self.__cmp__(other), 0)


# Files


def _open(name: Any, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    newline = None if "U" in mode or sys.platform == "win32" else "\n"
    mode = mode.replace("U", "") or "r"
    mode = mode[0] + ("+" if "+" in mode else "") + ("b" if "b" in mode else "")  # 'rw' and 'wr' were accepted
    if mode in ("wb", "ab") and buffering:
        return text.Writer(open(name, mode, 0))
    if mode == "rb":
        return text.Reader(open(name, "rb", 0))
    if "b" in mode:
        return text.File(open(name, mode, buffering))
    options = {"encoding": "utf-8", "errors": "surrogateescape", "newline": newline, **options}
    return open(name, mode, buffering or 1, **options)


class _FileType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, (io.IOBase, text.File))

    def __call__(cls, *args: Any, **options: Any) -> Any:
        return _open(*args, **options)


# Built-in names


def _map(function: Any, *sequences: Any) -> list[Any]:
    from itertools import zip_longest

    if function is None:
        return list(sequences[0] if len(sequences) == 1 else zip_longest(*sequences))
    return [function(*items) for items in zip_longest(*sequences)]


def _filter(function: Any, sequence: Any) -> Any:
    kept = filter(function, sequence)
    return "".join(kept) if isinstance(sequence, str) else (tuple if isinstance(sequence, tuple) else list)(kept)


class _UnicodeType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, str)

    def __call__(cls, value: Any = "", encoding: str = "utf-8", errors: str = "strict") -> str:
        if hasattr(type(value), "__unicode__"):
            return str(value.__unicode__())
        if isinstance(value, (str, bytes)):
            return text.decode(text.as_text(value), encoding, errors)
        return str(shown_alone(value))


def _reload(module: Any) -> Any:
    return module if module.__name__ == "sys" else importlib.reload(module)


def import_all(name: str) -> None:
    exec(f"from {name} import *", sys._getframe(1).f_globals)


def local_variables() -> Any:
    """The caller's. Unlike ``locals()``, this keeps the names that ``exec`` adds, on every version of Python."""
    return sys._getframe(1).f_locals


BUILTINS: dict[str, Any] = {
    "__build_class__": _build_class,
    "StandardError": Exception,
    "apply": lambda function, args=(), kwargs=None: function(*args, **(kwargs or {})),
    "basestring": (str, bytes),
    "chr": text.character,
    "ord": text.code_of,
    "cmp": lambda x, y: int(x > y) - int(x < y),
    "file": _FileType("file", (), {}),
    "filter": _filter,
    "intern": sys.intern,
    "long": int,
    "map": _map,
    "max": _extreme(max),
    "min": _extreme(min),
    "open": _open,
    "range": lambda *bounds: list(range(*bounds)),
    "raw_input": input,
    "reduce": functools.reduce,
    "reload": _reload,
    "round": _round,
    "sorted": lambda items, *args, **options: sorted(items, **_ordering(*args, **options)),
    "unichr": chr,
    "unicode": _UnicodeType("unicode", (str,), {}),
    "xrange": range,
    "zip": lambda *sequences: list(zip(*sequences, strict=False)),
}
