"""The elementwise primitive: broadcasting and promotion around a table of scalar functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import attrgetter, is_
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph.hints import Array, DTypeLike, TensorLike
from tensorfuse.graph.types import BFLOAT16, COMPLEX_DTYPES, DISCRETE_DTYPES, INT_DTYPES, NullType, Type, dtype_name
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dimshuffle, pad_left
from tensorfuse.ops.constants import as_tensor, autocast, constant, tensor_type, upcast
from tensorfuse.ops.primitive import PRIMITIVES, Dims, Primitive, Rewritten, Shapes, for_computing
from tensorfuse.ops.traits import Trait

__all__ = ["E", "Elemwise", "Scalar", "cast", "define_elementwise", "floating"]


@dataclass(frozen=True)
class Scalar:
    """The rules of one elementwise primitive.

    ``promote`` maps the operands' dtypes to the one that they are all cast to, which is the result's too unless
    ``result`` maps it further. ``derivative`` takes the cotangent, the result and the operands. The decomposition
    stands in for ``numpy`` or ``derivative`` if that is None.
    """

    arity: int
    promote: Callable[..., str]
    numpy: Callable[..., Any] | None = None
    derivative: Callable[..., Any] | None = None
    decomposition: Callable[..., Variable | None] | None = None
    result: Callable[[str], str] | None = None
    traits: Trait = Trait.NONE
    #: What stands for it on complex operands, where no engine has it.
    of_complex: Callable[..., Variable] | None = None


SCALARS: dict[str, Scalar] = {}


def floating(*dtypes: str) -> str:
    """The promotion of a function such as ``exp``: integers become the float that holds them."""
    return upcast(*(upcast(dtype, "float32") if dtype in DISCRETE_DTYPES else dtype for dtype in dtypes))


def define_elementwise(name: str, rules: Scalar) -> Elemwise:
    """Add a primitive to the table, and return the op."""
    if name in PRIMITIVES or name in SCALARS:
        raise ValueError(f"There is a primitive called {name!r} already. Give the new one another name.")
    SCALARS[name] = rules
    return Elemwise(name)


class _ByName:
    """``E.exp(x)`` builds that primitive's node."""

    def __getattr__(self, kind: str) -> Elemwise:
        setattr(self, kind, op := Elemwise(kind.rstrip("_")))
        return op


E = _ByName()

_EXACT: dict[str, Any] = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__, "pow": int.__pow__}
_EXACT_UNARY = {"neg": int.__neg__, "abs": int.__abs__, "sqr": lambda n: n * n}


#: For operands that an op took as they were, the result's type. Most of a graph's nodes are of a few such kinds.
_RESULT_TYPES: dict[tuple[object, ...], Type] = {}
_signature = attrgetter("type.__class__", "type.dtype", "type.broadcastable")


@lru_cache(maxsize=4096)
def _operand_dtypes(kind: str, *dtypes: str) -> tuple[str, ...]:
    if kind == "cast":
        return dtypes
    if kind == "switch":
        return "bool", *[upcast(*dtypes[1:])] * 2
    return (SCALARS[kind].promote(*dtypes),) * len(dtypes)


