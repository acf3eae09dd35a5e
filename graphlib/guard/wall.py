"""Has Linux itself refuse writes and connections, through Landlock. That binds C code and other programs too.

Landlock can only refuse. The overlay is what lets a script go on as if it had written.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from modelviz.graphlib.guard.room import Room

_T = TypeVar("_T")


def load_landlock() -> None:
    """Its first call starts a program, to find the C library. A process that forks can do that once for all."""
    if sys.platform == "linux":
        from landlockpy import supported

        with suppress(OSError):
            supported()


class Wall:
    def __init__(self) -> None:
        self.is_up = False
        self.doorkeeper: threading.Thread | None = None
        """Landlock binds the calling thread and those that it starts later. This one is older, and so is free."""
        self._errands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._process = os.getpid()

    def put_up(self, room: Room) -> None:
        """For good, if the kernel has Landlock. Call it before the user's code can start a thread."""
        if sys.platform != "linux":
            return
        from landlockpy import AccessFS, AccessNet, Ruleset, Scope

        to_a_file = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
        changes = to_a_file | AccessFS.REFER
        for name, right in AccessFS.__members__.items():
            if name.startswith(("MAKE_", "REMOVE_")):
                changes |= right
        connections = AccessNet.NONE if room.fetches else AccessNet.CONNECT_TCP
        try:
            rules = Ruleset(handled_fs=changes, handled_net=connections, scoped=Scope.SIGNAL)
        except OSError:  # an old kernel, or a container that forbids the call
            return
        with rules:
            for path in filter(os.path.exists, (room.scratch, "/dev/shm", *room.allowed)):
                rules.allow_path(path, changes if os.path.isdir(path) else to_a_file)
            for path in filter(os.path.exists, ("/dev", "/proc/self")):  # terminals, GPUs, thread names
                rules.allow_path(path, to_a_file)
            self.doorkeeper = threading.Thread(target=self._keep_the_door, daemon=True)
            self.doorkeeper.start()
            rules.restrict()
        self.is_up = True

    def outside(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        """Make a call that we permit and the kernel wouldn't, such as a hub's download."""
        if not self.is_up or os.getpid() != self._process:
            return function(*args, **kwargs)
        answers: SimpleQueue[tuple[Any, Exception | None]] = SimpleQueue()

        def errand() -> None:
            try:
                answers.put((function(*args, **kwargs), None))
            except Exception as error:
                answers.put((None, error))

        self._errands.put(errand)
        result: _T
        result, error = answers.get()
        if error:
            raise error
        return result

    def _keep_the_door(self) -> None:
        while True:
            self._errands.get()()
