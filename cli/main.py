"""The `modelviz` command. Each subcommand is imported only when it runs."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from typing import Any

import click

from modelviz.graphlib.diagnostics import ModelvizError

COMMANDS = ("render", "check", "summary", "diff", "embed", "ops", "explain", "schema")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"modelviz.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Whatever keeps a command from doing its job ends in one line and status 2."""
        from modelviz.cli.terminal import complain

        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except ModelvizError as error:
            complain(str(error))
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except MemoryError:
            complain("out of memory")
        except OSError as error:
            _discard_output()
            if isinstance(error, BrokenPipeError):
                raise SystemExit(141) from None
            complain(f"{error.filename or 'standard output'}: {error.strerror}")
        raise SystemExit(2)


def _discard_output() -> None:
    """Python flushes standard output once more as it exits, which would fail again."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="modelviz-cli", prog_name="modelviz")
def modelviz() -> None:
    """A type checker for neural networks that draws what it finds.

    Exit status: 0 no errors, 1 a model has errors, 2 the command could not do its job.
    """


def main() -> None:
    gc.set_threshold(200_000, 50, 100)  # a model is many small objects that all live to the end
    try:
        modelviz(prog_name="modelviz")
    finally:
        gc.freeze()  # spares the exit a walk over them
