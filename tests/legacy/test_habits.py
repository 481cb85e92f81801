"""What the real Theano, old NumPy and Python 2 did that programs lean on. It holds under the runner alone."""

import numpy as np
import pytest
import scipy.sparse

import tensorfuse
import tensorfuse.tensor as T

THEANO = """
    import numpy as np, theano, theano.tensor as T
    from theano.sandbox.rng_mrg import MRG_RandomStreams

    h, x = T.dmatrix(), T.dvector()
    gate = T.alloc(1.0, h.shape[0], 1)[:, None]
    assert gate.ndim == 2 and (gate * h).sum().eval({h: np.ones((3, 2))}) == 6
    assert np.atleast_1d(x)[0] is x and np.array([x, h])[1] is h

    pick = MRG_RandomStreams(1).multinomial(pvals=h, dtype="float64")
    assert T.grad((pick + 3 * h).sum(), h).eval({h: [[0.25, 0.75]]}).tolist() == [[3, 3]]

    sums, _ = theano.scan(lambda a, s: s + a, x, T.zeros((), "float64"))
    assert isinstance(sums.owner.op, T.Subtensor) and sums.owner.inputs[0].eval({x: [1, 2]}).tolist() == [0, 1, 3]
    assert T.grad(sums.sum(), x).eval({x: [1, 2]}).tolist() == [2, 1]

    T.tanh.name, T.tanh.params = "squash", []
    assert T.tanh.name == "squash" and abs(T.tanh(x).eval({x: [1]}) - np.tanh(1)) < 1e-14

    star = {}
    exec("from theano.tensor import *", star)
    assert star["theano"] is theano and star["np"].pi == np.pi

    theano.config.device = "gpu"
    assert (theano.shared(1) + 1).eval() == 2
"""


def test_theanos_habits(run, backend):
    if backend == "theano":
        pytest.skip("the real Theano cannot run beneath the hook")
    run("--backend", backend, "old.py", files={"old.py": THEANO}, CUDA_VISIBLE_DEVICES="")


def test_a_new_program_keeps_its_meaning():
    assert T.alloc(1.0, 3, 1)[:, None].ndim == 3


OLD_NUMPY = """
    import numpy as np

    rows = np.asarray([[1, 2], [3]])
    assert rows.dtype == object and rows[1] == [3] and np.array([np.ones(2), np.ones(3)]).shape == (2,)
    a = np.arange(6).reshape(2.0, 3)
    assert np.zeros(6 / 2).shape == (3,) and np.linspace(0, 1, 3.0)[1] == 0.5
    assert a[1.0, 2] == 5 and a[[slice(None), 1]].tolist() == [1, 4] and a[[1, 0]][0, 0] == 3
    a[0, : 4 / 2] = 9
    a[1, 1] = np.array([7])
    assert a.tolist() == [[9, 9, 2], [3, 7, 5]] and float(np.array([[2.0]])) == 2
    assert np.vstack(row for row in a).shape == (2, 3)
    assert (1 if a == None else 2) == 2 and a != [] and not a == "auto" and (a == None).shape == (2, 3)
    none = a[:0]
    assert not none and (1 if none or none.T else 2) == 2
    class Closes:
        def __del__(self):
            if self:
                print("closed at exit")
    kept = Closes()
    try:
        [1, 2][1.0]
    except TypeError:
        print("lists are as they were")
"""


def test_old_numpy(run):
    assert run("old.py", files={"old.py": OLD_NUMPY}).stdout == "lists are as they were\nclosed at exit\n"
    run("--no-restore", "old.py", status=1)


def test_old_numpy_reaches_libraries_that_were_made_for_theano(run):
    files = {"go.py": "import sys; sys.path.append('site-packages'); import old; print(old.n); import new"}
    for name, about in (("old", "Requires-Dist: Theano"), ("new", "")):
        files[f"site-packages/{name}/__init__.py"] = "import numpy; n = len(numpy.zeros(2.0))"
        files[f"site-packages/{name}-1.dist-info/METADATA"] = about
    done = run("go.py", files=files, status=1)
    assert done.stdout == "2\n" and "TypeError" in done.stderr


