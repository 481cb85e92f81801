"""Show graphs as text and pictures, and values as they are computed."""

from tensorfuse.printing.picture import pydotprint
from tensorfuse.printing.print_op import Print
from tensorfuse.printing.text import debugprint, min_informative_str, pp, pprint

__all__ = ["Print", "debugprint", "min_informative_str", "pp", "pprint", "pydotprint"]
