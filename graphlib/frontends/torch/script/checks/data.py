"""The order of the training data, and the data of validation."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.frontends.torch.script.checks.finding import finding
from modelviz.graphlib.frontends.torch.script.events import Batch, Log, Loss, Pass, grouped

_HELD_OUT = re.compile(
    r"(?<![a-z])(val|valid|validation|test|dev|held|holdout)(?![a-z])|^(val|valid|test)(loader|dl)"
)


def repeated(log: Log) -> Iterator[Diagnostic]:
    batches = grouped(log.of(Batch), lambda batch: batch.within)
    for passes in grouped(log.epochs(), lambda each: each.loader).values():
        first = passes[0]
        prints = [[batch.fingerprint for batch in batches.get(each.number, ())] for each in passes]
        if len(passes) < 2 or not prints[0] or None in prints[0] or (first.length or 0) < 2:
            continue
        if len(passes) > 3 and all(each == prints[0][:1] for each in prints):
            yield finding(
                "data-order",
                first.at,
                "the loader starts again for each step, so every step gets the same batch",
                f"{len(passes)} steps got the first of its {first.length:,} batches",
                "loop over the loader, or call iter() once, before the loop",
            )
        elif (
            first.sampler_epoch is not None
            and first.is_shuffled
            and all(each.sampler_epoch == first.sampler_epoch for each in passes)
        ):
            yield finding(
                "data-order",
                first.at,
                "the DistributedSampler shuffles every epoch in the same way",
                f"its epoch was {first.sampler_epoch} in all {len(passes)} passes",
                "call sampler.set_epoch(epoch) before each epoch",
            )
        elif (
            first.is_shuffled
            and len(set(prints[0])) > 3
            and all(each[:4] == prints[0][:4] for each in prints if each)
        ):
            yield finding(
                "data-order",
                first.at,
                "the loader shuffles every epoch in the same way",
                f"{len(passes)} epochs began with the same 4 batches",
                "set the seed once, before the loop",
            )


def sorted_labels(log: Log) -> Iterator[Diagnostic]:
    targets = {loss.labels for loss in log.of(Loss) if loss.has_gradient}
    for epoch in log.epochs()[:1]:
        batches = [batch for batch in log.of(Batch) if batch.within == epoch.number]
        if len(batches) < 3 or batches[0].labels not in targets:
            continue
        ahead, labels = batches[0].labels_ahead, [label for batch in batches for label in batch.labels]
        changes = sum(a != b for a, b in pairwise(labels))
        is_in_runs = (
            sum(a != b for a, b in pairwise(ahead)) == len(set(ahead)) - 1 and changes == len(set(labels)) - 1
        )
        if is_in_runs and len(labels) >= 16 and ahead and ahead.count(ahead[0]) < len(ahead) - 1:
            yield finding(
                "data-order",
                epoch.made_at or epoch.at,
                "the training data is sorted by label and is not shuffled, so each step sees one class",
                f"the label changed {counted(changes, 'time')} in the first {len(labels)} rows, "
                f"of at least {len(set(ahead))} classes",
                "give the DataLoader shuffle=True",
                (epoch.at, "it is read here"),
            )


def validates_on_training_rows(log: Log) -> Iterator[Diagnostic]:
    """Scoring the training set is sound, so the loader must be named as held out."""
    numbers = {call.within for call in log.evaluated()}
    trained = {epoch.loader for epoch in log.epochs()}
    scored = grouped((each for each in log.of(Pass) if each.number in numbers), lambda each: each.loader)
    for *_, each in scored.values():
        names = [name for name in each.names if _HELD_OUT.search(name.lower())]
        if not names or each.loader in trained or any("train" in name.lower() for name in each.names):
            continue
        before = [epoch for epoch in log.epochs() if epoch.number < each.number]
        for epoch in before[-1:]:  # an earlier one may be another fold's
            shared = sum(row in epoch.rows for row in each.rows) if epoch.dataset == each.dataset else 0
            if shared:
                yield finding(
                    "validation-data",
                    each.made_at or each.at,
                    f"{names[0]} holds rows that the model trains on, so its score is too good",
                    f"{shared:,} of its {len(each.rows):,} rows are training rows",
                    "make it from the part of the data that is held out",
                    (epoch.made_at, "the training loader is made here"),
                )


def scaled_otherwise(log: Log) -> Iterator[Diagnostic]:
    """Series and tables drift by themselves, so they need a far larger gap than images."""
    trained = grouped((call for call in log.trained() if call.spread), lambda call: (call.model, call.rank))
    for calls in grouped(
        (call for call in log.evaluated() if call.spread), lambda call: (call.model, call.rank)
    ).values():
        first = calls[0]
        usual = [call.spread or 0 for call in trained.get((first.model, first.rank), ())]
        here = [call.spread or 0 for call in calls]
        gap = max(min(usual) / max(here), min(here) / max(usual)) if len(usual) > 1 else 1
        if gap > (1.7 if first.rank == 4 else 2.5):
            yield finding(
                "validation-data",
                first.at,
                f"the inputs of {first.model} are scaled otherwise in evaluation than in training",
                f"their standard deviation is {median(here):.3g} here, and {median(usual):.3g} in training",
                "normalise both in the same way",
                is_sure=first.rank == 4 or gap > 8,
            )


CHECKS = (repeated, sorted_labels, validates_on_training_rows, scaled_otherwise)
