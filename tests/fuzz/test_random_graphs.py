import pytest

from tests.fuzz.graphs import check


def test_graphs_that_once_disagreed(backend):
    for seed in [73, 1040, 1830, 1923]:
        check(seed, backend)


@pytest.mark.parametrize("batch", range(4))
def test_random_graphs_agree_with_the_interpreter(backend, batch):
    size = 50 if backend == "numpy" else 5
    for seed in range(batch * size, (batch + 1) * size):
        check(seed, backend)
