"""What only the compiled backend has: its own functions, products, threads, cache and targets."""

import gc
import math
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
import tensorfuse.tensor as T
from tests.fuzz.judge import verdict
from tests.fuzz.programs import Program

pytestmark = pytest.mark.engine("llvm")
RNG = np.random.default_rng(0)
TRIGONOMETRIC = " ".join(f"{arc}{name}{h}" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h"))


def function(inputs, outputs, **options):
    return tensorfuse.function(inputs, outputs, backend="llvm", **options)


def agree(inputs, outputs, *values):
    found = function(inputs, outputs)(*values)
    for got, want in zip(found, tensorfuse.function(inputs, outputs, backend="numpy")(*values), strict=True):
        assert got.shape == want.shape
        assert_allclose(got, want, 0, np.finfo(got.dtype).eps * 200 * np.abs(want).max(initial=1))


@pytest.fixture
def guard_zones(monkeypatch):
    from tests.backends import guarded

    guarded.install(monkeypatch.setattr)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", f"exp exp2 expm1 log log2 log10 log1p sigmoid erf erfc {TRIGONOMETRIC}".split())
def test_functions_are_within_four_ulp(name, dtype):
    info, x = np.finfo(dtype), T.vector(dtype=dtype)
    sizes = np.exp(RNG.uniform(np.log(info.smallest_subnormal), np.log(info.max), 20000))
    corners = [
        0,
        -0.0,
        1,
        -1,
        np.inf,
        -np.inf,
        np.nan,
        *np.log([info.max, info.tiny]),
        *(np.arange(1, 3000) * np.pi / 2),
    ]
    with np.errstate(all="ignore"):
        values = np.concatenate([sizes, -sizes, *(RNG.uniform(-r, r, 20000) for r in (1, 6, 85, 750)), corners])
        values = values.astype(dtype)
        got = function([x], (getattr(T, name, None) or T.nnet.sigmoid)(x))(values)
        wide = values.astype("float64" if "erf" in name else np.longdouble)
        special = {"sigmoid": lambda v: 1 / (1 + np.exp(-v)), "erf": scipy.special.erf, "erfc": np.vectorize(math.erfc)}
        true = special.get(name) or getattr(np, name)
        want = true(wide).astype(dtype)
        ordinary = np.isfinite(want) & (abs(want) >= info.tiny)
        assert (abs(got - true(wide))[ordinary] <= 4 * np.spacing(abs(want[ordinary]))).all()
    assert_allclose(got[~ordinary], want[~ordinary], 0, info.tiny)
    assert_array_equal(
        np.signbit(got[values == 0][want[values == 0] == 0]), np.signbit(values[(values == 0) & (want == 0)])
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_operands(dtype):
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    corners = [0, -0.0, 1, -1, 2, -3, 0.1, 1e-38, 3e38, np.inf, -np.inf, np.nan]
    a, b = (
        np.concatenate([grid.ravel(), RNG.normal(size=5000) ** 3]).astype(dtype)
        for grid in np.meshgrid(corners, corners)
    )
    powers = [-4, -3, -2.5, -1.5, 1.5, 3.5]
    got = function([x, y], [T.arctan2(x, y), x**y, x % y, *(x**p for p in powers)])(a, b)
    with np.errstate(all="ignore"):
        wanted = [np.arctan2(a, b), a**b, a % b, *(a**p for p in powers)]
    for ours, theirs in zip(got, wanted, strict=True):
        assert_allclose(ours, theirs, 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_awkward_sizes(guard_zones, dtype):
    a, b = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    for m, k, n in [(7, 33, 17), (2, 2051, 3), (301, 9, 100), (5, 1025, 40), (1, 70, 70), (9, 0, 9)]:
        values = (RNG.normal(size=shape).astype(dtype) for shape in [(m, k), (k, n)])
        agree([a, b], [a @ b, b.T @ a.T, a[::-1] @ b[:, ::2]], *values)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2), (3, 2), (2, 2)])
