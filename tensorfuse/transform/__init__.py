"""Transformations from graph to graph: reverse mode, forward mode and batching."""
