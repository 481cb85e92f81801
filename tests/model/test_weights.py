import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams

import tensorfuse
from tensorfuse import Weights, shared
from tensorfuse.model import checkpoints


def model():
    first, second = shared(np.ones(2, "float32"), "w"), shared(np.full((1, 2), 2.0), "w")
    unnamed, _ = shared(3), shared(4.0, "unused")
    steps, _ = tensorfuse.scan(lambda item: item * unnamed, first * second[0])
    return (steps + 0 * MRG_RandomStreams(1).uniform((2,), nstreams=2)).sum()


def test_weights_are_found_read_and_set(backend):
    y = model()
    f, weights = tensorfuse.function([], y), Weights(y)
    assert list(weights.variables) == ["w", "w_1", "variable"] and f() == 12
    assert weights.get_flat_size() == 5 and weights.get_flat().tolist() == [1, 1, 2, 2, 3]
    before = f.explain()
    weights.set_flat([1, 2, 3, 4, 5.0])
    weights.set_weights({"variable": 1})
    assert f() == 11 and weights.get_weights()["w"].dtype == "float32" and f.explain() == before


@pytest.mark.parametrize(
    "error, bad", [(KeyError, {"nothing": 1}), (ValueError, {"w_1": np.ones(2)}), (TypeError, {"variable": 0.5})]
)
def test_a_bad_value_sets_nothing(error, bad):
    weights = Weights(model())
    with pytest.raises(error, match=repr(*bad)):
        weights.set_weights({"w": [7, 7], **bad})
    with pytest.raises(ValueError, match="5 values"):
        weights.set_flat(np.zeros(6))
    assert weights.get_flat().tolist() == [1, 1, 2, 2, 3]


def test_every_dtype_round_trips(tmp_path):
    values = [
        np.array(1 + 2j),
        np.ones((2, 0), "float16"),
        np.array([True]),
        np.arange(6, dtype="uint8").reshape(2, 3).T,
    ]
    weights = Weights([shared(value) for value in values])
    weights.save(tmp_path / "file")
    weights.set_weights({key: np.zeros_like(value) for key, value in weights.get_weights().items()})
    weights.load(tmp_path / "file")
    assert all(map(np.array_equal, weights.get_weights().values(), values))


@pytest.mark.parametrize("version", range(1, checkpoints.VERSION + 1))
def test_each_released_version_loads(version):
    weights = Weights(model() if version == 1 else shared(np.zeros(5), "__metadata__"))
    weights.load(Path(__file__).parent / "data" / f"weights-v{version}.safetensors")
    assert weights.get_flat().tolist() == [5, 6, 7, 8, 9]


def test_npz_and_bad_files(tmp_path):
    weights, path = Weights(model()), tmp_path / "weights.npz"
    np.savez(path, w=[0, 0], w_1=[[1, 1]], variable=2)
    weights.load(path)
    zipped = path.read_bytes()
    weights.save(path)
    whole = path.read_bytes()
    later = whole.replace(b'"version":"1"', b'"version":"9"')
    cases = {whole[:-3]: "truncated", b"": "truncated", zipped[:100]: "truncated", later: "Upgrade"}
    for data, message in {**cases, whole[:-1] + b"\x55": "checksum"}.items():
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            weights.load(path)
    np.savez(path, w=[9, 9], w_1=[1, 1], variable=2)
    with pytest.raises(ValueError, match="does not match.*'w_1'"):
        weights.load(path)
    assert weights.get_flat().tolist() == [0, 0, 1, 1, 2]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    weights, path = Weights(model()), tmp_path / "file"
    weights.save(path)
    old = path.read_bytes()
    weights.set_flat(np.zeros(5))

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        weights.save(path)
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]


def test_awkward_values_and_names_come_back(tmp_path):
    values = {
        "z": np.array([complex(1, np.inf), complex(np.nan, -0.0)]),
        "__metadata__": np.ones(2),
        "__metadata___": 3.0,
    }
    weights = Weights([shared(value, name) for name, value in values.items()])
    weights.save(tmp_path / "file")
    before = weights.get_weights()
    weights.set_weights({name: np.zeros_like(value) for name, value in before.items()})
    weights.load(tmp_path / "file")
    assert {k: v.tobytes() for k, v in weights.get_weights().items()} == {k: v.tobytes() for k, v in before.items()}


def test_a_bfloat16_file_loads(tmp_path):
    header = b'{"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}}'
    (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header + b"\x80\x3f\x20\xc0")
    w = shared(np.zeros(2, "float32"), "w")
    Weights(w.sum()).load(tmp_path / "file")
    assert w.get_value().tolist() == [1, -2.5]


def test_a_file_with_other_names_is_loaded_in_part(tmp_path):
    path, (w, b) = tmp_path / "other.npz", (shared(np.zeros(2), "w"), shared(0.0, "b"))
    weights = Weights(w + b)
    np.savez(path, **{"net.w": [1.0, 2.0], "net.head": 3.0})
    for options, message in [
        ({}, "partial=True"),
        ({"partial": True}, "It lacks: .*w"),
        ({"rename": {"w": "net.w"}}, "its keys are the file's names"),
        ({"rename": lambda name: "w"}, "both 'net.w' and 'net.head'"),
        ({"rename": {"net.head": "w"}, "partial": True}, "does not match"),
    ]:
        with pytest.raises(ValueError, match=message):
            weights.load(path, **options)
    assert weights.get_flat().tolist() == [0, 0, 0]
    assert weights.load(path, rename=lambda name: name.removeprefix("net."), partial=True) == ["w"]
    assert weights.get_flat().tolist() == [1, 2, 0]
    assert weights.load(path, rename={"net.w": "w", "net.head": "b"}) == ["w", "b"] and b.get_value() == 3


@pytest.mark.parametrize("bits", ["PCG64", "MT19937", "Philox", "SFC64", None])
def test_a_tree_keeps_its_form_and_its_generators(bits, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Run:
        w: object
        rng: object
        notes: object

    def run(seed):
        rng = np.random.Generator(getattr(np.random, bits)(seed)) if bits else np.random.RandomState(seed)
        return Run(np.full(2, rng.normal()), rng, {"name": "a", "a/b": 1.5 * seed, "a": {"b": True}})

    tensorfuse.Weights(saved := run(1)).save(tmp_path / "run")
    weights = tensorfuse.Weights(fresh := run(0))
    assert weights.load(tmp_path / "run") == ["w", "rng", "notes/a/b", "notes/a/b_1"]
    loaded = weights.tree
    assert loaded.notes == saved.notes and (loaded.w == saved.w).all() and (fresh.w == run(0).w).all()
    assert loaded.rng.normal(size=3).tolist() == saved.rng.normal(size=3).tolist()
    with pytest.raises(TypeError, match="got a object at 'notes'"):
        tensorfuse.Weights(Run(1, 2, object()))
