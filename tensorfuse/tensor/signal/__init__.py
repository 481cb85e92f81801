"""Pooling, and convolution of single-channel images."""

from __future__ import annotations

from typing import Any

from tensorfuse import left_out
from tensorfuse.tensor.signal import conv, downsample, pool

__all__ = ["conv", "downsample", "pool"]


def __getattr__(name: str) -> Any:
    return left_out.missing("tensor.signal", name)
