"""``argscope``: default arguments for layers, within a block."""

from __future__ import annotations

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

__all__ = ["argscope", "enable_argscope_for_function", "enable_argscope_for_module", "get_arg_scope"]

_F = TypeVar("_F", bound=Callable[..., Any])
_log = logging.getLogger("tensorfuse.argscope")
# Keyed by the function beneath the wrapper. Each scope has dicts of its own; the values are never copied.
_scope: ContextVar[dict[Any, dict[str, Any]] | None] = ContextVar("argscope", default=None)
_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def _beneath(layer: Any) -> Any:
    """The function that an enabled layer wraps, or None. Another decorator may stand around ours."""
    return getattr(layer, "_argscope_function", None)


class _Defaults(dict[Any, dict[str, Any]]):
    """Looked up by a layer, or by its name if only one layer in the scope has that name."""

    def __missing__(self, key: Any) -> dict[str, Any]:
        if not isinstance(key, str):
            return self.get(_beneath(key), {})
        found = [values for function, values in self.items() if getattr(function, "__name__", None) == key]
        if len(found) > 1:
            raise KeyError(f"Several layers in the scope are named {key!r}. Look one up by the function itself.")
        return found[0] if found else {}

    def __contains__(self, key: Any) -> bool:
        return bool(self[key])


def get_arg_scope() -> dict[Any, dict[str, Any]]:
    """The defaults now in force for each layer. Changing the result changes nothing."""
    return _Defaults({function: dict(values) for function, values in (_scope.get() or {}).items()})


@contextmanager
def argscope(layers: Callable[..., Any] | Iterable[Callable[..., Any]], **defaults: Any) -> Iterator[None]:
    """Within the block, and in this thread or task only, ``layers`` take these defaults.

    An explicit argument beats the inner scope, which beats the outer.
    """
    scope = dict(_scope.get() or {})
    for layer in [layers] if callable(layers) else layers:
        name, function = getattr(layer, "__name__", repr(layer)), _beneath(layer)
        if function is None:
            raise TypeError(f"{name} does not obey argscope. Wrap it with enable_argscope_for_function first.")
        parameters = _parameters(function)
        valid = [p.name for p in parameters if p.kind in _KEYWORD]
        unknown = [key for key in defaults if key not in valid]
        ours = getattr(function, "__module__", None) and function.__module__.startswith("tensorfuse.")
        if unknown and (ours or not any(p.kind is p.VAR_KEYWORD for p in parameters)):
            raise TypeError(f"{name} has no keyword {unknown[0]!r}. Its keywords are: {', '.join(valid) or 'none'}.")
        scope[function] = {**scope.get(function, {}), **defaults}
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in: let it judge its own keywords
        return [inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)]


def _wrap(function: Any, log_shape: bool, ours: bool) -> Any:
    @functools.wraps(function, updated=() if isinstance(function, type) else functools.WRAPPER_UPDATES)
    def layer(*args: Any, **kwargs: Any) -> Any:
        defaults = (_scope.get() or {}).get(function)
        # Where one of our functions is built from another, the user's defaults are not meant for the inner call.
        if defaults and not (ours and sys._getframe(1).f_globals.get("__name__", "").startswith("tensorfuse.")):
            positional = [p.name for p in _parameters(function) if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(args)]
            kwargs = {key: value for key, value in defaults.items() if key not in positional} | kwargs
        result = function(*args, **kwargs)
        if log_shape and _log.isEnabledFor(logging.INFO):
            shaped = [x for x in (*args, *kwargs.values()) if _shape(x) is not None]
            name = kwargs.get("name") or getattr(function, "__name__", function)
            _log.info("%s: %s -> %s", name, _shape(shaped[0]) if shaped else None, _shape(result))
        return result

    layer._argscope_function = function  # type: ignore[attr-defined]
    layer._argscope_wrapper = layer  # type: ignore[attr-defined]
    return layer


def _shape(x: Any) -> Any:
    """As far as it is known before a call: None stands for a length that is not."""
    if isinstance(x, (list, tuple)):
        shapes = [_shape(item) for item in x]
        return shapes if any(shape is not None for shape in shapes) else None
    if hasattr(x, "broadcastable"):
        if hasattr(x, "get_value"):
            return x.get_value().shape
        return x.data.shape if hasattr(x, "data") else tuple(1 if flag else None for flag in x.broadcastable)
    try:
        return tuple(x.shape)
    except (AttributeError, TypeError, ValueError):
        return None


def scoped(function: _F) -> _F:
    """For tensorfuse's own layers."""
    return _wrap(function, log_shape=False, ours=True)


def enable_argscope_for_function(func: _F, log_shape: bool = True) -> _F:
    """A wrapper of ``func`` that obeys ``argscope``, and logs its input's and output's shapes at level INFO."""
    if not callable(func):
        raise TypeError(f"Expected a function; got {func!r}.")
    wrapped = getattr(func, "_argscope_wrapper", None) is func
    return _wrap(_beneath(func) if wrapped else func, log_shape, ours=False)


def enable_argscope_for_module(module: Any, log_shape: bool = True) -> None:
    """Replace each public function of ``module`` by one that obeys ``argscope``."""
    for name, function in inspect.getmembers(module, inspect.isfunction):
        if not name.startswith("_") and function.__module__ != __name__:
            setattr(module, name, enable_argscope_for_function(function, log_shape))
