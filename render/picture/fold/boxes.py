"""Makes the `View` of an outline in which some blocks are open."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.edges import Edges
from modelviz.render.picture.fold.equal_boxes import with_equal_boxes_joined
from modelviz.render.picture.fold.faults import Faults
from modelviz.render.picture.fold.layers import OUTPUT, SPLITS, Feed
from modelviz.render.picture.fold.links import with_faults_traced, with_forks
from modelviz.render.picture.fold.merges import Merges
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.ports import Ports
from modelviz.render.picture.fold.repeats import TO_ALL_LATER, TO_THE_NEXT, with_ends_of_repeats
from modelviz.render.picture.fold.roles import ATTENTIONS
from modelviz.render.picture.fold.simplify import simplified, without_passed_on
from modelviz.render.picture.fold.tags import with_tags
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.captions import SMALL, Captions
from modelviz.render.picture.fold.words.differences import (
    RULES,
    among_near_copies,
    for_a_block,
    for_a_chain,
    in_a_figure,
    share_in,
)
from modelviz.render.picture.fold.words.names import POSITIONS
from modelviz.render.picture.fold.words.resampling import resampling_in
from modelviz.render.picture.fold.words.wording import shortened
from modelviz.render.picture.view import Box, Frame, Link, Options, View
from modelviz.render.text.styled import clipped

_MOST_RETURNS = 4

_TELLING: tuple[Family, ...] = ("attention", "recurrent", "weights", "norm", "pool")
"""A closed block takes the colour of the first of these that it holds."""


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
        self._feeds = edges.feeds
        self._notes: Mapping[int, str] = {}
        self._shares = among_near_copies(outline.root, layers)
        """For a layer that is drawn for near copies, how they differ there."""
        self._is_native = report.model.dialect.is_native
        self._has_tags = not (
            self._is_native or options.format == "html" or options.unfold or options.plumbing
        )
        compact = self.captions.compact
        self._faults, self._ports = Faults(outline, compact), Ports(outline, compact, self._templates)
        faulty = {*self._faults.found, *self._faults.causes}
        self._merges = Merges(layers, self._feeds, self.captions.is_a_figure, self._ports.outputs, faulty)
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
        cut, notes, counts, frameless = inset or (None, {}, {}, self.frameless)
        self.captions.counts = counts
        self._notes = {**self._shares, **notes}
        held = range(cut.start, cut.stop) if cut else range(0)
        is_a_figure = merge and self.captions.is_a_figure
        frames: list[Frame] = []
        units: list[tuple[list[Part], Part | None]] = []
        pending: list[tuple[Part, Part | None]] = [(part, None) for part in self.outline.root.children[::-1]]
        while pending:
            part, frame = pending.pop()
            is_frameless = part in frameless or (
                is_a_figure and part is not cut and self.captions.is_nameless(part)
            )
            if is_frameless and part in opened:
                pending += ((child, frame) for child in reversed(part.children))
            elif part.children and part in opened and not part.opaque:
                frames.append(self.captions.frame(part, frame.id if frame else None))
                pending += ((child, part) for child in reversed(part.children))
            elif merge and units and units[-1][1] == frame and self._joins(units[-1][0], part):
                units[-1][0].append(part)
            else:
                units.append(([part], frame))
        members = [[p.start for top in parts for p in top.walk() if not p.children] for parts, _ in units]
        unit_of = {number: index for index, numbers in enumerate(members) for number in numbers}
        crossing = {
            (feed, unit_of[number]): real
            for number, feeds in self._feeds.items()
            for feed, real in zip(feeds, self.edges.real[number])
            if unit_of[feed[0]] != unit_of[number]
        }
        if is_a_figure:
            crossing = {key: crossing[key] for key in without_passed_on(crossing, members)}
        leaving: list[dict[Feed, set[int]]] = [{} for _ in units]
        for feed, target in crossing:
            leaving[unit_of[feed[0]]].setdefault(feed, set()).add(target)
        givens = [self._ports.given(parts, members[i], set(leaving[i])) for i, (parts, _) in enumerate(units)]
        labels: dict[Feed, str] = {}
        for (parts, _), given, targets in zip(units, givens, leaving):
            labels.update(self._ports.labels(parts[0], given, targets))
        loops = (part for part in self.edges.carried if part.loops and part in opened)
        for feed in {feed for loop in loops for feed in self.edges.first_states(loop)}:
            if labels.get(feed) and not self._is_native:
                labels[feed] += ", for step 1"
        for (parts, _), targets in zip(units, leaving) if cut else ():
            inside = [feed for feed, each in targets.items() if any(members[t][0] in held for t in each)]
            labels = (
                self._ports.kept_apart(parts[0], [feed for feed in inside if feed[0] not in held]) | labels
            )
        arrows: list[set[tuple[int, str]]] = [set() for _ in units]
        for feed, target in crossing:
            arrows[target].add((unit_of[feed[0]], labels.get(feed, "")))
        if self.captions.is_a_figure:  # one size would pass for that of all its edges
            for given, (parts, _) in zip(givens, units):
                if len(given) > 1 and parts[0].children and all(labels.get(feed) for feed in given):
                    given.clear()
        boxes = [
            self._box(parts, frame, members[index], givens[index], len(arrows[index]))
            for index, (parts, frame) in enumerate(units)
        ]
        warned = {(unit_of[source], unit_of[target]) for source, target in self._faults.warned}
        warned = set() if self.captions.compact else warned
        links: dict[tuple[str, str, str], Link] = {}
        for (feed, target), real in crossing.items():
            index = unit_of[feed[0]]
            source, part = boxes[index], units[index][0][0]
            role = self._ports.role(real, members[target][0]) if boxes[target].shape == "layer" else ""
            ends = source.id, boxes[target].id, labels.get(feed, "" if role in source.title else role)
            if ends not in links or not links[ends].gradient:
                value = self.layers.given(real, part.level)[0]
                links[ends] = Link(
                    *ends,
                    self._templates.whole(value),
                    feed not in self.edges.without_gradient,
                    shape=self._templates.sizes(value),
                    warned=(index, target) in warned,
                )
        blame = [(boxes[unit_of[origin]].id, boxes[unit_of[node]].id) for origin, node in self._faults.blame]
        view = self._empty._replace(boxes=tuple(boxes), frames=tuple(frames), links=tuple(links.values()))
        view = with_faults_traced(view, blame)
        returns = {
            part.id: list(self._returns(part, boxes, unit_of))
            for part in self.edges.carried
            if part in opened
        }
        frames = [
            frame._replace(loops=any(k.label != TO_THE_NEXT for k in returns.get(frame.id, ())))
            for frame in frames
        ]
        view = view._replace(
            frames=tuple(frames), returns=tuple(k for each in returns.values() for k in each)
        )
        view = simplified(view, is_whole=not inset) if is_a_figure else view
        if self._has_tags:
            sums = [
                boxes[unit_of[n]].id for n in self.edges.running_sums if not _is_a_loop(units[unit_of[n]][1])
            ]
            view = with_tags(with_ends_of_repeats(view, sums))
        view = with_equal_boxes_joined(view, cut.id if cut else None) if is_a_figure else view
        return with_forks(view) if forks and not inset else view

    def _returns(self, part: Part, boxes: list[Box], unit_of: dict[int, int]) -> Iterator[Link]:
        if unit_of[part.start] == unit_of[self.outline.shown_for(part.ranges[0][-1])] and not part.loops:
            return
        label = "next step" if part.loops else TO_ALL_LATER if part.is_dense else TO_THE_NEXT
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

    def _joins(self, unit: list[Part], part: Part) -> bool:
        """One box can't say that only some blocks have its later layer."""
        shares = {share_in(self._notes.get(each.start, "")) for each in (unit[-1], part)}
        return len(shares) == 1 and self._merges.takes_in(unit, part)

    def _box(
        self,
        parts: Sequence[Part],
        frame: Part | None,
        numbers: list[int],
        given: dict[Feed, str],
        arriving: int,
    ) -> Box:
        part = parts[0]
        entries = [self.layers.entries[number] for number in numbers]
        node = entries[0].node
        family = node.op.family
        if part.children:
            families = {entry.node.op.family for entry in entries}
            if any(
                "attention" in f"{each.kind} {each.title}".lower() for each in part.walk() if each.children
            ):
                families.add("attention")
            family = part.stands_for or next((each for each in _TELLING if each in families), "other")
        found = [each for number in numbers for each in self._faults.found.get(number, ())]
        cause = next(
            (self._faults.causes[number] for number in numbers if number in self._faults.causes), None
        )
        title, details, brief = self.captions.of_box(parts, entries, frame, bool(found or cause))
        first, last = (
            resampling_in(part, self.layers)
            if self.captions.is_a_figure and self.captions.listed(part)
            else ("", "")
        )
        brief = [*[f"{first} first"] * bool(first), *brief]
        outputs = [name for number in numbers for name in self._ports.outputs.get(number, {}).values()]
        if outputs:
            own = len(outputs) > 1 or any(outputs[0].startswith(entry.node.id) for entry in entries)
            details.append(
                "output"
                if own or outputs[0] in ("", "output") or outputs[0].isdigit()
                else f"output {clipped(outputs[0], 40)}"
            )
        reasons = [entry.result.unchecked for entry in entries if entry.result.unchecked]
        if reasons:
            details.append(f"{len(reasons):,} unchecked" if part.children else "unchecked")
        values = [
            (label, value)
            for feed, label in given.items()
            for value in self.layers.given(self._ports.last_copy(part, feed), part.level)
        ]
        if note := self._note(numbers, part.is_chain or len(parts) > 1):
            details.append(note)
            title, brief = (
                in_a_figure(title, brief, note) if self.captions.is_a_figure else (title, [*brief, note])
            )
        if part.is_stage:  # its skips are values on the way to its last
            values = values[-1:]
        templates = wording.template_lines([(label, self._templates.whole(value)) for label, value in values])
        heading = [part.id] if part.children else [each.id for each in parts]
        lines = [*heading, *details, *templates, *reasons[:1], *(each.description for each in parts)]
        is_block = part.copies > 1 or (part.children and part.stands_for not in ("norm", "activation"))
        if self.captions.is_a_figure:
            is_a_layer = part.stands_for or self.captions.readers.structures.one_layer(part)
            is_block = bool(part.children and not is_a_layer) or part.parallel
        if not part.children and part.start in self.edges.running_sums and not self._is_native and frame:
            over_blocks: tuple[str, list[str]] = f"Sum over the {frame.copies:,} blocks", []
            title, said = self.captions.readers.running_sum(part.start) if frame.loops else over_blocks
            details, brief = [*said, *details], [*said, *brief]
        box = Box(
            part.id,
            "block" if is_block else "layer",
            frame.id if frame else None,
            title,
            tuple(details),
            templates,
            family,
            wording.messages(found, None if part.children else node.id) if found else (),
            cause,
            bool(outputs),
            bool(reasons),
            "\n".join(clipped(line, 300) for line in lines if line),
            tuple(entry.node.id for entry in entries),
            is_input=node.op.kind == "input",
            stacked=part.parallel,
        )
        compact = self.captions.compact
        plain = not (is_block or part.children or found or cause or outputs or reasons)
        feeds = self._feeds.get(part.start, ())
        sources = len(feeds) if self._is_native else len({number for number, _ in feeds})
        every_input = (
            1 < arriving <= 3 and arriving in (sources, len(feeds)) and not wording.numbers_of(entries[0])
        )
        if (
            node.op.glyph
            and plain
            and every_input
            and (frame or compact or len(self.layers.entries) >= SMALL)
        ):
            named = part.label or (part.is_named and self._is_worth_naming(part))
            return box._replace(
                shape="sign", title=node.op.glyph, aside=part.title if named else _on_a_sign(note)
            )
        if compact:
            is_aside = (
                self.captions.is_a_figure
                and family == "weights"
                and bool(POSITIONS.search(title) or (not feeds and title.endswith("embedding")))
            )
            is_inner = self.captions.is_a_figure and (
                part.role in ATTENTIONS or (node.label and family == "shape")
            )
            shape = (
                ""
                if is_inner or self._is_named_by_an_output(numbers[-1])
                else self._changed_shape(box, numbers, values)
            )
            if (
                shape
                and box.shape == "block"
                and self.captions.is_a_figure
                and (names := self._ports.bundled(part, given))
            ):
                shape = "gives " + " · and ".join(names)  # one size would pass for all
            if last:  # the size at which it works, which is that of its skips
                shape = self._templates.brief(
                    self.layers.entries[part.children[-1].start - 1].result.outputs[0]
                )
            aside = " · ".join(filter(None, (*brief, shape, last and f"then {last}")))
            return box._replace(details=(), templates=(), aside=aside, compact=True, narrow=is_aside)
        return box

    def _note(self, numbers: list[int], is_a_chain: bool) -> str:
        """That of a block holds for all its layers. A convolution also has those of its norm and activation."""
        first, *rest = (self._notes.get(number, "") for number in numbers)
        if is_a_chain:
            rest = [
                note
                if share_in(note) in ("", share_in(first))
                else f"{shortened(self.layers.entries[n].node.op.kind)} {share_in(note)}"
                for n, note in zip(numbers[1:], rest)
            ]
            return for_a_chain([first, *rest])
        return for_a_block([first, *rest])

    def _is_worth_naming(self, sign: Part) -> bool:
        """An author names a residual sum only in order to refer to it, and an exporter names everything."""
        return self.layers.report.model.dialect.is_native and not self.layers.is_residual(sign.start)

    def _is_named_by_an_output(self, number: int) -> bool:
        """Whether the one box that it feeds is that of an output, which has its shape."""
        user = self.layers.last_use[number]
        return user != number and self._merges.uses[number] == 1 and self.layers.kind(user) == OUTPUT

    def _changed_shape(self, box: Box, numbers: list[int], values: list[tuple[str, Tensor]]) -> str:
        """The shape that a compact box gives, unless it got the same."""
        feeds = (
            feed for number in numbers[:50] for feed in self.layers.feeds(number) if feed[0] < numbers[0]
        )
        got = {self._templates.sizes(self.layers.entries[n].result.outputs[index]) for n, index in feeds}
        if self.captions.is_a_figure:  # a hidden change of layout is not this box's doing
            first = self.layers.entries[numbers[0]]
            if box.shape == "layer" and not (box.family == "shape" and first.node.label):
                got |= {self._templates.sizes(self.layers.report.carried(edge)) for edge in first.edges}
            last = self.layers.entries[numbers[-1]].result.outputs[:1]
            if not box.output and any(self._templates.sizes(value) in got for value in last):
                return ""
        if self.captions.is_a_figure and box.shape == "block" and values:  # the last is the one that goes on
            values = [max(reversed(values), key=lambda each: each[1].rank or 0)]
        is_a_split = len(numbers) == 1 and self.layers.kind(numbers[0]) in SPLITS
        if is_a_split and len({self._templates.sizes(value) for _, value in values}) > 1:
            return ""  # the size of one part would pass for that of each
        if not values or (self._templates.sizes(values[0][1]) in got and not box.output):
            return ""
        if self.captions.is_a_figure and not (
            box.is_input or box.output or self._templates.is_plain(values[0][1])
        ):
            return ""
        return self._templates.brief(values[0][1], box.is_input)


def _on_a_sign(note: str) -> str:
    return next((rule for rule in RULES if rule in note), note)


def _is_a_loop(frame: Part | None) -> bool:
    return frame is None or frame.loops
