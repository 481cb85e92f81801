"""TensorFlow: concrete functions, as plain graphs or compiled by XLA."""

import tensorflow as tf

from . import ADAM_EPSILON, ADAM_RATE, EMBEDDING_RATE, RATE, workloads

XLA = False  # set by the worker
tf.constant(0)


def _compiled(f, any_length=False):
    """Calling the concrete function skips tf.function's dispatch. A plain graph can serve every length."""
    traced, concrete = tf.function(f, jit_compile=XLA, autograph=False), {}

    def run(*args):
        key = len(args[0]) if any_length and XLA else None
        if key not in concrete:
            specs = [tf.TensorSpec(a.shape, a.dtype) for a in args]
            if any_length and not XLA:
                specs[0] = tf.TensorSpec((None, *args[0].shape[1:]), args[0].dtype)
            concrete[key] = traced.get_concrete_function(*specs)
        out = concrete[key](*map(tf.constant, args))
        return [x.numpy() for x in out] if isinstance(out, list) else out.numpy()

    return run


def _gradient(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = f()
    return value, tape.gradient(value, x)


def _sgd(loss, values, any_length=False):
    p = [tf.Variable(v) for v in values]

    def step(*args):
        value, gradients = _gradient(lambda: loss(p, *args), p)
        for x, g in zip(p, gradients, strict=True):
            tf.raw_ops.ResourceApplyGradientDescent(var=x.handle, alpha=RATE, delta=g)
        return value

    return _compiled(step, any_length), lambda: p


def _network(p, x):
    for w, b in zip(p[:-2:2], p[1:-2:2], strict=True):
        x = tf.tanh(tf.nn.bias_add(x @ w, b))
    return tf.nn.bias_add(x @ p[-2], p[-1])


def _classifier(p, x, y):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, _network(p, x)))


def call():
    return _compiled(lambda x: tf.sin(x))


def slices():
    return _compiled(lambda x: [x[:2], x[1:]])


def empty():
    return _compiled(lambda: [])


def matmul():
    return _compiled(lambda a, b: a @ b)


def elemwise():
    return _compiled(lambda a, b: tf.tanh(a * b + 1) * tf.exp(-a * a) + tf.sqrt(b * b + 1))


def mlp(*values):
    return _sgd(_classifier, values)


def minibatch(x, y, *values):
    x, y, n = tf.Variable(x, trainable=False), tf.Variable(y, trainable=False), workloads.BATCH
    step, state = _sgd(lambda p, i: _classifier(p, tf.slice(x, [i * n, 0], [n, -1]), tf.slice(y, [i * n], [n])), values)
    return step, lambda: [x, y, *state()]


def convnet(w1, b1, w2, b2, w3, b3):
    def loss(p, x, y):
        h = tf.reshape(x, (-1, 28, 28, 1))
        for w, b in (p[:2], p[2:4]):
            h = tf.tanh(tf.nn.bias_add(tf.nn.max_pool2d(tf.nn.conv2d(h, w, 1, "VALID"), 2, 2, "VALID"), b))
        return _classifier(p[4:], tf.reshape(tf.transpose(h, (0, 3, 1, 2)), (x.shape[0], -1)), y)

    step, state = _sgd(loss, [w1.transpose(2, 3, 1, 0), b1, w2.transpose(2, 3, 1, 0), b2, w3, b3])
    return step, lambda: [x.numpy().transpose(3, 2, 0, 1) if len(x.shape) == 4 else x for x in state()]


