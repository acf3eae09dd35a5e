"""Watches a script's optimisers, for weights that none of them holds and for gradients that are never cleared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.optim import Optimizer

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.base.diagnostics import Diagnostic, Location, Related
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.torch.weightless import place_of


@dataclass
class _Seen:
    made_at: Location | None
    steps: int = 0
    stepped_at: Location | None = None
    gradients: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    """A few weights, with the gradients that they had after the first step, for as long as those are not cleared."""
    backward_at: Location | None = None
    """Where more was added to those."""


class Optimisers:
    def __init__(self) -> None:
        self._seen: dict[Optimizer, _Seen] = {}
        self._with_gradient: set[int] = set()

    @property
    def has_stepped(self) -> bool:
        return any(seen.steps for seen in self._seen.values())

    def made(self, optimiser: Optimizer) -> None:
        self._seen.setdefault(optimiser, _Seen(users_line()))

    def stepped(self, optimiser: Optimizer) -> int:
        """Gives how many steps it has now taken."""
        seen = self._seen.setdefault(optimiser, _Seen(None))
        seen.steps, seen.stepped_at = seen.steps + 1, users_line()
        if seen.steps == 1:
            pairs = [(weight, weight.grad) for weight in _weights_of(optimiser) if weight.grad is not None]
            seen.gradients = [
                pair for pair in pairs[:1] + pairs[-1:] if not pair[1].is_sparse and pair[1].any()
            ]
        return seen.steps

    def before_backward(self) -> None:
        """It looks at the gradients themselves, since there are many ways to clear them."""
        for seen in self._seen.values():
            if not all(weight.grad is gradient and gradient.any() for weight, gradient in seen.gradients):
                seen.gradients = []
            seen.backward_at = users_line() if seen.gradients else None

    def after_backward(self, modules: Iterable[nn.Module]) -> None:
        weights = (weight for module in modules for weight in module.parameters())
        self._with_gradient.update(id(weight) for weight in weights if weight.grad is not None)

    def findings(self, modules: Mapping[str, nn.Module]) -> Iterator[Diagnostic]:
        for optimiser, seen in self._seen.items():
            if seen.steps > 1 and seen.gradients and seen.backward_at:
                yield _stale(optimiser, seen)
        if self.has_stepped:
            held = {id(weight) for optimiser in self._seen for weight in _weights_of(optimiser)}
            for name, module in modules.items():
                if parts := list(_parts_with(self._with_gradient - held, name, module)):
                    yield self._not_optimized(parts, module)

    def _not_optimized(self, parts: list[tuple[str, object]], module: nn.Module) -> Diagnostic:
        own = set(map(id, module.parameters()))
        _, seen = max(self._seen.items(), key=lambda pair: len(own & set(map(id, _weights_of(pair[0])))))
        names = listed([name for name, _ in parts], most=4)
        message = f"the weights of {names} get a gradient but are in no optimiser, so they never train"
        help = (
            "make the optimiser after the last change to the model, from all its parameters(); "
            "if they are meant to stay as they are, freeze them with requires_grad_(False)"
        )
        made = ((place_of(part), type(part).__name__) for _, part in parts[:4] if isinstance(part, nn.Module))
        places = [Related(at, f"{kind} is made here") for at, kind in made if at]
        return Diagnostic("warning", "not-optimized", message, parts[0][0], help, seen.made_at).with_details(
            places
        )


def _weights_of(optimiser: Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def _parts_with(wanted: set[int], path: str, module: nn.Module) -> Iterator[tuple[str, object]]:
    """The outermost modules and parameters that hold only `wanted` weights, besides frozen ones."""
    keys = {id(weight) for weight in module.parameters() if weight.requires_grad}
    if keys and keys <= wanted:
        yield path, module
    elif keys & wanted:
        own = module.named_parameters(recurse=False)
        yield from ((f"{path}.{name}", weight) for name, weight in own if id(weight) in wanted)
        for name, child in module.named_children():
            yield from _parts_with(wanted, f"{path}.{name}", child)


def _stale(optimiser: Optimizer, seen: _Seen) -> Diagnostic:
    message = (
        f"the gradients of this {type(optimiser).__name__} are never cleared, so each step follows the sum of all "
        "the gradients so far"
    )
    help = "call its zero_grad() after each step, or before the next backward()"
    others = (
        (seen.backward_at, "this adds to the old gradients"),
        (seen.made_at, "the optimiser is made here"),
    )
    places = [Related(at, words) for at, words in others if at and at != seen.stepped_at]
    return Diagnostic("warning", "stale-gradient", message, None, help, seen.stepped_at).with_details(places)
