"""What a jitted function reads and writes outside itself."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import logging
import math
import os
import subprocess
import sys
import threading
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorfuse
from tensorfuse import RetraceWarning, TracingError, control, jit, optim
from tests.traced.worlds import described

X = np.array([1.0, -2.0, 3.0])

#: Each is a module, with no source. ``f`` is called five times, and ``change`` runs before the fourth if there is one.
#: The number is of the traces that this takes.
PROGRAMS = {
    "a rebound global dict": (
        1,
        """
params = {"w": np.ones(3), "unread": 1}
def f(x): return x * params["w"]
def change():
    global params
    params = {"w": params["w"] * 5}
""",
    ),
    "a redefined helper and its default": (
        2,
        """
def helper(x, k=np.ones(3), *, shift=1.0): return x * k + shift
def f(x): return helper(x)
def change():
    helper.__defaults__[0][:] = 3
    helper.__kwdefaults__["shift"] = 2.0
""",
    ),
    "a shadowed builtin": (
        2,
        """
def f(x): return abs(x)
def change(): globals()["abs"] = np.sin
""",
    ),
    "a class attribute, a property and super": (
        2,
        """
class A:
    scale = 2.0
    def go(self, x): return x * self.scale + self.shift
    @property
    def shift(self): return OFFSET * 2
class B(A):
    def go(self, x): return super().go(x) + type(self).scale
OFFSET, b = np.ones(3), B()
def f(x): return b.go(x)
def change():
    B.scale = 3.0
    OFFSET[1] = 7
""",
    ),
    "an attribute that appears": (
        2,
        """
class A: pass
a = A()
def f(x): return x + getattr(a, "bias", 0) + hasattr(A, "z")
def change(): a.bias, A.z = np.ones(3), 1
""",
    ),
    "slots": (
        1,
        """
class A:
    __slots__ = ("t", "w", "last")
a = A()
a.t, a.w = 0, np.ones(3)
def f(x):
    a.t += 1
    a.w, a.last = a.w + x / a.t, x
    return a.w
""",
    ),
    "adam by hand": (
        1,
        """
class Adam:
    def __init__(self): self.t, self.m, self.v = 0, {"w": np.zeros(3)}, [np.zeros(3)]
    def step(self, w, g):
        self.t += 1
        self.m["w"] = 0.9 * self.m["w"] + 0.1 * g
        self.v[0] += 0.01 * (g * g - self.v[0])
        w -= math.sqrt(1 - 0.99**self.t) / (1 - 0.9**self.t) * self.m["w"] / (np.sqrt(self.v[0]) + 1e-8)
W, adam = np.ones(3), Adam()
def f(x): adam.step(W, x * W)
""",
    ),
    "counters of every kind": (
        1,
        """
n, box, cls = 0, [0, 0.5], type("C", (), {"made": 0})
def counter():
    k = 0
    def count():
        nonlocal k
        k += 1
        return k
    return count
count = counter()
def f(x, memo={"calls": 0}):
    global n
    n += 1
    box[1] *= 2
    memo["calls"] += 1
    cls.made += 1
    f.calls += 1
    return x * n + box[1] + count() + memo["calls"] + cls.made + f.calls
f.calls = 0
""",
    ),
    "logs that grow": (
        1,
        """
losses, recent, by_name = [1.0], collections.deque(maxlen=2), collections.defaultdict(list, a=[])
def f(x):
    losses.append(x.sum().item() + losses[-1])
    recent.append(x * 2)
    by_name["a"] += [x[0], "text"]
    return losses[-1] if losses else 0
""",
    ),
    "containers that are rearranged": (
        None,
        """
items, table, seen, order = [1, 2, 3], {"a": 1, "b": 2}, {0}, collections.OrderedDict(p=X, q=-X)
def f(x):
    items.insert(0, items.pop() + len(items))
    first = next(iter(table))
    table[first] = table.pop(first) + 1
    seen.add(len(seen))
    order.move_to_end(next(iter(order)))
    return x * items[0] + sum(table.values()) + list(order.values())[0], dict(table), [0] + items
""",
    ),
    "objects that are made, linked and kept": (
        None,
        """
@dataclasses.dataclass
class Node:
    value: object
    before: object = None
    def depth(self): return 1 + (self.before.depth() if self.before else 0)
