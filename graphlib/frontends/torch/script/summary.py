"""The table of what a rehearsal saw, and the list of what it never did."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from modelviz.graphlib.frontends.torch.script.events import (
    Backward,
    Forward,
    Log,
    Loss,
    Made,
    Schedule,
    Step,
    Tick,
)
from modelviz.graphlib.ir.rehearsal import Phase, Rehearsal

_MOST_PHASES = 6


def rehearsal_of(log: Log) -> Rehearsal:
    kinds = {call.number: "training" for call in log.trained()} | {
        call.number: "evaluation" for call in (*log.evaluated(), *log.sampled())
    }
    phases = [_phase(kind, events) for (kind, _), events in _parts_of(log, kinds)]
    stepped = {step.optimiser for step in log.of(Step)}
    unseen = ["an evaluation"] * ("evaluation" not in kinds.values())
    unseen += ["a scheduler's step"] * bool(log.of(Schedule) and not log.of(Tick))
    unseen += [
        f"a step of the {made.kind} of line {made.at.line}"
        for made in log.of(Made)
        if made.at and made.optimiser not in stepped
    ]
    return Rehearsal(tuple(phases[:_MOST_PHASES]), len(phases[_MOST_PHASES:]), tuple(dict.fromkeys(unseen)))


def _parts_of(log: Log, kinds: Mapping[int, str]) -> list[tuple[tuple[str, int | None], Log]]:
    """The log, cut wherever the kind of call or the epoch changes. `kinds` is by the number of each call."""
    epochs = {
        each.number
        for each in log.epochs()
        if sum(call.within == each.number for call in log.of(Forward)) > 1
    }
    parts: list[tuple[tuple[str, int | None], Log]] = []
    waiting: list[Loss] = []
    sites: set[Hashable] = set()
    """Of the training calls in the latest part."""
    for event in log:
        if isinstance(event, Forward) and (kind := kinds.get(event.number)):
            key = kind, event.within if kind == "training" and event.within in epochs else None
            # A loader that reads ahead, as accelerate's does, has ended before its last batches are used.
            is_late = key == ("training", None) and (event.model, event.site) in sites
            if not parts or (parts[-1][0] != key and not is_late):
                sites = set()
                if parts:  # a loss inside a model is logged before that model's call
                    parts[-1][1][:] = [
                        e for e in parts[-1][1] if not (isinstance(e, Loss) and e.number > event.number)
                    ]
                parts.append((key, Log()))
            if kind == "training":
                sites.add((event.model, event.site))
            is_inner = [loss for loss in waiting if loss.number > event.number]
            parts[-1][1].extend([event, *is_inner])
            waiting = []
        elif isinstance(event, Loss | Backward | Step):
            waiting += [event] if isinstance(event, Loss) else []
            if parts:
                parts[-1][1].append(event)
    return parts


def _phase(kind: str, log: Log) -> Phase:
    """With several optimisers, the numbers are those of the first, and of the first loss."""
    calls, passes, steps = log.of(Forward), log.of(Backward), log.of(Step)
    modes = {"train" if call.is_training else "eval" for call in calls}
    if passes:
        losses = [each.value for each in passes if each.site == passes[0].site]
    else:
        has_gradient = any(call.has_gradient for call in calls)
        scores = [each for each in log.of(Loss) if has_gradient or not each.has_gradient]
        losses = [each.value for each in scores if (each.at, each.kind) == (scores[0].at, scores[0].kind)]
    own = [step for step in steps if step.optimiser == steps[0].optimiser]
    ends = (_ends(each) for each in (losses, [step.norm for step in own], [step.rate for step in own]))
    return Phase(kind, modes.pop() if len(modes) == 1 else "both", len(calls), len(steps), *ends)


def _ends(values: list[float | None]) -> tuple[float, float] | None:
    known = [value for value in values if value is not None]
    return (known[0], known[-1]) if known else None
