import os
import subprocess
import sys

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import compat, config
from tensorfuse.backend import registry


def python(code, mode):
    environment = {**os.environ, "TENSORFUSE_MODE": mode}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_import_is_quiet_and_loads_no_engine():
    engines = "{'tensorflow', 'jax', 'torch', 'theano', 'pytensor', 'mxnet', 'scipy'}"
    code = f"import sys, tensorfuse as t; assert t.config.is_tf() and not {engines} & set(sys.modules)"
    result = python(code, "  TF ")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_modes():
    assert [config.backend_name(mode) for mode in ("NumPy", " PyTorch", "TensorFlow")] == [
        "numpy",
        "torch",
        "tensorflow",
    ]
    assert "numpy, tensorflow, theano" in python("import tensorfuse", "caffe").stderr
    assert "TENSORFUSE_CGT_PATH" in python("import tensorfuse; (tensorfuse.shared(1.0) * 2).eval()", "cgt").stderr
    with pytest.raises(AttributeError):
        config.no_such_option = 1
    assert config.is_cgt() is False and T.vector().dtype == "float64"
    config.floatX = "float32"
    assert T.vector().dtype == "float32"


def test_a_missing_engine_names_the_install_command(monkeypatch):
    monkeypatch.setitem(registry.ENGINES, "jax", ("not_an_installed_engine",))
    assert "jax" not in tensorfuse.available_backends()
    with pytest.raises(ImportError, match=r'pip install "\.\[jax\]"'):
        tensorfuse.Session("jax")


def test_a_missing_device_is_an_error(backend):
    with pytest.raises(ValueError, match="cuda:7"):
        tensorfuse.Session(backend, device="cuda:7")


def test_the_contract_on_our_variables(backend):
    x, w = compat.tensor("float64", 2, "x", fixed_shape=(None, 2)), tensorfuse.shared(np.ones(2), "w")
    for helpers in (compat, registry.load(backend)):
        assert helpers.is_variable(x) and not helpers.is_variable(np.ones(2)) and helpers.get_inputs([x * w]) == [x, w]
        assert helpers.shape(np.ones((2, 3))) == (2, 3) and helpers.is_variable(helpers.shape(x))
        helpers.set_value(w, [3, 4])
        with pytest.raises(TypeError, match="'w'"):
            helpers.set_value(w, np.ones((2, 2)))
        assert helpers.get_value(w).tolist() == [3, 4] and helpers.get_session().backend == backend
    assert compat.is_shared(w) and not compat.is_shared(x) and compat.is_tensor(x)
    f = tensorfuse.function([x], x.sum(), updates={w: w + 1})
    with pytest.raises(ValueError, match=r"'x'.*\(None, 2\)"):
        f(np.ones((2, 3)))
    f(np.ones((1, 2)))
    compat.reset_session()
    assert w.get_value().tolist() == [4, 5] and f(np.ones((1, 2))) == 2 and w.get_value().tolist() == [5, 6]


def test_one_variable_serves_functions_on_two_backends(backend):
    w = tensorfuse.shared(np.zeros(3))
    there = tensorfuse.function([], w.sum(), updates={w: w + 1})
    here = tensorfuse.function([], w.sum(), updates={w: w * 2}, backend="numpy")
    assert (there.backend, here.backend) == (backend, "numpy")
    assert [there(), here(), there(), here()] == [0, 3, 6, 9]


@pytest.mark.slow
def test_starting_an_engine_leaves_the_global_generators_alone(backend):
    code = (
        "import random, numpy, tensorfuse\n"
        "random.seed(1), numpy.random.seed(1)\n"
        "x = tensorfuse.tensor.vector()\n"
        "(x * 2).eval({x: [1]})\n"
        "print(random.random() == random.Random(1).random(), numpy.random.rand() == numpy.random.RandomState(1).rand())"
    )
    assert python(code, backend).stdout == "True True\n"


DEFAULT = """
import tensorfuse, tensorfuse.cli.info as info
print(tensorfuse.config.backend, tensorfuse.get_session().backend, (tensorfuse.shared(1.0) * 2).eval())
info.main(["numpy"])
tensorfuse.Session("llvm")
"""
DENIED = """
import llvmlite.binding
def denied():
    raise PermissionError(13, "cannot allocate executable memory")
llvmlite.binding.check_jit_execution = denied
"""


@pytest.mark.engine("llvm")
def test_the_default_mode_is_llvm():
    done = python(DEFAULT, "")
    assert done.stdout.startswith("llvm llvm 2.0\n") and "since" not in done.stdout and not done.returncode


@pytest.mark.engine("llvm")
@pytest.mark.parametrize(
    "before, reason",
    [("import sys; sys.modules['llvmlite.binding'] = None", "does not load"), (DENIED, "may not run generated code")],
    ids=["broken", "denied"],
)
def test_where_llvm_cannot_run_the_default_is_numpy_and_asking_for_it_fails(before, reason):
    done = python(before + DEFAULT, "")
    assert done.stdout.startswith("numpy numpy 2.0\n") and reason in done.stdout and done.returncode == 1
