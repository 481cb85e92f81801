"""Which nodes the compiler takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorfuse.codegen.lower.draws import recipe_for
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Cond, Loop, resized
from tensorfuse.ops.primitive import Dims, Primitive, Size, is_tensor

_ONLY_FIXED = {"conv", "conv_input_grad", "conv_filter_grad", "rfft", "irfft", "fft"}
Test = Callable[[Apply], bool]


def is_called(node: Apply, supports: Test) -> bool:
    """Whether the host computes this node of a region."""
    if isinstance(node.op, (Dim, Loop, Cond)):
        return False
    return not supports(node) and recipe_for(node) is None


def runs_natively(node: Apply, supports: Test, can_call: Test | None = None, can_resize: bool = False) -> bool:
    """Whether a loop or a conditional can be compiled whole, though lengths inside it may vary.

    They may leave the body that computes them only in what is ``resizing``, if the engine ``can_resize``. A primitive
    with no lowering that the engine ``can_call`` on the host must have shapes that are known beforehand.
    """
    lengths = _Lengths(supports, can_call, can_resize)
    lengths.fixed.update(node.inputs)
    return lengths.visit(node)


class _Lengths:
    """Runs shape rules on two sizes: one that stands for any fixed length, and one for any that varies."""

    in_loop = 1

    def __init__(self, supports: Test, can_call: Test | None, can_resize: bool) -> None:
        self.supports, self.can_call, self.can_resize, self.has_required = supports, can_call, can_resize, False
        self.steady, self.varying = tensor_type("int64", ())(), tensor_type("int64", ())()
        self.tokens = {self.varying}  # all that stand for one that varies
        self.dims: dict[Variable, Dims] = {}
        #: The sizes that the host works out before the call.
        self.fixed: set[Variable] = set()

    def of(self, x: Variable) -> Dims:
        return self.dims.get(x, (self.steady,) * x.ndim)

    def value(self, size: Variable) -> Size:
        return self.steady if isinstance(size, Constant) or size in self.fixed else self.varying

    def same(self, a: Size, b: Size, what: str) -> Size:
        return self.varying if self.varies([a, b]) else self.steady

    def require(self, condition: object, what: str) -> None:
        """The graph has its own checks."""
        self.has_required = True

    def varies(self, dims: Sequence[Size]) -> bool:
        sizes = [n for n in dims if isinstance(n, Variable)]
        return not self.tokens.isdisjoint([*sizes, *(x for node in toposort(sizes) for x in node.inputs)])

    def visit(self, node: Apply) -> bool:
        op = node.op
        if isinstance(op, Dim):
            return True
        if not isinstance(op, Primitive) or not (self.supports(node) or self.can_call and self.can_call(node)):
            return False
        if isinstance(op, (Loop, Cond)):
            if op.resizing and not (self.can_resize and all(map(is_tensor, resized(node)))):
                return False
            self.dims.update((y, self._any_shape(y)) for y in resized(node))
            return self._loop(node) if isinstance(op, Loop) else self._cond(node)
        given = [n for x in node.inputs for n in self.of(x)] + [self.value(node.inputs[i]) for i in op.sizes(node)]
        if not self.supports(node):
            return self._called(node, self.varies(given))
        if not self.varies(given):
            self.dims.pop(node.outputs[0], None)
            return True
        if op.name in _ONLY_FIXED:
            return False
        self.dims[node.out] = tuple(self.same(n, n, "") for n in op.shape(self, *node.inputs) or ())
        return True

    def _called(self, node: Apply, is_varying: bool) -> bool:
        """Lengths that vary cannot be compared or divided as they are lowered, so the rule must only pass them on."""
        outer, self.has_required = self.dims, False
        # A token for each, or the rule would take them for equal.
        self.dims = {x: tuple(self._token() if n is self.varying else n for n in self.of(x)) for x in node.inputs}
        found = node.op.shape(self, *node.inputs)
        self.dims = outer
        shapes = found if isinstance(found, list) else [found]
        if None in shapes or node.op.bodies or is_varying and self.has_required:
            return False
        for y, dims in zip(node.outputs, shapes, strict=True):
            if is_varying and not all(type(n) is int or n is self.steady or n in self.tokens for n in dims):
                return False
            self.dims[y] = tuple(self.same(n, n, "") for n in dims) if is_tensor(y) else (self.steady,)
        return True

    def _token(self) -> Variable:
        self.tokens.add(token := self.varying.type())
        return token

    def _any_shape(self, x: Variable) -> Dims:
        return tuple(self.steady if is_one else self.varying for is_one in x.broadcastable)

    def _cond(self, node: Apply) -> bool:
        op, operands = node.op, node.inputs[1:]
        shapes, sizes = list(map(self.of, operands)), [x in self.fixed or isinstance(x, Constant) for x in operands]
        return bool(op.uniform or op.resizing) and all(
            self._body(body, shapes, sizes, [y for k, y in enumerate(body.outputs) if k not in op.resizing])
            for body in op.bodies
        )

    def _loop(self, node: Apply) -> bool:
        op: Loop = node.op
        firsts, sequences, constants = op.split(node.inputs[1:])
        shapes = [self.of(node.outputs[k] if k in op.resizing else x) for k, x in enumerate(firsts)]
        shapes += [*(self.of(x)[1:] for x in sequences), *map(self.of, constants)]
        sizes = [False] * (op.n_carry + op.n_seq) + [x in self.fixed or isinstance(x, Constant) for x in constants]
        is_counted = op.padded or not op.until or bool(op.resizing) and not op.results
        if not is_counted or not self._body(op.body, shapes, sizes, op.results):
            return False
        stacks = [(self.value(node.inputs[0]), *self.of(y)) for y in op.results]
        self.dims.update(zip(node.outputs, shapes[: op.n_carry] + stacks, strict=True))
        return True

    def _body(self, body: Graph, shapes: Sequence[Dims], sizes: Sequence[bool], leaving: Sequence[Variable]) -> bool:
        self.dims.update(zip(body.inputs, shapes, strict=True))
        self.fixed.difference_update(body.inputs)
        self.fixed.update(x for x, is_fixed in zip(body.inputs, sizes, strict=True) if is_fixed)
        return all(map(self.visit, body.nodes())) and not any(self.varies(self.of(y)) for y in leaving)
