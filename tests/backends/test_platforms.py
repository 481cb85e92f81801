"""What differs between machines: quotas, the width of LAPACK's integers, and who may write to the cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.cores import cores


@pytest.mark.parametrize(
    "groups, files, expected",
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/docker/a", {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 1),
        ("3:cpuset:/\n1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_a_containers_quota_counts(groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": x for n, x in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores(tmp_path) == expected


def test_on_windows_only_the_users_profile_holds_code(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "getuid", raising=False)
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "me")
    for folder, expected in (("me/cache", b"code"), ("public", None)):
        disk = CodeCache(str(tmp_path / folder), "llvm", 10)
        disk.put("name", b"code")
        assert disk.get("name") == expected


def child(script):
    env = os.environ | {"OMP_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1", "TENSORFUSE_MODE": "llvm"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


THREADS = """
import os, numpy as np, threadpoolctl, tensorfuse, tensorfuse.tensor as T
x, data = T.dvector(), np.zeros(2**21)
f, count = tensorfuse.function([x], T.exp(x).sum()), lambda: len(os.listdir("/proc/self/task"))
f(data[:2])
before = count()
with threadpoolctl.threadpool_limits(2, "tensorfuse"):
    print(f(data) == len(data), count() - before)
print(f(data) == len(data), count() - before, flush=True)
if not os.fork():
    print(count(), f(data) == len(data), count(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.engine("llvm")
@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_threads_keep_to_a_limit_and_start_when_there_is_work():
    assert child(THREADS) == "True 1 True 3 1 True 4".split()


WIDE_LAPACK = """
import ctypes, numpy as np, tensorfuse, tensorfuse.tensor as T
from ctypes import POINTER, c_char_p, c_double, c_int64, c_void_p
from scipy.linalg import cython_lapack

@ctypes.CFUNCTYPE(None, *[POINTER(c_double if kind == "d" else c_int64) for kind in "iidiidii"])
def dgesv(n, columns, a, rows, pivots, b, rows_of_b, status):
    print(n[0], columns[0], rows[0], rows_of_b[0])
    a, b = np.ctypeslib.as_array(a, (16, 16)), np.ctypeslib.as_array(b, (1, 16))
    b[:], status[0], np.ctypeslib.as_array(pivots, (16,))[:] = np.linalg.solve(a.T, b.T).T, 0, -1

capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
cython_lapack.__pyx_capi__["dgesv"] = capsule(ctypes.cast(dgesv, c_void_p), name := b"dgesv", None)
a, b = T.dmatrix(), T.dvector()
print(*tensorfuse.function([a, b], T.slinalg.solve(a, b))(np.eye(16) * 2, np.arange(16.0))[-2:])
"""


@pytest.mark.engine("llvm")
def test_a_lapack_whose_integers_have_64_bits():
    assert child(WIDE_LAPACK) == "16 1 16 16 7.0 7.5".split()
