"""Foresees that a loop in the Python builder will pass the limit on nodes, so that nobody waits for it to."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType, UnionType
from typing import cast

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.statements import is_in_an_endless_loop, running_statements, statements_in
from modelviz.graphlib.shapes.parse_size import evaluate

_MAY_SKIP = (
    ast.If | ast.IfExp | ast.BoolOp | ast.Match | ast.Try | ast.With | ast.While | ast.comprehension
    | ast.Break | ast.Continue | ast.Raise | ast.Yield | ast.YieldFrom
)  # fmt: skip


def will_pass_the_limit() -> bool:
    """Whether the layer that is being added is added again, on every turn, by a loop with too many turns."""
    if is_in_an_endless_loop():
        return True
    running = list(running_statements())
    for at, (frame, loop) in enumerate(running):
        if isinstance(loop, ast.For) and _turns(loop, frame) > limits.NODES:
            called = {inner for inner, _ in running[:at]} - {frame}
            may_skip = _holds([loop], _MAY_SKIP | ast.Return) or _holds(_code_of(called), _MAY_SKIP)
            may_be_caught = any(isinstance(outer, ast.Try | ast.With) for _, outer in running[at:])
            return not (may_skip or may_be_caught)
    return False


def _holds(statements: Iterable[ast.stmt], kinds: UnionType) -> bool:
    return any(isinstance(node, kinds) for statement in statements for node in ast.walk(statement))


def _code_of(frames: Iterable[FrameType]) -> Iterable[ast.stmt]:
    for frame in frames:
        lines = {line for _, _, line in frame.f_code.co_lines()}
        yield from (each for each in statements_in(frame.f_code.co_filename) if each.lineno in lines)


def _turns(loop: ast.For, frame: FrameType) -> int:
    """Those of a loop over a `range` of plain arithmetic, or else 0."""
    names = ChainMap(frame.f_locals, frame.f_globals)
    changed = {
        node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }

    def number(name: str) -> int:
        if name in changed or type(value := names.get(name)) is not int:
            raise BadValue(f"{name} is no fixed number")
        return value

    match loop.iter:
        case ast.Call(func=ast.Name(id="range"), args=arguments) if "range" not in names:
            with suppress(BadValue):
                bounds = [evaluate(ast.unparse(each), number) for each in arguments]
                if all(isinstance(bound, int) for bound in bounds):
                    return len(range(*cast("list[int]", bounds))[: limits.NODES + 1])
    return 0
