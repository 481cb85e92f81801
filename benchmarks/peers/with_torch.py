"""PyTorch, eager or by torch.compile: fused layers, losses and optimisers, no copies, and updates in place."""

import torch
import torch.nn.functional as F
from torch import from_numpy

from . import ADAM_EPSILON, ADAM_RATE, EMBEDDING_RATE, RATE, workloads

COMPILE = False  # set by the worker


def _fast(f):
    return torch.compile(f) if COMPILE else f


def _parameters(values):
    p = [torch.tensor(v, requires_grad=True) for v in values]
    return p, lambda: [x.detach().numpy() for x in p]


def _sgd(loss, values):
    (p, state), loss = _parameters(values), _fast(loss)

    def step(*args):
        value = loss(p, *map(from_numpy, args))
        gradients = torch.autograd.grad(value, p)
        with torch.no_grad():
            torch._foreach_add_(p, gradients, alpha=-RATE)
        return value.detach().numpy()

    return step, state


def _network(p, x):
    for w, b in zip(p[:-2:2], p[1:-2:2], strict=True):
        x = torch.addmm(b, x, w).tanh_()
    return torch.addmm(p[-1], x, p[-2])


def call():
    return lambda x: from_numpy(x).sin().numpy()


def slices():
    def f(x):
        x = from_numpy(x)
        return [x[:2].clone().numpy(), x[1:].clone().numpy()]

    return f


def empty():
    return list


def matmul():
    return lambda a, b: torch.mm(from_numpy(a), from_numpy(b)).numpy()


def elemwise():
    f = _fast(lambda a, b: (b * b).add_(1).sqrt_().addcmul_((a * b).add_(1).tanh_(), (a * a).neg_().exp_()))
    return lambda a, b: f(from_numpy(a), from_numpy(b)).numpy()


def mlp(*values):
    return _sgd(lambda p, x, y: F.cross_entropy(_network(p, x), y), values)


def minibatch(x, y, *values):
    step, state = mlp(*values)
    n = workloads.BATCH
    return lambda i: step(x[i * n : (i + 1) * n], y[i * n : (i + 1) * n]), lambda: [x, y, *state()]


def convnet(*values):
    def loss(p, x, y):
        for w, b in (p[:2], p[2:4]):  # channels last is the layout of the fast CPU kernels
            x = F.max_pool2d(F.conv2d(x, w.to(memory_format=torch.channels_last), b), 2).tanh()
        return F.cross_entropy(_network(p[4:], x.flatten(1)), y)

    return _sgd(loss, values)


def lstm(*values):
    def loss(p, x, target):
        w, u, b = p
        h = c = torch.zeros_like(target)
        for projected in torch.addmm(b, x.flatten(0, 1), w).view(len(x), len(h), -1).unbind():
            gates, g = torch.addmm(projected, h, u).split(3 * len(u), 1)
            i, f, o = gates.sigmoid().chunk(3, 1)
            c = torch.addcmul(f * c, i, g.tanh())
            h = o * c.tanh()
        return F.mse_loss(h, target, reduction="sum") / len(h)

    return _sgd(loss, values)


ragged = lstm


def recurrence():
    def f(a, u):
        a = from_numpy(a).requires_grad_()
        s = torch.zeros_like(a)
        states = [s := torch.addcmul(row, a, s).tanh_() for row in from_numpy(u).unbind()]
        return torch.autograd.grad(torch.stack(states).square().sum(), a)[0].numpy()

    return f


def logp(*observed):
    x, group, y = map(from_numpy, observed)

    def f(theta):
        theta = from_numpy(theta).requires_grad_()
        beta, effects, log_scale = theta.split([10, 20, 1])
        eta = torch.addmv(effects.index_select(0, group), x, beta)
        prior = beta @ beta + effects @ effects * torch.exp(-2 * log_scale) + log_scale**2
        density = -0.5 * prior - 20 * log_scale - F.binary_cross_entropy_with_logits(eta, y, reduction="sum")
        return torch.autograd.grad(density, theta)[0].numpy()

    return f


def hvp(*values):
    p, state = _parameters(values)

    def f(*args):
        x, y, *v = map(from_numpy, args)
        gradients = torch.autograd.grad(F.mse_loss(_network(p, x), y), p, create_graph=True)
        return [product.numpy() for product in torch.autograd.grad(gradients, p, v)]

    return f, state


def embedding(value):
    table = torch.tensor(value)

    def step(i, j):
        i = from_numpy(i)
        d = table.index_select(0, i).sub_(table.index_select(0, from_numpy(j)))
        table.index_add_(0, i, d, alpha=-2 * EMBEDDING_RATE)
        return d.square_().sum().numpy()

    return step, lambda: [table.numpy()]


