"""Reads the rest of a function of the user's, to see what it will do with sizes. None of that code is run."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy
import torch
from torch import nn

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.frontends.torch.trace.bodies import body_of, statements_of
from modelviz.graphlib.frontends.torch.trace.plain_numbers import (
    CHOICES,
    COUNTER,
    ITEMS,
    TEXT,
    UNREAD,
    Fixed,
    Numbers,
    Seen,
    lengths_of,
    made_of,
    sources_of,
)

_DEEPEST_CALL = 2
_MOST_TURNS, _MOST_MEMBERS = 3, 8
"""How often we read the body of a loop, and that of a comprehension."""
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_OF_NUMBERS = (int, float, abs, round, pow)
_OF_ITEMS = (list, tuple, set, sorted, reversed, enumerate, zip)
_ADDING = ("append", "extend", "insert", "add")

_Named: TypeAlias = Mapping[str | None, Seen]
Running: TypeAlias = Callable[["Reader", ast.expr], Seen]
"""Says what the expression that a frame is in the middle of will give."""


@dataclass(eq=False)
class Local:
    """A lambda or a `def` that the reader has come by."""

    tree: ast.FunctionDef | ast.Lambda
    maker: Reader
    """It holds the variables around it."""


class Reader:
    """Goes through statements in the order of the source, into both ways of each branch."""

    def __init__(self, numbers: Numbers, names: Mapping[str, Any], depth: int = 0) -> None:
        self.numbers, self._outer, self._depth = numbers, names, depth
        self._names: dict[str, Seen] = {}
        self.running: dict[object, Running] = {}
        """By its span in the source."""
        self.first_line = 0
        self.returned = Seen()
        self._turns = Seen(COUNTER)
        """Those of the loops that are being read."""

    def read(self, statements: Sequence[ast.stmt]) -> None:
        for statement in (each for each in statements if (each.end_lineno or 0) >= self.first_line):
            match statement:
                case ast.Assign(targets=targets, value=value):
                    seen = self.see(value)
                    for target in targets:
                        self._assign(target, seen)
                case ast.AnnAssign(target=target, value=ast.expr() as value):
                    self._assign(target, self.see(value))
                case ast.AugAssign(target=target, op=op, value=value):
                    seen = self.see(ast.copy_location(ast.BinOp(target, op, value), target))
                    self._assign(target, self._turns if self._turns.sources and seen.is_number else seen)
                case ast.If(test=test) | ast.While(test=test) | ast.Assert(test=test):
                    body = getattr(statement, "body", [])
                    was_a_check = self.numbers.only_checks
                    self.numbers.only_checks |= not body or isinstance(body[-1], ast.Raise)
                    self._test(test)
                    self.numbers.only_checks = was_a_check
                    if isinstance(statement, ast.While):
                        self._read_turns(body, statement.test)
                        body = []
                    self._read_ways(body, getattr(statement, "orelse", []))
                case ast.Match(subject=subject, cases=cases):
                    seen = self.see(subject)
                    for part in (part for each in cases for part in ast.walk(each.pattern)):
                        if isinstance(part, ast.MatchValue):
                            self.numbers.compare(part.value, "eq", seen, self.see(part.value))
                    for guard in filter(None, (each.guard for each in cases)):
                        self._test(guard)
                    self._read_ways([], *(each.body for each in cases))
                case ast.For(target=target, iter=over, body=body, orelse=after):
                    outer, turns = self._turns, self._loop(target, over, self.see(over))
                    self._turns = made_of(COUNTER, outer, turns)
                    self._read_turns(body)
                    self._turns = outer
                    self.read(after)
                case ast.With(body=body):
                    self.read(body)
                case ast.Try(body=body, handlers=handlers, orelse=after, finalbody=last):
                    self._read_ways([*body, *after], *(each.body for each in handlers))
                    self.read(last)
                case ast.FunctionDef(name=name):
                    self._names[name] = self._defined(statement)
                case ast.Return(value=ast.expr() as value):
                    seen, earlier = self.see(value), self.returned
                    self.returned = made_of(UNREAD, seen, earlier) if earlier.sources else seen
                case ast.Expr(value=value):
                    self.see(value)

    def _read_turns(self, body: Sequence[ast.stmt], test: ast.expr | None = None) -> None:
        """Again for as long as a turn leaves a plain number in another variable, where the next may find it."""
        first_line, known = self.first_line, self._escaped_names()
        for turn in range(_MOST_TURNS):
            if turn and test:
                self._test(test)
            self._read_ways([], body)
            if (escaped := self._escaped_names()) <= known:
                break
            self.first_line, known = 0, known | escaped
        self.first_line = first_line

    def _escaped_names(self) -> set[str]:
        return {name for name, seen in self._names.items() if seen.sources}

    def _read_ways(self, *ways: Sequence[ast.stmt]) -> None:
        """Any one of them may run, so what one assigns must not hide what another does."""
        before, ends = self._names, []
        for way in ways:
            self._names = dict(before)
            self.read(way)
            if not (way and isinstance(way[-1], ast.Return | ast.Raise)):
                ends.append(self._names)
        self._names = before
        for name in {name for end in ends for name, seen in end.items() if seen is not before.get(name)}:
            before[name] = _either([end.get(name) or Seen(self._outer.get(name)) for end in ends])

    def _assign(self, target: ast.expr, seen: Seen) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            fits = isinstance(seen.value, tuple) and len(seen.value) == len(target.elts)
            unread = Seen() if seen.value is ITEMS else seen._replace(value=UNREAD)
            for at, each in enumerate(target.elts):
                part = seen._replace(value=seen.value[at]) if fits else unread
                self._assign(each, seen if seen.value is COUNTER else part)
        elif isinstance(target, ast.Starred):
            self._assign(target.value, Seen())
        elif name := _name_of(target):
            self._names[name] = seen
        elif isinstance(target, ast.Subscript):
            self.see(target.slice)

    def _loop(self, target: ast.expr, over: ast.expr, seen: Seen) -> Seen:
        items = self._items(over, seen)
        is_of_numbers = seen.is_unread or (
            isinstance(seen.value, tuple | list) and any(isinstance(n, int) for n in seen.value[:1])
        )
        self._assign(target, seen._replace(value=UNREAD) if is_of_numbers else Seen(COUNTER, items.sources))
        return items

    def _comprehension(self, node: ast.expr, loops: Sequence[ast.comprehension], *parts: ast.expr) -> Seen:
        """Over a short list that we know, it is read for each member."""
        names, self._names = self._names, dict(self._names)
        first, turns = self.see(loops[0].iter), []
        is_plain = len(loops) == len(parts) == 1 and not loops[0].ifs and not isinstance(node, ast.SetComp)
        if is_plain and (members := _members(first)):
            for each in members:
                self._assign(loops[0].target, each)
                turns.append(self.see(parts[0]))
            self._names = names
            return _holding(tuple(each.value for each in turns), turns)
        for loop in loops:
            turns.append(
                self._loop(loop.target, loop.iter, first if loop is loops[0] else self.see(loop.iter))
            )
            for test in loop.ifs:
                self._test(test)
        made = list(map(self.see, parts))
        self._names = names
        if sources_of(turns):
            return made_of(ITEMS, *turns)
        lengths = lengths_of(first.value)[:1] if is_plain else ()
        return Seen(Fixed(lengths)) if lengths and not sources_of(made) else _holding(UNREAD, made)

    def _items(self, node: ast.expr, seen: Seen) -> Seen:
        """What a loop over `seen` goes through."""
        if isinstance(seen.value, torch.Tensor):
            return self.numbers.range_of(node, [self._item(node, self._shape(node, seen), Seen(0))])
        return seen if seen.value is ITEMS else Seen()

    def _shape(self, node: ast.expr, x: Seen) -> Seen:
        return Seen(self.numbers.shape_of(x.value, node)) if isinstance(x.value, torch.Tensor) else Seen()

    def _test(self, node: ast.expr) -> None:
        """For an expression whose truth is asked, as in `if n % 2`."""
        if isinstance(node, ast.BoolOp):
            for each in node.values:
                self._test(each)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self._test(node.operand)
        else:
            self.numbers.compare(node, "ne", self.see(node), Seen(0))

    def made_plain(self, node: ast.expr, size: Any) -> Seen:
        """`len(x)`, `int(n)`, or another function of the size, such as `n & (n - 1)`."""
        name, whole = getattr(getattr(node, "func", None), "id", None), Seen(size).escaped()
        if isinstance(node, ast.Call) and name in ("len", "int"):
            return self.numbers.called(node, "int", int, [whole])
        seen = self.see(node)
        return seen if seen.sources else Seen(UNREAD, whole.sources)

    def looked_up(self, node: ast.expr, size: Any) -> Seen:
        """`n in sizes`, `table[n]` or `table.get(n)`. A cache that hashes a size decides nothing."""
        match node:
            case (
                ast.Compare(comparators=[table])
                | ast.Subscript(value=table)
                | ast.Call(func=ast.Attribute(table, "get"))
            ):
                self.numbers.compare_with_members(node, Seen(size).escaped(), self.see(table))
        return Seen()

    def see(self, node: ast.expr) -> Seen:
        span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
        if running := self.running.pop(span, None):
            return running(self, node)
        match node:
            case ast.Constant(value=value):
                return Seen(value)
            case ast.Name(id=name):
                return self._names.get(name) or Seen(self._outer.get(name, UNREAD))
            case ast.Attribute(value=owner, attr=name):
                return self._names.get(_name_of(node)) or self._attribute(node, self.see(owner), name)
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                parts, is_whole = self._see_all(items)
                return _holding(tuple(each.value for each in parts), parts) if is_whole else Seen()
            case ast.Dict(keys=keys, values=items):
                parts = list(map(self.see, items))
                known = {
                    key.value: each.value for key, each in zip(keys, parts) if isinstance(key, ast.Constant)
                }
                return _holding(known, parts) if len(known) == len(keys) else Seen()
            case ast.BinOp(left=left, op=sign, right=right):
                return self.numbers.worked_out(node, type(sign), self.see(left), self.see(right))
            case ast.UnaryOp(op=sign, operand=operand):
                kind = ast.Sub if isinstance(sign, ast.USub) else type(sign)
                return self.numbers.worked_out(node, kind, Seen(0), self.see(operand))
            case ast.Subscript(value=owner, slice=index):
                return self._names.get(_name_of(node)) or self._indexed(node, self.see(owner), index)
            case ast.Compare(left=left, ops=signs, comparators=others):
                sides = list(map(self.see, (left, *others)))
                for test, a, b in zip(signs, sides, sides[1:]):
                    if isinstance(test, ast.In | ast.NotIn):
                        self.numbers.compare_with_members(node, a, b)
                    elif type(test) in _COMPARISONS:
                        self.numbers.compare(node, _COMPARISONS[type(test)], a, b)
                return Seen()
            case ast.IfExp(test=test, body=body, orelse=other):
                self._test(test)
                return _either([self.see(body), self.see(other)])
            case ast.BoolOp(values=values):
                return _either(list(map(self.see, values)))
            case ast.NamedExpr(target=target, value=value):
                self._assign(target, seen := self.see(value))
                return seen
            case ast.JoinedStr(values=values):
                fields = (each.value for each in values if isinstance(each, ast.FormattedValue))
                return self.numbers.text(*map(self.see, fields))
            case ast.Call():
                return self._called(node)
            case ast.Lambda():
                return self._defined(node)
            case ast.Yield(value=ast.expr() as value) | ast.YieldFrom(value=value):
                self.returned = _holding(UNREAD, [self.see(value), self.returned])
                return Seen()
            case ast.DictComp(key=key, value=value, generators=loops):
                return self._comprehension(node, loops, key, value)
            case ast.GeneratorExp() | ast.ListComp() | ast.SetComp():
                return self._comprehension(node, node.generators, node.elt)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.see(child)
        return Seen()

    def _see_all(self, nodes: Sequence[ast.expr]) -> tuple[list[Seen], bool]:
        """With each `*items` spread out, and whether all of those are known."""
        parts, is_whole = [], True
        for node in nodes:
            seen = self.see(node.value if isinstance(node, ast.Starred) else node)
            if not isinstance(node, ast.Starred):
                parts.append(seen)
            elif isinstance(seen.value, tuple | list):
                parts += [seen._replace(value=each) for each in seen.value]
            else:
                parts, is_whole = [*parts, Seen()], False
        return parts, is_whole

    def _attribute(self, node: ast.expr, owner: Seen, name: str) -> Seen:
        if isinstance(owner.value, torch.Tensor):
            return self._shape(node, owner) if name == "shape" else Seen()
        return Seen(_attribute(owner.value, name))

    def _indexed(self, node: ast.expr, owner: Seen, index: ast.expr) -> Seen:
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        slices = [each for each in parts if isinstance(each, ast.Slice)]
        lengths = lengths_of(owner.value)
        if not slices or not (owner.value is ITEMS or lengths):
            return self._item(node, owner, self.see(index))
        cut = owner
        for axis, part in enumerate(parts):
            if not isinstance(part, ast.Slice):
                continue
            ends = [self.see(end) if end else Seen(None) for end in (part.lower, part.upper, part.step)]
            if owner.value is ITEMS:
                self.numbers.sliced(node, owner, ends)
                continue
            is_placed = axis < len(lengths) and all(isinstance(each, ast.Slice) for each in parts[:axis])
            by_sizes = self.numbers.cut(node, lengths[axis : axis + 1] if is_placed else lengths, ends[:2])
            cut = made_of(ITEMS, cut, by_sizes) if by_sizes.sources or cut.value is ITEMS else Seen()
            if isinstance(owner.value, tuple | list) and slices == [index]:
                with suppress(TypeError, ValueError):
                    return owner._replace(value=owner.value[slice(*(end.value for end in ends))])
        return cut

    def _item(self, node: ast.expr, owner: Seen, index: Seen) -> Seen:
        if isinstance(owner.value, dict | nn.ModuleDict):
            table = owner.value if isinstance(owner.value, dict) else owner.value._modules
            self.numbers.compare_with_members(node, index, Seen(table))
            is_named = isinstance(index.value, str)
            return owner._replace(value=dict.get(table, index.value, UNREAD)) if is_named else Seen()
        if isinstance(owner.value, tuple | list) and isinstance(index.value, int):
            with suppress(IndexError):
                return owner._replace(value=owner.value[index.value])
        if isinstance(owner.value, tuple | list) and owner.sources:
            return owner._replace(value=UNREAD)
        return owner if owner.value is TEXT or owner.is_unread else Seen()

    def _called(self, node: ast.Call) -> Seen:
        given, _ = self._see_all(node.args)
        named = {each.arg: self.see(each.value) for each in node.keywords}
        func = node.func
        if isinstance(func, ast.Attribute):
            owner = self.see(func.value)
            if (seen := self._method_called(node, func, owner, given)) is not None:
                return seen
            callee = self._attribute(func, owner, func.attr).value
            root = _name_of(func).partition(".")[0]
            if self._outer.get(root) is numpy and root not in self._names:
                bounds = list(named.values()) if func.attr == "clip" else []
                return self.numbers.called(node, func.attr, callee, given + bounds)
        else:
            callee = self.see(func).value
        return self._result_of(node, callee, given, named)

    def _result_of(self, node: ast.Call, callee: Any, given: list[Seen], named: _Named) -> Seen:
        if isinstance(callee, type | BuiltinFunctionType | numpy.ufunc):
            return self._builtin_called(node, callee, given)
        if isinstance(callee, Local):
            return self._local_called(node, callee, given, named)
        around = callee.__code__.co_freevars if isinstance(callee, FunctionType) else ()
        named = {**{name: self._names[name] for name in around if name in self._names}, **named}
        if sources_of(each.escaped() for each in (*given, *named.values())):
            return self._passed_on(node, callee, given, named)
        return Seen()

    def _method_called(
        self, node: ast.Call, func: ast.Attribute, owner: Seen, given: list[Seen]
    ) -> Seen | None:
        """None if it is no method of a tensor, a size, a shape, a sequence or a string."""
        name, value = func.attr, owner.value
        if name == "size" and isinstance(value, torch.Tensor):
            shape = self._shape(node, owner)
            return self._item(node, shape, given[0]) if given else shape
        if value is TEXT or isinstance(value, str):
            return self.numbers.text(owner, *given)
        if name in _ADDING and self._turns.sources and isinstance(value, tuple | list | set):
            self._assign(func.value, self._turns._replace(value=ITEMS))
        elif name in _ADDING and isinstance(value, tuple | list | set) and sources_of(given):
            self._assign(func.value, _holding(UNREAD, [owner, *given]))
        elif name == "get" and isinstance(value, dict) and given:
            self.numbers.compare_with_members(node, given[0], owner)
        elif value is ITEMS:
            return owner._replace(value=COUNTER) if name in (*CHOICES, "sum") else owner
        elif isinstance(value, tuple) and (name in ("numel", "prod") or name in CHOICES):
            return self.numbers.called(node, name.replace("numel", "prod"), None, [owner])
        elif isinstance(value, tuple) and name in ("tolist", "astype"):
            return owner
        elif owner.is_number and name in ("bit_length", "bit_count", "is_integer"):
            return self.numbers.opaque(node, getattr(type(value.real), name, None), [owner.escaped()])
        elif owner.is_number and name == "item":
            return owner
        else:
            return None
        return Seen()

    def _builtin_called(self, node: ast.Call, callee: Any, given: list[Seen]) -> Seen:
        first = given[0] if given else Seen()
        if callee is len and isinstance(first.value, torch.Tensor):
            return self._item(node, self._shape(node, first), Seen(0)).escaped()
        if callee is len:
            return self.numbers.length_of(node, first)
        if callee is range:
            return self.numbers.range_of(node, given)
        if callee is map and len(given) == 2:
            members = _members(given[1])
            turns = [
                self._result_of(node, first.value, [each], {}) for each in members or [_member(given[1])]
            ]
            if members:
                return _holding(tuple(each.value for each in turns), turns)
            return given[1] if given[1].value is ITEMS else _holding(UNREAD, turns)
        if callee is next:
            return _member(first)
        if first.is_unread and len(given) == 1 and callee in (sum, iter, *_OF_ITEMS):
            return first
        if callee in (min, max):
            return self.numbers.chosen(node, callee.__name__, given)
        if callee is divmod and len(given) == 2:
            parts = [self.numbers.worked_out(node, sign, *given) for sign in (ast.FloorDiv, ast.Mod)]
            return _holding(tuple(each.value for each in parts), parts)
        if callee in (sum, sorted) and isinstance(first.value, tuple) and first.sources:
            members = [first._replace(value=each) for each in first.value]
            if callee is sum:
                return reduce(partial(self.numbers.worked_out, node, ast.Add), members, Seen(0))
            self.numbers.chosen(node, "min", members)
        if callee in (str, repr, format):
            return self.numbers.text(*given)
        if callee in (list, tuple) and isinstance(first.value, tuple | range | Fixed):
            return first
        if callee in _OF_ITEMS:
            items = made_of(ITEMS, *(self._items(node, each) for each in given))
            for length in (length for each in given for length in lengths_of(each.value)[:1]):
                self.numbers.sliced(node, items, [Seen(length)])  # `zip` ends with the shortest
            return items if items.sources else _holding(UNREAD, given)
        is_of_numbers = callee in _OF_NUMBERS or isinstance(callee, numpy.ufunc)
        if is_of_numbers or getattr(callee, "__module__", None) == "math":
            return self.numbers.called(node, callee.__name__, callee, given)
        return Seen()

    def _defined(self, tree: ast.FunctionDef | ast.Lambda) -> Seen:
        """It is read at once, since it may be called where we don't see that."""
        local = Local(tree, self)
        self._read_local(local, [], {}, self._depth)
        return Seen(local)

    def _local_called(self, node: ast.Call, callee: Local, given: list[Seen], named: _Named) -> Seen:
        if self._depth >= _DEEPEST_CALL:
            return self._out_of_reach(node, [*given, *named.values()])
        return self._read_local(callee, given, named, self._depth + 1)

    def _read_local(self, local: Local, given: list[Seen], named: _Named, depth: int) -> Seen:
        arguments, maker = local.tree.args, local.maker
        reader = Reader(self.numbers, maker._outer, depth)
        own = (each.arg for each in ast.walk(arguments) if isinstance(each, ast.arg))
        reader._names = {**maker._names, **dict.fromkeys(own, Seen())}
        names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
        reader._names.update(zip(names[::-1], map(maker.see, arguments.defaults[::-1])))
        reader._names.update([*zip(names, given), *((str(key), each) for key, each in named.items())])
        reader.running = self.running
        reader.read(statements_of(local.tree))
        return reader.returned

    def _out_of_reach(self, node: ast.Call, given: Sequence[Seen]) -> Seen:
        for each in given:
            self.numbers.compare(node, "eq", each, Seen())
        return Seen()

    def _passed_on(self, node: ast.Call, callee: Any, given: list[Seen], named: _Named) -> Seen:
        if isinstance(callee, nn.Module):
            callee = _attribute(callee, "forward")
        if isinstance(callee, MethodType):
            callee, given = callee.__func__, [Seen(callee.__self__), *given]
        if isinstance(callee, FunctionType) and not is_users(callee.__code__.co_filename):
            callee = inspect.unwrap(callee)  # as from `torch.no_grad()`
        if not (isinstance(callee, FunctionType) and is_users(callee.__code__.co_filename)):
            return Seen()
        if self._depth == _DEEPEST_CALL:
            return self._out_of_reach(node, [*given, *named.values()])
        code = callee.__code__
        reader = Reader(self.numbers, {**self._outer, **callee.__globals__}, self._depth + 1)
        names = code.co_varnames[: code.co_argcount]
        reader._names = dict.fromkeys(code.co_varnames, Seen())
        reader._names.update(zip(names[::-1], map(Seen, (callee.__defaults__ or ())[::-1])))
        reader._names.update([*zip(names, given), *((str(key), each) for key, each in named.items())])
        reader.read(body_of(code))
        return reader.returned


