"""Attention on torch, by the kernel that stores no scores."""

import numpy as np
import pytest

import tensorfuse
from tensorfuse import nn


def _spelled_attention(q, k, v, bias):
    scores = q @ k.swapaxes(-1, -2) / np.float32(3) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.engine("torch")
@pytest.mark.parametrize("n", [5, 520])
@pytest.mark.parametrize(
    "f",
    [
        _spelled_attention,
        lambda q, k, v, bias: _spelled_attention(q[0], k[0], v[0], bias[0]),
        lambda q, k, v, bias: nn.attention(q, k, v),
        lambda q, k, v, bias: nn.attention(q, k, v, bias > 0),
        lambda q, k, v, bias: nn.attention(q, k, v, is_causal=True),
    ],
)
def test_attention_is_pytorchs_kernel_where_that_gives_the_same(f, n, monkeypatch):
    import torch.nn.functional as functional

    calls, kernel = [], functional.scaled_dot_product_attention
    monkeypatch.setattr(functional, kernel.__name__, lambda *a, **k: calls.append(1) or kernel(*a, **k))
    rng = np.random.default_rng(0)
    q, k, v, bias = (rng.normal(size=shape).astype("f4") for shape in [(1, 4, n, 8)] * 3 + [(n, n)])
    ours, plain = tensorfuse.jit(f, backend="torch"), tensorfuse.jit(f, backend="numpy")
    np.testing.assert_allclose(ours(q, k, v, bias), plain(q, k, v, bias), 1e-4, 1e-5)
    bias[0], q[0, 1, 2, 3] = -np.inf, np.nan
    np.testing.assert_allclose(ours(q, k, v, bias), plain(q, k, v, bias), 1e-4, 1e-5)
    assert len(calls) == (n > 5)
