"""Stand-ins for Python's own file functions, which take a guarded script's calls to the overlay.

pathlib, shutil, glob, tempfile, pickle, zipfile and NumPy all end in these few.
"""

from __future__ import annotations

import errno
import glob
import io
import os
import shutil  # noqa: F401 (as it loads, it looks at which of the real functions take dir_fd)
import stat
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.guard.listing import Entries, Entry
from modelviz.graphlib.guard.overlay import WRITES, Overlay
from modelviz.graphlib.guard.patches import Patches

REPLACE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
AUDITED = {"open": 1, "os.remove": 1, "os.rmdir": 1, "os.truncate": 1, "os.rename": 2}
"""Python's audit events for a change to a file, with how many of their arguments are paths."""

_Function = Callable[..., Any]


def _functions(holder: object, names: str) -> list[Any]:
    return [getattr(holder, name) for name in names.split() if hasattr(holder, name)]


class FileCalls(threading.local):
    is_inside = False
    """This thread is in a stand-in, whose own calls must reach the real functions."""

    def __init__(self, overlay: Overlay, lines: dict[str, Location | None], folders: dict[int, str]) -> None:
        self.overlay = overlay
        self.lines = lines
        """For each path, the first line of the script that changed it."""
        self._folders = folders
        """The path of each folder that the script has open, by its descriptor."""

    def install(self, patches: Patches) -> None:
        in_c = [each for each in _functions(os.path, "exists isdir isfile") if not hasattr(each, "__code__")]
        stand_ins: dict[Any, _Function] = {
            open: self._open,
            os.open: self._open_descriptor,
            os.truncate: lambda real, path, length: real(self.to_write(path, os.O_WRONLY), length),
            os.mkdir: self._create,
            os.symlink: self._symlink,
            os.link: partial(self._join, self.overlay.link),
            os.rmdir: partial(self._remove, is_folder=True),
            os.listdir: self._listdir,
            os.scandir: self._scandir,
            os.chdir: self._read,
            os.getcwd: lambda real: self.overlay.as_seen(real()),
            **dict.fromkeys((os.remove, os.unlink), self._remove),
            **dict.fromkeys((os.rename, os.replace), partial(self._join, self.overlay.rename)),
            **dict.fromkeys((os.lstat, os.readlink), partial(self._read, follow=False)),
            **dict.fromkeys(_functions(os, "mkfifo mknod"), self._create),
            **dict.fromkeys(_functions(os, "stat access statvfs listxattr getxattr") + in_c, self._read),
            **dict.fromkeys(_functions(os, "chmod chown chflags utime setxattr removexattr"), self._mark),
        }
        wrapped: dict[Any, _Function] = {real: partial(self.call, each) for real, each in stand_ins.items()}
        patches.wrap_everywhere(wrapped)
        patches.replace(io, "FileIO", _raw_file_class(partial(self.call, self._open), patches))
        closer = vars(tempfile)["_TemporaryFileCloser"]
        for name, method in vars(closer).items():  # it holds the real one as a default
            if "unlink" in getattr(getattr(method, "__code__", None), "co_varnames", ()):
                patches.wrap(closer, name, lambda real, it: real(it, unlink=os.unlink))
        if globber := getattr(glob, "_StringGlobber", None):  # Python 3.13's holds two of the real ones
            for name, held in list(vars(globber).items()):
                if isinstance(held, staticmethod) and (real := held.__func__) in wrapped:
                    patches.replace(globber, name, staticmethod(patches.wrapper(real, wrapped[real])))

    def call(self, stand_in: _Function, real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.is_inside:
            return real(*args, **kwargs)
        self.is_inside = True
        try:
            return stand_in(real, *args, **kwargs)
        except OSError as error:
            if isinstance(error.filename, str):
                error.filename = self.overlay.as_seen(error.filename)
            raise
        finally:
            self.is_inside = False

    def held(self) -> list[str]:
        """The paths that the script has changed, and we haven't."""
        paths: list[str] = self.call(lambda real: list(filter(real, list(self.lines))), self.overlay.differs)
        return paths

    # For libraries that open files from C

    def to_write(self, path: Any, flags: int = REPLACE) -> Any:
        """The file to write in place of `path`."""
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        if not flags & WRITES:
            return self.to_read(path)
        if not self.is_inside:
            return self.call(lambda real: self.to_write(path, flags), os.fspath)
        whole = self._to_change(path)
        if self.overlay.is_real(whole):
            return self.overlay.really(str, whole)
        return self.overlay.to_write(whole, flags)

    def to_read(self, path: Any) -> Any:
        return self.call(self._read, lambda current: current, path)

    def audit(self, event: str, args: Any) -> None:
        """For a library that took hold of a real function before it was patched, where there is no wall.

        Python tells of such a call, but it can't be sent elsewhere. So it is refused.
        """
        if self.is_inside or (event == "open" and not args[2] & WRITES):
            return
        for name in args[: AUDITED[event]]:
            if not isinstance(name, int) and not self.call(self._may_change, os.fspath, name):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)

    def _may_change(self, real: _Function, name: Any) -> bool:
        is_a_copy = self.overlay.is_a_copy(os.path.abspath(os.fsdecode(name)))
        return is_a_copy or _is_a_device(name) or self.overlay.is_real(self._whole(name))

    # Paths

    def _whole(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str:
        if isinstance(path, int):
            path, dir_fd = os.curdir, path
        if not (text := os.fsdecode(path)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), text)
        if not os.path.isabs(text):
            start = os.getcwd() if dir_fd is None else self._folders.get(dir_fd, f"/proc/self/fd/{dir_fd}")
            text = os.path.join(start, text)
        return self.overlay.resolve(text, follow)

    def _to_change(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str:
        whole = self._whole(path, dir_fd, follow)
        if whole not in self.lines:
            self.lines[whole] = users_line()
        return whole

    # Reading

    def _read(self, real: _Function, path: Any, *args: Any, follow: bool = True, **kwargs: Any) -> Any:
        is_a_path = isinstance(path, str | bytes | os.PathLike)
        if is_a_path and os.fspath(path) and not self.overlay.is_untouched and not _is_a_device(path):
            whole = self._whole(path, kwargs.get("dir_fd"), kwargs.get("follow_symlinks", follow))
            current = self.overlay.locate(whole)
            path = os.fsencode(current) if isinstance(path, bytes) else current
        return real(path, *args, **kwargs)

    def _listdir(self, real: _Function, path: Any = None) -> Any:
        if self.overlay.is_untouched or _is_a_device(path := os.curdir if path is None else path):
            return real(path)
        names = self.overlay.names(self._whole(path))
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def _scandir(self, real: _Function, path: Any = None) -> Any:
        if self.overlay.is_untouched or _is_a_device(path := os.curdir if path is None else path):
            return real(path)
        whole, shown = self._whole(path), "" if isinstance(path, int) else path
        names = self._listdir(os.listdir, path)
        return Entries(
            [Entry(name, os.path.join(shown, name), os.path.join(whole, os.fsdecode(name))) for name in names]
        )

    # Changing

    def _open(self, real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """`open` tells the audit hook of itself, and then calls its opener, which is what the overlay takes."""
        given = kwargs.get("opener") or next(iter(args[7:]), None) or partial(os.open, mode=0o666)

        def opener(path: Any, flags: int) -> Any:
            self.is_inside = False
            try:
                return given(path, flags)
            finally:
                self.is_inside = True

        return real(*args[:7], **{**kwargs, "opener": opener})

    def _open_descriptor(
        self, real: _Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> Any:
        if not flags & WRITES:
            descriptor = self._read(real, path, flags, mode, dir_fd=dir_fd)
            self._folders.pop(descriptor, None)
            if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                self._folders[descriptor] = self._whole(path, dir_fd)
            return descriptor
        if _is_a_device(path) and not os.path.isfile(path):
            return real(path, flags, mode)
        whole = self._to_change(path, dir_fd)
        if self.overlay.is_real(whole):
            return self.overlay.really(real, whole, flags, mode)
        return real(self.overlay.to_write(whole, flags), flags, mode)

    def _create(
        self, real: _Function, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any
    ) -> None:
        whole = self._to_change(path, dir_fd, follow=False)
        if self.overlay.is_real(whole):
            self.overlay.really(real, whole, *args, *kwargs.values())
        else:
            real(self.overlay.to_create(whole), *args, **kwargs)

    def _symlink(
        self, real: _Function, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: Any = None
    ) -> None:
        self._create(lambda path: real(src, path, target_is_directory), dst, dir_fd=dir_fd)

    def _mark(self, real: _Function, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
        """A change of mode, owner or time. The user's file keeps its own."""
        if isinstance(path, int):
            return
        whole = self._whole(path, dir_fd, kwargs.get("follow_symlinks", True))
        current = self.overlay.locate(whole)
        if self.overlay.is_a_copy(current) or self.overlay.is_real(whole):
            real(current, *args, **kwargs)
        else:
            os.lstat(current)

    def _remove(
        self, real: _Function, path: Any, *, dir_fd: int | None = None, is_folder: bool = False
    ) -> None:
        self.overlay.remove(self._to_change(path, dir_fd, follow=False), is_folder)

    def _join(
        self, change: Callable[[str, str], None], real: _Function, src: Any, dst: Any, **at: Any
    ) -> None:
        source = self._to_change(src, at.get("src_dir_fd"), follow=False)
        change(source, self._to_change(dst, at.get("dst_dir_fd"), follow=False))


def _is_a_device(path: Any) -> bool:
    """Its links, such as /dev/stdout, lead where only the kernel can follow."""
    text = "" if isinstance(path, int) else os.fsdecode(path)
    return text == os.devnull or (text.startswith(("/dev/", "/proc/")) and not text.startswith("/dev/shm/"))


def _raw_file_class(open_with: _Function, patches: Patches) -> type:
    """`io.FileIO` opens a file with no call to `open`. It stays a class, since code asks `isinstance` of it."""
    real = io.FileIO

    class AnyFileIO(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls is FileIO else type.__instancecheck__(cls, instance)

    class FileIO(real, metaclass=AnyFileIO):  # type: ignore[misc, valid-type]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            patches.wrapper(super().__init__, open_with)(file, mode, closefd, opener=opener)

    return FileIO
