"""The command's side of the worker."""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from modelviz.cli.worker.messages import Ended, Job, Prepare, Stop, check, receive, send
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report

_T = TypeVar("_T")

CAN_FORK = sys.platform == "linux"
"""Windows has no `fork`, and macOS's own libraries may crash after one."""

_SERVE = """
import sys
sys.path[:] = sys.argv[2:]
from modelviz.cli.worker.server import serve
serve(can_fork=sys.argv[1] == "True")
"""


TIMEOUT_WHEN_WATCHING = 60.0


class Cancelled(Exception):
    """The caller no longer wants the check."""


class Worker:
    """Checks one Python model at a time. Its process starts with the first, and ends with ours."""

    def __init__(self, can_fork: bool = CAN_FORK) -> None:
        self.stays_ready = False
        """After each job it gets ready for the next, which is sure to come."""
        self.imports: dict[str, set[str]] = {}
        """For each target, the user's modules that it has imported."""
        self._modules: set[str] = set()
        self._can_fork = can_fork
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()
        self._lock = threading.Lock()

    def check(
        self,
        target: str,
        request: Request,
        timeout: float | None = None,
        *,
        folder: str | None = None,
        over: threading.Event | None = None,
    ) -> Report:
        """Another thread may set `over` to cancel the check. It is also set once the check has ended."""
        return self.do(check, target, request, timeout, folder, over)

    def do(
        self,
        work: Callable[[str, Request], _T],
        target: str,
        request: Request,
        timeout: float | None,
        folder: str | None = None,
        over: threading.Event | None = None,
    ) -> _T:
        """What `work` gives there. It must be a function of ours, and give plain data."""
        over, late = over or threading.Event(), threading.Event()
        ended = None

        def end_it_in_time() -> None:
            if not over.wait(min(timeout or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX)):
                late.set()
            if ended is None:
                self.stop()

        clock = threading.Thread(target=end_it_in_time, daemon=True)
        with self._lock:
            if over.is_set():
                raise Cancelled
            modules = None if timeout and timeout < TIMEOUT_WHEN_WATCHING else self._modules
            job = Job(work, target, request, folder or os.getcwd(), dict(os.environ), list(sys.path), modules)
            process = self._start()
            assert process.stdin and process.stdout
            try:
                send(process.stdin.fileno(), job)
                receive(process.stdout.fileno())
                clock.start()
                ended = receive(process.stdout.fileno())
            except (EOFError, BrokenPipeError):
                ended = Ended(process.wait(), b"")
                self.close()
            except BaseException:
                self.close()
                raise
            finally:
                is_cancelled = over.is_set()
                over.set()
                if clock.is_alive():  # so that it can't stop the next job
                    clock.join()
            self.imports.setdefault(target, set()).update(ended.files)
            self._modules.update(ended.modules)
            if not self._can_fork:
                self.close()
            if self.stays_ready and (ended.modules or not self._can_fork):
                self._prepare(job)
        if is_cancelled:
            raise Cancelled
        if not ended.answer:
            late_words = (
                f"was still running after {timeout or 0:g} s, the limit that --timeout sets, and was ended"
            )
            raise ModelvizError(f"{target} {late_words if late.is_set() else _how_it_ended(ended.status)}")
        with collector_paused():
            answer: _T | BaseException = pickle.loads(ended.answer)
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def stop(self) -> None:
        """End the job that is running. Any thread may call this."""
        process = self._process
        with suppress(OSError, ValueError):
            if process and process.stdin and self._can_fork:
                send(process.stdin.fileno(), Stop())
            elif process:
                _kill(process)

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin and process.stdout and self._owner == os.getpid():
            process.stdin.close()
            process.stdout.close()
            if self._can_fork:  # it ends its job first, unless it is still importing
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
            _kill(process)
            process.wait()

    def _prepare(self, job: Job) -> None:
        with suppress(OSError):
            if channel := self._start().stdin:
                send(channel.fileno(), Prepare(job._replace(request=Request())))

    def _start(self) -> subprocess.Popen[bytes]:
        is_ours = self._owner == os.getpid()  # Sphinx forks to read in parallel
        if is_ours and self._process and self._process.poll() is not None:
            self.close()
        if self._process is None or not is_ours:
            self._owner = os.getpid()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, str(self._can_fork), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        return self._process


@cache
def shared_worker() -> Worker:
    worker = Worker()
    atexit.register(worker.close)
    return worker


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End it, and on Unix whatever it started."""
    with suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()


def _how_it_ended(status: int) -> str:
    if status >= 0:
        return f"ended its process, with status {status}, before its model was checked"
    reason = signal.strsignal(-status) or f"signal {-status}"
    return f"crashed: {reason}" + ("; it may have run out of memory" if -status == 9 else "")
