"""A handler's exception ends the call, and an update leaves the process's handlers as they were."""

import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function, shared
from tensorfuse.compile.ops import as_op
from tensorfuse.runtime.program import Program, Rehearsal

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows has no such signals")


@pytest.fixture(autouse=True)
def handlers_put_back():
    before = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)}
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    for number, handler in before.items():
        signal.signal(number, handler)


def one_shot(kind, *arguments):
    signal.signal(arguments[0], signal.SIG_IGN)
    raise kind("late")


def forgetful(kind):
    def handler(number, frame):
        del number, frame
        raise kind("late")

    return handler


def signal_before(monkeypatch, owner, name):
    """The signal arrives once, as ``owner.name`` is first called."""
    original = getattr(owner, name)

    def signalled(*arguments):
        monkeypatch.setattr(owner, name, original)
        signal.raise_signal(signal.SIGUSR1)
        return original(*arguments)

    monkeypatch.setattr(owner, name, signalled)


@pytest.mark.parametrize("kind", [Exception, ValueError, IndexError])
@pytest.mark.parametrize("make", [lambda kind: functools.partial(one_shot, kind), forgetful])
def test_a_handlers_exception_is_not_explained_or_retried(backend, monkeypatch, kind, make):
    x, w = T.dvector(), shared(0.0)
    step = function([x], x[1:5].sum(), updates={w: w + 1})
    signal.signal(signal.SIGUSR1, make(kind))
    signal_before(monkeypatch, step._compiled(), "run")
    with pytest.raises(kind, match="^late$"):
        step([1, 2])  # too short for the slice, so any other error would have it planned again
    assert w.get_value() == 0 and step([1, 2]) == 2


def test_a_handlers_exception_ends_the_search_for_another_error(monkeypatch):
    x = T.dvector()
    f = function([x], x[9], backend="numpy")
    signal.signal(signal.SIGUSR1, forgetful(IndexError))
    signal_before(monkeypatch, Program, "_interpret")
    with pytest.raises(IndexError, match="^late$"):
        f([1])


def test_a_handlers_exception_in_a_host_node_keeps_its_words(backend):
    x = T.dvector()
    f = function([x], as_op([T.dvector], [T.dvector])(lambda v: (signal.raise_signal(signal.SIGUSR1), v)[1])(x))
    signal.signal(signal.SIGUSR1, forgetful(ValueError))
    with pytest.raises(ValueError, match="^late$"):
        f([1])


@pytest.mark.parametrize(
    "engine", [pytest.param(x, marks=pytest.mark.engine(x)) for x in ("numpy", "torch", "llvm", "jax")]
)
def test_an_alarm_ends_a_long_loop(engine, monkeypatch):
    x, n = T.dvector(), T.lscalar()
    f = function([x, n], tensorfuse.scan(lambda c: T.sin(c) + 1, outputs_info=x, n_steps=n)[0][-1], backend=engine)
    f([1], 2)
    monkeypatch.setattr(Program, "_interpret", lambda *_: pytest.fail("the call ran again"))
    signal.signal(signal.SIGALRM, functools.partial(one_shot, ValueError))
    with pytest.raises(ValueError, match="(?m)^late$"):  # JAX may add a note
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        f([1], 10**10)


@pytest.mark.engine("jax")
def test_a_loop_that_runs_in_stretches_takes_every_step():
    f = tensorfuse.jit(lambda x, n: tensorfuse.control.fori_loop(0, n, lambda i, c: c + i % 3, x), backend="jax")
    assert [f(np.int64(k), 3 * 2**21) for k in (0, 1)] == [3 * 2**21, 3 * 2**21 + 1]


def test_a_handlers_exception_that_an_engine_has_wrapped_is_given_back():
    x = T.dvector()
    signal.signal(signal.SIGUSR1, forgetful(ValueError))
    with pytest.raises(ValueError) as raised:
        signal.raise_signal(signal.SIGUSR1)
    wrapped = SystemError("a conversion returned a result with an exception set")
    wrapped.__cause__ = raised.value.with_traceback(raised.value.__traceback__.tb_next)
    with pytest.raises(ValueError, match="^late$"):
        function([x], x, backend="numpy")._compiled().recover(wrapped, [np.ones(1)])


def test_a_handlers_exception_is_no_verdict_of_a_trial(monkeypatch):
    x = T.dmatrix()
    with tensorfuse.Session("auto"):
        f = function([x], x @ x)
    signal.signal(signal.SIGUSR1, forgetful(ValueError))
    for owner, name in (Rehearsal, "outcome"), (tensorfuse.runtime.auto.trials, "_time"):
        signal_before(monkeypatch, owner, name)
        with pytest.raises(ValueError, match="^late$"):
            f.tune(np.eye(2))
        assert "late" not in f.explain()


def test_a_call_made_while_a_handlers_exception_is_handled_is_still_explained(backend):
    x = T.dvector("x")
    signal.signal(signal.SIGUSR1, forgetful(ValueError))
    try:
        signal.raise_signal(signal.SIGUSR1)
    except ValueError:
        with pytest.raises(IndexError, match="'x'"):
            function([x], x[5])([1])


UPDATE = """
import ctypes, faulthandler, signal, numpy as np, tensorfuse, tensorfuse.tensor as T
w, i = tensorfuse.shared(np.zeros((3000, 40))), T.lvector()
step = tensorfuse.function([i], [], updates={w: T.inc_subtensor(w[i], 1)}, backend="numpy")
"""


def printed(source):
    paths = f"import sys; sys.path[:] = {[str(Path(tensorfuse.__file__).parents[1]), *sys.path]!r}\n"
    done = subprocess.run([sys.executable, "-S", "-c", paths + source], capture_output=True, text=True, timeout=120)
    assert not done.returncode, done.stderr
    return done.stdout.split()


def test_an_update_keeps_native_handlers_and_flags():
    source = """
def action(number):
    found = (ctypes.c_ulong * 32)()
    ctypes.CDLL(None).sigaction(number, None, found)
    return found[0], found[1], found[17], signal.getsignal(number), signal.pthread_sigmask(signal.SIG_BLOCK, ())

signal.signal(signal.SIGALRM, print)
for change in tuple, lambda: faulthandler.register(signal.SIGINT), lambda: signal.siginterrupt(signal.SIGALRM, False):
    change()
    for _ in range(2):
        before = action(signal.SIGINT), action(signal.SIGALRM)
        step([1])
        print(before == (action(signal.SIGINT), action(signal.SIGALRM)))
signal.raise_signal(signal.SIGINT)
"""
    assert printed(UPDATE + source) == ["True"] * 6


def test_an_update_in_the_thread_that_first_imported_threading():
    source = f"""
import _thread
finished = _thread.allocate_lock()
finished.acquire()
def work():
    try:
        exec({UPDATE!r} + "step([1]); print(w.get_value().sum())", {{}})
    finally:
        finished.release()
_thread.start_new_thread(work, ())
finished.acquire()
"""
    assert printed(source) == ["40.0"]
