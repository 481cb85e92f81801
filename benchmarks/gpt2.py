"""An Adam step of a model of distilgpt2's shape, on a backend and by hand: seconds and peak memory.

python benchmarks/gpt2.py jax torch

Ours is a Theano-style program, with its norms, softmax, gelu and optimiser spelled out. The weights are random.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tensorfuse.bench import workloads  # noqa: E402
from tensorfuse.bench.measure import resident  # noqa: E402

WORDS, WIDTH, HEADS, BLOCKS = 50257, 768, 12, 6


def weights(length):
    """One at a time, so that the process holds no second copy."""
    rng, n = np.random.default_rng(0), WIDTH
    norm = [(n,), (n,)]
    block = [*norm, (n, 3 * n), (3 * n,), (n, n), (n,), *norm, (n, 4 * n), (4 * n,), (4 * n, n), (n,)]
    for shape in [(WORDS, n), (length, n), *block * BLOCKS, *norm]:
        value = rng.standard_normal(shape, "float32")
        value *= 0.02
        yield value + 1 if shape == (n,) else value


def logits(p, tokens, norm, dense, attend, gelu):
    h = p[0][tokens] + p[1]
    for k in range(2, 2 + 12 * BLOCKS, 12):
        h = h + dense(attend(dense(norm(h, *p[k : k + 2]), *p[k + 2 : k + 4])), *p[k + 4 : k + 6])
        h = h + dense(gelu(dense(norm(h, *p[k + 6 : k + 8]), *p[k + 8 : k + 10])), *p[k + 10 : k + 12])
    return norm(h, *p[-2:]) @ p[0].T


def ours(backend, length):
    import tensorfuse
    import tensorfuse.tensor as T

    f, tokens, y = np.float32, T.lvector("tokens"), T.lvector("y")

    def norm(h, scale, bias):
        return (h - h.mean(-1, keepdims=True)) / T.sqrt(h.var(-1, keepdims=True) + f(1e-5)) * scale + bias

    def attend(mixed):
        q, k, v = (mixed.reshape((length, 3, HEADS, -1))[:, i].dimshuffle(1, 0, 2) for i in range(3))
        scores = T.batched_dot(q, k.dimshuffle(0, 2, 1)) * f(0.125) + f(-1e9) * (1 - np.tri(length, dtype=f))
        e = T.exp(scores - scores.max(-1, keepdims=True))
        return T.batched_dot(e / e.sum(-1, keepdims=True), v).dimshuffle(1, 0, 2).reshape((length, WIDTH))

    def gelu(z):
        return f(0.5) * z * (1 + T.tanh(f(0.7978845608) * (z + f(0.044715) * z**3)))

    p = [tensorfuse.shared(value) for value in weights(length)]
    loss = workloads._cross_entropy(T, logits(p, tokens, norm, lambda x, w, b: x @ w + b, attend, gelu), y)
    updates = workloads._adam_updates(tensorfuse, T, p, T.grad(loss, p))
    return tensorfuse.function([tokens, y], loss, updates=updates, backend=backend)


def with_torch(length):
    import torch
    import torch.nn.functional as F
    from peers.with_torch import _adam, _trained

    def attend(mixed):
        parts = mixed.view(1, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).reshape(length, WIDTH)

    layers = {"attend": attend, "norm": lambda h, scale, bias: F.layer_norm(h, scale.shape, scale, bias)}
    layers |= {"dense": lambda x, w, b: torch.addmm(b, x, w), "gelu": lambda z: F.gelu(z, approximate="tanh")}
    return _trained(lambda p, tokens, y: F.cross_entropy(logits(p, tokens, **layers), y), weights(length), _adam)[0]


def with_jax(length):
    import jax
    import jax.numpy as jnp
    from peers.with_jax import _adam

    def attend(mixed):
        parts = mixed.reshape(length, 3, HEADS, -1).swapaxes(0, 1)
        return jax.nn.dot_product_attention(*parts, is_causal=True).reshape(length, WIDTH)

    def loss(p, t, tokens, y):
        layers = {"attend": attend, "norm": lambda h, scale, bias: jax.nn.standardize(h) * scale + bias}
        found = logits(p, tokens, dense=lambda x, w, b: x @ w + b, gelu=jax.nn.gelu, **layers)
        return -jnp.take_along_axis(jax.nn.log_softmax(found), y[:, None], 1).mean()

    return _adam(loss, list(weights(length)))[0]


def measure(name, length, steps):
    backend, _, by_hand = name.partition(" ")
    step = globals()[f"with_{backend}"](length) if by_hand else ours(backend, length)
    text, losses, seconds = np.random.default_rng(1).integers(0, WORDS, length + 1), [], []
    for _ in range(steps + 2):
        start = perf_counter()
        losses.append(float(step(text[:-1], text[1:])))
        seconds.append(perf_counter() - start)
    return {"seconds": statistics.median(seconds[2:]), "memory": resident("VmHWM"), "losses": losses[:2]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--here", action="store_true", help="measure the first in this process, and print JSON")
    options = parser.parse_args()
    if options.here:
        return print(json.dumps(measure(options.backends[0], options.tokens, options.steps)))
    for backend in options.backends:
        found = []
        for name in [backend, *[f"{backend} by hand"] * (backend in ("jax", "torch"))]:
            command = [
                sys.executable,
                __file__,
                name,
                "--here",
                f"--tokens={options.tokens}",
                f"--steps={options.steps}",
            ]
            found.append(cell := json.loads(subprocess.check_output(command)))
            print(f"{name:<16}{cell['seconds']:6.2f} s{cell['memory'] / 2**20:7.0f} MB  losses {cell['losses']}")
        if len(found) == 2:
            np.testing.assert_allclose(found[0]["losses"], found[1]["losses"], 1e-2)
            print(f"{'ratio':<16}" + "".join(f"{found[0][key] / found[1][key]:7.2f} " for key in ("seconds", "memory")))


if __name__ == "__main__":
    main()
