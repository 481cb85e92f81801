"""``scipy.special``, which can be traced."""

from typing import TYPE_CHECKING

from tensorfuse.numpy._modules import mirror

if TYPE_CHECKING:
    from scipy.special import *  # noqa: F403

mirror(__name__)
