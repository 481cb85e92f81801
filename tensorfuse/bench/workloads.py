"""The standard workloads, for any library with Theano's API.

This file imports only NumPy, so that a Python with the real Theano and no tensorfuse can load it by its path.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

STANDARD = (
    "call", "elemwise", "mlp", "convnet", "lstm", "ragged", "recurrence", "logp", "hvp", "embedding", "adam",
    "batchnorm", "attention", "pairwise", "stencil", "filter",
)  # fmt: skip
EXTRA = ("slices", "empty", *(f"matmul{n}" for n in (3, 16, 64, 256, 1024, 2048)), "minibatch")
RATE = 0.05
BATCH = 128  # of the minibatch and adam workloads
ADAM_RATE, ADAM_EPSILON, MOST_NORM, MOMENTUM = 1e-3, 1e-6, 5.0, 0.9
STRIDES = (1, 1, 2, 1, 2, 1)  # of the batchnorm workload's convolutions
HEADS, WAVE_STEPS = 6, 100
Arrays = list[Any]


@dataclass
class Case:
    """One timed call is ``function(*arguments)`` for each of ``calls``. ``state`` reads the parameters."""

    function: Callable[..., Any]
    calls: Sequence[Sequence[Any]]
    state: Callable[[], Arrays] = list
    #: Given the last result, waits for an asynchronous engine. A NumPy result needs no waiting for.
    wait: Callable[[Any], Any] = id


def select(asked: Sequence[str]) -> list[str]:
    """Workloads from their names and the names of groups."""
    groups = {"standard": STANDARD, "extra": EXTRA, "all": STANDARD + EXTRA}
    names = list(dict.fromkeys(name for word in asked for name in groups.get(word, (word,))))
    if unknown := [name for name in names if name not in groups["all"]]:
        raise ValueError(f"Unknown workload {unknown[0]!r}. Choose from {', '.join((*groups['all'], *groups))}.")
    return names


def data(name: str, small: bool = False) -> tuple[Arrays, list[tuple[Any, ...]]]:
    """The parameters' initial values, and the arguments of each call. They are the same on every NumPy."""
    rng = np.random.RandomState(0)

    def size(n: int) -> int:
        return min(n, 4 + n % 3) if small else n

    def normal(*shape: int, scale: float = 1.0, dtype: str = "float32") -> Any:
        return (rng.standard_normal(shape) * scale).astype(dtype)

    def dense(*sizes: int) -> Arrays:
        pairs = zip(sizes, sizes[1:], strict=False)
        return [p for m, n in pairs for p in (normal(m, n, scale=m**-0.5), normal(n, scale=0.1))]

    def labels(count: int, n: int) -> Any:
        return rng.randint(0, n, count).astype("int64")

    if name in ("call", "slices", "empty"):
        return [], [() if name == "empty" else (normal(3),)]
    if name == "elemwise":
        return [], [(normal(size(10**6)), normal(size(10**6)))]
    if name.startswith("matmul"):
        n = size(int(name.removeprefix("matmul")))
        return [], [(normal(n, n), normal(n, n))]
    if name == "mlp":
        return dense(size(784), size(512), size(512), 10), [(normal(size(128), size(784)), labels(size(128), 10))]
    if name == "minibatch":
        rows = BATCH * size(100)
        return [normal(rows, size(784)), labels(rows, 10), *dense(size(784), 10)], [(np.int64(2),)]
    if name == "convnet":
        m, n, batch = size(20), size(50), size(64)
        first = [normal(m, 1, 5, 5, scale=0.1), normal(m, scale=0.1)]
        second = [normal(n, m, 5, 5, scale=0.03), normal(n, scale=0.1)]
        return first + second + dense(n * 16, 10), [(normal(batch, 1, 28, 28), labels(batch, 10))]
    if name in ("lstm", "ragged"):
        m, n, batch = size(64), size(128), size(32)
        lengths = [size(50)] if name == "lstm" else [2, 3] if small else list(range(11, 51))
        weights = [normal(m, 4 * n, scale=m**-0.5), normal(n, 4 * n, scale=n**-0.5), normal(4 * n, scale=0.1)]
        return weights, [(normal(length, batch, m), normal(batch, n, scale=0.5)) for length in lengths]
    if name == "recurrence":
        return [], [(rng.uniform(0.3, 0.9, 4), rng.standard_normal((size(1000), 4)))]
    if name == "logp":
        rows = size(500)
        observed = [rng.standard_normal((rows, 10)), labels(rows, 20), labels(rows, 2).astype("float64")]
        return observed, [(normal(31, scale=0.3, dtype="float64"),)]
    if name == "hvp":
        sizes, rows = (size(20), size(64), size(64), 6), size(2000)
        return dense(*sizes), [(normal(rows, sizes[0]), normal(rows, 6), *dense(*sizes))]
    if name == "embedding":
        rows = size(100_000)
        table = np.random.Generator(np.random.PCG64(0)).random((rows, size(128)), "float32")
        table -= 0.5
        return [table], [(labels(size(256), rows), labels(size(256), rows))]
    if name == "adam":
        # Engines draw different numbers, so every unit is kept. That is an argument: the draws are still made and used.
        rows = BATCH * size(20)
        weights = dense(size(784), size(512), size(512), 10)
        return [normal(rows, size(784)), labels(rows, 10), *weights], [(np.int64(2), np.float32(1))]
    if name == "batchnorm":
        maps, batch = [3, *map(size, (32, 32, 64, 64, 64, 64))], size(32)
        pairs = zip(maps, maps[1:], strict=False)
        layers = [
            p
            for m, n in pairs
            for p in (normal(n, m, 3, 3, scale=(4 * m) ** -0.5), 1 + normal(n, scale=0.1), normal(n, scale=0.1))
        ]
        return layers + dense(maps[-1], 10), [(normal(batch, 3, size(32), size(32)), labels(batch, 10))]
    if name == "attention":
        words, length, n, batch = size(4000), size(96), HEADS * size(32), size(8)
        found = [normal(words, n, scale=0.5), normal(length, n, scale=0.5)]
        for _ in range(2):
            found += [1 + normal(n, scale=0.1), normal(n, scale=0.1), normal(n, 3 * n, scale=n**-0.5), *dense(n, n)]
            found += [1 + normal(n, scale=0.1), normal(n, scale=0.1), *dense(n, 4 * n, n)]
        found += [1 + normal(n, scale=0.1), normal(n, scale=0.1), *dense(n, words)]
        return found, [(labels(batch * length, words).reshape(batch, length), labels(batch * length, words))]
    if name == "pairwise":
        return [], [(rng.standard_normal((size(1500), 4)), rng.standard_normal((size(1000), 4)))]
    if name == "stencil":
        return [], [(u := normal(*[size(64)] * 3), u + normal(*u.shape, scale=0.1))]
    if name == "filter":
        moves = 0.7 * np.eye(6) + 0.05 * rng.standard_normal((6, 6))
        return [], [(moves, rng.standard_normal((3, 6)), rng.standard_normal((size(300), 3)))]
    raise KeyError(name)


