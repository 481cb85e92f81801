"""MXNet: hybridised Gluon blocks with static memory, and fused updates. It needs NumPy 1.23."""

import itertools

import mxnet as mx
from mxnet import autograd, gluon, nd

from . import ADAM_EPSILON, ADAM_RATE, EMBEDDING_RATE, RATE, workloads


class _Block(gluon.HybridBlock):
    def __init__(self, body, static_shape=True):
        super().__init__()
        self.body = body
        self.hybridize(static_alloc=True, static_shape=static_shape)

    def hybrid_forward(self, F, *args):
        return self.body(F, *args)


def _array(x):
    return nd.array(x, dtype=x.dtype)


def _pure(body):
    block = _Block(body)
    return lambda *args: block(*map(_array, args)).asnumpy()


def _parameters(values):
    p = [_array(v) for v in values]
    for x in p:
        x.attach_grad()
    return p, lambda: [x.asnumpy() for x in p]


def _descend(p):
    for w in p:
        nd.sgd_update(w, w.grad, lr=RATE, out=w)


def _sgd(loss, values, update=_descend):
    p, state = _parameters(values)
    blocks = {}

    def step(x, y):
        if x.shape not in blocks:
            blocks[shape := x.shape] = _Block(lambda F, x, y, *p: loss(F, p, x, y, shape))
        block, x, y = blocks[x.shape], _array(x), nd.array(y)
        with autograd.record():
            value = block(x, y, *p)
        value.backward()
        update(p)
        nd.waitall()
        return value.asnumpy()[0]

    return step, state


def _gradient(body, *fixed):
    block, fixed = _Block(body), [_array(x) for x in fixed]

    def f(x, *args):
        x, args = _array(x), [_array(a) for a in args]
        x.attach_grad()
        with autograd.record():
            value = block(x, *args, *fixed)
        value.backward()
        return x.grad.asnumpy()

    return f


def _network(F, p, x):
    for w, b in zip(p[:-2:2], p[1:-2:2], strict=True):
        x = F.tanh(F.broadcast_add(F.dot(x, w), b))
    return F.broadcast_add(F.dot(x, p[-2]), p[-1])


def _classifier(F, p, x, y, shape):
    return -F.mean(F.pick(F.log_softmax(_network(F, p, x)), y))


def call():
    return _pure(lambda F, x: F.sin(x))


def matmul():
    return _pure(lambda F, a, b: F.dot(a, b))


def elemwise():
    return _pure(lambda F, a, b: F.tanh(a * b + 1) * F.exp(-a * a) + F.sqrt(b * b + 1))


def mlp(*values):
    return _sgd(_classifier, values)