BYTES = r"""
    import struct, numpy as np
    with open('vectors.bin', 'wb') as f:
        f.write('2 1\n' + 'caf\xc3\xa9 '.decode('latin1').encode('latin1') + struct.pack('f', 1.5))
    f = open('vectors.bin', 'rb')
    count, size = map(int, f.readline().split())
    word = []
    while True:
        letter = f.read(1)
        if letter == ' ':
            break
        word.append(letter)
    print count, len(word), np.fromstring(f.read(4), 'float32')[0], ord(word[-1]), f.read(1) == ''
    print [line.split(' ')[0] for line in open('vectors.bin', 'rb')][0], 'ab'.encode('hex')
    class Note(object):
        __slots__ = ['pitch']
        pitch = property(lambda self: 60)
        class __metaclass__(type):
            kind = 'event'
    print Note().pitch, Note.kind
"""


def test_python_2_has_one_type_for_bytes_and_text(run):
    assert run("--py2", "old.py", files={"old.py": BYTES}).stdout == "2 5 1.5 169 True\n2 6162\n60 event\n"


def test_inplace_ops_and_containers(backend):
    from tensorfuse.tensor import inplace

    x, w = T.dvector("x"), tensorfuse.shared(np.ones(2), "w")
    f = tensorfuse.function([x], inplace.add_inplace(x * 1, w))
    f.container[w].value = np.array([2.0, 3.0])
    assert f([1, 1]).tolist() == [3, 4] and w.get_value().tolist() == [2, 3]


def test_arrays_of_an_npz(tmp_path):
    np.savez(tmp_path / "weights.npz", W=np.eye(2))
    assert tensorfuse.legacy.load_arrays(tmp_path / "weights.npz")["W"].tolist() == [[1, 0], [0, 1]]


def test_complex_numbers_have_numpys_order(backend):
    if backend == "mxnet":
        pytest.skip("MXNet has no complex numbers")
    x, y = T.zvectors("x", "y")
    a, b = np.array([1 + 1j, 1 + 2j, 0 + 9j, 1 + 2j]), np.array([1 + 2j, 1 + 2j, 1 - 9j, complex(0, np.nan)])
    names = ["less", "less_equal", "greater", "greater_equal", "maximum", "minimum"]
    found = tensorfuse.function([x, y], [*(getattr(T, name)(x, y) for name in names), x.max(), x.min()])(a, b)
    with np.errstate(invalid="ignore"):
        expected = [*(getattr(np, name)(a, b) for name in names), a.max(), a.min()]
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


def test_the_gradient_by_a_condition_is_zero(backend):
    c, x = T.dscalar("c"), T.dvector("x")
    slopes = T.grad(tensorfuse.ifelse.ifelse(c, x, 2 * x).sum(), [c, x])
    assert [g.tolist() for g in tensorfuse.function([c, x], slopes)(0, [1, 1])] == [0, [2, 2]]


def test_lstsq_takes_a_cutoff_of_one_for_none(backend):
    solution = T.nlinalg.lstsq()(np.c_[[0.0, 1, 2], np.ones(3)], np.array([1.0, 3, 5]), 1)[0]
    np.testing.assert_allclose(solution.eval(), [2, 1], 1e-6)


def test_the_shape_of_a_sparse_matrix_is_checked(backend):
    x = tensorfuse.sparse.csr_matrix("x", "float64")
    f = tensorfuse.function([x], T.specify_shape(x, (2, 2)))
    assert f(scipy.sparse.eye(2, format="csr")).sum() == 2
    with pytest.raises(AssertionError, match="specify_shape"):
        f(scipy.sparse.eye(3, format="csr"))


def test_profile_mode_and_scikit_learns_old_modules(run):
    code = """
        import theano, theano.tensor as T
        from sklearn.preprocessing.label import LabelBinarizer
        from sklearn.grid_search import GridSearchCV
        mode, x = theano.ProfileMode(optimizer="fast_run", linker=theano.gof.OpWiseCLinker()), T.vector()
        f = theano.function([x], T.tanh(x), mode=mode)
        f([1]), f([2]), mode.print_summary()
        assert mode.profile.fct_callcount == 2
    """
    assert "tanh" in run("old.py", files={"old.py": code}).stdout


def test_an_input_that_only_the_function_reads_is_not_unused_by_its_rop(backend):
    x, v = T.dvectors("x", "v")
    assert tensorfuse.function([x, v], T.Rop(3 * x, x, v))([5], [2]).tolist() == [6]


