"""SciPy. Under ``jit``, much of ``linalg`` and ``special`` is compiled, and the rest runs on the host."""

import scipy

from tensorfuse.scipy import linalg, special

__all__ = ["linalg", "special"]


def __getattr__(name: str) -> object:
    if name.startswith("_") and name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(scipy, name)
