import pytest

from tests.traced import worlds
from tests.traced.compare import needs_numpy_2


@needs_numpy_2
@pytest.mark.parametrize("part", range(3))
def test_random_programs_with_state_agree_with_python(backend, part, request):
    count, first = 50 if backend == "numpy" else 3, 1000 * request.config.getoption("--seed") + 50 * part
    assert all([worlds.check(seed) for seed in range(first, first + count)])
