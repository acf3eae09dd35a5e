"""Shortens a diff for reading: a block that is added or removed is one row, and so is a change that repeats."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from modelviz.graphlib.analysis.diff.changes import Change, Diff, Edit, Status, templates
from modelviz.graphlib.analysis.diff.outline import Outline, Part, describe
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import tensor

_INDEX = re.compile(r"(?<![^/.\[ ])(\d+)(?![^/.\], ])")
"""A number that is a whole step of a path, as in `body/3/norm` and `layers.3.norm`."""


class Row(NamedTuple):
    status: Status
    name: str
    """Such as `decoder/{0..11}/mlp`, when it stands for several."""
    kind: str
    outputs: tuple[str, str]
    """The templates before and after; empty where the layer is not there."""
    parameters: tuple[Size, Size]
    """Before and after, of all that the row stands for."""
    edits: tuple[Edit, ...] = ()
    description: str = ""
    arrays: tuple[Edit, ...] = ()
    """The parameters' templates, where nothing else in the row shows why it changed."""
    times: int = 1


def rows_of(diff: Diff) -> list[Row]:
    lasting = lasting_groups(diff.old) | lasting_groups(diff.new)
    wholes: dict[Part, list[Change]] = {}
    for change in diff.changes:
        part = change.new or change.old
        assert part
        while change.status != "changed" and part.parent and part.parent not in lasting:
            part = part.parent
        wholes.setdefault(part, []).append(change)
    alike: dict[Hashable, list[Row]] = {}
    for part, changes in wholes.items():
        row = row_of(part, changes)
        edits = tuple(map(without_indices, row.edits))
        key = row._replace(name=_INDEX.sub("*", row.name), edits=edits, parameters=(0, 0))
        alike.setdefault((key, str(row.parameters)), []).append(row)
    return [_merged(rows) for rows in alike.values()]


def lasting_groups(side: Outline) -> set[Part]:
    """The groups that hold a layer which both models have."""
    seen = {side.root}
    for layer in side.layers.values():
        group = layer.parent if layer.twin else None
        while group and group not in seen:
            seen.add(group)
            group = group.parent
    return seen


def row_of(part: Part, changes: Sequence[Change]) -> Row:
    """One row for `part`, given the changes to its layers."""
    status, edits = changes[0].status, changes[0].edits
    olds = [change.old.entry for change in changes if change.old and change.old.entry]
    news = [change.new.entry for change in changes if change.new and change.new.entry]
    description = ""
    if status != "changed":
        description = describe(part.entry.node.op) if part.entry else counted(len(changes), "layer")
        description += "" if part.repeat is None else f" in {counted(part.repeat, 'copy', 'copies')}"
        edits = tuple(_repeat_edit(part, status))
    outputs = _last_output(olds), _last_output(news)
    arrays = tuple(_array_edits(olds[0], news[0])) if olds and not edits and outputs[0] == outputs[1] else ()
    parameters = _parameters(olds), _parameters(news)
    return Row(status, part.id, part.kind, outputs, parameters, edits, description, arrays)


def _array_edits(old: NodeReport, new: NodeReport) -> Iterator[Edit]:
    """By position: an exporter numbers its weights anew each time."""
    for a, b in zip_longest(old.result.params, new.result.params):
        before, after = (str(tensor(param.dtype, param.shape)) if param else "none" for param in (a, b))
        if before != after and (param := b or a):
            yield Edit(param.name.rpartition(".")[2], before, after)


def _repeat_edit(part: Part, status: Status) -> Iterator[Edit]:
    """For a copy that came or went: how the count changed."""
    if part.parent and part.parent.repeat is not None and part.parent.members[0].twin:
        counterpart = part.parent.twin
        counts = str(counterpart.repeat if counterpart else 1), str(part.parent.repeat)
        yield Edit("repeat", *(counts if status == "added" else counts[::-1]))


def _last_output(entries: Sequence[NodeReport]) -> str:
    return templates(entries[-1]) if entries else ""


def _parameters(entries: Sequence[NodeReport]) -> Size:
    return sizes.total(entry.result.parameters for entry in entries)


def without_indices(edit: Edit) -> Edit:
    """`edit`, with a * for the number of the copy in each id."""
    if edit.what not in ("inputs", "name", "shares"):
        return edit
    return Edit(edit.what, *(re.sub(r"(?<=[/.])(?<!\d\.)\d+(?=[/.,\]]|$)", "*", text) for text in edit[1:]))


def _merged(rows: Sequence[Row]) -> Row:
    first, times = rows[0], len(rows)
    if times == 1:
        return first
    pieces = zip(*(_INDEX.split(row.name) for row in rows))
    name = "".join(_span({*spellings}) for spellings in pieces)
    edits = tuple(
        edit if all(row.edits[index] == edit for row in rows) else without_indices(edit)
        for index, edit in enumerate(first.edits)
    )
    before, after = first.parameters
    return first._replace(name=name, times=times, edits=edits, parameters=(before * times, after * times))


def _span(spellings: set[str]) -> str:
    """
    >>> _span({"a"}), _span({"1", "2", "3"}), _span({"0", "3"})
    ('a', '{1..3}', '{0,3}')
    """
    if len(spellings) == 1:
        return min(spellings)
    numbers = sorted(spellings, key=lambda number: (len(number), number))
    if len(numbers[-1]) < 10 and int(numbers[-1]) - int(numbers[0]) == len(numbers) - 1:
        return f"{{{numbers[0]}..{numbers[-1]}}}"
    return f"{{{','.join(numbers if len(numbers) <= 6 else [*numbers[:3], '...', numbers[-1]])}}}"
