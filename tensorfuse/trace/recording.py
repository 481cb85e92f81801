"""One run of a function on traced arguments, and all that it read, wrote and returned."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.numpy._core.array import Array, supported
from tensorfuse.numpy._core.lifting import as_variable, lift
from tensorfuse.numpy._core.loops import placeholder
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import Literal, is_array, operand
from tensorfuse.numpy._core.tracing import TracingError, escaped
from tensorfuse.numpy._random import Lent
from tensorfuse.ops.random import set_state, state_of
from tensorfuse.trace import captured, trees
from tensorfuse.trace.tracer import Tracer, users


class Static:
    """An argument that is not to be taken apart or traced."""

    def __init__(self, value: object) -> None:
        self.value = value


@dataclass(frozen=True)
class Container:
    """Among the results, the list, dict or dataclass that has this number among the arguments'."""

    number: int


@dataclass(frozen=True)
class Output:
    """Among the results, output ``number`` of the graph, or else argument leaf ``number``; or a view of that."""

    number: int
    of_argument: bool = False
    view: Callable[[Any], Any] | None = None
    scalar: bool = False
    weak: bool = False


def dtype_of(x: Any) -> np.dtype[Any] | None:
    """Of an array of NumPy's or of an engine's, or of a NumPy scalar that is no integer; else None."""
    if not (hasattr(x, "shape") and hasattr(x, "dtype")) or isinstance(x, (type, np.integer, np.str_, Variable)):
        return None
    return (
        np.dtype(getattr(x.dtype, "name", None) or str(x.dtype).rpartition(".")[2])
        if not isinstance(x.dtype, (np.dtype, type))
        else np.dtype(x.dtype)
    )


def is_number(x: object) -> bool:
    return type(x) in (int, float, complex) or isinstance(x, np.integer)


def is_generator(x: object) -> bool:
    return isinstance(x, (np.random.Generator, np.random.RandomState))


