"""``nn``'s layers against PyTorch's, with their gradients."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional as F

from tensorfuse import nn

RNG = np.random.default_rng(0)
IDS, LABELS = torch.tensor([[0, 3], [3, 1]]), torch.tensor([2, -100, 0, -100])


def same(x, w):
    return F.conv2d(F.pad(x, (1, 1, 0, 1)), w, stride=2)


LAYERS = {
    "conv1d": (
        lambda x, w, b: nn.conv(x, w, b, 2, 1),
        lambda x, w, b: F.conv1d(x, w, b, 2, 1),
        (2, 3, 8),
        (4, 3, 3),
        4,
    ),
    "conv2d": (
        lambda x, w: nn.conv(x, w, None, (2, 1), [1, 2], (1, 2), 2),
        lambda x, w: F.conv2d(x, w, None, (2, 1), (1, 2), (1, 2), 2),
        (2, 4, 6, 5),
        (6, 2, 3, 2),
    ),
    "conv3d": (lambda x, w: nn.conv(x, w, padding="valid"), F.conv3d, (1, 2, 3, 4, 3), (2, 2, 2, 2, 2)),
    "same": (lambda x, w: nn.conv(x, w, stride=2, padding="same"), same, (1, 2, 6, 5), (2, 2, 3, 3)),
    "max": (lambda x: nn.max_pool(x, 2), lambda x: F.max_pool2d(x, 2), (2, 2, 5, 6)),
    "overlapping": (lambda x: nn.max_pool(x, 3, 2, 1), lambda x: F.max_pool2d(x, 3, 2, 1), (1, 2, 7, 6)),
    "long": (lambda x: nn.max_pool(x, (13, 2), 1), lambda x: F.max_pool2d(x, (13, 2), 1), (1, 2, 15, 3)),
    "average": (lambda x: nn.avg_pool(x, 3, 2, 1), lambda x: F.avg_pool1d(x, 3, 2, 1), (2, 2, 8)),
    "embedding": (lambda w: nn.embedding(IDS, w, -1), lambda w: F.embedding(IDS, w, -1), (4, 3)),
    **{
        f"ignored {how}": (
            lambda x, how=how: nn.cross_entropy(x, LABELS, -100, how),
            lambda x, how=how: F.cross_entropy(x, LABELS, reduction=how),
            (4, 3),
        )
        for how in ("none", "mean", "sum")
    },
}


@pytest.mark.engine("torch")
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(name):
    ours, theirs, *shapes = LAYERS[name]
    point = [torch.tensor(RNG.integers(-2, 3, shape) * 0.5, requires_grad=True) for shape in shapes]  # with ties
    got, expected = ours(*point), theirs(*point)
    seed = torch.tensor(RNG.normal(size=expected.shape))
    for a, b in zip(*([y, *torch.autograd.grad(y, point, seed)] for y in (got, expected)), strict=True):
        assert_allclose(a.detach(), b.detach(), atol=1e-12, strict=True)
