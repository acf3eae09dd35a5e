"""What a model's Python source tells and its trace doesn't, such as the names of values."""

from __future__ import annotations

import ast
import re
from functools import cache

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_in

_MEASURES = ("shape", "size", "ndim", "dim", "dtype", "device")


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
                names = tuple(map(_name_of, targets))
                return names if all(names) else ()
        return ()

    def mentioned(self, location: Location | None) -> list[str]:
        """The variables and attributes that the statement reads."""
        values = (getattr(statement, "value", None) for statement in self._around(location)[-1:])
        nodes = (node for value in values if value for node in ast.walk(value))
        return list(filter(None, map(_name_of, nodes)))

    def position(self, location: Location | None) -> int | None:
        """The `n` of an `x[:, n]` or `x[:, n, :]` at this place."""
        nodes = (node for statement in self._around(location)[-1:] for node in ast.walk(statement))
        for node in nodes:
            if location and isinstance(node, ast.Subscript):
                is_here = (node.lineno, node.end_col_offset) == (
                    location.line,
                    (location.end_column or 0) - 1,
                )
                if is_here and (found := re.fullmatch(r"\(:, (-?\d+)(, :)?\)", ast.unparse(node.slice))):
                    return int(found[1])
        return None

    def only_subtracts_from_variables(self, location: Location | None) -> bool:
        """Whether the statement has a subtraction, and none such as `1 - gate`."""
        nodes = (node for statement in self._around(location)[-1:] for node in ast.walk(statement))
        lefts = [node.left for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)]
        return bool(lefts) and not any(isinstance(left, ast.Constant) for left in lefts)

    def pads_only_the_start(self, location: Location | None) -> bool:
        """Whether the statement has one `pad`, which is `pad(x, (n, 0))` with a constant fill."""
        nodes = (node for statement in self._around(location)[-1:] for node in ast.walk(statement))
        match [node for node in nodes if isinstance(node, ast.Call) and _name_of(node.func) == "pad"]:
            case [ast.Call(args=[_, ast.Tuple(elts=sides) | ast.List(elts=sides)], keywords=keywords)]:
                is_filled = all(keyword.arg == "value" for keyword in keywords)
                return is_filled and [ast.unparse(side) for side in sides[1:]] == ["0"]
        return False

    def reads_only_sizes(self, kind: str, location: Location | None) -> bool:
        """Whether a class in this file uses its first input only for the shape, the dtype or the device."""
        statements = self._statements(location.file) if location and location.file.endswith(".py") else ()
        classes = (each for each in statements if isinstance(each, ast.ClassDef) and each.name == kind)
        for method in (each for found in classes for each in found.body):
            if isinstance(method, ast.FunctionDef) and method.name == "forward" and method.args.args[1:]:
                nodes = list(ast.walk(method))
                measured = {n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _MEASURES}
                first = method.args.args[1].arg
                return all(n in measured for n in nodes if isinstance(n, ast.Name) and n.id == first)
        return False

    def _statements_around(self, location: Location | None) -> list[ast.stmt]:
        if not (location and location.line and location.file.endswith(".py")):
            return []
        place = location.line, (location.column or 1) - 1
        return [
            each
            for each in self._statements(location.file)
            if (each.lineno, each.col_offset) <= place <= (each.end_lineno or 0, each.end_col_offset or 0)
        ]


def _name_of(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")
