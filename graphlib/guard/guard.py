"""The guard itself: which threads it covers, and what it has to tell the user afterwards."""

from __future__ import annotations

import atexit
import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

from modelviz.graphlib.base.code_owners import is_users, users_line
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.guard import file_calls, libraries
from modelviz.graphlib.guard.overlay import Overlay
from modelviz.graphlib.guard.patches import Patches

_one_at_a_time = threading.Lock()
_guard: Guard | None = None


class Guard:
    def __init__(self) -> None:
        self.threads = {threading.current_thread()}
        """The caller's, and those that the script starts. The rest of the program is left alone."""
        self.patches = Patches(lambda: threading.current_thread() in self.threads)
        self.files = file_calls.FileCalls(Overlay(), users_line)
        self.on_training: Callable[[], None] | None = None
        """Called when the script starts to train."""
        self.notes: list[Diagnostic] = []
        """Complete once the guard has ended."""

    def _install(self) -> None:
        patches = self.patches
        _add_audit_hook()
        with patches.in_one_search():
            self.files.install(patches)
            libraries.install(patches, self.files, lambda: self.on_training and self.on_training())
            patches.wrap_everywhere({atexit.register: _register_unless_users})
        patches.wrap(threading.Thread, "start", self._start_thread)
        patches.replace(sys, "stdout", _Output(sys.stdout, patches))

    def _start_thread(self, start: Callable[..., None], thread: threading.Thread) -> None:
        self.threads.add(thread)
        start(thread)

    def _finish(self, folder: str) -> None:
        by_line: dict[Location | None, list[str]] = {}
        for path in self.files.overlay.finish():
            if not path.endswith(".lock"):
                shown = path.removeprefix(os.path.join(folder, ""))
                by_line.setdefault(self.files.lines.get(path), []).append(shown)
        for at, paths in by_line.items():
            message = f"the script's change to {listed(paths, most=3)} was held back"
            why = "a check never replaces or removes a file, and never saves its made-up weights"
            self.notes.append(Diagnostic("note", "stopped", message, location=at, notes=(why,)))


@contextmanager
def guarded() -> Iterator[Guard]:
    """While this lasts, the code in this thread can't harm a file, and prints to standard error.

    Other threads that want a guard wait for their turn, since the patches belong to the whole process.
    """
    global _guard
    if outer := current_guard():
        yield outer
        return
    with _one_at_a_time:
        linecache.checkcache()  # the user's files may have changed since this process last read them
        guard, folder = Guard(), os.path.realpath(os.curdir)
        try:
            with guard.patches:
                _guard = guard
                guard._install()
                yield guard
        finally:
            _guard = None
            guard._finish(folder)


def current_guard() -> Guard | None:
    return _guard if _guard and _guard.patches.applies() else None


def let_values_loose() -> None:
    """Tell the guard that the script now holds made-up values as plain numbers, which it could write anywhere."""
    if guard := current_guard():
        guard.files.let_values_loose()


@cache
def _add_audit_hook() -> None:
    """Python has no way to remove one. It does nothing while there is no guard."""

    def hook(event: str, args: Any, audited: frozenset[str] = file_calls.AUDITED) -> None:
        if event in audited and (guard := current_guard()):
            guard.files.audit(event, args)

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
