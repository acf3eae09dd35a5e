"""Checks the modules of a project: the outermost first, and then the classes that those didn't reach."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from modelviz.cli.project.cache import Cache
from modelviz.cli.terminal.progress import Progress
from modelviz.graphlib.base.errors import ModelvizError, missing_extra
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.project.files import CODE, files_in, root_of
from modelviz.graphlib.load.project.index import Index, ModuleClass, Sources, uses_jax
from modelviz.graphlib.load.project.results import Checked
from modelviz.render.text.outcome import ModuleStatus

SECONDS = 60.0
"""Of the processor's time, for one class."""
_MOST_WORKERS, _MOST_IN_A_JOB = 8, 25


class Survey(NamedTuple):
    results: list[Checked]
    """Those with a report."""
    modules: list[ModuleStatus]
    unreadable: dict[str, str]

    def within(self, changed: Sequence[str]) -> Survey:
        """Only the models that may use one of these files. Any model may read a config."""
        if not all(path.lower().endswith(CODE) for path in changed):
            return self
        return Survey(
            [each for each in self.results if any(_is_among(file, changed) for file in each.files)],
            [each for each in self.modules if _is_among(each.path, changed)],
            {path: why for path, why in self.unreadable.items() if _is_among(path, changed)},
        )


class Surveyor(NamedTuple):
    is_excluded: Callable[[str], bool]
    request: Request
    timeout: float | None
    uses_cache: bool

    def survey(self, places: Sequence[str], named: Sequence[Report] = ()) -> Survey:
        """The classes in these folders and files, less those that the reports on `named` models cover."""
        whole = Survey([], [], {})
        by_root: dict[str, list[str]] = {}
        for place in places:
            by_root.setdefault(root_of(place), []).append(os.path.normpath(place))
        for root, own in by_root.items():
            sources = Sources(root, self._files(root, own))
            index = Index(sources)
            classes = [each for each in index.classes if _is_among(each.path, own)]
            whole.unreadable.update({path: why for path, why in sources.unparsed() if _is_among(path, own)})
            done = _Rounds(self, index, classes, _covered_by(named, index, classes)).play()
            whole.results.extend(done.results)
            whole.modules.extend(done.modules)
        return whole._replace(results=list(_each_fault_once(whole.results)))

    def _files(self, root: str, places: Sequence[str]) -> list[str]:
        """What is named is taken, even if a search of the project would pass it over."""
        files = {os.path.abspath(path): path for path in files_in(root, self.is_excluded)}
        for place in places:
            if not any(_is_among(path, [place]) for path in files):
                found = files_in(place, self.is_excluded) if os.path.isdir(place) else [place]
                files.update({os.path.abspath(path): path for path in found})
        return list(files.values())


