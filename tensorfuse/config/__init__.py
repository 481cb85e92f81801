"""Settings. This module is both importable from and assignable: ``config.floatX = "float32"``."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ContextDecorator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorfuse.config import _backends, _default, _options, _sources

BACKENDS = tuple(_backends.ROWS)
_ALIASES = {alias: name for name, row in _backends.ROWS.items() for alias in row.aliases}

# Every option of _options.py becomes a global of this module, so that reading one costs nothing.
backend: str  # unless a mode is named, it is set when it is first read
device: str = "cpu"
floatX: str = "float64"
force_device: bool = False
warn_float64: str = "ignore"

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


_last_read: dict[str, _sources.Setting] = {}
_wished_device: str | None = None  # a device that only Theano's flags asked for: the CPU may stand in
_warned_of_cpu = False


def backend_name(mode: str) -> str:
    """The canonical name of a mode, however it is spelt."""
    if not isinstance(mode, str):
        raise TypeError(f"A backend is named by a string such as 'jax'; got {mode!r}.")
    name = mode.strip().lower() or _default.mode()
    name = _ALIASES.get(name, name)
    if name in BACKENDS or name in _backends.UNLISTED:
        return name
    from importlib.metadata import entry_points

    plugins = [point.name for point in entry_points(group="tensorfuse.backends")]
    if name in plugins:
        return name
    valid = ", ".join([*BACKENDS, *_ALIASES, *_backends.UNLISTED, *plugins])
    raise ValueError(f"Unknown mode {mode!r}. Set TENSORFUSE_MODE (or backend=) to one of: {valid}.")


def is_numpy() -> bool:
    return _value("backend") == "numpy"


def is_tensorflow() -> bool:
    return _value("backend") == "tensorflow"


is_tf = is_tensorflow


def is_theano() -> bool:
    return _value("backend") in ("theano", "pytensor")


def is_mxnet() -> bool:
    return _value("backend") == "mxnet"


def is_jax() -> bool:
    return _value("backend") == "jax"


def is_torch() -> bool:
    return _value("backend") == "torch"


def is_cgt() -> bool:
    return _value("backend") == "cgt"


def _backend_setting(name: str, chosen: Mapping[str, object]) -> Any:
    """A backend's setting: a session's choice, else this module's, else its environment variable, else the default."""
    default, check = _options.OF_BACKENDS[name]
    if (value := chosen.get(name, globals()[name])) is not None:
        return check(name, value)
    text = os.environ.get(variable := f"TENSORFUSE_{name.upper()}", "").strip()
    return check(variable, text) if text else default


def _cache_folder(chosen: str) -> Path:
    """``chosen`` is the setting ``cache_dir``."""
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen or os.path.join(root, "tensorfuse"))


def gpu_missing(wanted: str, reason: object) -> bool:
    """Whether a session that cannot have the device ``wanted`` may use the CPU. If so, this warns, once."""
    global _warned_of_cpu
    if force_device or _wished_device is None or wanted != _wished_device:
        return False
    if not _warned_of_cpu:
        _warned_of_cpu = True
        warnings.warn(f"Theano's flags ask for device={wanted}; using the CPU instead. {reason}", stacklevel=2)
    return True


def report_float64(variable: object) -> None:
    """Do what ``warn_float64`` says about a new float64 variable."""
    message = f"The variable {variable} is float64, and config.warn_float64 is {warn_float64!r}."
    if warn_float64 == "warn":
        warnings.warn(message, stacklevel=3)
    elif warn_float64 != "ignore":
        raise Exception(message)  # Theano's class


class change_flags(ContextDecorator):
    """Set options for a ``with`` block or a decorated function: ``change_flags(floatX="float32")``."""

    def __init__(self, args: Mapping[str, Any] | Iterable[tuple[str, Any]] = (), **values: Any) -> None:
        given = {_dotted(name): value for name, value in {**dict(args), **values}.items()}
        self._values = {name: _checked(name, value) for name, value in given.items()}
        self._saved: list[tuple[dict[str, Any], str | None]] = []

    def __enter__(self) -> None:
        self._saved.append(({name: _value(name) for name in self._values}, _wished_device))
        for name, value in self._values.items():
            _set(name, value)

    def __exit__(self, *error: Any) -> None:
        global _wished_device
        if not self._saved:  # PyMC3 leaves a block twice
            return
        values, wished = self._saved.pop()
        for name, value in values.items():
            _set(name, value)
        _wished_device = wished


