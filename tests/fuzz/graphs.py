"""A seeded generator of random graphs, and their comparison. For a long run:

python -m tests.fuzz.graphs BACKEND COUNT [FIRST_SEED]

Each graph is run as planned on the backend, and node by node, with no rewrite, by the NumPy interpreter.
"""

import sys
import traceback

import numpy as np

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.graph.checker import check_graph
from tensorfuse.graph.traversal import Graph
from tensorfuse.ifelse import ifelse
from tensorfuse.ops.evaluate import evaluate, observing

DTYPES = ["float64"] * 5 + ["float32", "float32", "int64", "int32", "int16", "int8", "uint8", "bool"]
LENGTHS = [2, 3, 3, 3, 4, 2, 3, 1, 1, 0]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0]
# These give the same bits everywhere from the same bits, so comparisons and casts may follow them.
EXACT_UNARY = [T.neg, abs, T.sgn, T.floor, T.ceil, T.isnan, T.isinf, T.zeros_like, T.nnet.relu]
EXACT_BINARY = [T.maximum, T.minimum, T.lt, T.ge, T.eq, T.neq]
SMOOTH = [T.tanh, T.sin, T.cos, T.arctan, T.nnet.sigmoid, T.nnet.softplus, T.erf, lambda x: T.exp(T.tanh(x))]
SMOOTH += [lambda x: T.sqrt(1 + T.sqr(x)), lambda x: T.log(2 + T.sin(x)), lambda x: x / (2 + T.cos(x))]


