"""A jitted function in ``torch.compile``, whose tracer reads ``call`` in the place of ours.

A pure function of its tensor arguments is one custom operation, which makes an ordinary call when it runs, guards and
all. Any other breaks the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils import _pytree as pytree

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.interop.torch import _Operation
from tensorfuse.trace import jit, trees, vjp
from tensorfuse.trace.jitted import Jitted, Transformed, _reach

Type = tuple[tuple[int, ...], torch.dtype, torch.device]
_OPTIONS = (bool, int, float, complex, str, type(None))
#: An earlier tracer cannot take a jitted function for a constant, so there every call breaks the graph.
_HAS_NODES = torch.__version__ >= "2.13"

# Where the graph breaks, PyTorch would go on to compile our own tracer.
for _entry in (Jitted.__call__, Transformed.__call__, _Operation.backward):
    set_code_exec_strategy(_entry.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


class _Node:
    """A call with its tensors left open. ``form`` is the arguments, with a leaf's number in the place of each."""

    #: Of the tensors among the results.
    types: list[Type]

    def __init__(
        self, jitted: Jitted[..., Any], form: Any, options: Sequence[object], given: Sequence[Type | None]
    ) -> None:
        self.jitted, self._form, self._options = jitted, form, options
        self._is_tensor, self.given = [x is not None for x in given], [x for x in given if x is not None]
        self.pullback = jit(self._pull, backend=jitted._backend)

    def arguments(self, tensors: Sequence[Any]) -> Any:
        return pytree.tree_map(_merged(self._options, self._is_tensor, tensors).__getitem__, self._form)

    def results(self, tensors: Sequence[Any]) -> list[Any]:
        args, kwargs = self.arguments(tensors)
        return _arrays(self.jitted(*args, **kwargs))

    def _pull(self, tensors: list[Any], cotangents: list[Any]) -> Any:
        def of_inexact(*chosen: Any) -> list[Any]:
            return _chosen(self.results(_merged(tensors, _inexact(self.given), chosen)), _inexact(self.types))

        return vjp(of_inexact, *_chosen(tensors, _inexact(self.given)))[1](cotangents)


_nodes: dict[str, _Node] = {}


def _arrays(result: Any) -> list[Any]:
    return [y for y in trees.flatten(result, trees.ORDERED)[0] if y is not None]


