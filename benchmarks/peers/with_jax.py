"""JAX: one jit for each step, donated parameters and lax.scan."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import EMBEDDING_RATE, RATE, workloads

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
