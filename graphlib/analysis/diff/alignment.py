"""Lines up two sequences with the fewest insertions, removals and changes.

The search follows each diagonal of the edit table as far as a given number of edits reaches, so it is quick
when there are few. Past `_FIRST_REACH` edits it settles for short looks ahead, which keeps the time linear.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_FIRST_REACH = 300
_LATER_REACH = 12


class Items(NamedTuple):
    """Items with equal keys are alike. One can be changed into another only if their kinds are equal."""

    keys: Sequence[int]
    kinds: Sequence[int]


class _Step(NamedTuple):
    """An edit and the run of like items after it, which ends before `a` and `b`."""

    a: int
    b: int
    paired: int
    before: _Step | None


def align(old: Items, new: Items) -> list[tuple[int, int]]:
    """The positions that correspond, in order.

    >>> align(Items([1, 2, 3], [0, 5, 0]), Items([4, 9, 2, 3], [0, 7, 5, 0]))
    [(0, 0), (1, 2), (2, 3)]
    """
    last: _Step | None = _search(old, new, _slide(old, new, 0, 0, 0, None), _FIRST_REACH)
    while last and last.a < len(old.keys) and last.b < len(new.keys):
        last = _search(old, new, last, _LATER_REACH)
    pairs: list[tuple[int, int]] = []
    while last:
        pairs += ((last.a - back, last.b - back) for back in range(1, last.paired + 1))
        last = last.before
    return pairs[::-1]


def _search(old: Items, new: Items, start: _Step, reach: int) -> _Step:
    """The step that ends both sequences, or else the furthest that `reach` edits get."""
    ends = len(old.keys), len(new.keys)
    goal = ends[1] - ends[0]
    furthest = {start.b - start.a: start}
    for _ in range(reach):
        if goal in furthest and furthest[goal].a == ends[0]:
            return furthest[goal]
        steps = list(furthest.values())
        for step in steps:
            a, b = step.a, step.b
            moves = [(a + 1, b, 0)] * (a < ends[0]) + [(a, b + 1, 0)] * (b < ends[1])
            if len(moves) == 2 and old.kinds[a] == new.kinds[b]:
                moves.append((a + 1, b + 1, 1))
            for a, b, paired in moves:
                if b - a not in furthest or furthest[b - a].a < a:
                    furthest[b - a] = _slide(old, new, a, b, paired, step)
    return max(furthest.values(), key=lambda step: (step.a + step.b, -abs(step.b - step.a - goal)))


def _slide(old: Items, new: Items, a: int, b: int, paired: int, before: _Step | None) -> _Step:
    """Goes on from `a` and `b` while the items are alike, in strides that double."""
    left, right = old.keys, new.keys
    room, run, stride = min(len(left) - a, len(right) - b), 0, 1
    while run < room and left[a + run] == right[b + run]:
        stop = min(run + stride, room)
        alike = left[a + run : a + stop] == right[b + run : b + stop]
        run, stride = (stop, stride * 2) if alike else (run + 1, 1)
    return _Step(a + run, b + run, paired + run, before)
