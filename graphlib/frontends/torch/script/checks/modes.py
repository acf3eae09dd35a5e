"""Train mode and eval mode."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.frontends.torch.script.checks.finding import finding
from modelviz.graphlib.frontends.torch.script.events import Forward, Log, Step, grouped


def _layers(count: int) -> str:
    return counted(count, "dropout or batch norm", "dropouts or batch norms")


def evaluated_in_train_mode(log: Log) -> Iterator[Diagnostic]:
    """A model in eval mode whose dropout is switched back on is meant to sample."""
    calls = [call for call in log.evaluated() if call.is_training and call.live]
    epochs = {epoch.number for epoch in log.epochs()}
    # With one batch for all, as in a graph network, the same inputs also give the held-out scores.
    repeats = log.repeats() if len({call.data for call in log.trained()}) > 1 else set()
    groups = grouped(calls, lambda call: (call.model, call.within in epochs, call.number in repeats))
    for first, *rest in sorted(groups.values(), key=lambda group: group[0].number in repeats):
        is_a_running_score = first.number in repeats or (
            first.within in epochs and 2 * len(rest) >= len(log.of(Step))
        )
        yield finding(
            "wrong-mode",
            first.at,
            f"{first.model} is evaluated in train mode, so its scores are not those of the finished model",
            f"in {counted(len(rest) + 1, 'call')} that trained nothing, {_layers(first.live)} acted as in training",
            f"call {first.model}.eval() before it, and {first.model}.train() afterwards",
            is_sure=not is_a_running_score,
        )


def trained_in_eval_mode(log: Log) -> Iterator[Diagnostic]:
    evaluated = log.evaluated()
    for calls in grouped(log.trained(), lambda call: call.model).values():
        idle = [call for call in calls if not call.is_training and call.idle]
        if not idle:
            continue
        first = idle[0]
        before = [call for call in calls if call.at == first.at and call.live and call.number < first.number]
        cause = [call for call in evaluated if call.model == first.model and call.number < first.number]
        if before or (first.is_trainable and not any(call.is_training for call in calls)):
            yield finding(
                "wrong-mode",
                first.at,
                f"{first.model} trains in eval mode" + " after its evaluation" * bool(cause),
                f"in {len(idle)} of {len(calls)} training calls, {_layers(first.idle)} acted as in evaluation",
                f"call {first.model}.train() at the start of each epoch, and after each evaluation",
                *((call.at, "it is evaluated here") for call in cause[-1:]),
                is_sure=bool(cause),
            )


def frozen_norm_drifts(log: Log) -> Iterator[Diagnostic]:
    """Weights that follow an average, or that are frozen only for another model's step, do change."""
    everywhere = grouped((norm for call in log.of(Forward) for norm in call.norms), lambda norm: norm.layer)
    for calls in grouped(log.trained(), lambda call: call.model).values():
        for call, norm in ((each, norm) for each in calls for norm in each.norms):
            seen = everywhere[norm.layer]
            if (
                all(each.is_frozen and each.weight == norm.weight for each in seen)
                and seen[-1].mean != seen[0].mean
            ):
                yield finding(
                    "not-frozen",
                    call.at,
                    f"a frozen batch norm of {call.model} is in train mode, so its statistics still change",
                    f"the norm of its running mean went from {seen[0].mean:.3g} to "
                    f"{seen[-1].mean:.3g} in {len(seen)} calls",
                    "call eval() on the frozen part after each train()",
                )
                break


CHECKS = (evaluated_in_train_mode, trained_in_eval_mode, frozen_norm_drifts)
