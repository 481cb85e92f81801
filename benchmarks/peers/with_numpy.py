"""NumPy, with the gradients derived by hand and updates in place."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from . import EMBEDDING_RATE, RATE, workloads


def call():
    return np.sin


def slices():
    return lambda x: [x[:2].copy(), x[1:].copy()]


def empty():
    return list


def matmul():
    return np.dot


def elemwise():
    def f(a, b):
        x, y = a * b, a * a
        x += 1
        np.tanh(x, out=x)
        x *= np.exp(np.negative(y, out=y), out=y)
        np.multiply(b, b, out=y)
        y += 1
        x += np.sqrt(y, out=y)
        return x

    return f


def _cross_entropy(z, y):
    """The loss, and its gradient in the logits times the learning rate."""
    rows = np.arange(len(y))
    z -= z.max(1, keepdims=True)
    e = np.exp(z)
    total = e.sum(1)
    loss = (np.log(total) - z[rows, y]).mean()
    e /= total[:, None]
    e[rows, y] -= 1
    e *= RATE / len(y)
    return loss, e


def mlp(*values):
    p = [v.copy() for v in values]
    layers = list(zip(p[::2], p[1::2], strict=True))

    def step(x, y):
        inputs = [x]
        for w, b in layers[:-1]:
            h = inputs[-1] @ w
            h += b
            inputs.append(np.tanh(h, out=h))
        loss, d = _cross_entropy(inputs[-1] @ p[-2] + p[-1], y)
        for w, b in reversed(layers):
            h = inputs.pop()
            change = h.T @ d
            b -= d.sum(0)
            if inputs:
                d = d @ w.T
                d *= 1 - h * h
            w -= change
        return loss

    return step, lambda: p


def minibatch(x, y, *values):
    step, state = mlp(*values)
    n = workloads.BATCH
    return lambda i: step(x[i * n : (i + 1) * n], y[i * n : (i + 1) * n]), lambda: [x, y, *state()]


def convnet(*values):
    w1, b1, w2, b2, w3, b3 = p = [v.copy() for v in values]
    corners = [(slice(None), slice(i, None, 2), slice(j, None, 2)) for i in (0, 1) for j in (0, 1)]

    def forward(x, w, b):  # images are (channel, row, column, batch), so that every copy moves long runs
        windows = sliding_window_view(x, (5, 5), (1, 2)).transpose(0, 4, 5, 1, 2, 3)
        columns = windows.reshape(w[0].size, -1)
        z = (w.reshape(len(w), -1) @ columns).reshape(len(w), *windows.shape[3:])
        top = np.maximum(np.maximum(z[corners[0]], z[corners[1]]), np.maximum(z[corners[2]], z[corners[3]]))
        return np.tanh(top + b[:, None, None, None]), columns, z, top

    def backward(d, b, h, columns, z, top):
        d = d * (1 - h * h)
        b -= d.sum((1, 2, 3))
        for corner in corners:
            np.multiply(d, z[corner] == top, out=z[corner])
        dz = z.reshape(len(z), -1)
        return dz, dz @ columns.T

    def step(x, y):
        first = forward(np.ascontiguousarray(x.transpose(1, 2, 3, 0)), w1, b1)
        second = forward(first[0], w2, b2)
        flat = second[0].reshape(-1, len(x))
        loss, d = _cross_entropy(flat.T @ w3 + b3, y)
        dz, change2 = backward((w3 @ d.T).reshape(second[0].shape), b2, *second)
        parts = (w2.reshape(len(w2), -1).T @ dz).reshape(len(w1), 5, 5, 8, 8, -1)
        dh = np.zeros_like(first[0])
        for i, j in np.ndindex(5, 5):
            dh[:, i : i + 8, j : j + 8] += parts[:, i, j]
        for w, change in ((w1, backward(dh, b1, *first)[1]), (w2, change2), (w3, flat @ d), (b3, d.sum(0))):
            w -= change.reshape(w.shape)
        return loss

    return step, lambda: p


def lstm(*values):
    w, u, b = p = [v.copy() for v in values]
    n = len(u)

    def step(x, target):
        steps, flat = len(x), x.reshape(-1, x.shape[2])
        gates = (flat @ w + b).reshape(steps, -1, 4 * n)
        h, c, squashed = np.zeros((3, steps + 1, *target.shape), "float32")
        for t, z in enumerate(gates):
            z += h[t] @ u
            z[:, : 3 * n] *= 0.5  # the sigmoid, through tanh
            np.tanh(z, out=z)
            z[:, : 3 * n] = z[:, : 3 * n] * 0.5 + 0.5
            np.add(z[:, n : 2 * n] * c[t], z[:, :n] * z[:, 3 * n :], out=c[t + 1])
            np.multiply(z[:, 2 * n : 3 * n], np.tanh(c[t + 1], out=squashed[t]), out=h[t + 1])
        error = h[-1] - target
        dh, dc, back = error * (2 * RATE / len(target)), 0, u.T.copy()
        for t in reversed(range(steps)):
            z, s = gates[t], squashed[t]
            i, f, o, g = z[:, :n], z[:, n : 2 * n], z[:, 2 * n : 3 * n], z[:, 3 * n :]
            dc = dc + dh * o * (1 - s * s)
            slope = z * (1 - z)
            slope[:, 3 * n :] = 1 - g * g
            dz = np.concatenate([dc * g, dc * c[t], dh * s, dc * i], 1)
            dc *= f
            dh = np.multiply(dz, slope, out=z) @ back
        dz = gates.reshape(-1, 4 * n)
        for parameter, change in zip(p, (flat.T @ dz, h[:-1].reshape(-1, n).T @ dz, dz.sum(0)), strict=True):
            parameter -= change
        return (error * error).sum(1).mean()

    return step, lambda: p


ragged = lstm


def recurrence():
    def f(a, u):
        states = [s := np.zeros_like(a)]
        for row in u:
            states.append(s := np.tanh(a * s + row))
        s = np.array(states)
        slope = 1 - s[1:] ** 2
        d, found = 0, []
        for direct, carried in zip((2 * s[1:] * slope)[::-1], (a * slope)[::-1], strict=True):
            found.append(d := direct + carried * d)
        return (np.array(found[::-1]) * s[:-1]).sum(0)

    return f


def logp(x, group, y):
    def f(theta):
        beta, effects, log_scale = theta[:10], theta[10:30], theta[30]
        residual = y - 1 / (1 + np.exp(-(x @ beta + effects[group])))
        precision, out = np.exp(-2 * log_scale), np.empty(31)
        out[:10] = residual @ x - beta
        out[10:30] = np.bincount(group, residual, 20) - effects * precision
        out[30] = effects @ effects * precision - log_scale - 20
        return out

    return f


def hvp(w1, b1, w2, b2, w3, b3):
    def f(x, y, v1, c1, v2, c2, v3, c3):  # forward over reverse: r is the derivative along the vector
        h1 = np.tanh(x @ w1 + b1)
        h2 = np.tanh(h1 @ w2 + b2)
        s1, s2 = 1 - h1 * h1, 1 - h2 * h2
        r1 = (x @ v1 + c1) * s1
        r2 = (r1 @ w2 + h1 @ v2 + c2) * s2
        d3, rd3 = (h2 @ w3 + b3 - y) * (2 / y.size), (r2 @ w3 + h2 @ v3 + c3) * (2 / y.size)
        e2 = d3 @ w3.T
        d2, rd2 = e2 * s2, (rd3 @ w3.T + d3 @ v3.T) * s2 - 2 * e2 * h2 * r2
        rd1 = (rd2 @ w2.T + d2 @ v2.T) * s1 - 2 * (d2 @ w2.T) * h1 * r1
        return [x.T @ rd1, rd1.sum(0), r1.T @ d2 + h1.T @ rd2, rd2.sum(0), r2.T @ d3 + h2.T @ rd3, rd3.sum(0)]

    return f, lambda: [w1, b1, w2, b2, w3, b3]


def embedding(value):
    table = value.copy()

    def step(i, j):
        d = table.take(i, 0) - table.take(j, 0)
        loss = np.vdot(d, d)
        d *= -2 * EMBEDDING_RATE
        if len(set(i.tolist())) == len(i):
            table[i] += d
        else:  # ufunc.at is slow, so only the rows that repeat go through it
            rows, first = np.unique(i, return_index=True)
            table[rows] += d[first]
            np.add.at(table, np.delete(i, first), np.delete(d, first, 0))
        return loss

    return step, lambda: [table]


def pairwise():
    def f(x, y):
        gaps = x[:, None] - y
        kernel = np.exp(-0.5 * np.einsum("ijk,ijk->ij", gaps, gaps))
        return [kernel.sum(), kernel @ y - kernel.sum(1)[:, None] * x]

    return f


def stencil():
    inner = (slice(1, -1),) * 3

    def f(old, u):
        for _ in range(workloads.WAVE_STEPS):
            total = workloads.neighbours(u)
            total *= 0.1
            total -= old[inner]
            old, u = u, u.copy()
            u[inner] *= 1.4
            u[inner] += total
        return [old, u]

    return f
