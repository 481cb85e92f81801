"""``Sandbox`` and ``ModelMeta``: each instance has a graph and a session of its own."""

from __future__ import annotations

import weakref
from abc import ABCMeta
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from tensorfuse import config
from tensorfuse.backend.session import Session, get_session
from tensorfuse.compile import Function, function
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.model import checkpoints, namespace, state
from tensorfuse.model.methods import scope_class, scoped_member, within
from tensorfuse.model.weights import flatten, is_tensorflows

_KEPT_FUNCTIONS = 64


class _World:
    """All that one model owns."""

    def __init__(self, backend: str | None, options: Any) -> None:
        current = get_session() if backend is None else None
        settings = {"backend": backend} if current is None else {"backend": current.backend, "device": current.device}
        self.session = Session(**(settings | (dict(options) if isinstance(options, Mapping) else {})))
        engine: Any = self.session.engine
        self.is_tf = self.session.backend == "tensorflow"
        if options is not None and not isinstance(options, Mapping):
            if not is_tensorflows(options):
                raise TypeError(f"_config_session must return None, a dict or a ConfigProto; got {options!r}.")
            engine.session_config = options  # only TensorFlow has what it configures
        self.names = namespace.Namespace(engine.sess if self.is_tf else None)
        self.graph: Any = engine.graph if self.is_tf else self.names
        self.sess: Any = engine.sess if self.is_tf else self.session
        self.functions: dict[tuple[Any, ...], Function] = {}
        self.entered: list[ExitStack] = []
        self.closed = False


