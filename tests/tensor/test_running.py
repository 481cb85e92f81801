"""What holds when a function runs, on every backend: checks of values, and shapes that change between calls."""

import tracemalloc

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tests.table.groups import build, used
from tests.table.inputs import VALUES, symbols

#: Each case, a change to its inputs that makes it invalid, and the error. No two cases share the input that changes.
CHECKED = [
    ("v + w", {"w": [1.0]}, ValueError),
    ("T.addbroadcast(one, 0)", {"one": [1.0, 2]}, ValueError),
    ("u[i]", {"i": [0, 3, 0, 0]}, IndexError),
    ("u[back]", {"back": -4}, IndexError),
    ("T.inc_subtensor(v[j], 1)", {"j": [0, 0, 0, 4]}, IndexError),
    ("T.dot(m, k)", {"k": np.ones((3, 2))}, ValueError),
    ("T.tensordot(t, n)", {"n": np.ones((4, 3))}, ValueError),
    ("q.reshape((-1, 3))", {"q": np.ones((2, 2))}, ValueError),
    ("T.alloc(flat, 3, 4)", {"flat": np.ones((2, 4))}, ValueError),
    ("pos.max()", {"pos": np.zeros(0)}, ValueError),
    ("ints // three", {"three": 0}, ZeroDivisionError),
    ("ints ** two", {"two": -1}, ValueError),
    ("T.extra_ops.to_one_hot(labels, 4)", {"labels": [0, 0, 0, 0, 4]}, IndexError),
    ("T.opt.Assert('s must be positive')(v, s > 0)", {"s": -1.0}, AssertionError),
    ("T.specify_shape(unit, [4])", {"unit": [1.0]}, AssertionError),
    ("T.choose(perm % 5, m.T[:, :1])", {"perm": [0, 0, 0, 4]}, ValueError),
]


def test_bad_values_raise_and_the_function_survives(backend):
    variables, names = symbols(T), used(case for case, *_ in CHECKED)
    function = tensorfuse.function([variables[name] for name in names], [build(c[0], T, variables)[0] for c in CHECKED])
    good = {name: VALUES[name] for name in names}
    first = function(**good)
    for case, change, error in CHECKED:
        with pytest.raises(error):
            function(**good | change)
            pytest.fail(f"{case} accepted {change}")
    for before, after in zip(first, function(**good), strict=True):
        np.testing.assert_allclose(before, after)


def test_an_index_is_checked_on_every_call(backend):
    x, i = T.dvector("x"), T.lscalar("i")
    pick = tensorfuse.function([x, i], x[i])
    assert [pick([1, 2, 3], step % 3) for step in range(99)] == [1, 2, 3] * 33
    with pytest.raises(IndexError, match="'x'"):
        pick([1, 2, 3], 3)


def test_sizes_follow_the_inputs(backend):
    x, y = T.dvector("x"), T.dvector("y")
    outputs = [
        T.arange(x.shape[0] + 1),
        T.roll(x, 1),
        T.pad(x, 2, "reflect"),
        T.broadcast_to(y, x.shape),
        x[:2],
        x[-9:],
    ]
    function = tensorfuse.function([x, y], outputs)
    for a, b in [([1.0, 2], [5.0, 6]), ([1.0, 2, 3], [5.0]), ([4.0], [5.0])]:
        expected = [range(len(a) + 1), np.roll(a, 1), np.pad(a, 2, "reflect"), np.broadcast_to(b, len(a)), a[:2], a]
        assert [value.tolist() for value in function(a, b)] == [list(value) for value in expected]


def test_an_input_that_gives_only_its_type_is_still_used():
    s, row = T.dscalar("s"), T.drow("row")
    ones, zeros = tensorfuse.function([s, row], [T.ones_like(s), T.zeros((row.shape[0], 2))])(3, [[1, 2]])
    assert ones == 1 and zeros.shape == (1, 2)


def test_writing_through_a_reshape_or_a_dimshuffle():
    m = T.constant(np.zeros((2, 3)))
    assert T.set_subtensor(m[:, 1:].T, [[1, 2], [3, 4]]).eval().tolist() == [[0, 1, 3], [0, 2, 4]]
    assert T.inc_subtensor(m[:, 1:].flatten(), [1, 2, 3, 4]).eval().tolist() == [[0, 1, 2], [0, 3, 4]]


def _random_entry(random, n):
    def bound():
        return None if random.rand() < 0.4 else int(random.randint(-n - 2, n + 3))

    entries = [
        slice(bound(), bound(), [None, 1, 2, -1, -3][random.randint(5)]),
        slice(None),
        int(random.randint(-n, n)),
        random.randint(-n, n, [(2,), (1,), (3, 1)][random.randint(3)]),
    ]
    return entries[random.randint(len(entries))]


def test_random_keys_agree_with_numpy():
    random, value, x = np.random.RandomState(0), np.arange(24.0).reshape(2, 3, 4), T.dtensor3("x")
    for _ in range(150):
        key = [_random_entry(random, n) for n in value.shape[: random.randint(1, 4)]]
        if random.rand() < 0.3:
            key.insert(random.randint(len(key) + 1), None)
        key, added = tuple(key), value.copy()
        np.add.at(added, key, value[key])
        read, written = tensorfuse.function([x], [x[key], T.inc_subtensor(x[key], x[key])])(value)
        assert np.array_equal(read, value[key]) and np.array_equal(written, added), key


def test_searching_and_convolving_take_no_memory_for_pairs():
    x, y, n = T.dvector("x"), T.dvector("y"), 4000
    function = tensorfuse.function([x, y], [T.isin(x, y), T.convolve(x, y)])
    a, b = np.arange(float(n)), np.arange(0.0, 2 * n, 2)
    function(a[:9], b[:9])
    tracemalloc.start()
    found, convolved = function(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * n / 4 and np.array_equal(found, a % 2 == 0)
    np.testing.assert_allclose(convolved, np.convolve(a, b))
    for values, wanted in [([0.0, np.nan, np.inf], [np.nan, np.inf]), ([0.0], []), ([], [1.0]), ([True], [False])]:
        assert T.isin(np.array(values), np.array(wanted)).eval().tolist() == np.isin(values, wanted).tolist()
