"""Stands in for the random numbers of Python and NumPy, so that a branch on one is a fork."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
from torch import nn

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.frontends.torch import source_lines
from modelviz.graphlib.frontends.torch.trace.data_guesses import Guesses, SomeFloat
from modelviz.graphlib.guard.patches import Patches

_MOST_OPTIONS = 4
"""A draw from more than this many is taken for an offset or an index, and not for a choice of way."""


def _uniform(guesses: Guesses, low: float = 0.0, high: float = 1.0) -> Any:
    return SomeFloat((low + high) / 2).within(guesses, low, math.nextafter(high, low))


def _one_of(guesses: Guesses, options: Any) -> Any:
    options = range(options) if isinstance(options, int) else options
    is_a_choice = (
        isinstance(options, range | list | tuple | nn.ModuleList) and 1 < len(options) <= _MOST_OPTIONS
    )
    return options[guesses.choose(len(options))] if is_a_choice else None


def _in_a_range(guesses: Guesses, *ends: int) -> Any:
    return _one_of(guesses, range(*ends))


_KINDS: list[tuple[tuple[Any, ...], tuple[int, ...], Callable[..., Any]]] = [
    ((random.random, numpy.random.rand, numpy.random.random), (0,), _uniform),
    ((random.uniform, numpy.random.uniform), (0, 2), _uniform),
    ((random.choice, numpy.random.choice), (1,), _one_of),
    ((random.randrange, numpy.random.randint), (1, 2), _in_a_range),
    ((random.randint,), (2,), lambda guesses, low, high: _in_a_range(guesses, low, high + 1)),
]
"""Functions, the numbers of arguments with which they draw once, and what to give in place of the draw."""
_DRAWS = {
    id(function): (counts, stand_in) for functions, counts, stand_in in _KINDS for function in functions
}


def fork_on_chance(patches: Patches, root: nn.Module, guesses: Guesses) -> None:
    def draw(
        counts: tuple[int, ...], stand_in: Any, real: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        drawn = real(*args, **kwargs)
        is_users = source_lines.is_users(source_lines.innermost(source_lines.stack(None))[1].file)
        is_single = not kwargs and len(args) in counts and not isinstance(drawn, numpy.ndarray)
        chosen = stand_in(guesses, *args) if is_users and is_single else None
        return drawn if chosen is None else chosen

    homes = {sys.modules.get(home_of(kind)) for kind in set(map(type, root.modules()))}
    own = {each for each in homes if source_lines.is_users(getattr(each, "__file__", None))}
    for holder in {random, numpy.random, *own}:
        for name, item in list(vars(holder).items()):
            if id(item) in _DRAWS:
                patches.wrap(holder, name, partial(draw, *_DRAWS[id(item)]))
