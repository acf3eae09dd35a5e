"""The files as a guarded script sees them: the user's own, with its changes laid over them.

What it writes goes to a tree of copies in a scratch folder. What it removes or renames is only noted. So it can save,
list and load as it always does, while the user's files stay as they were.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NoReturn

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.guard import hubs
from modelviz.graphlib.guard.room import Room
from modelviz.graphlib.guard.wall import Wall

LARGEST_COPY = 256 * 2**20
WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MOST_LINKS = 40


class Overlay:
    """A `path` here is absolute, as the script would name it, and has no link but perhaps its last part."""

    def __init__(self, copies: str, temporary: str, room: Room, wall: Wall) -> None:
        self._copies, self._temporary, self._allowed, self._wall = copies, temporary, room.allowed, wall
        self._caches = hubs.download_caches()
        self._originals: dict[str, str | None] = {}
        """For a path that was renamed to, the user's file or folder that it shows. None for one that was removed."""
        self._placeholders = set(room.placeholders)
        """The script doesn't see one until it makes or fills it."""

    # Reading

    @property
    def is_untouched(self) -> bool:
        return not (self._originals or self._placeholders or os.path.lexists(self._copies))

    def resolve(self, whole: str, follow: bool = True) -> str:
        """As `os.path.realpath`, through the script's own links too. `follow` is about the last part."""
        done, *parts = PurePath(self.as_seen(whole)).parts
        links = 0
        while parts:
            name = parts.pop(0)
            step = os.path.dirname(done) if name == os.pardir else os.path.join(done, name)
            if not ((parts or follow) and os.path.islink(link := self.locate(step))):
                done = step
            elif (links := links + 1) > _MOST_LINKS:
                _fail(errno.ELOOP, whole)
            else:
                done, *parts = PurePath(done, os.readlink(link), *parts).parts
        return done

    def locate(self, path: str) -> str:
        """Where the file really is, if there is one."""
        copy, original = self._copy_of(path), self._original(path)
        is_merged = original and os.path.isdir(original) and os.path.isdir(copy) and not os.path.islink(copy)
        return original if original and (is_merged or not os.path.lexists(copy)) else copy

    def as_seen(self, real: str) -> str:
        """The script's name for one of the copies."""
        if not _is_within(real, self._copies):
            return real
        rest = real[len(self._copies) :]
        return (rest[1] + ":" + rest[2:] if os.name == "nt" else rest) or os.sep

    def names(self, path: str) -> list[str]:
        names = dict.fromkeys(os.listdir(self.locate(path)))
        if os.path.isdir(copy := self._copy_of(path)):
            names.update(dict.fromkeys(os.listdir(copy)))
        for noted in (*self._originals, *self._placeholders):
            if os.path.dirname(noted) == path:
                names[os.path.basename(noted)] = None
                if not os.path.lexists(self.locate(noted)):
                    del names[os.path.basename(noted)]
        return list(names)

    def differs(self, path: str) -> bool:
        """Whether the script sees something else at `path` than is really there."""
        current = self.locate(path)
        return current != path and (os.path.lexists(current) or os.path.lexists(path))

    def _copy_of(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self._copies, drive[:1], rest.lstrip(os.sep)).rstrip(os.sep)

    def _original(self, path: str) -> str | None:
        if path in self._placeholders and not os.listdir(path):
            return None
        folder = path
        while self._originals and folder not in self._originals and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        shown = self._originals.get(folder, folder)
        return shown and shown + path[len(folder) :]

    # Changing

    def is_real(self, path: str) -> bool:
        """Whether a change to `path` is really made."""
        if any(_is_within(path, folder) for folder in (self._temporary, *self._allowed)):
            return path in self._placeholders or self.locate(path) == path
        is_cached = any(_is_within(path, folder) for folder in self._caches)
        return is_cached and self.locate(path) == path and hubs.is_a_hub_calling()

    def really(self, change: Callable[..., Any], path: str, *args: Any) -> Any:
        """Make a change for which `is_real` holds."""
        if _is_within(path, self._temporary):
            return change(path, *args)
        if path in self._placeholders:
            self._placeholders.remove(path)
            if change.__name__ == "mkdir":
                return None
            self._wall.outside(os.rmdir, path)
        if not os.path.isdir(folder := os.path.dirname(path)) and os.path.isdir(self.locate(folder)):
            self._wall.outside(os.makedirs, folder)
        return self._wall.outside(change, path, *args)

    def to_write(self, path: str, flags: int) -> str:
        """The file to open in place of `path`, for which `is_real` doesn't hold."""
        current, copy = self.locate(path), self._copy_of(path)
        if not os.path.lexists(current):
            return self.to_create(path) if flags & os.O_CREAT else _fail(errno.ENOENT, path)
        if flags & os.O_EXCL and flags & os.O_CREAT:
            _fail(errno.EEXIST, path)
        if current == copy or not os.path.isfile(current):  # a device, or a call that will fail
            return current
        if not flags & os.O_TRUNC and os.path.getsize(current) > LARGEST_COPY:
            raise ModelvizError(
                f"the script opens {path} in a mode that can change it. modelviz works on a copy of such a file, "
                f"up to {LARGEST_COPY // 2**20} MB: open it for reading only, or give --allow-write"
            )
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copyfile(os.devnull if flags & os.O_TRUNC else current, copy)
        return copy

    def to_create(self, path: str) -> str:
        """Where to make a new file, folder or link."""
        if os.path.lexists(self.locate(path)):
            _fail(errno.EEXIST, path)
        if not os.path.isdir(self.locate(os.path.dirname(path))):
            _fail(errno.ENOENT, path)
        os.makedirs(os.path.dirname(copy := self._copy_of(path)), exist_ok=True)
        return copy

    def is_a_copy(self, real: str) -> bool:
        return _is_within(real, self._copies)

    def remove(self, path: str, is_folder: bool) -> None:
        if stat.S_ISDIR(os.lstat(self.locate(path)).st_mode) != is_folder:
            _fail(errno.ENOTDIR if is_folder else errno.EISDIR, path)
        if is_folder and self.names(path):
            _fail(errno.ENOTEMPTY, path)
        if self.is_real(path):
            self.really(os.rmdir if is_folder else os.remove, path)
        else:
            self._hide(path)

    def rename(self, source: str, target: str) -> None:
        is_folder = stat.S_ISDIR(os.lstat(self.locate(source)).st_mode)
        if source == target:
            return
        if self.is_real(target):
            self._rename_to_a_real_path(source, target, is_folder)
            return
        if os.path.lexists(self.locate(target)):
            self.remove(target, is_folder)
        copy, original = self.to_create(target), self._original(source)
        if _is_within(source, self._temporary):
            shutil.move(source, copy)
            return
        if os.path.lexists(self._copy_of(source)):
            shutil.move(self._copy_of(source), copy)
        inside = {target + each[len(source) :]: self._originals[each] for each in self._noted_within(source)}
        self._hide(source)
        self._originals.update(
            {target: original if original and os.path.lexists(original) else None, **inside}
        )

    def link(self, source: str, target: str) -> None:
        """A hard link to the user's file would let a write through, so the new name only shows that file."""
        os.lstat(current := self.locate(source))
        if self.is_real(target):
            self.really(lambda new: shutil.copy2(current, new), target)
        elif self.is_a_copy(current) or _is_within(current, self._temporary):
            shutil.copy2(current, self.to_create(target))
        else:
            self.to_create(target)
            self._originals[target] = current

    def _rename_to_a_real_path(self, source: str, target: str, is_folder: bool) -> None:
        if self.is_real(source):
            self.really(lambda new: os.replace(source, new), target)
        elif is_folder:  # as between two disks, where `shutil.move` copies
            _fail(errno.EXDEV, source)
        else:
            self.really(lambda new, old: shutil.copy2(old, new), target, self.locate(source))
            self._hide(source)

    def _hide(self, path: str) -> None:
        for each in self._noted_within(path):
            del self._originals[each]
        if os.path.lexists(copy := self._copy_of(path)):
            (shutil.rmtree if stat.S_ISDIR(os.lstat(copy).st_mode) else os.remove)(copy)
        if (original := self._original(path)) and os.path.lexists(original):
            self._originals[path] = None

    def _noted_within(self, path: str) -> list[str]:
        if not os.path.isdir(self._original(path) or "") and not os.path.isdir(self._copy_of(path)):
            return []
        return [each for each in self._originals if each.startswith(path + os.sep)]


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _fail(number: int, path: str) -> NoReturn:
    raise OSError(number, os.strerror(number), path)
