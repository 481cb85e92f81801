"""From each primitive to the PyTorch expression that computes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from tensorfuse.backend.eager import Lowering
from tensorfuse.backend.torch import deferred, kernels, nets, windows
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.composite import Composite
from tensorfuse.ops.special import known_order
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.patterns import made_by, unmarked
from tensorfuse.plan.quirks import Quirks, Widen

if TYPE_CHECKING:
    from tensorfuse.backend.torch.emitter import TorchEmitter

_SAME_NAME = """add sub mul pow neg abs sqrt maximum minimum lt le gt ge eq floor ceil trunc exp exp2 expm1 log log2
log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh sigmoid erf erfc
erfinv""".split()
#: Methods of a tensor that are also functions of ``torch`` with an ``out``.
METHODS = {
    **{name: name for name in _SAME_NAME},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "left_shift", "right_shift")},
    "true_div": "div",
    "mod": "remainder",
    "inv": "reciprocal",
    "neq": "ne",
    "invert": "bitwise_not",
    "rint": "round",
    "gammaln": "lgamma",
    "psi": "digamma",
}
_COMMUTATIVE = ("add", "mul", "bitwise_and", "bitwise_or", "bitwise_xor")
_FUNCTIONS = {
    "isnan": torch.isnan,
    "isinf": torch.isinf,
    "signbit": torch.signbit,
    "hypot": torch.hypot,
    "switch": torch.where,
    "erfcx": torch.special.erfcx,
    "ndtri": torch.special.ndtri,
    "tri_gamma": kernels.trigamma,
    "polygamma": kernels.polygamma,
    "gammainc": torch.special.gammainc,
    "gammaincc": torch.special.gammaincc,
    "conj": torch.conj_physical,
    "angle": torch.angle,
    "complex": torch.complex,
    "cholesky": kernels.cholesky,
    "cholesky_or_nan": kernels.cholesky,
    "solve": kernels.solve,
    "det": torch.linalg.det,
    "slogdet": torch.linalg.slogdet,
    "eigh": torch.linalg.eigh,
    "svd": kernels.svd,
    "expm": kernels.expm,
    "rfft": kernels.rfft,
}


_NO_HALF = """erfcx ndtri tri_gamma polygamma gammainc gammaincc complex matmul iv conv conv_input_grad
conv_filter_grad sum_pool sum_pool_grad""".split()
QUIRKS = Quirks(
    widen=(
        # PyTorch stores, views and casts these, and little else.
        Widen(dict.fromkeys(("uint16", "uint32", "uint64"), "int64"), but=(Trait.WHOLE, "broadcast", "slice")),
        Widen({"bool": "int64"}, "abs sqr pow int_div mod argmax cumsum cumprod sort argsort".split()),
        Widen({"bool": "float32"}, ["matmul"]),
        Widen({"float16": "float32"}, _NO_HALF),
    )
)


def call(e: TorchEmitter, function: Any, *arguments: Any) -> str:
    return f"{e.ref(function)}({', '.join(map(str, arguments))})"


def as_tuple(items: Iterable[Any]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def method(e: TorchEmitter, name: str, operands: list[str], into: str | None, *options: str) -> str:
    """A call in its cheapest spelling: a method, a method in place, or a function with ``out``."""
    if into in operands[1:] and name in _COMMUTATIVE and not options:
        operands = operands[::-1]
    first, *rest = operands
    if into is None or into == first and hasattr(torch.Tensor, f"{name}_"):
        return f"{first}.{name}{'_' if into else ''}({', '.join([*rest, *options])})"
    return call(e, getattr(torch, name), *operands, *options, f"out={into}")


def _elemwise(e: TorchEmitter, node: Apply, into: str | None) -> str:
    return method(e, METHODS[node.op.kind], e.operands(node), into)


def _function(e: TorchEmitter, node: Apply, into: str | None) -> str:
    return call(e, _FUNCTIONS[node.op.name], *e.operands(node))


def _template(text: str) -> Lowering:
    return lambda e, node, into: text.format(*e.operands(node), op=node.op)


def _int_div(e: TorchEmitter, node: Apply, into: str | None) -> str:
    if node.out.dtype in FLOAT_DTYPES:
        return method(e, "div", e.operands(node), into) + ".floor_()"
    return method(e, "floor_divide", e.operands(node), into)


def _sgn(e: TorchEmitter, node: Apply, into: str | None) -> str:
    return call(e, kernels.sign if node.out.dtype in FLOAT_DTYPES else torch.sign, *e.operands(node))


def _iv(e: TorchEmitter, node: Apply, into: str | None) -> str:
    return call(e, kernels.bessel, known_order(node), e.value(node.inputs[1]))


def _dimshuffle(e: TorchEmitter, node: Apply, into: str | None) -> str:
    (x,), order, kept = node.inputs, node.op.new_order, node.op.kept
    text = e.value(x)
    if dropped := [axis for axis in range(x.ndim) if axis not in kept]:
        text += f".squeeze({dropped[0] if len(dropped) == 1 else tuple(dropped)})"
    if list(kept) != sorted(kept):
        text += ".t()" if len(kept) == 2 else f".permute{tuple(sorted(kept).index(axis) for axis in kept)}"
    if len(kept) == 1 and len(order) > 2:
        return f"{text}.view{tuple(1 if axis == 'x' else -1 for axis in order)}"
    return text + "".join(f".unsqueeze({position})" for position, axis in enumerate(order) if axis == "x")


def _window(e: TorchEmitter, node: Apply, x: str, bounds: list[Variable]) -> str:
    key = [":"] * (node.op.axes[-1] + 1)
    for axis, step, start, length in zip(node.op.axes, node.op.steps, bounds[::2], bounds[1::2], strict=True):
        first = e.int(start) if isinstance(start, Constant) else e.code.let(e.int(start))
        key[axis] = f"{first}:{first} + {e.int(length)}" + (f" * {step}:{step}" if step > 1 else "")
    return f"{x}[{', '.join(key)}]"


def _slice(e: TorchEmitter, node: Apply, into: str | None) -> str:
    x, *bounds = node.inputs
    if not any(map(e.is_traced, bounds[::2])):
        return _window(e, node, e.value(x), bounds)
    text = e.value(x)
    for axis, step, start, length in zip(node.op.axes, node.op.steps, bounds[::2], bounds[1::2], strict=True):
        offsets = call(e, torch.arange, 0, f"{e.int(length)} * {step}", step, f"device={e.device}")
        text += f".index_select({axis}, {offsets} + {e.value(start)})"
    return text


def _slice_update(e: TorchEmitter, node: Apply, into: str | None) -> str:
    x, y, *bounds = node.inputs
    target = into or e.code.let(e.copy(e.value(x)))
    e.scratch.append(target)
    e.code.line(f"{_window(e, node, target, bounds)}.{'copy_' if node.op.mode == 'set' else 'add_'}({e.value(y)})")
    return target


def _gather(e: TorchEmitter, node: Apply, into: str | None) -> str:
    x, *indices = e.operands(node)
    if len(indices) > 1:
        return f"{x}[{', '.join(indices)}]"
    return f"{x}.index_select(0, {indices[0]})" if node.inputs[1].ndim == 1 else call(e, kernels.take, x, *indices)


def _scatter(e: TorchEmitter, node: Apply, into: str | None) -> str:
    x, y, *indices = e.operands(node)
    target, adds = into or e.copy(x), node.op.mode == "add"
    factor = e.ref(getattr(node.op, "factor", 1))
    if adds and len(indices) == node.inputs[2].ndim == 1 and e.on_cpu:
        return f"{target}.index_add_(0, {indices[0]}, {y}" + (
            f", alpha={factor})" if hasattr(node.op, "factor") else ")"
        )
    y = f"{y} * {factor}" if hasattr(node.op, "factor") else y
    if any(made_by(unmarked(index), "iota") for index in node.inputs[2:]):  # so no position repeats
        return f"{target}.index_put_({as_tuple(indices)}, {y}, {adds})"
    return call(e, kernels.add_at if adds else kernels.put, target, y, *indices)


def _accumulate(e: TorchEmitter, node: Apply, into: str | None) -> str:
    op, (x,) = node.op, node.inputs
    kept = x.dtype == op.dtype and x.dtype not in DISCRETE_DTYPES  # PyTorch widens integers unless told not to
    dtype = "" if kept else f", dtype={e.dtype(op.dtype)}"
    if op.kind == "sum" and x.dtype != op.dtype and e.on_cpu and not e.setting.pure:
        return call(e, kernels.wide_sum, e.value(x), op.axes, e.dtype(op.dtype))
    if op.kind == "sum":
        return f"{e.value(x)}.sum({op.axes[0] if len(op.axes) == 1 else op.axes}{dtype})"
    return e.value(x) + "".join(f".prod({axis}{dtype})" for axis in reversed(op.axes))


def _logical(e: TorchEmitter, node: Apply, into: str | None) -> str:
    text = f"{e.value(node.inputs[0])}.{node.op.kind}({node.op.axes})"
    return text if node.out.dtype == "bool" else f"{text}.to({e.dtype(node.out.dtype)})"


def _cumulative(e: TorchEmitter, node: Apply, into: str | None) -> str:
    return f"{e.value(node.inputs[0])}.{node.op.kind}({node.op.axis}, dtype={e.dtype(node.out.dtype)})"


def _matmul(e: TorchEmitter, node: Apply, into: str | None) -> str:
    name = {(1, 1): "dot", (2, 1): "mv", (1, 2): "matmul", (2, 2): "mm", (3, 3): "bmm"}
    return method(e, name[node.inputs[0].ndim, node.inputs[1].ndim], e.operands(node), None)


def _sized(name: str) -> Lowering:
    return lambda e, node, into: f"{e.value(node.inputs[0])}.{name}({as_tuple(map(e.int, node.inputs[1:]))})"


def _wrap(e: TorchEmitter, node: Apply, into: str | None) -> str:
    index, n = node.inputs
    if index in e.arguments:  # checked before it leaves the host, which is quicker and on a GPU needs no wait
        return e.upload(call(e, node.op.compute, e.arguments[index], e.int(n)), node.out)
    if e.setting.exported:  # torch.export and vmap cannot read values; the indexing itself refuses one out of range
        return call(e, kernels.wrapped, e.value(index), e.int(n), node.op.labels)
    return call(e, deferred.wrap if e.defers else kernels.wrap, e.value(index), e.int(n), node.op.labels)


LOWERINGS: dict[str, Lowering] = {
    **windows.LOWERINGS,
    **nets.LOWERINGS,
    **dict.fromkeys(METHODS, _elemwise),
    **dict.fromkeys(_FUNCTIONS, _function),
    "sqr": lambda e, node, into: method(e, "mul", e.operands(node) * 2, into),
    "int_div": _int_div,
    "sgn": _sgn,
    "iv": _iv,
    "softplus": lambda e, node, into: call(e, torch.nn.functional.softplus, *e.operands(node), 1, 40),
    "real": _template("{0}.real.clone()"),
    "imag": _template("{0}.imag.clone()"),
    "cast": lambda e, node, into: f"{e.value(node.inputs[0])}.to(dtype={e.dtype(node.op.dtype)})",
    "dimshuffle": _dimshuffle,
    "rebroadcast": _template("{0}"),
    "reshape": _sized("reshape"),
    "broadcast": _sized("expand"),
    "flip": _template("{0}.flip({op.axes})"),
    "concat": lambda e, node, into: call(e, torch.cat, as_tuple(e.operands(node)), node.op.axis),
    "pack": lambda e, node, into: call(e, torch.stack, as_tuple(e.operands(node))),
    "iota": lambda e, node, into: call(e, torch.arange, e.int(node.inputs[0]), f"device={e.device}"),
    "copy": lambda e, node, into: e.copy(e.value(node.inputs[0])),
    "slice": _slice,
    "slice_update": _slice_update,
    "gather": _gather,
    "scatter": _scatter,
    "wrap": _wrap,
    "nonzero": lambda e, node, into: f"{e.value(node.inputs[0])}.nonzero().squeeze(1)",
    "sum": _accumulate,
    "prod": _accumulate,
    "max": _template("{0}.amax({op.axes})"),
    "min": _template("{0}.amin({op.axes})"),
    "all": _logical,
    "any": _logical,
    "argmax": _template("{0}.argmax({op.axis})"),
    "cumsum": _cumulative,
    "cumprod": _cumulative,
    "sort": _template("{0}.sort(-1)[0]"),
    "ranked": lambda e, node, into: call(
        e, kernels.ranked, e.value(node.inputs[0]), *map(e.int, node.inputs[1:]), str(node.op.from_end)
    ),
    "argsort": _template("{0}.argsort(dim=-1, stable=True)"),
    "matmul": _matmul,
    "solve_triangular": lambda e, node, into: (
        call(e, torch.linalg.solve_triangular, *e.operands(node), f"upper={not node.op.lower}") + ".resolve_conj()"
    ),
    "qr": lambda e, node, into: call(
        e, torch.linalg.qr, *e.operands(node), "'complete'" if node.op.complete else "'reduced'"
    ),
    "fft": lambda e, node, into: call(e, kernels.fft, *e.operands(node), str(node.op.inverse)),
    "irfft": lambda e, node, into: call(e, kernels.irfft, e.value(node.inputs[0]), e.int(node.inputs[1])),
}


def can_lower(node: Apply, on_cpu: bool, pure: bool = False) -> bool:
    name = node.op.name
    dtype = node.inputs[0].dtype if node.inputs else None
    if name in windows.LOWERINGS:
        return windows.can_lower(node, pure)
    if isinstance(node.op, Composite):
        return nets.can_lower(node, pure)
    if name == "iv":
        return known_order(node) is not None
    if name == "ranked":  # topk has no order among equals
        return not node.op.positions and dtype in (*FLOAT_DTYPES, "int32", "int64") and not pure
    if name in ("max", "min", "argmax", "sort", "argsort"):
        return dtype not in COMPLEX_DTYPES
    if name in ("int_div", "mod", "right_shift"):
        return dtype != "uint64"
    if name == "matmul":
        return on_cpu or dtype == "bool" or dtype not in DISCRETE_DTYPES
    return name in LOWERINGS or name in ("loop", "cond")