def _lstm_loss(p, x, target):
    w, u, b = map(tf.convert_to_tensor, p)
    steps = x.shape[0] or tf.shape(x)[0]
    projected = tf.reshape(tf.nn.bias_add(tf.reshape(x, (-1, x.shape[2])) @ w, b), (-1, x.shape[1], b.shape[0]))
    rows = tf.TensorArray(x.dtype, steps, element_shape=projected.shape[1:]).unstack(projected)

    def step(t, h, c):
        i, f, o, g = tf.split(rows.read(t) + h @ u, 4, axis=1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return t + 1, tf.sigmoid(o) * tf.tanh(c), c

    start = (0, tf.zeros_like(target), tf.zeros_like(target))
    _, h, _ = tf.while_loop(lambda t, h, c: t < steps, step, start, maximum_iterations=steps if XLA else None)
    return tf.reduce_mean(tf.reduce_sum(tf.square(h - target), 1))


def lstm(*values):
    return _sgd(_lstm_loss, values)


def ragged(*values):
    return _sgd(_lstm_loss, values, any_length=True)


def recurrence():
    def cost(a, u):
        return tf.reduce_sum(tf.square(tf.scan(lambda s, row: tf.tanh(a * s + row), u, tf.zeros_like(a))))

    return _compiled(lambda a, u: _gradient(lambda: cost(a, u), a)[1])


def logp(x, group, y):
    def density(theta):
        beta, effects, log_scale = tf.split(theta, [10, 20, 1])
        eta = tf.linalg.matvec(x, beta) + tf.gather(effects, group)
        prior = tf.nn.l2_loss(beta) + tf.nn.l2_loss(effects) * tf.exp(-2 * log_scale) + tf.nn.l2_loss(log_scale)
        return tf.reduce_sum(eta * y - tf.nn.softplus(eta)) - prior - 20 * log_scale

    return _compiled(lambda theta: _gradient(lambda: density(theta), theta)[1])


def hvp(*values):
    p = [tf.Variable(v) for v in values]

    def product(x, y, *v):
        with tf.GradientTape() as tape:
            _, gradients = _gradient(lambda: tf.reduce_mean(tf.square(_network(p, x) - y)), p)
        return tape.gradient(gradients, p, output_gradients=list(v))

    return _compiled(product), lambda: p


def embedding(value):
    table = tf.Variable(value)

    def step(i, j):
        d = tf.gather(table, i) - tf.gather(table, j)
        table.scatter_sub(tf.IndexedSlices(2 * EMBEDDING_RATE * d, i))
        return tf.reduce_sum(tf.square(d))

    return _compiled(step), lambda: [table]


def _adam(loss, values, most=None):
    p, m, v = ([tf.Variable(x * keep) for x in values] for keep in (1, 0, 0))
    count = tf.Variable(0.0)

    def step(*args):
        (value, gradients), t = _gradient(lambda: loss(p, *args), p), count.assign_add(1)
        gradients = list(map(tf.convert_to_tensor, gradients))
        for x, a, b, g in zip(p, m, v, tf.clip_by_global_norm(gradients, most)[0] if most else gradients, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=x.handle,
                m=a.handle,
                v=b.handle,
                beta1_power=0.9**t,
                beta2_power=0.999**t,
                lr=ADAM_RATE,
                beta1=0.9,
                beta2=0.999,
                epsilon=ADAM_EPSILON,
                grad=g,
            )
        return value

    return _compiled(step), lambda: p


def adam(x, y, *values):
    x, y, n = tf.Variable(x, trainable=False), tf.Variable(y, trainable=False), workloads.BATCH

    def loss(p, i, keep):
        h = tf.slice(x, [i * n, 0], [n, x.shape[1]])
        for w, b in (p[:2], p[2:4]):
            h = tf.tanh(tf.nn.bias_add(h @ w, b))
            h = tf.where(tf.random.uniform((n, b.shape[0])) < keep, h / keep, 0.0)
        return _classifier(p[4:], h, tf.slice(y, [i * n], [n]))

    step, state = _adam(loss, values, workloads.MOST_NORM)
    return step, lambda: [x, y, *state()]


def batchnorm(*values):
    values = [x.transpose(2, 3, 1, 0) if x.ndim == 4 else x for x in values]
    p, velocities = ([tf.Variable(x * keep) for x in values] for keep in (1, 0))

    def loss(x, y):
        h = tf.transpose(x, (0, 2, 3, 1))
        for k, stride in enumerate(workloads.STRIDES):
            w, scale, bias = p[3 * k : 3 * k + 3]
            h = tf.nn.conv2d(h, w, stride, [[0, 0], [1, 1], [1, 1], [0, 0]])
            h = tf.nn.relu(tf.compat.v1.nn.fused_batch_norm(h, scale, bias, epsilon=1e-5)[0])
        return _classifier(p[-2:], tf.reduce_mean(h, (1, 2)), y)

    def step(*args):
        value, gradients = _gradient(lambda: loss(*args), p)
        for x, v, g in zip(p, velocities, gradients, strict=True):
            tf.raw_ops.ResourceApplyMomentum(var=x.handle, accum=v.handle, lr=RATE, grad=g, momentum=workloads.MOMENTUM)
        return value

    return _compiled(step), lambda: [x.numpy().transpose(3, 2, 0, 1) if len(x.shape) == 4 else x for x in p]


def attention(*values):
    def normed(h, scale, bias):
        return tf.nn.batch_normalization(h, *tf.nn.moments(h, -1, keepdims=True), bias, scale, 1e-5)

    def loss(p, tokens, y):
        h, (batch, length) = tf.reshape(tf.gather(p[0], tokens) + p[1], (y.shape[0], -1)), tokens.shape
        hidden = -1e9 * (1 - tf.linalg.band_part(tf.ones((length, length)), -1, 0))
        for first in (2, 13):
            g1, b1, w, wo, bo, g2, b2, w3, b3, w4, b4 = p[first : first + 11]
            parts = tf.reshape(normed(h, g1, b1) @ w, (batch, length, 3, workloads.HEADS, -1))
            q, k, v = tf.unstack(tf.transpose(parts, (2, 0, 3, 1, 4)))
            mixed = tf.nn.softmax(tf.matmul(q * q.shape[-1] ** -0.5, k, transpose_b=True) + hidden) @ v
            h += tf.nn.bias_add(tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), h.shape) @ wo, bo)
            h += tf.nn.bias_add(tf.nn.gelu(tf.nn.bias_add(normed(h, g2, b2) @ w3, b3), approximate=True) @ w4, b4)
        return _classifier(p[-2:], normed(h, p[-4], p[-3]), y)

    return _adam(loss, values)