def test_a_connection_pattern_cuts_an_undefined_gradient_off():
    class Pair(tensorfuse.Op):
        itypes, otypes = [T.dscalar], [T.dscalar] * 2

        def connection_pattern(self, node):
            return [[True, False]]

        def grad(self, inputs, cotangents):
            return cotangents[:1]

    x = T.dscalar("x")
    first, second = Pair()(x)
    assert T.grad(3 * first + tensorfuse.gradient.undefined_grad(second), x).eval({x: 1}) == 3


def test_functions_share_an_inputs_container(backend):
    x, s = T.dscalars("x", "s")
    up = tensorfuse.function([x, tensorfuse.In(s, value=10.0, update=s + x)], [])
    down = tensorfuse.function([x, tensorfuse.In(s, value=up.container[s], update=s - 2 * x)], [])
    up(3), down(1)
    assert up[s] == down[s] == 11
    apart = up.copy()
    apart(1)
    assert (up[s], apart[s]) == (11, 12)
    with pytest.raises(TypeError, match="update of the input s"):
        tensorfuse.In(s, update=T.dvector())


def test_known_gradients_that_are_null_or_disconnected():
    i = T.iscalar("i")
    null, cost = tensorfuse.gradient.NullType()(), i + 1
    with pytest.raises(tensorfuse.gradient.NullTypeGradError):
        T.grad(cost, i, known_grads={cost: null})
    with pytest.raises(tensorfuse.gradient.DisconnectedInputError):
        T.grad(cost, i, known_grads={cost: tensorfuse.gradient.DisconnectedType()()})
    with pytest.raises(TypeError, match="cannot be computed"):
        tensorfuse.function([], null)


def test_erf_of_complex_numbers_and_a_float_axis(backend):
    z, x, axis = T.zvector(), T.dmatrix(), T.dscalar()
    assert np.allclose(T.erf(z).eval({z: [1j]}), 1.6504257587975428j)
    assert np.allclose(T.grad(T.erf(x * 1j).imag.sum(), x).eval({x: [[1]]}), 2 * np.e / np.sqrt(np.pi))
    f = tensorfuse.function([x, axis], T.sort(x, axis))
    assert f([[2, 1], [0, 3]], 0).tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="whole number"):
        f([[2, 1]], 0.5)


def test_clone_can_copy_every_input_and_constants_can_be_indexed():
    x, y, other = T.vectors("x", "y", "other")
    copy = tensorfuse.clone(x + y, {y: other}, share_inputs=False)
    assert [z.name for z in copy.owner.inputs] == ["x", "other"] and {x, other}.isdisjoint(copy.owner.inputs)
    assert T.get_scalar_constant_value(T.constant([[1, 2], [3, 4]])[1, 0]) == 3


def test_rarer_sparse_functions_and_draws_from_given_numbers(backend):
    from tensorfuse.sandbox.multinomial import MultinomialFromUniform

    from tensorfuse import sparse

    a = sparse.as_sparse(scipy.sparse.csr_matrix([[0.0, 2], [3, 0]]))
    assert tensorfuse.dot(a, a).eval().toarray().tolist() == [[6, 0], [0, 6]]
    assert sparse.add_s_s_data(a, a).eval().toarray().tolist() == [[0, 4], [6, 0]]
    assert sparse.HStack("csc", "float32")(a, a).eval().toarray().tolist() == [[0, 2, 0, 2], [3, 0, 3, 0]]
    assert sparse.SpSum(0)(a).eval().tolist() == [3, 2] and "float16" not in sparse.float_dtypes
    rows = sparse.construct_sparse_from_list(np.zeros((3, 2)), [[1.0, 2], [3, 4]], [2, 2])
    assert rows.eval().toarray().tolist() == [[0, 0], [0, 0], [4, 6]]
    assert MultinomialFromUniform("auto")([[0.25, 0.75]] * 2, [0.2, 0.3]).eval().tolist() == [[1, 0], [0, 1]]


def test_the_zero_gradient_by_a_scalar_may_take_it_as_an_input(backend):
    a, b = T.dscalars("a", "b")
    assert tensorfuse.function([b], T.grad(a + 1, b, disconnected_inputs="ignore"))(2) == 0
