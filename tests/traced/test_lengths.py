"""A length that changes becomes symbolic, and that trace gives what a fresh one with fixed shapes would."""

import contextlib
import copy
import importlib
import linecache
import math
import os
import random
import tracemalloc
import warnings

import numpy
import pytest
import scipy.ndimage

import tensorfuse
import tensorfuse.numpy as np
from benchmarks import lengths as models
from examples.sentences import Encoder
from tensorfuse import control, jit, nn
from tensorfuse.numpy._core.table import FOR_ANY_LENGTH, FUNCTIONS
from tests.fuzz import traced
from tests.traced import python_nests, test_functions
from tests.traced.compare import assert_same, needs_numpy_2

pytestmark = pytest.mark.filterwarnings("ignore::tensorfuse.RetraceWarning")


def outcome(function, args):
    """The result, the arguments afterwards and which of those share memory; or the error."""
    args = copy.deepcopy(args)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = function(*args)
    except Exception as error:
        return type(error), str(error).partition("\n")[0]
    arrays = [x for x in tensorfuse.trace.trees.flatten((result, args))[0] if isinstance(x, numpy.ndarray)]
    return result, args, [numpy.shares_memory(x, y) for i, x in enumerate(arrays) for y in arrays[:i]]


def as_fixed_traces(function, calls, about=""):
    """One jitted function is given all the calls, and a new one each of them."""
    kept = tensorfuse.jit(function)
    for args in calls:
        got = outcome(kept, args)
        if len(got) > 2 and not any(replay.is_symbolic for replay in kept._replays):
            continue
        expected = outcome(tensorfuse.jit(function), args)
        where = f"{about} at {tensorfuse.trace.trees.tree_map(numpy.shape, args)}"
        if len(expected) == 2 or len(got) == 2:
            assert got == expected, where
        else:
            assert_same(got, expected, where)


def table_calls(rng, case, names):
    """The table's arrays, with other lengths in place of its 2, 3, 4, 5 and 6."""
    kinds = test_functions.KINDS.get(case[:2], "if")
    dtype, rank = rng.choice([d for d in ("int64", "float64") if numpy.dtype(d).kind in kinds]), rng.integers(1, 3)
    usual, is_odd = numpy.arange(2, 7), rng.random() < 0.5
    for k, lengths in enumerate([usual + 5, usual, usual + rng.integers(0, 4, 5), usual + 1, rng.integers(0, 5, 5)]):
        two, three, four, five, six = map(int, lengths)
        shapes = dict.fromkeys("ab", (four, three)[:rank]) | dict.fromkeys("vw", (five,))
        shapes |= dict.fromkeys("mn", (three, four)) | dict(t=(two, three, four))
        if k == 3:  # some no longer agree
            shapes = {name: [rng.choice([n, n, 1, n + 1]) for n in shape] for name, shape in shapes.items()}
        given = {name: test_functions.array(rng, shape, dtype, False) for name, shape in shapes.items()}
        given = given if is_odd else {name: numpy.ascontiguousarray(x) for name, x in given.items()}
        q = rng.normal(size=(three, three)) + 4 * numpy.eye(three)
        given |= dict(q=q, s=q @ q.T, i=rng.integers(0, 3, six))
        yield ({name: x for name, x in given.items() if name in names or "for k" in case},)


@needs_numpy_2
@pytest.mark.parametrize("case", test_functions.CASES)
def test_a_function_at_several_lengths(case, request):
    rng = numpy.random.default_rng([*case.encode(), request.config.getoption("--seed")])
    code = compile(case[2:].strip() if case[:2] in test_functions.KINDS else case, "", "eval")

    def function(given):
        return eval(code, test_functions.NAMES | given)

    with tensorfuse.Session("numpy"):
        as_fixed_traces(function, table_calls(rng, case, code.co_names), case)


def test_the_functions_that_take_symbolic_lengths_exist():
    importlib.import_module("tensorfuse.numpy._special")
    assert FOR_ANY_LENGTH <= FUNCTIONS.keys()


def seeds(request, count):
    first = 1000 * request.config.getoption("--seed")
    return range(first, first + int(os.environ.get("LENGTHS_COUNT", count)))


def test_random_views_and_writes_at_several_lengths(request):
    for seed in seeds(request, 4):
        rng = numpy.random.default_rng(seed)

        def function(a, b, order, k, seed=seed):
            return traced.sequence(seed, {"b": b})(a, order, k)

        shapes = [(2, 3, 4), *rng.integers(2, 6, (1, 3)).repeat(2, 0), *rng.integers(1, 7, (2, 3))]
        calls = [
            (rng.integers(0, 9, shape) + 0.0, (rng.integers(0, 9, shape[1:]) + 0.0).T, rng.permutation(5), k)
            for k, shape in enumerate(shapes)
        ]
        calls[2] = calls[2][0].repeat(2, 0), *calls[2][1:]
        with tensorfuse.Session("numpy"):
            as_fixed_traces(function, calls, f"seed {seed}")


