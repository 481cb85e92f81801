"""The public names and signatures of a release. To record those of the checkout: python -m tests.released.surface"""

import importlib
import inspect
import json
import lzma
import pkgutil
from pathlib import Path

import tensorfuse
from tensorfuse.legacy import aliases

DATA = Path(__file__).parent / "data"
# The manual sends authors of operations and backends to these, so what they define is public even without __all__.
EXTENSION_POINTS = ["backend.contract", "backend.tracing", "backend.eager", "ops.primitive"]
INTERNAL = (
    "backend.",
    "plan",
    "ops.",
    "autodiff",
    "transform",
    "runtime",
    "export",
    "runner",
    "legacy.",
    "bench",
    "cli",
)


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


def _described(thing):
    if not getattr(thing, "__module__", "").startswith("tensorfuse"):
        return {}
    if inspect.isfunction(thing):
        return {"parameters": parameters(thing)}
    if not inspect.isclass(thing):
        return {}
    members = {name: inspect.getattr_static(thing, name, None) for name in dir(thing) if not name.startswith("_")}
    return {
        "parameters": parameters(thing),
        "members": {name: parameters(x) if inspect.isfunction(x) else None for name, x in members.items()},
    }


def _names(path, module):
    if path in EXTENSION_POINTS:
        return [name for name, x in vars(module).items() if getattr(x, "__module__", None) == module.__name__]
    if path in ("", "tensor", "config", "random", "tensor.linalg", "tensor.nnet"):
        own = [name for name in dir(module) if getattr(vars(module).get(name), "__module__", "tensorfuse") != "typing"]
        own = [name for name in own if name not in ("annotations", "import_module", "PathFinder", "TYPE_CHECKING")]
        things = {name: getattr(module, name) for name in own}
        ours = (inspect.ismodule, inspect.isclass, inspect.isfunction)
        return [
            name
            for name, x in things.items()
            if not any(test(x) for test in ours) or getattr(x, "__module__", "").startswith("tensorfuse")
        ] + aliases.names(path)
    return [*getattr(module, "__all__", ()), *aliases.names(path)]


def record():
    files = [item.name.partition(".")[2] for item in pkgutil.walk_packages(tensorfuse.__path__, "tensorfuse.")]
    paths = [path for path in files if not path.startswith(INTERNAL) and "._" not in f".{path}"]
    surface = {}
    for path in sorted(
        {*paths, *aliases.TABLE, *EXTENSION_POINTS, "backend.numpy"} - {"compat.six", "compat.six.moves"}
    ):
        module = importlib.import_module(f"tensorfuse.{path}".rstrip("."))
        names = [name for name in _names(path, module) if not name.startswith("_")]
        surface[path] = {name: _described(getattr(module, name)) for name in sorted(set(names))}
    return surface


if __name__ == "__main__":
    text = json.dumps(record(), sort_keys=True)
    (DATA / f"surface-{tensorfuse.__version__}.json.xz").write_bytes(lzma.compress(text.encode()))