def build(name: str, lib: Any, values: Arrays, calls: Sequence[Sequence[Any]]) -> Case:
    """Compile a workload with ``lib``, which is tensorfuse, theano or pytensor."""
    program = _PROGRAMS[name.rstrip("0123456789")]
    if name == "logp":  # its arrays are observations, which are constants of the model
        return Case(program(lib, lib.tensor, *values), calls)
    shared = [lib.shared(value) for value in values]
    return Case(program(lib, lib.tensor, *shared), calls, lambda: [x.get_value() for x in shared])


def _sgd(lib: Any, inputs: Arrays, loss: Any, parameters: Sequence[Any], **options: Any) -> Any:
    gradients = lib.grad(loss, list(parameters))
    updates = [(p, p - np.float32(RATE) * g) for p, g in zip(parameters, gradients, strict=True)]
    return lib.function(inputs, loss, updates=updates, **options)


def _network(T: Any, x: Any, parameters: Sequence[Any]) -> Any:
    for w, b in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = T.tanh(T.dot(x, w) + b)
    return T.dot(x, parameters[-2]) + parameters[-1]


def _cross_entropy(T: Any, logits: Any, y: Any) -> Any:
    p = T.special.softmax(logits, axis=-1) if T.__name__.startswith("pytensor") else T.nnet.softmax(logits)
    return -T.mean(T.log(p)[T.arange(y.shape[0]), y])


def _call(lib: Any, T: Any) -> Any:
    x = T.fvector("x")
    return lib.function([x], T.sin(x))


