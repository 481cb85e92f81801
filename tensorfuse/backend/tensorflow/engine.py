"""Regions as TensorFlow functions, shared variables as its variables, and a graph for the user's own code."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuse.backend.contract import Backend, Kernel, Region
from tensorfuse.backend.tensorflow import lowering
from tensorfuse.backend.tensorflow.choice import Choice
from tensorfuse.backend.tensorflow.runtime import State, is_eager, make_runtime
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.switches import Switch

#: The engines that have a graph.
owners: weakref.WeakSet[Engine] = weakref.WeakSet()
_TF32 = Switch(
    tf.config.experimental.tensor_float_32_execution_enabled, tf.config.experimental.enable_tensor_float_32_execution
)


class Engine(Backend):
    """``graph`` and ``sess`` are for the user's own ``tf.compat.v1`` code. Compiled functions add nothing to them."""

    name = "tensorflow"
    writes_at_once = True
    lowerings = lowering.LOWERINGS

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.runtime = make_runtime(device)
        self._graph: Any = None
        self._sess: Any = None
        self._session_config: Any = None
        self._lock = threading.RLock()

    def supports(self, node: Apply) -> bool:
        return lowering.supports(node)

    def compile(self, region: Region) -> Kernel:
        kernel = Choice(self.runtime, region, self.setting("tf_jit")).kernel()
        return kernel if self.runtime.on_cpu else _TF32.around(kernel, self.setting("tf32"))

    def describe(self, kernel: Any) -> str:
        return str(kernel.maker.describe())

    # Values. Wherever one comes in, it may be an eager tensor or variable, and then it is not copied.

    def is_native(self, x: Any) -> bool:
        return is_eager(x)

    def upload(self, array: Any) -> Any:
        if not is_eager(array):
            return self.runtime.tensor(array)
        if isinstance(array, tf.Tensor) and array.device == self.runtime.path:
            return array
        with self.runtime.eagerly():
            return tf.identity(array)

    def download(self, value: Any) -> np.ndarray:
        return np.asarray(self.upload(value).numpy())

    def to_state(self, value: Any) -> State:
        return self.runtime.state(value)

    def from_state(self, state: State) -> Any:
        return self.runtime.read(state)

    def store(self, array: Any, share: bool = False) -> State:
        """A NumPy array is never shared: TensorFlow could do so only at some addresses."""
        tensor = self.upload(array)
        if not is_eager(array) and self.runtime.on_cpu and np.may_share_memory(self.runtime.array(tensor), array):
            tensor = self.upload(np.array(array))
        return self.to_state(tensor)

    def fetch(self, state: State) -> np.ndarray:
        return self.download(self.from_state(state))

    def native(self, state: State) -> Any:
        return self.from_state(state)

    def stack(self, values: Sequence[Any]) -> Any:
        with self.runtime.eagerly():
            return tf.stack(values) if len(values) > 1 else tf.expand_dims(values[0], 0)

    # The user's graph.

    @property
    def graph(self) -> Any:
        with self._lock:
            self.adopt(self._graph or tf.Graph())
            return self._graph

    @property
    def sess(self) -> Any:
        with self._lock:
            if self._sess is None:
                self._sess = tf.compat.v1.Session(graph=self.graph, config=self._session_config)
            return self._sess

    @property
    def session_config(self) -> Any:
        """The ``ConfigProto`` for ``sess``, or None for TensorFlow's defaults."""
        return self._session_config

    @session_config.setter
    def session_config(self, config: Any) -> None:
        if config is not None and not isinstance(config, tf.compat.v1.ConfigProto):
            raise TypeError(f"session_config must be a tf.compat.v1.ConfigProto or None; got {config!r}.")
        with self._lock:
            if self._sess is not None:
                raise RuntimeError("The TensorFlow session is running. Set session_config before it is first used.")
            self._session_config = config

    def owns(self, graph: Any) -> bool:
        return self._graph is graph

    def adopt(self, graph: Any) -> None:
        """Take ``graph``, unless this engine has one already."""
        with self._lock:
            if self._graph is None:
                self._graph = graph
                owners.add(self)

    def after_reset(self) -> None:
        """Adopt the graph that the user is building, if there is one."""
        if not tf.executing_eagerly() and not tf.inside_function():
            self.adopt(tf.compat.v1.get_default_graph())

    @contextmanager
    def scope(self) -> Iterator[None]:
        with self.graph.as_default(), self.sess.as_default():
            yield

    def after_fork(self) -> bool:
        return False  # a call would wait for ever on its threads

    def close(self) -> None:
        with self._lock:
            sess, self._sess, self._graph = self._sess, None, None
            owners.discard(self)
        if sess is not None:
            sess.close()
