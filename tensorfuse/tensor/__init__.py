"""The array API."""

from tensorfuse.tensor import operators  # noqa: F401
