"""Functions whose gradient is computed in a way of their own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any

from tensorfuse.graph.tracing import active
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.loops import Older, placeholder
from tensorfuse.numpy._core.numbers import Number, pin
from tensorfuse.numpy._core.operands import is_array, operand, stretched
from tensorfuse.numpy._core.progress import counted_apart
from tensorfuse.numpy._core.tracing import current
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.generators import GeneratorDraw
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import or_zeros
from tensorfuse.ops.with_gradient import WithGradient
from tensorfuse.trace import trees
from tensorfuse.trace.derivatives import boundary, is_inexact, marked, pulled_back
from tensorfuse.trace.jitted import Jitted, Transformed, _named
from tensorfuse.trace.outside.world import framework_of
from tensorfuse.trace.wrapping import Decorated
from tensorfuse.transform.step_gradient import is_float

Function = Callable[..., Any]


def _differentiating() -> bool:
    return active.get() is not None and any(current().differentiating)


def _is_tracked(x: object) -> bool:
    """Whether PyTorch or JAX may be taking a derivative."""
    return (framework := framework_of(x)) is not None and framework.is_tracked(x)


@contextmanager
def _one_order_less() -> Iterator[None]:
    """A rule stands for the innermost derivative, so only the others go through it."""
    innermost = current().differentiating.pop()
    try:
        yield
    finally:
        current().differentiating.append(innermost)


def _moving(leaves: Sequence[Any]) -> dict[int, Array]:
    return {i: a for i, x in enumerate(leaves) if trees.is_numeric(x) and is_inexact(a := operand(x))}


def _replaced(
    structure: trees.Structure, leaves: list[Any], arrays: dict[int, Array], values: Sequence[Variable]
) -> Any:
    made = {i: new(y, a.shape, scalar=a._scalar) for (i, a), y in zip(arrays.items(), values, strict=True)}
    return structure.unflatten(made.get(i, x) for i, x in enumerate(leaves))


def checkpoint(
    fun: Function,
    *,
    prevent_cse: bool = True,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Function:
    """``fun``, whose intermediate values are computed again for a gradient, rather than kept in memory.

    It gets a static argument as the Python number that it is. Without ``prevent_cse`` the plan may merge the two runs
    again, as it cannot if they are in a loop and in that loop's gradient.
    """
    if not isinstance(prevent_cse, bool):
        raise TypeError(f"prevent_cse must be True or False; got {prevent_cse!r}.")
    numbers, names = _named(fun, static_argnums, static_argnames, "A static argument")

    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(_static(x) if i in numbers or i - len(args) in numbers else x for i, x in enumerate(args))
        kwargs = {key: _static(x) if key in names else x for key, x in kwargs.items()}
        if not _differentiating():
            return fun(*args, **kwargs)
        for x in trees.flatten((args, kwargs))[0]:
            if is_array(x):
                x._value  # noqa: B018  (a view is read now, so that it counts as older)
        older = Older()
        leaves, structure = trees.flatten(fun(*args, **kwargs))
        if not (results := _moving(leaves)):
            return structure.unflatten(leaves)
        outputs = [y._value for y in results.values()]
        read = _read_again(outputs, older.close())
        body, cotangents = Graph.cut(read, outputs), [y.type() for y in outputs]
        late = _after(cotangents[0]) if prevent_cse else constant(True, "bool")
        again = [x * cast(late, x.dtype) if is_float(x) else x for x in body.inputs]
        wrt = [x for x in again if is_float(x)]
        terms = pulled_back(body.inline(again)[0], cotangents, wrt, body.inputs)
        rule = Graph([*body.inputs, *cotangents], list(map(or_zeros, terms, wrt)))
        values = WithGradient(rule, len(outputs))(*outputs, *filter(is_float, read), *read, return_list=True)
        return _replaced(structure, leaves, results, values)

    options: dict[str, Any] = {"prevent_cse": prevent_cse, "static_argnums": numbers, "static_argnames": names}
    return Transformed(call, (partial(checkpoint, **options), fun), is_plain=True)


def _read_again(outputs: Sequence[Variable], older: Older) -> list[Variable]:
    """In a loop or a batch, draws are kept: the generator's state of an earlier step is gone."""
    read, trace = boundary(outputs, older), current()
    if trace.scope is trace.top:
        return read
    draws = [node.outputs[1] for node in toposort(outputs, older) if isinstance(node.op, GeneratorDraw)]
    return boundary(outputs, {*read, *draws})


