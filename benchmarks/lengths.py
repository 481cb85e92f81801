"""Models whose lengths change at every call: traces, and the time of a pass.

    $ pip install ".[onnx]" onnxruntime huggingface_hub "tokenizers>=1"
    $ python benchmarks/lengths.py embed generate start

``embed`` runs sentence-transformers/all-MiniLM-L6-v2 on 200 texts, beside onnxruntime, and checks its ONNX export.
After a first pass the two take turns for three more, and the fastest of each counts.
``generate`` makes 200 tokens with a small Llama of random weights. ``start`` times a first result in new processes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tensorfuse  # noqa: E402
from examples.sentences import pooled, pretrained, softmax  # noqa: E402

WORDS = "the a cat dog river bank money sat ran over under quickly green old city music because while".split()


class Llama:
    """Rotary positions, grouped queries, and a cache of ``capacity`` positions on ``self``."""

    def __init__(self, capacity, words=2000, width=256, layers=4, heads=8, groups=2):
        rng, self.heads, self.groups, self.depth = np.random.default_rng(0), heads, groups, width // heads

        def matrix(rows, columns):
            return rng.standard_normal((rows, columns), np.float32) / rows**0.5

        shapes = dict(q=(width, width), o=(width, width), down=(3 * width, width))
        shapes |= dict.fromkeys("kv", (width, groups * self.depth)) | dict.fromkeys(("gate", "up"), (width, 3 * width))
        self.table, self.head = matrix(words, width), matrix(width, words)
        self.blocks = [{name: matrix(*shape) for name, shape in shapes.items()} for _ in range(layers)]
        angles = np.outer(np.arange(capacity), 10000.0 ** -np.linspace(0, 1, self.depth // 2, endpoint=False))
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        self.K, self.V = (np.zeros((layers, capacity, groups, self.depth), np.float32) for _ in range(2))
        self.n = 0

    def rotated(self, x):
        cos, sin = (table[self.n : self.n + len(x), None] for table in (self.cos, self.sin))
        a, b = np.split(x, 2, axis=-1)
        return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def attend(self, x, w, K, V):  # noqa: N803
        start, n = self.n, self.n + len(x)
        q = self.rotated((x @ w["q"]).reshape(len(x), self.heads, -1))
        K[start:n] = self.rotated((x @ w["k"]).reshape(len(x), self.groups, -1))
        V[start:n] = (x @ w["v"]).reshape(len(x), self.groups, -1)
        k, v = (np.repeat(cache[:n], self.heads // self.groups, axis=1) for cache in (K, V))
        scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) / self.depth**0.5
        scores = np.where(np.arange(n) <= np.arange(start, n)[:, None], scores, -np.inf)
        return (softmax(scores) @ v.transpose(1, 0, 2)).transpose(1, 0, 2).reshape(len(x), -1) @ w["o"]

    def __call__(self, tokens):
        """The scores of the next token."""

        def norm(x):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

        x = self.table[tokens]
        for i, w in enumerate(self.blocks):
            x = x + self.attend(norm(x), w, self.K[i], self.V[i])
            gate = norm(x) @ w["gate"]
            x = x + (gate / (1 + np.exp(-gate)) * (norm(x) @ w["up"])) @ w["down"]
        self.n += len(tokens)
        return norm(x[-1]) @ self.head


def generated(step, count):
    tokens = [int(step(np.arange(5)).argmax())]
    while len(tokens) < count:
        tokens.append(int(step(np.array(tokens[-1:])).argmax()))
    return tokens


def timed(function, *args):
    start = perf_counter()
    return function(*args), perf_counter() - start


def batches_of_texts(size):
    tokens_of, rng = pretrained()[1], np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, rng.integers(3, 120))) for _ in range(200)]
    rows, batches = list(map(tokens_of, texts)), []
    for group in (rows[i : i + size] for i in range(0, len(rows), size)):
        ids = np.array([row + [0] * (max(map(len, group)) - len(row)) for row in group], np.int64)
        batches.append((ids, (ids > 0).astype(np.int64)))
    return batches


def embed(backend):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    model, peer = (
        pretrained()[0],
        onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
    )

    def theirs(ids, mask):
        (states,) = peer.run(None, dict(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids)))
        return pooled(states, mask.astype(np.float32))

    def one_pass(function, batches):
        return np.concatenate([function(*batch) for batch in batches])

    for size in (1, 16):
        batches, ours = batches_of_texts(size), tensorfuse.jit(model, backend=backend)
        (found, first), (expected, _) = (timed(one_pass, side, batches) for side in (ours, theirs))
        second, peers = np.min([[timed(one_pass, side, batches)[1] for side in (ours, theirs)] for _ in range(3)], 0)
        print(
            f"200 texts in batches of {size}: {ours.traces} traces, first pass {first:.2f} s, second {second:.2f} s; "
            f"onnxruntime {peers:.2f} s; largest difference {abs(found - expected).max():.1e}"
        )
    axes = dict.fromkeys(("ids", "mask"), {0: "batch", 1: "length"})
    export = onnxruntime.InferenceSession(ours.export("onnx", *batches[0], dynamic_axes=axes).SerializeToString())
    others = [*batches_of_texts(1)[:3], *batches_of_texts(3)[:3]]
    errors = [abs(export.run(None, dict(ids=ids, mask=mask))[0] - theirs(ids, mask)).max() for ids, mask in others]
    print(f"the ONNX export at {[ids.shape for ids, _ in others]}: largest difference {max(errors):.1e}")


def generate(backend):
    for capacity in (256, 65536):
        model = Llama(capacity)
        step = tensorfuse.jit(model, backend=backend)
        _, first = timed(generated, step, 200)
        model.n = 0
        tokens, second = timed(generated, step, 200)
        expected, numpys = timed(generated, Llama(capacity), 200)
        print(
            f"200 tokens with a cache of {capacity}: {step.traces} traces, first pass {first:.2f} s, second "
            f"{second:.2f} s; NumPy {numpys:.2f} s; the same tokens: {tokens == expected}"
        )


def first_result(backend):
    ids = np.arange(1000, 1032)[None]
    print(timed(tensorfuse.jit(pretrained()[0], backend=backend), ids, np.ones_like(ids))[1])


def start(backend):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "first_result", "--backend", backend]
        settings = os.environ | {"TENSORFUSE_CACHE_DIR": folder}
        first, second = (float(subprocess.check_output(command, env=settings)) for _ in range(2))
    print(f"MiniLM's first result: {first:.2f} s with an empty cache, {second:.2f} s in a second process")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (embed, generate, start, first_result)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", default=["embed", "generate", "start"])
    parser.add_argument("--backend", default="llvm")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.backend)
