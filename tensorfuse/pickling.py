"""The stored form of variables, types, ops and functions; and how they are copied.

Each object is stored as ``load(version, kind, *fields)``, and our classes by their bare names, so they may move
between modules but keep their names. Nodes are written oldest first, so the depth of a graph is no limit.
"""

from __future__ import annotations

import copy
import pickle
import pkgutil
import threading
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse.compile.collect import declared_shapes
from tensorfuse.compile.compiled_function import Function
from tensorfuse.compile.io import In
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.types import TensorType, Type
from tensorfuse.graph.variable import Apply, Constant, Scratchpad, SharedVariable, Variable
from tensorfuse.ops.primitive import PRIMITIVES, Primitive
from tensorfuse.ops.with_gradient import WithGradient
from tensorfuse.plan.build import Task

__all__ = ["VERSION", "load"]

VERSION = 1
#: Objects of these packages are stored under their modules' paths. Version 0.1.0 wrote the paths on the left.
STORED_MODULES = {
    "legacy.scalar": "legacy.dialect.scalar",
    "legacy.shims": "legacy.dialect.shims",
    "runner": "legacy",
    "runner.images": "legacy.libraries.images",
    "runner.replacements": "legacy.libraries.replacements",
    "runner.versions": "legacy.libraries.old_setuptools",
}
Pattern = tuple[bool, ...]
_STRUCTURE = ("type", "owner", "index", "data", "container", "_fn_cache")


def load(version: int, kind: str, *fields: Any) -> Any:
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"This pickle has format version {version}; this tensorfuse reads up to {VERSION}. Upgrade tensorfuse."
        )
    return _LOADERS[kind](*fields)


def _stored(kind: str, *fields: Any, state: Any = None) -> tuple[Any, ...]:
    return load, (VERSION, kind, *fields), state or None


class _Value:
    """An array, a sparse matrix or a RandomState. NumPy's own pickles of these do not open on its older versions."""

    def __init__(self, value: Any, storage: Storage | None) -> None:
        self.value, self.storage = value, storage

    def __reduce__(self) -> Any:
        if isinstance(self.value, np.ndarray):
            return _stored("array", self.value.dtype.str, self.value.shape, self.value.tobytes())
        if _is_compressed(self.value):
            parts = (self.value.data, self.value.indices, self.value.indptr)
            return type(self.value), (tuple(map(_portable, parts)), tuple(map(int, self.value.shape)))
        return _stored("random_state", *map(_portable, self.value.get_state()))


def _is_compressed(value: object) -> bool:
    return type(value).__name__ in ("csr_matrix", "csc_matrix", "csr_array", "csc_array")


def _portable(value: Any, storage: Storage | None = None) -> Any:
    is_array = type(value) is np.ndarray and value.dtype.kind in "biufc"
    if is_array or _is_compressed(value) or type(value).__name__ == "RandomState":
        return _Value(value, storage)
    return value


def _array(dtype: str, shape: tuple[int, ...], data: bytes) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape).astype(np.dtype(dtype).name)


def _random_state(*state: Any) -> Any:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


# Classes: ours by name alone, the user's as pickle finds them.


def _class_key(cls: type) -> Any:
    return cls.__name__ if cls.__module__.startswith("tensorfuse.") else cls


def _find(look: Callable[[], Any], name: str) -> Any:
    if (found := look()) is None:
        for package in ("ops", "tensor", "random", "sparse", "loops", "compile"):
            module = import_module(f"tensorfuse.{package}")
            for item in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
                import_module(item.name)
    if (found := found or look()) is None:
        raise pickle.UnpicklingError(f"This pickle holds a {name}, which this tensorfuse lacks. Upgrade tensorfuse.")
    return found


def _class(base: type, key: Any) -> Any:
    def look() -> Any:
        classes = [base]
        for cls in classes:
            if _class_key(cls) == key:
                return cls
            classes += cls.__subclasses__()
        return None

    return _find(look, key) if isinstance(key, str) else key


