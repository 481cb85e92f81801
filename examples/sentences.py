"""Compare sentences with sentence-transformers/all-MiniLM-L6-v2, written in NumPy. Two traces serve every length.

$ pip install ".[plot]" huggingface_hub "tokenizers>=1" && python examples/sentences.py --plot similar.png
"""

import argparse

import numpy as np
from scipy.special import erf

import tensorfuse

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat sleeps.",
    "A kitten is taking a nap on the sofa.",
    "Interest rates rose again this month.",
    "The central bank has made it dearer to borrow money.",
    "Bake the bread for forty minutes.",
    "Leave the loaf in the oven until its crust is dark and it sounds hollow.",
]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


class Encoder:
    """BERT with mean pooling. ``weights`` has the names of the published checkpoint."""

    def __init__(self, weights, layers, heads):
        self.weights, self.layers, self.heads = weights, layers, heads

    def dense(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def norm(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * self.weights[f"{name}.LayerNorm.weight"] + self.weights[f"{name}.LayerNorm.bias"]

    def attend(self, x, mask, name):
        batch, length, width = x.shape
        q, k, v = (
            self.dense(x, f"{name}.self.{part}").reshape(batch, length, self.heads, -1).transpose(0, 2, 1, 3)
            for part in ("query", "key", "value")
        )
        scores = q @ k.transpose(0, 1, 3, 2) / (width // self.heads) ** 0.5 + (mask[:, None, None, :] - 1) * 1e9
        mixed = (softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(batch, length, width)
        return self.norm(x + self.dense(mixed, f"{name}.output.dense"), f"{name}.output")

    def __call__(self, ids, mask):
        w, mask = self.weights, mask.astype(np.float32)
        x = w["embeddings.word_embeddings.weight"][ids] + w["embeddings.token_type_embeddings.weight"][0]
        x = self.norm(x + w["embeddings.position_embeddings.weight"][np.arange(ids.shape[1])], "embeddings")
        for i in range(self.layers):
            x = self.attend(x, mask, f"encoder.layer.{i}.attention")
            h = self.dense(x, f"encoder.layer.{i}.intermediate.dense")
            h = 0.5 * h * (1 + erf(h / 2**0.5))
            x = self.norm(x + self.dense(h, f"encoder.layer.{i}.output.dense"), f"encoder.layer.{i}.output")
        return pooled(x, mask)


def pooled(states, mask):
    mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    return mean / np.linalg.norm(mean, axis=-1, keepdims=True)


def pretrained():
    """The model, and a function from a text to its tokens."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json")).compile()
    model = Encoder(load_file(hf_hub_download(NAME, "model.safetensors")), 6, 12)
    return model, lambda text: [token for token in tokenizer.encode(text).ids if token]


def plot(path, sentences, similarity):
    from matplotlib.figure import Figure

    axes, numbers = Figure((8, 2.6), layout="constrained").subplots(), range(len(sentences))
    axes.figure.colorbar(axes.imshow(similarity, "Blues", vmin=0), label="cosine")
    axes.set_yticks(numbers, [f"{text}  {k + 1}" for k, text in enumerate(sentences)], fontsize=9)
    axes.set_xticks(numbers, [k + 1 for k in numbers])
    axes.figure.savefig(path, bbox_inches="tight")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--plot", metavar="PATH")
    options = parser.parse_args(argv)
    model, tokens_of = pretrained()
    embed = tensorfuse.jit(model)
    rows = [np.array([tokens_of(text)]) for text in options.sentences]
    vectors = np.concatenate([embed(ids, np.ones_like(ids)) for ids in rows])
    similarity = vectors @ vectors.T
    print(f"{similarity.round(2)}\nLengths {[ids.size for ids in rows]} took {embed.traces} traces.")
    if options.plot:
        plot(options.plot, options.sentences, similarity)
    return similarity, embed.traces


if __name__ == "__main__":
    main()
