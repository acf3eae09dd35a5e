"""The worker process. It imports PyTorch or JAX once, and gives each job a fresh copy of itself.

Where `fork` isn't safe, it does one job itself and ends.
"""

from __future__ import annotations

import gc
import io
import os
import pickle
import select
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from typing import Any, NoReturn

from modelviz.cli.worker import limits
from modelviz.cli.worker.messages import Answer, Ended, Job, Prepare, Refusal, receive, send
from modelviz.cli.worker.plain_data import encode
from modelviz.graphlib.analysis.fixes import prove  # noqa: F401  (or each job with an error would import it)
from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.errors import ModelvizError, NoSuchName
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.frontends import jax
from modelviz.graphlib.guard.guard import prepare_to_seal, seal
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.infer import infer  # noqa: F401  (or each job would)
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.project import jobs as _jobs  # noqa: F401  (or each job would)
from modelviz.graphlib.load.python_file import likely_packages

_ending: list[int] = []
"""The copies that have answered and been killed. Freeing their memory takes a while, and the answer needn't wait."""


def serve(can_fork: bool) -> NoReturn:
    """Take jobs from standard input and answer on standard output, until the command has gone."""
    unanswered: Job | None = None
    try:
        gc.set_threshold(200_000, 50, 100)  # as in the command
        jobs, answers = _take_over_the_streams()
        while True:
            message = pickle.loads(receive(jobs))
            job = message.job if isinstance(message, Prepare) else message
            if not isinstance(job, Job):  # a request to stop that came too late
                continue
            unanswered = None if isinstance(message, Prepare) else job
            _enter(job)
            _warm_up(job)
            if isinstance(message, Prepare):
                continue
            send(answers, b"")
            if not can_fork:
                threading.Thread(target=_end_when_told, args=(jobs,), daemon=True).start()
                send(answers, encode(Ended(0)), _done(job))
                break
            ended, answer = _in_a_copy(job, jobs, answers)
            send(answers, encode(ended), answer)
            unanswered = None
    except (EOFError, BrokenPipeError):
        if unanswered:  # the command may have been killed
            unanswered.room.clear()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    _reap()
    os._exit(0)


class _Chatter(io.FileIO):
    """What the user's code prints. A full disk is no fault of the model's, so what doesn't fit is dropped."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def _take_over_the_streams() -> tuple[int, int]:
    """From here on, whatever prints, be it C or a child process, prints to standard error."""
    jobs, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    chatter = io.BufferedWriter(_Chatter(2, "w", closefd=False))
    sys.stdout = sys.stderr = io.TextIOWrapper(chatter, errors="backslashreplace", line_buffering=True)
    return jobs, answers


def _enter(job: Job) -> None:
    os.chdir(job.folder)
    os.environ.clear()
    os.environ.update(job.environment)
    sys.path[:] = job.import_path


def _warm_up(job: Job) -> None:
    """Load what every check of PyTorch or JAX needs, before the copy is made."""
    with suppress(Exception):  # the job will meet the same fault, and report it
        packages = set() if job.with_torch or job.request.script else likely_packages(read_name(job.target))
        if not packages.isdisjoint(jax.PACKAGES) and find_spec("jax"):
            with collector_paused():
                jax.warm_up(packages, job.earlier_modules)
                gc.freeze()
        if (job.with_torch or "torch" in packages) and find_spec("torch"):
            with collector_paused():
                from modelviz.graphlib.frontends.torch import warm_up

                warm_up(job.earlier_modules)
                gc.freeze()
        prepare_to_seal()


def _done(job: Job) -> bytes:
    files: set[str] = set()
    modules: set[str] = set()

    def get_code(real: Callable[..., object], loader: SourceFileLoader, name: str) -> object:
        if is_users(loader.path):
            files.add(os.path.realpath(loader.path))
        else:
            modules.add(name)
        return real(loader, name)

    if job.request.texts:  # a fix is being proved, and the user has seen what the script prints
        for stream in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        seal(job.room)
        with Patches(lambda: True) as patches:
            patches.wrap(SourceFileLoader, "get_code", get_code)
            value = job.work(job.target, job.request)
        with collector_paused():
            return encode(Answer(value, files, modules))
    except BaseException as error:
        return encode(Answer(_refusal(error, job.target), files, modules))
    finally:
        with suppress(Exception):
            sys.stderr.flush()


def _refusal(error: BaseException, target: str) -> Refusal:
    if isinstance(error, ModelvizError):
        return Refusal(str(error), (error.field, error.name) if isinstance(error, NoSuchName) else None)
    if isinstance(error, MemoryError):
        return Refusal(f"{target}: out of memory")
    if isinstance(error, Exception):
        return Refusal(f"modelviz failed with {type(error).__name__}: {error}; please report this bug")
    return Refusal(f"{target} was ended by {type(error).__name__}")


def _in_a_copy(job: Job, jobs: int, answers: int) -> tuple[Ended, bytes]:
    heard, bell = os.pipe()  # the copy rings once it has written its answer
    with tempfile.TemporaryFile(buffering=0) as answer, open(heard, "rb", 0), open(bell, "wb", 0):
        if (process := os.fork()) == 0:
            try:
                os.setpgid(0, 0)
                os.close(jobs)
                os.close(answers)
                own = os.getpid()
                data = _done(job)
                if os.getpid() == own:  # and not a further copy, which the script made
                    _write_whole(answer, data)
                    os.write(bell, b".")
            finally:
                os._exit(0)
        _reap()
        ended = _wait_for(process, jobs, heard)
        answer.seek(0)
        return ended, b"" if ended.status else answer.read()


def _write_whole(answer: io.FileIO, data: bytes) -> None:
    try:
        while data:
            data = data[answer.write(data) :]
    except OSError as error:
        answer.truncate(answer.seek(0))
        answer.write(encode(Answer(Refusal(f"can't write the report to a temporary file: {error.strerror}"))))


def _wait_for(process: int, jobs: int, bell: int) -> Ended:
    """Wait until the job rings, ends or grows too large, or the command says to stop. Then end all that it started."""
    with suppress(OSError):
        os.setpgid(process, process)
    most, is_too_large, ready = limits.most_memory(), False, []
    while not (is_too_large or os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if ready := select.select([jobs, bell], [], [], 0.005)[0]:
            break
        is_too_large = limits.memory_of(process) > most
    with suppress(OSError):
        os.killpg(process, signal.SIGKILL)
    with suppress(OSError):  # in case it left its group
        os.kill(process, signal.SIGKILL)
    if bell in ready:
        _ending.append(process)
        return Ended(0)
    return Ended(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), most * is_too_large)


def _reap() -> None:
    while _ending:
        os.waitpid(_ending.pop(), 0)


def _end_when_told(jobs: int) -> None:
    os.read(jobs, 1)
    os._exit(1)
