"""Train an LSTM to predict the next character of a text, then let it write. TENSORFUSE_MODE chooses the engine."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

import tensorfuse
import tensorfuse.tensor as T

EMBEDDING = 32
TEST_BATCHES = 20


class LSTM:
    def __init__(self, symbols: int, units: int, dtype: str, rng: np.random.Generator) -> None:
        def normal(rows: int, columns: int, scale: float) -> Any:
            return tensorfuse.shared(rng.normal(0, scale, (rows, columns)).astype(dtype))

        self.units, self.dtype = units, dtype
        self.embedding = normal(symbols, EMBEDDING, 1)
        self.w_in, self.w_state = normal(EMBEDDING, 4 * units, EMBEDDING**-0.5), normal(units, 4 * units, units**-0.5)
        self.bias = tensorfuse.shared(np.repeat([0, 1, 0, 0], units).astype(dtype))  # the forget gates start open
        self.w_out, self.bias_out = normal(units, symbols, units**-0.5), tensorfuse.shared(np.zeros(symbols, dtype))
        self.parameters = [self.embedding, self.w_in, self.w_state, self.bias, self.w_out, self.bias_out]

    def read(self, symbols: Any) -> Any:
        return T.dot(self.embedding[symbols], self.w_in) + self.bias

    def step(self, drive: Any, state: Any, cell: Any) -> tuple[Any, Any]:
        z, n = drive + T.dot(state, self.w_state), self.units
        write, forget, show = (T.nnet.sigmoid(z[:, i * n : (i + 1) * n]) for i in range(3))
        cell = forget * cell + write * T.tanh(z[:, 3 * n :])
        return show * T.tanh(cell), cell

    def predict(self, state: Any) -> Any:
        return T.nnet.softmax(T.dot(state, self.w_out) + self.bias_out)

    def run(self, symbols: Any) -> Any:
        """For symbols of shape (time, batch), the probabilities of each next one."""
        blank = T.zeros((symbols.shape[1], self.units), self.dtype)
        (states, _), _ = tensorfuse.scan(self.step, sequences=self.read(symbols), outputs_info=[blank, blank])
        return self.predict(states)

    def write(self, symbol: int, length: int, rng: np.random.Generator, temperature: float = 0.7) -> list[int]:
        state, cell = (tensorfuse.shared(np.zeros((1, self.units), self.dtype)) for _ in range(2))
        last = T.ivector("last")
        new_state, new_cell = self.step(self.read(last), state, cell)
        advance = tensorfuse.function([last], self.predict(new_state)[0], updates={state: new_state, cell: new_cell})
        written = [symbol]
        for _ in range(length):
            weights = advance(written[-1:]).astype("float64") ** (1 / temperature)
            written.append(int(rng.choice(len(weights), p=weights / weights.sum())))
        return written[1:]


def rmsprop(loss: Any, parameters: list[Any], rate: Any) -> list[tuple[Any, Any]]:
    decay, tiny = (T.constant(value, dtype=loss.dtype) for value in (0.95, 1e-6))
    updates = []
    for p, g in zip(parameters, T.grad(loss, parameters), strict=True):
        square = tensorfuse.shared(np.zeros_like(p.get_value()))
        new_square = decay * square + (1 - decay) * T.sqr(g)
        updates += [(square, new_square), (p, p - rate * g / (T.sqrt(new_square) + tiny))]
    return updates


def read_text(path: Path | None, least: int) -> str:
    if path is None:
        from pydoc_data.topics import topics

        text = "\n".join(topics.values())
    else:
        try:
            text = path.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise SystemExit(f"Cannot read the text: {error}") from None
    if len(text) < least:
        raise SystemExit(f"The text has {len(text)} characters and needs {least}. Give more, or a smaller --length.")
    return text


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", help="a UTF-8 file; by default, Python's built-in help topics")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--length", type=int, default=50, help="characters in each training sequence")
    parser.add_argument("--units", type=int, default=128)
    parser.add_argument("--rate", type=float, default=1e-2, help="the highest learning rate")
    parser.add_argument("--sample", type=int, default=400, help="characters to write at the end")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> list[float]:
    """Returns the loss of each training step."""
    options = parse(argv)
    rng = np.random.default_rng(options.seed)
    text = read_text(options.text, 10 * (options.length + 2))
    alphabet, codes = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    training, held_out = np.split(codes.astype("int32"), [len(codes) * 9 // 10])

    def draw(part: np.ndarray) -> np.ndarray:
        return part[np.arange(options.length + 1)[:, None] + rng.integers(0, len(part) - options.length, options.batch)]

    model = LSTM(len(alphabet), options.units, options.dtype, rng)
    symbols, rate = T.imatrix("symbols"), T.scalar("rate", options.dtype)
    probabilities = model.run(symbols[:-1])
    loss = T.nnet.categorical_crossentropy(probabilities, symbols[1:]).mean()
    train = tensorfuse.function([symbols, rate], loss, updates=rmsprop(loss, model.parameters, rate))
    test = tensorfuse.function([symbols], [loss, T.eq(probabilities.argmax(axis=2), symbols[1:]).mean()])

    start, losses = time.perf_counter(), []
    # The rate rises over the first twentieth of the steps, then falls to zero.
    rates = np.interp((np.arange(options.steps) + 0.5) / options.steps, [0, 0.05, 1], [0, options.rate, 0])
    with Progress() as progress:
        task = progress.add_task("training", total=options.steps)
        for size in rates.astype(options.dtype):
            losses.append(float(train(draw(training), size)))
            progress.update(task, advance=1, description=f"loss {np.mean(losses[-50:]):.4f}")
    test_loss, accuracy = np.mean([test(draw(held_out)) for _ in range(TEST_BATCHES)], axis=0)
    print(
        f"held-out loss {test_loss:.3f} ({test_loss / np.log(2):.2f} bits a character), accuracy {accuracy:.1%} "
        f"after {time.perf_counter() - start:.0f} s on {tensorfuse.config.backend}\n"
    )
    print("".join(chr(alphabet[symbol]) for symbol in model.write(int(codes[0]), options.sample, rng)))
    return losses


if __name__ == "__main__":
    main()
