"""Tells a name that its file never defines from one that is missing because only a part of the file was run."""

from __future__ import annotations

import ast
import re

from modelviz.graphlib.base.code_owners import is_users, location_of, raised_at
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.statements import statements_in

_MAY_DEFINE_ANY = ("*", "globals", "vars", "locals", "exec", "builtins", "__builtins__", "get_ipython")


def undefined_name(complaint: str, at: Location | None) -> Diagnostic | None:
    """The error, if `complaint` is a `NameError` that no arguments and no inputs could be blamed for."""
    said = re.search(r"NameError: name '(\w+)' is not defined", complaint)
    if not (said and at and at.file.endswith(".py") and is_users(at.file)):
        return None
    nodes = [node for statement in statements_in(at.file) for node in ast.walk(statement)]
    reads = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    defined = set(map(_defined_by, nodes))
    if said[1] not in reads - defined or not (reads | defined).isdisjoint(_MAY_DEFINE_ANY):
        return None
    return Diagnostic("error", "python", said[0], help="import it, or define it", location=at)


def undefined_name_behind(error: NameError) -> Diagnostic | None:
    frame, offset = raised_at(error)[0]
    return undefined_name(f"NameError: {error}", location_of(frame.f_code.co_filename, frame.f_code, offset))


def _defined_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    return getattr(node, "name", None)
