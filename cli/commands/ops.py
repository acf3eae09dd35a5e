"""`modelviz ops`."""

from __future__ import annotations

import click

from modelviz.cli.terminal.output import emit, show
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.native.op_lookup import find_op, suggest_op
from modelviz.graphlib.ir.registry import OPS


def _complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return sorted(kind for kind in OPS if kind.startswith(typed))


@click.command("ops")
@click.argument("op", required=False, shell_complete=_complete)
@click.option("--format", "form", type=click.Choice(["text", "markdown"]), default="text", show_default=True)
def command(op: str | None, form: str) -> None:
    """List the ops, or show one with its inputs and options."""
    from modelviz.graphlib.catalog.ops import entry
    from modelviz.render.listings import ops

    cls = find_op(op) if op else None
    if op and cls is None:
        raise ModelvizError(f"there is no op named {quote(op)}; {suggest_op(op)}")
    if form == "markdown":
        emit(ops.op_markdown(entry(cls)) if cls else ops.page())
    else:
        show(ops.op_text(entry(cls)) if cls else ops.op_list())
