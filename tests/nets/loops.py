"""Convolution and pooling by their definitions, one output position at a time."""

import numpy as np


def correlate(x, w, pads, stride, dilation, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilation, strict=True)]
    out = [(n - span) // s + 1 for n, span, s in zip(x.shape[2:], spans, stride, strict=True)]
    y = np.zeros((len(x), len(w), *out), x.dtype)
    for f, *at in np.ndindex(len(w), *out):
        first = f // (len(w) // groups) * w.shape[1]
        box = [slice(i * s, i * s + span, d) for i, s, span, d in zip(at, stride, spans, dilation, strict=True)]
        terms = x[(slice(None), slice(first, first + w.shape[1]), *box)] * w[f]
        y[(slice(None), f, *at)] = terms.sum(tuple(range(1, x.ndim)))
    return y


def windows(shape, window, stride, pads):
    """The output's shape, and each output position with the part of the input that it covers."""
    sizes = zip(shape[2:], window, stride, pads, strict=True)
    out = [max((n + low + high - k) // s + 1, 0) for n, k, s, (low, high) in sizes]
    boxes = []
    for at in np.ndindex(*out):
        starts = [i * s - low for i, s, (low, _) in zip(at, stride, pads, strict=True)]
        boxes.append(((..., *at), (..., *(slice(max(a, 0), a + k) for a, k in zip(starts, window, strict=True)))))
    return (*shape[:2], *out), boxes


def pool(function, x, window, stride, pads):
    shape, boxes = windows(x.shape, window, stride, pads)
    y = np.zeros(shape, x.dtype)
    for at, box in boxes:
        y[at] = function(x[box], tuple(range(2, x.ndim)))
    return y


def pool_gradient(kind, x, g, window, stride, pads):
    result, axes = np.zeros(x.shape), tuple(range(2, x.ndim))
    for at, box in windows(x.shape, window, stride, pads)[1]:
        chosen = x[box] == x[box].max(axes, keepdims=True) if kind == "max" else True
        result[box] += np.where(chosen, np.expand_dims(g[at], axes), 0)
    return result
