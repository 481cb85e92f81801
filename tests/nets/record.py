"""Store what Theano 1.0.5 gives for ``cases.py``. Run it with a Python that has Theano and a C++ compiler."""

import json
from pathlib import Path

import cases
import numpy as np
import scipy.signal
import theano
from theano.tensor.nnet import abstract_conv

# Theano's Python code for convolution looks for these where SciPy no longer has them.
vars(abstract_conv).update(
    _valfrommode=scipy.signal._signaltools._valfrommode,
    _bvalfromboundary=scipy.signal._signaltools._bvalfromboundary,
    _convolve2d=scipy.signal._sigtools._convolve2d,
    convolve=scipy.signal.convolve,
    imported_scipy_signal=True,
)

m = cases.namespace("theano")
answers = {}
for key, (shapes, _) in cases.CASES.items():
    # Theano's Python code for pooling pads a maximum with zeros, unlike the C code that it normally runs.
    mode = theano.Mode("vm" if key[0].startswith(("pool", "older")) else "py", None)
    inputs, results = cases.build(m, key)
    found = theano.function(inputs, results, mode=mode)(*cases.values(key, shapes))
    answers[": ".join(key)] = [
        [x.dtype, x.broadcastable, np.shape(value), [float(f"{v:.12g}") for v in np.ravel(value)]]
        for x, value in zip(results, found, strict=True)
    ]
lines = (f"{json.dumps(name)}:{json.dumps(answer, separators=(',', ':'))}" for name, answer in answers.items())
Path(__file__).with_name("theano.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
