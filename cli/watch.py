"""`modelviz render --watch`."""

from __future__ import annotations

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from modelviz.cli.terminal.output import show
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.target import config_in, require_path
from modelviz.render.text.styled import printable

_POLL_SECONDS = 0.15


def watch_models(context: click.Context, sources: list[str]) -> NoReturn:
    """Run the command again after each change. Each run is a new process, so a model's imports are fresh."""
    for source in sources:
        require_path(source)
    command = [sys.executable, "-P", "-c", "from modelviz.cli.main import main; main()", *_arguments(context)]
    drawn = None
    while True:
        state = _state(sources)
        time.sleep(_POLL_SECONDS)
        if state != drawn and state == _state(sources):  # an editor may save in several steps
            subprocess.run(command, check=False)
            drawn = state
            show([(f"watching {printable(', '.join(sources))}; Ctrl-C stops\n", "dim")], err=True)


def file_to_watch(target: str) -> str:
    name = read_name(target)
    if name.kind == "hub":
        raise click.UsageError("--watch needs a model in a file, and this one is on the Hub")
    if name.kind == "module":
        from modelviz.graphlib.load.python_file import file_of_module

        return file_of_module(name.source) or target
    return config_in(name.source) or name.source


def _arguments(context: click.Context) -> list[str]:
    """The command as it was given, without --watch."""
    words = ["render"]
    for parameter in context.command.params:
        value = context.params[parameter.name or ""]
        if isinstance(parameter, click.Option) and parameter.name != "watch" and value is not None:
            flag = parameter.opts[-1]
            values = value if parameter.multiple else [value]
            words += [flag] * value if parameter.is_flag else [f"{flag}={each}" for each in values]
    return [*words, "--", *context.params["models"]]


def _state(sources: list[str]) -> dict[Path, tuple[int, int]]:
    """When the model last changed, and for a Python model, the modules beside it."""
    state = {}
    for source in map(Path, sources):
        for path in source.parent.glob("*.py") if source.suffix == ".py" else [source]:
            with suppress(OSError):
                status = path.stat()
                state[path] = status.st_mtime_ns, status.st_size
    return state
