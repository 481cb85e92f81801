"""Pooling, and convolution of single-channel images."""

from __future__ import annotations

from tensorfuse.tensor.signal import conv, downsample, pool

__all__ = ["conv", "downsample", "pool"]
