"""Diagnostics as data, and the few exceptions that carry one."""

from __future__ import annotations

from collections.abc import Iterable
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


class ModelvizError(Exception):
    """The job can't be done: no such path, a wrong argument, a missing extra. Commands exit with 2."""


class NoSuchName(ModelvizError):
    """The model has no input or var of a name that `--input` or `--set` gives."""

    def __init__(self, message: str, field: Literal["inputs", "vars"], name: str) -> None:
        super().__init__(message)
        self.field = field
        self.name = name

    def __reduce__(self) -> tuple[type, tuple[str, str, str]]:
        return NoSuchName, (str(self), self.field, self.name)


class Malformed(Exception):
    """A file yields no model at all. `load` turns this into a model that holds only the diagnostic."""

    def __init__(self, code: str, message: str, location: Location | None, help: str | None = None) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic("error", code, message, help=help, location=location)


class BadValue(ValueError):
    """A template, expression or option can't be read. Whoever catches it knows where it stood."""

    def __init__(self, message: str, help: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.help = help
        self.code = code


def missing_extra(extra: str, purpose: str) -> ModelvizError:
    """The error for `purpose` (such as "reading ONNX files") when its packages are not installed."""
    command = f'pip install ".[{extra}]"'
    return ModelvizError(f"{purpose} needs the {extra} extra: in a clone of modelviz, run {command}")


def quote(value: object) -> str:
    """A user's value, short enough for a message."""
    text = str(value)
    return f"'{text if len(text) <= 60 else text[:57] + '...'}'"


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells."""
    import difflib
    from unicodedata import normalize

    by_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(normalize("NFKC", word[:100]).lower(), by_case, n=1, cutoff=0.66)
    return by_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    match = closest(word, choices)
    return match and f"did you mean {quote(match)}?"


def listed(items: Iterable[object], last: str = "and", most: int = 6) -> str:
    """
    >>> listed("abc"), listed(range(9), most=2)
    ('a, b and c', '0, 1 and 7 more')
    """
    words = [str(item) for item in items]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
