"""Finds the source of a function, a lambda or a comprehension, for reader.py."""

from __future__ import annotations

import ast
from types import CodeType

from modelviz.graphlib.base.statements import statements_in

COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")


def body_of(code: CodeType) -> list[ast.stmt]:
    """For a comprehension, that of the innermost function around it."""
    line, statements = code.co_firstlineno, statements_in(code.co_filename)
    here = [each for each in statements if each.lineno <= line <= (each.end_lineno or 0)][-1:]
    if code.co_name == "<lambda>" and here and (found := _lambda_in(here[0], code)):
        return statements_of(found)
    functions = [each for each in statements if isinstance(each, ast.FunctionDef)]
    starts = (min([each.lineno, *(node.lineno for node in each.decorator_list)]) for each in functions)
    around = [each for each, start in zip(functions, starts) if start <= line <= (each.end_lineno or 0)]
    return max(around, key=lambda each: each.lineno).body if around else here


def statements_of(function: ast.FunctionDef | ast.Lambda) -> list[ast.stmt]:
    if isinstance(function, ast.Lambda):
        return [ast.copy_location(ast.Return(function.body), function.body)]
    return function.body


def _lambda_in(statement: ast.stmt, code: CodeType) -> ast.Lambda | None:
    spans = set(code.co_positions())
    lambdas = (each for each in ast.walk(statement) if isinstance(each, ast.Lambda))
    holding = [each for each in lambdas if any(span_of(node) in spans for node in ast.walk(each.body))]
    return next((each for each in holding if span_of(each.body) in spans), holding[-1] if holding else None)


def span_of(node: ast.AST) -> tuple[int | None, ...]:
    """As a code object gives it for an instruction."""
    return tuple(getattr(node, name, -1) for name in ("lineno", "end_lineno", "col_offset", "end_col_offset"))
