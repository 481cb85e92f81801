"""What a type checker tells a user."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """\
import tensorfuse
import tensorfuse.tensor as T

x = T.dmatrix("x")
w = tensorfuse.shared(1.0)
reveal_type(x)
reveal_type(T.exp(x))
reveal_type((x @ x.T + w).sum(0)[1:])
reveal_type(T.nnet.softmax(x))
reveal_type(T.concatenate([x, x], axis=1))
reveal_type(tensorfuse.function([x], x))
T.no_such_function(x)
T.sum(x, axis="rows")
T.exp(object())
"""


@pytest.mark.extras
@pytest.mark.slow
def test_a_users_file(tmp_path):
    (tmp_path / "user.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", tmp_path / "user.py"]
    lines = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2]).stdout.splitlines()
    revealed = [line.rsplit(".", 1)[1].rstrip('"') for line in lines if "Revealed" in line]
    assert revealed == ["Variable"] * 5 + ["Function"], lines
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["12", "13", "14"], lines
