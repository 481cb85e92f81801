"""Values, gradients, dtypes and broadcast patterns against those recorded from Theano."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
from tests.nets import cases

ANSWERS = json.loads(Path(__file__).with_name("theano.json").read_text())


@pytest.mark.parametrize("group", list(dict.fromkeys(group for group, _ in cases.CASES)))
def test_theano_gives_the_same(backend, group):
    m = cases.namespace("tensorfuse")
    built = {key: cases.build(m, key) for key in cases.CASES if key[0] == group}
    f = tensorfuse.function(*([x for pair in built.values() for x in pair[side]] for side in (0, 1)))
    found = iter(f(*(value for key in built for value in cases.values(key, cases.CASES[key][0]))))
    for key, (_, results) in built.items():
        for i, (x, (dtype, pattern, shape, expected)) in enumerate(zip(results, ANSWERS[": ".join(key)], strict=True)):
            value, where = next(found), f"{key}, result {i}"
            assert (value.dtype.name, x.broadcastable, value.shape) == (dtype, tuple(pattern), tuple(shape)), where
            np.testing.assert_allclose(value.ravel(), expected, rtol=1e-9, atol=1e-9, err_msg=where)
    assert "host nodes: none" in f.explain()
