import io
import math

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function, scalar, shared
from tensorfuse.compile import as_op
from tensorfuse.compile.mode import NanGuardMode
from tensorfuse.compile.profiling import ProfileStats
from tensorfuse.gradient import NullTypeGradError
from tensorfuse.printing import Print


class Cube(tensorfuse.Op):
    __props__ = ()

    def make_node(self, x):
        x = T.as_tensor_variable(x)
        return tensorfuse.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        if (inputs[0] > 100).any():
            raise OverflowError("too big")
        output_storage[0][0] = inputs[0] ** 3

    def grad(self, inputs, gradients):
        return [3 * inputs[0] ** 2 * gradients[0]]


class Hypot(scalar.BinaryScalarOp):
    def impl(self, x, y):
        return math.hypot(x, y)

    def grad(self, inputs, gradients):
        return [gradients[0] * x / self(*inputs) for x in inputs]


class StraightThroughRound(scalar.UnaryScalarOp):
    def c_code(self, node, name, inputs, outputs, sub):
        return f"{outputs[0]} = round({inputs[0]});"

    def grad(self, inputs, gradients):
        return gradients


@as_op([T.dvector], [T.dvector])
def positives(x):
    return x[x > 0]


def test_users_ops_run_in_graphs_and_loops(backend):
    x, w = T.dvector("x"), shared(1.0)
    steps, _ = tensorfuse.scan(lambda item, total: total + Cube()(item * w), x, T.constant(0, dtype="float64"))
    f = function([x], [steps, T.grad(steps[-1], x), positives(x * 2) + 1], updates={w: w * 1})
    assert [r.tolist() for r in f([1, -2])] == [[1, -7], [3, 12], [3]]
    assert "host node: Cube" in f.explain()
    with pytest.raises(OverflowError, match="(?s)too big.*Cube"):
        f([101])
    with pytest.raises(NullTypeGradError, match="no grad method"):
        T.grad(positives(x).sum(), x)


def test_scalar_ops_in_elemwise(backend):
    x, y = T.dvector(), T.dscalar()
    length = T.Elemwise(Hypot(scalar.upgrade_to_float))(x, y)
    assert [r.tolist() for r in function([x, y], [length, *T.grad(length.sum(), [x, y])])([3, 0], 4)] == [
        [5, 4],
        [0.6, 0],
        1.8,
    ]
    rounded = T.Elemwise(StraightThroughRound(scalar.same_out_nocomplex))(x)
    f = function([x], [rounded, T.grad((rounded * 2).sum(), x), T.Elemwise(scalar.neg)(x)])
    assert [r.tolist() for r in f([0.5, -2.5])] == [[1, -3], [2, 2], [-0.5, 2.5]]
    assert "host nodes: none" in f.explain()


def test_print_and_assert(backend, capsys):
    x = T.dvector("x")
    checked = T.opt.Assert("x must be short")(Print("seen", attrs=["shape"])(x * 2), x.sum() < 5)
    f = function([x], checked.sum())
    assert f([1, 2]) == 6 and capsys.readouterr().out == "seen shape = (2,)\n"
    with pytest.raises(AssertionError, match="x must be short"):
        f([5])


def test_nan_guard_mode(backend):
    x, count = T.dvector("x"), shared(0)
    f = function([x], T.log(x).sum(), updates={count: count + 1}, mode=NanGuardMode(True, True, True))
    assert f([1]) == 0
    with pytest.raises(AssertionError, match="NaN detected in the result of log of 'x'.*test_users_ops.py"):
        f([-1])
    assert count.get_value() == 1


def test_profile(backend):
    x, out = T.dvector(), io.StringIO()
    f = function([x], T.tanh(x), profile=ProfileStats(atexit_print=False))
    f([1]), f([2])
    f.profile.summary(out)
    assert "Time in 2 calls" in out.getvalue() and list(f.profile.op_time()) == ["tanh"]


def test_test_values():
    with tensorfuse.config.change_flags(compute_test_value="raise"):
        x, y = T.dmatrix("x"), T.dmatrix("y")
        x.tag.test_value = np.ones((2, 3))
        assert (x * 2).sum().tag.test_value == 12 and T.grad((x * x).sum(), x).tag.test_value.sum() == 12
        with pytest.raises(ValueError):
            T.dot(x, x)
        with pytest.raises(ValueError, match="y has no test value"):
            x + y
        assert function([x], x.sum())(np.ones((1, 1))) == 1


def test_a_subclass_keeps_its_own_gradient():
    class Through:
        def L_op(self, inputs, outputs, gradients):
            return gradients

    class Round(Through, scalar.RoundHalfToEven):
        pass

    class Floor(Through, T.Elemwise):
        pass

    x = T.dvector()
    ys = [T.Elemwise(Round(scalar.same_out))(x), Floor(scalar.floor)(x)]
    results = function([x], ys + [T.grad((3 * y).sum(), x) for y in ys])([1.5])
    assert [r.item() for r in results] == [2, 1, 3, 3] and isinstance((x + x).owner.op.scalar_op, scalar.Add)
