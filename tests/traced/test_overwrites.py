"""Writes into large arguments, which an engine may make where the argument lies."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorfuse
from tests.traced.compare import agrees, assert_same

N = 300


def pair(dtype="float64", n=N):
    return [(4 * x).astype(dtype) for x in np.random.RandomState(0).randn(2, n, n)]


def whole(a, b):
    a += b


def both(a, b):
    a += b
    b -= a


def exchanged(a, b):
    a[:], b[:] = b.copy(), a.copy()


def turned(a, b):
    a[...] = a.T + b[::-1]


def inside(a, b):
    a[1:-1, 1:-1] = b[2:, 2:] * b[:-2, :-2]


def shifted(a, b):
    a[1:] += a[:-1]


def masked(a, b):
    a[b > 0] = 1


def product(a, b):
    np.matmul(a, b, out=a)


def with_the_old_value(a, b):
    old = a * 1
    a *= b
    return old, a.sum(0), a[3]


def evolved(a, b):
    for _ in range(20):
        b[1:-1] = 0.5 * (a[2:] + a[:-2])
        a[1:-1] = 0.5 * (b[2:] + b[:-2])


def row_by_row(a, b):
    for i in range(1, len(a)):
        a[i] = 0.5 * a[i - 1] + b[i]


def scattered(a, b):
    np.add.at(a, (abs(b[:, 0]).astype(int),), b)
    b[np.argsort(a[:, 0], kind="stable")[::2]] = 1


def sometimes(a, b):
    if b[0, 0] > 0:
        a -= b


WRITES = [whole, both, exchanged, turned, inside, shifted, masked, product]
WRITES += [with_the_old_value, evolved, row_by_row, scattered, sometimes]


@pytest.mark.parametrize("write", WRITES)
def test_writes(backend, write):
    agrees(write, *pair())


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool", "complex64"])
def test_masks_of_each_width(backend, dtype):
    agrees(masked, pair(dtype)[0], pair()[1])


def spaced(x):
    return np.repeat(x, 2, 1)[:, ::2]


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


def misaligned(x):
    return np.frombuffer(bytearray(b"0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize("write", [whole, inside, masked, row_by_row])
def test_later_calls_with_other_layouts(backend, write):
    f = tensorfuse.jit(write)
    for laid_out in (np.copy, np.asfortranarray, spaced, swapped, misaligned, np.copy):
        (a, b), expected = pair(), pair()
        f(a := laid_out(a), b)
        write(*expected)
        assert_same(a.astype(float), expected[0])


@pytest.mark.parametrize("write", [whole, both, inside, shifted])
def test_one_array_twice(backend, write):
    f, (a, _), (expected, _) = tensorfuse.jit(write), pair(), pair()
    f(*pair())
    f(a, a)
    write(expected, expected)
    assert_same(a, expected)


def test_read_only_on_a_later_call(backend):
    f, (a, b) = tensorfuse.jit(whole), pair()
    f(*pair())
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(a, b)
    assert_array_equal(a, pair()[0])


def test_a_call_that_fails_writes_nothing(backend):
    @tensorfuse.jit
    def f(a, b, i):
        a += b
        return a[i].sum()

    a, b = pair()
    f(a.copy(), b, np.array([0]))
    with pytest.raises(IndexError):
        f(a, b, np.array([N]))
    assert_array_equal(a, pair()[0])


def test_timing_writes_nothing(backend):
    f, (a, b) = tensorfuse.jit(whole), pair()
    f.explain(a, b, times=True)
    assert_array_equal(a, pair()[0])


def by_half(a, half):
    a[half] += 1


def by_mask(a, mask):
    a[mask] += 1


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("write", [by_half, by_mask])
def test_threads_keep_each_others_parts(write):
    a, odd = np.zeros((400, 400)), np.arange(160_000).reshape(400, 400) % 2 == 1
    f, parts = tensorfuse.jit(write, backend="llvm"), [odd, ~odd] if write is by_mask else [np.s_[:200], np.s_[200:]]
    for part in parts:
        f(a, part)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda part: [f(a, part) for _ in range(99)], parts))
    assert_array_equal(a, 100)


@pytest.mark.engine("llvm")
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer")
def test_an_interrupted_call_is_all_or_nothing():
    class Stop(BaseException):
        pass

    def stop(*_):
        raise Stop

    @tensorfuse.jit(backend="llvm")
    def f(a, b, calls):
        a += 1
        b[1:] += 1
        calls += 1

    a, b, calls, r = np.zeros((N, N)), np.zeros((N, N)), np.zeros(1), random.Random(0)
    f(a, b, calls)
    before = signal.signal(signal.SIGALRM, stop)
    try:
        for _ in range(200):
            with pytest.raises(Stop):
                signal.setitimer(signal.ITIMER_REAL, r.uniform(1e-4, 6e-4))
                while True:
                    f(a, b, calls)
            assert (a == calls).all() and (b[1:] == calls).all()
    finally:
        signal.signal(signal.SIGALRM, before)
