"""Makes the `View` of an outline in which some blocks are open."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.op import Family, signature_of
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.edges import Edges
from modelviz.render.picture.fold.equal_boxes import with_equal_boxes_joined
from modelviz.render.picture.fold.inset_views import UNNAMED
from modelviz.render.picture.fold.layers import Feed
from modelviz.render.picture.fold.links import with_faults_traced, with_forks
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.roles import ATTENTIONS
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.tags import with_tags
from modelviz.render.picture.fold.tidy import OUTPUT, SPLITS, output_name
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.captions import SMALL, Captions
from modelviz.render.picture.fold.words.differences import among_near_copies, share_in
from modelviz.render.picture.fold.words.names import POSITIONS
from modelviz.render.picture.view import Box, Frame, Link, Options, View
from modelviz.render.text.styled import clipped

_FOLLOWS: dict[Family, tuple[Family, ...]] = {"weights": ("norm", "activation"), "norm": ("activation",)}
"""Which layers merge into the one before them."""

_MOST_LABELS, _MOST_RETURNS = 6, 4

_TELLING: tuple[Family, ...] = ("attention", "recurrent", "weights", "norm", "pool")
"""A closed block takes the colour of the first of these that it holds."""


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
        shown_for = cache(outline.shown_for)
        self.edges = edges = Edges(outline)
        self._feeds = edges.feeds
        self._uses = Counter(source for feeds in self._feeds.values() for source, _ in feeds)
        self._notes: Mapping[int, str] = {}
        self._shares = among_near_copies(outline.root, layers)
        """For a layer that only some of the blocks have for which it is drawn, which those are."""
        self._is_native = report.model.dialect.is_native
        self._has_tags = not (
            self._is_native or options.format == "html" or options.unfold or options.plumbing
        )
        source = SourceNames()
        self._outputs: dict[int, dict[int, str]] = {}
        for output in report.outputs:
            named = self._outputs.setdefault(shown_for(layers.numbers[output.node]), {})
            named.setdefault(
                output.output, output.name if self._is_native else output_name(output, report, source)
            )
        self._found: dict[int, list[Diagnostic]] = {}
        self._causes: dict[int, str] = {}
        self._blame: list[tuple[int, int]] = []
        self._warned: set[tuple[int, int]] = set()
        for number, found in layers.diagnostics.items():
            known = self._found.setdefault(shown_for(number), [])
            known += [each for each in found if not any(each[:3] == other[:3] for other in known[:8])]
            for each in found:
                if each.severity == "error" and each.origin in layers.numbers:
                    origin = shown_for(layers.numbers[each.origin])
                    self._causes.setdefault(origin, wording.cause(each))
                    self._blame.append((origin, shown_for(number)))
                if each.path:
                    self._warned.update(self._steps_along(each))
        self._cut = set(self._without_gradient())
        compact = self.captions.compact
        below = (
            each
            for each in report.diagnostics
            if (compact or each.node not in layers.numbers)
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

    def _steps_along(self, diagnostic: Diagnostic) -> Iterator[tuple[int, int]]:
        """The links that join the nodes of its path, which may pass through hidden plumbing."""
        numbers, shown_for = self.layers.numbers, self.outline.shown_for
        path = [numbers[id] for id in (*diagnostic.path, diagnostic.node) if id in numbers]
        on_it = set(path)
        for number in path:
            sources = (source for source, _ in self.layers.feeds(number) if source in on_it)
            yield from ((shown_for(source), shown_for(number)) for source in sources)

    def view(
        self,
        opened: Collection[Part],
        merge: bool = False,
        forks: bool = True,
        inset: tuple[Part, Mapping[int, str]] | None = None,
    ) -> View:
        """The picture with these blocks open. With `merge`, a conv, its norm and its activation are one box.

        `inset` is a block that will be cut out of it, and how the others of its kind differ in each layer.
        """
        cut, notes = inset or (None, {})
        self._notes = {**self._shares, **notes}
        is_a_figure = merge and self.captions.is_a_figure
        frames: list[Frame] = []
        units: list[tuple[list[Part], Part | None]] = []
        pending: list[tuple[Part, Part | None]] = [(part, None) for part in self.outline.root.children[::-1]]
        while pending:
            part, frame = pending.pop()
            is_frameless = part in self.frameless or (
                is_a_figure and part is not cut and self.captions.is_nameless(part)
            )
            if is_frameless and part in opened:
                pending += ((child, frame) for child in reversed(part.children))
            elif part.children and part in opened and not part.opaque:
                frames.append(self.captions.frame(part, frame.id if frame else None))
                pending += ((child, part) for child in reversed(part.children))
            elif merge and units and units[-1][1] == frame and self._merges(units[-1][0][-1], part):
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
        leaving: list[dict[Feed, set[int]]] = [{} for _ in units]
        for feed, target in crossing:
            leaving[unit_of[feed[0]]].setdefault(feed, set()).add(target)
        givens = [self._given(parts, members[i], set(leaving[i])) for i, (parts, _) in enumerate(units)]
        labels: dict[Feed, str] = {}
        for (parts, _), given, targets in zip(units, givens, leaving):
            labels.update(self._labels(parts[0], given, targets))
        for targets in leaving if cut else ():  # what enters an inset stays apart, although it has no name
            entering = [
                feed for feed, each in targets.items() if any(_within(members[t][0], cut) for t in each)
            ]
            apart = entering if len(entering) > 1 else ()
            labels |= {
                feed: f"{UNNAMED}{n}"
                for n, feed in enumerate(apart)
                if feed not in labels and not _within(feed[0], cut)
            }
        arrows: list[set[tuple[int, str]]] = [set() for _ in units]
        for feed, target in crossing:
            arrows[target].add((unit_of[feed[0]], labels.get(feed, "")))
        boxes = [
            self._box(parts, frame, members[index], givens[index], len(arrows[index]))
            for index, (parts, frame) in enumerate(units)
        ]
        warned = {(unit_of[source], unit_of[target]) for source, target in self._warned}
        links: dict[tuple[str, str, str], Link] = {}
        for (feed, target), real in crossing.items():
            index = unit_of[feed[0]]
            source, part = boxes[index], units[index][0][0]
            role = self._role(real, members[target][0]) if boxes[target].shape == "layer" else ""
            ends = source.id, boxes[target].id, labels.get(feed, "" if role in source.title else role)
            if ends not in links or not links[ends].gradient:
                value = self.layers.given(real, part.level)[0]
                links[ends] = Link(
                    *ends,
                    self._templates.whole(value),
                    feed not in self._cut,
                    shape=self._templates.sizes(value),
                    warned=(index, target) in warned,
                )
        blame = [(boxes[unit_of[origin]].id, boxes[unit_of[node]].id) for origin, node in self._blame]
        view = self._empty._replace(boxes=tuple(boxes), frames=tuple(frames), links=tuple(links.values()))
        view = with_faults_traced(view, blame)
        returns = {
            part.id: list(self._returns(part, boxes, unit_of))
            for part in self.edges.carried
            if part in opened
        }
        frames = [frame._replace(loops=bool(returns.get(frame.id))) for frame in frames]
        view = view._replace(
            frames=tuple(frames), returns=tuple(k for each in returns.values() for k in each)
        )
        view = with_tags(view) if self._has_tags else view
        view = with_equal_boxes_joined(view, cut.id if cut else None) if is_a_figure else view
        return with_forks(view) if forks and not inset else view

    def _labels(self, part: Part, given: dict[Feed, str], targets: dict[Feed, set[int]]) -> dict[Feed, str]:
        """A number says nothing of what a block gives, so its outputs share one edge unless they have names."""
        if self._is_native:
            is_numbered = self.captions.compact and part.children
            named = {feed: label for feed, label in given.items() if not (is_numbered and label.isdigit())}
            return named if _needs_labels(given, targets) and not part.found else {}
        named = {feed: given[feed] for feed in targets if self._port(feed) and feed in given}
        is_obvious = set(targets) == {(part.start, 0)} and self.layers.kind(part.start) not in SPLITS
        goes_one_way = part.children and len({frozenset(each) for each in targets.values()}) == 1
        return {} if is_obvious or goes_one_way or len(named) > _MOST_LABELS else named

    def _port(self, feed: Feed) -> str:
        """The name of one of an imported layer's several outputs, if it has one."""
        result = self.layers.entries[feed[0]].result
        name = result.ports[feed[1]] if result.ports else ""
        if name.strip("_").isdigit() and self.layers.family(feed[0]) == "recurrent":
            names = (
                ("hidden", "cell") if "cell" in self.layers.kind(feed[0]) else ("outputs", "state", "cell")
            )
            return names[min(feed[1], len(names) - 1)]
        return "" if name.strip("_").isdigit() else clipped(name, 24)

    def _returns(self, part: Part, boxes: list[Box], unit_of: dict[int, int]) -> Iterator[Link]:
        if unit_of[part.start] == unit_of[self.outline.shown_for(part.ranges[0][-1])] and not part.loops:
            return
        label = "next step" if part.loops else "to all later layers" if part.is_dense else "to the next block"
        ends = {(unit_of[feed[0]], unit_of[taker]): feed for feed, taker in self.edges.carried[part]}
        for (source, target), (number, index) in list(ends.items())[:_MOST_RETURNS]:
            value = self.layers.entries[number].result.outputs[index]
            yield Link(boxes[source].id, boxes[target].id, label, self._templates.whole(value))

    def _role(self, feed: Feed, number: int) -> str:
        """What a declared attention layer takes `feed` as, if not as its query."""
        node, edges, _ = self.layers.entries[number]
        if node.op.kind != "attention" or not self.layers.report.model.dialect.is_native:
            return ""
        slots = [e.slot for e in edges if (self.layers.numbers[e.source], e.output) == feed]
        names = signature_of(type(node.op)).names
        return names[slots[0]] if slots and 0 < slots[0] < len(names) else ""

    def _without_gradient(self) -> Iterator[Feed]:
        """The outputs through which no gradient gets back to a parameter that comes before them."""
        trained: set[Feed] = set()
        after_training: set[int] = set()
        for number, feeds in self._feeds.items():
            node, _, result = self.layers.entries[number]
            owns = bool(result.params) or self.layers.parameters(number, number + 1) != 0
            if owns or any(source in after_training for source, _ in feeds):
                after_training.add(number)
                flows = owns or any(feed in trained for feed in feeds)
                for index, output in enumerate(result.outputs):
                    if owns or (flows and output.grad_to != ()):
                        trained.add((number, index))
                    else:
                        yield number, index

    def _merges(self, before: Part, part: Part) -> bool:
        is_a_figure = self.captions.is_a_figure
        families = [self._as_a_layer(each, is_a_figure) for each in (before, part)]
        if families[0] is None or families[1] not in _FOLLOWS.get(families[0], ()):
            return False
        numbers, last = range(before.start, part.stop), before.stop - 1
        entering = {
            feed for n in range(part.start, part.stop) for feed in self._feeds.get(n, ()) if feed[0] <= last
        }
        return (
            ("norm" in families or "conv" in self.layers.kind(before.start) or not self._is_native)
            and entering == {(last, 0)}
            and (self._uses[last] == 1 if not part.children else self.layers.last_use[last] < part.stop)
            and last not in self._outputs
            and len({share_in(self._notes.get(each.start, "")) for each in (before, part)}) == 1
            and not (is_a_figure and re.search("embed|parameter", self.layers.kind(before.start)))
            and not any(self.layers.entries[n].result.unchecked for n in numbers)
            and not any(n in self._found or n in self._causes for n in numbers)
        )

    def _as_a_layer(self, part: Part, may_be_spelt_out: bool) -> Family | None:
        if part.copies > 1 or not part.children:
            return None if part.copies > 1 else self.layers.family(part.start)
        return part.stands_for if may_be_spelt_out and part.stands_for in ("norm", "activation") else None

    def _given(self, parts: Sequence[Part], numbers: Sequence[int], leaving: set[Feed]) -> dict[Feed, str]:
        """The outputs that a box lists, with their names."""
        entries = self.layers.entries
        if not self._is_native:
            returned = {(n, index) for n in numbers if n in self._outputs for index in self._outputs[n]}
            every = [(numbers[-1], index) for index in range(len(entries[numbers[-1]].result.outputs))]
            feeds = sorted(leaving | returned) or every[:1] if parts[0].children else every
            return {feed: self._outputs.get(feed[0], {}).get(feed[1]) or self._port(feed) for feed in feeds}
        if not parts[0].children:
            result = entries[numbers[-1]].result
            names = result.ports or [""] * len(result.outputs)
            return {(numbers[-1], index): clipped(name, 24) for index, name in enumerate(names)}
        used = leaving | {(n, index) for n in numbers if n in self._outputs for index in self._outputs[n]}
        given: dict[Feed, str] = {}
        taken = set()
        names_of = {p.start: p.title for p in parts[0].walk() if not p.children and p.is_named}
        for number, index in sorted(used) or [(numbers[-1], 0)][: len(entries[numbers[-1]].result.outputs)]:
            result = entries[number].result
            name = self._outputs.get(number, {}).get(index) or names_of.get(number, str(len(given)))
            name = clipped(result.ports[index] if result.ports else name.rpartition("/")[2], 20)
            given[number, index] = f"{name} ({len(given) + 1})" if name in taken else name
            taken.add(name)
        return given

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
        found = [each for number in numbers for each in self._found.get(number, ())]
        cause = next((self._causes[number] for number in numbers if number in self._causes), None)
        title, details, brief = self.captions.of_box(parts, entries, frame, bool(found or cause))
        outputs = [name for number in numbers for name in self._outputs.get(number, {}).values()]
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
            for value in self.layers.given(self._last_copy(part, feed), part.level)
        ]
        if note := self._note(numbers, part.is_chain or len(parts) > 1):
            details.append(note)
            brief = [*(each for each in brief if not (each.startswith("stride") and each in note)), note]
        if part.is_stage:  # its skips are values on the way to its last
            values = values[-1:]
        templates = wording.template_lines([(label, self._templates.whole(value)) for label, value in values])
        heading = [part.id] if part.children else [each.id for each in parts]
        lines = [*heading, *details, *templates, *reasons[:1], *(each.description for each in parts)]
        is_block = part.copies > 1 or (part.children and part.stands_for not in ("norm", "activation"))
        if self.captions.is_a_figure:
            is_block = bool(part.children and not part.stands_for) or part.parallel
        if not part.children and part.start in self.edges.running_sums and not self._is_native and frame:
            title = "Running sum" if frame.loops else f"Sum of all {frame.copies:,}"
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
        every_input = 1 < arriving == len(self._feeds[part.start]) <= 3 and not wording.numbers_of(entries[0])
        if (
            node.op.glyph
            and plain
            and every_input
            and (frame or compact or len(self.layers.entries) >= SMALL)
        ):
            named = part.label or (part.is_named and self._is_worth_naming(part))
            return box._replace(shape="sign", title=node.op.glyph, aside=part.title if named else note)
        if compact:
            is_aside = self.captions.is_a_figure and family == "weights" and bool(POSITIONS.search(title))
            is_inner = self.captions.is_a_figure and (
                part.role in ATTENTIONS or (node.label and family == "shape")
            )
            shape = (
                ""
                if is_inner or self._is_named_by_an_output(numbers[-1])
                else self._changed_shape(box, numbers, values)
            )
            aside = " · ".join(filter(None, (*brief, shape)))
            return box._replace(details=(), templates=(), aside=aside, compact=True, narrow=is_aside)
        return box

    def _note(self, numbers: list[int], is_a_chain: bool) -> str:
        """That of a block holds for all its layers. A convolution also has those of its norm and activation."""
        first, *rest = (self._notes.get(number, "") for number in numbers)
        if is_a_chain:
            return " · ".join(
                dict.fromkeys(word for note in (first, *rest) for word in note.split(" · ") if word)
            )
        return first if set(rest) <= {first} else ""

    def _is_worth_naming(self, sign: Part) -> bool:
        """An author names a residual sum only in order to refer to it, and an exporter names everything."""
        return self.layers.report.model.dialect.is_native and not self.layers.is_residual(sign.start)

    def _is_named_by_an_output(self, number: int) -> bool:
        """Whether the one box that it feeds is that of an output, which has its shape."""
        user = self.layers.last_use[number]
        return user != number and self._uses[number] == 1 and self.layers.kind(user) == OUTPUT

    def _changed_shape(self, box: Box, numbers: list[int], values: list[tuple[str, Tensor]]) -> str:
        """The shape that a compact box gives, unless it got the same."""
        feeds = (
            feed for number in numbers[:50] for feed in self.layers.feeds(number) if feed[0] < numbers[0]
        )
        got = {self._templates.sizes(self.layers.entries[n].result.outputs[index]) for n, index in feeds}
        if self.captions.is_a_figure and box.shape == "block" and values:  # the last is the one that goes on
            values = [max(reversed(values), key=lambda each: each[1].rank or 0)]
        if not values or (self._templates.sizes(values[0][1]) in got and not box.output):
            return ""
        return self._templates.brief(values[0][1], box.is_input)

    def _last_copy(self, part: Part, feed: Feed) -> Feed:
        """What a closed part really gives for `feed`, which is a layer of its first copy."""
        number, inside = feed[0], [part]
        while child := next((c for c in inside[-1].children if c.start <= feed[0] < c.stop), None):
            inside.append(child)
        for each in reversed([each for each in inside if each.copies > 1]):
            number = each.copies_of(number)[-1]
        return (number, feed[1]) if feed[1] < len(self.layers.entries[number].result.outputs) else feed


def _within(number: int, part: Part | None) -> bool:
    return part is not None and part.start <= number < part.stop


def _needs_labels(given: dict[Feed, str], targets: dict[Feed, set[int]]) -> bool:
    """Outputs get a line each, unless they are too many, or are only numbered and all go the same way."""
    together = len(targets) == len(given) and len({frozenset(each) for each in targets.values()}) == 1
    numbered = all(name.isdigit() for name in given.values())
    return len(given) > 1 and len(targets) <= wording.MOST_TEMPLATES and not (together and numbered)
