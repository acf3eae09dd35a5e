"""Stand-ins for Python's own file functions, which take a guarded script's calls to the overlay.

pathlib, shutil, tempfile, pickle, zipfile and NumPy all end in these few.
"""

from __future__ import annotations

import errno
import io
import os
import shutil  # noqa: F401 (as it loads, it looks at which of the real functions take dir_fd)
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.guard.overlay import Overlay
from modelviz.graphlib.guard.patches import Patches

REPLACE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_ABOUT_A_FILE = "stat lstat access chmod chown chflags utime listxattr getxattr setxattr"
AUDITED = frozenset({"open", "os.remove", "os.rename", "os.truncate", "mmap.__new__"})
_Function = Callable[..., Any]


class FileCalls:
    def __init__(self, overlay: Overlay, where: Callable[[], Location | None]) -> None:
        self.overlay = overlay
        self.lines: dict[str, Location | None] = {}
        """For each path, the first line of the script that changed it."""
        self._where = where
        self._lock = threading.RLock()
        self._busy: int | None = None
        """The thread that is inside the overlay, whose own calls must reach the real functions."""
        self._in_a_stand_in: set[int] = set()

    def install(self, patches: Patches) -> None:
        stand_ins: dict[Any, _Function] = {
            open: self.open,
            os.open: self._open_descriptor,
            os.mkdir: self._mkdir,
            os.truncate: self._truncate,
            os.rmdir: partial(self._remove, is_folder=True),
            **dict.fromkeys((os.remove, os.unlink), self._remove),
            **dict.fromkeys((os.rename, os.replace), self._rename),
            **{getattr(os, name): self.read_through for name in _ABOUT_A_FILE.split() if hasattr(os, name)},
        }
        patches.wrap_everywhere({real: partial(self.call, each) for real, each in stand_ins.items()})
        patches.replace(io, "FileIO", _raw_file_class(self))

    def let_values_loose(self) -> None:
        with self._inside():
            self.overlay.let_values_loose()

    def to_write(self, path: Any, flags: int = REPLACE) -> Any:
        """The file that a library which opens files from C should write in place of `path`."""
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        with self._inside():
            return self.overlay.to_write(self._changed(os.path.realpath(os.fsdecode(path))), flags)

    def read_through(self, real: _Function, *args: Any, **kwargs: Any) -> Any:
        """Call a function whose first argument is a path, on the script's copy of it if there is one."""
        if args and self.overlay.held and isinstance(args[0], str | bytes | os.PathLike):
            with self._inside():
                path = _entry(args[0], kwargs.get("dir_fd"))
                if (current := self.overlay.to_read(path)) != path:
                    args = (current, *args[1:])
        return real(*args, **kwargs)

    @contextmanager
    def _inside(self) -> Iterator[None]:
        with self._lock:
            outer, self._busy = self._busy, threading.get_ident()
            try:
                yield
            finally:
                self._busy = outer

    def call(self, stand_in: _Function, real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        thread = threading.get_ident()
        if self._busy == thread:
            return real(*args, **kwargs)
        if thread in self._in_a_stand_in:
            return stand_in(real, *args, **kwargs)
        self._in_a_stand_in.add(thread)
        try:
            return stand_in(real, *args, **kwargs)
        finally:
            self._in_a_stand_in.discard(thread)

    def audit(self, event: str, args: Any) -> None:
        """The last line of defence, for a library that took hold of a real function before it was patched.

        Python tells of such a call, but it can't be sent elsewhere. So one that would do harm is refused.
        """
        if threading.get_ident() in (self._busy, *self._in_a_stand_in):
            return
        if event == "mmap.__new__":
            with self._inside():
                self.overlay.note_mapped(args[0])
            return
        flags = args[2] if event == "open" else REPLACE
        for name in args[: 2 if event == "os.rename" else 1]:
            if not isinstance(name, int) and flags & (REPLACE | os.O_RDWR):
                with self._inside():
                    path = os.path.realpath(os.fsdecode(name))
                    is_harmless = event != "open" and not self.overlay.is_users(path)
                    if not is_harmless and self.overlay.to_write(self._changed(path), flags) != path:
                        raise PermissionError(errno.EACCES, "modelviz held back a change to this file", name)

    def _changed(self, path: str) -> str:
        if path not in self.lines:
            self.lines[path] = self._where()
        return path

    def open(self, real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 8 and not kwargs.get("opener"):
            kwargs["opener"] = partial(os.open, mode=0o666)
        stream = real(*args, **kwargs)
        if stream is not None and stream.writable():
            self.overlay.streams.add(stream)
        return stream

    def _open_descriptor(
        self, real: _Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> Any:
        if not flags & (REPLACE | os.O_RDWR):
            return self.read_through(real, path, flags, mode, dir_fd=dir_fd)
        with self._inside():
            whole = self._changed(os.path.realpath(_entry(path, dir_fd)))
            chosen = self.overlay.to_write(whole, flags)
        if chosen != whole:
            return real(chosen, flags, mode)
        descriptor = real(path, flags, mode, dir_fd=dir_fd)
        with self._inside():
            self.overlay.note_opened(descriptor, whole, flags)
        return descriptor

    def _truncate(self, real: _Function, path: Any, length: int) -> None:
        real(self.to_write(path, os.O_WRONLY), length)

    def _mkdir(self, real: _Function, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        with self._inside():
            self.overlay.make_folder(_entry(path, dir_fd), mode)

    def _remove(
        self, real: _Function, path: Any, *, dir_fd: int | None = None, is_folder: bool = False
    ) -> None:
        with self._inside():
            self.overlay.remove(self._changed(_entry(path, dir_fd)), is_folder)

    def _rename(
        self,
        real: _Function,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
    ) -> None:
        with self._inside():
            self.overlay.rename(
                self._changed(_entry(src, src_dir_fd)), self._changed(_entry(dst, dst_dir_fd))
            )


def _entry(path: Any, dir_fd: int | None) -> str:
    """The absolute path of a folder's entry, which may itself be a link."""
    text = os.fsdecode(path)
    folder, name = os.path.split(text.rstrip(os.sep) or text)
    if dir_fd is not None:
        folder = os.path.join(_folder_of(dir_fd), folder)
    if not text:
        raise FileNotFoundError(2, os.strerror(2), text)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _folder_of(descriptor: int) -> str:
    if os.path.exists(link := f"/proc/self/fd/{descriptor}"):
        return link
    import fcntl

    return os.fsdecode(fcntl.fcntl(descriptor, vars(fcntl)["F_GETPATH"], bytes(1024)).rstrip(b"\0"))  # macOS


def _raw_file_class(calls: FileCalls) -> type:
    """`io.FileIO` opens a file with no call to `open`. It stays a class, since code asks `isinstance` of it."""
    real = io.FileIO

    class AnyFileIO(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls is FileIO else type.__instancecheck__(cls, instance)

    class FileIO(real, metaclass=AnyFileIO):  # type: ignore[misc, valid-type]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            calls.call(calls.open, super().__init__, file, mode, closefd, opener=opener)

    return FileIO
