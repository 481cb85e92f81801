"""Read THEANO_FLAGS and .theanorc, however they were typed or saved."""

from __future__ import annotations

import codecs
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from tensorfuse.config._options import DEFAULTS, HONOURED

_SPELLINGS = {name.lower(): name for name in DEFAULTS}
_QUOTES = str.maketrans({"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\ufeff": None, "\u200b": None})
_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,\n])+""")


class Setting(NamedTuple):
    text: str
    origin: str


def read_settings() -> dict[str, Setting]:
    """What the files, and then the environment, set."""
    found: dict[str, Setting] = {}
    for path in _rc_paths():
        if os.path.isfile(path):
            found.update(_parse_rc(_read_text(path), path))
    found.update(parse_flags(os.environ.get("THEANO_FLAGS", "")))
    return found


def parse_flags(flags: str) -> Iterator[tuple[str, Setting]]:
    for entry in _entries(_unquote(_plain(flags))):
        key, equals, value = entry.partition("=")
        name = _option(key)
        if not equals:
            # A piece such as the end of -Wl,-rpath belongs to a compiler's option.
            if not entry.startswith(("-", "/")):
                _warn(f"THEANO_FLAGS has {entry!r} with no value, which is ignored. Write name=value.")
        elif name:
            yield name, Setting(_unquote(value), "THEANO_FLAGS")
        elif not entry.startswith("-"):
            _warn(f"THEANO_FLAGS has the unknown option {key.strip()!r}, which is ignored.{_suggestion(key)}")


def _entries(flags: str) -> Iterator[str]:
    for entry in _ENTRY.findall(flags):
        entry, start = _unquote(entry.strip(" \t\r\\;")), 0
        # People also separate options by spaces or semicolons, which may be inside a value too.
        for gap in re.finditer(r"[\s;]+(?=([\w.]+)\s*=)", entry):
            if _option(gap[1]):
                yield entry[start : gap.start()]
                start = gap.end()
        if entry:
            yield entry[start:]


def _rc_paths() -> list[str]:
    default = os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"] if sys.platform == "win32" else ["~/.theanorc"])
    return [os.path.expanduser(_unquote(path)) for path in os.environ.get("THEANORC", default).split(os.pathsep)]


def _read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        _warn(f"Cannot read the settings in {path}: {error.strerror}.")
        return ""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _parse_rc(text: str, path: str) -> Iterator[tuple[str, Setting]]:
    # configparser refuses or misreads too much of what is out there: indented lines, repeated keys, no header.
    section = "global"
    for number, line in enumerate(_plain(text).splitlines(), 1):
        line, origin = re.sub(r"(^|\s)[#;].*", "", line).strip(), f"{path}, line {number}"
        if header := re.match(r"\[([^\]]*)\]", line):
            section, line = header[1].strip().lower(), line[header.end() :].strip()
        if not line:
            continue
        key, *value = re.split(r"[=:]", line, maxsplit=1)
        name = _option(key if section in ("global", "default") else f"{section}.{key.strip()}")
        if name and value:
            text = re.sub(r"[#;].*|,$", "", value[0]) if name in HONOURED else value[0]
            yield name, Setting(_unquote(text), origin)
        elif (meant := _option(key.split()[0] if key.split() else "")) in HONOURED:
            _warn(f"{origin}: {line!r} is ignored. Write '{meant} = VALUE' in the section [global].")
        elif section == "global" and (hint := _suggestion(key)):
            _warn(f"{origin}: the unknown option {key.strip()!r} is ignored.{hint}")


def _option(key: str) -> str | None:
    return _SPELLINGS.get(_unquote(key).lower().removeprefix("global."))


def _plain(text: str) -> str:
    """Without what web pages and word processors leave in pasted text."""
    return "".join(" " if unicodedata.category(c) == "Zs" else c for c in text.translate(_QUOTES))


def _unquote(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return text[1:-1].strip()
    return text


def _suggestion(key: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key.strip(), HONOURED, 1, 0.75)
    return f" Did you mean {close[0]!r}?" if close else ""


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
