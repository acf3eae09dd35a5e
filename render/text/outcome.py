"""What one run of `check` found, which every format presents."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from modelviz.graphlib.ir.report import Report


class Failure(NamedTuple):
    """Something that could not be checked at all, such as a missing file."""

    path: str | None
    message: str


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
        return 2 if self.failures else int(any(map(self.fails, self.reports)))


def repository_path(file: str) -> Path:
    """`file` as a code host wants it: from the root of the checkout. Absolute, if it is outside."""
    path = Path(os.path.abspath(file))
    for root in os.environ.get("GITHUB_WORKSPACE"), os.getcwd():
        if root and path.is_relative_to(root):
            return path.relative_to(root)
    return path