class Recording:
    """``leaves`` and ``structure`` are those of (args, kwargs).

    The leaves in ``twins`` are the same array as an earlier one.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        leaves: Sequence[Any],
        structure: trees.Structure,
        names: Sequence[str],
        twins: dict[int, int],
        adapts: bool,
    ) -> None:
        self.tracer = tracer = Tracer(adapts)
        self.outputs: list[Variable] = []
        self.twins = twins
        with tracer.tracing():
            self.given: list[Any] = []
            for i, (leaf, name) in enumerate(zip(leaves, names, strict=True)):
                self.given.append(self.given[twins[i]] if i in twins else _traced(leaf, name))
            self.arrays = {i: a for i, a in enumerate(self.given) if type(a) is Array and i not in twins}
            self.inputs = [a._value for a in self.arrays.values()]
            args, kwargs = arguments = structure.unflatten(self.given)
            held = trees.containers(arguments)
            before = list(map(trees.contents, held))
            result = users(function)(*args, **kwargs)
            changed = {
                k: now for k, x in enumerate(held) if not _same(now := trees.contents(x), before[k]) and x is not kwargs
            }
            numbers = {id(x): k for k, x in enumerate(held)}
            found, self.structure = trees.flatten((result, changed), trees.ORDERED, lambda x: id(x) in numbers)
            self.refills = bool(changed)
            self.results = self._results([Container(numbers[id(x)]) if id(x) in numbers else x for x in found])
            #: For each argument leaf that was written, and each generator that was drawn from, its output.
            self.written = {i: self._output(a._value) for i, a in self.arrays.items() if a._memory.version}
            self.drawn = {g: self._output(state) for g, state in tracer.top.states.items() if g not in tracer.seeded}
            self.updates = {
                x: as_variable(value, x) for key, (x, value) in tracer.shared.items() if key in tracer.updated
            }

    def _output(self, value: Variable) -> int:
        self.outputs.append(value)
        return len(self.outputs) - 1

    def _results(self, found: list[Any]) -> list[Any]:
        """Arrays that share memory in the trace share it in the results."""
        found = [_as_result(x) for x in found]
        roots = {id(a): Output(i, True) for i, a in self.arrays.items()}
        sharers: dict[int, set[int]] = {}
        for a in found:
            if type(a) is Array:
                sharers.setdefault(id(a._memory), set()).add(id(a))
        results, made = [], dict[int, Output]()
        for a in found:
            if is_array(a) and id(a) not in made:
                root, replay = a._root, a._replay
                if replay is None or id(root) not in roots and len(sharers.get(id(a._memory), ())) < 2:
                    made[id(a)] = Output(self._output(a._value), scalar=a._scalar, weak=a._weak)
                else:
                    if id(root) not in roots:
                        roots[id(root)] = Output(self._output(root._value))
                    made[id(a)] = replace(roots[id(root)], view=None if a is root else replay)
            results.append(made[id(a)] if is_array(a) else a)
        return results


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return list(a) == list(b) and _same(list(a.values()), list(b.values()))
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


def _as_result(x: Any) -> Any:
    if type(x) is Literal:
        return x._number
    if isinstance(x, Variable) and not isinstance(x, SharedVariable):
        return lift([x])[0]
    return operand(x) if type(x) is np.ndarray and x.dtype.kind in "biufc" else x


def _traced(leaf: Any, name: str) -> Any:
    if isinstance(leaf, Static):
        return leaf.value
    if is_number(leaf):
        return Number(leaf)
    if is_generator(leaf):
        return Lent(leaf)
    if getattr(type(leaf), "_is_traced", False):
        raise escaped()
    if isinstance(leaf, Variable) and not isinstance(leaf, SharedVariable):
        raise TypeError(
            f"The argument {name} is the symbolic variable '{leaf}'; a traced function takes arrays. "
            "Use function() for variables."
        )
    if (dtype := dtype_of(leaf)) is None:
        return leaf
    if isinstance(leaf, (np.ma.MaskedArray, np.matrix)):
        raise TracingError(
            f"The argument {name} is a {type(leaf).__name__}, whose rules cannot be traced. Pass np.asarray of it."
        )
    a = placeholder(
        tuple(map(int, leaf.shape)), supported(dtype, f"The argument {name}, an array"), isinstance(leaf, np.generic)
    )
    a._value.name = name
    if isinstance(leaf, np.ndarray):
        a._strides = tuple(step // leaf.itemsize for step in leaf.strides)
    else:
        a._memory.locked = (
            f"The argument {name} is a {type(leaf).__name__}; only NumPy's arrays can be written. Write into a .copy()."
        )
    return a


def record(
    function: Callable[..., Any], leaves: Sequence[Any], structure: trees.Structure, names: Sequence[str]
) -> tuple[Recording, list[captured.Place]]:
    """Also the captured values that the trace holds for."""
    statics = [x.value if isinstance(x, Static) else x for x in leaves if dtype_of(x) is None]
    roots, twins, adapts = [function, *statics], dict[int, int](), False
    while True:
        before = captured.places(roots)
        plain = [(g, state_of(g)) for g in captured.plain_generators(before)]
        try:
            recording = Recording(function, leaves, structure, names, twins, adapts)
        except (TypeError, ValueError) as error:
            # NumPy words its own error if an element cannot be converted.
            refusal = error.__cause__ if isinstance(error.__cause__, TracingError) else error
            if adapts or not getattr(refusal, "by_numpy", False):
                raise refusal from refusal.__cause__
            recording = None
        finally:
            drawn = [(g, state) for g, state in plain if pickle.dumps(state_of(g)) != pickle.dumps(state)]
            for g, state in drawn:
                set_state(g, state)
        if drawn and adapts:
            raise TracingError(
                "The function draws from a generator of NumPy's own, so every call would repeat the first call's "
                "numbers. Make it with tensorfuse.numpy.random.default_rng, or pass it as an argument."
            )
        if recording is None or drawn:
            adapts = True
        elif not twins and (twins := same_arrays(leaves, recording.written, names)):
            continue
        else:
            return recording, [place for place in before if place.read() is place.value]


def same_arrays(leaves: Sequence[Any], written: Collection[int], names: Sequence[str]) -> dict[int, int]:
    """For each leaf that is the very array that an earlier one is, if that is written: that one."""
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, np.ndarray)}
    if all(x.base is None for x in arrays.values()) and len(set(map(id, arrays.values()))) == len(arrays):
        return {}
    twins: dict[int, int] = {}
    for i in written:
        same = [k for k, x in arrays.items() if x is arrays[i]]
        twins.update(dict.fromkeys(same[1:], same[0]))
        for k, x in arrays.items():
            if k not in same and np.may_share_memory(x, arrays[i]) and np.shares_memory(x, arrays[i]):
                raise TracingError(
                    f"The function writes into {names[i]}, which overlaps {names[k]}. "
                    "Pass the whole array and slice it inside, or pass a .copy()."
                )
    return twins
