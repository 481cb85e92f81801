"""Random nests of Python's branches, loops and exits, each held against CPython on several inputs.

python -m tests.traced.python_nests BACKEND COUNT SEED
"""

import contextlib
import io
import linecache
import math
import random
import types
import warnings

import numpy as np

import tensorfuse
from tests.traced.worlds import Rounded, main

N = 12


class Maker:
    """``a`` and ``b`` are floats, ``n`` and ``m`` small ints, and ``x``, ``y``, ``z`` and ``state.w`` have N floats."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def one_of(self, *options):
        return self.random.choice(options)()

    def integer(self, counters):
        return self.random.choice([*counters, *counters, "n", "m", "k", "2", "order[1]", "state.t"])

    def index(self, counters):
        i = self.integer(counters)
        return self.random.choice([f"{i} % {N}", f"({i} * 3 + {self.integer(counters)}) % {N}", "-1", "0"])

    def vector(self):
        return self.random.choice(["x", "y", "y", "z", "state.w"])

    def number(self, counters, depth=2):
        def inner():
            return self.number(counters, depth - 1)

        def index():
            return self.index(counters)

        if not depth:
            return self.random.choice(["a", "b", "0.5", "c", f"{self.vector()}[{index()}]", self.integer(counters)])
        return self.one_of(
            inner,
            lambda: f"({inner()} + {inner()} * 0.25)",
            lambda: f"math.sin({inner()} - {inner()})",
            lambda: f"max({inner()}, {inner()} * 0.5)",
            lambda: f"({inner()} if {self.test(counters, 0)} else {inner()})",
            lambda: f"{self.vector()}[: {index()}].sum() / {N}",
            lambda: f"{self.vector()}[({index()}) :][:3].sum()",
            lambda: f"sum(math.cos(e * {inner()}) for e in {self.vector()}) / {N}",
            lambda: f"halved({inner()})",
        )

    def test(self, counters, depth=1):
        def inner():
            return self.test(counters, depth - 1)

        if depth and self.random.random() < 0.4:
            return self.one_of(
                lambda: f"({inner()} and {inner()})", lambda: f"({inner()} or {inner()})", lambda: f"not {inner()}"
            )
        return self.one_of(
            lambda: f"{self.number(counters, 0)} > 0.123",
            lambda: f"-0.371 < {self.number(counters, 0)} < 1.077",
            lambda: f"{self.integer(counters)} % 3 == 1",
            lambda: f"{self.integer(counters)} < {self.integer(counters)}",
        )

    def simple(self, counters):
        value, index, vector = self.number(counters), self.index(counters), self.random.choice(["x", "y", "state.w"])
        return self.random.choice(
            [
                *(f"a = 0.5 * {value}", f"b += math.tanh({value})", f"a, b = b, 0.5 * {value}", "state.t += 1"),
                *(f"n = (n * 3 + {self.integer(counters)}) % 7", f"m += {self.test(counters, 0)}"),
                *(
                    f"{vector}[{index}] = 0.5 * {value}",
                    f"{vector}[{index} :] *= 0.9",
                    f"{vector}[{vector} > 0.3] -= 0.41",
                ),
                *(f"z = np.tanh(z + {value})", f"z = {vector}[::-1] * 0.5", f"log.append(1.0 * {value})"),
                *(f"print({self.integer(counters)} * 1, f'{{{value} + 7.00003:.3f}}')", f"bump({vector}, {index})"),
                *("b += rng.random()", f"assert {value} < 2.9, 'too large'", f"state.s = 0.5 * state.s + {value}"),
            ]
        )

    def block(self, counters, depth, in_loop):
        return [
            line
            for _ in range(self.random.randint(1, 2 + (depth == 3)))
            for line in self.statement(counters, depth, in_loop)
        ]

    def statement(self, counters, depth, in_loop):
        kind = self.random.randrange(10) if depth else 9

        def indented(lines):
            return [f"    {line}" for line in lines]

        def otherwise():
            return ["else:", *indented(self.block(counters, depth - 1, in_loop))] if self.random.random() < 0.3 else []

        self.count += 1
        i, exits = f"i{self.count}", ["break", "continue"] * in_loop + [f"return {self.number(counters, 1)} * 1.0, n"]
        if kind < 2:
            return [f"if {self.test(counters)}:", *indented(self.block(counters, depth - 1, in_loop)), *otherwise()]
        if kind < 3:
            return [f"if {self.test(counters)}:", *indented([self.simple(counters), self.random.choice(exits)])]
        if kind < 5:
            bound = self.integer(counters)
            head = self.random.choice(
                [
                    *(f"{i} in range({bound} % 4)", f"{i} in range(9)", f"{i} in range({N - 1}, {bound} % 5 + 6, -2)"),
                    *(f"{i}, a in enumerate({self.vector()})", f"{i} in (1, 3)", f"{i}, _ in np.ndindex(3, 3)"),
                    f"{i}, b in zip(order, reversed({self.vector()}))",
                ]
            )
            return [f"for {head}:", *indented(self.block([*counters, i], depth - 1, True)), *otherwise()]
        if kind < 6:
            body = [f"{i} += 1", *self.block([*counters, i], depth - 1, True)]
            return [f"{i} = 0", f"while {i} < 4 and {self.test(counters)}:", *indented(body), *otherwise()]
        return [self.simple(counters)]

    def program(self):
        lines = ["a, b, n, m, y, z = x[0], 0.0, k, 0, np.zeros(len(x)), x * 2", *self.block([], 3, False)]
        lines += ["return a + b + y.sum() + z.sum(), n + m"]
        return PRELUDE + "def f(x, order, k, c):\n" + "".join(f"    {line}\n" for line in lines)


PRELUDE = """
def halved(v):
    if v > 1.0101:
        return v / 2
    return v
def bump(v, i):
    v[i] += 0.125
"""


def values(x):
    """Numbers alone: after a branch, a Python number may be NumPy's, and an int a float."""
    return [Rounded(y) for y in np.ravel(np.array(x, float))]


def outcomes(name, text, seed, wrap, lengths=(N, N, N)):
    rng = np.random.default_rng(seed)
    state, log = types.SimpleNamespace(t=0, s=0.0, w=np.zeros(N)), []
    names = dict(np=np, math=math, state=state, log=log, rng=np.random.default_rng(0))
    exec(compile(text, name, "exec"), names)
    f = wrap(names["f"])
    for n in lengths:
        x, order = rng.normal(size=n), rng.permutation(N)
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                result = f(x, order, int(rng.integers(4)), rng.normal())
        except AssertionError as error:
            yield str(error)
            return
        yield (
            [values(y) for y in (result, x, log, state.t, state.s, state.w, names["rng"].random())],
            printed.getvalue(),
        )


def check(seed):
    """Returns None, or the message with which the program is refused."""
    name, text = f"<nest {seed}>", Maker(seed).program()
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            pairs = zip(*(outcomes(name, text, seed, wrap) for wrap in (tensorfuse.jit, lambda f: f)), strict=True)
            for k, (got, expected) in enumerate(pairs):
                assert got == expected, f"call {k}:\n{got}\n{expected}"
        except tensorfuse.TracingError as error:
            return str(error)
        except Exception as error:
            raise AssertionError(f"seed {seed}\n{text}") from error
    return None


def agrees(seed):
    if refusal := check(seed):
        print(f"seed {seed}: {refusal}", flush=True)
    return not refusal


if __name__ == "__main__":
    main(agrees)
