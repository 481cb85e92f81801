"""Sparse matrices. They are SciPy's, and their operations run on the host on every backend."""

from __future__ import annotations

from tensorfuse.sparse import basic
from tensorfuse.sparse.basic import *  # noqa: F403
from tensorfuse.sparse.type import sparse_constructor as shared

__all__ = [*basic.__all__, "shared"]