def test_random_slices_and_reshapes_serve_other_lengths(request):
    for seed in seeds(request, 25):
        rng = random.Random(seed)
        ends = ["", "", "", "1", "2", "-1", "-2", "k", "-k", "k + 1", "len(x) // 2", "x.shape[-1] - 1"]

        def key(rng=rng, ends=ends):
            cuts = [f"{rng.choice(ends)}:{rng.choice(ends)}:{rng.choice(['', '', '', 2, -1, -2])}" for _ in range(2)]
            return ", ".join(rng.choice([cuts[:1], cuts, [":", cuts[0]], ["k", "None"], ["...", "-1", "None"]]))

        lines = ["y, z = x, x * 2"]
        for _ in range(5):
            a, b = rng.choices("xyz", k=2)
            forms = [f"{b}[{key()}]", f"{b}.T", f"{b}.reshape(-1, 1)", f"{b}.T.reshape({b}.shape)", f"{b} + 1"]
            writes = [f"{a}[{key()}] = {b}.sum() % 7", f"{a}[{key()}] += 1", f"s += {b}[{key()}].cumsum().sum()"]
            lines.append(f"{rng.choice('yz')} = {rng.choice(forms)}" if rng.random() < 0.4 else rng.choice(writes))
        source = "def f(x, k):\n    s = 0.0\n    " + "\n    ".join([*lines, f"return s, {rng.choice('yz')}"])
        exec(source, names := {})
        f = tensorfuse.jit(names["f"], backend="numpy")
        for m, n, k in [
            (9, 8, 2),
            (8, 9, 3),
            (11, 10, 4),
            (7, 7, 2),
            *numpy.random.default_rng(seed).integers(0, 6, (2, 3)),
        ]:
            args = numpy.arange(m * n, dtype=float).reshape(m, n).copy(rng.choice("CCF")), int(k)
            got, expected = outcome(f, args), outcome(names["f"], args)
            if len(got) == 2 or len(expected) == 2:
                assert got[0] is expected[0], (source, m, n, k, got, expected)
            else:
                assert_same(got, expected, f"{source} at {m, n, k}")


def test_random_python_statements_at_several_lengths(request):
    for seed in seeds(request, 4):
        name, text = f"<lengths {seed}>", python_nests.Maker(seed).program()
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        lengths = [python_nests.N + more for more in (0, 2, 1)]
        with tensorfuse.Session("numpy"), contextlib.suppress(tensorfuse.TracingError):
            got, expected = (list(python_nests.outcomes(name, text, seed, f, lengths)) for f in (jit, lambda f: f))
            assert got == expected, text


def causal(x):
    n = len(x)
    scores = x @ x.T / math.sqrt(x.shape[1]) + np.triu(np.full((n, n), -np.inf), 1)
    return nn.softmax(scores) @ x / np.sqrt(n)


def recurrent(x):
    state, states = np.zeros(3), []
    for row in x:
        state = np.tanh(state + row)
        states.append(state)
    return np.array(states) * x if len(x) else x


