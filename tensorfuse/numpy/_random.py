"""Draws inside a trace. NumPy's own generator makes them, on the host, at each call: so they are NumPy's numbers."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._composites import checked
from tensorfuse.numpy._core.array import Array, Shape, new, supported
from tensorfuse.numpy._core.lengths import fix
from tensorfuse.numpy._core.numbers import Number, derive
from tensorfuse.numpy._core.operands import (
    as_length,
    as_shape,
    asarray,
    broadcast_shapes,
    is_one,
    is_static,
    is_traced,
    leaves,
    sizes,
    unwrapped,
)
from tensorfuse.numpy._core.progress import state_now
from tensorfuse.numpy._core.table import destination, fill, xp
from tensorfuse.numpy._core.tracing import Generator as AnyGenerator
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.generators import GeneratorDraw, kind_of, state_of

#: For a draw that is a standard one moved and scaled, bit for bit: that one, and how. These have gradients.
_STANDARD: dict[str, tuple[str, Callable[..., Any]]] = {
    "normal": ("standard_normal", lambda z, loc=0.0, scale=1.0: loc + _scale(scale) * z),
    "lognormal": ("standard_normal", lambda z, mean=0.0, sigma=1.0: xp.exp(mean + _scale(sigma) * z)),
    "exponential": ("standard_exponential", lambda z, scale=1.0: _scale(scale) * z),
    "uniform": ("random", lambda z, low=0.0, high=1.0: low + (high - low) * z),
    **{
        name: (name, lambda z, loc=0.0, scale=1.0: loc + _scale(scale) * z)
        for name in ("gumbel", "laplace", "logistic")
    },
}
_NOT_PARAMETERS = ("size", "dtype", "method", "endpoint", "replace", "shuffle", "axis", "check_valid", "tol")
_NOT_DRAWS = ("bit_generator", "get_state", "set_state", "seed")


def _scale(scale: Any) -> Array:
    return checked(scale := asarray(scale), ~(scale < 0), "scale < 0")


@cache
def _parameters(kind: type, name: str) -> list[str]:
    try:
        return [key for key in inspect.signature(getattr(kind, name)).parameters if key != "self"]
    except ValueError:  # older versions give it in the docstring alone
        return re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", getattr(kind, name).__doc__.partition("(")[2].partition(")")[0])


def draw(generator: AnyGenerator, name: str, /, *args: Any, **options: Any) -> Any:
    kind = np.random.RandomState if isinstance(generator, np.random.RandomState) else np.random.Generator
    if name in ("rand", "randn"):
        return draw(generator, "random_sample" if name == "rand" else "standard_normal", args or None)
    if name in ("bytes", "spawn", "permuted"):
        raise TracingError(f"A generator's {name} cannot be traced. Call it outside, and pass in the result.")
    given = dict(zip(_parameters(kind, name), args, strict=False)) | options
    if (out := given.pop("out", None)) is not None:
        fill(out := destination(out, name), draw(generator, name, **{"size": out.shape} | given))
        return out
    if name in _BY_POSITION and (result := _BY_POSITION[name](generator, **given)) is not NotImplemented:
        return result
    size = None if given.get("size") is None else as_shape(given["size"])
    parameters = {key: x for key, x in given.items() if key not in _NOT_PARAMETERS and x is not None}
    if name in _STANDARD and any(is_traced(x) or type(x) is Number for x in leaves([*parameters.values()])):
        parameters = {key: xp.asarray(x, float) for key, x in parameters.items()}
        shape = broadcast_shapes(*(x.shape for x in parameters.values())) if size is None else size
        standard, moved = _STANDARD[name]
        return moved(draw(generator, standard, size=shape or None), **parameters)
    fixed = {key: unwrapped(x) for key, x in given.items() if key in _NOT_PARAMETERS and key != "size"}
    fixed |= {"dtype": np.dtype(fixed["dtype"]).name} if "dtype" in fixed else {}
    arrays = {key: asarray(x) for key, x in parameters.items()}
    if name != "choice" and any(x.ndim for x in arrays.values()):  # the trial must see whether their shapes fit
        fix([*(size or ()), *arrays.values()])
        size = size and tuple(int(n) if is_static([n]) else n for n in size)
    if not all(is_static(x.shape) for x in arrays.values() if name != "choice"):
        raise TracingError(
            "A draw's parameters must have shapes that depend on no data. Draw for all, and then select."
        )
    some = None if size is None else tuple(n if type(n) is int else 1 for n in size)
    shape, dtype = _result(kind, name, arrays, fixed | {"size": some})
    result = _drawn(generator, name, arrays, fixed, dtype, (*(size or ()), *shape[len(size or ()) :]), size)
    result._weak = size is None and not shape and name not in ("integers", "choice") and dtype in ("float64", "int64")
    return result


def _drawn(
    generator: AnyGenerator,
    name: str,
    arrays: dict[str, Array],
    options: dict[str, object],
    dtype: str,
    shape: Shape,
    size: Shape | None,
) -> Array:
    old, pattern, rank = state_now(generator), tuple(map(is_one, shape)), None if size is None else len(size)
    op = GeneratorDraw(kind_of(generator), name, tuple(arrays), tuple(options.items()), dtype, pattern, rank)
    current().scope.states[generator], value = op(
        old, *(x._value for x in arrays.values()), *map(as_size, sizes(shape))
    )
    return new(value, shape, scalar=size is None)


def _result(kind: type, name: str, arrays: dict[str, Array], fixed: dict[str, Any]) -> tuple[tuple[int, ...], str]:
    """The shape and dtype of a draw, from a trial with parameters that any distribution accepts."""
    trial = {key: x._known[()] if x._concrete else _plausible(name, key, x, fixed) for key, x in arrays.items()}
    if name == "choice" and "p" in trial:  # whose length may depend on data
        trial |= {"a": (n := math.prod(fixed["size"] or ()) + 1), "p": np.full(n, 1 / n)}
    generator = np.random.RandomState(0) if kind is np.random.RandomState else np.random.default_rng(0)
    y = np.asarray(getattr(generator, name)(**trial, **fixed))
    return y.shape, supported(y.dtype).name


def _plausible(name: str, key: str, x: Array, fixed: dict[str, Any]) -> Any:
    if key == "cov":
        return np.eye(x.shape[0])
    if (name, key) == ("choice", "p"):
        return None
    if key == "pvals":
        return np.full(x.shape, 1 / x.shape[-1])
    many = math.prod(fixed["size"] or ()) + 1 if name == "choice" else 2
    value = {"high": 127, "right": 2**20, "left": -(2**20), "ngood": 2**20, "a": many}.get(
        key, 0.5 if key == "p" else 1
    )
    return np.full(x.shape, value, np.promote_types(x.dtype, np.min_scalar_type(value)))[()]


def _permutation(generator: AnyGenerator, x: Any, axis: int = 0) -> Array:
    if not asarray(x).ndim:
        n = as_length(x)
        order = _drawn(generator, "permutation", {"x": xp.asarray(n, "int64")}, {}, "int64", (n,), None)
        return xp.asarray(order, "long" if isinstance(generator, np.random.RandomState) else "int64")  # C's, on Windows
    return xp.take(x, _permutation(generator, asarray(x).shape[axis]), axis)


def _shuffle(generator: AnyGenerator, x: Array, axis: int = 0) -> None:
    fill(x := destination(x, "shuffle"), _permutation(generator, x, axis))


def _choice(generator: AnyGenerator, a: Any, axis: int = 0, **options: Any) -> Any:
    if not (a := asarray(a)).ndim:
        return NotImplemented
    return xp.take(a, draw(generator, "choice", a.shape[axis], **options), axis)


#: These draw positions, and then take the elements on the engine.
_BY_POSITION: dict[str, Callable[..., Any]] = {"permutation": _permutation, "shuffle": _shuffle, "choice": _choice}


class _Traceable:
    """Makes a subclass of one of NumPy's generators draw into the graph while a function is traced."""

    def __init_subclass__(cls) -> None:
        base = cls.__mro__[2]
        for name in dir(base):
            if not name.startswith("_") and name not in _NOT_DRAWS:
                setattr(cls, name, _method(getattr(base, name), name))


