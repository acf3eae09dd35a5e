"""The wall time and peak memory of whole processes, on Linux."""

import os
import resource
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple


class Case(NamedTuple):
    label: str
    command: str
    status: int = 0
    says: str = ""
    """A run counts only if it ends with `status` and prints this."""
    memory_cap: int | None = None
    times_itself: bool = False
    """The last line that it prints has the seconds that count."""


class Figure(NamedTuple):
    seconds: float
    megabytes: float


def once(case: Case) -> Figure:
    def cap() -> None:
        if case.memory_cap:
            resource.setrlimit(resource.RLIMIT_AS, (case.memory_cap, case.memory_cap))

    start = time.perf_counter()
    with subprocess.Popen(
        shlex.split(case.command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, preexec_fn=cap
    ) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) != case.status or case.says not in printed:
        sys.exit(f"{case.command} did not do its job:\n{printed}")
    return Figure(float(printed.split()[-1]) if case.times_itself else seconds, usage.ru_maxrss * 1024 / 1e6)


def interleaved(cases: Sequence[Case], rounds: int) -> dict[Case, Figure]:
    """Each case's medians. Every round runs every case, so that a busy spell is shared among them."""
    runs = []
    for number in range(rounds + 1):
        print(f"round {number} of {rounds}" if number else "warming up", file=sys.stderr)
        runs.append([once(case) for case in cases])
    return {
        case: Figure(*map(statistics.median, zip(*figures))) for case, figures in zip(cases, zip(*runs[1:]))
    }
