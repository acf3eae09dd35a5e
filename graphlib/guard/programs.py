"""The other programs that a script starts. The wall binds them; where there is none, they are held back."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from typing import Any

from modelviz.graphlib.guard.patches import Patches

AUDITED = frozenset({"os.exec", "os.spawn", "os.posix_spawn", "os.startfile"})

_ONLY_ASK = ("ctypes.util", "platform", "uuid")
"""Python's own modules that ask a program about the machine, as many imports make them do."""
_DOES_NOTHING = (sys.executable, "-I", "-S", "-c", "")
_Function = Callable[..., Any]


class Programs:
    def __init__(self, are_bound: bool) -> None:
        self.has_started_one = False
        self.refused: list[str] = []
        """What was held back, in words."""
        self._are_bound = are_bound

    def install(self, patches: Patches) -> None:
        patches.wrap_everywhere({os.system: self._system})
        patches.on_import("subprocess", lambda it: patches.wrap(it.Popen, "__init__", self._popen))
        patches.on_import("joblib.parallel", lambda it: patches.wrap(it.Parallel, "__call__", _one_job))
        if not self._are_bound:
            patches.on_import(
                "multiprocessing.spawn", lambda it: patches.wrap(it, "get_command_line", self._spawn)
            )
            patches.on_import(
                "torch", lambda it: patches.wrap(it.utils.data.DataLoader, "__iter__", _no_workers)
            )

    def audit(self, event: str, args: Any) -> None:
        program = args[event == "os.spawn"]
        if not self._are_bound and _caller() != "subprocess":
            self._may_start(program)
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), program)

    def _may_start(self, command: Any) -> bool:
        self.has_started_one = True
        if not self._are_bound:
            words = (
                os.fsdecode(command).split() if isinstance(command, str | bytes | os.PathLike) else command
            )
            self.refused.append(f"the program {os.path.basename(os.fsdecode(next(iter(words), '')))}")
        return self._are_bound

    def _system(self, real: _Function, command: Any) -> Any:
        return real(command) if self._may_start(command) else 0

    def _popen(self, real: _Function, process: Any, /, args: Any, *rest: Any, **options: Any) -> None:
        if _caller(beyond="subprocess") not in _ONLY_ASK and not self._may_start(args):
            args, rest, options = _DOES_NOTHING, rest[:1], {**options, "shell": False, "executable": None}
        real(process, args, *rest, **options)

    def _spawn(self, real: _Function, **options: Any) -> None:
        self._may_start(sys.executable)
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), sys.executable)


def _caller(beyond: str = "") -> str:
    """The name of the innermost running module that is neither ours nor `beyond`."""
    frame = sys._getframe(1)
    while frame.f_back and (
        (name := frame.f_globals.get("__name__", "")) == beyond or name.startswith(__package__)
    ):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _one_job(real: _Function, parallel: Any, tasks: Any) -> Any:
    """Its workers would be new programs, which see no overlay and can't import a script that we run."""
    parallel.n_jobs = 1
    return real(parallel, tasks)


def _no_workers(real: _Function, loader: Any) -> Any:
    """Only a worker that is forked inherits the guard."""
    import multiprocessing

    if multiprocessing.get_all_start_methods()[0] != "fork":
        vars(loader).update(num_workers=0, prefetch_factor=None, persistent_workers=False, timeout=0)
    return real(loader)