def _bare(base: type, key: Any, attributes: dict[str, Any]) -> Any:
    thing = object.__new__(_class(base, key))
    thing.__dict__.update(attributes)
    return thing


def _primitive(key: Any, params: dict[str, Any]) -> Primitive:
    if isinstance(key, tuple):
        return _bare(Primitive, key[0], params)
    if key == "custom_gradient":  # how version 0.1.0 stored an OpFromGraph's node
        return WithGradient(params["source"], len(params["source"].outputs))
    return _find(lambda: PRIMITIVES.get(key), key)(**params)


def _reduce_primitive(op: Primitive) -> Any:
    key = next((name for name, cls in PRIMITIVES.items() if cls is type(op)), None)
    return _stored("primitive", key, op.params) if key else _stored("primitive", (_class_key(type(op)),), vars(op))


def _reduce_type(kind: Any) -> Any:
    if type(kind) is TensorType:
        lengths = () if kind.unsized is kind else (kind.shape,)
        return _stored("tensor_type", kind.dtype, kind.broadcastable, kind.name, *lengths)
    return _stored("type", _class_key(type(kind)), vars(kind))


def _tensor_type(dtype: str, pattern: Pattern, name: str | None, shape: tuple[int | None, ...] | None = None) -> Type:
    return TensorType(dtype, name=name, shape=pattern if shape is None else shape)


def _restore_type(kind: TensorType, state: dict[str, Any]) -> None:
    """From a pickle that Theano wrote."""
    TensorType.__init__(kind, state["dtype"], state["broadcastable"], state.get("name"))


# Nodes.


class _Pickler(threading.local):
    """Stands first in each node. A pickler asks for its form only once, which tells that a new one has begun."""

    def __init__(self) -> None:
        self.written: weakref.WeakSet[Apply] = weakref.WeakSet()

    def __reduce__(self) -> Any:
        self.written.clear()
        return tuple, ()

    def __contains__(self, x: Any) -> bool:
        return x.owner in self.written


_pickler = _Pickler()


class _Ancestors:
    """The nodes above one node that are not written yet, oldest first."""

    def __init__(self, node: Apply) -> None:
        self.node = node

    def __reduce__(self) -> Any:
        _pickler.written.add(self.node)
        return list, (toposort(self.node.inputs, _pickler),)


def _reduce_node(node: Apply) -> Any:
    outputs = [(_class_key(type(x)), x.type) for x in node.outputs]
    # A default update leads back to this node. Its own list of inputs would then be met half loaded, so give a copy.
    fields = (_pickler, _Ancestors(node), node.op, list(node.inputs), outputs, node.origin)
    return _stored("node", *fields, state={"tag": node.tag} if "tag" in vars(node) else None)


def _node(_: Any, __: Any, op: Any, inputs: list[Variable], outputs: list[tuple[Any, Any]], origin: Any) -> Apply:
    return Apply(op, inputs, [_leaf(key, kind, {}) for key, kind in outputs], origin)


def _leaf(key: Any, kind: Any, contents: dict[str, Any]) -> Variable:
    return _bare(Variable, key, {"type": kind, "owner": None, "index": None, "name": None, **contents})


def _attributes(x: Any) -> dict[str, Any]:
    return {
        key: value for key, value in vars(x).items() if key not in _STRUCTURE and (key, value is None) != ("name", True)
    }


def _reduce_variable(x: Variable) -> Any:
    if x.owner is not None:
        return _stored("output", x.owner, x.index, state=_attributes(x))
    contents = {"data": _portable(x.data)} if isinstance(x, Constant) else {}
    if isinstance(x, SharedVariable):
        contents = {"container": x.container}
    return _stored("leaf", _class_key(type(x)), x.type, contents, state=_attributes(x))


def _restore_variable(x: Variable, state: dict[str, Any]) -> None:
    vars(x).update(state)
    if lengths := getattr(state.get("tag"), "fixed_shape", None):  # where version 0.1.0 kept an input's lengths
        x.type = TensorType(x.type.dtype, shape=lengths)


