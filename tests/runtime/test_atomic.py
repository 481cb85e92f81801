"""A call is all or nothing, whatever raises and whenever. ``--interruptions`` sets how many signals are sent."""

import contextlib
import itertools
import os
import signal
import sys
import threading

import numpy as np
import pytest

import tensorfuse.tensor as T
from tensorfuse import function, shared
from tensorfuse.compile.ops import as_op

REWORDED = SystemError, TypeError  # what TensorFlow makes of an exception that strikes inside its conversions


def counters():
    """A step, and the count of its calls as each variable has it. Its updates are of every kind."""
    i = T.lvector()
    w, rows, head, calls = *(shared(np.zeros((200, 50))) for _ in range(3)), shared(0)
    many = [shared(np.zeros(n)) for n in (3000, 40_001) * 3]
    updates = [(w, T.dot(T.eye(200), w) + 1), (rows, T.inc_subtensor(rows[i], 1)), (calls, calls + 1)]
    updates += [(head, T.set_subtensor(head[:2], head[:2] + 1)), *((x, x + 1) for x in many)]
    step = function([i], [], updates=updates)
    step([0, 1])
    return step, lambda: {float(n) for x, _ in updates for n in np.ravel(x.get_value())[:100]}


@pytest.mark.skipif(os.name != "posix", reason="Windows runs no handler for SIGTERM")
def test_sigterm_leaves_every_variable_old_or_every_one_new(backend, pytestconfig):
    step, counts = counters()

    arrived = []

    def leave(number, frame):
        arrived.append(number)
        sys.exit()

    before = signal.signal(signal.SIGTERM, leave)
    try:
        for delay in np.random.RandomState(0).uniform(1e-3, 6e-3, pytestconfig.getoption("--interruptions")):
            timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGTERM))
            with contextlib.suppress(SystemExit, *REWORDED):  # Python itself drops it, if it strikes in a finaliser
                arrived.clear()
                timer.start()
                while not arrived:
                    step([0, 1])
            timer.join()
            assert len(counts()) == 1
        assert signal.getsignal(signal.SIGTERM) is leave
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # it may strike in a finaliser
@pytest.mark.parametrize("engine", [pytest.param(x, marks=pytest.mark.engine(x)) for x in ("numpy", "torch", "llvm")])
def test_running_out_of_memory_in_any_call_of_a_step_changes_nothing(engine):
    i, count, table, head = T.lvector(), shared(np.zeros(3)), shared(np.zeros((9, 2))), shared(np.zeros(9))
    updates = [(count, count + 1), (table, T.inc_subtensor(table[i], 1)), (head, T.inc_subtensor(head[:2], 1))]
    p, m, v, g = (shared(np.full(40_000, value)) for value in (0.0, 1.0, 1.0, 1.0))
    new_m, new_v = 0.5 * m + 0.5 * g, 0.5 * v + 0.5 * g**2
    updates += [(m, new_m), (v, new_v), (p, p - 2 * new_m / (T.sqrt(new_v) + 1))]  # Adam's form; p falls by 1
    step = function([i], [], updates=updates, backend=engine)
    step([0, 1])
    for doomed in itertools.count():
        made = itertools.count()

        def fail(frame, event, argument, made=made, doomed=doomed):
            if event in ("call", "c_call") and argument is not sys.setprofile and next(made) == doomed:
                raise MemoryError

        try:
            sys.setprofile(fail)
            step([0, 1])
        except MemoryError:
            pass
        finally:
            sys.setprofile(None)
        assert count.get_value()[0] == table.get_value()[1, 1] == head.get_value()[1] == -p.get_value()[-1], doomed
        if next(made) <= doomed:
            break
    assert doomed > 5


