"""A program written against any release keeps working: its import paths, names and arguments are all still there."""

import importlib
import json
import lzma

import pytest

from tests.released.surface import DATA, parameters

RELEASES = {path.name: json.loads(lzma.decompress(path.read_bytes())) for path in DATA.glob("surface-*.json.xz")}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def refused_calls(old, new):
    """How a call that fitted the old parameters could fail, or mean something else, with the new ones."""
    if old is None or new is None:
        return []
    kinds, named = {kind for _, kind, _ in new}, {name: default for name, kind, default in new if "VAR" not in kind}
    order = [name for name, kind, _ in new if kind in POSITIONAL]
    problems = []
    for position, (name, kind, default) in enumerate(old):
        if "VAR" in kind:
            continue
        if kind in POSITIONAL and position >= len(order) and "VAR_POSITIONAL" not in kinds:
            problems.append(f"{name} cannot be given by position")
        if kind == "POSITIONAL_OR_KEYWORD" and name in order and order.index(name) != position:
            problems.append(f"{name} has moved")
        if kind != "POSITIONAL_ONLY" and name not in ("self", *named) and "VAR_KEYWORD" not in kinds:
            problems.append(f"{name} is gone")
        if default not in (None, "?") and named.get(name, default) != default:
            problems.append(f"the default of {name} was {default}")
    if not any("VAR" in kind for _, kind, _ in old):
        known = {name for name, _, _ in old} | set(order[: len(old)])
        problems += [
            f"{name} is new and required" for name, default in named.items() if not default and name not in known
        ]
    return problems


@pytest.mark.parametrize("release, path", [(name, path) for name, modules in RELEASES.items() for path in modules])
def test_names_and_signatures_are_kept(release, path):
    module = importlib.import_module(f"tensorfuse.{path}".rstrip("."))
    problems = []
    for name, was in RELEASES[release][path].items():
        if not hasattr(module, name):
            problems.append(f"{name} is gone")
            continue
        thing = getattr(module, name)
        problems += [f"{name}: {text}" for text in refused_calls(was.get("parameters"), parameters(thing))]
        for member, old in was.get("members", {}).items():
            if member not in dir(thing):
                problems.append(f"{name}.{member} is gone")
            elif old is not None:
                problems += [
                    f"{name}.{member}: {text}" for text in refused_calls(old, parameters(getattr(thing, member)))
                ]
    assert not problems


def test_a_changed_signature_is_noticed():
    old = parameters(lambda x, axis=0: None)
    assert not refused_calls(old, parameters(lambda x, axis=0, *, out=None: None))
    for changed in (lambda x: 0, lambda x, axis=1: 0, lambda axis, x=0: 0, lambda x, axis=0, *, out: 0):
        assert refused_calls(old, parameters(changed))
