"""The files in data/ were written by the real Theano, with data/write_pickles.py.txt."""

import functools
import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from tensorfuse.misc import pkl_utils

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import legacy

DATA = Path(__file__).parent / "data"
W = np.arange(-3, 3, dtype="float32").reshape(2, 3) / 4


@pytest.fixture(params=["py2", "py3"])
def old(request):
    return lambda name: DATA / f"{request.param}_{name}.pkl"


@pytest.mark.parametrize("name", ["layer", "layer_text"])
def test_shared_variables_and_inputs(old, name):
    layer = legacy.load(old(name))
    weights, row, rate, notes = layer.params
    assert [x.name for x in layer.params] == ["W", "row", "rate", "notes"] and layer.W is weights
    assert row.type == T.TensorType("int16", (True, False)) and row.get_value().tolist() == [[200, -1]]
    assert rate.get_value() == 0.1 and notes.get_value() == [1, "a"]
    output = layer.relu(layer.squash(layer.activation(T.dot(layer.x, weights))))
    step = tensorfuse.function([layer.x], output, updates={weights: weights + 1})
    np.testing.assert_allclose(step([[1, 0]])[0], 1 / (1 + np.exp(-np.tanh(W[0]))), 1e-6)
    again = pickle.loads(pickle.dumps(layer))
    np.testing.assert_array_equal(again.W.get_value(), W + 1)
    assert again.activation(0.0).eval() == 0


def test_graphs_are_rebuilt(old):
    with pytest.warns(UserWarning, match="hold SortOp, which"):
        saved = legacy.load(old("graph"))
    results = tensorfuse.function(saved["inputs"], saved["outputs"])(*saved["values"])
    for result, expected in zip(results, saved["expected"], strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(result, expected, 1e-5)
    slope = T.grad(saved["outputs"][2], saved["W"])
    assert slope.eval(dict(zip(saved["inputs"][:2], saved["values"], strict=False))).any()
    with pytest.raises(NotImplementedError, match="holds SortOp"):
        saved["unknown"].eval({saved["inputs"][0]: saved["values"][0]})


def test_random_streams_go_on_where_they_were(old):
    with pytest.warns(UserWarning, match="hold RandomFunction, which"):
        saved = legacy.load(old("streams"))
    for stream, expected in zip(saved["streams"], saved["next"], strict=True):
        np.testing.assert_allclose(stream.uniform((3,)).eval(), expected, 1e-6)


def test_variables_that_were_on_a_gpu(old):
    for variable in legacy.load(old("gpu")):
        assert type(variable) is type(tensorfuse.shared(W)) and variable.type == T.fmatrix and variable.name == "W"
        np.testing.assert_array_equal((variable * 2).eval(), W * 2)
    assert list(legacy.load_arrays(old("gpu"))) == ["W", "W_2"]


def test_a_compiled_function_is_named_and_the_arrays_can_be_had(old):
    with pytest.raises(pickle.UnpicklingError, match="function that Theano compiled.*load_arrays"):
        legacy.load(old("function"))
    arrays = legacy.load_arrays(old("function"))
    assert sorted(arrays) == ["W", "bias"]
    np.testing.assert_array_equal(arrays["W"], W)
    model = legacy.load(old("function"), strict=False)
    np.testing.assert_array_equal(model.W.get_value(), W)
    with pytest.raises(NotImplementedError, match="Compile it again"):
        model.predict(W)


def test_arrays_need_none_of_the_pickles_classes():
    arrays = legacy.load_arrays(Path(__file__).parent / "py2_project/model.pkl")
    assert {name: array.shape for name, array in arrays.items()} == {"W": (4, 3)}


def test_files_as_they_were_saved(old):
    text = old("layer_text").read_bytes()
    for data in (gzip.compress(text), text.replace(b"\n", b"\r\n")):
        np.testing.assert_array_equal(legacy.load(io.BytesIO(data)).W.get_value(), W)
    assert len(legacy.load_arrays(io.BytesIO(text + text))) == 6  # one dump after another
    params, file = legacy.load(old("zipped")), io.BytesIO()
    pkl_utils.dump(params, file)
    file.seek(0)
    assert [(x.name, x.get_value().size) for x in pkl_utils.load(file)] == [("W", 6), ("row", 2), ("rate", 1)]
    file.seek(0)
    assert sorted(np.load(file)) == ["W", "pkl", "rate", "row"]
    with pytest.raises(ValueError, match="Two shared variables are named 'W'"):
        strict = functools.partial(pkl_utils.PersistentSharedVariableID, allow_duplicates=False)
        pkl_utils.dump([params[0], legacy.load(old("zipped"))[0]], io.BytesIO(), persistent_id=strict)


def test_plain_pickle_reads_them_under_the_runner(run):
    code = """
        import pickle, sys
        for path in sys.argv[1:]:
            print(pickle.load(open(path, "rb"))[0].get_value()[0, 0])
            print(pickle._Unpickler(open(path, "rb"), encoding="latin1").load()[1].sum().eval())
    """
    done = run("load.py", DATA / "py2_gpu.pkl", DATA / "py3_gpu.pkl", files={"load.py": code})
    assert done.stdout.split() == ["-0.75"] * 4
