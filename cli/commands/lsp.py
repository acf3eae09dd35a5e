"""`modelviz lsp`."""

from __future__ import annotations

from importlib.util import find_spec

import click

from modelviz.cli.options import timeout_option
from modelviz.graphlib.base.errors import missing_extra


@click.command("lsp")
@timeout_option
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some clients always add it
def command(timeout: float | None) -> None:
    """Serve an editor: faults and shapes as you type.

    This is a language server on standard input and output. It runs a Python file only if [tool.modelviz] lists it
    under models, and ends one after 60 seconds unless --timeout says otherwise.
    """
    if find_spec("pygls") is None:
        raise missing_extra("editor", "the language server")
    from modelviz.cli.editor.server import serve

    serve(timeout)
