"""What ``numpy._methods`` attaches to traced arrays, declared for type checkers."""

from collections.abc import Callable, Iterator

from tensorfuse.numpy._core.array import Array, ArrayLike, Shape

class Methods:
    shape: Shape
    T: Array
    mT: Array
    real: Array
    imag: Array
    sum: Callable[..., Array]
    prod: Callable[..., Array]
    mean: Callable[..., Array]
    max: Callable[..., Array]
    min: Callable[..., Array]
    all: Callable[..., Array]
    any: Callable[..., Array]
    argmax: Callable[..., Array]
    cumsum: Callable[..., Array]
    astype: Callable[..., Array]
    reshape: Callable[..., Array]
    transpose: Callable[..., Array]
    swapaxes: Callable[..., Array]
    squeeze: Callable[..., Array]
    ravel: Callable[..., Array]
    copy: Callable[..., Array]
    conj: Callable[..., Array]
    clip: Callable[..., Array]
    def __array__(self) -> object: ...
    def __len__(self) -> int: ...
    def __index__(self) -> int: ...
    def __iter__(self) -> Iterator[Array]: ...
    def __getitem__(self, key: object) -> Array: ...
    def __setitem__(self, key: object, value: ArrayLike) -> None: ...
    def __neg__(self) -> Array: ...
    __pos__ = __abs__ = __invert__ = __neg__
    def __add__(self, other: ArrayLike) -> Array: ...
    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __add__
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __add__
    def __eq__(self, other: object) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: object) -> Array: ...  # type: ignore[override]