Pair = collections.namedtuple("Pair", "a b")
head, state = None, types.SimpleNamespace()
def f(x):
    global head
    head = Node(x * K, head)
    state.pair, state.copy = Pair(head, head.value[1:]), copy.deepcopy(head)
    state.me = types.SimpleNamespace(of=state, act=np.tanh, kind=np.float32)
    return head.depth(), dataclasses.replace(head, value=0)
K = 2
""",
    ),
    "a closure that is kept": (
        None,
        """
later = lambda: 0
def f(x):
    global later
    before, y = later(), x * 2
    later = lambda: y * K
    return before
K = 1
def change():
    global K
    K = 5
""",
    ),
    "one array under two names": (
        2,
        """
a = b = np.ones(3)
def f(x):
    a[0] += 1
    return b * x, a is b
def change():
    global b
    b = b.copy()
""",
    ),
    "two objects that become one": (
        2,
        """
a, b = types.SimpleNamespace(k=1), types.SimpleNamespace(k=2)
def f(x):
    a.k += 1
    return x * b.k
def change():
    global b
    b = a
""",
    ),
    "an array that Python asks about": (
        2,
        """
sizes, mask = np.array([1, 2]), np.array([True, False, True])
def f(x): return [x[:n].sum() for n in sizes if n > 1], len(x[mask]), {1: "a", 2: "b", 3: "c"}[sizes[1]]
def change(): sizes[1], mask[0] = 3, False
""",
    ),
    "an array that must be a constant": (
        2,
        """
mask = np.array([True, False, True])
def f(x): return tensorfuse.vmap(lambda row: row[mask])(np.stack([x, x]))
def change(): mask[0] = False
""",
    ),
    "writes into parts": (
        1,
        """
grid, i = np.zeros((4, 3)), 0
def f(x):
    global i
    i += 1
    grid[i % 4] = x
    grid.T[::-1][0, 1:3] += 1
    grid[grid > 3] = -1
    np.add.at(grid, ([0, 0], [1, 1]), x[0])
    grid[x.argmax(), :2][...] *= 2
    return grid[i % 4]
""",
    ),
    "many writes": (
        1,
        """
grid, line = np.zeros((6, 7), order="F"), np.zeros(50)
def f(x):
    for k in range(20):
        grid[k % 5, k % 6] += x[k % 3]
        line[2 * k + x.argmax()] += k
""",
    ),
    "caches and decorators": (
        2,
        """
@functools.lru_cache
def table(n): return np.arange(n) * K
@contextlib.contextmanager
def scaled():
    yield K
class A:
    @functools.cached_property
    def w(self): return np.ones(3) * K
    @classmethod
    def make(cls, x): return cls.twice(x)
    @staticmethod
    def twice(x): return 2 * x
    def __matmul__(self, x): return self.w * x
K, a, part = 2, A(), functools.partial(np.multiply, X)
a.w
def f(x):
    with scaled() as k:
        return A.make(a @ x) + table(3)[x.argmin()] + part(k)
def change():
    global K
    K = 3
    table.cache_clear()
""",
    ),
    "a dict that is its own attributes": (
        None,
        """
