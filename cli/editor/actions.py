"""Quick fixes, and the action that lists a Python model in the settings."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from lsprotocol import types

from modelviz.cli.editor.listing import models_in
from modelviz.cli.editor.session import Session
from modelviz.cli.project.discovery import Finder
from modelviz.cli.project.insertion import insertion
from modelviz.graphlib.load.naming import read_name


async def quick_fixes(session: Session, file: str, asked: types.Range) -> list[types.CodeAction]:
    """A fix is proved when it is first asked for, and offered only while its file is as it was checked."""
    actions: list[types.CodeAction] = []
    for check in await session.checks_of(file):
        for fault, shown in list(session.shown(check, file)):
            if not (shown.range.start.line <= asked.end.line and asked.start.line <= shown.range.end.line):
                continue
            for fix in await asyncio.get_running_loop().run_in_executor(
                session.threads, check.corrections, fault
            ):
                path = check.path_of(fix.edits[0].file)
                page = session.page(path)
                edits = [types.TextEdit(page.range(each[1:3], each[3:5]), each.text) for each in fix.edits]
                edit = types.WorkspaceEdit({session.uri_of(path): edits})
                is_fresh = page.lines == session.page_as_checked(check, path).lines
                if is_fresh and all(action.edit != edit for action in actions):
                    title = fix.message[:1].upper() + fix.message[1:]
                    actions.append(
                        types.CodeAction(title, types.CodeActionKind.QuickFix, [shown], fix.safe, edit=edit)
                    )
    return actions


def listings(session: Session, file: str, line: int) -> Iterator[types.CodeAction]:
    if not (file.lower().endswith(".py") and (root := session.root_of(file))):
        return
    settings = session.settings_for(file)
    listed = {(read_name(each.path).member or "model") for each in Finder(settings).listed_in(file)}
    nearest = (folder / "pyproject.toml" for folder in Path(file).parents if folder.is_relative_to(root))
    project = settings.file or str(next(filter(Path.is_file, nearest), Path(root, "pyproject.toml")))
    page, uri = session.page(project), session.uri_of(project)
    path = PurePath(os.path.relpath(file, os.path.dirname(project))).as_posix()
    for name in models_in(session.page(file), line):
        if any(member.partition("(")[0] == name for member in listed):
            continue
        if not (found := insertion(page.text, json.dumps(f"{path}:{name}", ensure_ascii=False))):
            continue
        above = page.text[: found[0]].split("\n")
        point = len(above), len(above[-1]) + 1
        edits = [types.TextEdit(page.range(point, point), found[1])]
        if os.path.exists(project) or project in session.open:
            edit = types.WorkspaceEdit({uri: edits})
        else:
            document = types.OptionalVersionedTextDocumentIdentifier(uri, None)
            made = types.CreateFile(uri, options=types.CreateFileOptions(ignore_if_exists=True))
            edit = types.WorkspaceEdit(document_changes=[made, types.TextDocumentEdit(document, edits)])
        title = f"Let modelviz run and check {name} (adds it to pyproject.toml)"
        yield types.CodeAction(title, types.CodeActionKind.QuickFix, edit=edit)
