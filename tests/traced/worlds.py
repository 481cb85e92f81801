"""Random objects, functions that read and write them, and changes between calls. Each call is held against Python's.

python -m tests.traced.worlds BACKEND COUNT SEED
"""

import collections
import contextlib
import enum
import io
import math
import random
import sys
import types
import warnings

import numpy as np

import tensorfuse
from tensorfuse.ops.generators import state_of


class Rounded(float):
    def __eq__(self, other):
        return math.isclose(self, other, rel_tol=1e-9, abs_tol=1e-9) or math.isnan(self) and math.isnan(other)

    __hash__ = None


def described(x, seen=None):
    """All that can be reached, as plain values: types, contents, order, and which objects and memories are one."""
    seen = {} if seen is None else seen
    if isinstance(x, (float, np.floating)):
        return type(x).__name__, Rounded(x)
    if x is None or isinstance(x, (int, str, np.generic, enum.Enum, np.ufunc)):
        return type(x).__name__, str(x)
    if type(x) is tuple:
        return [described(y, seen) for y in x]
    if id(x) in seen:
        return "again", seen[id(x)][0]
    seen[id(x)] = len(seen), x
    if isinstance(x, np.ndarray):
        shares = [k for k, y in seen.values() if isinstance(y, np.ndarray) and np.shares_memory(x, y)]
        return x.dtype.name, x.shape, list(map(Rounded, x.flat)), shares
    if isinstance(x, (np.random.Generator, np.random.RandomState)):
        return state_of(x).tobytes()
    if isinstance(x, types.FunctionType):
        return x.__name__, described(([c.cell_contents for c in x.__closure__ or ()], x.__defaults__, vars(x)), seen)
    if isinstance(x, type):
        fields = {k: y for k, y in vars(x).items() if x.__module__ == "program" and not k.startswith("_")}
        return x.__name__, described(fields, seen)
    items = x.items() if isinstance(x, dict) else x if isinstance(x, (list, tuple, set, collections.deque)) else ()
    fields = {name: getattr(x, name) for name in getattr(type(x), "__slots__", ()) if hasattr(x, name)}
    if type(x).__module__ == "program" or type(x) in (types.SimpleNamespace, types.ModuleType):
        fields |= getattr(x, "__dict__", {})
    return type(x).__name__, described(tuple(items), seen), described(tuple(fields.items()), seen)


PRELUDE = """
class Plain:
    a = 1.5
    def get(self): return self.b
class Child(Plain):
    @property
    def c(self): return self._c
    @c.setter
    def c(self, value): self._c = value
class Slots:
    __slots__ = ("a", "b", "c")
    def get(self): return self.b
@dataclasses.dataclass
class Data:
    a: object
    b: object
    c: object
def filled(x, a, b, c):
    x.a, x.b, x.c = a, b, c
    return x
def holder(value):
    def get(): return value
    def put(new):
        nonlocal value
        value = new
    return types.SimpleNamespace(get=get, put=put)
def helper(y): return y + 1
def other(y, k=np.full(3, 2.0)): return y * k
inner = wrap(lambda y: y * 0.5 + scale)
scale, log, rng, cell = 1.0, [], np.random.default_rng(0), holder(2)
"""
OBJECTS = ["Plain()", "Child()", "Slots()", "types.SimpleNamespace()", "types.ModuleType('m')"]
CONTAINERS = {
    "[{}, {}, {}]": ["[0]", "[1]", "[-1]"],
    "collections.deque([{}, {}, {}])": ["[0]", "[1]", "[2]"],
    "dict(a={}, b={}, c={})": ["['a']", "['b']", "['c']"],
    "collections.OrderedDict(a={}, b={}, c={})": ["['a']", "['b']", "['c']"],
    "Data({}, {}, {})": [".a", ".b", ".c"],
    **{f"filled({kind}, {{}}, {{}}, {{}})": [".a", ".b", ".c"] for kind in OBJECTS},
}


