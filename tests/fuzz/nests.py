"""Random nests of loops and branches that write into arrays, held against the same code run as plain Python.

``python -m tests.fuzz BACKEND COUNT SEED --nests``. All values are small whole numbers, so results agree exactly.
"""

import random

import numpy

import tensorfuse
import tensorfuse.numpy as np
from tensorfuse import control

# a and b are vectors of length n, m is a square matrix and s is a number. I and J stand for indices below n.
FIXED = """
a[I] = (a[J] + b[I] + 1) % 7
a[I - 1] = s
b[I] += 1
m[I, J] = (m[J, I] + a[I - 1]) % 7
m[I][J] = (s + 2) % 7
m[I] = (m[J] + a) % 7
m[:, I] = m[J].copy()
m[I] += 1
m[1::2][0][I] += 1
m.T[I][J] = s
a = m[I].copy()
old = a[I]; a[I] = a[J]; a[J] = old
old = m[I].copy(); m[I] = m[J]; m[J] = old
old = a.copy(); a[I] = 3; s = old[J] + a[J]
a, b = b, a
b = a.copy()
a = (a + b[::-1]) % 7
a = (m @ a) % 7
m = m.T.copy()
m = (m + 1) % 7
a[1:] = a[:-1].copy()
s = (s + a[I] * m[J, I]) % 7
s = a.sum() % 7
a[b.astype(int) % n] = s
"""
VARYING = """
s = m[I, :J] @ a[:J] % 7
s = (s + a[I:].sum()) % 7
s = a[I:J].sum() % 7
s = a[:I:2].sum() % 7
s = a[I::-1][: J + 1].max()
s = a[: I + 1].argmax() * 1.0
s = m[:I, J:].sum() % 7
s = m[:I, :J].reshape(-1)[::3].sum() % 7
s = (np.arange(I) * a[:I]).sum() % 7
s = np.cumsum(a[b > J % 5])[::2].sum() % 7
s = m[m > I % 5].size % 7 * 1.0
a[:I] = (a[:I] + b[:I]) % 7
a[I:] = np.cumsum(b[I:]) % 7
a[:I] = a[:I][::-1].copy()
b[:J] = m[:I, :J].sum(0) % 7
b[I:] = m[I:, :J] @ a[:J] % 7
a[:] = np.concatenate([a[I:], b[:I]])
a[a > s] = 1
m[I:, J:] = (m[I:, J:] + np.outer(a[I:], b[J:])) % 7
m[:I, :I] = m[:I, J:] @ m[J:, :I] % 7
m[I, ::2][:J] = s
m[::-1][I][J] += 1
m[1::2][: J // 2, I] = s
"""
STATE = "a, b, m, s"


