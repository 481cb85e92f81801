"""NumPy's dispatch protocols: its functions and ufuncs, called on variables, build graphs."""

from __future__ import annotations

import dis
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import FrameType
from typing import Any

import numpy as np

from tensorfuse import tensor
from tensorfuse.graph.hints import Axes, DTypeLike, Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.tensor import arithmetic, exponentials, extra_ops, linalg, reductions, shapes
from tensorfuse.tensor.arithmetic import allow_bool
from tensorfuse.tensor.static import axis_list


def _var(a: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False) -> Variable:
    a = as_tensor(a)
    result = reductions.mean(E.sqr(abs(a - reductions.mean(a, axis, keepdims=True))), axis, keepdims=keepdims)
    count = cast(as_size(math.prod(dims(a)[i] for i in axis_list(a, axis))), "float64")
    return result * cast(count / E.maximum(count - ddof, 0), result.dtype) if ddof else result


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
    "clip": lambda a, *bounds, **named: as_tensor(a).clip(*bounds, **named),
    "cumprod": _running(extra_ops.cumprod),
    "cumsum": _running(extra_ops.cumsum),
    "iscomplexobj": _with_dtypes(np.iscomplexobj),
    "isrealobj": _with_dtypes(np.isrealobj),
    "product": reductions.prod,
    "reshape": lambda a, shape=None, newshape=None: shapes.reshape(a, newshape if shape is None else shape),
    "result_type": _with_dtypes(np.result_type),
    "round": arithmetic.around,
    "round_": arithmetic.around,
    "split": shapes.split_at,
    "stack": _stack,
    "std": lambda a, axis=None, ddof=0, keepdims=False: E.sqrt(_var(a, axis, ddof, keepdims)),
    "var": _var,
}
_REDUCTIONS: dict[str, Any] = dict(add=reductions.sum, multiply=reductions.prod, logaddexp=exponentials.logsumexp)
_REDUCTIONS |= dict(
    maximum=reductions.max, minimum=reductions.min, logical_and=reductions.all, logical_or=reductions.any
)
_ACCUMULATIONS = {"add": _OVERRIDES["cumsum"], "multiply": _OVERRIDES["cumprod"]}
_IN_PLACE = dict.fromkeys(("put", "put_along_axis"), "set_subtensor") | {"fill_diagonal": "fill_diagonal"}
_IN_PLACE |= dict.fromkeys(("copyto", "place", "putmask"), "switch")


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
    table = {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}.get(method, vars(tensor))
    if name not in table or method in ("at", "reduceat"):
        raise _unsupported(f"The ufunc {name}" + ("" if method == "__call__" else f".{method}"))
    if method in ("reduce", "accumulate"):
        return _undecided(_call(f"{name}.{method}", table[name], inputs, {"axis": 0, **options}))
    inputs = [allow_bool(x) for x in inputs]
    if method == "outer":
        inputs = [shapes.shape_padright(inputs[0], as_tensor(inputs[1]).ndim), inputs[1]]
    if (dtype := options.pop("dtype", None)) is not None:
        inputs = [cast(x, dtype) for x in inputs]
    if options:
        raise TypeError(f"numpy.{name} of a variable does not take {', '.join(options)}.")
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
        ours = vars(linalg).get(name)
    else:
        ours = (_OVERRIDES.get(name) or vars(tensor).get(name)) if module == "numpy" else None
    if not callable(ours):
        raise _unsupported(f"{module}.{name}")
    return _undecided(_call(name, ours, *_arguments(function, args, options)))


@cache
def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # some of NumPy's functions in C have none
        return None


def _arguments(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Required arguments by position, and the others by NumPy's names unless they have its default values."""
    if (signature := _signature(function)) is None:
        return list(args), {key: value for key, value in options.items() if key != "out" or value is not None}
    required: list[Any] = []
    named: dict[str, Any] = {}
    for key, value in signature.bind(*args, **options).arguments.items():
        parameter = signature.parameters[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= value
        elif parameter.default is parameter.empty:
            required.append(value)
        elif not (value is parameter.default or isinstance(value, str) and value == parameter.default):
            named[key] = value
    return required, named


def _call(name: str, ours: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    parameters = inspect.signature(ours).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        if unknown := [key for key in options if key not in parameters]:
            raise TypeError(f"numpy.{name} of a variable does not take {', '.join(unknown)}.")
    return ours(*args, **options)
