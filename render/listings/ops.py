"""The op reference, for a terminal and as the page docs/ops.md."""

from __future__ import annotations

import textwrap

from modelviz.graphlib.catalog.ops import Entry, by_family, default_of, entry
from modelviz.graphlib.ir.registry import OPS
from modelviz.render.text.styled import Styled

_INTRODUCTION = """\
# Ops

<!-- Written by `modelviz ops --format markdown`. Edit the op classes, not this page. -->

`modelviz ops` lists these, and `modelviz ops NAME` shows one. The examples follow `framework: nx`;
[Frameworks](model-file.md#frameworks) says what changes under the others.

A *size* is a number, or an expression of vars and of the inputs' size names. An *axis* is a number,
negative from the end, or an axis name. Every layer also takes the [layer keys](model-file.md#layers).
"""


def op_list() -> Styled:
    pieces: Styled = []
    for title, kinds in by_family().items():
        names = textwrap.fill(", ".join(kinds), 96, initial_indent="  ", subsequent_indent="  ")
        pieces += [(f"{title}\n", "bold"), (f"{names}\n\n", "")]
    return [*pieces, ("Run 'modelviz ops NAME' for an op's inputs, options and an example.\n", "")]


def op_text(op: Entry) -> Styled:
    pieces = [(op.kind, "bold"), (f" (in Python, mv.{op.python})\n\n{op.about}\n\nInputs: {op.inputs}\n", "")]
    pieces += [(f"Outputs: {', '.join(op.outputs)}\n", "")] * bool(op.outputs)
    pieces += [("Options:\n", "")] * bool(op.options)
    for field in op.options:
        default = default_of(field)
        note = default if default in ("required", "") else f"default {default}"
        pieces += [
            (f"  {field.name}", "bold"),
            (f" ({field.kind.label}{note and '; ' + note})\n      {field.doc}\n", ""),
        ]
    takes = f"takes {', '.join(op.takes)} and " if op.takes else ""
    return [*pieces, (f"\nExample: {op.layer}\n  {takes}gives {op.gives}\n", "")]


def op_markdown(op: Entry) -> str:
    outputs = f" Outputs: {', '.join(op.outputs)}." if op.outputs else ""
    takes = f"takes {', '.join(f'`{template}`' for template in op.takes)} and " if op.takes else ""
    lines = [f"### {op.kind}", "", op.about, "", f"`mv.{op.python}`. Inputs: {op.inputs}.{outputs}"]
    lines += [f"`{op.layer}` {takes}gives `{op.gives}`.", ""]
    if op.options:
        lines += ["| Option | Type | Default | Meaning |", "|---|---|---|---|"]
        lines += [
            f"| `{field.name}` | {field.kind.label} | {default_of(field)} | {field.doc} |"
            for field in op.options
        ]
        lines.append("")
    return "\n".join(lines)


def page() -> str:
    families = by_family()
    index = [f"| {title} | {', '.join(f'[{k}](#{k})' for k in kinds)} |" for title, kinds in families.items()]
    parts = [_INTRODUCTION, "| Family | Ops |", "|---|---|", *index, ""]
    for title, kinds in families.items():
        parts += [f"## {title}\n", *(op_markdown(entry(OPS[kind])) for kind in kinds)]
    return "\n".join(parts)
