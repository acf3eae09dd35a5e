"""Weights that change though they should not, or the other way round."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.frontends.torch.script.checks.finding import finding
from modelviz.graphlib.frontends.torch.script.events import Forward, Freeze, Log, Snapshot, Step, Unheld


def in_no_optimiser(log: Log) -> Iterator[Diagnostic]:
    for each in log.of(Unheld):
        found = finding(
            "not-optimized",
            each.at,
            f"the weights of {listed(each.parts, most=4)} get a gradient but are in no optimiser, so they never train",
            f"{counted(each.weights, 'weight')} with a gradient stayed the same for "
            f"{counted(len(log.of(Step)), 'step')}",
            "make the optimiser after the last change to the model, from all its parameters(); "
            "if they are meant to stay as they are, freeze them with requires_grad_(False)",
            is_sure=log.end.is_whole or not log.end.adds_groups,
        )
        yield found._replace(node=each.parts[0]).with_details(each.places)


def freezes_nothing(log: Log) -> Iterator[Diagnostic]:
    for each in log.of(Freeze):
        yield finding(
            "not-frozen",
            each.at,
            f"this only sets an attribute named {each.attribute}, and freezes nothing",
            f"{counted(each.weights, 'weight')} still had a gradient at the optimiser's step",
            "call requires_grad_(False)",
        )


def not_copied(log: Log) -> Iterator[Diagnostic]:
    for each in log.of(Snapshot):
        yield finding(
            "not-copied",
            each.at,
            f"{each.name} shares its tensors with the model, so it always holds the latest weights",
            f"it was taken after step {each.step}, and step {each.step + 1} changed it",
            "keep copy.deepcopy(model.state_dict())",
        )
    trained = {call.model for call in log.trained()}
    for call in log.of(Forward):
        if call.alias and call.model in trained:
            target, other = call.alias
            yield finding(
                "not-copied",
                call.at,
                f"{target} and {other} are one module, so the target moves with every step",
                f"both names held the same weights, which took {counted(len(log.of(Step)), 'step')}",
                f"make it with copy.deepcopy({other}), and refresh it with load_state_dict({other}.state_dict())",
            )


CHECKS = (in_no_optimiser, freezes_nothing, not_copied)
