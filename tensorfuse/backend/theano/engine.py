"""Regions as Theano or PyTensor functions, for any shapes. Shared variables stay on the host, as NumPy arrays."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from tensorfuse.backend import interrupts
from tensorfuse.backend.contract import Backend, Form, Kernel, Region, cpu_only
from tensorfuse.backend.source import Source
from tensorfuse.backend.theano import linalg
from tensorfuse.backend.theano.dialects import Dialect
from tensorfuse.backend.theano.elemwise import quirks
from tensorfuse.backend.theano.empties import must_not_be_empty
from tensorfuse.backend.theano.loading import building, silenced, theano_dialect
from tensorfuse.backend.theano.lowering import LOWERINGS, can_lower
from tensorfuse.backend.theano.tracer import TheanoTracer
from tensorfuse.backend.tracing import Specialised
from tensorfuse.graph.types import ALL_DTYPES
from tensorfuse.graph.variable import Apply
from tensorfuse.plan.quirks import mend

_BY_UFUNCS = ("slice_update", "cumsum", "cumprod", "conj")  # Theano's compiled functions hand these to NumPy


class Engine(Backend):
    name = "theano"
    lowerings = LOWERINGS
    dtypes = tuple(dtype for dtype in ALL_DTYPES if dtype != "float16")  # neither engine compiles it for a CPU
    find_dialect = staticmethod(theano_dialect)

    def __init__(self, device: str, tuned: bool | None = None) -> None:
        cpu_only(self.name, device)
        super().__init__(device)
        self._tuned = tuned
        self._dialects = {mode: self.find_dialect(mode) for mode in (False, True)}

    @property
    def dialect(self) -> Dialect:
        return self._dialects[self.setting("theano_mode") == "tuned" if self._tuned is None else self._tuned]

    @cached_property
    def quick(self) -> Engine:
        return type(self)(self.device, tuned=False)

    @property
    def place(self) -> None:
        return None

    def supports(self, node: Apply) -> bool:
        return super().supports(node) and can_lower(self.dialect, node)

    def compile(self, region: Region) -> Kernel:
        # The engines' loops, products and windows mishandle empty arrays. For given shapes the plan folds those away.
        def for_empties() -> Kernel:
            def build(specialised: Region, shapes: Any) -> Kernel:
                return _kernel(self.quick.dialect, specialised, None)

            return Specialised(self.quick, region, build).call

        return _kernel(self.dialect, region, for_empties)

    def describe(self, kernel: Kernel) -> str:
        return str(kernel.dialect)  # type: ignore[attr-defined]

    def upload(self, array: Any) -> Any:
        return np.asarray(array)

    def download(self, value: Any) -> np.ndarray:
        return np.asarray(value)

    def stack(self, values: Sequence[Any]) -> Any:
        return np.array(values)


def _kernel(dialect: Dialect, region: Region, for_empties: Callable[[], Kernel] | None) -> Kernel:
    """What the driver calls: it puts the arguments in the form that the engine needs, and compiles on first use."""
    runs: list[Any] = [None, None]  # the function for any shapes, and the one for empty arrays

    def first(*arguments: Any) -> Any:
        interrupts.release()  # a compile can take minutes, and nothing has been written
        with building, silenced(dialect.name), dialect.settings():
            if runs[0] is first:
                runs[0] = _function(dialect, region, arguments)
        if region.writes:
            interrupts.hold()
        return runs[0](*arguments)

    def first_empty(*arguments: Any) -> Any:
        runs[1] = for_empties()  # type: ignore[misc]
        return runs[1](*arguments)

    runs[:] = first, first_empty
    code = Source({"runs": runs, "asarray": np.asarray, "array": np.array})
    names = [code.fresh("a") for _ in region.forms]
    operands, filled = [], []
    watched = must_not_be_empty(region.graph) if for_empties else ()
    # Numba compiles again for each new layout, and C code needs aligned data.
    usable = "carray" if dialect.uses_numba else "aligned"
    for name, x, form in zip(names, region.graph.inputs, region.forms, strict=True):
        if x in watched:
            filled.append(f"{name}.size" if x.ndim else name)
        if not x.ndim:
            operands.append(f"asarray({name}, {code.ref(np.dtype(x.dtype))})")
        elif form is Form.STATE or not dialect.tuned:
            operands.append(name)
        else:
            operands.append(f"{name} if {name}.flags.{usable} else array({name}, order='C')")
    with code.block(f"def kernel({', '.join(names)})"):
        if filled:
            code.line(f"if not ({' and '.join(filled)}): return runs[1]({', '.join(names)})")
        code.line(f"return runs[0]({', '.join(operands)})")
    kernel: Any = code.function("kernel")
    kernel.dialect = dialect
    return kernel


def _function(dialect: Dialect, region: Region, arguments: Sequence[Any]) -> Callable[..., Any]:
    graph = mend(region.graph, quirks(dialect), region.as_written)
    inputs = [dialect.tensor_type(x.dtype, x.broadcastable)() for x in graph.inputs]
    outputs = TheanoTracer(dialect, LOWERINGS).trace(graph, inputs)
    names = {node.op.name for node in graph.all_nodes()}
    calls_lapack = not names.isdisjoint(linalg.LOWERINGS)
    # A factorisation may raise halfway through a call, and then no shared variable must have changed.
    run = dialect.function(inputs, outputs, () if calls_lapack else set(region.writes.values()))
    if dialect.uses_numba:
        # Compiled now, while warnings are silenced and Ctrl-C works. One that is cached on disk takes *args.
        jitted: Any = run
        starred = inspect.getfullargspec(jitted.py_func).varargs
        jitted.compile(tuple(map(jitted.typeof_pyval, [tuple(arguments)] if starred else arguments)))
    if calls_lapack:
        run = partial(_without_warnings, run)
    calls_numpy = not dialect.tuned or calls_lapack or dialect.uses_c and not names.isdisjoint(_BY_UFUNCS)
    return partial(_without_numpy_warnings, run) if calls_numpy else run


def _without_numpy_warnings(run: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return run(*arguments)
    except UnboundLocalError as error:  # PyTensor's own, if a signal's handler raises before its first node
        raise error.__context__ or error from None


def _without_warnings(run: Callable[..., Any], *arguments: Any) -> Any:
    # SciPy warns of poor conditioning, where the other backends are silent. The filters are global, hence the lock.
    with building, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return run(*arguments)
