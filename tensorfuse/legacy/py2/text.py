"""Python 2's ``str``, which was bytes and text at once.

In text, a byte above 127 stands as a lone surrogate, as in file names. So lengths and positions are those of the
bytes, and encoding gives the same bytes back.
"""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def as_text(x: Any) -> Any:
    return bytes.decode(x, "ascii", "surrogateescape") if isinstance(x, bytes) else x


def as_bytes(x: Any) -> Any:
    return x.encode("utf-8", "surrogateescape") if isinstance(x, str) else x


def readable(x: str | bytes) -> str:
    return as_bytes(x).decode("utf-8", "replace")


def character(code: int) -> str:
    return as_text(bytes([code]))


def code_of(x: str | bytes) -> int:
    return ord(x) - 0xDC00 if 0xDC80 <= ord(x) <= 0xDCFF else ord(x)


class Bytes(bytes):
    """Bytes to a library that wants them, and text to whatever treats them as text."""

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return super().__repr__()[1:]

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __hash__(self) -> int:
        return hash(str(self))

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Bytes([found] if isinstance(found, int) else found)

    def __iter__(self) -> Iterator[Any]:
        return iter(str(self))

    def __add__(self, other: Any) -> Any:
        return str(self) + other if isinstance(other, str) else Bytes(super().__add__(other))

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, str):  # a reader that starts from '' is still gathering bytes
            return other + str(self) if other else self
        return Bytes(bytes(other) + bytes(self)) if type(other) is bytes else NotImplemented

    def __mul__(self, count: Any) -> Bytes:
        return Bytes(super().__mul__(count))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def decode(self, encoding: str = "ascii", errors: str = "strict") -> str:
        return decode(str(self), encoding, errors)


def _through_text(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(str(self), name)(*map(as_text, args))


for _name in """
    __contains__ __eq__ __ge__ __gt__ __le__ __lt__ __mod__ __ne__ count encode endswith find format index lower lstrip
    partition replace rfind rindex rpartition rsplit rstrip split splitlines startswith strip title upper
""".split():
    setattr(Bytes, _name, _through_text(_name))


def held(x: Any) -> Any:
    return Bytes(x) if type(x) is bytes else x


def _is_escaped(text: str) -> bool:
    return not text.isascii() and any("\udc80" <= c <= "\udcff" for c in text)


def decode(text: str, encoding: str = "ascii", errors: str = "strict") -> Any:
    """Text that holds no raw byte is decoded already, but some codecs were never about that."""
    encoding = encoding.replace("string", "unicode")
    name = codecs.lookup(encoding).name
    if name in ("hex", "base64", "zlib"):
        return held(codecs.decode(as_bytes(text), encoding))
    if name == "unicode-escape":
        return codecs.decode(text.encode("latin1", "backslashreplace"), encoding)
    return codecs.decode(as_bytes(text), encoding, errors) if _is_escaped(text) else text


def encode(text: str, encoding: str = "ascii", errors: str = "strict") -> Any:
    if codecs.lookup(encoding).name in ("hex", "base64", "zlib"):
        return held(codecs.encode(as_bytes(text), encoding))
    return Bytes(text.encode(encoding, "surrogateescape" if errors == "strict" else errors))


def join(separator: str | bytes, parts: Iterable[Any]) -> Any:
    items = list(parts)
    joined = as_text(separator).join(map(as_text, items))
    is_binary = isinstance(separator, bytes) or items and all(isinstance(x, bytes) for x in items) and not separator
    return Bytes(as_bytes(joined)) if is_binary else joined


def method(owner: Any, name: str) -> Any:
    """The methods that give or take ``str``."""
    bound = getattr(owner, name, None)
    if name == "join" and isinstance(owner, (str, bytes)):
        return lambda parts: join(owner, parts)
    if isinstance(owner, (str, Bytes)) and name in ("encode", "decode"):
        return lambda *args, **options: (encode if name == "encode" else decode)(str(owner), *args, **options)
    if bound is None or name in ("join", "encode", "decode"):
        return bound
    if name == "write":
        is_binary = isinstance(owner, (io.BufferedIOBase, io.RawIOBase))
        convert = as_bytes if is_binary else as_text if isinstance(owner, io.TextIOBase) else None
        return bound if convert is None else lambda data: bound(convert(data))
    after = {"read": held, "readline": as_text}.get(name, _lines)
    return lambda *args, **options: after(bound(*args, **options))


def _lines(lines: Any) -> Any:
    return list(map(as_text, lines)) if type(lines) is list else lines


METHODS = frozenset("decode encode join read readline readlines write".split())


class Lines:
    """Makes a class of binary files give its lines as text."""

    def __next__(self) -> str:
        return as_text(super().__next__())  # type: ignore[misc]


class Reader(Lines, io.BufferedReader):  # type: ignore[misc]
    pass


class Writer(io.BufferedWriter):
    def write(self, data: Any) -> int:
        return super().write(as_bytes(data))
