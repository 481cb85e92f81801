"""Fit, evaluate and predict with three Keras 2.2.4 models, and compare the numbers with the real Theano's.

    KERAS_BACKEND=theano tensorfuse run keras_models.py

To record keras_models.json, run it with the real Theano 1.0.5 (Python 3.10, NumPy 1.23):

    KERAS_BACKEND=theano python keras_models.py --record
"""

import collections.abc
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

RECORD = "--record" in sys.argv
if RECORD:
    collections.Iterable = collections.abc.Iterable

import keras  # noqa: E402
from keras import layers  # noqa: E402


def mlp(rng):
    stack = [layers.Dense(16, activation="relu", input_shape=(10,)), layers.Dense(3, activation="softmax")]
    return stack, "adam", rng.randn(48, 10)


def cnn(rng):
    stack = [
        layers.Conv2D(4, 3, padding="same", input_shape=(8, 8, 2), use_bias=False),
        layers.BatchNormalization(),
        layers.Activation("relu"),
        layers.MaxPooling2D(),
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(3, activation="softmax"),
    ]
    return stack, keras.optimizers.SGD(0.05, momentum=0.9), rng.randn(48, 8, 8, 2)


def lstm(rng):
    words = rng.randint(1, 20, (48, 7)) * (np.arange(7) < rng.randint(2, 8, (48, 1)))
    # The default, orthogonal, start comes from NumPy's SVD, whose signs differ between builds of LAPACK.
    recurrent = layers.LSTM(6, recurrent_initializer="glorot_uniform")
    stack = [layers.Embedding(20, 5, mask_zero=True), recurrent, layers.Dense(3, activation="softmax")]
    return stack, keras.optimizers.RMSprop(0.02), words


def results(build):
    np.random.seed(1)
    rng = np.random.RandomState(2)
    stack, optimizer, x = build(rng)
    y = keras.utils.to_categorical(rng.randint(3, size=len(x)), 3)
    model = keras.Sequential(stack)
    model.compile(optimizer, "categorical_crossentropy", metrics=["accuracy"])
    losses = model.fit(x, y, batch_size=16, epochs=3, verbose=0).history["loss"]
    if not RECORD:
        with tempfile.TemporaryDirectory() as folder:
            model.save_weights(f"{folder}/weights.h5")
            model.set_weights([0 * weight for weight in model.get_weights()])
            model.load_weights(f"{folder}/weights.h5")
            model.save(f"{folder}/model.h5")
            model = keras.models.load_model(f"{folder}/model.h5")
    found = {"fit": losses, "evaluate": model.evaluate(x, y, 16, verbose=0), "predict": model.predict(x[:2])}
    return {step: np.asarray(values, float).tolist() for step, values in found.items()}


assert keras.__version__ == "2.2.4" and keras.backend.backend() == "theano"
recorded = Path(__file__).with_suffix(".json")
if RECORD:
    recorded.write_text(json.dumps({build.__name__: results(build) for build in (mlp, cnn, lstm)}, indent=1) + "\n")
else:
    expected = json.loads(recorded.read_text())
    for build in (mlp, cnn, lstm):
        for step, values in results(build).items():
            np.testing.assert_allclose(values, expected[build.__name__][step], 1e-4, err_msg=f"{build.__name__} {step}")
    print("3 Keras models give the real Theano's numbers")
