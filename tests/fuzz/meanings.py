"""The two meanings of a program's text."""

import collections

import numpy as np
import scipy.linalg

import tensorfuse.tensor as T
from tensorfuse import scan
from tensorfuse.ifelse import ifelse
from tensorfuse.loops import until
from tensorfuse.tensor import nlinalg, slinalg
from tensorfuse.tensor.signal.pool import pool_2d


class Num:
    """NumPy, with loops in Python. Values are complex while a derivative is taken."""

    def __init__(self, dtype):
        self.dtype, self.log, self.margin, self.has_nan = np.dtype(dtype), [], 1.0, False
        self.tanh, self.exp, self.cat, self.outer = np.tanh, np.exp, np.concatenate, np.outer
        self.zeros_like, self.ones_like, self.arange = np.zeros_like, np.ones_like, np.arange
        self.real, self.imag, self.conj, self.sqrt, self.modulus = np.real, np.imag, np.conj, np.sqrt, np.abs
        self.angle, self.sin = np.angle, np.sin

    def log_(self, x):
        if not np.all(x):
            self.margin = 0  # there is no derivative to judge
        return np.log(x)

    def k(self, value):
        return np.asarray(value).astype(self.dtype)

    def c(self, x):
        if np.isnan(x).any():  # the mean of no elements: even if no result has it, a gradient has 0 times it
            self.has_nan = True
        return x if np.iscomplexobj(x) else np.asarray(x).astype(self.dtype)

    def via(self, x, dtype):
        return np.asarray(x).astype(dtype)

    def mix(self, op, a, b):
        dtype = np.promote_types(a.dtype, b.dtype)
        return self.c({"+": np.add, "*": np.multiply, "max": np.maximum}[op](a.astype(dtype), b.astype(dtype)))

    def gt(self, a, b):
        gap = np.asarray(np.real(a), "float64") - np.real(b)
        if gap.size and self.dtype.kind == "f":
            self.margin = min(self.margin, np.abs(gap).min())
        self.log.append(np.asarray(gap > 0).tobytes())
        return np.asarray(gap > 0)

    def switch(self, c, a, b):
        return np.where(c, a, b)

    def maximum(self, a, b):
        return np.where(self.gt(a, b) | np.isnan(a), a, b)

    def abs(self, a):
        return np.where(self.gt(a, 0), a, -a)

    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def softplus(self, x):
        return np.log(1 + np.exp(x))

    def softmax(self, x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    def dot(self, a, b):
        return np.asarray(np.dot(a, b))

    def bdot(self, a, b):
        return np.matmul(a, b)

    def shuffle(self, x, order):
        x = np.transpose(x, [i for i in order if i != "x"])
        return x[tuple(None if i == "x" else slice(None) for i in order)] if order else x

    def cumsum(self, x, axis):
        return self.c(np.cumsum(x, axis))

    def argmax(self, x, axis):
        top = np.sort(np.real(x), axis)
        if x.shape[axis] > 1:
            self.gt(top.take(-1, axis), top.take(-2, axis))
        self.log.append(np.argmax(np.real(x), axis).tobytes())
        return np.argmax(np.real(x), axis)

    def max(self, x, axis):
        return np.take_along_axis(x, np.expand_dims(self.argmax(x, axis), axis), axis).squeeze(axis)

    def alloc(self, x, *shape):
        return np.array(np.broadcast_to(x, shape))

    def repeat(self, x, n, axis):
        return np.repeat(x, n, axis)

    def roll(self, x, n, axis):
        return np.roll(x, n, axis)

    def put(self, x, key, y, add):
        x = np.array(x, np.promote_types(x.dtype, np.asarray(y).dtype))
        where = np.arange(x.size).reshape(x.shape)[key]
        flat = x.reshape(-1).copy()
        y = np.broadcast_to(y, np.shape(where)).ravel()
        if add:
            np.add.at(flat, np.ravel(where), y)
        else:
            for i, item in zip(np.ravel(where).tolist(), y, strict=False):
                flat[i] = item
        return flat.reshape(x.shape)

    def ifelse(self, c, a, b):
        return a() if c else b()

    # None of these conjugates, so the complex step passes through them.
    def definite(self, w):
        return w @ w.T + np.eye(len(w), dtype=self.dtype)

    def solve(self, m, b):
        return np.linalg.inv(m) @ b

    def inv(self, m):
        return np.linalg.inv(m)

    def det(self, m):
        return np.linalg.det(m)

    def trace(self, m):
        return np.trace(m)

    def lower_solve(self, m, b):
        return self.solve(np.tril(m), b)

    def expm(self, m):
        return scipy.linalg.expm(m) if len(m) else m

    def eigenvalues(self, m):
        return np.linalg.eigvalsh(m)

    def singular_values(self, m):
        return np.linalg.svd(m, compute_uv=False)

    def cholesky(self, m):
        factor = np.zeros_like(m)
        for j in range(len(m)):
            column = m[j:, j] - factor[j:, :j] @ factor[j, :j]
            factor[j:, j] = column / np.sqrt(column[0])
        return factor

    def complex(self, a, b):
        return (a + 1j * b).astype(np.promote_types(self.dtype, "complex64"))

    def scan(self, step, seqs, states, fixed, shareds, n_steps, back, trunc, depth):
        lengths = [max(0, len(x) - (max(0, *taps) - min(0, *taps))) for x, taps in seqs]
        n = min(lengths) if n_steps is None else int(n_steps)
        if any(length < n for length in lengths):
            raise ValueError("short sequence")

        def run(n, kept_from):
            past = [None if s is None else [s[0]] if s[1] == [-1] else list(s[0]) for s in states]
            rows, current, t = [], list(shareds), -1
            for t in range(n):
                args = [
                    x[(length - 1 - t if back else t) + tap - min(0, *taps)]
                    for (x, taps), length in zip(seqs, lengths, strict=False)
                    for tap in taps
                ]
                args += [p[tap] for p, s in zip(past, states, strict=False) if s for tap in s[1]]
                outs, current, stop = step(*args, *fixed, *current)
                if t < kept_from:
                    outs, current = [np.real(y) for y in outs], [np.real(y) for y in current]
                rows.append(outs)
                for p, y in zip(past, outs, strict=False):
                    p is None or p.append(y)
                if stop is not None and stop:
                    break
            return rows, current

        rows, current = run(n, 0)
        if 0 <= trunc < len(rows):
            rows, current = run(n, len(rows) - trunc)
        if not rows:
            args = [np.zeros(x.shape[1:], x.dtype) for x, taps in seqs for _ in taps]
            args += [s[0] if s[1] == [-1] else s[0][0] for s in states if s for _ in s[1]]
            return [np.zeros((0,) + np.shape(y), self.dtype) for y in step(*args, *fixed, *current)[0]] + current
        return [np.stack(column) for column in zip(*rows, strict=False)] + list(current)

    def conv(self, x, w, border, stride, dilation, flip, groups):
        span = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilation, strict=False)]
        pad = {"valid": (0, 0), "full": [s - 1 for s in span], "half": [s // 2 for s in span]}.get(border, border)
        x = np.pad(x, [(0, 0), (0, 0), (pad[0],) * 2, (pad[1],) * 2])
        size = [(n - s) // t + 1 for n, s, t in zip(x.shape[2:], span, stride, strict=False)]
        if min(size) < 1:
            raise ValueError("kernel too large")
        w = w[:, :, ::-1, ::-1] if flip else w
        out = np.zeros((len(x), len(w), *size), np.result_type(x, w))
        ci, co = w.shape[1], len(w) // groups
        for i in range(w.shape[2]):
            for j in range(w.shape[3]):
                part = x[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][:, :, : size[0], : size[1]]
                for g in range(groups):
                    out[:, g * co : (g + 1) * co] += np.einsum(
                        "bchw,oc->bohw", part[:, g * ci : (g + 1) * ci], w[g * co : (g + 1) * co, :, i, j]
                    )
        return out

    def pool(self, x, ws, ignore, stride, pad, mode):
        windows = []
        for n, w, s, p in zip(x.shape[2:], ws, stride, pad, strict=False):
            m = n + 2 * p
            count = (m - w) // s + 1 if ignore else (m - 1) // s + 1 if s >= w else max(0, (m - 1 - w + s) // s) + 1
            if count < 1 or n < 1:
                raise ValueError("window too large")
            windows.append(
                [(max(i * s - p, 0), min(i * s + w - p, n), min(i * s + w, m) - i * s) for i in range(count)]
            )
        out = np.zeros((*x.shape[:2], *map(len, windows)), x.dtype)
        for i, (a, b, m) in enumerate(windows[0]):
            for j, (c, d, n) in enumerate(windows[1]):
                part = x[:, :, a:b, c:d].reshape(*x.shape[:2], (b - a) * (d - c))
                out[:, :, i, j] = (
                    self.max(part, 2)
                    if mode == "max"
                    else part.sum(2) / {"sum": 1, "average_inc_pad": m * n, "average_exc_pad": part.shape[2]}[mode]
                )
        return out


class Sym:
    """tensorfuse, on symbolic variables."""

    def __init__(self, dtype):
        self.dtype = dtype
        self.tanh, self.exp, self.log_, self.cat, self.outer, self.dot = (
            T.tanh,
            T.exp,
            T.log,
            T.concatenate,
            T.outer,
            T.dot,
        )
        self.zeros_like, self.ones_like, self.arange, self.alloc = T.zeros_like, T.ones_like, T.arange, T.alloc
        self.gt, self.switch, self.maximum, self.abs, self.bdot = T.gt, T.switch, T.maximum, abs, T.batched_dot
        self.sigmoid, self.softplus, self.argmax, self.max = T.nnet.sigmoid, T.nnet.softplus, T.argmax, T.max
        self.via, self.repeat, self.roll = T.cast, T.repeat, T.roll
        self.real, self.imag, self.conj, self.sqrt, self.modulus = T.real, T.imag, T.conj, T.sqrt, abs
        self.angle, self.sin, self.complex = T.angle, T.sin, T.complex
        self.solve, self.lower_solve = slinalg.solve, slinalg.solve_lower_triangular
        self.cholesky, self.expm = slinalg.cholesky, slinalg.expm
        self.inv, self.det, self.trace = nlinalg.matrix_inverse, nlinalg.det, nlinalg.trace

    def definite(self, w):
        return T.dot(w, w.T) + T.eye(w.shape[0], dtype=self.dtype)

    def eigenvalues(self, m):
        return nlinalg.eigh(m)[0]

    def singular_values(self, m):
        return nlinalg.svd(m, compute_uv=False)

    def k(self, value):
        return T.constant(np.asarray(value).astype(self.dtype))

    def c(self, x):
        return T.cast(x, self.dtype)

    def mix(self, op, a, b):
        return self.c(a + b if op == "+" else a * b if op == "*" else T.maximum(a, b))

    def softmax(self, x):
        return T.nnet.softmax(x)

    def shuffle(self, x, order):
        return x.dimshuffle(*order) if order else x

    def cumsum(self, x, axis):
        return self.c(T.cumsum(x, axis))

    def put(self, x, key, y, add):
        return (T.inc_subtensor if add else T.set_subtensor)(x[key], y)

    def plain(self, x):
        return T.unbroadcast(x, *range(x.ndim)) if any(x.broadcastable) else x

    def ifelse(self, c, a, b):
        return ifelse(c, self.plain(a()), self.plain(b()))

    def scan(self, step, seqs, states, fixed, shareds, n_steps, back, trunc, depth):
        def fn(*args):
            outs, new, stop = step(*args, *shareds)
            parts = [[self.plain(y) for y in outs]]
            parts += [collections.OrderedDict(zip(shareds, map(self.plain, new), strict=False))] if shareds else []
            return tuple(parts + ([] if stop is None else [until(stop)])) if shareds or stop is not None else parts[0]

        outs, updates = scan(
            fn,
            [dict(input=x, taps=taps) for x, taps in seqs],
            [s and dict(initial=self.plain(s[0]), taps=s[1]) for s in states],
            fixed,
            n_steps,
            truncate_gradient=trunc,
            go_backwards=back,
            return_list=True,
        )
        return list(outs) + [updates[s] for s in shareds]

    def conv(self, x, w, border, stride, dilation, flip, groups):
        return T.nnet.conv2d(
            x, w, border_mode=border, subsample=stride, filter_dilation=dilation, filter_flip=flip, num_groups=groups
        )

    def pool(self, x, ws, ignore, stride, pad, mode):
        return pool_2d(x, ws, ignore, stride, pad, mode)
