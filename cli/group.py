"""The `modelviz` command. Each subcommand is imported only when it runs."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from modelviz.cli.terminal.streams import discard_unwritten
from modelviz.graphlib.base.errors import ModelvizError

COMMANDS = (
    "check",
    "render",
    "run",
    "init",
    "summary",
    "diff",
    "embed",
    "export",
    "lsp",
    "ops",
    "explain",
    "schema",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"modelviz.cli.commands.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _failures_in_one_line():  # --help and --version print from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _failures_in_one_line():
            return super().invoke(ctx)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with _failures_in_one_line():  # a wrong flag is reported from here
            return super().main(*args, **kwargs)


@contextmanager
def _failures_in_one_line() -> Iterator[None]:
    """Whatever keeps a command from doing its job ends in one line and status 2."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
        return
    except ModelvizError as error:
        message = str(error)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except MemoryError:
        message = "out of memory"
    except BrokenPipeError:
        discard_unwritten()
        raise SystemExit(141) from None
    except OSError as error:
        message = f"{error.filename or 'standard output'}: {error.strerror}"
        if isinstance(error, FileNotFoundError) and not error.filename:
            message = "the current folder has been removed; change to one that exists"
    from modelviz.cli.terminal.output import complain

    with suppress(OSError):
        complain(message)
    discard_unwritten()
    raise SystemExit(2)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="modelviz-cli", prog_name="modelviz")
def modelviz() -> None:
    """A type checker for neural networks that draws what it finds.

    Exit status: 0 no errors, 1 a model has errors, 2 the command could not do its job.
    """
