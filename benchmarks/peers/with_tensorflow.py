"""TensorFlow: concrete functions, as plain graphs or compiled by XLA."""

import tensorflow as tf

from . import EMBEDDING_RATE, RATE, workloads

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
