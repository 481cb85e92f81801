"""Python's own branches and loops, on traced values."""

import cmath
import contextlib
import copy
import dataclasses
import io
import linecache
import math
import traceback
import types

import numpy as np
import pytest

import tensorfuse
from benchmarks import python_loops
from tensorfuse import TracingError, grad, jit, jvp, vmap
from tensorfuse.trace.flow import repeats
from tests.traced import python_nests
from tests.traced.compare import assert_same, needs_numpy_2

RNG = np.random.default_rng(0)
XS = [RNG.normal(size=40), -np.abs(RNG.normal(size=40)), np.abs(RNG.normal(size=40))]
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def expressions(x):
    a, b = x[0], x[1]
    flags = a > 0 and b > 0, a > 0 or b, not a > b, -1 < a <= b < 1, (a > 0) + int(b > 0)
    return (a if a > b else 2 * b), [1.0 * flag for flag in flags], (lambda v: v if v > 0 else 0.5 * v)(a)


@program
def first_crossing(x):
    for i, (a, b) in enumerate(zip(x[:-1], x[1:], strict=True)):
        if a < 0 < b:
            return i, b - a
    return -1, np.float64(0)


@program
def exits(x):
    total, skipped = 0.0, 0
    for i in reversed(range(len(x))):
        if x[i] < 0:
            skipped += 1
            continue
        for j in range(i):
            if x[j] > x[i]:
                break
        else:
            total += x[i]
        if total > 2:
            break
    else:
        skipped = -skipped
    return np.float64(total), skipped, i


@program
def identities(x):
    flag, passes = True, 0
    while flag is True:
        flag = bool(x[passes] > 0) and passes < 9
        passes += 1
    return passes, flag is not False, (x[0] > 0) is True


@program
def quantifiers_sorting_and_tables(x):
    signs, k = (-1.5, 0.0, 2.0), int(abs(x[0]) * 9) % 3
    rises = any(x[i + 1] > x[i] + 0.5 for i in range(len(x)))  # it stops before the end
    by_size = sorted(x[:6].round(), key=abs, reverse=True)
    return rises, all(a < b for a, b in zip(x, x[1:], strict=False) if b > 1), by_size, sorted(x[:5])[2], signs[k]


@program
def members(x):
    gaps, k = [abs(y - 1) for y in x], int(abs(x[0]) * 9)
    return gaps.index(min(gaps)), k in (1, 3, 5), k not in [2, x[1]], x[3] in x, "a" in "ab", "ab".index("b")


@program
def set_under_one_test_and_used_under_others(x):
    total = x[0] * 0
    if x[0] > 0:
        y = x[1] * 2
    if x[0] > 0:
        total += y
    for i in range(20):
        if x[0] > 1e-9:
            total += y * i
    return total


def _first_above(x, least):
    for i, value in enumerate(x):
        if value > least:
            return i
    return None


@program
def none_or_a_value(x):
    best, least = None, np.float64(-3.5)
    for i in range(len(x) - 2):
        if x[i : i + 3].sum() < least:
            best, least = x[i : i + 3].copy(), x[i : i + 3].sum()
    place, holder = _first_above(x, 2), types.SimpleNamespace(last=None)
    k = 0
    while k < len(x) and x[k] < 1:
        holder.last, k = x[k] if x[k] > 0 else None, k + 1
    return (
        best,
        place,
        holder.last,
        -1 if place is None else place + 1,
        place or -2,
        best is not None and bool(best[0] > 0),
    )


@program
def records(x):
    found, path, a, b = [], [], x[0], x[1]
    for (i, j), value in np.ndenumerate(x.reshape(-1, 4)):
        if value > 0:
            found += [(i - j, value)]
    while abs(a - b) > 1e-3:
        a, b = b, (a + b) / 2
        path.append([a, b])
    pairs = [x[i] - x[j] for i in range(4) if x[i] > 0 for j in range(12)]
    return found, path, np.array(path).sum(), np.array(pairs), [y for y in (a, b, x[0]) if y > 0]


