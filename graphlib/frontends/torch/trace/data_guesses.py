"""Answers code that asks for a tensor's elements, which a trace doesn't have."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from types import FrameType
from typing import Any

import torch

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.frontends.torch import source_lines
from modelviz.graphlib.frontends.torch.tensors import call_pytorch, mapped, names
from modelviz.graphlib.frontends.torch.trace.data import Axis
from modelviz.graphlib.frontends.torch.trace.measured import Measured, SizeLog
from modelviz.graphlib.guard.guard import let_values_loose

READS = names(
    "item tolist numpy array __bool__ __int__ __float__ __complex__ __index__ is_nonzero equal allclose contains"
)
USUALLY_TRUE = names("all is_all_true equal allclose isfinite")
_TURNS_OF_A_LOOP = 2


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


class Guesses:
    def __init__(self, flipped: Collection[Location], number: int) -> None:
        self._flipped = flipped
        self._number = number
        self._turns: Counter[tuple[FrameType, Location]] = Counter()
        self._met: set[object] = set()
        self.last_branch: Location | None = None
        self.made_up_numbers = False
        self.escaped: list[Axis] = []
        """The axes of the tensors that went to NumPy."""

    def forget_frames(self) -> None:
        self._turns.clear()

    def branch(self, likely: bool, places: Iterable[source_lines.Place]) -> tuple[bool, bool]:
        """Which way to go, and whether the choice leaves some of the user's code unchecked."""
        frame, site = source_lines.innermost(places)
        self.last_branch = site = site._replace(column=frame.f_lasti)  # one condition may hold several
        statements = statements_at(site.file, site.line)
        answer = likely != (site in self._flipped)
        if statements and isinstance(guard := statements[-1], ast.Assert):
            is_negated = isinstance(guard.test, ast.UnaryOp) and isinstance(guard.test.op, ast.Not)
            return is_negated == (site in self._flipped), False
        if any(isinstance(statement, ast.While) for statement in statements):
            self._turns[frame, site] += 1
            if isinstance(loop := statements[-1], ast.While):  # go in, so that the body is checked
                answer = isinstance(loop.test, ast.UnaryOp) == (site in self._flipped)
            if self._turns[frame, site] % (_TURNS_OF_A_LOOP + 1) == 0:
                answer = not answer
        only_raises = statements and isinstance(getattr(statements[-1], "body", [None])[-1], ast.Raise)
        is_new = site[:2] not in self._met
        self._met.add(site[:2])
        return answer, is_new and source_lines.is_users(site.file) and not only_raises

    def elements(
        self, log: SizeLog, function: Callable[..., Any], meta: torch.Tensor, *rest: Any, **options: Any
    ) -> Any:
        """What `item`, `tolist` or `numpy` gives for a tensor that holds one number throughout."""
        self.made_up_numbers = True
        let_values_loose()
        result = call_pytorch(function, torch.full(meta.shape, self._number).to(meta.dtype), *rest, **options)
        guess = (Axis(self._number, doubtful=True),)
        return mapped(result, lambda n: n if isinstance(n, bool) else Measured(n, log, guess), int)
