"""``OpFromGraph``: a graph as an operation. It is always inlined, so it runs on the engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorfuse.compile.collect import stand_in
from tensorfuse.graph.errors import MissingInputError
from tensorfuse.graph.op import Op, without_test_values
from tensorfuse.graph.traversal import Graph, ancestors, as_list, dependents
from tensorfuse.graph.types import DisconnectedType, NullType
from tensorfuse.graph.variable import Apply, Constant, SharedVariable, Variable
from tensorfuse.ops.control import Identity, without_mentions
from tensorfuse.ops.user_op import sources
from tensorfuse.ops.with_gradient import WithGradient
from tensorfuse.plan.stabilise import Stabilised
from tensorfuse.transform.forward import forward
from tensorfuse.transform.reverse import backward
from tensorfuse.transform.steps import fill_test_values

__all__ = ["OpFromGraph"]

_DEFAULT = "default"


class OpFromGraph(Op):
    """An operation that computes ``outputs`` from ``inputs``, and from the shared variables that they use.

    ``lop_overrides(inputs, outputs, output_grads)``, ``grad_overrides(inputs, output_grads)`` and
    ``rop_overrides(inputs, eval_points)`` replace its derivatives. Each may also be an ``OpFromGraph`` of those
    arguments, a variable of ``NullType`` or ``DisconnectedType``, or a list with ``"default"``, such a variable or a
    function for each term. ``inline``, and keywords meant for ``function``, change no result.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: list[Variable],
        inline: bool = False,
        lop_overrides: Any = _DEFAULT,
        grad_overrides: Any = _DEFAULT,
        rop_overrides: Any = _DEFAULT,
        connection_pattern: Sequence[Sequence[bool]] | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(outputs, list):
            raise TypeError(f"The outputs of OpFromGraph must be a list; got {outputs!r}. Put it in brackets.")
        for x in (*inputs, *outputs):
            if not isinstance(x, Variable):
                raise TypeError(f"The inputs and outputs of OpFromGraph must be variables; got {x!r}.")
        if "updates" in kwargs or "givens" in kwargs:
            raise TypeError("OpFromGraph takes no updates or givens. Pass them to the function that uses it.")
        if lop_overrides != _DEFAULT and grad_overrides != _DEFAULT:
            raise ValueError("OpFromGraph takes lop_overrides or grad_overrides, not both.")
        self.outputs, outputs = outputs, without_mentions(outputs, kept=inputs)
        leaves = [x for x in ancestors(outputs, set(inputs)) if x.owner is None and x not in inputs]
        for x in leaves:
            if not isinstance(x, (Constant, SharedVariable)):
                raise MissingInputError(f"The outputs of OpFromGraph need the variable '{x}'. Add it to the inputs.")
        self.inputs, self.name, self.is_inline = list(inputs), name, inline
        self.shared_inputs = [x for x in leaves if isinstance(x, SharedVariable)]
        self._graph = Graph.cut([*inputs, *self.shared_inputs], outputs)
        for y in dependents(self._graph.nodes(), self._graph.inputs):
            vars(y.tag).pop("test_value", None)  # each use has its own
        self._pattern = connection_pattern
        shape = len(self._graph.inputs), len(outputs)
        if connection_pattern is not None and [len(row) for row in connection_pattern] != [shape[1]] * shape[0]:
            raise ValueError(f"connection_pattern must have {shape[0]} rows, one an input, of {shape[1]} flags each.")
        self.set_lop_overrides(lop_overrides)
        if grad_overrides != _DEFAULT:
            self.set_grad_overrides(grad_overrides)
        self.set_rop_overrides(rop_overrides)

    def __str__(self) -> str:
        return self.name or type(self).__name__

    def set_lop_overrides(self, lop_overrides: Any) -> None:
        self._lop, self._takes_outputs = _checked(lop_overrides, len(self._graph.inputs), "input"), True

    def set_grad_overrides(self, grad_overrides: Any) -> None:
        self._lop, self._takes_outputs = _checked(grad_overrides, len(self._graph.inputs), "input"), False

    def set_rop_overrides(self, rop_overrides: Any) -> None:
        self._rop = _checked(rop_overrides, len(self.outputs), "output")

    def make_node(self, *inputs: Any) -> Apply:
        operands = self._operands(inputs)
        return WithGradient(self, len(self.outputs)).make_node(*self._graph.inline(operands)[0], *operands)

    def __call__(self, *inputs: Any, name: str | None = None, return_list: bool = False, **options: Any) -> Any:
        own_rules = any(getattr(type(self), rule) is not getattr(OpFromGraph, rule) for rule in ("L_op", "R_op"))
        with without_test_values():
            if own_rules or self._lop != _DEFAULT or self._rop != _DEFAULT or self._pattern is not None:
                outputs = self.make_node(*inputs, **options).outputs
            else:
                outputs = [Identity()(y) for y in self._graph.inline(self._operands(inputs))[0]]
        fill_test_values(outputs)
        if name is not None:
            outputs[0].name = name
        return outputs[0] if len(outputs) == 1 and not return_list else list(outputs)

    def _operands(self, inputs: Sequence[Any]) -> list[Variable]:
        if len(inputs) != len(self.inputs):
            raise ValueError(f"{self} expected {len(self.inputs)} inputs; got {len(inputs)}.")
        given = [stand_in(x, value, "replacement") for x, value in zip(self.inputs, inputs, strict=True)]
        return given + self.shared_inputs

    def connection_pattern(self, node: Apply | None = None) -> list[list[bool]]:
        """For each input, and then each shared variable, whether each output depends on it."""
        if self._pattern is not None:
            return [list(row) for row in self._pattern]
        reach = [_connected(y) for y in self._graph.outputs]
        rules = self._lop if isinstance(self._lop, list) else [self._lop] * len(self._graph.inputs)
        cut = [isinstance(rule, Variable) and isinstance(rule.type, DisconnectedType) for rule in rules]
        return [[x in found and not off for found in reach] for x, off in zip(self._graph.inputs, cut, strict=True)]

    def L_op(self, inputs: list[Variable], outputs: list[Variable], output_grads: list[Variable]) -> list[Any]:  # noqa: N802
        def default() -> list[Variable | None]:
            apart = [Identity()(x) for x in inputs]
            stable = Stabilised([Identity()(y) for y in self._graph.inline(apart)[0]], apart)
            apart = [stable[x] for x in apart]
            found = backward(dict(zip(stable.outputs, output_grads, strict=True)), apart, apart)
            return stable.restored([found.get(x) for x in apart])

        arguments = [inputs, outputs, output_grads] if self._takes_outputs else [inputs, output_grads]
        return _terms(self._lop, arguments, len(inputs), default)

    def R_op(self, inputs: list[Variable], eval_points: list[Variable]) -> list[Any]:  # noqa: N802
        def default() -> list[Variable | None]:
            apart = [Identity()(x) for x in inputs]
            return forward(self._graph.inline(apart)[0], dict(zip(apart, eval_points, strict=True)))

        return _terms(self._rop, [inputs, eval_points], len(self.outputs), default)


