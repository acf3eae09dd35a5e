"""The names that a model's Python source gives to what a trace leaves nameless."""

from __future__ import annotations

import ast
from functools import cache

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_in


class SourceNames:
    def __init__(self) -> None:
        self._statements = cache(statements_in)
        self._around = cache(self._statements_around)

    def function(self, location: Location | None) -> ast.FunctionDef | None:
        """The innermost one that holds this place."""
        around = reversed(self._around(location))
        return next((each for each in around if isinstance(each, ast.FunctionDef)), None)

    def variables(self, location: Location | None) -> tuple[str, ...]:
        """What the statement assigns to, as `mean` and `logvar` in `self.mean, self.logvar = h.chunk(2)`."""
        match self._around(location)[-1:]:
            case [ast.Assign(targets=[target], value=value)]:
                if isinstance(value, ast.Tuple) and isinstance(target, ast.Tuple) and location:
                    place = location.line or 0, location.column or 0
                    begun = [n for n, each in enumerate(value.elts) if (each.lineno, each.col_offset) < place]
                    target = (
                        target.elts[begun[-1]] if begun and len(target.elts) == len(value.elts) else value
                    )
                targets = target.elts if isinstance(target, ast.Tuple) else [target]
                names = tuple(getattr(each, "id", "") or getattr(each, "attr", "") for each in targets)
                return names if all(names) else ()
        return ()

    def mentioned(self, location: Location | None) -> list[str]:
        """The variables and attributes that the statement reads."""
        values = (getattr(statement, "value", None) for statement in self._around(location)[-1:])
        nodes = (node for value in values if value for node in ast.walk(value))
        return [name for node in nodes if (name := getattr(node, "id", "") or getattr(node, "attr", ""))]

    def _statements_around(self, location: Location | None) -> list[ast.stmt]:
        if not (location and location.line and location.file.endswith(".py")):
            return []
        place = location.line, (location.column or 1) - 1
        return [
            each
            for each in self._statements(location.file)
            if (each.lineno, each.col_offset) <= place <= (each.end_lineno or 0, each.end_col_offset or 0)
        ]
