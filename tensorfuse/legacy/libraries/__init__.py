"""What old programs need from older Python, NumPy, SciPy and their companions."""