def _connected(output: Variable) -> set[Variable]:
    found, stack = set(), [output]
    while stack:
        if (x := stack.pop()) not in found:
            found.add(x)
            stack.extend(sources(x) if x.owner else ())
    return found


def _checked(override: Any, count: int, each: str) -> Any:
    if isinstance(override, list) and len(override) != count:
        raise ValueError(f"A list of overrides needs {count} entries, one for each {each}; got {len(override)}.")
    for rule in override if isinstance(override, list) else [override]:
        if isinstance(rule, Variable):
            if not isinstance(rule.type, (NullType, DisconnectedType)):
                raise ValueError(f"An override that is a variable must be of NullType or DisconnectedType; got {rule}.")
        elif rule != _DEFAULT and not callable(rule):
            raise TypeError(f"An override must be 'default', a function or an OpFromGraph; got {rule!r}.")
    return override


def _terms(override: Any, arguments: list[list[Variable]], count: int, default: Callable[[], list[Any]]) -> list[Any]:
    if isinstance(override, OpFromGraph):
        terms = override(*(x for group in arguments for x in group), return_list=True)
    elif callable(override):
        terms = override(*arguments)
        if not isinstance(terms, (list, tuple)):
            raise TypeError(f"An override must return a list of {count} variables; got {terms!r}.")
    else:
        rules = override if isinstance(override, list) else [override] * count
        usual = default() if _DEFAULT in rules else []
        terms = [
            usual[i] if rule == _DEFAULT else rule if isinstance(rule, Variable) else as_list(rule(*arguments))[0]
            for i, rule in enumerate(rules)
        ]
    if len(terms) != count:
        raise ValueError(f"An override must return {count} variables; got {len(terms)}.")
    return [None if term is None or isinstance(term.type, DisconnectedType) else term for term in terms]
