"""Which of PyTensor's rewrites run before the translation.

Its algebra does, as in its default mode, so the stable forms and the draws that are left out are the same. Fusion,
the use of memory and the rewrites of loops, which take it longest, are left to our plan.
"""

from __future__ import annotations

from pytensor import config
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import get_mode, optdb
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.scan.op import Scan

REQUIRED = ("minimum_compile", "tensorfuse_inner_graphs")
#: This reads the lower triangle, whichever the op names. Our rule for ``Solve`` factors the matrix anyway.
_FAULTY = ("psd_solve_to_chol_solve",)
#: A call that fails is run again, so nothing may overwrite an argument, such as a generator's state.
INCOMPATIBLE = ("inplace", "cxx_only", "BlasOpt", "scan_save_mem", *_FAULTY)
QUERY = RewriteDatabaseQuery(include=["fast_run"], exclude=["fusion", "add_mul_fusion", "scan"])


def _holds_users_graph(node: Apply) -> bool:
    """The graphs of PyTensor's own subclasses are stable as they are, and rewriting a softmax's would never end."""
    kind = type(node.op)
    is_builtin = kind is not OpFromGraph and kind.__module__.startswith("pytensor.")
    return issubclass(kind, Scan) or issubclass(kind, OpFromGraph) and not is_builtin


def _rewrite_inner_graphs(fgraph: FunctionGraph) -> None:
    for node in fgraph.toposort():
        if _holds_users_graph(node) and isinstance(node.op.fgraph, FunctionGraph):
            op = node.op.clone()
            get_mode(config.mode).optimizer.rewrite(op.fgraph)
            new = Apply(op, node.inputs, [y.type() for y in node.outputs])
            fgraph.replace_all(list(zip(node.outputs, new.outputs, strict=True)), reason="tensorfuse_inner_graphs")


if "scan_inner_graph" not in optdb:  # later versions do this themselves
    optdb.register("tensorfuse_inner_graphs", graph_rewriter(_rewrite_inner_graphs), position=99.9)
