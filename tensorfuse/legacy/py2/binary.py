"""Python 2's ``str`` where it came from a binary source."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorfuse.legacy.py2.text import as_text


class Bytes(np.bytes_):  # type: ignore[misc]
    """Bytes to a library that wants them, and text to whatever treats them as text.

    NumPy would read a subclass of plain ``bytes`` as an int8.
    """

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return bytes.__repr__(self)[1:]

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __hash__(self) -> int:
        return hash(str(self))

    def __int__(self) -> int:
        return int(str(self))

    def __float__(self) -> float:
        return float(str(self))

    def __bool__(self) -> bool:
        return len(self) > 0

    def __getitem__(self, key: Any) -> Any:
        found = bytes.__getitem__(self, key)
        return Bytes(bytes([found]) if isinstance(found, int) else found)

    def __iter__(self) -> Iterator[Any]:
        return iter(str(self))

    def __add__(self, other: Any) -> Any:
        return str(self) + other if isinstance(other, str) else Bytes(bytes.__add__(self, other))

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, str):  # a reader that starts from '' is still gathering bytes
            return other + str(self) if other else self
        return Bytes(bytes.__add__(other, self)) if isinstance(other, bytes) else NotImplemented

    def __mul__(self, count: Any) -> Bytes:
        return Bytes(bytes.__mul__(self, count))

    __rmul__ = __mul__

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def _through_text(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(str(self), name)(*map(as_text, args))


for _name in """
    __contains__ __eq__ __ge__ __gt__ __le__ __lt__ __mod__ __ne__ count encode endswith find format index lower lstrip
    partition replace rfind rindex rpartition rsplit rstrip split splitlines startswith strip title upper
""".split():
    setattr(Bytes, _name, _through_text(_name))