class _Section:
    """The options under one prefix, such as ``config.dnn``."""

    def __init__(self, prefix: str) -> None:
        self.__dict__["_prefix"] = prefix

    def __setattr__(self, name: str, value: Any) -> None:
        _set(f"{self._prefix}.{name}", value)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"tensorfuse.config has no option '{self.__dict__.get('_prefix')}.{name}'.")


class _Config(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Whatever is not an option may be replaced, by a mock for one, but not added: that is a misspelt option.
        if name in _names or not (name.startswith("_") or name in self.__dict__):
            _set(_dotted(name), value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if _dotted(name) not in _names:
            raise AttributeError(f"tensorfuse.config has no option {name!r}.")
        return _value(_dotted(name))

    def __str__(self) -> str:
        return "\n".join(f"{name} = {_value(name)!r}" for name in _names)

    def __reduce__(self) -> tuple[Any, ...]:
        # Old programs keep theano.config in objects that they pickle or copy.
        from importlib import import_module

        return import_module, (__name__,)


_names: dict[str, Any] = {"backend": None, **_options.DEFAULTS}
_added: dict[str, Any] = {}  # the checks of options that programs add with AddConfigVar


def _dotted(name: str) -> str:
    """Theano-PyMC spells ``gcc.cxxflags`` as ``gcc__cxxflags``."""
    return name if name in _names else name.replace("__", ".")


def _home(name: str) -> dict[str, Any]:
    """The dictionary that holds an option, given its dotted name."""
    home, path = globals(), name.split(".")[:-1]
    for depth, part in enumerate(path, 1):
        home = vars(home.setdefault(part, _Section(".".join(path[:depth]))))
    return home


def _value(name: str) -> Any:
    if name == "backend" and name not in globals():
        _set(name, _default.mode())
    return _home(name)[name.rpartition(".")[2]]


def _checked(name: str, value: Any) -> Any:
    if name not in _names:
        raise AttributeError(f"tensorfuse.config has no option {name!r}.")
    if name in _added:
        return _added[name](value)
    return backend_name(value) if name == "backend" else _options.checked(name, value)


def _set(name: str, value: Any) -> None:
    global _wished_device
    value = _checked(name, value)
    _home(name)[name.rpartition(".")[2]] = value
    if name == "device":
        _wished_device = None


def _add_option(name: str, default: Any, check: Any) -> None:
    if name in _names:
        raise AttributeError(f"tensorfuse.config already has the option {name!r}.")
    _names[name], _added[name] = default, check
    _set(name, default)


def _wish_for(wanted: str) -> None:
    """Choose a device in Theano's way: the CPU stands in if it is missing."""
    global _wished_device
    _set("device", wanted)
    _wished_device = None if device == "cpu" else device


def _read_environment() -> None:
    """Apply what the environment and .theanorc say, where that has changed since they were last read."""
    global _last_read
    settings = _sources.read_settings()
    for name, variable in (("backend", "TENSORFUSE_MODE"), ("device", "TENSORFUSE_DEVICE")):
        if text := os.environ.get(variable, "").strip():
            settings[name] = _sources.Setting(text, variable)
    for name, setting in settings.items():
        if _last_read.get(name) == setting:
            continue
        try:
            if name == "device" and setting.origin != "TENSORFUSE_DEVICE":
                _wish_for(setting.text)
            else:
                _set(name, setting.text)
        except ValueError as error:
            raise ValueError(f"{setting.origin}: {error}") from None
    _last_read = settings


for _name, _initial in _options.DEFAULTS.items():
    _home(_name)[_name.rpartition(".")[2]] = _initial
_read_environment()
sys.modules[__name__].__class__ = _Config