def convnet(*values):
    def loss(F, p, x, y, shape):
        for k in (0, 2):
            x = F.Convolution(x, p[k], p[k + 1], kernel=(5, 5), num_filter=len(values[k]))
            x = F.tanh(F.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max"))
        return _classifier(F, p[4:], F.flatten(x), y, shape)

    return _sgd(loss, values)


def lstm(*values):
    def loss(F, p, x, target, shape):  # unrolled, as Gluon's cells are
        w, u, b = p
        h = c = F.zeros_like(target)
        for projected in F.split(F.broadcast_add(F.dot(x, w), b), shape[0], axis=0, squeeze_axis=True):
            i, f, o, g = F.split(projected + F.dot(h, u), 4, axis=1)
            c = F.sigmoid(f) * c + F.sigmoid(i) * F.tanh(g)
            h = F.sigmoid(o) * F.tanh(c)
        return F.mean(F.sum(F.square(h - target), axis=1))

    return _sgd(loss, values)


ragged = lstm


def recurrence():
    def cost(F, a, u):
        def step(row, s):
            s = F.tanh(a * s + row)
            return s, s

        return F.sum(F.square(F.contrib.foreach(step, u, F.zeros_like(a))[0]))

    return _gradient(cost)


def logp(*observed):
    def density(F, theta, x, group, y):
        beta, effects, log_scale = (F.slice(theta, a, b) for a, b in ((0, 10), (10, 30), (30, 31)))
        eta = F.dot(x, beta) + F.take(effects, group)
        prior = F.sum(F.square(beta)) + F.sum(F.square(effects)) * F.exp(-2 * log_scale) + F.square(log_scale)
        return F.sum(eta * y - F.log1p(F.exp(eta))) - 0.5 * prior - 20 * log_scale

    return _gradient(density, observed[0], observed[1].astype("float64"), observed[2])


def hvp(*values):
    p, state = _parameters(values)

    def slope(F, x, y, *both):
        """The loss's derivative along the vector, by hand: a hybridised block has no second derivative."""
        p, v = both[:6], both[6:]
        r = None
        for k in (0, 2, 4):
            direct = F.broadcast_add(F.dot(x, v[k]), v[k + 1])
            r = direct if r is None else direct + F.dot(r, p[k])
            x = F.broadcast_add(F.dot(x, p[k]), p[k + 1])
            if k < 4:
                x = F.tanh(x)
                r = r * (1 - F.square(x))
        return 2 * F.mean((x - y) * r)

    block = _Block(slope)

    def f(*args):
        x, y, *v = map(_array, args)
        with autograd.record():
            value = block(x, y, *p, *v)
        value.backward()
        return [w.grad.asnumpy() for w in p]

    return f, state


def embedding(value):
    table = _array(value)

    def body(F, table, i, j):
        d = F.take(table, i) - F.take(table, j)
        summed = F.dot(F.broadcast_equal(F.expand_dims(i, 1), F.expand_dims(i, 0)), d)  # rows that repeat add up
        return F.sum(F.square(d)), F.take(table, i) - 2 * EMBEDDING_RATE * summed

    block = _Block(body)

    def step(i, j):
        i = nd.array(i)
        loss, rows = block(table, i, nd.array(j))
        table[i] = rows
        mx.nd.waitall()
        return loss.asnumpy()[0]

    return step, lambda: [table.asnumpy()]


def _adam(values, most=None):
    moments, steps = [(nd.zeros(v.shape), nd.zeros(v.shape)) for v in values], itertools.count(1)

    def update(p):
        t = next(steps)
        if most:
            gluon.utils.clip_global_norm([w.grad for w in p], most, check_isfinite=False)
        for w, (m, v) in zip(p, moments, strict=True):
            nd.adam_update(
                w, w.grad, m, v, ADAM_RATE * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t), epsilon=ADAM_EPSILON, out=w
            )

    return update


def adam(x, y, *values):
    def loss(F, p, h, y, shape):
        for w, b in (p[:2], p[2:4]):
            h = F.tanh(F.broadcast_add(F.dot(h, w), b))
            h = h * (F.random.uniform_like(h) <= 1)
        return _classifier(F, p[4:], h, y, shape)

    (step, state), n = _sgd(loss, values, _adam(values, workloads.MOST_NORM)), workloads.BATCH
    return lambda i, keep: step(x[i * n : (i + 1) * n], y[i * n : (i + 1) * n]), lambda: [x, y, *state()]


def batchnorm(*values):
    def loss(F, p, h, y, shape):
        for k, stride in enumerate(workloads.STRIDES):
            w, scale, bias = p[3 * k : 3 * k + 3]
            options = {"kernel": (3, 3), "stride": (stride, stride), "pad": (1, 1), "no_bias": True}
            h = F.Convolution(h, w, num_filter=len(values[3 * k]), **options)
            h = F.relu(F.BatchNorm(h, scale, bias, *p[len(values) + 2 * k :][:2], eps=1e-5, fix_gamma=False))
        return _classifier(F, p[len(values) - 2 : len(values)], F.mean(h, (2, 3)), y, shape)

    def update(p):
        for w, velocity in zip(p, velocities, strict=False):
            nd.sgd_mom_update(w, w.grad, velocity, lr=RATE, momentum=workloads.MOMENTUM, out=w)

    velocities = [nd.zeros(v.shape) for v in values]
    step, state = _sgd(
        loss, [*values, *(scale for scale in values[1:-2:3] for _ in "mv")], update
    )  # running statistics
    return step, lambda: state()[: len(values)]


