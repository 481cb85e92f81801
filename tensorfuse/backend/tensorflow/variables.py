"""The user's own TensorFlow variables and graphs, for code that may not import TensorFlow.

Nothing here adds an operation to a graph. ``sess`` is a ``tf.compat.v1.Session``, or None where all is eager.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

from tensorfuse.backend.tensorflow.engine import owners
from tensorfuse.backend.tensorflow.runtime import eager_mode, is_eager, session_callable
from tensorfuse.graph.types import TensorType

_VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
_RANDOM_OPS = ("RngReadAndSkip", "RngSkip", "StatefulUniform", "StatefulStandardNormal", "StatefulTruncatedNormal")
_FUNCTION = tf.types.experimental.ConcreteFunction


def is_variable(x: Any) -> bool:
    """A TensorFlow variable, eager or in a graph."""
    return isinstance(x, tf.Variable)


def is_native(x: Any) -> bool:
    """A tensor, variable, operation or concrete function of TensorFlow's."""
    return isinstance(x, (tf.Tensor, tf.Variable, tf.Operation, tf.IndexedSlices, tf.SparseTensor, _FUNCTION))


def name(variable: Any) -> str:
    return str(variable.name).removesuffix(":0")


def shape(variable: Any) -> tuple[int | None, ...] | None:
    """None stands for a length, or a rank, that is not fixed."""
    return None if variable.shape.rank is None else tuple(variable.shape.as_list())


def dtype(variable: Any) -> str:
    return str(variable.dtype.base_dtype.name)


def name_scope(name: str) -> AbstractContextManager[Any]:
    """Prefixes the names of operations and variables, those from ``get_variable`` too."""
    return tf.compat.v1.variable_scope(name)


# Finding variables.


def all_variables(graph: Any) -> list[Any]:
    """Every variable of a graph, in the order of making."""
    listed = {
        item.op.name: item
        for key in graph.get_all_collection_keys()
        for item in graph.get_collection(key)
        if is_variable(item) and not is_eager(item)
    }
    operations = [op for op in graph.get_operations() if op.type in _VARIABLE_OPS]
    found = [listed[op.name] if op.name in listed else _unlisted(op) for op in operations]
    return [variable for variable in found if variable is not None]


def _unlisted(op: Any) -> Any:
    """A variable that is in no collection, as those of Keras's metrics are, rebuilt from its operations."""
    users = {user.name.removeprefix(op.name): user for user in op.outputs[0].consumers()}
    assign, read = users.get("/Assign"), users.get("/Read/ReadVariableOp") or users.get("/read")
    if assign is None or read is None:
        return None
    definition = VariableDef(
        variable_name=op.outputs[0].name,
        initializer_name=assign.name,
        initial_value_name=assign.inputs[1].name,
        snapshot_name=read.outputs[0].name,
        is_resource=op.type == "VarHandleOp",
    )
    with op.graph.as_default():
        return tf.compat.v1.Variable(variable_def=definition, use_resource=definition.is_resource)


def _effects(operations: Iterable[Any]) -> list[Any]:
    """A traced function waits for every read in it, even one that nothing uses."""
    return [op for op in operations if op.type != "ReadVariableOp"]


def _roots(outputs: Any) -> list[Any]:
    roots = []
    for item in tf.nest.flatten(outputs):
        if isinstance(item, _FUNCTION):
            roots += [*_effects(item.graph.control_outputs), *item.outputs]
        elif isinstance(item, (tf.IndexedSlices, tf.SparseTensor)):
            roots += [item.values, item.indices]
        elif not is_native(item) or is_eager(item) and not is_variable(item):
            raise TypeError(
                f"Expected symbolic tensors or variables; got a {type(item).__name__}, which has no graph to walk. "
                "Build it in a tf.Graph, or pass a tf.function's concrete function."
            )
        else:
            roots.append(item)
    return roots


def _captured(graph: Any) -> dict[str, Any]:
    """For a function's graph: what each placeholder that stands for something outside it is."""
    variables = {id(variable.handle): variable for variable in getattr(graph, "variables", ())}
    return {inner.op.name: variables.get(id(outer), outer) for outer, inner in getattr(graph, "captures", ())}


def _walk(outputs: Any) -> Iterator[Any]:
    """The operations and eager values that ``outputs`` need: the last output first, each left to right.

    A loop, a conditional or a call takes what its body uses as operands, so bodies need no visit.
    """
    stack, seen, captures = _roots(outputs), set(), {}
    while stack:
        item = stack.pop()
        item = item if is_eager(item) or isinstance(item, tf.Operation) else item.op
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, tf.Operation):
            if item.graph not in captures:
                captures[item.graph] = _captured(item.graph)
            if item.name in captures[item.graph]:
                stack.append(captures[item.graph][item.name])
                continue
            stack += [*item.inputs, *_effects(item.control_inputs)][::-1]
        yield item


def leaves(outputs: Any) -> list[Any]:
    """The placeholders, variables and constants that native ``outputs`` are computed from."""
    variables: dict[Any, dict[str, Any]] = {}
    found = []
    for item in _walk(outputs):
        if not isinstance(item, tf.Operation):
            found.append(item)
        elif item.type in _VARIABLE_OPS:
            if item.graph not in variables:
                variables[item.graph] = {variable.op.name: variable for variable in all_variables(item.graph)}
            found.append(variables[item.graph].get(item.name, item.outputs[0]))
        elif item.type == "PlaceholderWithDefault" or item.outputs and not item.inputs:
            found.append(item.outputs[0])
    return found


