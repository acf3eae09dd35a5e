"""Turns another argument for a layer's constructor into an edit of the line that calls it."""

from __future__ import annotations

import ast
import linecache

from torch import nn

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.edits import Edit
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.frontends.torch.dialect import spell_value
from modelviz.graphlib.frontends.torch.trace.changes import options_of
from modelviz.graphlib.frontends.torch.weightless import place_of


def edits_for(layer: nn.Module, option: str, value: object) -> tuple[Edit, ...]:
    """Only a literal is replaced. A name or an expression may serve other layers too."""
    at, kind = place_of(layer), type(layer).__name__
    if at is None or not is_users(at.file):
        return ()

    def place(line: int | None, offset: int | None) -> tuple[int, int]:  # Python counts bytes
        return line or 0, len(linecache.getline(at.file, line or 0).encode()[:offset].decode()) + 1

    for call in (node for each in statements_at(at.file, at.line)[-1:] for node in ast.walk(each)):
        if not isinstance(call, ast.Call) or place(call.lineno, call.col_offset) != (at.line, at.column):
            continue
        if ast.unparse(call.func).rpartition(".")[2] != kind:
            continue
        given = dict(zip(options_of(layer), call.args)) | {
            each.arg: each.value for each in call.keywords if each.arg
        }
        if (old := given.get(option)) is not None and _is_literal(old):
            start, end = place(old.lineno, old.col_offset), place(old.end_lineno, old.end_col_offset)
            return (Edit(at.file, *start, *end, spell_value(value)),) if start[0] == end[0] else ()
    return ()


def _is_literal(node: ast.expr) -> bool:
    """Numbers alone, as in `400`, `16 * 5 * 5` or `[8, 8]`."""
    return all(
        isinstance(part, ast.Constant | ast.BinOp | ast.List | ast.Tuple | ast.operator | ast.expr_context)
        for part in ast.walk(node)
    )
