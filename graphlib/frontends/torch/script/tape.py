"""Notes how each of a running script's tensors was made, from the model's call on. It keeps no tensor's elements."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.frontends.common.nests import parts_of, with_parts
from modelviz.graphlib.frontends.torch.tensors import is_in_place, name_of
from modelviz.graphlib.frontends.torch.triangles import triangle_of

ARGUMENTS, RESULT = "arguments", "result"
"""Where the paths of a call's tensors start."""


@dataclass(eq=False, slots=True)
class Taped:
    """A tensor of the script's."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    name: str | None = None
    maker: Entry | None = None


class Line(NamedTuple):
    code: CodeType
    offset: int


@dataclass(eq=False, slots=True)
class Entry:
    """The call of an outermost module, or of a function outside every module."""

    number: int
    callee: Callable[..., Any]
    arguments: Any
    """The positional and the named ones, with None in place of each tensor that is in `given`."""
    given: Mapping[str, Taped]
    lines: tuple[Line, ...]
    """The user's, from the inside out."""
    has_gradient: bool
    autocast: torch.dtype | None
    results: dict[str, Taped] = field(default_factory=dict)
    calls: frozenset[int] = frozenset()
    """The log's numbers for the calls of models that lie behind it."""
    terms: dict[int, bool] = field(default_factory=dict)
    """And for the losses that it adds up, each with whether its gradient gets here."""
    since: int | None = None
    """For a single number with a gradient: the step of the oldest such number behind it."""
    summed: int = 0
    """How many sums on the way reached back to an earlier step."""


def users_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if is_users(frame.f_code.co_filename) and frame.f_code.co_filename != "<string>":
            yield frame
        frame = frame.f_back


def _is_tensor(item: object) -> bool:
    return isinstance(item, torch.Tensor)


def tensors_of(nest: object, path: str) -> dict[str, Any]:
    return parts_of(nest, path, _is_tensor)


class Tape:
    def __init__(self) -> None:
        self._taped: Any = WeakIdKeyDictionary()
        self._numbers = count()

    def taped(self, tensor: torch.Tensor) -> Taped | None:
        found: Taped | None = self._taped.get(tensor)
        return found

    def is_made_here(self, tensor: torch.Tensor) -> bool:
        taped = self.taped(tensor)
        return bool(taped and taped.maker)

    def begin(self, callee: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Entry:
        frames = list(users_frames())
        tensors = tensors_of((args, kwargs), ARGUMENTS)
        given = {path: taped for path, x in tensors.items() if (taped := self._given(x, path, frames))}
        arguments = with_parts((args, kwargs), ARGUMENTS, dict.fromkeys(given))
        lines = tuple(Line(frame.f_code, frame.f_lasti) for frame in frames)
        casts = (
            torch.get_autocast_dtype(kind) for kind in ("cuda", "cpu") if torch.is_autocast_enabled(kind)
        )
        return Entry(
            next(self._numbers), callee, arguments, given, lines, torch.is_grad_enabled(), next(casts, None)
        )

    def _given(self, x: torch.Tensor, path: str, frames: list[FrameType]) -> Taped | None:
        """None for what is no data, and so is kept as it is: a weight, a single number or a causal mask."""
        if taped := self.taped(x):
            return taped
        if isinstance(x, nn.Parameter) or not x.dim() or triangle_of(x):
            return None
        key = path.rpartition(".")[2]
        taped = self._taped[x] = Taped(
            x.dtype, tuple(x.shape), name_in(frames, x) or (key if key.isidentifier() else None)
        )
        return taped

    def finish(self, entry: Entry, args: Any, result: object) -> None:
        writes = not isinstance(entry.callee, nn.Module) and is_in_place(name_of(entry.callee))
        for path, x in tensors_of(args[0] if writes and args else result, RESULT).items():
            if not isinstance(x, nn.Parameter):
                entry.results[path] = self._taped[x] = Taped(x.dtype, tuple(x.shape), maker=entry)


def name_in(frames: Iterable[FrameType], item: object) -> str | None:
    """The variable that holds `item`."""
    names = (name for frame in frames for name, each in frame.f_locals.items() if each is item)
    return next((name for name in names if name.isidentifier() and name != "self"), None)


def entries_behind(ends: Iterable[Entry], only_with_gradient: bool) -> list[Entry]:
    """In the order of the run."""
    found = set(ends)
    waiting = list(found)
    while waiting:
        for taped in waiting.pop().given.values():
            if (
                taped.maker
                and taped.maker not in found
                and (taped.maker.has_gradient or not only_with_gradient)
            ):
                found.add(taped.maker)
                waiting.append(taped.maker)
    return sorted(found, key=lambda entry: entry.number)