@program
def cases_and_keys(x):
    match int(abs(x[0]) * 3):
        case 0 if x[1] > 0:
            y = x[1]
        case 1 | 2:
            y = x[2]
        case _:
            y = x[3]
    match bool(y > 0):
        case True:
            y = -y
    return y, min(range(9), key=lambda i: x[i]), max(x[:9], key=abs), max(enumerate(x[:9]), key=lambda pair: pair[1])


@program
def the_rest_of_math(x):
    k = int(abs(x[0]) * 5)
    return (
        math.fsum(x),
        math.prod(x[:3]),
        math.dist(x[:2], x[2:4]),
        math.frexp(x[0]),
        math.comb(k + 3, 2),
        cmath.sqrt(x[0]),
    )


@program
def lists_of_lists(x):
    table, state, states = [[x[0]] * 3 for _ in range(12)], [x[0], x[1]], []
    for i in range(1, 12):
        table[i][1] = table[i - 1][1] + x[i]
    for i in range(12):
        state[0] += x[i]
        states.append(state)
    return table, states


@program
def triangular(x):
    a = np.outer(x[:12], x[12:24]) + 9 * np.eye(12)
    for i in range(12):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
    for place in np.ndindex(a.shape):
        a[place] += place[0] - place[1]
    return a


@program
def writes_through_views(x):
    grid, halves = x.reshape(10, 4), x[::2]
    for row in grid:
        row[1:] += row[:-1]
        if row[0] > 0:
            halves *= 0.9
    for start in range(0, len(x), 3):  # the last window is short
        x[start : start + 3] -= x[start : start + 3].mean()


