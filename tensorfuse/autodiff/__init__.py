"""Differentiation and stabilisation, as graph-to-graph transformations."""
