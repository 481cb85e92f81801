"""An export keeps the lengths that it was traced with, and the rules that the program gives for its gradients."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import control, custom_vjp, jit, stop_gradient
from tensorfuse import numpy as tnp
from tensorfuse.compile.ops import as_op
from tensorfuse.gradient import disconnected_grad, grad_clip, grad_scale, undefined_grad, zero_grad
from tensorfuse.ifelse import ifelse

X = np.arange(1, 9, dtype="float32").reshape(4, 2) / 3


class Exported:
    """A scalar function of one array, under the engine's own calls and autodiff."""

    def __init__(self, engine, f, *example):
        self.engine, self.export = engine, f.export(engine, *example)
        self.library = __import__(engine)

    def __call__(self, x):
        return self.export[0](self.export[1], x) if self.engine == "jax" else self.export(x)

    def gradient(self, x, order=1):
        """A higher order is that of the sum of the order before."""
        if self.engine == "jax":
            f = self
            for _ in range(order - 1):
                f = lambda x, f=f: self.library.grad(f)(x).sum()  # noqa: E731
            return self.library.jit(self.library.grad(f))(x)
        if self.engine == "torch":
            y = self(x := self.library.tensor(x, requires_grad=True))
            for _ in range(order):
                (y,) = self.library.autograd.grad(y.sum(), x, create_graph=True)
            return y.detach().numpy()
        return self._taped(self.library.constant(x), order).numpy()

    def _taped(self, x, order):
        with self.library.GradientTape() as tape:
            tape.watch(x)
            y = self(x) if order == 1 else self._taped(x, order - 1)
        return self.library.convert_to_tensor(tape.gradient(y, x))


@pytest.fixture(params=[pytest.param(x, marks=pytest.mark.engine(x)) for x in ("jax", "torch", "tensorflow")])
def engine(request):
    return request.param


@pytest.mark.parametrize("shape", [(6, 2), (4, 1), (8,)])
def test_other_shapes_are_refused(engine, shape):
    f = jit(lambda rows: rows.mean())
    f(X)
    for exported in Exported(engine, f), Exported(engine, f, X):
        assert_allclose(exported(X), X.mean(), 1e-6)
        with pytest.raises(ValueError) as caught:
            exported(np.ones(shape, "float32"))
        assert all(part in str(caught.value) for part in ("'rows'", "(4, 2)", str(shape)))


@pytest.mark.engine("jax")
def test_parameters_of_other_shapes_are_refused():
    w = tensorfuse.shared(X, "w")
    fn, params = jit(lambda x: x + w.get_value().mean()).export("jax", X)
    assert_allclose(fn(params, X), X + X.mean(), 1e-6)
    with pytest.raises(ValueError, match=r"'w'.*\(4, 2\).*\(3, 2\)"):
        fn({"w": X[:3]}, X)


@pytest.mark.extras
def test_an_onnx_model_declares_its_lengths():
    import onnxruntime

    session = onnxruntime.InferenceSession(jit(lambda x: x.mean(0)).export("onnx", X).SerializeToString())
    assert session.get_inputs()[0].shape == [4, 2]
    assert_allclose(session.run(None, {"x": X})[0], X.mean(0), 1e-6)


@custom_vjp
def rounded(x):
    return tnp.round(x)


rounded.defvjp(lambda x: (tnp.round(x), None), lambda _, g: (g,))


@custom_vjp
def pair(a, b):
    return a * b, tnp.sqrt(a - a)


pair.defvjp(
    lambda a, b: ((a * b, tnp.sqrt(a - a)), (a, b)), lambda r, g: (3 * g[0] * r[1] + g[1], (g[0] * r[0]).sum(0))
)

TRACED = {
    "stop_gradient": lambda x: (x * stop_gradient(x)).sum(),
    "straight through": lambda x: (rounded(x) ** 2).sum(),
    "two results, and a body whose own slope is NaN": lambda x: (sum(pair(x, x[0])) ** 2).sum(),
    "one result unused": lambda x: pair(x, x[1])[0][::2].sum(),
    "in a loop": lambda x: control.fori_loop(
        0, 4, lambda i, c: pair(rounded(c + x[i]), x[i])[0] * stop_gradient(c), x
    ).sum(),
    "in a branch": lambda x: control.cond(x[0, 0] > 0, lambda: rounded(x) * x, lambda: x).sum(),
    "under vmap": lambda x: (tensorfuse.vmap(rounded)(x) * x).sum(),
    "of a gradient": lambda x: tensorfuse.grad(lambda v: (rounded(v) ** 3).sum())(x).sum(),
    "checkpoint": lambda x: tensorfuse.value_and_grad(tensorfuse.checkpoint(lambda v: tnp.sin(v).sum()))(x)[0],
}


@pytest.mark.parametrize("name", TRACED)
def test_traced_rules_hold(engine, name):
    f = jit(TRACED[name], backend="numpy")
    value = f(X)
    exported = Exported(engine, f)
    assert_allclose(exported(X), value, 1e-5)
    assert_allclose(exported.gradient(X), tensorfuse.grad(TRACED[name])(X), 1e-5)


