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
    places = {}
    for row in restorations.TABLE:
        module = code([row.module]) if row.module else "Python"
        if isinstance(row, restorations.Behaviour):
            places.setdefault((f"{module}, behaviour", " "), []).append(row.description)
            continue
        names = code(restorations.renames(row.names)).replace("``*``", "NumPy's functions")
        if isinstance(row, restorations.Members):
            module = code(f"{row.module}.{name}" for name in row.classes.split())
        elif isinstance(row, restorations.Modules):
            module += ", modules"
        elif isinstance(row, restorations.Keywords):
            places.setdefault((f"{module}, keywords", "; "), []).append(f"{names} in {code(row.functions.split())}")
            continue
        places.setdefault((module, ", "), []).append(names)
    return table(("Where", "What is restored"), [(place, gap.join(parts)) for (place, gap), parts in places.items()])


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
