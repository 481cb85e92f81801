"""JAX: one jit for each step, donated parameters and lax.scan."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import ADAM_EPSILON, ADAM_RATE, EMBEDDING_RATE, RATE, workloads

jax.config.update("jax_enable_x64", True)
jax.devices()


def _pure(f):
    compiled = jax.jit(f)
    return lambda *args: np.asarray(compiled(*args))


def _stateful(step, values, fixed=()):
    compiled, p = jax.jit(step, donate_argnums=0), [jnp.array(v) for v in values]

    def f(*args):
        nonlocal p
        loss, p = compiled(p, *fixed, *args)
        return np.asarray(loss)

    return f, lambda: [np.array(x) for x in (*fixed, *p)]


def _sgd(loss, values, fixed=()):
    def step(p, *args):
        value, gradients = jax.value_and_grad(loss)(p, *args)
        return value, [x - RATE * g for x, g in zip(p, gradients, strict=True)]

    return _stateful(step, values, fixed)


def _network(p, x):
    for w, b in zip(p[:-2:2], p[1:-2:2], strict=True):
        x = jnp.tanh(x @ w + b)
    return x @ p[-2] + p[-1]


def _classifier(p, x, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(_network(p, x)), y[:, None], 1).mean()


def call():
    return _pure(jnp.sin)


def slices():
    compiled = jax.jit(lambda x: (x[:2], x[1:]))
    return lambda x: [np.asarray(part) for part in compiled(x)]


def empty():
    return jax.jit(lambda: [])


def matmul():
    return _pure(jnp.dot)


def elemwise():
    return _pure(lambda a, b: jnp.tanh(a * b + 1) * jnp.exp(-a * a) + jnp.sqrt(b * b + 1))


def mlp(*values):
    return _sgd(_classifier, values)


def minibatch(x, y, *values):
    def loss(p, x, y, i):
        return _classifier(p, *(lax.dynamic_slice_in_dim(a, i * workloads.BATCH, workloads.BATCH) for a in (x, y)))

    return _sgd(loss, values, (jnp.array(x), jnp.array(y)))


def convnet(*values):
    def loss(p, x, y):
        h = x.transpose(0, 2, 3, 1)  # channels last is the layout of XLA's CPU kernels
        for w, b in (p[:2], p[2:4]):
            h = lax.conv_general_dilated(h, w, (1, 1), "VALID", dimension_numbers=("NHWC", "OIHW", "NHWC"))
            h = jnp.tanh(lax.reduce_window(h, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") + b)
        return _classifier(p[4:], h.transpose(0, 3, 1, 2).reshape(len(x), -1), y)

    return _sgd(loss, values)


def lstm(*values):
    def loss(p, x, target):
        w, u, b = p

        def step(state, projected):
            i, f, o, g = jnp.split(projected + state[0] @ u, 4, axis=1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        (h, _), _ = lax.scan(step, (jnp.zeros_like(target),) * 2, x @ w + b)
        return ((h - target) ** 2).sum(1).mean()

    return _sgd(loss, values)


ragged = lstm


def recurrence():
    def cost(a, u):
        return (lax.scan(lambda s, row: (jnp.tanh(a * s + row),) * 2, jnp.zeros_like(a), u)[1] ** 2).sum()

    return _pure(jax.grad(cost))


def logp(x, group, y):
    def density(theta):
        beta, effects, log_scale = theta[:10], theta[10:30], theta[30]
        eta = x @ beta + effects[group]
        prior = beta @ beta + effects @ effects * jnp.exp(-2 * log_scale) + log_scale**2
        return (eta * y - jax.nn.softplus(eta)).sum() - 0.5 * prior - 20 * log_scale

    return _pure(jax.grad(density))


def hvp(*values):
    p = [jnp.array(v) for v in values]

    @jax.jit
    def product(p, x, y, *v):
        return jax.jvp(jax.grad(lambda p: ((_network(p, x) - y) ** 2).mean()), (p,), (list(v),))[1]

    return lambda *args: [np.asarray(x) for x in product(p, *args)], lambda: p


def embedding(value):
    def step(p, i, j):
        d = p[0][i] - p[0][j]
        return (d * d).sum(), [p[0].at[i].add(-2 * EMBEDDING_RATE * d)]

    return _stateful(step, [value])


def _adam(loss, values, fixed=(), most=None):
    n = len(values)

    def step(state, *args):
        p, m, v, t = state[:n], state[n : 2 * n], state[2 * n : -1], state[-1] + 1
        value, g = jax.value_and_grad(loss)(p, t, *args)
        if most:
            norm = jnp.sqrt(sum(jnp.vdot(x, x) for x in g))
            g = [x * (jnp.minimum(norm, most) / (1e-7 + norm)) for x in g]
        m, v = (
            [0.9 * a + 0.1 * x for a, x in zip(m, g, strict=True)],
            [0.999 * a + 0.001 * x * x for a, x in zip(v, g, strict=True)],
        )
        rate = ADAM_RATE * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        return value, [
            *(x - rate * a / (jnp.sqrt(b) + ADAM_EPSILON) for x, a, b in zip(p, m, v, strict=True)),
            *m,
            *v,
            t,
        ]

    f, state = _stateful(step, [*values, *map(np.zeros_like, values * 2), np.float32(0)], fixed)
    return f, lambda: state()[: len(fixed) + n]


def adam(x, y, *values):
    def loss(p, t, x, y, i, keep):
        h, y = (lax.dynamic_slice_in_dim(a, i * workloads.BATCH, workloads.BATCH) for a in (x, y))
        for key, w, b in zip(
            jax.random.split(jax.random.key(t.astype("uint32"), impl="rbg")), p[0:4:2], p[1:4:2], strict=True
        ):
            h = jnp.tanh(h @ w + b)
            h = jnp.where(jax.random.bernoulli(key, keep, h.shape), h / keep, 0)
        return _classifier(p[4:], h, y)

    return _adam(loss, values, (jnp.array(x), jnp.array(y)), workloads.MOST_NORM)


def batchnorm(*values):
    def loss(p, x, y):
        h = x.transpose(0, 2, 3, 1)
        for k, stride in enumerate(workloads.STRIDES):
            w, scale, bias = p[3 * k : 3 * k + 3]
            h = lax.conv_general_dilated(h, w, (stride,) * 2, [(1, 1)] * 2, dimension_numbers=("NHWC", "OIHW", "NHWC"))
            h = jax.nn.relu(jax.nn.standardize(h, (0, 1, 2)) * scale + bias)
        return _classifier(p[-2:], h.mean((1, 2)), y)

    def step(state, *args):
        p, old = state[: len(values)], state[len(values) :]
        value, gradients = jax.value_and_grad(loss)(p, *args)
        new = [workloads.MOMENTUM * v + g for v, g in zip(old, gradients, strict=True)]
        return value, [x - RATE * v for x, v in zip(p, new, strict=True)] + new

    f, state = _stateful(step, [*values, *map(np.zeros_like, values)])
    return f, lambda: state()[: len(values)]


def attention(*values):
    def loss(p, t, tokens, y):
        h = p[0][tokens] + p[1]
        for first in (2, 13):
            g1, b1, w, wo, bo, g2, b2, w3, b3, w4, b4 = p[first : first + 11]
            parts = jnp.split((jax.nn.standardize(h) * g1 + b1) @ w, 3, -1)
            q, k, v = (x.reshape(*h.shape[:2], workloads.HEADS, -1) for x in parts)
            h = h + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(h.shape) @ wo + bo
            h = h + jax.nn.gelu((jax.nn.standardize(h) * g2 + b2) @ w3 + b3) @ w4 + b4
        return _classifier(p[-2:], (jax.nn.standardize(h) * p[-4] + p[-3]).reshape(len(y), -1), y)

    return _adam(loss, values)


def _several(f):
    compiled = jax.jit(f)
    return lambda *args: [np.asarray(x) for x in compiled(*args)]


def pairwise():
    return _several(jax.value_and_grad(lambda x, y: jnp.exp(-0.5 * ((x[:, None] - y) ** 2).sum(2)).sum()))


def stencil():
    inner = (slice(1, -1),) * 3

    def step(_, states):
        old, u = states
        return u, u.at[inner].set(1.4 * u[inner] - old[inner] + 0.1 * workloads.neighbours(u))

    return _several(lambda *states: lax.fori_loop(0, workloads.WAVE_STEPS, step, states, unroll=2))


def filter():
    def likelihood(a, c, observed):
        def step(state, y):
            x, p = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(6)
            root = jnp.linalg.cholesky((cp := c @ p) @ c.T + jnp.eye(3))
            gain, error = (jax.scipy.linalg.solve_triangular(root, b, lower=True) for b in (cp, y - c @ x))
            return (x + error @ gain, p - gain.T @ gain), -0.5 * error @ error - jnp.log(jnp.diag(root)).sum()

        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), observed)[1].sum()

    return _several(jax.grad(likelihood, (0, 1)))
