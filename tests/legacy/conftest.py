import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tensorfuse


@pytest.fixture
def environment(tmp_path):
    """Variables for a child process that has no settings but those that the test gives it."""
    ours = ("THEANO", "TENSORFUSE_MODE", "TENSORFUSE_DEVICE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    path = [str(Path(tensorfuse.__file__).parents[1]), *filter(None, [env.get("PYTHONPATH")])]
    folders = {"THEANORC": str(tmp_path / ".theanorc"), "XDG_CACHE_HOME": str(tmp_path / ".cache")}
    folders["IPYTHONDIR"] = str(tmp_path / ".ipython")
    return {**env, **folders, "PYTHONPATH": os.pathsep.join(path)}


@pytest.fixture
def python(tmp_path, environment):
    """Run Python in a scratch folder, after writing ``files`` there."""

    def call(*args, files=None, status=0, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        env = {**environment, **variables}
        done = subprocess.run([sys.executable, *args], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return call


@pytest.fixture
def run(python):
    return lambda *args, **options: python("-m", "tensorfuse", "run", *args, **options)
