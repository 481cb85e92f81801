"""``function`` and ``shared``. This package also serves as ``theano.compile``."""

from tensorfuse.compile.builders import OpFromGraph
from tensorfuse.compile.compiled_function import Function
from tensorfuse.compile.io import In, Out, Param
from tensorfuse.compile.make_function import function
from tensorfuse.compile.mode import FAST_COMPILE, FAST_RUN, DebugMode, Mode, MonitorMode, get_default_mode, get_mode
from tensorfuse.compile.ops import DeepCopyOp, ViewOp, as_op, deep_copy_op, view_op
from tensorfuse.compile.profiling import ProfileStats
from tensorfuse.compile.shared import shared, shared_constructor
from tensorfuse.graph.errors import UnusedInputError
from tensorfuse.graph.variable import SharedVariable

__all__ = [
    "FAST_COMPILE", "FAST_RUN", "DebugMode", "DeepCopyOp", "Function", "In", "Mode", "MonitorMode", "OpFromGraph",
    "Out", "Param",
    "ProfileStats", "SharedVariable", "UnusedInputError", "ViewOp", "as_op", "deep_copy_op", "function",
    "get_default_mode", "get_mode", "shared", "shared_constructor", "view_op",
]  # fmt: skip
