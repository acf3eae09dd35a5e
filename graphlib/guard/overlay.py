"""The files as a guarded script sees them.

A write that is held back goes to a copy in a scratch folder, and the script reads that copy from then on. So it
can save, rename and load as it always does, while the user's own files stay as they were.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

from modelviz.graphlib.base.errors import ModelvizError

LARGEST_COPY = 256 * 2**20
_LARGEST_LOG = 16 * 2**20
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_DECIMAL = r"\d++\.\d*+(e[-+]?\d+)?"
_VALUES = re.compile(
    rf"[\0-\x07\x0e-\x1a\ufffd]|\bc(torch|numpy)\.|\b({_DECIMAL}[-\s,;\[\]()\"]++){{2}}{_DECIMAL}|[A-Za-z0-9+/]{{200}}"
)
"""What a log doesn't have: binary data, a pickle as text, three decimal numbers in a row, or Base64."""

scratch_parent: str | None = None
"""Where scratch folders go. The worker names a folder that it removes even if the script crashes."""


class _Opened(NamedTuple):
    path: str
    flags: int
    status: os.stat_result


class Overlay:
    """Every path here is absolute, with its links resolved."""

    def __init__(self) -> None:
        self.values_are_loose = False
        """Whether the script has taken made-up values out of a tensor, so that any write may hold them."""
        self.streams: weakref.WeakSet[IO[Any]] = weakref.WeakSet()
        self._seen_as: dict[str, str] = {}
        """Where the script finds a path. For one that it has removed, that is a name that doesn't exist."""
        self._appended: dict[str, str] = {}
        """What it appended to the user's files once values were loose."""
        self._created: set[str] = set()
        self._opened: dict[int, _Opened] = {}
        self._mapped: set[str] = set()
        self._scratch = ""
        self._numbers = count()
        self._caches = tuple(os.path.realpath(folder) + os.sep for folder in _download_caches())

    @property
    def held(self) -> list[str]:
        """The paths that the script may have changed and we didn't."""
        return [*self._seen_as, *self._appended]

    def to_read(self, path: str) -> str:
        if not self._seen_as or path in self._seen_as:
            return self._seen_as.get(path, path)
        moved = next((str(folder) for folder in Path(path).parents if str(folder) in self._seen_as), None)
        return self._seen_as[moved] + path[len(moved) :] if moved else path

    def to_write(self, path: str, flags: int) -> str:
        """The file to open in place of `path`."""
        current = self.to_read(path)
        exists = os.path.exists(current)
        if (
            not flags & _WRITES
            or self._is_scratch(path)
            or (self._is_scratch(current) and path in self._seen_as)
        ):
            return current
        if exists and (flags & os.O_EXCL or not os.path.isfile(current)):
            return current  # a device, or a call that will fail
        if not exists and not (flags & os.O_CREAT and os.path.isdir(self.to_read(os.path.dirname(path)))):
            return current
        if path.startswith(self._caches):
            return path
        is_users = current != path or self.is_users(path)
        if is_users and current == path and flags & os.O_APPEND and not flags & os.O_TRUNC:
            if not self.values_are_loose:
                return path
            Path(self._appended.setdefault(path, self._new_name())).touch()
            return self._appended[path]
        if not is_users and (not self.values_are_loose or flags & os.O_EXCL):
            self._created.add(path)
            return path
        copy = self._new_name()
        if exists and flags & os.O_TRUNC:
            Path(copy).touch()
        elif exists:
            _copy(current, copy, path)
        self._seen_as[path] = copy
        return copy

    def note_opened(self, descriptor: int, path: str, flags: int) -> None:
        """The script now has the real file at `path` open."""
        if flags & _WRITES and os.path.isfile(path):
            self._opened[descriptor] = _Opened(path, flags, os.fstat(descriptor))
            if self.values_are_loose:
                self._divert_open_files()

    def note_mapped(self, descriptor: int) -> None:
        """A file that is mapped into memory can be written to with no further call."""
        if descriptor in self._opened and self._opened[descriptor].path in self._created:
            self._mapped.add(self._opened[descriptor].path)

    def let_values_loose(self) -> None:
        """From now on all writes go to copies, and only those that turn out to be logs are kept."""
        if not self.values_are_loose:
            self.values_are_loose = True
            self._flush()
            self._divert_open_files()
            for path in self._mapped:
                with suppress(OSError):
                    self._seen_as[path] = shutil.move(path, self._new_name())

    def is_users(self, path: str) -> bool:
        """Whether something is at `path` that was there before the script ran."""
        if not os.path.lexists(path) or path in self._created or path.startswith(self._caches):
            return False
        is_in_a_new_folder = any(str(folder) in self._created for folder in Path(path).parents)
        return not is_in_a_new_folder or (os.path.isfile(path) and os.stat(path).st_nlink > 1)

    def make_folder(self, path: str, mode: int) -> None:
        current = self.to_read(path)
        if path in self._seen_as and not os.path.lexists(current) and os.path.isdir(path):
            del self._seen_as[path]  # it was only hidden, and what it held stays so
            self._seen_as.update({os.path.join(path, name): self._new_name() for name in os.listdir(path)})
        elif current == path or self._is_scratch(current) or os.path.lexists(current):
            os.mkdir(current, mode)
            self._created.add(current)
        else:
            os.mkdir(self._seen_as.setdefault(path, self._new_name()), mode)

    def remove(self, path: str, is_folder: bool) -> None:
        current = self.to_read(path)
        os.lstat(current)
        inside = [each for each in self._seen_as if each.startswith(path + os.sep)]
        if self.is_users(path) or not (current == path or self._is_scratch(current)):
            self._seen_as[path] = self._new_name()
        else:
            if os.path.lexists(path):
                (os.rmdir if is_folder else os.remove)(path)
            self._seen_as.pop(path, None)
        for each in inside:
            if not self.is_users(each):
                del self._seen_as[each]

    def rename(self, source: str, target: str) -> None:
        current = self.to_read(source)
        os.lstat(current)
        if source == target:
            return
        is_real = current == source and not self.is_users(source)
        if is_real and not self.is_users(target) and self.to_read(target) == target:
            os.replace(source, target)
            self._created.add(target)
            self._opened = {
                n: o._replace(path=target) if o.path == source else o for n, o in self._opened.items()
            }
        else:
            if is_real:
                current = shutil.move(source, self._new_name())
            elif not self.is_users(source) and os.path.isfile(source):
                os.remove(source)
            self._seen_as.pop(source, None)
            self._seen_as[target] = current
            if os.path.lexists(self.to_read(source)):
                self._seen_as[source] = self._new_name()
        for each in [each for each in self._seen_as if each.startswith(source + os.sep)]:
            self._seen_as[target + each[len(source) :]] = self._seen_as.pop(each)

    def finish(self) -> list[str]:
        """Let the logs through, and drop the other copies. Gives the paths that were held back."""
        self._flush()
        held = []
        for path, copy in (*self._seen_as.items(), *self._appended.items()):
            is_append = self._appended.get(path) == copy
            may_pass = is_append or (self._is_scratch(copy) and not self.is_users(path))
            if may_pass and path not in self._mapped and _is_log(copy):
                with suppress(OSError), open(path, "ab" if is_append else "wb") as file:
                    file.write(Path(copy).read_bytes())
                continue
            if (
                path in self._created
                and os.path.isfile(path)
                and not (os.path.getsize(path) and _is_log(path))
            ):
                os.remove(path)  # the start of a checkpoint
            if os.path.lexists(copy) or self.is_users(path):
                held.append(path)
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        return held

    def _divert_open_files(self) -> None:
        """Point the script's open files at copies, as for `torch.save(weights, file)`."""
        for descriptor, (path, flags, status) in self._opened.items():
            with suppress(OSError):  # it has been closed
                if os.path.samestat(os.fstat(descriptor), status) and not path.startswith(self._caches):
                    reopen = flags & ~(os.O_TRUNC | os.O_EXCL) | os.O_CREAT
                    copy = os.open(self.to_write(path, reopen), reopen, 0o600)
                    os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                    os.dup2(copy, descriptor, inheritable=False)
                    os.close(copy)
                    # The tempfile module, which asks for O_EXCL, removes its files behind our back.
                    if path in self._created and not flags & os.O_EXCL and not os.path.getsize(path):
                        os.remove(path)
        self._opened.clear()

    def _flush(self) -> None:
        for stream in list(self.streams):
            with suppress(OSError, ValueError):
                stream.flush()

    def _new_name(self) -> str:
        self._scratch = self._scratch or os.path.realpath(tempfile.mkdtemp("", "modelviz-", scratch_parent))
        return os.path.join(self._scratch, str(next(self._numbers)))

    def _is_scratch(self, path: str) -> bool:
        return bool(self._scratch) and path.startswith(self._scratch + os.sep)


def _copy(source: str, copy: str, name: str) -> None:
    if os.path.getsize(source) > LARGEST_COPY:
        raise ModelvizError(
            f"the script opens {name} in a mode that can change it. A check works on a copy of such a file, "
            f"up to {LARGEST_COPY // 2**20} MB: open it for reading only"
        )
    shutil.copyfile(source, copy)


def _is_log(path: str) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_LOG:
        return False
    return not _VALUES.search(Path(path).read_text("utf-8", "replace"))


def _download_caches() -> Iterator[str]:
    """Where Hugging Face and PyTorch keep what they download. Those files are theirs to manage."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hugging_face = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    yield os.environ.get("HF_HUB_CACHE") or os.path.join(hugging_face, "hub")
    yield os.path.join(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"), "hub")
