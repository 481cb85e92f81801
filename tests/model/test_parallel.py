from pathlib import Path

import pytest

import tensorfuse
from tests.model import local_ray

pytestmark = [pytest.mark.engine("numpy", "jax"), pytest.mark.extras]


def test_ray_is_never_started_for_the_user():
    with pytest.raises(RuntimeError, match="ray.init"):
        tensorfuse.DataParallel(lambda: None, learning_rate=0.1)


@pytest.mark.slow
def test_two_workers_match_one_process_though_they_die_or_hang(tmp_path):
    done = local_ray.run(
        Path(__file__).with_name("on_ray.py"), tmp_path / "die", 1, capture_output=True, text=True, timeout=400
    )
    assert "steps 7" in done.stdout and "restarts 1, count 7" in done.stdout, done.stderr[-3000:]


@pytest.mark.slow
def test_the_example_learns():
    example = Path(__file__).parents[2] / "examples" / "data_parallel.py"
    done = local_ray.run(example, capture_output=True, text=True, timeout=400)
    assert "step 100: loss 0.0" in done.stdout or "step 100: loss 0.1" in done.stdout, done.stdout + done.stderr[-3000:]
