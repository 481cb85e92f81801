"""Small runs of the examples: every backend gives NumPy's losses, with nothing left to the host."""

import gzip
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tensorfuse

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *argv):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](list(map(str, argv)))


@pytest.fixture
def idx_folder(tmp_path):
    """Ten kinds of noisy image, each with a bright band in its own rows. Only the training files are gzipped."""
    rng = np.random.default_rng(0)
    labels = np.arange(40) % 10
    images = rng.integers(0, 100, (40, 28, 28)) + 150 * (np.arange(28) // 3 == labels[:, None])[:, :, None]
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        data = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.astype("uint8").tobytes()
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(data))
        (tmp_path / f"t10k-{name}-ubyte").write_bytes(data)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "arguments", "steps"),
    [
        ("digits", "--epochs 1", 28),
        ("fashion_mnist", "--epochs 2 --batch 10 --maps 2 --hidden 16 --dtype float64", 8),
        ("char_lstm", "--steps 8 --batch 4 --length 6 --units 8 --sample 5 --dtype float64", 8),
    ],
)
def test_losses_agree_with_numpy(backend, name, arguments, steps, idx_folder, monkeypatch):
    argv = arguments.split() + (["--data", idx_folder] if name == "fashion_mnist" else [])
    with tensorfuse.Session("numpy"):
        expected = run(name, *argv)
    functions, function = [], tensorfuse.function
    monkeypatch.setattr(tensorfuse, "function", lambda *a, **k: functions.append(function(*a, **k)) or functions[-1])
    losses = run(name, *argv)
    assert len(losses) == steps and np.isfinite(losses).all()
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-9)
    assert len(functions) >= 2
    for f in functions:
        assert "host nodes: none" in f.explain()


def accuracy(capsys):
    return float(re.search(r"accuracy ([\d.]+)%", capsys.readouterr().out)[1])


def test_digits_reaches_95_percent(capsys):
    with tensorfuse.Session("numpy"):
        run("digits")
    assert accuracy(capsys) > 95


def test_fashion_mnist_learns_in_float32(idx_folder, capsys):
    with tensorfuse.Session("numpy"):
        run("fashion_mnist", "--data", idx_folder, "--epochs", 15, "--batch", 10, "--maps", 4, "--hidden", 32)
    assert accuracy(capsys) > 90


def test_char_lstm_learns_a_named_text(tmp_path, capsys):
    (tmp_path / "text").write_text("añb añc " * 100, encoding="utf-8")
    with tensorfuse.Session("numpy"):
        run("char_lstm", tmp_path / "text", "--steps", 150, "--length", 20, "--batch", 8, "--units", 16, "--rate", 0.03)
    assert "añb añc añb añc" in capsys.readouterr().out


def test_missing_or_damaged_data_is_explained(idx_folder):
    with pytest.raises(SystemExit, match="apt install dataset-fashion-mnist"):
        run("fashion_mnist", "--data", idx_folder / "nowhere")
    (idx_folder / "t10k-images-idx3-ubyte").write_bytes(b"<html>not found</html>")
    with pytest.raises(SystemExit, match="Cannot read .*t10k-images"):
        run("fashion_mnist", "--data", idx_folder)
    with pytest.raises(SystemExit, match="Cannot read the text"):
        run("char_lstm", idx_folder / "nowhere")
    with pytest.raises(SystemExit, match="has 22 characters"):
        run("char_lstm", idx_folder / "t10k-images-idx3-ubyte")


def test_gpt2_on_a_small_random_model(backend):
    gpt2, rng = runpy.run_path(str(EXAMPLES / "gpt2.py")), np.random.default_rng(0)

    def random(*shape):
        return (rng.normal(size=shape) / 3).astype("float32")

    sizes = {"ln_1": [8], "ln_2": [8], "attn.c_attn": [8, 24], "attn.c_proj": [8, 8], "mlp.c_fc": [8, 6]}
    block = {name: (random(*shape), random(shape[-1])) for name, shape in {**sizes, "mlp.c_proj": [6, 8]}.items()}
    params = {"words": random(11, 8), "places": random(9, 8), "blocks": [block], "ln_f": (random(8), random(8))}
    tokens, traces = gpt2["generate"](params, 2, [3, 1], 4)
    logits = gpt2["plain_forward"](params, 2, np.array(tokens))
    assert traces == 1 and tokens[2:] == logits[1:-1].argmax(1).tolist()
    _, losses = gpt2["fine_tune"](params, 2, np.array(tokens), 3, 0.01)
    first = np.log(np.exp(logits[:-1]).sum(1)) - logits[np.arange(5), tokens[1:]]
    assert losses[0] == pytest.approx(first.mean(), 1e-5) and losses[2] < losses[1] < losses[0]


@pytest.mark.slow
@pytest.mark.extras
@pytest.mark.engine("jax")
def test_gpt2_on_its_real_weights(capsys):
    with tensorfuse.Session("jax"):
        error, _, traces, _ = run("gpt2", "The meaning of life is", "--tokens", 3)
    assert error < 1e-4 and traces == 1 and "life is to be understood" in capsys.readouterr().out


@pytest.mark.engine("llvm")
def test_a_simulation_is_fitted_by_its_gradient():
    with tensorfuse.Session("llvm"):
        np.testing.assert_allclose(run("fit_simulation"), 1, 0.1)


@pytest.mark.slow
@pytest.mark.extras
@pytest.mark.engine("torch")
def test_sentences_on_real_weights():
    with tensorfuse.Session("torch"):
        similarity, traces = run("sentences")
    assert (similarity - np.eye(6)).argmax(1).tolist() == [1, 0, 3, 2, 5, 4] and traces == 2
