"""Complex arithmetic in real and imaginary parts, for an engine that can only take those apart and join them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from tensorfuse.graph.types import COMPLEX_DTYPES, REAL_PART
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.fft import FFT
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.reduce import Reduce
from tensorfuse.ops.scalars import like

Parts = tuple[Variable, Variable]


def _parts(z: Variable) -> Parts:
    return E.real(z), E.imag(z)


def _times(product: Callable[[Variable, Variable], Variable], x: Variable, y: Variable) -> Variable:
    (a, b), (c, d) = _parts(x), _parts(y)
    return E.complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _quotient(x: Variable, y: Variable) -> Variable:
    """Smith's method, which squares nothing."""
    (a, b), (c, d) = _parts(x), _parts(y)
    flat, zero = abs(c) >= abs(d), E.eq(c, 0) & E.eq(d, 0)
    large, small = E.switch(flat, c, d), E.switch(flat, d, c)
    ratio = E.switch(zero, like(0, c), small / large)
    size = E.switch(zero, abs(c), large + small * ratio)
    real = E.switch(zero, a, E.switch(flat, a + b * ratio, a * ratio + b))
    return E.complex(real / size, E.switch(zero, b, E.switch(flat, b - a * ratio, b * ratio - a)) / size)


def _exp(z: Variable) -> Variable:
    a, b = _parts(z)
    half = E.exp(a * like(0.5, a))  # so that a part stays finite where the modulus does not
    real, imag = (E.switch(E.eq(a, like(-math.inf, a)), like(0, a), half * wave(b) * half) for wave in (E.cos, E.sin))
    return E.complex(real, E.switch(E.eq(b, 0), b, imag))


def _each(op: Elemwise) -> Callable[..., Variable]:
    return lambda *operands: E.complex(op(*map(E.real, operands)), op(*map(E.imag, operands)))


_ELEMENTWISE: dict[str, Callable[..., Variable]] = {
    **{name: _each(getattr(E, name)) for name in ("add", "sub", "neg")},
    "mul": lambda x, y: _times(E.mul, x, y),
    "sqr": lambda z: _times(E.mul, z, z),
    "true_div": _quotient,
    "conj": lambda z: E.complex(E.real(z), -E.imag(z)),
    "abs": lambda z: E.hypot(*_parts(z)),
    "exp": _exp,
    "switch": lambda c, x, y: E.complex(E.switch(c, E.real(x), E.real(y)), E.switch(c, E.imag(x), E.imag(y))),
    "eq": lambda x, y: E.eq(E.real(x), E.real(y)) & E.eq(E.imag(x), E.imag(y)),
    "neq": lambda x, y: E.neq(E.real(x), E.real(y)) | E.neq(E.imag(x), E.imag(y)),
    "isinf": lambda z: E.isinf(E.real(z)) | E.isinf(E.imag(z)),
}


def has_complex(node: Apply) -> bool:
    return any(is_tensor(x) and x.dtype in COMPLEX_DTYPES for x in (*node.inputs, *node.outputs))


def by_parts(node: Apply) -> Variable | None:
    op, operands = node.op, node.inputs
    if op.name == "cast":
        part = REAL_PART[op.dtype]
        return E.complex(cast(E.real(operands[0]), part), cast(E.imag(operands[0]), part))
    if isinstance(op, Elemwise):
        return _ELEMENTWISE[op.kind](*operands) if op.kind in _ELEMENTWISE else None
    if isinstance(op, MatMul):
        return _times(op, *operands)
    if op.linear is None or isinstance(op, FFT) or node.out.dtype not in COMPLEX_DTYPES:
        return None
    if isinstance(op, Reduce):
        op = replace(op, dtype=REAL_PART[op.dtype], acc_dtype=REAL_PART[op.acc_dtype])
    return E.complex(
        *(op(*(part(x) if i in op.linear else x for i, x in enumerate(operands))) for part in (E.real, E.imag))
    )
