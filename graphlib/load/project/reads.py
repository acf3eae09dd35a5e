"""Notes all that a check reads outside the installed packages, so that a kept result can be told from a stale one."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.digest import digest
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.load.project.index import Sources

_LARGEST_HASHED = 2**22
_EVENTS: dict[str, Literal["file", "folder"]] = {
    "open": "file",
    "os.listdir": "folder",
    "os.scandir": "folder",
}


class Read(NamedTuple):
    kind: Literal["file", "folder", "variable", "word"]
    """A `word` stands for every file of the project that holds it."""
    name: str

    def state(self, sources: Sources) -> str:
        """It changes when what was read does."""
        if self.kind == "variable":
            return digest(os.environ.get(self.name))
        if self.kind == "word":
            return digest([(path, sources.text(path)) for path in sources.mentioning(self.name)])
        try:
            if os.path.isdir(self.name):
                return digest(sorted(os.listdir(self.name))) if self.kind == "folder" else "a folder"
            status = os.stat(self.name)
            is_small = os.path.isfile(self.name) and status.st_size <= _LARGEST_HASHED
            return digest(Path(self.name).read_bytes() if is_small else (status.st_size, status.st_mtime_ns))
        except (OSError, ValueError):
            return "missing"


def note_reads(patches: Patches, reads: set[Read]) -> None:
    """Only for a process that ends afterwards, since an audit hook can't be removed."""
    not_ours = (
        tempfile.gettempdir(),
        os.path.dirname(tempfile.gettempdir()) + os.sep,
        "/proc/",
        "/sys/",
        "/dev/",
    )

    def note(kind: Literal["file", "folder"], path: object) -> None:
        if isinstance(path, str | os.PathLike):
            with suppress(OSError):
                whole = os.path.abspath(path)
                if is_users(whole) and not whole.startswith(not_ours):
                    reads.add(Read(kind, whole))

    def hook(event: str, args: Any) -> None:
        if event in _EVENTS:
            note(_EVENTS[event], args[0])

    def stat(real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        note("file", path)
        return real(path, *args, **kwargs)

    def variable(real: Callable[..., Any], environment: Any, name: Any) -> Any:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
            frame = frame.f_back
        if is_users(frame.f_code.co_filename) and isinstance(name, str):
            reads.add(Read("variable", name))
        return real(environment, name)

    sys.addaudithook(hook)
    patches.wrap(os, "stat", stat)
    patches.wrap(type(os.environ), "__getitem__", variable)
