"""Rules for scalar ops. They serve ``Elemwise`` too, since our elementwise primitives take arrays of any rank."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from pytensor.graph import basic as theirs
from pytensor.scalar import get_scalar_type

from tensorfuse import tensor as T
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims, with_pattern
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import Carry, OpenLoop
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.primitive import Rewritten
from tensorfuse.ops.shape import broadcast
from tensorfuse.pytensor_mode.translate import RULES, Node, by_rule, rule, translated

Function = Callable[..., Variable]


def _folded(kind: str) -> Function:
    return lambda *operands: reduce(Elemwise(kind), operands)


def _times(logarithm: Function) -> Function:
    return lambda x, y: E.switch(E.eq(x, 0), 0, x * logarithm(y))


_SAME_NAME = """Add Sub Mul Mod Pow Neg Sqr Sqrt Exp Exp2 Expm1 Log Log2 Log10 Log1p Sin Cos Tan ArcSin ArcCos ArcTan
    ArcTan2 Sinh Cosh Tanh ArcSinh ArcCosh ArcTanh Sigmoid Softplus Log1mexp Erf Erfc Erfcx Erfinv Erfcinv Gamma
    GammaLn Psi PolyGamma GammaInc GammaIncC Jv Iv Invert"""
_FROM_TENSOR = "Ceil Floor Trunc Clip Sign Conj Deg2Rad Rad2Deg J0 J1 I0 I1"

#: These compute in the dtype of their result.
_ARITHMETIC: dict[str, Function] = {
    **{name: Elemwise(name.lower()) for name in _SAME_NAME.split()},
    **{name: getattr(T, name.lower()) for name in _FROM_TENSOR.split()},
    **{name: _folded(name.lower()) for name in ("AND", "OR", "XOR", "Maximum", "Minimum")},
    "TrueDiv": E.true_div,
    "IntDiv": T.floor_divide,
    "Reciprocal": E.inv,
    "TriGamma": E.tri_gamma,
    "RoundHalfToEven": T.round_half_to_even,
    "RoundHalfAwayFromZero": T.round_half_away_from_zero,
    "XlogX": lambda x: _times(E.log)(x, x),
    "XlogY0": _times(E.log),
    "Identity": lambda x: x,
    "Cast": lambda x: x,
}
#: These take their operands as they are.
_OTHERS: dict[str, Function] = {
    **{name: Elemwise(name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NEQ", "Abs", "Switch")},
    **{name: getattr(T, name.lower()) for name in ("IsNan", "IsInf", "Real", "Imag", "Angle", "Complex")},
    "Second": T.fill,
}


def _in_dtype_of_result(function: Function, node: Node, *operands: Variable) -> Variable:
    return function(*(cast(x, node.outputs[0].dtype) for x in operands))


def _as_given(function: Function, node: Node, *operands: Variable) -> Variable:
    return function(*operands)


RULES.update((name, partial(_in_dtype_of_result, function)) for name, function in _ARITHMETIC.items())
RULES.update((name, partial(_as_given, function)) for name, function in _OTHERS.items())


@rule("Elemwise")
def _elemwise(node: Node, *operands: Variable) -> Rewritten:
    inputs, outputs = ([get_scalar_type(x.dtype)() for x in group] for group in (node.inputs, node.outputs))
    results = by_rule(theirs.Apply(node.op.scalar_op, inputs, outputs), operands)
    if results is None or not hasattr(node.op.scalar_op, "fgraph"):
        return results
    return [broadcast(y, _common_dims(operands)) for y in results]  # a result may depend on few of the operands


def _common_dims(operands: tuple[Variable, ...]) -> list[int | Variable]:
    return list(dims(reduce(T.fill, operands)))


@rule("Composite")
def _composite(node: Node, *operands: Variable) -> Rewritten:
    return translated(node.op.fgraph, operands)


@rule("ScalarLoop")
def _scalar_loop(node: Node, count: Variable, *operands: Variable) -> Rewritten:
    """The series in the gradients of gammainc, betainc and hyp2f1. All elements step together until each is done."""
    sizes, n_states = _common_dims((count, *operands)), len(node.outputs) - node.op.is_while
    firsts = [broadcast(x, sizes) for x in (*operands[:n_states], constant(False))]
    *states, done = (x.type() for x in firsts)
    step = (zero := constant(0, "int64")).type()
    new = translated(node.op.fgraph, [*states, *operands[n_states:]])
    going = ~done & (step < count)
    new = [E.switch(going, y, x) for x, y in zip([*states, done], new, strict=False)] + [done] * (not node.op.is_while)
    carries = [
        Carry(first, x, with_pattern(cast(y, x.dtype), x.broadcastable))
        for first, x, y in zip(firsts, [*states, done], new, strict=True)
    ]
    stop = T.all(carries[-1].new | (step + 1 >= count)) if node.op.is_while else None
    loop = OpenLoop(T.max(count), [*carries, Carry(zero, step, step + 1)], [], [], stop)
    return loop.close()[: len(node.outputs)]
