"""Random expressions, rich in what rewrites look for, on zeros, infinities, NaN, huge and tiny values and empty axes.

A rewrite may give the true value where the written form overflows, underflows or cancels (plan/rewrites.py), so
NumPy's value binds only the elements where none of that happened. NaN in an operand binds like any other value.
"""

import random
import warnings

import numpy as np
import scipy.special

import tensorfuse
import tensorfuse.tensor as T

FORMS = """{a} + {b}; {a} - {b}; {a} * {b}; {a} / {b}; -{a}; {a} * {k}; {a} + {k}; {k} - {a}; {a} / {k}; {k} / {a};
({a} * {k}) * {k}; ({a} * {b}) * {c}; {a} * ({b} * {c}); ({a} * {k}) * {b}; ({a} + {b}) - {b}; ({a} * {b}) / {b};
{a} * {b} + {a} * {c}; {a} - (-{b}); {a} ** 2; {a} ** 3; {a} ** -1; {a} ** -2; abs({a}) ** 0.5; X.exp({a}); X.log({a});
X.sqrt({a}); X.tanh({a}); X.sigmoid({a}); X.log1p({a}); X.expm1({a}); X.erf({a}); X.erfc({a}); X.log2({a});
X.log10({a}); X.log(X.exp({a})); X.exp(X.log({a})); X.log(1 + {a}); X.log(1 - {a}); X.exp({a}) - 1;
X.log(1 + X.exp({a})); X.log(1 - X.exp({a})); X.log(X.exp({a}) + X.exp({b})); 1 / (1 + X.exp(-{a}));
X.exp({a}) / (1 + X.exp({a})); X.log(X.sigmoid({a})); X.log(1 - X.sigmoid({a})); 1 - X.sigmoid({a});
X.sigmoid({a}) * X.exp(-{a}); 1 - X.erf({a}); 1 + X.erf({a}); X.log(X.erfc({a})); X.log(1 - X.erf({a}));
X.maximum({a}, {b}); X.minimum({a}, {b}); X.switch(X.gt({a}, {b}), {a}, {c}); X.narrow({a}); X.narrow({a} + {b}) - {b};
X.sum({a}); X.sum({a} * {k}); X.sum({a} * {b}); X.sum({a}) * {k}; X.max({a}); X.cumsum({a}); X.log(X.sum(X.exp({a})));
X.exp({a}) / X.sum(X.exp({a})); X.log(X.exp({a}) / X.sum(X.exp({a}))); X.dot({a}, w); X.dot({a} * {k}, w);
X.dot({a}, w) * {k}; X.dot({a}, w) + {b}; X.dot({a}, w) + X.dot({b}, w); X.dot(X.dot({a}, w), w)"""
_FORMS = [form.strip() for form in FORMS.split(";")]


class Doubted:
    """NumPy's values, and the elements that a rewrite may change."""

    def __init__(self, meaning, value, doubt=False):
        self.meaning, self.value, self.doubt = meaning, value, np.broadcast_to(doubt, np.shape(value))


def _operator(function, reflected=False):
    return lambda *operands: operands[0].meaning.each(function, *operands[:: -1 if reflected else 1])


for _name, _function in dict(add=np.add, sub=np.subtract, mul=np.multiply, truediv=np.divide, pow=np.power).items():
    setattr(Doubted, f"__{_name}__", _operator(_function))
    setattr(Doubted, f"__r{_name}__", _operator(_function, True))
Doubted.__neg__, Doubted.__abs__ = _operator(np.negative), _operator(np.abs)


class Num:
    """With a generator, each result is off by a few roundings, which shows how far a right answer may lie."""

    def __init__(self, dtype, rng=None):
        self.dtype, self.rng, self.limits = np.dtype(dtype), rng, np.finfo(dtype)

    def __getattr__(self, name):
        name = {"sigmoid": "expit", "gt": "greater"}.get(name, name)
        return lambda *operands: self.each(getattr(np, name, None) or getattr(scipy.special, name), *operands)

    def k(self, value):
        return Doubted(self, self.dtype.type(value))

    def result(self, value, doubt, error=None):
        if self.rng is not None and value.dtype != bool:
            error = np.nan_to_num(abs(value) if error is None else error, posinf=0)
            value = value + error * self.rng.uniform(-8, 8, value.shape) * self.limits.eps
        return Doubted(self, value if value.dtype == bool else value.astype(self.dtype), doubt)

    def each(self, function, *operands):
        operands = [x if isinstance(x, Doubted) else self.k(x) for x in operands]
        values = np.broadcast_arrays(*(x.value for x in operands))
        y, doubt = np.asarray(function(*values)), np.any(np.broadcast_arrays(*(x.doubt for x in operands)), 0)
        if y.dtype == bool:
            return self.result(y, doubt | np.isclose(*values, rtol=1e-4, atol=0))
        finite, whole = np.all(np.isfinite(values), 0), ~np.any(np.isnan(values), 0)
        # NaN from infinities is the written form's, and the sign of a division by zero is the zero's.
        doubt |= whole & np.isnan(y) & (~finite | (function is np.divide))
        doubt |= finite & (abs(y) > self.limits.max / 8)
        doubt |= finite & np.all(values, 0) & (abs(y) < self.limits.tiny * 8)
        doubt |= (function in (np.divide, np.power)) & np.any(np.equal(values, 0), 0) & np.isinf(y)
        return self.result(y, doubt)

    def switch(self, condition, a, b):
        doubt = condition.doubt | np.where(condition.value, a.doubt, b.doubt)
        return Doubted(self, np.where(condition.value, a.value, b.value), doubt)

    def narrow(self, a):
        y = np.asarray(a.value).astype("float32")
        lost = np.isfinite(a.value) & ((abs(y) > 1e37) | (abs(y) < 1e-36) & (a.value != 0))
        return self.result(y.astype(self.dtype), a.doubt | lost)

    def summed(self, add, terms):
        size = add(np.where(np.isfinite(terms.value), abs(terms.value), 0))
        y = add(terms.value)
        doubt = (add(terms.doubt) > 0) | (size > self.limits.max / 8) | np.isnan(y) & (add(np.isnan(terms.value)) == 0)
        return self.result(y, doubt, size)

    def sum(self, a):
        return self.summed(lambda x: np.broadcast_to(x.sum(1, keepdims=True), x.shape), a)

    def cumsum(self, a):
        return self.summed(lambda x: x.cumsum(1), a)

    def max(self, a):
        top = np.max(a.value, 1, keepdims=True, initial=-np.inf)
        return Doubted(self, np.broadcast_to(top, a.value.shape), a.doubt.any(1, keepdims=True))

    def dot(self, a, w):
        return self.summed(lambda x: x.sum(1), Doubted(self, a.value[:, :, None], a.doubt[:, :, None]) * w)


