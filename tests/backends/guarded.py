"""Guard zones round every buffer of the llvm backend. ``python -m tests.backends.guarded llvm COUNT SEED`` fuzzes so.

The zones are all ones: a write there is seen at once, and a read gives a NaN or a wild index. ``--strips`` has even
the smallest arrays taken in strips.
"""

import ctypes
import sys
from functools import partial

import numpy as np

from tensorfuse.backend.llvm import engine, machine, threads
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.frames import NO_MEMORY
from tensorfuse.codegen.passes import buffers
from tensorfuse.trace import ending, writes

ZONE = 256
_blocks = []
#: So that small updates are in place too, short loops are shared or widened, and small arrays are taken in strips.
_EAGER = dict(large_update=1, shared_loop=0, few_steps=2, uncached=8, few_lanes=2, large_transpose=1)
_EAGER |= dict(large_rows=12, many_rows=3)
_STRIPS = dict(large_run=1, long_loop=0, least_strip=1, least_stretch=1, strip_rows=1, strip_bytes=256, many_strips=3)
_STRIPS |= dict(long_evolution=1, wave_bytes=64, small_nest=8, long_recurrence=0, least_group=2)


def places(temporaries, spans, floor):
    """A place of its own for each, with a zone on either side and no padding."""
    top, offsets = buffers.aligned(floor) + ZONE, {}
    for buffer in sorted(temporaries, key=lambda buffer: -SIZES[buffer.dtype]):
        offsets[buffer], top = top, top + buffer.size * SIZES[buffer.dtype] + ZONE
    return offsets, top


def _zoned(shape, dtype):
    _blocks.append(block := np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize + 2 * ZONE, 255, "uint8"))
    return block[ZONE:-ZONE].view(dtype).reshape(shape)


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64)
def _reserve(place, size):
    if not 0 <= size < 2**30:
        return NO_MEMORY
    place[0] = _zoned((size,), "uint8").base.ctypes.data + ZONE
    return 0


_REPLACED = {"reserve": _reserve, "release": ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(lambda *_: None)}


def address(routine, usual=machine.address):
    found = _REPLACED.get(routine.name)
    return usual(routine) if found is None else ctypes.cast(found, ctypes.c_void_p).value


def _call(layout, table, *inputs):
    _blocks.clear()
    arrays = [_zoned((table.arena_bytes,), "uint8"), *(_zoned(x.shape, x.dtype) for x in inputs)]
    arrays += map(_zoned, table.shapes, layout.dtypes)
    for copy, x in zip(arrays[1:], inputs, strict=False):
        copy[...] = x
    words = table.words.copy()
    words[2] = 0  # the growing buffers are not the machine's to free
    everything = (words, threads.pool, *arrays)
    status = machine.runner()(everything)
    if not status and table.last_words is not None:
        machine.runner()((table.last_words, *everything[1:]))
    starts = [offset for source, offset in words[3 : 3 + 2 * words[1]].reshape(-1, 2) if source == 0]
    zones = [zone for block in _blocks for zone in (block[:ZONE], block[-ZONE:])]
    zones += [arrays[0][start - ZONE : start] for start in (*starts, table.arena_bytes)]
    if not all((zone == 255).all() for zone in zones):
        raise SystemExit("A kernel wrote outside its buffer.")  # which nothing takes for the call's own error
    return [engine._unusual(status, everything)[2 + position] for position in layout.results]


def _caller(layout, memory, turned):
    def call(table, key, *inputs):
        results = turned and turned(key, *inputs)
        return _call(layout, table, *inputs) if results is None else results

    return lambda table, key: partial(call, table, key)


def install(replace, strips=False):
    """``replace`` is ``setattr``, or that of pytest's ``monkeypatch``."""
    replace(engine, "_caller", _caller)
    replace(engine, "_LEAST_TURNED", 0)
    replace(engine, "Schedule", partial(engine.Schedule, **_EAGER, **_STRIPS if strips else {}))
    replace(writes, "_LEAST_IN_PLACE", 1)
    replace(ending, "_LARGE", 1)
    replace(buffers, "places", places)
    replace(machine, "address", address)


if __name__ == "__main__":
    from tests.fuzz.__main__ import main

    install(setattr, "--strips" in sys.argv)
    sys.argv = [word for word in sys.argv if word != "--strips"]
    main()
