"""What a GPU needs, as far as it can be seen without one."""

import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.ops.switches import Switch


def on_fake_gpu(engine, code):
    start = f"""
        import numpy as np, tensorfuse, tensorfuse.tensor as T
        from tests.backends import fake_gpu
        fake_gpu.{engine}()
        tensorfuse.config.backend = "{engine}"
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.engine("torch")
def test_torch_waits_once_for_an_update_and_not_for_a_batch_of_indices():
    code = """
        def waits(f, *args):
            f(*args), fake_gpu.waits.clear(), f(*args)
            return sum(fake_gpu.waits.values())

        x, rate, weights = T.matrix(), tensorfuse.shared(0.1), [tensorfuse.shared(np.eye(3)) for _ in range(6)]
        h = x
        for w in weights:
            h = T.tanh(h @ w)
        updates = [(w, w - rate * T.grad(h.sum(), w)) for w in weights]
        print(waits(tensorfuse.function([x], h.sum(), updates=updates), np.ones((2, 3))))

        def decode(word, state):
            state = T.tanh(weights[0][word] + state @ weights[1])
            return T.argmax(state @ weights[2], axis=-1), state

        n = T.lscalar()
        for first, state in ((T.zeros(2, "int64"), T.zeros((2, 3))), (T.zeros((), "int64"), T.zeros(3))):
            (words, _), _ = tensorfuse.scan(decode, outputs_info=[first, state], n_steps=n)
            f = tensorfuse.function([n], words)
            print(waits(f, 20) - waits(f, 10))
    """
    assert on_fake_gpu("torch", code) == ["1", "0", "10"]  # a single index becomes a Python int


@pytest.mark.engine("torch")
def test_torch_takes_tf32_only_when_asked():
    code = """
        import torch
        class Watch(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, f, types, args=(), kwargs=None):
                seen.add(torch.backends.cudnn.conv.fp32_precision) if f.__name__ == "exp" else None
                return f(*args, **kwargs or {})
        x = T.fvector()
        for wanted in (False, True):
            with tensorfuse.Session(tf32=wanted), Watch():
                seen = set()
                T.exp(x).eval({x: [1]})
            print(*seen, torch.backends.cudnn.conv.fp32_precision)
    """
    assert on_fake_gpu("torch", code) == ["ieee", "tf32", "tf32", "tf32"]


@pytest.mark.engine("jax")
@pytest.mark.parametrize("tf32", [False, True])
def test_jax_takes_tf32_only_when_asked(tf32, monkeypatch):
    from tensorfuse.backend.jax import engine

    texts, usual, x = [], engine.compiled, T.fmatrix()
    monkeypatch.setattr(engine, "compiled", lambda *given: texts.append(given[0].as_text()) or usual(*given))
    with tensorfuse.Session("jax", tf32=tf32):
        (x @ x).eval({x: np.eye(2, dtype="float32")})
    assert ("HIGHEST" in texts[0]) != tf32


@pytest.mark.engine("jax")
def test_jax_keeps_its_executables_and_survives_damage_to_them(tmp_path, monkeypatch):
    from tensorfuse.backend.jax import compiling

    compiles, usual = [], compiling._compiled
    monkeypatch.setattr(compiling, "_compiled", lambda lowered: compiles.append(1) or usual(lowered))
    monkeypatch.setattr(compiling, "_WORTH_KEEPING", 0)

    def run(factor):
        with tensorfuse.Session("jax", cache_dir=tmp_path):
            w = tensorfuse.shared(np.ones(3))
            tensorfuse.function([], [], updates={w: w * factor})()
            return w.get_value()[0], len(compiles)

    assert [run(2), run(2), run(3)] == [(2, 1), (2, 1), (3, 2)]
    for path in (tmp_path / "jax").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert run(2) == (2, 3)


@pytest.mark.engine("jax")
def test_jax_keeps_apart_executables_that_differ_only_in_the_arguments_they_read(tmp_path, monkeypatch):
    from tensorfuse.backend.jax import compiling

    monkeypatch.setattr(compiling, "_WORTH_KEEPING", 0)
    x, y, z = T.dvectors("xyz")
    with tensorfuse.Session("jax", cache_dir=tmp_path):
        f = tensorfuse.function([x, y, z], 2 * T.switch(x.shape[0] > 2, y, z))
        assert [f(np.zeros(n), [1], np.full(1, 5.0))[0] for n in (2, 3, 1, 4)] == [10, 2, 10, 2]


@pytest.mark.engine("jax")
def test_a_first_call_inside_a_mesh():
    code = """
        import jax
        x, w = T.vector(), tensorfuse.shared(np.ones(2))
        with jax.set_mesh(jax.make_mesh((2,), ("cases",))):
            f = tensorfuse.function([x], x @ w, updates={w: w + 1})
            print(f([1, 2]), f([1, 2]), w.get_value()[0])
    """
    assert on_fake_gpu("jax", code) == ["3.0", "6.0", "3.0"]


@pytest.mark.engine("jax")
def test_ever_new_shapes_warn_once():
    x = T.vector()
    f = tensorfuse.function([x], x.sum(), backend="jax")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [f(np.ones(n)) for n in range(1, 15)] == list(range(1, 15))
    assert ["Pad the arrays" in str(warning.message) for warning in caught] == [True]


def test_auto_refuses_a_gpu_that_is_missing():
    with pytest.raises(ValueError, match="cuda:63"):
        tensorfuse.Session("auto", "cuda:63", auto_backends="numpy,llvm")


def test_a_switch_goes_back_after_calls_that_overlap_or_fail():
    state = ["theirs"]
    switch = Switch(lambda: state[-1], state.append)
    inner = switch.around(lambda: state[-1], "ours")
    assert switch.around(lambda: (inner(), state[-1]), "ours")() == ("ours", "ours") and state[-1] == "theirs"
    with pytest.raises(ZeroDivisionError):
        switch.around(lambda: 1 / 0, "ours")()
    assert state[-1] == "theirs"
