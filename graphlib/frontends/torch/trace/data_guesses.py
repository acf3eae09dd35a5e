"""Answers code that asks for a tensor's elements, which a trace doesn't have, or that draws a random number.

Where the answer decides which way the user's code goes, that place is a *fork*. paths.py runs the other ways.
"""

from __future__ import annotations

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import FrameType
from typing import Any

import torch

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.frontends.torch import source_lines
from modelviz.graphlib.frontends.torch.tensors import call_pytorch, leaves, mapped, names
from modelviz.graphlib.frontends.torch.trace.data import Axis, Value
from modelviz.graphlib.frontends.torch.trace.measured import Measured, SizeLog

USUALLY_TRUE = names("all is_all_true equal allclose isfinite")
_TURNS_OF_A_LOOP = 2
_HALTS = names(
    "exit quit sys.exit os._exit input breakpoint pdb.set_trace ipdb.set_trace embed IPython.embed"
)
_OTHER_NUMBERS = (0, 10**9)
"""What `float(x)` also gives in a condition. Python makes a plain number of it, so we can't see the comparison."""


def adding_up(parts: Any, total: int) -> Any:
    """Sizes to split an axis into. Guessed ones are replaced by some that add up to `total`."""
    guessed = [
        part
        for part in (parts if isinstance(parts, list | tuple) else ())
        if isinstance(part, Measured) and any(axis.doubtful for axis in part.axes)
    ]
    if not guessed:
        return parts
    return [Measured((total + at) // len(parts), guessed[0].log, guessed[0].axes) for at in range(len(parts))]


def answer_that_passes(at: Location) -> bool | None:
    """For the condition of an `assert`, or of an `if` that only halts the program: what lets the code go on."""
    for statement in statements_at(at.file, at.line):
        if isinstance(statement, ast.Assert):
            return not _is_negated(statement.test)
        if isinstance(statement, ast.If) and _holds(statement.test, at) and _halts(statement.body):
            return _is_negated(statement.test)
    return None


def computation_of(value: Value, depth: int = 3) -> Hashable:
    """The same for two values that the same calls make from the same tensors, as a repeated `x.sum() > 0` does."""
    calls = value.source.invocations if value.source and depth else ()
    if len(calls) != 1 or calls[0].outputs != [value] or not calls[0].values:
        return value
    given = leaves((calls[0].args, calls[0].kwargs))
    return calls[0].name, *(
        computation_of(each, depth - 1) if isinstance(each, Value) else repr(each) for each in given
    )


class Guesses:
    def __init__(self, choices: Mapping[Location, int], number: int) -> None:
        self._choices = choices
        """The way to take at a fork. Way 0, the default, is the likeliest."""
        self._number = number
        self._turns: Counter[tuple[FrameType, Location]] = Counter()
        self._answers: dict[Hashable, bool] = {}
        self.forks: dict[Location, int] = {}
        self.decided_at: Location | None = None
        """Each that was met, with its number of ways."""
        self.last_branch: Location | None = None
        self.made_up_numbers = False
        self.escaped: list[Axis] = []
        """The axes of the tensors that went to NumPy."""
        self.counted: set[int] = set()
        """The guessed lengths that Python has seen, and so may loop over."""

    def forget_frames(self) -> None:
        self._turns.clear()
        self._answers.clear()

    def choose(self, ways: int) -> int:
        """Which way to take from the running line."""
        return self._way(_site(source_lines.stack(None))[1], ways)

    def _way(self, site: Location, ways: int) -> int:
        if answer_that_passes(site) is None:
            self.decided_at = self.decided_at or site
            if source_lines.is_users(site.file):
                self.forks.setdefault(site, ways)
        return min(self._choices.get(site, 0), ways - 1)

    def branch(self, likely: bool, places: Iterable[source_lines.Place], question: Hashable = None) -> bool:
        """The answer to a condition. A `question` that has been asked before gets the same one."""
        frame, site = _site(places)
        statements = statements_at(site.file, site.line)
        is_in_a_loop = any(isinstance(statement, ast.While) for statement in statements)
        if question in self._answers and not is_in_a_loop:
            return self._answers[question]
        self.last_branch = site
        if statements and isinstance(loop := statements[-1], ast.While):  # go in, so that the body is checked
            likely = not _is_negated(loop.test)
        elif (passes := answer_that_passes(site)) is not None:
            likely = passes
        answer = likely != bool(self._way(site, 2))
        if is_in_a_loop:
            self._turns[frame, site] += 1
            if self._turns[frame, site] % (_TURNS_OF_A_LOOP + 1) == 0 and answer_that_passes(site) is None:
                answer = not answer
        if question is not None:
            self._answers[question] = answer
        return answer

    def elements(
        self, log: SizeLog, function: Callable[..., Any], meta: torch.Tensor, *rest: Any, **options: Any
    ) -> Any:
        """What `item`, `tolist` or `numpy` gives for a tensor that holds one number throughout."""
        self.made_up_numbers, number = True, self._number
        if function.__name__ in ("__float__", "__int__") and _is_in_a_test(
            _site(source_lines.stack(None))[1]
        ):
            number = (number, *_OTHER_NUMBERS)[self.choose(1 + len(_OTHER_NUMBERS))]
        result = call_pytorch(function, torch.full(meta.shape, number).to(meta.dtype), *rest, **options)
        guess = (Axis(number, doubtful=True),)
        if function.__name__ == "item" and type(result) is float:
            return SomeFloat(result).within(self, -math.inf, math.inf)
        if function.__name__ == "item" and type(result) is int:
            return _SomeInt(result, log, guess).within(self, -math.inf, math.inf)
        return mapped(result, lambda n: n if isinstance(n, bool) else Measured(n, log, guess), int)


class _SomeNumber:
    """It stands for any number in a range. A comparison that could go either way is a fork, and narrows the range."""

    def within(self, guesses: Guesses, low: float, high: float) -> Any:
        self._guesses, self._low, self._high, self._identity = guesses, low, high, object()
        return self

    def compare(self: Any, test: Callable[[Any, Any], bool], other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        own, other = self.real, other.real
        if not source_lines.is_users(_site(source_lines.stack(None))[1].file):
            return test(own, other)
        if test in (operator.eq, operator.ne):
            is_equal = self._low <= other <= self._high and self._guesses.branch(
                own == other or self._low == self._high, source_lines.stack(None), (self._identity, other)
            )
            self._low, self._high = (other, other) if is_equal else (self._low, self._high)
            return is_equal == (test is operator.eq)
        at_the_top = test(self._high, other)
        if test(self._low, other) == at_the_top:
            return at_the_top
        answer = self._guesses.branch(
            test(min(max(own, self._low), self._high), other), source_lines.stack(None)
        )
        is_above = answer == at_the_top
        edge = (
            other
            if test(other, other) == answer
            else math.nextafter(other, math.inf if is_above else -math.inf)
        )
        self._low, self._high = (edge, self._high) if is_above else (self._low, edge)
        return answer


class SomeFloat(_SomeNumber, float):
    __hash__ = float.__hash__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return float, (float(self),)


class _SomeInt(_SomeNumber, Measured):
    __hash__ = int.__hash__


def _comparison(test: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.compare(test, other)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(_SomeNumber, f"__{_name}__", _comparison(getattr(operator, _name)))


def _site(places: Iterable[source_lines.Place]) -> tuple[FrameType, Location]:
    """One condition may hold several forks, so the instruction's offset takes the place of the column."""
    frame, site = source_lines.innermost(places)
    return frame, Location(site.file, site.line, frame.f_lasti)


def _is_negated(test: ast.expr) -> bool:
    return isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)


def _halts(body: list[ast.stmt]) -> bool:
    """Whether it raises, exits or waits for a debugger."""
    calls = (node.func for statement in body for node in ast.walk(statement) if isinstance(node, ast.Call))
    return isinstance(body[-1], ast.Raise) or not _HALTS.isdisjoint(map(ast.unparse, calls))


def _is_in_a_test(site: Location) -> bool:
    statements = statements_at(site.file, site.line)[-2:]
    tests = (
        node.test for each in statements for node in ast.walk(each) if isinstance(node, ast.If | ast.IfExp)
    )
    return any(_holds(test, site) for test in tests)


def _holds(test: ast.expr, at: Location) -> bool:
    return test.lineno <= (at.line or 0) <= (test.end_lineno or 0)
