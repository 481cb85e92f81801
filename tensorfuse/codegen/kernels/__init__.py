"""Steps, and the elementwise functions in them, written in the loop IR."""
