"""Einstein summation, as a sequence of matrix products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import prod
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, dims, dimshuffle
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.spread import spread
from tensorfuse.tensor.creation import diagonal
from tensorfuse.tensor.products import common_size, contract

__all__ = ["einsum"]


class _Term(NamedTuple):
    value: Variable
    labels: list[Any]  # a letter for each axis; the axes of an ellipsis are numbered from its end: -2, -1


def einsum(*operands: Any, optimize: Any = True) -> Variable:
    """``numpy.einsum``, with a string of subscripts or with lists of axis numbers.

    Lengths are not known yet, so pairs are contracted in the order that keeps ranks low, whatever ``optimize`` says.
    """
    subscripts, values = (operands[0], operands[1:]) if operands and isinstance(operands[0], str) else spelt(operands)
    return contracted(subscripts, [as_tensor(x) for x in values])


def contracted(subscripts: str, tensors: Sequence[Variable], shapes: Sequence[Sequence[object]] = ()) -> Variable:
    """With the operands' ``shapes``, the pair whose product is smallest goes first."""
    terms, result = _parse(subscripts.replace(" ", ""), tensors)
    known = [pair for term, shape in zip(terms, shapes, strict=False) for pair in zip(term.labels, shape, strict=True)]
    lengths = {label: n for label, n in known if type(n) is int and n != 1}
    dtype = upcast(*(x.dtype for x in tensors))
    terms = [_without_repeats(cast(x, "int64" if dtype == "bool" else dtype), labels) for x, labels in terms]
    terms = _summed_alone(terms, result)
    while len(terms) > 1:
        choices = [(_needed(terms, pair, result), pair) for pair in combinations(range(len(terms)), 2)]
        kept, (i, j) = min(choices, key=lambda choice: prod(lengths.get(label, 2) for label in choice[0]))
        terms = [_product(terms[i], terms[j], kept), *(term for k, term in enumerate(terms) if k not in (i, j))]
    value, labels = terms[0]
    return cast(dimshuffle(value, [labels.index(label) for label in result]), dtype)


def spelt(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def word(axes: Sequence[Any]) -> str:
        return "".join("..." if axis is ... else (ascii_uppercase + ascii_lowercase)[axis] for axis in axes)

    arrow = "->" + word(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(word, operands[1::2])) + arrow, operands[: len(operands) // 2 * 2 : 2]


def _labels(word: str, rank: int, subscripts: str) -> list[Any]:
    before, dots, after = word.partition("...")
    if not set(before + after) <= set(ascii_letters):
        raise ValueError(f"Subscripts are letters, with at most one '...' for each tensor; got {subscripts!r}.")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


def _parse(subscripts: str, tensors: Sequence[Variable]) -> tuple[list[_Term], list[Any]]:
    left, arrow, right = subscripts.partition("->")
    words = left.split(",")
    if len(words) != len(tensors):
        raise ValueError(f"The subscripts {subscripts!r} describe {len(words)} operands; got {len(tensors)}.")
    terms = [_Term(x, _labels(word, x.ndim, subscripts)) for x, word in zip(tensors, words, strict=True)]
    for word, (x, labels) in zip(words, terms, strict=True):
        if len(labels) != x.ndim:
            raise ValueError(f"The subscripts {word!r} do not fit {x}, which has {x.ndim} axes.")
    counts = Counter(label for term in terms for label in term.labels)
    dotted = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        return terms, dotted + sorted(label for label in counts if isinstance(label, str) and counts[label] == 1)
    result = _labels(right, len(right.replace("...", "")) + len(dotted), subscripts)
    if len(set(result)) != len(result) or not set(dotted) <= set(result) <= set(counts):
        raise ValueError(f"The result of {subscripts!r} must use the operands' labels, each once, and keep any '...'.")
    return terms, result


def _without_repeats(x: Variable, labels: list[Any]) -> _Term:
    while repeated := [(i, j) for i, j in combinations(range(len(labels)), 2) if labels[i] == labels[j]]:
        i, j = repeated[0]
        x = Check("ValueError", "Axes with one label must be equally long")(x, E.eq(Dim(i)(x), Dim(j)(x)))
        x, labels = diagonal(x, 0, i, j), [label for k, label in enumerate(labels) if k not in (i, j)] + [labels[i]]
    return _Term(x, labels)


def _needed(terms: Sequence[_Term], chosen: Sequence[int], result: list[Any]) -> list[Any]:
    """The labels of the chosen terms that the result or another term has."""
    outside = set(result).union(*(term.labels for k, term in enumerate(terms) if k not in chosen))
    return [label for label in dict.fromkeys(label for k in chosen for label in terms[k].labels) if label in outside]


def _summed_alone(terms: list[_Term], result: list[Any]) -> list[_Term]:
    kept = [_needed(terms, [k], result) for k in range(len(terms))]
    return [
        _Term(reduce("sum", x, [i for i, label in enumerate(labels) if label not in needed]), needed)
        for (x, labels), needed in zip(terms, kept, strict=True)
    ]


def _product(a: _Term, b: _Term, kept: list[Any]) -> _Term:
    shared = [label for label in a.labels if label in b.labels]
    sizes = {label: common_size(*(dims(x)[labels.index(label)] for x, labels in (a, b))) for label in shared}
    x, y = (spread(v, [sizes.get(label, n) for label, n in zip(ls, dims(v), strict=True)]) for v, ls in (a, b))
    batch, summed = ([label for label in shared if (label in kept) == keep] for keep in (True, False))
    if not summed:
        x, y = (dimshuffle(v, [ls.index(k) if k in ls else "x" for k in kept]) for v, ls in ((x, a[1]), (y, b[1])))
        return _Term(x * y, kept)
    axes = [[term.labels.index(label) for label in group] for group in (summed, batch) for term in (a, b)]
    return _Term(contract(x, y, *axes), batch + [label for label in a.labels + b.labels if label not in shared])
