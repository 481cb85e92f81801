import dataclasses

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate

import tensorfuse
from tensorfuse import TracingError, jit
from tensorfuse.interop.flat import Flat
from tests.interop.functions import FUNCTIONS, A, V, layer, recurrent, rooted, ruled, steep

pytestmark = pytest.mark.engine("torch")


def leaf(x):
    return torch.tensor(x, requires_grad=True)


def close(got, expected):
    assert_allclose(got.numpy(force=True), expected.numpy(force=True) if torch.is_tensor(expected) else expected, 1e-9)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_first_and_second_derivatives(function):
    f, point = jit(function), (leaf(A), leaf(V))
    assert torch.autograd.gradcheck(f, point, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(f, point, fast_mode=True)


def test_the_backend_is_the_sessions(other_backend):
    f = jit(recurrent)
    with tensorfuse.Session(other_backend):
        y = f(a := leaf(A), torch.tensor(V))
        assert other_backend in f.explain()
    y.sum().backward()
    close(y, recurrent(A, V))
    close(a.grad, tensorfuse.grad(lambda a: recurrent(a, V).sum())(A))


def test_torch_func():
    def ours(v):
        return jit(layer)(A, v).sum()

    def theirs(v):
        return torch.tanh(torch.tensor(A) @ v + torch.tensor(np.arctanh(layer(0 * A, V)))).sum()

    func = torch.func
    for first, second in [(func.jacfwd, func.jacrev), (func.jacrev, func.jacfwd), (func.jacfwd, func.jacfwd)]:
        close(first(second(ours))(torch.tensor(V)), first(second(theirs))(torch.tensor(V)))
    close(*(func.vmap(func.grad(f), 1)(torch.tensor(A)) for f in (ours, theirs)))


def test_our_rules_hold():
    x = leaf(V)
    (slope,) = torch.autograd.grad(jit(ruled)(x), x, create_graph=True)
    (curve,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    close(slope, 2 * V)
    close(curve, V)
    with pytest.raises(NotImplementedError, match="2 derivatives"):
        curve.sum().backward()
    close(torch.autograd.grad(ruled(x), x)[0], 2 * V)  # with no jit


def test_a_rule_holds_in_a_loop_that_reaches_its_tensor_later():
    held = {"w": leaf(2.0)}

    def f(x):
        return tensorfuse.control.fori_loop(0, 2, lambda i, c: steep(c) * held["w"], x)

    jit(f)(np.array(3.0)).backward()
    close(held["w"].grad, 6 + 2 * 6 * 3)


def test_nested_arguments_and_results():
    @dataclasses.dataclass
    class Pair:
        a: object
        scale: float

    f = jit(lambda p, *, ids: {"top": p["pair"].a.argmax(), "rows": [p["pair"].a[ids] * p["pair"].scale], "none": None})
    a = leaf(A)
    for scale in (2.0, 3.0):
        found = f({"pair": Pair(a, scale)}, ids=torch.tensor([2, 2]))
        close(torch.autograd.grad(found["rows"][0].sum(), a)[0], np.outer([0, 0, 2 * scale], np.ones(3)))
    assert found["top"] == A.argmax() and found["top"].dtype == torch.int64 and found["none"] is None and f.traces == 1


def test_views_numbers_and_masks_keep_their_gradients():
    f = jit(lambda x: (x[1:], float(x[0]), x[x > 0], [y * 2 for y in x]))
    x = leaf(V)
    tail, first, positive, doubled = f(x)
    (tail.sum() + first + positive.sum() + sum(doubled)).backward()
    close(x.grad, 3 + (V > 0))


def test_a_modules_parameters_and_state():
    class Cell(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.tensor(V))

        @jit
        def forward(self, x):
            return (self.w * x).sum()

    class Recurrent:
        def __init__(self):
            self.w, self.h, self.calls = leaf(2.0), torch.tensor(1.0).double(), 0

        @jit
        def step(self):
            self.h = self.h * self.w
            self.calls += 1

    cell, rnn = Cell(), Recurrent()
    optimiser = torch.optim.SGD(cell.parameters(), 1.0)
    for _ in range(3):
        optimiser.zero_grad()
        cell(np.ones(3)).backward()
        optimiser.step()
        rnn.step()
    rnn.h.backward()
    close(cell.w, V - 3)
    assert Cell.forward.traces == 1 and rnn.w.grad == 12 and rnn.calls == 3


def test_a_gradient_sees_the_state_of_its_call():
    scale, shift, rng = np.ones(3), tensorfuse.shared(np.ones(3)), np.random.default_rng(0)

    @jit
    def f(x):
        y = x * scale * shift.get_value() * rng.random(3)
        scale[:] = tensorfuse.stop_gradient(y)
        shift.set_value(shift.get_value() + 1)
        return y

    x = leaf(V)
    (y := f(x)).sum().backward()
    close(x.grad, np.random.default_rng(0).random(3))
    close(y, scale)
    assert shift.get_value()[0] == 2 and rng.random() == np.random.default_rng(0).random(4)[3]


def test_nothing_is_copied_and_any_layout_will_do():
    seen = []
    f = jit(lambda x: x * 2)
    for x in (torch.tensor(A).T, torch.tensor(A)[::2], torch.tensor(V).expand(3, 3), torch.tensor(A + 1j).conj()):
        close(f(x), x * 2)
    x = torch.tensor(A)

    def spied(self, *values, call=Flat.__call__):
        seen.extend([values[0], (results := call(self, *values))[0]])
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Flat, "__call__", spied)
        y = f(x)
    assert [a.ctypes.data for a in seen] == [x.data_ptr(), y.data_ptr()]


def test_complex_gradients_are_torchs():
    assert torch.autograd.gradcheck(jit(lambda z, x: np.exp(z) * z.conj() * x), (leaf(V + 1j * A[0]), leaf(V)))


def test_what_would_lose_a_gradient_is_refused():
    buffer = np.zeros(3)

    def stores(x):
        buffer[:] = x

    def writes(x):
        x += 1

    for function, words in [
        (stores, "gradient would be lost"),
        (writes, "cannot be written"),
        (lambda x: integrate.quad(lambda t: t * x[0], 0, 1)[0], "differentiated"),
    ]:
        with pytest.raises(TracingError, match=words):
            jit(function)(leaf(V))
    assert not buffer.any()
    with torch.no_grad():
        jit(stores)(leaf(V))
    assert_allclose(buffer, V)
    with pytest.raises(NotImplementedError, match="draws random numbers"):
        torch.func.vmap(jit(lambda x: x * np.random.rand()))(torch.tensor(V))


def test_errors_are_the_functions_own():
    with pytest.raises(ValueError, match="below zero"):
        jit(rooted)(leaf(-abs(V)))
    with pytest.raises(IndexError):
        jit(lambda x, i: x[i])(leaf(V), torch.tensor([3]))
    y = jit(np.square)(x := leaf(V) * 1)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_one_trace_has_the_gradient_at_every_length():
    f = jit(lambda x: ((x[1:] * x[:-1]) ** 2).sum() / len(x))
    for n in (4, 6, 9):
        x = leaf(np.arange(n, dtype=float))
        close(*(torch.autograd.grad(function(x), x)[0] for function in (f, f.__wrapped__)))
    assert f.traces == 2
