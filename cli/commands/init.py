"""`modelviz init`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

import click

from modelviz.cli.options import timeout_option
from modelviz.cli.project.discovery import Finder, file_of
from modelviz.cli.project.insertion import insertion
from modelviz.cli.project.modules import Surveyor
from modelviz.cli.project.settings import find_settings
from modelviz.cli.terminal.output import show
from modelviz.graphlib.base.edits import content_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.project.results import Checked
from modelviz.render.files import write_whole
from modelviz.render.text.styled import printable


@click.command("init")
@timeout_option
def command(timeout: float | None) -> None:
    """Write down the project's models in pyproject.toml.

    Each gets an entry under [tool.modelviz], with the call and the inputs that check it, for you to correct and keep.
    """
    settings = find_settings()
    file = settings.file or "pyproject.toml"
    survey = Surveyor(Finder(settings).is_excluded, Request(), timeout, True).survey([settings.folder])
    listed = {
        (file_of(each.path), (read_name(each.path).member or "").partition("(")[0])
        for each in settings.models
    }
    new = [
        each
        for each in survey.results
        if (os.path.realpath(each.subject.path), each.subject.name) not in listed and each.can_be_named
    ]
    old = content_of(file, {}) if os.path.exists(file) else None
    text = (old or b"").decode(errors="surrogateescape")
    for each in reversed(new):  # each goes in at the top of the list
        if not (found := insertion(text, _entry(each, settings.folder), is_one_a_line=True)):
            raise ModelvizError(f"can't add to {file} without changing what it says; is it valid TOML?")
        text = text[: found[0]] + found[1] + text[found[0] :]
    if new:
        write_whole(file, text.encode(errors="surrogateescape"), was=old)
    skipped = sum(not each.is_checked for each in survey.modules)
    left = f"; {counted(skipped, 'module')} skipped: see modelviz check --list" * bool(skipped)
    show([(f"added {counted(len(new), 'model')} to {printable(file)}{left}\n", "")], err=True)


def _entry(checked: Checked, folder: str) -> str:
    assert checked.report
    path = os.path.relpath(checked.subject.path, folder).replace(os.sep, "/")
    parts = {"path": _quoted(path + checked.report.target.removeprefix(checked.subject.path))}
    for key, table in ("vars", checked.settings), ("inputs", checked.inputs):
        if table:
            parts[key] = _table({_quoted(name): _quoted(value) for name, value in table.items()})
    return _table(parts)


def _table(parts: Mapping[str, str]) -> str:
    return "{ " + ", ".join(f"{key} = {value}" for key, value in parts.items()) + " }"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
