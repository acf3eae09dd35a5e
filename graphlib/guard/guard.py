"""The guard itself: which threads it covers, and what it has to tell the user afterwards."""

from __future__ import annotations

import atexit
import linecache
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import PurePath
from typing import Any, TextIO

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.guard import file_calls, libraries, network, programs
from modelviz.graphlib.guard.overlay import Overlay
from modelviz.graphlib.guard.patches import Patches, Survey, survey_modules
from modelviz.graphlib.guard.room import Room
from modelviz.graphlib.guard.wall import Wall, load_landlock

_REFUSAL = re.compile("modelviz held back|Permission denied|readonly database|unable to open database")
_MISSING = re.compile("No such file|SafetensorError")
_one_at_a_time = threading.Lock()
_guard: Guard | None = None


class Guard:
    def __init__(self, room: Room, wall: Wall, covers: Callable[[], bool]) -> None:
        self.patches = Patches(covers)
        self.notes: list[Diagnostic] = []
        """What was held back. It is set as the outermost `guarded` block ends."""
        self.is_in_use = False
        self._temporary = os.path.join(room.scratch, "tmp")
        os.makedirs(self._temporary, exist_ok=True)
        self._copies = os.path.join(room.scratch, os.urandom(4).hex())
        self.files = file_calls.FileCalls(Overlay(self._copies, self._temporary, room, wall), {}, {})
        self._network = network.Network(room.fetches, wall, self._temporary)
        self._programs = programs.Programs(are_bound=wall.is_up)

    def install(self, survey: Survey | None = None) -> None:
        patches = self.patches
        _add_audit_hook()
        with patches.in_one_search(survey):
            for part in self.files, self._network, self._programs:
                part.install(patches)
            libraries.install(patches, self.files)
            patches.wrap_everywhere({atexit.register: _register_unless_users})
        patches.wrap(tempfile, "gettempdir", lambda real: self._temporary)

    def audit(self, event: str, args: Any) -> None:
        part = self._network if event in network.AUDITED else self._programs
        (self.files if event in file_calls.AUDITED else part).audit(event, args)

    def is_behind(self, error: BaseException) -> bool:
        """Whether `error` may well come from something that was held back, and so is no fault of the script's."""
        chain: list[BaseException] = [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        words = " ".join(f"{type(each).__name__}: {each}" for each in chain)
        if _REFUSAL.search(words) or (self._programs.has_started_one and "CalledProcessError" in words):
            return True
        if not (_MISSING.search(words) or any(isinstance(each, OSError) for each in chain)):
            return False
        # A file is missing or unreadable. A program may have been refused it, or C code may not see its copy.
        held = {name for path in self.files.held() for name in PurePath(path).parts[-2:]}
        is_held = held and (
            "SafetensorError" in words or held & set(re.findall(r"[^\s'\"/\\:,()]*\w", words))
        )
        return bool(is_held or self._programs.has_started_one or self._network.refused)

    def take_notes(self, folder: str) -> None:
        """One note, for all that was held back since the last."""
        held = set(self.files.held())
        paths = [
            path
            for path in self.files.lines
            if path in held and os.path.dirname(path) not in held and not _is_a_librarys(path, folder)
        ]
        changes = [path.removeprefix(os.path.join(folder, "")) for path in paths]
        parts = [f"the script's change to {listed(changes, most=5)}"] * bool(changes)
        parts += dict.fromkeys((*self._programs.refused, *self._network.refused))
        message = f"{listed(parts, most=4)} {'were' if parts[1:] else 'was'} held back"
        help = "to let a write through, give --allow-write PATH" if changes else None
        at = self.files.lines[paths[0]] if paths else None
        self.notes = [Diagnostic("note", "stopped", message, None, help, at)] if parts else []
        for record in self.files.lines, self._programs.refused, self._network.refused:
            record.clear()

    def discard_copies(self) -> None:
        if os.path.lexists(self._copies):
            shutil.rmtree(self._copies, ignore_errors=True)


def prepare_to_seal() -> None:
    """Do the slow part of `seal` in a process that is about to fork. It guards nothing."""
    load_landlock()
    _survey(len(sys.modules))


@lru_cache(maxsize=1)
def _survey(modules_loaded: int) -> Survey:
    """Until it is sealed, a worker changes its modules only by importing more."""
    return survey_modules()


def seal(room: Room) -> None:
    """Guard every thread of this process, and all that it starts, until it ends."""
    global _guard
    wall = Wall()
    wall.put_up(room)
    _guard = guard = Guard(room, wall, lambda: threading.current_thread() is not wall.doorkeeper)
    guard.install(_survey(len(sys.modules)))
    sys.dont_write_bytecode = True
    os.environ.update(network.TRACKERS_OFF, TMPDIR=tempfile.gettempdir())
    if wall.is_up:  # that downloader is written in Rust, and would meet the wall
        os.environ["HF_HUB_DISABLE_XET"] = "1"


@contextmanager
def guarded() -> Iterator[Guard]:
    """While this lasts, the code in this thread can change nothing, and prints to standard error.

    Other threads that want a guard wait for their turn, since the patches belong to the whole process.
    """
    with _for_this_thread() as guard:
        if guard.is_in_use:
            yield guard
            return
        folder, guard.is_in_use, guard.notes = os.path.realpath(os.curdir), True, []
        try:
            yield guard
        finally:
            guard.is_in_use = False
            guard.take_notes(folder)


def current_guard() -> Guard | None:
    return _guard if _guard and _guard.patches.applies() else None


@contextmanager
def _for_this_thread() -> Iterator[Guard]:
    """In the user's own program there is no wall, since one can't be taken down again."""
    global _guard
    if outer := current_guard():
        yield outer
        return
    threads = {threading.current_thread()}

    def start_thread(start: Callable[..., None], thread: threading.Thread) -> None:
        threads.add(thread)
        start(thread)

    with _one_at_a_time:
        linecache.checkcache()  # the user's files may have changed since this process last read them
        guard = Guard(Room(_scratch()), Wall(), lambda: threading.current_thread() in threads)
        try:
            with guard.patches as patches:
                _guard = guard
                guard.install()
                patches.wrap(threading.Thread, "start", start_thread)
                patches.replace(sys, "stdout", _Output(sys.stdout, patches))
                yield guard
        finally:
            _guard = None
            guard.discard_copies()


@cache
def _scratch() -> str:
    """It lasts as long as the program, since a library may remember the temporary folder that it was given."""
    from multiprocessing.util import Finalize  # unlike atexit, it also runs as a forked process ends

    folder = os.path.realpath(tempfile.mkdtemp(prefix="modelviz-"))
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)
    return folder


def _is_a_librarys(path: str, folder: str) -> bool:
    """A lock, or a cache or settings such as ~/.cache/matplotlib. The user needn't hear of those."""
    is_hidden = path.startswith(os.path.join(os.path.expanduser("~"), ".")) and not path.startswith(
        folder + os.sep
    )
    return is_hidden or path.endswith(".lock") or os.path.basename(path).startswith("torchinductor_")


@cache
def _add_audit_hook() -> None:
    """Python has no way to remove one. It does nothing while there is no guard."""
    audited = network.AUDITED | programs.AUDITED | set(file_calls.AUDITED)

    def hook(event: str, args: Any) -> None:
        if event in audited and (guard := current_guard()):
            guard.audit(event, args)

    sys.addaudithook(hook)


def _register_unless_users(register: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The script's exit handlers would run once the guard is gone, and often save a checkpoint."""
    caller = sys._getframe(2).f_code.co_filename
    return function if is_users(caller) else register(function, *args, **kwargs)


class _Output:
    """Stands in for `sys.stdout`. What the guarded threads print goes to standard error."""

    def __init__(self, output: TextIO, patches: Patches) -> None:
        self._output, self._patches = output, patches

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if self._patches.applies() else self._output, name)
