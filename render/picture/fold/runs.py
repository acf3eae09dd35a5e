"""Recognises copies of a block, and blocks in a flat list of layers, by their structure alone."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import eq

from modelviz.render.picture.fold.bundles import with_operations_bundled
from modelviz.render.picture.fold.layers import OUTPUT, Layers
from modelviz.render.picture.fold.loops import are_apart, counted_by, lead_apart, share_weights, sharing_alike
from modelviz.render.picture.fold.near_copies import (
    are_side_by_side,
    twins_of_turns,
    with_near_copies_folded,
    with_shared_layers_folded,
)
from modelviz.render.picture.fold.parts import SHARED_LAYERS, Part, joined, repeated, shared_stem
from modelviz.render.picture.fold.signatures import Signatures
from modelviz.render.picture.fold.stages import (
    in_stages,
    levels_of_a_u,
    with_a_stem,
    with_rows_gathered,
    without_lone_blocks,
)
from modelviz.render.picture.fold.turns import loops_in, place_of, turn_name
from modelviz.render.picture.fold.twins import matched
from modelviz.render.picture.fold.wiring import goes_on, meet, wired_alike
from modelviz.render.picture.fold.words.operations import window_of
from modelviz.render.text.styled import span

LONG = 24
"""A list of this many parts is searched for blocks. In a shorter one, every layer is worth its place."""

_FEW = 8
_PERIODS_TRIED = 24
_PHASES_TRIED = 64


class Runs:
    def __init__(
        self, layers: Layers, apart: Sequence[int], faulty: Sequence[int], is_a_figure: bool
    ) -> None:
        self._layers = layers
        self._is_native = layers.report.model.dialect.is_native
        self._apart, self._faulty = set(apart), set(faulty)
        self._is_a_figure = is_a_figure
        has_modules = any(group.defined_in for group in layers.report.model.groups.values())
        self._follows_the_author = is_a_figure or (has_modules and not (apart or faulty))
        """Whether to invent no block or stage where the model's own modules will do."""
        self._signatures = Signatures(layers, self._apart, self._faulty, is_a_figure)
        self._turns: dict[tuple[int, int], str] = {}
        """The start and the stop of each turn of a loop in the source, with what it calls that."""

    def arranged(self, parts: list[Part]) -> list[Part]:
        """`parts`, with the blocks and runs that are found in them."""
        if levels := levels_of_a_u(parts, self._layers, self._in_a_level, not self._is_native):
            return levels
        parts = parts if self._is_native else self._with_turns_folded(parts)
        parts = with_operations_bundled(parts, self._layers) if self._is_a_figure else parts
        parts = self._folded(parts, long=False)
        parts = with_shared_layers_folded(parts, self._layers) if self._follows_the_author else parts
        if not self._is_native:
            parts = with_near_copies_folded(parts, self._layers, self._apart | self._faulty)
            parts = with_operations_bundled(parts, self._layers)
        if self._is_a_figure and (len(parts) > _FEW or any(part.name == "downsample" for part in parts)):
            parts = with_a_stem(parts, self._layers) if parts[0].start == 0 else parts
            parts = with_rows_gathered(parts, self._layers)
        elif len(parts) >= LONG and self._follows_the_author:
            parts = with_rows_gathered(parts, self._layers)
        if len(parts) < LONG:
            return in_stages(parts, self._layers, self._follows_the_author)
        blocks: list[Part] = []
        for stretch in _stretches(parts, self._layers):
            ends = any(self._is_input(part) or self._layers.kind(part.start) == OUTPUT for part in stretch)
            fed = self._layers.feeds(stretch[0].start) and not ends
            blocks += [self._block(stretch)] if fed and 4 <= len(stretch) <= len(parts) / 2 else stretch
        blocks = self._folded(blocks, long=True)
        if self._follows_the_author:
            blocks = without_lone_blocks(blocks, set(parts), self._layers)
        return in_stages(blocks, self._layers, self._follows_the_author)

    def _with_turns_folded(self, parts: list[Part]) -> list[Part]:
        """A loop of the source is one part, if its first turn can stand for all."""
        for loop, turns in list(loops_in(parts, self._layers)):
            self._turns.update(dict.fromkeys(((t[0].start, t[-1].stop) for t in turns), turn_name(loop)))
            if run := self._as_a_run(turns):
                start, stop = parts.index(turns[0][0]), parts.index(turns[-1][-1]) + 1
                parts = [*parts[:start], run, *parts[stop:]]
        return parts

    def _as_a_run(self, turns: list[list[Part]]) -> Part | None:
        """Where only some of the turns are exact copies, as when the first also makes what the others share."""
        layers, members = self._layers, [part for turn in turns for part in turn]
        folded = self._folded(members, long=False)
        found = next((part for part in folded if part.found and part not in members), None)
        if not found or len(folded) == 1:
            return None
        size = sum(turn[0].start in found.ranges[0] for turn in turns)  # blocks of two kinds may take turns
        if not size or len(turns) % size:
            return None
        ranges = [range(a[0].start, b[-1].stop) for a, b in zip(turns[::size], turns[size - 1 :: size])]
        is_apart = any(ranges[0].start <= n < ranges[-1].stop for n in self._apart | self._faulty)
        if is_apart or not (twins := twins_of_turns(ranges, layers)):
            return None
        first = self._block([part for turn in turns[:size] for part in turn])
        if first.copies > 1:  # a part has only one count
            return None
        run = replace(first, name="", stop=ranges[-1].stop, copies=len(ranges))
        run.lengths, run.twins = list(map(len, ranges)), twins
        run.parallel = are_side_by_side(ranges, layers)
        sharing = {share_weights(ranges[0], each, layers) for each in ranges[1:]}
        run.loops = not run.parallel and all(sharing)
        return self._as_one_block(run) if len(sharing) == 1 else None

    def _in_a_level(self, parts: list[Part]) -> list[Part]:
        """The copies in a level of a U each have a skip of their own, so only a long one is searched."""
        return self.arranged(parts) if len(parts) >= LONG else parts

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
        return shared_stem(
            [entry.node.id for entry in self._layers.entries if entry.edges and entry.node.op.kind != OUTPUT]
        )

    def _folded(self, parts: list[Part], long: bool) -> list[Part]:
        """`parts`, with each run of copies made one part."""
        if not long and not self._may_repeat(parts):
            return parts
        signatures = [self._signatures.of(part) for part in parts]
        taken = bytearray(len(parts))
        runs: dict[int, tuple[int, Part]] = {}
        for start, stop, period in sorted(_repetitions(signatures), key=lambda r: (r[0] + r[2] - r[1], r[2])):
            while (start := taken.find(0, start, stop)) >= 0 and stop - start >= 2 * period:
                free = stop if (end := taken.find(1, start, stop)) < 0 else end
                if self._is_a_figure and (
                    whole := self._with_a_bare_last_copy(parts[start:free], period, long)
                ):
                    runs[start], taken[start:free] = (free, whole), b"\1" * (free - start)
                    break
                first, copies, parallel = self._best_run(parts, start, free, period)
                end = first + copies * period
                if copies > 1 and (run := self._run(parts[first:end], period, parallel, long)):
                    runs[first] = end, run
                    taken[first:end] = b"\1" * (end - first)
                start = min(max(end, start + 1), free)
        return [
            runs[i][1] if i in runs else part for i, part in enumerate(parts) if i in runs or not taken[i]
        ]

    def _with_a_bare_last_copy(self, parts: list[Part], period: int, long: bool) -> Part | None:
        """Copies in a row, of which the last lacks only the activation that the others end in."""
        layers, (copies, rest) = self._layers, divmod(len(parts), period)
        if rest != period - 1 or copies < 2 or period < 3:
            return None
        activation = parts[period - 1]
        size = activation.stop - parts[0].start
        wired, carried = wired_alike(parts[0].start, size, copies, layers)
        if (
            activation.children
            or layers.family(activation.start) != "activation"
            or wired < copies
            or not carried
        ):
            return None
        last = range(parts[-rest].start, parts[-1].stop)
        if not goes_on(parts[0].start, size, last, layers):
            return None
        run = self._run(parts[:-rest], period, False, long)
        if (
            not run
            or run.loops
            or run.copies != copies
            or not (twins := matched(last, run.ranges[0], layers))
        ):
            return None
        twins |= {number: run.twin_of(number) for number in range(activation.stop, run.stop)}
        return replace(
            run, stop=last.stop, copies=copies + 1, lengths=[*[size] * copies, len(last)], twins=twins
        )

    def _may_repeat(self, parts: list[Part]) -> bool:
        """In a short list, only blocks, turns of a loop and numbered layers side by side can be copies."""
        weighted = [part for part in parts if self._layers.entries[part.start].result.params]
        numbered = Counter((_numberless(part.name), *self._layers.feeds(part.start)) for part in weighted)
        return (
            sum(bool(part.children) for part in parts) > 1
            or max(numbered.values(), default=0) > 1
            or (
                self._is_a_figure
                and max(Counter(_numberless(p.name) for p in weighted).values(), default=0) > 2
            )
            or any(
                param.owner for part in weighted for param in self._layers.entries[part.start].result.params
            )
        )

    def _run(self, parts: list[Part], period: int, parallel: bool, long: bool) -> Part | None:
        """Copies that are wired alike as one part, unless the picture is clearer with each of them."""
        copy, copies = parts[:period], len(parts) // period
        size = parts[period].start - parts[0].start
        whole = Part("", "", parts[0].start, parts[0].start + size * copies, copies=copies)
        loops = share_weights(whole.ranges[0], whole.ranges[1], self._layers)
        blocks = any(part.children for part in copy)
        numbered = [_numberless(part.name) for part in copy] == [_numberless(p.name) for p in parts[-period:]]
        if parallel:
            is_short = period == 1 or (self._is_a_figure and period <= 3 < copies)
            weighs = blocks or (is_short and self._layers.parameters(copy[0].start, copy[0].stop) != 0)
            weighs = weighs or (self._is_a_figure and 1 < period <= 3 < copies)
            alike = weighs and (numbered or (blocks and copies > 3)) and meet(parts, period, self._layers)
        else:
            if self._is_a_figure and copies == 2 < len(parts):  # a few layers are clearer drawn twice
                blocks = any(part.children and not part.is_chain for part in copy)
            alike = (blocks and (numbered or copies > 2 or copy[0].found)) or (long and len(parts) >= 6)
            joins = sum(len(self._layers.feeds(part.start)) > 1 for part in copy)
            alike = alike or (self._is_a_figure and numbered and copies > 2 and joins > 0 and period > 2)
        may_vary = not parallel and copies >= (3 if self._is_a_figure else 4)
        if not (alike or loops) or (not may_vary and dilations(self._layers, whole)):
            return None
        block = self._block(copy)
        name = span(block.name, self._joined(parts[-period:]).name)
        run = repeated(block, copies, "" if " … " in block.name or (loops and period > 1) else name)
        run.parallel, run.loops = parallel and not loops, loops
        run = self._as_one_block(run)
        if (
            loops
            and self._follows_the_author
            and not run.times
            and copies <= _FEW
            and are_apart(run, self._layers)
        ):
            if copies == 2 and lead_apart(run.ranges[0], run.ranges[1], self._layers):
                return None
            run.loops, run.is_called_again = False, True
            run.name = SHARED_LAYERS if run.found else block.name
        return run

    def _as_one_block(self, run: Part) -> Part:
        """With the name and the count that its loop gives it, and with no frame around a single block."""
        run.turn = next(filter(None, (self._turns.get((each.start, each.stop)) for each in run.ranges)), "")
        if run.parallel and (clause := self._layers.source.comprehension(place_of(run, self._layers))):
            run.turn = turn_name(clause)
        run.times = counted_by(run, self._layers) if run.loops else None
        inner = [part for part in run.children if part.children]
        if run.found and not (self._is_native or run.loops or run.parallel):
            if self._is_a_figure and not inner and self._layers.is_chain(run.ranges[0]):
                run.is_chain, run.stands_for = True, "weights"
            elif (
                len(inner) == 1
                and inner[0].copies == 1
                and len(run.children) <= 3
                and not inner[0].stands_for
                and not any(self._layers.family(c.start) == "weights" for c in run.children if not c.children)
            ):
                run.children = [each for part in run.children for each in part.children or [part]]
                run.kind, run.label = inner[0].kind, inner[0].label  # one frame for the block and its sum
        return run

    def _best_run(self, parts: list[Part], start: int, stop: int, period: int) -> tuple[int, int, bool]:
        """Where a run in parts[start:stop] is best begun, its copies, and whether they are parallel.

        Layers that repeat can be cut into copies at several places. A block ends where a turn of its loop does,
        or else where the fewest values cross.
        """
        if stop - start < 2 * period:
            return stop, 0, False
        best = (0, False, 0, 0, False)
        for first in range(start, min(start + min(period, _PHASES_TRIED), stop - 2 * period + 1)):
            begin = parts[first].start
            size = parts[first + period].start - begin
            copies, carried = wired_alike(begin, size, (stop - first) // period, self._layers)
            copies = sharing_alike(begin, size, copies, self._layers)
            weighted = (n for n in range(begin, begin + size) if self._layers.parameters(n, n + 1) != 0)
            # Experts that only add to a running sum stand side by side too.
            summed = carried and min(carried) == begin + size - 1 > max(weighted, default=begin + size)
            is_a_turn = (begin, begin + size) in self._turns
            best = max(best, (copies, is_a_turn, -len(carried), first, not carried or bool(summed)))
        return best[3], best[0], best[4]


def dilations(layers: Layers, part: Part) -> list[int]:
    """The dilations in which its copies differ, copy by copy for each convolution that has others."""
    rates: dict[tuple[int, ...], None] = {}
    inners = [child for child in part.children if child.copies > 1 and len(part.children) == 1]
    for number in range(part.start, part.start + part.period) if part.copies > 1 else ():
        if "conv" in layers.kind(number):
            numbers = {
                number,
                *(n for inner in inners if number in inner.ranges[0] for n in inner.copies_of(number)),
            }
            twins = (layers.entries[n] for n in sorted(t for each in numbers for t in part.copies_of(each)))
            if len(set(own := tuple(window_of(entry).rate for entry in twins))) > 1:
                rates[own] = None
    return [rate for own in rates for rate in own]


def _numberless(name: str) -> str:
    return re.sub(r"[_@]?\d+", "", name)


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
    collects = (
        parts[-1].found and parts[-1].stands_for == "arithmetic"
    )  # as post-processing does, from each head
    reach, end = 0, parts[-1].start if collects else parts[-1].stop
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
