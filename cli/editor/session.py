"""Decides which models to check and when, and tells the editor what was found."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import from_fs_path, to_fs_path

from modelviz.cli.editor.checking import Check, Workers
from modelviz.cli.editor.page import Page
from modelviz.cli.project.discovery import Finder, Target
from modelviz.cli.project.settings import Settings, find_settings
from modelviz.cli.worker.client import Cancelled
from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.edits import Text, content_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.source_text import DOCUMENTS
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.load.project.jobs import classes_of
from modelviz.render.text.diagnostics import headline

CHECKED = "modelviz/checked"
"""Tells a client that its picture may be stale."""

_Key: TypeAlias = tuple[str, str]
"""A target, and its variant."""

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}
_LARGE_NODES, _LARGE_BYTES = 3_000, 100_000


class Session:
    """Files go by their real paths. Only the server's own thread calls this."""

    def __init__(self, server: LanguageServer, timeout: float) -> None:
        self.threads = ThreadPoolExecutor(16)
        self.open: dict[str, str] = {}
        """The URI of each open file."""
        self.is_trusted = False
        """The client vouches for the workspace, so its modules are checked without being listed."""
        self._server, self._timeout, self._workers = server, timeout, Workers()
        self._done: dict[_Key, Check] = {}
        self._running: dict[_Key, tuple[Check, asyncio.Task[None]]] = {}
        self._marked: dict[_Key, set[str]] = {}
        """The files in which each check's diagnostics stand."""
        self._complaint = ""

    # What happens in the editor

    def opened(self, uri: str) -> None:
        if file := file_at(uri):
            self.open[file] = uri
            self._check_models_in(file)
            if not any(check.file == file for check, _ in self._running.values()):
                self._publish(file)

    def edited(self, uri: str) -> None:
        if (file := file_at(uri)) and file.lower().endswith(DOCUMENTS):
            self._check_models_in(file)

    def saved(self, uri: str, only_if_changed: bool = False) -> None:
        """An editor may report one save twice: as a save, and as a change on disk."""
        if not (file := file_at(uri)):
            return
        if os.path.basename(file) == "pyproject.toml":
            files = {*self.open, *(check.file for check in self._latest())}
        else:
            files = {check.file for check in self._latest() if _depends_on(check, file, only_if_changed)}
            files |= (
                {file}
                if file in self.open and file.lower().endswith(".py") and not only_if_changed
                else set()
            )
        for each in files:
            self._check_models_in(each)

    def closed(self, uri: str) -> None:
        self.open.pop(file_at(uri) or "", None)
        for check in self._latest():
            if self.open.keys().isdisjoint({check.file, *check.contents}):
                self._forget(_key(check.target))

    def close(self) -> None:
        for check in (*self._done.values(), *self._latest()):
            check.cancel()
        self.threads.shutdown(wait=False, cancel_futures=True)
        self._workers.close()

    # What the features ask

    async def checks_of(self, file: str) -> list[Check]:
        """The checks that read `file`, its own first. It waits for a model file's, but never for Python."""
        while tasks := [
            task for check, task in self._running.values() if check.file == file and not check.is_code
        ]:
            await asyncio.wait(tasks)
        checks = (check for check in self._done.values() if check.report and file in check.contents)
        return sorted(checks, key=lambda check: check.file != file)

    def page(self, file: str) -> Page:
        """The file as the editor shows it."""
        if file in self.open:
            return self._page(self._server.workspace.get_text_document(self.open[file]).source)
        with suppress(OSError, ValueError):
            return self._page(Text(file, content_of(file, {})).text)
        return self._page("")

    def page_as_checked(self, check: Check, file: str) -> Page:
        with suppress(KeyError, ValueError):
            return self._page(Text(file, check.contents[file]).text)
        return self.page(file)

    def uri_of(self, file: str) -> str:
        return self.open.get(file) or from_fs_path(file) or ""

    def settings_for(self, file: str) -> Settings:
        try:
            root = self.root_of(file)
            settings = find_settings(Path(root)) if root else Settings()
            if not Finder(settings).is_within_excluded(
                file
            ):  # an excluded folder's settings are a stranger's
                settings = find_settings(Path(file).parent)
        except ModelvizError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                self._server.window_show_message(types.ShowMessageParams(types.MessageType.Error, str(error)))
            settings = Settings()
        return settings if settings.file else Settings(os.path.dirname(file), ())

    def root_of(self, file: str) -> str | None:
        """The folder that the user opened, if `file` is in it. Settings elsewhere are a stranger's."""
        workspace = self._server.workspace
        uris = [*workspace.folders, *filter(None, [workspace.root_uri])]
        roots = [root for root in map(file_at, uris) if root] or [os.path.realpath(os.curdir)]
        return next((root for root in roots if Path(file).is_relative_to(root)), None)

    def shown(self, check: Check, file: str) -> Iterator[tuple[Diagnostic, types.Diagnostic]]:
        """The check's diagnostics that stand in `file`, each also in the protocol's form."""
        assert check.report
        pages: dict[str, tuple[Page, dict[int, int]]] = {}

        def located(at: Location) -> types.Location:
            path = check.path_of(at.file)
            if path not in pages:
                page = self.page(path)
                pages[path] = (
                    page,
                    page.moves_from(self.page_as_checked(check, path)) if check.is_code else {},
                )
            page, moves = pages[path]
            return types.Location(
                self.uri_of(path), page.span(at._replace(line=moves.get(at.line or 0, at.line)))
            )

        for fault in check.report.diagnostics:
            if check.path_of((at := _place(check, fault)).file) != file:
                continue
            notes = [*fault.notes, *[f"checked with {check.target.variant}"] * check.target.is_one_of_several]
            lines = [
                headline(fault),
                *(f"note: {note}" for note in notes),
                *[f"evidence: {fault.evidence}"] * bool(fault.evidence),
                *[f"help: {fault.help}"] * bool(fault.help),
            ]
            places = [*fault.related, *[(fault.location, "it arises here")] * (fault.location != at)]
            related = [
                types.DiagnosticRelatedInformation(located(place), words)
                for place, words in places
                if place and place.line
            ]
            yield (
                fault,
                types.Diagnostic(
                    located(at).range,
                    "\n".join(lines),
                    _SEVERITIES[fault.severity],
                    fault.code or None,
                    source="modelviz",
                    related_information=related or None,
                ),
            )

    # Checking

    def _check_models_in(self, file: str) -> None:
        settings = self.settings_for(file)
        finder, texts = Finder(settings), {}
        targets = finder.listed_in(file)
        if file.lower().endswith(DOCUMENTS) and file in self.open:
            texts = {file: self.page(file).text.encode(errors="replace")}
            if not targets and not finder.is_within_excluded(file):
                targets = [Target(file, found=not self._is_known_as_a_model(file))]
        elif not (file.lower().endswith(".py") and self.root_of(file)):
            targets = []
        elif self.is_trusted and not targets and not finder.is_within_excluded(file) and os.path.isfile(file):
            index, classes = classes_of(file)
            targets = [
                Target(f"{file}:{each.name}", Request(is_unlisted=True)) for each in index.outermost(classes)
            ]
        for check in self._latest():
            if check.file == file and _key(check.target) not in map(_key, targets):
                self._forget(_key(check.target))
        for target in targets:
            self._cancel(key := _key(target))
            last = self._done.get(key)
            nodes = len(last.report.nodes) if last and last.report else 0
            is_large = nodes > _LARGE_NODES or len(texts.get(file, b"")) > _LARGE_BYTES
            check = Check(target, settings, texts, self._workers, self._timeout, is_large)
            self._running[key] = (
                check,
                asyncio.create_task(self._run(check, set(last.contents if last else ()))),
            )

    def _is_known_as_a_model(self, file: str) -> bool:
        """Then it stays one while an edit has broken it, but not once it has nothing of a model left."""
        last = self._done.get((file, ""))
        was_one = last and last.report and (last.report.model.parsed or not last.target.found)
        return bool(was_one and re.search(r"\b(layers|op|inputs)\b", self.page(file).text))

    async def _run(self, check: Check, earlier_files: set[str]) -> None:
        with suppress(Cancelled):
            await asyncio.get_running_loop().run_in_executor(self.threads, check.run, earlier_files)
        key = _key(check.target)
        del self._running[key]
        self._done[key] = check
        self._show(check)
        with suppress(Cancelled):
            has_news = await asyncio.get_running_loop().run_in_executor(self.threads, check.witness)
            if has_news and self._done.get(key) is check:
                self._show(check)

    def _show(self, check: Check) -> None:
        key = _key(check.target)
        faults = check.report.diagnostics if check.report else ()
        marked = {check.file, *(check.path_of(_place(check, fault).file) for fault in faults)}
        for file in sorted(marked | self._marked.get(key, set()), key=lambda file: file == check.file):
            self._publish(file)
        self._marked[key] = marked
        if check.report:
            self._announce(check)

    def _announce(self, check: Check) -> None:
        client = self._server.client_capabilities
        if check.is_code and getattr(getattr(client.workspace, "inlay_hint", None), "refresh_support", False):
            self._server.workspace_inlay_hint_refresh(None)
        if isinstance(client.experimental, dict) and client.experimental.get("modelvizPicture"):
            self._server.protocol.notify(CHECKED, {"uri": self.uri_of(check.file)})

    def _publish(self, file: str) -> None:
        found: list[types.Diagnostic] = []
        for check in self._done.values():  # two models may share a faulty module
            found += (
                [each for _, each in self.shown(check, file) if each not in found] if check.report else []
            )
        uri = self.uri_of(file)
        version = self._server.workspace.get_text_document(uri).version if file in self.open else None
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, version))

    def _cancel(self, key: _Key) -> None:
        if key in self._done:  # its fixes may be being proved
            self._done[key].cancel()
        if key in self._running:
            check, task = self._running.pop(key)
            check.cancel()
            task.cancel()

    def _forget(self, key: _Key) -> None:
        self._cancel(key)
        self._done.pop(key, None)
        for file in self._marked.pop(key, ()):
            self._publish(file)

    def _latest(self) -> list[Check]:
        return list((self._done | {key: check for key, (check, _) in self._running.items()}).values())

    def _page(self, text: str) -> Page:
        return Page(text, self._server.workspace.position_codec)


def file_at(uri: str) -> str | None:
    """None for what is not a file, such as a revision in git."""
    path = to_fs_path(uri)
    return path and os.path.realpath(path)


def _key(target: Target) -> _Key:
    return target.path, target.variant


def _depends_on(check: Check, file: str, only_if_changed: bool) -> bool:
    """A model that crashed or lacked a module hasn't told all that it imports, so any module may be the cure."""
    if not (check.is_code and file.lower().endswith(".py")):
        return False
    if file in check.contents:
        with suppress(OSError):
            return not only_if_changed or content_of(file, {}) != check.contents[file]
        return True
    return (
        file != check.file
        and not (check.report and check.report.model.parsed)
        and bool(Path(file).is_relative_to(check.settings.folder))
    )


def _place(check: Check, fault: Diagnostic) -> Location:
    """The first of its places that is in the user's own code, or else the top of the model's file."""
    places = fault.location, *(each.location for each in (*fault.places, *fault.related))
    own = (at for at in places if at and (check.path_of(at.file) == check.file or is_users(at.file)))
    return next((at for at in own if at.line), Location(check.file))
