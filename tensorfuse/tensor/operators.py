"""The one place where tensor variables get their operators and methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorfuse.graph.variable import TensorOperators, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.shape import Shape
from tensorfuse.ops.subtensor import subtensor

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "true_div", "floordiv": "int_div", "mod": "mod"}
_BINARY |= {"pow": "pow", "and": "and_", "or": "or_", "xor": "xor"}


def _binary(op: Any, reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Variable, other: Any) -> Any:
        other = as_tensor(other)
        return op(other, self) if reflected else op(self, other)

    return method


for _name, _kind in _BINARY.items():
    setattr(TensorOperators, f"__{_name}__", _binary(getattr(E, _kind), False))
    setattr(TensorOperators, f"__r{_name}__", _binary(getattr(E, _kind), True))
for _name in ("lt", "le", "gt", "ge"):
    setattr(TensorOperators, f"__{_name}__", _binary(getattr(E, _name), False))
for _name, _method in {
    "__neg__": lambda self: E.neg(self),
    "__abs__": lambda self: E.abs(self),
    "__invert__": lambda self: E.invert(self),
    "__getitem__": subtensor,
    "__array_priority__": 1000,
    "astype": cast,
    "shape": property(lambda self: Shape()(self)),
}.items():
    setattr(TensorOperators, _name, _method)
