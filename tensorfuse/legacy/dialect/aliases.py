"""Theano's old and internal paths. Each can be imported from ``tensorfuse`` and, under the hook, from ``theano``.

Each entry is a ``lazy.Table``. An entry for a module that we have adds to it.
"""

from __future__ import annotations

import os

from tensorfuse import lazy
from tensorfuse.legacy.process import PACKAGE
from tensorfuse.pickling import STORED_MODULES

_GRAPH, _UTILS, _FLAGS = "legacy.dialect.shims.graph", "legacy.dialect.shims.utils", "legacy.dialect.shims.settings"
_GPU, _DNN, _STORED = "legacy.dialect.shims.gpu", "legacy.dialect.shims.dnn", "legacy.dialect.shims.stored"

_NODES = {"graph.variable": "Apply Constant Variable"}
_TYPES = {"graph.types": "Type PureType=Type Generic", _UTILS: "generic"}
_OPS = {"graph.op": "Op PureOp=Op", "graph.errors": "MethodNotDefined"}
_SHARED = {"graph.variable": "SharedVariable", "compile.shared": "shared shared_constructor", _UTILS: "generic"}
_FUNCTION = {"compile": "Function UnusedInputError In Out Param function"}
_PROBES = {_GPU: "cuda_available cuda_enabled pygpu_activated pygpu use init_dev"}
_TRANSFERS = {
    _GPU: "gpu_contiguous gpu_from_host host_from_gpu as_cuda_ndarray_variable as_gpuarray_variable GpuContiguous "
    "GpuFromHost HostFromGpu gpu_alloc gpu_alloc_empty infer_context_name"
}
_CUDA_TYPES = {_STORED: "CudaNdarray CudaNdarrayType CudaNdarrayVariable CudaNdarrayConstant CudaNdarraySharedVariable"}
_GPU_TYPES = {_STORED: "GpuArrayType GpuArrayVariable GpuArrayConstant GpuArraySharedVariable"}
#: Theano-PyMC's names. Under the hook its package ``graph`` is ``gof``.
_RENAMED_WALKS = "graph_inputs=inputs vars_between=variables applys_between=ops orphans_between=orphans walk"
_CORR = {_DNN: "GpuCorrMM GpuCorr3dMM"}