@program
def two_buffers(x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(41):
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
    old[0] = 7
    return old, new


@program
def writes_the_argument_in_the_first_step_only(x):
    for _ in range(50):
        x[0] += 1
        x = x * 0.5
    return x


@program
def settles_after_one_step(x):
    previous, steps = None, np.zeros(3, int)
    for value in x:
        steps = steps + (0 if previous is None else value - previous)
        previous = value
    return steps


@program
def lists_that_grow(x):
    path, rising, rows = [x[0]], [], []
    for value in x:
        path.append(0.5 * path[-1] + value)
        rows.append(x[:3] * value)
        if value > 0:
            rising.append(float(value))
    squares = [v * v for v in x if v > 0.5]
    return np.array(path), rising, np.stack(rows[2:]), len(squares), sum(squares) + x[0], max(path), path[-1]


@program
def shrinks(x):
    steps = 0
    while len(x) > 3:
        x = x[x < x.mean()]
        steps += 1
    return x, steps


@dataclasses.dataclass
class Particle:
    position: object
    speed: object

    def moved(self, force):
        return Particle(self.position + self.speed, 0.9 * self.speed + force)


@program
def objects(x):
    p, counts, box = Particle(x[:2], x[2:4]), {"up": 0, "down": 0}, types.SimpleNamespace(top=x[0])
    for force in x:
        p = p.moved(force)
        if force > 0:
            counts["up"] += 1
            box.top = max(box.top, force)
        else:
            counts["down"] += 1
    return p, counts, box.top


@program
def draws(x):
    rng, position, accepted = np.random.default_rng(1), x[0], 0
    for _ in range(60):
        proposal = position + rng.normal()
        if math.log(rng.random()) < (position**2 - proposal**2) / 2:
            position, accepted = proposal, accepted + 1
    return position, accepted, rng.random()


@program
def prints(x):
    for i in range(len(x)):
        if x[i] > 1:
            print(f"{i:2d}: {x[i]:.3f}", x[:2].round(2))
    while x[0] < 2:
        x[0] += 1
        print("again", int(x[0]))


@program
def goes_over_python_objects(x):
    layers = [(np.tanh, 0.1 * k) for k in range(12)]
    for k in range(len(layers)):
        for i in range(len(x)):
            x[i] = layers[k][0](x[i] + layers[k][1])
    for name in ("a", "bb", "ccc"):
        if x[len(name)] > 0.9:
            break
        x[0] += len(name)


@program
def a_branch_that_is_not_taken_raises_nothing(x):
    i = int(abs(x[0]) * 100) + 40
    if i < len(x):
        return x[i] + 1 / 0
    return x[0] if i >= len(x) or x[i] > 0 else x[i]


@program
def scalars(x):
    a, n = float(x[0]), int(x[1] * 10)
    return (
        *(math.sqrt(abs(a)), math.atan2(a, 2), math.floor(a), math.isclose(a, 0.1), math.erf(a), math.hypot(a, 1, 2)),
        *(round(a), round(a, 2), divmod(n, 3), n / 4, n**2, min(n, 3), bool(n), (n > 0) + (n > 1), ~(n > 0), max(x)),
        *(sum(x), sum(x > 0), any(x > 1), len(x[x > 0]), x.astype("float32")[0] * a, complex(a, 1)),
    )


@program
def big_constants(x):
    h = 1
    for i in range(100):
        h = (h * 6364136223846793005 + i) % 2**64
    return x * (h % 1000)


@program
def changes_shape_in_place(x):
    y = np.ndarray((2, 20))
    y[:] = x.reshape(2, 20)
    y.shape = (40,)
    return y


def outcome(f, x):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return f(x := x.copy()), x, printed.getvalue()


@needs_numpy_2
@pytest.mark.filterwarnings("ignore:Bitwise inversion")
@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_a_program_gives_pythons_results_from_one_trace(backend, f):
    g = jit(f)
    for x in XS:
        assert_same(outcome(g, x), outcome(f, x))
    assert g.traces == 1


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("name", python_loops.PROGRAMS)
def test_everyday_loops_on_llvm(name):
    function, make = python_loops.PROGRAMS[name]
    arguments = make(np.random.default_rng(0), 24)
    assert_same(jit(function, backend="llvm")(*arguments), function(*arguments))


@pytest.mark.parametrize("name", ["knapsack", "markov_chain", "union_find"])
def test_everyday_loops(backend, name):
    function, make = python_loops.PROGRAMS[name]
    arguments = make(np.random.default_rng(0), 16)
    assert_same(jit(function)(*arguments), function(*arguments))


@needs_numpy_2
def test_scalars_keep_pythons_types():
    assert list(map(type, jit(scalars)(XS[0]))) == list(map(type, scalars(XS[0])))


@pytest.mark.parametrize("f", [first_crossing, exits, writes_through_views, lists_that_grow, objects, prints])
def test_a_longer_loop_is_no_larger_graph(f):
    def size(n):
        return len(list(jit(f)._lowered([np.ones(n)], {})[0]._task.graph.all_nodes()))

    f = (lambda x, f=f: f(x[:40])) if f is writes_through_views else f
    assert size(100_000) == size(200_000) < 400


@needs_numpy_2
@pytest.mark.parametrize("part", range(3))
def test_random_nests_agree_with_python(backend, part, request):
    count, first = 14 if backend == "numpy" else 2, 1000 * request.config.getoption("--seed") + 14 * part + 7
    assert not any(map(python_nests.check, range(first, first + count)))


def solve(a, b, tolerance=1e-12):
    x = np.zeros_like(b)
    while True:
        old = x.copy()
        for i in range(len(b)):
            x[i] = (b[i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
        if abs(x - old).max() < tolerance:
            return x


def test_transformations_go_through_loops_and_branches(backend):
    a, b = RNG.random((4, 4)) + 4 * np.eye(4), RNG.random(4)
    x, adjoint = np.linalg.solve(a, b), np.linalg.solve(a.T, np.ones(4))
    by_a, by_b = jit(grad(lambda a, b: solve(a, b).sum(), (0, 1)))(a, b)
    assert_same((by_a, by_b), (-np.outer(adjoint, x), adjoint))
    assert_same(jvp(lambda b: solve(a, b), (b,), (b,))[1], x)
    assert_same(vmap(lambda b: solve(a, b))(np.stack([b, 1e-9 * b])), np.stack([x, 1e-9 * x]))
    assert grad(lambda v: v * math.sin(v) if v > 0 else float(v))(1.0) == pytest.approx(math.sin(1) + math.cos(1))


def test_numbers_that_reach_a_branch_or_a_count_need_no_new_trace(backend):
    def f(x, dt, n):
        t = 0.0
        while t < 1:
            t += dt if dt > 0.2 else 2 * dt
        for _ in range(n):
            x = x * math.exp(-t)
        return x

    g = jit(f)
    for dt, n in ((0.3, 0), (0.07, 3), (0.6, 50)):
        assert_same(g(XS[0], dt, n), f(XS[0], dt, n))
    assert g.traces == 1


def test_state_outside_is_carried(backend):
    class Filter:
        __slots__ = ("level", "resets", "history", "__mangled")

        def run(self, xs):
            for x in xs:
                self.level = 0.9 * self.level + x
                self.__mangled = self.level
                if abs(self.level) > 2:
                    self.level, self.resets = self.level * 0, self.resets + 1
                self.history.append(self.level)
            return self.__mangled

    ours = Filter()
    ours.level, ours.resets, ours.history = np.float64(0), 0, []
    theirs, run = copy.deepcopy(ours), jit(Filter.run)
    for x in XS:
        assert_same((run(ours, x), ours.resets, ours.history), (theirs.run(x), theirs.resets, theirs.history))
    assert run.traces <= 2


def test_what_is_chosen_is_the_object_itself(backend):
    def f(state, x, other):
        state.last = state.last + x
        if x[0] > 0:
            state.best, state.options = state.last, other
        for i in range(20):
            if x[1] * i > 15:
                state.buffer = x
        return state.best if x[1] > 0 else x

    def identities(function, x):
        best, buffer, options, other = np.zeros(2), np.zeros(2), {"rate": 1.0}, {"rate": 2.0}
        state = types.SimpleNamespace(last=np.ones(2), best=best, buffer=buffer, options=options)
        every = [function(state, x, other), *vars(state).values(), best, buffer, options, other, x]
        return [[a is b for a in every] for b in every]

    g = jit(f)
    for x in np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]):
        assert identities(g, x) == identities(f, x)


class TooLarge(ValueError):
    def __init__(self, value):
        super().__init__(f"{value:.1f} is too large")
        self.value = value


def test_raise_and_assert_give_the_users_exception_and_change_nothing(backend):
    @jit
    def f(x, i):
        assert i < len(x), f"no element {i}"
        x[0] = x[i]
        for value in x:
            if value > 5:
                raise TooLarge(value)

    x = np.arange(20.0) / 4
    f(x, np.array(3))
    with pytest.raises(AssertionError, match="^no element 20"):
        f(x, np.array(20))
    with pytest.raises(TooLarge, match=r"^5\.5 is too large$") as caught:
        f(y := x * 2, np.array(1))
    assert caught.value.value == 5.5 and (y == x * 2).all() and f.traces == 1
    assert traceback.extract_tb(caught.tb)[-1].line == "raise TooLarge(value)"


def test_a_failed_check_ends_a_loop_that_it_guards(backend):
    @jit
    def countdown(n):
        assert n >= 0
        while n != 0:
            n = n - 1
        return n

    assert countdown(np.array(3)) == 0
    with pytest.raises(AssertionError):
        countdown(np.array(-1))


def only_sometimes_set(x):
    if x[0] > 5:
        y = x[1]
    return y


def factorial(x):
    product = 1
    for i in range(1, int(x[0]) + 30):
        product *= i
    return product


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: math.sqrt(x[0] - 9), ValueError),
        (lambda x: math.log(x[0] * 0), ValueError),
        (lambda x: math.exp(x[0] + 999), OverflowError),
        (lambda x: 1 / float(x[0] * 0), ZeroDivisionError),
        (lambda x: int(x[0] * np.nan), ValueError),
        (lambda x: 1 if x > 0 else 2, ValueError),
        (lambda x: _first_above(x, 99) + 1, TypeError),
        (only_sometimes_set, UnboundLocalError),
    ],
)
def test_pythons_errors(backend, f, error):
    for function in (f, jit(f)):
        with pytest.raises(error):
            function(XS[0])


