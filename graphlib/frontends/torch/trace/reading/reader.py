"""Goes through the statements of a function, and into the user's functions that it calls."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from torch import nn

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.frontends.torch.trace.reading.bodies import body_of, statements_of
from modelviz.graphlib.frontends.torch.trace.reading.expressions import Expressions
from modelviz.graphlib.frontends.torch.trace.reading.parts import CACHED, look_up
from modelviz.graphlib.frontends.torch.trace.reading.plain_numbers import Numbers
from modelviz.graphlib.frontends.torch.trace.reading.seen import (
    COUNTER,
    ITEMS,
    UNREAD,
    Function,
    Named,
    Seen,
    either,
    made_of,
    sources_of,
)

_DEEPEST_CALL = 2
_MOST_TURNS = 3
"""How often we read the body of a loop."""


@dataclass(eq=False)
class Local(Function):
    """A lambda or a `def` that the reader has come by."""

    tree: ast.FunctionDef | ast.Lambda
    maker: Reader
    """It holds the variables around it."""


class Reader(Expressions):
    """Goes through statements in the order of the source, into both ways of each branch."""

    def __init__(self, numbers: Numbers, names: Mapping[str, Any], depth: int = 0) -> None:
        super().__init__(numbers, names)
        self._depth, self.first_line = depth, 0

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
                    if self._turns.sources and (seen.is_number or isinstance(seen.value, tuple)):
                        seen = self._turns._replace(value=COUNTER if seen.is_number else ITEMS)
                    self._assign(target, seen)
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
            before[name] = either([end.get(name) or Seen(self._outer.get(name)) for end in ends])

    def _defined(self, tree: ast.FunctionDef | ast.Lambda) -> Seen:
        """It is read at once, since it may be called where we don't see that."""
        local = Local(tree, self)
        self._read_local(local, [], {}, self._depth)
        return Seen(local)

    def _read_call(self, node: ast.Call, callee: Any, given: list[Seen], named: Named) -> Seen:
        if isinstance(callee, Local):
            return self._local_called(node, callee, given, named)
        around = callee.__code__.co_freevars if isinstance(callee, FunctionType) else ()
        named = {**{name: self._names[name] for name in around if name in self._names}, **named}
        if sources_of(each.escaped() for each in (*given, *named.values())):
            return self._passed_on(node, callee, given, named)
        return Seen()

    def _local_called(self, node: ast.Call, callee: Local, given: list[Seen], named: Named) -> Seen:
        if self._depth >= _DEEPEST_CALL:
            return self._out_of_reach(node, [*given, *named.values()])
        return self._read_local(callee, given, named, self._depth + 1)

    def _read_local(self, local: Local, given: list[Seen], named: Named, depth: int) -> Seen:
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

    def _passed_on(self, node: ast.Call, callee: Any, given: list[Seen], named: Named) -> Seen:
        if isinstance(callee, nn.Module):
            callee = look_up(callee, "forward")
        if isinstance(callee, MethodType):
            callee, given = callee.__func__, [Seen(callee.__self__), *given]
        if isinstance(callee, CACHED) or (
            isinstance(callee, FunctionType) and not is_users(callee.__code__.co_filename)
        ):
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
