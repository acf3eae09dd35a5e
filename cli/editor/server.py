"""The requests and notifications of the Language Server Protocol that modelviz answers."""

from __future__ import annotations

import asyncio
import gc
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from modelviz.cli.editor import actions, words
from modelviz.cli.editor.checking import Check
from modelviz.cli.editor.names import Cursor
from modelviz.cli.editor.session import Session, file_at
from modelviz.cli.editor.spots import Spot, spots_in
from modelviz.cli.terminal.signals import on_ending
from modelviz.cli.worker.limits import SECONDS_WHEN_WATCHING
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.source_text import DOCUMENTS
from modelviz.graphlib.ir.registry import OPS
from modelviz.render.picture.view import Options

PICTURE = "modelviz/picture"
"""Takes `{uri, theme}`, and gives `{svg}`, or else `{message}`."""


class _Protocol(LanguageServerProtocol):
    def handle_message(self, message: Any) -> None:
        """Before `initialize`, the specification has a request refused, and a notification dropped."""
        method = getattr(message, "method", None)
        if self._workspace is not None or method in (types.INITIALIZE, types.EXIT):
            super().handle_message(message)
        elif method and hasattr(message, "id"):
            error = types.ResponseError(types.ErrorCodes.ServerNotInitialized, "send initialize first")
            self._send_response(message.id, error=error)


def serve(timeout: float | None) -> None:
    # Whole texts are sent, since pygls ends a line at characters where editors don't, such as a form feed.
    server = LanguageServer(
        "modelviz", version("modelviz-cli"), types.TextDocumentSyncKind.Full, protocol_cls=_Protocol
    )
    session = Session(server, SECONDS_WHEN_WATCHING if timeout is None else timeout)
    _follow_the_documents(server, session)
    _answer_questions(server, session)
    on_ending(signal.SIG_DFL)  # or pygls would wait for more input. A worker clears up after us
    gc.freeze()
    gc.set_threshold(10_000, 5, 5)  # unlike a command, it lives on
    try:
        server.start_io()
    finally:
        session.close()
    os._exit(0 if server.protocol._shutdown else 1)  # a thread may still be in a check that nobody wants