class Sym:
    def __init__(self, dtype):
        self.dtype, self.sigmoid = dtype, T.nnet.sigmoid

    def __getattr__(self, name):
        return getattr(T, name)

    def k(self, value):
        return T.constant(np.asarray(value, self.dtype))

    def narrow(self, a):
        return a.astype("float32").astype(self.dtype)

    def sum(self, a):
        return T.fill(a, a.sum(1, keepdims=True))

    def cumsum(self, a):
        return a.cumsum(1)

    def max(self, a):
        floor = T.alloc(self.k(-np.inf), a.shape[0], 1)
        return T.fill(a, T.concatenate([a, floor], 1).max(1, keepdims=True))


class Expression:
    def __init__(self, seed):
        self.r, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.r.choice(["float64", "float32"])
        self.big = 1e300 if self.dtype == "float64" else 1e34
        self.text = self.tree(self.r.choice([1, 2, 2, 3]))
        self.inputs = [T.matrix(name, self.dtype) for name in "xyzw"]
        self.output = self.run(Sym(self.dtype), self.inputs)

    def tree(self, depth):
        if not depth:
            return self.r.choice("xyz")
        parts = {key: self.tree(depth - 1 if key == "a" else self.r.randrange(depth)) for key in "abc"}
        numbers = [0, 1, -1, 2, 0.5, 3, 1e-3, self.big, 1 / self.big, self.big**0.5, self.big**-0.5]
        form = self.r.choice(_FORMS)
        while "{k}" in form:
            form = form.replace("{k}", f"X.k({self.r.choice(numbers)!r})", 1)
        return f"({form.format(**parts)})"

    def run(self, meaning, values):
        return eval(self.text, {"X": meaning, **dict(zip("xyzw", values, strict=True))})

    def calls(self):
        sizes = [0.0, np.inf, np.nan, 1, 30, 80, 700, self.big, 1 / self.big, self.big**0.5, self.big**-0.5, 1e-10]
        for rows, columns, share in ((40, 3, 0.4), (40, 3, 0.1), self.r.choice([(0, 3, 0), (2, 0, 0), (1, 1, 1)])):
            values = []
            for shape in [(rows, columns)] * 3 + [(columns, columns)]:
                odd = self.rng.choice(sizes, shape) * self.rng.choice([-1, 1], shape)
                rare = self.rng.random(shape) < (share / 4 if len(values) == 3 else share)
                values.append(np.where(rare, odd, self.rng.normal(size=shape)).astype(self.dtype))
            yield values

    def disagreement(self, got, values):
        meanings = [Num(self.dtype, rng) for rng in [None] + [self.rng] * 8]
        want, *others = [self.run(m, [Doubted(m, x) for x in values]) for m in meanings]
        if (got.shape, got.dtype) != (want.value.shape, self.dtype):
            return f"{self.text} gave {got.dtype} {got.shape}"
        apart = [np.where(_same(y.value, want.value), 0, abs(y.value - want.value)) for y in others]
        spread = np.nan_to_num(apart, nan=np.inf, posinf=np.inf).max(0)
        doubt = np.any([y.doubt for y in (want, *others)], 0) | (spread > 0.01 * abs(want.value)) | np.isinf(spread)
        eps = np.finfo("float32" if "narrow" in self.text else self.dtype).eps
        close = abs(got - want.value) <= 16 * spread + 2000 * eps * abs(want.value)
        for i, j in np.argwhere(~(doubt | _same(got, want.value) | close & np.isfinite(want.value)))[:1]:
            rows = ", ".join(f"{n} = {x[i].tolist()}" for n, x in zip("xyz", values[:3], strict=True) if n in self.text)
            return f"{self.text} in {self.dtype}: {got[i, j]} at {j}, expected {want.value[i, j]}; {rows}"
        return None


def _same(a, b):
    return (a == b) | np.isnan(a) & np.isnan(b)


def verdict(seed, backend, wrap=None):
    """None if all agrees, else what went wrong. ``wrap`` turns the compiled function into what is called."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        e = Expression(seed)
        f = tensorfuse.function(e.inputs, [e.output], on_unused_input="ignore", backend=backend)
        call = wrap(f) if wrap else f
        return next(filter(None, (e.disagreement(call(*values)[0], values) for values in e.calls())), None)