def test_an_int_that_outgrows_64_bits_raises(backend):
    with pytest.raises(OverflowError, match="64 bits"):
        jit(factorial)(XS[0])


def two_types(x):
    label = "up" if x[0] > 0 else "down"
    return label


def number_or_text(x):
    for i in range(len(x)):
        if x[i] > 1:
            if x[0] > 0:
                return i
            return "none"
        if x[i] < -9:
            return "none"


def what_it_is(x):
    return isinstance(x[0] if x[0] > 0 else None, float)


def set_again(x):
    label = "up"
    if x[0] > 0:
        label = 1
    if x[1] > 0:
        label = 2
    return label


def same_array(x):
    return (x if x[0] > 0 else -x) is x


def one_of_two_arrays(x):
    y = x.copy()
    chosen = x if x[0] > 0 else y
    chosen[0] = 1


def one_of_two_lists(x):
    a, b = [x[0]], [x[1]]
    chosen = a if x[0] > 0 else b
    chosen[0] = 1
    return a


def caught(x):
    try:
        if x[0] > 0:
            raise KeyError
    except KeyError:
        return 1


def advancing(x):
    steps = iter(range(100))
    while x[0] < 9:
        x = x + next(steps)


def recursive(x):
    return x if x[0] > 9 else recursive(x + 1)


