"""Transformations from graph to graph: reverse mode, forward mode and batching."""

# These give reverse mode the rules that need reverse mode.
from tensorfuse.transform import composites as composites
from tensorfuse.transform import loops as loops
