"""``tests.unittest_tools``, which the test suites of old libraries use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse import config, gradient

__all__ = ["assert_allclose", "fetch_seed", "seed_rng", "verify_grad"]


def fetch_seed(pseed: int | None = None) -> int | None:
    seed = pseed or config.unittests.rseed
    return int(seed) if str(seed).isdigit() else None


def seed_rng(pseed: int | None = None) -> int | None:
    seed = fetch_seed(pseed)
    np.random.seed(seed)
    return seed


def verify_grad(op: Any, pt: Sequence[Any], n_tests: int = 2, rng: Any = None, *args: Any, **options: Any) -> None:
    if rng is None:
        seed_rng()
        rng = np.random
    gradient.verify_grad(op, pt, n_tests, rng, *args, **options)


vars(verify_grad)["E_grad"] = gradient.GradientError


def assert_allclose(expected: Any, value: Any, rtol: float | None = None, atol: float | None = None) -> None:
    narrow = any(np.asarray(x).dtype in ("float32", "complex64") for x in (expected, value))
    atol = (1e-5 if narrow else 1e-8) if atol is None else atol
    np.testing.assert_allclose(expected, value, 1e-5 if rtol is None else rtol, atol)
