"""Finds the copies among an imported model's layers and blocks. They are those that its picture folds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.runs import dilations
from modelviz.render.picture.view import Options
from modelviz.render.summary.repeat import Member, Repeat


class Repeats:
    def __init__(self, report: Report) -> None:
        outline = Outline(report, Options())
        self._layers = outline.layers
        self._starting_at: dict[int, list[Part]] = {}
        """The outermost first."""
        for part in outline.root.walk():
            if part.copies > 1:
                self._starting_at.setdefault(part.start, []).append(part)

    def among(
        self, members: list[Member], within: Callable[[Member], Sequence[NodeReport]]
    ) -> Iterator[Repeat[Member]]:
        """Each of `members` in order, alone or with its copies."""
        numbers = self._layers.numbers
        drawn = [[numbers[e.node.id] for e in within(member) if e.node.id in numbers] for member in members]
        ending_at = {own[-1] + 1: at + 1 for at, own in enumerate(drawn) if own}
        at = 0
        while at < len(members):
            repeat = Repeat(members[at : at + 1])
            for part in self._starting_at.get(drawn[at][0], ()) if drawn[at] else ():
                second, stop = ending_at.get(part.start + part.period), ending_at.get(part.stop)
                if second and stop:
                    repeat = Repeat(
                        members[at:stop], part.copies, second - at, self._note_on(part), part.times
                    )
                    break
            yield repeat
            at += len(repeat.members)

    def _note_on(self, part: Part) -> str:
        if rates := dilations(self._layers, part):
            return f"dilation {min(rates)} to {max(rates)}"
        return "near copies" if part.lengths else "a loop" if part.loops else ""
