"""Two values that a variable may have, as one structure with arrays in the places where they differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard, cast

import numpy as np

from tensorfuse.graph.types import kind_of
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, DType, Shape, new, weak
from tensorfuse.numpy._core.numbers import PYTHON, Number
from tensorfuse.numpy._core.operands import in_dtype, is_array, is_one, is_static, operand, result_type, same, size_of
from tensorfuse.numpy._core.tracing import Scope
from tensorfuse.ops.axes import Dim, with_pattern
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.shape import broadcast
from tensorfuse.trace.flow import piles, tables
from tensorfuse.trace.outside import containers, mirrors
from tensorfuse.trace.outside.places import MISSING, equal, is_plain

Path = tuple[Hashable, ...]
_DEEPEST = 8


class Unlike(Exception):
    """Its argument says what two values cannot be one."""


class Maybe(NamedTuple):
    """A variable that has a value only if ``is_set``. Otherwise it has none, or is None."""

    value: object
    is_set: object
    otherwise: object = MISSING


def may_be_none(x: object) -> TypeGuard[Maybe]:
    return type(x) is Maybe and x.otherwise is None


def is_numeric(x: object) -> bool:
    if type(x) is np.ndarray:
        return kind_of(x.dtype) in "biufc"
    return is_array(x) or type(x) in (Number, *PYTHON) or issubclass(type(x), (np.number, np.bool_))


def as_array(x: object) -> Array:
    a = operand(x)
    a._weak |= not is_array(x) and x.__class__ is bool
    return a


def parts_of(x: Any) -> dict[Hashable, object] | None:
    if type(x) is tables.Table:
        return {"numbers": x.numbers}
    if isinstance(x, piles.Held):
        return None if type(x) is piles.Bucket else {"state": x.state}
    if issubclass(type(x), (tuple, list)):
        return dict(enumerate(x))
    if issubclass(type(x), dict):
        return dict(x)
    return dict(vars(x)) if issubclass(type(x), mirrors.Fields) and not isinstance(x, type) else None


def _rebuilt(x: Any, parts: Mapping[Hashable, object]) -> object:
    if type(x) is tables.Table:
        return x.on(as_array(parts["numbers"]))
    if isinstance(x, (piles.Pile, piles.Buckets)):
        return x.on(cast(piles.State, parts["state"]))
    kind = x.__class__ if type(x) in containers.LAZY else type(x)
    made, base = mirrors.blank(kind, parts.values()), containers.base_of(kind)
    if base is object:
        vars(made).update(parts)
    elif base is not tuple:
        containers.fill(made, base, [*parts.values()] if base is list else [y for pair in parts.items() for y in pair])
    return made


def described(x: object) -> str:
    if is_numeric(x):
        a = operand(x)
        return f"{a.dtype} of shape ({', '.join(str(n) if type(n) is int else '?' for n in a.shape)})"
    if issubclass(type(x), (tuple, list, dict)):
        return f"a {x.__class__.__name__} of {len(x)}"  # type: ignore[arg-type]
    return "no value" if x is MISSING else f"{x!r:.40}" if is_plain(x) else f"a {x.__class__.__name__}"


def differences(
    a: object, b: object, seen: Callable[[object], None], path: Path = ()
) -> Iterator[tuple[Path, Any, Any]]:
    """The numbers and arrays in which they differ. ``seen`` is told of each container that can be changed."""
    if a is b or is_plain(a) and equal(a, b):
        return
    if is_numeric(a) and is_numeric(b) and operand(a).ndim == operand(b).ndim:
        yield path, a, b
        return
    tables.agree(a, b)
    ours, theirs = (parts_of(a), parts_of(b)) if a.__class__ is b.__class__ and piles.agree(a, b) else (None, None)
    if ours is None or theirs is None or list(ours) != list(theirs) or len(path) > _DEEPEST:
        raise Unlike(f"{described(a)} or {described(b)}")
    for x in () if isinstance(a, tuple) else (a, b):
        seen(x)
    for key in ours:
        yield from differences(ours[key], theirs[key], seen, (*path, key))


def made_in(scope: Scope, x: Any, is_old: Callable[[object], bool], path: Path = ()) -> Iterator[tuple[Path, Array]]:
    """The arrays in ``x`` that have no meaning outside the scope."""
    if type(x) is Array:
        if not scope.is_within(x._memory.scope) or x._memory.scope is scope or x._parent is not None and not is_old(x):
            yield path, x
    elif not is_old(x) and len(path) <= _DEEPEST:
        for key, part in (parts_of(x) or {}).items():
            yield from made_in(scope, part, is_old, (*path, key))


def at(x: object, path: Path) -> Any:
    for key in path:
        x = (parts_of(x) or {})[key]
    return x


def replaced(x: object, leaves: Mapping[Path, object], seen: Callable[[object], None] = id) -> object:  # type: ignore[assignment]
    """``x`` with other things in some places. ``seen`` is told of each new container that can be changed."""
    if not leaves or () in leaves:
        return leaves.get((), x)
    parts = parts_of(x) or {}
    for key in {path[0] for path in leaves}:
        parts[key] = replaced(parts[key], {path[1:]: y for path, y in leaves.items() if path[0] == key}, seen)
    made = _rebuilt(x, parts)
    if not isinstance(made, tuple):
        seen(made)
    return made


class Kind(NamedTuple):
    """What some arrays have in common. A length is None where they differ."""

    dtype: DType
    weak: bool
    scalar: bool
    shape: Shape

    @classmethod
    def of(cls, a: Array, outer: Scope) -> Kind:
        shape = (n if is_static([n]) or outer.is_within(operand(n)._memory.scope) else None for n in a.shape)
        return cls(a.dtype, a._weak, a._scalar, tuple(shape))

    def joined(self, other: Kind) -> Kind:
        """Numbers take NumPy's promotion."""
        if self.dtype != other.dtype and not (self.scalar and other.scalar):
            raise Unlike(f"an array of {self.dtype} or one of {other.dtype}")
        shape = tuple(n if same(n, m) else None for n, m in zip(self.shape, other.shape, strict=True))
        dtype = result_type(*(kind.array(kind.placeholder()) if kind.weak else kind.dtype for kind in (self, other)))
        return Kind(dtype, self.weak and other.weak, self.scalar and other.scalar, shape)

    def is_same(self, other: Kind) -> bool:
        return self[:3] == other[:3] and all(map(same, self.shape, other.shape))

    def placeholder(self) -> Variable:
        return tensor_type(self.dtype.name, tuple(map(is_one, self.shape)))()

    def value(self, a: Array) -> Variable:
        return with_pattern(in_dtype(a, self.dtype), list(map(is_one, self.shape)))

    def unread(self) -> Variable:
        """For where there is no value."""
        zero = constant(0, self.dtype)
        sizes = [2 if n is None else size_of(n) for n in self.shape]
        return with_pattern(broadcast(zero, sizes), list(map(is_one, self.shape))) if sizes else zero

    def array(self, value: Variable) -> Array:
        shape = tuple(weak(Dim(axis)(value)) if n is None else n for axis, n in enumerate(self.shape))
        a = new(value, shape, scalar=self.scalar)
        a._weak = self.weak
        return a