def _trained(loss, values, optimiser, most=None):
    (p, state), loss = _parameters(values), _fast(loss)
    optimiser = optimiser(p)

    def step(*args):
        optimiser.zero_grad()
        value = loss(p, *map(torch.as_tensor, args))
        value.backward()
        if most:
            torch.nn.utils.clip_grad_norm_(p, most)
        optimiser.step()
        return value.detach().numpy()

    return step, state


def _adam(p):
    # PyTorch adds its epsilon after the correction for bias. This gives Lasagne's first step, which is what is checked.
    return torch.optim.Adam(p, ADAM_RATE, eps=ADAM_EPSILON / 0.001**0.5, fused=True)


def adam(x, y, *values):
    def loss(p, h, y, keep):
        for w, b in (p[:2], p[2:4]):
            h = torch.addmm(b, h, w).tanh()
            h = h * ((torch.rand_like(h) < keep) / keep)
        return F.cross_entropy(_network(p[4:], h), y)

    (step, state), n = _trained(loss, values, _adam, workloads.MOST_NORM), workloads.BATCH
    return lambda i, keep: step(x[i * n : (i + 1) * n], y[i * n : (i + 1) * n], keep), lambda: [x, y, *state()]


def batchnorm(*values):
    def loss(p, h, y):
        h = h.to(memory_format=torch.channels_last)
        for k, stride in enumerate(workloads.STRIDES):
            w, scale, bias = p[3 * k : 3 * k + 3]
            h = F.batch_norm(F.conv2d(h, w, None, stride, 1), None, None, scale, bias, training=True).relu_()
        return F.cross_entropy(_network(p[-2:], h.mean((2, 3))), y)

    return _trained(loss, values, lambda p: torch.optim.SGD(p, RATE, workloads.MOMENTUM, fused=True))


def attention(*values):
    def loss(p, tokens, y):
        h = (F.embedding(tokens, p[0]) + p[1]).flatten(0, 1)
        for first in (2, 13):
            g1, b1, w, wo, bo, g2, b2, w3, b3, w4, b4 = p[first : first + 11]
            parts = (F.layer_norm(h, g1.shape, g1, b1) @ w).view(*tokens.shape, 3, workloads.HEADS, -1)
            mixed = F.scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4), is_causal=True)
            h = h + torch.addmm(bo, mixed.transpose(1, 2).reshape(h.shape), wo)
            h = h + torch.addmm(
                b4, F.gelu(torch.addmm(b3, F.layer_norm(h, g2.shape, g2, b2), w3), approximate="tanh"), w4
            )
        return F.cross_entropy(_network(p[-2:], F.layer_norm(h, p[-4].shape, p[-4], p[-3])), y)

    return _trained(loss, values, _adam)


def pairwise():
    total = _fast(lambda x, y: (x[:, None] - y).square().sum(2).mul(-0.5).exp().sum())

    def f(x, y):
        value = total(x := from_numpy(x).requires_grad_(), from_numpy(y))
        return [value.detach().numpy(), torch.autograd.grad(value, x)[0].numpy()]

    return f


def stencil():
    inner = (slice(1, -1),) * 3

    @_fast
    def step(old, u):
        new = u.clone()
        new[inner] = workloads.neighbours(u).mul_(0.1).add_(u[inner], alpha=1.4).sub_(old[inner])
        return new

    def f(old, u):
        old, u = from_numpy(old), from_numpy(u)
        for _ in range(workloads.WAVE_STEPS):
            old, u = u, step(old, u)
        return [old.numpy(), u.numpy()]

    return f


def filter():
    noise, unit = 0.1 * torch.eye(6, dtype=torch.float64), torch.eye(3, dtype=torch.float64)

    @_fast
    def step(x, p, y, a, c):
        x, p = a @ x, torch.addmm(noise, a @ p, a.T)
        root = torch.linalg.cholesky(torch.addmm(unit, cp := c @ p, c.T))
        gain, error = torch.linalg.solve_triangular(root, torch.cat([cp, y - c @ x], 1), upper=False).split([6, 1], 1)
        return x + gain.T @ error, p - gain.T @ gain, -0.5 * error.square().sum() - root.diagonal().log().sum()

    def f(a, c, observed):
        a, c = from_numpy(a).requires_grad_(), from_numpy(c).requires_grad_()
        x, p, total = torch.zeros(6, 1, dtype=a.dtype), 10 * noise, 0
        for y in from_numpy(observed)[..., None].unbind():
            x, p, term = step(x, p, y, a, c)
            total = total + term
        return [g.numpy() for g in torch.autograd.grad(total, [a, c])]

    return f


#: torch.compile unrolls loops, which takes minutes here, and has no second derivatives; the others are one call each.
NOT_COMPILED = ("call", "slices", "empty", "matmul", "lstm", "ragged", "recurrence", "logp", "hvp", "embedding")
