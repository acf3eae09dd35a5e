"""`--watch`: does a command's job again after each change, with a worker that stays warm."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from glob import escape, glob
from typing import NoReturn, TypeAlias

import click
import watchfiles

from modelviz.cli.project.discovery import Finder, file_of
from modelviz.cli.project.settings import Settings, find_settings
from modelviz.cli.terminal.output import complain, show
from modelviz.cli.worker.client import shared_worker
from modelviz.cli.worker.limits import SECONDS_WHEN_WATCHING
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.target import require_path
from modelviz.render.text.styled import printable

_State: TypeAlias = dict[str, tuple[int, ...]]
"""What each file is like, and nothing for each folder."""


def watch(
    paths: Sequence[str], timeout: float | None, job: Callable[[float], object], also: Sequence[str] = ()
) -> NoReturn:
    """Each run of a Python model gets a fresh copy of the worker, so its imports are read anew."""
    for name in map(read_name, paths):
        if name.kind == "hub":
            raise click.UsageError("--watch needs a model in a file, and this one is on the Hub")
        if name.kind != "module":
            require_path(name.source)
    shared_worker().stays_ready = True
    while True:
        before = _state(paths, also)
        linecache.clearcache()
        try:
            job(SECONDS_WHEN_WATCHING if timeout is None else timeout)
        except ModelvizError as error:
            complain(str(error))
        seen = _state(paths, also) | before  # what the run itself has added is no change
        sys.stdout.flush()
        show([(f"watching {printable(', '.join(paths) or 'the project')}; Ctrl-C stops\n", "dim")], err=True)
        _wait(seen, lambda: _state(paths, also))


def _wait(seen: _State, state: Callable[[], _State]) -> None:
    """The first look comes without an event, since a file may have changed before the watching began."""
    folders = [path for path, status in seen.items() if not status]
    with suppress(FileNotFoundError):
        wakings = watchfiles.watch(
            *folders,
            watch_filter=None,
            recursive=False,
            step=20,  # an editor may save in several steps
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        for number, events in enumerate(wakings):
            if (events or not number) and state() != seen:
                return


def _state(paths: Sequence[str], also: Sequence[str]) -> _State:
    """Of the models, the settings, and for a Python model the modules that it imports or that lie beside it."""
    try:
        settings = find_settings()
    except ModelvizError as error:
        settings = Settings(file=error.args[0].partition(": ")[0])
    finder = Finder(settings)
    files = {file_of(target.path) for target in finder.targets(paths)}
    for file in [file for file in files if file.lower().endswith(".py")]:
        files.update(glob(os.path.join(escape(os.path.dirname(file)), "*.py")))
    files.update(
        *shared_worker().imports.values(), map(os.path.realpath, (settings.file or "pyproject.toml", *also))
    )
    folders = {*map(os.path.realpath, finder.folders), *map(os.path.dirname, files)}
    state: _State = dict.fromkeys(filter(os.path.isdir, folders), ())
    for file in files:
        with suppress(OSError):
            status = os.stat(file)
            state[file] = status.st_mtime_ns, status.st_size, status.st_ino
    return state