@pytest.mark.parametrize("groups", [1, 3])
def test_large_convolutions(guard_zones, stride, dilation, groups):
    x, w = T.dtensor4(), T.dtensor4()
    options = {"subsample": (stride, stride), "filter_dilation": (dilation, dilation), "num_groups": groups}
    y = T.nnet.conv2d(x, w, border_mode="half" if dilation == stride else "valid", **options)
    for (batch, channels, *image), maps in [((3, 2, 37, 41), 7), ((2, 131, 5, 6), 3), ((2, 9, 20, 31), 1)]:
        values = RNG.normal(size=(batch, channels * groups, *image)), RNG.normal(size=(maps * groups, channels, 3, 3))
        agree([x, w], [y, *T.grad(T.sqr(y).sum(), [x, w])], *values)


def test_long_reductions_in_any_order_of_the_axes(guard_zones):
    x = T.dtensor3()
    y = T.tanh(x.dimshuffle(1, 2, 0))
    totals = [reduce(axes) for reduce in (y.sum, y.max) for axes in (None, (0, 2), (1, 2), 2, 0)]
    for shape in [(1, 4099, 17), (67, 35, 33), (40_003, 2, 1)]:
        value = RNG.normal(0.5, size=shape)  # off centre: rounding is large beside a total that cancels
        agree([x], [y, T.concatenate([y, y], 1), T.inc_subtensor(y[1:], 1), *totals], value)


@pytest.mark.parametrize("seed", range(300, 330))
def test_programs_stay_inside_their_buffers(guard_zones, seed):
    assert verdict(Program(seed), "llvm") in (None, "unjudged")


