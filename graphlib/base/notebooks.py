"""Reads a Jupyter notebook as one Python file: its code cells, one after another."""

from __future__ import annotations

import ast
import json
import re
from pathlib import Path
from typing import NamedTuple

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.patterns import lazy_pattern

_MAGIC = lazy_pattern(r"(\s*)(\w+\s*=\s*)?[!%?]|(\s*)[\w.]+\?+\s*$")


class Notebook(NamedTuple):
    code: str
    starts: list[tuple[int, int]]
    """For each code cell, its number among all the cells and its first line in `code`. Both count from 1."""


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def read_notebook(path: str) -> Notebook:
    """Raises `ValueError` if it is none."""
    lines: list[str] = []
    starts = []
    try:
        for number, cell in enumerate(json.loads(Path(path).read_bytes())["cells"], 1):
            if cell["cell_type"] == "code":
                starts.append((number, len(lines) + 1))
                lines += _as_python(re.split(r"\r\n?|\n", "".join(cell["source"])))
    except (KeyError, TypeError, RecursionError):
        raise ValueError("this is not a notebook of version 4") from None
    return Notebook("\n".join(lines) + "\n", starts)


def cell_of(at: Location) -> tuple[int, int] | None:
    """The cell, and the line in it, of a place in a notebook's code."""
    if not (is_notebook(at.file) and at.line):
        return None
    try:
        starts = read_notebook(at.file).starts
    except (OSError, ValueError):
        return None
    return next(((cell, at.line - first + 1) for cell, first in reversed(starts) if first <= at.line), None)


def _as_python(cell: list[str]) -> list[str]:
    """The same number of lines, without magics and shell commands. A cell that is still no Python is left blank.

    >>> _as_python(["%time", "if a:", "    !ls"]), _as_python(["%%bash", "ls -l"])
    (['pass', 'if a:', '    pass'], ['', ''])
    """
    is_foreign = cell[0].startswith("%%") and not cell[0].startswith(("%%time", "%%capture"))
    plain = [f"{match[1] or match[3] or ''}pass" if (match := _MAGIC.match(line)) else line for line in cell]
    for lines in () if is_foreign else (cell, plain):
        try:
            ast.parse("\n".join(lines))
        except (SyntaxError, ValueError):
            continue
        return lines
    return [""] * len(cell)
