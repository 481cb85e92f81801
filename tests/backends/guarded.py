"""Guard zones round every buffer of the llvm backend. ``python -m tests.backends.guarded llvm COUNT SEED`` fuzzes so.

The zones are all ones: a write there is seen at once, and a read gives a NaN or a wild index.
"""

import numpy as np

from tensorfuse.backend.llvm import engine, layout, machine, updates
from tensorfuse.backend.llvm.ir import SIZES

ZONE = 256


def places(table):
    """A place of its own for each temporary, with a zone after it."""
    top, offsets = layout._aligned(8 * (machine.RESERVED + len(table.slots))), {}
    for buffer in (buffer for buffer in table.slots if buffer.is_temporary):
        offsets[buffer], top = top, top + layout._aligned(buffer.size * SIZES[buffer.dtype] + ZONE)
    return offsets, top


def caller(plan, arenas):
    table = plan._table

    def call(*inputs):
        shapes = [((plan.arena_bytes,), "uint8"), *((x.shape, x.dtype) for x in inputs), *plan.shapes]
        blocks = [np.full(int(np.prod(s)) * np.dtype(d).itemsize + 2 * ZONE, 255, "uint8") for s, d in shapes]
        arrays = [block[ZONE:-ZONE].view(d).reshape(s) for block, (s, d) in zip(blocks, shapes, strict=True)]
        for copy, x in zip(arrays[1:], inputs, strict=False):
            copy[...] = x
        everything = (plan.words, machine.pool, *arrays)
        status = machine.runner()(everything)
        if not status and plan.last_words is not None:
            machine.runner()((plan.last_words, *everything[1:]))
        zones = [zone for block in blocks for zone in (block[:ZONE], block[-ZONE:])]
        zones += [arrays[0][at + b.size * SIZES[b.dtype] :][:ZONE] for b, at in table.offsets.items()]
        if not all((zone == 255).all() for zone in zones):
            raise SystemExit("A kernel wrote outside its buffer.")  # which nothing takes for the call's own error
        return [engine._unusual(status, everything)[2 + position] for position in plan.results]

    return call


if __name__ == "__main__":
    from tests.fuzz.__main__ import main

    engine._caller, layout._Table._places = caller, places
    updates._LARGE = 1  # so that small updates are in place too
    main()
