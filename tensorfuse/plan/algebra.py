"""Identities of elementwise operations. None of them hides a NaN."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorfuse.graph.types import DISCRETE_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.reduce import reduce
from tensorfuse.plan.patterns import is_zero, made_by, unmarked

if TYPE_CHECKING:
    from tensorfuse.plan.simplify import Simplifier

_TRUE, _FALSE = constant(True, "bool"), constant(False, "bool")


def rewrite(s: Simplifier, node: Apply) -> Variable | None:
    """A simpler expression, which may have fewer or shorter axes than the node's result; or None."""
    rule = _RULES.get(node.op.kind)
    return rule(s, node, *node.inputs) if rule else None  # type: ignore[operator,no-any-return]


def _number(x: Variable) -> Any:
    return x.data.item() if isinstance(x, Constant) and not x.type.ndim else None


def _sparse(x: Variable) -> Apply | None:
    """The node, if ``x`` is zeros with something added to a part: the gradient of indexing."""
    x = unmarked(x)
    if (made_by(x, "scatter") or made_by(x, "slice_update")) and x.owner.op.mode == "add":
        return x.owner if is_zero(x.owner.inputs[0]) else None
    return None


def _add(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    for a, b in ((x, y), (y, x)):
        if _number(b) == 0:
            return a
        if made_by(b, "neg"):
            return a - b.owner.inputs[0]
        if a.type == node.out.type == b.type and (update := _sparse(b)):
            return update.op(a, *update.inputs[1:])
    return None


def _sub(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    if _number(y) == 0:
        return x
    if x is y and x.dtype in DISCRETE_DTYPES:
        return constant(0, x.dtype)
    if made_by(y, "neg"):
        return x + y.owner.inputs[0]
    if x.type == y.type and (update := _sparse(y)):
        return update.op(x, -update.inputs[1], *update.inputs[2:])
    if x.dtype == "int64" and made_by(x, "add") and y in x.owner.inputs:  # the length of [i : i + n]
        return x.owner.inputs[1 - x.owner.inputs.index(y)]
    return None


def _mul(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    for a, b in ((x, y), (y, x)):
        if _number(b) == 1:
            return a
        if _number(b) == -1:
            return -a
        if _number(b) == 0 and a.dtype in DISCRETE_DTYPES:
            return b
        if not b.ndim and a.ndim and a.dtype in FLOAT_DTYPES and made_by(a, "mul"):
            # Two scalings in one pass. With a small power of two, such as a square's derivative has, that is exact.
            for array, scale in (a.owner.inputs, a.owner.inputs[::-1]):
                if not scale.ndim and {_number(scale), _number(b)} & {2, -2, 0.5, -0.5}:
                    return array * (scale * b)
        if not b.ndim and (update := _sparse(a)):  # a learning rate: only the touched rows are scaled
            zero, part, *where = update.inputs
            return update.op(zero, part * b, *where)
    return None


def _divide(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    return x if _number(y) == 1 and (node.op.kind == "true_div" or x.dtype in DISCRETE_DTYPES) else None


def _pow(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    power = _number(y)
    if power in (1, 2, 3, 4):
        return x if power == 1 else E.sqr(x) if power == 2 else E.sqr(x) * (x if power == 3 else E.sqr(x))
    if x.dtype in FLOAT_DTYPES and power in (0.5, -0.5, -1, -2):
        return E.sqrt(x) if power == 0.5 else E.inv(E.sqrt(x) if power == -0.5 else x if power == -1 else E.sqr(x))
    return constant(1, x.dtype) if power == 0 else None


def _neg(s: Simplifier, node: Apply, x: Variable) -> Any:
    if update := _sparse(x):
        zero, part, *where = update.inputs
        return update.op(zero, -part, *where)
    return x.owner.inputs[0] if made_by(x, "neg") else None


def _conj(s: Simplifier, node: Apply, x: Variable) -> Any:
    return x.owner.inputs[0] if made_by(x, "conj") else None


def _cast(s: Simplifier, node: Apply, x: Variable) -> Any:
    if x.dtype == node.op.dtype:
        return x
    if s.target and s.target.sums_pairwise and made_by(x, "sum") and not x.ndim and node.op.dtype == "float32":
        # Terms of one sign cannot cancel, so summing them in pairs is as good as a wide accumulator.
        (terms,) = x.owner.inputs
        if terms.dtype == "float32" and any(made_by(terms, name) for name in ("sqr", "abs", "exp", "softplus")):
            return reduce("sum", terms)
    if made_by(x, "cast"):
        source = x.owner.inputs[0]
        # NumPy calls int64 to float64 safe, though it rounds.
        if np.can_cast(source.dtype, x.dtype) and source.dtype not in ("int64", "uint64"):
            return cast(source, node.op.dtype) if source.dtype == node.op.dtype or source.dtype == "bool" else None
    return None


def _switch(s: Simplifier, node: Apply, condition: Variable, x: Variable, y: Variable) -> Any:
    if (taken := _number(condition)) is not None:
        return x if taken else y
    return x if x is y else None


def _logic(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    for a, b in ((x, y), (y, x)):
        if a.dtype == "bool" and (value := _number(b)) is not None:
            return a if value == (node.op.kind == "and") else b
    return x if x is y else None


def _extreme(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    for a, b in ((x, y), (y, x)):
        if a in s.natural and (bound := _number(b)) is not None and bound <= 0:
            return a if node.op.kind == "maximum" else b
    return x if x is y else None


def _compare(s: Simplifier, node: Apply, x: Variable, y: Variable) -> Any:
    kind, bound = node.op.kind, _number(y)
    if x is y and x.dtype in DISCRETE_DTYPES:
        return _TRUE if kind in ("eq", "le", "ge") else _FALSE
    if x in s.natural and bound is not None and (bound < 0 or bound == 0 and kind in ("lt", "ge")):
        return _TRUE if kind in ("ge", "gt", "neq") else _FALSE
    return None


_RULES = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "pow": _pow,
    "neg": _neg,
    "conj": _conj,
    "cast": _cast,
    "switch": _switch,
    **dict.fromkeys(("true_div", "int_div"), _divide),
    **dict.fromkeys(("and", "or"), _logic),
    **dict.fromkeys(("maximum", "minimum"), _extreme),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "neq"), _compare),
}
