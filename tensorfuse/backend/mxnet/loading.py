"""Import MXNet 1.9.1, which was written for NumPy 1.19, on later ones."""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse.backend import oldnumpy

_VALUES = {"bool": np.bool_, "alltrue": np.all, "sometrue": np.any, "product": np.prod, "round_": np.round}
_NUMBERS = {"Inf": np.inf, "PINF": np.inf, "NINF": -np.inf, "NAN": np.nan, "NaN": np.nan, "PZERO": 0.0, "NZERO": -0.0}
_GONE = ("in1d", "msort", "trapz", "mirr", "npv", "pmt", "ppmt", "pv", "rate")


def _gone(name: str) -> Any:
    def function(*arguments: Any, **options: Any) -> Any:
        raise NotImplementedError(f"numpy.{name} does not exist in NumPy {np.__version__}.")

    function.__name__ = name
    return function


def _import() -> Any:
    names = {**_VALUES, **_NUMBERS, **{name: _gone(name) for name in _GONE}}
    with warnings.catch_warnings(), oldnumpy.answering("mxnet", names):
        warnings.simplefilter("ignore")
        try:
            return import_module("mxnet")
        except ModuleNotFoundError as error:
            if error.name != "distutils":
                raise
            raise ImportError(
                "From Python 3.12, MXNet needs setuptools for distutils: pip install setuptools"
            ) from None


mx: Any = _import()
