"""Tells whether the elements of a constant tensor hang on a named size, as those of `arange(n)` do."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.data import Call, Event, Key, Value, calls_behind
from modelviz.graphlib.frontends.torch.trace.evaluate import SHAPE_ONLY
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

_BENDS = names(
    "eq ne lt le gt ge clamp clip clamp_min clamp_max minimum maximum where mod remainder fmod floordiv floor_divide"
)
"""What these give may be the same at all the sizes that are tried, and change at some other."""


class Constants:
    def __init__(self, runs: Sequence[Mapping[Key, Event]]) -> None:
        self._others = runs[1:]
        self._keys = {event: key for key, event in runs[0].items() if isinstance(event, Invocation)}

    def varies(self, value: Value) -> bool:
        """Whether it, or a constant that it is made from, has other elements in another run."""
        return any(map(self._differs, self._calls_behind(value)))

    def bends(self, value: Value) -> bool:
        """Whether it varies in a way that runs can't tell, as `arange(n).clamp(max=2048)` does."""
        return any(call.stem in _BENDS for call in self._calls_behind(value)) and self.varies(value)

    def _calls_behind(self, value: Value) -> list[Invocation]:
        nodes = calls_behind([value.source], _takes_elements)
        return [call for node in nodes for call in node.invocations if call in self._keys]

    def _differs(self, call: Invocation) -> bool:
        twins = (run.get(self._keys[call]) for run in self._others)
        own = _extremes(call)
        return any(
            a and b and a != b
            for twin in twins
            if isinstance(twin, Invocation)
            for a, b in zip(own, _extremes(twin))
        )


def _takes_elements(node: Call) -> bool:
    """The first entries of a constant, as in `positions[0]`, are taken to be the same however many follow."""
    if len(node.invocations) != 1:
        return True
    call = node.invocations[0]
    is_a_first = call.name == "getitem" and all(type(at) is int and at >= 0 for at in leaves(call.args[1:]))
    if is_a_first and not call.outputs[0].axes:
        return False
    return call.name not in SHAPE_ONLY


def _extremes(call: Invocation) -> list[Hashable]:
    """The least and the greatest element of each constant that `call` gives, or takes from outside the trace."""
    found: list[Hashable] = []
    for value in (*call.outputs, *(each for each in call.values if each.source is None)):
        x = value.known
        is_real = x is not None and x.numel() and not x.is_complex()
        found.append(str([each.item() for each in x.double().aminmax()]) if is_real else None)
    return found
