"""Loops whose steps threads share, and those whose steps depend on one another."""

import math
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from tensorfuse import jit
from tests.backends import guarded
from tests.traced.compare import assert_same

pytestmark = pytest.mark.engine("llvm")
N = 40


def escape_times(a):
    out = np.zeros(a.shape, int)
    for i in range(len(a)):
        for j in range(len(a)):
            z, n = 0.0, 0
            while abs(z) < 2 and n < 50:
                z, n = z * z + a[i, j], n + 1
            out[i, j] = n
    return out, i, n


def triangle(a):
    c = a.copy()
    for i in range(len(a)):
        for k in range(len(a)):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k]
    return c


def columns(a):
    c = a.copy()
    for j in range(len(a)):
        for i in range(1, len(a)):
            c[i, j] = math.tanh(c[i - 1, j]) + a[j, i]
    return c


def elimination(a):
    c = a + 9 * np.eye(len(a))
    for k in range(len(a) - 1):
        for i in range(k + 1, len(a)):
            c[i] -= c[i, k] / c[k, k] * c[k]
    return c


def temporaries(a):
    out = np.zeros_like(a)
    for i in range(len(a)):
        x, kept = a[i], a[i][a[i] > 0]
        for _ in range(20):
            x = np.tanh(np.outer(x, x) @ a).sum(0) / 40
        out[i] = x + np.sin(kept).sum() + np.cos(a[: i + 1] * x).sum(0)
    return out


def next_row(a):
    c = a.copy()
    for i in range(len(a) - 1):
        for j in range(len(a)):
            c[i, j] = np.sin(c[i + 1, j] + c[i, j - 1])
    return c


def rows_that_overlap(a):
    c = a.ravel().copy()
    for i in range(len(a) - 1):
        for j in range(len(a) + 1):
            c[i * len(a) + j] = np.sin(c[i * len(a) + j] + c[i * len(a)])
    return c


def mirrored(a):
    c = a.copy()
    for i in range(len(a)):
        for j in range(len(a)):
            c[i, j] = np.sin(c[j, i] + c[i, 0])
    return c


def total(a):
    found = 0.0
    for i in range(len(a)):
        for j in range(len(a)):
            found = found / 2 + a[i, j]
    return found


def scattered(a):
    c, places = a.copy(), np.argmax(a, 1)
    for i in range(len(a)):
        for j in range(1, len(a)):
            c[places[i], j] += np.sin(c[places[i], j - 1])
    return c


APART = [escape_times, triangle, columns, elimination, temporaries]


@pytest.mark.parametrize("f", [*APART, next_row, rows_that_overlap, mirrored, total, scattered])
def test_only_independent_steps_are_shared(f, monkeypatch):
    guarded.install(monkeypatch.setattr)
    compiled, a = jit(f, backend="llvm"), np.random.default_rng(0).normal(size=(N, N))
    assert_same(compiled(a), f(a))
    assert ("inside, threaded" in compiled.explain()) == (f in APART)


@pytest.mark.slow
def test_threads_give_the_same_bits_and_can_be_stopped(tmp_path):
    script = """
        import hashlib, signal, threading
        import numpy as np
        from tensorfuse import jit
        from tests.backends.test_llvm_threads import APART

        def endless(x):
            out = np.zeros(len(x))
            for i in range(len(x)):
                y = x[i]
                while y > 0:
                    y = np.sqrt(y)
                out[i] = x[int(y)]
            return out

        a = np.random.default_rng(0).normal(size=(150, 150))
        print([hashlib.sha256(jit(f, backend="llvm")(a)[0].tobytes()).hexdigest() for f in APART[:3]])
        f, x = jit(endless, backend="llvm"), np.zeros(2000)
        assert "threaded" in f.explain(x) and not f(x).any()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for value, error in ((2, KeyboardInterrupt), (-9999, IndexError)):
            x[1999], x[1200] = value, value
            if value > 0:
                threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            try:
                f(x)
            except error:
                print("stopped")
    """
    (path := tmp_path / "script.py").write_text(textwrap.dedent(script))
    runs = [run_with(path, threads) for threads in ("1", "3")]
    assert runs[0] == runs[1] and runs[0].count("stopped") == 2


def run_with(path, threads):
    environment = os.environ | {"OMP_NUM_THREADS": threads, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.check_output([sys.executable, path], env=environment, text=True, timeout=300)
