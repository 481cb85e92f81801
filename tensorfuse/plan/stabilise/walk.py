"""The pass, and what its rules may ask about a variable."""

from __future__ import annotations

import math
import typing
from collections.abc import Collection, Iterable, Sequence
from operator import is_
from typing import NamedTuple

from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import Graph, as_list, rebuild, toposort
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.control import Identity, map_bodies
from tensorfuse.ops.elemwise import Elemwise, cast
from tensorfuse.ops.matching import Matcher
from tensorfuse.ops.primitive import Primitive, Rewritten, has_own_gradient, has_own_perform, is_tensor
from tensorfuse.ops.user_op import OnHost
from tensorfuse.plan.rewrites import Rewrites

STABILISING: Rewrites[Stabilised] = Rewrites()
#: Those that a task which is run as written gets too, so that its gradients share its values.
SAME_ROUNDING: Rewrites[Stabilised] = Rewrites()
_LONGEST_CHAIN = 12
Term = typing.TypeVar("Term", bound=Variable | None)


class Affine(NamedTuple):
    """``scale * core + offset``."""

    core: Variable
    scale: float = 1.0
    offset: float = 0.0


def stabilise_graph(graph: Graph, as_written: bool = False) -> Graph:
    """``as_written`` allows only the rewrites that round as the written form does."""
    return graph.with_roots(Stabilised(graph.roots, rewrites=SAME_ROUNDING if as_written else STABILISING).outputs)


def stable_forms(terms: Sequence[Term], given: Collection[Variable]) -> list[Term]:
    """The terms, stabilised now as far back as ``given``: a task that is run as written will not do it later."""
    stable = Stabilised([term for term in terms if term is not None], (), set(given))
    return [term if term is None else typing.cast(Term, stable[term]) for term in terms]


class Stabilised(Matcher):
    """``outputs`` is the stabilised copy, with the ops that can be written in primitives so written.

    With ``barriers`` it is made to be differentiated: no rewrite crosses them, and users' derivatives are kept. Nothing
    above ``stop`` is looked at.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        barriers: Collection[Variable] | None = None,
        stop: Collection[Variable] = (),
        rewrites: Rewrites[Stabilised] = STABILISING,
    ) -> None:
        self._rewrites = rewrites
        self._barriers = None if barriers is None else set(barriers)
        self._stop, self._walls = stop, set(stop)
        self._copies: dict[Variable, Variable] = {}
        #: For a variable of the copy, the same value in the user's variables, or in others that are listed here.
        self.meanings: dict[Variable, Variable] = {}
        with without_test_values():
            for old in toposort(outputs, stop):
                self._copy(old)
        self.outputs = [self[y] for y in outputs]

    def __getitem__(self, x: Variable) -> Variable:
        return self._copies.get(x, x)

    def _copy(self, old: Apply) -> None:
        operands = list(map(self._copies.get, old.inputs, old.inputs))
        node = old if all(map(is_, operands, old.inputs)) else old.clone_with_new_inputs(operands)
        for before, after in zip(old.outputs, self._rewritten(node) or node.outputs, strict=True):
            if self._barriers is not None and before in self._barriers:
                # A rewrite may give a variable that stands elsewhere too; a barrier must stay apart from it.
                after = after if after is before else Identity()(after)
                self._walls.add(after)
            self._copies[before] = after
            if after.owner is not None:
                self.meanings.setdefault(after, before)

    def restored(self, terms: Iterable[Variable | None]) -> list[Variable | None]:
        """Expressions of the copy's variables, as expressions of the user's."""
        terms = list(terms)
        with without_test_values():
            own = {new: old for new, old in self.meanings.items() if old in self._copies}
            derived = [new for new in self.meanings if new not in own]
            own.update((x, x) for x in self._stop)
            own.update(zip(derived, rebuild([self.meanings[new] for new in derived], own), strict=True))
            found = iter(rebuild([term for term in terms if term is not None], own))
        return [None if term is None else next(found) for term in terms]

    def _rewritten(self, node: Apply) -> list[Variable] | None:
        op, to_run = node.op, self._barriers is None
        if type(op) is Elemwise:
            return self._by_rules(node)
        if not isinstance(op, Primitive):
            return self._expanded(node) if to_run or op.transparent else None
        if has_own_perform(op):
            return OnHost(node).make_node(*node.inputs).outputs if to_run else None
        if has_own_gradient(op):
            return None
        if op.bodies:
            barriers = None if to_run else ()
            return map_bodies(
                node, lambda body: body.with_roots(Stabilised(body.roots, barriers, (), self._rewrites).outputs)
            )
        return self._by_rules(node)

    def _by_rules(self, node: Apply) -> list[Variable] | None:
        if node.op.name not in self._rewrites.table or node.nout != 1 or node.out.dtype not in FLOAT_DTYPES:
            return None
        if (found := self._rewrites.apply(self, node)) is None:
            return None
        (result,) = as_list(found)
        if result.broadcastable != node.out.broadcastable:
            return None
        result = cast(result, node.out.dtype)
        if result.owner is not None and result.name is None and result not in self.meanings:
            result.owner.origin = node.origin
        return [result]

    def _expanded(self, node: Apply) -> list[Variable] | None:
        apart = [x if isinstance(x, Constant) else x.type(x.name) for x in node.inputs]
        results = node.op.expand(Apply(node.op, apart, [y.type() for y in node.outputs], node.origin))
        if results is None:
            return None

        def rule(inner: Apply) -> Rewritten:
            inner.origin = node.origin  # it is a copy, made here
            return self._rewritten(inner)

        results = rebuild(results, dict(zip(apart, node.inputs, strict=True)), rule, copy=True)
        pairs = zip(results, node.outputs, strict=True)
        return [with_pattern(cast(y, old.dtype), old.broadcastable) if is_tensor(old) else y for y, old in pairs]

    # What rules ask.

    def kind(self, x: Variable) -> str | None:
        return None if x in self._walls else Matcher.kind(self, x)

    def affine(self, x: Variable, scale: float = 1.0, offset: float = 0.0) -> Affine:
        """``scale * x + offset``, with the constants that ``x`` was added to or multiplied by taken out of it."""
        for _ in range(_LONGEST_CHAIN):
            kind = self.kind(x)
            if kind not in ("neg", "add", "sub", "mul", "true_div", "cast") or x.dtype not in FLOAT_DTYPES:
                break
            values = list(map(self.number, x.owner.inputs))
            if values.count(None) != 1 or (inner := x.owner.inputs[values.index(None)]).dtype not in FLOAT_DTYPES:
                break
            known, first = [value for value in values if value is not None], values[0] is None
            a, b = scale, offset
            if kind in ("add", "sub"):
                b += scale * (-known[0] if kind == "sub" and first else sum(known))
            if kind == "mul":
                a *= math.prod(known)
            elif kind == "true_div":
                a = a / known[0] if first and known[0] else 0.0
            elif kind == "neg" or kind == "sub" and not first:
                a = -a
            if not (a and math.isfinite(a) and math.isfinite(b)):
                break
            x, scale, offset = inner, a, b
        return Affine(x, scale, offset)
