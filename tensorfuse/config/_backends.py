"""The built-in backends. Each is a row here and the package ``tensorfuse.backend.<name>``."""

from __future__ import annotations

import sys
from typing import NamedTuple


class Row(NamedTuple):
    #: The packages of which one must be installed. The first is the engine.
    packages: tuple[str, ...]
    #: For ``auto``, rough seconds: to import the engine, to compile one node, and the least that a call takes.
    costs: tuple[float, float, float] = (2.0, 0.004, 0.0)
    aliases: tuple[str, ...] = ()
    #: Other packages whose objects the backend's helpers take.
    relatives: tuple[str, ...] = ()
    #: Other names that ``pip`` knows it by, or that decide its speed.
    distributions: tuple[str, ...] = ()
    #: Where its extra installs nothing, what it would take.
    needs: str = ""
    cpu_only: bool = False


_RECENT = "Python 3.11 or later" if sys.version_info < (3, 11) else ""
ROWS = {
    "numpy": Row(("numpy",), (0.0, 0.0, 0.0), distributions=("scipy",), cpu_only=True),
    "tensorflow": Row(("tensorflow",), (4.0, 0.004, 20e-6), ("tf",), ("keras", "tf_keras"), ("tensorflow-cpu",)),
    "theano": Row(("theano", "pytensor"), (60.0, 0.5, 10e-6), needs=_RECENT, cpu_only=True),
    "pytensor": Row(("pytensor",), (60.0, 0.5, 10e-6), distributions=("numba",), needs=_RECENT, cpu_only=True),
    "mxnet": Row(("mxnet",), (2.0, 0.002, 100e-6), needs="Linux or an Intel Mac, and NumPy 1"),
    "jax": Row(("jax",), (1.5, 0.004, 10e-6), relatives=("jaxlib",), distributions=("jaxlib",), needs=_RECENT),
    "torch": Row(("torch",), (2.0, 0.0005, 8e-6), ("pytorch",)),
    "llvm": Row(("llvmlite",), (0.1, 0.003, 2e-6), cpu_only=True),
}
#: The modes that are no installed package's, and their homes. CGT is a checkout that the user names.
UNLISTED = {"auto": "tensorfuse.runtime.auto", "cgt": "tensorfuse.backend.cgt"}
DISTRIBUTIONS = tuple(name for row in ROWS.values() for name in (row.packages[0], *row.distributions))
