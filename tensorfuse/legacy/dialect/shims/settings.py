"""``configparser`` and ``configdefaults``: options that a program adds, and facts about the machine."""

from __future__ import annotations

import struct
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from tensorfuse import config
from tensorfuse.config import change_flags
from tensorfuse.config._options import boolean, one_of
from tensorfuse.legacy.process import THEANO_VERSION as version  # noqa: F401

__all__ = [
    "AddConfigVar", "BoolParam", "ConfigParam", "EnumStr", "FloatParam", "IntParam", "StrParam", "TheanoConfigParser",
    "change_flags", "config",
]  # fmt: skip


def local_bitwidth() -> int:
    return 8 * struct.calcsize("P")


def python_int_bitwidth() -> int:
    return 8 * struct.calcsize("l")


def TheanoConfigParser() -> Any:
    return config


class _Option:
    def __init__(self, fullname: str) -> None:
        self.fullname = fullname

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return attrgetter(self.fullname)(config)

    def __set__(self, instance: object, value: object) -> None:
        setattr(config, self.fullname, value)


_config_var_list = list(map(_Option, config._names))


class ConfigParam:
    def __init__(self, default: Any, filter: Callable[[Any], Any] | None = None, allow_override: bool = True) -> None:
        self.default, self.filter, self.allow_override = default, filter, allow_override


def EnumStr(default: str, *options: str, allow_override: bool = True) -> ConfigParam:
    return ConfigParam(default, lambda value: one_of(default, *options)("option", value), allow_override)


def _typed(convert: Callable[[Any], Any]) -> Callable[..., ConfigParam]:
    def param(default: Any, is_valid: Callable[[Any], Any] | None = None, allow_override: bool = True) -> ConfigParam:
        def check(value: Any) -> Any:
            if is_valid is not None and not is_valid(convert(value)):
                raise ValueError(f"{value!r} is not a valid value for this option.")
            return convert(value)

        return ConfigParam(default, check, allow_override)

    return param


StrParam, IntParam, FloatParam = _typed(str), _typed(int), _typed(float)
BoolParam = _typed(lambda value: boolean("option", value))


def AddConfigVar(name: str, doc: str, configparam: ConfigParam, root: Any = None, in_c_key: bool = True) -> None:
    default = configparam.default() if callable(configparam.default) else configparam.default
    config._add_option(name, default, configparam.filter or (lambda value: value))
