"""Says which statements a name needs, and cuts the others out of a block."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

STAR = "*"
"""What `from module import *` binds."""
PARSER = "<parser>"
"""What `add_argument` changes, be it called on a parser or on one of its groups."""

_MUTATORS = (
    "add",
    "append",
    "extend",
    "insert",
    "update",
    "setdefault",
    "set_defaults",
    "register",
    "merge_from",
)
_BLOCKS = ("body", "handlers", "orelse", "finalbody")
DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
IMPORTS = ast.Import | ast.ImportFrom
LOOPS = ast.For | ast.While | ast.AsyncFor


def bound_by(statement: Any) -> set[str]:
    """The names that it sets, or whose objects it fills. A loop is never run, so what it sets doesn't count."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, IMPORTS):
        return set(map(_imported_as, statement.names))
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) and statement.value:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {name for target in targets for name in roots_of(target)}
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        method = getattr(call.func, "attr", "")
        if method == "add_argument":
            return {PARSER}
        return set(roots_of(call.func)) if method in _MUTATORS or method.startswith(_MUTATORS[-2:]) else set()
    if isinstance(statement, ast.If | ast.Try | ast.With | ast.ExceptHandler):
        return {
            name for block in _BLOCKS for each in getattr(statement, block, ()) for name in bound_by(each)
        }
    return set()


def free_in(function: ast.FunctionDef) -> set[str]:
    """The names that it reads and doesn't set."""
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    arguments = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    return (
        {each.id for each in names}
        - arguments
        - {each.id for each in names if isinstance(each.ctx, ast.Store)}
    )


def sliced(statement: Any, name: str) -> Any:
    """`statement` with only the parts that bind `name`."""
    part = copy.copy(statement)
    if isinstance(statement, IMPORTS):
        part.names = [alias for alias in statement.names if _imported_as(alias) == name]
    elif isinstance(statement, ast.If | ast.Try | ast.With | ast.ExceptHandler):
        for block in (each for each in _BLOCKS if getattr(statement, each, None)):
            inside = getattr(statement, block)
            is_tried = isinstance(statement, ast.Try) and block == "body"
            kept = [
                each if is_tried and _is_a_probe(each) else sliced(each, name)
                for each in inside
                if block == "handlers" or name in bound_by(each) or (is_tried and _is_a_probe(each))
            ]
            setattr(part, block, kept or [ast.copy_location(ast.Pass(), statement)])
    return part


def _is_a_probe(statement: ast.stmt) -> bool:
    """It may be tried only to see whether it raises: an import, or a bare name such as `unicode`."""
    value = statement.value if isinstance(statement, ast.Expr) else None
    while isinstance(value, ast.Attribute):
        value = value.value
    return isinstance(statement, IMPORTS) or isinstance(value, ast.Name)


def roots_of(target: ast.AST) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Tuple | ast.List):
        yield from (name for each in target.elts for name in roots_of(each))
    elif isinstance(target, ast.Attribute | ast.Subscript | ast.Starred):
        yield from roots_of(target.value)


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__ ==" in ast.unparse(statement.test)


def leading_to(statements: Sequence[Any], holds: Callable[[Any], bool]) -> Iterator[tuple[list[Any], Any]]:
    """From the outside in, each statement that `holds` a place, with those before it in its block."""
    for at, statement in enumerate(statements):
        if holds(statement):
            yield list(statements[:at]), statement
            for block in _BLOCKS:
                yield from leading_to(getattr(statement, block, ()), holds)
            return


def _imported_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
