"""What holds while a graph is built: types, identity, truth, static shapes and early errors."""

import copy
import math
import pickle
from collections.abc import Iterable
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tests.table.groups import build
from tests.table.inputs import symbols

x, y, m, t4, i = T.fvector("x"), T.fvector("y"), T.fmatrix("m"), T.ftensor4("t4"), T.ivector("i")


def test_constructors():
    assert isinstance(T.fvector, T.TensorType) and x.type == T.fvector and type(x.dtype) is str
    assert (T.bcol(name="c").dtype, T.bcol().broadcastable, T.ztensor7().ndim) == ("int8", (False, True), 7)
    assert T.tensor("uint8", (True,), name="u").type == T.TensorType("uint8", [1])
    assert [v.name for v in T.dmatrices("ab") + T.vectors("one", "two")] == ["a", "b", "one", "two"]
    assert len(T.iscalars(3)) == 3 and T.lscalars("n").name == "n"
    tensorfuse.config.floatX = "float32"
    assert (T.row().dtype, T.matrix(dtype="int8").dtype, T.zeros(2).dtype) == ("float32", "int8", "float32")


def test_conversion():
    assert T.as_tensor_variable(x) is x and T.cast(x, "float32") is x
    assert T.as_tensor_variable(x, ndim=3).broadcastable == (True, True, False)
    assert T.as_tensor_variable(T.row(), ndim=1).broadcastable == (False,)
    assert T.as_tensor_variable([1, 2], name="pair").name == "pair"
    assert T.constant(2, ndim=2).broadcastable == (True, True)
    data = np.ones(2)
    fixed = T.constant(data)
    data[0] = 5
    assert fixed.equals(np.ones(2)) and not fixed.equals(data)


def test_equality_is_identity():
    assert (x == y) is False and (x == 0) is False and (x != y) is True and (x == x) is True
    assert (x == np.float32(0)) is False and not np.zeros(2) == x and np.zeros(2) != x  # noqa: SIM201
    assert x not in [y, np.zeros(2), np.float64(1)] and {x: 1, y: 2}[y] == 2
    assert T.constant(1) is T.constant(1)


def test_truth():
    assert x and x + 1 and T.eq(x, 0)
    for undecided in (lambda: bool(x > 0), lambda: max(x[0], 0), lambda: bool(np.allclose(x, y)), lambda: 0 < x < 1):
        with pytest.raises(TypeError, match="neither true nor false"):
            undecided()


def test_a_shape_is_a_vector_of_known_length():
    rows, columns = m.shape
    assert (rows.dtype, columns.ndim, len(tuple(t4.shape[1:]))) == ("int64", 0, 3)
    assert T.zeros(m.shape).ndim == x.reshape(m.shape).ndim == x.reshape(m.shape[::-1] * 2).ndim == 2
    assert T.get_vector_length(T.concatenate([m.shape, [1], t4.shape[:-1]])) == 6
    assert T.get_scalar_constant_value(T.stack([rows, 3])[1] * T.row().shape[0] + 1) == 4
    assert T.get_scalar_constant_value(T.ones((rows, 2))) == 1 and T.extract_constant(rows) is rows
    with pytest.raises(T.NotScalarConstantError):
        rows.get_scalar_constant_value()


def test_static_questions_do_not_walk_deep_graphs():
    size, vector = m.shape[0], m.shape
    for _ in range(3000):
        size, vector = size + size, vector + 1
    assert T.zeros((size,)).broadcastable == x.reshape((size,)).broadcastable == (False,)
    assert x.reshape(vector, ndim=2).ndim == 2


def test_class_tree_and_open_objects():
    for leaf in (tensorfuse.shared(np.zeros(2)), T.constant(1)):
        assert isinstance(leaf, T.Variable) and not isinstance(leaf, T.TensorVariable)
    assert isinstance(x, Iterable) and x.type() is not x and T.Variable("text").type == "text"
    marked = x.type()
    marked._keras_shape = marked.tag.note = (None,)
    assert not hasattr(marked + 1, "_keras_shape") and not hasattr((marked + 1).tag, "note")
    assert isinstance(T.as_tensor_variable(Mock()), Mock)
    for other in (Mock(), None, "text"):
        with pytest.raises(TypeError):
            x + other
    assert isinstance(x + MagicMock(), Mock)  # its reflected operator gets its turn
    total = before = x
    total += 1
    assert total is not before and x.copy("other").name == "other" and m.T.name == "m.T"


def test_python_functions_build_graphs():
    results = [math.floor(x), math.ceil(x), math.trunc(x), abs(x), round(x), sum([x, y]), *divmod(x, 2)]
    assert all(result.type == x.type for result in results)


