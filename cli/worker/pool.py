"""A worker for each core."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from queue import LifoQueue
from typing import TYPE_CHECKING, Self, TypeVar

if TYPE_CHECKING:
    from modelviz.cli.worker.client import Worker

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class Pool:
    """No worker starts before it has a job."""

    def __init__(self, most: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.size = min(cores or 1, most)
        self._workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for worker in self._workers[1:]:
            worker.close()

    def map(self, work: Callable[[Worker, _Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        """The results come in the order of the jobs."""
        if not (jobs := list(jobs)):
            return
        from concurrent.futures import ThreadPoolExecutor

        from modelviz.cli.worker.client import Worker, shared_worker

        self._workers = self._workers or [shared_worker(), *(Worker() for _ in range(self.size - 1))]
        idle: LifoQueue[Worker] = LifoQueue()
        for worker in reversed(self._workers):
            idle.put(worker)

        def do(job: _Job) -> _Result:
            worker = idle.get()
            try:
                return work(worker, job)
            finally:
                idle.put(worker)

        threads = ThreadPoolExecutor(self.size)
        try:
            yield from threads.map(do, jobs)
        except BaseException:  # as for Ctrl-C
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in self._workers:
                worker.cancel()
            raise
        threads.shutdown()
