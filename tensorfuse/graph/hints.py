"""Names for the kinds of value that signatures take. Annotations are never evaluated, so they cost no import."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypeAlias

    import numpy as np
    import numpy.typing as npt

    from tensorfuse.graph.variable import Variable

    #: A NumPy array of any dtype.
    Array: TypeAlias = npt.NDArray[Any]
    #: A variable, or what ``as_tensor_variable`` makes one of.
    TensorLike: TypeAlias = Variable | Array | np.generic | complex | Sequence["TensorLike"]
    DTypeLike: TypeAlias = str | type | np.dtype[Any] | None
    #: A length: a Python int, or an integer scalar variable.
    Size: TypeAlias = int | Variable
    #: Lengths: one, several, or an integer vector of them.
    ShapeLike: TypeAlias = Size | np.integer[Any] | Array | Sequence[Size]
    #: The axes that a reduction takes away; None for all.
    Axes: TypeAlias = int | Sequence[int] | Variable | None
    #: What is known beforehand of a shape.
    KnownShape: TypeAlias = Sequence[Size | None] | None
    #: A convolution's padding: by name, or lengths, or a pair of them for each axis.
    Border: TypeAlias = str | int | Sequence[int | Sequence[int]]
else:
    Array = TensorLike = DTypeLike = Size = ShapeLike = Axes = KnownShape = Border = object
