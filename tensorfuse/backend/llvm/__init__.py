"""The compiled CPU backend. ``codegen`` makes a program of a region, and this package runs it.

``jit``       the program's functions become machine code
``layout``    for each set of shapes, its calls become a table
``machine``   one native call runs the table, with the help of ``threads``
"""

from tensorfuse.backend.llvm.engine import Engine as Engine
from tensorfuse.backend.session import bound_to
from tensorfuse.backend.variables import get_inputs, get_value, is_variable, set_value, shape

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]

Session, get_session, reset_session = bound_to("llvm")
