"""Finds the line of the user's code that is running, and what kind of statement it stands in."""

from __future__ import annotations

import ast
import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import TypeAlias

import torch

from modelviz.graphlib.diagnostics import Location

Place: TypeAlias = tuple[FrameType, int]
"""A frame, and the offset of its instruction."""

_OURS, _LIBRARY, _USERS = range(3)
_OUR_FOLDER = os.path.dirname(__file__) + os.sep


def stack(top: FrameType | None) -> Iterator[Place]:
    """The running frames below `top`, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not top:
        yield frame, frame.f_lasti
        frame = frame.f_back


def raised_at(error: BaseException) -> list[Place]:
    places, entry = [], error.__traceback__
    while entry is not None:
        places.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return places[::-1]


def locate(places: Iterable[Place]) -> Location | None:
    """The innermost place in the user's files, or else in a library other than PyTorch."""
    best = None
    for frame, offset in places:
        owner = _owner(frame.f_code.co_filename)
        if owner == _USERS:
            return _location(frame.f_code.co_filename, frame.f_code, offset)
        if owner == _LIBRARY and best is None:
            best = _location(frame.f_code.co_filename, frame.f_code, offset)
    return best


def innermost(places: Iterable[Place]) -> tuple[FrameType, Location]:
    """The code that called us, whoever wrote it."""
    frame, offset = next(each for each in places if not each[0].f_code.co_filename.startswith(_OUR_FOLDER))
    return frame, _location(frame.f_code.co_filename, frame.f_code, offset)


def is_users(file: str | None) -> bool:
    return file is not None and _owner(file) == _USERS


def is_our_bug(error: BaseException) -> bool:
    return traceback.extract_tb(error.__traceback__)[-1].filename.startswith(_OUR_FOLDER)


def statements_at(file: str, line: int | None) -> list[ast.stmt]:
    """The statements of one function that hold `line`, the outermost first."""
    found: list[ast.stmt] = []
    for statement in _statements("".join(linecache.getlines(file))):
        if statement.lineno <= (line or 0) <= (statement.end_lineno or 0):
            found = [] if isinstance(statement, ast.FunctionDef) else [*found, statement]
    return found


def would_catch(error: BaseException, places: Iterable[Place]) -> bool:
    """Whether a running `try` statement names the type of `error`."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    for frame, _ in places:
        if _owner(frame.f_code.co_filename) == _OURS:
            continue
        for statement in statements_at(frame.f_code.co_filename, frame.f_lineno):
            if isinstance(statement, ast.Try) and frame.f_lineno <= (statement.body[-1].end_lineno or 0):
                for handler in statement.handlers:
                    named = {getattr(n, "id", "") for n in ast.walk(handler.type)} if handler.type else kinds
                    if named & kinds:
                        return True
    return False


@lru_cache(maxsize=32)
def _statements(source: str) -> list[ast.stmt]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:  # a notebook's cell, or a file that has changed since it was imported
        return []


@cache
def _owner(file: str) -> int:
    if file.startswith((_OUR_FOLDER, os.path.dirname(torch.__file__) + os.sep, "<frozen")):
        return _OURS
    if "-packages" in file:
        return _LIBRARY
    return _OURS if file.startswith(os.path.dirname(os.__file__) + os.sep) else _USERS


@lru_cache(maxsize=4096)
def _location(file: str, code: CodeType, offset: int) -> Location:
    line, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    text = linecache.getline(file, line or 0).encode()

    def column(at: int) -> int:  # Python counts bytes
        return len(text[:at].decode(errors="ignore")) + 1 if text else at + 1

    return Location(file, line, column(start or 0), column(stop) if stop and last == line else None)
