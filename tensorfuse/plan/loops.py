"""Rewrites of whole loops."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph


def optimise_loops(graph: Graph, speculate: bool, eager: bool) -> Graph:
    """``graph`` has been simplified once, and the result will be simplified again."""
    return graph
