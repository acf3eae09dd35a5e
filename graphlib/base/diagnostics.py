"""Diagnostics as data, and the few exceptions that carry one."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Severity: TypeAlias = Literal["error", "warning", "note"]


class Location(NamedTuple):
    """A place in a file. Lines and columns count from 1; the marked span stops before `end_column`."""

    file: str
    line: int | None = None
    column: int | None = None
    end_column: int | None = None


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

    @property
    def file(self) -> str | None:
        return self.location.file if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None

    @property
    def column(self) -> int | None:
        return self.location.column if self.location else None
