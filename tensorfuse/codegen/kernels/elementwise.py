"""The elementwise primitives on vectors. None traps or is undefined, whatever the values: checks come separately."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorfuse.codegen.builder import Value
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels import mathematics

_OWN = """
    exp exp2 expm1 log log2 log10 log1p erf erfc cbrt gammaln
    sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh
""".split()
_HALVES = ("float16", "bfloat16")
#: Roughly, the instructions that each takes, where that is not one.
COSTS = dict.fromkeys(_OWN, 25) | {"gammaln": 80, "pow": 200} | dict.fromkeys(("true_div", "sqrt"), 4)
COSTS |= dict.fromkeys(("int_div", "mod"), 40) | dict.fromkeys(("fraction", "exponent", "ldexp"), 12)


def cast(x: Value, dtype: str) -> Value:
    if dtype in (x.dtype, "bool"):
        return x if dtype == x.dtype else x.differs(0)
    if x.dtype == "bfloat16":
        return cast((x.converted("zext", "uint32") << 16).converted("bitcast", "float32"), dtype)
    if dtype == "bfloat16":
        return _upper_half(cast(x, "float32"))
    if x.dtype == "float16":
        return cast(x.converted("fpext", "float32"), dtype)
    if dtype == "float16":
        return (_rounded_to_odd(x) if x.dtype == "float64" else cast(x, "float32")).converted("fptrunc", dtype)
    if dtype[0] == "f":
        wider = "fpext" if dtype == "float64" else "fptrunc"
        return x.converted(wider if x.is_float else "sitofp" if x.is_signed else "uitofp", dtype)
    if x.is_float:
        # Through a signed integer, so that it wraps as NumPy's does. Out of range it is some fixed value.
        whole = x.converted("fptosi", "int32" if SIZES[dtype] < 4 or dtype == "int32" else "int64")
        if dtype == "uint64":
            whole = (x < 0).where(whole, x.converted("fptoui", "int64"))
        return cast(whole.intrinsic("freeze"), dtype)
    if x.dtype == "bool" or SIZES[dtype] > SIZES[x.dtype]:
        return x.converted("sext" if x.is_signed else "zext", dtype)
    return x.converted("trunc" if SIZES[dtype] < SIZES[x.dtype] else "bitcast", dtype)


def _upper_half(x: Value) -> Value:
    """Rounded to the nearest, or the even one. A NaN stays one."""
    bits = x.converted("bitcast", "uint32")
    rounded = x.differs(x).where(bits | 0x400000, bits + ((bits >> 16) & 1) + 0x7FFF)
    return (rounded >> 16).converted("trunc", "bfloat16")


def _rounded_to_odd(x: Value) -> Value:
    """To float32, so that rounding again gives what rounding once would. Processors have no one step to float16."""
    near = x.converted("fptrunc", "float32")
    size, bits = near.converted("fpext", "float64").intrinsic("fabs"), near.converted("bitcast", "int32")
    above, below = size > x.intrinsic("fabs"), size < x.intrinsic("fabs")
    return (above | below).where(above.where(bits - 1, bits) | 1, bits).converted("bitcast", "float32")


def operation(op: str, dtype: str, *operands: Value) -> Value:
    """As in NumPy, float16 is computed in float32 and rounded."""
    if op == "cast":
        return cast(operands[0], dtype)
    if op in ("switch", "masked") or all(x.dtype not in _HALVES for x in operands):
        return OPERATIONS[op](*operands)
    return cast(OPERATIONS[op](*(cast(x, "float32") if x.dtype in _HALVES else x for x in operands)), dtype)


def _divisor(y: Value) -> Value:
    """The processor traps on 0, and on -1 under the smallest integer."""
    return (y.equals(0) | y.equals(-1) if y.is_signed else y.equals(0)).where(1, y)


def _rounded_up(rest: Value, y: Value) -> Value:
    """Whether a division that truncates has left this remainder by rounding up."""
    return rest.differs(0) & (rest < 0).differs(y < 0)


def _by_floats(x: Value, y: Value) -> Value:
    """No processor divides vectors of integers. An estimate leaves a remainder small enough for float64 to be exact."""
    divisor = cast(y, "float64")
    estimate = cast(cast(x, "float64") * (divisor.like(1) / divisor), "int64")
    return estimate + cast((cast(x - estimate * y, "float64") / divisor).intrinsic("floor"), "int64")


def _known(y: Value) -> int:
    """The value of a positive integer constant, or 0."""
    return max(y.constant, 0) if isinstance(y.constant, int) and not y.is_float else 0


def _int_div(x: Value, y: Value) -> Value:
    if (known := _known(y)).bit_count() == 1:
        return x >> (known.bit_length() - 1)
    if x.dtype == "int64" and x.lanes > 4 and 2 < known < 2**50 and known.bit_count() > 1:
        return _by_floats(x, y)
    quotient = x / (safe := _divisor(y))
    if not x.is_signed:
        return quotient
    return y.equals(-1).where(-x, _rounded_up(x - quotient * safe, y).where(quotient - 1, quotient))


def _mod(x: Value, y: Value) -> Value:
    if (known := _known(y)).bit_count() == 1:
        return x & (known - 1)
    rest = mathematics.fmod(x, y) if x.is_float else x % _divisor(y)
    if x.is_float:
        rest = rest.equals(0).where(rest.intrinsic("copysign", y), rest)
    return _rounded_up(rest, y).where(rest + y, rest) if x.is_float or x.is_signed else rest


def _whole_power(x: Value, y: Value) -> Value:
    """By squaring, for as long as any lane's exponent has bits left."""
    x, y = x.code.alike(x, y)
    with x.code.loop(0, x.code.integer(8 * SIZES[x.dtype]), [x.like(1), x, y]) as step:
        result, square, rest = step.carried
        step.carried = [(rest & 1).differs(0).where(result * square, result), square * square, rest >> 1]
        step.until = (step.carried[2] > 0).any().equals(0)
    return step.carried[0]


