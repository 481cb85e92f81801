"""Handlers for errors that only the values bring about."""

import contextlib
import math
import random

import numpy as np
import pytest

from tensorfuse import TracingError, grad, jit
from tests.traced.compare import assert_same

GOOD, BAD = np.array([[3.0, 0.5], [0.5, 2]]), np.full((2, 2), 4.0)


def is_definite(a):
    try:
        np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return False
    return True


def inverse(a):
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return np.linalg.pinv(a)


def with_jitter(a):
    for k in range(20):
        try:
            return np.linalg.cholesky(a + (k - 2) * np.eye(2) / 4), k
        except np.linalg.LinAlgError:
            a[0, 0] += 1 / 64
    raise ValueError("hopeless")


def one_after_another(a):
    found = []
    for attempt in (lambda: 7 // int(a[0, 0] - 4), lambda: math.log(4 - a[1, 1]), lambda: a[int(a[0, 1])].sum()):
        try:
            found.append(attempt())
        except (ZeroDivisionError, ValueError, IndexError) as error:
            found.append(len(type(error).__name__))
    return found


def only_tried(a):
    try:
        a[int(a[0, 1])]
    except IndexError:
        return 0
    return 1


def of_nothing(a):
    place = -1
    with contextlib.suppress(ValueError):
        place = int(np.argmax(a[a < 4]))
    return place


def in_a_branch(a):
    return inverse(a) if a[0, 0] > 0 else a


def after_an_effect(a):
    return inverse(a + 0 * random.random())


FUNCTIONS = [is_definite, inverse, with_jitter, one_after_another, only_tried, of_nothing, in_a_branch, after_an_effect]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_handler_runs(backend, function):
    compiled = jit(function)
    for a in (GOOD, BAD, GOOD):
        ours, theirs = a.copy(), a.copy()
        assert_same((compiled(ours), ours), (function(theirs), theirs))


def test_calls_that_do_not_fail_share_a_trace(backend):
    compiled = jit(is_definite)
    assert [compiled(a) for a in (GOOD, BAD, 2 * GOOD, 3 * GOOD)] == [True, False, True, True]
    assert compiled.traces == 2


def test_the_gradient_is_the_handlers(backend):
    def size(a):
        try:
            return np.linalg.inv(a).sum()
        except np.linalg.LinAlgError:
            return (a * a).sum()

    assert_same(grad(size)(BAD), 2 * BAD)


def test_other_errors_are_left_alone(backend):
    with pytest.raises(np.linalg.LinAlgError):
        jit(lambda a: np.linalg.inv(a) * only_tried(a))(BAD)

    def squares(a):
        try:
            return int(a[0, 0] * 1e9) ** 2 * 9
        except OverflowError:
            return -1

    with pytest.raises(OverflowError, match="64 bits"):
        jit(squares)(BAD)


def test_a_loop_that_stays_one_is_refused(backend):
    @jit
    def shrunk(a):
        while a[0, 0] > 1:
            a = inverse(a)
        return a

    assert_same(shrunk(GOOD), np.linalg.inv(GOOD))
    with pytest.raises(TracingError, match=r"(?s)inside a try.*np\.linalg\.inv"):
        shrunk(BAD)
