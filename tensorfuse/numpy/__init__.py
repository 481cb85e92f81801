"""NumPy's namespace. Inside ``tensorfuse.jit`` it builds a graph; anywhere else it is NumPy itself."""

from typing import TYPE_CHECKING

from tensorfuse.numpy import fft as fft
from tensorfuse.numpy import lib as lib
from tensorfuse.numpy import linalg as linalg
from tensorfuse.numpy import random as random
from tensorfuse.numpy._miscellany import vectorize as vectorize
from tensorfuse.numpy._modules import mirror

if TYPE_CHECKING:
    from numpy import *  # type: ignore[assignment, no-redef]  # noqa: F403

mirror(__name__)
