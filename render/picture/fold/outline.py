"""Arranges a model's layers into the tree of blocks and repeats that a picture can open and close."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.ir.model import Group
from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.helpers import Helpers
from modelviz.render.picture.fold.interest import branches, is_a_backbone, is_unusual, joins
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import ATTENTIONS, SQUEEZE_EXCITE, Part, joined, repeated
from modelviz.render.picture.fold.roles import role_of
from modelviz.render.picture.fold.runs import Runs
from modelviz.render.picture.fold.see_through import SeeThrough, in_lanes
from modelviz.render.picture.fold.ungrouped import (
    with_bypassed_modules,
    with_dot_product_attention,
    with_modulated_norms,
)
from modelviz.render.picture.fold.words.classes import adaptive_norm, lists_layers
from modelviz.render.picture.fold.words.names import is_telling, uncalled
from modelviz.render.picture.fold.words.titles import give_titles, is_container, is_numbered
from modelviz.render.picture.view import Options

_WRAPPER_SHARE = 0.75
"""An imported module that holds more of its parent than this adds nothing to the picture."""

_LARGE = 60
"""In a model of this many layers, what every reader knows needn't be spelt out."""

_SPELT_OUT: tuple[tuple[Family, re.Pattern[str]], ...] = (
    ("norm", lazy_pattern(r"norm|\bln(?![a-z])", re.IGNORECASE)),
    ("activation", lazy_pattern(r"gelu|activation|(?<![a-z])act(?![a-z])", re.IGNORECASE)),
)
_AVERAGES, _SPREADS = {"mean", "reducemean"}, {"rsqrt", "sqrt", "std"}


def _unwrapped(sublayer: Part) -> list[Part]:
    """Its attention takes over a name such as `temporal_attention`."""
    for child in sublayer.children:
        if child.role in ATTENTIONS and is_telling(sublayer.name) and not is_telling(child.name):
            child.name = sublayer.name
    return sublayer.children


def _is_a_unit(block: Part, layers: Layers) -> bool:
    """Whether it is what a stage or an encoder may have several of."""
    return block.kind.endswith(("Layer", "Block")) and any(joins(each, layers) for each in block.walk())


def _is_a_formula(block: Part, layers: Layers) -> bool:
    """Whether it is mostly one long stretch of arithmetic, and its only weights are operands."""
    bundles = (c.period for c in block.children if c.found and c.stands_for == "arithmetic")
    is_long = 2 * max(bundles, default=0) > block.period >= _LARGE
    return is_long and {layers.kind(n) for n in block.ranges[0] if layers.weighs(n)} == {"parameter"}


