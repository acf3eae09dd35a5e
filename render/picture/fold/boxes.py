"""Makes the `View` of an outline in which some blocks are open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.op import Family, signature_of
from modelviz.render.picture.fold import wording
from modelviz.render.picture.fold.layers import Feed
from modelviz.render.picture.fold.links import with_faults_traced, with_forks
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part, shared_stem
from modelviz.render.picture.view import Box, Frame, Link, View
from modelviz.render.text.styled import clipped

_FOLLOWS: dict[Family, tuple[Family, ...]] = {"weights": ("norm", "activation"), "norm": ("activation",)}
"""Which layers merge into the one before them."""

_TELLING: tuple[Family, ...] = ("attention", "recurrent", "weights", "norm", "pool")
"""A closed block takes the colour of the first of these that it holds."""

_SIGNS_FROM = 12
"""A model of fewer layers has room to spell out its sums."""


class Views:
    """What the views of one outline have in common is worked out once."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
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
        for number, found in layers.diagnostics.items():
            known = self._found.setdefault(shown_for(number), [])
            known += [each for each in found if not any(each[:3] == other[:3] for other in known[:8])]
            for each in found:
                if each.severity == "error" and each.origin in layers.numbers:
                    origin = shown_for(layers.numbers[each.origin])
                    self._causes.setdefault(origin, wording.cause(each))
                    self._blame.append((origin, shown_for(number)))
        self._cut = set(self._without_gradient())
        self._parameters = cache(layers.parameters)
        elsewhere = (each for each in report.diagnostics if each.node not in layers.numbers)
        description = wording.description(report, report.parameters)
        self._empty = View(
            clipped(report.model.name, 200), description, (), (), (), wording.messages(elsewhere)
        )

    def view(self, opened: Collection[Part], merge: bool = False) -> View:
        """The picture with these blocks open. With `merge`, a conv, its norm and its activation are one box."""
        frames: list[Frame] = []
        units: list[tuple[list[Part], str | None]] = []
        pending: list[tuple[Part, str | None]] = [(part, None) for part in self.outline.root.children[::-1]]
        while pending:
            part, frame = pending.pop()
            if part.children and part in opened and not part.opaque:
                frames.append(self._frame(part, frame))
                pending += ((child, part.id) for child in reversed(part.children))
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
        arriving = Counter(target for _, target in crossing)
        boxes, labels = [], {}
        for index, (parts, frame) in enumerate(units):
            given = self._given(parts, members[index], set(leaving[index]))
            labels.update(given if _needs_labels(given, leaving[index]) else {})
            boxes.append(self._box(parts, frame, members[index], given, arriving[index]))
        links: dict[tuple[str, str, str], Link] = {}
        for (feed, target), real in crossing.items():
            source = boxes[unit_of[feed[0]]]
            role = self._role(real, members[target][0]) if boxes[target].shape == "layer" else ""
            ends = source.id, boxes[target].id, labels.get(feed, "" if role in source.title else role)
            if ends not in links or not links[ends].gradient:
                links[ends] = Link(*ends, self._template(real), feed not in self._cut)
        blame = [(boxes[unit_of[origin]].id, boxes[unit_of[node]].id) for origin, node in self._blame]
        view = self._empty._replace(boxes=tuple(boxes), frames=tuple(frames), links=tuple(links.values()))
        return with_forks(with_faults_traced(view, blame))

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
            )
            and self._feeds[part.start] == [(before.start, 0)]
            and self._uses[before.start] == 1
            and before.start not in self._outputs
            and not (first.result.unchecked or second.result.unchecked)
            and not any(n in self._found or n in self._causes for n in (before.start, part.start))
        )

    def _template(self, feed: Feed) -> str:
        return clipped(self.layers.entries[feed[0]].result.outputs[feed[1]], 160)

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
        names_of = {part.start: part.name for part in parts[0].walk() if not part.children}
        for number, index in sorted(feeds) or [(numbers[-1], 0)][: len(entries[numbers[-1]].result.outputs)]:
            result = entries[number].result
            name = clipped(result.ports[index] if result.ports else names_of[number], 20)
            given[number, index] = f"{name} ({len(given) + 1})" if name in taken else name
            taken.add(name)
        return given

    def _box(
        self,
        parts: Sequence[Part],
        frame: str | None,
        numbers: list[int],
        given: dict[Feed, str],
        arriving: int,
    ) -> Box:
        part = parts[0]
        entries = [self.layers.entries[number] for number in numbers]
        node, _, result = entries[0]
        name, family = part.name, node.op.family
        if part.children:
            families = {entry.node.op.family for entry in entries}
            family = part.stands_for or next((each for each in _TELLING if each in families), "other")
            kind = "" if part.name.startswith(part.kind) else clipped(part.kind)
            details = [kind, counted(part.period, "layer")]
        elif len(parts) > 1:
            stem = shared_stem([each.name for each in parts])
            name = stem if name.removeprefix(stem)[1:].isalpha() and len(stem) > len(node.op.kind) else name
            followers = " ".join(f"→ {wording.follower(entry)}" for entry in entries[1:])
            details = [wording.operation(entries[0]), followers]
        else:
            details = [wording.operation(entries[0], name)]
        details.append(self._parameter_count(part, parts[-1]))
        if not part.children:
            owner = node.shares or next((param.owner for param in result.params if param.owner), None)
            details += [f"shares {clipped(owner)}"] * bool(owner and result.params)
            details += ["frozen"] * (not node.trainable and bool(result.params))
        outputs = [name for number in numbers for name in self._outputs.get(number, {}).values()]
        if outputs:
            own = len(outputs) > 1 or any(outputs[0].startswith(entry.node.id) for entry in entries)
            details.append("output" if own else f"output {clipped(outputs[0], 40)}")
        reasons = [entry.result.unchecked for entry in entries if entry.result.unchecked]
        if reasons:
            details.append(f"{len(reasons):,} unchecked" if part.children else "unchecked")
        named = [(label, self._template(self._last_copy(part, feed))) for feed, label in given.items()]
        found = [each for number in numbers for each in self._found.get(number, ())]
        cause = next((self._causes[number] for number in numbers if number in self._causes), None)
        box = Box(
            part.id,
            "block" if part.children or part.copies > 1 else "layer",
            frame,
            _title(name, part),
            tuple(filter(None, details)),
            wording.template_lines(named),
            family,
            wording.messages(found, None if part.children else node.id),
            cause,
            bool(outputs),
            bool(reasons),
            nodes=tuple(entry.node.id for entry in entries),
            is_input=node.op.kind == "input",
        )
        heading = [f"{each.id}: {wording.operation(entry)}" for each, entry in zip(parts, entries)]
        lines = [*([part.id] if part.children else heading), *box.details[1:], *box.templates, *reasons[:1]]
        box = box._replace(tooltip="\n".join(clipped(line, 300) for line in lines))
        plain = box.shape == "layer" and not (found or cause or outputs or reasons)
        if (
            node.op.glyph
            and plain
            and 1 < arriving <= 3
            and (frame or len(self.layers.entries) >= _SIGNS_FROM)
        ):
            return box._replace(shape="sign", title=node.op.glyph)
        return box

    def _frame(self, part: Part, parent: str | None) -> Frame:
        detail = self._parameter_count(part, part)
        ends = part.start + part.period - 1, part.stop - 1
        first, last = (", ".join(map(str, self.layers.entries[end].result.outputs)) for end in ends)
        if last != first:
            detail = f"the last gives {clipped(last)}"
        lines = [part.id, part.kind, counted(part.period, "layer"), detail]
        tooltip = "\n".join(clipped(line, 300) for line in lines if line)
        if self.layers.report.model.dialect.is_native and part.kind not in part.name:
            detail = " · ".join(filter(None, (clipped(part.kind), detail)))
        return Frame(part.id, parent, _title(part.name, part), detail, part.copies, tooltip)

    def _last_copy(self, part: Part, feed: Feed) -> Feed:
        """What a closed part really gives for `feed`, which is a layer of its first copy."""
        number, inside = feed[0], [part]
        while inside:
            number += inside[0].stop - inside[0].start - inside[0].period
            inside = [child for child in inside[0].children if child.start <= feed[0] < child.stop]
        return (number, feed[1]) if feed[1] < len(self.layers.entries[number].result.outputs) else feed

    def _parameter_count(self, first: Part, last: Part) -> str:
        total = self._parameters(first.start, last.stop)
        if first.copies > 1 and total != 0:
            each = self._parameters(first.start, first.start + first.period)
            if each * first.copies == total and (words := wording.parameter_count(each)):
                return f"{words} each"
        return wording.parameter_count(total)


def _needs_labels(given: dict[Feed, str], targets: dict[Feed, set[int]]) -> bool:
    """Outputs get a line each, unless they are too many, or are only numbered and all go the same way."""
    together = len(targets) == len(given) and len({frozenset(each) for each in targets.values()}) == 1
    numbered = all(name.isdigit() for name in given.values())
    return len(given) > 1 and len(targets) <= wording.MOST_TEMPLATES and not (together and numbered)


def _title(name: str, part: Part) -> str:
    times = f" × {part.copies:,}" + " in parallel" * part.parallel if part.copies > 1 else ""
    return clipped(name) + times
