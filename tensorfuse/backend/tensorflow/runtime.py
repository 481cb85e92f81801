"""Eager tensors, variables and calls, in whatever mode the user's own TensorFlow code is.

TensorFlow's public calls cost hundreds of microseconds, nearly all of it in Python. Every private name that avoids
this is in this file, each with a public stand-in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

try:
    from tensorflow.python.eager.context import anonymous_name, context, eager_mode
    from tensorflow.python.framework.ops import EagerTensor
    from tensorflow.python.pywrap_tfe import TFE_Py_Execute

    PRIVATE = all(hasattr(EagerTensor, name) for name in ("_numpy", "_shape_tuple"))
except ImportError:
    PRIVATE, eager_mode = False, tf.init_scope


def device_path(device: str) -> str:
    """TensorFlow's name for "cpu", "cuda" or "cuda:N"."""
    if device == "cpu":
        return "/job:localhost/replica:0/task:0/device:CPU:0"
    number, count = int(device.partition(":")[2] or 0), len(tf.config.get_visible_devices("GPU"))
    if number >= count:
        raise ValueError(
            f"The device {device!r} is not there: TensorFlow sees {count} GPUs. "
            'Set TENSORFUSE_DEVICE=cpu, or install a build with CUDA: pip install "tensorflow[and-cuda]".'
        )
    with suppress(RuntimeError, ValueError):  # the user has started or set up the devices already
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)  # or TensorFlow takes nearly all of it at once
    return f"/job:localhost/replica:0/task:0/device:GPU:{number}"


def is_eager(x: tf.Tensor) -> bool:
    """An eager tensor or variable."""
    if isinstance(x, tf.Variable):
        return is_eager(getattr(x, "handle", None))
    return isinstance(x, tf.Tensor) and not tf.is_symbolic_tensor(x)


def _options() -> Any:
    """The plan has done the rewriting. Grappler would add start-up time, and its arithmetic changes results."""
    options = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    options.graph_options.rewrite_options.disable_meta_optimizer = True
    options.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return options


class State:
    """A shared variable's value: a resource variable of one shape, freed with its handle."""

    __slots__ = ("dtype", "handle", "shape")

    def __init__(self, handle: Any, dtype: Any, shape: tuple[int, ...]) -> None:
        self.handle, self.dtype, self.shape = handle, dtype, shape


class Runtime:
    """One device, by TensorFlow's public API."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.on_cpu = "CPU" in path

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        with eager_mode(), tf.device(self.path):
            yield

    def tensor(self, value: Any, dtype: Any = None) -> Any:
        """A NumPy value, or a Python number of the given dtype. It may share an array's memory."""
        with self.eagerly():
            return tf.constant(value, dtype)

    def array(self, tensor: Any) -> Any:
        """For a tensor that nothing else refers to, since it may share its memory."""
        return tensor.numpy()

    def state(self, tensor: Any) -> State:
        with tf.Graph().as_default(), self.eagerly():
            variable = tf.Variable(tensor, trainable=False, shape=tf.TensorShape(None))
        return State(variable.handle, tensor.dtype, tuple(tensor.shape.as_list()))

    def read(self, state: State) -> Any:
        """No copy is made: a variable copies its buffer before it writes to one that is shared."""
        with self.eagerly():
            return tf.raw_ops.ReadVariableOp(resource=state.handle, dtype=state.dtype)

    def function(self, body: Callable[..., list[Any]], specs: Sequence[Any], jit: bool) -> Callable[[list[Any]], Any]:
        """``body`` compiled, as a function of a list of eager tensors."""
        # A graph of its own keeps the user's device, name and variable scopes out of it.
        with tf.Graph().as_default(), eager_mode():
            traced = tf.function(body, autograph=False, jit_compile=jit).get_concrete_function(*specs)
        return self._caller(traced)

    def _caller(self, traced: Any) -> Callable[[list[Any]], Any]:
        def call(tensors: list[Any]) -> Any:
            with self.eagerly():
                return traced(*tensors)

        return call

    def host_function(self, body: Callable[..., list[Any]], specs: Sequence[Any], jit: bool) -> Callable[..., Any]:
        """``body`` compiled for the CPU, as a function of NumPy arrays. It has no variables."""
        graph, options = tf.Graph(), _options()
        with graph.as_default():
            feeds = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
            fetches = (tf.function(body, autograph=False, jit_compile=True) if jit else body)(*feeds)
            fetches = [tf.identity(x) for x in fetches]
        options.device_count["GPU"] = 0
        options.inter_op_parallelism_threads = -1  # in the caller's thread: waking another costs more than a small call
        options.intra_op_parallelism_threads = tf.config.threading.get_intra_op_parallelism_threads()
        return session_callable(tf.compat.v1.Session(graph=graph, config=options), feeds, fetches)


class _PrivateRuntime(Runtime):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        context().ensure_initialized()
        self._execute = partial(TFE_Py_Execute, context()._handle, path)
        self.array = EagerTensor._numpy  # type: ignore[method-assign]

    def tensor(self, value: Any, dtype: Any = None) -> Any:
        return EagerTensor(value, self.path, dtype and dtype.as_datatype_enum)

    def state(self, tensor: Any) -> State:
        dtype = ("dtype", tensor.dtype.as_datatype_enum)
        (handle,) = self._execute("VarHandleOp", [], (*dtype, "shape", None, "shared_name", anonymous_name()), 1)
        self._execute("AssignVariableOp", [handle, tensor], dtype, 0)
        return State(handle, tensor.dtype, tensor._shape_tuple())

    def read(self, state: State) -> Any:
        return self._execute("ReadVariableOp", [state.handle], ("dtype", state.dtype.as_datatype_enum), 1)[0]

    def _caller(self, traced: Any) -> Callable[[list[Any]], Any]:
        execute, name, captured, count = self._execute, traced.name, traced.captured_inputs, len(traced.outputs)
        attributes = ("executor_type", "", "config_proto", _options().SerializeToString())

        def call(tensors: list[Any], registered: Any = traced) -> Any:
            return execute(name, tensors + captured, attributes, count)

        return call


def make_runtime(device: str) -> Runtime:
    return (_PrivateRuntime if PRIVATE else Runtime)(device_path(device))


def session_callable(sess: Any, feeds: Sequence[Any], fetches: Sequence[Any], targets: Sequence[Any] = ()) -> Any:
    """A function from arrays of the feeds' exact dtypes to a list of the fetches' values, which also runs targets."""
    if PRIVATE and hasattr(sess, "_make_callable_from_options"):
        feed, fetch, target = ([x.name for x in group] for group in (feeds, fetches, targets))
        return sess._make_callable_from_options(CallableOptions(feed=feed, fetch=fetch, target=target))
    run = sess.make_callable([list(fetches), list(targets)], list(feeds))
    return lambda *arrays: [np.array(x) for x in run(*arrays)[0]]


def dynamic_update_slice(x: tf.Tensor, part: Any, starts: Any) -> Any:
    """XLA's write at a position that is not a constant."""
    from tensorflow.compiler.tf2xla.python import xla

    return xla.dynamic_update_slice(x, part, starts)
