"""What a model's Python source tells and its trace doesn't, such as the names of values."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import TypeVar

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_in

_Expression = TypeVar("_Expression", bound=ast.expr)

_CASTS = (
    "detach",
    "squeeze",
    "view",
    "reshape",
    "contiguous",
    "float",
    "flatten",
    "clone",
    "to",
    "permute",
    "transpose",
)
_MEASURES = ("shape", "size", "ndim", "dim", "dtype", "device")


class SourceNames:
    def __init__(self) -> None:
        self._statements = cache(statements_in)
        self._around = cache(self._statements_around)

    def function(self, location: Location | None) -> ast.FunctionDef | None:
        """The innermost one that holds this place."""
        around = reversed(self._around(location))
        return next((each for each in around if isinstance(each, ast.FunctionDef)), None)

    def loops(self, location: Location | None) -> list[tuple[ast.For, int]]:
        """The `for` loops around this place, outermost first, each with the number of its statement there."""
        pairs = pairwise(self._around(location))
        return [(a, a.body.index(b)) for a, b in pairs if isinstance(a, ast.For) and b in a.body]

    def comprehension(self, location: Location | None) -> ast.comprehension | None:
        """The `for` clause of the statement, if it has just one."""
        found = [node for node in self._nodes(location) if isinstance(node, ast.comprehension)]
        return found[0] if len(found) == 1 else None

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
        node = self._at(location, ast.Subscript)
        found = node and re.fullmatch(
            r"\((?::, )+\[?(-?\d+)(?:\]|(?<=-1):)?(, :)?\)", ast.unparse(node.slice)
        )
        return int(found[1]) if found else None

    def subscript(self, location: Location | None) -> str:
        """What stands in the brackets of an `x[...]` at this place."""
        node = self._at(location, ast.Subscript)
        return ast.unparse(node.slice) if node else ""

    def bounds(self, location: Location | None) -> list[tuple[str, ...]]:
        """The start, the stop and the step of each slice in an `x[...]` at this place, other than a bare `:`."""
        node = self._at(location, ast.Subscript)
        axes = getattr(node.slice, "elts", [node.slice]) if node else ()
        slices = (each for each in axes if isinstance(each, ast.Slice))
        parts = (
            tuple(ast.unparse(part) if part else "" for part in (s.lower, s.upper, s.step)) for s in slices
        )
        return list(filter(any, parts))

    def variable_for(self, location: Location | None) -> str:
        """The one that an `x[...]` at this place is assigned to, as it is."""
        node, names = self._at(location, ast.Subscript), self.variables(location)
        values = (getattr(statement, "value", None) for statement in self._around(location)[-1:])
        is_whole = any(node in getattr(value, "elts", [value]) for value in values)
        return names[0] if is_whole and len(names) == 1 else ""

    def keeps_the_start(self, location: Location | None) -> bool:
        """Whether there is an `x[..., :n]` at this place."""
        node = self._at(location, ast.Subscript)
        last = node and getattr(node.slice, "elts", [node.slice])[-1]
        return isinstance(last, ast.Slice) and not (last.lower or last.step) and bool(last.upper)

    def terms(self, location: Location | None) -> list[str]:
        """The variables or attributes on either side of the operator at this place, or that its call joins."""
        match self._at(location, ast.BinOp) or self._at(location, ast.Call):
            case ast.BinOp(left=left, right=right):
                return [_subject_of(left), _subject_of(right)]
            case ast.Call(args=[ast.List(elts=values) | ast.Tuple(elts=values), *_]):
                return list(map(_name_of, values))
        return []

    def arguments(self, location: Location | None) -> list[str]:
        """The variables that the call at this place is given."""
        call = self._at(location, ast.Call)
        variables = {node.id for node in self._nodes(location) if isinstance(node, ast.Name)}
        return [name * (name in variables) for name in map(_subject_of, call.args)] if call else []

    def only_subtracts_from_variables(self, location: Location | None) -> bool:
        """Whether the statement has a subtraction, and none such as `1 - gate`."""
        lefts = self._minuends(location)
        return bool(lefts) and not any(isinstance(left, ast.Constant) for left in lefts)

    def subtracts_from_one(self, location: Location | None) -> bool:
        """Whether the subtraction at this place is. If that is unclear, all those from a number in its statement."""
        if self._at(location, ast.BinOp):
            return self.terms(location)[0] == "1"
        return {left.value for left in self._minuends(location) if isinstance(left, ast.Constant)} == {1}

    def _minuends(self, location: Location | None) -> list[ast.expr]:
        lefts = []
        for node in self._nodes(location):
            match node:
                case ast.BinOp(left=left, op=ast.Sub()) | ast.Attribute(value=left, attr="sub" | "sub_"):
                    lefts.append(left)
        return lefts

    def has_own(self, location: Location | None, attribute: str) -> bool:
        """Whether the operation at this place has `self.attribute` in an operand."""
        operation = self._at(location, ast.BinOp)
        return f"self.{attribute}" in map(ast.unparse, ast.walk(operation)) if operation else False

    def autograd_class(self, location: Location | None) -> str:
        """The name of the custom autograd function whose `forward` holds this place."""
        match self._around(location)[-3:-1]:
            case [
                ast.ClassDef(name=name),
                ast.FunctionDef(name="forward", args=ast.arguments(args=[first, *_])),
            ]:
                return name * (first.arg == "ctx")
        return ""

    def callee(self, location: Location | None) -> str:
        """The name of the function, method or class that is called at exactly this place."""
        call = self._at(location, ast.Call)
        return _name_of(call.func) if call else ""

    def returned(self, location: Location | None) -> list[str]:
        """For each value in the one `return` of the function around this place, its variable or its method."""
        function = self.function(location)
        match [each for each in (ast.walk(function) if function else ()) if isinstance(each, ast.Return)]:
            case [ast.Return(value=ast.Tuple(elts=values) | ast.List(elts=values))]:
                flat = (each for value in values for each in getattr(value, "elts", [value]))
                return list(map(_subject_of, flat))
        return []

    def _at(self, location: Location | None, kind: type[_Expression]) -> _Expression | None:
        """The one that ends where this place does."""
        end = (location.line, (location.end_column or 0) - 1) if location else None
        found = (node for node in self._nodes(location) if isinstance(node, kind))
        return next((node for node in found if (node.end_lineno, node.end_col_offset) == end), None)

    def _nodes(self, location: Location | None) -> Iterator[ast.AST]:
        """All those of the innermost statement."""
        return (node for statement in self._around(location)[-1:] for node in ast.walk(statement))

    def pads_only_the_start(self, location: Location | None) -> bool:
        """Whether the statement has one `pad`, which is `pad(x, (n, 0))` with a constant fill."""
        match [
            node
            for node in self._nodes(location)
            if isinstance(node, ast.Call) and _name_of(node.func) == "pad"
        ]:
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


def _subject_of(value: ast.expr) -> str:
    """`z` for `z.detach()`, `entropy` for `dist.entropy()`, and `critic` for `self.critic(h)`."""
    match value:
        case ast.Constant(value=int(number) | float(number)):
            return f"{number:g}"
        case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in _CASTS:
            return _subject_of(inner)
        case ast.Call(func=ast.Attribute(value=ast.Name(id="torch" | "F"))):
            return ""
        case ast.Call(func=function):
            return re.sub("_(linear|fc|head|layer)$|^(fc|linear|conv)_", "", _name_of(function))
    return _name_of(value)


def _name_of(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")