def _reduce_storage(storage: Storage) -> Any:
    return _stored("storage", storage.type, _portable(storage.get(), storage), storage.strict, storage.allow_downcast)


def _storage(kind: Any, value: Any, strict: bool, allow_downcast: bool | None) -> Storage:
    storage = Storage(kind, strict, allow_downcast)
    storage.copies = {None: value}
    return storage


def _reduce_function(f: Function) -> Any:
    specs = [
        (s.variable, s.name, _portable(f._defaults[i].value), s.update, s.strict, s.allow_downcast)
        for i, s in enumerate(f._specs)
    ]
    extra = {key: value for key, value in vars(f).items() if not key.startswith("_") and key != "profile"}
    task = f._task
    return _stored("function", task.graph, task.updated, list(f._states), specs, f._structure, f._options, state=extra)


def _function(graph: Graph, updated: Any, states: Any, specs: Any, structure: Any, options: dict[str, Any]) -> Function:
    inputs = [
        In(x, name, value, update, strict=strict, allow_downcast=downcast, autoname=False)
        for x, name, value, update, strict, downcast in specs
    ]
    task = Task(graph, len(inputs), updated, declared_shapes(spec.variable for spec in inputs))
    return Function.restored(task, states, inputs, structure, options)


_LOADERS: dict[str, Any] = {
    "array": _array,
    "random_state": _random_state,
    "tensor_type": _tensor_type,
    "type": lambda key, attributes: _bare(Type, key, attributes),
    "primitive": _primitive,
    "graph": Graph,
    "node": _node,
    "output": lambda node, index: node.outputs[index],
    "leaf": _leaf,
    "tag": Scratchpad,
    "storage": _storage,
    "function": _function,
}


# Copies.


def _copy_variable(x: Any) -> Any:
    return _bare(Variable, type(x), {key: value for key, value in vars(x).items() if key != "_fn_cache"})


def _deepcopy_variable(x: Variable, memo: dict[int, Any]) -> Variable:
    class Copied:
        def __contains__(self, item: Any) -> bool:
            return id(item) in memo

    nodes = toposort([x], Copied())
    pairs = []
    for old in (x, *(item for node in nodes for item in (*node.inputs, *node.outputs))):
        if id(old) not in memo:
            memo[id(old)] = new = _copy_variable(old)
            new.owner = None
            pairs.append((old, new))
    for node in nodes:
        inputs, outputs = ([memo[id(item)] for item in group] for group in (node.inputs, node.outputs))
        memo[id(node)] = Apply(node.op, inputs, outputs, node.origin)
    for old, new in pairs:
        vars(new).update(copy.deepcopy(_attributes(old), memo))
        if isinstance(old, SharedVariable):
            new.container = copy.deepcopy(old.container, memo)
    return memo[id(x)]


#: The methods by which ``pickle`` and ``copy`` reach this module. ``tensorfuse.assembly`` attaches them.
METHODS: dict[type, dict[str, Callable[..., object]]] = {
    Type: {"__reduce__": _reduce_type},
    TensorType: {"__setstate__": _restore_type},
    Primitive: {"__reduce__": _reduce_primitive},
    Graph: {"__reduce__": lambda graph: _stored("graph", graph.inputs, graph.outputs, graph.checks)},
    Scratchpad: {"__reduce__": lambda tag: _stored("tag", state=vars(tag))},
    Storage: {
        "__reduce__": _reduce_storage,
        "__deepcopy__": lambda storage, memo: storage.twin(),
    },
    Variable: {
        "__reduce__": _reduce_variable,
        "__setstate__": _restore_variable,
        "__copy__": _copy_variable,
        "__deepcopy__": _deepcopy_variable,
    },
    Apply: {
        "__reduce__": _reduce_node,
        "__copy__": Apply.clone,
        "__deepcopy__": lambda node, memo: copy.deepcopy(node.outputs[0], memo).owner,
    },
    Function: {"__reduce__": _reduce_function, "__copy__": Function.copy},
}
