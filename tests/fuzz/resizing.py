"""Random loops and branches in which arrays shrink and grow, held against the same code run as plain Python.

``python -m tests.fuzz BACKEND COUNT SEED --resizing``. All values are small whole numbers, so results agree exactly.
"""

import linecache
import random

import numpy as np

import tensorfuse

# The vectors u and v and the rows of p keep one length among them. w has its own, and a and s keep their shapes.
STATEMENTS = """
keep = (u + i) % 5 != 0; u, v, p = u[keep], v[keep], p[keep]
keep = p[:, 0] != s; u, v, p = u[keep], v[keep], p[keep]
u, v, p = u[1:], v[:-1], p[1:]
u, v, p = np.concatenate([u, a[:2]]), np.append(v, [s, i]), np.vstack([p, m[:2]])
u, v, p = a.copy(), a[::-1].copy(), m.copy()
u, v = v, u
u = (u + v * 2 + p[:, 1]) % 7
v = u.copy()
u[::2] = s
p = (p + u[:, None]) % 7
w = w[w != i % 7]
w = np.concatenate([w, u[u > 4]])[:50]
w = u.copy()
w = a[: i % 5].copy()
w = (w[::-1] + 1) % 7
a[u.astype(int) % len(a)] = s
a = (a + len(w)) % 7
s = (s + u @ v + w.sum()) % 7
s = (p.sum(0)[2] + len(u)) % 7
""".strip().split("\n")
TESTS = ["s < 4", "len(u) > 5", "len(w) % 2", "a[i % len(a)] > 2"]
RESULTS = ["a, s", "a, s", "a, s, u.sum(), w", "a, u, v, p"]


def block(draw, depth):
    lines = []
    for _ in range(draw.randint(1, 3)):
        kind = draw.random() if depth < 3 else 1
        if kind < 0.15:
            lines += [f"for i in range({draw.choice(['9', 'int(s)', 'len(u) % 4'])}):", *block(draw, depth + 1)]
        elif kind < 0.35:
            lines += [f"if {draw.choice(TESTS)}:", *block(draw, depth + 1)]
            lines += ["else:", *block(draw, depth + 1)] if draw.random() < 0.4 else []
        elif kind < 0.42:
            lines += ["if not len(u):", "    break"]
        else:
            lines.append(draw.choice(STATEMENTS))
    return [f"    {line}" for line in lines]


def source(seed):
    draw = random.Random(seed)
    lines = ["a = a.copy(); u, v, w, p, s = a + 1, a * 2, a[:3] + 0, m + 0, a[0]", "for i in range(40):"]
    lines += [*block(draw, 1), f"return {draw.choice(RESULTS)}"]
    return "\n    ".join(["def f(a, m):", *lines]) + "\n"


def verdict(seed, backend):
    rng = np.random.default_rng(seed)
    calls = [[rng.integers(0, 7, shape).astype(float) for shape in (n, (n, 3))] for n in rng.choice([5, 12, 70], 2)]
    return compared(f"<resizing {seed}>", source(seed), calls, backend)


def compared(name, text, calls, backend):
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), names := {"np": np})
    jitted = tensorfuse.jit(names["f"], backend=backend)
    for arguments in calls:
        try:
            found = jitted(*arguments)
        except tensorfuse.TracingError:
            return "unjudged"
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        if not all(map(np.array_equal, found, names["f"](*arguments))):
            return f"results differ, for the shapes {[x.shape for x in arguments]}"
    return None
