"""``function`` and ``shared``. This package also serves as ``theano.compile``."""

from tensorfuse.compile.function import Function, function
from tensorfuse.compile.io import In, Out, Param
from tensorfuse.compile.shared import shared
from tensorfuse.graph.errors import UnusedInputError
from tensorfuse.graph.variable import SharedVariable

__all__ = ["Function", "In", "Out", "Param", "SharedVariable", "UnusedInputError", "function", "shared"]
