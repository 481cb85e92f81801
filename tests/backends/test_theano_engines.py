"""The theano and pytensor backends: choosing and starting an engine, its own objects, and what it gets wrong alone."""

import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.backend import registry
from tensorfuse.ifelse import ifelse
from tensorfuse.tensor import fft
from tensorfuse.tensor.signal.pool import pool_2d

pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.engine(name)) for name in ("theano", "pytensor")]
)


@pytest.fixture
def dialect(name):
    with tensorfuse.Session(name) as session:
        yield session.engine.dialect


@pytest.fixture
def tuned(dialect, monkeypatch):
    monkeypatch.setenv("TENSORFUSE_THEANO_MODE", "tuned")


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


def test_the_engine_is_the_real_theano_only_where_that_is_usable(name, dialect):
    usable = name == "theano" and find_spec("theano") is not None and np.__version__.startswith("1.")
    x = T.vector()
    assert ("Theano 1." if usable else "PyTensor") in tensorfuse.function([x], x + 1).explain()


def test_the_engine_starts_silently_and_leaves_settings_alone(name):
    result = python(
        "import os, sys, warnings, numpy, tensorfuse, tensorfuse.tensor as T\n"
        "before = dict(os.environ), numpy.geterr()\n"
        "x = T.dvector()\n"
        "total = tensorfuse.scan(lambda v, s: s + T.log(v) % 2, x, T.zeros(()))[0]\n"
        "assert numpy.isnan(tensorfuse.function([x], total)([1, 0, -1])[1:]).all()\n"
        "assert before[0].get('THEANO_FLAGS') == os.environ.get('THEANO_FLAGS') and before[1] == numpy.geterr()\n"
        "assert all(sys.modules.get(stub, os).__file__ for stub in ('pkg_resources', 'numpy.distutils'))\n",
        TENSORFUSE_MODE=name,
        TENSORFUSE_THEANO_MODE="quick",
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_it_does_not_take_tensorfuse_for_theano(name):
    result = python(
        "import sys, tensorfuse, tensorfuse.tensor as T\n"
        "sys.modules['theano'] = tensorfuse\n"
        "x = T.vector()\n"
        f"print(tensorfuse.function([x], x + 1, backend={name!r}).explain())\n"
    )
    assert ("PyTensor 3" in result.stdout) if find_spec("pytensor") else ('pip install ".[theano]"' in result.stderr)


def test_a_wrong_mode_or_device_is_refused(name, monkeypatch):
    with pytest.raises(ValueError, match="only on the CPU"):
        tensorfuse.Session(name, device="cuda")
    monkeypatch.setenv("TENSORFUSE_THEANO_MODE", "fast")
    x = T.vector()
    with pytest.raises(ValueError, match="one of tuned, quick"):
        tensorfuse.function([x], x + 1, backend=name)([1])


def test_the_helpers_take_the_engines_own_variables(name, dialect):
    helpers, engine = registry.load(name), dialect.package
    a, b, w = dialect.T.dvector("a"), dialect.T.dvector("b"), engine.shared(np.ones(2, "float32"), "w")
    assert all(map(helpers.is_variable, (a, w, a + w, T.vector()))) and not helpers.is_variable(np.ones(2))
    assert helpers.get_inputs([a + b, b + w]) == [b, w, a]
    helpers.set_value(w, np.arange(3, dtype="float32"))
    assert helpers.get_value(w).tolist() == [0, 1, 2]
    assert helpers.shape(a).ndim == 1 and helpers.shape(np.ones((2, 3))) == (2, 3)
    for wrong in (np.ones(3, "float64") / 3, np.ones((1, 3), "float32")):
        with pytest.raises(TypeError, match="Cannot set 'w'"):
            helpers.set_value(w, wrong)
    with pytest.raises(TypeError, match="holds no value"):
        helpers.get_value(a)
    with pytest.raises(TypeError, match="one graph"):
        helpers.get_inputs([a, T.vector()])


def test_the_users_own_settings_neither_matter_nor_change(name, dialect):
    config = importlib.import_module(dialect.name).config
    flags = {"warn_float64": "raise", **({"compute_test_value": "raise"} if dialect.name == "theano" else {})}
    with (dialect.package if dialect.name == "theano" else config).change_flags(**flags):
        x = T.dvector()
        assert tensorfuse.function([x], x * 2)([1, 2]).tolist() == [2, 4]
        assert config.warn_float64 == "raise"


def test_one_function_serves_every_length_empty_ones_included(name, dialect):
    xs, w = T.dmatrix(), tensorfuse.shared(np.eye(2) * 2)
    states, _ = tensorfuse.scan(lambda x, h: T.dot(h, w) + x, xs, T.ones(2, "float64"))
    f = tensorfuse.function([xs], [states, T.nnet.softmax(xs.T)])
    for n in (2, 0, 3):
        states, weights = f(np.ones((n, 2)))
        assert states.tolist() == [[2.0 ** (t + 2) - 1] * 2 for t in range(n)] and weights.shape == (2, n)
    assert "driven" not in f.explain() and "host nodes: none" in f.explain()


def test_one_element_is_cast_and_scattered_like_many(name, dialect):
    x, i = T.dvector(), T.ivector()
    cast, scattered = tensorfuse.function([x, i], [i.astype("float64"), T.inc_subtensor(x[i], x[i])])([1, 2, 3], [1])
    assert cast.tolist() == [1] and scattered.tolist() == [1, 4, 3]


def test_threads_share_a_function(name, dialect):
    x = T.dmatrix()
    f = tensorfuse.function([x], T.dot(x, x).sum())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: f(np.full((30, 30), k)), range(200))) == [27000 * k * k for k in range(200)]


