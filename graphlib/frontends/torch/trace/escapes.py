"""Follows a size that has become a plain number, as by `len(x)` or `int(n)`, to the comparisons that it meets.

A plain number tells us nothing, so `x[: min(len(x), 2048)]` would look like `x[: len(x)]` at every size that is tried.
So when a size escapes in the user's code, we read the rest of that function and make its comparisons ourselves, with
the `Measured` number. None of the user's code is run. A comparison that can't be read leaves the later sizes unknown.
"""

from __future__ import annotations

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias, cast

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.statements import statements_in
from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.data import Escape, Place
from modelviz.graphlib.frontends.torch.trace.measured import SizeLog

_VISITS_FOLLOWED, _DEEPEST_CALL, _MOST_MEMBERS = 3, 2, 16
_UNREAD: Any = object()
_COUNTER: Any = object()
"""The variable of a loop. Comparing a size with it is no branch on that size."""

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_CHOICES = ("min", "max", "minimum", "maximum", "clip")
"""Python's and NumPy's."""
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_ROUNDINGS: Sequence[tuple[object, Callable[[Any], float]]] = (
    (int, math.floor),
    (math.floor, math.floor),
    (math.ceil, math.ceil),
    (float, lambda n: n),
)


class _Seen(NamedTuple):
    """What an expression will give, and whether that hangs on the escaped size."""

    value: Any = _UNREAD
    is_escaped: bool = False


_Running: TypeAlias = Callable[["_Reader", ast.expr], _Seen]
"""Says what the expression that a frame is in the middle of will give."""


class Escapes:
    def __init__(self, log: SizeLog, shape_of: Callable[[torch.Tensor], Sequence[int]]) -> None:
        self.log, self.shape_of = log, shape_of
        self.place: Any = None
        """Where the size that is being followed escapes."""
        self.size: Any = None
        self._visits: Counter[Hashable] = Counter()

    def follow(self, size: Any, frame: FrameType, is_a_key: bool = False) -> None:
        """`frame` is making a plain number of `size`, or with `is_a_key` is looking it up in a set or a dict."""
        code = frame.f_code
        self._visits[code, frame.f_lasti] += 1
        if self._visits[code, frame.f_lasti] > _VISITS_FOLLOWED:
            return
        self.place = cast(Place, self.log.place("escape"))._replace(code=code, offset=frame.f_lasti)
        self.size = size
        was_listening, self.log.is_listening = self.log.is_listening, True
        try:
            returned = self._read_on(frame, _Reader.looked_up if is_a_key else _Reader.made_plain)
            caller = frame.f_back
            while caller and returned.is_escaped:
                if is_users(caller.f_code.co_filename):
                    returned = self._read_on(caller, partial(lambda given, reader, node: given, returned))
                caller = caller.f_back
        finally:
            self.log.is_listening = was_listening

    def _read_on(self, frame: FrameType, running: _Running) -> _Seen:
        """Reads the rest of a function, and gives what it returns."""
        span = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        reader = _Reader(self, {**frame.f_builtins, **frame.f_globals, **frame.f_locals})
        reader.running, reader.first_line = {span: running}, frame.f_lineno
        reader.read(_body_of(frame.f_code))
        return reader.returned


def _body_of(code: CodeType) -> list[ast.stmt]:
    """That of the innermost function around `code`, which may be a comprehension or a lambda."""
    line = code.co_firstlineno
    functions = [each for each in statements_in(code.co_filename) if isinstance(each, ast.FunctionDef)]
    starts = (min([each.lineno, *(node.lineno for node in each.decorator_list)]) for each in functions)
    around = [each for each, start in zip(functions, starts) if start <= line <= (each.end_lineno or 0)]
    if around:
        return max(around, key=lambda each: each.lineno).body
    return [
        each for each in statements_in(code.co_filename) if each.lineno <= line <= (each.end_lineno or 0)
    ][-1:]


