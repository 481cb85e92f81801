"""Theano's options: their defaults, and the check that a new value passes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

Check = Callable[[str, Any], Any]
_TRUTHS = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}


def _named(option: str) -> str:
    return option if option.isupper() else f"config.{option}"


def one_of(*valid: str) -> Check:
    def check(option: str, value: Any) -> str:
        for choice in valid:
            if str(value).lower() == choice.lower():
                return choice
        raise ValueError(f"{_named(option)} must be one of {', '.join(valid)}; got {value!r}.")

    return check


def boolean(option: str, value: Any) -> bool:
    if str(value).lower() not in _TRUTHS:
        raise ValueError(f"{_named(option)} must be True or False; got {value!r}.")
    return _TRUTHS[str(value).lower()]


def _device(option: str, value: Any) -> str:
    name = str(value).strip().lower()
    if not re.fullmatch(r"cpu|(cuda|gpu)(:?\d+)?|opencl\d+:\d+", name):
        raise ValueError(
            f"Unknown device {value!r}. config.{option} must be cpu, cuda or cuda:N (or gpu, gpuN, cudaN)."
        )
    return name


def _cast_policy(option: str, value: Any) -> str:
    if value != "custom":
        raise ValueError(
            f"config.{option} must be 'custom', Theano's default; got {value!r}. tensorfuse has no other promotion "
            "rules, and ignoring this option would change dtypes. Remove it, and cast where the dtype matters."
        )
    return "custom"


def _bytes(option: str, value: Any) -> int:
    units = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d\d?)?) *([kmgt]?)(?:i?b)?", str(value).strip().lower())
    if found is None or not 1 <= (count := int(float(found[1]) * units[found[2]])) < 2**62:
        raise ValueError(f"{_named(option)} must be a positive count of bytes, such as 2**30 or '512M'; got {value!r}.")
    return count


def _anything(option: str, value: Any) -> Any:
    return value


#: The options that tensorfuse acts on.
HONOURED: dict[str, tuple[Any, Check]] = {
    "floatX": ("float64", one_of("float64", "float32", "float16")),
    "device": ("cpu", _device),
    "force_device": (False, boolean),
    "mode": ("Mode", _anything),
    "profile": (False, boolean),
    "compute_test_value": ("off", one_of("off", "ignore", "warn", "raise", "pdb")),
    "on_unused_input": ("raise", one_of("raise", "warn", "ignore")),
    "gradient_memory": (2**30, _bytes),
    "warn_float64": ("ignore", one_of("ignore", "warn", "raise", "pdb")),
    "cast_policy": ("custom", _cast_policy),
    "int_division": ("int", one_of("int", "raise", "floatX")),
    "dnn.enabled": ("auto", one_of("auto", "True", "False", "no_check")),
    "NanGuardMode.nan_is_error": (True, boolean),
    "NanGuardMode.inf_is_error": (True, boolean),
    "NanGuardMode.big_is_error": (True, boolean),
    "NanGuardMode.action": ("raise", one_of("raise", "warn", "pdb")),
    "unittests.rseed": ("666", _anything),
}

# Options of Theano's compiler, optimiser, GPU libraries and reports, by their default. Those of versions before 1.0
# that people's files still hold are here too.
_FALSE = """
    cache_optimizations nocleanup openmp optimizer_verbose print_global_stats print_test_value profile_memory
    profile_optimizer reoptimize_unpickled_function DebugMode.check_c ProfileMode.profile_memory cmodule.debug
    cmodule.compilation_warning cmodule.mac_framework_link cmodule.preload_cache cmodule.remove_gxx_opt
    cmodule.warn_no_version conv.assert_shape experimental.mrg experimental.unpickle_gpu_on_cpu gpuarray.sync
    lib.amdlibm magma.enabled nvcc.fastmath profiling.debugprint profiling.ignore_first_call profiling.min_peak_memory
    pycuda.init scan.allow_gc scan.debug warn.argmax_pushdown_bug warn.gpu_set_subtensor1 warn.gpusum_01_011_0111_bug
    warn.identify_1pexp_bug warn.inc_set_subtensor1 warn.reduce_join warn.round warn.signal_conv2d_interface
    warn.subtensor_merge_bug warn.sum_div_dimshuffle_bug warn.sum_sum_bug warn.vm_gc_bug
"""
_TRUE = """
    allow_gc check_input enable_initial_driver_test pickle_test_value print_active_device unpickle_function
    DebugMode.check_finite DebugMode.check_py DebugMode.warn_input_not_reused blas.check_openmp cuda.enabled
    dnn.conv.algo_bwd dnn.conv.workmem dnn.conv.workmem_bwd experimental.local_alloc_elemwise
    experimental.local_alloc_elemwise_assert gpu.local_elemwise_fusion gpuarray.single_stream gpuelemwise.sync
    profiling.time_thunks scan.allow_output_prealloc tensor.local_elemwise_fusion warn.inc_subtensor1_opt
