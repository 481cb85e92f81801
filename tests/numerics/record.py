"""Record Theano 1.0.5's answers to ``programs`` in theano.json. Run it with a Python that has Theano and g++.

The generator runs as C, as it does for Theano's users: its Python form rounds float32 draws differently.
"""

import json
from pathlib import Path

import theano
import theano.tensor
from programs import PROGRAMS
from theano.sandbox.multinomial import MultinomialFromUniform
from theano.sandbox.rng_mrg import mrg_uniform


def in_python(op, node, storage_map, compute_map, no_recycling, impl=None):
    compiled = isinstance(op, (mrg_uniform, MultinomialFromUniform))
    return make_thunk(op, node, storage_map, compute_map, no_recycling, None if compiled else "py")


make_thunk, theano.Op.make_thunk = theano.Op.make_thunk, in_python
theano.config.mode = theano.Mode("vm", "fast_compile")
lines = []
for program, theano.config.floatX in PROGRAMS:
    answers = {name: [value.dtype.name, value.tolist()] for name, value in program(theano).items()}
    lines.append(f'"{program.__name__}-{theano.config.floatX}": {json.dumps(answers, separators=(",", ":"))}')
Path(__file__).with_name("theano.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
