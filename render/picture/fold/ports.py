"""The values that leave a box: which they are, and what they and their edges are called."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from modelviz.graphlib.ir.op import signature_of
from modelviz.render.picture.fold.layers import OUTPUT, SPLITS, Feed
from modelviz.render.picture.fold.links import PART, UNNAMED
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.tidy.outputs import output_name
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.names import are_telling, as_variable, is_telling
from modelviz.render.picture.fold.words.templates import Templates
from modelviz.render.text.styled import clipped

_MOST_LABELS, MOST_SHAPES = 6, 5


class Ports:
    def __init__(self, outline: Outline, compact: bool, templates: Templates) -> None:
        self._templates = templates
        self._layers = layers = outline.layers
        self._compact = compact
        report, shown_for = layers.report, outline.shown_for
        self._is_native = report.model.dialect.is_native
        self.outputs: dict[int, dict[int, str]] = {}
        """The names of the model's outputs, by the layer that is drawn for each."""
        for output in report.outputs:
            named = self.outputs.setdefault(shown_for(layers.numbers[output.node]), {})
            named.setdefault(
                output.output, output.name if self._is_native else output_name(output, report, layers.source)
            )

    def given(self, parts: Sequence[Part], numbers: Sequence[int], leaving: set[Feed]) -> dict[Feed, str]:
        """The outputs that a box lists, with their names."""
        entries = self._layers.entries
        if not self._is_native:
            returned = {(n, index) for n in numbers if n in self.outputs for index in self.outputs[n]}
            every = [(numbers[-1], index) for index in range(len(entries[numbers[-1]].result.outputs))]
            feeds = sorted(leaving | returned) or every[:1] if parts[0].children else every
            return {feed: self.outputs.get(feed[0], {}).get(feed[1]) or self._port(feed) for feed in feeds}
        if not parts[0].children:
            result = entries[numbers[-1]].result
            names = result.ports or [""] * len(result.outputs)
            return {(numbers[-1], index): clipped(name, 24) for index, name in enumerate(names)}
        used = leaving | {(n, index) for n in numbers if n in self.outputs for index in self.outputs[n]}
        given: dict[Feed, str] = {}
        taken = set()
        names_of = {p.start: p.title for p in parts[0].walk() if not p.children and p.is_named}
        for number, index in sorted(used) or [(numbers[-1], 0)][: len(entries[numbers[-1]].result.outputs)]:
            result = entries[number].result
            name = self.outputs.get(number, {}).get(index) or names_of.get(number, str(len(given)))
            name = clipped(result.ports[index] if result.ports else name.rpartition("/")[2], 20)
            given[number, index] = f"{name} ({len(given) + 1})" if name in taken else name
            taken.add(name)
        return given

    def labels(self, part: Part, given: dict[Feed, str], targets: dict[Feed, set[int]]) -> dict[Feed, str]:
        """A number says nothing of what a block gives, so its outputs share one edge unless they have names."""
        if self._is_native:
            is_numbered = self._compact and part.children
            named = {feed: label for feed, label in given.items() if not (is_numbered and label.isdigit())}
            return named if _needs_labels(given, targets) and not part.found else {}
        named = {feed: given[feed] for feed in targets if self._port(feed) and feed in given}
        is_obvious = set(targets) == {(part.start, 0)} and self._layers.kind(part.start) not in SPLITS
        go_on = all(self._layers.kind(self._layers.last_use[number]) != OUTPUT for number, _ in targets)
        go_apart = go_on and 1 < len(targets) <= MOST_SHAPES and _are_disjoint(list(targets.values()))
        if part.children and not named and go_apart:
            values = {feed: self._layers.given(self.last_copy(part, feed), part.level)[0] for feed in targets}
            shapes = {feed: self._templates.brief(value) for feed, value in values.items()}
            variables = {feed: self._variable(feed, part.level).lower() for feed in targets}
            are_named = len(targets) > 2 or all(variables.values())  # of three, the main one needs no name
            if self._compact and are_named and len(set(variables.values())) == len(targets):
                return variables
            if len(set(shapes.values())) == len(shapes):  # or else one forked edge would carry both
                return shapes
            blocks = sum(each.copies for each in part.walk() if each.children and not each.stands_for)
            word = "level" if 2 < len(targets) < blocks else "output"
            return {feed: f"{word} {at}" for at, feed in enumerate(sorted(targets), 1) if self._compact}
        if self._compact and self._layers.kind(part.start) in SPLITS and not (named or part.children):
            return self._parts_of_a_split(part.start, targets)
        if self._compact:
            named = {
                feed: re.sub("hidden_states_.*", "x", name).replace("_", " ") for feed, name in named.items()
            }
        goes_one_way = part.children and len({frozenset(each) for each in targets.values()}) == 1
        return {} if is_obvious or goes_one_way or len(named) > _MOST_LABELS else named

    def _parts_of_a_split(self, split: int, targets: dict[Feed, set[int]]) -> dict[Feed, str]:
        """On one forked line, several boxes would seem to take the same part. Equal layers are one stack."""
        layers, takers = self._layers, list(targets.values())
        if not (len(set().union(*takers)) > 2 and _are_disjoint(takers) and 1 < len(takers) < MOST_SHAPES):
            return {}
        later = filter(layers.weighs, range(split + 1, layers.last_use[split] + 1))
        users = (n for n in later if any(feed in targets for feed in layers.feeds(n)[:1]))
        ops = Counter(layers.entries[n].node.op.describe() for n in users)
        return {feed: f"{PART}{feed[1] + 1}" for feed in targets if max(ops.values(), default=0) < 3}

    def bundled(self, part: Part, feeds: Collection[Feed]) -> list[str]:
        """The variables of a few values of unequal shape that leave a closed block on one edge."""
        values = [self._layers.given(feed, part.level)[0] for feed in feeds] if 1 < len(feeds) <= 3 else []
        names = (
            [self._variable(feed, part.level).lower() for feed in feeds]
            if len({v.shape for v in values}) > 1
            else []
        )
        return names if len(set(names) - {""}) == len(feeds) else []

    def kept_apart(self, part: Part, feeds: Sequence[Feed]) -> dict[Feed, str]:
        """Labels for what one box gives to an inset: their variables if those differ, and else only numbers."""
        if len(feeds) < 2:
            return {}
        names = [self._variable(feed, part.level) for feed in feeds]
        are_named = all(names) and len(set(names)) == len(names)
        return {feed: f"{UNNAMED}{n} {names[n] * are_named}" for n, feed in enumerate(feeds)}

    def _variable(self, feed: Feed, level: int) -> str:
        """The one that holds it as it leaves its block."""
        nodes = self._layers.report.nodes
        places = (nodes[id].node.location for id, _ in self._layers.leaving(feed, level))
        names = {name for place in places for name in self._layers.source.variables(place) or [""]}
        for group in self._layers.path(self._layers.entries[feed[0]].node.group)[level:][:1] if level else ():
            outer = self._layers.source.variables(self._layers.report.model.groups[group].location)
            names = set(outer) if len(outer) == 1 else names
        return clipped(as_variable(min(names)), 30) if len(names) == 1 and is_telling(min(names)) else ""

    def _port(self, feed: Feed) -> str:
        """The name of one of an imported layer's several outputs, if it has one."""
        result = self._layers.entries[feed[0]].result
        name = result.ports[feed[1]] if result.ports else ""
        if name.strip("_").isdigit() and self._layers.family(feed[0]) == "recurrent":
            names = (
                ("hidden", "cell") if "cell" in self._layers.kind(feed[0]) else ("outputs", "state", "cell")
            )
            at = sum(
                value.dtype != "i64" for value in result.outputs[: feed[1]]
            )  # packed, it also gives lengths
            return names[min(at, len(names) - 1)]
        if feed[1] == 1 and "maxpool" in self._layers.kind(feed[0]).replace("_", ""):
            return "indices"
        is_cryptic = self._compact and self._layers.kind(feed[0]) in SPLITS and not are_telling(result.ports)
        return "" if name.strip("_").isdigit() or is_cryptic else clipped(name, 24)

    def role(self, feed: Feed, number: int) -> str:
        """What a blend takes `feed` as, or a declared attention layer, if not as its query."""
        node, edges, _ = self._layers.entries[number]
        if node.op.kind == "blend":
            return "gate" * (len(edges) == 3 and self._layers.feeds(number)[-1:] == [feed])
        if node.op.kind != "attention" or not self._layers.report.model.dialect.is_native:
            return ""
        slots = [e.slot for e in edges if (self._layers.numbers[e.source], e.output) == feed]
        names = signature_of(type(node.op)).names
        return names[slots[0]] if slots and 0 < slots[0] < len(names) else ""

    def last_copy(self, part: Part, feed: Feed) -> Feed:
        """What a closed part really gives for `feed`, which is a layer of its first copy."""
        number, inside = feed[0], [part]
        while child := next((c for c in inside[-1].children if c.start <= feed[0] < c.stop), None):
            inside.append(child)
        for each in reversed([each for each in inside if each.copies > 1]):
            number = each.copies_of(number)[-1]
        return (number, feed[1]) if feed[1] < len(self._layers.entries[number].result.outputs) else feed


def _are_disjoint(sets: Sequence[set[int]]) -> bool:
    return sum(map(len, sets)) == len(set().union(*sets))


def _needs_labels(given: dict[Feed, str], targets: dict[Feed, set[int]]) -> bool:
    """Outputs get a line each, unless they are too many, or are only numbered and all go the same way."""
    together = len(targets) == len(given) and len({frozenset(each) for each in targets.values()}) == 1
    numbered = all(name.isdigit() for name in given.values())
    return len(given) > 1 and len(targets) <= wording.MOST_TEMPLATES and not (together and numbered)
