"""Makes the `View` of an outline in which some blocks are open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.op import Family, signature_of
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.layers import Feed
from modelviz.render.picture.fold.links import with_faults_traced, with_forks
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.captions import SMALL, Captions
from modelviz.render.picture.view import Box, Frame, Link, Options, View
from modelviz.render.text.styled import clipped

_FOLLOWS: dict[Family, tuple[Family, ...]] = {"weights": ("norm", "activation"), "norm": ("activation",)}
"""Which layers merge into the one before them."""

_TELLING: tuple[Family, ...] = ("attention", "recurrent", "weights", "norm", "pool")
"""A closed block takes the colour of the first of these that it holds."""


class Views:
    """What the views of one outline have in common is worked out once."""

    def __init__(self, outline: Outline, options: Options) -> None:
        self._captions = Captions(outline, options)
        self._templates = self._captions.templates
        self.outline = outline
        self.frameless: Collection[Part] = ()
        """The blocks that open without a frame, since one would cut through a pyramid."""
        self.layers = layers = outline.layers
        report = layers.report
        shown_for = cache(outline.shown_for)
        self._feeds: dict[int, list[Feed]] = {
            part.start: [(shown_for(source), output) for source, output in layers.feeds(part.start)]
            for part in outline.root.walk()
            if not part.children and part is not outline.root
        }
        self._uses = Counter(source for feeds in self._feeds.values() for source, _ in feeds)
        self._outputs: dict[int, dict[int, str]] = {}
        for output in report.outputs:
            named = self._outputs.setdefault(shown_for(layers.numbers[output.node]), {})
            named.setdefault(output.output, output.name)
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
        compact = self._captions.compact
        below = (
            each
            for each in report.diagnostics
            if (compact or each.node not in layers.numbers)
            and each.code != "guessed-input"  # inputs are drawn
        )
        total = 0 if "params" in options.hide else report.parameters
        description = wording.description(report, total, self._templates)
        self._empty = View(
            clipped(report.model.name, 200), description, (), (), (), wording.messages(below), compact=compact
        )
        if options.title is not None:
            frozen = 0 if "params" in options.hide else self._captions.weights.frozen(0, len(layers.entries))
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

    def view(self, opened: Collection[Part], merge: bool = False, forks: bool = True) -> View:
        """The picture with these blocks open. With `merge`, a conv, its norm and its activation are one box."""
        frames: list[Frame] = []
        units: list[tuple[list[Part], Part | None]] = []
        pending: list[tuple[Part, Part | None]] = [(part, None) for part in self.outline.root.children[::-1]]
        while pending:
            part, frame = pending.pop()
            if part in self.frameless and part in opened:
                pending += ((child, frame) for child in reversed(part.children))
            elif part.children and part in opened and not part.opaque:
                frames.append(self._captions.frame(part, frame.id if frame else None))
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
            for feed, real in zip(feeds, self.layers.feeds(number))
            if unit_of[feed[0]] != unit_of[number]
        }
        leaving: list[dict[Feed, set[int]]] = [{} for _ in units]
        for feed, target in crossing:
            leaving[unit_of[feed[0]]].setdefault(feed, set()).add(target)
        givens = [self._given(parts, members[i], set(leaving[i])) for i, (parts, _) in enumerate(units)]
        labels: dict[Feed, str] = {}
        for (parts, _), given, targets in zip(units, givens, leaving):
            labels.update(given if _needs_labels(given, targets) and not parts[0].found else {})
        if self._captions.compact:  # a number says nothing of what a block gives
            labels = {
                feed: label
                for feed, label in labels.items()
                if not (label.isdigit() and units[unit_of[feed[0]]][0][0].children)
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
        return with_forks(view) if forks else view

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
        if before.stop - before.start > 1 or part.stop - part.start > 1 or before.children or part.children:
            return False
        first, second = self.layers.entries[before.start], self.layers.entries[part.start]
        return (
            second.node.op.family in _FOLLOWS.get(first.node.op.family, ())
            and (
                "norm" in (first.node.op.family, second.node.op.family)
                or "conv" in first.node.op.kind.lower()
                or (self._captions.compact and not self.layers.report.model.dialect.is_native)
            )
            and self._feeds[part.start] == [(before.start, 0)]
            and self._uses[before.start] == 1
            and before.start not in self._outputs
            and not (first.result.unchecked or second.result.unchecked)
            and not any(n in self._found or n in self._causes for n in (before.start, part.start))
        )

    def _given(self, parts: Sequence[Part], numbers: Sequence[int], leaving: set[Feed]) -> dict[Feed, str]:
        """The outputs that a box lists, with their names."""
        entries = self.layers.entries
        if not parts[0].children:
            result = entries[numbers[-1]].result
            names = result.ports or [""] * len(result.outputs)
            return {(numbers[-1], index): clipped(name, 24) for index, name in enumerate(names)}
        feeds = leaving | {(n, index) for n in numbers if n in self._outputs for index in self._outputs[n]}
        given: dict[Feed, str] = {}
        taken = set()
        names_of = {p.start: p.title for p in parts[0].walk() if not p.children and p.is_named}
        for number, index in sorted(feeds) or [(numbers[-1], 0)][: len(entries[numbers[-1]].result.outputs)]:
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
        title, details, brief = self._captions.of_box(parts, entries, frame, bool(found or cause))
        outputs = [name for number in numbers for name in self._outputs.get(number, {}).values()]
        if outputs:
            own = len(outputs) > 1 or any(outputs[0].startswith(entry.node.id) for entry in entries)
            details.append(
                "output"
                if own or outputs[0] == "output" or outputs[0].isdigit()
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
        if part.is_stage:  # its skips are values on the way to its last
            values = values[-1:]
        templates = wording.template_lines([(label, self._templates.whole(value)) for label, value in values])
        heading = [part.id] if part.children else [each.id for each in parts]
        lines = [*heading, *details, *templates, *reasons[:1], *(each.description for each in parts)]
        is_block = part.copies > 1 or (part.children and part.stands_for not in ("norm", "activation"))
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
        compact = self._captions.compact
        plain = not (is_block or part.children or found or cause or outputs or reasons)
        every_input = 1 < arriving == len(self._feeds[part.start]) <= 3 and not wording.numbers_of(entries[0])
        if (
            node.op.glyph
            and plain
            and every_input
            and (frame or compact or len(self.layers.entries) >= SMALL)
        ):
            named = part.label or (part.is_named and self._is_worth_naming(part))
            return box._replace(shape="sign", title=node.op.glyph, aside=part.title if named else "")
        if compact:
            aside = " · ".join(filter(None, (*brief, self._changed_shape(box, numbers, values))))
            return box._replace(details=(), templates=(), aside=aside, compact=True)
        return box

    def _is_worth_naming(self, sign: Part) -> bool:
        """An author names a residual sum only in order to refer to it, and an exporter names everything."""
        return self.layers.report.model.dialect.is_native and not self.layers.is_residual(sign.start)

    def _changed_shape(self, box: Box, numbers: list[int], values: list[tuple[str, Tensor]]) -> str:
        """The shape that a compact box gives, unless it got the same."""
        feeds = (
            feed for number in numbers[:50] for feed in self.layers.feeds(number) if feed[0] < numbers[0]
        )
        got = {self._templates.sizes(self.layers.entries[n].result.outputs[index]) for n, index in feeds}
        if not values or (self._templates.sizes(values[0][1]) in got and not box.output):
            return ""
        return self._templates.brief(values[0][1], box.is_input)

    def _last_copy(self, part: Part, feed: Feed) -> Feed:
        """What a closed part really gives for `feed`, which is a layer of its first copy."""
        number, inside = feed[0], [part]
        while inside:
            number += inside[0].stop - inside[0].start - inside[0].period
            inside = [child for child in inside[0].children if child.start <= feed[0] < child.stop]
        return (number, feed[1]) if feed[1] < len(self.layers.entries[number].result.outputs) else feed


def _needs_labels(given: dict[Feed, str], targets: dict[Feed, set[int]]) -> bool:
    """Outputs get a line each, unless they are too many, or are only numbered and all go the same way."""
    together = len(targets) == len(given) and len({frozenset(each) for each in targets.values()}) == 1
    numbered = all(name.isdigit() for name in given.values())
    return len(given) > 1 and len(targets) <= wording.MOST_TEMPLATES and not (together and numbered)
