"""The ufuncs of NumPy and SciPy that no engine has and no decomposition gives exactly. They run on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.elemwise import SCALARS, E
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, Shapes
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import for_each


@dataclass(frozen=True)
class Ufunc(Primitive):
    """The ufunc ``kind`` of ``scipy.special`` or else of NumPy.

    Its operands have one shape, and dtypes that it takes.
    """

    name = "ufunc"
    kind: str
    special: bool
    dtypes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{'scipy.special' if self.special else 'numpy'}.{self.kind}"

    def types(self, *operands: Variable) -> list[Type]:
        return [tensor_type(dtype, operands[0].broadcastable) for dtype in self.dtypes]

    def shape(self, s: Shapes, *operands: Variable) -> list[Dims]:
        return [s.of(operands[0])] * len(self.dtypes)

    def compute(self, *values: Array) -> list[Array]:
        ufunc = getattr(import_module("scipy.special._ufuncs") if self.special else np, self.kind)
        if not isinstance(ufunc, np.ufunc):
            raise TypeError(f"{self} is not a ufunc.")
        results = ufunc(*values)
        return list(results) if ufunc.nout > 1 else [results]

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return self(*(for_each(x, m, n) for x, m in zip(operands, mapped, strict=True)), return_list=True)

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable | None]:
        missing = [NullType(f"{self} has no derivative by that operand here.")() for _ in node.inputs]
        if self.kind in SCALARS and SCALARS[self.kind].of_complex and (rule := SCALARS[self.kind].derivative):
            return [rule(*cotangents, *node.outputs, *node.inputs)]
        if self.kind not in _SLOPES:
            return missing

        def other(kind: str, *operands: Variable) -> Variable:
            return Ufunc(kind, self.special, self.dtypes[:1])(*operands)

        slopes = _SLOPES[self.kind](other, node.outputs[0], *node.inputs)
        terms = [g * slope for g, slope in zip(cotangents, slopes, strict=False) if g is not None]
        at = 0 if self.kind in ("ldexp", "nextafter") else -1
        missing[at] = E.add(*terms) if terms else None  # type: ignore[assignment]
        return missing


def _beta_density(a: Variable, b: Variable, x: Variable) -> Variable:
    return E.exp((a - 1) * E.log(x) + (b - 1) * E.log1p(-x) + E.gammaln(a + b) - E.gammaln(a) - E.gammaln(b))


#: Each result's slope by the last operand (by the first for ldexp and nextafter), given a maker of other such nodes,
#: the first result and the operands.
_SLOPES: dict[str, Callable[..., list[Variable]]] = {
    "ldexp": lambda f, z, x, n: [f("ldexp", x.ones_like(), n)],
    "nextafter": lambda f, z, x, y: [x.ones_like()],
    "betainc": lambda f, z, a, b, x: [_beta_density(a, b, x)],
    "dawsn": lambda f, z, x: [1 - 2 * x * z],
    "exp1": lambda f, z, x: [-E.exp(-x) / x],
    "expi": lambda f, z, x: [E.exp(x) / x],
    "expn": lambda f, z, n, x: [-f("expn", n - 1, x)],
    "fresnel": lambda f, z, x: [wave(like(np.pi / 2, x) * x * x) for wave in (E.sin, E.cos)],
    "hyp1f1": lambda f, z, a, b, x: [a / b * f("hyp1f1", a + 1, b + 1, x)],
    "hyp2f1": lambda f, z, a, b, c, x: [a * b / c * f("hyp2f1", a + 1, b + 1, c + 1, x)],
    "i0e": lambda f, z, x: [f("i1e", x) - E.sgn(x) * z],
    "i1e": lambda f, z, x: [E.switch(E.eq(x, 0), like(0.5, x), f("i0e", x) - z * (E.sgn(x) + E.inv(x)))],
    "k0": lambda f, z, x: [-f("k1", x)],
    "k1": lambda f, z, x: [-f("k0", x) - z / x],
    "kv": lambda f, z, v, x: [-(f("kv", v - 1, x) + f("kv", v + 1, x)) / 2],
    "sici": lambda f, z, x: [E.switch(E.eq(x, 0), 1, E.sin(x) / x), E.cos(x) / x],
    "spence": lambda f, z, x: [E.log(x) / (1 - x)],
    "_zeta": lambda f, z, x, q: [-x * f("_zeta", x + 1, q)],
}
