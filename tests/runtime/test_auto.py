"""The choice is driven by made-up timings here: real ones belong to the benchmarks."""

import os
from pathlib import Path

import numpy as np
import pytest
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.runtime.auto import choice, trials

pytestmark = pytest.mark.engine("numpy", "jax")
X = np.ones((4, 3))


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """Makes a call take 2 ms on NumPy and 1 ms on JAX, and lists the engines as they are timed."""
    engines = []

    def fake(rehearsal, arguments):
        rehearsal.call(arguments)
        engines.append(rehearsal.backend.name)
        return 2e-3 if engines[-1] == "numpy" else 1e-3

    clock = iter(np.arange(0, 1e3, 0.01))
    monkeypatch.setattr(trials, "_time", fake)
    monkeypatch.setattr(trials, "_SECONDS", 0)
    monkeypatch.setattr(choice, "perf_counter", lambda: next(clock))
    monkeypatch.setenv("TENSORFUSE_AUTO_BACKENDS", "jax")
    monkeypatch.setenv("TENSORFUSE_CACHE_DIR", str(tmp_path))
    with tensorfuse.Session("auto"):
        yield engines


def model(**options):
    x, w = T.matrix("x"), tensorfuse.shared(np.ones(3), "w")
    loss = (T.tanh(x.dot(w) / 5) * MRG_RandomStreams(3).uniform((x.shape[0],), nstreams=4)).sum()
    train = tensorfuse.function([x], loss, updates={w: w - 0.01 * T.grad(loss, w)}, **options)
    return train, tensorfuse.function([x], x.dot(w), **options)


def test_a_long_run_moves_with_its_family_and_trials_change_nothing(timed):
    train, predict = model()
    reference, _ = model(backend="numpy")
    predict(X)
    losses = [train(X) for _ in range(3)]
    assert "auto chose numpy" in train.explain() and not timed
    losses += [train(X) for _ in range(300)]
    assert "auto chose jax" in train.explain() and "auto chose jax" in predict.explain()
    np.testing.assert_allclose(losses, [reference(X) for _ in losses], rtol=1e-9)


def test_the_choice_is_remembered_and_a_damaged_cache_is_harmless(timed, monkeypatch):
    assert model()[0].tune(X) == "jax"
    timed.clear()
    again, _ = model()
    again(X), again(X)
    assert "auto chose jax" in again.explain() and "remembered" in again.explain() and not timed
    for path in Path(os.environ["TENSORFUSE_CACHE_DIR"], "trials").iterdir():
        path.write_text('{"version": 1, "trials": {"numpy": {"seconds": "soon"')
    damaged, _ = model()
    damaged(X), damaged(X)
    assert "auto chose numpy" in damaged.explain()
    monkeypatch.setenv("TENSORFUSE_CACHE_DIR", str(path))  # a file, so nothing can be written below it
    assert damaged.tune(X) == "jax"


def test_an_engine_that_disagrees_is_out(timed, monkeypatch):
    from tensorfuse.backend.jax import Engine

    compile_region = Engine.compile

    def off_by_one(self, region):
        kernel = compile_region(self, region)
        return lambda *values: [result + 1 for result in kernel(*values)]

    monkeypatch.setattr(Engine, "compile", off_by_one)
    _, predict = model()
    assert predict.tune(X) == "numpy" and "jax: its results disagree" in predict.explain()


def test_compiling_for_ever_new_shapes_counts(timed, monkeypatch):
    costs = {"numpy": trials.Trial(2e-3), "jax": trials.Trial(1e-3, per_shape=0.3)}
    monkeypatch.setattr(choice, "run_trial", lambda task, storages, engine, *rest: costs[engine.name])
    _, predict = model()
    for n in range(1, 400):
        predict(np.ones((n, 3)))
    assert "auto chose numpy" in predict.explain() and "300 ms more for new shapes" in predict.explain()


def test_tune_needs_the_auto_mode():
    with pytest.raises(ValueError, match="TENSORFUSE_MODE=auto"):
        model(backend="numpy")[1].tune(X)


def test_native_outputs_are_those_of_the_engine_in_use(timed):
    _, predict = model(native_outputs=True)
    assert type(predict(X)) is np.ndarray and predict.tune(X) == "jax"
    assert type(predict(X)).__module__.startswith("jax") and np.asarray(predict(X)).tolist() == [3] * 4


@pytest.mark.skipif("llvm" not in tensorfuse.available_backends(), reason="llvmlite is not installed")
def test_it_starts_on_llvm_and_loads_nothing_for_elementwise_work(tmp_path):
    x = T.vector()
    with tensorfuse.Session("auto", cache_dir=tmp_path) as session:
        f = tensorfuse.function([x], T.exp(x).sum())
        assert f([0, 0]) == 2 and f.tune(np.ones(10**5)) == "llvm" and {*session.engine.engines} <= {"llvm", "numpy"}
