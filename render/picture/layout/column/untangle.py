"""Reorders straight chains from left to right, so that the links between them cross less."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import TypeAlias

End: TypeAlias = tuple[int, int]
"""A chain's place in the first order, and how far to the right of the chain a link meets it."""

_MOST_ROUNDS = 4


def untangled(count: int, gaps: Iterable[Sequence[tuple[End, End]]]) -> list[int] | None:
    """A better order of `count` chains, if it finds one. `gaps` has the links from each row to the next."""
    pairs = Counter(
        (a, b, c, d)
        for links in gaps
        for (a, c), (b, d) in combinations(links, 2)
        if a != b and c != d and (a[0], b[0]) != (c[0], d[0])
    )
    between: dict[tuple[int, int], list[tuple[End, End, End, End]]] = {}
    for pair in pairs:
        for one, other in {tuple(sorted((a[0], b[0]))) for a, b in (pair[:2], pair[2:])}:
            between.setdefault((one, other), []).append(pair)
    order, place = list(range(count)), list(range(count))

    def crossings(some: Iterable[tuple[End, End, End, End]]) -> int:
        return sum(
            pairs[a, b, c, d]
            for a, b, c, d in some
            if ((place[a[0]], a[1]) < (place[b[0]], b[1])) != ((place[c[0]], c[1]) < (place[d[0]], d[1]))
        )

    def swap(at: int) -> int:
        """Swaps two neighbours, and says how many crossings that adds."""
        one, other = order[at : at + 2]
        some = between.get((min(one, other), max(one, other)), ())
        before = crossings(some) if some else 0
        order[at : at + 2], place[one], place[other] = (other, one), at + 1, at
        return crossings(some) - before if some else 0

    def sift(chain: int) -> int:
        """Moves a chain to the nearest of its best places, and says how many crossings that adds."""
        start = place[chain]
        added = sum(swap(at) for at in reversed(range(start)))
        tried = [(added, start, 0)]
        for at in range(count - 1):
            tried.append((added := added + swap(at), abs(at + 1 - start), at + 1))
        added, _, best = min(tried)
        for at in reversed(range(best, count - 1)):
            swap(at)
        return added

    first = left = crossings(pairs)
    for _ in range(_MOST_ROUNDS):
        if not left or not (added := sum(map(sift, range(count)))):
            break
        left += added
    return order if left < first else None
