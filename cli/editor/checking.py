"""Checks models off the server's own thread, so that it goes on answering."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, LifoQueue

from modelviz.cli.project.discovery import Target, file_of
from modelviz.cli.project.settings import Settings, without_ignored
from modelviz.cli.worker.client import Cancelled, Worker
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.edits import Correction, Texts, content_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.corrections import Prover
from modelviz.graphlib.frontends import native
from modelviz.graphlib.frontends.common import front_end
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.front_ends import front_end_for
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.target import load

_HOW_TO_GIVE_INPUTS = (
    'in pyproject.toml, list it as { path = "net.py:Net", inputs = { x = "f32[batch, 8]" } }'
)
_MOST_WORKERS = 3
_PATIENCE = 5.0
"""The seconds that a check waits for the warm worker, before it starts another."""


class Workers:
    """One worker stays warm. While a model hangs in it, others come and go."""

    def __init__(self) -> None:
        self._idle: LifoQueue[Worker] = LifoQueue()
        self._places = threading.Semaphore(_MOST_WORKERS)
        self._all: list[Worker] = []
        self._idle.put(self._new())

    @contextmanager
    def one(self) -> Iterator[Worker]:
        with self._places:
            try:
                worker = self._idle.get(timeout=_PATIENCE)
            except Empty:
                worker = self._new()
            try:
                yield worker
            finally:
                if self._idle.empty():
                    self._idle.put(worker)
                else:
                    self._all.remove(worker)
                    worker.close()

    def close(self) -> None:
        for worker in list(self._all):
            worker.close_and_wait()

    def _new(self) -> Worker:
        worker = Worker()
        worker.stays_ready = True
        self._all.append(worker)
        return worker


class Check:
    """One check of one model, and later the proofs of its fixes. `texts` has a model file's buffer."""

    def __init__(
        self,
        target: Target,
        settings: Settings,
        texts: Texts,
        workers: Workers,
        timeout: float,
        is_large: bool,
    ) -> None:
        self.target, self.settings = target, settings
        self.file = file_of(target.path)
        self.is_code = read_name(target.path).is_code
        self.report: Report | None = None
        """None until it has run, and for a file that is no model."""
        self.contents = dict(texts)
        """Each file that the model is made from, as it was when checked."""
        self._texts, self._workers, self._timeout = texts, workers, timeout
        self._needs_a_worker = self.is_code or is_large
        """A thread can't be stopped, so it takes only what ends soon."""
        self._is_cancelled = False
        self._over = threading.Event()
        self._proving = threading.Lock()
        self._prover: Prover | None = None
        self._corrections: dict[Diagnostic, tuple[Correction, ...]] = {}

    def run(self, earlier_files: set[str]) -> None:
        """Raises `Cancelled`."""
        self._remember({self.file, *earlier_files})
        try:
            if self.is_code or self._is_a_model_file():
                self.report = self._check(self._texts)
        except front_end.NotAModel:
            pass
        except Cancelled:
            raise
        except Exception as error:
            bug = f"modelviz failed with {type(error).__name__}: {error}; please report this bug"
            message = str(error) if isinstance(error, ModelvizError) else bug
            help = _HOW_TO_GIVE_INPUTS if "--input" in message else None
            failure = Diagnostic(
                "error", "", message.replace(self.file, os.path.basename(self.file)), help=help
            )
            model = Model("", path=self.file, parsed=False)
            self.report = Report(model, {}, (), [failure._replace(location=Location(self.file))])

    def witness(self) -> bool:
        """Checks a Python model again, now with real runs. True if that changes the findings. Raises `Cancelled`."""
        first = self.report
        if not (first and first.model.testimony.is_possible and self.settings.witness):
            return False
        with self._proving, suppress(ModelvizError):  # as when time runs out: the first findings stand
            self.report = self._check(self._texts, no_witness=False)
        return self.report is not None and self.report.diagnostics != first.diagnostics

    def cancel(self) -> None:
        self._is_cancelled = True
        self._over.set()

    def corrections(self, fault: Diagnostic) -> tuple[Correction, ...]:
        assert self.report
        with self._proving, suppress(Cancelled):
            self._prover = self._prover or Prover(self.report, self._check, self._texts)
            if fault not in self._corrections:
                self._corrections[fault] = self._prover.corrections(fault)
        return self._corrections.get(fault, ())

    def path_of(self, file: str) -> str:
        return os.path.realpath(os.path.join(self.settings.folder, file))

    def _is_a_model_file(self) -> bool:
        """Not a library's config, which would have to be built."""
        return front_end_for(front_end.Target(self.file, unsaved=self._texts[self.file])) is native

    def _check(self, texts: Texts, no_witness: bool = True) -> Report:
        request = self.target.request._replace(
            no_witness=no_witness, texts=texts, allow_write=tuple(self.settings.allow_write)
        )
        over = self._over = threading.Event()
        if self._is_cancelled:
            raise Cancelled
        if self._needs_a_worker and not self.target.found:
            with self._workers.one() as worker:
                try:
                    report = worker.check(
                        self.target.path, request, self._timeout, folder=self.settings.folder, over=over
                    )
                finally:
                    self._remember(worker.imports.pop(self.target.path, set()))
        else:
            report = infer(load(self.target.path, request, found=self.target.found))
        return without_ignored(report, self.settings.ignore)

    def _remember(self, files: set[str]) -> None:
        for file in files - self.contents.keys():
            with suppress(OSError):
                self.contents = {**self.contents, file: content_of(file, {})}
