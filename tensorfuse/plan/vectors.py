"""Take vectors of sizes (``x.shape[1:]``, their products, ...) apart, so that shape arithmetic is on scalars."""

from __future__ import annotations

from functools import reduce
from itertools import repeat
from typing import TYPE_CHECKING, Any

from tensorfuse.graph.types import DISCRETE_DTYPES, MAX_RANK
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.index import Pack
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.reduce import Reduce
from tensorfuse.plan.patterns import made_by, unmarked

if TYPE_CHECKING:
    from tensorfuse.plan.simplify import Simplifier

_PAIRWISE = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum", "all": "and_", "any": "or_"}


def _packed(s: Simplifier, x: Variable) -> list[Variable] | None:
    """The scalars in a short vector of integers, or of numbers computed from shapes."""
    if x.owner is None or isinstance(x.owner.op, Elemwise) or not is_tensor(x) or x.type.ndim != 1:
        return None
    x = unmarked(x)
    if not (made_by(x, "pack") or made_by(x, "dimshuffle") and not x.owner.inputs[0].ndim):
        return None
    items: list[Variable] = x.owner.inputs
    sizes = x.dtype in DISCRETE_DTYPES or all(item in s.from_shapes or isinstance(item, Constant) for item in items)
    return items if sizes and len(items) <= MAX_RANK else None


def _items(s: Simplifier, x: Variable) -> list[Variable] | None:
    if isinstance(x, Constant) and x.ndim == 1 and x.data.size <= MAX_RANK:
        return [constant(value) for value in x.data]
    return _packed(s, x)


def scalarise(s: Simplifier, node: Apply) -> Any:
    if not any(map(_packed, repeat(s), node.inputs)):
        return None
    op, lists = node.op, [_items(s, x) if is_tensor(x) else None for x in node.inputs]
    first: Any = lists[0]
    known = all(isinstance(x, Constant) for x in node.inputs[1:])
    if isinstance(op, Elemwise):
        return _elementwise(node, lists)
    if isinstance(op, Reduce):
        return cast(reduce(getattr(E, _PAIRWISE[op.kind]), [cast(x, op.acc_dtype) for x in first]), op.dtype)
    if op.name == "dimshuffle" and not op.new_order:
        return first[0]
    items = None
    if op.name == "concat" and None not in lists:
        items = [item for part in lists for item in part or ()]
    elif op.name == "flip":
        items = first[::-1]
    elif op.name == "slice" and known:
        items = first[op.key([x.data for x in node.inputs[1:]])[0]]
    elif op.name == "gather" and known and node.out.ndim == 1 and all(0 <= i < len(first) for i in node.inputs[1].data):
        items = [first[i] for i in node.inputs[1].data]
    elif op.name == "slice_update" and op.mode == "set" and None not in lists[:2]:
        if all(isinstance(x, Constant) for x in node.inputs[2:]):
            items = list(first)
            items[op.key([x.data for x in node.inputs[2:]])[0]] = lists[1] or []
    return Pack()(*items) if items else None


def _elementwise(node: Apply, lists: list[list[Variable] | None]) -> Variable | None:
    if node.out.ndim != 1 or any(items is None and x.ndim for items, x in zip(lists, node.inputs, strict=True)):
        return None
    columns = [items or [x] for items, x in zip(lists, node.inputs, strict=True)]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns) or [] in lists:
        return None
    return Pack()(*(node.op(*(column[i % len(column)] for column in columns)) for i in range(count)))
