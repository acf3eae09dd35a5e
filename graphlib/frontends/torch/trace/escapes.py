"""Follows a size that becomes a plain number, as by `len(x)`, `range(n)` or `math.log2(n)`, to what it decides.

A plain number tells us nothing, so `x[: min(len(x), 2048)]` would look like `x[: len(x)]` at every size that is tried.
Most such calls can't be seen. So where the user's code takes a size, reading/ reads the rest of that function.
"""

from __future__ import annotations

import ast
import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from itertools import islice
from types import FrameType
from typing import Any

import torch

from modelviz.graphlib.base.code_owners import is_ours, is_users, within_library
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.frontends.torch.compat import DisableTorchFunction
from modelviz.graphlib.frontends.torch.source_lines import is_a_librarys
from modelviz.graphlib.frontends.torch.trace.data import Escape, Place, Quotient, Reading, Value
from modelviz.graphlib.frontends.torch.trace.data_guesses import answer_that_passes
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import SizeLog
from modelviz.graphlib.frontends.torch.trace.reading.bodies import COMPREHENSIONS, body_of
from modelviz.graphlib.frontends.torch.trace.reading.expressions import Expressions, Running
from modelviz.graphlib.frontends.torch.trace.reading.plain_numbers import Numbers
from modelviz.graphlib.frontends.torch.trace.reading.reader import Reader
from modelviz.graphlib.frontends.torch.trace.reading.seen import Seen

_VISITS_FOLLOWED = 3
_DISPATCHERS = ("torch/_tensor.py", "torch/functional.py", "torch/overrides.py", "torch/utils/_device.py")


class Escapes:
    def __init__(self, log: SizeLog, value_of: Callable[[torch.Tensor], Value]) -> None:
        self._log, self._value_of = log, value_of
        self._visits: Counter[Hashable] = Counter()
        self._harmless: set[Hashable] = set()
        """The instructions that take sizes of which none escapes."""

    def follow(self, size: Any, frame: FrameType, is_a_key: bool = False) -> None:
        """`frame` is making a plain number of `size`, or with `is_a_key` is looking it up in a set or a dict."""
        self._follow(frame, partial(Expressions.looked_up if is_a_key else Expressions.made_plain, size=size))

    def follow_sizes(self, answer: Any) -> None:
        """The running code has asked for a shape or a size."""
        self._look_ahead(lambda reader, node: Seen(answer))

    def follow_parts(self, call: Invocation) -> None:
        """It has asked for the parts of a tensor, with `split`, `unbind` or `tolist`."""
        is_split = call.name == "split"
        each = call.get(1, "split_size_or_sections", "split_size") if is_split else 1
        whole, axis = call.values[0], call.get(1 + is_split, "dim", default=0)

        def parts(reader: Expressions, node: ast.expr) -> Seen:
            if not isinstance(node, ast.Call):  # a loop over a tensor, which the reader knows
                return reader.see(node)
            size = reader.numbers.shape_of(whole, node)[axis]
            return reader.numbers.range_of(node, [Seen(0), Seen(size), Seen(each)])

        if isinstance(each, int) and isinstance(axis, int) and -whole.rank <= axis < whole.rank:
            self._look_ahead(parts)

    def follow_constant(self, values: Sequence[Value], answer: Any) -> None:
        """It has read the elements of constants, which may have been made from a size, as `arange(n)` is."""
        if self._log.events is None:
            return
        frame = _caller()
        if isinstance(answer, bool):
            is_followed = len(values) == 1 and values[0].recipe and values[0].dtype == "bool"
            if not is_followed and not _only_checks(frame):
                self._log.events += [Escape(self._place(frame), value) for value in values]
        elif isinstance(answer, int | float) and not values[0].recipe:
            self._follow(frame, lambda reader, node: reader.numbers.element(node, values[0], answer))

    def _look_ahead(self, running: Running) -> None:
        frame, events = _caller(), self._log.events
        at = frame.f_code, frame.f_lasti
        if at in self._harmless or events is None:
            return
        start = len(events)
        self._follow(frame, running)
        if self._visits[at] <= 1 and all(isinstance(each, Reading | Quotient) for each in events[start:]):
            self._harmless.add(at)
            del events[start:]

    def _place(self, frame: FrameType) -> Place:
        place: Any = self._log.place("escape")
        return Place(frame.f_code, frame.f_lasti, place.module, place.action)

    def _follow(self, frame: FrameType, running: Running) -> None:
        if not is_users(frame.f_code.co_filename):
            return
        self._visits[frame.f_code, frame.f_lasti] += 1
        if self._visits[frame.f_code, frame.f_lasti] > _VISITS_FOLLOWED:
            return
        numbers = Numbers(self._log, self._place(frame), self._value_of)
        was_listening, self._log.is_listening = self._log.is_listening, True
        try:
            with DisableTorchFunction():
                returned, caller = _read_on(numbers, frame, running), _scopes(frame)[0].f_back
                while caller and returned.sources:
                    if is_users(caller.f_code.co_filename):
                        returned = _read_on(numbers, caller, partial(lambda given, *_: given, returned))
                    caller = _scopes(caller)[0].f_back
        finally:
            self._log.is_listening = was_listening


def _read_on(numbers: Numbers, frame: FrameType, running: Running) -> Seen:
    """Reads the rest of a function, and gives what it returns."""
    span = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    scopes, names = _scopes(frame), {**frame.f_builtins, **frame.f_globals}
    for each in scopes:
        names |= each.f_locals
    reader = Reader(numbers, names)
    reader.running, reader.first_line = {span: running}, frame.f_lineno
    reader.read(body_of(scopes[0].f_code))
    return reader.returned


def _scopes(frame: FrameType) -> list[FrameType]:
    """From the outside in. A comprehension is read as a part of the function that it stands in."""
    outer = frame.f_back
    is_inside = outer and frame.f_code.co_name in COMPREHENSIONS and frame.f_code in outer.f_code.co_consts
    return [*_scopes(outer), frame] if outer and is_inside else [frame]


def _caller() -> FrameType:
    """The code that called the tensor's method which is running."""
    frame = sys._getframe(1)
    while frame.f_back and _is_on_the_way(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


@cache
def _is_on_the_way(file: str) -> bool:
    return is_ours(file) or (within_library(file) or "").replace(os.sep, "/") in _DISPATCHERS


def _only_checks(frame: FrameType) -> bool:
    """Whether it is in an `assert` or the like, or is PyTorch's own."""
    file = frame.f_code.co_filename
    if not (is_users(file) or is_a_librarys(file)):
        return True
    return answer_that_passes(Location(file, frame.f_lineno)) is not None
