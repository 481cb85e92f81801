"""A function as a pure JAX function of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp

from tensorfuse.backend.jax.lowering import QUIRKS, JaxTracer, can_lower
from tensorfuse.backend.tracing import CACHE_SIZE
from tensorfuse.export.exportable import Exportable
from tensorfuse.export.gradients import Forbidden, Ruled, Stopped, closed, is_kept
from tensorfuse.graph.errors import NullTypeGradError
from tensorfuse.graph.traversal import Graph, dependents, toposort
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.quirks import mend
from tensorfuse.plan.simplify import Target
from tensorfuse.plan.specialise import Shape, specialise

_SINGLE = {"float64": "float32", "complex128": "complex64"}
_NARROW = {**_SINGLE, "int64": "int32", "uint64": "uint32"}
_Converted = tuple[tuple[str, str], ...]


def _supports(node: Apply) -> bool:
    return is_kept(node) or all(map(is_tensor, (*node.inputs, *node.outputs))) and can_lower(node)


def _forbidden(t: JaxTracer, node: Apply, x: Any) -> Any:
    def refuse(nothing: None, cotangent: Any) -> Any:
        if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
            return (None,)
        raise NullTypeGradError(node.op.message)

    same = jax.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (same(x.value), None), refuse, symbolic_zeros=True)
    return same(x)


def _ruled(t: JaxTracer, node: Apply, *operands: Any) -> list[Any]:
    op, x64 = node.op, jax.config.jax_enable_x64

    @jax.custom_vjp
    def same(values: Any, wrt: Any, read: Any) -> Any:
        return values

    def backward(read: Any, cotangents: Any) -> Any:
        with jax.enable_x64(x64):  # JAX may trace this later
            return None, t.trace(op.rule, [*read, *cotangents]), None

    same.defvjp(lambda values, wrt, read: (same(values, wrt, read), read), backward)
    return same(list(operands[: op.count]), list(operands[op.count : op.first_read]), list(operands[op.first_read :]))


class _Tracer(JaxTracer):
    lowerings = {
        **JaxTracer.lowerings,
        Stopped.name: lambda t, node, x: jax.lax.stop_gradient(x),
        Forbidden.name: _forbidden,
        Ruled.name: _ruled,
    }


def export(exportable: Exportable) -> tuple[Callable[..., Any], dict[str, Any]]:
    """``(fn, params)``. ``fn(params, *inputs)`` returns the outputs, or with updates ``(outputs, new_params)``.

    While JAX's 64-bit types are off, float64 is computed as float32 and integer results are 32 bits wide.
    """
    task, graph = exportable.task, exportable.graph("jax", _supports, cotangents="plain")
    names = [*exportable.argument_names, *exportable.state_names]
    sizing = _sizing_inputs(graph)
    wide_integers = _needs_wide_integers(graph)

    @lru_cache(CACHE_SIZE)
    def traced(
        shapes: tuple[Shape, ...], sizes: tuple[int, ...], x64: bool, converted: _Converted
    ) -> Callable[..., Any]:
        fixed = specialise(graph, shapes, dict(zip(sizing, sizes, strict=True)), Target(_supports, guards=False))
        if any(isinstance(check, Constant) and not check.data for check in fixed.checks):
            got = ", ".join(f"{name} {shape}" for name, shape in zip(names, shapes, strict=True))
            raise ValueError(f"These shapes do not fit the exported function: {got}. The original's error says why.")
        mended = closed(mend(Graph(fixed.inputs, fixed.outputs), QUIRKS, task.as_written))
        return jax.jit(lambda *values: _run(mended, values, x64, wide_integers, dict(converted)))

    def fn(params: Mapping[str, Any], *inputs: Any) -> Any:
        if len(inputs) != task.n_arguments:
            expected = ", ".join(["params", *exportable.argument_names])
            raise TypeError(f"The exported function takes ({expected}); got {len(inputs)} inputs after params.")
        if missing := [name for name in exportable.state_names if name not in params]:
            raise KeyError(f"params has no {', '.join(map(repr, missing))}. Start from the dict that export returned.")
        given = [*inputs, *(params[name] for name in exportable.state_names)]
        sizes = tuple(_concrete(names[i], given[i]) for i in map(graph.inputs.index, sizing))
        # As torch's Module.to does, parameters that were converted to a half precision take the work with them.
        pairs = list(zip(graph.inputs, given, strict=True))[task.n_arguments if exportable.state_names else 0 :]
        found = {x.dtype: value.dtype.name for x, value in pairs if _is_half(x, value)}
        dtypes = [jax.dtypes.canonicalize_dtype(found.get(x.dtype, x.dtype)) for x in graph.inputs]
        values = list(map(jnp.asarray, given, dtypes))
        exportable.check_shapes([value.shape for value in values])
        run = traced(tuple(value.shape for value in values), sizes, jax.config.jax_enable_x64, tuple(found.items()))
        results = run(*values)
        outputs = exportable.arrange(results[: task.n_results])
        new = {exportable.state_names[i]: y for i, y in zip(task.updated, results[task.n_results :], strict=True)}
        return (outputs, {**params, **new}) if new else outputs

    return fn, {name: jnp.array(value) for name, value in zip(exportable.state_names, exportable.values, strict=True)}


def _is_half(x: Variable, value: Any) -> bool:
    return x.dtype in FLOAT_DTYPES and str(getattr(value, "dtype", "")) in ("bfloat16", "float16")


def _run(graph: Graph, values: Sequence[Any], x64: bool, wide_integers: bool, halves: dict[str, str]) -> list[Any]:
    if x64 or not wide_integers:
        return _Tracer(narrowed=({} if x64 else _NARROW) | halves, differentiable=True).trace(graph, values)
    with jax.enable_x64(True):
        tracer = _Tracer(narrowed=_SINGLE | halves, differentiable=True)
        values = [value.astype(tracer.dtype(x.dtype)) for x, value in zip(graph.inputs, values, strict=True)]
        return [y.astype(_NARROW.get(y.dtype.name, y.dtype)) for y in tracer.trace(graph, values)]


def _needs_wide_integers(graph: Graph) -> bool:
    """Whether there is arithmetic modulo a large number, as in a random generator: 32 bits would overflow."""
    constants = (x for node in graph.all_nodes() for x in node.inputs if isinstance(x, Constant))
    return any(x.dtype in ("int64", "uint64") and (abs(x.data) >= 2**30).any() for x in constants)


def _sizing_inputs(graph: Graph) -> list[Variable]:
    """The inputs whose values decide a shape. Only integer scalars can, since JAX fixes shapes when it traces."""
    nodes = graph.nodes()
    from_shapes = {node.out for node in nodes if isinstance(node.op, Dim)}
    sizes = [node.inputs[i] for node in nodes for i in node.op.sizes(node)]
    read = {*sizes, *(x for node in toposort(sizes, from_shapes) for x in node.inputs)}
    found = [x for x in graph.inputs if x in read]
    data = dependents((node for node in nodes if not isinstance(node.op, Dim)), [x for x in found if not _is_count(x)])
    for node in nodes:
        if any(node.inputs[i] in data for i in node.op.sizes(node)):
            where = ', built at File "{}", line {}'.format(*node.origin) if node.origin else ""
            raise NotImplementedError(
                f"Cannot export {node.op}{where} to jax: its shape depends on the values in an array, and JAX's "
                "shapes are static. Use switch in place of a mask, or pass the size as an integer input."
            )
    return found


def _is_count(x: Variable) -> bool:
    return not x.ndim and x.dtype.startswith(("int", "uint", "bool"))


def _concrete(name: str, value: Any) -> int:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"The value of '{name}' decides a shape, so it cannot be traced. "
            "Pass a Python int, and name it in static_argnums of jax.jit."
        )
    return int(value)