def attention(*values):
    (length, n), heads = values[1].shape, workloads.HEADS

    def dense(F, h, w, b):
        return F.broadcast_add(F.dot(h, w), b)

    def loss(F, p, tokens, y, shape):
        h = F.reshape(F.broadcast_add(F.take(p[0], tokens), p[1]), (-1, n))
        places = F.arange(length)
        mask = -1e9 * F.broadcast_greater(F.reshape(places, (1, 1, -1)), F.reshape(places, (1, -1, 1)))
        for first in (2, 13):
            g1, b1, w, wo, bo, g2, b2, w3, b3, w4, b4 = p[first : first + 11]
            parts = F.reshape(F.dot(F.LayerNorm(h, g1, b1), w), (*shape, 3, heads, -1))
            q, k, v = F.split(F.reshape(F.transpose(parts, (2, 0, 3, 1, 4)), (-1, length, n // heads)), 3, axis=0)
            scores = F.broadcast_add(F.batch_dot(q, k, transpose_b=True) * (n // heads) ** -0.5, mask)
            mixed = F.reshape(F.batch_dot(F.softmax(scores), v), (shape[0], heads, length, -1))
            h = h + dense(F, F.reshape(F.transpose(mixed, (0, 2, 1, 3)), (-1, n)), wo, bo)
            z = dense(F, F.LayerNorm(h, g2, b2), w3, b3)
            h = h + dense(F, z * F.sigmoid(1.5957691216 * (z + 0.044715 * z * F.square(z))), w4, b4)
        return _classifier(F, p[-2:], F.LayerNorm(h, p[-4], p[-3]), y, shape)

    step, state = _sgd(loss, values, _adam(values))
    return lambda tokens, y: step(tokens.astype("float32"), y), state


def pairwise():
    def total(F, x, y):
        return F.sum(F.exp(-0.5 * F.sum(F.square(F.broadcast_sub(F.expand_dims(x, 1), F.expand_dims(y, 0))), 2)))

    block = _Block(total)

    def f(x, y):
        (x,), _ = _parameters([x])
        with autograd.record():
            value = block(x, _array(y))
        value.backward()
        return [value.asnumpy()[0], x.grad.asnumpy()]

    return f


def stencil():
    def step(F, old, u):
        def part(x, axis=None, shift=0):
            moves = [shift * (i == axis) for i in range(3)]
            return F.slice(x, tuple(1 + move for move in moves), tuple(move - 1 or None for move in moves))

        around = F.add_n(*(part(u, axis, shift) for axis in range(3) for shift in (-1, 1)))
        change = F.reshape(0.4 * part(u) - part(old) + 0.1 * around, (-4, 1, -1, -2))
        return u + F.squeeze(F.pad(F.expand_dims(change, 0), "constant", (0,) * 4 + (1,) * 6), (0, 1))

    block = _Block(step)

    def f(*states):
        old, u = map(_array, states)
        for _ in range(workloads.WAVE_STEPS):
            old, u = u, block(old, u)
        return [old.asnumpy(), u.asnumpy()]

    return f


def filter():
    def likelihood(F, a, c, observed, start, unit):
        def step(y, state):
            x, p = F.dot(a, state[0]), F.dot(F.dot(a, state[1]), a, transpose_b=True) + 0.1 * unit
            cp = F.dot(c, p)
            root = F.linalg.potrf(F.dot(cp, c, transpose_b=True) + F.slice(unit, (0, 0), (3, 3)))
            gain, error = F.linalg.trsm(root, cp), F.linalg.trsm(root, y - F.dot(c, x))
            new = [x + F.dot(gain, error, transpose_a=True), p - F.dot(gain, gain, transpose_a=True)]
            return -0.5 * F.sum(F.square(error)) - F.linalg.sumlogdiag(root), new

        return F.sum(F.contrib.foreach(step, F.expand_dims(observed, 2), [start, unit])[0])

    block, fixed = _Block(likelihood), (nd.zeros((6, 1), dtype="float64"), nd.eye(6, dtype="float64"))

    def f(a, c, observed):
        p, _ = _parameters([a, c])
        with autograd.record():
            value = block(*p, _array(observed), *fixed)
        value.backward()
        return [x.grad.asnumpy() for x in p]

    return f
