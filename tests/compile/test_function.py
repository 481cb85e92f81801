import copy
import re
from collections import OrderedDict

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import In, function, shared
from tensorfuse.graph.equality import is_same_graph
from tensorfuse.graph.errors import MissingInputError, UnusedInputError
from tensorfuse.graph.traversal import inputs


def test_inputs_are_filtered_strictly(backend):
    tensorfuse.config.floatX = "float32"
    x, s, i = T.vector("x"), T.scalar("s"), T.ivector("i")
    f = function([x, s, i], [x * s, i + 1])
    scaled, moved = f([1, 2], 0.1, [1, 2])
    assert scaled.dtype == "float32" and moved.tolist() == [2, 3]
    good = {"x": [1, 2], "s": 0.1, "i": [1]}
    for name, bad in [("x", np.ones(2)), ("x", [0.1, 0.2]), ("i", np.ones(2, "int64")), ("x", [[1]]), ("x", "text")]:
        with pytest.raises(TypeError, match=f"'{name}'.*test_function.py"):
            f(**{**good, name: bad})
    assert function([i], i * 1, allow_input_downcast=True)([1.7]).tolist() == [1]


def test_errors_when_compiling():
    x, y, w = T.vector("x"), T.vector("y"), shared(np.zeros(2), "w")
    with pytest.raises(UnusedInputError, match="'y'"):
        function([x, y], x * 2)
    with pytest.raises(UnusedInputError):
        (x * 2).eval({x: [1], y: [1]})
    with pytest.raises(MissingInputError, match=r"(?s)'y'.*test_function.py"):
        function([x], x + y)
    with pytest.raises(TypeError, match="'w'"):
        function([w], w * 2)
    with pytest.raises(TypeError, match="astype"):
        function([], [], updates=[(shared(np.float32(0)), w.sum())])
    with pytest.raises(TypeError, match="patternbroadcast"):
        function([], [], updates=[(w, w.sum(keepdims=True))])
    with pytest.raises(ValueError, match="two updates"):
        function([], [], updates=[(w, w), (w, w + 1)])
    with pytest.raises(TypeError, match="replacement for 'x'"):
        function([], x, givens={x: T.cast(w, "float32")})
    with pytest.raises(ValueError, match="backend="):
        function([x], x, mode="jax")


def test_defaults_names_and_return_structure(backend):
    x, y = T.scalar("x"), T.scalar("y")
    f = function([x, In(y, value=2)], OrderedDict(product=x * y, same=x))
    assert f(3) == {"product": 6, "same": 3} and f(y=1, x=5)["product"] == 5
    assert type(f(3)["product"]) is np.ndarray
    with pytest.raises(TypeError, match="Missing required input: x"):
        f()
    assert function([], [])() == [] and function([])() == []
    total = function([x, In(y, value=0, update=x + y)], (y,))
    assert [total(2), total(3), total(0)] == [[0], [2], [5]]


def test_results_alias_nothing(backend):
    x, s = T.matrix("x"), shared(np.ones((2, 2)))
    doubled = x * 2
    f = function([x], [x, x.T, s, s[0], doubled, doubled, T.zeros_like(x), T.constant([1.0, 2.0])])
    value = np.ones((2, 2))
    for _ in range(2):
        results = f(value)
        for k, (result, total) in enumerate(zip(results, [4, 4, 4, 2, 8, 8, 0, 3], strict=True)):
            assert result.sum() == total, k
            result[...] = 7
    assert value.sum() == 4 and s.get_value().sum() == 4


def test_updates_are_simultaneous_and_may_change_shape(backend):
    a, b, c, n = shared(np.arange(2.0)), shared(np.ones(2)), shared(np.zeros(1)), shared(5)
    m, x, kept = shared(np.arange(4.0).reshape(2, 2)), T.vector(), shared(np.zeros(2))
    f = function([x], [a], updates=[(a, b), (b, a), (c, T.concatenate([c, a])), (n, 0), (m, m + m.T), (kept, x)])
    value = np.array([8.0, 9.0])
    assert f(value)[0].tolist() == [0, 1] and f(value)[0].tolist() == [1, 1]
    value[:] = 0
    assert c.get_value().tolist() == [0, 0, 1, 1, 1] and n.get_value() == 0 and kept.get_value().tolist() == [8, 9]
    assert m.get_value().tolist() == [[0, 6], [6, 12]]


