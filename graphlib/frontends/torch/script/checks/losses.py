"""What a loss is given, and what becomes of it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch.script.checks.finding import finding
from modelviz.graphlib.frontends.torch.script.events import At, Backward, Log, Loss, NotFinite, Step, grouped


def not_finite(log: Log) -> Iterator[Diagnostic]:
    """A gradient scaler expects some steps to overflow, and skips them."""
    suspects: list[NotFinite] = []
    step = 1
    for event in log:
        if isinstance(event, NotFinite):
            suspects.append(event)
        elif isinstance(event, Backward) and event.scale == 1 and not math.isfinite(event.value or 0):
            yield _first_of(suspects, event.at, f"the loss is {event.value} at step {step}")
            return
        elif isinstance(event, Step):
            if not math.isfinite(event.norm or 0):
                yield _first_of(
                    suspects, event.at, f"the norm of the gradients is {event.norm} at step {step}"
                )
                return
            step, suspects = step + 1, []
    if suspects and log.end.has_failed:
        yield _first_of(suspects, None, f"the script then fails in step {step}")


def _first_of(suspects: list[NotFinite], at: At, outcome: str) -> Diagnostic:
    if not suspects:
        help = "check the data, and lower the learning rate"
        return finding("not-finite", at, "training reaches NaN or infinity", outcome, help)
    first = suspects[0]
    return finding(
        "not-finite",
        first.at,
        f"the first NaN or infinity is in {first.what}",
        f"{first.bad:,} of its {first.size:,} numbers are not finite, and {outcome}",
        "keep its input in range, as with clamp() or a small epsilon; check the data and the learning rate",
    )


def lost_terms(log: Log) -> Iterator[Diagnostic]:
    passes = log.of(Backward)
    constant = {number for each in passes for number in each.constant}
    dropped = {number for each in passes for number in each.dropped}
    for losses in grouped(log.of(Loss), lambda loss: loss.at).values():
        first = losses[0]
        added = [loss for loss in losses if loss.number in constant and loss.value]
        trainable = [loss for loss in losses if loss.has_gradient]
        lost = sum(loss.number in dropped for loss in trainable)
        if len(added) > 1 and len(added) >= len(trainable) - 1:
            yield finding(
                "loss-term",
                first.at,
                f"this {first.kind} is added to the loss without a gradient, so it trains nothing",
                f"it was {added[0].value:.3g} at first, and a constant in {len(added)} backward passes",
                "remove the detach(), item() or no_grad() between the model and the sum",
            )
        elif lost > 1 and lost >= len(trainable) - 1:
            yield finding(
                "loss-term",
                first.at,
                f"this {first.kind} is thrown away before backward(), so it trains nothing",
                f"it was computed {len(trainable)} times, and never read",
                "add it to the loss, as with +=, or remove it",
            )


def wrong_targets(log: Log) -> Iterator[Diagnostic]:
    trained = [loss for loss in log.of(Loss) if loss.has_gradient]
    has_next_token = any(loss.shift == 1 for loss in trained)
    for losses in grouped(trained, lambda loss: loss.at).values():
        first = losses[0]
        shifts = [loss.shift for loss in losses if loss.shift is not None]
        padded = [loss.padding for loss in losses if loss.padding]
        if len(shifts) > 1 and len(set(shifts)) == 1 and not has_next_token:
            twice = shifts[0] == 2
            yield finding(
                "loss-target",
                first.at,
                "the labels are shifted twice, so the model learns the token after the next"
                if twice
                else "the labels are not shifted, so the model learns to copy its input",
                f"in {len(shifts)} batches, the label at each position t was the input at "
                + ("t + 2" if twice else "t"),
                "shift them once: a model that shifts them itself takes labels=input_ids"
                if twice
                else "score logits[:, :-1] against tokens[:, 1:]",
                is_sure=twice or first.is_causal,
            )
        elif len(padded) > 1 and len({label for label, _ in padded}) == 1:
            label, share = padded[0]
            yield finding(
                "loss-target",
                first.at,
                "the padding counts in this loss, so the model is rewarded for predicting it",
                f"{share:.0%} of the first batch's labels are {label}, which only ever ends a row",
                f"give the loss ignore_index={label}, or set those labels to -100",
            )
        elif len(losses) > 1 and all(loss.bootstraps for loss in losses):
            yield finding(
                "loss-target",
                first.at,
                "the target of this loss comes from the same model with a gradient, so it is "
                "pulled towards the prediction",
                f"both sides had a gradient in all {len(losses)} calls",
                "detach() the target, or compute it under no_grad()",
            )


def kept_graphs(log: Log) -> Iterator[Diagnostic]:
    most = max(log.of(Backward), key=lambda each: each.graphs, default=None)
    if most and most.graphs > 3:
        yield finding(
            "kept-graph",
            most.kept_at or most.at,
            "each step's loss is kept with its graph, so memory grows as training goes on",
            f"the graphs of {most.graphs} earlier steps were held at once",
            "keep loss.item() or loss.detach()",
        )


CHECKS = (not_finite, lost_terms, wrong_targets, kept_graphs)
