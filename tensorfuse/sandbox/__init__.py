"""Theano's ``sandbox`` package, of which programs use ``rng_mrg``. It is not related to ``tensorfuse.Sandbox``."""

from __future__ import annotations

from typing import Any

from tensorfuse import left_out
from tensorfuse.sandbox import rng_mrg

__all__ = ["rng_mrg"]


def __getattr__(name: str) -> Any:
    return left_out.missing("sandbox", name)
