"""Where a finding stands for a code host, which can mark only the files of the user's repository."""

from __future__ import annotations

import os
from pathlib import PurePath

from modelviz.graphlib.base.code_owners import is_users, within_library
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.notebooks import cell_of
from modelviz.graphlib.ir.report import Report
from modelviz.render.text.outcome import Outcome, repository_path


def is_own(place: Location) -> bool:
    """Whether `place` is in a file of the user's, and not in an installed package."""
    is_in_the_repository = not repository_path(place.file).is_absolute()
    return not within_library(place.file) and (is_in_the_repository or is_users(place.file))


def own_place(outcome: Outcome, report: Report, *places: Location | None) -> Location | None:
    """The first of `places` that is the user's, or else the model's file, or else the file that names the model."""
    path = report.model.path
    whole = Location(path) if path and os.path.exists(path) else None
    own = [place for place in (*places, whole) if place and is_own(place) and os.path.exists(place.file)]
    inside = [place for place in own if not repository_path(place.file).is_absolute()]
    if inside or (whole and own):
        return (inside or own)[0]
    return _mention(outcome.settings, path) or _mention(_workflow(), path) or next(iter(own), None)


def placed(outcome: Outcome, report: Report, diagnostic: Diagnostic) -> Diagnostic:
    """`diagnostic` on a file of the user's. If it stood in a library, a note says where."""
    was = diagnostic.location
    place = own_place(
        outcome, report, was, *(each.location for each in (*diagnostic.places, *diagnostic.related))
    )
    if was and was.line and was != place:
        library = PurePath(within_library(was.file) or was.file).as_posix()
        diagnostic = diagnostic._replace(notes=(f"it arises in {library}:{was.line}", *diagnostic.notes))
    if place and (
        cell := cell_of(place)
    ):  # a code host shows a notebook as JSON, whose lines are not the code's
        note, place = f"in cell {cell[0]}, line {cell[1]}", Location(place.file)
        diagnostic = diagnostic._replace(notes=(note, *diagnostic.notes))
    return diagnostic._replace(location=place)


def _workflow() -> str | None:
    """The workflow that is running. GitHub names it as `owner/repository/path@ref`."""
    named = os.environ.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].split("/", 2)
    return os.path.join(os.environ.get("GITHUB_WORKSPACE", ""), named[2]) if len(named) == 3 else None


def _mention(file: str | None, model: str | None) -> Location | None:
    """The first line of `file` that names the model, or else the whole file."""
    if not file or not os.path.isfile(file):
        return None
    name = (model or "").partition("(")[0]
    with open(file, encoding="utf-8", errors="replace") as lines:
        return Location(
            file, next((number for number, line in enumerate(lines, 1) if name and name in line), None)
        )
