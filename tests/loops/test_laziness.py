"""A branch's work is done once if it is taken, and not at all if it is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse.tensor as T
from tensorfuse import function, scan, shared
from tensorfuse.compile.ops import as_op
from tensorfuse.ifelse import ifelse


@pytest.mark.parametrize("taken", [0, 1])
def test_a_gradient_does_not_repeat_the_branch(backend, taken):
    runs = []
    counted = as_op([T.dvector], [T.dvector])(lambda v: runs.append(1) or v.copy())
    x, flag, weights = T.dvector(), T.iscalar(), [shared(np.ones(2)) for _ in range(5)]
    h = counted(x)
    for w in weights:
        h = T.tanh(h * w)
    cost = ifelse(flag, h, x).sum()
    found = function([x, flag], [cost, *T.grad(cost, weights)])([1, 2], taken)
    assert len(runs) == taken and np.all(found[1:]) == bool(taken)


def test_the_products_of_a_gradient_are_linear_in_the_layers():
    x, flag, weights = T.dmatrix(), T.iscalar(), [shared(np.eye(2)) for _ in range(20)]
    h = x
    for w in weights:
        h = T.tanh(h @ w)
    cost = ifelse(flag, h, x).sum()
    plan = function([x, flag], [cost, *T.grad(cost, weights)], backend="numpy")._compiled().plan
    assert sum(node.op.name == "matmul" for node in plan.graph.all_nodes()) == 59


def test_work_that_two_branches_share_is_still_lazy(backend):
    x, i, flag = T.dvector(), T.lscalar(), T.iscalar()
    y = x[i]
    f = function([x, i, flag], [ifelse(flag, y, x.sum()), ifelse(flag, 2 * y, x.sum())])
    assert_allclose([f([1, 2], 9, 0), f([1, 2], 1, 5)], [[3, 3], [2, 4]])


def test_a_shape_alone_is_right_where_it_depends_on_the_work(backend):
    x, k = T.dvector(), T.lscalar()
    rest = x[k:]
    chosen = ifelse(k > 0, rest[-2:], rest[-3:-1])
    kept = shared(np.arange(5.0))
    _, updates = scan(lambda limit: {kept: kept[(kept > limit).nonzero()]}, x)
    assert function([x, k], chosen.shape)([1, 2], 1) == [1]
    assert function([x], updates[kept].shape)([0, 2]) == [2]
