"""What ``constructors.py`` defines and generates, declared for type checkers."""

from collections.abc import Iterable

from tensorfuse.graph.hints import DTypeLike, TensorLike
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Variable

def tensor(
    dtype: DTypeLike = None,
    broadcastable: Iterable[int | None] = (),
    name: str | None = None,
    sparse_grad: bool = False,
    *,
    shape: Iterable[int | None] | None = None,
) -> Variable: ...
def constant(x: TensorLike, name: str | None = None, ndim: int | None = None, dtype: DTypeLike = None) -> Variable: ...
def as_tensor_variable(x: TensorLike, name: str | None = None, ndim: int | None = None) -> Variable: ...
def scalar(name: str | None = None, dtype: DTypeLike = None) -> Variable: ...
def scalars(*names: str | int) -> list[Variable]: ...

_type: TensorType
_types: tuple[TensorType, ...]
_dtypes: list[str]

as_tensor = as_tensor_variable
vector = matrix = row = col = tensor3 = tensor4 = tensor5 = tensor6 = tensor7 = scalar
bscalar = bvector = bmatrix = brow = bcol = btensor3 = btensor4 = btensor5 = btensor6 = btensor7 = wscalar = _type
wvector = wmatrix = wrow = wcol = wtensor3 = wtensor4 = wtensor5 = wtensor6 = wtensor7 = iscalar = ivector = _type
imatrix = irow = icol = itensor3 = itensor4 = itensor5 = itensor6 = itensor7 = lscalar = lvector = lmatrix = _type
lrow = lcol = ltensor3 = ltensor4 = ltensor5 = ltensor6 = ltensor7 = fscalar = fvector = fmatrix = frow = fcol = _type
ftensor3 = ftensor4 = ftensor5 = ftensor6 = ftensor7 = dscalar = dvector = dmatrix = drow = dcol = dtensor3 = _type
dtensor4 = dtensor5 = dtensor6 = dtensor7 = cscalar = cvector = cmatrix = crow = ccol = ctensor3 = ctensor4 = _type
ctensor5 = ctensor6 = ctensor7 = zscalar = zvector = zmatrix = zrow = zcol = ztensor3 = ztensor4 = ztensor5 = _type
ztensor6 = ztensor7 = _type
vectors = matrices = rows = cols = tensor3s = tensor4s = tensor5s = tensor6s = tensor7s = bscalars = bvectors = scalars
bmatrices = brows = bcols = btensor3s = btensor4s = btensor5s = btensor6s = btensor7s = wscalars = wvectors = scalars
wmatrices = wrows = wcols = wtensor3s = wtensor4s = wtensor5s = wtensor6s = wtensor7s = iscalars = ivectors = scalars
imatrices = irows = icols = itensor3s = itensor4s = itensor5s = itensor6s = itensor7s = lscalars = lvectors = scalars
lmatrices = lrows = lcols = ltensor3s = ltensor4s = ltensor5s = ltensor6s = ltensor7s = fscalars = fvectors = scalars
fmatrices = frows = fcols = ftensor3s = ftensor4s = ftensor5s = ftensor6s = ftensor7s = dscalars = dvectors = scalars
dmatrices = drows = dcols = dtensor3s = dtensor4s = dtensor5s = dtensor6s = dtensor7s = cscalars = cvectors = scalars
cmatrices = crows = ccols = ctensor3s = ctensor4s = ctensor5s = ctensor6s = ctensor7s = zscalars = zvectors = scalars
zmatrices = zrows = zcols = ztensor3s = ztensor4s = ztensor5s = ztensor6s = ztensor7s = scalars
int_scalar_types = int_vector_types = int_matrix_types = int_types = float_scalar_types = float_vector_types = _types
float_matrix_types = float_types = complex_scalar_types = complex_vector_types = complex_matrix_types = _types
complex_types = _types
int_dtypes = uint_dtypes = integer_dtypes = discrete_dtypes = float_dtypes = complex_dtypes = all_dtypes = _dtypes
continuous_dtypes = _dtypes
