"""Adds a Python model to the settings, which is the user's leave to run it."""

from __future__ import annotations

import ast
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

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


def insertion(text: str, target: str) -> tuple[int, str] | None:
    """Where to put what in a pyproject.toml, so that it lists `target` and means all else as before."""
    try:
        before = tomllib.loads(text)
        wanted = deepcopy(before)
        wanted.setdefault("tool", {}).setdefault("modelviz", {}).setdefault("models", ["."])
    except (ValueError, AttributeError):
        return None
    ending = "\r\n" if "\r\n" in text else "\n"
    for at, added in _insertions(text, json.dumps(target, ensure_ascii=False)):
        added = added.replace("\n", ending)
        with suppress(ValueError, KeyError, AttributeError):
            after = tomllib.loads(text[:at] + added + text[at:])
            models = after["tool"]["modelviz"]["models"]
            models.remove(target if target in models else {"path": target})
            if after == wanted:
                return at, added
    return None


def _insertions(text: str, quoted: str) -> Iterator[tuple[int, str]]:
    """With no `models`, the settings list the whole folder, so a new list keeps that."""
    for match in re.finditer(r"\bmodels\s*=\s*\[(\s*?\n([ \t]+))?", text):
        is_empty = text[match.end() :].lstrip().startswith("]")
        yield match.end(), f"{quoted},\n{match[2]}" if match[1] else quoted + ", " * (not is_empty)
    for match in re.finditer(r"(?m)^\s*\[\s*tool\.modelviz\s*\][^\r\n]*", text):
        yield match.end(), f'\nmodels = [".", {quoted}]'
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    yield len(text), f'{gap}[tool.modelviz]\nmodels = [".", {quoted}]\n'
    yield len(text), f"{gap}[[tool.modelviz.models]]\npath = {quoted}\n"
