"""Operations that one function of primitives defines, and that a backend may bind to a kernel by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, make_dataclass
from functools import wraps
from inspect import Parameter, signature
from typing import Any, TypeVar, cast

from tensorfuse.ops.primitive import Primitive

__all__ = ["Composite", "composite"]

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


@dataclass(frozen=True)
class Composite(Primitive):
    """``decompose`` is the definition. The types, shapes, meaning, derivatives and batching follow from it.

    The gradient is one node too, named ``<name>_grad``: see ``transform.composites``.
    """


def composite(definition: FunctionT) -> FunctionT:
    """Make a function of variables into a composite of its name. Its keyword-only parameters are static."""
    parameters = signature(definition).parameters.values()
    static = [(p.name, object, field(default=p.default)) for p in parameters if p.kind is Parameter.KEYWORD_ONLY]
    members = {"name": definition.__name__, "decompose": lambda op, *operands: definition(*operands, **op.params)}
    kind = make_dataclass(definition.__name__, static, bases=(Composite,), namespace=members, frozen=True)
    kind.__module__ = definition.__module__

    @wraps(definition)
    def apply(*operands: Any, **options: Any) -> Any:
        bound = signature(definition).bind(*operands, **options)
        bound.apply_defaults()
        return kind(**bound.kwargs)(*bound.args)

    return cast(FunctionT, apply)
