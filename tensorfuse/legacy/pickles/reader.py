"""What each of Theano's names stands for while one pickle is read."""

from __future__ import annotations

import copyreg
import pickle
from importlib import import_module
from typing import Any

from tensorfuse.graph.op import Op
from tensorfuse.graph.variable import Apply

_ADVICE = (
    "tensorfuse.legacy.load_arrays(path) gives its arrays by name, and tensorfuse.legacy.load(path, strict=False) "
    "gives everything else, with a placeholder for this."
)

# Classes whose stored attributes are those of ours. Their paths have moved between versions; their names have not.
_REBUILT = {
    "legacy.dialect.shims.stored": "Container TensorType=GpuArrayType Scalar=GpuArrayType GpuArrayType CudaNdarrayType "
    "CudaNdarray CudaNdarray_unpickler GpuArray_unpickler Constant=StoredConstant TensorConstant=GpuArrayConstant "
    "ScalarConstant=GpuArrayConstant GpuArrayConstant CudaNdarrayConstant",
    "graph.variable": "Variable SharedVariable scratchpad=Scratchpad Scratchpad "
    "TensorVariable ScalarVariable=TensorVariable GpuArrayVariable=TensorVariable CudaNdarrayVariable=TensorVariable "
    "TensorSharedVariable ScalarSharedVariable=TensorSharedVariable GpuArraySharedVariable=TensorSharedVariable "
    "CudaNdarraySharedVariable=TensorSharedVariable",
    "graph.types": "Generic",
    "loops": "OrderedUpdates",
    "sandbox.rng_mrg": "MRG_RandomStreams",
    "tensor.shared_randomstreams": "RandomStreams RandomStateSharedVariable",
    "ops.random": "RandomStateType",
    "sparse": "SparseType SparseVariable SparseConstant SparseTensorSharedVariable",
}
_HOMES = {
    old: (module, new or old)
    for module, names in _REBUILT.items()
    for old, _, new in (word.partition("=") for word in names.split())
}


class _StoredClass(type):
    """Lets a stand-in class be pickled again, though no module holds it."""


copyreg.pickle(_StoredClass, lambda cls: (stand_in, (cls._path,)))  # type: ignore


class Stored:
    """An object of Theano's, or in ``load_arrays`` of anyone's, as bare data: its class's name and its attributes."""

    _path = ""

    def __new__(cls, *args: Any, **options: Any) -> Stored:
        self = super().__new__(cls)
        self.__dict__["_arguments"] = args
        return self

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else (state,):
            if isinstance(part, dict):
                self.__dict__.update(part)
            elif part is not None:
                self.append(part)

    # A subclass of dict or list is filled through these.
    def __setitem__(self, key: Any, value: Any) -> None:
        self.__dict__.setdefault("_items", {})[key] = value

    def append(self, value: Any) -> None:
        self[len(self.__dict__.get("_items", ()))] = value

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Old programs keep ops, such as ``T.tanh``, as attributes, and call them after loading."""
        return import_module("tensorfuse.legacy.pickles.graphs").call(self, *args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self._path,), self.__dict__

    def __repr__(self) -> str:
        return f"<{self._path} from a pickle>"


def stand_in(path: str) -> Any:
    return _StoredClass(path.rpartition(".")[2], (Stored,), {"_path": path})


def _blank(path: str) -> Stored:
    return stand_in(path)()


class Unrebuilt(Op):
    """The op of a stored node that we cannot rebuild. The graph loads, and computing it is the error."""

    def __init__(self, name: str) -> None:
        self.name = name

    def perform(self, *args: Any) -> None:
        raise NotImplementedError(
            f"This graph came from a pickle of Theano's and holds {self.name}, which tensorfuse cannot rebuild. "
            "Build the expression again; the shared variables and inputs that were loaded can be used in it."
        )

    grad = make_node = perform  # type: ignore[assignment]

    def __str__(self) -> str:
        return self.name


class Reader:
    def __init__(self, strict: bool = True) -> None:
        self.strict = strict
        self.nodes: list[Apply] = []

    def find_class(self, module: str, name: str) -> Any:
        if name == "Apply":
            return self._node_class()
        if name in _HOMES:
            home, ours = _HOMES[name]
            return getattr(import_module(f"tensorfuse.{home}"), ours)
        if module == "theano.compile.function_module" and self.strict:
            raise pickle.UnpicklingError(
                f"This pickle holds a function that Theano compiled, which tensorfuse cannot rebuild. {_ADVICE}"
            )
        return _plain_function(module, name) or stand_in(f"{module}.{name}")

    def _node_class(self) -> type:
        nodes = self.nodes

        class StoredApply(Apply):
            def __setstate__(self, state: dict[str, Any]) -> None:
                self.__class__ = Apply  # type: ignore[assignment]
                self.__dict__.update(state, origin=None)
                nodes.append(self)

        return StoredApply

    def finish(self) -> None:
        """Graphs have cycles, so their nodes are translated only when everything has been read."""
        nodes, self.nodes[:] = list(self.nodes), []
        if nodes:
            import_module("tensorfuse.legacy.pickles.graphs").translate(nodes)


def _plain_function(module: str, name: str) -> Any:
    """Our function for one of Theano's, such as ``nnet.relu``, that an object kept."""
    if not (module.startswith("theano.tensor.") and name.islower()):
        return None
    for home in (module, module.rpartition(".")[0]):
        try:
            return getattr(import_module(home.replace("theano", "tensorfuse", 1)), name)
        except (ImportError, AttributeError):
            continue
    return None
