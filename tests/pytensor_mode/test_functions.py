"""What a PyTensor function does besides computing: registration, state, draws, errors, pickles and other processes."""

import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor.graph import Apply, Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.extra_ops import CumOp

from tensorfuse import pytensor_mode
from tests.pytensor_mode.comparing import agree, assert_same, our_function, plain_function

x, v, a = pt.dmatrix("x"), pt.dvector("v"), pt.dscalar("a")


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["tensorfuse, pytensor", "pytensor, tensorfuse"])
def test_importing_registers_the_mode(imports):
    assert b"TensorfuseLinker" in python(f"import {imports}; print(pytensor.compile.get_mode('TENSORFUSE').linker)")


def test_the_backend_is_the_sessions_unless_the_mode_names_one(backend):
    assert f"backend: {backend}" in pytensor_mode.explain(our_function([v], v + 1)) or backend == "auto"
    named = pytensor.function([v], v + 1, mode=pytensor_mode.mode("numpy").including("unsafe"))
    assert "backend: numpy" in pytensor_mode.explain(named)


def test_other_functions_and_backends_are_refused():
    with pytest.raises(TypeError, match="mode='TENSORFUSE'"):
        pytensor_mode.explain(plain_function([v], v + 1))
    with pytest.raises(ValueError, match="Unknown mode 'numba'"):
        pytensor_mode.mode("numba")


def test_shared_variables_and_updates(backend):
    total, twin = pytensor.shared(np.zeros(2)), pytensor.shared(np.ones(2))
    f = our_function([a], [total, total], updates={total: total + a})
    first, second = f(1.0)
    first += 5
    assert (second.tolist(), total.get_value().tolist()) == ([0, 0], [1, 1])
    total.set_value(np.arange(3.0))
    f(2.0), f.copy(swap={total: twin})(3.0)
    assert (total.get_value().tolist(), twin.get_value().tolist()) == ([2, 3, 4], [4, 4])


def test_trusted_inputs_are_still_converted_or_refused(backend):
    row = pt.drow("row")
    f = our_function([row, a], row * a, trust_input=True)
    for n in (2, 3):
        assert f(np.arange(2 * n, dtype="int32")[None, ::2], 2).tolist() == [list(range(0, 4 * n, 4))]
        with pytest.raises(TypeError, match="'row'.*Non-unit"):
            f(np.ones((2, 2)), 2.0)


def test_scalars_are_no_arrays():
    s = pytensor.scalar.float64("s")
    assert type(our_function([s], s * 2)(1.5)) is np.float64


def test_the_mode_of_a_step_in_another_linkers_scan():
    squares = pytensor.scan(lambda e: e * e, sequences=[v], mode="TENSORFUSE", return_updates=False)
    assert pytensor.function([v], squares, mode=pytensor.Mode("py", None))([2.0, 3.0]).tolist() == [4, 9]


def draws(make):
    rng = pytensor.shared(np.random.default_rng(3))

    def step(last, state):
        state, drawn = pt.random.normal(last, a, rng=state).owner.outputs
        return drawn, state

    after, scale = pt.random.gamma(a, scale=1.0, size=3, rng=rng).owner.outputs
    walk, after = pytensor.scan(step, outputs_info=[pt.exp(scale), after], n_steps=4, return_updates=False)
    after, chosen = pt.random.categorical(scale / scale.sum(), size=2, rng=after).owner.outputs
    f = make([a, v], [walk[:, chosen], v[:2]], updates={rng: after})
    # The last call breaks the plan's assumption about the slice, and is run again.
    return [value for n in (3, 2, 1) for value in f(2.0, np.ones(n))]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_draws_are_those_of_pytensors_generator(backend):
    assert_same(draws(our_function), draws(plain_function))


class Doubled(Op):
    destroy_map = {0: [0]}

    def make_node(self, value):
        return Apply(self, [value], [value.type()])

    def perform(self, node, inputs, outputs):
        inputs[0] *= 2
        outputs[0][0] = inputs[0]


class OwnSum(CumOp):
    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].cumsum(0) + 1


def test_other_ops_run_on_the_host_and_are_listed(backend):
    f = our_function([v], Doubled()(v + 1) + v, accept_inplace=True)
    assert f([1.0, 2.0]).tolist() == [5, 8]
    assert pytensor_mode.host_ops(f) == ["Doubled"] and "not translated: Doubled" in pytensor_mode.explain(f)


def test_subclasses_scalar_ops_and_sparse_matrices_on_the_host():
    s = pytensor.sparse.csr_matrix("s", "float64")
    outputs = [OwnSum(0)(x), pt.owens_t(x, a) * 2, pytensor.sparse.structured_dot(s, pt.exp(x))]
    agree([x, a, s], outputs, (np.eye(2), 0.5, scipy.sparse.csr_matrix(np.ones((2, 2)))), on_host=3)


class OutOfRange(ValueError):
    pass


def test_errors_are_pytensors_and_update_nothing(backend):
    count, k = pytensor.shared(0), pt.lscalar("k")
    f = our_function([v, k], CheckAndRaise(OutOfRange, "too large")(v[k], pt.all(v < 5)), updates={count: count + 1})
    with pytest.raises(OutOfRange, match="too large"):
        f([7.0], 0)
    with pytest.raises(IndexError, match="out of bounds"):
        f([1.0], 3)
    assert (f([1.0], 0), count.get_value()) == (1, 1)


def test_a_singular_system_gives_nan():
    f = our_function([x, v], pt.linalg.solve_triangular(x, v))
    assert np.isnan(f(np.zeros((2, 2)), np.ones(2))).all()
    assert "PyTensor's answered: 1" in pytensor_mode.explain(f)


@pytest.fixture
def counter():
    total = pytensor.shared(1.0)
    f = pytensor.function([v], total * v.sum(), updates={total: total + 1}, mode=pytensor_mode.mode("llvm"))
    assert f([2.0]) == 2
    return f


@pytest.mark.slow
@pytest.mark.engine("llvm")
def test_a_pickle_runs_in_a_process_that_imports_nothing(counter):
    code = "import pickle, sys; f = pickle.load(sys.stdin.buffer); print(f([2.0]), f([3.0]), f.vm.session.backend)"
    assert python(code, input=pickle.dumps(counter)).split() == [b"4.0", b"9.0", b"llvm"]


@pytest.mark.engine("llvm")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_process_calls_it(counter):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put([counter([2.0]), counter([1.0, 2.0])]))
    child.start()
    child.join(60)
    assert child.exitcode == 0 and results.get() == [4, 9]
