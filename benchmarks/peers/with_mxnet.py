"""MXNet: hybridised Gluon blocks with static memory, and fused updates. It needs NumPy 1.23."""

import mxnet as mx
from mxnet import autograd, gluon, nd

from . import EMBEDDING_RATE, RATE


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


def _sgd(loss, values):
    p, state = _parameters(values)
    blocks = {}

    def step(x, y):
        if x.shape not in blocks:
            blocks[shape := x.shape] = _Block(lambda F, x, y, *p: loss(F, p, x, y, shape))
        block, x, y = blocks[x.shape], _array(x), nd.array(y)
        with autograd.record():
            value = block(x, y, *p)
        value.backward()
        for w in p:
            nd.sgd_update(w, w.grad, lr=RATE, out=w)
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
