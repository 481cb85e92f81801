"""The primitives, each with all of its rules."""

# These fill the table of elementwise primitives.
from tensorfuse.ops import scalars as scalars
from tensorfuse.ops import special as special
