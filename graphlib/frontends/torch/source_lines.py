"""Finds the line of the user's code that is running, and what kind of statement it stands in."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from types import FrameType
from typing import TypeAlias

import torch

from modelviz.graphlib.base.code_owners import is_ours, location_of, within_library
from modelviz.graphlib.base.code_owners import is_users as is_users
from modelviz.graphlib.base.code_owners import raised_at as raised_at
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at

Place: TypeAlias = tuple[FrameType, int]
"""A frame, and the offset of its instruction."""

_OURS, _LIBRARY, _USERS = range(3)
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


def stack(top: FrameType | None) -> Iterator[Place]:
    """The running frames below `top`, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not top:
        yield frame, frame.f_lasti
        frame = frame.f_back


def locate(places: Iterable[Place]) -> Location | None:
    """The innermost place in the user's files, or else in a library other than PyTorch."""
    best = None
    for frame, offset in places:
        owner = _owner(frame.f_code.co_filename)
        if owner == _USERS:
            return location_of(frame.f_code.co_filename, frame.f_code, offset)
        if owner == _LIBRARY and best is None:
            best = location_of(frame.f_code.co_filename, frame.f_code, offset)
    return best


def in_a_library(places: Iterable[Place]) -> Location | None:
    """As `locate`, where none of the places is the user's. It needn't go through them all."""
    return locate(islice((each for each in places if is_a_librarys(each[0].f_code.co_filename)), 1))


def users_lines(places: Iterable[Place]) -> list[Location]:
    return [
        location_of(file, frame.f_code, offset)
        for frame, offset in places
        if _owner(file := frame.f_code.co_filename) == _USERS
    ]


def users_lines_below(top: FrameType | None, start: FrameType | None = None) -> list[Location]:
    """As `users_lines(stack(top))`, but quicker. Every call of a run asks. `start` skips frames that are ours."""
    lines = []
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None and frame is not top:
        code = frame.f_code
        if is_users(code.co_filename):
            lines.append(location_of(code.co_filename, code, frame.f_lasti))
        frame = frame.f_back
    return lines


def innermost(places: Iterable[Place]) -> tuple[FrameType, Location]:
    """The code that called us, whoever wrote it."""
    frame, offset = next(each for each in places if not is_ours(each[0].f_code.co_filename))
    return frame, location_of(frame.f_code.co_filename, frame.f_code, offset)


def caller() -> FrameType:
    """The innermost frame that is neither ours nor PyTorch's."""
    frames = [frame for frame, _ in stack(None)]
    return next((each for each in frames if _owner(each.f_code.co_filename) != _OURS), frames[-1])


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


def is_a_librarys(file: str) -> bool:
    """Whether it belongs to an installed package other than PyTorch."""
    return _owner(file) == _LIBRARY


@cache
def _owner(file: str) -> int:
    if is_users(file):
        return _USERS
    return _LIBRARY if within_library(file) and not file.startswith(_PYTORCH) and not is_ours(file) else _OURS
