"""From a `Report` to a `View`: decides which blocks are open."""

from __future__ import annotations

from modelviz.graphlib.report import Report
from modelviz.render.fold.boxes import Views
from modelviz.render.fold.outline import Outline
from modelviz.render.view import Options, View


def fold(report: Report, options: Options) -> View:
    outline = Outline(report, options)
    level = outline.root.children
    opened = {part for part in outline.root.walk() if outline.has_fault(part)}
    for _ in range(1 if options.depth is None else options.depth):
        if not level:
            break
        opened.update(level)
        level = [child for part in level for child in part.children]
    return Views(outline).view(opened)
