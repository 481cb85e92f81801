"""Record Theano 1.0.5's answers to the table. From the repository's root, in an environment with the real Theano:

    THEANO_FLAGS=cxx=,blas.ldflags= python -m tests.table.record

Answers that are already on file are kept, unless ``--all`` is given.
"""

import json
import lzma
import sys
import warnings

import numpy as np
import theano
import theano.tensor as T

from tests.table.cases import GROUPS
from tests.table.groups import ANSWERS, build, used
from tests.table.inputs import VALUES, symbols


def answer(group, case, variables):
    theano.config.floatX = group.floatX
    outputs, names = build(case, T, variables), used([case])
    mode = theano.Mode("py", "fast_run" if group.optimised else None)
    function = theano.function([variables[name] for name in names], outputs, mode, on_unused_input="ignore")
    values = function(*(VALUES[name] for name in names))
    return [
        [y.dtype, y.broadcastable, np.shape(value), np.asarray(value, y.dtype).tobytes().hex()]
        for y, value in zip(outputs, values, strict=True)
    ]


def main():
    assert theano.__version__.startswith("1.0.5") and "tensorfuse" not in sys.modules, "This needs the real Theano."
    warnings.simplefilter("ignore")
    known = json.loads(lzma.decompress(ANSWERS.read_bytes())) if ANSWERS.exists() and "--all" not in sys.argv else {}
    answers, variables = {}, symbols(T)
    for group in GROUPS:
        for case in group.recorded:
            try:
                answers[group.key(case)] = known.get(group.key(case)) or answer(group, case, variables)
            except Exception as error:
                print(f"{group.name}: Theano fails on {case}: {error!r:.150}")
    ANSWERS.write_bytes(lzma.compress(json.dumps(answers, sort_keys=True).encode()))
    print(f"{len(answers)} answers")


if __name__ == "__main__":
    main()
