"""Finds the models in a Python file that the editor may offer to list in the settings."""

from __future__ import annotations

import ast
from contextlib import suppress

from modelviz.cli.editor.page import Page


def models_in(page: Page, line: int) -> list[str]:
    """The class or the variable `model` at `line`, or else all that the file has. Nothing is run to find them."""
    found: dict[str, ast.stmt] = {}
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.parse(page.text).body:
            if isinstance(node, ast.ClassDef):
                bases = [ast.unparse(base).rpartition(".")[2] for base in node.bases]
                runs = (
                    any(getattr(each, "name", "") == "forward" for each in node.body)
                    and "Function" not in bases
                )
                if runs or any(base.endswith(("Module", "Sequential")) or base in found for base in bases):
                    found[node.name] = node
            elif isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call):
                names = node.targets if isinstance(node, ast.Assign) else [node.target]
                found |= {"model": node} if "model" in map(ast.unparse, names) else {}
    return [name for name, node in found.items() if node.lineno <= line <= (node.end_lineno or 0)] or list(
        found
    )
