"""Tells a reshape that splits and joins axes from one that stands where a transpose was needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib.analysis.training.axes.pieces import (
    Axis,
    has_batch,
    is_batch,
    is_unknown,
    new_axis,
    regrouped,
    size_of,
)

Doubt: TypeAlias = Literal["scrambles", "may scramble"] | None
"""It only "may" where the sizes could agree by chance, as in a hand-written group norm."""
_MOST_AXES_SHUFFLED = 6


class Reshaped(NamedTuple):
    axes: list[Axis]
    doubt: Doubt = None
    is_even: bool = True
    """False if a cut fell inside a piece unevenly, so that the pieces are lost."""
    cuts_rows: bool = False
    """The first axis was the batch, and is now neither that nor the batch with whole axes folded in."""


def reshaped(
    axes: Sequence[Axis], shape: Sequence[int], read_from: Sequence[frozenset[int] | None]
) -> Reshaped:
    """`read_from` is a step's `sizes_read_from`."""
    before = list(map(size_of, axes))
    result: list[Axis] = [()] * len(shape)
    if 0 in before or 0 in shape or prod(before) != prod(shape):
        return Reshaped([new_axis(size, "unknown") for size in shape])
    read_from = read_from if len(read_from) == len(shape) else [None] * len(shape)
    doubts: set[Doubt] = set()
    of_equal_sizes: set[Doubt] = set()
    is_even, cuts_rows, undoes_a_join = True, False, False
    for sources, targets in _blocks(before, shape):
        old, new = [axes[at] for at in sources], [shape[at] for at in targets]
        if len(old) == len(new) == 1:
            result[targets[0]] = old[0]
            of_equal_sizes.add(_swapped_equal_sizes(axes, sources[0], read_from[targets[0]]))
            if read_from[targets[0]] is None and frozenset(sources) in read_from:  # as many heads as steps
                of_equal_sizes.add("may scramble")
            continue
        parts, even = regrouped(old, new)
        for at, part in zip(targets, parts):
            result[at] = part
        if len(new) > 1 and not any(map(is_unknown, old)):
            reads = [read_from[at] for at in targets]
            doubts.add(
                _doubt_of_a_split(old[0], new, reads)
                if len(old) == 1
                else _doubt(old, new, reads, len(axes) == 2)
            )
            is_even &= even
        undoes_a_join |= len(old) == 1 and [piece.size for piece in old[0] if piece.size != 1] == new
        cuts_rows |= sources[0] == targets[0] == 0 and len(old) > 1 and len(new) > 1 and is_batch(old[0])
    for end in (0, -1) if axes and shape else ():  # a batch of one, or one feature
        if before[end] == shape[end] == 1 and not result[end]:
            result[end] = axes[end]
    doubts |= set() if undoes_a_join else of_equal_sizes
    doubt: Doubt = (
        "scrambles" if "scrambles" in doubts else "may scramble" if "may scramble" in doubts else None
    )
    return Reshaped(result, doubt, is_even, cuts_rows)


def _blocks(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, on each side, that hold the same elements. Axes of size 1 belong to none."""
    sides = [iter([at for at, size in enumerate(shape) if size != 1]) for shape in (before, after)]
    for first in sides[0]:
        sources, targets, old, new = [first], list[int](), before[first], 1
        while old != new:
            if new < old:
                targets.append(next(sides[1]))
                new *= after[targets[-1]]
            else:
                sources.append(next(sides[0]))
                old *= before[sources[-1]]
        yield sources, targets


def _swapped_equal_sizes(axes: Sequence[Axis], source: int, read: frozenset[int] | None) -> Doubt:
    """As in `x.view(b, x.size(2), x.size(1))` where the features are as many as the steps."""
    if not read or len(read) > 1 or source in read or max(read) >= len(axes):
        return None
    kinds = [{(piece.root.role, piece.root.is_batch) for piece in axes[at]} for at in (source, *read)]
    is_known = not any(is_unknown(axes[at]) for at in (source, *read))
    return "may scramble" if is_known and kinds[0] != kinds[1] else None


def _doubt_of_a_split(axis: Axis, new: list[int], reads: Sequence[frozenset[int] | None]) -> Doubt:
    """As in `rows.view(time, batch, -1)`, where the rows were made of the batch and then the time."""
    old = [piece.size for piece in axis if piece.size != 1]
    is_shuffled = old != new and sorted(old) == sorted(new) and frozenset() not in reads
    return "may scramble" if is_shuffled else None


def _doubt(
    axes: Sequence[Axis], new: list[int], reads: Sequence[frozenset[int] | None], is_all: bool
) -> Doubt:
    """Several axes become several others, and no boundary between them stays where it was.

    With `is_all`, they are all the axes of a matrix.
    """
    if (
        len(axes[0]) > 1 and axes[0][0].root.is_batch and axes[0][0].size == new[0]
    ):  # it unfolds the batch first
        return _doubt([axes[0][1:], *axes[1:]], new[1:], reads[1:], False) if len(new) > 2 else None
    old = list(map(size_of, axes))
    borders, cuts = (list(accumulate(shape[:-1], mul)) for shape in (old, new))
    if set(cuts) <= set(accumulate((piece.size for axis in axes for piece in axis), mul)):
        return None  # it parts axes that an earlier reshape joined
    if any(border % cut and cut % border for border in borders for cut in cuts):
        return "scrambles"
    if any(start < border < stop for start, stop in zip(cuts, cuts[1:]) for border in borders):
        return "scrambles"  # the end of one axis joins the start of the next
    middles = zip(axes[1:], borders, borders[1:])
    if any(is_batch(axis) and start < cut < stop for axis, start, stop in middles for cut in cuts):
        return "scrambles"
    if any(reads):  # the size of a whole axis was asked for, but no new axis is a whole old one
        return "scrambles"
    is_features = is_all or axes[-1][-1].root.role == "features"
    folds_heads = is_batch(axes[0]) and is_features and new[0] % old[0] == old[-1] % new[-1] == 0
    lists_anchors = (
        is_features and len(old) > len(new) and old[-1] % new[-1] == 0
    )  # [h, w, anchors * 4] to [-1, 4]
    if frozenset() not in reads and not (folds_heads or lists_anchors) and grouping(old, new):
        return "scrambles" if has_batch(axes[0]) and len(old) == len(new) else "may scramble"
    return None


def grouping(old: Sequence[int], new: Sequence[int]) -> list[int] | None:
    """An order for the axes of `old` in which whole neighbours join to make `new`."""

    def extended(order: list[int], left: list[int]) -> list[int] | None:
        while left and left[0] == 1:
            left = left[1:]
        unused = [at for at in range(len(old)) if at not in order]
        if not left:
            return [*order, *unused] if all(old[at] == 1 for at in unused) else None
        fitting = (at for at in unused if old[at] and left[0] % old[at] == 0)
        ways = (extended([*order, at], [left[0] // old[at], *left[1:]]) for at in fitting)
        return next(filter(None, ways), None)

    return extended([], list(new)) if len(old) <= _MOST_AXES_SHUFFLED else None
