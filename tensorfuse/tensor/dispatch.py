"""NumPy's dispatch protocols: its functions and ufuncs, called on variables, build graphs."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from tensorfuse import lazy
from tensorfuse.graph.hints import Axes, DTypeLike, TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.routines import averages, axes, elementwise, searching
from tensorfuse.routines.front import by_names
from tensorfuse.tensor import arithmetic, elementary, exponentials, extra_ops, reductions, shapes
from tensorfuse.tensor.front import FUNCTIONS, symbolic, xp


def _sum(a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Variable:
    """The elements are added in ``dtype``; Theano would cast only the total."""
    x = as_tensor(a)
    return reductions.sum(cast(x, dtype) if dtype and x.dtype in DISCRETE_DTYPES else x, axis, dtype, keepdims)


def _copy(a: TensorLike, order: str = "K") -> Variable:
    """A variable has no order in memory."""
    return as_tensor(a).copy()


def _running(function: Any) -> Callable[..., Variable]:
    def widened(a: TensorLike, axis: Axes = None, dtype: DTypeLike = None) -> Variable:
        return function(cast(a, reductions.sum(a).dtype if dtype is None else dtype), axis)

    return widened


def _stack(arrays: Any, axis: int = 0) -> Variable:
    return shapes.stack(list(arrays), axis)


def _with_dtypes(function: Any) -> Callable[..., Any]:
    """For NumPy's questions about dtypes, which have plain answers."""
    return lambda *args: function(*(np.zeros(1, x.dtype) if isinstance(x, Variable) else x for x in args))


#: Where NumPy's meaning or parameters are not those of the function of the same name in ``tensor``.
_OVERRIDES: dict[str, Any] = {
    "bincount": symbolic(searching.bincount),
    "clip": symbolic(elementwise.clip),
    "copy": _copy,
    "cumprod": _running(extra_ops.cumprod),
    "cumsum": _running(extra_ops.cumsum),
    "divmod": lambda x, y: (elementary.floor_divide(x, y), E.mod(x, y)),
    "iscomplexobj": _with_dtypes(np.iscomplexobj),
    "isrealobj": _with_dtypes(np.isrealobj),
    "mean": symbolic(averages.mean),
    "product": reductions.prod,
    "reshape": lambda a, shape=None, newshape=None: shapes.reshape(a, newshape if shape is None else shape),
    "result_type": _with_dtypes(np.result_type),
    "round": arithmetic.around,
    "round_": arithmetic.around,
    "split": symbolic(axes.split),
    "stack": _stack,
    "std": symbolic(averages.std),
    "sum": _sum,
    "var": symbolic(averages.var),
}
_REDUCTIONS: dict[str, Any] = dict(add=reductions.sum, multiply=reductions.prod, logaddexp=exponentials.logsumexp)
_REDUCTIONS |= dict(
    maximum=reductions.max, minimum=reductions.min, logical_and=reductions.all, logical_or=reductions.any
)
_ACCUMULATIONS = {"add": _OVERRIDES["cumsum"], "multiply": _OVERRIDES["cumprod"]}
_IN_PLACE = dict.fromkeys(("put", "put_along_axis"), "set_subtensor") | {"fill_diagonal": "fill_diagonal"}
_IN_PLACE |= dict.fromkeys(("copyto", "place", "putmask"), "switch")


def enter(namespace: Mapping[str, Any]) -> None:
    """``tensorfuse.tensor`` calls this with its names."""
    FUNCTIONS.update({name: x for name, x in namespace.items() if callable(x)}, **_OVERRIDES)


def _unsupported(what: str) -> TypeError:
    return TypeError(
        f"{what} has no symbolic form, so it cannot take a variable. Compose it from tensorfuse.tensor, wrap it with "
        "tensorfuse.compile.as_op, or call it on a value: x.eval() or x.get_value()."
    )


def _undecided(result: Any, truth: bool | None = None) -> Any:
    """``if numpy.allclose(x, y):`` must not pass merely because the answer is a variable."""
    if isinstance(result, Variable) and result.owner is not None and result.dtype == "bool":
        result = result.copy()
        result._truth = truth
    return result


def _is_operator(caller: FrameType) -> bool:
    return dis.opname[caller.f_code.co_code[caller.f_lasti]].startswith(("BINARY_OP", "INPLACE_"))


def ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    # `array += x` arrives with out=array. Python then binds the name to our result, and the array is left alone.
    if (out := options.pop("out", None)) and not (out[0] is inputs[0] and _is_operator(sys._getframe(2))):
        raise TypeError(f"numpy.{name} of a variable builds a graph, which cannot write into out=. Use its result.")
    table = {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}.get(method, FUNCTIONS)
    if name not in table or method in ("at", "reduceat"):
        raise _unsupported(f"The ufunc {name}" + ("" if method == "__call__" else f".{method}"))
    if method in ("reduce", "accumulate"):
        return _undecided(_call(f"{name}.{method}", table[name], inputs, {"axis": 0, **options}))
    inputs = [xp.operand(x) for x in inputs]
    if method == "outer":
        inputs = [shapes.shape_padright(inputs[0], as_tensor(inputs[1]).ndim), inputs[1]]
    if (dtype := options.pop("dtype", None)) is not None:
        inputs = [cast(x, dtype) for x in inputs]
    if options:
        raise TypeError(f"numpy.{name} of a variable does not take {', '.join(options)}.")
    if name == "floor_divide" and _is_operator(sys._getframe(2)):  # `array // x` is Theano's, as `x // array` is
        return E.int_div(*inputs)
    # `array == x` arrives here too, and must be false, as `x == array` is: variables are compared by identity.
    return _undecided(table[name](*inputs), {"equal": False, "not_equal": True}.get(name))


def function(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    module, name = function.__module__, function.__name__
    if name in _IN_PLACE:
        raise TypeError(
            f"numpy.{name} writes into its argument, and a variable cannot be changed. "
            f"Use the result of tensorfuse.tensor.{_IN_PLACE[name]}."
        )
    if module.startswith("numpy.linalg"):
        ours = vars(lazy.source("tensor.linalg")).get(name)
    else:
        ours = FUNCTIONS.get(name) if module == "numpy" else None
    if not callable(ours):
        raise _unsupported(f"{module}.{name}")
    return _undecided(_call(name, ours, *by_names(function, args, options)))


def _call(name: str, ours: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    parameters = inspect.signature(ours).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        if unknown := [key for key in options if key not in parameters]:
            raise TypeError(f"numpy.{name} of a variable does not take {', '.join(unknown)}.")
    return ours(*args, **options)
