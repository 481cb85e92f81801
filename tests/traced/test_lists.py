"""Python's lists and tuples under traced branches and loops."""

import copy
import math

import numpy as np
import pytest

from tensorfuse import TracingError, grad, jit
from tests.traced.compare import agrees, assert_same

RNG = np.random.default_rng(0)
CODES = [RNG.integers(0, 4, (2, 14)) for _ in range(3)]
TABLES, OTHERS = [], []


def table(function):
    TABLES.append(function)
    return function


def other(function):
    OTHERS.append(function)
    return function


@table
def common_subsequence(a, b):
    best = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                best[i][j] = best[i - 1][j - 1] + 1
            else:
                best[i][j] = max(best[i - 1][j], best[i][j - 1])
    return best[-1][-1], best, np.array(best)


@table
def edit_distance(a, b):
    above = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        row = [i] + [0] * len(b)
        for j, y in enumerate(b, 1):
            row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + int(x != y))
        above = row
    return above[-1]


@table
def counts_that_become_floats(a, b):
    totals, seen = [0] * 5, [False, False, False, False, False]
    for x, y in zip(a, b, strict=True):
        totals[x] += y / 2
        seen[y] = True
    return totals, seen, sum(totals), max(totals), totals.index(max(totals)), 0 in totals, len(seen), any(seen)


class Sets:
    def __init__(self, n):
        self.parent = list(range(n))

    def find(self, x):
        while self.parent[x] != x:
            self.parent[x] = self.parent[self.parent[x]]
            x = self.parent[x]
        return x


@table
def union_find(a, b):
    sets = Sets(9)
    for x, y in zip(a, b, strict=True):
        sets.parent[sets.find(int(2 * x))] = sets.find(int(y))
    before = copy.deepcopy(sets.parent)
    sets.parent[a[0]] = -1
    return before, sets.parent[1:], [x + 1 for x in sets.parent]


@table
def edges_first(a, b):
    cost = [[math.inf for _ in range(len(b))] for _ in range(len(a))]
    for i in range(len(a)):
        cost[i][0] = float(i)
    for i in range(1, len(a)):
        row = cost[i]
        for j in range(1, len(b)):
            row[j] = float(abs(a[i] - b[j])) + min(row[j - 1], cost[i - 1][j - 1])
    return cost


@pytest.mark.parametrize("f", TABLES)
def test_a_list_is_written_at_a_traced_index(backend, f):
    compiled = jit(f)
    for codes in CODES:
        assert_same(compiled(*codes), f(*codes))
    assert compiled.traces == 1


@pytest.mark.parametrize("f", TABLES[:3])
def test_a_longer_table_is_no_larger_graph(f):
    def size(n):
        return len(list(jit(f)._lowered([np.ones(n, int), np.ones(n, int)], {})[0]._task.graph.all_nodes()))

    assert size(20) == size(200)


def test_a_table_holds_pythons_numbers():
    assert {type(x) for row in jit(common_subsequence)(*CODES[0])[1] for x in row} == {int}


def test_the_gradient_through_a_table(backend):
    def f(x):
        path = [0] * len(x)
        for i in range(1, len(x)):
            path[i] = 0.5 * path[i - 1] + x[i]
        return path[-1]

    np.testing.assert_allclose(jit(grad(f))(np.ones(12)), [0, *0.5 ** np.arange(10.0, -1, -1)])


@other
def constants_beyond_64_bits(a, b):
    factorials = [1] * 30
    for i in range(1, 30):
        factorials[i] = factorials[i - 1] * i
    return a / float(factorials[29]), factorials


@other
def shared_rows(a, b):
    grid = [[0] * 12] * 2
    for j in range(12):
        grid[0][j] = a[j]
    return grid


@other
def a_list_that_comes_to_hold_arrays(a, b):
    parts = [0] * 10
    for i in range(10):
        parts[i] = a * i
    return parts


@other
def a_list_that_then_grows(a, b):
    found = [0] * 10
    for i in range(10):
        found[i] = a[i] + b[i]
    found.append(a[0])
    return found[::-1] + [1]  # noqa: RUF005


@other
def sequences_are_compared(a, b):
    x, y = (a[0], b[0]), (a[1], b[1])
    return [
        bool(z) for z in (x == y, x != (a[0], 1), x < y, [a[2], 1] >= [b[2]], x in [(0, 1), y, (a[0], 3)], x == [*x])
    ]


@other
def pairs_are_sorted(a, b):
    pairs = [(a[i], b[i] / 2) for i in range(14)]
    return (
        sorted(pairs),
        sorted(pairs, key=lambda x: x[1], reverse=True),
        sorted(range(14), key=lambda i: (b[i], -a[i])),
    )


@other
def swapped_lists_keep_their_other_names(a, b):
    first, second = [a[0], a[1]], [b[0], b[1]]
    kept = first
    for _ in range(10):
        first, second = second, first
    first[0] = -1
    return kept, second