def test_a_second_derivative_goes_through_a_rule(engine):
    def f(x):
        return (pair(x, x[0])[0] ** 2).sum()

    expected = tensorfuse.grad(lambda x: tensorfuse.grad(f)(x).sum())(X)
    assert_allclose(Exported(engine, jit(f), X).gradient(X, 2), expected, 1e-5)


def overridden(x, rule):
    v = x.type()
    return tensorfuse.OpFromGraph([v], [T.exp(v)], lop_overrides=lambda i, o, g: [rule(o[0], g[0])])(x)


def scanned(x, **options):
    return tensorfuse.scan(lambda r, h: T.tanh(grad_clip(h, -0.1, 0.1) + grad_scale(r, 3)), x, x[0], **options)[0]


def scan_in_rule(x):
    def decayed(rows):
        return tensorfuse.scan(lambda row, h: h * 0.5 + row, rows, rows[0] * 0)[0]

    v = x.type()
    op = tensorfuse.OpFromGraph([v], [v * 2, T.argmax(v)], grad_overrides=lambda i, g: [decayed(g[0]) * decayed(i[0])])
    return op(x)[0] * decayed(x)


def turned(x):
    z = T.complex(x, x * x)
    v = z.type()
    return T.imag(tensorfuse.OpFromGraph([v], [v], grad_overrides=lambda i, g: [g[0] * i[0]])(z) ** 2)


SYMBOLIC = {
    "zero": lambda x: x * zero_grad(x) + disconnected_grad(x) ** 2,
    "clip": lambda x: grad_clip(x, -1, 2) ** 2,
    "bounds that are variables": lambda x: grad_clip(x, 0, x.mean()) ** 2,
    "scale": lambda x: grad_scale(x, -2) ** 2,
    "scale by a length": lambda x: grad_scale(x, x.shape[0]) ** 2,
    "override": lambda x: overridden(x, lambda y, g: 5 * y * g + g.mean()),
    "scan": scanned,
    "work that leaves its scan": lambda x: tensorfuse.scan(lambda row: T.exp(grad_clip(row, -1, 1) * 2), x)[0],
    "a rule whose scan may merge with another": scan_in_rule,
    "ifelse": lambda x: ifelse(x.sum() > 0, grad_scale(x, 2), x),
    "stabilised": lambda x: T.log(T.exp(100 * x - zero_grad((100 * x).max())).sum()) / 100,
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_theanos_rules_hold(engine, name):
    x = T.fmatrix("x")
    cost = SYMBOLIC[name](x).sum()
    exported = Exported(engine, tensorfuse.function([x], cost, backend="numpy"))
    for value in X, X[:3]:
        assert_allclose(exported(value), cost.eval({x: value}), 1e-5)
        assert_allclose(exported.gradient(value), T.grad(cost, x).eval({x: value}), 1e-4, 1e-6)


def test_a_rule_on_complex_numbers_holds(engine):
    x = T.fmatrix("x")
    cost = turned(x).sum()
    exported = Exported(engine, tensorfuse.function([x], cost, backend="numpy"))
    assert_allclose(exported.gradient(X), T.grad(cost, x).eval({x: X}), 1e-4)


on_host = as_op([T.fmatrix], [T.fmatrix])(np.copy)
REFUSED = {
    "undefined_grad": undefined_grad,
    "truncate_gradient": lambda x: scanned(x, truncate_gradient=2),
    "could not be exported": lambda x: overridden(x, lambda y, g: on_host(g)),
    "not among its op's inputs": lambda x: overridden(x, lambda y, g: g * tensorfuse.shared(X)),
}


@pytest.mark.parametrize("why", REFUSED)
def test_a_gradient_that_cannot_be_kept_is_an_error(engine, why):
    x = T.fmatrix("x")
    f = tensorfuse.function([x], REFUSED[why](x).sum(), backend="numpy")
    exported = Exported(engine, f)
    assert_allclose(exported(X), f(X), 1e-5)
    with pytest.raises((TypeError, LookupError), match=why):
        exported.gradient(X)


@pytest.mark.engine("torch")
def test_rules_survive_saving_and_torchs_transformations():
    import torch

    f = TRACED["one result unused"]
    torch.save(jit(f).export("torch", X), file := io.BytesIO())
    module = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    found = torch.func.vmap(torch.func.grad(module))(torch.tensor(np.stack([X, 2 * X])))
    assert_allclose(found, [tensorfuse.grad(f)(x) for x in (X, 2 * X)], 1e-5)


@pytest.mark.engine("tensorflow")
def test_rules_survive_in_a_saved_model(tmp_path):
    f = TRACED["one result unused"]
    exported = Exported("tensorflow", jit(f), X)
    exported.library.saved_model.save(exported.export, tmp_path)
    exported.export = exported.library.saved_model.load(tmp_path)
    assert_allclose(exported.gradient(X), tensorfuse.grad(f)(X), 1e-5)
