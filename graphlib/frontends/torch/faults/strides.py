"""A `view` that the order of a tensor's elements in memory doesn't allow."""

from __future__ import annotations

import re

from modelviz.graphlib.frontends.torch.tensors import CASTS, MOVES, names
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.evaluate import VIEWS
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.quick import BROADCASTING, BY_ELEMENT

_KEEP_THE_ORDER = (VIEWS | CASTS | MOVES | BY_ELEMENT | BROADCASTING) - {"contiguous"} | names(
    "clone rand_like randn_like zeros_like ones_like empty_like full_like"
)
_VARY_BY_DEVICE = re.compile("attention|recurrent|fft|einsum")
_MOST_VALUES_FOLLOWED = 64


def not_contiguous(call: Invocation, shape: tuple[int, ...]) -> Finding:
    """`shape` is what `reshape` would give. It is only a warning if another device may give other strides."""
    help = f"use .{call.name.replace('view', 'reshape')}(...), which copies when it must"
    x = call.values[0]
    if _has_one_layout(x):
        message = "view fails, because {x} is not contiguous"
        return Finding("not-contiguous", message, help, stand_in=list(map(Axis, shape)), parts={"x": x})
    message = "view fails if {x} is not contiguous, as it isn't here"
    return Finding("not-contiguous", message, help, severity="warning", parts={"x": x})


def _has_one_layout(x: Value) -> bool:
    """Whether it comes from contiguous tensors by calls that treat strides alike on every device."""
    values = [x]
    for value in values:  # it grows on the way
        calls = value.source.invocations if value.source else []
        if len(values) > _MOST_VALUES_FOLLOWED or value.shape_guessed:
            return False
        if value.source and value.source.inputs and all(call.stem in _KEEP_THE_ORDER for call in calls):
            values += [each for each in value.source.inputs if each not in values]
        elif not value.meta.is_contiguous() or any(_VARY_BY_DEVICE.search(call.name) for call in calls):
            return False
    return True