class Nest:
    def __init__(self, seed, varying=True):
        self.random = random.Random(seed)
        self.n, self.functions = self.random.choice([3, 9, 12, 21, 40]), 0
        self.statements = FIXED.strip().split("\n") + (VARYING.strip().split("\n") if varying else [])
        self.varying = varying
        self.source = "\n".join(self.function("f", STATE, self.loop([], 0)))

    def index(self, counters):
        i, j = self.random.choice(counters), self.random.choice(counters)
        choices = [i, i, j, f"n - 1 - {i}", f"{i} // 2", f"({i} + {j}) % n", f"np.minimum({i} + 1, n - 1)", "1"]
        return f"({self.random.choice([*choices, f'b[{i}].astype(int) % n'])})"

    def function(self, name, parameters, lines, result=STATE):
        return [f"def {name}({parameters}):", *(f"    {line}" for line in (*lines, f"return {result}"))]

    def block(self, counters, depth):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.random() if depth < 3 else 1
            if kind < 0.2 and len(counters) < (2 if self.n > 12 else 3):
                lines += self.loop(counters, depth)
            elif kind < 0.4:
                lines += self.branch(counters, depth)
            else:
                indices = {"I": self.index(counters), "J": self.index(counters)}
                lines += [f"i_, j_ = {indices['I']}, {indices['J']}"]
                lines += [self.random.choice(self.statements).replace("I", "i_").replace("J", "j_")]
        return lines

    def loop(self, counters, depth):
        self.functions += 1
        name, i = f"f{self.functions}", f"i{self.functions}"
        body = self.block([*counters, i], depth + 1)
        start, stop = self.random.choice("001"), self.random.choice(["n", "n", "2"])
        if counters and self.varying and self.random.random() < 0.5:
            start, stop = self.random.choice([(start, self.index(counters)), (self.index(counters), stop)])
        if self.random.random() < 0.6:
            step = self.function(name, f"{i}, state", [f"{STATE} = state", *body])
            return [*step, f"{STATE} = control.fori_loop({start}, {stop}, {name}, ({STATE}))"]
        test = self.random.choice(["x[0] < end", "end - 1 >= x[0]", "(x[0] < end) & (x[4] != 5)", "x[0] + 1 <= end"])
        step = self.function(
            name, "state", [f"{i}, {STATE} = state", *body], f"{i} + {self.random.choice('112')}, {STATE}"
        )
        going = f"lambda x, end={stop}: {test}"
        return [*step, f"_, {STATE} = control.while_loop({going}, {name}, ({start}, {STATE}))"]

    def branch(self, counters, depth):
        self.functions += 1
        name, index = f"f{self.functions}", self.index(counters)
        test = self.random.choice([f"a[{index}] > 2", f"{index} % 2 == 0", "s < 4"])
        sides = [self.block(counters, depth + 1), self.block(counters, depth + 1) if self.random.random() < 0.4 else []]
        self.random.shuffle(sides)
        lines = [line for k, side in enumerate(sides) for line in self.function(f"{name}_{k}", STATE, side)]
        return [*lines, f"{STATE} = control.cond({test}, {name}_0, {name}_1, {STATE})"]

    def compiled(self, backend):
        """The function under ``jit``, the same as it is, and arguments."""
        namespace, n = {"np": np, "control": control, "n": self.n}, self.n
        exec(self.source, namespace)
        values = numpy.random.default_rng(n).integers(0, 7, (n + 2, n)).astype(float)
        arguments = values[0], values[1], values[2:], numpy.float64(1)
        return tensorfuse.jit(namespace["f"], backend=backend), namespace["f"], arguments


def verdict(seed, backend, varying=True):
    nest = Nest(seed, varying)
    jitted, plain, arguments = nest.compiled(backend)
    wanted = plain(*arguments)
    try:
        found = jitted(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    wrong = [name for name, x, y in zip("abms", found, wanted, strict=True) if not numpy.array_equal(x, y)]
    return f"{', '.join(wrong)} differ, with n = {nest.n}" if wrong else None


def verdict_on_gradient(seed, backend):
    """Reverse mode against forward mode, which keeps no log. One nest in three has too little memory for its own."""
    nest = Nest(seed)
    nest.source = nest.source.replace(".max()", ".sum()")  # the two modes treat ties differently
    _, plain, arguments = nest.compiled(backend)
    rng = numpy.random.default_rng(seed)
    tangents, weights = ([rng.normal(size=numpy.shape(x)) for x in arguments] for _ in range(2))

    def cost(*state):
        results = plain(*(x.copy() for x in state))
        return sum((y * w).sum() for y, w in zip(results, weights, strict=True))

    wanted = tensorfuse.jit(lambda *x: tensorfuse.jvp(cost, x, tuple(tangents))[1], backend=backend)(*arguments)
    with tensorfuse.change_flags(gradient_memory=2**30 if seed % 3 else 60 * nest.n**2):
        slopes = tensorfuse.jit(tensorfuse.grad(cost, (0, 1, 2, 3)), backend=backend)(*arguments)
    found = sum((g * t).sum() for g, t in zip(slopes, tangents, strict=True))
    return None if numpy.isclose(found, wanted, 1e-7, equal_nan=True) else f"{found} is not {wanted}"