def _chosen(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [x for x, flag in zip(items, flags, strict=True) if flag]


def _merged(items: Sequence[Any], flags: Sequence[bool], chosen: Sequence[Any]) -> list[Any]:
    rest = iter(chosen)
    return [next(rest) if flag else x for x, flag in zip(items, flags, strict=True)]


def _type(x: torch.Tensor) -> Type:
    return tuple([guard_scalar(n) for n in x.shape]), x.dtype, x.device


def _inexact(types: Sequence[Type]) -> list[bool]:
    return [dtype.is_floating_point or dtype.is_complex for _, dtype, _ in types]


def call(jitted: Jitted[..., Any] | Transformed, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    leaves, structure = pytree.tree_flatten((args, kwargs))
    tensors = [x for x in leaves if torch.is_tensor(x)]
    is_plain = _HAS_NODES and all(torch.is_tensor(x) or isinstance(x, _OPTIONS) for x in leaves)
    if tensors and is_plain and isinstance(jitted, Jitted) and not torch._C._are_functorch_transforms_active():
        form = pytree.tree_unflatten(list(range(len(leaves))), structure)
        options = tuple([None if torch.is_tensor(x) else _fixed(x) for x in leaves])
        types = tuple([_type(x) if torch.is_tensor(x) else None for x in leaves])
        key, results = _registered(jitted, form, options, types)
        if key:
            return _filled(results, iter(torch.ops.tensorfuse.call(key, tensors)))
    return _eagerly(jitted, args, kwargs)


def _template(result: Any) -> Any:
    """Of constants alone, which is all that PyTorch's tracer can take from us. Other results are a TypeError."""
    if result is None or torch.is_tensor(result) and result.is_meta:
        return result is not None
    if type(result) is dict and all(isinstance(key, _OPTIONS) for key in result):
        return "dict", tuple(result), tuple(map(_template, result.values()))
    if type(result) in (list, tuple):
        return type(result).__name__, (), tuple(map(_template, result))
    raise TypeError


def _filled(template: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(template, bool):
        return next(tensors) if template else None
    kind, keys, parts = template
    items = [_filled(part, tensors) for part in parts]
    if kind == "dict":
        return dict(zip(keys, items, strict=True))
    return items if kind == "list" else tuple(items)


def _fixed(x: Any) -> Any:
    return guard_scalar(x) if isinstance(x, (int, float)) else x


@torch.compiler.disable(reason="Only a pure jitted function of its tensor arguments can be a node of the graph.")
def _eagerly(jitted: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return jitted(*args, **kwargs)


@torch.compiler.assume_constant_result
def _registered(
    jitted: Jitted[..., Any], form: Any, options: Sequence[object], types: Sequence[Type | None]
) -> tuple[str, Any]:
    """The node's key, or "" if there can be none; and the template of its results."""
    node = _Node(jitted, form, options, types)
    args, kwargs = node.arguments([torch.empty(shape, dtype=dtype, device="meta") for shape, dtype, _ in node.given])
    try:
        replay, operands = jitted._run(args, kwargs, _reach, fixes_lengths=True)
        captured = [x for x in operands if torch.is_tensor(x) and not x.is_meta]
        if replay.bridge is None or not replay.bridge.is_pure or captured:
            return "", None
        template = _template(result := jitted._with_fixed_lengths(args, kwargs))
    except Exception as error:  # a real call will raise it, unless it is one of this trial's alone
        raise_if_from_handler(error)
        return "", None
    if not (found := _arrays(result)):
        return "", None
    device = next((device for _, _, device in node.given if device.type != "cpu"), torch.device("cpu"))
    node.types = [(tuple(y.shape), y.dtype, device) for y in found]
    # PyTorch keeps compiled graphs on disk by their text, and another process has other nodes.
    _nodes[key := f"{jitted._name} {len(_nodes)} {node.types}"] = node
    return key, template


def _own(results: Sequence[torch.Tensor], given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A custom operation's results are contiguous, and share no memory."""
    seen, owned = set(map(id, given)), []
    for y in results:
        owned.append(y.clone(memory_format=torch.contiguous_format) if id(y) in seen else y.contiguous())
        seen.add(id(y))
    return owned


@torch.library.custom_op("tensorfuse::call", mutates_args=())
def _call(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    node = _nodes[key]
    results = node.results(tensors)
    if (types := list(map(_type, results))) != node.types:
        raise RuntimeError(
            f"{node.jitted._name} gave {node.types} when it was compiled, and gives {types} now that something "
            "which it captures has changed. Call torch.compiler.reset(), or pass that as an argument."
        )
    return _own(results, tensors)


@torch.library.custom_op("tensorfuse::pull", mutates_args=())
def _pull(key: str, tensors: list[torch.Tensor], cotangents: list[torch.Tensor]) -> list[torch.Tensor]:
    return _own(_nodes[key].pullback(tensors, cotangents), [*tensors, *cotangents])


@_call.register_fake
def _call_types(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in _nodes[key].types]


@_pull.register_fake
def _pull_types(key: str, tensors: list[torch.Tensor], cotangents: list[torch.Tensor]) -> list[torch.Tensor]:
    return [x.new_empty(x.shape) for x in _chosen(tensors, _inexact(_nodes[key].given))]


def _save(ctx: Any, inputs: tuple[str, list[torch.Tensor]], output: object) -> None:
    ctx.key = inputs[0]
    ctx.save_for_backward(*inputs[1])


def _backward(ctx: Any, cotangents: list[torch.Tensor]) -> tuple[None, list[Any]]:
    node, tensors = _nodes[ctx.key], list(ctx.saved_tensors)
    terms = _pull(ctx.key, tensors, [g.conj().resolve_conj() for g in _chosen(cotangents, _inexact(node.types))])
    return None, _merged([None] * len(tensors), _inexact(node.given), [g.conj().resolve_conj() for g in terms])


_call.register_autograd(_backward, setup_context=_save)
