"""Tells quickly whether a long run of `forward` will pass the limit on calls.

Recording a call takes five times as long as making it. So a run that turns out to be long stops recording and only
counts. If it then ends within the limit, it is run again and recorded in full.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch

from modelviz.graphlib.base import limits
from modelviz.graphlib.frontends.torch.tensors import META, blank_like, is_in_place, mapped
from modelviz.graphlib.frontends.torch.trace.measured import Measured
from modelviz.graphlib.frontends.torch.trace.tensor_table import Values

MOST_CALLS = limits.NODES // 10
"""PyTorch functions called in one run of `forward`."""

RECORDED_AT_FIRST = 10_000


class TooLong(BaseException):
    """Ends a run that is past `MOST_CALLS`, whatever the traced code catches."""


class NeedsRecording(Exception):
    """The call involves a constant or fails, and only the full tracer deals with those."""


class QuickCalls:
    """Makes each distinct call once, on meta tensors, and from then on gives a tensor like its result."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._results: dict[Hashable, Any] = {}

    def make(self, function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            key = function, self._described(args), self._described([*kwargs.items()])
            if key not in self._results:
                metas, options = mapped((args, kwargs), lambda x: x if x.is_meta else blank_like(x))
                with torch.no_grad():
                    self._results[key] = function(*metas, **options)
        except Exception:
            raise NeedsRecording from None
        if is_in_place(name):
            return None if name == "setitem" else args[0]
        return mapped(self._results[key], self._like)

    def _like(self, x: torch.Tensor) -> torch.Tensor:
        made = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=META)
        self._values.note_made_up(made)
        return made

    def _described(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            if self._values.is_constant(item):
                raise NeedsRecording
            return item.shape, item.stride(), item.dtype
        if isinstance(item, list | tuple):
            return tuple([self._described(each) for each in item])
        if isinstance(item, slice):
            return slice, item.start, item.stop, item.step
        return (int, int(item)) if isinstance(item, Measured) else (type(item), item)
