"""Random streams that run on the engine, and give the numbers that Theano 1.0.5 gives for the same seed."""

from __future__ import annotations

import warnings
from math import prod
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.compile.shared import shared
from tensorfuse.graph.hints import DTypeLike, ShapeLike, TensorLike
from tensorfuse.graph.types import dtype_name
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.legacy import process
from tensorfuse.ops.axes import as_size, dims, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.control import Check, Identity
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.mrg import M1, M2, MRGUniform, jump, substreams
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.random import Sampled
from tensorfuse.ops.shape import reshape
from tensorfuse.random import _sampling
from tensorfuse.tensor.static import size_items

__all__ = ["M1", "M2", "MRG_RandomStreams", "ff_2p72", "ff_2p134", "guess_n_streams"]

_MAX_STREAMS = 60 * 256
_TRUNCATED_STD = 0.87962566103423978  # of a standard normal that is cut at -2 and 2


def ff_2p72(rstate: Any) -> np.ndarray:
    """The state of the next substream."""
    return jump(rstate, 2**72)


def ff_2p134(rstate: Any) -> np.ndarray:
    """The state of the next stream."""
    return jump(rstate, 2**134)


def guess_n_streams(size: ShapeLike, warn: bool = False) -> int:
    """How many substreams a draw of this size uses, which decides its numbers."""
    if isinstance(size, (tuple, list)) and all(isinstance(n, int) for n in size):
        count = prod(size)
        return min(count // 6 if count > 6 else count, _MAX_STREAMS)
    if warn:
        warnings.warn(f"The size {size} is symbolic, so the draw uses {_MAX_STREAMS} streams.", stacklevel=2)
    return _MAX_STREAMS


class MRG_RandomStreams:
    """A maker of random variables. Each has its own state, which every call that uses the variable advances.

    ``seed`` is an integer from 1 to 2147462578, or the six integers of a state. A ``size`` is a tuple of integers and
    integer scalars, or an integer vector; ``ndim`` is needed only if that vector's length is not plain from the graph.
    """

    def __init__(self, seed: Any = 12345, use_cuda: bool | None = None) -> None:
        """``use_cuda`` is from before Theano 1.0. It chose where the numbers were made, and changed none."""
        #: For each state: its shared variable, its next value, and the ``size`` and ``nstreams`` asked for.
        self.state_updates: list[tuple[SharedVariable, Variable, Any, int | None]] = []
        self.default_instance_seed = seed
        self.set_rstate(seed)

    def updates(self) -> list[tuple[SharedVariable, Variable]]:
        """Each state and its next value. They are default updates too, so ``function`` need not be given them."""
        return [entry[:2] for entry in self.state_updates]

    def set_rstate(self, seed: Any) -> None:
        words = np.array([seed] * 6 if np.ndim(seed) == 0 else seed, object)
        if words.shape != (6,) or not all(isinstance(word, (int, np.integer)) for word in words):
            raise TypeError(f"seed should be 1 integer or 6 integers; got {seed!r}.")
        for half, modulus in ((words[:3], M1), (words[3:], M2)):
            if not any(half) or min(half) < 0 or max(half) >= modulus:
                raise ValueError(
                    f"seed should be from 1 to {M2 - 1}, or three integers below {M1} and three below {M2}, "
                    f"neither three all 0; got {seed!r}."
                )
        self.rstate = words.astype("int32")

    def seed(self, seed: Any = None) -> None:
        """Start every variable made so far again, as if this object had been made with ``seed``."""
        self.set_rstate(self.default_instance_seed if seed is None else seed)
        for state, _, size, nstreams in self.state_updates:
            state.set_value(self.get_substream_rstates(nstreams or self.n_streams(size)), borrow=True)

    def inc_rstate(self) -> None:
        self.rstate = ff_2p134(self.rstate)

    def get_substream_rstates(self, n_streams: int, dtype: DTypeLike = None, inc_rstate: bool = True) -> np.ndarray:
        """The next variable's first states, which are the same for every ``dtype``."""
        if not isinstance(n_streams, (int, np.integer)) or n_streams < 1:
            raise ValueError(f"nstreams must be a positive integer; got {n_streams!r}.")
        states = substreams(self.rstate, int(n_streams))
        if inc_rstate:
            self.inc_rstate()
        return states

    def n_streams(self, size: ShapeLike) -> int:
        return guess_n_streams(size)

    def _draw(self, size: ShapeLike, nstreams: int | None, dtype: str, *counts: Size) -> Variable:
        """A vector of uniform values from a new state."""
        op = MRGUniform(dtype)
        count = as_size(counts[0])
        count = Check("ValueError", "A draw has at most 2**31 - 1 elements.")(count, count <= M1)
        op.types(count)  # before a stream is used up
        state = shared(self.get_substream_rstates(self.n_streams(size) if nstreams is None else nstreams))
        state.tag.is_rng = True
        state.default_update, values = op(state, count, *counts[1:])
        self._keep(state, size, nstreams)
        values.rstate, values.update = state, (state, state.default_update)
        return values

    def _keep(self, state: SharedVariable, size: ShapeLike, nstreams: int | None) -> None:
        self.state_updates.append((state, state.default_update, size, nstreams))

    def uniform(
        self,
        size: ShapeLike,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """Values between ``low`` and ``high``. Here and below the session's device takes the place of ``target``."""
        dtype, (low, high) = _typed(dtype, low, high)
        sizes = _sizes(size, ndim)
        flat = self._draw(size, nstreams, dtype, prod(sizes))
        unit = reshape(flat, sizes)
        result = unit * (high - low) + low
        if result.broadcastable != unit.broadcastable:
            raise NotImplementedError(
                f"The size {size} is too small for low and high, which give the pattern {result.broadcastable}. "
                "Increase it to match their shapes."
            )
        return _finished(result, flat, low, high)

    def binomial(
        self,
        size: Any = None,
        n: int = 1,
        p: TensorLike = 0.5,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """1 with probability ``p``, else 0."""
        if n != 1:
            raise NotImplementedError(
                f"MRG_RandomStreams.binomial needs n=1; got {n}. Sum several draws, or use shared_randomstreams."
            )
        p, dtype = as_tensor(p), dtype_name(dtype)
        u = self.uniform(size, ndim=ndim, nstreams=nstreams)
        return _finished(cast(u < p, dtype), u, p)

    def normal(
        self,
        size: Any,
        avg: TensorLike = 0.0,
        std: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
        nstreams: int | None = None,
        truncate: bool = False,
        target: str | None = None,
    ) -> Variable:
        """Normal values; with ``truncate``, none is further than ``2 * std`` from ``avg``."""
        dtype, (avg, std) = _typed(dtype, avg, std)
        if isinstance(size, (int, np.integer)) or isinstance(size, Variable) and size.ndim == 0:
            size = (size,)
        try:
            sizes = _sizes(size, ndim)
        except TypeError as error:
            raise ValueError(*error.args) from None
        count = prod(sizes)
        half = (count + 1) // 2
        even = (as_size(2 * half),)  # Theano takes this size as symbolic even where it is constant
        u = self._draw(even, nstreams, dtype, *even)
        redraw = (lambda wanted: self._draw(even, nstreams, dtype, *even, wanted)) if truncate else None
        z = reshape(slice_axis(_sampling.box_muller(u, half, redraw), 0, 0, count), sizes)
        return _finished(z * std + avg, u, avg, std)

    def truncated_normal(
        self,
        size: ShapeLike,
        avg: TensorLike = 0.0,
        std: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """A truncated ``normal``, widened so that the standard deviation after the cut is about ``std``."""
        return self.normal(size, avg, std / constant(_TRUNCATED_STD), ndim, dtype, nstreams, truncate=True)

    def multinomial(
        self,
        size: ShapeLike | None = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """For each row of the matrix ``pvals``, the counts of its outcomes in ``n`` trials: one-hot rows for n=1."""
        if size is not None or ndim is not None:
            raise ValueError("MRG_RandomStreams.multinomial takes no size or ndim: the result has the shape of pvals.")
        p, n, u = self._trials("multinomial", "pvals", pvals, n, nstreams)
        return _finished(cast(_sampling.counts(p, u, n), p.dtype if dtype == "auto" else dtype), u, p)

    def choice(
        self,
        size: Any = 1,
        a: TensorLike | None = None,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """For each row of the matrix ``p``, ``size`` different column numbers. It needs ``replace=False``."""
        if replace:
            raise NotImplementedError(
                "MRG_RandomStreams.choice needs replace=False. To replace, use multinomial or shared_randomstreams."
            )
        if a is not None:
            raise TypeError("MRG_RandomStreams.choice draws column numbers of p and takes no a. Index a with them.")
        if ndim is not None:
            raise ValueError("MRG_RandomStreams.choice takes no ndim: the result is a matrix.")
        p, n, u = self._trials("choice", "p", p, size, nstreams)
        choices = with_pattern(_sampling.distinct_choices(p, u, n), p.broadcastable)
        return _finished(cast(choices, "int64" if dtype == "auto" else dtype), u, p)

    def multinomial_wo_replacement(
        self,
        size: ShapeLike | None = None,
        n: Size = 1,
        pvals: TensorLike | None = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """The older spelling of ``choice``."""
        if size is not None:
            raise ValueError("multinomial_wo_replacement takes no size. Give the number of choices as n.")
        return self.choice(n, None, False, pvals, ndim, dtype, nstreams)

    def _trials(
        self, method: str, name: str, p: TensorLike, n: Size, nstreams: int | None
    ) -> tuple[Variable, Size, Variable]:
        if p is None:
            raise TypeError(f"MRG_RandomStreams.{method} needs {name}, a matrix with a distribution in each row.")
        p = as_tensor(p)
        if p.ndim != 2:
            raise NotImplementedError(
                f"MRG_RandomStreams.{method} needs a matrix as {name}; got {p}, with {p.ndim} axes. Reshape it to rows."
            )
        n = int(n) if isinstance(n, (int, np.integer)) else as_size(n)
        size = (as_size(dims(p)[0] * n),)
        return p, n, self._draw(size, nstreams, config.floatX, *size)


def _typed(dtype: DTypeLike, *parameters: Any) -> tuple[str, list[Variable]]:
    tensors = [as_tensor(parameter) for parameter in parameters]
    name = upcast(config.floatX, *(x.dtype for x in tensors)) if dtype is None else dtype_name(dtype)
    return name, [cast(x, name) for x in tensors]


def _sizes(size: ShapeLike, ndim: int | None) -> list[Size]:
    if not isinstance(size, (tuple, list, Variable)):
        raise TypeError(f"size must be a tuple of integers or an integer vector, such as x.shape; got {size!r}.")
    if not isinstance(size, Variable) and any(isinstance(n, (int, np.integer)) and n <= 0 for n in size):
        raise ValueError(f"The specified size contains a dimension with value <= 0: {size}.")
    return size_items(size, ndim)


def _finished(result: Variable, source: Variable, *parameters: Variable) -> Variable:
    symbolic = [x for x in parameters if not isinstance(x, Constant)]
    # Until Theano 0.9 the gradient went through a draw's arithmetic. Since then it has been undefined.
    result = Sampled()(result, *symbolic) if not (process.state.theano and symbolic) else Identity()(result)
    vars(result).update(rstate=vars(source)["rstate"], update=vars(source)["update"])
    return result
