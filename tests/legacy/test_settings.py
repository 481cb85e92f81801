import codecs
import copy
import json
import operator
import pickle
from pathlib import Path

import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import config
from tensorfuse.config._sources import read_settings

WANTED = {"floatX": "float32", "device": "gpu0", "lib.cnmem": "0.8"}
RC = "[global]\nfloatX = float32\ndevice = gpu0\n\n[lib]\ncnmem = 0.8\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    def settings(flags="", rc=""):
        (tmp_path / "rc").write_bytes(rc if isinstance(rc, bytes) else rc.encode())
        monkeypatch.setenv("THEANORC", str(tmp_path / "rc"))
        monkeypatch.setenv("THEANO_FLAGS", flags)
        return {name: setting.text for name, setting in read_settings().items()}

    return settings


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "flags",
    [
        "floatX=float32,device=gpu0,lib.cnmem=0.8",
        " floatX = float32 , device = gpu0,, lib.cnmem=0.8,\r",
        "floatX='float32',device=\"gpu0\",lib.cnmem=0.8",
        '"floatX=float32,device=gpu0,lib.cnmem=0.8"',
        "'floatX=float32','device=gpu0','lib.cnmem=0.8'",
        "floatX=float32 device=gpu0; lib.cnmem=0.8",
        "\u2018floatx=float32,\u00a0device=gpu0,\nlib.cnmem=0.8\u2019",
        "floatX=float64,device=gpu0,lib.cnmem=0.8,floatX=float32",
    ],
)
def test_flags_as_people_type_them(read, flags):
    assert read(flags) == WANTED


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rc",
    [
        RC.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + RC.encode(),
        RC.encode("utf-16"),
        ("# r\xe9glages\n" + RC).encode("latin1"),
        RC.replace("\n", "\n    "),
        RC.replace(" = ", ": "),
        RC.replace("float32", "'float32'  # faster").replace("gpu0", "gpu0;the first"),
        RC.replace("[global]\n", ""),
        RC.replace("global", " Global "),
        "[global]\nfloatX=float64\n;device=cpu\n" + RC,
        "[global]\nfloatX=float32\ndevice=gpu0\nlib.cnmem=0.8",
    ],
)
def test_theanorc_as_people_save_it(read, rc):
    assert read(rc=rc) == WANTED


def test_flags_beat_the_file_and_values_keep_their_commas(read):
    found = read('floatX=float64,gcc.cxxflags="-Wl,-s -O2",nvcc.flags=-arch=sm_52', RC)
    assert found == {**WANTED, "floatX": "float64", "gcc.cxxflags": "-Wl,-s -O2", "nvcc.flags": "-arch=sm_52"}


@pytest.mark.parametrize(
    "flags, rc, words",
    [
        ("flaotX=float32", "", "Did you mean 'floatX'"),
        ("floatX", "", "no value"),
        ("", "[nvcc]\nfloatX = float32", r"line 2.*section \[global\]"),
        ("", "[global]\nfloatX float32", "floatX = VALUE"),
    ],
)
def test_a_setting_that_is_ignored_is_reported(read, flags, rc, words):
    with pytest.warns(UserWarning, match=words):
        assert read(flags, rc) == {}


def test_every_option_of_theano_can_be_read_and_set():
    for name in json.loads((Path(__file__).parent / "data/theano_names.json").read_text())["options"].split():
        value = operator.attrgetter(name)(config)
        with config.change_flags({name: value}):
            assert operator.attrgetter(name)(config) == value


@pytest.mark.parametrize("owner", [config, config.warn, config.dnn.conv])
def test_unknown_options(owner):
    assert not hasattr(owner, "floatx")
    with pytest.raises(AttributeError, match="floatx"):
        owner.floatx = "float32"


def test_what_would_change_results_is_refused():
    with pytest.raises(ValueError, match="promotion"):
        config.cast_policy = "numpy+floatX"
    with pytest.raises(ValueError, match="float64, float32, float16"):
        config.floatX = "float"
    with config.change_flags(warn_float64="raise"), pytest.raises(Exception, match="float64"):
        T.fvector() * T.dvector()


def test_options_that_give_function_its_defaults():
    x = T.vector()
    with config.change_flags(mode="NanGuardMode"), pytest.raises(AssertionError, match="(?i)nan"):
        tensorfuse.function([x], T.log(x))([-1])
    with config.change_flags({"NanGuardMode.inf_is_error": False, "NanGuardMode.big_is_error": False}):
        assert tensorfuse.function([x], 1 / x, mode="NanGuardMode")([0]) == float("inf")
    with config.change_flags(on_unused_input="ignore"):
        assert tensorfuse.function([x], T.constant(2))([0]) == 2


def test_change_flags_restores_after_an_error():
    @tensorfuse.change_flags({"warn.round": "True"}, floatX="float16")
    def fail():
        raise KeyError(T.vector().dtype, config.warn.round)

    with pytest.raises(KeyError, match="'float16', True"):
        fail()
    assert config.floatX != "float16" and config.warn.round is False


def test_config_survives_in_a_copied_object():
    assert pickle.loads(pickle.dumps(config)) is config is copy.deepcopy(config)


COMPUTE = "import tensorfuse as t; print(t.config.device, t.tensor.ones(2).eval().dtype, t.Session().device)"


def test_a_gpu_that_the_flags_ask_for_may_be_missing(python):
    done = python("-W", "always", "-c", COMPUTE, files={".theanorc": RC})
    assert done.stdout.split() == ["gpu0", "float32", "cpu"]
    assert done.stderr.count("using the CPU") == 1


@pytest.mark.parametrize("variables", [{"TENSORFUSE_DEVICE": "cuda"}, {"THEANO_FLAGS": "device=cuda,force_device=1"}])
def test_a_gpu_that_is_demanded_may_not(python, variables):
    assert "cuda" in python("-c", COMPUTE, status=1, **variables).stderr.splitlines()[-1]


def test_a_bad_value_names_its_line(python):
    error = python("-c", COMPUTE, files={".theanorc": "[global]\nfloatX = float23"}, status=1).stderr
    assert ".theanorc, line 2: config.floatX must be one of" in error
