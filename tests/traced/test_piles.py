"""Lists that a traced loop both reads and makes longer or shorter."""

import collections
import contextlib

import numpy as np
import pytest

from tensorfuse import TracingError, grad, jit
from tests.traced.compare import assert_same

VALUES = np.random.default_rng(0).normal(size=(2, 10))
STEADY, AWKWARD = [], []


def steady(function):
    STEADY.append(function)
    return function


def awkward(function):
    AWKWARD.append(function)
    return function


@steady
def waits_for_a_larger_one(x):
    waits, stack = np.zeros(len(x), int), []
    for i, value in enumerate(x):
        while stack and x[stack[-1]] < value:
            k = stack.pop()
            waits[k] = i - k
        stack.append(i)
    return waits, stack, np.array(stack), x[stack]


@steady
def records(x):
    best = [x[0]]
    for value in x:
        if value > best[-1]:
            best.append(value)
    return best, len(best), sum(best), best[1:]


@steady
def halves(x):
    pending, found = [(0, len(x), 1.0)], []
    while len(pending) > 0:
        start, stop, weight = pending.pop(0)
        if stop - start > 1 and x[start:stop].max() > 0:
            middle = (start + stop) // 2
            pending += [(start, middle, weight / 2), (middle, stop, weight / 2)]
        elif (start, weight) not in found:
            found.append((start, weight))
    return found, pending


@steady
def recently_used(x):
    cache, misses = list(range(3)), 0
    for value in x:
        key = int(abs(value) * 4)
        if key in cache:
            cache.remove(key)
        else:
            misses += 1
            del cache[-1]
        cache.insert(0, key)
        cache[-1] += 1
    return cache, misses, cache.index(key), cache.count(1)


@steady
def groups(x):
    members = [[] for _ in range(3)]
    for i, value in enumerate(x):
        members[int(abs(value) * 9) % 3].append(i)
    labels = np.zeros(len(x))
    for group in members:
        for i in group:
            labels[i] = x[group].sum()
    return labels, members


@steady
def levels(x):
    front, total = [0], 0
    while front:
        following = []
        for i in front:
            total += i
            for child in (2 * i + 1, 2 * i + 2):
                if child < len(x) and x[child] > -1:
                    following.append(child)
        front = following
    return total, front


@steady
def grows_under_its_loop(x):
    queue = [0]
    for i in queue:
        if i < 5 and x[i] > -1:
            queue.append(i + 1)
    return queue, i


@steady
def nearest_first(x):
    left, order = list(range(1, 6)), collections.deque([0])
    while left:
        k = min(left, key=lambda i: abs(x[i] - x[order[0]]))
        left.remove(k)
        order.appendleft(k)
    return order.popleft(), order


@awkward
def writes_into_an_item(x):
    runs = [[0, 0]]
    for i in range(len(x)):
        if x[i] > 0:
            runs.append([i, 0])
        runs[-1][1] += 1
    return runs


@awkward
def appends_one_list_again(x):
    row, rows = [0], [[-1]]
    for i in range(len(x)):
        if x[i] > rows[-1][0] / 10:
            rows.append(row)
        row[0] = i
    return rows


@awkward
def keeps_another_name(x):
    stack, kept = [0], [0]
    for i in range(len(x)):
        if x[i] > stack[-1] / 10:
            stack.append(i)
            kept = stack
        elif len(stack) > 1:
            stack.pop()
    return stack, kept


def plain(x):
    return list(x) if type(x) is collections.deque else x


@pytest.mark.parametrize("function", STEADY)
def test_one_trace_serves_all_values(backend, function):
    compiled = jit(function)
    for x in VALUES:
        got, expected = compiled(x), function(x)
        assert_same(list(map(plain, got)), list(map(plain, expected)))
        assert [type(y) for y in got] == [type(y) for y in expected]
    assert compiled.traces == 1


@pytest.mark.parametrize("function", AWKWARD)
def test_what_arrays_cannot_hold_gives_no_other_value(function):
    with contextlib.suppress(TracingError):
        assert jit(function, backend="numpy")(VALUES[0]) == function(VALUES[0])


def test_an_empty_stack_raises(backend):
    @jit
    def depth(x):
        stack = []
        for value in x:
            if value > 0:
                stack.append(value)
            else:
                stack.pop()
        return len(stack)

    assert depth(np.array([1.0, 1, -1] * 4)) == 4
    with pytest.raises(IndexError):
        depth(np.array([1.0, -1, -1] * 4))


def test_a_list_may_outgrow_its_room(backend):
    compiled = jit(records)
    for x in (np.arange(70.0) % 5, np.arange(70.0), -np.arange(70.0)):
        assert compiled(x) == records(x)
    assert compiled.traces == 2


def test_a_gradient_passes_through(backend):
    x = VALUES[0]
    assert_same(jit(grad(lambda x: records(x)[2]))(x), 1.0 * (x == np.maximum.accumulate(x)))


def test_a_queue_goes_round_its_room(backend):
    def churn(x):
        queue, total = collections.deque([0.0, 1.0]), 0.0
        for i in range(len(x)):
            queue.append(x[i])
            if len(queue) > 5:
                total += queue.popleft() * queue[1]
            if i % 70 == 69:
                queue.appendleft(total)
                queue[2] = min(queue, key=abs)
        return queue, total

    x = np.arange(150.0) % 7
    assert jit(churn)(x) == churn(x)
