"""`check --fix` and `check --diff`. Only model files have safe fixes, so no Python is run for them."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from modelviz.cli.project.discovery import Target
from modelviz.cli.project.overrides import Overrides
from modelviz.cli.project.settings import without_ignored
from modelviz.cli.terminal.output import emit, show
from modelviz.graphlib.base.edits import Correction, Texts, content_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.source_text import DOCUMENTS, text_of
from modelviz.graphlib.corrections import safely_corrected
from modelviz.graphlib.frontends.common.front_end import NotAModel
from modelviz.graphlib.ir.report import Report
from modelviz.render.files import write_whole
from modelviz.render.text.outcome import Failure
from modelviz.render.text.styled import printable


def fix(
    targets: Sequence[Target], overrides: Overrides, ignored: frozenset[str], only_show: bool
) -> list[Failure]:
    """Gives the files that could not be written."""

    def check(target: Target, texts: Texts) -> Report:
        report = overrides.report(target.path, target.request, found=target.found, texts=texts)
        return without_ignored(report, ignored)

    changes: list[tuple[str, bytes, bytes, list[Correction]]] = []
    runs: dict[str, list[Target]] = {}
    for target in targets:
        if target.path.lower().endswith(DOCUMENTS) and os.path.isfile(target.path):
            runs.setdefault(os.path.realpath(target.path), []).append(target)
    for file, variants in runs.items():
        with suppress(NotAModel, ModelvizError, OSError):  # the check that follows reports these
            old = content_of(file, {})
            texts: Texts = {file: old}
            applied: list[Correction] = []
            for target in variants:
                texts, more = safely_corrected(check(target, texts), partial(check, target), texts)
                applied += more
            if applied:
                changes.append((variants[0].path, old, texts[file], applied))
    failures = []
    for path, old, new, applied in [] if overrides.unused() else changes:
        if only_show:
            emit("".join(_diff(path, old, new)))
            continue
        try:
            write_whole(path, new, was=old)
        except ModelvizError as error:
            failures.append(Failure(path, str(error)))
            continue
        for each in applied:
            show([(printable(f"fixed {path}:{each.edits[0].line}: {each.message}") + "\n", "")], err=True)
    return failures


def _diff(path: str, old: bytes, new: bytes) -> Iterator[str]:
    """As git writes one. Only UTF-16 and UTF-32 are shown in another encoding than their own."""
    name = PurePath(os.path.relpath(path)).as_posix()
    end = "\t" * (" " in name)
    for line in difflib.unified_diff(_lines(old), _lines(new), f"a/{name}{end}", f"b/{name}{end}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(data: bytes) -> list[str]:
    *whole, last = (text_of(data) if b"\0" in data else data.decode()).split("\n")
    return [f"{line}\n" for line in whole] + [last] * bool(last)
