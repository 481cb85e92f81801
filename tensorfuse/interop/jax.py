"""A flat function as a primitive of JAX's.

Under ``jax.jit`` it is a callback to the session's backend; or, if that is JAX, a part of the caller's program.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tensorfuse.backend.jax.lowering import JaxTracer
from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Constant
from tensorfuse.interop.flat import Flat, Positions
from tensorfuse.interop.whole import whole_graph
from tensorfuse.ops.primitive import is_tensor

NAME, BACKEND, STAGES = "JAX", "jax", True
stop_gradient = jax.lax.stop_gradient
_call = Primitive("tensorfuse")
_call.multiple_results = True


def is_array(x: object) -> bool:
    return isinstance(x, jax.Array)


def is_tracked(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


@dataclass(frozen=True, eq=False, repr=False)
class _Call:
    """The primitive's one parameter. Its operands are the function's inputs that are not ``held`` on the host."""

    f: Flat
    held: dict[int, object]
    #: Of the results, which are narrowed while JAX's 64-bit types are off.
    dtypes: Sequence[np.dtype[Any]]
    #: If this is a pushforward: the function that it is of, its ``wrt``, and the batches that were made since.
    tangent_of: tuple[Flat, Positions] | None = None
    batches: tuple[tuple[Positions, int], ...] = ()

    @property
    def places(self) -> list[int]:
        return [i for i in range(len(self.f.inputs)) if i not in self.held]

    def run(self, operands: Sequence[Any]) -> list[Any]:
        values = dict(self.held)
        for i, x in zip(self.places, operands, strict=True):
            dtype = self.f.inputs[i].type.numpy_dtype
            values[i] = x if self.f.origin.is_native and x.dtype == dtype else np.asarray(x, dtype)
        results = self.f(*(values[i] for i in range(len(values))))
        return [self._narrowed(y, dtype) for y, dtype in zip(results, self.dtypes, strict=True)]

    def _narrowed(self, y: Any, dtype: np.dtype[Any]) -> Any:
        if dtype.hasobject or y.dtype == dtype:
            return y
        with np.errstate(over="ignore"):
            narrow = np.asarray(y).astype(dtype)
        if dtype.kind in "iu" and not np.array_equal(narrow, y):
            raise OverflowError(
                f"A result of {self.f.origin.name} does not fit {dtype}, the widest integer that JAX has now. "
                "Turn on jax_enable_x64."
            )
        return narrow

    def __repr__(self) -> str:
        return self.f.origin.name


def _dtypes(f: Flat, is_wide: bool = False) -> list[np.dtype[Any]]:
    own = [y.type.numpy_dtype if is_tensor(y) else np.dtype(object) for y in f.outputs]
    return [dtype if is_wide or dtype.hasobject else jax.dtypes.canonicalize_dtype(dtype) for dtype in own]


def _is_wide(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float64", "complex128", "int64", "uint64")


def apply(f: Flat, operands: Sequence[Any]) -> Sequence[Any]:
    arrays, held = list(filter(is_array, operands)), {i: x for i, x in enumerate(operands) if not is_array(x)}
    if any(map(is_tracked, arrays)):
        return _call.bind(*arrays, call=_Call(f, held, _dtypes(f)))
    # An engine's own results may have 64 bits while JAX's users have 32, and then they keep them.
    call = _Call(f, held, _dtypes(f, any(_is_wide(x.dtype) for x in arrays)))
    with jax.core.eval_context():
        return _at_once(*arrays, call=call)


@_call.def_impl
def _at_once(*operands: Any, call: _Call) -> list[Any]:
    devices = {device for x in operands if is_array(x) and x.committed for device in x.devices()}
    device, results = devices.pop() if len(devices) == 1 else None, call.run(operands)
    with jax.enable_x64(True):
        pairs = zip(results, call.f.outputs, strict=True)
        return [jax.device_put(value, device, may_alias=True) if is_tensor(y) else value for value, y in pairs]


@_call.def_abstract_eval
def _types(*operands: Any, call: _Call) -> list[Any]:
    return list(map(jax.core.ShapedArray, call.f.result_shapes, call.dtypes))


def _bind(f: Flat, call: _Call, operands: Sequence[Any], dtypes: Sequence[np.dtype[Any]], **more: Any) -> list[Any]:
    return _call.bind(*operands, call=_Call(f, call.held, dtypes, **more))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: _Call) -> tuple[list[Any], list[Any]]:
    f, results = call.f, _call.bind(*primals, call=call)
    pairs = zip(call.places, tangents, strict=True)
    seeds = {i: t for i, t in pairs if type(t) is not ad.Zero and i in f.tracked}
    found = {}
    if seeds and f.moving:
        wrt, dtypes = tuple(seeds), [call.dtypes[k] for k in f.moving]
        terms = _bind(f.pushforward(wrt), call, [*primals, *seeds.values()], dtypes, tangent_of=(f, wrt))
        found = dict(zip(f.moving, terms, strict=True))
    return results, [
        found[k] if k in found else ad.Zero(jax.typeof(y).to_tangent_aval()) for k, y in enumerate(results)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: _Call) -> list[Any]:
    """That of a pushforward is the pullback of its function, so that reverse mode follows our own rules."""
    given = dict(zip(call.places, operands, strict=True))
    linear = {i: x.aval for i, x in given.items() if ad.is_undefined_primal(x)}
    seeds = {k: g for k in call.f.moving if type(g := cotangents[k]) is not ad.Zero}
    if not seeds:
        return [None] * len(operands)
    if call.tangent_of is not None and min(linear) >= (count := len(call.tangent_of[0].inputs)):
        f, wrt = call.tangent_of
        back = f.pullback(tuple(wrt[i - count] for i in linear), tuple(f.moving[k] for k in seeds))
        for mapped, n in call.batches:
            back = back.batched((*(i for i in mapped if i < count), *range(count, count + len(seeds))), n)
        point = [x for i, x in given.items() if i < count]
    else:
        back = call.f.pullback(tuple(linear), tuple(seeds))
        point = [jnp.zeros(x.aval.shape, x.aval.dtype) if i in linear else x for i, x in given.items()]
    terms = _bind(back, call, [*point, *seeds.values()], [x.dtype for x in linear.values()])
    return list(map(dict(zip(linear, terms, strict=True)).get, given))


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: _Call) -> tuple[list[Any], list[int]]:
    n = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    # Every tangent gets the axis, so that its cotangent needs no sum.
    count = len(call.f.inputs if call.tangent_of is None else call.tangent_of[0].inputs)
    stacks = {
        i: jnp.broadcast_to(x, (n, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for i, x, axis in zip(call.places, operands, axes, strict=True)
        if axis is not None or i >= count
    }
    mapped = tuple(stacks)
    batched = replace(call, f=call.f.batched(mapped, n), batches=(*call.batches, (mapped, n)))
    results = _call.bind(*map(stacks.get, call.places, operands), call=batched)
    return results, [0] * len(results)


# JAX narrows a callback's results by the setting of the thread that runs it, which need not be the caller's. So 64 bits
# cross as words of 32.


def _as_words(y: Any) -> NumpyArray:
    y = np.asarray(y)
    return np.asarray(y, order="C")[..., None].view("uint32") if _is_wide(y.dtype) else y


def _from_words(dtypes: Sequence[np.dtype[Any]], *results: Any) -> list[Any]:
    def value(words: Any, dtype: np.dtype[Any]) -> Any:
        if dtype.kind != "c":
            return jax.lax.bitcast_convert_type(words, dtype)
        return jax.lax.complex(*(value(part, np.dtype("float64")) for part in (words[..., :2], words[..., 2:])))

    with jax.enable_x64(True):
        return [value(y, dtype) if _is_wide(dtype) else y for y, dtype in zip(results, dtypes, strict=True)]


def _lower(context: Any, *operands: Any, call: _Call) -> Any:
    # NumPy's arrays become constants, as they do in JAX's own functions.
    call = replace(call, held={i: x.copy() if isinstance(x, np.ndarray) else x for i, x in call.held.items()})
    if not call.f.origin.is_native:
        return _callback(context, operands, call)
    # A callback that ran XLA again could wait for ever on the threads that its caller holds.
    on_host, graph = replace(call, f=call.f.on_numpy()), whole_graph(call.f, call.held)
    if graph is None:
        warnings.warn(
            f"{call.f.origin.name} has parts that run on the host, which its explain() lists. On the jax backend and "
            "under jax.jit, all of it therefore runs on NumPy. Use backend='llvm' for it.",
            RuntimeWarning,
            stacklevel=1,
        )
        return _callback(context, operands, on_host)
    with jax.enable_x64(True):
        return mlir.lower_fun(partial(_inlined, graph, on_host))(context, *operands)


def _inlined(graph: Graph, on_host: _Call, *operands: Any) -> list[Any]:
    """If a check fails, NumPy makes the call again, and so raises its error."""
    values = dict(zip(on_host.places, operands, strict=True)) | on_host.held
    inputs = [jnp.asarray(values[i], x.dtype) if is_tensor(x) else None for i, x in enumerate(graph.inputs)]
    *wide, is_valid = JaxTracer(on_cpu=jax.default_backend() == "cpu").trace(graph, inputs)
    wide = wide[len(on_host.f.raising) :]
    results = [y.astype(dtype) for y, dtype in zip(wide, on_host.dtypes, strict=True)]
    fits = [(y == x).all() for x, y in zip(wide, results, strict=True) if y.dtype.kind in "iu" and x.dtype != y.dtype]
    if isinstance(flag := graph.outputs[-1], Constant) and flag.data and not fits:
        return results
    is_valid = jnp.stack([is_valid, *fits]).all()
    return jax.lax.cond(is_valid, lambda: results, lambda: list(_call.bind(*operands, call=on_host)))


def _callback(context: Any, operands: Sequence[Any], call: _Call) -> Any:
    types = [
        jax.core.ShapedArray((*y.shape, y.dtype.itemsize // 4), np.dtype("uint32")) if _is_wide(y.dtype) else y
        for y in context.avals_out
    ]
    results, _, _ = mlir.emit_python_callback(
        context.replace(avals_out=types),
        lambda *values: tuple(map(_as_words, call.run(values))),
        None,
        operands,
        context.avals_in,
        types,
        has_side_effect=False,
        returns_token=False,
    )
    return mlir.lower_fun(partial(_from_words, call.dtypes))(context.replace(avals_in=types), *results)


ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
mlir.register_lowering(_call, _lower, cacheable=False)
