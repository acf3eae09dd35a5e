"""A diff as a picture: the new model with the removed layers put back, folded wherever nothing was edited."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import TypeAlias

from modelviz.graphlib.analysis.diff.changes import Change, Diff, templates
from modelviz.graphlib.analysis.diff.outline import Outline, Part, describe
from modelviz.graphlib.analysis.diff.rows import lasting_groups, row_of, without_indices
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import counted
from modelviz.render.listings.diff import SIGNS, growth, headline, spell_edit, totals
from modelviz.render.picture.fold.links import with_forks
from modelviz.render.picture.fold.words.titles import is_numbered
from modelviz.render.picture.view import Box, Frame, Link, Message, View
from modelviz.render.text.styled import clipped

MOST_BOXES = 400

_Unit: TypeAlias = tuple[Sequence[Part], bool]
"""Parts that are drawn as one, and whether they are copies of each other."""


def diff_view(diff: Diff) -> View:
    drawing = _Drawing(diff)
    lines = [headline(diff), *(f"{what}: {a} → {b}" for what, a, b in totals(diff) if a != b)]
    view = View(
        clipped(diff.new.report.model.name),
        clipped("; ".join(lines), 400),
        tuple(drawing.boxes),
        tuple(drawing.frames),
        tuple(drawing.links()),
        tuple(Message("note", clipped(line, 200)) for line in lines),
    )
    return with_forks(view)


class _Drawing:
    def __init__(self, diff: Diff) -> None:
        self.diff = diff
        self.boxes: list[Box] = []
        self.frames: list[Frame] = []
        self._changes = {change.new or change.old: change for change in diff.changes}
        self._lasting = lasting_groups(diff.old) | lasting_groups(diff.new)
        self._edited: set[Part] = set()
        """The parts that are added, removed or edited, and the groups of the new model around them."""
        self._removed: dict[Part, list[tuple[Part | None, Part]]] = {}
        """For a group of the new model: what was removed from it, each with the layer that it followed."""
        self._box_of: dict[Part, int] = {}
        self._stand_ins: dict[Part, Part] = {}
        """For a layer in a later copy, its like in the copy that is drawn."""
        self._rewired: set[int] = set()
        """The boxes whose layers take other inputs than before."""
        self._mark()
        pending: list[tuple[_Unit, str | None]] = [(([diff.new.root], True), None)]
        while pending:
            (parts, alike), frame = pending.pop()
            first = parts[0]
            if first.parent is None or (first in self._edited and first in self._lasting):
                inner = self._frame(parts, frame)
                pending += ((unit, inner) for unit in reversed([*self._units(first)]))
            else:
                self._box(parts, alike, frame)

    def _mark(self) -> None:
        latest = None
        for layer in self.diff.old.layers.values():
            latest = layer.twin or latest
            whole = layer
            while not layer.twin and whole.parent and whole.parent not in self._lasting:
                whole = whole.parent
            if not layer.twin and whole not in self._edited:
                home = next(group.twin for group in _around(whole) if group.twin in self._lasting)
                assert home
                self._removed.setdefault(home, []).append((latest, whole))
                self._edited.update((whole, home, *_around(home)))
        for part, change in self._changes.items():
            if part and change.new and (change.edits or not change.old):
                self._edited.update((part, *_around(part)))

    def _members(self, group: Part) -> list[Part]:
        """Its members, with each removed one after the member that it followed."""
        after: dict[Part | None, list[Part]] = {}
        for latest, removed in self._removed.get(group, ()):
            holder = latest and next((p for p in (latest, *_around(latest)) if p.parent is group), None)
            after.setdefault(holder, []).append(removed)
        return [
            each for member in (None, *group.members) for each in (member, *after.get(member, ())) if each
        ]

    def _layers(self, part: Part) -> list[Part]:
        layers, pending = [], [part]
        while pending:
            part = pending.pop()
            layers += [part] * bool(part.entry)
            pending += reversed(self._members(part)) if part.members else ()
        return layers

    def _units(self, group: Part) -> Iterator[_Unit]:
        for edited, members in groupby(self._members(group), self._edited.__contains__):
            run = list(members)
            if edited:
                yield from ((list(copies), True) for _, copies in groupby(run, self._look))
            elif group.repeat is not None:
                yield run, True
            else:
                yield run[:1], True
                yield from ((parts, len(parts) == 1) for parts in self._stretches(run[1:-1]))
                yield from ([(run[-1:], True)] if run[1:] else ())

    def _stretches(self, run: list[Part]) -> Iterator[list[Part]]:
        """Cuts `run` into stretches that take only what their first part takes, and give only what their last gives."""
        place = {layer.id: index for index, part in enumerate(run) for layer in self._layers(part)}
        sources: list[set[int | str]] = [set() for _ in run]
        last_use = list(range(len(run)))
        for index, part in enumerate(run):
            for layer in self._layers(part):
                edges = layer.entry.edges if layer.entry else ()
                sources[index].update(place.get(edge.source, edge.source) for edge in edges)
                uses = (place.get(user or "", len(run)) for user in self._users.get(layer.id, ()))
                last_use[index] = max([last_use[index], *uses])
            sources[index].discard(index)
        start = 0
        while start < len(run):
            end, reach, allowed = start, last_use[start], {*sources[start], start}
            for index in range(start + 1, len(run)) if sources[start] else ():
                if run[index].kind == "input" or reach == len(run) or not sources[index] <= allowed:
                    break
                end = index if reach <= index else end
                reach = max(reach, last_use[index])
                allowed.add(index)
            yield run[start : end + 1]
            start = end + 1

    @cached_property
    def _users(self) -> dict[str, list[str | None]]:
        """For each layer, those that it feeds in either model. None is one that is gone, or the caller."""
        users: dict[str, list[str | None]] = {output.node: [None] for output in self.diff.new.report.outputs}
        for side in self.diff.new, self.diff.old:
            for layer in side.layers.values():
                for edge in layer.entry.edges if layer.entry else ():
                    ends = side.layers[edge.source], layer
                    source, user = ends if side is self.diff.new else (end.twin for end in ends)
                    if source:
                        users.setdefault(source.id, []).append(user.id if user else None)
        return users

    def _look(self, part: Part) -> Hashable:
        """The same for neighbouring copies of a block that all changed in the same way."""
        if not (part.is_copy or (part.members and part.name.rpartition(".")[2].isdecimal())):
            return part
        return tuple(_summary(layer, self._changes.get(layer)) for layer in self._layers(part))

    def _frame(self, copies: Sequence[Part], parent: str | None) -> str | None:
        """Opens the first of `copies`, and gives the frame that its members go in."""
        group, drawn = copies[0], self._layers(copies[0]) if copies[1:] else ()
        for other in copies[1:]:
            self._stand_ins.update(zip(self._layers(other), drawn))
        if group.parent is None or group.repeat is not None:  # the copies of a repeat carry its name
            return parent
        renamed = self._changes.get(group) or (group.is_copy and self._changes.get(group.parent))
        detail = f"was {clipped(renamed.edits[0].before)}" if renamed else ""
        id = f"frame {len(self.frames)}"
        self.frames.append(Frame(id, parent, _title(copies), detail, len(copies), clipped(group.id, 300)))
        return id

    def _box(self, parts: Sequence[Part], alike: bool, frame: str | None) -> None:
        if len(self.boxes) == MOST_BOXES:
            raise ModelvizError(
                f"the picture would have more than {MOST_BOXES} boxes, which is the limit; use --format text"
            )
        part, layers = parts[0], [layer for part in parts for layer in self._layers(part)]
        self._box_of.update(dict.fromkeys(layers, len(self.boxes)))
        changes = [self._changes[layer] for layer in layers if layer in self._changes]
        status = changes[0].status if part in self._edited else None
        title, details = _title(parts), [part.kind] * (part.kind != part.name and not is_numbered(part.name))
        if not alike:
            title, details = counted(len(layers), "layer"), [f"{part.name} … {parts[-1].name}"]
        elif not part.entry:
            details.append(counted(len(layers) // len(parts), "layer"))
        elif status != "changed":
            details.append(describe(part.entry.node.op))
        if changes:
            row = row_of(part, changes)
            details += (spell_edit(edit, "→") for edit in row.edits)
            details += [f"{gain} parameters"] if (gain := growth(*row.parameters)) else []
            self._rewired.update(len(self.boxes) for edit in row.edits if edit.what == "inputs")
        self.boxes.append(
            Box(
                f"box {len(self.boxes)}",
                "layer" if layers == [part] else "block",
                frame,
                f"{SIGNS[status]} {title}" if status else title,
                tuple(clipped(detail, 80) for detail in details if detail),
                _templates(layers[-1]) if alike else (),
                tooltip=clipped(part.id, 300),
                change=status,
                is_input=part.kind == "input",
            )
        )

    def links(self) -> Iterator[Link]:
        """A link that only one model has is marked. One that led past what is now inserted is left out."""
        old, new = self._edges(self.diff.old), self._edges(self.diff.new)
        for source, target in sorted(new | old):
            a, b = self.boxes[source], self.boxes[target]
            if (source, target) in new:
                yield Link(a.id, b.id, change=None if (source, target) in old else "added")
            elif "removed" in (a.change, b.change) or target in self._rewired:
                yield Link(a.id, b.id, gradient=False, change="removed")

    def _edges(self, side: Outline) -> set[tuple[int, int]]:
        """Between boxes, and only forwards: a layer that moved up can't also be drawn where it was."""

        def drawn(layer: Part) -> Part:
            return (layer.twin or layer) if side is self.diff.old else layer

        edges = set()
        for layer in side.layers.values():
            target = self._box_of.get(drawn(layer))
            for edge in layer.entry.edges if layer.entry and target is not None else ():
                source = drawn(side.layers[edge.source])
                while source in self._stand_ins:
                    source = self._stand_ins[source]
                if target is not None and self._box_of[source] < target:
                    edges.add((self._box_of[source], target))
        return edges


def _summary(layer: Part, change: Change | None) -> Hashable:
    """What happened to a layer, without the ids that differ from one copy to the next."""
    if change is None:
        return layer.likeness
    return layer.likeness, change.status, tuple(map(without_indices, change.edits))


def _around(part: Part) -> Iterator[Part]:
    while part.parent:
        part = part.parent
        yield part


def _title(copies: Sequence[Part]) -> str:
    part = copies[0]
    count = len(copies) * (part.repeat or 1)
    name = part.parent.name if part.parent and part.is_copy else part.name
    if copies[1:] and not part.is_copy:  # blocks.0, blocks.1, ...
        name = name.rpartition(".")[0] or part.kind
    name = part.kind if is_numbered(name) else name
    return clipped(name) + f" × {count:,}" * (count > 1)


def _templates(layer: Part) -> tuple[str, ...]:
    """What it gives, after what it gave if that differs."""
    *before, now = dict.fromkeys(templates(each.entry) for each in (layer.twin, layer) if each and each.entry)
    return (*(clipped(text, 160) for text in before), "→ " * bool(before) + clipped(now, 160))
