"""The words on boxes and frames."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.render.picture.fold.words.templates import Templates
from modelviz.render.picture.fold.words.titles import letters, spoken
from modelviz.render.picture.view import Message
from modelviz.render.text.styled import clipped

MOST_MESSAGES = 4
MOST_TEMPLATES = 4


def parameter_count(count: Size) -> str:
    """
    >>> parameter_count(4225), parameter_count(38_597_376), parameter_count(999_999), parameter_count(0)
    ('4,225 params', '38.6M params', '1M params', '')
    """
    if count is UNKNOWN or count == 0:
        return ""
    return "1 param" if count == 1 else f"{amount(count)} params"


def amount(count: Size) -> str:
    if not isinstance(count, int):
        return clipped(count, 30)
    if count < 10_000:
        return f"{count:,}"
    rounded = float(f"{min(count, 10**300):.3g}")
    unit, suffix = next(u for u in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")) if rounded >= u[0])
    return f"{rounded / unit:g}{suffix}"


def operation(entry: NodeReport, title: str = "", with_options: bool = True) -> str:
    """The op and its options. A `title` such as `relu_0` has already said which op it is."""
    op = entry.node.op
    kind = spoken(op.kind) if op.family == "recurrent" or op.kind == "getitem" else op.kind
    names = letters(op.kind.rpartition(".")[2]), letters(spoken(op.kind))
    said = letters(re.sub(r"_\d+$", "", title)) in names
    numbers = numbers_of(entry)
    options = (op.describe() or (f"with {listed(numbers)}" if numbers else "")) if with_options else ""
    if op.glyph and re.fullmatch(r"[-+\d.e]+", options):
        options = f"with {options}"
    if options == op.kind or letters(options) == letters(title):
        options = ""
    if said and (
        not options or re.match(r"[^,]*[a-z]{3}|.*[→×[]", options)
    ):  # "12 heads" stands alone, "64" doesn't
        return clipped(options)
    return clipped(f"{kind} {options}".strip())


def numbers_of(entry: NodeReport) -> list[str]:
    """The bare numbers that a sum or a product takes."""
    return [
        f"{argument:g}" if isinstance(argument, float) else clipped(argument, 20)
        for argument in entry.node.inputs
        if entry.node.op.glyph and isinstance(argument, int | float)
    ]


def follower(entry: NodeReport) -> str:
    """One word for a layer that is merged into the one before it."""
    op = entry.node.op
    return clipped(op.describe() if op.kind.lower() == "activation" else op.kind)


def shortened(kind: str) -> str:
    """
    >>> shortened("BatchNorm2d"), shortened("group_norm"), shortened("relu")
    ('BN', 'GN', 'ReLU')
    """
    norm = re.match(r"(batch|group|layer|instance)norm", letters(kind))
    return f"{norm[1][0].upper()}N" if norm else spoken(kind)


def template_lines(named: Sequence[tuple[str, str]]) -> tuple[str, ...]:
    """A line for each output, with its name if there are several."""
    if len(named) == 1 or not any(template for _, template in named):
        return tuple(template for _, template in named if template)
    named = list(dict.fromkeys(named))
    shown = named if len(named) <= MOST_TEMPLATES else named[: MOST_TEMPLATES - 1]
    more = [f"and {len(named) - len(shown):,} more"] * (len(shown) < len(named))
    return (*(f"{name}: {template}" if name else template for name, template in shown), *more)


def _with_evidence(found: Diagnostic) -> str:
    return f"{found.message} ({found.evidence})" if found.evidence else found.message


def messages(found: Iterable[Diagnostic], own: str | None = None) -> tuple[Message, ...]:
    """The gravest diagnostics. Those about another node than `own` name it."""
    ranked = sorted(found, key=lambda each: ("error", "warning", "note").index(each.severity))
    shown = [
        Message(
            each.severity,
            clipped(
                _with_evidence(each) if each.node in (own, None) else f"{each.node}: {_with_evidence(each)}",
                400,
            ),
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


def description(report: Report, parameters: Size, templates: Templates) -> str:
    """The picture in a sentence or two, for those who can't see it."""
    inputs = [
        f"{id} {templates.whole(entry.result.outputs[0])}".strip()
        for id, entry in report.nodes.items()
        if entry.node.op.kind == "input"
    ]
    outputs = [f"{output.name} {templates.whole(output.tensor)}".strip() for output in report.outputs]
    counts = Counter(diagnostic.severity for diagnostic in report.diagnostics)
    facts = [counted(len(report.nodes), "node"), parameter_count(parameters)]
    facts += [counted(counts[severity], severity) for severity in ("error", "warning") if counts[severity]]
    flow = f"from {listed(inputs, most=3) or 'no input'} to {listed(outputs, most=3) or 'no output'}"
    return clipped(f"A neural network {flow}, with {listed(filter(None, facts))}.", 600)
