import json
import signal
import subprocess
import sys

import pytest

from tensorfuse.cli import main

WHERE = """
    import json, sys
    print(json.dumps([sys.argv, __name__, __file__, sys.path, "numpy" in sys.modules]))
    def fail(): raise KeyError("lost")
    fail() if "fail" in sys.argv else sys.exit(3)
"""


@pytest.mark.parametrize("args, status", [(["app/go.py", "--py2", "a b"], 3), (["-m", "app.go", "fail"], 1)])
def test_it_behaves_like_python(python, run, args, status):
    usual, ours = (call(*args, files={"app/go.py": WHERE}, status=status) for call in (python, run))
    assert json.loads(ours.stdout) == json.loads(usual.stdout) and ours.stderr == usual.stderr


def test_ctrl_c(tmp_path, environment):
    code = "import signal, time; signal.signal(2, signal.default_int_handler); print(flush=True); time.sleep(60)"
    command = [sys.executable, "-m", "tensorfuse", "run", "-c", code]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate()[1].endswith(b"KeyboardInterrupt\n") and child.returncode == -signal.SIGINT


def test_theano_is_tensorfuse(run):
    code = """
        import os
        os.environ["THEANO_FLAGS"] = "floatX=float32"
        import theano.tensor.nnet.conv, theano.gof.graph, theano.tensor.var, theano.compile.function
        from theano.sandbox.softsign import softsign
        from theano.tensor.signal import downsample
        from theano import *
        import tensorfuse.gof.graph
        assert theano.tensor is tensorfuse.tensor is tensor and theano.gof.graph is tensorfuse.gof.graph
        assert theano.compile.function is tensorfuse.function and callable(tensor.var)
        assert tensor.nnet.conv.__name__ == "tensorfuse.tensor.nnet.conv"
        print(theano.__version__, tensor.vector().dtype, config.backend, softsign(1.0).eval())
        import theano.nothing
    """
    done = run("--backend", "NumPy", "go.py", files={"go.py": code}, status=1, TENSORFUSE_MODE="jax")
    assert done.stdout.split() == ["1.0.5", "float32", "numpy", "0.5"]
    assert "No module named 'theano.nothing'" in done.stderr


def test_commands_and_their_children(run):
    files = {
        "train.sh": "PYTHONPATH=lib python train.py; exit 4",
        "lib/sitecustomize.py": "print('their sitecustomize')",
        "train.py": """
            import multiprocessing
            def name(_):
                import theano
                return theano.tensor.__name__
            if __name__ == "__main__":
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    print(*pool.map(name, [0]))
        """,
    }
    printed = run("--", "sh", "train.sh", files=files, status=4).stdout
    assert "their sitecustomize" in printed and "tensorfuse.tensor" in printed
    assert "cannot run 'no-such-command'" in run("--", "no-such-command", status=127).stderr


def test_nothing_is_shadowed_or_restored_until_asked(python):
    code = """
        import collections, os, subprocess, sys, numpy, tensorfuse
        import theano
        assert theano.real and not hasattr(collections, "Iterable")
        try:
            tensorfuse.install_as_theano()
        except RuntimeError as error:
            print(error)
        del sys.modules["theano"]
        tensorfuse.config.floatX = "float32"
        tensorfuse.install_as_theano()
        tensorfuse.install_as_theano()
        import theano
        assert theano.config.floatX == "float32" and collections.Iterable and numpy.float is float
        sys.exit(subprocess.call([sys.executable, "-c", "import theano; theano.scan"]))
    """
    done = python("notebook.py", files={"notebook.py": code, "theano.py": "real = True"})
    assert "already imported" in done.stdout


def test_restorations(run):
    code = """
        import collections, imp, inspect, time, warnings
        warnings.simplefilter("ignore")
        import numpy as np, pkg_resources, scipy.misc
        from distutils.version import LooseVersion
        from tensorfuse.legacy.libraries import old_setuptools

        assert pkg_resources.EntryPoint.parse("x = time:sleep").load(False) is time.sleep
        assert np.float is float and np.Inf == np.inf and np.cast["float32"](1).dtype == "float32"
        assert isinstance([], collections.Iterable) and inspect.getargspec(lambda a, **b: 0).keywords == "b"
        assert pkg_resources.get_distribution("numpy").version == np.__version__ and scipy.sqrt(4) == 2
        assert LooseVersion("1.10") > LooseVersion("1.9") and imp.load_source("c", "settings.py").rate == 3
        order = sorted(["1.0.1", "1.0", "0.10.0", "1.0rc1", "0.9"], key=old_setuptools.parse_version)
        assert order == ["0.9", "0.10.0", "1.0rc1", "1.0", "1.0.1"]

        np.save("params.npy", [np.ones((2, 3)), np.ones(2)])
        assert [p.shape for p in np.load("params.npy")] == [(2, 3), (2,)]
        assert np.fromstring(b"ab", "uint8").tolist() == [97, 98] and repr([np.float32(0.5)]) == "[0.5]"

        scipy.misc.imsave("ramp.png", np.array([[0, 0.5], [1, 2]]))
        assert scipy.misc.imread("ramp.png").tolist() == [[0, 64], [128, 255]]
        colour = scipy.misc.imread("ramp.png", mode="RGB")
        sizes = [scipy.misc.imresize(colour, size).shape for size in (200, 0.5, (4, 6))]
        assert sizes == [(4, 4, 3), (1, 1, 3), (4, 6, 3)]
    """
    run("old.py", files={"old.py": code, "settings.py": "rate = 3"})
    assert "Iterable" in run("--no-restore", "-c", "from collections import Iterable", status=1).stderr


@pytest.mark.parametrize(
    "argv, words",
    [(["run"], "name a script"), (["run", "--backend", "jacks", "a.py"], "Unknown mode"), (["a.py"], "run a.py")],
)
def test_usage_errors(argv, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(argv))
    assert words in capsys.readouterr().err
