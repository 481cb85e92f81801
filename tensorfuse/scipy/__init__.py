"""The parts of SciPy that can be traced. Outside a trace they are SciPy itself."""

from tensorfuse.scipy import linalg, special

__all__ = ["linalg", "special"]
