"""Identities of elementwise operations. A result may have fewer or shorter axes than the node's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorfuse.graph.types import BFLOAT16, DISCRETE_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.index import GatherGradient
from tensorfuse.ops.primitive import Rewritten, has
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.patterns import is_zero, made_by, unmarked
from tensorfuse.plan.rewrites import SIMPLIFYING

if TYPE_CHECKING:
    from tensorfuse.plan.simplify import Simplifier

_TRUE, _FALSE = constant(True, "bool"), constant(False, "bool")


def _number(x: Variable) -> Any:
    return x.data.item() if isinstance(x, Constant) and not x.type.ndim else None


def _is_moderate(value: float | None) -> bool:
    """Whether the product of two such numbers is an ordinary one, in any float dtype."""
    return value is not None and 2**-7 <= abs(value) <= 2**7


def _assume_finite(s: Simplifier, x: Variable) -> bool:
    if isinstance(x, Constant) or x.dtype in DISCRETE_DTYPES:
        return x.dtype in DISCRETE_DTYPES or bool(np.isfinite(x.data))
    if possible := s.speculate and s.target is None and not s.in_branch:
        s.require(abs(x) < constant(np.inf, "float32"))
    return possible


def _adds_nothing(s: Simplifier, x: Variable, harmless: float) -> bool:
    """Whether ``x`` is a zero that may be left out. Only the ``harmless`` one of the two leaves -0.0 as it is."""
    if _number(x) != 0:
        return False
    if x.dtype in DISCRETE_DTYPES or not (s.as_written or s.reads_signs):
        return True
    return x.dtype in FLOAT_DTYPES and bool(np.signbit(x.data) == np.signbit(harmless))


def _sparse(s: Simplifier, x: Variable) -> Apply | None:
    """The node, if ``x`` is zeros with something added to a part: the gradient of indexing.

    Work on that part alone would leave the other zeros with the wrong sign.
    """
    if s.reads_signs or x.owner is None or isinstance(x.owner.op, Elemwise):
        return None
    x = unmarked(x)
    if s.as_written and made_by(x, "scatter") and not isinstance(x.owner.op, GatherGradient):
        return None  # its terms may cancel before anything else meets them
    if (made_by(x, "scatter") or made_by(x, "slice_update")) and x.owner.op.mode == "add":
        return x.owner if is_zero(x.owner.inputs[0]) else None
    return None


@SIMPLIFYING.of("add")
def _add(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    for a, b in ((x, y), (y, x)):
        if _adds_nothing(s, b, -0.0):
            return a
        if made_by(b, "neg"):
            return a - b.owner.inputs[0]
        if a.type == node.out.type == b.type and (update := _sparse(s, b)):
            return update.op(a, *update.inputs[1:])
    return None


@SIMPLIFYING.of("sub")
def _sub(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    if _adds_nothing(s, y, 0.0):
        return x
    if x is y and x.dtype in DISCRETE_DTYPES:
        return constant(0, x.dtype)
    if made_by(y, "neg"):
        return x + y.owner.inputs[0]
    if x.type == y.type and (update := _sparse(s, y)):
        return update.op(x, -update.inputs[1], *update.inputs[2:])
    if x.dtype == "int64" and made_by(x, "add") and y in x.owner.inputs:  # the length of [i : i + n]
        return x.owner.inputs[1 - x.owner.inputs.index(y)]
    return None


@SIMPLIFYING.of("mul")
def _mul(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    for a, b in ((x, y), (y, x)):
        if b.type.ndim:
            continue
        if _number(b) == 1:
            return a
        if _number(b) == -1:
            return -a
        if _number(b) == 0 and a.dtype in DISCRETE_DTYPES:
            return b
        if not s.as_written and a.dtype in FLOAT_DTYPES and made_by(a, "mul") and _is_moderate(_number(b)):
            # Two scalings in one pass. One by 2 or 1/2, as a square's derivative has, rounds nothing.
            for array, scale in (a.owner.inputs, a.owner.inputs[::-1]):
                if _is_moderate(_number(scale)) and {abs(_number(scale)), abs(_number(b))} & {2, 0.5}:
                    return array * (scale * b)
        # A learning rate: only the touched rows are scaled, provided that the others would stay zero.
        if (update := _sparse(s, a)) and _assume_finite(s, b):
            zero, part, *where = update.inputs
            return update.op(zero, part * b, *where)
    return None


@SIMPLIFYING.of("true_div", "int_div")
def _divide(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    return x if _number(y) == 1 and (node.op.kind == "true_div" or x.dtype in DISCRETE_DTYPES) else None


@SIMPLIFYING.of("pow")
def _pow(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    power = _number(y)
    if x.dtype == "float16" and power not in (0, 1, 2):
        return None  # a product on the way would be rounded to three digits
    if power in (1, 2, 3, 4):
        return x if power == 1 else E.sqr(x) if power == 2 else E.sqr(x) * (x if power == 3 else E.sqr(x))
    if x.dtype in FLOAT_DTYPES and power == 0.5:
        return E.sqrt(x)
    if x.dtype in FLOAT_DTYPES and power == -0.5 and s.as_written:  # pow has its own results for -inf and -0.0
        return E.inv(E.sqrt(E.switch(x > constant(-np.inf, x.dtype), x + constant(0, x.dtype), abs(x))))
    if x.dtype in FLOAT_DTYPES and power in (-0.5, -1, -2):
        return E.inv(E.sqrt(x) if power == -0.5 else x if power == -1 else E.sqr(x))
    return constant(1, x.dtype) if power == 0 else None


@SIMPLIFYING.of("neg")
def _neg(s: Simplifier, node: Apply) -> Rewritten:
    (x,) = node.inputs
    if update := _sparse(s, x):
        zero, part, *where = update.inputs
        return update.op(zero, -part, *where)
    return x.owner.inputs[0] if made_by(x, "neg") else None


@SIMPLIFYING.of("conj")
def _conj(s: Simplifier, node: Apply) -> Rewritten:
    (x,) = node.inputs
    return x.owner.inputs[0] if made_by(x, "conj") else None


@SIMPLIFYING.of("real", "imag")
def _part(s: Simplifier, node: Apply) -> Rewritten:
    (z,) = node.inputs
    return z.owner.inputs[node.op.kind == "imag"] if made_by(z, "complex") else None


@SIMPLIFYING.of("cast")
def _cast(s: Simplifier, node: Apply) -> Rewritten:
    (x,) = node.inputs
    if x.dtype == node.op.dtype:
        return x
    if s.target and s.target.sums_pairwise and made_by(x, "sum") and not x.ndim and node.op.dtype == "float32":
        # Terms of one sign cannot cancel, so summing them in pairs is as good as a wide accumulator.
        (terms,) = x.owner.inputs
        is_square = made_by(terms, "mul") and terms.owner.inputs[0] is terms.owner.inputs[1]
        if terms.dtype == "float32" and (is_square or has(terms.owner, Trait.NONNEGATIVE)):
            return reduce("sum", terms)
    if made_by(x, "cast"):
        source = x.owner.inputs[0]
        # NumPy calls int64 to float64 safe, though it rounds.
        if np.can_cast(source.dtype, x.dtype) and source.dtype not in ("int64", "uint64"):
            is_direct = source.dtype == node.op.dtype or source.dtype == "bool" and node.op.dtype != BFLOAT16
            return cast(source, node.op.dtype) if is_direct else None
    return None


@SIMPLIFYING.of("switch")
def _switch(s: Simplifier, node: Apply) -> Rewritten:
    condition, x, y = node.inputs
    if (taken := _number(condition)) is not None:
        return x if taken else y
    return x if x is y else None


@SIMPLIFYING.of("and", "or")
def _logic(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    for a, b in ((x, y), (y, x)):
        if a.dtype == "bool" and (value := _number(b)) is not None:
            return a if value == (node.op.kind == "and") else b
    return x if x is y else None


@SIMPLIFYING.of("maximum", "minimum")
def _extreme(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    for a, b in ((x, y), (y, x)):
        if a in s.natural and (bound := _number(b)) is not None and bound <= 0:
            return a if node.op.kind == "maximum" else b
    return x if x is y else None


@SIMPLIFYING.of("lt", "le", "gt", "ge", "eq", "neq")
def _compare(s: Simplifier, node: Apply) -> Rewritten:
    x, y = node.inputs
    kind, bound = node.op.kind, _number(y)
    if x is y and x.dtype in DISCRETE_DTYPES:
        return _TRUE if kind in ("eq", "le", "ge") else _FALSE
    if x in s.natural and bound is not None and (bound < 0 or bound == 0 and kind in ("lt", "ge")):
        return _TRUE if kind in ("ge", "gt", "neq") else _FALSE
    return None


@SIMPLIFYING.of("left_shift", "right_shift")
def _known_shift(s: Simplifier, node: Apply) -> Rewritten:
    """A product or a quotient, of which more can be proved."""
    return node.op.decompose(*node.inputs) if isinstance(count := node.inputs[1], Constant) and not count.ndim else None