class Generator:
    """Keeps each variable's value, to choose operands that fit, and whether rounding may have touched it."""

    def __init__(self, seed):
        self.rng = np.random.RandomState(seed)
        self.inputs, self.arguments, self.pool = [], [], []
        self.values, self.rounded = {}, set()
        self.special = self.rng.rand() < 0.25

    def pick(self, items):
        return items[self.rng.randint(len(items))]

    def leaf(self, shape, dtype=None, pattern=None, value=None):
        dtype = dtype or self.pick(DTYPES)
        if value is None:
            value = self.rng.randint(-6, 7, shape) / (4 if "float" in dtype else 1)
            if self.special and "float" in dtype:
                value = np.where(self.rng.rand(*shape) < 0.12, self.rng.choice(SPECIAL, shape), value)
        value = np.asarray(abs(value) if dtype == "uint8" else value > 0 if dtype == "bool" else value).astype(dtype)
        x = T.TensorType(dtype, pattern or [False] * value.ndim)(f"x{len(self.inputs)}")
        self.inputs.append(x)
        self.arguments.append(value)
        self.values[x] = value
        return x

    def operand(self, test=lambda x: True, rank=0, exact=False):
        fit = [x for x in self.pool if x.ndim >= rank and test(x) and not (exact and x in self.rounded)]
        if fit and self.rng.rand() < 0.9:
            return self.pick(fit[-4:] if self.rng.rand() < 0.7 else fit)
        for _ in range(50):
            x = self.leaf([self.pick(LENGTHS) for _ in range(self.rng.randint(rank, 4))])
            if test(x):
                return x
            self.inputs.pop(), self.arguments.pop()

    def partner(self, x, exact=False):
        """Something that broadcasts with x."""
        shape = self.values[x].shape
        same = [y for y in self.pool if self.values[y].shape == shape and not (exact and y in self.rounded)]
        choice = self.rng.rand()
        if same and choice < 0.4:
            return self.pick(same)
        if choice < 0.55:
            return self.pick([0, 1, 2, -1, 0.5, 3.0])
        shape = shape[self.rng.randint(len(shape) + 1) :]
        pattern = [self.rng.rand() < 0.3 for _ in shape]
        return self.leaf([1 if flag else n for n, flag in zip(shape, pattern, strict=True)], pattern=pattern)

    def axis(self, x):
        return self.rng.randint(-x.ndim, x.ndim)

    def integer(self, low, high):
        value = int(self.rng.randint(low, max(high, low + 1)))
        return value if self.rng.rand() < 0.5 else self.leaf((), self.pick(["int64", "int32"]), value=value)

    def key(self, x):
        entries, count = [], self.pick([1, 2, 3])
        for n in self.values[x].shape[: self.rng.randint(1, x.ndim + 1)]:
            kind = self.pick(["slice"] * 3 + ["int", "array", "array", "new"]) if n else "slice"
            if kind == "int":
                entries.append(self.integer(-n, n))
            elif kind == "array":
                index = self.rng.randint(-n, n, self.pick([count, count, 1]))
                entries.append(index if self.rng.rand() < 0.4 else self.leaf(index.shape, "int32", value=index))
            else:
                bounds = [self.integer(-n - 1, n + 2) if self.rng.rand() < 0.5 else None for _ in range(2)]
                entries += [None] * (kind == "new") + [slice(*bounds, self.pick([None, None, None, 2, -1, -2]))]
        return tuple(entries)

    # Each of these returns a new variable. Those that begin with "round" may differ in the last place.

    def exact_unary(self):
        return self.pick(EXACT_UNARY)(self.operand(lambda x: x.dtype != "bool", exact=True))

    def exact_binary(self):
        x = self.operand(exact=True)
        return self.pick(EXACT_BINARY)(x, self.partner(x, exact=True))

    def exact_integer(self):
        x = self.operand(lambda x: "int" in x.dtype, exact=True)
        y = self.leaf(self.values[x].shape, "int8", value=self.rng.choice([-3, -1, 1, 2, 5], self.values[x].shape))
        return self.pick([T.int_div, T.mod, T.and_, T.or_, T.xor, T.mul, T.sub])(x, y)

    def exact_cast(self):
        x = self.operand(exact=True)
        if "float" in x.dtype:  # a float that is out of an integer's range has no defined result
            return T.switch(abs(x) < 100, abs(x), 0).astype(self.pick(DTYPES))
        return x.astype(self.pick(DTYPES))

    def exact_order(self):
        x = self.operand(lambda x: self.values[x].size and x.dtype != "bool", rank=1, exact=True)
        return self.pick([T.max, T.min, T.argmax, T.argmin, T.sort, T.any, T.all])(x, axis=self.axis(x))

    def exact_switch(self):
        x = self.operand(exact=True)
        return T.switch(x > 0, self.partner(x), x)

    def exact_move(self):
        x = self.operand(rank=1)
        order = list(self.rng.permutation(x.ndim)) + ["x"] * (x.ndim < 3 and self.rng.rand() < 0.4)
        return self.pick(
            [
                lambda: x.dimshuffle(*order),
                x.flatten,
                lambda: x.reshape(x.shape[::-1], ndim=x.ndim),
                lambda: T.concatenate([x, x[::-1]], self.axis(x)),
                lambda: T.repeat(x, 2, self.axis(x) % x.ndim),
                lambda: T.alloc(x, 2, *x.shape) if x.ndim < 3 else x.T,
                lambda: T.arange(x.shape[0] + 1),
            ]
        )()

    def exact_index(self):
        x = self.operand(rank=1)
        return x[self.key(x)]

    def exact_mask(self):
        x = self.operand(rank=1, exact=True)
        return x[x > 0]

    def round_write(self):
        x = self.operand(lambda x: x.dtype != "bool", rank=1)
        key = self.key(x)
        part = x[tuple(entry for entry in key if entry is not None)]
        y = self.leaf(self.value(part).shape if self.rng.rand() < 0.7 else (), x.dtype)
        return self.pick([T.set_subtensor, T.inc_subtensor])(part, y)

    def round_arithmetic(self):
        x = self.operand(lambda x: x.dtype != "bool")
        return self.pick([T.add, T.sub, T.mul])(*[x, self.partner(x)][:: self.pick([1, -1])])

    def round_smooth(self):
        return self.pick(SMOOTH)(self.operand(lambda x: "float" in x.dtype))

    def round_reduce(self):
        x = self.operand(rank=1)
        if self.rng.rand() < 0.3:
            return T.cumsum(x.astype("int32") if x.dtype == "bool" else x, self.axis(x))
        axis = self.pick([None, self.axis(x)])
        return self.pick([T.sum, T.sum, T.mean, T.prod])(x, axis=axis, keepdims=self.rng.rand() < 0.3)

    def round_product(self):
        x = self.operand(lambda x: x.dtype != "bool", rank=1)
        y = self.leaf([self.values[x].shape[-1], self.pick(LENGTHS)][: self.pick([1, 2])], self.pick(DTYPES[:9]))
        return T.dot(x, y)

    def round_softmax(self):
        return T.nnet.softmax(self.operand(lambda x: "float" in x.dtype and self.values[x].size, rank=2))

    def round_ifelse(self):
        x = self.operand(lambda x: x.dtype == "float64")
        return ifelse(self.leaf((), "float64") > 0, T.tanh(x) * x, T.sin(x))

    def round_loop(self):
        x = self.operand(lambda x: x.dtype == "float64", rank=1)
        shape = self.values[x].shape
        first, weight = self.leaf(shape[1:], "float64"), self.leaf(shape[1:], "float64")
        first = T.patternbroadcast(first, x.broadcastable[1:])
        weight = T.patternbroadcast(weight, x.broadcastable[1:])
        early = self.rng.rand() < 0.25

        def step(t, item, state):
            new = T.tanh(state * weight + item)
            return ([new, T.sum(new * item)], tensorfuse.loops.until(t >= 1)) if early else [new, T.sum(new * item)]

        outputs, _ = tensorfuse.scan(
            step, [T.arange(9), x], [first, None], go_backwards=not early and self.rng.rand() < 0.3
        )
        chosen = self.pick(outputs)
        return chosen[-1] if shape[0] and self.rng.rand() < 0.4 else chosen

    def value(self, x):
        known = list(self.values)
        return evaluate(Graph(known, [x]), list(self.values.values()))[0]

    def build(self):
        makers = [name for name in dir(self) if name.startswith(("exact_", "round_"))]
        makers += ["round_arithmetic", "round_arithmetic", "round_smooth", "exact_index"]
        for _ in range(self.rng.randint(4, 11)):
            name = self.pick(makers)
            x = getattr(self, name)()
            if x in self.values or x.ndim > 4 or (value := self.value(x)).size > 500:
                continue
            sources = tensorfuse.graph.traversal.ancestors([x], self.rounded)
            if "float" in x.dtype and (name.startswith("round") or self.rounded.intersection(sources)):
                self.rounded.add(x)
            self.values[x] = value
            self.pool.append(x)
        outputs = self.pool[-3:]
        costs = [T.sum(T.tanh(x)) for x in outputs if "float" in x.dtype]
        floats = [x for x in self.inputs if "float" in x.dtype]
        # Where a value is not finite, a gradient is NaN or not by the accident of the order of its terms.
        if costs and floats and all(np.isfinite(value).all() for value in self.values.values()):
            outputs += T.grad(sum(costs), floats[:3], disconnected_inputs="ignore")
        return outputs


