"""Where guarded code may write. Whoever starts that code makes the room, and clears it however the code ends."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from modelviz.graphlib.base.errors import ModelvizError


class Room(NamedTuple):
    """Every path is absolute, with its links resolved."""

    scratch: str
    allowed: tuple[str, ...] = ()
    """What `--allow-write` names."""
    placeholders: tuple[str, ...] = ()
    """Those of them that were missing. Each is now an empty folder, as the kernel can't allow what isn't there."""
    fetches: bool = False
    """Whether it may download from any host, as under `modelviz run`."""

    def clear(self) -> None:
        """For when whoever made it has been killed."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        _remove_if_empty(self.placeholders)


@contextmanager
def room_for(allow_write: Iterable[str], fetches: bool) -> Iterator[Room]:
    allowed = tuple(map(os.path.realpath, allow_write))
    placeholders = tuple(path for path in allowed if not os.path.lexists(path))
    try:
        for path in placeholders:
            try:
                os.makedirs(path, exist_ok=True)
            except OSError as error:
                raise ModelvizError(f"can't allow writes to {path}: {error.strerror}") from None
        with tempfile.TemporaryDirectory(prefix="modelviz-", ignore_cleanup_errors=True) as scratch:
            yield Room(os.path.realpath(scratch), allowed, placeholders, fetches)
    finally:
        _remove_if_empty(placeholders)


def _remove_if_empty(folders: Iterable[str]) -> None:
    for path in folders:
        with suppress(OSError):  # the script has filled it
            os.rmdir(path)
