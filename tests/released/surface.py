"""The names that a release's manual shows, and their signatures.

To record those of the checkout: python -m tests.released.surface
"""

import importlib
import inspect
import json
import lzma
import re
from pathlib import Path

import tensorfuse
from tensorfuse.config._backends import ROWS
from tensorfuse.legacy.dialect import aliases

DATA = Path(__file__).parent / "data"
DOCS = Path(__file__).parents[2] / "docs"
NOT_PROMISES = ("architecture.rst", "left-out.rst")


def parameters(thing):
    """Each parameter's name, kind and default; None for what has no signature that callers could lean on."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    plain = (bool, int, float, str, type(None))
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default) if type(p.default) in plain else "?"]
        for p in found
    ]


class Manual:
    """What the pages for users show: the words of their code, and the modules that the reference lists whole."""

    def __init__(self):
        text = "\n".join(page.read_text() for page in DOCS.rglob("*.rst") if page.name not in NOT_PROMISES)
        code = "\n".join(re.findall(r"``[^`]+``|^\s{3,}.*|^\.\. auto.*", text, re.MULTILINE))
        self.words = set(re.findall(r"\w+", code))
        dotted = re.findall(r"\b(?:tensorfuse|theano)((?:\.\w+)+)", code.replace("T.", "tensorfuse.tensor."))
        dotted += re.findall(r"``([a-z]\w*(?:\.\w+)*)", text)
        dotted += [f"tensor.{path}" for path in dotted]  # pages say ``nnet.conv2d``
        parts = [path.strip(".").split(".") for path in dotted]
        self.paths = {".".join(path[:n]) for path in parts for n in range(len(path) + 1) if all(path)}
        self.whole = {"tensor", *re.findall(r"automodule:: tensorfuse\.(\S+)", text)}

    def shows(self, path, name):
        return path in self.whole or path in self.paths and name in self.words


def _described(thing, manual):
    if not getattr(thing, "__module__", "").startswith("tensorfuse"):
        return {}
    if inspect.isfunction(thing):
        return {"parameters": parameters(thing)}
    if not inspect.isclass(thing):
        return {}
    shown = [name for name in dir(thing) if name in manual.words and not name.startswith("_")]
    members = {name: inspect.getattr_static(thing, name, None) for name in shown}
    return {
        "parameters": parameters(thing),
        "members": {name: parameters(x) if inspect.isfunction(x) else None for name, x in members.items()},
    }


def _names(path, module):
    """Those that it offers or defines, and not those that it only imports."""
    defined = [name for name, x in vars(module).items() if getattr(x, "__module__", None) == module.__name__]
    offered = dir(module) if path in ("", "config") else getattr(module, "__all__", defined)
    return sorted(name for name in {*offered, *aliases.names(path)} if not name.startswith("_"))


def record():
    manual, surface = Manual(), {}
    engines = {f"backend.{name}" for name in ROWS if name != "numpy"}  # they export the same names as it does
    for path in sorted(manual.paths - engines):
        if path in aliases.TABLE or path in aliases.MOVED or aliases.is_real(path):
            module = importlib.import_module(f"tensorfuse.{path}".rstrip("."))
            names = [name for name in _names(path, module) if manual.shows(path, name)]
            surface[path] = {name: _described(getattr(module, name), manual) for name in names}
    return surface


if __name__ == "__main__":
    text = json.dumps(record(), sort_keys=True)
    (DATA / f"surface-{tensorfuse.__version__}.json.xz").write_bytes(lzma.compress(text.encode()))
