"""Theano's ``scalar``: the pieces from which users make their own elementwise operations."""

from __future__ import annotations

from typing import Any

from tensorfuse.legacy.dialect.scalar import basic
from tensorfuse.legacy.dialect.scalar.basic import *  # noqa: F403


def __getattr__(name: str) -> Any:
    return getattr(basic, name)
