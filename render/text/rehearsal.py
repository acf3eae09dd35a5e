"""The table of what `modelviz run` saw."""

from __future__ import annotations

from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.ir.rehearsal import Rehearsal
from modelviz.render.text.styled import Styled, printable

_HEADINGS = ("seen", "mode", "calls", "steps", "loss", "gradient norm", "learning rate")


def rehearsal_text(seen: Rehearsal) -> Styled:
    rows = [
        [*map(str, phase[:4]), *map(_span, (phase.loss, phase.gradient_norm, phase.learning_rate))]
        for phase in seen.phases
    ]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (_HEADINGS, *rows)]
    if seen.more_phases:
        lines.append(f"and {counted(seen.more_phases, 'more phase')}")
    if seen.unseen:
        lines.append(f"never seen, so not checked: {printable(listed(seen.unseen))}")
    return [(f"{lines[0]}\n", "dim"), *((f"{line}\n", "") for line in lines[1:]), ("\n", "")]


def _span(ends: tuple[float, float] | None) -> str:
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in ends)) if ends else "-"