def test_wild_indices_and_divisors_are_errors_and_no_crash(guard_zones):
    x, i, j = T.dmatrix(), T.lvector(), T.lvector()
    f = function([x, i, j], [x[i // j], T.inc_subtensor(x[i // j], 1), x[(i // j)[0]]])
    for rows, index, divisor in [(3, 2**62, 1), (3, -(2**63), -1), (0, 0, 1), (3, 1, 0)]:
        with pytest.raises((IndexError, ZeroDivisionError)):
            f(np.ones((rows, 9)), [index], [divisor])


def recurrent():
    x, w = T.dtensor3(), tensorfuse.shared(np.eye(40))
    h, _ = tensorfuse.scan(lambda a, s: T.tanh(a + s @ w), x, x[0])
    return function([x], T.grad(h.sum(), w))


def test_a_new_length_or_batch_size_needs_no_new_code():
    from tensorfuse.backend.llvm import jit

    f = recurrent()
    f(np.ones((9, 20, 40)))
    loaded = list(jit._history)
    f(np.ones((13, 31, 40)))
    assert list(jit._history) == loaded and "driven" not in f.explain()


def test_code_goes_with_its_last_function_and_no_sooner(monkeypatch):
    from tensorfuse.backend.llvm import jit

    monkeypatch.setattr(jit, "_LOADS_PER_LINKER", 3)
    x, ones = T.dvector(), np.ones(3)
    gc.collect()
    before = set(jit._by_name)
    functions = [function([x], x * (1.0625 + k)) for k in (0, *range(10))]
    assert [f(ones)[0] for f in functions[1:]] == [1.0625 + k for k in range(10)]
    assert functions[0](ones)[0] == 1.0625 and len(set(jit._by_name) - before) == 10
    del functions[1:]
    gc.collect()
    assert functions[0](ones)[0] == 1.0625 and len(set(jit._by_name) - before) == 1


def test_no_room_for_code_is_an_error(monkeypatch):
    from tensorfuse.backend.llvm import jit

    x = T.dvector()
    f = function([x], x * 1.03125)
    monkeypatch.setattr(jit, "_can_map", lambda: False)
    with pytest.raises(MemoryError, match="max_map_count"):
        f(np.ones(3))


@pytest.mark.parametrize(
    ("triple", "cpu", "features"),
    [
        ("x86_64-unknown-linux-gnu", "x86-64", ""),
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512vl"),
        ("aarch64-unknown-linux-gnu", "generic", "+neon"),
    ],
)
def test_the_code_compiles_for_other_processors(monkeypatch, triple, cpu, features):
    from tensorfuse.backend.llvm import engine, jit, layout, machine
    from tensorfuse.codegen.emit import llvm_text
    from tensorfuse.codegen.kernels.frames import function_of
    from tensorfuse.codegen.schedule import Schedule

    other, sizes, asked = jit.Target(triple, cpu, features), [], []
    monkeypatch.setattr(engine, "Layout", lambda *arguments: asked.append(arguments) or layout.Layout(*arguments))
    recurrent()(np.ones((9, 20, 40)))
    x = T.dvector()
    function([x], tensorfuse.scan(lambda t, s: T.sin(s) + x[:t].sum(), T.arange(x.size), x[0])[0])(np.ones(9))

    def compiled(kernel):
        made = function_of(kernel)
        sizes.append(len(other.compile(llvm_text(made), made.effort)))
        return SimpleNamespace(addresses={"ENTRY": 0})

    monkeypatch.setattr(jit, "codes_of", lambda kernels, *_: list(map(compiled, kernels)))
    for region, key, moving, _, disk in asked:
        layout.Layout(region, key, moving, Schedule(other.vector_bytes), disk)
    assert len(sizes) > 3 and min(sizes) > 0 and other.compile(machine._CODE)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no alarm")
def test_a_long_loop_can_be_interrupted():
    n, w = T.lscalar(), tensorfuse.shared(0.5)
    f = function([n], [], updates={w: tensorfuse.scan(lambda s: T.cos(s), outputs_info=w, n_steps=n)[0][-1]})
    f(2)
    before, handler = w.get_value(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            f(10**13)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert w.get_value() == before


SCRIPT = """
import hashlib, os, numpy as np, tensorfuse, tensorfuse.tensor as T
x = T.fmatrix()
f = tensorfuse.function([x], [T.tanh(x @ x.T).sum(0), T.exp(x).sum(), x.T @ x], backend="llvm")
data = np.random.RandomState(0).randn(203, 1301).astype("float32")
digest = lambda: hashlib.sha256(b"".join(y.tobytes() for y in f(data))).hexdigest()
first = digest()
if hasattr(os, "fork"):
    if not (child := os.fork()):
        os._exit(digest() != first)
    assert os.waitpid(child, 0)[1] == 0
print(first)
"""


@pytest.mark.slow
def test_neither_threads_nor_a_fork_nor_the_cache_changes_a_bit(tmp_path):
    def run(threads):
        env = os.environ | {"OMP_NUM_THREADS": str(threads), "TENSORFUSE_CACHE_DIR": str(tmp_path)}
        return subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, check=True).stdout

    first, files = run(1), sorted((tmp_path / "llvm").iterdir())
    good = [path.read_bytes() for path in files]
    files[0].write_bytes(good[1])
    files[1].write_bytes(good[1][:-9])
    assert run(3) == first and [path.read_bytes() for path in files] == good
    # Code that somebody else could have put there is neither read nor kept.
    files[0].unlink()
    (tmp_path / "llvm").chmod(0o777)
    assert run(2) == first and (os.name != "posix" or not files[0].exists())


NARROW = """
import sys, pytest
from tensorfuse.backend.llvm import jit
avx2 = jit.Target(jit.target().triple, "haswell", "+avx2,+fma")
jit.target = lambda: avx2
sys.exit(pytest.main(["-p", "no:cacheprovider", "--backends=llvm", "--slice=4:0", "-k", "not narrower", sys.argv[1]]))
"""


@pytest.mark.slow
def test_narrower_vectors_are_run_too():
    from tensorfuse.backend.llvm import jit

    if jit.target().vector_bytes < 64:
        pytest.skip("the other tests run this processor's own vectors")
    done = subprocess.run([sys.executable, "-c", NARROW, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_division_by_a_constant_is_exact_for_every_int64():
    x, divisors = T.lvector(), (3, 2**31 - 1, 10**15 + 1)
    edges = [-(2**63), 2**63 - 1, 0, *(k * d + r for d in divisors for k in (-9000, -1, 1, 9000) for r in (-1, 0, 1))]
    values = np.concatenate([edges, RNG.integers(-(2**63), 2**63, 5000) >> RNG.integers(0, 60, 5000)])
    for found, d in zip(function([x], [x // d for d in divisors])(values), divisors, strict=True):
        assert (found == values // d).all()
