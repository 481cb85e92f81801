"""Theano's sparse op classes, and its sets of dtypes. An instance builds what the function of that name does."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorfuse import sparse, tensor
from tensorfuse.sparse.type import SparseType
from tensorfuse.tensor.theano_op import op_class, with_parameters

_SETS = "all complex continuous discrete float int integer uint".split()
_DTYPES = {
    f"{kind}_dtypes": sorted(SparseType.dtype_set & {*getattr(tensor, f"{kind}_dtypes")} - {"bool"}) for kind in _SETS
}
#: For each class: what makes its function, and the primitive that it stands for.
_CLASSES: dict[str, tuple[Callable[..., object], str]] = {
    "AddSSData": (lambda: sparse.add_s_s_data, "assemble"),
    "CSMProperties": (lambda: sparse.csm_properties, "data"),
    "Cast": (lambda out_type: partial(sparse.cast, dtype=out_type), "convert"),
    "ConstructSparseFromList": (lambda: sparse.construct_sparse_from_list, "assemble"),
    "Diag": (lambda: sparse.diag, "elements"),
    "Dot": (lambda: sparse.dot, "dot"),
    "EnsureSortedIndices": (lambda inplace=False: sparse.ensure_sorted_indices, "tidy"),
    "GetItem2Lists": (lambda: lambda x, ind1, ind2: sparse.as_sparse(x)[ind1, ind2], "elements"),
    "GetItemList": (lambda: lambda x, index: sparse.as_sparse(x)[index], "take"),
    "HStack": (lambda format=None, dtype=None: lambda *blocks: sparse.hstack(blocks, format, dtype), "stack"),
    "Remove0": (lambda inplace=False: sparse.remove0, "tidy"),
    "SamplingDot": (lambda: sparse.sampling_dot, "assemble"),
    "SpSum": (lambda axis=None, sparse_grad=True: partial(sparse.sp_sum, axis=axis, sparse_grad=sparse_grad), "dot"),
    "SquareDiagonal": (lambda: sparse.square_diagonal, "assemble"),
    "StructuredDot": (lambda: sparse.structured_dot, "dot"),
    "Transpose": (lambda: sparse.transpose, "transpose"),
    "TrueDot": (with_parameters(sparse.true_dot, "grad_preserves_dense"), "dot"),
    "VStack": (lambda format=None, dtype=None: lambda *blocks: sparse.vstack(blocks, format, dtype), "stack"),
}
__all__ = [*_DTYPES, *_CLASSES]
globals().update(_DTYPES)
for _name, (_make, _primitive) in _CLASSES.items():
    globals()[_name] = op_class(_name, _make, f"sparse_{_primitive}")
