"""Writes theano_names.json: Theano's options and the public names of its modules. Run it with 1.0.5."""

import importlib
import json
import pkgutil
import types
from pathlib import Path

import theano

MODULES = """
    compile gof gradient sparse tensor tensor.extra_ops tensor.fft tensor.nlinalg tensor.slinalg tensor.nnet
    tensor.nnet.abstract_conv tensor.nnet.bn tensor.nnet.conv tensor.nnet.conv3d2d tensor.nnet.neighbours
    tensor.nnet.nnet tensor.nnet.sigm tensor.signal.conv tensor.signal.pool
"""


def is_public(module, name, value):
    """Whether the name is the module's own, and not something that it merely imported for its own use."""
    package = hasattr(module, "__path__")
    if isinstance(value, (type, types.FunctionType)):
        home = value.__module__ or ""
        return home.startswith(module.__name__) or (module is theano.tensor and home.startswith("theano"))
    if isinstance(value, theano.Op):
        return type(value).__module__ == module.__name__ or package
    return isinstance(value, theano.tensor.TensorType)


names = {}
for path in ["", *MODULES.split()]:
    module = importlib.import_module(f"theano.{path}".rstrip("."))
    found = {name for name, value in vars(module).items() if is_public(module, name, value)}
    found |= {item.name for item in pkgutil.iter_modules(getattr(module, "__path__", []))}
    names[path] = " ".join(sorted(name for name in found - {"tests"} if not name.startswith("_")))
options = " ".join(option.fullname for option in theano.configparser._config_var_list)
Path(__file__).with_name("theano_names.json").write_text(json.dumps({"names": names, "options": options}, indent=1))
