"""``scipy.linalg``, of which the solvers, ``expm`` and a few more can be traced."""

from typing import TYPE_CHECKING

from tensorfuse.numpy._modules import mirror

if TYPE_CHECKING:
    from scipy.linalg import *  # noqa: F403

mirror(__name__)
