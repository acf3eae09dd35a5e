"""The words on boxes and frames."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.render.picture.view import Message
from modelviz.render.text.styled import clipped

MOST_MESSAGES = 4
MOST_TEMPLATES = 4


def parameter_count(count: Size) -> str:
    """
    >>> parameter_count(4225), parameter_count(38_597_376), parameter_count(999_999), parameter_count(0)
    ('4,225 params', '38.6M params', '1M params', '')
    """
    if not isinstance(count, int):
        return "" if count is UNKNOWN else f"{clipped(count, 30)} params"
    if count < 10_000:
        return counted(count, "param") if count else ""
    rounded = float(f"{min(count, 10**300):.3g}")
    unit, suffix = next(u for u in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")) if rounded >= u[0])
    return f"{rounded / unit:g}{suffix} params"


def operation(entry: NodeReport, name: str = "") -> str:
    """The op and its options. A `name` such as `relu_0` has already said which op it is."""
    op = entry.node.op
    said = _letters(re.sub(r"_\d+$", "", name)) == _letters(op.kind.rpartition(".")[2]) and op.kind != "input"
    numbers = [
        f"{argument:g}" if isinstance(argument, float) else clipped(argument, 20)
        for argument in entry.node.inputs
        if op.glyph and isinstance(argument, int | float)
    ]
    options = op.describe() or (f"with {listed(numbers)}" if numbers else "")
    if said and (not options or re.match(r"[^,]*[a-z]{3}", options)):  # "12 heads" stands alone, "64" doesn't
        return "" if options == op.kind else clipped(options)
    return clipped(op.kind if options == op.kind else f"{op.kind} {options}".strip())


def _letters(name: str) -> str:
    return name.replace("_", "").lower()


def follower(entry: NodeReport) -> str:
    """One word for a layer that is merged into the one before it."""
    op = entry.node.op
    return clipped(op.describe() if op.kind.lower() == "activation" else op.kind)


def template_lines(named: Sequence[tuple[str, str]]) -> tuple[str, ...]:
    """A line for each output, with its name if there are several."""
    if len(named) == 1:
        return (named[0][1],)
    shown = named if len(named) <= MOST_TEMPLATES else named[: MOST_TEMPLATES - 1]
    more = [f"and {len(named) - len(shown):,} more"] * (len(shown) < len(named))
    return (*(f"{name}: {template}" for name, template in shown), *more)


def messages(found: Iterable[Diagnostic], own: str | None = None) -> tuple[Message, ...]:
    """The gravest diagnostics. Those about another node than `own` name it."""
    ranked = sorted(found, key=lambda each: ("error", "warning", "note").index(each.severity))
    shown = [
        Message(
            each.severity,
            clipped(each.message if each.node in (own, None) else f"{each.node}: {each.message}", 400),
            each.help and clipped(each.help, 400),
        )
        for each in ranked[:MOST_MESSAGES]
    ]
    if rest := ranked[MOST_MESSAGES:]:
        shown.append(Message(rest[0].severity, f"{len(rest):,} more, which modelviz check lists"))
    return tuple(shown)


def cause(diagnostic: Diagnostic) -> str:
    """The words on the box where an error's value came from."""
    what, said, _ = (diagnostic.label or "").partition(" comes from ")
    return (
        f"{clipped(what)} comes from here" if said else clipped(diagnostic.label or "the cause of an error")
    )


def description(report: Report, parameters: Size) -> str:
    """The picture in a sentence or two, for those who can't see it."""
    inputs = [
        f"{id} {entry.result.outputs[0]}"
        for id, entry in report.nodes.items()
        if entry.node.op.kind == "input"
    ]
    outputs = [f"{output.name} {output.tensor}" for output in report.outputs]
    counts = Counter(diagnostic.severity for diagnostic in report.diagnostics)
    facts = [counted(len(report.nodes), "node"), parameter_count(parameters)]
    facts += [counted(counts[severity], severity) for severity in ("error", "warning") if counts[severity]]
    flow = f"from {listed(inputs, most=3) or 'no input'} to {listed(outputs, most=3) or 'no output'}"
    return clipped(f"A neural network {flow}, with {listed(filter(None, facts))}.", 600)