def _method(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return plain(self, *args, **options) if active.get() is None else draw(self, name, *args, **options)

    method.__name__, method.__doc__ = name, plain.__doc__
    return method


class Generator(_Traceable, np.random.Generator):
    """NumPy's ``Generator``. A traced function that uses it draws new numbers at each call."""

    def __reduce__(self) -> tuple[type, tuple[object]]:  # type: ignore[override]
        return Generator, (self.bit_generator,)


class _AnyRandomState(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, np.random.RandomState) if cls is RandomState else super().__instancecheck__(x)


class RandomState(_Traceable, np.random.RandomState, metaclass=_AnyRandomState):
    """NumPy's ``RandomState``. A traced function that uses it draws new numbers at each call."""

    def __init__(self, seed: Any = None) -> None:
        super().__init__(None if active.get() else seed)
        if active.get() is not None:
            _seeded(self, np.random.RandomState, seed)

    def __reduce__(self) -> tuple[type, tuple[()], object]:  # type: ignore[override]
        return RandomState, (), np.random.RandomState.get_state(self, legacy=False)

    def seed(self, seed: Any = None) -> None:
        super().seed(seed) if active.get() is None else reseed(self, seed)


def _first_state(make: Callable[[Any], AnyGenerator], seed: Any) -> object:
    return state_of(make(seed))


def _seeded(generator: AnyGenerator, make: Callable[[Any], AnyGenerator], seed: Any) -> None:
    """A generator made in the function starts again at each call."""
    trace = current()
    if trace.scope is not trace.top:
        raise TracingError(f"A generator cannot be made inside {trace.scope.what}. Make it before.")
    trace.seeded[generator] = derive(partial(_first_state, make), seed if type(seed) is Number else unwrapped(seed))


def reseed(generator: AnyGenerator, seed: Any = None) -> None:
    trace, fresh = current(), np.random.RandomState()
    _seeded(fresh, np.random.RandomState, seed)
    state_now(generator)
    trace.scope.states[generator] = state_now(fresh)


def default_rng(seed: Any = None) -> Generator:
    """``numpy.random.default_rng``, whose generator a traced function may use."""
    if type(seed) in (Generator, Lent):
        return seed
    if active.get() is None or isinstance(seed, (np.random.Generator, np.random.BitGenerator)):
        return Generator(np.random.default_rng(seed).bit_generator)
    _seeded(generator := Generator(np.random.PCG64(0)), np.random.default_rng, seed)
    return generator


class Lent:
    """Stands for a generator from outside the traced function."""

    def __init__(self, generator: AnyGenerator) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> object:
        getattr(self._generator, name)
        if name == "seed":
            return partial(reseed, self._generator)
        if name in _NOT_DRAWS:
            raise TracingError(f"A generator's {name} cannot be used while tracing. Use it outside the function.")
        return partial(draw, self._generator, name)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TracingError("A generator cannot be copied while tracing. Copy it outside the function.")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._generator)