class Outline:
    def __init__(self, report: Report, options: Options) -> None:
        self.layers = layers = Layers(report, options.plumbing)
        self._model = report.model
        self._unfold = options.unfold
        self._classes = Counter((group.parent, group.kind) for group in self._model.groups.values())
        self._uses = Counter(group.kind for group in self._model.groups.values())
        self._is_a_figure = options.style == "compact" and not self._model.dialect.is_native
        grave = ("error", "warning") if options.style != "compact" and options.depth is None else ("error",)
        self.faults = sorted(
            number for number, found in layers.diagnostics.items() if any(d.severity in grave for d in found)
        )
        """The layers that stay in sight."""
        self._is_abridged = self._is_a_figure or (
            len(layers.entries) >= _LARGE and not self._model.dialect.is_native
        )
        self._helpers = Helpers(layers) if self._is_abridged else None
        focused = [self._layers_of(block) for block in options.focus]
        asked_for = {group.id for block in options.focus if (group := self.group_named(block))}
        self._see_through = SeeThrough(layers, asked_for) if self._is_a_figure and not self._unfold else None
        firsts = [numbers[0] for numbers in focused if numbers]
        self._runs = Runs(layers, firsts, self.faults, self._is_a_figure)
        self._apart = sorted({*self.faults, *firsts, *self._causes_that_differ()})
        count = len(layers.entries)
        self.root = Part("", "", 0, count, children=self._parts(0, count, 0, ""))
        ids = set()
        for part in self.root.walk():
            while part.id in ids:
                part.id += "'"
            ids.add(part.id)
        give_titles(self.root, layers)
        self.focus = [self._part_in_focus(*each) for each in zip(options.focus, focused)]

    def _causes_that_differ(self) -> Iterator[int]:
        """The origins of errors that give something else than their twins in the first copy do."""
        nodes, numbers = self.layers.report.nodes, self.layers.numbers
        for found in self.layers.report.diagnostics:
            if found.severity == "error" and found.origin in numbers:
                origin = nodes[found.origin]
                twin = nodes.get(origin.node.twin or "", origin)
                if twin is not origin and str(twin.result.outputs) != str(origin.result.outputs):
                    yield numbers[found.origin]

    def has_fault(self, part: Part) -> bool:
        return bisect_left(self.faults, part.start) < bisect_left(self.faults, part.stop)

    def shown_for(self, number: int) -> int:
        """The layer that is drawn for layer `number`: its twin in the first copy of every repeat around it."""
        part = self.root
        while True:
            number = part.twin_of(number)
            if not part.children:
                return number
            part = part.children[bisect_right(part.children, number, key=lambda child: child.start) - 1]

    def _stretches(self, start: int, stop: int, level: int) -> Iterator[tuple[Group | None, int, int]]:
        path = self.layers.path
        for key, members in groupby(
            self.layers.entries[start:stop], lambda entry: path(entry.node.group)[level : level + 1]
        ):
            count = len(list(members))
            yield self._model.groups[key[0]] if key else None, start, start + count
            start += count

    def _members(self, start: int, stop: int, level: int, prefix: str) -> list[Part]:
        """The layers and blocks that the model itself has here."""
        parts: list[Part] = []
        for group, first, end in self._stretches(start, stop, level):
            if group is None:
                parts += (self._layer(number, prefix) for number in range(first, end))
            elif group.repeat and not group.opaque and not self._unfold and (end - first) % group.repeat == 0:
                parts += self._copies(group, group.repeat, first, end, level)
            elif self._see_through and self._see_through.holds_for(group, range(first, end)):
                parts += self._members(first, end, level + 1, group.id)
            else:
                block = self._block(group, first, end, level)
                most = end - first > _WRAPPER_SHARE * (stop - start) and block.copies == 1
                wrapper = most and not level and not (self._model.dialect.is_native or block.opaque)
                if self._is_a_figure:
                    is_apart = is_a_backbone(block, self.layers) or self._recurs(group)
                    wrapper = (wrapper and not is_apart) or self._is_thin(block)
                if wrapper and block.children and not block.stands_for:
                    parts += block.children
                else:
                    parts += in_lanes(block, self.layers) if self._see_through else [block]
        return parts

    def _parts(self, start: int, stop: int, level: int, prefix: str) -> list[Part]:
        parts = self._members(start, stop, level, prefix)
        if self._unfold:
            return parts
        parts = with_modulated_norms(parts, self.layers) if self._is_a_figure and not level else parts
        parts = self._helpers.gathered(parts) if self._helpers else parts
        parts = self._helpers.by_formula(parts) if self._helpers and self._is_a_figure else parts
        if self._is_a_figure and level:
            before, parts = set(parts), with_bypassed_modules(parts, prefix, self.layers)
            for module in set(parts) - before:
                module.stands_for = self._as_a_whole(module)
        return self._runs.arranged(parts)

    def _recurs(self, group: Group) -> bool:
        return not is_container(group.kind) and self._classes[group.parent, group.kind] > 1

    def _is_thin(self, block: Part) -> bool:
        """Whether it runs one layer with weights and a few others in turn, and is only named after such layers."""
        layers, numbers = self.layers, block.ranges[0]
        if block.copies > 1 or block.label or block.opaque or not lists_layers(block.kind):
            return False
        if len(numbers) > 5:  # its norm may be written out
            first, *rest = (c.stands_for if c.children else layers.family(c.start) for c in block.children)
            return first == "weights" and rest in (["norm"], ["norm", "activation"])
        weighted = [n for n in numbers if layers.family(n) == "weights"]
        is_a_path = all(layers.feeds(n) == [(n - 1, 0)] for n in numbers[1:])
        leads = all(layers.family(n) in ("norm", "activation") for n in numbers[:-1])
        return (
            is_a_path
            and len(weighted) == 1
            and not (leads or (is_telling(block.name) and not block.name[-1].isdigit()))
        )

    def _layer(self, number: int, prefix: str) -> Part:
        node = self.layers.entries[number].node
        name = self._model.name_within(node.id, prefix if node.id.startswith(prefix) else uncalled(prefix))
        layer = Part(node.id, name, number, number + 1, label=node.label, description=node.description)
        has_weights = bool(self.layers.entries[number].result.params)
        if node.op.family == "attention" and has_weights and not self._model.dialect.is_native:
            layer.role = role_of(layer, self.layers)
        return layer

    def _block(self, group: Group, start: int, stop: int, level: int) -> Part:
        children = self._parts(start, stop, level + 1, group.id)
        name = group.name
        if is_numbered(name) and is_container(group.kind) and not self._model.dialect.is_native:
            name = ".".join(re.split(r"[./]", group.id)[-2:])  # features.3
        block = Part(group.id, name, start, stop, group.kind, children, opaque=group.opaque, level=level + 1)
        block.label, block.description = group.label, group.description
        has_units = self._is_a_figure and children[0].found and children[0].copies > 1 and self._recurs(group)
        if len(children) == 1 and not (group.opaque or (has_units and not children[0].is_chain)):
            if self._is_a_figure and self.layers.family(start) == "norm" and stop - start == 1:
                children[0].label = children[0].label or adaptive_norm(group.kind)
            return self._as_one(block, children[0])
        block.is_chain = self._is_chain(children)
        block.stands_for = "weights" if block.is_chain else self._spelt_out(group, children)
        if group.opaque:
            return block
        if not (self._model.dialect.is_native or block.stands_for):
            block.role = role_of(block, self.layers)
            block.stands_for = self._as_a_whole(block)
            if self._is_a_figure and not (block.stands_for or self._unfold):
                children[:] = with_dot_product_attention(children, self.layers)
        for child in children:
            rest = child.name.removeprefix(f"{group.name}_")
            child.name = (
                rest
                if rest[:1].isalpha() and not (self._model.dialect.is_native or child.children)
                else child.name
            )
        largest = max(children, key=lambda child: child.period)
        is_a_row = self._is_a_figure and is_container(largest.kind) and not is_telling(largest.name)
        share = 0.5 if is_a_row and not joins(largest, self.layers) else _WRAPPER_SHARE
        wrapper = largest.period > share * (stop - start) and largest.copies == 1
        if (
            wrapper
            and largest.children
            and not (self._model.dialect.is_native or largest.opaque or largest.found or largest.stands_for)
            and not (largest.role or branches(largest, self.layers))
            and not (largest.name == "backbone" and len(children) > 2 and is_a_backbone(largest, self.layers))
            and not (
                self._is_a_figure
                and re.search("(Stage|coder)$", group.kind)
                and _is_a_unit(largest, self.layers)
            )
            and not (self._is_a_figure and is_container(group.kind) and self._is_a_design(largest))
        ):
            at = children.index(largest)
            children[at : at + 1] = largest.children
        if self._is_abridged and not self._unfold:
            attentions = [c for c in children if c.role in ATTENTIONS and c.children and c.copies == 1]
            for child in attentions:
                self._set_the_residual_apart(child)
            if any(child.attends for child in children):
                children[:] = [
                    each
                    for c in children
                    for each in (c.children if self._is_an_mlp_with_its_sum(c) else [c])
                ]
            children[:] = [
                each for c in children for each in (_unwrapped(c) if self._is_a_sublayer(c) else [c])
            ]
        return block

    def _is_a_design(self, part: Part) -> bool:
        """Whether it joins paths, or is of a class that the model uses again."""
        return bool(joins(part, self.layers)) or (self._uses[part.kind] > 2 and not is_container(part.kind))

    def _is_an_mlp_with_its_sum(self, part: Part) -> bool:
        """Closed, it would seem to have no residual."""
        layers = self.layers
        if (
            part.copies > 1
            or part.label
            or part.stands_for
            or any(c.children and not c.stands_for for c in part.children)
        ):
            return False
        steps = [
            c.stands_for or ("add" if layers.kind(c.start) == "add" else layers.family(c.start))
            for c in part.children
        ]
        return [step for step in steps if step != "norm"] == ["weights", "activation", "weights", "add"]

    def _set_the_residual_apart(self, block: Part) -> None:
        """Takes the sum and its norm out of attention, which would seem to have none."""
        layers, children = self.layers, block.children

        def is_a_norm(part: Part) -> bool:
            return (part.stands_for if part.children else layers.family(part.start)) == "norm"

        end = len(children) - 1 - is_a_norm(children[-1])
        total = children[end]
        if total.children or layers.kind(total.start) != "add":
            return
        first = int(is_a_norm(children[0]))
        if end - first > 1 and any(source < block.start for source, _ in layers.feeds(total.start)):
            inner = replace(
                block, start=children[first].start, stop=total.start, children=children[first:end]
            )
            children[first:end], block.role, block.stands_for = [inner], "", None

    def _as_a_whole(self, block: Part) -> Family | None:
        """In a figure of a large model, attention is one box. So is a long stretch of arithmetic, in any picture."""
        layers = self.layers
        if (
            block.role not in ("", SQUEEZE_EXCITE)
            and self._is_a_figure
            and len(layers.entries) >= max(_LARGE, 4 * block.period)
            and not is_unusual(block, layers)
        ):
            return "attention" if block.role in ATTENTIONS else "weights"
        is_plain = not any(
            layers.weighs(n) or layers.family(n) == "attention" for n in range(block.start, block.stop)
        )
        if self._is_a_figure and _is_a_formula(block, layers):
            return "weights"
        is_long = block.period >= (8 if self._is_a_figure else 16)
        is_long |= self._is_a_figure and {"sin", "cos"} <= set(map(layers.kind, block.ranges[0]))
        return "arithmetic" if is_plain and is_long and 2 * block.period < len(layers.entries) else None

    def _is_a_sublayer(self, part: Part) -> bool:
        """Whether it only puts a norm or a residual sum around attention, an MLP or one layer."""
        if part.copies > 1 or part.role or part.stands_for or part.label or not 1 < len(part.children) <= 4:
            return False
        around = [child for child in part.children if not child.children and not child.role]
        kinds = [
            self.layers.family(child.start)
            for child in around
            if self.layers.kind(child.start) != "add" and not self._is_a_fixed_scale(child)
        ]
        kinds += [child.stands_for or "other" for child in part.children if child.children and not child.role]
        if any(child.role for child in part.children):
            others = [kind for kind in kinds if kind != "norm"]
            projects = others == ["weights"] and any(child.role in ATTENTIONS for child in part.children[:2])
            return sum(bool(child.role) for child in part.children) == 1 and (projects or not others)
        entering = {n for child in around for n, _ in self.layers.feeds(child.start) if n < part.start}
        if kinds == ["other", "norm"] and len(entering) == 1 < len(around) - 1:
            return True
        return kinds in (["weights"], ["weights", "norm"]) and len(entering) == 2

    def _is_a_fixed_scale(self, layer: Part) -> bool:
        return self.layers.kind(layer.start) == "mul" and len(self.layers.entries[layer.start].edges) == 1

    def _as_one(self, block: Part, only: Part) -> Part:
        """A block that holds one part is that part, under the outer name and class where those say anything."""
        name, kind = block.name, only.kind
        if not self._model.dialect.is_native:
            name = only.name if is_numbered(name) and not is_container(only.kind) else name
            is_a_stage = only.children and not is_container(only.kind) and only.name in ("blocks", "layers")
            is_a_row = (
                only.copies > 1
                or is_a_stage
                or (not is_container(only.kind) and re.search(r"\d$", only.name))
            )
            kind = only.kind if is_container(block.kind) or is_a_row else block.kind
            if only.found and block.kind.endswith("Network"):  # each copy is one of its layers
                kind = block.kind.replace("Network", "Layer")
        elif only.children and only.name.startswith(name):
            name = only.name
        elif (
            (only.children or only.copies > 1) and only.name and not only.name[0].isdigit() and not only.found
        ):
            name = f"{name}/{only.name}"
        else:
            kind = only.kind or block.kind
        label, description = block.label or only.label, block.description or only.description
        return replace(only, name=name, kind=kind, label=label, description=description, level=block.level)

    def _is_chain(self, children: list[Part]) -> bool:
        """A library may keep the norm and the activation in a module of their own."""
        if not children or any(child.copies > 1 for child in children):
            return False
        may_nest = not self._model.dialect.is_native
        are_layers = all(not c.children or (may_nest and c.stands_for == "norm") for c in children)
        return are_layers and self.layers.is_chain(range(children[0].start, children[-1].stop))

    def _spelt_out(self, group: Group, children: list[Part]) -> Family | None:
        """The one layer that its author or an exporter has written as these few operators."""
        children = [each for c in children for each in (c.children if c.found and c.stands_for else [c])]
        if len(children) > 16 or any(child.children for child in children):
            return None
        entries = self.layers.entries
        ops = [entries[child.start].node.op for child in children if self.layers.feeds(child.start)]
        families, kinds = [op.family for op in ops], {op.kind.lower() for op in ops}
        if families == ["weights", "arithmetic"] and len(self.layers.feeds(children[-1].start)) == 1:
            if children[-1].label:
                return None
            return None if self._model.dialect.is_native else "weights"
        if {"weights", "attention", "recurrent"}.intersection(families):
            return None
        if families in (["norm"], ["norm", "activation"]) or (
            kinds & _AVERAGES and kinds & _SPREADS and "softmax" not in kinds
        ):
            return "norm"
        named = (family for family, name in _SPELT_OUT if name.search(f"{group.name} {group.kind}"))
        return None if self._model.dialect.is_native else next(named, None)

    def _copies(self, group: Group, count: int, start: int, stop: int, level: int) -> Iterator[Part]:
        """A `repeat`. A later copy with a fault of its own stands alone, between those before and after it."""
        size = (stop - start) // count
        within = self._apart[bisect_left(self._apart, start) : bisect_left(self._apart, stop)]
        alone = {(number - start) // size for number in within} - {0}
        cuts = sorted({0, count, *alone, *(copy + 1 for copy in alone)})
        for first, end in zip(cuts, cuts[1:]):
            copy = joined(self._parts(start + first * size, start + (first + 1) * size, level + 1, group.id))
            numbers = (
                "" if end - first == count else f"/{first}" if end - first == 1 else f"/{first}–{end - 1}"
            )
            part = repeated(copy, end - first, group.name + numbers)
            part.id = group.id + numbers if part.children or part.copies > 1 else part.id
            part.label = part.label and part.label + numbers
            part.parallel = part.copies > 1 and not self._feeds_on(start + first * size, size)
            yield part

    def _feeds_on(self, start: int, size: int) -> bool:
        """Whether the copy that begins at `start` feeds the next."""
        feeds = (
            feed for number in range(start + size, start + 2 * size) for feed in self.layers.feeds(number)
        )
        return any(start <= source < start + size for source, _ in feeds)

    def group_named(self, block: str) -> Group | None:
        """The group that has this id, or else the first with this name, kind or label."""
        groups = self._model.groups
        return groups.get(block) or next(
            (g for g in groups.values() if block in (g.name, g.kind, g.label)), None
        )

    def _layers_of(self, focus: str) -> list[int]:
        wanted = self.group_named(focus)
        path = self.layers.path
        entries = enumerate(self.layers.entries)
        return [number for number, entry in entries if wanted.id in path(entry.node.group)] if wanted else []

    def _part_in_focus(self, focus: str, numbers: list[int]) -> Part:
        blocks = [part for part in self.root.walk() if part.children]
        if numbers:
            return [part for part in blocks if part.start <= numbers[0] and numbers[-1] < part.stop][-1]
        for part in blocks:
            if focus in (part.id, part.name, part.title):
                return part
        names = list(dict.fromkeys(part.title if part.found else part.id for part in blocks[1:]))
        hint = did_you_mean(focus, names) or (f"its blocks are {listed(names)}" if names else "it has none")
        raise ModelvizError(f"{self._model.name} has no block {quote(focus)}; {hint}")