@pytest.mark.slow
def test_tuned_code_gives_numpys_numbers_where_the_engine_alone_does_not(name, tuned):
    u, big, x = T.vector(dtype="uint32"), T.lvector(), T.dvector()
    outputs = [
        (u + np.uint32(3)) // np.uint32(2),
        big.max(),
        x.max(),
        T.stack([T.floor(x / 49) + x / x + T.nnet.sigmoid(x)]),
    ]
    outputs.append(fft.rfft(T.stack([x[2:]])))  # a graph with this cannot be cached, and so is called differently
    values = np.array([2**32 - 1], "uint32"), [2**62 + 1, 2**62 + 3], [0, np.nan, 49, 19.5]
    f, reference = (tensorfuse.function([u, big, x], outputs, backend=backend) for backend in (name, "numpy"))
    got, expected = f(*values), reference(*values)
    assert "quick" not in f.explain() and got[0].tolist() == [1] and got[1] == 2**62 + 3 and np.isnan(got[2])
    for value, wanted in zip(got[3:], expected[3:], strict=True):
        assert_allclose(value, wanted, rtol=1e-14)


@pytest.mark.slow
def test_tuned_code_updates_in_place_and_not_at_all_after_an_error(name, tuned):
    table, rows, go = tensorfuse.shared(np.ones((4, 2))), tensorfuse.shared(np.array([1, 1])), T.scalar(dtype="bool")
    read = table[rows]
    steps, _ = tensorfuse.scan(lambda row, total: total + row, read, T.zeros(2, "float64"))
    f = tensorfuse.function([go], ifelse(go, steps, read), updates={table: T.inc_subtensor(read, read)})
    assert f(True).tolist() == [[1, 1], [2, 2]]
    address = table.container.copies[None].ctypes.data
    assert f(False).tolist() == [[3, 3], [3, 3]] and table.get_value()[:, 0].tolist() == [1, 9, 1, 1]
    rows.set_value(np.array([1, 4]))
    with pytest.raises(IndexError):
        f(False)
    assert table.get_value()[:, 0].tolist() == [1, 9, 1, 1]
    assert table.container.copies[None].ctypes.data == address


@pytest.mark.slow
def test_tuned_convolution_and_pooling(name, tuned):
    x, w = T.dtensor4(), T.dtensor4()
    y = T.nnet.conv2d(x, w, filter_flip=False)
    outputs = [y, T.grad(None, w, known_grads={y: y})]
    if "Theano" in tensorfuse.function([x], -x).explain():  # its own kernels; on PyTensor these are composed
        pooled = pool_2d(x, (2, 2), ignore_border=True, mode="sum")
        outputs += [T.grad(None, x, known_grads={y: y}), pooled]
    values = np.arange(40.0).reshape(1, 2, 4, 5), np.arange(24.0).reshape(2, 2, 2, 3)
    f, reference = (tensorfuse.function([x, w], outputs, backend=backend) for backend in (name, "numpy"))
    for got, expected in zip(f(*values), reference(*values), strict=True):
        assert_array_equal(got, expected)
    assert "host nodes: none" in f.explain()


@pytest.mark.slow
def test_a_compiled_loop_with_taps_leaves_its_first_states_alone(name, monkeypatch):
    monkeypatch.setenv("TENSORFUSE_THEANO_MODE", "tuned")
    v, first = T.dvector(), np.array([1.0, 2, 3])
    h, _ = tensorfuse.scan(lambda a, b: T.tanh(1 - b), outputs_info=dict(initial=v, taps=[-1, -3]), n_steps=3)
    found = tensorfuse.function([v], h[-3:-1], backend=name)(first)
    assert first.tolist() == [1, 2, 3] and np.allclose(found, np.tanh([0, -1]))


@pytest.mark.slow
def test_tuned_gradients_of_a_convolution_whose_padding_follows_its_filters(name, tuned):
    x, w = T.dtensor4(), T.dtensor4()
    y = T.nnet.conv2d(x, w, border_mode="half", subsample=(2, 1))
    outputs = T.grad(None, [x, w], known_grads={y: T.ones_like(y)})
    is_theano = "Theano" in tensorfuse.function([x], -x).explain()
    with tensorfuse.change_flags(theano_mode="tuned" if is_theano else "quick"):  # Numba would take a minute
        f, reference = (tensorfuse.function([x, w], outputs, backend=backend) for backend in (name, "numpy"))
        for k in (2, 3):
            values = np.arange(40.0).reshape(1, 2, 4, 5), np.arange(12.0 * k).reshape(2, 2, k, 3)
            for got, expected in zip(f(*values), reference(*values), strict=True):
                assert_array_equal(got, expected)
    assert all((kernel in f.explain()) == is_theano for kernel in ("conv_input_grad", "conv_filter_grad"))