TABLE: dict[str, lazy.Table] = {
    "": {
        "compile": "Mode ProfileStats as_op SymbolicInput=In SymbolicOutput=Out",
        "compile.mode": "ProfileMode OpWiseCLinker=Linker PerformLinker=Linker",
        "graph.types": "Generic",
        "loops": "OrderedUpdates scan_checkpoints",
        "tensor": "get_scalar_constant_value",
        _GRAPH: "FunctionGraph",
        _STORED: "Container",
        _UTILS: "_asarray dot generic sparse_grad",
    },
    "compile": {
        "compile": "SymbolicInput=In SymbolicOutput=Out",
        _UTILS: "pfunc",
        "compile.builders": "OpFromGraph",
        "compile.mode": "ProfileMode",
        "compile.ops": "FromFunctionOp",
        "tensor": "Rebroadcast Shape SpecifyShape shape specify_shape",
    },
    "compile.debugmode": {"compile": "DebugMode"},
    "compile.function": _FUNCTION,
    "compile.function_module": _FUNCTION,
    "compile.monitormode": {"compile": "MonitorMode"},
    "compile.profilemode": {"compile.mode": "ProfileMode"},
    "compile.nanguardmode": {"compile.mode": "NanGuardMode"},
    "compile.ops": {"tensor": "Rebroadcast Shape SpecifyShape shape specify_shape"},
    "compile.pfunc": {"compile": "In Param", _UTILS: "pfunc"},
    "compile.sharedvalue": _SHARED,
    "compat": {_UTILS: "PY3 OrderedDict izip imap ifilter exc_message", "/io": "BytesIO"},
    "compat.python2x": {"/collections": "OrderedDict Counter defaultdict deque", "/functools": "partial"},
    "compat.six": {"/six": "*"},
    "compat.six.moves": {"/six.moves": "*"},
    "configdefaults": {_FLAGS: "config local_bitwidth python_int_bitwidth"},
    "configparser": {_FLAGS: "* _config_var_list"},
    "gof": {
        **_NODES,
        **_TYPES,
        **_OPS,
        "compile.mode": "OpWiseCLinker=Linker PerformLinker=Linker",
        "graph.errors": "MethodNotDefined MissingInputError",
        _GRAPH: "FunctionGraph",
        _STORED: "Container",
        _UTILS: "generic hashtype",
    },
    "gof.basic": {"gof.graph": "*", "compile.cloning": "clone_replace=clone", _GRAPH: _RENAMED_WALKS},
    "gof.compilelock": {_UTILS: "get_lock=no_lock release_lock=no_lock set_lock_status=no_lock"},
    "gof.fg": {"graph.errors": "MissingInputError", _GRAPH: "FunctionGraph"},
    "gof.graph": {**_NODES, "graph.equality": "is_same_graph equal_computations", _GRAPH: "*"},
    "gof.link": {_STORED: "Container"},
    "gof.null_type": {"graph.types": "NullType"},
    "gof.op": {**_OPS, _UTILS: "get_test_value get_debug_values debug_error_message"},
    "gof.python25": {"compat.python2x": "*", "/builtins": "all any"},
    "gof.type": _TYPES,
    "gof.utils": {
        "graph.errors": "MethodNotDefined",
        "graph.variable": "scratchpad=Scratchpad Scratchpad",
        "/builtins": "TestValueError=AttributeError",
        _UTILS: "flatten hashtype uniq",
    },
    "gpuarray": {_GPU: f"{_PROBES[_GPU]} {_TRANSFERS[_GPU]}", **_GPU_TYPES},
    "gpuarray.basic_ops": _TRANSFERS,
    "gpuarray.blas": _CORR,
    "gpuarray.dnn": {_DNN: "*"},
    "gpuarray.type": {
        _STORED: f"{_GPU_TYPES[_STORED]} GpuArray_unpickler",
        "compile": "gpuarray_shared_constructor=shared",
    },
    "misc": {},
    "misc.may_share_memory": {_UTILS: "may_share_memory"},
    "misc.pkl_utils": {
        "legacy.pickles.files": "load=load_zip PersistentNdarrayLoad",
        "legacy.pickles.writing": "dump zipadd PersistentNdarrayID PersistentSharedVariableID "
        "PersistentCudaNdarrayID=PersistentNdarrayID PersistentGpuArrayID=PersistentNdarrayID",
    },
    "misc.pycuda_init": {_GPU: "pycuda_available"},
    "misc.safe_asarray": {_UTILS: "_asarray"},
    "printing": {"printing": "var_descriptor=min_informative_str", "/builtins": "Node=object"},
    "sandbox": {"random": "rng_mrg=mrg_streams"},
    "sandbox.blocksparse": {"tensor.nnet.blocksparse": "*"},
    "sandbox.conv": {"tensor.nnet.conv": "*"},
    "sandbox.cuda": {
        _GPU: f"{_PROBES[_GPU]} {_TRANSFERS[_GPU]}",
        _DNN: "dnn_available dnn_version=version",
        "graph.op": "GpuOp=Op",
        **_CUDA_TYPES,
    },
    "sandbox.cuda.basic_ops": _TRANSFERS,
    "sandbox.cuda.blas": _CORR,
    "sandbox.cuda.dnn": {_DNN: "*"},
    "sandbox.cuda.rng_curand": {"random.mrg_streams": "CURAND_RandomStreams=MRG_RandomStreams"},
    "sandbox.cuda.type": {_STORED: "CudaNdarrayType CudaNdarray_unpickler"},
    "sandbox.cuda.var": {**_CUDA_TYPES, _GPU: "float32_shared_constructor"},
    "sandbox.gpuarray": {"gpuarray": "*"},
    "sandbox.gpuarray.type": {"gpuarray.type": "*"},
    "sandbox.linalg": {"tensor.nlinalg": "*", "tensor.slinalg": "*", _UTILS: "psd"},
    "sandbox.linalg.ops": {"tensor.nlinalg": "*", "tensor.slinalg": "*", _UTILS: "psd"},
    "sandbox.multinomial": {_UTILS: "MultinomialFromUniform"},
    "sandbox.neighbours": {"tensor.nnet.neighbours": "*"},
    "sandbox.rng_mrg": {"random.mrg_streams": "MRG_RandomStream=MRG_RandomStreams"},
    "sandbox.softsign": {"tensor.nnet": "softsign"},
    "scalar.basic_scipy": {"legacy.dialect.scalar": "*"},
    "scan": {"scan_module": "*"},
    "scan.op": {"scan_module.scan_op": "*"},
    "scan.utils": {"scan_module.scan_utils": "*"},
    "scan_module": {"loops": "*", "compile.cloning": "clone"},
    "scan_module.scan": {"loops": "scan"},
    "scan_module.scan_op": {"ops.control": "Scan=Loop"},
    "scan_module.scan_utils": {"loops": "until", "compile.cloning": "clone", "graph.equality": "equal_computations"},
    "scan_module.scan_views": {"loops": "map reduce foldl foldr"},
    "sparse": {_UTILS: "enable_sparse", "legacy.dialect.shims.sparse": "*"},
    "sparse.basic": {"sparse": "*", "legacy.dialect.shims.sparse": "*"},
    "tensor": {
        "": "compile gof printing scal=scalar",
        "gradient": "DisconnectedType Lop Rop consider_constant grad grad_not_implemented grad_undefined hessian "
        "jacobian numeric_grad verify_grad",
        "graph.errors": "MethodNotDefined",
        "printing": "min_informative_str pprint",
        "tensor.io": "LoadFromDisk load",
        "tensor.op_support": "*",
        _UTILS: "_shared hashtype",
    },
    "tensor.basic": {"tensor": "*"},
    "tensor.blas": {"tensor": "batched_dot batched_tensordot"},
    "tensor.elemwise": {"tensor": "*"},
    "tensor.inplace": {"legacy.dialect.shims.inplace": "*"},
    "tensor.random": {},
    "tensor.random.utils": {"random.host_streams": "RandomStream=RandomStreams"},
    "tensor.sharedvar": {
        "graph.variable": "SharedVariable TensorSharedVariable ScalarSharedVariable=TensorSharedVariable",
        "compile": "tensor_constructor=shared scalar_constructor=shared",
    },
    "tensor.nlinalg": {"tensor": "ExtractDiag"},
    "tensor.subtensor": {"tensor": "*"},
    "tensor.type": {"graph.types": "TensorType"},
    "tensor.type_other": {"tensor": "NoneConst"},
    "tensor.var": {
        "graph.variable": "TensorVariable TensorConstant _tensor_py_operators=TensorOperators",
        "graph.errors": "AsTensorError",
    },
    "tests": {},
    "tests.unittest_tools": {"legacy.dialect.shims.testing": "*"},
    "updates": {"loops": "OrderedUpdates Updates=OrderedUpdates"},
    "version": {_FLAGS: "version short_version=version full_version=version"},
}

#: Theano's paths for modules of ours that live elsewhere. Importing one gives that very module.
MOVED = {
    "sandbox.rng_mrg": "random.mrg_streams",
    "scalar": "legacy.dialect.scalar",
    "tensor.raw_random": "random.host_draws",
    "tensor.shared_randomstreams": "random.host_streams",
}
_HOMES = MOVED | STORED_MODULES


def is_real(path: str) -> bool:
    """Whether a file or folder of ours is the module ``path``."""
    base = os.path.join(PACKAGE, *path.split("."))
    return os.path.isfile(f"{base}.py") or os.path.isfile(os.path.join(base, "__init__.py"))


def moved(path: str) -> str | None:
    """Where the module ``path`` lives, if it or a package above it has another home."""
    if path in _HOMES:
        return _HOMES[path]
    parent, _, child = path.rpartition(".")
    home = moved(parent) if parent else None
    return f"{home}.{child}" if home and is_real(f"{home}.{child}") else None


def names(module: str) -> list[str]:
    """The names that an entry supplies."""
    return lazy.names(TABLE.get(module, {}))
