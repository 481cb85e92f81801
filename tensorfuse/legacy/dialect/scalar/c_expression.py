"""Read a scalar op's C code, where it is one assignment of an arithmetic expression, as primitives.

Programs such as BinaryNet define an op by such a line alone. The text is parsed, never run.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import SCALARS, E

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "true_div", ast.USub: "neg"}
_OPERATORS |= {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "neq"}
_FUNCTIONS = {"fabs": "abs", "fmax": "maximum", "fmin": "minimum", "lgamma": "gammaln", "tgamma": "gamma"}
_FUNCTIONS |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "nearbyint": "rint"}


def translate(op: Any, operands: Sequence[Variable]) -> Variable:
    names = {f"x{i}": x for i, x in enumerate(operands)}
    try:
        text = op.c_code(op.make_node(*operands), "node", list(names), ["z"], {"fail": ""})
        expression = re.fullmatch(r"\s*z\s*=([^;]*);\s*", text)
        tree = ast.parse(" ".join(expression[1].split()) if expression else "", mode="eval")
        return _build(tree.body, names)
    except (AttributeError, KeyError, SyntaxError, TypeError, ValueError):
        raise NotImplementedError(
            f"The scalar op {op} has no impl method, and no c_code of the form 'z = <arithmetic>;'. Add an impl method."
        ) from None


def _build(node: Any, names: dict[str, Variable]) -> Any:
    if isinstance(node, ast.Name):
        return names[node.id]
    if isinstance(node, ast.Constant):
        return constant(node.value, "float64" if isinstance(node.value, float) else "int32")
    if isinstance(node, ast.Call):
        name, operands = node.func.id, [_build(item, names) for item in node.args]  # type: ignore[attr-defined]
        if name == "round":  # C rounds halves away from zero
            whole = E.trunc(operands[0])
            return whole + E.sgn(operands[0]) * (abs(operands[0] - whole) >= 0.5)
        name = _FUNCTIONS.get(name, name)
        return getattr(E, name)(*operands) if SCALARS[name] else None
    if isinstance(node, ast.Compare):
        (operator,), parts = node.ops, [node.left, *node.comparators]
    else:
        operator, parts = node.op, [node.operand] if isinstance(node, ast.UnaryOp) else [node.left, node.right]
    kind, operands = _OPERATORS[type(operator)], [_build(part, names) for part in parts]
    if kind == "true_div" and all(x.dtype in DISCRETE_DTYPES for x in operands):
        raise ValueError("C's integer division")
    result = getattr(E, kind)(*operands)
    return result.astype("int8") if result.dtype == "bool" else result
