"""Graphs as pictures, through Graphviz."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tensorfuse.graph.traversal import rebuild, toposort
from tensorfuse.graph.variable import Apply, Constant, SharedVariable, Variable
from tensorfuse.printing.text import variables_of

if TYPE_CHECKING:
    from tensorfuse.compile import Function

_NOTEBOOK_NODES = 200


def _sizes(nodes: Sequence[Apply]) -> set[Variable]:
    """Integers that are worked out from shapes and constants alone."""
    found: set[Variable] = set()
    for node in nodes:
        known = [x in found for x in node.inputs if not isinstance(x, Constant)]
        if getattr(node.op, "name", "") in ("dim", "shape") or known and all(known):
            small = (y for y in node.outputs if getattr(y.type, "dtype", "") in ("int64", "bool") and y.ndim <= 1)
            found.update(small if getattr(node.op, "name", "") not in ("iota", "arange", "broadcast") else ())
    return found


def _roots(thing: object) -> tuple[list[Variable], dict[Variable, Variable]]:
    """The results, and for each shared variable that a function updates, its new value."""
    task = getattr(thing, "_task", None)
    if task is None:
        return variables_of(thing), {}
    states = dict(zip(task.graph.inputs[task.n_arguments :], cast("Function", thing).get_shared(), strict=True))
    outputs, olds = rebuild(task.graph.outputs, states), list(states.values())
    return outputs[: task.n_results], dict(zip((olds[i] for i in task.updated), outputs[task.n_results :], strict=True))


def _digraph(thing: object, simple: bool, compact: bool, longest: int, bodies: bool) -> Any:
    try:
        import graphviz
    except ImportError:
        raise ImportError('Drawing needs graphviz. Install it from a checkout with: pip install ".[plot]"') from None

    def label(text: str) -> Any:
        text = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
        text = text if len(text) <= longest else text[: longest - 3] + "..."
        # Graphviz would read entities, backslash escapes and <...> in a name as markup.
        return graphviz.escape(text.replace("&", "&amp;"))

    font = {"fontname": "Helvetica", "fontsize": "11"}
    picture = graphviz.Digraph(graph_attr=font, node_attr=font, edge_attr={"fontsize": "9"})
    drawn: set[Variable] = set()

    def source(canvas: Any, x: Variable, is_output: bool = False) -> str:
        if x.owner is not None and compact and not (x.name or is_output or x in drawn):
            return f"n{id(x.owner)}"
        if x not in drawn:
            drawn.add(x)
            colour = "lightblue" if is_output else "white" if x.owner else "palegreen"
            colour = "cyan" if isinstance(x, SharedVariable) else "gray90" if isinstance(x, Constant) else colour
            if isinstance(x, Constant) and not x.name and np.size(x.data) <= 4:
                text = np.array2string(np.asarray(x.data), precision=6)
            else:
                text = x.name if simple and x.name else x._described().strip("<>")
            canvas.node(f"v{id(x)}", label(text), shape="box", style="filled", fillcolor=colour)
            if x.owner is not None:
                canvas.edge(f"n{id(x.owner)}", f"v{id(x)}")
        return f"v{id(x)}"

    def draw(canvas: Any, results: Sequence[Variable], others: Sequence[Variable] = ()) -> None:
        roots = [*results, *others]
        sizes = _sizes(toposort(roots)) if compact else set()
        hidden = set() if sizes.intersection(roots) else sizes
        for x in results:
            source(canvas, x, is_output=True)
        for node in toposort(roots, hidden):
            canvas.node(f"n{id(node)}", label(str(node.op)))
            for i, x in enumerate(node.inputs):
                if x not in hidden:
                    canvas.edge(source(canvas, x), f"n{id(node)}", str(i) if node.nin > 1 else None)
            for body in getattr(node.op, "bodies", ()) if bodies else ():
                with canvas.subgraph(name=f"cluster{id(body)}") as inner:
                    inner.attr(label=label(f"body of {node.op}"))
                    draw(inner, body.outputs)
                for y in dict.fromkeys(body.outputs):
                    canvas.edge(f"v{id(y)}", f"n{id(node)}", style="dotted")

    results, updates = _roots(thing)
    draw(picture, results, list(updates.values()))
    for old, new in updates.items():
        picture.edge(source(picture, new), source(picture, old), "update", style="dashed", constraint="false")
    return picture


def pydotprint(
    fct: Any,
    outfile: str | os.PathLike[str] | None = None,
    compact: bool = True,
    format: str = "png",
    with_ids: bool = False,
    high_contrast: bool = True,
    cond_highlight: Any = None,
    colorCodes: Any = None,
    max_label_size: int = 70,
    scan_graphs: bool = False,
    var_with_name_simple: bool = False,
    print_output_file: bool = True,
    return_image: bool = False,
) -> bytes | None:
    """Draw a function, a variable or a list of them into ``outfile``, or return the image's bytes.

    ``format="dot"`` needs no Graphviz program. Theano's options for colours and ids leave the picture as it is.
    """
    picture = _digraph(fct, var_with_name_simple, compact, max_label_size, scan_graphs)
    try:
        image: bytes = picture.source.encode() if format in ("dot", "gv") else picture.pipe(format=format)
    except RuntimeError as error:
        raise RuntimeError(
            f"Drawing needs Graphviz's dot program (Debian: graphviz), or format='dot'. {error}"
        ) from None
    if return_image:
        return image
    if outfile is None:
        handle, outfile = tempfile.mkstemp(f".{format}", "tensorfuse-graph-")
        os.close(handle)
    path = os.fspath(outfile)
    path += "" if path.endswith(f".{format}") else f".{format}"
    with open(path, "wb") as file:
        file.write(image)
    if print_output_file:
        print("The output file is available at", path)
    return None


def notebook_svg(thing: Any) -> str | None:
    """What a notebook shows for a variable or function; None, for plain text, if it cannot or should not be drawn."""
    results, updates = _roots(thing)
    if not 0 < len(toposort([*results, *updates.values()])) <= _NOTEBOOK_NODES:
        return None
    try:
        return _digraph(thing, True, True, 70, True).pipe(format="svg", encoding="utf-8")
    except (ImportError, RuntimeError):
        return None
