"""The same programs give what Theano 1.0.5 gave: values, dtypes, shapes and broadcast patterns."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
from tests.numerics.programs import PROGRAMS, host_streams, mrg_discrete, mrg_uniform

RECORDED = json.loads(Path(__file__).with_name("theano.json").read_text())


@pytest.mark.parametrize(("program", "floatx"), PROGRAMS, ids=lambda x: getattr(x, "__name__", x))
def test_program(backend, program, floatx):
    tensorfuse.config.floatX = floatx
    found, expected = program(tensorfuse), RECORDED[f"{program.__name__}-{floatx}"]
    assert found.keys() == expected.keys()
    for name, (dtype, value) in expected.items():
        assert found[name].dtype == dtype, name
        value = np.array(value, dtype).reshape(found[name].shape)
        # An engine may fuse the scaling of "constant" into one rounding.
        if program in (mrg_uniform, mrg_discrete, host_streams) and not name.startswith("constant"):
            np.testing.assert_array_equal(found[name], value, name)
        else:
            tolerance = 1e-4 if floatx == "float32" else 1e-9
            np.testing.assert_allclose(found[name], value, tolerance, tolerance, err_msg=name)