class OfScalarOp(type):
    """``Elemwise(scalar_op)``, as Theano spells it, gives that op's array form."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        first = args[0] if args else options.get("scalar_op", "")
        if isinstance(first, str) or cls is not Elemwise:
            return super().__call__(*args, **options)
        return first.elemwise()


@dataclass(frozen=True)
class Elemwise(Primitive, metaclass=OfScalarOp):
    """Operands are scalars or have the result's rank; only their broadcastable axes stretch.

    In a plan, add and mul have two operands, and operands have the dtypes that ``operand_dtypes`` gives.
    """

    kind: str
    dtype: str | None = None  # the target of a cast

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str):  # a user's subclass, given a scalar op
            if not hasattr(self.kind, "params"):
                raise TypeError(
                    f"A subclass of Elemwise takes a built-in scalar op; got {self.kind}. Give that a grad."
                )
            vars(self).update(self.kind.params)

    name = property(attrgetter("kind"))

    @property
    def traits(self) -> Trait:  # type: ignore[override]
        return SCALARS[self.kind].traits

    if TYPE_CHECKING:

        def __call__(self, *inputs: TensorLike, name: str | None = None) -> Variable: ...  # type: ignore[override]

    def __str__(self) -> str:
        return f"cast{{{self.dtype}}}" if self.dtype else self.kind

    def elemwise(self) -> Elemwise:
        return self

    def operand_dtypes(self, dtypes: Sequence[str]) -> list[str]:
        return list(_operand_dtypes(self.kind, *dtypes))

    def make_node(self, *inputs: Any) -> Apply:
        try:
            key = type(self), self.kind, self.dtype, *map(_signature, inputs)
        except AttributeError:  # not all are tensor variables
            return self._new_node(inputs)
        if (known := _RESULT_TYPES.get(key)) is not None:
            return Apply(self, inputs, [known.make_variable()])
        node = self._new_node(inputs)
        if node.op is self and type(self) is Elemwise and all(map(is_, node.inputs, inputs)):
            _RESULT_TYPES[key] = node.out.type
        return node

    def _new_node(self, inputs: tuple[Any, ...]) -> Apply:
        if all(type(item) is int for item in inputs):
            inputs = self._widened(inputs)
        operands = [as_tensor(item) for item in inputs]
        if self.kind not in ("cast", "switch"):
            operands = list(map(for_computing, operands))
        arity = SCALARS[self.kind].arity
        if len(operands) != arity and not (self.kind in ("add", "mul") and operands):
            raise TypeError(f"{self.kind} takes {arity} operands; got {len(operands)}.")
        if self.kind == "true_div" and all(item.dtype in DISCRETE_DTYPES for item in operands):
            return _integer_quotient(*operands)
        if any(item.dtype in COMPLEX_DTYPES for item in operands):
            if self.kind in _ORDERS:
                return _complex_order(self.kind, *operands).owner
            if (other := SCALARS[self.kind].of_complex) is not None:
                return other(*operands).owner
        rank = max(item.type.ndim for item in operands)
        operands = [pad_left(item, rank) if item.type.ndim else item for item in operands]
        return Apply(self, operands, [self.types(*operands)()])

    def _widened(self, numbers: tuple[Any, ...]) -> tuple[Any, ...]:
        """Python ints, in a dtype that also holds their exact result."""
        exact: Any = None
        if self.kind in _EXACT_UNARY and len(numbers) == 1:
            exact = _EXACT_UNARY[self.kind](numbers[0])
        elif self.kind in _EXACT and numbers and (self.kind != "pow" or 0 <= numbers[-1] <= 1024):
            exact = reduce(_EXACT[self.kind], numbers)
        if exact is None:
            return numbers
        dtype = upcast(*(autocast(n).dtype for n in (*numbers, exact))) if abs(exact) < 2**63 else "float64"
        return tuple(constant(n, dtype) for n in numbers)

    def types(self, *inputs: Variable) -> Type:
        try:
            dtype = self.dtype or self.operand_dtypes([item.type.dtype for item in inputs])[-1]
        except TypeError as error:
            raise TypeError(f"Cannot take {self.kind} of {', '.join(map(str, inputs))}: {error}") from None
        result = SCALARS[self.kind].result
        patterns = [item.type.broadcastable for item in inputs if item.type.ndim]
        return tensor_type(result(dtype) if result else dtype, tuple(map(all, zip(*patterns, strict=True))))

    def shape(self, s: Shapes, *inputs: Variable) -> Dims:
        shapes = [sizes for item in inputs if (sizes := s.of(item))]
        if len(shapes) < 2 or all(all(map(is_, sizes, shapes[0])) for sizes in shapes[1:]):
            return shapes[0] if shapes else ()
        dims: list[Any] = [None] * len(shapes[0])
        for item in inputs:
            for axis, (size, flag) in enumerate(zip(s.of(item), item.type.broadcastable, strict=True)):
                if not flag:
                    dims[axis] = size if dims[axis] is None else s.same(dims[axis], size, _MISMATCH.format(axis))
        return tuple(1 if size is None else size for size in dims)

    def compute(self, *values: Any) -> Array:
        if self.kind == "cast":
            return np.asarray(values[0]).astype(self.dtype)
        dtypes = self.operand_dtypes([value.dtype.name for value in values])
        operands = [np.asarray(value, dtype) for value, dtype in zip(values, dtypes, strict=True)]
        function: Any = SCALARS[self.kind].numpy
        return reduce(function, operands) if self.kind in ("add", "mul") else function(*operands)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable | None]:
        """These have the result's shape: reverse mode sums them over the axes that were stretched."""
        derivative = SCALARS[self.kind].derivative
        if derivative is None:
            raise NotImplementedError
        operands = node.inputs
        if self.kind != "switch":
            operands = [cast(x, node.out.dtype) if x.dtype in DISCRETE_DTYPES else x for x in operands]
        terms = derivative(g, node.out, *operands)
        missing = NullType(f"The gradient of {self.kind} by its first operand is not implemented.")
        terms = [terms] if isinstance(terms, Variable) else terms
        return [missing() if term is NotImplemented else term for term in terms]

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        spread = (0, *["x"] * node.out.ndim)
        return self(*(dimshuffle(x, spread) if m and x.ndim == 1 else x for x, m in zip(operands, mapped, strict=True)))

    @property
    def has_meaning(self) -> bool:
        return SCALARS[self.kind].numpy is not None

    def decompose(self, *inputs: Variable) -> Variable | None:
        if (decomposition := SCALARS[self.kind].decomposition) is None:
            return None
        return decomposition(*map(cast, inputs, self.operand_dtypes([x.dtype for x in inputs])))

    def guard(self, node: Apply) -> tuple[Any, Variable] | None:
        if self.kind in ("int_div", "mod") and node.out.dtype in DISCRETE_DTYPES:
            x, y = node.inputs
            if y.dtype not in INT_DTYPES:
                return self(x, E.switch(E.eq(y, 0), constant(1, y.dtype), y)), E.neq(y, 0)
            # Dividing the lowest integer by -1 traps on x86, like dividing by zero.
            minus_one = E.eq(y, -1)
            result = self(x, E.switch(E.eq(y, 0) | minus_one, constant(1, y.dtype), y))
            return (E.switch(minus_one, -x, result) if self.kind == "int_div" else result), E.neq(y, 0)
        if self.kind == "pow" and node.out.dtype in INT_DTYPES:
            x, y = node.inputs
            return self(x, E.maximum(y, 0)), y >= 0
        return None


