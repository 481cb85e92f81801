import _thread
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function, shared
from tensorfuse.ifelse import ifelse


def test_eight_threads_lose_no_update(backend):
    x, total, count = T.vector(), shared(np.zeros(50)), shared(0)
    updates = [(total, total + x), (count, count + 1)]
    functions = [function([x], total[0] - count, updates=updates) for _ in range(2)]
    pure = function([x], T.tanh(x).sum())
    start = threading.Barrier(8)

    def work(k):
        start.wait()
        return [(float(pure(np.full(3, k))), float(functions[k % 2](np.ones(50)))) for _ in range(50)]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(8)))
    assert results == [[(float(pure(np.full(3, k))), 0)] * 50 for k in range(8)]
    assert count.get_value() == 400 and (total.get_value() == 400).all()


def test_ctrl_c_leaves_every_variable_old_or_every_one_new(backend):
    i = T.lvector()
    tables = [shared(np.zeros((200, 50))) for _ in range(4)]
    f = function(
        [i], [], updates=[(t, t + 1) for t in tables[:2]] + [(t, T.inc_subtensor(t[i], 1)) for t in tables[2:]]
    )
    f([0])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner may have it ignored
    try:
        for delay in np.random.RandomState(0).uniform(1e-3, 4e-3, 60):
            timer = threading.Timer(delay, _thread.interrupt_main)
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                for _ in range(200_000):
                    f([0])
            timer.join()
            assert len({float(table.get_value()[0, 0]) for table in tables}) == 1
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_odd_inputs_are_taken_and_never_changed(backend):
    x, s = T.matrix(), T.scalar()
    f = function([x, s], T.set_subtensor((x * s)[:1], 0) + x)
    base = np.arange(6.0).reshape(2, 3)
    frozen, unaligned = base.copy(), np.frombuffer(b"\0" + base.tobytes(), offset=1).reshape(2, 3)
    frozen.flags.writeable = False
    odd = [frozen, unaligned, np.asfortranarray(base), base[::-1, ::-1].copy()[::-1, ::-1], base.astype(">f8")]
    odd += [base.repeat(2, 1)[:, ::2], base.tolist(), pd.DataFrame(base), base.astype("int32")]
    for value in odd:
        for scale in (2, np.array(2.0), np.float32(2), np.array(2, ">f8")):
            assert f(value, scale).tolist() == [[0, 1, 2], [9, 12, 15]]
        assert np.array_equal(value, base)
    assert f(np.broadcast_to(1.0, (2, 3)), 1).sum() == 9 and f(np.zeros((0, 3)), 1).shape == (0, 3)


FORK = """
import multiprocessing, pickle, sys
f = pickle.load(sys.stdin.buffer)

def child():
    try:
        print(f(), flush=True)
    except RuntimeError as error:
        print("spawn" if "spawn" in str(error) else error, flush=True)

print(f(), flush=True)
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join(60)
process.kill()
print(f())
"""


@pytest.mark.slow
def test_a_function_goes_to_a_new_process_and_through_a_fork(backend):
    w = shared(np.ones((300, 300)))
    f = function([], w.mean(), updates={w: w.dot(w) / 150}, backend=backend)
    done = subprocess.run([sys.executable, "-c", FORK], input=pickle.dumps(f), capture_output=True, timeout=200)
    in_child = b"spawn" if backend in ("jax", "tensorflow") else b"2.0"
    assert done.stdout.split() == [b"1.0", in_child, b"2.0"], done.stderr


def test_an_impossible_allocation_is_an_error(backend):
    n, count = T.lscalar(), shared(0)
    f = function([n], T.cumsum(T.ones((n, n)), 1), updates={count: count + 1})
    with pytest.raises(MemoryError):
        f(10**7)
    assert f(2).sum() == 6 and count.get_value() == 1


@pytest.mark.slow
def test_a_long_chain():
    y = x = T.dscalar("x")
    for _ in range(5000):
        y = T.sin(y) + x
    g = T.grad(y, x)
    assert tensorfuse.pp(y).count("sin") == 5000
    assert len(tensorfuse.printing.debugprint(y, file="str").splitlines()) == 15001
    value, slope = pickle.loads(pickle.dumps(function([x], [y, g])))(1)
    assert value == pytest.approx(np.sin(value) + 1) and slope == pytest.approx(1 / (1 - np.cos(value)))


def test_memory_is_flat_over_calls_shapes_and_set_value():
    x, w = T.vector(), shared(np.zeros(100))
    f = function([x], x.sum(), updates={w: w + x.mean()})

    def work(sizes):
        for n in sizes:
            f(np.ones(n))
            w.set_value(np.zeros(100))

    work(range(1, 100))
    tracemalloc.start()
    work(range(100, 2100))
    growth = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert growth < 50_000


def test_limits_are_refused_clearly():
    with pytest.raises(ValueError, match="at most 32 axes"):
        T.TensorType("float64", [False] * 33)
    y = x = T.scalar()
    for depth in range(100):
        y = ifelse(x > depth, x, y * 2)
        if depth == 40:
            assert y.eval({x: -1}) == -(2**41)
    with pytest.raises(ValueError, match="nested more than 60 deep"):
        function([x], y)
