"""Show graphs as text and pictures, and values as they are computed."""

from typing import Any

from tensorfuse import left_out
from tensorfuse.printing.picture import pydotprint
from tensorfuse.printing.print_op import Print
from tensorfuse.printing.text import debugprint, min_informative_str, pp, pprint

__all__ = ["Print", "debugprint", "min_informative_str", "pp", "pprint", "pydotprint"]


def __getattr__(name: str) -> Any:
    return left_out.missing("printing", name)
