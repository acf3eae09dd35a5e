"""Diagnostics as data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib.base.edits import Correction

Severity: TypeAlias = Literal["error", "warning", "note"]


class Location(NamedTuple):
    """A place in a file. Lines and columns count from 1; the marked span stops before `end_column`."""

    file: str
    line: int | None = None
    column: int | None = None
    end_column: int | None = None


class Related(NamedTuple):
    """Another place that matters to a diagnostic, with a few words such as "called from here"."""

    location: Location
    message: str


class Diagnostic(NamedTuple):
    """One finding about a model.

    `node` is the id of the node that it is about, and `origin` that of the node where the offending
    dtype or size came from. `label` is a few words for the origin's span, such as "f32 comes from here".
    """

    severity: Severity
    code: str
    message: str
    node: str | None = None
    help: str | None = None
    location: Location | None = None
    origin: str | None = None
    origin_location: Location | None = None
    label: str | None = None
    notes: tuple[str, ...] = ()
    evidence: str | None = None
    """What a real run showed, as a sentence."""
    places: tuple[Related, ...] = ()
    """The callers in the user's code from the inside out, then the line that constructed the layer."""
    path: tuple[str, ...] = ()
    """The ids of the nodes along which a warning's harm spreads, for pictures to mark."""
    fixes: tuple[Correction, ...] = ()
    """The edits that are proved to remove it, the best first. They are sought only where they are shown."""

    def with_details(self, places: Iterable[Related] = (), path: Iterable[str] = ()) -> Diagnostic:
        return self._replace(places=(*self.places, *places), path=tuple(path) or self.path)

    @property
    def related(self) -> tuple[Related, ...]:
        """Every other place that matters: the origin, and then `places`."""
        origin = self.origin_location
        first = [Related(origin, self.label or "it comes from here")] if origin else []
        return (*first, *self.places)

    @property
    def file(self) -> str | None:
        return self.location.file if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None

    @property
    def column(self) -> int | None:
        return self.location.column if self.location else None