class _Rounds:
    def __init__(
        self,
        surveyor: Surveyor,
        index: Index,
        classes: Sequence[ModuleClass],
        inside: dict[tuple[str, str], str],
    ) -> None:
        self._index, self._classes, self._request = index, classes, surveyor.request
        self._seconds = SECONDS if surveyor.timeout is None else surveyor.timeout
        self._cache = Cache(index.sources, self._request, self._seconds) if surveyor.uses_cache else None
        self._done: dict[ModuleClass, Checked] = {}
        self._inside = inside
        """For each class that has been checked, in words, the model that checked it."""

    def play(self) -> Survey:
        from modelviz.cli.worker.pool import Pool

        with Progress(len(self._classes)) as progress, Pool(_MOST_WORKERS) as pool:
            while waiting := [each for each in self._classes if not self._is_settled(each)]:
                fresh = []
                for each in self._index.outermost(waiting):
                    if kept := self._cache and self._cache.get(each):
                        self._add(kept)
                    else:
                        fresh.append(each)
                fresh = [each for each in fresh if not self._is_settled(each)]
                for each in fresh:
                    extra, kind = (
                        ("jax", "JAX") if uses_jax(self._index.sources, each) else ("torch", "PyTorch")
                    )
                    if not find_spec(extra):
                        self._add(
                            Checked(each, reason=str(missing_extra(extra, f"checking a {kind} module")))
                        )
                fresh = [each for each in fresh if not self._is_settled(each)]
                for results in pool.map(self._job, _jobs_of(fresh, pool.size)):
                    for checked in results:
                        self._add(checked)
                    progress.advance(sum(map(self._is_settled, self._classes)), results[-1].subject.path)
        results = [self._done[each] for each in self._classes if each in self._done]
        modules = [
            self._status(each) for each in self._classes if self._done.get(each, Checked(each)).is_a_module
        ]
        return Survey([each for each in results if each.report], modules, {})

    def _is_settled(self, subject: ModuleClass) -> bool:
        return subject in self._done or subject[:2] in self._inside

    def _add(self, checked: Checked) -> None:
        self._done[checked.subject] = checked
        for path, name in checked.reached:
            self._inside.setdefault((path, name), f"inside {checked.subject.path}:{checked.subject.name}")

    def _job(self, worker: Any, classes: Sequence[ModuleClass]) -> list[Checked]:
        """If one class ends the process, each is tried alone."""
        from modelviz.graphlib.load.project.jobs import check_classes

        sources = self._index.sources
        work = partial(check_classes, sources.root, sources.paths, classes, self._seconds)
        target = f"{classes[0].path}:{classes[0].name}"
        with_torch = not all(uses_jax(sources, each) for each in classes)
        try:
            results, reads = worker.do(
                work, target, self._request, 3 * self._seconds * len(classes), with_torch=with_torch
            )
        except ModelvizError as error:
            if len(classes) == 1:
                return [Checked(classes[0], reason=str(error), is_our_bug="modelviz failed" in str(error))]
            return [checked for each in classes for checked in self._job(worker, [each])]
        if self._cache:
            self._cache.keep(results, reads)
        return list(results)

    def _status(self, subject: ModuleClass) -> ModuleStatus:
        checked = self._done.get(subject, Checked(subject))
        if report := checked.report:
            call = report.target.removeprefix(f"{subject.path}:")
            return ModuleStatus(*subject, True, call + f" with {report.variant}" * bool(report.variant))
        inside = self._inside.get(subject[:2])
        return ModuleStatus(*subject, bool(inside), inside or checked.reason or "", checked.is_our_bug)


def _jobs_of(classes: Sequence[ModuleClass], workers: int) -> Iterator[list[ModuleClass]]:
    """A file's classes stay together, so that it is loaded once."""
    size = min(-(-len(classes) // workers), _MOST_IN_A_JOB)
    job: list[ModuleClass] = []
    for each in classes:
        if len(job) >= size and each.path != job[-1].path:
            yield job
            job = []
        job.append(each)
    yield from [job] * bool(job)


def _is_among(path: str, places: Collection[str]) -> bool:
    return any(Path(os.path.abspath(path)).is_relative_to(os.path.abspath(place)) for place in places)


def _covered_by(
    named: Sequence[Report], index: Index, classes: Sequence[ModuleClass]
) -> dict[tuple[str, str], str]:
    covered = {}
    for report in (each for each in named if each.model.parsed and read_name(each.target).kind == "python"):
        kinds = {group.kind for group in report.model.groups.values()}
        found = [each for each in classes if _is_among(each.path, [report.model.path or ""])]
        found = [each for each in found if each.name == report.model.name]
        for each in found:
            covered[each[:2]] = f"as {report.target}"
            found += (part for part in index.parts[each] if part.name in kinds and part not in found)
    return covered


def _each_fault_once(results: Sequence[Checked]) -> Iterator[Checked]:
    """A fault in a block is reported for the first model that has it. A model with no error of its own is left out."""
    told: set[object] = set()
    for each in results:
        assert each.report
        found = each.report.diagnostics
        new = [one for one in found if not one.line or (one.code, one.file, one.line) not in told]
        told.update((one.code, one.file, one.line) for one in found)
        report = each.report._replace(diagnostics=new)
        if report.has_errors == each.report.has_errors:
            yield each._replace(report=report)
