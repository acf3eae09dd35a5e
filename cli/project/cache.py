"""Keeps the result for each class of a project, in the user's cache folder, until anything that it read changes."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import platformdirs

from modelviz.cli.worker.plain_data import decode, encode
from modelviz.graphlib.base import code_owners
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.load.project.index import ModuleClass, Sources
from modelviz.graphlib.load.project.reads import Read, digest
from modelviz.graphlib.load.project.results import Checked
from modelviz.render.files import write_whole


class Cache:
    def __init__(self, sources: Sources, request: Request, seconds: float) -> None:
        self._sources, self._request, self._seconds = sources, request, seconds
        folder = os.environ.get("MODELVIZ_CACHE") or platformdirs.user_cache_path("modelviz")
        self._folder = Path(folder, digest(os.path.abspath(sources.root)))
        self._states: dict[Read, str] = {}
        self._start = time.time_ns()

    def get(self, subject: ModuleClass) -> Checked | None:
        with suppress(
            OSError, ValueError, LookupError, TypeError, AttributeError
        ):  # it is missing or damaged
            key, _, rest = self._file(subject).read_bytes().partition(b"\n")
            if key == self._key:
                states, checked = decode(rest)
                if checked.subject == subject and all(self._state(read) == state for read, state in states):
                    result: Checked = checked
                    return result
        return None

    def keep(self, results: Sequence[Checked], reads: Sequence[Read]) -> None:
        """Not if a file was saved meanwhile, since the check may have read either text."""
        files = [*self._sources.paths, *(name for kind, name in reads if kind == "file")]
        with suppress(OSError, ModelvizError):  # a cache that can't be written is only slower
            if all(os.stat(file).st_ctime_ns < self._start for file in files if os.path.isfile(file)):
                states = [(read, self._state(read)) for read in reads]
                for each in results:
                    write_whole(self._file(each.subject), self._key + b"\n" + encode((states, each)))

    def _file(self, subject: ModuleClass) -> Path:
        return self._folder / digest(subject[:2])

    def _state(self, read: Read) -> str:
        if read not in self._states:
            self._states[read] = read.state(self._sources)
        return self._states[read]

    @cached_property
    def _key(self) -> bytes:
        """Installing or removing any package changes the time of a library folder."""
        graphlib = Path(code_owners.__file__).resolve().parents[1]
        ours = (os.path.join(folder, name) for folder, _, names in os.walk(graphlib) for name in names)
        libraries = [each for each in sys.path if code_owners.within_library(os.path.join(each, "package"))]
        times = [
            os.stat(each).st_mtime_ns
            for each in (*ours, *libraries)
            if each[-4:] != ".pyc" and os.path.exists(each)
        ]
        surroundings = sys.executable, sys.version, sys.path[1:], os.getcwd(), times
        return digest((surroundings, self._sources.paths, self._request, self._seconds)).encode()
