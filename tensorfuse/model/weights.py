"""``Weights``: the variables behind some outputs, as a dict or one flat vector."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from tensorfuse.backend.session import Session
from tensorfuse.export.exportable import unique_names
from tensorfuse.graph.traversal import inputs
from tensorfuse.graph.types import Generic
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.model import checkpoints, state
from tensorfuse.model.stored_tree import StoredTree
from tensorfuse.ops.primitive import is_tensor


def flatten(tree: Any) -> list[Any]:
    """The leaves of nested lists, tuples and dicts."""
    if isinstance(tree, (list, tuple, Mapping)):
        return [leaf for item in (tree.values() if isinstance(tree, Mapping) else tree) for leaf in flatten(item)]
    return [tree]


def is_tensorflows(x: Any) -> bool:
    return any(cls.__module__.startswith("tensorflow.") for cls in type(x).__mro__)


def _is_symbolic(x: Any) -> bool:
    return isinstance(x, Variable) or is_tensorflows(x)


class Weights:
    """The array variables that ``outputs`` depend on, random state aside, and any ``input_variables``.

    ``variables`` maps names to them. An unnamed one is "variable", and a repeated name gets _1, _2, ... in the order
    in which the outputs use them. ``sess`` matters only for TensorFlow's own graph variables; by default it is the
    session that owns their graph.

    ``outputs`` may instead be a tree of arrays, numbers and generators, such as parameters with an optimiser's state.
    Each is named by its path. The tree itself is never written: ``tree`` is a new one, with the values now.
    """

    def __init__(self, outputs: Any, sess: Any = None, input_variables: Iterable[Any] | None = None) -> None:
        roots, extra = flatten(outputs), list(input_variables or ())
        self._tree: StoredTree | None = None
        if roots and not any(map(_is_symbolic, roots)):
            self._tree = StoredTree(outputs)
            roots, extra = [], [*self._tree.variables, *extra]
        for x in (*roots, *extra):
            if not _is_symbolic(x):
                raise TypeError(
                    f"Weights needs symbolic outputs and variables, or else a tree of arrays; got a {type(x).__name__} "
                    "among variables."
                )
        leaves = inputs(x for x in reversed(roots) if isinstance(x, Variable))
        found = [x for x in leaves if isinstance(x, SharedVariable) and is_tensor(x) and not state.is_random_state(x)]
        if native := [x for x in roots if not isinstance(x, Variable)]:
            found += state.tensorflow_models().find_variables(native)
        distinct: dict[int, Any] = {}
        for x in (*found, *extra):
            if not (isinstance(x, SharedVariable) or is_tensorflows(x) and state.tensorflow_models().is_variable(x)):
                raise TypeError(f"input_variables must hold shared variables; got {x}, which holds no value.")
            distinct.setdefault(id(x.container if isinstance(x, SharedVariable) else x), x)
        named = [
            x if isinstance(x, Variable) else Variable(Generic(), name=state.tensorflow_models().name(x))
            for x in distinct.values()
        ]
        self.variables: dict[str, Any] = dict(zip(unique_names(named, "variable"), distinct.values(), strict=True))
        self.set_session(sess)

    @property
    def tree(self) -> Any:
        """A tree like the one that was given, of copies of the values. Its arrays are NumPy's."""
        if self._tree is None:
            raise AttributeError(
                "These Weights were made of symbolic outputs, so they have no tree. Use get_weights()."
            )
        return self._tree.now()

    def set_session(self, sess: Any) -> None:
        self.sess = sess

    @property
    def _tf_session(self) -> Any:
        sess = getattr(self.sess, "sess", self.sess)  # a Sandbox's
        return getattr(sess.engine, "sess", None) if isinstance(sess, Session) else sess

    def get_weights(self) -> dict[str, np.ndarray]:
        return state.read(self.variables, self._tf_session)

    def set_weights(self, new_weights: Mapping[str, Any]) -> None:
        """Set some or all. An unknown name or a wrong shape is an error, and then nothing is set."""
        if not isinstance(new_weights, Mapping):
            raise TypeError(f"set_weights takes a dict by name; got a {type(new_weights).__name__}. See set_flat.")
        state.write(self.variables, new_weights, self._tf_session)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: state.shape_of(key, x, self._tf_session) for key, x in self.variables.items()}

    def get_flat_size(self) -> int:
        return sum(map(prod, self._shapes().values()))

    def get_flat(self) -> np.ndarray:
        return np.concatenate([value.ravel() for value in self.get_weights().values()] or [np.zeros(0)])

    def set_flat(self, new_weights: Any) -> None:
        flat, shapes = np.asarray(new_weights), self._shapes()
        ends = np.cumsum([0, *map(prod, shapes.values())])
        if flat.shape != (ends[-1],):
            raise ValueError(f"Expected a vector of {ends[-1]} values; got the shape {flat.shape}. Nothing was set.")
        self.set_weights(
            {key: flat[a:b].reshape(shapes[key]) for key, a, b in zip(shapes, ends, ends[1:], strict=False)}
        )

    def save(self, path: checkpoints.Path, exclude_scopes: Iterable[str] | None = None) -> None:
        """Write a safetensors file, atomically."""
        checkpoints.save(path, self.variables, self._tf_session, exclude_scopes)

    def load(
        self,
        path: checkpoints.Path,
        exclude_scopes: Iterable[str] | None = None,
        *,
        rename: checkpoints.Renaming | None = None,
        partial: bool = False,
    ) -> list[str]:
        """Read a safetensors or .npz file that has exactly these variables, and return the names that were set.

        ``rename``, a dict or a function, gives the model's name for a name in the file, or None to skip it.
        With ``partial``, variables that the file lacks keep their values, and its other entries are skipped.
        """
        return checkpoints.load(path, self.variables, self._tf_session, exclude_scopes, rename, partial)