def keeps_what_it_writes(x):
    y, seen = x.copy(), []
    while y[0] < 9:
        y += 1
        seen.append(y)
    return seen


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (two_types, "may be 'up' or 'down'"),
        (number_or_text, "The result may be .*'none'"),
        (what_it_is, "Whether this is None"),
        (set_again, "label may be .*'up'"),
        (same_array, "one object"),
        (one_of_two_arrays, "may or may not share"),
        (one_of_two_lists, "that list is then changed"),
        (caught, "cannot catch"),
        (advancing, "the iterator steps"),
        (recursive, "recursion as a loop"),
        (keeps_what_it_writes, r"Append a \.copy"),
    ],
)
def test_what_is_left_is_an_error(f, words, monkeypatch):
    if f not in (number_or_text, advancing, keeps_what_it_writes):  # those decide at each step of a loop
        jitted = jit(f)
        for x in (*XS, -XS[0], XS[0]):
            ours, theirs = x.copy(), x.copy()
            assert repr(jitted(ours)) == repr(f(theirs)) and ours.tolist() == theirs.tolist()
    monkeypatch.setattr("tensorfuse.trace.flow.assuming.MOST", 0)
    with pytest.raises(TracingError, match=words):
        jit(f)(XS[0].copy())


def test_unrolling_stops_and_names_the_loop(monkeypatch):
    def f(x, weights):
        for i in range(len(weights)):
            x = x * weights[i]
        return x

    monkeypatch.setattr(repeats, "MOST_VALUES", 500)
    with pytest.raises(TracingError, match=rf"loop on line {f.__code__.co_firstlineno + 1} .*index of a list"):
        jit(f)(XS[0], [np.ones(1)] * 2000)


def test_source_is_used_only_if_it_is_the_functions():
    text, names = "def f(x):\n    return x if x > 0 else 2 * x\n", {}
    exec(compile(text, "<cell 1>", "exec"), names)
    exec(compile(text.replace("f(", "g("), "<cell 2>", "exec"), names)
    for name, shown in (("<cell 1>", text), ("<cell 2>", text.replace("f(", "g(").replace("2 *", "3 *"))):
        linecache.cache[name] = len(shown), None, shown.splitlines(True), name
    assert jit(names["f"])(np.float64(-1)) == -2
    assert jit(names["g"])(np.float64(-1)) == -2
    with pytest.raises(TracingError, match="source cannot be found"):
        tensorfuse.vmap(names["g"])(-np.ones(2))


@pytest.mark.engine("jax")
def test_a_loop_is_exported():
    apply, params = tensorfuse.jit(lambda x: exits(x)[0]).export("jax", XS[0].astype("float32"))
    assert apply(params, XS[2].astype("float32")) == pytest.approx(exits(XS[2])[0])
    with pytest.raises(NotImplementedError, match="a shape depends on its steps"):
        tensorfuse.jit(triangular).export("jax", XS[0].astype("float32"))


@pytest.mark.engine("jax")
def test_bounds_that_depend_on_data_stay_on_an_engine_with_fixed_sizes():
    for name in ("knapsack", "page_rank"):
        function, make = python_loops.PROGRAMS[name]
        f, arguments = jit(function, backend="jax"), make(np.random.default_rng(0), 12)
        assert_same(f(*arguments), function(*arguments))
        assert "driven" not in f.explain()
