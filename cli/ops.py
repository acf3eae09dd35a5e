"""`modelviz ops`."""

from __future__ import annotations

import click

from modelviz.cli.terminal import emit, show
from modelviz.graphlib.diagnostics import ModelvizError, quote
from modelviz.graphlib.load.names import find_op, suggest_op
from modelviz.graphlib.values import OPS


def _complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return sorted(kind for kind in OPS if kind.startswith(typed))


@click.command("ops")
@click.argument("op", required=False, shell_complete=_complete)
@click.option("--format", "form", type=click.Choice(["text", "markdown"]), default="text", show_default=True)
def command(op: str | None, form: str) -> None:
    """List the ops, or show one with its inputs and options."""
    from modelviz.graphlib.reference import entry
    from modelviz.render import reference

    cls = find_op(op) if op else None
    if op and cls is None:
        raise ModelvizError(f"there is no op named {quote(op)}; {suggest_op(op)}")
    if form == "markdown":
        emit(reference.op_markdown(entry(cls)) if cls else reference.page())
    else:
        show(reference.op_text(entry(cls)) if cls else reference.op_list())
