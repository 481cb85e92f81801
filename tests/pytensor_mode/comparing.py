"""Our mode against PyTensor's Python linker."""

import numpy as np
import pytensor

from tensorfuse import pytensor_mode


def plain_function(inputs, outputs, **options):
    return pytensor.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore", **options)


def our_function(inputs, outputs, **options):
    return pytensor.function(inputs, outputs, mode="TENSORFUSE", on_unused_input="ignore", **options)


def assert_same(found, expected):
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert (np.shape(a), a.dtype) == (np.shape(b), b.dtype), f"output {i}"
        np.testing.assert_allclose(a, b, 1e-5 if b.dtype == "float32" else 1e-9, 1e-12, err_msg=f"output {i}")


def agree(inputs, outputs, *calls, on_host=0):
    """On each call's values; and our engine gave them, but for that many ops."""
    ours, theirs = our_function(inputs, outputs), plain_function(inputs, outputs)
    for values in calls:
        assert_same(ours(*values), theirs(*values))
    assert len(pytensor_mode.host_ops(ours)) == on_host, pytensor_mode.host_ops(ours)
    assert "refused" not in pytensor_mode.explain(ours)
    return ours
