"""What each diagnostic code means. `modelviz explain`, SARIF and docs/diagnostics.md all read it from here."""

from __future__ import annotations

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from modelviz.graphlib.base.codes import NOTES, WARNINGS
from modelviz.graphlib.base.diagnostics import Severity


class Explanation(NamedTuple):
    """One table of explanations.toml."""

    code: str
    summary: str
    text: str
    example: str
    """A file that gets this diagnostic and no other."""
    wrong: str
    right: str
    """With `right` in place of `wrong`, the example gets none."""
    file: str = "model.yaml"
    command: str = "check"
    arguments: tuple[str, ...] = ()
    """What follows the command, if that is more than the file's name."""
    extra: str | None = None
    """The extra that checking the example needs."""
    encoding: str = "utf-8"

    @property
    def severity(self) -> Severity:
        return "warning" if self.code in WARNINGS else "note" if self.code in NOTES else "error"

    @property
    def paragraphs(self) -> list[str]:
        return [" ".join(paragraph.split()) for paragraph in self.text.split("\n\n")]

    @property
    def fixed(self) -> str:
        return self.example.replace(self.wrong, self.right)


@cache
def explanations() -> dict[str, Explanation]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {code: Explanation(code, **table) for code, table in tables.items()}