def test_an_update_in_place_reads_the_old_value(backend):
    table, other = shared(np.arange(6.0).reshape(3, 2)), shared(np.zeros((3, 2)))
    i = T.lvector()
    f = function([i], table[i], updates=[(table, T.inc_subtensor(table[i], table[:2])), (other, other - table)])
    assert f([1, 1]).tolist() == [[2, 3], [2, 3]]
    assert table.get_value().tolist() == [[0, 1], [4, 7], [4, 5]] and other.get_value()[1].tolist() == [-2, -3]


def test_default_updates_and_clones(backend):
    count = shared(0)
    assert not hasattr(count, "default_update")
    count.default_update = count + 1
    assert [int(count.eval()) for _ in range(3)] == [0, 1, 2]
    function([], count, no_default_updates=True)()
    assert count.get_value() == 3
    w = shared(1.0)
    twin = tensorfuse.clone(w, share_inputs=False)
    twin.default_update = twin * 2
    assert function([], w + 0 * twin)() == 1 and w.get_value() == 2 and not hasattr(w, "default_update")


def test_borrowing():
    value = np.zeros(2)
    copied, borrowed = shared(value), shared(value, borrow=True)
    f = function([], [copied.sum(), borrowed.sum()])
    value[0] = 1
    copied.get_value()[1] = 5
    assert f() == [0, 1]
    copied.get_value(borrow=True)[1] = 2
    assert f() == [2, 1]


def test_a_borrowed_array_is_seen_and_an_argument_is_never_changed(backend):
    w, x = shared(np.ones(3)), T.vector()
    f = function([x], w.sum(), updates=[(w, w + x)])
    f(np.ones(3))
    alias = w.get_value(borrow=True)
    alias[0] = 10
    assert f(alias) == 14
    assert alias.tolist() == [10, 2, 2] and w.get_value().tolist() == [20, 4, 4]


def test_shared_ignores_floatx():
    tensorfuse.config.floatX = "float32"
    assert (shared(1).dtype, shared(0.1).dtype) == ("int64", "float64")
    assert not hasattr(shared([1, 2]), "dtype") and shared([1, 2]).get_value() == [1, 2]
    rate = shared(np.float32(1), "rate")
    rate.set_value(0.1)
    with pytest.raises(TypeError, match="'rate'"):
        rate.set_value(np.array(0.1))
    assert rate.get_value() == np.float32(0.1)


def test_givens_and_cutting_the_graph(backend):
    x, i, data = T.vector("x"), T.lscalar("i"), shared(np.arange(5.0))
    f = function([i], x.sum(), givens={x: data[2 * i : 2 * (i + 1)]})
    assert [f(k) for k in range(3)] == [1, 5, 4]
    hidden = T.exp(x)
    assert function([hidden], (hidden + data).sum(), givens=[(data, np.ones(1))])([2]) == 3
    y, z = T.vectors("yz")
    assert function([z], x - y, givens=[(x, z * 2), (y, x + 1)])([5]) == -1
    assert tensorfuse.clone(x - y, replace={x: y, y: x}).eval({x: [1], y: [3]}) == 2
    assert tensorfuse.clone(x * 2, replace={x: x + 1}).eval({x: [1]}) == 4


def test_sizes_from_shapes_and_slices_past_the_end(backend):
    x = T.vector()
    f = function([x], [T.arange(x.shape[0] + 1), x[1:3], x[-3:]])
    assert [r.tolist() for r in f([1, 2, 3])] == [[0, 1, 2, 3], [2, 3], [1, 2, 3]]
    assert [r.tolist() for r in f([1, 2])] == [[0, 1, 2], [2], [1, 2]]