def _slices(lib: Any, T: Any) -> Any:
    x = T.fvector("x")
    return lib.function([x], [x[:2], x[1:]])


def _empty(lib: Any, T: Any) -> Any:
    return lib.function([], [])


def _matmul(lib: Any, T: Any) -> Any:
    a, b = T.fmatrix("a"), T.fmatrix("b")
    return lib.function([a, b], T.dot(a, b))


def _elemwise(lib: Any, T: Any) -> Any:
    a, b = T.fvector("a"), T.fvector("b")
    return lib.function([a, b], T.tanh(a * b + 1) * T.exp(-a * a) + T.sqrt(b * b + 1))


def _mlp(lib: Any, T: Any, *parameters: Any) -> Any:
    x, y = T.fmatrix("x"), T.lvector("y")
    return _sgd(lib, [x, y], _cross_entropy(T, _network(T, x, parameters), y), parameters)


def _minibatch(lib: Any, T: Any, all_x: Any, all_y: Any, *parameters: Any) -> Any:
    x, y, index = T.fmatrix("x"), T.lvector("y"), T.lscalar("index")
    rows = slice(index * BATCH, (index + 1) * BATCH)
    loss = _cross_entropy(T, _network(T, x, parameters), y)
    return _sgd(lib, [index], loss, parameters, givens={x: all_x[rows], y: all_y[rows]})


def _convnet(lib: Any, T: Any, *parameters: Any) -> Any:
    pool_2d = import_module(f"{T.__name__}.signal.pool").pool_2d
    x, y = T.ftensor4("x"), T.lvector("y")
    h = x
    for w, b in (parameters[:2], parameters[2:4]):
        pooled = pool_2d(T.nnet.conv2d(h, w, filter_flip=False), (2, 2), ignore_border=True)
        h = T.tanh(pooled + b.dimshuffle("x", 0, "x", "x"))
    return _sgd(lib, [x, y], _cross_entropy(T, _network(T, h.flatten(2), parameters[4:]), y), parameters)


def _lstm(lib: Any, T: Any, w: Any, u: Any, b: Any) -> Any:
    sigmoid = T.sigmoid if T.__name__.startswith("pytensor") else T.nnet.sigmoid
    x, target = T.ftensor3("x"), T.fmatrix("target")
    n = u.get_value().shape[0]

    def step(x_t: Any, h: Any, c: Any) -> Any:
        z = T.dot(x_t, w) + T.dot(h, u) + b
        i, f, o, g = (z[:, k * n : (k + 1) * n] for k in range(4))
        c = sigmoid(f) * c + sigmoid(i) * T.tanh(g)
        return sigmoid(o) * T.tanh(c), c

    start = T.zeros_like(target)
    (h, _), _ = lib.scan(step, sequences=x, outputs_info=[start, start])
    return _sgd(lib, [x, target], T.mean(T.sum((h[-1] - target) ** 2, axis=1)), [w, u, b])


def _recurrence(lib: Any, T: Any) -> Any:
    a, u = T.dvector("a"), T.dmatrix("u")
    s, _ = lib.scan(lambda u_t, s, a: T.tanh(a * s + u_t), sequences=u, outputs_info=T.zeros_like(a), non_sequences=a)
    return lib.function([a, u], lib.grad(T.sum(s**2), a))


def _logp(lib: Any, T: Any, x: Any, group: Any, y: Any) -> Any:
    theta = T.dvector("theta")
    beta, effects, log_scale = theta[:10], theta[10:30], theta[30]
    eta = T.dot(x, beta) + effects[group]
    likelihood = T.sum(eta * y - T.log1p(T.exp(eta)))
    prior = T.sum(beta**2) + T.sum(effects**2) * T.exp(-2 * log_scale) + log_scale**2
    return lib.function([theta], lib.grad(likelihood - 0.5 * prior - 20 * log_scale, theta))


def _hvp(lib: Any, T: Any, *parameters: Any) -> Any:
    x, y, vectors = T.fmatrix("x"), T.fmatrix("y"), [p.type() for p in parameters]
    gradients = lib.grad(T.mean((_network(T, x, parameters) - y) ** 2), list(parameters))
    product = sum(T.sum(g * v) for g, v in zip(gradients, vectors, strict=True))
    return lib.function([x, y, *vectors], lib.grad(product, list(parameters)))


