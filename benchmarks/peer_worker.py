"""The process in which compare.py measures one peer: ``peer_worker.py NAME``."""

import importlib
import sys
from functools import partial

import numpy as np
from peers import measure, workloads


def builder(peer):
    """Import the engine, and return a function that makes a ``Case``, or None where the peer has no such workload."""
    if peer in ("theano", "pytensor"):
        lib = importlib.import_module(peer)
        importlib.import_module(f"{peer}.tensor")
        if peer == "theano" and not (lib.config.cxx and lib.config.blas.ldflags):
            raise ImportError("Theano has no C++ compiler or no BLAS here, so it would not be a fair peer.")
        if peer == "theano":  # this raises if the loop's C extension cannot be built
            importlib.import_module("theano.scan_module.scan_perform_ext")
        lacking = ("convnet", "batchnorm", "adam") if peer == "pytensor" else ()  # it has no conv2d and no MRG
        return lambda name: None if name in lacking else partial(workloads.build, name, lib)
    module = importlib.import_module(f"peers.with_{peer.partition('-')[0]}")
    module.XLA, module.COMPILE = peer.endswith("-xla"), peer.endswith("-compile")

    def by_hand(program, values, calls):
        made = program(*values)
        function, state = made if isinstance(made, tuple) else (made, list)
        return workloads.Case(function, calls, lambda: [np.asarray(x) for x in state()])

    def find(name):
        program = getattr(module, name.rstrip("0123456789"), None)
        if module.COMPILE and name.rstrip("0123456789") in module.NOT_COMPILED:
            return None
        return program and partial(by_hand, program)

    return find


def start():
    find = builder(sys.argv[1])

    def handle(request):
        build = find(request["workload"])
        if build is None:
            return {"status": "unsupported", "detail": "this peer has no such workload"}
        values, calls = workloads.data(request["workload"], request["small"])
        return measure.measure(lambda: build(values, calls), lambda: values, request)

    return handle


if __name__ == "__main__":
    measure.serve(start)