def _holding(container: object, parts: Sequence[Seen]) -> Seen:
    return made_of(container, *(each for each in parts if each.value is not ITEMS))


def _members(items: Seen) -> list[Seen]:
    """Those of a short tuple or list. Empty for anything else."""
    is_short = isinstance(items.value, tuple | list) and len(items.value) <= _MOST_MEMBERS
    plain = (torch.Tensor,) if items.is_opaque else (torch.Tensor, int, float)
    members = items.value if is_short else ()
    return [Seen(each) if type(each) in plain else items._replace(value=each) for each in members]


def _member(items: Seen) -> Seen:
    """What stands for any one of `items`."""
    return items._replace(value=COUNTER if items.value is ITEMS else UNREAD)


def _either(ways: Sequence[Seen]) -> Seen:
    """What stands for any one of `ways`. A size that has escaped comes first, since the run can't see that."""
    ways = [each for each in ways if each.sources] or [each for each in ways if each.value is not None]
    if ways and all(each.value is ways[0].value for each in ways):
        return made_of(ways[0].value, *ways)
    counts = (each for each in ways if each.value is COUNTER or each.value is ITEMS)
    followed = (each for each in ways[::-1] if not each.sources and each.escaped().sources)
    return next(chain(counts, followed), made_of(UNREAD, *ways))


def _name_of(node: ast.expr) -> str:
    """Such as `self.size` or `sizes['rows']`. Empty for any other kind of expression."""
    if isinstance(node, ast.Subscript) and isinstance(getattr(node.slice, "value", None), str):
        return (owner := _name_of(node.value)) and f"{owner}[{ast.unparse(node.slice)}]"
    if isinstance(node, ast.Attribute):
        return (owner := _name_of(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _attribute(owner: Any, name: str) -> Any:
    """Without running a property."""
    if owner is UNREAD:
        return UNREAD
    own: Mapping[str, Any] = {}
    with suppress(AttributeError):
        own = object.__getattribute__(owner, "__dict__")
    layers = own.get("_modules", {}) if isinstance(owner, nn.Module) else {}
    stores = layers, own, *map(vars, type(owner).__mro__)
    found = next((store[name] for store in stores if name in store), UNREAD)
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return MethodType(found.__func__, owner)
    is_a_method = isinstance(found, FunctionType) and name not in own and not isinstance(owner, ModuleType)
    return MethodType(found, owner) if is_a_method else UNREAD if isinstance(found, property) else found
