"""The jax and torch backends: memory, devices, native objects and the engines' own settings."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.backend import registry
from tensorfuse.loops import until

on_jax, on_torch = pytest.mark.engine("jax"), pytest.mark.engine("torch")
on_both = pytest.mark.parametrize("engine", [pytest.param("jax", marks=on_jax), pytest.param("torch", marks=on_torch)])


def aligned(n):
    """JAX reads an array that starts on a multiple of 64 bytes in place."""
    raw = np.ones(n + 16, "float32")
    return raw[-raw.ctypes.data % 64 // 4 :][:n]


@on_both
@pytest.mark.parametrize("n", [3, 50000])
def test_results_are_writable_and_alias_nothing(engine, n):
    x, w, given = T.fvector(), tensorfuse.shared(aligned(n)), aligned(n)
    outputs = [x, x, w, x + w, x + w, T.constant(aligned(n)), T.ones(x.shape), T.arange(x.shape[0]) * 0 + 1]
    f = tensorfuse.function([x], outputs, updates={w: x * w}, backend=engine)
    for _ in range(2):
        for result, expected in zip(f(given), [1, 1, 1, 2, 2, 1, 1, 1], strict=True):
            assert type(result) is np.ndarray
            assert_array_equal(result, expected)
            result[:] = 9
    assert_array_equal([given, w.get_value()], 1)


@on_both
def test_updates_never_reach_arrays_that_the_user_holds(engine):
    first, x = aligned(64), T.fvector()
    w, last = tensorfuse.shared(first, borrow=True), tensorfuse.shared(aligned(64))
    f = tensorfuse.function([x], updates={w: w + x, last: x}, backend=engine)
    f(given := aligned(64))
    held = [w.get_value(), w.get_value(return_internal_type=True)]
    f(given)
    given[:] = 5
    assert [value[0] for value in (first, *held, w.get_value(), last.get_value())] == [1, 2, 2, 3, 1]


@on_both
def test_updates_are_in_place_and_a_failed_call_changes_nothing(engine):
    table, other, i = tensorfuse.shared(np.ones((100, 4))), tensorfuse.shared(np.ones((100, 4))), T.lvector()
    f = tensorfuse.function([i], updates={table: T.inc_subtensor(table[i * 2], 1), other: other * 2}, backend=engine)

    def addresses():
        # PyTorch could be interrupted between two writes, so it overwrites only the rows that it can put back.
        overwritten = (table, other) if engine == "jax" else (table,)
        states = [next(v for place, v in w.container.copies.items() if place) for w in overwritten]
        return [state.data_ptr() if engine == "torch" else state.unsafe_buffer_pointer() for state in states]

    f([1, 1])
    before = addresses()
    f([1, -1])
    assert addresses() == before
    with pytest.raises(IndexError):
        f([1, 50])
    assert_array_equal(table.get_value()[[0, 2, 98], 0], [1, 4, 2])
    assert_array_equal(other.get_value(), 4)


@on_both
def test_awkward_inputs_give_no_warning(engine):
    x, a = T.dmatrix(), np.arange(12.0).reshape(3, 4)
    f = tensorfuse.function([x], x * 2, backend=engine)
    record = np.zeros((3, 4), [("flag", "i1"), ("value", "f8")])
    record["value"] = a
    awkward = [a[::-1, ::-1], a[:1][::-1], np.broadcast_to(a[0], (3, 4)), np.asfortranarray(a), a.astype(">f8"), a[:0]]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for value in [*awkward, record["value"]]:
            assert_array_equal(f(value), value * 2)


@on_both
def test_a_missing_device_is_a_clear_error(engine):
    with pytest.raises(ValueError, match=f"'cuda:99' is not available to the {engine} backend"):
        tensorfuse.Session(engine, device="cuda:99")


@on_both
def test_native_arrays_go_in_and_out(engine):
    x, w = T.dvector(), tensorfuse.shared(np.ones(2))
    with tensorfuse.Session(engine) as session:
        f = tensorfuse.function([x], T.exp(x) * w + x / 3, updates={w: w * 2}, native_outputs=True)
        first = f(np.zeros(2))
        w.set_value(first)
        assert None not in w.container.copies
        second = f(first)
    assert session.engine.is_native(first) and session.engine.is_native(second)
    assert_array_equal(first, 1)
    assert_allclose(second, np.e + 1 / 3, 1e-15)


@on_both
def test_programs_with_dynamic_shapes_stay_on_the_engine(engine):
    x, limit = T.dvector(), T.dscalar()
    doubled, _ = tensorfuse.scan(lambda s: (s * 2, until(s * 2 > limit)), outputs_info=x[1], n_steps=10**9)
    f = tensorfuse.function([x, limit], [x[x > 0], T.arange(x.shape[0] + 1), doubled], backend=engine)
    assert [y.tolist() for y in f([-1, 1], 5)] == [[1], [0, 1, 2], [2, 4, 8]]
    assert [y.tolist() for y in f([3, 2, 0], 3)] == [[3, 2], [0, 1, 2, 3], [4]]
    assert "host nodes: none" in f.explain()


@on_jax
def test_a_new_minibatch_offset_compiles_nothing():
    data, i = tensorfuse.shared(np.arange(7.0)), T.lscalar()
    f = tensorfuse.function([i], data[2 * i : 2 * (i + 1)].sum(), backend="jax")
    assert [f(k) for k in range(3)] == [1, 5, 9]
    assert "compiled for 1 set" in f.explain()
    assert f(3) == 6
    assert "compiled for 2 set" in f.explain()


@on_jax
def test_jax_keeps_float64_under_the_users_own_settings():
    import jax

    x, table = T.dscalar(), np.arange(5000) / 3
    f = tensorfuse.function([x], (x + table)[-1], backend="jax")
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert f(1e-12) == 1e-12 + table[-1]
    assert jax.jit(lambda y: y + f(2.0))(0.0) == np.float32(2 + table[-1])
    assert not jax.config.jax_enable_x64 and jax.numpy.ones(1).dtype == "float32"


@on_jax
def test_the_contract_on_jax_objects():
    import jax

    contract, reference = registry.load("jax"), jax.new_ref(jax.numpy.zeros(2))
    assert contract.is_variable(reference) and contract.is_variable(T.vector())
    assert not contract.is_variable(jax.numpy.zeros(2))
    contract.set_value(reference, [1, 2])
    assert (contract.get_value(reference).tolist(), contract.shape(reference)) == ([1, 2], (2,))
    for bad, error in ((np.ones(2) / 3, TypeError), (np.float32(1), TypeError), ([1, 2, 3], ValueError)):
        with pytest.raises(error):
            contract.set_value(reference, bad)
    with pytest.raises(TypeError, match="immutable"):
        contract.set_value(jax.numpy.zeros(2), [1, 2])
    traced = jax.make_jaxpr(lambda a, b, c, unused: [a + b, b + c])(1.0, 2.0, 3.0, 4.0)
    a, b, c, _ = traced.jaxpr.invars
    assert contract.get_inputs(traced) == [b, c, a]
    assert contract.is_variable(a) and contract.shape(a) == ()
    with pytest.raises(TypeError, match="make_jaxpr"):
        contract.get_inputs([jax.numpy.zeros(2)])


@on_torch
def test_the_contract_on_torch_objects():
    import torch

    contract = registry.load("torch")
    a, b, c = (torch.nn.Parameter(torch.zeros(2)) for _ in range(3))
    assert contract.is_variable(a) and contract.is_variable(a + b) and not contract.is_variable(torch.zeros(2))
    assert list(map(id, contract.get_inputs([a + b, b + c]))) == list(map(id, [b, c, a]))
    contract.set_value(a, [1, 2, 3])
    contract.get_value(a)[:] = 0
    assert (contract.get_value(a).tolist(), contract.shape(a)) == ([1, 2, 3], (3,))
    for target, bad in ((a, np.ones(3) / 3), (a, torch.tensor(1.0)), (a * 2, [1, 2, 3])):
        with pytest.raises(TypeError):
            contract.set_value(target, bad)
    with pytest.raises(TypeError, match="requires_grad"):
        contract.get_inputs(torch.zeros(2))


@on_torch
def test_torch_records_no_tape_and_its_results_can_join_one():
    import torch

    x = T.fvector()
    f = tensorfuse.function([x], T.tanh(T.exp(x) + x).cumsum() * x, backend="torch", native_outputs=True)
    leaf = torch.ones(2, requires_grad=True)
    result = f(leaf)
    assert result.grad_fn is None
    (result * leaf).sum().backward()
    assert_array_equal(leaf.grad, result)
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


@on_torch
def test_torch_ignores_the_callers_autocast():
    import torch

    x = T.fmatrix()
    with torch.autocast("cpu"):
        assert tensorfuse.function([x], x @ x, backend="torch")([[1001]]) == 1001**2


@on_torch
def test_torch_fuses_a_training_step_and_keeps_its_numbers():
    from torch.utils._python_dispatch import TorchDispatchMode

    def train(backend):
        rng = np.random.default_rng(0)
        x, y, rate = T.dmatrix(), T.lvector(), T.dscalar()
        params = w, b, u, v = [tensorfuse.shared(rng.normal(size=s)) for s in ((4, 5), (5,), (5, 5), (5, 3))]
        h = T.nnet.sigmoid(T.maximum(T.tanh(x @ w + b), 0) @ u)
        loss = T.nnet.categorical_crossentropy(T.nnet.softmax(h @ v), y).mean()
        updates = [(p, p - rate * g) for p, g in zip(params, T.grad(loss, params), strict=True)]
        f = tensorfuse.function([x, y, rate], loss, updates=updates, backend=backend)
        return [f(rng.normal(size=(n, 4)), rng.integers(3, size=n), 0.5) for n in (6, 6, 2)] + [w.get_value()]

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            called.add(function.__name__.split(".")[0])
            return function(*args, **(kwargs or {}))

    called = set()
    with Recorder():
        results = train("torch")
    for got, want in zip(results, train("numpy"), strict=True):
        assert_allclose(got, want, 1e-12)
    assert called >= {"addmm", "tanh_backward", "sigmoid_backward", "threshold_backward"}


@on_torch
def test_torch_compile_is_an_option(monkeypatch):
    import torch

    graphs = []
    monkeypatch.setenv("TENSORFUSE_TORCH_COMPILE", "1")
    x, w = T.fvector(), tensorfuse.shared(np.ones(3, "float32"))
    # Inductor would take half a minute, so the captured graph is run as it is.
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph.forward):
        with tensorfuse.Session("torch"):
            f = tensorfuse.function([x], (x * w).mean(), updates={w: w + x})
        assert [f([1, 2, 3]) for _ in range(2)] == [2, np.float32(20 / 3)]
    assert len(graphs) == 1 and "torch.compile" in f.explain()
    monkeypatch.setenv("TENSORFUSE_TORCH_COMPILE", "maybe")
    with pytest.raises(ValueError, match="TENSORFUSE_TORCH_COMPILE"):
        tensorfuse.Session("torch")