def test_calls_that_only_read_a_weight_overlap(backend):
    together = threading.Barrier(2, timeout=20)
    meet = as_op([T.dvector], [T.dvector])(lambda v: (together.wait(), v.copy())[1])
    x, w, results = T.dvector(), shared(np.ones(2)), []
    f = function([x], meet(x * w))
    threads = [threading.Thread(target=lambda: results.append(f([1, 2]).tolist())) for _ in range(2)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert results == [[1, 2]] * 2


def test_a_reader_sees_all_of_an_update_or_none(backend):
    i, a, b = T.lvector(), shared(np.zeros((300, 20))), shared(np.zeros((300, 20)))
    step = function([i], [], updates={a: a + 1, b: T.inc_subtensor(b[i], 1)})
    gap = function([], abs(a - b).max())
    writer = threading.Thread(target=lambda: [step(np.arange(300)) for _ in range(200)])
    writer.start()
    gaps = {float(gap()) for _ in range(200)}
    writer.join()
    assert gaps == {0} and a.get_value()[0, 0] == 200


def test_a_borrowed_array_is_left_alone(backend):
    w, table = shared(np.zeros(40_000)), shared(np.zeros(3))
    step = function([], [], updates={w: w + 1, table: T.inc_subtensor(table[:2], 1)})
    held = [x.get_value(borrow=True) for x in (w, table)]
    step()
    assert not any(map(np.any, held))


def test_a_result_is_not_the_functions_own_constant(backend):
    w = shared(np.ones(2))
    start = function([], [T.zeros((2, 2)), T.constant([1.0, 2.0]), T.arange(3), w * 2])
    for result in start():
        result += 5
    assert [result.sum() for result in start()] == [0, 3, 3, 4]


def test_an_update_in_place_may_read_its_own_variable(backend):
    start, i = np.arange(3000.0).reshape(3, 1000), T.lvector()
    rows, window, index = shared(start), shared(start), shared(np.array([1, 2, 0]))
    updates = {rows: T.inc_subtensor(rows[i], rows), window: T.inc_subtensor(window[::-1], window)}
    function([i], [], updates=updates | {index: T.set_subtensor(index[index], index * 10)})([1, 2, 0])
    assert (rows.get_value() == start + start[[2, 0, 1]]).all() and (window.get_value() == start + start[::-1]).all()
    assert index.get_value().tolist() == [0, 10, 20]


def test_whole_updates_may_read_each_other_anywhere(backend):
    def step(a, b, c, d, e):
        return [a.T + b, a - b, c[::-1] * 2, d / d.sum() + c, (e + 1) * (a + b).max()]

    values = list(np.random.RandomState(0).rand(5, 203, 203))
    variables = [shared(value) for value in values]
    news = step(*variables)
    f = function([], news[1][0], updates=list(zip(variables, news, strict=True)))
    for _ in range(2):
        values = step(*values)
        np.testing.assert_allclose(f(), values[1][0])
        np.testing.assert_allclose([x.get_value() for x in variables], values)


@pytest.mark.parametrize("kept", [0.9, 0.7])
@pytest.mark.parametrize("corrected", [False, True])
def test_adam_as_programs_spell_it(backend, kept, corrected):
    def step(p, m, v, t, sqrt):
        g = (p**3 - 1).T * 0.5
        m, v, t = kept * m + 0.1 * g, 0.001 * g**2 + 0.999 * v, t + 1
        if corrected:
            return [p - 0.01 * (m / (1 - 0.9**t)) / (sqrt(v / (1 - 0.999**t)) + 1e-3), m, v, t]
        return [p - 0.01 * sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (1e-3 + sqrt(v)), m, v, t]

    values = [*np.random.RandomState(0).rand(3, 190, 190), 0.0]
    variables = [shared(value) for value in values]
    f = function([], [], updates=list(zip(variables, step(*variables, T.sqrt), strict=True)))
    for _ in range(3):
        values = step(*values, np.sqrt)
        f()
    for x, expected in zip(variables, values, strict=True):
        np.testing.assert_allclose(x.get_value(), expected, 1e-12, 1e-14)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no alarm")
def test_a_handlers_own_error_is_not_taken_for_the_calls(backend, monkeypatch):
    x, w = T.dvector(), shared(np.zeros(2000))
    step = function([x], x[(x > 0).nonzero()][-2:], updates={w: w + 1})
    step([1, 2])

    def late(number, frame):
        raise RuntimeError("too late")

    # Python drops an exception that strikes in a finaliser, so the alarm is set again.
    monkeypatch.setattr(sys, "unraisablehook", lambda _: signal.setitimer(signal.ITIMER_REAL, 1e-3))
    before = signal.signal(signal.SIGALRM, late)
    try:
        for delay in np.linspace(1e-3, 3e-3, 10):
            with pytest.raises((RuntimeError, *REWORDED)):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(5000):
                    step([1, 2])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
