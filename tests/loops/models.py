"""Recurrent models, written in the ways that people write them. Each returns its inputs' values and its outputs."""

import numpy as np

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import scan
from tensorfuse.ifelse import ifelse
from tensorfuse.loops import until

STEPS, BATCH, WIDTH, HIDDEN = 5, 2, 3, 4


class Inputs(dict):
    """Variables, and a seeded value for each."""

    def __init__(self):
        self.rng = np.random.RandomState(0)

    def add(self, value):
        value = np.asarray(value)
        variable = T.TensorType(value.dtype.name, [False] * value.ndim)()
        self[variable] = value
        return variable

    def normal(self, *shape):
        return self.add(self.rng.normal(size=shape) * 0.5)

    @property
    def floats(self):
        return [x for x in self if x.dtype == "float64"]


def cell(z, c):
    i, f, o, g = (z[:, k * HIDDEN : (k + 1) * HIDDEN] for k in range(4))
    c = T.nnet.sigmoid(f) * c + T.nnet.sigmoid(i) * T.tanh(g)
    return T.nnet.sigmoid(o) * T.tanh(c), c


def lstm(v):
    x, w, u, b = (
        v.normal(STEPS, BATCH, WIDTH),
        v.normal(WIDTH, 4 * HIDDEN),
        v.normal(HIDDEN, 4 * HIDDEN),
        v.normal(4 * HIDDEN),
    )
    zero = T.zeros((x.shape[1], HIDDEN), "float64")
    (h, _), _ = scan(lambda x, h, c: cell(T.dot(x, w) + T.dot(h, u) + b, c), x, [zero, zero])
    return (h[-1] ** 2).sum()


def lstm_with_joined_inputs(v):
    x, w, b = v.normal(STEPS, BATCH, WIDTH), v.normal(WIDTH + HIDDEN, 4 * HIDDEN), v.normal(4 * HIDDEN)
    zero = T.zeros((x.shape[1], HIDDEN), "float64")
    (h, _), _ = scan(lambda x, h, c: cell(T.dot(T.concatenate([x, h], 1), w) + b, c), x, [zero, zero])
    return (h[-1] ** 2).sum()


def masked_backward_rnn(v):
    """Batch first, with the last step picked after the axes are put back."""
    x, w, u = v.normal(BATCH, STEPS, WIDTH), v.normal(WIDTH, HIDDEN), v.normal(HIDDEN, HIDDEN)
    mask = v.add((v.rng.rand(BATCH, STEPS) < 0.7).astype("int8"))

    def step(x, m, h, u):
        return T.switch(m, T.tanh(x + T.dot(h, u)), h)

    sequences = [T.dot(x, w).dimshuffle(1, 0, 2), mask.dimshuffle(1, 0, "x")]
    h, _ = scan(step, sequences, T.zeros((x.shape[0], HIDDEN), "float64"), u, go_backwards=True, strict=True)
    return (h.dimshuffle(1, 0, 2)[:, ::-1][:, 0] ** 2).sum()


def recurrence(v):
    a, u = v.normal(HIDDEN), v.normal(STEPS, HIDDEN)
    s, _ = scan(lambda u, s: T.tanh(a * s + u), u, T.zeros_like(a))
    return (s**2).sum()


def language_model(v):
    """One word at a time: a row of a table, vector products, and the softmax in the step."""
    words, targets = v.add([1, 0, 1, 5, -2]), v.add([0, 1, 2, 0, 1])
    table, u, out, h0 = v.normal(6, HIDDEN), v.normal(HIDDEN, HIDDEN), v.normal(3, HIDDEN), v.normal(HIDDEN)

    def step(word, h):
        h = T.tanh(table[word] + T.dot(h, u))
        return h, T.nnet.softmax(T.dot(out, h))[0]

    (_, p), _ = scan(step, words, [h0, None])
    return T.nnet.categorical_crossentropy(p, targets).sum()


