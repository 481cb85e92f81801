"""Derivatives of functions, with JAX's names and arguments. The graph's own reverse and forward modes do the work."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, cast

from tensorfuse import gradient
from tensorfuse.graph.tracing import active
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.types import NullType, kind_of
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.loops import Older, mapped, placeholder
from tensorfuse.numpy._core.numbers import derive
from tensorfuse.numpy._core.operands import asarray, differ, in_dtype, operand
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.control import GradMarker, Identity
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.shape import iota
from tensorfuse.ops.user_op import conjugated
from tensorfuse.plan.stabilise import Stabilised, stable_forms
from tensorfuse.trace import trees
from tensorfuse.trace.ending import Kept
from tensorfuse.trace.jitted import always_traced
from tensorfuse.trace.outside.world import framework_of
from tensorfuse.trace.trees import Tree
from tensorfuse.transform.forward import forward
from tensorfuse.transform.reverse import backward
from tensorfuse.transform.step_gradient import fitted

Function = Callable[..., Any]
Positions = int | Sequence[int]


def boundary(outputs: Sequence[Variable], older: Container[Variable]) -> list[Variable]:
    """What the outputs are computed from: older variables, and inputs of the graph."""
    used = dict.fromkeys([*outputs, *(x for node in toposort(outputs, older) for x in node.inputs)])
    return [x for x in used if (x in older or x.owner is None) and not isinstance(x, Constant)]


def pulled_back(
    outputs: Sequence[Variable], cotangents: Sequence[Variable], wrt: Sequence[Variable], stop: Sequence[Variable]
) -> list[Variable | None]:
    """For complex numbers, cotangents are JAX's: the conjugates of the graph's."""
    stable = Stabilised([Identity()(y) for y in outputs], wrt, set(stop))
    seeds = {y: g for y, g in zip(stable.outputs, conjugated(cotangents), strict=True) if g is not None}
    found = backward(seeds, [stable[x] for x in wrt], set(stop))
    terms = stable_forms([found.get(stable[x]) for x in wrt], [*stop, *cotangents])
    for x, g in zip(wrt, terms, strict=True):
        if g is not None and isinstance(g.type, NullType):
            raise TypeError(f"The gradient by {x.name or 'an argument'} cannot be computed. {g.type.why_null}")
    return [None if g is None else fitted(g, x) for g, x in zip(conjugated(terms), wrt, strict=True)]


def pushed_forward(
    outputs: Sequence[Variable], tangents: dict[Variable, Variable], wrt: Sequence[Variable], stop: Sequence[Variable]
) -> list[Variable | None]:
    stable = Stabilised(outputs, wrt, set(stop))
    found = forward(stable.outputs, {stable[x]: t for x, t in tangents.items()})
    return stable_forms(found, [*stop, *tangents.values()])


def marked(a: Array) -> Array:
    """The same elements, as a variable that nothing else has."""
    value = Identity()(a._value, name=a._value.name)
    result = new(value, a.shape, a._strides, a._scalar)
    result._weak = a._weak
    return result


def is_inexact(a: Array) -> bool:
    return kind_of(a.dtype) in "fc"


def _like(value: Variable | None, a: Array) -> Array:
    if value is not None:
        return new(value, a.shape)
    zeros = xp.zeros(a.shape, a.dtype)
    return zeros if a.ndim else operand(zeros[()])


class _Linearised:
    """A function traced at a point. Leaves that are None stay so."""

    def __init__(self, function: Function, primals: Tree, has_aux: bool, what: str, allow_int: bool = True) -> None:
        leaves, self.inner = trees.flatten(primals)
        for x in leaves:
            if x is not None and not (trees.is_numeric(x) and (allow_int or is_inexact(operand(x)))):
                got = operand(x).dtype if trees.is_numeric(x) else f"a {type(x).__name__}"
                raise TypeError(
                    f"{what} needs floats or complex numbers to differentiate by; got {got}. "
                    "Convert it, or leave it out of argnums."
                )
        self._leaves, given = leaves, [operand(x) for x in leaves if x is not None]
        sources, older, trace = [a._value for a in given], Older(), current()
        self.inputs = list(map(marked, given))
        self._wrt = [a._value for a in self.inputs]
        trace.differentiating.append(self._wrt)
        try:
            result = function(*self.as_inputs(self.inputs))
        finally:
            trace.differentiating.pop()
        for a, inner in zip(given, self.inputs, strict=True):
            if inner._memory.version:
                a[...] = inner
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(f"With has_aux, the function must return a pair (value, aux); got {result!r}.")
        self.aux: Tree
        self.value, self.aux = result if has_aux else (result, None)
        self._results, self.outer = trees.flatten(self.value)
        self.outputs = [asarray(y) for y in self._results if y is not None]
        self._values = [y._value for y in self.outputs]
        self._stop = [*sources, *boundary(self._values, older.close())]

    def as_inputs(self, arrays: Sequence[Any]) -> Tree:
        return self.inner.unflatten(_between_nones(self._leaves, arrays))

    def as_outputs(self, arrays: Sequence[Any]) -> Tree:
        return self.outer.unflatten(_between_nones(self._results, arrays))

    def pull(self, cotangents: Sequence[Any]) -> list[Array]:
        triples = zip(self._values, self.outputs, cotangents, strict=True)
        seeds = [(value, _shaped(g, y, "A cotangent")) for value, y, g in triples if is_inexact(y)]
        terms = pulled_back([y for y, _ in seeds], [g for _, g in seeds], self._wrt, self._stop)
        return [_like(g if is_inexact(a) else None, a) for g, a in zip(terms, self.inputs, strict=True)]

    def push(self, tangents: Sequence[Any]) -> list[Array]:
        triples = zip(self._wrt, self.inputs, tangents, strict=True)
        seeds = {x: _shaped(t, a, "A tangent") for x, a, t in triples if is_inexact(a)}
        return list(map(_like, pushed_forward(self._values, seeds, self._wrt, self._stop), self.outputs))


def _between_nones(leaves: Sequence[Any], items: Sequence[Any]) -> list[Any]:
    rest = iter(items)
    return [None if x is None else next(rest) for x in leaves]


def _shaped(x: Any, a: Array, what: str) -> Variable:
    if (y := operand(x)).ndim != a.ndim or any(map(differ, y.shape, a.shape)):
        raise ValueError(f"{what} must have the shape of its array, {a.shape}; got {y.shape}.")
    return in_dtype(y, a.dtype)


def _present(structure: trees.Structure, tree: Tree, what: str) -> list[Any]:
    return [x for x in trees.leaves_like(structure, tree, what) if x is not None]


def _by(
    function: Function, argnums: Positions, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, tuple[Any, ...]]:
    """As a function of the chosen arguments alone, and those."""
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= i < len(args) for i in chosen):
        raise TypeError(f"argnums={argnums} needs those arguments to be given by position; got {len(args)}.")

    def of_chosen(*values: Any) -> Any:
        given = {i % len(args): x for i, x in zip(chosen, values, strict=True)}
        return function(*(given.get(i, x) for i, x in enumerate(args)), **kwargs)

    return of_chosen, tuple(args[i] for i in chosen)


def _check_output(y: Array, holomorphic: bool, what: str) -> None:
    if kind_of(y.dtype) != ("c" if holomorphic else "f"):
        fix = "Pass holomorphic=True, or use vjp." if y.dtype.kind == "c" else "Convert it."
        raise TypeError(
            f"{what} needs a function with {'complex' if holomorphic else 'real float'} results; got {y.dtype}. {fix}"
        )


def value_and_grad(
    fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function:
    """A function that gives ``fun``'s scalar result, and its gradient by the arguments ``argnums``.

    With ``has_aux``, ``fun`` returns (value, anything), and that pair stands for the value here.
    """

    def both(*args: Any, **kwargs: Any) -> Any:
        point = _Linearised(*_by(fun, argnums, args, kwargs), has_aux, "grad", allow_int)
        if not point.outer.is_leaf() or not point.outputs or point.outputs[0].ndim:
            got = (
                f"the shape {point.outputs[0].shape}" if point.outer.is_leaf() and point.outputs else repr(point.value)
            )
            raise TypeError(
                f"grad needs a function with one scalar result; got {got}. Sum it, or use has_aux or jacrev."
            )
        _check_output(point.outputs[0], holomorphic, "grad")
        slopes = point.as_inputs(point.pull([1]))
        return (point.value, point.aux) if has_aux else point.value, slopes[0] if isinstance(argnums, int) else slopes

    return always_traced(both, value_and_grad, fun, argnums, has_aux, holomorphic, allow_int)


def grad(
    fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function:
    """A function that gives the gradient of ``fun``'s scalar result; with ``has_aux``, (gradient, aux)."""
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    def slopes(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return always_traced(slopes, grad, fun, argnums, has_aux, holomorphic, allow_int)


def jvp(fun: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False) -> tuple[Tree, ...]:
    """``fun(*primals)``, and its Jacobian times ``tangents``; then the aux, if it has one."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError(
            "jvp takes a tuple of arguments and one of tangents; "
            f"got {type(primals).__name__} and {type(tangents).__name__}."
        )

    def pushed(at: Tree, along: Tree) -> tuple[Tree, ...]:
        point = _Linearised(fun, at, has_aux, "jvp")
        found = point.as_outputs(point.push(_present(point.inner, along, "The tangents")))
        return (point.value, found, point.aux) if has_aux else (point.value, found)

    return always_traced(pushed)(tuple(primals), tuple(tangents))


def vjp(fun: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """``fun(*primals)``, and a function from a cotangent of that to a tuple of the arguments'; then any aux."""
    if active.get() is None:
        value, (backward, *kept), aux = always_traced(_staged)(fun, primals, has_aux)
        return (value, partial(always_traced(backward), *kept), aux)[: 2 + has_aux]
    point = _Linearised(fun, primals, has_aux, "vjp")

    def pull(cotangent: Tree) -> Tree:
        return point.as_inputs(point.pull(_present(point.outer, cotangent, "The cotangent")))

    return (point.value, pull, point.aux)[: 2 + has_aux]


class _Backward:
    """A pull-back that outlives its trace. Its graph takes all that the function read, and then the cotangents."""

    def __init__(self, point: _Linearised) -> None:
        seeds = [placeholder(y.shape, y.dtype) for y in point.outputs]
        given, terms = [g._value for g in seeds], [g._value for g in point.pull(seeds)]
        self.read = [x for x in boundary(terms, ()) if x not in given]
        self.graph = Graph.cut([*self.read, *given], terms)
        self.shapes = [a.shape for a in point.inputs]
        self.lengths = [[n if type(n) is int else None for n in y.shape] for y in point.outputs]

    def __call__(self, read: Sequence[Any], like: Tree, primals: Tree, cotangent: Tree) -> Tree:
        """``like`` and ``primals`` have the structures of the result and the arguments, with numbers for leaves."""
        seeds = [operand(g) for g in _present(trees.flatten(like)[1], cotangent, "The cotangent")]
        for g, lengths in zip(seeds, self.lengths, strict=True):
            if g.ndim != len(lengths) or any(map(differ, g.shape, lengths)):
                raise ValueError(f"A cotangent must have the shape of its array, {tuple(lengths)}; got {g.shape}.")
        operands = [
            with_pattern(in_dtype(operand(y), x.type.numpy_dtype), x.broadcastable)
            if is_tensor(x)
            else _fed(x, cast(Kept, y))
            for x, y in zip(self.graph.inputs, [*read, *seeds], strict=True)
        ]
        leaves, structure = trees.flatten(primals)
        return structure.unflatten(_between_nones(leaves, [*map(new, self.graph.inline(operands)[0], self.shapes)]))


def _fed(like: Variable, kept: Kept) -> Variable:
    """An input, since graphs that differ only in a constant that is no array are taken for the same."""
    current().feeds[x := like.type()] = derive(getattr, kept, "state")
    return x


def _staged(fun: Function, primals: Tree, has_aux: bool) -> tuple[Tree, tuple[Any, ...], Tree]:
    point = _Linearised(fun, primals, has_aux, "vjp")
    backward, shapes = _Backward(point), current().shapes
    read = [
        new(x, x.container.shape if isinstance(x, SharedVariable) else shapes[x]) if is_tensor(x) else x
        for x in backward.read
    ]
    forms = (trees.tree_map(lambda _: 0, tree) for tree in (point.value, primals))
    return point.value, (backward, read, *forms), point.aux


def _by_units(
    arrays: Sequence[Array], function: Callable[[list[Array]], Sequence[Array]], what: str
) -> list[list[Array]]:
    """For each of the arrays, the results of a linear function for a 1 in each of its places, along leading axes."""
    blocks = []
    for a in arrays:
        places = new(iota(n := math.prod(map(int, a.shape))), (n,))
        units = (places[:, None] == places).astype(a.dtype).reshape(n, *a.shape)
        found = mapped(
            what,
            lambda unit, a=a: function([unit[0] if b is a else xp.zeros(b.shape, b.dtype) for b in arrays]),  # type: ignore[misc]
            [units],
        )
        blocks.append([y.reshape((*a.shape, *y.shape[1:])) for y in found])
    return blocks


def _jacobian(
    fun: Function, argnums: Positions, has_aux: bool, holomorphic: bool, allow_int: bool, reverse: bool
) -> Function:
    what = "jacrev" if reverse else "jacfwd"

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        point = _Linearised(*_by(fun, argnums, args, kwargs), has_aux, what, allow_int)
        point.outputs = [xp.copy(y) for y in point.outputs]  # so that each is itself alone
        for y in point.outputs if reverse or holomorphic else ():
            _check_output(y, holomorphic, what)
        if reverse:
            rows = _by_units(point.outputs, point.pull, what)
        else:
            if not holomorphic and any(a.dtype.kind == "c" for a in point.inputs):
                raise TypeError("jacfwd needs real arguments. Pass holomorphic=True, or use jacrev.")
            columns = zip(*_by_units(point.inputs, point.push, what), strict=True)
            rows = [
                [xp.moveaxis(y, range(a.ndim), range(-a.ndim, 0)) for y, a in zip(row, point.inputs, strict=True)]
                for row in columns
            ]
        each = [point.as_inputs(row) for row in rows]
        found = point.as_outputs([row[0] for row in each] if isinstance(argnums, int) else each)
        return (found, point.aux) if has_aux else found

    return always_traced(jacobian, _jacobian, fun, argnums, has_aux, holomorphic, allow_int, reverse)


def jacfwd(fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """A function that gives ``fun``'s Jacobian by forward mode: the result's axes, then the argument's."""
    return _jacobian(fun, argnums, has_aux, holomorphic, False, False)


def jacrev(
    fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function:
    """A function that gives ``fun``'s Jacobian by reverse mode, which is the quicker if results are fewer."""
    return _jacobian(fun, argnums, has_aux, holomorphic, allow_int, True)


def hessian(fun: Any, argnums: Any = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """A function that gives ``fun``'s second derivatives. Of a symbolic cost and variables, it is Theano's."""
    if isinstance(fun, Variable):
        return gradient.hessian(fun, argnums)
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def stop_gradient(x: Tree) -> Tree:
    """``x``, as a constant for every derivative."""

    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, Variable) and active.get() is None:
            return GradMarker("zero")(leaf)
        if active.get() is None and (framework := framework_of(leaf)) is not None:
            return framework.stop_gradient(leaf)
        if active.get() is None or not trees.is_numeric(leaf) or (a := operand(leaf))._concrete:
            return leaf
        result = new(GradMarker("zero")(a._value), a.shape, scalar=a._scalar)
        result._weak = a._weak
        return result

    return trees.tree_map(stopped, x)
