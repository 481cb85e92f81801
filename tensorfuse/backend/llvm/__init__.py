"""The compiled CPU backend. For one set of shapes, a region goes through these stages:

``lowering``   primitives become lazy arrays (``arrays``) and steps (``steps``): loop nests, products, control
``nests``      each nest's loops are ordered and vectorised, which gives a kernel that knows no length
``layout``     buffers get their places, and the steps become a table
``jit``        kernels that are new become machine code (``nest_code``, ``tiles``, ``elementwise``)
``machine``    one native call runs the table
"""

from tensorfuse.backend.llvm.engine import Engine as Engine
from tensorfuse.backend.session import bound_to
from tensorfuse.backend.variables import get_inputs, get_value, is_variable, set_value, shape

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]

Session, get_session, reset_session = bound_to("llvm")
