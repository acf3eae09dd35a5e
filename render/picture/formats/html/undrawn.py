"""The nodes and blocks that a page can tell of but doesn't draw: later copies of a repeat, and plumbing."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from operator import sub
from typing import Any

from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part

_NUMBER = re.compile(r"(0|[1-9][0-9]{0,8})")
_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


@dataclass(slots=True)
class _Run:
    text: list[str]
    first: list[int]
    last: list[int]
    step: list[int]
    count: int = 1


class Records:
    """Packs records that differ only in numbers which grow evenly, so that a long repeat takes no room.

    panel.js unpacks them: it puts `first + n * step` between the pieces of a run's text, and reads that as JSON.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._latest: dict[object, _Run] = {}

    def add(self, kin: object, record: object) -> None:
        """Only records of one `kin` are packed together."""
        pieces = _NUMBER.split(_JSON.encode(record))
        text, numbers = pieces[::2], list(map(int, pieces[1::2]))
        run = self._latest.get(kin)
        if run and run.text == text:
            step = list(map(sub, numbers, run.last))
            if run.count == 1 or step == run.step:
                run.last, run.step, run.count = numbers, step, run.count + 1
                return
        self._latest[kin] = _Run(text, numbers, numbers, [0] * len(numbers))
        self._runs.append(self._latest[kin])

    def packed(self) -> list[Any]:
        return [(run.text, run.first, run.step, run.count) for run in self._runs]


def neighbours(report: Report, shown: dict[str, int]) -> dict[str, int]:
    """For each hidden node, the number of the nearest layer that it feeds, or else that feeds it."""
    near = dict(shown)
    for id, entry in reversed(list(report.nodes.items())):
        for edge in entry.edges if id in near else ():
            if edge.source not in shown:
                near[edge.source] = near[id]
    for id, entry in report.nodes.items():
        if id not in near:
            near[id] = next((near[edge.source] for edge in entry.edges), 0)
    return {id: number for id, number in near.items() if id not in shown}


def parts_for_groups(outline: Outline) -> Iterator[tuple[str, Part, int, int]]:
    """Each group's id, the smallest part that draws it, and the range of its layers."""
    ranges: dict[str, tuple[int, int]] = {}
    for number, entry in enumerate(outline.layers.entries):
        for id in outline.layers.path(entry.node.group):
            ranges[id] = ranges.get(id, (number,))[0], number + 1
    for id, (start, stop) in ranges.items():
        part, twin = outline.root, outline.shown_for(start)
        while part.children:
            child = part.children[bisect_right(part.children, twin, key=lambda each: each.start) - 1]
            if child.stop - child.start < stop - start and part is not outline.root:
                break
            part = child
        yield id, part, start, stop