class Maker:
    """A tree of containers. Its leaves are numbers, or arrays of three floats, and stay so."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers, self.arrays, self.nodes = ["scale", "Plain.a"], [], []
        self.roots = {name: self.tree(name, 2) for name in ("g", "h", "arg")}

    def number(self):
        return self.random.choice(["0", "1", "2", "-3", "0.5", "-1.25", "np.float64(2.5)", "np.int64(2)", "True"])

    def array(self):
        return f"np.array({[self.random.randint(-4, 4) / 2 for _ in range(3)]})"

    def tree(self, path, depth):
        """Gives a function that writes such a tree, with other leaves each time."""
        choose = self.random.choice
        if depth == 0 or path != "arg" and self.random.random() < 0.6 - 0.2 * depth:
            paths, make = choose([(self.numbers, self.number), (self.arrays, self.array)])
            paths.append(path)
            return make
        form = choose(list(CONTAINERS))
        parts = [self.tree(path + step, depth - 1) for step in CONTAINERS[form]]
        self.nodes.append((path, make := lambda: form.format(*(part() for part in parts))))
        return make

    def scalar(self):
        choose = self.random.choice
        return choose([*[choose(self.numbers)] * 4, "cell.get()", "n", self.number(), f"{self.vector(0)}[n % 3]"])

    def place(self):
        return self.random.choice([*self.arrays, "x"])

    def vector(self, depth=1):
        if not depth:
            return self.place()
        a, b, k = self.vector(depth - 1), self.vector(depth - 1), self.scalar()
        return self.random.choice(
            [
                *(f"({a} + {b})", f"({a} * {k})", f"np.tanh({a} - {k})", f"helper({a})", f"other({a})", f"inner({a})"),
                *(f"np.where({a} > 0, {b}, {k})", f"{a}[::-1].copy()", f"({a} + rng.random())", f"{a}[[2, 0, 0]]"),
                f"({a} * ({a} is {b}))",
            ]
        )

    def statement(self):
        choose = self.random.choice
        number, array, value, k = choose(self.numbers), self.place(), self.vector(), self.scalar()
        part = choose(["[n % 3]", "[1:]", "[::2]", "[[0, 2]]", "[x > 0]", "[::-1][0]", "[x.argmax()]", "[n % 2 :][:1]"])
        path, make = choose(self.nodes)
        return choose(
            [
                *(f"{number} += 1", f"{number} = {k} * 0.5", f"{number} = {value}.sum()", f"cell.put({k} + 1)"),
                *(f"{array} = {value}", f"{array} = {self.place()}", f"{array} += {value}", f"{array}[:] = {value}"),
                *(f"{array}{part} = {k}", f"{array}{part} *= 0.5", f"y = y + {value}", f"y = y * {k}"),
                *(f"log.append({value})", f"log.append(({k}, {array}))", f"print(np.round({value}, 5) + 0.0, n)"),
                *(f"if n > 1: {number} -= 1", "if log: y = y + 1", f"{path} = {make()}", "y = y + len(log)"),
                f"kept = {array}[n % 2 :][:2]",
            ]
        )

    def change(self):
        choose = self.random.choice
        number, array, (path, make) = choose(self.numbers), self.place(), choose(self.nodes)
        return choose(
            [
                *(f"{number} = {self.number()}", f"{array} = {self.array()}", f"{array}[1] += 1", f"{path} = {make()}"),
                *(f"{array} = {self.place()}", "helper = lambda y: y - 2", "other.__defaults__[0][0] += 1", "pass"),
                *("log = []", "log.append(1)", "rng = np.random.default_rng(1)", "cell = holder(0.5)", "rng.random()"),
            ]
        )

    def program(self):
        body = [self.statement() for _ in range(self.random.randint(1, 6))]
        result = self.random.choice(
            ["y", f"y, {self.scalar()}", f"[y, {self.place()}]", self.random.choice(self.nodes)[0]]
        )
        lines = [f"{name} = {make()}" for name, make in self.roots.items()] + ["x, kept = np.array([1.0, -2, 3]), None"]
        lines += ["def f(x, n, arg):", "    global g, h, scale, kept", "    y = x * 1"]
        lines += [f"    {line}" for line in (*body, f"return {result}")]
        steps = [f"{self.change()}\nresult = call(x, {self.random.randint(0, 3)}, arg)" for _ in range(4)]
        return "\n".join(lines), steps


def outcomes(text, steps, wrap):
    import dataclasses

    names = dict(np=np, types=types, collections=collections, dataclasses=dataclasses, wrap=wrap, __name__="program")
    exec(PRELUDE + text, names)
    names["call"] = wrap(names["f"])
    for step in steps:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(step, names)
        state = [names[key] for key in ("result", "g", "h", "arg", "x", "scale", "log", "rng", "cell", "kept", "Plain")]
        yield described(state), printed.getvalue()


def check(seed):
    """Returns whether every call was made. One that writes into an array that overlaps another may be refused."""
    text, steps = Maker(seed).program()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            pairs = zip(outcomes(text, steps, tensorfuse.jit), outcomes(text, steps, lambda f: f), strict=True)
            for k, (got, expected) in enumerate(pairs):
                assert got == expected, f"call {k}:\n{got}\n{expected}"
        except Exception as error:
            if isinstance(error, tensorfuse.TracingError) and "overlaps" in str(error):
                return False
            raise AssertionError("\n".join([f"seed {seed}", text, *steps])) from error
    return True


def main(agrees):
    """Tally the seeds that the command line names. ``agrees`` is false for a program that is refused."""
    backend, count, first = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    tally = collections.Counter()
    with tensorfuse.Session(backend):
        for seed in range(first, first + count):
            try:
                tally["agree" if agrees(seed) else "refused"] += 1
            except AssertionError as error:
                tally["disagree"] += 1
                print(error, repr(error.__cause__)[:2000], sep="\n", flush=True)
    print(dict(tally))
    sys.exit(bool(tally["disagree"]))


if __name__ == "__main__":
    main(check)
