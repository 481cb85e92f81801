"""Sums of products of integers, in one normal form, so that lengths that are always equal are seen to be."""

from __future__ import annotations

from collections import Counter

#: The coefficient of each product. A product has the sorted numbers of its factors, and ``()`` is the constant's.
Terms = dict[tuple[int, ...], int]
_MOST_FACTORS = 32


def constant(n: int) -> Terms:
    return {(): n} if n else {}


def value_of(a: Terms) -> int | None:
    """If it is a constant."""
    return a.get((), 0) if a.keys() <= {()} else None


def add(a: Terms, b: Terms, sign: int = 1) -> Terms:
    total = {factors: a.get(factors, 0) + sign * b.get(factors, 0) for factors in a | b}
    return {factors: k for factors, k in total.items() if k}


def subtract(a: Terms, b: Terms) -> Terms:
    return add(a, b, -1)


def multiply(a: Terms, b: Terms) -> Terms | None:
    """None if it is too long to be a length."""
    total: Terms = {}
    for first, k in a.items():
        total = add(total, {tuple(sorted(first + second)): k * m for second, m in b.items()})
    return total if sum(map(len, total)) <= _MOST_FACTORS else None


def quotient(a: Terms, b: Terms) -> Terms | None:
    """If ``b`` is one product, which divides each of ``a``'s."""
    if len(b) != 1:
        return None
    ((divisors, m),) = b.items()
    if any(k % m or Counter(divisors) - Counter(factors) for factors, k in a.items()):
        return None
    return {tuple((Counter(factors) - Counter(divisors)).elements()): k // m for factors, k in a.items()}


def remainder(a: Terms, b: Terms) -> Terms | None:
    return None if quotient(a, b) is None else {}