@other
def a_loop_of_no_steps_leaves_the_list_itself(a, b):
    kept = pair = [a[0], a[1]]
    for _ in range(b[0] // 3):
        pair = [pair[1], pair[0]]
    pair[0] = -1
    return kept, pair


@other
def none_in_a_tuple(a, b):
    def best(x):
        if x[0] > 1:
            return 0.5, None, None
        return 1.5, x[1:], x[1]

    weight, rest, first = best(a)
    return (weight if rest is None else weight * rest.sum()), first, best(b)


@other
def integers_at_first(a, b):
    old = a
    for _ in range(20):
        new = (old + b) / 2
        if abs(new - old).max() < 0.1:
            break
        old = new
    return new


@other
def percent_formats(a, b):
    return "%5.2f%% of %d, %s" % (a.mean(), b.sum(), "all"), "%e" % a[0]  # noqa: UP031


@other
def ties_are_broken_by_a_draw(a, b):
    np.random.seed(1)
    rng, weights = np.random.default_rng(1), (b + 1.0)[a > 0]
    first = np.random.choice([i for i, x in enumerate(a) if x == a.max()])
    return first, rng.choice(np.flatnonzero(b == b.min()), 3), rng.choice(a[a > 0], p=weights / weights.sum())


@other
def strided_views_and_broadcasts(a, b):
    c = a.copy()
    np.lib.stride_tricks.as_strided(c, (3, 2), (4 * c.itemsize, c.itemsize))[:] += b[:2]
    return c, np.broadcast(a[:, None], b).shape


def test_items_other_than_numbers_are_read_at_a_traced_index(backend):
    steps, turns = [(0, 1), (1, 0), (0, -1), (-1, 0)], [[1, 2], [3, 0], [2, 2], [0, 1]]
    weights = [np.arange(n + 1.0) for n in range(4)]

    def walk(a, b):
        x = y = total = 0
        for i in range(len(a)):
            dx, dy = steps[turns[a[i]][b[i] % 2]]
            x, y, total = x + dx, y + dy, total + weights[-b[i]].sum()
        return x, y, total, weights[a[0]]

    compiled = jit(walk)
    for a, b in CODES:
        assert_same(compiled(a, b), walk(a, b))
        assert compiled(a, b)[3] is weights[a[0]]
    assert compiled.traces == 1
    with pytest.raises(IndexError):
        compiled(a + 4, b)


def test_windows_are_collected_at_traced_places(backend):
    def around(x, width):
        return np.array([x[i : i + width : 2] for i in np.flatnonzero(x == 1)])

    compiled = jit(around)
    for a, _ in CODES:
        assert_same(compiled(x := np.r_[1, a, 0, 0], 3), around(x, 3))
    assert compiled.traces == 1
    with pytest.raises(TracingError, match=r"(?s)runs over.*x\[i : i"):
        compiled(np.ones(17, int), 3)


def test_a_loop_that_makes_objects_has_its_count_assumed(backend):
    def summaries(a, b):
        found = []
        for label in np.unique(a):
            found.append({"mean": b[a == label].mean()})
        return found

    for a, b in CODES:
        agrees(summaries, a % 3, b)


def test_widths_from_an_argument_need_one_trace(backend):
    padded = jit(lambda a, n: np.pad(a, ((n, n),)))
    assert [len(padded(a, 2)) for a, _ in CODES] == [18] * 3 and padded.traces == 1


@pytest.mark.parametrize("f", OTHERS)
def test_programs(backend, f):
    for codes in CODES:
        agrees(f, *codes)


def test_what_only_a_list_can_do_is_refused(monkeypatch):
    monkeypatch.setattr("tensorfuse.trace.flow.assuming.MOST", 0)

    def f(a):
        stack = [0] * 4
        stack[a[0]] = 1
        stack.pop()
        return stack

    with pytest.raises(TracingError, match=r"stack\[a\[0\]\] = 1"):
        jit(f)(CODES[0][0])


def doubled(x):
    return 2 * x


def by_name(x):
    return eval("doubled")(x)


def test_what_depends_on_values_or_names():
    def f(a, angles):
        b, z = a * 1.0, np.exp(1j * angles)
        b.resize(len(b) + 2, refcheck=False)
        b[14:16] = [x for x in (a[0], a[1], -1) if x >= 0]
        return by_name(b), np.poly(np.concatenate([z, z.conj()])), np.poly(z), np.roots([1, -3, angles[0]])

    agrees(f, CODES[0][0], np.array([0.5, 1]))


def test_all_the_rows_of_a_large_array_are_views_of_it(backend):
    def f(x):
        x[0] += 1
        y = x * 2
        rows = list(y)
        rows[1] += 1
        return tuple(x.T), rows, rows[2] if x[0, 0] > 0 else rows[3], y, list(x)[::-1]

    ours, plain = (np.arange(2.0**14).reshape(128, 128) for _ in range(2))
    found, wanted = jit(f)(ours), f(plain)
    for x, y in zip((*found, ours), (*wanted, plain), strict=True):
        assert type(x) is type(y) and np.array_equal(x, y)
    columns, rows, third, y, _ = found
    assert third is rows[2] and np.shares_memory(rows[3], y) and np.shares_memory(columns[5], ours)
