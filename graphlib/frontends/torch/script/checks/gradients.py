"""The way from a backward pass to a step."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.frontends.torch.script.checks.finding import finding
from modelviz.graphlib.frontends.torch.script.events import (
    BY_HAND,
    Backward,
    BackwardFailed,
    Forward,
    Log,
    Loss,
    Made,
    Step,
)


def never_cleared(log: Log) -> Iterator[Diagnostic]:
    for made in log.of(Made):
        rounds = [(passes, step) for passes, step in log.rounds(made.optimiser) if passes][1:]
        stale = [
            (passes, step) for passes, step in rounds if all(made.optimiser in each.kept for each in passes)
        ]
        if 2 * len(stale) > len(rounds):
            (first, *_), step = stale[0]
            how = "never cleared" if len(stale) == len(rounds) else "seldom cleared"
            is_by_hand = made.kind == BY_HAND
            whose = "the model's" if is_by_hand else "its"
            yield finding(
                "stale-gradient",
                step.at,
                f"the gradients of this {made.kind} are {how}, so each step follows the sum of "
                "all the gradients so far",
                f"{len(stale)} of its {len(rounds) + 1} steps began with the gradients of the step before",
                f"call {whose} zero_grad() after each step, or before the next backward()",
                (first.at, "this adds to the old gradients"),
                *[(made.at, "the optimiser is made here")] * (not is_by_hand),
            )


def cleared_before_the_step(log: Log) -> Iterator[Diagnostic]:
    for made in log.of(Made):
        rounds = list(log.rounds(made.optimiser))
        fed = [(passes, step) for passes, step in rounds if passes]
        if len(fed) > 1 and not any(step.norm != 0 and step.norm is not None for _, step in rounds):
            passes, step = fed[0]
            yield finding(
                "lost-gradient",
                step.at,
                f"the gradients are cleared before this {made.kind} steps, so it learns nothing",
                f"backward() made gradients for {len(fed)} steps, and each of those steps found none",
                "call zero_grad() before backward() or after step(), not between them",
                (passes[-1].at, "the gradients are made here"),
            )


def cleared_while_accumulating(log: Log) -> Iterator[Diagnostic]:
    """Passes that feed another optimiser's step in between, as a GAN's do, are no accumulation. Nor are SAM's two."""
    runs: dict[int, list[list[Backward]]] = {}
    passes: list[Backward] = []
    for event in log:
        if isinstance(event, Backward) and not event.in_step:
            passes.append(event)
        elif isinstance(event, Step):
            if fed := [each for each in passes if event.optimiser in each.fed]:
                runs.setdefault(event.optimiser, []).append(fed)
            passes = []
    for optimiser, rounds in runs.items():
        lost = [
            run
            for run in rounds
            if len(run) > 1 and run[-1].site == run[-2].site and optimiser not in run[-1].kept | run[-1].moved
        ]
        if len(lost) > 1 and 3 * len(lost) >= 2 * len(rounds):
            yield finding(
                "lost-gradient",
                lost[-1][-1].at,
                "the gradients are cleared between the batches that one step accumulates, so only the last counts",
                f"{len(lost[-1])} backward passes led to a step, and the last began with no gradient",
                "call zero_grad() only after step()",
            )


def never_stepped(log: Log) -> Iterator[Diagnostic]:
    """An optimiser that merely starts late has no backward pass of its own yet."""
    stepped = {step.optimiser for step in log.of(Step)}
    waiting: dict[int, list[int]] = {}
    passes, used = log.of(Backward), set[int]()
    count = 0
    for event in log:
        if isinstance(event, Backward):
            for optimiser in event.fed:
                waiting[optimiser] = [*(waiting.get(optimiser, ()) if optimiser in event.kept else ()), count]
            count += 1
        elif isinstance(event, Step):
            used.update(waiting.pop(event.optimiser, ()))
    for made in log.of(Made):
        idle = [each for index, each in enumerate(passes) if made.optimiser in each.fed and index not in used]
        cleared = sum(made.optimiser not in each.kept for each in idle)
        if made.optimiser not in stepped and cleared > 3:
            yield finding(
                "lost-gradient",
                idle[0].at,
                f"the {made.kind} that holds these weights never steps, so their gradients are thrown away",
                f"{len(idle)} backward passes led to no step",
                "call its step() after backward()",
                (made.at, "the optimiser is made here"),
            )


def summed_not_averaged(log: Log) -> Iterator[Diagnostic]:
    means = {loss.value for loss in log.of(Loss) if loss.is_mean and loss.value}
    for made in log.of(Made):
        rounds = list(log.rounds(made.optimiser))
        if made.kind != "SGD" or len(rounds) < 2:
            continue
        passes, step = rounds[1]
        is_plain = all(each.site == passes[0].site and each.value in means for each in passes)
        if len(passes) > 1 and is_plain and made.optimiser in passes[-1].kept and not step.is_rescaled:
            yield finding(
                "loss-term",
                passes[0].at,
                f"each step adds up {len(passes)} mean losses, so it is {len(passes)} times that of one large batch",
                f"{len(passes)} backward passes led to a step, and neither the loss nor the gradient was divided",
                f"divide the loss by {len(passes)}, unless the learning rate allows for this",
                is_sure=False,
            )


def remade(log: Log) -> Iterator[Diagnostic]:
    made = {each.optimiser: each for each in log.of(Made)}
    for new in made.values():
        if new.replaces is not None and (old := made[new.replaces]).at == new.at:
            steps = len(list(log.rounds(old.optimiser)))
            yield finding(
                "optimizer-reset",
                new.at,
                f"this {new.kind} is made anew for weights that are in training, so it forgets its running averages",
                f"the one before it was dropped after {counted(steps, 'step')}",
                "make the optimiser once, before the loop",
                is_sure=old.rate == new.rate,
            )


def failed_backward(log: Log) -> Iterator[Diagnostic]:
    for failed in log.of(BackwardFailed)[-1:]:
        start = next(
            (
                i
                for i, each in enumerate(log)
                if isinstance(each, Forward) and each.number in failed.calls and each.has_gradient
            ),
            len(log),
        )
        since = Log(log[start:])
        steps = since.of(Step)
        earlier = [each for each in since.of(Backward) if each.calls & failed.calls]
        if "second time" in failed.reason and earlier:
            found = finding(
                "python",
                failed.at,
                "backward() fails, because an earlier backward() has freed a part of this loss's graph",
                f"{counted(len(earlier), 'backward pass', 'backward passes')} had gone through "
                "the same call of the model",
                "detach() what is carried over, such as a hidden state or a generator's output, "
                "or add up the losses and call backward() once",
                (earlier[-1].at, "this frees the graph"),
            )
        elif "modified by an inplace operation" in failed.reason and steps:
            found = finding(
                "python",
                failed.at,
                "backward() fails, because an optimiser changed the weights after they were used for this loss",
                f"{counted(len(steps), 'step')} came between the call of the model and this backward()",
                "call every backward() before the step, or call the model again after it; "
                "detach() what is carried over from an earlier step",
                (steps[-1].at, "this changes the weights"),
            )
        else:
            continue
        yield found._replace(severity="error")


CHECKS = (
    failed_backward,
    never_cleared,
    cleared_before_the_step,
    cleared_while_accumulating,
    never_stepped,
    summed_not_averaged,
    remade,
)
