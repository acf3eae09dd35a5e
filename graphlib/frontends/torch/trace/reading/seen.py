"""What the reader knows of a value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy
import torch

from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.data import Value
from modelviz.graphlib.frontends.torch.trace.measured import Measured, Ratio

UNREAD: Any = object()
COUNTER: Any = object()
"""The variable of a loop, or the length of a sequence. It goes up to about the size that it comes from."""
ITEMS: Any = object()
"""A sequence or a NumPy array that grows with a size."""
TEXT: Any = object()
"""A string with a size in it."""

_MOST_SOURCES = 8
_MOST_MEMBERS = 8
"""A longer list is not read member by member."""


class Seen(NamedTuple):
    """What an expression will give."""

    value: Any = UNREAD
    sources: tuple[Measured | Ratio | Value, ...] = ()
    """The sizes or constants that it hangs on, if the run can't see that it does."""
    is_opaque: bool = False
    """No formula says it, so `value` is only that of this run."""

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, int | float)

    @property
    def is_unread(self) -> bool:
        """It is a number that hangs on a size, or it holds some, and we know no more."""
        return self.value is UNREAD and bool(self.sources)

    def escaped(self) -> Seen:
        """As it is once the run has lost sight of it."""
        items = leaves(self.value) if isinstance(self.value, tuple | list) else [self.value]
        sizes = [each for each in items if isinstance(each, Measured | Ratio) and each.recipe]
        return self._replace(sources=sources_of([self, Seen(sources=tuple(sizes))]))


Named: TypeAlias = Mapping[str | None, Seen]
"""The keyword arguments of a call."""
Apply: TypeAlias = Callable[[Any, list[Seen], Named], Seen]
"""Says what a function gives for these arguments."""


class Function:
    """One that the code has yet to make."""


@dataclass(eq=False)
class Partial(Function):
    callee: Any
    given: list[Seen]
    named: Named


@dataclass(frozen=True)
class Fixed:
    """A list or a NumPy array of which we know only the shape. No size decides that."""

    lengths: tuple[int, ...]


def lengths_of(value: Any) -> tuple[int, ...]:
    """The shape of a sequence that is no tensor. Empty for anything else."""
    if isinstance(value, Fixed | numpy.ndarray):
        return value.lengths if isinstance(value, Fixed) else value.shape
    with suppress(OverflowError):
        if type(value) in (tuple, list, range, str):
            return (len(value),)
    return ()


def sources_of(parts: Iterable[Seen]) -> tuple[Any, ...]:
    return tuple({id(each): each for part in parts for each in part.sources}.values())[:_MOST_SOURCES]


def made_of(value: Any, *parts: Seen) -> Seen:
    return Seen(value, sources_of(parts), any(part.is_opaque for part in parts))


def holding(container: object, parts: Sequence[Seen]) -> Seen:
    return made_of(container, *(each for each in parts if each.value is not ITEMS))


def tuple_of(parts: Sequence[Seen]) -> Seen:
    return holding(tuple(each.value for each in parts), parts)


def members_of(items: Seen) -> list[Seen]:
    """Those of a short tuple or list. Empty for anything else."""
    is_short = isinstance(items.value, tuple | list) and len(items.value) <= _MOST_MEMBERS
    plain = (torch.Tensor,) if items.is_opaque else (torch.Tensor, int, float)
    members = items.value if is_short else ()
    return [Seen(each) if type(each) in plain else items._replace(value=each) for each in members]


def member_of(items: Seen) -> Seen:
    """What stands for any one of `items`."""
    return items._replace(value=COUNTER if items.value is ITEMS else UNREAD)


def either(ways: Sequence[Seen]) -> Seen:
    """What stands for any one of `ways`. A size that has escaped comes first, since the run can't see that."""
    ways = [each for each in ways if each.sources] or [each for each in ways if each.value is not None]
    if ways and all(each.value is ways[0].value for each in ways):
        return made_of(ways[0].value, *ways)
    counts = (each for each in ways if each.value is COUNTER or each.value is ITEMS)
    followed = (each for each in ways[::-1] if not each.sources and each.escaped().sources)
    return next(chain(counts, followed), made_of(UNREAD, *ways))