def _follow_the_documents(server: LanguageServer, session: Session) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        options = params.initialization_options
        session.is_trusted = isinstance(options, dict) and options.get("trusted") is True

    @server.feature(types.INITIALIZED)
    def initialized(params: types.InitializedParams) -> None:
        watching = getattr(server.client_capabilities.workspace, "did_change_watched_files", None)
        if watching and watching.dynamic_registration:
            watchers = [types.FileSystemWatcher(pattern) for pattern in ("**/*.py", "**/pyproject.toml")]
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            wish = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            server.client_register_capability(types.RegistrationParams([wish]))

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
        session.opened(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def edited(params: types.DidChangeTextDocumentParams) -> None:
        session.edited(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        session.saved(params.text_document.uri)

    @server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def changed_on_disk(params: types.DidChangeWatchedFilesParams) -> None:
        for change in params.changes:
            session.saved(change.uri, only_if_changed=True)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        session.closed(params.text_document.uri)


def _answer_questions(server: LanguageServer, session: Session) -> None:
    painter = ThreadPoolExecutor(1)  # Graphviz lays out one graph at a time

    @lru_cache(maxsize=8)
    def spots_as_checked(check: Check, file: str) -> list[Spot]:
        assert check.report
        is_here = cache(lambda name: check.path_of(name) == file)
        return spots_in(session.page_as_checked(check, file), check.is_code, check.report, is_here)

    def spots(checks: list[Check], file: str) -> Iterator[Spot]:
        """Those of the first model that reads the file. In Python, a line loses its spots until it is saved."""
        for check in checks[:1]:
            moves = session.page(file).moves_from(session.page_as_checked(check, file))
            for start, end, hint_at, uses in spots_as_checked(check, file):
                if uses and all(line in moves for line in range(start[0], end[0] + 1)):
                    hint_at = hint_at and (moves[hint_at[0]], hint_at[1])
                    yield Spot((moves[start[0]], start[1]), (moves[end[0]], end[1]), hint_at, uses)

    async def cursor_at(uri: str, position: types.Position) -> Cursor | None:
        """Only in a model file."""
        if not ((file := file_at(uri)) and file.lower().endswith(DOCUMENTS)):
            return None
        checks, page = await session.checks_of(file), session.page(file)
        cursor = Cursor(page, page.point(position))
        return cursor if checks or cursor.is_in_a_model else None

    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    async def hints(params: types.InlayHintParams) -> list[types.InlayHint]:
        file = file_at(params.text_document.uri) or ""
        checks, page = await session.checks_of(file), session.page(file)
        lines = range(params.range.start.line + 1, params.range.end.line + 2)
        found = [
            types.InlayHint(page.position(*at), label, types.InlayHintKind.Type, padding_left=True)
            for _, _, at, uses in spots(checks, file)
            if at and at[0] in lines and (label := words.hint(uses))
        ]
        return sorted(found, key=lambda hint: hint.position)

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        file = file_at(params.text_document.uri) or ""
        cursor = await cursor_at(params.text_document.uri, params.position)
        checks, page = await session.checks_of(file), session.page(file)
        point = page.point(params.position)
        around = [spot for spot in spots(checks, file) if spot.start <= point < spot.end]
        spot = max(around, key=lambda spot: (spot.start, -spot.end[0], -spot.end[1]), default=None)
        meaning = cursor.meaning() if cursor else None
        parts = [words.hover(spot.uses)] if spot else []
        if (
            meaning
            and meaning.kind == types.CompletionItemKind.Field
            and not meaning.defined
            and meaning.about
        ):
            parts.append(f"`{meaning.word}`: {meaning.about}")
        elif meaning and meaning.op:
            parts.append(words.reference(meaning.op))
        elif spot and type(op := spot.uses[0].nodes[0].node.op) is OPS.get(spot.uses[0].kind):
            parts.append(words.reference(type(op)))
        if not parts:
            return None
        text = types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(parts))
        return types.Hover(text, page.range(spot.start, spot.end) if spot else None)

    @server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["."]))
    async def completion(params: types.CompletionParams) -> list[types.CompletionItem]:
        cursor = await cursor_at(params.text_document.uri, params.position)
        return [
            types.CompletionItem(
                choice.word,
                kind=choice.kind,
                detail=(choice.op.__doc__ or "").partition("\n")[0] if choice.op else choice.about or None,
                sort_text=f"{number:04}",
            )
            for number, choice in enumerate(cursor.choices() if cursor else ())
        ]

    @server.feature(types.TEXT_DOCUMENT_DEFINITION)
    async def definition(params: types.DefinitionParams) -> types.Location | None:
        uri = params.text_document.uri
        cursor = await cursor_at(uri, params.position)
        if not (cursor and (meaning := cursor.meaning()) and meaning.defined):
            return None
        return types.Location(uri, session.page(file_at(uri) or "").span(cursor.in_the_page(meaning.defined)))

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
    async def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        if types.CodeActionKind.QuickFix not in (params.context.only or [types.CodeActionKind.QuickFix]):
            return []
        file = file_at(params.text_document.uri) or ""
        fixes = await actions.quick_fixes(session, file, params.range)
        return [*fixes, *actions.listings(session, file, params.range.start.line + 1)]

    @server.feature(PICTURE)
    async def picture(params: Any) -> dict[str, str]:
        from modelviz.cli.project.settings import with_labels
        from modelviz.render.picture.draw import draw

        checks = await session.checks_of(file_at(params.uri) or "")
        if not (checks and (report := checks[0].report)):
            return {
                "message": "No model of this file has been checked. Python runs only if pyproject.toml lists it."
            }
        if not report.model.parsed:
            return {"message": report.diagnostics[0].message}
        try:
            options = Options("svg", theme=getattr(params, "theme", None))
            report = with_labels(report, checks[0].settings.labels)
            svg = await asyncio.get_running_loop().run_in_executor(painter, draw, report, options)
        except ModelvizError as error:
            return {"message": str(error)}
        return {"svg": svg.decode()}
