"""Keeps the result for each class of a project, in the user's cache folder, until anything that it read changes."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from modelviz.cli.kept import keep, kept, key_for, place_for
from modelviz.graphlib.base.digest import digest
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.load.project.index import ModuleClass, Sources
from modelviz.graphlib.load.project.reads import Read
from modelviz.graphlib.load.project.results import Checked


class Cache:
    def __init__(self, sources: Sources, request: Request, seconds: float) -> None:
        self._sources, self._request, self._seconds = sources, request, seconds
        self._folder = place_for(sources.root)
        self._states: dict[Read, str] = {}
        self._start = time.time_ns()

    def get(self, subject: ModuleClass) -> Checked | None:
        if found := kept(self._file(subject), self._key):
            states, checked = found
            if checked.subject == subject and all(self._state(read) == state for read, state in states):
                result: Checked = checked
                return result
        return None

    def keep(self, results: Sequence[Checked], reads: Sequence[Read]) -> None:
        """Not if a file was saved meanwhile, since the check may have read either text."""
        files = [*self._sources.paths, *(name for kind, name in reads if kind == "file")]
        with suppress(OSError):
            if all(os.stat(file).st_ctime_ns < self._start for file in files if os.path.isfile(file)):
                states = [(read, self._state(read)) for read in reads]
                for each in results:
                    keep(self._file(each.subject), self._key, (states, each))

    def _file(self, subject: ModuleClass) -> Path:
        return self._folder / digest(subject[:2])

    def _state(self, read: Read) -> str:
        if read not in self._states:
            self._states[read] = read.state(self._sources)
        return self._states[read]

    @cached_property
    def _key(self) -> bytes:
        return key_for(self._sources.paths, self._request, self._seconds)
