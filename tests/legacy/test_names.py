"""Each name that programs use, and each public name of Theano, either exists or says why not."""

import importlib
import inspect
import json
import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.legacy.dialect import aliases, left_out

DATA = Path(__file__).parent / "data"
RECORDED = json.loads((DATA / "theano_names.json").read_text())["names"]


def module(path):
    return importlib.import_module(f"tensorfuse.{path}".rstrip("."))


def fault(path, name):
    reason = left_out.reason(path, name)
    try:
        getattr(module(path), name)
    except AttributeError as error:
        return None if reason and str(error) == reason else f"{path}.{name} is missing: {error}"
    return reason and f"{path}.{name} exists, and is listed as left out"


@pytest.mark.parametrize("path", RECORDED)
def test_public_names_of_theano(path):
    assert [found for name in RECORDED[path].split() if (found := fault(path, name))] == []


def test_what_is_listed_as_left_out_is():
    listed = [(path, name) for row in left_out.TABLE.values() for path, names in row.items() for name in names.split()]
    assert [found for path, name in listed if name.isidentifier() and (found := fault(path, name))] == []


def takes(function, keyword):
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def test_names_and_keywords_that_programs_use():
    x, w = T.matrix() + 1, tensorfuse.shared(np.zeros(2))
    x.tag.test_value, w.default_update = np.ones((1, 1)), w + 1
    streams = [module("sandbox.rng_mrg").MRG_RandomStreams(), module("tensor.shared_randomstreams").RandomStreams()]
    roots = {"TensorVariable": [x], "SharedVariable": [w], "RandomStreams": streams, "THEANO_FLAGS": [module("config")]}

    def works(root, path, keyword):
        try:
            found = reduce(getattr, path, root)
        except AttributeError:
            return path[:2] == ["gof", "ParamsType"]  # for C code
        return not keyword or takes(found, keyword)

    missing = []
    for line in (DATA / "names_in_use.txt").read_text().split():
        name, _, keyword = line.rstrip("=)").partition("(")
        root, *path = re.split("[.:]", name)
        if not any(works(item, path, keyword) for item in roots.get(root, [tensorfuse])):
            missing.append(line)
    assert missing == []


@pytest.mark.parametrize("path", [path for path in aliases.TABLE if "six" not in path])
def test_each_alias_leads_somewhere(path):
    for name in aliases.names(path):
        getattr(module(path), name)


def test_importing_a_module_does_not_hide_the_function_of_that_name():
    from tensorfuse.compile.function import function
    from tensorfuse.scan_module.scan import scan
    from tensorfuse.tensor.var import TensorVariable

    assert tensorfuse.compile.function is function and tensorfuse.scan_module.scan is scan
    assert isinstance(T.var(T.vector()), TensorVariable)


def test_imports_give_the_reason_too():
    with pytest.raises(ImportError, match="theano.gof.local_optimizer is left out.*optimiser"):
        from tensorfuse.gof import local_optimizer  # noqa: F401
    with pytest.raises(ImportError, match="theano.typed_list is left out"):
        import tensorfuse.typed_list  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import tensorfuse.gof.nothing  # noqa: F401
