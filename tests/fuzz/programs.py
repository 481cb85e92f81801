"""Random programs with loops, branches, derivatives, updates and changing shapes, as Python text."""

import collections
import random
import re

NAME = re.compile(r"\bv\d+\b")
Var = collections.namedtuple("Var", "name dims bound")  # bound: None for a value, else the axis that it indexes
SLICES = [
    "1:",
    ":-1",
    "::-1",
    "-2:",
    "-1:",
    ":1",
    ":2",
    "1:3",
    "::2",
    "1::2",
    "-3:",
    "2:",
    "-2::-1",
    "::-2",
    "1:-1",
    "-3:-1",
]


def known(dims):
    return not any("?" in d for d in dims)


def sliced(d, s):
    return d if s == "::-1" else f"len(range({d})[{s}])"


class Program:
    """A statement is [names, text] or [names, text, blocks]; a block is [header, statements, result text]."""

    def __init__(self, seed, images=False):
        self.seed, self.r = seed, random.Random(seed)
        r = self.r
        self.dtype = r.choice(["float64"] * 12 + ["float32"] * 3 + ["int32", "int8", "uint8", "int64"])
        self.real = self.dtype[0] == "f"
        self.derive = self.real and r.random() < 0.7
        self.count, self.types, self.inputs, self.truncated, self.tags = 0, {}, {}, False, set()
        self.flavour = r.choice([None, None, None, "algebra", "complex"]) if self.real else None
        self.derive &= self.flavour != "complex"  # the complex step needs real programs
        self.lengths = random.Random(-seed) if seed % 10 == 1 else None  # other seeds keep their programs
        self.axes = ["T", "B", "K", r.choice(["K", "3", "2"])]
        self.private, self.updates = set(), {}
        self.body, scope = [], []
        for _ in range(2):
            scope.append(self.input(self.some_dims()))
        if self.real and (r.random() < 0.12 or images):
            self.images(self.body, scope)
        self.fill(self.body, scope, r.randint(2, 8), 0, r.choice([0, 0.15, 0.3, 0.3]))
        made = [v for v in scope if v.bound is None and v.name not in self.inputs] or scope[:1]
        self.terms = [v.name for v in made[-r.randint(1, 2) :]] + [r.choice(made).name for _ in range(r.randint(0, 1))]
        self.terms += [scope[2].name] if images and self.real else []
        for name, role in list(self.inputs.items()):
            v = self.types[name]
            if role == "shared" and v.bound is None and name not in self.private and r.random() < 0.85:
                if self.derive and r.random() < 0.5:
                    self.updates[name] = "sgd"
                else:
                    local = [x for x in scope if x.name not in self.private] + [v]
                    new = self.like(local, v.dims)
                    for _ in range(r.randint(0, 2)):
                        new = self.same_shape(self.body, local, r.choice([v, new]), 0)
                    self.updates[name] = new.name
        pool = (
            [v.name for v in scope if v.bound is None]
            + [x for x in self.updates.values() if x != "sgd"]
            + list(self.updates)
        )
        self.outputs = ([] if self.derive and r.random() < 0.5 else list(self.terms)) + r.sample(pool, r.randint(0, 2))
        self.second = (
            self.derive and not self.truncated and self.dtype == "float64" and r.choice([None, None, "grad", "Rop"])
        )
        self.rop = self.derive and not self.truncated and r.random() < 0.25
        self.skip_wrt = {x for x in self.inputs if r.random() < 0.25}

    def var(self, dims, bound=None):
        self.count += 1
        v = self.types[f"v{self.count}"] = Var(f"v{self.count}", tuple(dims), bound)
        return v

    def some_dims(self):
        r = self.r
        return tuple(
            r.choice(
                [
                    ["T", "B", "K"],
                    ["T", "K"],
                    ["B", "K"],
                    ["K"],
                    ["T"],
                    ["K", "K"],
                    [r.choice(self.axes), r.choice(self.axes)],
                ]
            )
        )

    def input(self, dims, bound=None, role=None):
        v = self.var(dims, bound)
        self.inputs[v.name] = role or self.r.choice(
            ["arg"] * 4 + ["shared"] * (4 if bound is None else 1) + ["given"] * bool(dims)
        )
        return v

    def emit(self, body, scope, dims, text, bound=None):
        v = self.var(dims, bound)
        body.append([[v.name], text])
        scope.append(v)
        return v

    def pick(self, scope, test=lambda v: True):
        found = [v for v in scope if v.bound is None and test(v)]
        return found[-1 - min(int(self.r.expovariate(0.45)), len(found) - 1)] if found else None

    def like(self, scope, dims):
        found = [v for v in scope if v.bound is None and v.dims == tuple(dims)]
        if not found or known(dims) and self.r.random() < 0.3:
            found = [
                v
                for v in map(self.types.get, self.inputs)
                if v.bound is None and v.dims == tuple(dims) and v.name not in self.private
            ]
            if known(dims) and (not found or self.r.random() < 0.5):
                return self.input(dims)
        return self.r.choice(found) if found else None

    def index(self, scope, bound, dims=None):
        found = [v for v in scope if v.bound == bound and (dims is None or v.dims == tuple(dims))]
        if found and self.r.random() < 0.8:
            return self.r.choice(found)
        return self.input(self.r.choice([(), ("B",), ("T",), ("T", "B")]) if dims is None else dims, bound)

    def num(self):
        if self.real:
            return f"X.k({self.r.choice([0.5, 2.0, -1.0, 1.0, 0.0, 0.37, -0.61, -0.5])!r})"
        return "X.k({})".format(self.r.choice([0, 1, 2, 3, 7, 100] + [-1, -2] * (self.dtype[0] == "i")))

    def edge(self):
        return "X.k(%r)" % (self.r.choice([0.137, -0.219, 0.411]) if self.real else self.r.choice([0, 2, 5]))

    def spread(self, scope, a):
        """An operand that broadcasts against a."""
        r = self.r
        keep = [i for i in range(len(a.dims)) if r.random() < 0.5] if r.random() < 0.35 else list(range(len(a.dims)))
        b = self.like(scope, [a.dims[i] for i in keep])
        if b is None:
            return a.name
        order = tuple(keep.index(i) if i in keep else "x" for i in range(len(a.dims)))
        return b.name if len(keep) in (0, len(a.dims)) else f"X.shuffle({b.name}, {order!r})"

    def key(self, scope, a):
        """An index, the axes of what it selects, and whether positions can repeat."""
        r, d = self.r, a.dims
        axis = r.choice([0, 0, r.randrange(len(d))])
        lead, how = ":, " * axis, r.choice("ssiigggpw" if known(d) else "ssi")
        if how == "s":
            s = r.choice(SLICES)
            return lead + s, d[:axis] + (sliced(d[axis], s),) + d[axis + 1 :], False
        if how == "i":
            return lead + str(r.choice([0, -1, -1, -1, 1, -2])), d[:axis] + d[axis + 1 :], False
        if how == "p" and len(d) > 1:
            if r.random() < 0.5:
                return f"X.arange({a.name}.shape[0]), {self.index(scope, d[1], d[:1]).name}", d[:1] + d[2:], False
            i = self.index(scope, d[0])
            return f"{i.name}, {self.index(scope, d[1], i.dims).name}", i.dims + d[2:], True
        if how == "w":
            t = self.index(scope, d[axis], ()).name
            s = r.choice(["{0}:{0}+1", "{0}:{0}+2", ":{0}", "{0}:", ":{0}+1", "2*{0}:2*{0}+2"]).format(t)
            return lead + s, d[:axis] + (f"?w{r.getrandbits(30)}",) + d[axis + 1 :], False
        i = self.index(scope, d[axis])
        return lead + i.name, d[:axis] + i.dims + d[axis + 1 :], bool(i.dims)

    def same_shape(self, body, scope, a, depth):
        r, n = self.r, a.name
        if self.flavour == "complex" and r.random() < 0.4:
            return self.through_complex(body, scope, a)
        if self.flavour == "algebra" and len(a.dims) in (1, 2) and known(a.dims) and r.random() < 0.4:
            return self.algebra(body, scope, a)
        how = r.choice("uubbbbwwdt")
        if how == "w" and a.dims:
            key, dims, repeats = self.key(scope, a)
            add = r.random() < 0.6
            y = (
                self.like(scope, dims if r.random() < 0.8 else dims[1:])
                if len(dims) < 4 and r.random() < 0.75
                else None
            )
            y = y.name if y else f"X.c({self.like(scope, a.dims).name if known(a.dims) else n}[{key}] * {self.num()})"
            y = self.num() if repeats and not add and self.derive or r.random() < 0.1 else y
            base = n if r.random() < 0.8 else f"X.zeros_like({n})"
            return self.emit(body, scope, a.dims, f"X.put({base}, S[{key}], {y}, {add})")
        if how == "d" and a.dims and len(a.dims) < 3 and known(a.dims):
            k = a.dims[-1]
            other = self.pick(scope, lambda v: v.dims[:-1] == a.dims[:-1] and v.dims and known(v.dims))
            if other and r.random() < 0.5:
                parts = r.sample([a, other], 2)
                w = self.like(scope, (f"({parts[0].dims[-1]}+{parts[1].dims[-1]})", k))
                return self.emit(
                    body,
                    scope,
                    a.dims,
                    f"X.dot(X.cat([{parts[0].name}, {parts[1].name}], {len(a.dims) - 1}), {w.name})",
                )
            if r.random() < 0.3:
                return self.emit(body, scope, a.dims, f"X.dot({self.like(scope, (a.dims[0],) * 2).name}, {n})")
            if other and r.random() < 0.4 and k in "23":
                z = self.emit(
                    body,
                    scope,
                    a.dims[:-1] + (str(3 * int(k)),),
                    f"X.dot({n}, {self.like(scope, (k, str(3 * int(k)))).name})",
                )
                g = [
                    "{}[{}{}:{}]".format(z.name, ":, " * (len(a.dims) - 1), i * int(k), (i + 1) * int(k))
                    for i in range(3)
                ]
                text = (
                    "X.sigmoid({0}) * {n} + X.sigmoid({1}) * X.tanh({2})"
                    if self.real
                    else "(-{0}) * {n} + (-{1}) * {2}"
                )
                return self.emit(body, scope, a.dims, text.format(*g, n=n))
            return self.emit(
                body,
                scope,
                a.dims,
                "X.dot({}, {}){}".format(n, self.like(scope, (k, k)).name, r.choice(["", "", " * " + self.num()])),
            )
        if how == "t" and a.dims:
            axis = r.randrange(len(a.dims))
            texts = [
                "{a}[" + ":, " * axis + "::-1]",
                f"X.cumsum({{a}}, {axis})",
                "({a}.flatten() * {k}).reshape({a}.shape, {nd})",
                "X.cat([{{a}}[{}1:], {{a}}[{}:1]], {})".format(":, " * axis, ":, " * axis, axis),
                f"X.put({{a}}, X.gt({{a}}, {{e}}).nonzero(), {{k}}, {r.choice([True, False])})",
                f"{{a}} + X.c({{a}}.shape[{axis}])",
            ]
            texts += ["{a}.T"] * 3 * (a.dims == a.dims[::-1])
            texts += ["X.softmax(X.tanh({a}))", "X.log_(X.softmax(X.tanh({a})))"] * (self.real and len(a.dims) == 2)
            text = r.choice(texts).replace(", {nd})", ")")
            return self.emit(body, scope, a.dims, text.format(a=n, k=self.num(), e=self.edge()))
        if how == "u":
            texts = [
                "-{a}",
                "{a} * {k}",
                "{a} + {k}",
                "{k} - {a}",
                "{a} + {a}",
                "{a} * {a}",
                "X.abs({a} - {e})",
                "X.maximum({a}, {e})",
                "X.switch(X.gt({a}, {e}), {a}, X.k(0))",
                "X.zeros_like({a}) + {k}",
            ]
            texts += (
                [
                    "X.tanh({a})",
                    "X.sigmoid({a})",
                    "X.tanh({a})",
                    "X.log_(X.sigmoid(X.tanh({a})))",
                    "1 / (1 + X.exp(-X.tanh({a})))",
                    "{a} ** 2",
                    "X.softplus(X.tanh({a}))",
                    "X.log_(1 + X.exp(X.tanh({a})))",
                    "X.exp(X.tanh({a})) - 1",
                    "(1 + {a} ** 2) ** -0.5",
                ]
                if self.real
                else ["{a} // X.k(3)", "{a} % X.k(5)", "{a} & X.k(6)"]
            )
            return self.emit(body, scope, a.dims, f"X.c({r.choice(texts).format(a=n, k=self.num(), e=self.edge())})")
        texts = [
            "{a} + {b}",
            "{a} + {b}",
            "{b} + {a}",
            "{a} - {b}",
            "{b} - {a}",
            "{a} * {b}",
            "{a} * {b}",
            "{a} - {k} * {b}",
            "({a} * {b}) * {c}",
            "({a} + {b}) + {c}",
            "{a} + {b} * {c}",
            "X.switch(X.gt({b}, {e}), {a}, {c})",
            "X.maximum({a}, {b} + {e})",
            "X.c(X.gt({b}, {e})) * {a} + (X.k(1) - X.c(X.gt({b}, {e}))) * {c}",
        ]
        texts += ["{a} / (1 + {b} * {b})", "{a} + {b} / (2 + {c} ** 2)"] * self.real
        if not self.derive:
            others = ["int8", "int16", "int32", "int64", "float64"] + ["uint8"] * (self.dtype != "float32")
            inner = (
                "X.via({{b}}, {!r})".format(r.choice(others[:4] + ["uint8"]))
                if not self.real
                else "X.via(X.gt({{b}}, {{e}}), {!r})".format(r.choice(others + ["bool"]))
            )
            texts += ["X.mix({!r}, X.c({{a}}), {})".format(r.choice(["+", "*", "max"]), inner)] * 4
        text = r.choice(texts)
        names = {key: self.spread(scope, a) for key in "bc" if f"{{{key}}}" in text}
        return self.emit(body, scope, a.dims, f"X.c({text.format(a=n, k=self.num(), e=self.edge(), **names)})")

    def algebra(self, body, scope, a):
        w = self.like(scope, a.dims[:1] * 2)
        texts = [
            "X.solve({m}, {a})",
            "X.dot(X.inv({m}), {a})",
            "{a} * X.log_(X.det({m}))",
            "{a} + X.tanh(X.trace({m}))",
        ]
        texts += ["X.dot(X.cholesky({m}), {a})", "X.lower_solve(X.cholesky({m}), {a})"]
        if not self.derive:
            texts += [
                "X.dot(X.expm(X.tanh({w}) * X.k(0.2)), {a})",
                "({a}.T * X.eigenvalues({m})).T",
                "({a}.T * X.singular_values({w})).T",
            ]
        text = self.r.choice(texts).format(a=a.name, w=w.name, m=f"X.definite(X.tanh({w.name}))")
        return self.emit(body, scope, a.dims, f"X.c({text})")

    def through_complex(self, body, scope, a):
        r, z = self.r, f"X.complex(X.tanh({a.name}), X.tanh({self.spread(scope, a)}))"
        # Logarithms, roots and angles are taken to the right of their branch cut.
        steps = [
            "X.exp({z} * X.k(0.3))",
            "{z} ** 2 * X.k(0.3)",
            "X.conj({z})",
            "X.sin({z} * X.k(0.4))",
            "X.tanh({z} * X.k(0.2))",
        ]
        steps += ["X.log_({z} + 9)", "X.sqrt({z} + 9)", "1 / ({z} - 9)", "-{z} * {y}", "{y} / ({z} + 9)"]
        if a.dims:
            steps += ["{z}[::-1]", "X.cat([{z}[1:], {z}[:1]], 0)", "{y} + X.tanh(X.real({z}.sum(0)))"]
        if len(a.dims) in (1, 2) and known(a.dims):
            w = self.like(scope, a.dims[-1:] * 2).name
            steps += [f"X.dot({{z}}, X.complex(X.tanh({w}), X.tanh({w}.T))) * X.k(0.02)"] * 3
        y = z
        for _ in range(r.randint(1, 2)):
            z = "(" + r.choice(steps).format(z=z, y=y) + ")"
        text = r.choice(["X.real({})", "X.imag({})", "X.modulus({})", "X.angle({} + 30)"]).format(z)
        return self.emit(body, scope, a.dims, f"X.c({text})")

    def reshaped(self, body, scope, a):
        r, n, d = self.r, a.name, a.dims
        how = r.choice("iiiirrdddocmxa")
        if how == "i" and d:
            key, dims, _ = self.key(scope, a)
            for axis, size in enumerate(dims):
                if size.startswith("?w"):
                    return self.emit(
                        body,
                        scope,
                        dims[:axis] + dims[axis + 1 :],
                        f"X.c(({n}[{key}] * {n}[{key}]).sum({axis}))",
                    )
            if len(dims) < 4:
                return self.emit(body, scope, dims, f"{n}[{key}]")
        if how == "r" and d:
            axis = r.randrange(len(d))
            texts = ["X.c({a}.sum({x}))"] * 3 + [
                "X.c(X.log_(X.exp(X.tanh({a})).sum({x})))",
                "X.c(X.tanh({a}).mean({x}))",
            ] * self.real
            texts += (
                ["X.max({a}, {x})"]
                if not self.derive
                else [
                    "X.max({{a}} + X.shuffle(X.c(X.arange({{a}}.shape[{{x}}])) * X.k(0.0713), {!r}), {{x}})".format(
                        tuple(0 if i == axis else "x" for i in range(len(d))),
                    )
                ]
            )
            return self.emit(body, scope, d[:axis] + d[axis + 1 :], r.choice(texts).format(a=n, x=axis))
        if how == "d" and d and known(d):
            m = r.choice(self.axes)
            if len(d) == 3 and r.random() < 0.4:
                return self.emit(body, scope, d[:2] + (m,), f"X.bdot({n}, {self.like(scope, (d[0], d[2], m)).name})")
            if len(d) < 3 and r.random() < 0.3:
                left = r.choice([(m, d[0]), (d[0],)])
                return self.emit(body, scope, left[:-1] + d[1:], f"X.dot({self.like(scope, left).name}, {n})")
            right = r.choice([(d[-1], m), (d[-1], m), (d[-1],)])
            return self.emit(body, scope, d[:-1] + right[1:], f"X.dot({n}, {self.like(scope, right).name})")
        if how == "o" and len(d) == 1:
            b = self.pick(scope, lambda v: len(v.dims) == 1)
            return self.emit(body, scope, d + b.dims, f"X.outer({n}, {b.name})") if b else a
        if how == "c" and d:
            axis = r.randrange(len(d))
            b = (
                self.pick(
                    scope,
                    lambda v: (
                        len(v.dims) == len(d)
                        and all(x == y or i == axis for i, (x, y) in enumerate(zip(d, v.dims, strict=False)))
                    ),
                )
                or a
            )
            return self.emit(
                body,
                scope,
                d[:axis] + (f"({d[axis]}+{b.dims[axis]})",) + d[axis + 1 :],
                f"X.cat([{n}, {b.name}], {axis})",
            )
        if how == "m" and d:
            return self.emit(body, scope, (), f"X.c({n}[X.gt({n}, {self.edge()})].sum())")
        if how == "x" and len(d) > 1:
            order = r.sample(range(len(d)), len(d))
            return self.emit(body, scope, [d[i] for i in order], f"X.shuffle({n}, {tuple(order)!r})")
        if how == "a" and d and known(d) and r.random() < 0.5:
            return self.emit(body, scope, d[:-1], f"X.argmax({n}, {len(d) - 1})", d[-1])
        b = self.pick(scope, lambda v: v.dims)
        if b and len(d) < 3:
            shape = [f"{b.name}.shape[0]"] + [f"{n}.shape[{i}]" for i in range(len(d))]
            return self.emit(body, scope, b.dims[:1] + d, "X.alloc({}, {})".format(n, ", ".join(shape)))
        return a

    def length(self, body, scope, depth):
        """Only the length of a window that a loop or a branch takes."""
        r, a = self.lengths, self.pick(scope, lambda v: v.dims and known(v.dims))
        if a is None:
            return
        t, n = self.index(scope, a.dims[0], ()).name, self.var(()).name[1:]
        window = r.choice(["{0}[{1}:{1}+2]", "{0}[{1}:{1}+3]", "{0}[:{1}+2]", "{0}[2*{1}:]"])
        if r.random() < 0.5:
            blocks = [[f"def a{n}():", [], window.format(a.name, t)], [f"def b{n}():", [], window.format(a.name, 0)]]
            text = f"X.ifelse({self.condition(scope)}, a{n}, b{n}).shape[0]"
        else:
            blocks = [[f"def step{n}(i):", [], f"[{window.format(a.name, 'i')}], [], None"]]
            one = f"[(X.arange({t}, {t} + 1), [0])]"
            text = f"X.scan(step{n}, {one}, [None], [], [], None, False, -1, {depth})[0].shape[1]"
        scope.append(self.var(()))
        body.append([[scope[-1].name], f"X.c({text})", blocks])

    def fill(self, body, scope, count, depth, loops):
        for _ in range(count):
            if self.lengths and self.lengths.random() < 0.3:
                self.length(body, scope, depth)
            a, u = self.pick(scope), self.r.random()
            if u < loops and depth < 2:
                self.loop(body, scope, depth)
            elif u > 0.92 and depth < 3:
                self.branch(body, scope, a, depth)
            elif self.r.random() < 0.55:
                self.same_shape(body, scope, a, depth)
            else:
                self.reshaped(body, scope, a)

    def condition(self, scope):
        a = self.pick(scope, lambda v: True)
        if a.dims and self.r.random() < 0.35:
            return f"X.gt({a.name}.shape[0], {self.r.choice([0.5, 1.5, 2.5])})"
        return f"X.gt(X.c({a.name}.sum()), {self.edge()})"

    def branch(self, body, scope, a, depth):
        blocks, r = [], self.r
        uneven = a.dims and depth == 0 and r.random() < 0.3
        first = self.var(()).name[1:]
        for side in "ab":
            inner, local, y = [], list(scope), a
            self.fill(inner, local, r.randint(0, 2), depth + 1, 0.1)
            for _ in range(r.randint(0, 2)):
                y = self.same_shape(inner, local, y, depth + 1)
            blocks.append(
                [
                    f"def {side}{first}():",
                    inner,
                    y.name + (f"[{r.choice(SLICES)}]" if uneven else ""),
                ]
            )
        v = self.var((f"?i{self.count}",) + a.dims[1:] if uneven else a.dims)
        body.append([[v.name], f"X.ifelse({self.condition(scope)}, a{first}, b{first})", blocks])
        scope.append(v)

    def loop(self, body, scope, depth):
        r = self.r
        self.tags.add("nested scan" if depth else "scan")
        lead = self.pick(scope, lambda v: v.dims and known(v.dims)) if r.random() < 0.6 else None
        lead = lead or self.input(r.choice([("T", "B", "K"), ("T", "K"), ("T",), ("T", "B", self.axes[3])]))
        time_ = lead.dims[0]
        seqs, params, lengths, local = [], [], [], list(scope)
        back = r.random() < 0.25
        chosen = [lead] if r.random() < 0.9 else []
        for _ in range(r.randint(0, 2) if chosen else 0):
            u = r.random()
            chosen.append(
                self.index(scope, r.choice(self.axes), r.choice([(time_,), (time_, "B")]))
                if u < 0.35
                else self.emit(body, [], (time_,), f"X.arange({lead.name}.shape[0])", time_)
                if u < 0.6
                else self.like(scope, r.choice([(time_, "B"), (time_,), lead.dims]))
            )
        for x in chosen:
            taps = [0] if r.random() < 0.8 or back else r.choice([[-1, 0], [0, 1], [-2, 0], [-1, 1], [-1, 0, 1]])
            seqs.append(f"({x.name}, {taps!r})")
            lengths.append(max(0, *taps) - min(0, *taps))
            params += [self.var(x.dims[1:], x.bound) for _ in taps]
        length, n_steps = time_ if not any(lengths) else f"max({time_}-{max(lengths)},0)", "None"
        if not chosen:
            n_steps, length = r.choice([(f"{lead.name}.shape[0]", time_), ("4", "4"), ("2", "2"), ("19", "19")])
        elif r.random() < 0.08:
            n_steps = length = r.choice("23")
        states, past = [], []
        for _ in range(r.choice([0, 1, 1, 1, 2, 2])):
            dims = r.choice([lead.dims[1:], lead.dims[1:], lead.dims[1:], ("K",), ("B", "K"), ()])
            taps = [-1] if r.random() < 0.75 else r.choice([[-2, -1], [-2], [-3, -1], [-1, -3], [-9, -1]])
            first = self.like(scope, dims if taps == [-1] else (str(-min(taps)),) + dims)
            states.append("({}, {!r})".format(first.name if r.random() < 0.6 else f"X.zeros_like({first.name})", taps))
            past.append([self.var(dims) for _ in taps])
            params += past[-1]
        passed = [self.pick(scope) for _ in range(r.randint(0, 1))]
        params += [self.var(x.dims) for x in passed]
        shareds = [
            self.input(r.choice([("K",), ("B", "K"), ("K", "K"), ()]), role="shared")
            for _ in range(depth == 0 and r.random() < 0.25)
        ]
        self.private.update(s.name for s in shareds)
        held = [self.var(s.dims) for s in shareds]
        params += held
        local += r.sample(params, len(params))
        inner = []
        self.fill(inner, local, r.randint(0, 3), depth + 1, 0.12)
        news = []
        for group in past + [[x] for x in held]:
            y = r.choice(group)
            if r.random() < 0.3:  # a running total
                y = self.emit(
                    inner,
                    local,
                    y.dims,
                    "X.c({} {} {})".format(
                        y.name, r.choice("++-"), self.spread([v for v in local if v not in group], y)
                    ),
                )
            elif r.random() < 0.08:
                y = self.like(local, y.dims)
            else:
                for _ in range(r.randint(1, 3)):
                    y = self.same_shape(inner, local, y, depth + 1)
                if self.real and (r.random() < 0.7 or "*" in "".join(s[1] for s in inner)):
                    y = self.emit(inner, local, y.dims, f"X.tanh({y.name})")
            news.append(y)
        extra = []
        for _ in range(r.choice([0, 0, 1, 1, 2]) if past else r.randint(1, 2)):
            self.fill(inner, local, r.randint(0, 2), depth + 1, 0)
            extra.append(
                self.pick(local, lambda v: len(v.dims) < 3 and (known(v.dims) or v in scope))
                or self.like(local, ("K",))
            )
        stop = self.condition(local) if r.random() < 0.15 else "None"
        if stop != "None":
            length = f"?u{self.count}"
        trunc = r.choice([1, 2, 3]) if self.derive and r.random() < 0.12 else -1
        self.truncated |= trunc > 0
        outs = news[: len(past)] + extra
        results = [self.var((length,) + y.dims) for y in outs] + [self.var(s.dims) for s in shareds]

        def names(items):
            return ", ".join(x.name for x in items)

        block = [
            f"def step{self.count}({names(params)}):",
            inner,
            f"[{names(outs)}], [{names(news[len(past) :])}], {stop}",
        ]
        body.append(
            [
                [y.name for y in results],
                "X.scan(step{}, [{}], [{}], [{}], [{}], {}, {}, {}, {})".format(
                    self.count,
                    ", ".join(seqs),
                    ", ".join(states + ["None"] * len(extra)),
                    names(passed),
                    names(shareds),
                    n_steps,
                    back,
                    trunc,
                    depth,
                ),
                [block],
            ]
        )
        self.updates.update((s.name, y.name) for s, y in zip(shareds, results[len(outs) :], strict=False))
        for y in results[::-1]:
            if y in results[len(outs) :] or len(y.dims) < 4 and r.random() < 0.5 and not (depth and stop != "None"):
                scope.append(y)
            elif r.random() < 0.65 or len(y.dims) > 3 or depth and stop != "None":
                self.emit(
                    body,
                    scope,
                    y.dims[1:],
                    r.choice(
                        ["{}[-1]"] * 4 + ["{}[::-1][0]", "{}[-2]", "X.c({}[-2:].sum(0))", "X.c({}.sum(0))"]
                    ).format(y.name),
                )
            else:
                s = r.choice(["-1:", "-2:", "-3:", "-3:-1"])
                self.emit(body, scope, (sliced(y.dims[0], s),) + y.dims[1:], f"{y.name}[{s}]")

    def images(self, body, scope):
        r = self.r

        def pair(*options):
            return (r.choice(options), r.choice(options))

        groups = r.choice([1, 1, 1, 2])
        channels = groups * r.choice([1, 2, 3])
        x = self.input(("B", f"({channels})", "(T+3)", "(K+4)"))
        for _ in range(r.randint(1, 2)):
            if r.random() < 0.55:
                out = groups * r.choice([1, 2])
                w = self.input(tuple(f"({n})" for n in (out, channels // groups, *pair(1, 2, 3, 3, 4))))
                border = r.choice(["valid", "full", "half", pair(0, 1, 2, 4)])
                x = self.emit(
                    body,
                    [],
                    ("B", f"({out})", "?", "?"),
                    f"X.tanh(X.conv({x.name}, {w.name}, {border!r}, {pair(1, 1, 2, 3, 5)!r}, "
                    f"{pair(1, 1, 1, 2, 3)!r}, {r.random() < 0.5!r}, {groups}))",
                )
                channels = out
            else:
                ws, ignore = pair(1, 2, 2, 3, 4), r.random() < 0.65
                pad = tuple(r.randrange(w) if ignore and r.random() < 0.5 else 0 for w in ws)
                mode = r.choice(["max", "max", "sum", "average_inc_pad", "average_exc_pad"])
                x = self.emit(
                    body,
                    [],
                    x.dims[:2] + ("?", "?"),
                    f"X.pool({x.name}, {ws!r}, {ignore!r}, {r.choice([ws, pair(1, 2, 3, 5)])!r}, {pad!r}, {mode!r})",
                )
        self.emit(
            body,
            scope,
            ("B", "?c"),
            "%s.reshape((%s.shape[0], %s.shape[1] * %s.shape[2] * %s.shape[3]))" % ((x.name,) * 5),
        )

    def text(self):
        """The source without its dead statements, and the inputs that it reads."""

        def block(statements, result, pad):
            live, lines = set(NAME.findall(result)), [pad + "return " + result]
            for names, text, *blocks in reversed(statements):
                if live.isdisjoint(names):
                    continue
                own = []
                for header, inner, returned in blocks[0] if blocks else ():
                    own += [pad + header] + block(inner, returned, pad + "    ")
                own.append("{}{}{} = {}".format(pad, ", ".join(names), "," * text.startswith("X.scan"), text))
                live.update(NAME.findall("\n".join(own)))
                lines = own + lines
            return lines

        new = [x for x in self.updates.values() if x != "sgd"]
        lines = block(
            self.body,
            "[{}], [{}], [{}]".format(*tuple(", ".join(x) for x in (self.outputs, self.terms * self.derive, new))),
            "    ",
        )
        used = set(NAME.findall("\n".join(lines))) | set(self.updates)
        inputs = [x for x in self.inputs if x in used]
        return "\n".join(["def program(X, {}):".format(", ".join(inputs))] + lines), inputs

    def features(self):
        source = self.text()[0]
        marks = {"scan": "X.scan", "nested scan": "        def step", "ifelse": "X.ifelse", "inc/set": "X.put"}
        marks |= {"conv": "X.conv", "pool": "X.pool", "linear algebra": "X.definite", "complex numbers": "X.complex"}
        flags = {"gradient": self.derive, "second derivative": self.second, "Rop": self.rop, "updates": self.updates}
        return [self.dtype, *(k for k, mark in marks.items() if mark in source), *(k for k, v in flags.items() if v)]

    def describe(self):
        source, inputs = self.text()
        notes = [
            "# {}: {} {}{}".format(
                x, self.inputs[x], self.types[x].dims, " into " + self.types[x].bound if self.types[x].bound else ""
            )
            for x in inputs
        ]
        return "\n".join(
            [
                f"# seed {self.seed}, {self.dtype}, derive={self.derive} "
                f"second={self.second} rop={self.rop} updates={self.updates}",
                *notes,
                source,
            ]
        )
