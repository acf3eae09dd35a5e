"""`modelviz schema`."""

from __future__ import annotations

import json

import click

from modelviz.cli.terminal.output import emit
from modelviz.graphlib.catalog.schema import json_schema


@click.command("schema")
def command() -> None:
    """Print the model file's JSON Schema, for completion in an editor."""
    emit(json.dumps(json_schema(), indent=1) + "\n")