PRIMITIVES["elemwise"] = Elemwise
_MISMATCH = (
    "Input dimension mis-match: only an axis that is declared broadcastable (see dimshuffle and addbroadcast) "
    "stretches, so the lengths of axis {}"
)


_ORDERS = ("lt", "le", "gt", "ge", "maximum", "minimum")


def _complex_order(kind: str, x: Variable, y: Variable) -> Variable:
    """NumPy's order, which no engine has: by real parts, then by imaginary ones."""
    x, y = (cast(z, upcast(x.dtype, y.dtype)) for z in (x, y))
    if kind in ("maximum", "minimum"):
        return E.switch((x >= y if kind == "maximum" else x <= y) | E.neq(x, x), x, y)
    a, b, compare = E.real(x), E.real(y), Elemwise(kind)
    return E.switch(E.eq(a, b), compare(E.imag(x), E.imag(y)), compare(a, b) & E.eq(x, x) & E.eq(y, y))


def _integer_quotient(x: Variable, y: Variable) -> Apply:
    """True division of integers is typed floatX, and exact as far as that allows."""
    working = upcast(config.floatX, x.dtype, y.dtype)
    quotient = cast(E.true_div(cast(x, working), cast(y, working)), config.floatX)
    return quotient.owner


def cast(x: TensorLike, dtype: DTypeLike) -> Variable:
    """``x`` in ``dtype``: ``x`` itself if it has it already."""
    x, dtype = as_tensor(x), dtype_name(dtype)
    if x.type.dtype == dtype:
        return x
    if x.type.dtype in COMPLEX_DTYPES and dtype not in COMPLEX_DTYPES:
        raise TypeError(f"Casting {x} from {x.dtype} to {dtype} is ambiguous. Use real(), imag(), angle() or abs().")
    if BFLOAT16 in (x.type.dtype, dtype) and "float32" not in (x.type.dtype, dtype):  # engines need know no other way
        x = cast(x, "float32")
    return Elemwise("cast", dtype)(x)
