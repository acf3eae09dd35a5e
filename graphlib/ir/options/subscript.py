"""What stands between the brackets of `x[:, 0, None]`, read from text or from Python's own values."""

from __future__ import annotations

from collections.abc import Callable
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.shapes.parse_template import split_items
from modelviz.graphlib.shapes.sizes import Size

_SYNTAX = 'write what NumPy takes between the brackets, in quotes, as in ":, 0" or "..., :8"'


class Span(NamedTuple):
    """A slice. Unlike Python's own it has a hash, which an op's options need."""

    start: Size | None = None
    stop: Size | None = None
    step: Size | None = None

    def __str__(self) -> str:
        parts = self[:2] if self.step is None else self
        return ":".join("" if part is None else str(part) for part in parts)


Entry: TypeAlias = Size | Span | EllipsisType | None
"""One position, a slice, all the axes that are left, or a new axis of 1."""


class Subscript(NamedTuple):
    entries: tuple[Entry, ...]

    def __repr__(self) -> str:
        return ", ".join("..." if entry is ... else str(entry) for entry in self.entries) or "..."


def read_subscript(value: object, read_size: Callable[[object], Size]) -> Subscript:
    """Read text such as `":, 0"`, or data such as `(slice(None), 0)`.

    >>> read_subscript("..., None, 1:-1:2", int), read_subscript((0, slice(8)), int)
    (..., None, 1:-1:2, 0, :8)
    """
    if isinstance(value, Subscript):
        return value
    items: list[object]
    if isinstance(value, str):
        text = value.strip()
        items = [*split_items(text[1:-1] if text[:1] + text[-1:] == "[]" else text)]
        if not items or "" in items:
            raise BadValue(f"{quote(value)} has an empty entry", _SYNTAX)
    else:
        items = list(value) if type(value) is not Span and isinstance(value, list | tuple) else [value]
    if len(items) > 2 * limits.RANK:
        raise BadValue(f"may have at most {2 * limits.RANK} entries, got {len(items):,}", code="limit")
    entries = tuple(_entry(item, read_size) for item in items)
    if entries.count(...) > 1:
        raise BadValue("may hold only one ...", "write : for each axis that the other stands for")
    return Subscript(entries)


def _entry(item: object, read_size: Callable[[object], Size]) -> Entry:
    if item is ... or item == "...":
        return ...
    if item is None or item == "None":
        return None
    if isinstance(item, slice | Span):
        parts = [item.start, item.stop, item.step]
    elif isinstance(item, str) and ":" in item:
        parts = [part.strip() for part in item.split(":")]
    elif isinstance(item, list | tuple) or str(item).startswith("["):
        raise BadValue("an entry can't be a list", "to pick several positions, use the op take")
    else:
        return read_size(item)
    if len(parts) > 3:
        raise BadValue(f"{quote(item)} is not a slice", _SYNTAX)
    span = Span(*(None if part in (None, "", "None") else read_size(part) for part in parts))
    if span.step == 0:
        raise BadValue("the step of a slice can't be 0")
    return span