def check(seed, backend):
    generator = Generator(seed)
    outputs = generator.build()
    seen = set()
    with observing(lambda node, operands, results: seen.update(x.dtype for x in node.outputs)):
        expected = evaluate(Graph(generator.inputs, outputs), generator.arguments)
    tolerance = 2e-4 if "float32" in seen else 1e-9
    f = tensorfuse.function(generator.inputs, outputs, on_unused_input="ignore", backend=backend)
    if backend == "numpy":
        check_graph(f._compiled().plan.graph)
    arguments = [value.copy() for value in generator.arguments]
    for k, (got, want) in enumerate(zip(f(*arguments), expected, strict=True)):
        where = f"seed {seed}, output {k}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{where}: {got!r} against {want!r}"
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=where)
        else:
            np.testing.assert_array_equal(got, want, err_msg=where)
    for after, before in zip(arguments, generator.arguments, strict=True):
        np.testing.assert_array_equal(after, before, err_msg=f"seed {seed}: an argument was changed")


def main(backend, count, first=0):
    failures = 0
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(seed, backend)
        except Exception as error:
            failures += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            text = " ".join(str(error).split())[:300]
            print(f"seed {seed}: {type(error).__name__} at {frame.name}:{frame.lineno}: {text}", flush=True)
    print(f"{backend}: {count} graphs, {failures} disagreements")
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
