"""Graphs as text. Output grows in proportion to the graph, however deep it is or however much it shares."""

from __future__ import annotations

import sys
from typing import Any

from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.primitive import Primitive
from tensorfuse.ops.subtensor import INDEX, OPERAND, Subtensor

_INFIX = {"add": "+", "sub": "-", "mul": "*", "true_div": "/", "int_div": "//", "mod": "%", "pow": "**"}
_INFIX["matmul"] = "\\dot"
_LONGEST = 200  # a shared subexpression of more nodes is written once, under a name
_DEEPEST = 40  # levels of indentation


def variables_of(thing: Any) -> list[Variable]:
    """The outputs of a variable, node, graph or function, or of a list of them."""
    if isinstance(thing, (list, tuple)):
        return [x for item in thing for x in variables_of(item)]
    if isinstance(thing, Variable):
        return [thing]
    if hasattr(thing, "maker"):
        thing = thing.maker.fgraph
    if hasattr(thing, "outputs"):
        return list(thing.outputs)
    raise TypeError(f"Expected a variable, a node, a function or a list of them; got {thing!r}.")


def _joined(items: list[Any], separator: str) -> list[Any]:
    return [part for item in items for part in (separator, item)][1:]


def _parts(x: Variable) -> list[Any]:
    """``x``'s expression, as strings and the variables between them."""
    op, operands = x.owner.op, x.owner.inputs
    name = op.name if isinstance(op, Primitive) else None
    if name in _INFIX:
        return ["(", *_joined(operands, f" {_INFIX[name]} "), ")"]
    if name == "neg":
        return ["(-", operands[0], ")"]
    if name == "dimshuffle" and op.kept == tuple(range(operands[0].ndim)) == op.new_order[x.ndim - len(op.kept) :]:
        return [operands[0]]
    if name == "dimshuffle" and op.new_order == tuple(reversed(range(operands[0].ndim))):
        return [operands[0], ".T"]
    if name == "shape":
        return [operands[0], ".shape"]
    if isinstance(op, Subtensor):
        rest, parts = iter(operands[1:]), []
        for entry in op.pattern:
            pieces = (entry[:2] if entry[2] is None else entry) if isinstance(entry, tuple) else [entry or "None"]
            shown = [next(rest) if p in (INDEX, OPERAND) else "" if p is None else str(p) for p in pieces]
            parts += [", ", *_joined(shown, ":")]
        return [operands[0], "[", *parts[1:], "]"]
    return [f"{op}(", *_joined(operands, ", "), ")" if x.owner.nout == 1 else f").{x.index}"]


def pp(x: Any) -> str:
    """An expression in infix form."""
    if not isinstance(x, Variable):
        raise TypeError(f"pp takes a variable; got {x!r}. Use debugprint for functions and lists.")
    nodes = toposort([x])
    uses: dict[Variable, int] = {}
    for operand in (operand for node in nodes for operand in node.inputs):
        uses[operand] = uses.get(operand, 0) + 1
    sizes: dict[Variable, int] = {}
    names: dict[Variable, str] = {}
    for node in nodes:
        size = 1 + sum(sizes.get(operand, 1) for operand in node.inputs)
        for output in node.outputs:
            if size > _LONGEST and uses.get(output, 0) > 1:
                names[output] = f"t{len(names)}"
            else:
                sizes[output] = size

    def written(root: Variable) -> str:
        text, stack = [], [root]
        while stack:
            item = stack.pop()
            if isinstance(item, str) or item.owner is None:
                text.append(str(item))
            elif item in names and item is not root:
                text.append(names[item])
            else:
                stack += _parts(item)[::-1]
        return "".join(text)

    return "\n".join([*(f"{name} = {written(item)}" for item, name in names.items()), written(x)])


pprint = pp


def _letters(number: int) -> str:
    text = ""
    while True:
        number, digit = divmod(number, 26)
        text = chr(ord("A") + digit) + text
        if not number:
            return text


def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
    done: dict[Any, str] | None = None,
    print_storage: bool = False,
    print_clients: bool = False,
    used_ids: dict[Any, str] | None = None,
) -> Any:
    """Print a graph as a tree, with the bodies of loops after it. ``file="str"`` returns the text instead."""
    if ids not in ("CHAR", "int", "id", ""):
        raise ValueError(f"ids must be 'CHAR', 'int', 'id' or ''; got {ids!r}.")
    labels = {} if used_ids is None else used_ids
    shown = {} if done is None else done
    lines: list[str] = []
    sections: list[tuple[str, list[Variable]]] = [("", variables_of(obj))]
    for title, roots in sections:
        lines += ["", title] if title else []
        stack = [(x, 0) for x in reversed(roots)]
        while stack:
            x, level = stack.pop()
            key: Apply | Variable = x.owner or x
            if key not in labels:
                labels[key] = {"CHAR": _letters(len(labels)), "int": str(len(labels))}.get(ids) or str(id(key))
            label = f" [id {labels[key]}]" if ids else ""
            text = f"{x}{label}"
            if x.owner is not None:
                text = f"{x.owner.op}{f'.{x.index}' if x.owner.nout > 1 else ''}{label} '{x.name or ''}'"
            indent = " |" * min(level, _DEEPEST) + (f"({level})" if level > _DEEPEST else "")
            lines.append(indent + text + (f" <{x.type}>" if print_type else ""))
            if x.owner is None or key in shown or level + 1 == depth or (stop_on_name and x.name):
                continue
            shown[key] = labels[key]
            stack += [(operand, level + 1) for operand in reversed(x.owner.inputs)]
            bodies: tuple[Graph, ...] = getattr(x.owner.op, "bodies", ())
            sections += [(f"Inner graph of {x.owner.op}{label}:", body.outputs) for body in bodies]
    text = "\n".join(lines) + "\n"
    if isinstance(file, str) and file == "str":
        return text
    (file or sys.stdout).write(text)
    return file


def min_informative_str(obj: Any) -> str:
    """The variable as text, for a message."""
    return debugprint(obj, file="str", stop_on_name=True) if isinstance(obj, Variable) else str(obj)
