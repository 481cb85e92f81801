"""The tables in the docs are made from those in the code. Run this file to write them again."""

import re
import textwrap
from pathlib import Path

import pytest

from tensorfuse.config import _options as options
from tensorfuse.legacy.dialect import aliases, left_out
from tensorfuse.legacy.libraries import restorations

DOCS = Path(__file__).parents[2] / "docs"


def wrap(text, first="", rest=""):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, 110, initial_indent=first, subsequent_indent=rest, **options)


def code(names):
    return ", ".join(f"``{name}``" for name in names)


def table(header, rows):
    lines = [".. list-table::", "   :header-rows: 1", ""]
    for left, right in [header, *rows]:
        lines += [f"   * - {left}", wrap(right, "     - ", "       ")]
    return "\n".join(lines)


def left_out_names():
    parts = []
    for key, modules in left_out.TABLE.items():
        title = key[0].upper() + key[1:]
        rows = [(code([f"theano.{path}".rstrip(".")]), code(names.split())) for path, names in modules.items()]
        parts += [f"{title}\n{'-' * len(title)}", wrap(left_out.REASONS[key]), table(("Module", "Names"), rows)]
    return "\n\n".join(parts)


def restored():
    def describe(row):
        if isinstance(row, restorations.Behaviour):
            return row.description
        names = code(restorations.renames(row.names)).replace("``*``", "NumPy's functions")
        if isinstance(row, restorations.Members):
            return f"Of {code(row.classes.split())}: {names}."
        if isinstance(row, restorations.Keywords):
            return f"{names} in {code(row.functions.split())}."
        return f"As modules: {names}." if isinstance(row, restorations.Modules) else f"{names}."

    modules = {}
    for row in restorations.TABLE:
        modules.setdefault(code([row.module]) if row.module else "Top level", []).append(describe(row))
    return table(("Module", "What is restored"), [(name, " ".join(parts)) for name, parts in modules.items()])


GENERATED = {
    ("left-out.rst", "left_out.py"): left_out_names,
    ("migrating.rst", "restorations.py"): restored,
    ("migrating.rst", "aliases.py"): lambda: wrap(code(p for p in aliases.TABLE if p and not aliases.is_real(p))),
    ("configuration.rst", "options.py"): lambda: wrap(code(sorted(options.INERT, key=str.lower))),
}


def current(page, source):
    pattern = rf"(?s)(\.\. generated from {source}\n).*?(\n\.\. end of generated text)"
    text, count = re.subn(pattern, lambda m: f"{m[1]}\n{GENERATED[page, source]()}\n{m[2]}", (DOCS / page).read_text())
    assert count == 1
    return text


@pytest.mark.parametrize("page, source", GENERATED)
def test_generated_text_is_current(page, source):
    assert (DOCS / page).read_text() == current(page, source), "Run: python tests/legacy/test_docs.py"


def test_each_honoured_option_is_described():
    page = (DOCS / "configuration.rst").read_text()
    assert [name for name in options.HONOURED if f"``{name}``" not in page] == []


if __name__ == "__main__":
    for page, source in GENERATED:
        (DOCS / page).write_text(current(page, source))
