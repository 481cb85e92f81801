"""``numpy.lib``."""

from typing import TYPE_CHECKING

from tensorfuse.numpy._modules import mirror
from tensorfuse.numpy.lib import stride_tricks as stride_tricks

if TYPE_CHECKING:
    from numpy.lib import *  # type: ignore[no-redef]  # noqa: F403

mirror(__name__)
