import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tensorfuse
from tensorfuse import jit, nn
from tests.interop.functions import A, V, recurrent, ruled

pytestmark = pytest.mark.engine("torch")


def agree(f, *args, **options):
    """Compiled and not, in values and gradients."""
    found = []
    for g in (torch.compile(f, backend="aot_eager", **options), f):
        point = [torch.tensor(x, requires_grad=True) if isinstance(x, np.ndarray) else x for x in args]
        y = g(*point)
        found.append([y, *torch.autograd.grad(y.abs().sum(), list(filter(torch.is_tensor, point)))])
    for got, expected in zip(*found, strict=True):
        assert_allclose(got.numpy(force=True), expected.numpy(force=True), 1e-12)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="every call breaks the graph")
def test_a_pure_function_is_one_node():
    scale = [2.0]
    f = jit(lambda p, k, *, how: {"y": recurrent(*p) * k * scale[0], "top": p[1].argmax(), "v": p[1], "none": None})

    def model(a, v, k):
        found = f([a.sin(), v], k, how="any")
        return found["y"].T * found["top"] + found["v"]

    for scale[0], k, n in [(2.0, 1.5, 3), (3.0, 1.5, 3), (3.0, 2.5, 2)]:
        agree(model, A[:n, :n], V[:n], k, fullgraph=True)
    agree(jit(ruled), V, fullgraph=True)
    agree(jit(lambda z: np.exp(z) * z.conj()), V + 1j, fullgraph=True)


def test_any_other_breaks_the_graph():
    class Cell(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.tensor(V))

        @jit
        def forward(self, x):
            return self.w * x

    cell, calls = Cell(), []
    counted, captures = jit(lambda x: calls.append(1) or x * x), jit(lambda x: x * cell.w)
    slope = tensorfuse.grad(lambda x: np.sin(x).sum())
    agree(lambda x: nn.softmax(slope(captures(counted(cell(x.cos()))))) * x, V)
    assert len(calls) == 2
    torch.compile(cell, backend="aot_eager")(torch.ones(3)).sum().backward()
    torch.compile(lambda x: captures(x).sum().backward(), backend="aot_eager")(torch.ones(3))
    assert cell.w.grad.tolist() == [2, 2, 2]
