"""Kinds of work that the workloads lack, under jit on llvm, each beside the library that is best at it.

    python -m benchmarks.kinds [WORD ...]

It needs JAX, PyTorch and ml_dtypes. Results are compared, and the faster of two passes counts.
"""

import statistics
import sys
import time
import timeit

import jax
import ml_dtypes
import numpy as np
import torch

import tensorfuse

RNG = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return RNG.standard_normal(shape, dtype)


def on_torch(function):
    return lambda *arrays: function(*map(torch.from_numpy, arrays)).numpy()


def on_jax(function):
    compiled = jax.jit(function)
    return lambda *arrays: np.asarray(compiled(*arrays))


def selection():
    def ours(x):
        return np.sort(np.partition(x, 10)[:, :10])

    return ours, on_torch(lambda x: x.topk(10, largest=False)[0]), [normal(256, 20_000)]


def transforms():
    def step(xp, u, damping):
        return xp.fft.irfft2(xp.fft.rfft2(xp.tanh(u)) * damping)

    def ours(u, damping):
        for _ in range(50):
            u = step(np, u, damping)
        return u

    peer = on_jax(lambda u, damping: jax.lax.fori_loop(0, 50, lambda _, v: step(jax.numpy, v, damping), u))
    return ours, peer, [normal(256, 256), 1 - abs(normal(256, 129)) / 100]


def small_systems():
    given = [normal(20_000, 6, 6, dtype="float64") + 9 * np.eye(6), normal(20_000, 6, 1, dtype="float64")]
    return np.linalg.solve, on_torch(torch.linalg.solve), given


def normal_equations():
    given = [normal(3000, 1500, dtype="float64"), normal(1500, dtype="float64")]
    return lambda a, b: np.linalg.solve(a.T @ a, b), on_torch(lambda a, b: torch.linalg.solve(a.T @ a, b)), given


def attention():
    def ours(q, k, v):
        scores = q @ k.swapaxes(-1, -2) / 8
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v

    return ours, on_torch(torch.nn.functional.scaled_dot_product_attention), [normal(1, 6, 2048, 64) for _ in "qkv"]


def large_product():
    def layer(x, w, b):
        return np.maximum(x @ w + b, 0)

    return layer, layer, [normal(2048, 2048), normal(2048, 2048), normal(2048)]


def long_chain():
    def chain(x):
        y = x
        for k in range(1, 151):
            y = y * (1 - k / 1000) + x * y / (k + 9)
        return y

    return chain, on_jax(chain), [np.tanh(normal(1_000_000))]


def token(dtype):
    """The peer is the same function on float32 weights, which are too many for a cache."""

    def layers(x, weights):
        for w in weights:
            x = np.tanh(x @ w / 200)
        return x

    wide = [np.round(normal(2048, 2048) * 4) for _ in range(12)]
    narrow, compiled = [w.astype(dtype) for w in wide], tensorfuse.jit(layers, backend="llvm")
    return lambda x: layers(x, narrow), lambda x: compiled(x, wide), [normal(2048)]


KINDS = {f.__name__: f for f in (selection, transforms, small_systems, normal_equations, attention)}
KINDS |= {f.__name__: f for f in (large_product, long_chain)}
TOKENS = {f"token, {np.dtype(d).name}": lambda d=d: token(d) for d in (ml_dtypes.bfloat16, "float16", "int8")}


def least_time(function, arguments):
    time.sleep(0.2)  # until the other side's threads have stopped spinning
    return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=6))


def main():
    ratios = {}
    for name, make in (KINDS | TOKENS).items():
        if any(word in name for word in sys.argv[1:] or [""]):
            plain, peer, arguments = make()
            sides = tensorfuse.jit(plain, backend="llvm"), peer
            found, expected = (side(*arguments) for side in sides)
            np.testing.assert_allclose(found, expected, 0, 1e-3 * abs(expected).max())
            ours, theirs = np.min([[least_time(side, arguments) for side in sides] for _ in range(2)], 0)
            ratios[name] = ours / theirs
            print(f"{name:20}{ours * 1e3:9.2f} ms{theirs * 1e3:9.2f} ms{ratios[name]:7.2f}", flush=True)
    if counted := [ratio for name, ratio in ratios.items() if name in KINDS]:
        print(f"without the tokens: geometric mean {statistics.geometric_mean(counted):.2f}, most {max(counted):.2f}")


if __name__ == "__main__":
    main()
