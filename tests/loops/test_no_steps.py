"""A loop of no steps has results of the right shapes, and gradients."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorfuse.tensor as T
from tensorfuse import function, scan, shared
from tensorfuse.loops import until


def test_a_shared_variable_ends_as_it_began(backend):
    x, s = T.dvector(), shared(2.0)
    _, updates = scan(lambda a: {s: a}, x)
    f = function([x], [updates[s], T.grad(updates[s] + 0 * s, s)])
    assert_array_equal([f([]), f([5])], [[2, 1], [5, 0]])


def test_a_state_that_may_change_its_shape(backend):
    x, first, w = T.dtensor3(), T.dmatrix(), T.dmatrix()
    h, _ = scan(lambda a, s: T.dot(T.concatenate([s, a], 1), w), x, first)
    found, g = function([x, first, w], [h, T.grad(h[-3:].sum(), w)])(
        np.ones((0, 2, 3)), np.ones((2, 3)), np.ones((6, 3))
    )
    assert found.shape == (0, 2, 3) and g.shape == (6, 3) and not g.any()


def test_a_sequence_shorter_than_its_taps(backend):
    x = T.dmatrix()
    for backwards in (False, True):
        y, _ = scan(lambda a, b, c: a * c, dict(input=x, taps=[-1, 0, 1]), go_backwards=backwards)
        found, g = function([x], [y, T.grad(T.tanh(y).sum(), x)])(np.ones((1, 3)))
        assert found.shape == (0, 3) and g.tolist() == [[0, 0, 0]]


def test_a_loop_that_may_stop_early(backend):
    x, first = T.dmatrix(), T.dvector()
    (h, y), _ = scan(lambda a, s: ([T.tanh(s[::-1] + a), a * 2], until(s.sum() > 9)), x, [first, None])
    found = function([x, first], [h, y, T.grad(h.sum() + y.sum(), first)])(np.ones((0, 3)), np.ones(3))
    assert [item.shape for item in found] == [(0, 3), (0, 3), (3,)]


def test_a_step_that_could_not_be_taken(backend):
    x, w, count = T.dmatrix(), T.dvector(), shared(0)
    steps = (
        lambda row: row[2] + row.max(),
        lambda row: T.dot(row, w),
        lambda row: T.opt.Assert()(row.sum(), w[0] < row.size),
    )
    beside = scan(lambda row: w * 2 + row.sum(), x)[0]
    f = function([x, w], [*(scan(step, x)[0] for step in steps), beside], updates={count: count + 1})
    assert [y.shape for y in f(np.ones((0, 0)), [1, 2, 3])] == [(0,), (0,), (0,), (0, 3)]
    assert [y.tolist() for y in f([[1, 2, 3]], [1, 2, 3])] == [[6], [14], [6], [[8, 10, 12]]]
    assert count.get_value() == 2


@pytest.mark.parametrize("truncate", [-1, 2])
def test_a_sequences_gradient_has_its_shape_where_no_step_shows_it(backend, truncate):
    x = T.dtensor3()

    def last_row_visited(rows):
        return scan(lambda row: (row, until(row.sum() > 2)), rows)[0][-1]

    for step, shapes in (last_row_visited, [(0, 2, 3)]), (lambda rows: rows[1], [(0, 0, 3), (0, 1, 3)]):
        cost = T.sqr(scan(step, x, truncate_gradient=truncate)[0]).sum()
        f = function([x], [T.grad(cost, x), T.grad(cost + x.sum(), x)])
        for shape in shapes:
            assert [g.shape for g in f(np.zeros(shape))] == [shape] * 2
        assert_array_equal(f(np.full((1, 2, 3), 0.5))[0], [[[0] * 3, [1] * 3]])