def batched_language_model(v):
    words = v.add(v.rng.randint(6, size=(STEPS, BATCH)))
    table, u, out = v.normal(6, HIDDEN), v.normal(HIDDEN, HIDDEN), v.normal(HIDDEN, 6)

    def step(word, following, h):
        h = T.tanh(table[word] + T.dot(T.tanh(T.dot(h, u)), u))
        return h, -T.log(T.nnet.softmax(T.dot(h, out)))[T.arange(word.shape[0]), following]

    (_, losses), _ = scan(step, {"input": words, "taps": [0, 1]}, [T.zeros((words.shape[1], HIDDEN), "float64"), None])
    return losses.sum()


def columns(v):
    x, w, u, h0 = (
        v.normal(STEPS, WIDTH, BATCH),
        v.normal(HIDDEN, WIDTH),
        v.normal(HIDDEN, HIDDEN),
        v.normal(HIDDEN, BATCH),
    )
    h, _ = scan(lambda t, h: T.tanh(T.dot(w, x[t]) + T.dot(u, h)), T.arange(x.shape[0]), h0)
    return (h[-2:] ** 2).sum()


def taps(v):
    x, first, long, a = v.normal(STEPS + 2, 2), v.normal(3, 2), v.normal(10), v.normal()

    def step(before, after, oldest, newest, far):
        return T.sin(a * oldest * before + newest) + after, T.cos(far * a) + newest.sum()

    states = [{"initial": first, "taps": [-3, -1]}, {"initial": long, "taps": [-10]}]
    (y, z), _ = scan(step, {"input": x, "taps": [-1, 1]}, states)
    return (y**2).sum() + z[-1] * z[1]


def early_exit(v):
    x, a = v.add(np.linspace(0.5, 1, 40)), v.add(1.01)

    def step(x, s):
        return [s * a + x, T.sin(s * x)], until(s > 14)

    (s, y), _ = scan(step, x, [a, None])
    return T.log(s[-1]) * y[-1] + (y**2).mean()


def nested(v):
    x, w = v.normal(3, 4, 2), v.normal(2, 2)

    def outer(rows, total):
        h, _ = scan(lambda row, h: T.tanh(T.dot(h, w) + row), rows, total)
        return h[-1] + h.mean(0)

    y, _ = scan(outer, x, w[0])
    return (y**2).sum()


def growing_prefix(v):
    x, a = v.normal(STEPS), v.normal()
    y, _ = scan(lambda t, s: T.tanh(s * a + T.exp(x[: t + 1] * s).mean()), T.arange(x.shape[0]), a)
    return (y**2).sum()


def branching(v):
    """The branch that is not taken has an index out of range, or a NaN."""
    x, table = v.normal(STEPS), v.normal(3)

    def step(t, x, s):
        return ifelse(t < 3, T.sin(table[t] * s), T.sqrt((t - 2.5) * T.exp(x)) * s)

    y, _ = scan(step, [T.arange(x.shape[0]), x], x[0])
    return (y**2).sum()


def two_layers(v):
    x, u, w = v.normal(STEPS, HIDDEN), v.normal(HIDDEN, HIDDEN), v.normal(HIDDEN, HIDDEN)
    zero = T.zeros_like(x[0])
    ahead, _ = scan(lambda x, h: T.tanh(x + T.dot(h, u)), x, zero)
    beside, _ = scan(lambda x, h: T.tanh(x + T.dot(h, w)), x, zero)
    top, _ = tensorfuse.foldr(lambda a, b, h: T.tanh(a * b + h + ahead[-1]), [ahead, beside], zero)
    return top.sum()


MODELS = [
    lstm,
    lstm_with_joined_inputs,
    masked_backward_rnn,
    recurrence,
    language_model,
    batched_language_model,
    columns,
    taps,
    early_exit,
    nested,
    growing_prefix,
    branching,
    two_layers,
]
