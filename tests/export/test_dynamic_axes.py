"""An export with dynamic axes is right at every length that it accepts, and refuses the others."""

import math

import numpy as np
import pytest

import tensorfuse
from tensorfuse import nn

ENGINES = [pytest.param("onnx", marks=pytest.mark.extras)]
ENGINES += [pytest.param(name, marks=pytest.mark.engine(name)) for name in ("jax", "torch", "tensorflow")]
TABLE = np.arange(12, dtype="float32").reshape(6, 2)


def runner(engine, function, *examples, **options):
    export = tensorfuse.jit(function).export(engine, *examples, **options)
    if engine == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(export.SerializeToString())
        return lambda *args: session.run(None, {x.name: y for x, y in zip(session.get_inputs(), args, strict=True)})[0]
    if engine == "jax":
        return lambda *args: np.asarray(export[0](export[1], *args))
    # On TensorFlow, the function as a SavedModel has it: with no check in Python.
    return lambda *args: np.asarray((vars(export)["__call__"] if engine == "tensorflow" else export)(*args))


def rows(n):
    return np.random.default_rng(n).normal(size=(n, 2)).astype("float32")


def running_total(x):
    total = np.zeros(2, "float32")
    for i in range(len(x)):
        total = total / 2 + x[i]
    return total


def written_through_a_copy(x):
    y = x * 2
    y.T.reshape(-1)[0] = 7  # with one row, a view
    return y


#: Each with the lengths up to 8 that an export from 4 rows accepts.
CASES = {
    "mean": (lambda x: x.mean(0) + x.var(0), range(1, 9)),
    "differences": (lambda x: x[1:] - x[:-1], range(2, 9)),
    "numbers": (lambda x: x / math.sqrt(len(x)) + x.size**-0.5 * max(len(x), 3) + len(x) // 3, range(1, 9)),
    "attention": (lambda x: nn.softmax(x @ x.T + np.triu(np.full((len(x),) * 2, -9, "f"), 1)) @ x, range(1, 9)),
    "flat": (lambda x: np.concatenate([x.T.reshape(-1), np.arange(len(x), dtype="f")])[::-2], range(1, 9)),
    "slice of a table": (lambda x: x + TABLE[: len(x)], range(1, 7)),
    "rows of a table": (lambda x: x + TABLE[np.arange(len(x)) + 1], range(1, 6)),
    "branch": (lambda x: x * 2 if len(x) > 2 else -x, range(3, 9)),
    "pairs": (lambda x: x.reshape(-1, 4), range(2, 9, 2)),
    "squeeze": (lambda x: np.squeeze(x), range(2, 9)),
    "loop": (running_total, range(1, 9)),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES)
def test_right_or_refused(engine, case):
    function, accepted = CASES[case]
    run = runner(engine, function, rows(4), dynamic_axes={"x": [0]})
    for n in range(9) if engine != "jax" else (0, 1, 7):
        if n in accepted:
            np.testing.assert_allclose(run(rows(n)), function(rows(n)), rtol=1e-5, atol=1e-5)
        else:
            with pytest.raises(Exception, match=None if engine == "onnx" else "something else at these lengths"):
                run(rows(n))


@pytest.mark.parametrize("engine", ENGINES)
def test_axes_of_one_name_are_equal_and_an_example_may_have_length_one(engine):
    run = runner(engine, lambda x, y: x.mean(0) + y[-1], rows(1), rows(1), dynamic_axes={"x": {0: "n"}, 1: {-2: "n"}})
    for n in (1, 3):
        np.testing.assert_allclose(run(rows(n), rows(n)), rows(n).mean(0) + rows(n)[-1], rtol=1e-5)
    with pytest.raises(Exception, match="something else at these lengths"):
        run(rows(2), rows(3))


@pytest.mark.extras
def test_onnx_declares_the_names():
    model = tensorfuse.jit(lambda x: x + 1).export("onnx", rows(3), dynamic_axes={"x": {0: "batch"}})
    assert [n.dim_param or n.dim_value for n in model.graph.input[0].type.tensor_type.shape.dim] == ["batch", 2]


@pytest.mark.parametrize(
    ("function", "axes", "words"),
    [
        (
            lambda x: x * [1.0, 2, 3, 4, 5][len(x)],
            {"x": 0},
            r"length of axis 0 of x as a constant at .*dynamic_axes.py",
        ),
        (lambda x: np.fft.fft(x).real, {"x": {0: "n"}}, "length of the axis 'n'"),
        (written_through_a_copy, {"x": 0}, "as a constant"),
        (lambda x: x @ x, {"x": 0}, "not aligned"),
        (lambda x: x, {"y": 0}, "names 'y', and the arguments are x"),
        (lambda x: x, {"x": 2}, r"axis 2 of x, whose shape is \(4, 2\)"),
        (lambda x: x, {"x": {0: "n", 1: "n"}}, "equally long; got 4, and 2"),
        (lambda x: x, {"x": ["n"]}, "must be as"),
        (lambda x: x, [0], "must be a dict"),
    ],
)
def test_what_cannot_be_dynamic(function, axes, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tensorfuse.jit(function).export("onnx", rows(4), dynamic_axes=axes)
