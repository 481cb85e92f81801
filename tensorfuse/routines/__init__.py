"""NumPy's composite functions, each written once for both front ends. ``front`` says how."""
