"""Makes one box: its shape, its colour and its words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.edges import Edges
from modelviz.render.picture.fold.faults import Faults
from modelviz.render.picture.fold.layers import OUTPUT, SPLITS, STEPS, Feed, Layers
from modelviz.render.picture.fold.parts import ATTENTIONS, Part
from modelviz.render.picture.fold.ports import Ports
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.captions import SMALL, Captions, with_times
from modelviz.render.picture.fold.words.classes import adaptive_norm
from modelviz.render.picture.fold.words.differences import (
    RULES,
    for_a_block,
    for_a_chain,
    in_a_figure,
    share_in,
)
from modelviz.render.picture.fold.words.names import POSITIONS, is_telling, name_words, own_name, uncalled
from modelviz.render.picture.fold.words.operations import known
from modelviz.render.picture.fold.words.resampling import resampling_in
from modelviz.render.picture.fold.words.wording import shortened
from modelviz.render.picture.view import Box
from modelviz.render.text.styled import clipped

_TELLING: tuple[Family, ...] = ("attention", "recurrent", "weights", "norm", "pool")
"""A closed block takes the colour of the first of these that it holds."""


class Unit(NamedTuple):
    """What one box stands for."""

    parts: list[Part]
    """One part, or a layer and those that are merged into it."""
    numbers: list[int]
    """Their layers. Of a repeat, those of the first copy."""
    frame: Part | None


class Boxes:
    def __init__(
        self, layers: Layers, edges: Edges, captions: Captions, faults: Faults, ports: Ports
    ) -> None:
        self._layers, self._edges, self._captions = layers, edges, captions
        self._faults, self._ports, self._templates = faults, ports, captions.templates
        self._is_native = layers.report.model.dialect.is_native
        self._uses = Counter(source for each in edges.feeds.values() for source, _ in each)

    def of(
        self, unit: Unit, given: dict[Feed, str], arriving: int, notes: Mapping[int, str], times: str | None
    ) -> Box:
        """It lists the outputs that are `given`. `notes` say how near copies differ, and `times` how many there are."""
        parts, numbers, frame = unit
        part, entries = parts[0], [self._layers.entries[number] for number in numbers]
        node = entries[0].node
        found = [each for number in numbers for each in self._faults.found.get(number, ())]
        cause = next((self._faults.causes[n] for n in numbers if n in self._faults.causes), None)
        title, details, brief, copies, summary = self._captions.of_box(
            parts, entries, frame, bool(found or cause)
        )
        title = with_times(title, part, copies, times)
        outputs = [name for number in numbers for name in self._ports.outputs.get(number, {}).values()]
        if outputs:
            own = len(outputs) > 1 or any(outputs[0].startswith(entry.node.id) for entry in entries)
            is_unnamed = own or outputs[0] in ("", "output") or outputs[0].isdigit()
            details.append("output" if is_unnamed else f"output {clipped(outputs[0], 40)}")
        reasons = [entry.result.unchecked for entry in entries if entry.result.unchecked]
        if reasons:
            details.append(f"{len(reasons):,} unchecked" if part.children else "unchecked")
        level = part.children[-1].level if part.is_stage and self._captions.is_a_figure else part.level
        values = [
            (label, value)
            for feed, label in given.items()
            for value in self._layers.given(self._ports.last_copy(part, feed), level)
        ]
        if part.is_stage and not (
            self._captions.is_a_figure and len(_sides(values)) > 1 and self._goes_one_way(given)
        ):
            values = values[-1:]  # its skips are values on the way to its last
        if note := self._note(unit, notes):
            details.append(note)
            is_a_figure = self._captions.is_a_figure
            title, brief = in_a_figure(title, brief, note) if is_a_figure else (title, [*brief, note])
        templates = wording.template_lines([(label, self._templates.whole(value)) for label, value in values])
        heading = [part.id] if part.children else [each.id for each in parts]
        lines = [*heading, *details, *templates, *reasons[:1], *(each.description for each in parts)]
        if not part.children and part.start in self._edges.running_sums and not self._is_native and frame:
            over_blocks: tuple[str, list[str]] = (
                f"Sum over the {counted(frame.copies, frame.turn or 'block')}",
                [],
            )
            title, said = self._captions.readers.running_sum(part.start) if frame.loops else over_blocks
            details, brief = [*said, *details], [*said, *brief]
        box = Box(
            part.id,
            "block" if self._has_more_behind(part) else "layer",
            frame.id if frame else None,
            title,
            tuple(details),
            templates,
            self._family(unit),
            wording.messages(found, None if part.children else node.id) if found else (),
            cause,
            bool(outputs),
            bool(reasons),
            "\n".join(clipped(line, 300) for line in lines if line),
            tuple(entry.node.id for entry in entries),
            is_input=node.op.kind == "input",
            stacked=part.parallel,
            operation=self._operation(unit),
            operands=len(entries[0].edges),
            copies=copies,
            summary=summary,
            variable=self._variable(unit),
        )
        if node.op.glyph and self._is_a_sign(box, unit, arriving):
            if part.label or (part.is_named and self._is_worth_naming(part)):
                return box._replace(shape="sign", title=node.op.glyph, aside=part.title)
            return box._replace(shape="sign", title=node.op.glyph, aside=_on_a_sign(note), varies=bool(note))
        return self._compact(box, unit, brief, given, values) if self._captions.compact else box

    def _operation(self, unit: Unit) -> str:
        part = unit.parts[0]
        if not self._captions.is_a_figure or part.label or part.start in self._edges.running_sums:
            return ""
        if (
            not part.children
            and self._layers.kind(part.start) == "add"
            and self._layers.takes_a_constant(part.start)
        ):
            return "Add constant"
        return known(part.kind if part.children else self._layers.kind(part.start)) or ""

    def _variable(self, unit: Unit) -> str:
        part, layers = unit.parts[-1], self._layers
        if not self._captions.is_a_figure or not layers.weighs(unit.numbers[0]):
            return ""
        node, groups = layers.entries[part.stop - 1].node, layers.report.model.groups
        calls = (
            groups[id].location for id in layers.path(node.group)[max(part.level - 1, 0) :][:1] if part.level
        )
        names = layers.source.variables(next(calls, node.location)) or (own_name(part.name),)
        return clipped(" ".join(name_words(names[0])), 20) if len(names) == 1 else ""

    def _family(self, unit: Unit) -> Family:
        part = unit.parts[0]
        if not part.children:
            return self._layers.family(part.start)
        if self._captions.is_a_figure and adaptive_norm(part.kind):
            return "norm"
        families = set(map(self._layers.family, unit.numbers))
        blocks = (each for each in part.walk() if each.children)
        if part.attends or any("attention" in f"{each.kind} {each.title}".lower() for each in blocks):
            families.add("attention")
        return part.stands_for or next((each for each in _TELLING if each in families), "other")

    def _has_more_behind(self, part: Part) -> bool:
        if not self._captions.is_a_figure:
            return part.copies > 1 or bool(part.children and part.stands_for not in ("norm", "activation"))
        is_a_layer = part.stands_for or self._captions.readers.structures.one_layer(part)
        return bool(part.children and not is_a_layer) or part.parallel

    def _is_a_sign(self, box: Box, unit: Unit, arriving: int) -> bool:
        """Whether it is a sum or a product with nothing to say, and an arrow for each operand."""
        part, layers = unit.parts[0], self._layers
        entry, feeds = layers.entries[part.start], self._edges.feeds.get(part.start, ())
        if part.children or box.shape == "block" or entry.node.label in STEPS:
            return False
        sources = len(feeds) if self._is_native else len({number for number, _ in feeds})
        every_input = (
            1 < arriving <= 3 and arriving in (sources, len(feeds)) and not wording.numbers_of(entry)
        )
        is_plain = not (box.messages or box.cause or box.output or box.unchecked)
        return (
            is_plain
            and every_input
            and bool(unit.frame or self._captions.compact or len(layers.entries) >= SMALL)
        )

    def _compact(
        self, box: Box, unit: Unit, brief: list[str], given: dict[Feed, str], values: list[tuple[str, Tensor]]
    ) -> Box:
        """With all its words beside its title."""
        part, layers, is_a_figure = unit.parts[0], self._layers, self._captions.is_a_figure
        is_a_stage = is_a_figure and self._captions.named_in(part)
        first, last = resampling_in(part, layers) if is_a_stage else ("", "")
        first = "" if is_telling(part.name) and not uncalled(part.name)[-1].isdigit() else first
        if is_a_figure and part.is_stage and not (first or last) and box.shape == "block":
            first, last = self._captions.insides.around(part)
        is_a_step = layers.entries[part.start].node.label and box.family == "shape"
        is_inner = is_a_figure and (part.role in ATTENTIONS or is_a_step)
        is_silent = is_inner or self._is_named_by_an_output(unit.numbers[-1])
        is_silent = is_silent or (is_a_figure and self._is_fitted(part))
        shape = "" if is_silent else self._changed_shape(box, unit.numbers, values)
        if is_a_figure and box.shape == "block":
            if shape and (names := self._ports.bundled(part, given)):
                shape = "gives " + ", ".join(names)  # one size would pass for all
            if (count := len(_sides(values))) > 2 or (count == 2 and self._goes_one_way(given)):
                shape = f"{count} scales"
        if last:  # the size at which it works, which is that of its skips
            shape = self._templates.brief(layers.entries[part.children[-1].start - 1].result.outputs[0])
        brief = [word for word in brief if not (shape and word.startswith("pooled to") and not part.children)]
        aside = " · ".join(filter(None, (first and f"{first} first", *brief, shape, last and f"then {last}")))
        is_a_table = not self._edges.feeds.get(part.start) and box.title.endswith("embedding")
        is_aside = is_a_figure and box.family == "weights" and bool(POSITIONS.search(box.title) or is_a_table)
        return box._replace(details=(), templates=(), aside=aside, compact=True, narrow=is_aside)

    def _is_fitted(self, part: Part) -> bool:
        """Whether it is a table of positions that is cut or resized unseen, so that its size would look wrong."""
        layers, user = self._layers, self._layers.last_use[part.start]
        if (
            layers.kind(part.start) != "parameter"
            or layers.kind(user) != "add"
            or not POSITIONS.search(part.id)
        ):
            return False
        own, total = (set(layers.entries[n].result.outputs[0].shape or ()) for n in (part.start, user))
        return not own <= {1, *total}

    def _goes_one_way(self, given: Collection[Feed]) -> bool:
        """Whether its values are used up at about the same place, unlike a skip and what goes on."""
        uses = [self._layers.last_use[number] for number, _ in given]
        return 4 * (max(uses) - min(uses)) < len(self._layers.entries)

    def _note(self, unit: Unit, notes: Mapping[int, str]) -> str:
        """That of a block holds for all its layers. A convolution also has those of its norm and activation."""
        first, *rest = (notes.get(number, "") for number in unit.numbers)
        if unit.parts[0].is_chain or len(unit.parts) > 1:
            rest = [
                note
                if share_in(note) in ("", share_in(first))
                else f"{shortened(self._layers.entries[n].node.op.kind)} {share_in(note)}"
                for n, note in zip(unit.numbers[1:], rest)
            ]
            return for_a_chain([first, *rest])
        return for_a_block([first, *rest])

    def _is_worth_naming(self, sign: Part) -> bool:
        """An author names a residual sum only in order to refer to it, and an exporter names everything."""
        return self._layers.report.model.dialect.is_native and not self._layers.is_residual(sign.start)

    def _is_named_by_an_output(self, number: int) -> bool:
        """Whether the one box that it feeds is that of an output, which has its shape."""
        user = self._layers.last_use[number]
        return user != number and self._uses[number] == 1 and self._layers.kind(user) == OUTPUT

    def _changed_shape(self, box: Box, numbers: list[int], values: list[tuple[str, Tensor]]) -> str:
        """The shape that a compact box gives, unless it got the same."""
        feeds = sorted(
            {f for number in numbers[:50] for f in self._layers.feeds(number) if f[0] < numbers[0]}
        )
        shapes = [self._templates.sizes(self._layers.entries[n].result.outputs[index]) for n, index in feeds]
        takes_a_skip = self._captions.is_a_figure and box.shape == "block" and all(len(s) > 3 for s in shapes)
        got = set(shapes[-1:] if takes_a_skip else shapes)
        if self._captions.is_a_figure:  # a hidden change of layout is not this box's doing
            first = self._layers.entries[numbers[0]]
            if box.shape == "layer" and not (box.family == "shape" and first.node.label):
                got |= {self._templates.sizes(self._layers.report.carried(edge)) for edge in first.edges}
            last = self._layers.entries[numbers[-1]].result.outputs[:1]
            if (
                not box.output
                and box.copies == 1
                and any(self._templates.sizes(value) in got for value in last)
            ):
                return ""
        if self._captions.is_a_figure and box.shape == "block" and values:  # the last is the one that goes on
            values = [max(reversed(values), key=lambda each: each[1].rank or 0)]
        is_a_split = len(numbers) == 1 and self._layers.kind(numbers[0]) in SPLITS
        if is_a_split and len({self._templates.sizes(value) for _, value in values}) > 1:
            return ""  # the size of one part would pass for that of each
        if not values or (self._templates.sizes(values[0][1]) in got and not box.output):
            return ""
        if self._captions.is_a_figure and not (
            box.is_input or box.output or self._templates.is_plain(values[0][1])
        ):
            return ""
        return self._templates.brief(values[0][1], box.is_input)


def _on_a_sign(note: str) -> str:
    return next((rule for rule in RULES if rule in note), note)


def _sides(values: list[tuple[str, Tensor]]) -> set[Size]:
    """Of the images among them, if they all have about the same proportions."""
    planes = {value.shape[2:] for _, value in values if value.shape and len(value.shape) == 4} - {(1, 1)}
    ratios = {round(a / b, 1) for a, b in planes if isinstance(a, int) and isinstance(b, int) and b}
    return {plane[0] for plane in planes} if len(ratios) < 2 or len(planes) > 2 else set()