"""
_EMPTY = """
    contexts cxx init_gpu_device optimizer_excluding optimizer_including optimizer_requiring blas.ldflags ctc.root
    DebugMode.check_preallocated_output cublas.lib cuda.include_path cuda.root dnn.base_path dnn.bin_path
    dnn.include_path dnn.library_path gcc.cxxflags magma.include_path magma.library_path metaopt.optimizer_excluding
    metaopt.optimizer_including nvcc.compiler_bindir nvcc.flags
"""
_HOME = os.path.join(os.path.expanduser("~"), ".theano")

#: The options that are kept, and can be read back, but change nothing.
INERT: dict[str, Any] = {
    **dict.fromkeys(_FALSE.split(), False),
    **dict.fromkeys(_TRUE.split(), True),
    **dict.fromkeys(_EMPTY.split(), ""),
    **{f"numpy.seterr_{kind}": "None" for kind in ("divide", "over", "under", "invalid")},
    "numpy.seterr_all": "ignore",
    "assert_no_cpu_op": "ignore",
    "base_compiledir": _HOME,
    "compiledir": os.path.join(_HOME, "compiledir"),
    "compiledir_format": "compiledir_%(short_platform)s-%(processor)s-%(python_version)s-%(python_bitwidth)s",
    "check_stack_trace": "off",
    "compute_test_value_opt": "off",
    "cycle_detection": "regular",
    "deterministic": "default",
    "exception_verbosity": "low",
    "linker": "cvm",
    "on_opt_error": "warn",
    "on_shape_error": "warn",
    "openmp_elemwise_minsize": 200000,
    "optimizer": "o4",
    "DebugMode.check_preallocated_output_ndim": 4,
    "DebugMode.check_strides": 0,
    "DebugMode.patience": 10,
    "cmodule.age_thresh_use": 2073600,
    "compile.timeout": 120,
    "compile.wait": 5,
    "dnn.conv.algo_bwd_data": "none",
    "dnn.conv.algo_bwd_filter": "none",
    "dnn.conv.algo_fwd": "small",
    "dnn.conv.precision": "as_input_f32",
    "gpuarray.cache_path": os.path.join(_HOME, "compiledir", "gpuarray_kernels"),
    "gpuarray.preallocate": 0.0,
    "gpuarray.sched": "default",
    "lib.cnmem": 0.0,
    "metaopt.verbose": 0,
    "optdb.max_use_ratio": 8.0,
    "optdb.position_cutoff": float("inf"),
    "profiling.destination": "stderr",
    "profiling.min_memory_size": 1024,
    "profiling.n_apply": 20,
    "profiling.n_ops": 20,
    "profiling.output_line_width": 512,
    "tensor.cmp_sloppy": 0,
    "tensor.insert_inplace_optimizer_validate_nb": -1,
    "traceback.compile_limit": 0,
    "traceback.limit": 8,
    "vm.lazy": None,
    "warn.ignore_bug_before": "0.9",
}


def _word_of(*valid: str) -> Check:
    check = one_of(*valid)
    return lambda option, value: check(option, value.strip().lower() if isinstance(value, str) else value)


def _names(option: str, value: Any) -> tuple[str, ...]:
    return tuple(filter(str.strip, value.split(",") if isinstance(value, str) else value))


#: A session may choose these for itself. While one is None here, ``TENSORFUSE_<NAME>`` or this default holds.
OF_BACKENDS: dict[str, tuple[Any, Check]] = {
    "tf_jit": ("auto", _word_of("auto", "always", "never")),
    "torch_compile": (False, boolean),
    "tf32": (False, boolean),
    "theano_mode": ("tuned", _word_of("tuned", "quick")),
    "auto_backends": ((), _names),
    "cgt_path": ("", lambda option, value: os.fspath(value)),
    "cache_dir": ("", lambda option, value: os.fspath(value)),
}
DEFAULTS: dict[str, Any] = {name: default for name, (default, _) in HONOURED.items()} | INERT
DEFAULTS |= dict.fromkeys(OF_BACKENDS)


def checked(option: str, value: Any) -> Any:
    """``value`` as the option holds it. No value of an inert option is worth stopping a program for."""
    if option in OF_BACKENDS:
        return None if value is None else OF_BACKENDS[option][1](option, value)
    if option in HONOURED:
        return HONOURED[option][1](option, value)
    kind = type(INERT[option])
    try:
        if isinstance(value, str) and kind in (bool, int, float):
            return boolean(option, value) if kind is bool else kind(value)
    except ValueError:
        pass
    return value
