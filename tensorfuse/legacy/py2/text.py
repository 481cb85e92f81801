"""Python 2's ``str``, which was bytes and text at once.

In text, a byte above 127 stands as a lone surrogate, as in file names. So lengths and positions are those of the
bytes, and encoding gives the same bytes back.
"""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterable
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


def held(x: Any) -> Any:
    """Bytes that a library gave, as Python 2's ``str``."""
    if type(x) is not bytes:
        return x
    from tensorfuse.legacy.py2.binary import Bytes  # it imports NumPy, whose settings the program may yet choose

    return Bytes(x)


def has_raw_bytes(text: str) -> bool:
    return not text.isascii() and any("\udc80" <= c <= "\udcff" for c in text)


def decode(data: str | bytes, encoding: str = "ascii", errors: str = "strict") -> Any:
    """Text that holds no raw byte is decoded already, but some codecs were never about that."""
    text, encoding = as_text(data), encoding.replace("string", "unicode")
    name = codecs.lookup(encoding).name
    if name in ("hex", "base64", "zlib"):
        return held(codecs.decode(as_bytes(text), encoding))
    if name == "unicode-escape":
        return codecs.decode(text.encode("latin1", "backslashreplace"), encoding)
    return codecs.decode(as_bytes(text), encoding, errors) if isinstance(data, bytes) or has_raw_bytes(text) else text


def encode(data: str | bytes, encoding: str = "ascii", errors: str = "strict") -> Any:
    if codecs.lookup(encoding).name in ("hex", "base64", "zlib"):
        return held(codecs.encode(as_bytes(data), encoding))
    return held(as_text(data).encode(encoding, "surrogateescape" if errors == "strict" else errors))


def join(separator: str | bytes, parts: Iterable[Any]) -> Any:
    items = list(parts)
    joined = as_text(separator).join(map(as_text, items))
    is_binary = isinstance(separator, bytes) or items and all(isinstance(x, bytes) for x in items) and not separator
    return held(as_bytes(joined)) if is_binary else joined


def is_binary_file(x: object) -> bool:
    return isinstance(x, (io.BufferedIOBase, io.RawIOBase))


def method(owner: Any, name: str) -> Any:
    """The methods that give or take ``str``."""
    bound = getattr(owner, name, None)
    if name == "join" and isinstance(owner, (str, bytes)):
        return lambda parts: join(owner, parts)
    if isinstance(owner, (str, bytes)) and name in ("encode", "decode"):
        return lambda *args, **options: (encode if name == "encode" else decode)(owner, *args, **options)
    if bound is None or name in ("join", "encode", "decode"):
        return bound
    if name in ("write", "writelines"):
        if not (is_binary_file(owner) or isinstance(owner, io.TextIOBase)):
            return bound
        convert = as_bytes if is_binary_file(owner) else as_text
        return lambda data: bound(convert(data) if name == "write" else map(convert, data))
    if name == "communicate" and is_binary_file(getattr(owner, "stdin", None)):
        return lambda input=None: _lines(bound(as_bytes(input)))
    after = {"read": held, "getvalue": held, "readline": as_text}.get(name, _lines)
    return lambda *args, **options: after(bound(*args, **options))


def _lines(lines: Any) -> Any:
    """Also the pair that a child process wrote."""
    return type(lines)(map(as_text, lines)) if type(lines) in (list, tuple) else lines


METHODS = frozenset("communicate decode encode getvalue join read readline readlines write writelines".split())


class Lines:
    """Makes a class of binary files give its lines as text."""

    def __next__(self) -> str:
        return as_text(super().__next__())  # type: ignore[misc]


class Reader(Lines, io.BufferedReader):  # type: ignore[misc]
    pass


class Writer(io.BufferedWriter):
    def write(self, data: Any) -> int:
        return super().write(as_bytes(data))


class File:
    """Does the same for a binary file of any class, such as a temporary one."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __enter__(self) -> File:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.__exit__(*error)

    def __iter__(self) -> File:
        return self

    def __next__(self) -> str:
        if line := self._file.readline():
            return as_text(line)
        raise StopIteration

    def write(self, data: Any) -> int:
        return self._file.write(as_bytes(data))

    def writelines(self, lines: Iterable[Any]) -> None:
        self._file.writelines(map(as_bytes, lines))
