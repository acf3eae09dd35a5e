"""The command's side of the worker."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from modelviz.cli.worker import limits
from modelviz.cli.worker.messages import (
    Answer,
    Ended,
    Job,
    Prepare,
    Refusal,
    Stop,
    check,
    pickled,
    receive,
    send,
)
from modelviz.cli.worker.plain_data import decode
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.guard.room import room_for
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
        self._over = threading.Event()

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
        with_torch: bool = False,
    ) -> _T:
        """What `work` gives there. It must be a function of ours, and give plain data.

        A `timeout` of None is the default, and 0 is none.
        """
        if timeout is None:
            timeout = limits.SECONDS_FOR_A_RUN if request.script else limits.SECONDS
        over, late = over or threading.Event(), threading.Event()
        ended: Ended | None = None
        answer = Answer(None)

        def end_it_in_time() -> None:
            if not over.wait(min(timeout or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX)):
                late.set()
            if ended is None:
                self.stop()

        clock = threading.Thread(target=end_it_in_time, daemon=True)
        with self._lock, room_for(request.allow_write, fetches=bool(request.script)) as room:
            if over.is_set():
                raise Cancelled
            modules = None if timeout and timeout < limits.SECONDS_WHEN_WATCHING else self._modules
            job = Job(
                work, target, request, room, folder or os.getcwd(), dict(os.environ), list(sys.path), modules
            )
            job, self._over = job._replace(with_torch=with_torch), over
            process = self._start()
            assert process.stdin and process.stdout
            try:
                send(process.stdin.fileno(), pickled(job))
                receive(process.stdout.fileno())  # the user's code is about to run
                clock.start()
                ended = decode(receive(process.stdout.fileno()))
                if data := receive(process.stdout.fileno()):
                    with collector_paused():
                        answer = decode(data)
            except (EOFError, BrokenPipeError):
                ended = Ended(process.wait())
                self.close()
            except BaseException:
                self.close()
                raise
            finally:
                is_cancelled = over.is_set()
                over.set()
                if clock.is_alive():  # so that it can't stop the next job
                    clock.join()
            self.imports.setdefault(target, set()).update(answer.files)
            self._modules.update(answer.modules)
            if not self._can_fork:
                self.close()
            if self.stays_ready and (answer.modules or not self._can_fork):
                self._prepare(job)
        if is_cancelled:
            raise Cancelled
        if isinstance(answer.value, Refusal):
            raise answer.value.error()
        if answer.value is None:
            assert ended
            late_words = (
                f"was still running after {timeout:g} s, the limit that --timeout sets, and was ended"
            )
            raise ModelvizError(f"{target} {late_words if late.is_set() else _how_it_ended(ended)}")
        value: _T = answer.value
        return value

    def cancel(self) -> None:
        """Make the job that is running raise `Cancelled`. Any thread may call this."""
        self._over.set()

    def stop(self) -> None:
        """End the job that is running. Any thread may call this."""
        process = self._process
        with suppress(OSError, ValueError):
            if process and process.stdin and self._can_fork:
                send(process.stdin.fileno(), pickled(Stop()))
            elif process:
                _kill(process)

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin and process.stdout and self._owner == os.getpid():
            process.stdin.close()
            process.stdout.close()
            if self._can_fork:  # it ends its job first, unless it is still importing
                deadline = time.monotonic() + 0.5
                while process.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.001)  # `wait` with a timeout naps for ever longer
            _kill(process)
            process.wait()

    def close_and_wait(self) -> None:
        """From another thread than the job's, which then has cleared its room."""
        self.stays_ready = False
        self.close()
        with self._lock:
            pass

    def _prepare(self, job: Job) -> None:
        with suppress(OSError):
            if channel := self._start().stdin:
                send(channel.fileno(), pickled(Prepare(job._replace(request=Request()))))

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


def _how_it_ended(ended: Ended) -> str:
    if ended.memory:
        return (
            f"took more than {ended.memory / 1e9:.1f} GB of memory, the limit on this machine, and was ended"
        )
    if (status := ended.status) >= 0:
        return f"ended its process, with status {status}, before its model was checked"
    reason = signal.strsignal(-status) or f"signal {-status}"
    return f"crashed: {reason}" + ("; it may have run out of memory" if -status == 9 else "")
