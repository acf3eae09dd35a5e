"""`modelviz explain`."""

from __future__ import annotations

import re

import click

from modelviz.cli.terminal.output import show
from modelviz.graphlib.base.codes import CODES
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, quote


def _complete(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    return [code for code in CODES if code.startswith(typed)]


@click.command("explain")
@click.argument("code", required=False, shell_complete=_complete)
def command(code: str | None) -> None:
    """Explain a diagnostic's code, or list the codes."""
    from modelviz.graphlib.catalog.explanations import explanations
    from modelviz.render.listings.explanation import code_list, explanation_text

    if code is None:
        show(code_list())
        return
    bare = re.sub(r"^\w*\[(.*)\]:?$", r"\1", code.strip()).lower().replace("_", "-")  # error[rank], as pasted
    if bare not in CODES:
        hint = did_you_mean(bare, CODES) or "'modelviz explain' lists them"
        raise ModelvizError(f"there is no code {quote(code)}; {hint}")
    show(explanation_text(explanations()[bare]))