REFUSED = [
    (TypeError, "-masks; masks - masks; v & w; ~v; len(v); list(m); v[s]; v[1.5]; complex128_a.astype('float64')"),
    (TypeError, "T.zeros((s, 2)); T.alloc(m, 3); T.concatenate(m); T.concatenate([m, v]); T.concatenate([s, s])"),
    (TypeError, "T.set_subtensor(m, 1); T.set_subtensor(m[0], m); T.sum(m, two); v.sum(acc_dtype='float32')"),
    (TypeError, "m.reshape((1.5, 2)); T.fill_diagonal(ints, s); T.bincount(im); T.batched_dot(s, v); T.take(v, w)"),
    (TypeError, "T.as_tensor_variable('a'); T.as_tensor_variable(v == w); v.astype('text'); v.__setitem__(0, 1)"),
    (ValueError, "list(v); m.reshape(j); m.dimshuffle(1); m.dimshuffle(0, 0, 1); m.sum(2); m.max(-3); m.flatten(3)"),
    (ValueError, "T.cumsum(m, axis=10); m.reshape((-1, -1)); T.tensordot(v, w, 2); T.tile(m, 2, ndim=1); v[::0]"),
    (ValueError, "T.round(v, 'up'); T.concatenate([]); T.concatenate([m, n], 2); T.nonzero(s); T.repeat(v, im); v @ s"),
    (ValueError, "T.einsum('ij', v); T.einsum('i->j', v); T.einsum('i,i', v); T.pad(v, -1); T.pad(m, [1, 2, 3])"),
    (ValueError, "T.diagonal(v); T.flip(m, (0, 0)); T.var(m, 0, True); T.split(v, [1, 3], 3); T.sort(v, kind='best')"),
    (IndexError, "v[0, 0]; m[..., ...]; T.shape_padaxis(v, 3); T.stack([v, w], 2)"),
]


@pytest.mark.parametrize(("error", "case"), [(error, case) for error, text in REFUSED for case in text.split("; ")])
def test_bad_arguments_fail_at_once(error, case):
    with pytest.raises(error):
        build(case, T, symbols(T))


def test_an_axis_error_names_the_variable_and_its_rank():
    with pytest.raises(ValueError, match="Axis 10 is out of range for m, which has rank 2"):
        T.cumsum(m, axis=10)


def test_op_classes_recognise_nodes():
    nodes = {
        T.DimShuffle: m.T, T.Subtensor: m[1:], T.AdvancedSubtensor1: m[i], T.AdvancedSubtensor: m[i, i],
        T.IncSubtensor: T.inc_subtensor(m[0], 1), T.Dot: T.dot(m, x), T.Sum: m.sum(), T.Shape: m.shape,
        T.Reshape: m.flatten(), T.Join: T.concatenate([x, y]), T.Alloc: T.zeros(3), T.Elemwise: x + y,
        T.Rebroadcast: T.addbroadcast(x, 0), T.opt.Assert: T.opt.assert_op(x, 1), T.CAReduce: m.max(),
    }  # fmt: skip
    for kind, variable in nodes.items():
        assert isinstance(variable.owner.op, kind) and not isinstance(T.sort(x).owner.op, kind)
    assert not isinstance(m[1:].owner.op, T.AdvancedSubtensor1) and m[i].owner.inputs == [m, i]


def test_op_classes_build_graphs():
    a, k = T.constant(value := np.arange(6.0).reshape(2, 3)), T.constant(1)
    pairs = [
        (T.DimShuffle((False, False), [1, "x", 0])(a), value.T[:, None]),
        (T.Subtensor([k.type, slice(k.type, None)])(a, k, k), value[1, 1:]),
        (T.IncSubtensor([0], set_instead_of_inc=True)(a, 9), [[9, 9, 9], value[1]]),
        (T.AdvancedIncSubtensor1()(a, 1, [0, 0]), value + [[2], [0]]),
        (T.Sum(axis=0)(a), value.sum(0)),
        (T.CAReduce(T.maximum.scalar_op, 1)(a), value.max(1)),
        (T.Reshape(1)(a, [-1]), value.ravel()),
        (T.Split(2)(a, 1, [1, 2])[1], value[:, 1:]),
        (T.AllocDiag(1, 2, 0)(a).diagonal(1, 2, 0), value),
        (T.Rebroadcast((0, True))(a[:1]) + a, value[:1] + value),
        (T.extra_ops.CumOp(1, "mul")(a), value.cumprod(1)),
        (T.opt.make_vector(k, 2), [1, 2]),
    ]
    for got, (_, expected) in zip(tensorfuse.function([], [graph for graph, _ in pairs])(), pairs, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_canonical_slices():
    start, stop, step = T.lscalars(3)
    window, direction = T.get_canonical_form_slice(slice(start, stop, step), 5)
    canonical = tensorfuse.function([start, stop, step], [window.start, window.stop, window.step, direction])
    for bounds in [(a, b, c) for a in (-7, -2, 0, 3, 9) for b in (-7, -1, 2, 9) for c in (-2, -1, 1, 3)]:
        *parts, sign = map(int, canonical(*bounds))
        assert min(parts) >= 0 and list(range(5)[slice(*parts)][::sign]) == list(range(5)[slice(*bounds)])


def test_load_reads_the_file_on_each_call(tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones(2))
    total = tensorfuse.function([], T.load(path, "float64", (False,)).sum())
    assert total() == 2
    np.save(path, np.ones(3))
    assert total() == 3


def test_composed_graphs_pickle():
    graph = T.alloc(m, 2, 2).sum() + (x > 0).sum()
    for a, b, result in (pickle.loads(pickle.dumps((m, x, graph))), copy.deepcopy((m, x, graph))):
        assert result.eval({a: [[1, 2]], b: [1, -1]}) == 7


def test_a_star_import_brings_only_theanos_names():
    names = {}
    exec("from tensorfuse.tensor import *", names)
    assert {"dot", "fmatrix", "grad", "sort", "nnet"} <= set(names) and not {"abs", "linspace", "array"} & set(names)
    assert callable(T.var) and callable(T.sort) and not hasattr(T, "no_such_name")
