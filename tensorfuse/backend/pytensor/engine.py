"""Regions as PyTensor functions."""

from __future__ import annotations

from tensorfuse.backend.theano import engine
from tensorfuse.backend.theano.loading import pytensor_dialect


class Engine(engine.Engine):
    name = "pytensor"
    find_dialect = staticmethod(pytensor_dialect)
