"""Recognises copies of a block, and blocks in a flat list of layers, by their structure alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import eq

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part, joined, repeated, shared_stem
from modelviz.render.text.styled import span

LONG = 24
"""A list of this many parts is searched for blocks. In a shorter one, every layer is worth its place."""

_PERIODS_TRIED = 24
_PHASES_TRIED = 64


class Runs:
    def __init__(self, layers: Layers, apart: Sequence[int]) -> None:
        """The layers numbered in `apart` are like no other."""
        self._layers = layers
        self._apart = set(apart)
        self._signatures: dict[Part, int] = {}
        self._known: dict[Hashable, int] = {}

    def arranged(self, parts: list[Part]) -> list[Part]:
        """`parts`, with the blocks and runs that are found in them."""
        if len(parts) < LONG:
            return self._folded(parts, long=False)
        blocks: list[Part] = []
        for stretch in _stretches(parts, self._layers):
            fed = self._layers.feeds(stretch[0].start) and not any(map(self._is_input, stretch))
            blocks += [self._block(stretch)] if fed and 4 <= len(stretch) <= len(parts) / 2 else stretch
        return self._folded(blocks, long=True)

    def _is_input(self, part: Part) -> bool:
        return self._layers.entries[part.start].node.op.kind == "input"

    def _block(self, parts: list[Part]) -> Part:
        return self._joined(self.arranged(parts))

    def _joined(self, parts: list[Part]) -> Part:
        """A stem that most of the model's names have, such as `node`, names no block."""
        names = [part.name for part in parts]
        return joined(parts, by_ends=shared_stem(names) == self._usual_stem or any(" … " in n for n in names))

    @cached_property
    def _usual_stem(self) -> str:
        return shared_stem([entry.node.id for entry in self._layers.entries if entry.edges])

    def _folded(self, parts: list[Part], long: bool) -> list[Part]:
        """`parts`, with each run of copies made one part."""
        if not long and sum(bool(part.children) for part in parts) < 2:
            return parts
        signatures = [self._signature(part) for part in parts]
        taken = bytearray(len(parts))
        runs: dict[int, tuple[int, Part]] = {}
        for start, stop, period in sorted(_repetitions(signatures), key=lambda r: (r[0] + r[2] - r[1], r[2])):
            while (start := taken.find(0, start, stop)) >= 0 and stop - start >= 2 * period:
                free = stop if (end := taken.find(1, start, stop)) < 0 else end
                first, copies, parallel = self._best_run(parts, start, free, period)
                copy = parts[first : first + period]
                blocks = any(part.children for part in copy)
                end = first + copies * period
                alike = not parallel or (period == 1 and blocks and self._meet(parts[first:end]))
                if copies > 1 and alike and (blocks or (long and end - first >= 6)):
                    block = self._block(copy)
                    name = span(block.name, self._joined(parts[end - period : end]).name)
                    run = repeated(block, copies, "block" if " … " in block.name else name)
                    run.parallel = parallel
                    runs[first] = end, run
                    taken[first:end] = b"\1" * (end - first)
                start = min(max(end, start + 1), free)
        return [
            runs[i][1] if i in runs else part for i, part in enumerate(parts) if i in runs or not taken[i]
        ]

    def _meet(self, copies: Sequence[Part]) -> bool:
        """Whether blocks that stand side by side, such as heads, all go into the same layer."""
        uses = {max(self._layers.last_use[copy.start : copy.stop]) for copy in copies}
        return len(uses) == 1

    def _signature(self, part: Part) -> int:
        if part not in self._signatures:
            key: Hashable
            if part.children:
                key = tuple(map(self._signature, part.children))
            else:
                node, _, result = self._layers.entries[part.start]
                faults = self._layers.diagnostics.get(part.start, ())
                key = (
                    node.op.kind,
                    node.op.describe(),
                    str(result.outputs),
                    str(self._layers.parameters(part.start, part.start + 1)),
                    node.trainable,
                    bool(result.unchecked),
                    tuple((fault.code, fault.message) for fault in faults),
                    part.start if part.start in self._apart or self._is_input(part) else None,
                )
            key = key, part.copies, part.opaque
            self._signatures[part] = self._known.setdefault(key, len(self._known))
        return self._signatures[part]

    def _best_run(self, parts: list[Part], start: int, stop: int, period: int) -> tuple[int, int, bool]:
        """Where a run in parts[start:stop] is best begun, its copies, and whether they are parallel.

        Layers that repeat can be cut into copies at several places. A block ends where the fewest values cross.
        """
        if stop - start < 2 * period:
            return stop, 0, False
        best = (0, 0, 0, False)
        for first in range(start, min(start + min(period, _PHASES_TRIED), stop - 2 * period + 1)):
            begin = parts[first].start
            size = parts[first + period].start - begin
            copies, carried = self._wired_alike(begin, size, (stop - first) // period)
            best = max(best, (copies, -carried, first, not carried))
        return best[2], best[0], best[3]

    def _wired_alike(self, begin: int, size: int, most: int) -> tuple[int, int]:
        """How many copies of `size` layers are wired as the first is, and how many values each hands on."""
        feeds = self._layers.feeds
        carried: dict[tuple[int, int], tuple[int, int]] = {}
        for copy in range(1, most):
            base = begin + copy * size
            for number in range(base, base + size):
                before, now = feeds(number - size), feeds(number)
                if len(before) != len(now):
                    return copy, len(carried)
                for old, new in zip(before, now):
                    shifted = new == (old[0] + size, old[1]) and old[0] >= begin
                    shared = new == old and old[0] < begin
                    handed_on = copy == 1 and old[0] < begin <= new[0] < base
                    if not (shifted or shared or (handed_on and carried.setdefault(old, new) == new)):
                        return copy, len(carried)
            if carried and max(self._layers.last_use[base - size : base]) >= base + size:
                return copy, len(carried)  # a later layer taps the copy before, which one frame can't show
        return most, len(carried)


def _repetitions(signatures: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each (start, stop, period) for which signatures[start:stop] is two or more periods long."""
    distances: Counter[int] = Counter()
    for width in (1, 4, 16):
        seen: dict[tuple[int, ...], int] = {}
        for index, window in enumerate(zip(*(signatures[shift:] for shift in range(width)))):
            if window in seen:
                distances[index - seen[window]] += 1
            seen[window] = index
    for period, _ in distances.most_common(_PERIODS_TRIED):
        start = 0
        for same, stretch in groupby(map(eq, signatures, signatures[period:])):
            length = len(list(stretch))
            if same and length >= period:
                yield start, start + length + period, period
            start += length


def _stretches(parts: list[Part], layers: Layers) -> Iterator[list[Part]]:
    """Cuts `parts` wherever all paths join. An activation stays with the join before it."""
    stretch: list[Part] = []
    reach, end = 0, parts[-1].stop
    far = (end - parts[0].start) // 2  # a value that goes further, such as a mask, belongs to no one block
    for part, following in zip(parts, parts[1:]):
        stretch.append(part)
        passed_by = reach >= part.stop
        if not passed_by and not (len(stretch) > 2 and _only_activates(following, part, layers)):
            yield stretch
            stretch = []
        uses = layers.last_use[part.start : part.stop]
        reach = max([reach, *(use for use in uses if use < min(end, part.start + far))])
    yield [*stretch, parts[-1]]


def _only_activates(part: Part, before: Part, layers: Layers) -> bool:
    activation = not part.children and layers.entries[part.start].node.op.family == "activation"
    return activation and layers.last_use[before.stop - 1] == part.start