def _static(x: object) -> object:
    return pin(x) if type(x) is Number else x


def _after(g: Variable) -> Variable:
    """True, but only once ``g`` is there: what depends on it is neither merged with the first run, nor done early."""
    for axis in range(g.ndim):
        g = slice_axis(g, axis, 0, E.minimum(Dim(axis)(g), 1))
    total = reduce("sum", g)
    return E.eq(total, total) | E.isnan(total)


class custom_vjp(Decorated):  # noqa: N801  (JAX's name)
    """A function whose reverse-mode derivative ``defvjp`` gives. The nondiff arguments have none."""

    def __init__(
        self, fun: Function, nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        update_wrapper(self, fun)
        by_name, _ = _named(fun, (), nondiff_argnames, "nondiff_argnames")
        self.fun, self.nondiff_argnums = fun, tuple(sorted({*nondiff_argnums, *by_name}))
        self._rules: tuple[Function, Function] | None = None

    def _recipe(self, function: Function) -> tuple[object, ...]:
        return custom_vjp, (function, self.nondiff_argnums), {"_rules": self._rules}

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """``fwd(*args)`` gives (result, residuals), and ``bwd(*nondiff_args, residuals, cotangent)`` a tuple with a
        cotangent, or None, for each other argument."""
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_exported = active.get() is not None and self._rules is not None and current().differentiating
        if active.get() is None and self._rules is not None and any(map(_is_tracked, trees.flatten((args, kwargs))[0])):
            return Jitted(self, (set(), set()), once=True)(*args, **kwargs)
        if not (_differentiating() or is_exported):
            if active.get() is not None:
                current().left_out_rule = True
            return self.fun(*args, **kwargs)
        name = getattr(self.fun, "__name__", "the function")
        if self._rules is None:
            raise AttributeError(f"{name} is a custom_vjp with no rule. Call {name}.defvjp(fwd, bwd) first.")
        bound = inspect.signature(self.fun).bind(*args, **kwargs)
        bound.apply_defaults()
        fixed = {i: bound.args[i] for i in self.nondiff_argnums}
        given, inner = trees.flatten(tuple(x for i, x in enumerate(bound.args) if i not in fixed))
        inputs = {i: marked(a) for i, a in _moving(given).items()}
        wrt, older = [a._value for a in inputs.values()], Older()
        rest = iter(inner.unflatten(inputs.get(i, x) for i, x in enumerate(given)))
        with _one_order_less():
            result, residuals = self._rules[0](
                *(fixed[i] if i in fixed else next(rest) for i in range(len(bound.args)))
            )
        leaves, structure = trees.flatten(result)
        results = _moving(leaves)
        outputs = [y._value for y in results.values()]
        closed_over = [x for x in boundary(outputs, older.close()) if is_float(x) and x not in wrt]

        cotangents = {i: placeholder(y.shape, y.dtype) for i, y in results.items()}
        seeds, older = [g._value for g in cotangents.values()], Older()
        with _one_order_less(), counted_apart():
            given_back = structure.unflatten(map(cotangents.get, range(len(leaves))))
            found = self._rules[1](*fixed.values(), residuals, given_back)
        if not isinstance(found, (tuple, list)) or len(found) != inner.num_children:
            raise TypeError(
                f"The bwd of {name} must return a tuple of {inner.num_children} cotangents, one for each argument; "
                f"got {found!r}."
            )
        slopes = trees.spread(tuple(found), inner.unflatten(given), f"The result of the bwd of {name}")
        terms = [
            or_zeros(None if slopes[i] is None else stretched(operand(slopes[i]), a.shape, a.dtype), x)
            for (i, a), x in zip(inputs.items(), wrt, strict=True)
        ]
        read = [x for x in boundary(terms, older.close()) if x not in seeds]
        op = WithGradient(Graph.cut([*read, *seeds], terms), len(outputs), len(closed_over))
        return _replaced(
            structure, leaves, results, op(*outputs, *wrt, *closed_over, *read, return_list=True) if outputs else []
        )