class _Model:
    """What every class made by ``ModelMeta`` inherits."""

    _backend: str | None = None
    _world: _World

    def _config_session(self) -> Any:
        """Called before ``__init__``. Return Session's options as a dict, or on TensorFlow a ``ConfigProto``."""

    @property
    def graph(self) -> Any:
        """A ``tf.Graph`` on TensorFlow; elsewhere the collection of this model's variables."""
        return self._world.graph

    @property
    def sess(self) -> Any:
        """A ``tf.compat.v1.Session`` on TensorFlow; elsewhere a ``tensorfuse.Session``."""
        return self._world.sess

    _graph, _sess = graph, sess

    @property
    def _closed(self) -> bool:
        return self._world.closed

    @contextmanager
    def _scope(self) -> Iterator[None]:
        world = self._world
        if world.closed:
            raise RuntimeError(f"This {type(self).__name__} has been closed. Make a new one, and load its weights.")
        with world.session, world.names.as_default():
            yield

    def get_variable(self, name: str, shape: Any = None, initializer: Any = None, dtype: Any = None) -> SharedVariable:
        """``tensorfuse.get_variable``, in this model."""
        with self._scope():
            return namespace.get_variable(name, shape, initializer, dtype)

    def name_scope(self, name: str) -> AbstractContextManager[str]:
        """``tensorfuse.name_scope``, in this model."""
        return within(self, namespace.name_scope(name))

    def init_vars(self) -> None:
        """Give the variables from ``get_variable``, and all of TensorFlow's, their initial values."""
        with self._scope():
            self._world.names.initialise()
            if self._world.is_tf:
                state.tensorflow_models().initialise(self._world.sess, again=True)

    def run(self, outputs: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """The values of ``outputs``, perhaps nested in lists, tuples and dicts. Feeds are cast as needed."""
        world, wanted, feeds = self._world, flatten(outputs), dict(feed_dict or {})
        ours, inputs = [x for x in wanted if isinstance(x, Variable)], [x for x in feeds if isinstance(x, Variable)]
        native, native_feeds = [x for x in wanted if not isinstance(x, Variable)], set(feeds).difference(inputs)
        if (native or native_feeds) and not world.is_tf:
            raise TypeError(
                f"On the {world.session.backend} backend, run takes tensorfuse variables; "
                f"got {[*native, *native_feeds][0]!r}."
            )
        with self._scope():
            key = (len(inputs), *inputs, *ours)
            if (f := world.functions.get(key)) is None:
                f = function(inputs, ours, on_unused_input="ignore", allow_input_downcast=True)
                if len(world.functions) >= _KEPT_FUNCTIONS:
                    world.functions.clear()
                world.functions[key] = f
            theirs = iter(world.sess.run(native, {x: feeds[x] for x in native_feeds}) if native else ())
            mine = iter(f(*(feeds[x] for x in inputs)))
        return _like(outputs, iter([next(mine if isinstance(x, Variable) else theirs) for x in wanted]))

    def _all_variables(self) -> dict[str, Any]:
        world = self._world
        found: dict[str, Any] = world.names.variables
        for x in state.tensorflow_models().all_variables(world.graph) if world.is_tf else ():
            name = state.tensorflow_models().name(x)
            found[f"{name}:0" if name in found else name] = x
        return found

    def save(self, path: checkpoints.Path, exclude_scopes: Iterable[str] | None = None) -> None:
        """Write every variable made inside this model, optimiser and random state included, atomically."""
        with self._scope():
            checkpoints.save(path, self._all_variables(), self._world.names.tf_session, exclude_scopes)

    def load(self, path: checkpoints.Path, exclude_scopes: Iterable[str] | None = None) -> None:
        """Set every variable from a file that ``save`` wrote on any backend, or from an .npz."""
        with self._scope():
            checkpoints.load(path, self._all_variables(), self._world.names.tf_session, exclude_scopes)

    def close(self) -> None:
        """Free the compiled code and the engine's memory. The model's methods cannot be used afterwards."""
        self._world.closed = True
        self._world.functions.clear()
        self._world.session.close()

    def __enter__(self) -> Any:
        stack = ExitStack()
        stack.enter_context(self._scope())
        self._world.entered.append(stack)
        return self

    def __exit__(self, *error: Any) -> None:
        self._world.entered.pop().close()
        if not self._world.entered:
            self.close()

    def __reduce__(self) -> Any:
        raise TypeError(
            f"A {type(self).__name__} owns a session, so it cannot be pickled or copied. Use save and load."
        )


def _like(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, Mapping):
        return {key: _like(item, leaves) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        items = [_like(item, leaves) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return next(leaves)


class ModelMeta(ABCMeta):
    """Gives a class all that ``Sandbox`` does. ``class M(metaclass=ModelMeta, backend="jax")`` picks its backend."""

    def __new__(
        mcs, name: str, bases: tuple[type, ...], members: dict[str, Any], backend: str | None = None, **options: Any
    ) -> Any:
        if not any(issubclass(base, _Model) for base in bases):
            bases = (*(base for base in bases if base is not object), _Model)
        cls: Any = super().__new__(mcs, name, bases, members, **options)
        for base in cls.__mro__:
            if base is not _Model and (taken := {"_graph", "_sess"}.intersection(vars(base))):
                raise TypeError(f"{base.__name__} defines {min(taken)}, which a model is given. Use another name.")
        if backend is not None:
            cls._backend = config.backend_name(backend)
        scope_class(cls, lambda base: base is _Model or isinstance(base, ModelMeta))
        return cls

    def __init__(cls, *args: Any, backend: str | None = None, **options: Any) -> None:
        super().__init__(*args, **options)

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, scoped_member(value, name))

    def __call__(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        model = cls.__new__(cls) if cls.__new__ is object.__new__ else cls.__new__(cls, *args, **kwargs)
        if isinstance(model, cls) and "_world" not in vars(model):
            vars(model)["_world"] = _World(cls._backend, model._config_session())
            # As on TensorFlow, ``sess.run`` evaluates. The reference is weak, so that a dropped model is freed at once.
            proxy: Any = weakref.proxy(model)
            vars(model._world.session)["run"] = partial(_Model.run, proxy)
            try:
                model.__init__(*args, **kwargs)
            except BaseException:
                _Model.close(model)
                raise
        return model


class Sandbox(metaclass=ModelMeta):
    """A base class whose ``__init__``, methods, properties and ``__call__`` run in the instance's graph and session."""
