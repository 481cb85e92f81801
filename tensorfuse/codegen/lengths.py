"""Lengths, offsets and strides that vary while the code runs, and what can be proved of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import mul
from typing import TypeAlias

from tensorfuse.codegen.sizes import Size, example

_EFFORT = 200  # the steps of one proof


class Index:
    """An integer that is set as the code runs: a loop's counter, or a value that a step has computed.

    It is at least each of ``lows`` and at most each of ``highs``, which mention only older ones.
    """

    _ages = itertools.count()

    def __init__(self, lows: Sequence[Length], highs: Sequence[Length], typical: int) -> None:
        self.lows, self.highs, self.typical, self.age = lows, highs, typical, next(self._ages)
        self.least: int = max(limits(low)[0] for low in lows)
        self.most: int = min(limits(high)[1] for high in highs)

    @property
    def value(self) -> Varying:
        return Varying({(): 0, (self,): 1})


Term = tuple[Index, ...]


class Varying:
    """A polynomial in indices, with its constant term. Equal ones are written alike; for order, see ``at_most``."""

    def __init__(self, terms: dict[Term, int]) -> None:
        self.terms = terms

    def __add__(self, other: Length) -> Length:
        return _collected([*self.terms.items(), *terms_of(other).items()])

    def __mul__(self, other: Length) -> Length:
        pairs = itertools.product(self.terms.items(), terms_of(other).items())
        return _collected((tuple(sorted(s + t, key=lambda index: index.age)), a * b) for (s, a), (t, b) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Varying) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms))


#: An int is fixed for the whole call.
Length: TypeAlias = int | Varying


def terms_of(n: Length) -> dict[Term, int]:
    return n.terms if isinstance(n, Varying) else {(): n}


def _collected(terms: Iterable[tuple[Term, int]]) -> Length:
    total: dict[Term, int] = {}
    for term, factor in terms:
        total[term] = total.get(term, 0) + factor
    total = {term: factor for term, factor in total.items() if not term or factor}
    return Varying({(): 0} | total) if any(total) else total.get((), 0)


def product(lengths: Iterable[Length]) -> Length:
    return reduce(mul, lengths, 1)


def substituted(n: Length, index: Index, value: Length) -> Length:
    terms = terms_of(n).items()
    return sum((product([factor, *(value if x is index else x.value for x in term)]) for term, factor in terms), 0)


def varies(*lengths: Length) -> bool:
    return Varying in map(type, lengths)


def fixed(lengths: Iterable[Length]) -> tuple[int, ...]:
    """For work that ``support`` admits only with fixed lengths."""
    return tuple(map(fixed_length, lengths))


def fixed_length(n: Length) -> int:
    assert not isinstance(n, Varying), "a length varies"
    return n


def estimate(n: Length) -> int:
    """For choices that bear only on speed and on the order of a sum. They stand for shapes that are near."""
    if not isinstance(n, Varying):
        return example(n)
    total = sum(reduce(mul, (index.typical for index in term), example(factor)) for term, factor in n.terms.items())
    return max(abs(total), 2)


def fitting(n: Length, most: int) -> int:
    """How many elements of an axis to take at once. If it varies, the code must check that there are so many."""
    if isinstance(n, Varying) or not isinstance(n, Size):
        return min(estimate(n), most)
    while n < most:  # few of the lengths that it moves to then need other code
        most //= 2
    return most


def in_pieces(n: int, size: int) -> tuple[int, int, int]:
    """A count of pieces of about that size, their size, and the rest.

    If ``n`` moves, the count stays, and the rest is about as long as a piece. So no length comes near 0 or 1.
    """
    if not isinstance(n, Size) or size == 1:
        return n // size, size, n % size
    count = max(example(n) // max(size, 8), 2)
    return count - 1, n // count, n - (count - 1) * (n // count)


def limits(n: Length) -> tuple[int, int]:
    """Fixed bounds, which may be loose."""
    least = most = 0
    for term, factor in terms_of(n).items():
        low = high = factor
        for index in term:
            corners = [low * index.least, low * index.most, high * index.least, high * index.most]
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most


def at_most(a: Length, b: Length) -> bool:
    """True if that is proved."""
    if isinstance(a, Varying) or isinstance(b, Varying):
        return _is_natural(b - a, iter(range(_EFFORT)))
    return a <= b


def _is_natural(n: Length, effort: Iterator[int]) -> bool:
    """The newest index is replaced by the bound that makes ``n`` least, until none is left."""
    if not isinstance(n, Varying):
        return n >= 0
    if next(effort, None) is None:
        return False
    newest = max((term[-1] for term in n.terms if term), key=lambda index: index.age)
    factor = _collected((term[:-1], c) for term, c in n.terms.items() if newest in term)
    rest = _collected((term, c) for term, c in n.terms.items() if newest not in term)
    if any(newest in term for term in terms_of(factor)):
        return newest.least >= 0 and _is_natural(factor, effort) and _is_natural(rest, effort)
    if _is_natural(factor, effort):
        return any(_is_natural(factor * low + rest, effort) for low in newest.lows)
    return _is_natural(-factor, effort) and any(_is_natural(factor * high + rest, effort) for high in newest.highs)
