"""Stable orders and selection by NumPy's vector code, which sorts only values that way, and not stably."""

from __future__ import annotations

import numpy as np

from tensorfuse.graph.hints import Array

_SMALL = 2048  # elements: with fewer, the extra passes cost more than they save


def _keys(x: Array) -> Array:
    """Integers in the order of the values. Both zeros have one, and every NaN has the largest."""
    if x.dtype.kind != "f":
        return (x ^ np.uint64(2**63)).view("int64") if x.dtype == "uint64" else x
    bits = (x + x.dtype.type(0)).view(f"int{8 * x.itemsize}")
    largest = np.iinfo(bits.dtype).max
    bits ^= (bits >> (8 * x.itemsize - 1)) & largest
    if (missing := np.isnan(x)).any():
        bits[missing] = largest
    return bits


def _tagged(x: Array) -> tuple[Array, int, Array | None]:
    """Keys with their positions in the low bits; the count of those bits; and the whole keys, if digits were lost."""
    keys, width = _keys(np.ascontiguousarray(x)), (x.shape[-1] - 1).bit_length()
    room = 1 << (63 - width)
    fits = 8 * keys.itemsize + width < 64 or x.dtype.kind != "f" and -room <= keys.min() and keys.max() < room
    tagged = np.left_shift(keys, width, dtype="int64") if fits else keys & (-1 << width)
    tagged |= np.arange(x.shape[-1])
    return tagged, width, None if fits else keys


def _is_plain(x: Array) -> bool:
    """NumPy's own stable sort of narrow integers is by radix, which is quicker still."""
    return x.size < _SMALL or x.dtype.kind not in "fiu" or x.itemsize < 4 or not 16 < x.shape[-1] < 2**31


def stable_order(x: Array) -> Array:
    if _is_plain(x):
        return np.argsort(x, -1, kind="stable")
    if x.dtype.kind != "f" and x.shape[-1] >= _SMALL and int(x.max()) - int(least := x.min()) < 256:
        return np.argsort((x - least).astype("uint8"), -1, kind="stable")
    tagged, width, keys = _tagged(x)
    tagged.sort()
    order = tagged & ((1 << width) - 1)
    if keys is not None:
        _settle_ties(order.reshape(-1), (tagged >> width).reshape(-1), keys.reshape(-1), x.shape[-1])
    return order


def _settle_ties(order: Array, leading: Array, keys: Array, n: int) -> None:
    """Put in order the neighbours whose keys differ only in the digits that were lost. All are flat, in rows of n."""
    tied = leading[1:] == leading[:-1]
    tied[n - 1 :: n] = False
    if not tied.any():
        return
    follows = np.append(False, tied)
    places = np.flatnonzero(follows | np.append(tied, False))
    whole, follows = keys[order[places] + places // n * n], follows[places]
    if (follows[1:] & (whole[1:] < whole[:-1])).any():
        order[places] = order[places[np.lexsort((whole, np.cumsum(~follows)))]]


def sort_in_place(x: Array) -> None:
    """NumPy has no vector code for single bytes, and sorts them by radix only if it is asked to be stable."""
    x.sort(kind="stable" if x.itemsize == 1 and x.shape[-1] > 64 else None)


def _part(x: Array, first: int, count: int) -> Array:
    """Of the sorted rows. ``x`` is rearranged."""
    if 4 * count > x.shape[-1] or x.itemsize == 1:
        sort_in_place(x)
        return x[..., first : first + count].copy()
    if first:
        x.partition(first)
    if count < (rest := x[..., first:]).shape[-1] and not (first and count == 1):
        rest.partition(count - 1)
    return np.sort(rest[..., :count])


def ranked_values(x: Array, first: int, count: int) -> Array:
    return _part(np.array(x, order="C"), first, count) if count else x[..., :0].copy()


def ranked_positions(x: Array, first: int, count: int) -> Array:
    if not _is_plain(x) and 0 < 4 * count < x.shape[-1]:
        tagged, width, keys = _tagged(x)
        # With a neighbour on each side, a tie that lost digits could have made is seen.
        before, after = min(first, 1), min(x.shape[-1] - first - count, 1)
        part = _part(tagged, first - before, before + count + after)
        if keys is None or (np.diff(part >> width) != 0).all():
            return part[..., before : before + count] & ((1 << width) - 1)
    return stable_order(x)[..., first : first + count].copy()