def _embedding(lib: Any, T: Any, table: Any) -> Any:
    i, j = T.lvector("i"), T.lvector("j")
    rows = table[i]
    loss = T.sum((rows - table[j]) ** 2)
    return lib.function(
        [i, j], loss, updates=[(table, T.inc_subtensor(rows, np.float32(-1e-4) * lib.grad(loss, rows)))]
    )


def _adam_updates(lib: Any, T: Any, parameters: Sequence[Any], gradients: Sequence[Any]) -> Arrays:
    """As Lasagne spells it."""
    f, count = np.float32, lib.shared(np.float32(0))
    t = count + 1
    rate = f(ADAM_RATE) * T.sqrt(1 - f(0.999) ** t) / (1 - f(0.9) ** t)
    updates = [(count, t)]
    for p, g in zip(parameters, gradients, strict=True):
        old_m, old_v = (lib.shared(np.zeros_like(p.get_value())) for _ in range(2))
        m, v = f(0.9) * old_m + f(0.1) * g, f(0.999) * old_v + f(0.001) * g**2
        updates += [(old_m, m), (old_v, v), (p, p - rate * m / (T.sqrt(v) + f(ADAM_EPSILON)))]
    return updates


def _adam(lib: Any, T: Any, all_x: Any, all_y: Any, *parameters: Any) -> Any:
    stream = import_module(f"{lib.__name__}.sandbox.rng_mrg").MRG_RandomStreams(1)
    x, y, index, keep = T.fmatrix("x"), T.lvector("y"), T.lscalar("index"), T.fscalar("keep")
    h, rows = x, slice(index * BATCH, (index + 1) * BATCH)
    for w, b in (parameters[:2], parameters[2:4]):
        h = T.tanh(T.dot(h, w) + b)
        h = h / keep * stream.binomial((BATCH, len(b.get_value())), p=keep, dtype="float32")
    loss = _cross_entropy(T, _network(T, h, parameters[4:]), y)
    gradients = lib.grad(loss, list(parameters))
    norm = T.sqrt(sum(T.sum(g**2) for g in gradients))
    scale = T.clip(norm, 0, np.float32(MOST_NORM)) / (np.float32(1e-7) + norm)
    updates = _adam_updates(lib, T, parameters, [g * scale for g in gradients])
    return lib.function([index, keep], loss, updates=updates, givens={x: all_x[rows], y: all_y[rows]})


def _batchnorm(lib: Any, T: Any, *parameters: Any) -> Any:
    x, y = T.ftensor4("x"), T.lvector("y")
    h = x
    for k, stride in enumerate(STRIDES):
        w, scale, bias = parameters[3 * k : 3 * k + 3]
        h = T.nnet.conv2d(h, w, border_mode="half", subsample=(stride, stride), filter_flip=False)
        mean, inverse = h.mean((0, 2, 3)), T.inv(T.sqrt(h.var((0, 2, 3)) + np.float32(1e-5)))
        mean, factor, bias = (v.dimshuffle("x", 0, "x", "x") for v in (mean, scale * inverse, bias))
        h = T.nnet.relu((h - mean) * factor + bias)
    loss, updates = _cross_entropy(T, _network(T, h.mean((2, 3)), parameters[-2:]), y), []
    for p, g in zip(parameters, lib.grad(loss, list(parameters)), strict=True):
        old = lib.shared(np.zeros_like(p.get_value()))
        velocity = np.float32(MOMENTUM) * old + g
        updates += [(old, velocity), (p, p - np.float32(RATE) * velocity)]
    return lib.function([x, y], loss, updates=updates)


