"""Makes the `View` of an outline in which some blocks are open."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from modelviz.render.picture.fold.boxes import Boxes, Unit
from modelviz.render.picture.fold.edges import Edges
from modelviz.render.picture.fold.equal_boxes import with_equal_boxes_joined
from modelviz.render.picture.fold.faults import Faults
from modelviz.render.picture.fold.layers import Feed
from modelviz.render.picture.fold.links import (
    TO_EVERY_BLOCK,
    with_bundles_counted,
    with_faults_traced,
    with_forks,
)
from modelviz.render.picture.fold.merges import Merges
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.ports import MOST_SHAPES, Ports
from modelviz.render.picture.fold.repeats import (
    NEXT_STEP,
    TO_ALL_LATER,
    TO_THE_NEXT,
    with_ends_of_repeats,
    with_states,
)
from modelviz.render.picture.fold.simplify import simplified, with_norms_as_notes, without_passed_on
from modelviz.render.picture.fold.tags import with_tags
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.captions import Captions
from modelviz.render.picture.fold.words.differences import among_near_copies, share_in
from modelviz.render.picture.text_metrics import with_like_boxes_alike
from modelviz.render.picture.view import Box, Frame, Link, Message, Options, View
from modelviz.render.text.styled import clipped

_MOST_RETURNS = 4
_LONG = 24
"""A figure with more boxes is short of room."""

_Crossing: TypeAlias = dict[tuple[Feed, int], Feed]
"""Each drawn value and the place of a unit that it enters, with the value itself, which a later copy may give."""


class Cut(NamedTuple):
    """A block that will be cut out of a view, as an inset."""

    block: Part
    notes: Mapping[int, str]
    """How the others of its kind differ in each layer."""
    counts: Mapping[Part, str]
    """How many copies they have of each repeat, if that differs."""
    frameless: Collection[Part]
    """The blocks in it whose frame would part the line from a split to its signs."""


class Views:
    """What the views of one outline have in common is worked out once."""

    def __init__(self, outline: Outline, options: Options) -> None:
        self.captions = Captions(outline, options)
        self._templates = self.captions.templates
        self.outline = outline
        self.frameless: Collection[Part] = ()
        """The blocks that open without a frame, since one would cut through a pyramid."""
        self.layers = layers = outline.layers
        report = layers.report
        self.edges = edges = Edges(outline)
        self._shares = among_near_copies(outline.root, layers)
        """For a layer that is drawn for near copies, how they differ there."""
        self._is_native = report.model.dialect.is_native
        self._has_tags = not (
            self._is_native or options.format == "html" or options.unfold or options.plumbing
        )
        compact = self.captions.compact
        self._faults, self._ports = Faults(outline, compact), Ports(outline, compact, self._templates)
        faulty = {*self._faults.found, *self._faults.causes}
        self._merges = Merges(layers, edges.feeds, self.captions.is_a_figure, self._ports.outputs, faulty)
        self._boxes = Boxes(layers, edges, self.captions, self._faults, self._ports)
        below = (
            each
            for each in report.diagnostics
            if (each.severity == "error" if compact else each.node not in layers.numbers)
            and each.code != "guessed-input"  # inputs are drawn
            and not (each.severity == "note" and each.code == "unused")  # it is about what is not drawn
        )
        total = 0 if "params" in options.hide else report.parameters
        description = wording.description(report, total, self._templates)
        self._empty = View(
            clipped(report.model.name, 200), description, (), (), (), wording.messages(below), compact=compact
        )
        if not (report.outputs or report.has_errors) and any(
            e.result.unchecked for e in report.nodes.values()
        ):
            said = Message("note", "the run stopped before the model's end; modelviz check says why")
            self._empty = self._empty._replace(messages=(*self._empty.messages, said))
        if options.title is not None:
            frozen = 0 if "params" in options.hide else self.captions.weights.frozen(0, len(layers.entries))
            counts = [
                wording.parameter_count(total),
                f"{wording.amount(frozen)} frozen" if frozen != 0 else "",
            ]
            lines = clipped(options.title, 200), " · ".join(filter(None, counts))
            self._empty = self._empty._replace(heading=tuple(filter(None, lines)))

    def view(
        self,
        opened: Collection[Part],
        merge: bool = False,
        forks: bool = True,
        inset: Cut | None = None,
    ) -> View:
        """The picture with these blocks open. With `merge`, a conv, its norm and its activation are one box."""
        cut, counts = (inset.block, inset.counts) if inset else (None, {})
        notes = {**self._shares, **(inset.notes if inset else {})}
        is_a_figure = merge and self.captions.is_a_figure
        frames, units = self._units(opened, merge, inset, notes)
        unit_of = {number: index for index, unit in enumerate(units) for number in unit.numbers}
        crossing = {
            (feed, unit_of[number]): real
            for number, feeds in self.edges.feeds.items()
            for feed, real in zip(feeds, self.edges.real[number])
            if unit_of[feed[0]] != unit_of[number]
        }
        if is_a_figure:
            crossing = {key: crossing[key] for key in without_passed_on(crossing, [u.numbers for u in units])}
        leaving: list[dict[Feed, set[int]]] = [{} for _ in units]
        for feed, target in crossing:
            leaving[unit_of[feed[0]]].setdefault(feed, set()).add(target)
        givens = [
            self._ports.given(unit.parts, unit.numbers, set(each)) for unit, each in zip(units, leaving)
        ]
        labels = self._labels(units, givens, leaving, opened, cut)
        arrows: list[set[tuple[int, str]]] = [set() for _ in units]
        for feed, target in crossing:
            arrows[target].add((unit_of[feed[0]], labels.get(feed, "")))
        for given, unit in zip(givens, units) if self.captions.is_a_figure else ():
            if len(given) > 1 and unit.parts[0].children and all(labels.get(feed) for feed in given):
                given.clear()  # one size would pass for that of all its edges
        boxes = [
            self._boxes.of(unit, given, len(arriving), notes, counts.get(unit.parts[0]))
            for unit, given, arriving in zip(units, givens, arrows)
        ]
        returns = {p.id: list(self._returns(p, boxes, unit_of)) for p in self.edges.carried if p in opened}
        looping = {id for id, links in returns.items() if any(k.label != TO_THE_NEXT for k in links)}
        view = self._empty._replace(
            boxes=tuple(boxes),
            frames=tuple(frame._replace(loops=frame.id in looping) for frame in frames),
            links=self._links(crossing, units, unit_of, boxes, labels, cut),
        )
        blame = [(boxes[unit_of[origin]].id, boxes[unit_of[node]].id) for origin, node in self._faults.blame]
        view = with_faults_traced(view, blame)._replace(
            returns=tuple(k for ks in returns.values() for k in ks)
        )
        view = simplified(view, is_whole=not inset) if is_a_figure else view
        view = with_states(view) if is_a_figure and not inset else view
        view = view if self._is_native else with_bundles_counted(view)
        if self._has_tags:
            sums = (unit_of[number] for number in self.edges.running_sums)
            outside = [
                boxes[at].id
                for at in sums
                if (frame := units[at].frame) and not frame.loops and frame is not cut
            ]
            view = with_tags(with_ends_of_repeats(view, outside))
        view = with_norms_as_notes(view) if is_a_figure and not inset and len(view.boxes) > _LONG else view
        view = with_equal_boxes_joined(view, [cut.id] if cut else []) if is_a_figure else view
        view = with_like_boxes_alike(view) if is_a_figure else view
        return with_forks(view) if forks and not inset else view

    def _units(
        self, opened: Collection[Part], merge: bool, inset: Cut | None, notes: Mapping[int, str]
    ) -> tuple[list[Frame], list[Unit]]:
        cut, _, counts, frameless = inset or (None, {}, {}, self.frameless)
        is_a_figure = merge and self.captions.is_a_figure
        frames: list[Frame] = []
        units: list[Unit] = []
        pending: list[tuple[Part, Part | None]] = [(part, None) for part in self.outline.root.children[::-1]]
        while pending:
            part, frame = pending.pop()
            is_frameless = part in frameless or (
                is_a_figure and part is not cut and self.captions.is_nameless(part)
            )
            if is_frameless and part in opened:
                pending += ((child, frame) for child in reversed(part.children))
            elif part.children and part in opened and not part.opaque:
                frames.append(self.captions.frame(part, frame.id if frame else None, counts.get(part)))
                pending += ((child, part) for child in reversed(part.children))
            else:
                if not (merge and units and units[-1].frame == frame and self._joins(units[-1], part, notes)):
                    units.append(Unit([], [], frame))
                units[-1].parts.append(part)
                units[-1].numbers.extend(each.start for each in part.walk() if not each.children)
        return frames, units

    def _joins(self, unit: Unit, part: Part, notes: Mapping[int, str]) -> bool:
        """One box can't say that only some blocks have its later layer."""
        shares = {share_in(notes.get(each.start, "")) for each in (unit.parts[-1], part)}
        return len(shares) == 1 and self._merges.takes_in(unit.parts, part)

    def _labels(
        self,
        units: Sequence[Unit],
        givens: Sequence[dict[Feed, str]],
        leaving: Sequence[dict[Feed, set[int]]],
        opened: Collection[Part],
        cut: Part | None,
    ) -> dict[Feed, str]:
        """What is written on the edges of each value."""
        labels: dict[Feed, str] = {}
        for unit, given, targets in zip(units, givens, leaving):
            labels.update(self._ports.labels(unit.parts[0], given, targets))
        loops = (part for part in self.edges.carried if part.loops and part in opened)
        for feed in {feed for loop in loops for feed in self.edges.first_states(loop)}:
            if labels.get(feed) and not self._is_native:
                labels[feed] += ", for step 1"
        held = range(cut.start, cut.stop) if cut else range(0)
        for unit, targets in zip(units, leaving) if cut else ():
            taken = (feed for feed, each in targets.items() if any(units[t].numbers[0] in held for t in each))
            labels = self._ports.kept_apart(unit.parts[0], [f for f in taken if f[0] not in held]) | labels
        return labels

    def _links(
        self,
        crossing: _Crossing,
        units: Sequence[Unit],
        unit_of: Mapping[int, int],
        boxes: Sequence[Box],
        labels: Mapping[Feed, str],
        cut: Part | None,
    ) -> tuple[Link, ...]:
        arguments = self.layers.arguments(cut.id) if cut else {}
        warned = {(unit_of[source], unit_of[target]) for source, target in self._faults.warned}
        anew = {(feed, unit_of[number]) for feed, number in self.edges.take_the_first_input}
        links: dict[tuple[str, str, str], Link] = {}
        levels = self._levels(crossing, units, unit_of)
        for (feed, target), real in crossing.items():
            index = unit_of[feed[0]]
            source = boxes[index]
            role = self._ports.role(real, units[target].numbers[0]) if boxes[target].shape == "layer" else ""
            ends = source.id, boxes[target].id, labels.get(feed, "" if role in source.title else role)
            ends = *ends[:2], ends[2] or levels.get(real, "")
            if (real, target) in anew and not units[target].parts[0].children:
                ends = *ends[:2], TO_EVERY_BLOCK
            if ends not in links or not links[ends].gradient:
                value = self.layers.given(real, units[index].parts[0].level)[0]
                links[ends] = Link(
                    *ends,
                    self._templates.whole(value),
                    feed not in self.edges.without_gradient,
                    shape=self._templates.sizes(value),
                    warned=(index, target) in warned and not self.captions.compact,
                    argument=arguments.get(real[0]),
                )
        return tuple(links.values())

    def _levels(
        self, crossing: _Crossing, units: Sequence[Unit], unit_of: Mapping[int, int]
    ) -> dict[Feed, str]:
        """Labels for the copies of one drawn value that each leave a closed block for a box of their own."""
        copies: dict[Feed, list[Feed]] = {}
        for (feed, _), real in crossing.items() if self.captions.is_a_figure else ():
            giver = units[unit_of[feed[0]]].parts[0]
            if giver.copies == 1 or giver.is_called_again:
                copies.setdefault(feed, []).append(real)
        labels: dict[Feed, str] = {}
        for reals in (sorted(set(each)) for each in copies.values() if 1 < len(set(each)) <= MOST_SHAPES):
            shapes = [self._templates.brief(self.layers.entries[n].result.outputs[at]) for n, at in reals]
            if len(reals) == len(set(shapes)) == 2:
                labels.update(zip(reals, shapes))
            elif len(reals) > 2:
                labels.update((real, f"level {at}") for at, real in enumerate(reals, 1))
        return labels

    def _returns(self, part: Part, boxes: list[Box], unit_of: dict[int, int]) -> Iterator[Link]:
        if unit_of[part.start] == unit_of[self.outline.shown_for(part.ranges[0][-1])] and not part.loops:
            return
        label = NEXT_STEP if part.loops else TO_ALL_LATER if part.is_dense else TO_THE_NEXT
        ends = {(unit_of[feed[0]], unit_of[taker]): feed for feed, taker in self.edges.carried[part]}
        for (source, target), (number, index) in list(ends.items())[:_MOST_RETURNS]:
            value = self.layers.entries[number].result.outputs[index]
            yield Link(
                boxes[source].id,
                boxes[target].id,
                label,
                self._templates.whole(value),
                shape=self._templates.sizes(value),
            )