def _shift_count(x: Value, count: Value) -> tuple[Value, Value]:
    """LLVM leaves a shift undefined unless its count is valid. So one that is, and whether this is."""
    valid = (count >= 0) & (count < 8 * SIZES[x.dtype])
    return valid.where(count, 8 * SIZES[x.dtype] - 1), valid


def _left_shift(x: Value, count: Value) -> Value:
    count, valid = _shift_count(x, count)
    return valid.where(x << count, 0)


def _right_shift(x: Value, count: Value) -> Value:
    count, valid = _shift_count(x, count)
    return x >> count if x.is_signed else valid.where(x >> count, 0)


def _chosen(better: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """A NaN wins."""
    if not x.is_float:
        return better(x, y).where(x, y)
    if x.lanes == y.lanes == 1:  # in this order the optimiser keeps the processor's own minimum or maximum
        y = x.differs(x).where(x, y)
        return better(x, y).where(x, y)
    return x.differs(x).where(x, better(x, y).where(x, y))


OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in "sub neg lt le gt ge xor".split()},
    **{name: getattr(mathematics, name) for name in _OWN},
    **{name: partial(Value.intrinsic, name=name) for name in "sqrt floor ceil rint".split()},
    "trunc": partial(Value.intrinsic, name="towards_zero"),
    "add": lambda x, y: x | y if x.dtype == "bool" else x + y,
    "mul": operator.mul,
    "pow": lambda x, y: mathematics.power(x, y) if x.is_float else _whole_power(x, y),
    "true_div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "int_div": _int_div,
    "mod": _mod,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "eq": Value.equals,
    "neq": Value.differs,
    "abs": lambda x: x.intrinsic("fabs") if x.is_float else (x < 0).where(-x, x),
    "signbit": lambda x: x.like(1).intrinsic("copysign", x) < 0,
    "maximum": partial(_chosen, operator.gt),
    "minimum": partial(_chosen, operator.lt),
    "switch": lambda condition, x, y: cast(condition, "bool").where(x, y),
    # Not primitives: the two results of frexp, and ldexp.
    "fraction": lambda x: mathematics.frexp(x)[0],
    "exponent": lambda x: cast(mathematics.frexp(x)[1], "int32"),
    "ldexp": lambda x, n: mathematics.ldexp(x, cast(n, x.dtype.replace("float", "int"))),
    # Nor is this: a position that is at most ``last``, even if it was negative.
    "confine": lambda position, last: position.intrinsic("umin", last),
    # Nor this: a value that is to be stored only where the mask holds.
    "masked": lambda mask, x: x,
}


def neutral(combine: str, dtype: str) -> float:
    """What a reduction by that primitive starts from."""
    if combine not in ("maximum", "minimum"):
        return combine in ("mul", "and")
    if dtype == "bool":
        return combine == "minimum"
    low, high = (-np.inf, np.inf) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combine == "maximum" else high
