"""A diagnostic code's explanation, for a terminal and in Markdown."""

from __future__ import annotations

import difflib
import shlex
import textwrap
from collections.abc import Mapping
from pathlib import PurePath

from modelviz.graphlib.base import codes
from modelviz.graphlib.catalog.explanations import Explanation, explanations
from modelviz.render.text.markdown import fenced, table
from modelviz.render.text.styled import COLOURS, Styled

_WIDTH = 88
_SECTIONS = {
    "Errors: the model can't run": codes.MODEL_ERRORS,
    "Errors: the model is malformed": codes.FILE_ERRORS,
    "Errors: modelviz failed": codes.OUR_BUGS,
    "Warnings": codes.WARNINGS,
    "Notes": codes.NOTES,
}
_LANGUAGES = {".yaml": "yaml", ".json": "json", ".py": "python"}
_PREFACE = """\
<!-- Made from graphlib/catalog/explanations.toml by: MODELVIZ_UPDATE=1 pytest tests/reports -->

# Diagnostics

Every diagnostic has a code, and `modelviz explain CODE` prints its section of this page. Errors fail a check.
Warnings fail it only with `--strict`, and notes never do. To silence a warning on one layer, give the layer
`allow: [CODE]`. To leave a code out of a whole run, use [`--ignore`](ci.md#strictness).
"""


def code_list() -> Styled:
    width = max(map(len, codes.CODES))
    pieces: Styled = []
    for heading, members in _SECTIONS.items():
        pieces.append((f"{heading}\n", "bold"))
        for code in members:
            explanation = explanations()[code]
            pieces += [
                (f"  {code:{width}}", COLOURS[explanation.severity]),
                (f"  {explanation.summary}\n", ""),
            ]
        pieces.append(("\n", ""))
    return [*pieces, ("For one in full, run: modelviz explain CODE\n", "")]


def explanation_text(explanation: Explanation) -> Styled:
    paragraphs = (textwrap.fill(each, _WIDTH, break_on_hyphens=False) for each in explanation.paragraphs)
    return [
        (f"{explanation.severity}[{explanation.code}]", COLOURS[explanation.severity]),
        (f": {explanation.summary}\n\n", "bold"),
        *((f"{paragraph}\n\n", "") for paragraph in paragraphs),
        (f"Example, for {_command(explanation)}\n\n", "bold"),
        (textwrap.indent(explanation.example, "    "), ""),
        ("\nThe fix\n\n", "bold"),
        *((f"  {line}\n", "red" if line[0] == "-" else "green") for line in _fix(explanation)),
    ]


def explanation_markdown(explanation: Explanation, output: str | None = None) -> str:
    """`output` is what checking the example prints."""
    parts = [f"{paragraph}\n" for paragraph in (explanation.summary, *explanation.paragraphs)]
    parts.append(fenced(explanation.example, _LANGUAGES.get(PurePath(explanation.file).suffix, "text")))
    if output:
        parts.append(fenced(f"$ {_command(explanation)}\n{output}"))
    return "\n".join((*parts, "The fix:\n", fenced("\n".join(_fix(explanation)), "diff")))


def page(outputs: Mapping[str, str]) -> str:
    """docs/diagnostics.md, given what checking each code's example prints."""
    parts = [_PREFACE]
    for heading, members in _SECTIONS.items():
        rows = ([f"[`{code}`](#{code})", explanations()[code].summary] for code in members)
        parts.append(table([heading, "Meaning"], rows))
    for code in codes.CODES:
        parts += [f"## {code}\n", explanation_markdown(explanations()[code], outputs[code])]
    return "\n".join(parts)


def _command(explanation: Explanation) -> str:
    return shlex.join(["modelviz", explanation.command, *(explanation.arguments or [explanation.file])])


def _fix(explanation: Explanation) -> list[str]:
    lines = difflib.unified_diff(explanation.example.splitlines(), explanation.fixed.splitlines(), n=0)
    return [f"{line[0]} {line[1:]}" for line in list(lines)[2:] if line[0] != "@"]
