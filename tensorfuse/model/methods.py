"""Make a class's methods and properties run inside its instance's scope, ``self._scope()``."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

# Python calls these on half-made or closed objects, or from within the scope's own code.
_LEFT_ALONE = {
    "__getattribute__", "__getattr__", "__setattr__", "__delattr__", "__del__", "__repr__", "__str__", "__hash__",
    "__eq__", "__enter__", "__exit__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__dir__",
    "_config_session",
}  # fmt: skip


def scope_class(cls: type, is_scoped: Callable[[type], bool]) -> None:
    """Wrap what ``cls`` defines, and what it inherits from bases that are not ``is_scoped``, such as mixins."""
    seen = set()
    for base in cls.__mro__[:-1]:
        for name, member in list(vars(base).items()):
            if name not in seen and (base is cls or not is_scoped(base)):
                member = member if base is cls else _inherited(cls, name, member)
                if (wrapped := scoped_member(member, name)) is not member:
                    type.__setattr__(cls, name, wrapped)
            seen.add(name)


def _inherited(cls: type, name: str, member: Any) -> Any:
    """A method that goes through ``super``, so that a later subclass's order of bases still decides what runs."""
    if not isinstance(member, types.FunctionType):
        return member

    @functools.wraps(member)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(cls, self), name)(*args, **kwargs)

    return method


def scoped_member(member: Any, name: str) -> Any:
    """``member`` itself, if it is not something that runs with an instance."""
    if name in _LEFT_ALONE:
        return member
    if isinstance(member, types.FunctionType):
        return _scoped(member, name)
    if isinstance(member, property):
        parts = (part and _scoped(part, name) for part in (member.fget, member.fset, member.fdel))
        return type(member)(*parts, member.__doc__)  # type: ignore[call-arg]
    if isinstance(member, functools.cached_property):
        cached = functools.cached_property(_scoped(member.func, name))
        cached.attrname = name
        return cached
    is_method = isinstance(member, (functools.partialmethod, functools.singledispatchmethod)) or (
        callable(member) and hasattr(type(member), "__get__") and not isinstance(member, (type, staticmethod))
    )
    return _Decorated(member, name) if is_method else member


class _Decorated:
    """A method that a decorator such as ``lru_cache`` has made into an object of its own."""

    def __init__(self, member: Any, name: str) -> None:
        self.member, self.name = member, name
        self.__isabstractmethod__ = getattr(member, "__isabstractmethod__", False)

    def __get__(self, model: Any, cls: type | None = None) -> Any:
        bound = self.member.__get__(model, cls)
        return bound if model is None else _Bound(model, bound)


class _Bound:
    def __init__(self, model: Any, method: Any) -> None:
        self._model, self._method = model, method

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._model._scope():
            return self._method(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)


def _scoped(function: Any, name: str) -> Any:
    original = inspect.unwrap(function)

    @functools.wraps(function)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name == "close" and self._closed:
            return function(self, *args, **kwargs)
        with self._scope():
            result = function(self, *args, **kwargs)
        if not inspect.isgeneratorfunction(original):
            return result
        if isinstance(result, AbstractContextManager):
            return within(self, result)
        return _stepped(self, result) if inspect.isgenerator(result) else result

    @functools.wraps(function)
    async def coroutine(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await _stepped(self, function(self, *args, **kwargs))

    return coroutine if inspect.iscoroutinefunction(original) else method


@contextmanager
def within(model: Any, block: AbstractContextManager[Any]) -> Generator[Any, None, None]:
    """A ``with`` block that is inside the scope from start to end."""
    with model._scope(), block as value:
        yield value


@types.coroutine
def _stepped(model: Any, steps: Any) -> Generator[Any, Any, Any]:
    """A generator or coroutine that is inside the scope while it runs, and outside while it waits."""
    resume, value = steps.send, None
    while True:
        try:
            with model._scope():
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = steps.send, (yield item)
        except GeneratorExit:
            steps.close()
            raise
        except BaseException as error:
            resume, value = steps.throw, error
