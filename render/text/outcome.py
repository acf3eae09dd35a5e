"""What one run of `check` found, which every format presents."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from modelviz.graphlib.ir.report import Report
from modelviz.render.text.home import path_without_home


class Failure(NamedTuple):
    """Something that could not be checked at all, such as a missing file."""

    path: str | None
    message: str


class ModuleStatus(NamedTuple):
    """A module class that a search of a project found."""

    path: str
    name: str
    line: int
    is_checked: bool
    reason: str
    """What checked it, or why nothing did."""
    is_our_bug: bool = False


class Outcome(NamedTuple):
    reports: Sequence[Report]
    failures: Sequence[Failure] = ()
    skipped: int = 0
    """Files that were met in folders, and are no models."""
    ignored: int = 0
    """Diagnostics that were left out for their code."""
    strict: bool = False
    settings: str | None = None
    """The pyproject.toml that the run read."""
    modules: Sequence[ModuleStatus] = ()
    unreadable: Mapping[str, str] = {}
    """The Python files that a search passed over, and why."""
    lists_modules: bool = False

    @property
    def failed(self) -> list[Failure]:
        """All that could not be checked, including the models whose report is no verdict."""
        unjudged = [(each.target, each.failure) for each in self.reports]
        bugs = ((f"{each.path}:{each.name}", each.reason) for each in self.modules if each.is_our_bug)
        unjudged += bugs
        return [*self.failures, *(Failure(name, f"{name}: {why}") for name, why in unjudged if why)]

    def fails(self, report: Report) -> bool:
        if not report.ok:
            return True
        return self.strict and (
            any(diagnostic.severity == "warning" for diagnostic in report.diagnostics)
            or bool(report.unchecked)
        )

    @property
    def status(self) -> int:
        """The exit status."""
        return 2 if self.failed else int(any(map(self.fails, self.reports)))


def status_of(report: Report, exit_zero: bool = False) -> int:
    """The exit status of a command that shows a model. Unlike a check, it has no quarrel with unchecked layers."""
    return 2 if report.our_bug else int(report.has_errors and not exit_zero)


def repository_path(file: str) -> Path:
    """`file` as a code host wants it: from the root of the checkout. Absolute, if it is outside."""
    path = Path(os.path.abspath(file))
    for root in os.environ.get("GITHUB_WORKSPACE"), os.getcwd():
        if root and path.is_relative_to(root):
            return path.relative_to(root)
    return path


def shared_path(file: str) -> str:
    """The same as text for a report, which shows no home folder."""
    return Path(path_without_home(str(repository_path(file)))).as_posix()
