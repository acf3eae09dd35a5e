"""Says what an expression will give, and keeps the variables. reader.py adds the statements."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType
from typing import Any, TypeAlias

import numpy

from modelviz.graphlib.frontends.torch.trace.reading.built_ins import builtin_called, method_called
from modelviz.graphlib.frontends.torch.trace.reading.parts import CACHED, attribute_of, item_of, items_of
from modelviz.graphlib.frontends.torch.trace.reading.plain_numbers import COMPARISONS, Numbers
from modelviz.graphlib.frontends.torch.trace.reading.seen import (
    COUNTER,
    ITEMS,
    UNREAD,
    Fixed,
    Named,
    Partial,
    Seen,
    either,
    holding,
    lengths_of,
    made_of,
    members_of,
    sources_of,
    tuple_of,
)
from modelviz.graphlib.frontends.torch.trace.reading.standard_library import helper_called, is_a_helper

_ADDING = ("append", "extend", "insert", "add")

Running: TypeAlias = Callable[["Expressions", ast.expr], Seen]
"""Says what the expression that a frame is in the middle of will give."""


class Expressions(ABC):
    def __init__(self, numbers: Numbers, names: Mapping[str, Any]) -> None:
        self.numbers, self._outer = numbers, names
        self._names: dict[str, Seen] = {}
        self.running: dict[object, Running] = {}
        """By its span in the source."""
        self.returned = Seen()
        self._turns = Seen(COUNTER)
        """Those of the loops that are being read."""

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
                return self._names.get(_name_of(node)) or attribute_of(
                    self.numbers, node, self.see(owner), name
                )
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                parts, is_whole = self._see_all(items)
                return tuple_of(parts) if is_whole else Seen()
            case ast.Dict(keys=keys, values=items):
                parts = list(map(self.see, items))
                known = {
                    key.value: each.value for key, each in zip(keys, parts) if isinstance(key, ast.Constant)
                }
                return holding(known, parts) if len(known) == len(keys) else Seen()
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
                    elif type(test) in COMPARISONS:
                        self.numbers.compare(node, COMPARISONS[type(test)], a, b)
                return Seen()
            case ast.IfExp(test=test, body=body, orelse=other):
                self._test(test)
                return either([self.see(body), self.see(other)])
            case ast.BoolOp(values=values):
                return either(list(map(self.see, values)))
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
                self.returned = holding(UNREAD, [self.see(value), self.returned])
                return Seen()
            case ast.DictComp(key=key, value=value, generators=loops):
                return self._comprehension(node, loops, key, value)
            case ast.GeneratorExp() | ast.ListComp() | ast.SetComp():
                return self._comprehension(node, node.generators, node.elt)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.see(child)
        return Seen()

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

    def _test(self, node: ast.expr) -> None:
        """For an expression whose truth is asked, as in `if n % 2`."""
        if isinstance(node, ast.BoolOp):
            for each in node.values:
                self._test(each)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self._test(node.operand)
        else:
            self.numbers.compare(node, "ne", self.see(node), Seen(0))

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
        items = items_of(self.numbers, over, seen)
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
        if is_plain and (members := members_of(first)):
            for each in members:
                self._assign(loops[0].target, each)
                turns.append(self.see(parts[0]))
            self._names = names
            return tuple_of(turns)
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
        return Seen(Fixed(lengths)) if lengths and not sources_of(made) else holding(UNREAD, made)

    def _indexed(self, node: ast.expr, owner: Seen, index: ast.expr) -> Seen:
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        slices = [each for each in parts if isinstance(each, ast.Slice)]
        lengths = lengths_of(owner.value)
        if not slices or not (owner.value is ITEMS or lengths):
            return item_of(self.numbers, node, owner, self.see(index))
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

    def _called(self, node: ast.Call) -> Seen:
        given, _ = self._see_all(node.args)
        named = {each.arg: self.see(each.value) for each in node.keywords}
        func = node.func
        if isinstance(func, ast.Attribute):
            owner = self.see(func.value)
            if func.attr in _ADDING and isinstance(owner.value, tuple | list | set):
                return self._added(func.value, owner, given)
            if (seen := method_called(self.numbers, node, func.attr, owner, given)) is not None:
                return seen
            callee = attribute_of(self.numbers, func, owner, func.attr).value
            root = _name_of(func).partition(".")[0]
            if self._outer.get(root) is numpy and root not in self._names:
                bounds = list(named.values()) if func.attr == "clip" else []
                return self.numbers.called(node, func.attr, callee, given + bounds)
        else:
            callee = self.see(func).value
        return self._result_of(node, callee, given, named)

    def _result_of(self, node: ast.Call, callee: Any, given: list[Seen], named: Named) -> Seen:
        apply = partial(self._result_of, node)
        if isinstance(callee, partial):
            bound: Named = {name: Seen(each) for name, each in callee.keywords.items()}
            callee = Partial(callee.func, list(map(Seen, callee.args)), bound)
        if isinstance(callee, Partial):
            return apply(callee.callee, [*callee.given, *given], {**callee.named, **named})
        if isinstance(callee, CACHED):
            return apply(callee.__wrapped__, given, named)
        if is_a_helper(callee):
            return helper_called(self.numbers, node, callee, given, named, apply)
        if isinstance(callee, type | BuiltinFunctionType | numpy.ufunc):
            return builtin_called(self.numbers, node, callee, given, named, apply)
        return self._read_call(node, callee, given, named)

    def _added(self, name: ast.expr, items: Seen, given: list[Seen]) -> Seen:
        if self._turns.sources:
            self._assign(name, self._turns._replace(value=ITEMS))
        elif sources_of(given):
            self._assign(name, holding(UNREAD, [items, *given]))
        return Seen()

    @abstractmethod
    def _defined(self, tree: ast.FunctionDef | ast.Lambda) -> Seen: ...

    @abstractmethod
    def _read_call(self, node: ast.Call, callee: Any, given: list[Seen], named: Named) -> Seen:
        """What a function of the user's gives."""


def _name_of(node: ast.expr) -> str:
    """Such as `self.size` or `sizes['rows']`. Empty for any other kind of expression."""
    if isinstance(node, ast.Subscript) and isinstance(getattr(node.slice, "value", None), str):
        return (owner := _name_of(node.value)) and f"{owner}[{ast.unparse(node.slice)}]"
    if isinstance(node, ast.Attribute):
        return (owner := _name_of(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
