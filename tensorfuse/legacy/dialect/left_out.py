"""The names of Theano that tensorfuse does not have, and why. docs/left-out.rst is generated from this table."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NoReturn

REASONS = {
    "optimiser": "It belongs to Theano's graph optimiser. tensorfuse plans each graph itself, and takes no rewrites.",
    "C code": "It belongs to Theano's C compiler and linkers. tensorfuse runs an Op's perform method, never its C "
    "code.",
    "CUDA": "It is CUDA code of Theano's own. tensorfuse puts ordinary operations on the GPU by itself: write the "
    "operation with tensor's functions.",
    "op internals": "It is a part of how Theano built an operation. The function or operator for that operation "
    "exists.",
    "printers": "It belongs to Theano's graph printers. Use pp, printing.debugprint or printing.pydotprint.",
    "MPI": "It passes messages between processes from inside a graph. Call mpi4py between calls of your functions.",
    "CTC": "It binds the external C library warp-ctc. Write the loss with scan.",
    "Fourier": "It is an experimental transform that tensor.fft replaced. Use tensor.fft.",
    "retired": "Theano itself dropped it before 1.0. Use nnet.conv3d or scan.",
    "lists": "A list of tensors is not a value in tensorfuse's graphs. Use a Python list of variables, or pad and "
    "mask.",
    "housekeeping": "It serves Theano's own logging and tests.",
}

#: Reason, then module, then names or wildcard patterns. A name may be a submodule's.
TABLE: dict[str, dict[str, str]] = {
    "optimiser": {
        "": "InconsistencyError opt toolbox",
        "compile": "AddDestroyHandler AddFeatureOptimizer PrintCurrentFunctionGraph Supervisor inline_ofg_expansion "
        "optdb predefined_optimizers register_optimizer",
        "gof": "Bookkeeper CheckStackTraceOptimization DB DestroyHandler EquilibriumDB EquilibriumOptimizer Feature "
        "History InconsistencyError LocalGroupDB LocalOptGroup LocalOptimizer MergeOptimizer "
        "NavigatorOptimizer NoOutputFromInplace NodeFinder OpKeyOptimizer OpRemove OpSub Optimizer PatternSub "
        "PrintListener ProxyDB Query ReplaceValidate ReplacementDidntRemovedError SeqOptimizer SequenceDB "
        "TopoOptimizer Validator destroyhandler inplace_optimizer local_optimizer opt optdb optimizer toolbox "
        "unify view_roots",
        "sandbox.linalg": "spectral_radius_bound",
        "sandbox.linalg.ops": "Hint hint spectral_radius_bound",
        "scan_module": "scan_opt",
        "sparse": "Usmm opt usmm",
        "tensor": "opt_uncanonicalize",
        "tensor.nnet": "crossentropy_to_* graph_merge_* opt softmax_simplifier",
        "tensor.nnet.bn": "local_*",
        "tensor.nnet.conv3d2d": "local_*",
        "tensor.nnet.nnet": "crossentropy_to_* graph_merge_* local_* softmax_simplifier",
        "tensor.nnet.sigm": "*_to_softplus compute_mul is_1pexp is_exp is_mul is_neg local_* log1p_neg_sigmoid "
        "parse_mul_tree partition_num_or_denom perform_sigm_times_exp replace_leaf simplify_mul",
        "tensor.blas": "Dot22* Gem[mv] Ger gem[mv]*",
        "tensor.opt": "local_* register_*",
    },
    "C code": {
        "": "CLinker DualLinker FunctionMaker Linker LocalLinker OpenMPOp function_dump pathparse predefined_linkers",
        "compile": "AliasedMemoryError FunctionMaker alias_root check_equal convert_function_input "
        "fgraph_updated_vars function_dump get_info_on_inputs infer_reuse_pattern insert_deepcopy "
        "orig_function predefined_linkers rebuild_collect_shared register_*_c_code register_checker "
        "register_linker register_mode std_fgraph view_tree_set",
        "gof": "CEnumType CLinker COp DualLinker EnumList EnumType HideC Linker LocalLinker OpenMPOp "
        "Params ParamsType WrapLinker WrapLinkerMany callcache cc cmodule compiledir "
        "cutils lazylinker_c params_type sched vm",
        "gpuarray.basic_ops": "CGpuKernelBase GpuKernelBase Kernel",
        "sandbox.cuda": "nvcc_compiler",
        "tensor": "ParamsType blas_c blas_headers blas_scipy elemwise_cgen inc_code",
        "tensor.nnet.conv": "gen_conv_code_unroll_batch_kern",
    },
    "CUDA": {
        "gpuarray": "Gpu* ctc elemwise extra_ops fft fp16_help kernel_codegen linalg multinomial neighbours nnet opt "
        "opt_util pool reduction rng_mrg sort subtensor",
        "sandbox.cuda": "Gpu* cuda_ndarray cula elemwise extra_ops fftconv neighbours nnet opt",
        "misc": "pycuda_example pycuda_utils",
    },
    "op internals": {
        "compile": "ScanProfileStats Shape_i",
        "gof": "CachedConstantError",
        "sandbox.multinomial": "ChoiceFromUniform MultinomialWOReplacementFromUniform",
        "scan_module.scan_utils": "expand_empty forced_replace map_variables reconstruct_graph safe_new scan_args "
        "traverse",
        "sparse": "AddS[SD] CSMGrad ColScaleCSC *EqualS[SD] GetItem2d GetItemScalar GetItem*Grad *ThanS[SD] Mul* Neg "
        "RowScaleCSC SparseConstantSignature StructuredAddSV StructuredDotGrad* [bwilfdcz]cast *_s_[sd] csm_grad "
        "get_item_* hash_from_sparse sandbox sdg_cs[cr] sharedvar structured_dot_grad structured_monoid utils",
        "tensor": "AdvancedBooleanIndexingError BaseAdvancedIncSubtensor BaseAdvancedSubtensor "
        "Default MakeSlice NoneTypeT SliceConstant SliceType SubtensorPrinter "
        "TensorConstantSignature adv_index_broadcastable_pattern as_index_variable "
        "as_int_none_variable check_advanced_indexing_dimensions check_and_reject_bool "
        "constructor default get_idx_list make_constant make_slice none_type_t "
        "register_transfer setdefault slicetype utils",
        "tensor.nlinalg": "EighGrad",
        "tensor.slinalg": "CholeskyGrad EigvalshGrad ExpmGrad",
        "tensor.nnet.bn": "BNComposite",
        "tensor.nnet.conv3d2d": "*DiagonalSubtensor *diagonal_subtensor*",
        "tensor.nnet.nnet": "ScalarSoftsign scalar_softsign",
        "tensor.nnet.sigm": "*ScalarSigmoid ScalarSoftplus ultra_fast_scalar_sigmoid",
    },
    "printers": {
        "printing": "*Printer PrinterState hex_digest position_independent_str",
        "": "d3viz",
    },
    "MPI": {
        "tensor": "MPI* irecv isend key_to_cmp mpi_* recv send",
    },
    "CTC": {
        "tensor.nnet": "ctc",
    },
    "Fourier": {
        "tensor": "fourier",
        "sandbox": "fourier",
    },
    "retired": {
        "tensor.nnet": "Conv3D conv3D",
        "sandbox": "scan",
    },
    "lists": {
        "": "typed_list",
    },
    "housekeeping": {
        "": "disable_log_handler has_handlers object2 raise_op test",
        "gof": "object2",
        "compile": "sandbox",
    },
}


def reason(module: str, name: str) -> str | None:
    """Why ``theano.<module>.<name>`` is left out, if it is."""
    for key, modules in TABLE.items():
        if any(fnmatchcase(name, pattern) for pattern in modules.get(module, "").split()):
            return f"{'.'.join(filter(None, ('theano', module, name)))} is left out of tensorfuse. {REASONS[key]}"
    return None


def missing(module: str, name: str) -> NoReturn:
    """Raise the AttributeError that says why ``module``, a path such as ``"tensor.nnet"``, lacks the name."""
    raise AttributeError(
        reason(module, name) or f"module {f'tensorfuse.{module}'.rstrip('.')!r} has no attribute {name!r}"
    )
