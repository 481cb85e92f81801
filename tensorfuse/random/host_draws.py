"""Draws from an explicit ``RandomState`` variable. Each function returns the next state and the draw."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph.hints import DTypeLike, ShapeLike, TensorLike
from tensorfuse.graph.types import TensorType, dtype_name
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.index import take_along_last
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.random import HostDraw, RandomStateType
from tensorfuse.tensor.static import size_items

__all__ = [
    "RandomFunction",
    "RandomStateType",
    "RandomStreamsBase",
    "binomial",
    "choice",
    "multinomial",
    "normal",
    "permutation",
    "poisson",
    "random_integers",
    "random_state_type",
    "uniform",
]

random_state_type = RandomStateType()


def _sample_shape(size: Any, ndim: int | None, parameters: Sequence[Sequence[Size]]) -> tuple[list[Size], list[bool]]:
    """A draw's lengths and broadcast pattern, given the lengths of each parameter's axes.

    A length of -1, and every length if ``size`` is None, is taken from the parameters.
    """
    needed = max(map(len, parameters), default=0)
    sizes: list[Size] = [-1 for _ in range(needed)] if size is None else size_items(size, ndim)
    if len(sizes) < needed:
        raise ValueError(f"The size {size} has {len(sizes)} axes, but the distribution's parameters have {needed}.")
    for axis in range(-len(sizes), 0):
        if not isinstance(sizes[axis], int) or sizes[axis] >= 0:
            continue
        found = [lengths[axis] for lengths in parameters if len(lengths) >= -axis]
        if sizes[axis] != -1 or not found:
            raise ValueError(f"The size {size} is negative. Only -1, on an axis that a parameter has, is allowed.")
        sizes[axis] = next((n for n in found if n != 1), 1)
    # As in Theano, a length that is given as a variable never makes a broadcastable axis.
    given = sizes if size is None else size if isinstance(size, (tuple, list)) else [as_tensor(size)] * len(sizes)
    return sizes, [n == 1 and not isinstance(item, Variable) for n, item in zip(sizes, given, strict=True)]


def _draw(
    method: str, state: Variable, size: ShapeLike, ndim: int | None, dtype: DTypeLike, *values: Any
) -> list[Variable]:
    """For a distribution whose parameters broadcast against the size."""
    parameters = [as_tensor(value) for value in values]
    dtype = upcast(config.floatX, *(x.dtype for x in parameters)) if dtype is None else dtype_name(dtype)
    sizes, pattern = _sample_shape(size, ndim, [dims(x) for x in parameters])
    if method == "binomial":  # as in Theano
        pattern = [False] * len(sizes)
    return HostDraw(method, dtype, tuple(pattern))(state, *map(as_size, sizes), *parameters)


def uniform(
    random_state: Variable, size: Any = None, low: Any = 0.0, high: Any = 1.0, ndim: Any = None, dtype: Any = None
) -> list[Variable]:
    """Values from ``low`` up to ``high``."""
    return _draw("uniform", random_state, size, ndim, dtype, low, high)


def normal(
    random_state: Variable, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: Any = None, dtype: Any = None
) -> list[Variable]:
    return _draw("normal", random_state, size, ndim, dtype, avg, std)


def binomial(
    random_state: Variable,
    size: Any = None,
    n: Any = 1,
    p: Any = 0.5,
    ndim: Any = None,
    dtype: Any = "int64",
    prob: Any = None,
) -> list[Variable]:
    """Successes in ``n`` trials of probability ``p``, which ``prob`` is the older name of."""
    return _draw("binomial", random_state, size, ndim, dtype, n, p if prob is None else prob)


def random_integers(
    random_state: Variable, size: Any = None, low: Any = 0, high: Any = 1, ndim: Any = None, dtype: Any = "int64"
) -> list[Variable]:
    """Integers from ``low`` to ``high``, both included."""
    return _draw("random_integers", random_state, size, ndim, dtype, low, high)


def poisson(
    random_state: Variable, size: Any = None, lam: Any = 1.0, ndim: Any = None, dtype: Any = "int64"
) -> list[Variable]:
    return _draw("poisson", random_state, size, ndim, dtype, 1.0 if lam is None else lam)


def choice(
    random_state: Variable,
    size: Any = None,
    a: TensorLike = 2,
    replace: Any = True,
    p: TensorLike | None = None,
    ndim: Any = None,
    dtype: DTypeLike = "int64",
) -> list[Variable]:
    """Elements of the vector ``a``, or of ``arange(a)``, with the probabilities ``p``."""
    uniform = p is None or isinstance(p, int) and p == 0  # as Theano has it
    a, p = as_tensor(a), constant(np.zeros(0)) if uniform else as_tensor(p)
    if a.ndim > 1 or p.ndim != 1:
        raise ValueError(f"choice needs a scalar or vector a and a vector p; they have {a.ndim} and {p.ndim} axes.")
    sizes, pattern = _sample_shape(size, ndim, [])
    replace = replace if isinstance(replace, Variable) else constant(bool(replace), "bool")
    return HostDraw("choice", dtype_name(dtype), tuple(pattern))(random_state, *map(as_size, sizes), a, replace, p)


def permutation(
    random_state: Variable, size: Any = None, n: Size = 1, ndim: Any = None, dtype: DTypeLike = "int64"
) -> list[Variable]:
    """Permutations of ``arange(n)``, along a last axis that is added to ``size``."""
    if size is None or size == ():
        if ndim not in (None, 0, 1):
            raise TypeError(f"One permutation is a vector; got ndim={ndim}. Pass a size for several.")
        size = ndim = None
    sizes, pattern = _sample_shape(size, ndim, [])
    op = HostDraw("permutation", dtype_name(dtype), (*pattern, False), 1)
    return op(random_state, *map(as_size, (*sizes, n, n)))


def multinomial(
    random_state: Variable,
    size: Any = None,
    n: Any = 1,
    pvals: Any = (0.5, 0.5),
    ndim: Any = None,
    dtype: DTypeLike = "int64",
) -> list[Variable]:
    """The count of each outcome in ``n`` trials, along a last axis that is added to ``size``."""
    n, pvals = as_tensor(n), as_tensor(pvals)
    if not pvals.ndim:
        raise ValueError(f"pvals holds the outcomes' probabilities along its last axis; got the scalar {pvals}.")
    sizes, pattern = _sample_shape(size, ndim, [dims(n), dims(pvals)[:-1]])
    op = HostDraw("multinomial", dtype_name(dtype), (*pattern, pvals.broadcastable[-1]), 1)
    return op(random_state, *map(as_size, (*sizes, dims(pvals)[-1])), n, pvals)


@dataclass(frozen=True)
class RandomFunction:
    """Any other distribution: ``RandomFunction("gamma", T.dvector)(state, size, *parameters)``.

    ``fn`` names a method of RandomState, or is a function of a RandomState, the parameters and the size. The last
    ``ndim_added`` axes of ``outtype`` are not part of the size. The state is never changed ``inplace``.
    """

    fn: str | Callable[..., Any]
    outtype: TensorType
    inplace: bool = False
    ndim_added: int = 0

    def __call__(self, r: Variable, shape: Any, *args: Any) -> list[Variable]:
        parameters, rank = [as_tensor(value) for value in args], self.outtype.ndim - self.ndim_added
        if isinstance(shape, (tuple, list)) and not shape and not self.ndim_added:
            sizes = _sample_shape(None, None, [dims(pad_left(x, rank)) for x in parameters] or [[1] * rank])[0]
        else:
            sizes = size_items(shape, rank)
        op = HostDraw(self.fn, self.outtype.dtype, self.outtype.broadcastable, self.ndim_added, sized=False)
        return op(r, *map(as_size, sizes), *parameters)


class RandomStreamsBase:
    """The distributions as methods. A subclass's ``gen`` supplies each with a state."""

    def gen(self, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Variable:
        raise NotImplementedError

    def binomial(
        self,
        size: ShapeLike | None = None,
        n: Size = 1,
        p: TensorLike = 0.5,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        prob: Any = None,
    ) -> Variable:
        return self.gen(binomial, size, n, p, ndim, dtype, prob)

    def uniform(
        self,
        size: ShapeLike | None = None,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
    ) -> Variable:
        return self.gen(uniform, size, low, high, ndim, dtype)

    def normal(
        self,
        size: ShapeLike | None = None,
        avg: TensorLike = 0.0,
        std: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
    ) -> Variable:
        return self.gen(normal, size, avg, std, ndim, dtype)

    def random_integers(
        self,
        size: ShapeLike | None = None,
        low: TensorLike = 0,
        high: TensorLike = 1,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
    ) -> Variable:
        return self.gen(random_integers, size, low, high, ndim, dtype)

    def choice(
        self,
        size: ShapeLike | None = None,
        a: TensorLike = 2,
        replace: Any = True,
        p: TensorLike | None = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
    ) -> Variable:
        return self.gen(choice, size, a, replace, p, ndim, dtype)

    def poisson(
        self,
        size: ShapeLike | None = None,
        lam: TensorLike | None = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
    ) -> Variable:
        return self.gen(poisson, size, lam, ndim, dtype)

    def permutation(
        self, size: ShapeLike | None = None, n: Size = 1, ndim: int | None = None, dtype: DTypeLike = "int64"
    ) -> Variable:
        return self.gen(permutation, size, n, ndim, dtype)

    def multinomial(
        self,
        size: ShapeLike | None = None,
        n: Size = 1,
        pvals: TensorLike = (0.5, 0.5),
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
    ) -> Variable:
        return self.gen(multinomial, size, n, pvals, ndim, dtype)

    def shuffle_row_elements(self, input: TensorLike) -> Variable:
        """``input`` with each row along its last axis shuffled on its own. ``.permutation`` is the order used."""
        x = as_tensor(input)
        if not x.ndim:
            raise ValueError(f"Only a tensor with at least one axis can be shuffled; got the scalar {x}.")
        order = self.permutation(dims(x)[:-1], dims(x)[-1])
        shuffled = with_pattern(take_along_last(x, order), x.broadcastable)
        shuffled.permutation = order
        return shuffled
