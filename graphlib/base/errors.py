"""The few exceptions. A fault in a model is never one: it is a diagnostic."""

from __future__ import annotations

from typing import Literal

from modelviz.graphlib.base.diagnostics import Diagnostic, Location


class ModelvizError(Exception):
    """The job can't be done: no such path, a wrong argument, a missing extra. Commands exit with 2."""


class NoSuchName(ModelvizError):
    """The model has no input, var or axis of a name that `--input`, `--set` or `--causal` gives."""

    def __init__(self, message: str, field: Literal["inputs", "vars", "causal"], name: str) -> None:
        super().__init__(message)
        self.field = field
        self.name = name


class Malformed(Exception):
    """A file yields no model at all. `load` turns this into a model that holds only the diagnostic."""

    def __init__(self, code: str, message: str, location: Location | None, help: str | None = None) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic("error", code, message, help=help, location=location)


class Unavailable(Exception):
    """A project's code needs a package or some data that a check doesn't have."""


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
