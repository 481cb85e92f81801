"""Traced arrays: their memory and views, NumPy's rules for operands, and the table of functions."""