def pairwise():
    def total(x, y):
        return tf.reduce_sum(tf.exp(-0.5 * tf.reduce_sum(tf.math.squared_difference(x[:, None], y), 2)))

    return _compiled(lambda x, y: list(_gradient(lambda: total(x, y), x)))


def stencil():
    inner = (slice(1, -1),) * 3

    def step(t, old, u):
        return t + 1, u, u + tf.pad(0.4 * u[inner] - old[inner] + 0.1 * workloads.neighbours(u), [[1, 1]] * 3)

    return _compiled(
        lambda *states: list(tf.while_loop(lambda t, *_: t < workloads.WAVE_STEPS, step, (0, *states))[1:])
    )


def filter():
    def likelihood(a, c, observed):
        def step(t, x, p, total):
            x, p = a @ x, tf.matmul(a @ p, a, transpose_b=True) + 0.1 * tf.eye(6, dtype=a.dtype)
            root = tf.linalg.cholesky(tf.matmul(cp := c @ p, c, transpose_b=True) + tf.eye(3, dtype=a.dtype))
            gain, error = (tf.linalg.triangular_solve(root, b) for b in (cp, observed[t, :, None] - c @ x))
            total -= tf.nn.l2_loss(error) + tf.reduce_sum(tf.math.log(tf.linalg.diag_part(root)))
            return t + 1, x + tf.matmul(gain, error, True), p - tf.matmul(gain, gain, True), total

        n, start = observed.shape[0], (0, tf.zeros((6, 1), a.dtype), tf.eye(6, dtype=a.dtype), tf.zeros((), a.dtype))
        return tf.while_loop(lambda t, *_: t < n, step, start, maximum_iterations=n if XLA else None)[3]

    return _compiled(lambda a, c, observed: _gradient(lambda: likelihood(a, c, observed), [a, c])[1])
