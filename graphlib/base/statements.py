"""Reads the statements around a line of the user's code."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

from modelviz.graphlib.base.code_owners import is_users


def statements_at(file: str, line: int | None) -> list[ast.stmt]:
    """The statements of one function that hold `line`, the outermost first."""
    found: list[ast.stmt] = []
    for statement in statements_in(file):
        if statement.lineno <= (line or 0) <= (statement.end_lineno or 0):
            found = [] if isinstance(statement, ast.FunctionDef) else [*found, statement]
    return found


def statements_in(file: str) -> list[ast.stmt]:
    return _statements("".join(linecache.getlines(file)))


def asks_about_training(code: ast.AST) -> bool:
    """Whether it has a branch that training may take another way."""
    tests = (node.test for node in ast.walk(code) if isinstance(node, ast.If | ast.IfExp))
    return any("train" in ast.unparse(test) for test in tests)


def running_statements(top: FrameType | None = None) -> Iterator[tuple[FrameType, ast.stmt]]:
    """Those that the user's code below the frame `top` is in the middle of, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not top:
        file = frame.f_code.co_filename
        for statement in reversed(statements_at(file, frame.f_lineno) if is_users(file) else []):
            yield frame, statement
        frame = frame.f_back


def is_in_an_endless_loop(top: FrameType | None = None) -> bool:
    """Whether the user's code below the frame `top` is running a `while True` that has no way out."""
    ways_out = ast.Break | ast.Return | ast.Raise | ast.Yield | ast.YieldFrom
    is_endless = False
    for _, statement in running_statements(top):
        if isinstance(statement, ast.While) and getattr(statement.test, "value", None) in (True, 1):
            is_endless |= not any(isinstance(node, ways_out) for node in ast.walk(statement))
        elif isinstance(statement, ast.Try | ast.With) and is_endless:
            return False  # an exception, such as `StopIteration`, may be its way out
    return is_endless


@lru_cache(maxsize=32)
def _statements(source: str) -> list[ast.stmt]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:  # a notebook's cell, or a file that has changed since it was imported
        return []
