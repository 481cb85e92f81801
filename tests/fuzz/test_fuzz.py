import numpy as np
import pytest

from tests.fuzz import extremes
from tests.fuzz.judge import verdict
from tests.fuzz.programs import Program

ONCE_WRONG = [5021004, 5090195, 8, 879, 1881, 2460, 2482, 12106, 40287, 70205, 109068, 202319, 7122676, 8201938]


@pytest.mark.parametrize("seed", [*ONCE_WRONG, *range(100, 104)])
def test_programs(backend, seed):
    assert verdict(Program(seed), backend) in (None, "unjudged")


def test_more_programs_on_numpy():
    assert {verdict(Program(seed), "numpy") for seed in range(200, 300)} <= {None, "unjudged"}


def test_extreme_values(backend):
    assert not list(filter(None, (extremes.verdict(seed, backend) for seed in range(100, 115))))


def test_a_wrong_number_is_noticed():
    def spoilt(f):
        return lambda *arguments: [np.asarray(y * 1.1 + 1, y.dtype) for y in f(*arguments)]

    program = next(p for p in map(Program, range(100, 200)) if p.outputs)
    assert "expected" in verdict(program, "numpy", wrap=spoilt)
    assert "expected" in extremes.verdict(101, "numpy", spoilt)