def _attention(lib: Any, T: Any, *parameters: Any) -> Any:
    f, tokens, y = np.float32, T.lmatrix("tokens"), T.lvector("y")
    (length, n), batch = parameters[1].get_value().shape, tokens.shape[0]

    def normed(h: Any, scale: Any, bias: Any) -> Any:
        centred = h - h.mean(-1, keepdims=True)
        return centred / T.sqrt((centred**2).mean(-1, keepdims=True) + f(1e-5)) * scale + bias

    def heads(h: Any) -> Any:
        return (
            h.reshape((batch, length, HEADS, n // HEADS))
            .dimshuffle(0, 2, 1, 3)
            .reshape((batch * HEADS, length, n // HEADS))
        )

    h = (parameters[0][tokens] + parameters[1]).reshape((batch * length, n))
    for first in (2, 13):
        g1, b1, w, wo, bo, g2, b2, w3, b3, w4, b4 = parameters[first : first + 11]
        projected = T.dot(normed(h, g1, b1), w)
        q, k, v = (heads(projected[:, i * n : (i + 1) * n]) for i in range(3))
        scores = T.batched_dot(q, k.dimshuffle(0, 2, 1)) * f((n // HEADS) ** -0.5) + f(-1e9) * (
            1 - np.tri(length, dtype=f)
        )
        e = T.exp(scores - scores.max(-1, keepdims=True))
        mixed = T.batched_dot(e / e.sum(-1, keepdims=True), v).reshape((batch, HEADS, length, n // HEADS))
        h = h + T.dot(mixed.dimshuffle(0, 2, 1, 3).reshape((batch * length, n)), wo) + bo
        z = T.dot(normed(h, g2, b2), w3) + b3
        h = h + T.dot(f(0.5) * z * (1 + T.tanh(f(0.7978845608) * (z + f(0.044715) * z**3))), w4) + b4
    loss = _cross_entropy(T, _network(T, normed(h, *parameters[-4:-2]), parameters[-2:]), y)
    return lib.function([tokens, y], loss, updates=_adam_updates(lib, T, parameters, lib.grad(loss, list(parameters))))


def _pairwise(lib: Any, T: Any) -> Any:
    x, y = T.dmatrix("x"), T.dmatrix("y")
    total = T.exp(-0.5 * ((x[:, None, :] - y[None, :, :]) ** 2).sum(2)).sum()
    return lib.function([x, y], [total, lib.grad(total, x)])


def neighbours(u: Any) -> Any:
    """The sum of each inner point's six."""
    across = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return across + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]


def _stencil(lib: Any, T: Any) -> Any:
    def step(old: Any, u: Any) -> Any:
        inner = u[1:-1, 1:-1, 1:-1]
        return u, T.set_subtensor(
            inner, np.float32(1.4) * inner - old[1:-1, 1:-1, 1:-1] + np.float32(0.1) * neighbours(u)
        )

    states = [T.ftensor3("old"), T.ftensor3("u")]
    return lib.function(states, [s[-1] for s in lib.scan(step, outputs_info=states, n_steps=WAVE_STEPS)[0]])


def _filter(lib: Any, T: Any) -> Any:
    slinalg = import_module(f"{T.__name__}.slinalg")
    solve = getattr(slinalg, "solve_lower_triangular", None) or (
        lambda a, b: slinalg.solve_triangular(a, b, lower=True)
    )
    a, c, observed = T.dmatrix("a"), T.dmatrix("c"), T.dmatrix("observed")

    def step(y: Any, x: Any, p: Any, a: Any, c: Any) -> Any:
        x, p = T.dot(a, x), T.dot(T.dot(a, p), a.T) + 0.1 * np.eye(6)
        cp = T.dot(c, p)
        root = slinalg.cholesky(T.dot(cp, c.T) + np.eye(3))
        gain, error = solve(root, cp), solve(root, y - T.dot(c, x))
        return x + T.dot(error, gain), p - T.dot(gain.T, gain), -0.5 * T.dot(error, error) - T.log(T.diag(root)).sum()

    first = [T.as_tensor_variable(np.zeros(6)), T.as_tensor_variable(np.eye(6)), None]
    terms = lib.scan(step, sequences=observed, outputs_info=first, non_sequences=[a, c])[0][2]
    return lib.function([a, c, observed], lib.grad(terms.sum(), [a, c]))


_PROGRAMS: dict[str, Callable[..., Any]] = {
    "call": _call, "slices": _slices, "empty": _empty, "matmul": _matmul, "elemwise": _elemwise, "mlp": _mlp,
    "minibatch": _minibatch, "convnet": _convnet, "lstm": _lstm, "ragged": _lstm, "recurrence": _recurrence,
    "logp": _logp, "hvp": _hvp, "embedding": _embedding, "adam": _adam, "batchnorm": _batchnorm,
    "attention": _attention, "pairwise": _pairwise, "stencil": _stencil, "filter": _filter,
}  # fmt: skip
