"""Adds an entry to `models` in the text of a pyproject.toml, and changes nothing else."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy


def insertion(text: str, entry: str, is_one_a_line: bool = False) -> tuple[int, str] | None:
    """Where to put what, so that it lists `entry` (a string or a table, in TOML) and means all else as before."""
    value = tomllib.loads(f"entry = {entry}")["entry"]
    try:
        wanted = deepcopy(tomllib.loads(text.removeprefix("\ufeff")))
        wanted.setdefault("tool", {}).setdefault("modelviz", {}).setdefault("models", ["."])
    except (ValueError, AttributeError):
        return None
    ending = "\r\n" if "\r\n" in text else "\n"
    for at, added in _insertions(text, entry, is_one_a_line):
        added = added.replace("\n", ending)
        with suppress(ValueError, KeyError, AttributeError):
            after = tomllib.loads((text[:at] + added + text[at:]).removeprefix("\ufeff"))
            models = after["tool"]["modelviz"]["models"]
            models.remove(value if value in models else {"path": value})
            if after == wanted:
                return at, added
    return None


def _insertions(text: str, entry: str, is_one_a_line: bool) -> Iterator[tuple[int, str]]:
    """With no `models`, the settings list the whole folder, so a new list keeps that."""
    for match in re.finditer(r"\bmodels\s*=\s*\[(\s*?\n([ \t]+))?", text):
        is_empty = text[match.end() :].lstrip().startswith("]")
        in_line = f"\n  {entry},\n  " if is_one_a_line else entry + ", " * (not is_empty)
        yield match.end(), f"{entry},\n{match[2]}" if match[1] else in_line
    models = f'models = [\n  {entry},\n  ".",\n]' if is_one_a_line else f'models = [".", {entry}]'
    for match in re.finditer(r"(?m)^\s*\[\s*tool\.modelviz\s*\][^\r\n]*", text):
        yield match.end(), f"\n{models}"
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    yield len(text), f"{gap}[tool.modelviz]\n{models}\n"
    keys = re.sub(r", (vars|inputs) = {", r"\n\1 = {", entry[2:-2]) if entry[0] == "{" else f"path = {entry}"
    yield len(text), f"{gap}[[tool.modelviz.models]]\n{keys}\n"
