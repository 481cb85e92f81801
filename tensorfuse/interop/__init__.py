"""A jitted function that is given PyTorch's or JAX's arrays, as an operation of that framework.

The trace, its guards and its ending are the usual ones. Only the compiled function in the middle is replaced, by one
that takes the framework's arrays, and whose derivatives and batches are graphs of ours too.
"""
