"""GPT-2 in NumPy's spelling, on its real weights: check the logits, generate text, and fine-tune.

    $ pip install . huggingface_hub "tokenizers>=1"
    $ python examples/gpt2.py "The meaning of life is" --steps 5

``--model`` is a name on Hugging Face, or a folder with config.json, model.safetensors and tokenizer.json.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from safetensors.numpy import load_file

import tensorfuse
import tensorfuse.numpy as np
from tensorfuse import nn, optim

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
LESSON = "Tensorfuse runs one tensor program on any engine, and gives the same numbers on each of them."


def load(model):
    """The parameters, the number of heads and the tokenizer."""
    from tokenizers import Tokenizer

    folder = Path(model)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"{folder} lacks {', '.join(missing)}. Give a GPT-2 model's folder, or its name on Hugging Face.")
    config = json.loads((folder / FILES[0]).read_bytes())
    stored = {key.removeprefix("transformer."): x for key, x in load_file(folder / FILES[1]).items()}

    def pair(name):
        return stored[f"{name}.weight"], stored[f"{name}.bias"]

    parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
    blocks = [{part: pair(f"h.{i}.{part}") for part in parts} for i in range(config["n_layer"])]
    params = {"words": stored["wte.weight"], "places": stored["wpe.weight"], "blocks": blocks, "ln_f": pair("ln_f")}
    return params, config["n_head"], Tokenizer.from_file(str(folder / FILES[2])).compile()


def dense(x, weight, bias):
    return x @ weight + bias


def forward(params, heads, tokens, start=0, cache=None):
    """Logits for tokens from position ``start`` on. Their keys and values are written into the cache, if any."""
    places = start + np.arange(len(tokens))
    x = params["words"][tokens] + params["places"][places]
    for i, block in enumerate(params["blocks"]):
        mixed = dense(nn.layer_norm(x, *block["ln_1"]), *block["attn.c_attn"])
        query, key, value = mixed.reshape(len(tokens), 3, heads, -1).transpose(1, 2, 0, 3)
        if cache is not None:
            keys, values = cache[i]
            keys[:, places], values[:, places] = key, value
            key, value = keys, values
        seen = nn.attention(query, key, value, np.arange(key.shape[1]) <= places[:, None])
        x = x + dense(seen.swapaxes(0, 1).reshape(x.shape), *block["attn.c_proj"])
        hidden = nn.gelu(dense(nn.layer_norm(x, *block["ln_2"]), *block["mlp.c_fc"]), approximate=True)
        x = x + dense(hidden, *block["mlp.c_proj"])
    return nn.layer_norm(x, *params["ln_f"]) @ params["words"].T


def plain_forward(params, heads, tokens):
    """The same with nothing of ours: outside ``jit``, ``np`` is NumPy."""

    def norm(x, scale, bias):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias

    def attend(query, key, value):
        scores = np.where(np.tri(len(query), dtype=bool), query @ key.T / query.shape[1] ** 0.5, -np.inf)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True) @ value

    x = params["words"][tokens] + params["places"][: len(tokens)]
    for block in params["blocks"]:
        columns = np.hsplit(dense(norm(x, *block["ln_1"]), *block["attn.c_attn"]), 3 * heads)
        x = x + dense(np.hstack([attend(*columns[k::heads]) for k in range(heads)]), *block["attn.c_proj"])
        h = dense(norm(x, *block["ln_2"]), *block["mlp.c_fc"])
        x = x + dense(h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))), *block["mlp.c_proj"])
    return norm(x, *params["ln_f"]) @ params["words"].T


def generate(params, heads, prompt, count):
    """The likeliest token each time. The cache has one size and the position is an argument, so one trace serves."""

    @tensorfuse.jit
    def step(params, token, place, cache):
        return forward(params, heads, token, place, cache)[0].argmax()

    tokens, length = list(prompt), len(prompt) + count
    shape = (heads, length, params["words"].shape[1] // heads)
    cache = [(np.zeros(shape, "float32"), np.zeros(shape, "float32")) for _ in params["blocks"]]
    for place in range(length - 1):
        following = step(params, np.array([tokens[place]]), place, cache)
        if place + 1 == len(tokens):
            tokens.append(int(following))
    return tokens, step.traces


def fine_tune(params, heads, tokens, steps, rate):
    optimizer = optim.AdamW(rate)

    @tensorfuse.jit(native_outputs=True)  # the parameters stay on the engine from step to step
    def step(params, state, tokens):
        loss, grads = tensorfuse.value_and_grad(
            lambda params: nn.cross_entropy(forward(params, heads, tokens[:-1]), tokens[1:]).mean()
        )(params)
        return loss, *optimizer.step(params, optim.clip_by_global_norm(grads, 1.0), state)

    state, losses = optimizer.init(params), []
    for i in range(steps):
        began = time.perf_counter()
        loss, params, state = step(params, state, tokens)
        losses.append(float(loss))
        print(f"step {i + 1}: loss {losses[-1]:.3f} in {time.perf_counter() - began:.2f} s")
    return params, losses


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--steps", type=int, default=0, help="of fine-tuning")
    parser.add_argument("--text", default=LESSON, help="to fine-tune on")
    parser.add_argument("--rate", type=float, default=1e-4)
    args = parser.parse_args(argv)

    params, heads, tokenizer = load(args.model)
    prompt, lesson = (np.array(tokenizer.encode(text).ids, "int64") for text in (args.prompt, args.text))
    most = len(params["places"])
    if not 0 < len(prompt) <= most - args.tokens or not 1 < len(lesson) <= most:
        sys.exit(f"The model takes 1 to {most} tokens. Change the prompt, --tokens or --text.")

    logits = tensorfuse.jit(forward, static_argnames="heads")(params, heads, prompt)
    error = abs(logits - plain_forward(params, heads, prompt)).max() / abs(logits).max()
    print(f"The logits differ from plain NumPy's by {error:.1e} of the largest.")
    began = time.perf_counter()
    tokens, traces = generate(params, heads, prompt, args.tokens)
    print(f"{tokenizer.decode(tokens)!r} in {time.perf_counter() - began:.1f} s, with {traces} trace")
    params, losses = fine_tune(params, heads, lesson, args.steps, args.rate) if args.steps else (params, [])
    return error, tokens, traces, losses


if __name__ == "__main__":
    main()
