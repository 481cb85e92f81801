"""The primitives, a file per family. Each has its type rule, shape rule, NumPy meaning and derivative."""
