"""What a traced function takes from its globals and closure.

Those values are read when it is traced, so they are watched for a change. And where NumPy's own objects cannot work
with traced values, as in ``TABLE[index]``, a copy of the function is traced that has ours in their place.
"""

from __future__ import annotations

import dis
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib import import_module
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.graph.variable import _PACKAGE
from tensorfuse.numpy import _random
from tensorfuse.numpy._core.operands import operand
from tensorfuse.numpy._core.table import FUNCTIONS, numpys
from tensorfuse.numpy._namespace import traced

#: An array up to this size is compared with its old self at each call; a larger one only by identity.
SMALL_BYTES = 2**16
_MOST_ITEMS = 256  # of one list, dict or object
_LIBRARIES = (_PACKAGE, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_VALUES = (np.ndarray, np.number, np.bool_, int, float, complex, str)
_GENERATORS = (np.random.Generator, np.random.RandomState)


class Place(NamedTuple):
    """``read()`` gave ``value``."""

    read: Callable[[], object]
    value: Any


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


@cache
def _names(code: CodeType) -> tuple[list[str], set[str]]:
    """The globals that it loads, and every name that it has, attributes included."""
    loads = [op.argval for inner in _codes(code) for op in dis.get_instructions(inner) if op.opname == "LOAD_GLOBAL"]
    return list(dict.fromkeys(loads)), {name for inner in _codes(code) for name in inner.co_names}


def _held(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _item(items: list[object], i: int) -> object:
    return items[i] if i < len(items) else None


def places(roots: Iterable[object]) -> list[Place]:
    """The arrays, numbers and generators that these functions and objects name, and those that they name in turn."""
    found: list[Place] = []
    seen, attributes, objects = set[int](), set[str](), list[Any]()
    pending: list[Any] = [*roots]

    def visit(read: Callable[[], object]) -> None:
        if type(value := read()) is not type and issubclass(type(value), (*_VALUES, *_GENERATORS)):
            found.append(Place(read, value))
        else:
            pending.append(value)

    while pending:
        if id(x := pending.pop()) not in seen and not getattr(type(x), "_is_traced", False):
            seen.add(id(x))
            if isinstance(x, FunctionType):
                if x not in roots and x.__code__.co_filename.startswith(_LIBRARIES):
                    pending += [x.__wrapped__] if hasattr(x, "__wrapped__") else []
                else:
                    loads, names = _names(x.__code__)
                    attributes |= names
                    for read in (
                        *(partial(x.__globals__.get, name) for name in loads),
                        *(partial(_held, cell) for cell in x.__closure__ or ()),
                    ):
                        visit(read)
            elif isinstance(x, (MethodType, partial)):
                pending += [x.__func__, x.__self__] if isinstance(x, MethodType) else [x.func, x.args, x.keywords]
            elif isinstance(x, (dict, list, tuple)):
                for key in list(x if isinstance(x, dict) else range(len(x)))[:_MOST_ITEMS]:
                    visit(partial(x.get, key) if isinstance(x, dict) else partial(_item, x, key))  # type: ignore[arg-type]
            elif (
                hasattr(x, "__dict__")
                and not isinstance(x, (type, ModuleType))
                and not type(x).__module__.startswith("tensorfuse.")
            ):
                objects.append((x, set[str]()))
        for owner, done in objects if not pending else ():
            for name in sorted((attributes | {"__call__"}) - done):
                done.add(name)
                if name in vars(owner):
                    visit(partial(vars(owner).get, name))
                elif isinstance(method := getattr(type(owner), name, None), FunctionType):
                    pending.append(method)
    return found


def plain_generators(found: Iterable[Place]) -> list[Any]:
    """Those whose draws a trace would not notice, NumPy's global one among them."""
    own = (_random.Generator, _random.RandomState)
    return [np.random.mtrand._rand, *(x for _, x in found if isinstance(x, _GENERATORS) and not isinstance(x, own))]


def is_unchanged(new: object, old: object) -> bool:
    return type(new) is type(old) and not isinstance(old, (np.ndarray, *_GENERATORS)) and repr(new) == repr(old)


class Adapter:
    def __init__(self) -> None:
        self._done: dict[int, Any] = {}

    def adapted(self, x: Any) -> Any:
        if id(x) not in self._done:
            self._done[id(x)] = (x, x)  # the first keeps the id from being used again
            self._done[id(x)] = (x, self._made(x))
        return self._done[id(x)][1]

    def _made(self, x: Any) -> Any:
        if type(x) is np.ndarray and x.dtype.kind in "biufc":
            return operand(x)
        if type(x) in _GENERATORS:
            return _random.Lent(x)
        if isinstance(x, ModuleType):
            return import_module(f"tensorfuse.{x.__name__}") if x.__name__ in _MODULES else x
        if (path := _paths().get(id(x))) is not None:
            return traced(path)
        if isinstance(x, MethodType):
            return MethodType(self.adapted(x.__func__), x.__self__)
        if type(x) is partial:
            return partial(
                self.adapted(x.func),
                *map(self.adapted, x.args),
                **{key: self.adapted(y) for key, y in x.keywords.items()},
            )
        if not isinstance(x, FunctionType) or x.__code__.co_filename.startswith(_LIBRARIES):
            return x
        cells = tuple(CellType() for _ in x.__closure__ or ())
        copy = FunctionType(x.__code__, dict(x.__globals__), x.__name__, x.__defaults__, cells)
        copy.__kwdefaults__, self._done[id(x)] = x.__kwdefaults__, (x, copy)
        copy.__globals__.update(
            (name, self.adapted(x.__globals__[name])) for name in _names(x.__code__)[0] if name in x.__globals__
        )
        for cell, old in zip(cells, x.__closure__ or (), strict=True):
            cell.cell_contents = self.adapted(_held(old))
        return copy


_MODULES = ("numpy", "numpy.fft", "numpy.linalg", "numpy.random", "scipy", "scipy.linalg", "scipy.special")


@cache
def _paths() -> dict[int, str]:
    import_module("tensorfuse.numpy._special")
    return {id(real): path for path in FUNCTIONS if (real := numpys(path)) is not None}