class Options(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self
class Lazy(dict):
    __getattr__ = dict.__getitem__
class Mode(enum.Enum):
    A, B = 1, 2
options, lazy = Options(k=1), Lazy(mode=Mode.A)
def f(x):
    options.k += 1
    return x * options["k"] * (2 if lazy.mode is Mode.A else 3)
def change(): lazy["mode"] = Mode.B
""",
    ),
    "keys that are objects": (
        1,
        """
class Layer: pass
layers, w = [Layer(), Layer()], np.ones(3)
speeds, by_id = {layer: np.zeros(3) for layer in layers}, {id(w): 0}
def f(x):
    for k, layer in enumerate(layers):
        speeds[layer] = speeds[layer] + x * k
    by_id[id(w)] += 1
    return speeds[layers[1]] * by_id[id(w)]
""",
    ),
    "types": (
        1,
        """
items, n = [1], 0
def f(x):
    global n
    n += 1
    return type(x) is np.ndarray, type(items) == list, type(n) is int, isinstance(items, list), type(x[0]) == np.float64
""",
    ),
    "python's library on shadows": (
        None,
        """
import abc, bisect, json, operator, typing
class Shape(abc.ABC): pass
Shape.register(tuple)
@typing.runtime_checkable
class Sized(typing.Protocol):
    def size(self): ...
@dataclasses.dataclass(frozen=True)
class Options:
    widths: list
    named: dict
    def size(self): return 1
@functools.singledispatch
def weight(a): return 1
weight.register(list, lambda a: K)
K, options = 2, Options([1, 3], {"a": 1.5})
def f(x):
    alias = local = [0]
    local += options.widths
    bisect.insort(options.widths, 2)
    return (
        alias, isinstance((), Shape), isinstance(options, Sized), dataclasses.asdict(options), x * weight(local),
        json.dumps(options.named), operator.itemgetter("a")(options.named), {**options.named} == options.named,
    )
def change():
    global K
    K = weight([]) + 1
""",
    ),
    "holders and settings of Python's library": (
        2,
        """
import decimal, operator
A, items = np.ones(3), [1]
times_a = operator.methodcaller("dot", A)
def f(x):
    A[:] += 1
    return times_a(x), operator.concat([0], items), float(decimal.Decimal(1) / 3)
def change():
    items[0] += 1
""",
    ),
    "an enumeration that holds a list, and a sequence of seeds": (
        5,
        """
class Kind(enum.Enum):
    SMALL = [1]
def f(x):
    return x * Kind.SMALL.value[0] + np.random.default_rng(np.random.SeedSequence(3)).normal()
def change():
    Kind.SMALL.value[0] += 1
""",
    ),
    "an import inside": (
        2,
        """
import sys
settings = sys.modules[f"settings{id(globals())}"] = types.ModuleType("settings")
settings.k, name = 1, f"settings{id(globals())}"
def f(x):
    from math import pi
    return x * __import__(name).k * pi
def change(): settings.k = 2
""",
    ),
    "an optimiser of ours": (
        2,
        """
optimiser, w = optim.Adam(optim.warmup(0.1, 2)), {"w": np.ones(3)}
state = optimiser.init(w)
def f(x):
    global w, state
    w, state = optimiser.step(w, tensorfuse.grad(lambda p: (p["w"] * x).sum() ** 2)(w), state)
def change():
    global optimiser
    optimiser = optim.Adam(0.5)
""",
    ),
    "generators, wherever they are": (
        2,
        """
class A:
    __slots__ = ("rng",)
a, normal = A(), np.random.RandomState(0).normal
a.rng = np.random.default_rng(0)
def f(x):
    global kept
    kept = np.random.default_rng(3)
    return a.rng.random(3) + normal(size=3) + kept.random()
def change(): a.rng = np.random.RandomState(4)
""",
    ),
    "text": (
        1,
        """
lines, step = [], 0
def f(x):
    global step
    step += 1
    x = x * step
    print(f"step {step:3d}: {x.sum():.2f}", x, [x[0], step], sep="|")
    lines.append("mean " + str(x.mean()))
    x[0] = 0
    print(x)
""",
    ),
    "a number's text as a key": (
        None,
        """
table, step = {f"k{i}": i for i in range(9)}, 0
def f(x):
    global step
    step += 1
    print(table[f"k{step}"])
    return x * table[f"k{step}"]
""",
    ),
    "an error that the function catches": (
        None,
        """
k = 3
def f(x):
    global k
    k -= 1
    try:
        return x + 1 / k
    except ZeroDivisionError:
        return x
""",
    ),
    "python's random numbers and an iterator": (
        5,
        """
import random
rng, batches, order = random.Random(0), iter(np.eye(9)[:, :3]), [0, 1, 2]
def f(x):
    rng.shuffle(order)
    return x[order] * rng.random() + next(batches) + rng.choice([x, -x])
""",
    ),
}
_MODULES = (collections, contextlib, copy, dataclasses, enum, functools, math, types, tensorfuse)


def run(text, wrap, capsys):
    names = {module.__name__: module for module in _MODULES} | {"np": np, "optim": optim, "__name__": "program"}
    given = {*names, "__builtins__", "name", "by_id", "weight"}
    exec(text, names.update(X=X.copy()) or names)
    f, seen = wrap(names["f"]), []
    for k in range(5):
        if k == 3:
            names.get("change", tuple)()
        result = f(X + k)
        imported = {id(x) for x in sys.modules.values() if getattr(x, "__spec__", None)}
        state = {key: x for key, x in names.items() if key not in given and id(x) not in imported}
        seen.append(described([result, state, capsys.readouterr().out]))
    return f, seen


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_what_it_does_without_jit(backend, name, capsys):
    traces, text = PROGRAMS[name]
    f, got = run(text, jit, capsys)
    assert got == run(text, lambda f: f, capsys)[1]
    assert traces in (None, f.traces)


@pytest.mark.parametrize("failure", ["trace", "work"])
def test_a_call_that_fails_changes_nothing(backend, failure, capsys):
    state = types.SimpleNamespace(t=0, log=[], w=np.zeros(3), rng=np.random.default_rng(0))
    before = described(state)

    def f(x, i):
        state.t += 1
        state.log.append(x * state.rng.random())
        state.w += x
        print("halfway")
        return x[i] if failure == "work" else x.missing

    with pytest.raises((IndexError, AttributeError)):
        jit(f)(X, np.array([7]))
    assert described(state) == before and not capsys.readouterr().out


def test_only_what_was_read_is_guarded():
    class Model:
        @jit
        def predict(self, x):
            return x * self.table["w"] * self.layers[0]

    model = Model()
    model.table, model.layers, model.other = {"w": X, "b": 1}, [X, X], 1
    model.predict(X)
    model.table["b"], model.table["c"], model.layers[1:], model.other = None, 1, [], "text"
    assert (model.predict(X) == X**3).all() and Model.predict.traces == 1


def test_no_array_is_copied_or_kept(backend):
    holder = types.SimpleNamespace(w=np.ones((500, 500)))
    f = jit(lambda x: x @ holder.w)
    f(np.ones((9, 500)))
    tracemalloc.start()
    for n in range(1, 6):
        f(np.ones((n, 500)))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory(), tracemalloc.stop()
    old, holder.w = weakref.ref(holder.w), holder.w * 2
    assert f(np.ones((1, 500)))[0, 0] == 1000
    gc.collect()
    assert held[0] < 4 * holder.w.nbytes and old() is None


@pytest.mark.parametrize(
    "write",
    [
        lambda out, i, y: out.__setitem__(i, y),
        lambda out, i, y: out.__setitem__(slice(i, i + 1), y),
        lambda out, i, y: out.__setitem__(np.arange(40) == i, y),
        lambda out, i, y: np.add.at(out, np.array([i]), y),
    ],
)
def test_threads_keep_each_others_writes_and_draws(write):
    out, x, rng = np.zeros(40), np.zeros(100_000), np.random.default_rng(0)
    put = jit(lambda i: write(out, i, np.sin(x).sum() + 1))
    draw = jit(lambda: rng.random() + np.sin(x).sum())
    put(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put, range(1, 40)))
        drawn = list(pool.map(lambda _: draw(), range(40)))
    assert (out == 1).all() and sorted(drawn) == sorted(np.random.default_rng(0).random(40))


def test_one_generator_passed_twice():
    f, rng = jit(lambda a, b: a.random(2) - b.random(2)), np.random.default_rng
    f(rng(1), rng(2))
    one, other = rng(0), rng(0)
    assert (f(one, one) == other.random(2) - other.random(2)).all()


def test_what_only_python_can_do_is_done_at_each_call(tmp_path, monkeypatch):
    path = tmp_path / "k.txt"
    f = jit(lambda x: x * np.loadtxt(path) + float(path.read_text()))
    with pytest.warns(RetraceWarning, match="uses loadtxt"):
        for k in range(10):
            path.write_text(str(k))
            assert (f(X) == X * k + k).all()
    g = jit(lambda x: x * int(os.environ.get("SCALE", "1")))
    assert g(X)[0] == g(X)[0] == 1 and monkeypatch.setenv("SCALE", "2") is None and g(X)[0] == 2 and g.traces == 2
    noisy = jit(lambda: np.random.default_rng().random())
    assert noisy() != noisy()


def test_messages_are_written_at_each_call(caplog):
    log = logging.getLogger("model")
    f = jit(lambda x: (log.warning("sum %.1f", x.sum()), logging.getLogger("other").error(f"{x[0]}"))[0])
    f(X), f(2 * X)
    assert caplog.messages == ["sum 2.0", "1.0", "sum 4.0", "2.0"] and f.traces == 1


def counting_in_a_loop(x):
    steps = []
    return control.fori_loop(0, 3, lambda i, c: steps.append(1) or c, x), len(steps)


def refilling():
    buffer = np.zeros(3)
    while True:
        buffer += 1
        yield buffer


def catching(x):
    try:
        return "%f".__mod__(x[0])
    except TypeError:
        return 0.0


def with_a_lock(x):
    with LOCK:
        LOG.append(x)


def raising(x):
    with np.errstate(divide="raise"):
        return 1 / x


LOG, LOCK, BATCHES = [], threading.Lock(), refilling()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: control.cond(x[0] > 0, lambda: LOG.append(1), lambda: None), "cannot change LOG"),
        (lambda x: control.map(lambda a: print(a), x), "cannot print"),
        (counting_in_a_loop, "cannot change steps"),
        (lambda x: x * next(BATCHES) + next(BATCHES), "which the function has used"),
        (catching, "as a Python float"),
        (with_a_lock, "around the whole call"),
        (raising, "isfinite"),
        (lambda x: {"a": 1}.get(str(x)), "text of a traced value"),
        (lambda x: (a for a in x), "generator cannot be returned"),
        (lambda x: tensorfuse.grad(lambda v: v * v.__float__())(1.0), "drop its gradient"),
    ],
)
def test_what_cannot_be_done_at_each_call_is_refused(function, words):
    with pytest.raises(TracingError, match=words):
        jit(function)(X)
    assert not LOG


def test_raising_on_float_errors_is_noticed_by_a_later_call():
    f = jit(lambda x: 1 / x)
    f(X)
    with np.errstate(all="raise"), pytest.raises(TracingError, match="floating-point"):
        f(X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arguments_that_are_more_than_arrays_keep_their_meaning():
    import pandas

    series = pandas.Series([1.0, 2.0, np.nan, 4.0], index=[3, 2, 1, 0])
    masked, matrix = np.ma.array(X, mask=[0, 1, 0]), np.matrix([[1.0, 2], [3, 4]])
    for f, x in [
        (lambda s: s.std() + s[0] + np.sum(s), series),
        (lambda m: m.sum(), masked),
        (lambda m: m * m, matrix),
    ]:
        assert described(np.asarray(jit(f)(x))) == described(np.asarray(f(x)))
    for x in (series, masked, matrix):
        with pytest.raises(TracingError, match=type(x).__name__):
            jit(lambda a, b: np.sin(b)[0] * a)(x, X)
    frame = pandas.DataFrame({"a": X})
    g = jit(lambda d: np.asarray(d).sum() + d["a"].to_numpy() * d.values[0])
    assert g(frame)[0] == 3 and g(frame * 2)[0] == 8 and g.traces == 1


def test_a_python_int_never_wraps(backend):
    factorial = jit(lambda n: control.fori_loop(1, n, lambda i, c: c * i, 1))
    assert factorial(np.array(21)) == math.factorial(20)
    with pytest.raises(OverflowError, match="64 bits"):
        factorial(np.array(26))


SCRIPT = """
import os, pickle, threading, joblib, numpy as np, tensorfuse

@tensorfuse.jit
def cost(x): return (x * x).sum() * K

@tensorfuse.custom_vjp
def half(x): return x / 2
half.defvjp(lambda x: (half(x), None), lambda _, g: (g,))

K, x = 2, np.ones(2)
assert pickle.loads(pickle.dumps(tensorfuse.grad(cost)))(x)[0] == 4
functions = [cost, tensorfuse.jit(tensorfuse.grad(cost)), tensorfuse.vmap(tensorfuse.grad(tensorfuse.checkpoint(half)))]
print([np.sum(y) for y in joblib.Parallel(2)(joblib.delayed(f)(x) for f in functions)] == [4, 8, 2])

inside, go, parent = threading.Event(), threading.Event(), os.getpid()
@tensorfuse.jit
def waiting(x):
    if os.getpid() == parent:
        inside.set()
        go.wait()
    return x + 1
threading.Thread(target=waiting, args=[x]).start()
inside.wait()
if not (child := os.fork()):
    os._exit(int(waiting(x)[0]))
go.set()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_scripts_functions_reach_workers_and_children():
    environment = os.environ | {"TENSORFUSE_MODE": "numpy"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120, env=environment)
    assert done.stdout.split() == ["True", "2"], done.stderr
