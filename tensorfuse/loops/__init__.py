"""Loops in a graph. This package also serves as ``theano.scan_module``."""

from tensorfuse.loops.arguments import until
from tensorfuse.loops.scanning import scan
from tensorfuse.loops.updates import OrderedUpdates
from tensorfuse.loops.views import foldl, foldr, map, reduce, scan_checkpoints

__all__ = ["OrderedUpdates", "foldl", "foldr", "map", "reduce", "scan", "scan_checkpoints", "until"]