class _Reader:
    """Goes through statements in the order of the source, into both ways of each branch."""

    def __init__(self, escapes: Escapes, names: Mapping[str, Any], depth: int = 0) -> None:
        self._escapes, self._outer, self._depth = escapes, names, depth
        self._names: dict[str, _Seen] = {}
        self.running: dict[object, _Running] = {}
        """By its span in the source."""
        self.first_line = 0
        self.returned = _Seen()
        self._only_checks = False

    def read(self, statements: Sequence[ast.stmt]) -> None:
        for statement in (each for each in statements if (each.end_lineno or 0) >= self.first_line):
            match statement:
                case ast.Assign(targets=targets, value=value):
                    seen = self._see(value)
                    for target in targets:
                        self._assign(target, seen)
                case ast.AnnAssign(target=target, value=ast.expr() as value):
                    self._assign(target, self._see(value))
                case ast.AugAssign(target=target, op=op, value=value):
                    self._assign(target, self._see(ast.copy_location(ast.BinOp(target, op, value), target)))
                case ast.If(test=test) | ast.While(test=test) | ast.Assert(test=test):
                    body = getattr(statement, "body", [])
                    self._only_checks = not body or isinstance(body[-1], ast.Raise)
                    self._test(test)
                    self._only_checks = False
                    self.read([*body, *getattr(statement, "orelse", ())])
                case ast.For(target=target, iter=over, body=body):
                    self._see(over)
                    self._assign(target, _Seen(_COUNTER))
                    self.read(body)
                case ast.With(body=body) | ast.Try(body=body):
                    self.read(body)
                case ast.Return(value=ast.expr() as value):
                    seen, is_the_first = self._see(value), not self.returned.is_escaped
                    self.returned = seen if is_the_first else _Seen(is_escaped=True)
                case ast.Expr(value=value):
                    self._see(value)

    def _assign(self, target: ast.expr, seen: _Seen) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            fits = isinstance(seen.value, tuple) and len(seen.value) == len(target.elts)
            for at, each in enumerate(target.elts):
                unread = _COUNTER if seen.value is _COUNTER else _UNREAD
                self._assign(each, seen._replace(value=seen.value[at] if fits else unread))
        elif isinstance(target, ast.Name | ast.Attribute):
            self._names[ast.unparse(target)] = seen

    def _test(self, node: ast.expr) -> None:
        """For an expression whose truth is asked, as in `if n % 2`."""
        if isinstance(node, ast.BoolOp):
            for each in node.values:
                self._test(each)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self._test(node.operand)
        else:
            self._compare(node, "ne", self._see(node), _Seen(0))

    def made_plain(self, node: ast.expr) -> _Seen:
        """`len(x)`, `int(n)`, or another function of the size, such as `math.sqrt(n)`."""
        seen, name = self._see(node), getattr(getattr(node, "func", None), "id", None)
        return _Seen(math.floor(self._escapes.size) if name in ("len", "int") else seen.value, True)

    def _see(self, node: ast.expr) -> _Seen:
        span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
        if running := self.running.pop(span, None):
            return running(self, node)
        match node:
            case ast.Constant(value=value):
                return _Seen(value)
            case ast.Name(id=name):
                return self._names.get(name) or _Seen(self._outer.get(name, _UNREAD))
            case ast.Attribute(value=owner, attr=name):
                return self._names.get(ast.unparse(node)) or _Seen(
                    self._attribute(self._see(owner).value, name)
                )
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                parts = list(map(self._see, items))
                return _Seen(tuple(each.value for each in parts), any(each.is_escaped for each in parts))
            case ast.Dict(keys=keys):
                known = [key.value for key in keys if isinstance(key, ast.Constant)]
                return _Seen(dict.fromkeys(known, _UNREAD) if len(known) == len(keys) else _UNREAD)
            case ast.BinOp() | ast.UnaryOp():
                return self._worked_out(node)
            case ast.Subscript(value=owner, slice=index):
                return self._item(node, self._see(owner), self._see(index))
            case ast.Compare(left=left, ops=signs, comparators=others):
                sides = list(map(self._see, (left, *others)))
                for sign, a, b in zip(signs, sides, sides[1:]):
                    if isinstance(sign, ast.In | ast.NotIn):
                        self._compare_with_members(node, a, b.value)
                    elif type(sign) in _COMPARISONS:
                        self._compare(node, _COMPARISONS[type(sign)], a, b)
                return _Seen()
            case ast.IfExp(test=test, body=body, orelse=other):
                self._test(test)
                return _Seen(is_escaped=self._see(body).is_escaped | self._see(other).is_escaped)
            case ast.NamedExpr(target=target, value=value):
                self._assign(target, seen := self._see(value))
                return seen
            case ast.Call():
                return self._called(node)
        for loop in getattr(node, "generators", ()):
            self._see(loop.iter)
            self._assign(loop.target, _Seen(_COUNTER))
            for test in loop.ifs:
                self._test(test)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._see(child)
        return _Seen()

    def _attribute(self, owner: Any, name: str) -> Any:
        """Without running a property."""
        if isinstance(owner, torch.Tensor):
            return tuple(self._escapes.shape_of(owner)) if name == "shape" else _UNREAD
        stores = getattr(owner, "__dict__", {}), *(vars(kind) for kind in type(owner).__mro__)
        layers = vars(owner).get("_modules", {}) if isinstance(owner, nn.Module) else {}
        found = next((store[name] for store in (layers, *stores) if name in store), _UNREAD)
        is_a_method = (
            isinstance(found, FunctionType) and name not in stores[0] and not isinstance(owner, ModuleType)
        )
        return MethodType(found, owner) if is_a_method else _UNREAD if isinstance(found, property) else found

    def _worked_out(self, node: ast.BinOp | ast.UnaryOp) -> _Seen:
        if isinstance(node, ast.UnaryOp):
            work = operator.sub if isinstance(node.op, ast.USub) else None
            a, b = _Seen(0), self._see(node.operand)
        else:
            work, a, b = _ARITHMETIC.get(type(node.op)), self._see(node.left), self._see(node.right)
        values = a.value, b.value
        if work and all(isinstance(each, int | float) for each in values):
            with suppress(ArithmeticError):
                return _Seen(work(*values), a.is_escaped or b.is_escaped)
        if any(each is _COUNTER for each in values):
            return _Seen(_COUNTER)
        # With anything else, such as a tensor in `total / len(x)`, the result is likely no number.
        is_a_number = all(each.is_escaped or isinstance(each.value, int | float) for each in (a, b))
        return _Seen(is_escaped=is_a_number and (a.is_escaped or b.is_escaped))

    def _item(self, node: ast.expr, owner: _Seen, index: _Seen) -> _Seen:
        if isinstance(owner.value, dict):
            self._compare_with_members(node, index, owner.value)
            return _Seen(
                dict.get(owner.value, index.value, _UNREAD) if isinstance(index.value, str) else _UNREAD
            )
        if isinstance(owner.value, tuple | list) and isinstance(index.value, int):
            with suppress(IndexError):
                return owner._replace(value=owner.value[index.value])
        return _Seen()

    def looked_up(self, node: ast.expr) -> _Seen:
        """`n in sizes`, `table[n]` or `table.get(n)`. A cache that hashes a size decides nothing."""
        match node:
            case (
                ast.Compare(comparators=[table])
                | ast.Subscript(value=table)
                | ast.Call(func=ast.Attribute(table, "get"))
            ):
                self._compare_with_members(node, _Seen(self._escapes.size, True), self._see(table).value)
        return _Seen()

    def _called(self, node: ast.Call) -> _Seen:
        given = list(map(self._see, node.args))
        named = {each.arg: self._see(each.value) for each in node.keywords}
        values, is_escaped = [each.value for each in given], any(each.is_escaped for each in given)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "size":
            shape = _Seen(self._attribute(self._see(node.func.value).value, "shape"))
            return self._item(node, shape, given[0]) if given else shape
        callee, first = self._see(node.func).value, values[0] if values else None
        if callee is len and isinstance(first, torch.Tensor):
            return self._item(node, _Seen(self._attribute(first, "shape")), _Seen(0))._replace(
                is_escaped=True
            )
        if callee is len and isinstance(first, tuple | list | dict):
            return _Seen(len(first))
        if rounding := next((ours for theirs, ours in _ROUNDINGS if callee is theirs), None):
            is_finite = isinstance(first, int | float) and math.isfinite(first)
            return _Seen(rounding(first) if is_finite else _UNREAD, is_escaped)
        if getattr(callee, "__name__", None) in _CHOICES:
            return self._chosen(node, callee, given)
        if is_escaped or any(each.is_escaped for each in named.values()):
            return self._passed_on(callee, given, named)
        return _Seen()

    def _chosen(self, node: ast.Call, callee: Any, given: list[_Seen]) -> _Seen:
        if len(given) == 1 and isinstance(given[0].value, tuple):
            given = [given[0]._replace(value=each) for each in given[0].value]
        for a, b in combinations(given, 2):
            self._compare(node, "lt", a, b)
        values = [each.value for each in given]
        is_read = callee in (min, max) and values and all(isinstance(each, int | float) for each in values)
        return _Seen(callee(values) if is_read else _UNREAD, any(each.is_escaped for each in given))

    def _passed_on(self, callee: Any, given: list[_Seen], named: Mapping[str | None, _Seen]) -> _Seen:
        if isinstance(callee, nn.Module):
            callee = self._attribute(callee, "forward")
        if isinstance(callee, MethodType):
            callee, given = callee.__func__, [_Seen(callee.__self__), *given]
        if not (isinstance(callee, FunctionType) and is_users(callee.__code__.co_filename)):
            gives_a_number = (
                callee in (abs, round, pow, divmod) or getattr(callee, "__module__", None) == "math"
            )
            return _Seen(is_escaped=gives_a_number or type(callee).__name__ == "ufunc")
        if self._depth == _DEEPEST_CALL:
            self._lose()
            return _Seen()
        code = callee.__code__
        reader = _Reader(self._escapes, {**self._outer, **callee.__globals__}, self._depth + 1)
        names = code.co_varnames[: code.co_argcount]
        reader._names = dict.fromkeys(code.co_varnames, _Seen())
        reader._names.update(zip(names[::-1], map(_Seen, (callee.__defaults__ or ())[::-1])))
        reader._names.update([*zip(names, given), *((str(key), each) for key, each in named.items())])
        reader.read(_body_of(code))
        return reader.returned

    def _compare_with_members(self, node: ast.expr, size: _Seen, members: Any) -> None:
        if isinstance(members, range):
            self._compare(node, "ge", size, _Seen(members.start))
            self._compare(node, "lt", size, _Seen(members.stop))
        elif isinstance(members, set | frozenset | dict | tuple | list):
            numbers = sorted({int.__int__(each) for each in leaves(list(members)) if isinstance(each, int)})
            for part in leaves(size.value):
                for number in numbers[:_MOST_MEMBERS]:
                    self._compare(node, "eq", size._replace(value=part), _Seen(number))
            if len(numbers) > _MOST_MEMBERS:
                self._compare(node, "eq", size, _Seen())
        else:
            self._compare(node, "eq", size, _Seen())

    def _compare(self, node: ast.expr, name: str, a: _Seen, b: _Seen) -> None:
        if not (a.is_escaped or b.is_escaped) or a.value is _COUNTER or b.value is _COUNTER:
            return
        pairs = zip(a.value, b.value) if isinstance(a.value, tuple) and isinstance(b.value, tuple) else None
        for left, right in pairs or [(a.value, b.value)]:
            action = f"{name} {node.lineno}:{node.col_offset} {right if type(right) is int else ''}"
            place = self._escapes.place._replace(action=action)
            is_read = isinstance(left, int | float) and isinstance(right, int | float)
            is_read = is_read and self._escapes.log.compare(name, left, right, place)
            are_numbers = not any(isinstance(each, str | None | torch.Tensor) for each in (left, right))
            if are_numbers and not is_read and (type(left), type(right)) != (int, int):
                self._lose()

    def _lose(self) -> None:
        log = self._escapes.log
        if not self._only_checks and log.events is not None:
            log.events.append(Escape(self._escapes.place, self._escapes.size.recipe))
