"""XLA's executables, kept between runs. JAX's own cache is a setting of the whole process, and so is the user's."""

from __future__ import annotations

import os
import pickle
import platform
from contextlib import suppress
from time import perf_counter

import jax
import jaxlib
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from tensorfuse.backend.code_cache import CodeCache, name_for
from tensorfuse.graph.handlers import tolerating

MOST_FILES = 300
_WORTH_KEEPING = 0.25  # seconds of compiling
# Options are given to each compile, so JAX's own settings stay as they are. The first keeps a cast's rounding.
_EXACT = {"xla_allow_excess_precision": False, "xla_cpu_enable_fast_min_max": False, "xla_gpu_deterministic_ops": True}
# xla_cpu_copy_insertion_use_region_analysis saves copies of donated weights, but gives some loops wrong results.


def compiled(lowered: Lowered, device: jax.Device, disk: CodeCache | None) -> Compiled:
    if disk is None:
        return _compiled(lowered)
    versions = jax.__version__, jaxlib.__version__, device.client.platform_version, os.environ.get("XLA_FLAGS")
    machine = str(device), device.device_kind, _processor()
    name = name_for(lowered.as_text(), lowered.in_tree, _EXACT, versions, machine)
    if (stored := disk.get(name)) is not None:
        with suppress(jax.errors.JaxRuntimeError):
            return deserialize_and_load(*pickle.loads(stored), device.client, [device])
    start, executable = perf_counter(), _compiled(lowered)
    if perf_counter() - start > _WORTH_KEEPING:
        with tolerating(jax.errors.JaxRuntimeError, NotImplementedError, ValueError):  # not every one can be stored
            disk.put(name, pickle.dumps(serialize(executable)))
    return executable


def _processor() -> tuple[object, ...]:
    """XLA's code is for this very processor and its cores, and a home folder may be shared by many."""
    from numpy._core._multiarray_umath import __cpu_features__

    return platform.node(), platform.machine(), os.cpu_count(), __cpu_features__


def _compiled(lowered: Lowered) -> Compiled:
    options = dict(_EXACT)
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            # XLA's options come and go between releases.
            unknown = [name for name in options if "No such compile option" in str(error) and name in str(error)]
            if not unknown:
                raise
            del options[unknown[0]]
