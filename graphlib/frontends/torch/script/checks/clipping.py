"""Clipping that clips nothing, or the wrong numbers."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch.script.checks.finding import finding
from modelviz.graphlib.frontends.torch.script.events import Backward, Clip, Log, Step, Unscale, grouped

_NO_LIMIT = 1e5
"""From here on, a call is only there to measure the norm."""


def misplaced(log: Log) -> Iterator[Diagnostic]:
    order = [each for each in log if isinstance(each, Backward | Step | Clip | Unscale)]
    indexes = (index for index, each in enumerate(order) if isinstance(each, Clip) and each.limit < _NO_LIMIT)
    for places in grouped(indexes, lambda index: order[index].at).values():
        clips = [clip for index in places if isinstance(clip := order[index], Clip)]
        first, last = clips[0], clips[-1]
        around = [
            (
                next((each for each in reversed(order[:index]) if isinstance(each, Backward | Step)), None),
                next((each for each in order[index:] if isinstance(each, Backward | Step)), None),
            )
            for index in places
        ]
        is_idle = not any(isinstance(before, Backward) or isinstance(after, Step) for before, after in around)
        if len(clips) > 1 and all(clip.is_spent for clip in clips[1:]):
            yield finding(
                "clipping",
                first.at,
                "this clips nothing, because its iterator of parameters is used up",
                f"{sum(clip.is_spent for clip in clips)} of {len(clips)} calls got no parameter",
                "pass model.parameters() afresh each time, or keep list(model.parameters())",
            )
        elif len(clips) > 1 and is_idle and log.of(Step):
            when = "before backward()" if around[0][0] is None or last.norm is None else "after the step"
            yield finding(
                "clipping",
                first.at,
                f"this clips {when}, so no step gets the clipped gradients",
                f"none of {len(clips)} calls came between a backward pass and its step",
                "clip after backward() and before step()",
            )
        elif first.scale > 16 * first.limit and any(
            isinstance(each, Unscale) for each in order[places[0] : places[0] + 4]
        ):
            yield finding(
                "clipping",
                first.at,
                "this clips gradients that are still scaled, so the step gets almost none",
                f"they were scaled by {first.scale:g}, so the limit of {first.limit:g} is really "
                f"{first.limit / first.scale:.2g}",
                "call scaler.unscale_(optimiser) first",
            )


CHECKS = (misplaced,)
