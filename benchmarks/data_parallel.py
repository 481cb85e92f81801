"""The overhead of a DataParallel step on the mlp workload, on a local Ray:

python -m tests.model.local_ray benchmarks/data_parallel.py
"""

import statistics
import timeit

import numpy as np

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.bench import workloads

VALUES, (BATCH,) = workloads.data("mlp")


def build():
    parameters = [tensorfuse.shared(value) for value in workloads.data("mlp")[0]]
    x, y = T.fmatrix("x"), T.lvector("y")
    return [x, y], workloads._cross_entropy(T, workloads._network(T, x, parameters), y), parameters


def milliseconds(step):
    return 1e3 * statistics.median(timeit.repeat(lambda: step(*BATCH), number=1, repeat=120)[20:])


alone = milliseconds(workloads.build("mlp", tensorfuse, VALUES, [BATCH]).function)
print(f"parameters: {sum(value.nbytes for value in VALUES) / 1e6:.1f} MB; one process: {alone:.1f} ms a step")
for workers in (1, 2):
    with tensorfuse.DataParallel(build, workers, learning_rate=np.float32(workloads.RATE)) as trainer:
        took = milliseconds(trainer.step)
    print(f"{workers} workers: {took:.1f} ms a step, {took - alone:.1f} ms more")