def test_a_failing_call_names_its_cause_and_changes_nothing(backend):
    w, count = shared(np.ones((3, 2)), "weights"), shared(0, "count")
    x, i, d = T.matrix("images"), T.lvector("labels"), T.lvector("divisor")
    scores = T.dot(x, w)
    picked = w[i + count * 0]
    cost = scores.sum() + picked.sum() + (i // d).sum() + (i**d).sum()
    f = function([x, i, d], cost, updates=[(w, T.inc_subtensor(picked, 1)), (count, count + 1)])
    cases = [
        (ValueError, (np.ones((2, 4)), [0], [1]), r"'images'.*\(2, 4\).*'weights'.*scores = T.dot\(x, w\)"),
        (IndexError, (np.ones((2, 3)), [3], [1]), r"index 3.*'weights'.*'labels'.*picked = w"),
        (ZeroDivisionError, (np.ones((2, 3)), [0], [0]), "'divisor'"),
        (ValueError, (np.ones((2, 3)), [0], [-1]), "negative integer powers"),
        (ValueError, (np.ones((2, 3)), [0, 1], [1]), "'labels'.*'divisor'"),
    ]
    for calls in range(2):
        before = w.get_value()
        for error, arguments, message in cases:
            with pytest.raises(error, match=re.compile(message, re.S)):
                f(*arguments)
            assert count.get_value() == calls and (w.get_value() == before).all()
        f(np.ones((2, 3)), [-1], [1])
    assert w.get_value()[:, 0].tolist() == [1, 1, 3]


def test_an_index_is_checked_on_every_call(backend):
    x, i = T.vector("x"), T.iscalar("i")
    f = function([x, i], x[i])
    assert [f([1, 2, 3], k % 6 - 3) for k in range(99)] == [1, 2, 3] * 33
    with pytest.raises(IndexError, match="'x'"):
        f([1, 2, 3], 3)


def test_graph_walking():
    a, b, c = T.scalars("abc")
    assert inputs([a + b, b + c]) == [b, c, a] and (b - a).owner.inputs == [b, a]
    assert is_same_graph(a * 2.5 + b, a * 2.5 + b) and not is_same_graph(a + b, b + a)
    assert is_same_graph(a + b, c + b, givens={a: c})


def test_copies_of_a_function():
    w, other = shared(1.0), shared(10.0)
    f = function([], w, updates={w: w + 1})
    assert (f.copy()(), f.copy(swap={w: other})(), f.copy(delete_updates=True)()) == (1, 10, 2)
    apart = copy.deepcopy(f)
    assert (apart(), apart(), w.get_value(), other.get_value()) == (2, 3, 2, 11)


def test_engine_arrays_go_in_and_come_out(backend):
    x, w = T.matrix("x"), shared(np.ones((2, 2)))
    f = function([x], x + w, native_outputs=True)
    first = f(np.ones((2, 2)))
    package = {"jax": "jax", "torch": "torch", "tensorflow": "tensorflow", "mxnet": "mxnet"}.get(backend, "numpy")
    assert type(first).__module__.startswith(package)
    w.set_value(first)
    step = function([x], x.sum(), updates={w: w + x})
    assert step(f(first)) == 16 and step(first) == 8 and w.get_value().tolist() == [[8, 8], [8, 8]]
    assert function([x], x.sum(), backend="numpy")(first) == 8


def test_a_sliding_window_stays_on_the_engine_until_it_runs_off_the_end(backend):
    x, n = T.vector(), T.lscalar()
    sums, _ = tensorfuse.scan(lambda t: x[2 * t : 2 * (t + 1)].sum(), T.arange(n))
    f = function([x, n], [sums, T.grad((sums**2).sum(), x)])
    assert [r.tolist() for r in f([1, 2, 3, 4, 5], 2)] == [[3, 7], [6, 6, 14, 14, 0]]
    assert backend == "mxnet" or "driven" not in f.explain()
    assert [r.tolist() for r in f([1, 2, 3, 4, 5], 3)] == [[3, 7, 5], [6, 6, 14, 14, 10]]
