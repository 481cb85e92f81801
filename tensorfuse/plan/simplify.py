"""The main pass: one walk that decomposes, infers shapes, merges, folds constants and applies the local rules.

Afterwards ``Dim`` is taken only of inputs and of results whose shape nothing but running can tell, and whatever the
shapes must satisfy is among the graph's checks, as arithmetic on those sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from math import prod
from operator import is_
from typing import Any

import numpy as np

from tensorfuse.graph.fingerprint import identity
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.traversal import Graph, as_list, toposort
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, with_pattern
from tensorfuse.ops.composite import Composite
from tensorfuse.ops.control import Check, Cond, Loop, resized
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.evaluate import run_node
from tensorfuse.ops.index import Wrap
from tensorfuse.ops.primitive import Dims, Primitive, Size, is_tensor
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import Broadcast
from tensorfuse.ops.user_op import UserRules
from tensorfuse.plan import bodies, complexes, rules
from tensorfuse.plan.intervals import Bounds
from tensorfuse.plan.signs import reads_signs

Supports = Callable[[Apply], bool]
#: The shapes of a graph's inputs, as far as they are known.
Known = Sequence[Dims | None] | None

_FOLD_LIMIT = 4096  # elements that folding may add to a graph


@dataclass(frozen=True)
class Target:
    """What the last pass lowers to.

    ``supports`` says whether a node may stay; others are decomposed where they can be. With ``guards``, what the
    engine might not notice becomes a check; indices among ``arguments`` are checked on the host instead.
    """

    supports: Supports
    guards: bool = True
    arguments: Collection[Variable] = ()
    sums_pairwise: bool = False
    splits_complex: bool = False
    fixed_sizes: bool = False


def forced_by(check: Variable) -> Apply | None:
    """The loop or conditional that this check is only there to make run."""
    if check.owner is None or check.owner.op != Elemwise("ge"):
        return None
    n, least = check.owner.inputs
    if n.owner is None or type(n.owner.op) is not Dim or not isinstance(least, Constant) or least.data != 0:
        return None
    node = n.owner.inputs[0].owner
    return node if node is not None and isinstance(node.op, Primitive) and node.op.bodies else None


class Simplifier:
    """Builds the new graph. A variable is *built* once it is in ``dims``; ``add`` builds any others."""

    def __init__(
        self, speculate: bool, target: Target | None = None, binds: Supports | None = None, as_written: bool = True
    ) -> None:
        """Composites that fail ``binds``, or the target's test, are written out at once.

        Unless ``as_written``, rules may join two scalings into one, and change the sign of a zero.
        """
        self.as_written = as_written
        #: Whether the graph can tell one zero from the other, and the rules must let it.
        self.reads_signs = False
        self.binds = target.supports if target else binds
        self._pending: dict[Variable, Dims] = {}
        self.speculate = speculate
        self.target = target
        self.dims: dict[Variable, Dims] = {}
        self.merged: dict[Any, list[Variable]] = {}
        self.checks: dict[Variable, None] = {}
        self.nodes: dict[Apply, None] = {}  # in the order built
        self.equal: dict[Variable, Size] = {}  # a size, and an older one that it is checked to equal
        self.age: dict[Variable, int] = {}
        self.natural: dict[Variable, None] = {}  # integers that are not negative
        self.bounds: dict[Variable, Bounds] = {}  # of integers, as far as they have been asked for
        self.from_shapes: dict[Variable, None] = {}  # scalars that are computed from shapes alone
        self.assuming: list[Apply] = []
        self.in_branch = self.in_loop = self.in_resizing = 0
        self._guarding = False
        self._settled: Container[Apply] = ()
        self._copies: set[Variable] = set()  # built variables that are made as they were in the settled graph

    def run(self, graph: Graph, shapes: Known = None, is_settled: bool = False) -> Graph:
        """``is_settled``: the rules have seen the graph as it is, and need only look where lowering changes it."""
        self.reads_signs = reads_signs(graph)
        if is_settled:
            self._settled, self._copies = set(graph.nodes()), set(graph.inputs)
        for i, item in enumerate(graph.inputs):
            self.declare(item, None if shapes is None else shapes[i])
        outputs = self.add_checked(graph.outputs, graph.checks)
        needed = set(toposort([*outputs, *self.checks])) if self.assuming else set()
        for node in self.assuming:
            if node not in needed:
                self._make_run(node)
        return Graph(graph.inputs, outputs, list(self.checks))

    def note_assumptions(self, old: Apply, new: Apply) -> None:
        """For a loop or conditional, as it was and as it has been kept.

        Its results' shapes hold only if the checks inside it do, so it must run even where nothing else of it is used.
        """
        if self.speculate and any(body.checks for body in (new if self.target is None else old).op.bodies):
            if self.target is None or self.in_loop or self.in_branch:  # what uses it now may yet be pruned
                self._make_run(new)
            else:
                self.assuming.append(new)

    def _make_run(self, node: Apply) -> None:
        """Add a check that reads a result of ``node`` and always holds. No rule sees it, or it would be folded."""
        for y in sorted((y for y in node.outputs if is_tensor(y) and y.ndim), key=resized(node).__contains__)[:1]:
            check = E.ge(self._read_dim(y, 0), self._leaf(as_size(0)))
            self.keep(check.owner, [()])
            self.checks[check] = None

    def mark(self) -> list[int]:
        return [len(table) for table in self._tables()]

    def roll_back(self, mark: list[int]) -> None:
        """Forget all that was built or learnt since ``mark``."""
        for table, size in zip(self._tables(), mark, strict=True):
            while len(table) > size:
                table.popitem()

    def _tables(self) -> tuple[dict[Any, Any], ...]:
        return self.dims, self.merged, self.checks, self.nodes, self.equal, self.natural, self.from_shapes, self.bounds

    # What shape rules ask.

    def of(self, x: Variable) -> Dims:
        """The sizes of a built variable, or of the result of the node that a rule is looking at."""
        dims = self.dims[x] if x in self.dims else self._pending[x]
        return dims if self.equal.keys().isdisjoint(dims) else tuple(map(self._find, dims))

    def value(self, size: Variable) -> Size:
        n = self.size(size)
        if not self.is_natural(n):
            self.require(n >= 0, "")
            if isinstance(n, int):
                return 0
            self.natural[n] = None
        return n

    def same(self, a: Size, b: Size, what: str = "") -> Size:
        if a is b:
            return a
        a, b = self.size(a), self.size(b)
        if isinstance(a, int) and isinstance(b, int):
            self.require(a == b, what)
        elif a is not b:
            a, b = sorted((a, b), key=lambda n: -1 if isinstance(n, int) else self.age[n])
            self.require(E.eq(as_size(a), b), what)
            self.equal[as_size(b)] = a
        return a

    def require(self, condition: Any, what: str = "") -> None:
        if condition is not True:
            self.add_checks([condition if isinstance(condition, Variable) else cast(int(condition), "bool")])

    def size(self, n: Size) -> Size:
        """A size in its simplest form: a Python int, or a built variable."""
        if isinstance(n, Variable):
            n = n if n in self.dims else self.add([n])[0]
            return int(n.data) if isinstance(n, Constant) else self._find(n)
        return n

    def _find(self, n: Size) -> Size:
        while isinstance(n, Variable) and n in self.equal:
            n = self.equal[n]
        return n

    def is_natural(self, n: Size) -> bool:
        if isinstance(n, Constant):
            return bool(n.data.size == 1 and n.dtype in DISCRETE_DTYPES and n.data.item() >= 0)
        return n >= 0 if isinstance(n, int) else n in self.natural

    # Building.

    def add_checked(self, outputs: Sequence[Variable], checks: Sequence[Variable]) -> list[Variable]:
        """What both need is built once: with the sizes learnt in between, two builds might not merge."""
        done: dict[Variable, Variable] = {}
        self.add_checks(checks, done)
        return self.add(outputs, done)

    def add_checks(self, checks: Sequence[Variable], done: dict[Variable, Variable] | None = None) -> None:
        for check in self.add(checks, done):
            if not (isinstance(check, Constant) and check.data):
                self.checks[check] = None

    def add(self, variables: Sequence[Variable], done: dict[Variable, Variable] | None = None) -> list[Variable]:
        done = {} if done is None else done
        built = self.dims
        for old in toposort(variables, built):
            if old.outputs[0] in done:
                continue
            operands = [done[x] if x in done else x if x in built else self._leaf(x) for x in old.inputs]
            done.update(zip(old.outputs, self._merged_node(old, operands), strict=True))
        return [done[x] if x in done else x if x in built else self._leaf(x) for x in variables]

    def declare(self, x: Variable, dims: Dims | None = None) -> None:
        """Take ``x`` as built. Without ``dims``, its shape is read from its value."""
        if dims is None or None in dims:
            self.dims[x], known = (), dims or [1 if flag else None for flag in _pattern(x)]
            dims = tuple(self._read_dim(x, axis) if n is None else n for axis, n in enumerate(known))
        self.dims[x] = dims
        if not dims:
            self.age[x] = len(self.age)

    def _read_dim(self, x: Variable, axis: int) -> Variable:
        n: Variable = Dim(axis)(x)
        self.keep(n.owner, [()])
        self.natural[n] = self.from_shapes[n] = None
        return n

    def keep(self, node: Apply, dims: Sequence[Dims | None]) -> list[Variable]:
        """Put ``node``, whose operands are built, in the new graph as it is."""
        self.nodes[node] = None
        for output, sizes in zip(node.outputs, dims, strict=True):
            self.declare(output, sizes)
        return node.outputs

    def _leaf(self, x: Variable) -> Variable:
        assert isinstance(x, Constant), f"{x} is not an input of the graph"
        if not is_tensor(x):
            self.dims[x] = ()
            return x
        if x.data.size <= 64:
            x = self.merged.setdefault(identity(x), [x])[0]
        self._copies.add(x)
        self.dims[x] = x.data.shape
        return x

    def _merged_node(self, old: Apply, operands: list[Variable]) -> list[Variable]:
        op = old.op
        if type(op) is Dim and is_tensor(operands[0]):
            return self.add([as_size(self._find(self.dims[operands[0]][op.axis]))])
        if type(op) is Elemwise:  # the commonest, by a key that is quick to hash
            key: tuple[object, ...] = op.kind, op.dtype, *operands
        else:
            key = op if type(op).__hash__ is not None else id(op), old.outputs[0].type, *operands
        if (known := self.merged.get(key)) is not None:
            return known
        is_settled = old in self._settled and type(op) is Elemwise and self._copies.issuperset(operands)
        is_settled = is_settled and op.name != "cast"  # the only one with a rule that asks the target
        if is_settled and all(map(is_, operands, old.inputs)):
            node = old
        else:
            node = Apply(op, operands, [output.type.make_variable(output.name) for output in old.outputs], old.origin)
        results = self._finished(node, self._shapes(node)) if is_settled else self._node(node)
        if results is node.outputs and old in self._settled:
            self._copies.update(results)
        if results is not node.outputs:
            results = [self._conformed(new, out) for new, out in zip(self.add(results), node.outputs, strict=True)]
        self.merged[key] = results
        return results

    def _conformed(self, new: Variable, old: Variable) -> Variable:
        if new.type == old.type:
            return new
        assert new.dtype == old.dtype and new.ndim == old.ndim, f"a rewrite of {old.owner} gave {new.type}"
        return self.add([with_pattern(new, old.broadcastable)])[0]

    def _node(self, node: Apply) -> list[Variable]:
        """What stands for ``node`` in the new graph; it need not be built yet."""
        op = node.op
        if isinstance(op, Loop):
            return bodies.simplify_loop(self, node)
        if isinstance(op, Cond):
            return bodies.simplify_cond(self, node)
        if not isinstance(op, Primitive):
            return self._users_node(node)
        if op.surface:
            return self._expanded(node)
        if isinstance(op, Composite) and type(op).shape is Primitive.shape:
            parts = self.add(as_list(op.decompose(*node.inputs) or []))
            return self.keep(node, list(map(self.of, parts))) if self.binds is None or self.binds(node) else parts
        dims = self._shapes(node)
        results = self._folded(node, dims)
        if results is None:
            results = self._rewritten(node, dims)
        return self._finished(node, dims) if results is None else results

    def _finished(self, node: Apply, dims: list[Dims | None]) -> list[Variable]:
        if (results := self._lowered(node)) is not None:
            return results
        if not dims[0] and isinstance(node.op, Elemwise):
            self._learn(node)
        return self.keep(node, dims)

    def _users_node(self, node: Apply) -> list[Variable]:
        own = UserRules(node)
        results = own.decompose(*node.inputs) or self.speculate and own.speculate(self, *node.inputs)
        found = None if results else own.shape(self, *node.inputs)
        return results or self.keep(node, found or [None] * node.nout)

    def _expanded(self, node: Apply) -> list[Variable]:
        if isinstance(node.op, Check):
            result, valid = node.op.guard(node)
            self.require(valid)
            return [result]
        result = bodies.last_step(self, node)
        if result is None and self.speculate:
            result = node.op.speculate(self, *node.inputs)
        return as_list(node.op.decompose(*node.inputs) if result is None else result)

    def _shapes(self, node: Apply) -> list[Dims | None]:
        if type(node.op) is Elemwise:  # mostly its operands have the very same sizes
            first = self.dims[node.inputs[0]]
            if first is self.dims[node.inputs[-1]] and len(node.inputs) < 3 and self.equal.keys().isdisjoint(first):
                return [first]
        found = node.op.shape(self, *node.inputs)
        if found is None:
            return [None] * len(node.outputs)
        if not isinstance(found, list):
            return [tuple(map(self.size, found))]
        return [None if dims is None else tuple(map(self.size, dims)) for dims in found]

    def _folded(self, node: Apply, dims: list[Any]) -> list[Variable] | None:
        if not node.inputs or None in dims or not all(map(isinstance, chain(*dims), repeat(int))):
            return None
        count = sum(prod(sizes) for sizes in dims)
        if count == 0:
            values: list[Any] = [np.zeros(sizes, out.dtype) for sizes, out in zip(dims, node.outputs, strict=True)]
        elif not all(isinstance(x, Constant) and is_tensor(x) for x in node.inputs):
            return None
        elif count > max(_FOLD_LIMIT, *(x.data.size for x in node.inputs)):
            return None
        elif isinstance(node.op, Broadcast) and (count > 32 or node.out.dtype not in DISCRETE_DTYPES):
            return None  # the rules make better use of it as it is
        else:
            try:
                values = [np.array(value, order="C") for value in run_node(node, [x.data for x in node.inputs])]
            except (ArithmeticError, IndexError, ValueError) as error:
                raise_if_from_handler(error)
                return None  # the error belongs to the call, if it gets this far
        try:
            return [out.type.make_constant(value) for out, value in zip(node.outputs, values, strict=True)]
        except TypeError:
            return None  # likewise: a check on shapes has already failed

    def _rewritten(self, node: Apply, dims: list[Any]) -> list[Variable] | None:
        self._pending[node.outputs[0]] = dims[0]
        result = rules.rewrite(self, node)
        del self._pending[node.outputs[0]]
        return None if result is None else as_list(result)

    def _lowered(self, node: Apply) -> list[Variable] | None:
        target, op = self.target, node.op
        if target is None:
            return None
        if isinstance(op, Wrap):
            on_host = node.inputs[0] in target.arguments and node.out.ndim and not self.in_branch
            if on_host or target.supports(node):
                return None
        if target.guards and not self._guarding and (guarded := op.guard(node)) is not None:
            # The guard may use the node's own outputs, and builds nodes of the same op, which are safe.
            self._guarding = True
            try:
                *results, valid = self.add([*as_list(guarded[0]), reduce("all", guarded[1])])
            finally:
                self._guarding = False
            self.require(valid)
            return results
        # A short vector of integers would be packed again, for ever.
        if (
            target.supports(node)
            or (self._is_from_shapes(node) or op.name == "pack")
            and node.out.dtype in DISCRETE_DTYPES
        ):
            return None
        split = complexes.by_parts(node) if target.splits_complex and complexes.has_complex(node) else None
        result = op.decompose(*node.inputs) if split is None else split
        return None if result is None else as_list(result)

    def _is_from_shapes(self, node: Apply) -> bool:
        scalar = isinstance(node.op, Elemwise) and not node.out.ndim
        return scalar and all(x in self.from_shapes or isinstance(x, Constant) for x in node.inputs)

    def _learn(self, node: Apply) -> None:
        if self._is_from_shapes(node):
            self.from_shapes[node.out] = None
        kind, natural = node.op.kind, [self.is_natural(x) for x in node.inputs]
        if node.out.dtype == "int64" and (
            (kind == "maximum" and any(natural))
            or (kind == "switch" and all(natural[1:]))
            or (kind in ("minimum", "int_div", "mod") and all(natural))
            or (kind in ("add", "mul") and all(natural) and node.out in self.from_shapes)
        ):
            self.natural[node.out] = None


def _pattern(x: Variable) -> tuple[bool, ...]:
    return x.broadcastable if is_tensor(x) else ()
