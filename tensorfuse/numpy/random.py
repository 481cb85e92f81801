"""``numpy.random``. A traced function draws NumPy's own numbers, anew at each call."""

from typing import TYPE_CHECKING

from tensorfuse.numpy._modules import mirror
from tensorfuse.numpy._random import Generator as Generator
from tensorfuse.numpy._random import RandomState as RandomState
from tensorfuse.numpy._random import default_rng as default_rng

if TYPE_CHECKING:
    from numpy.random import *  # type: ignore[assignment]  # noqa: F403

mirror(__name__)