def is_random_state(variable: Any) -> bool:
    """Whether a ``tf.random.Generator`` keeps its state in it."""
    if not variable.dtype.is_integer:
        return False
    users = [] if is_eager(variable) else variable.op.outputs[0].consumers()
    return "StateVar" in variable.name or any(user.type.startswith(_RANDOM_OPS) for user in users)


def find_variables(outputs: Any) -> list[Any]:
    """Exactly the variables that native ``outputs`` depend on, random state aside, in an order that is repeatable."""
    found = [item for item in leaves(outputs) if is_variable(item) and not is_random_state(item)]
    graphs = dict.fromkeys(variable.graph for variable in found if not is_eager(variable))
    made = {op: i for graph in graphs for i, op in enumerate(graph.get_operations())}
    return sorted(found, key=lambda variable: -1 if is_eager(variable) else made[variable.op])


# Values.


def session_of(graph: Any) -> Any:
    """The default ``tf.compat.v1.Session`` if it runs ``graph``, else that of our session that owns it, or None."""
    default = tf.compat.v1.get_default_session()
    if default is not None and default.graph is graph and not getattr(default, "_closed", False):
        return default
    return next((engine.sess for engine in list(owners) if engine.owns(graph)), None)


def _session_for(variables: Iterable[Any], sess: Any) -> Any:
    for variable in variables:
        sess = sess or session_of(variable.graph)
        if sess is None or sess.graph is not variable.graph:
            raise ValueError(
                f"The variable '{name(variable)}' is in a graph that the session does not run. Use it inside "
                "`with sess.as_default():` for its own session, or call tf_reset_session() inside its graph."
            )
    return sess


@contextmanager
def _initialised(variables: Sequence[Any], sess: Any) -> Iterator[None]:
    try:
        yield
    except tf.errors.FailedPreconditionError:
        names = ", ".join(repr(name(variable)) for variable in _uninitialised(variables, sess))
        raise ValueError(f"These variables have no value yet: {names}. Initialise or set them first.") from None


def get_values(variables: Sequence[Any], sess: Any = None) -> list[np.ndarray]:
    """Copies of the variables' values, read in one run."""
    lazy = [variable for variable in variables if not is_eager(variable)]
    sess = _session_for(lazy, sess)
    with _initialised(lazy, sess):
        values = iter(sess.run(lazy) if lazy else ())
    with eager_mode():
        return [np.array(variable.numpy() if is_eager(variable) else next(values)) for variable in variables]


def checked(variable: Any, value: Any) -> np.ndarray:
    """``value`` as an array that fits the variable, by the rules for a shared variable; else an error."""
    value, fixed = value.numpy() if is_eager(value) else value, shape(variable)
    try:
        kind = TensorType(dtype(variable), [False] * (np.ndim(value) if fixed is None else len(fixed)))
        array = np.array(kind.filter(value), order="C")
    except TypeError as error:
        raise TypeError(f"Bad value for the variable '{name(variable)}'. {error}") from None
    if not variable.shape.is_compatible_with(array.shape):
        raise ValueError(f"The variable '{name(variable)}' has the shape {fixed}; got a value of {array.shape}.")
    return array


def set_values(variables: Sequence[Any], values: Sequence[Any], sess: Any = None) -> None:
    """Set them all, or none if a value does not fit. A graph's variable is set by feeding its initialiser."""
    pairs = [(variable, checked(variable, value)) for variable, value in zip(variables, values, strict=True)]
    pending = [(variable, array) for variable, array in pairs if not is_eager(variable)]
    sess = _session_for((variable for variable, _ in pending), sess)
    while pending:
        feeds, targets, later = {}, [], []
        for variable, array in pending:
            source = variable.initializer.inputs[1]
            if source.name in feeds:  # two variables that start from one tensor
                later.append((variable, array))
            else:
                feeds[source.name] = array
                targets.append(variable.initializer)
        tensors = list(map(sess.graph.get_tensor_by_name, feeds))
        if all(map(sess.graph.is_feedable, tensors)):
            sess.run(targets, feeds)
        else:  # a constant that shape inference has read, which ``run`` refuses to feed
            session_callable(sess, tensors, [], targets)(*feeds.values())
        pending = later
    with eager_mode():
        for variable, array in pairs:
            if is_eager(variable):
                variable.assign(array)


def _uninitialised(variables: Sequence[Any], sess: Any) -> list[Any]:
    tests: dict[int, Any] = {}
    for i, variable in enumerate(variables):
        for user in variable.op.outputs[0].consumers():
            if user.type == "VarIsInitializedOp" and sess.graph.is_fetchable(user):
                tests.setdefault(i, user.outputs[0])
    known = sess.run(tests) if tests else {}

    def readable(variable: Any) -> bool:
        try:
            sess.run(variable)
        except tf.errors.FailedPreconditionError:
            return False
        return True

    return [variable for i, variable in enumerate(variables) if not (known[i] if i in known else readable(variable))]


def initialise(sess: Any, again: bool = False) -> None:
    """Give its initial value to each variable of the session's graph that has none; with ``again``, to all."""
    variables = all_variables(sess.graph)
    independent: list[Any] = []
    dependent: list[Any] = []
    for variable in variables if again else _uninitialised(variables, sess):
        sources = _walk(variable.initializer.inputs[1])
        reads = any(isinstance(op, tf.Operation) and op.type in _VARIABLE_OPS for op in sources)
        (dependent if reads else independent).append(variable.initializer)
    for targets in [independent, *dependent] if independent else dependent:
        sess.run(targets)


def run(sess: Any, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
    """Native fetches, nested in any way, as NumPy values."""
    return sess.run(fetches, feed_dict)
