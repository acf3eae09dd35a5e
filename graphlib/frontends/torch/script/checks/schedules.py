"""Learning-rate schedules that run too fast, backwards or not at all."""

from __future__ import annotations

import re
from collections.abc import Iterator

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.torch.script.checks.finding import finding
from modelviz.graphlib.frontends.torch.script.events import Batch, Log, Loss, Schedule, Step, Tick

_LOSS = re.compile(r"loss|(?<![a-z])(err|error|r?mse|mae|ppl|perplexity)(?![a-z])", re.IGNORECASE)
_SCORE = re.compile(r"(?<![a-z])(acc|accuracy|f1|auc|auroc|m?iou|bleu|psnr)(?![a-z])", re.IGNORECASE)


def each_batch(log: Log) -> Iterator[Diagnostic]:
    epochs = log.epochs()
    if len(epochs) < 2 or not (length := epochs[0].length):
        return
    batches = sum(batch.within == epochs[0].number for batch in log.of(Batch))
    for made in log.of(Schedule):
        ticks = [
            tick for tick in log.of(Tick) if tick.schedule == made.number and tick.within == epochs[0].number
        ]
        if len(ticks) < 2 or ticks[0].given is not None:
            continue
        count = length * len(ticks) // batches
        cuts = count // made.every if made.every else sum(each < count for each in made.milestones)
        if made.period and made.period < count - 1:
            outcome = f"the rate reaches its minimum after {made.period} of them"
        elif 0 < made.gamma < 1 and made.gamma**cuts <= 0.1 and made.every != count:
            outcome = f"they multiply the rate by {made.gamma**cuts:.2g}"
        else:
            continue
        yield finding(
            "schedule",
            ticks[0].at,
            f"this {made.kind} steps with each batch, but its settings count epochs",
            f"one whole epoch makes {count:,} such steps, and {outcome}",
            "step it once after each epoch, or give its settings in batches",
            (made.at, "the schedule is made here"),
        )


def never_stepped(log: Log) -> Iterator[Diagnostic]:
    if log.of(Tick) or log.end.steps_schedule:
        return
    for made in log.of(Schedule):
        steps = [step for step in log.of(Step) if step.optimiser == made.optimiser]
        is_long = len(log.epochs()) > 1 or (len(steps) > 9 and not log.epochs())
        if is_long and len({step.rate for step in steps}) == 1:
            yield finding(
                "schedule",
                made.at,
                f"this {made.kind} never steps, so the learning rate never changes",
                f"the rate was {steps[0].rate or 0:.3g} at all {len(steps)} steps",
                "call its step() after each epoch, or after each of the optimiser's steps if it counts those",
            )


def wrong_mode(log: Log) -> Iterator[Diagnostic]:
    values = [loss.value for loss in log.of(Loss) if loss.value]
    for made in log.of(Schedule):
        ticks = [tick for tick in log.of(Tick) if tick.schedule == made.number and tick.given is not None]
        if not made.mode or not ticks or re.search(r"-|\b1(\.0?)? */", ticks[0].text):
            continue
        first = ticks[0]
        is_loss = bool(_LOSS.search(first.text)) or all(tick.given in values for tick in ticks)
        is_score = bool(_SCORE.search(first.text))
        if is_loss != is_score and made.mode == ("max" if is_loss else "min"):
            what, way, mode = ("a loss", "rise", "min") if is_loss else ("a score", "fall", "max")
            yield finding(
                "schedule",
                made.at,
                f"this {made.kind} waits for {what} to {way}, so it cuts the rate while training goes well",
                f"its mode is '{made.mode}', and it was given {listed(f'{tick.given:.3g}' for tick in ticks[:3])}",
                f"give it mode='{mode}'",
                (first.at, f"it gets {what} here"),
            )


CHECKS = (each_batch, never_stepped, wrong_mode)
