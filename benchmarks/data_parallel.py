"""The overhead of a DataParallel step on the mlp workload, on a local Ray. From the root of the checkout to measure:

python -m tests.model.local_ray PATH/TO/benchmarks/data_parallel.py
"""

import inspect
import statistics
import timeit

import numpy as np

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.bench import workloads

VALUES, (BATCH,) = workloads.data("mlp")
RATE = np.float32(workloads.RATE)


def build():
    parameters = [tensorfuse.shared(value) for value in workloads.data("mlp")[0]]
    x, y = T.fmatrix("x"), T.lvector("y")
    return [x, y], workloads._cross_entropy(T, workloads._network(T, x, parameters), y), parameters


def loss(params, x, y):
    for w, b in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = np.tanh(x @ w + b)
    return tensorfuse.nn.cross_entropy(x @ params[-2] + params[-1], y).mean()


def milliseconds(step):
    """The median, and the mean, which also counts work that is done only now and then."""
    times = timeit.repeat(lambda: step(*BATCH), number=1, repeat=320)[20:]
    return 1e3 * statistics.median(times), 1e3 * statistics.mean(times)


alone, _ = milliseconds(workloads.build("mlp", tensorfuse, VALUES, [BATCH]).function)
print(f"{tensorfuse.__path__[0]}, on {tensorfuse.config.backend}")
print(f"parameters: {sum(value.nbytes for value in VALUES) / 1e6:.1f} MB; one process: {alone:.1f} ms a step")
cases = [("symbolic", build, 1, {}), ("symbolic", build, 2, {})]
if "params" in inspect.signature(tensorfuse.DataParallel).parameters:
    cases.append(("jitted", tensorfuse.jit(loss), 2, {"params": list(VALUES)}))
for name, model, workers, options in cases:
    with tensorfuse.DataParallel(model, workers, learning_rate=RATE, **options) as trainer:
        took, mean = milliseconds(trainer.step)
    print(f"{name}, {workers} workers: {took:.1f} ms a step (mean {mean:.1f}), {took - alone:.1f} ms more")
