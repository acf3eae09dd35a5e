"""Finds trainable layers that `detach` cuts off from the layers which they feed."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.torch.trace.data import Call, calls_behind
from modelviz.graphlib.frontends.torch.training.traced import Placed, Traced, warning
from modelviz.graphlib.shapes import dtypes

_CUTS = ("detach", "data")


def starved_by_detach(traced: Traced) -> Iterator[Placed]:
    """A teacher's result goes only to a loss, and a cut under `if` or `no_grad` is plainly meant."""
    calls = traced.trace.calls
    cuts = [
        call for call in calls if call.kind in _CUTS and call in traced.alive and traced.authors.wrote(call)
    ]
    if not cuts or traced.trace.has_hidden_uses or not traced.root.training:
        return
    kept = [call for call in calls if (call.is_kept or call.is_read) and call not in traced.alive]
    trained = _weights(calls_behind([*traced.trace.ends, *kept], _passes_gradient))
    told: set[int] = set()
    for cut in cuts:
        layers = [
            call
            for call in calls_behind([each.source for each in cut.inputs], _passes_gradient)
            if _passes_gradient(call) and call.inputs and _weights([call]) - trained - told
        ]
        if layers and _feeds(cut, trained, calls) and not _is_an_option(cut):
            told |= _weights(layers)
            names = listed([layer.id for layer in sorted(layers, key=calls.index)], most=4)
            message = f"no gradient flows back through .{cut.kind}, so the parameters of {names} never train"
            help = f"drop the .{cut.kind}; or, if they are meant to be frozen, call requires_grad_(False) on them"
            yield warning(cut, "no-gradient", message, help, (layers[0].location, "this never trains"))


def _passes_gradient(call: Call) -> bool:
    return not (call.stops_gradient or call.is_flat) and any(
        each.dtype in dtypes.INEXACT for each in call.outputs
    )


def _weights(calls: list[Call]) -> set[int]:
    return {key for call in calls for key, weight in call.weights.items() if weight.trainable}


def _feeds(cut: Call, trained: set[int], calls: list[Call]) -> bool:
    """Whether a layer that does train gets its result."""
    after: set[Call | None] = {cut}
    for call in calls[calls.index(cut) + 1 :]:
        if _passes_gradient(call) and any(each.source in after for each in call.inputs):
            if _weights([call]) & trained:
                return True
            after.add(call)
    return False


def _is_an_option(cut: Call) -> bool:
    statements = statements_at(cut.location.file, cut.location.line) if cut.location else []
    is_chosen = any(isinstance(node, ast.IfExp) for last in statements[-1:] for node in ast.walk(last))
    return is_chosen or any(isinstance(each, ast.If | ast.With) for each in statements)
