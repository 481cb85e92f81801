"""PyTorch, eager: fused layers and losses, no copies on the way in or out, and updates in place."""

import torch
import torch.nn.functional as F
from torch import from_numpy

from . import EMBEDDING_RATE, RATE, workloads


def _parameters(values):
    p = [torch.tensor(v, requires_grad=True) for v in values]
    return p, lambda: [x.detach().numpy() for x in p]


def _sgd(loss, values):
    p, state = _parameters(values)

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
    def f(a, b):
        a, b = from_numpy(a), from_numpy(b)
        return (b * b).add_(1).sqrt_().addcmul_((a * b).add_(1).tanh_(), (a * a).neg_().exp_()).numpy()

    return f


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