def in_place(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    x[1:-1] *= 2
    return x[::-1], x.shape


def smoothed(x):
    y = np.zeros_like(x)
    for i in range(1, len(x) - 1):
        y[i] = x[i - 1 : i + 2].mean(0)
    return y


def catches(x):
    try:
        return x[np.arange(len(x)) + 8 - len(x)]
    except IndexError:
        return -x


#: Each takes rows of 3. One trace must serve all the usual lengths.
GENERIC = {
    "causal": causal,
    "recurrent": recurrent,
    "in place": in_place,
    "windows": smoothed,
    "reshapes": lambda x: x.reshape(np.prod(x.shape), -1) + (x + 1).T.reshape(-1, 1) / x.size,
    "halves": lambda x: np.concatenate([x[len(x) // 2 :], x[: int(np.ceil(len(x) / 2))]]),
    "positions": lambda x: x[np.arange(len(x)), np.arange(len(x)) % 3] * np.linspace(0, 1, len(x)),
    "range in an index": lambda x: x[range(len(x)), x.argmax(1)] + np.repeat(x[:1, 0], len(x)),
    "regression": lambda x: np.linalg.solve(x @ x.T + np.eye(len(x)), x),
    "padding": lambda x: np.pad(x, ((0, -len(x) % 4), (0, 0))).reshape(-1, 4, 3).sum(1),
    "searching": lambda x: np.interp(x[:, 0], np.arange(len(x)) - 3, x[:, 1]),
    "moving mean": lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, 0).mean(-1),
    "cond": lambda x: control.cond(len(x) > 3, lambda: x, lambda: -x),
    "dropout": lambda x: x * (np.random.default_rng(0).random(x.shape) < 0.5),
    "masks": lambda x: x[x[:, 0] > 0].sum(0) + np.eye(len(x)).sum(),
    "gradient": lambda x: tensorfuse.grad(lambda x: (np.tanh(x[1:] * x[:-1]) / len(x)).sum())(x),
    "vmap": lambda x: tensorfuse.vmap(lambda row: np.outer(row, row))(x),
    "scan": lambda x: control.scan(lambda total, row: (total + row, total), np.zeros(3), x),
}


def serves(function, backend, lengths):
    rng, f = numpy.random.default_rng(0), jit(function, backend=backend)
    for k, n in enumerate(lengths):
        x = rng.normal(size=(n, 3))
        assert_same(outcome(f, [x]), outcome(jit(function, backend="numpy"), [x]))
        assert f.traces == min(k + 1, 2) or n < 2


@pytest.mark.parametrize("name", GENERIC)
def test_one_more_trace_serves_every_length(name):
    serves(GENERIC[name], "numpy", (9, 6, 11, 1, 0))


@pytest.mark.parametrize("name", ["causal", "in place", "windows"])
def test_symbolic_lengths_on_the_engine(backend, name):
    serves(GENERIC[name], backend, (9, 6, 11))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + y,
        lambda x, y: np.concatenate([x[None], y[None]]),
        lambda x, y: x[: len(y)] * y if len(x) > len(y) else x.max(),
        lambda x, y: x[np.arange(len(y))],
        lambda x, y: (x[np.arange(len(y))], y)[1],
        lambda x, y: catches(x) if len(y) else [0] * len(x),
        lambda x, y: {len(x): f"{y.shape}"},
        lambda x, y: np.squeeze(x[:, None] * y),
        lambda x, y: np.random.default_rng(0).normal(size=x.shape) + scipy.ndimage.uniform_filter1d(y, 2).sum(),
    ],
)
def test_broadcasting_errors_and_values_that_python_needs(function):
    lengths = [(9, 9), (8, 8), (5, 5), (5, 1), (1, 5), (5, 4), (4, 5), (10, 3), (3, 7), (0, 1), (1, 0), (2, 2)]
    with tensorfuse.Session("numpy"):
        as_fixed_traces(function, [(numpy.arange(m) + 1.0, numpy.arange(n) - 1.0) for m, n in lengths])


def test_an_integer_argument_that_decides_a_shape(backend):
    f, x = jit(lambda x, n: x[:n].sum() + np.zeros(n).size + np.arange(n, 2 * n).sum()), numpy.arange(9.0)
    assert [f(x, n) for n in (3, 5, 2, 9)] == [f.__wrapped__(x, n) for n in (3, 5, 2, 9)] and f.traces == 2
    assert [f(x, n) for n in (0, 1, 12)] == [f.__wrapped__(x, n) for n in (0, 1, 12)]
    with pytest.raises(ValueError, match="negative"):
        f(x, -2)


def test_seventy_fixed_lengths_are_each_traced_once():
    f = jit(lambda x: x * int(len(x)).bit_length(), backend="numpy")
    for _ in range(2):
        assert [f(numpy.ones(n))[0] for n in range(2, 72)] == [n.bit_length() for n in range(2, 72)]
        assert f.traces == 70


def test_a_language_model_with_its_cache_on_self(backend):
    layers = 2 if backend in ("numpy", "llvm") else 1
    ours, theirs = (models.Llama(50, words=20, width=16, layers=layers, heads=4) for _ in range(2))
    step = jit(ours)
    assert models.generated(step, 3) == models.generated(theirs, 3) and step.traces == 2
    assert_same((ours.K, ours.V, ours.n), (theirs.K, theirs.V, theirs.n))


def test_a_token_takes_no_memory_of_the_size_of_the_cache():
    model = models.Llama(200_000, words=20, width=16, layers=2, heads=4)
    models.generated(step := jit(model, backend="numpy"), 3)
    tracemalloc.start()
    try:
        step(numpy.array([1]))
        assert tracemalloc.get_traced_memory()[1] < model.K[0].nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.extras
def test_an_encoder_and_its_export():
    rng, shapes = (
        numpy.random.default_rng(0),
        {f"embeddings.{x}_embeddings": 20 for x in ("word", "position", "token_type")},
    )
    parts = "attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense"
    shapes |= {f"encoder.layer.0.{name}": 8 for name in (*parts.split(), "output.dense")}
    weights = {f"{name}.weight": rng.normal(size=(n, 8)) for name, n in shapes.items()}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        weights[f"{name}.LayerNorm.weight"] = rng.normal(size=8)
    weights |= {name.replace("weight", "bias"): rng.normal(size=8) for name in weights}
    model = Encoder(weights, 1, 2)
    f, calls = jit(model, backend="numpy"), []
    for shape in [(4, 5), (4, 9), (4, 3), (2, 7), (3, 3), (1, 6), (1, 20)]:
        calls.append((ids := rng.integers(0, 20, shape), (ids > 2) | (numpy.arange(shape[1]) == 0)))
        assert_same(f(*calls[-1]), model(*calls[-1]))
    assert f.traces == 4
    onnxruntime = pytest.importorskip("onnxruntime")
    export = f.export("onnx", *calls[-1], dynamic_axes={"ids": [0, 1], "mask": [0, 1]})
    session = onnxruntime.InferenceSession(export.SerializeToString())
    for ids, mask in calls:
        assert_same(session.run(None, {"ids": ids, "mask": mask})[0], model(ids, mask))
