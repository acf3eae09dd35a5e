"""Logs what a script does with its gradients: optimisers, clipping, scalers and schedulers."""

from __future__ import annotations

import linecache
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.base.diagnostics import Related
from modelviz.graphlib.frontends.torch.script.events import (
    BY_HAND,
    Clip,
    Log,
    Made,
    Numbers,
    Schedule,
    Step,
    Tick,
    Unheld,
    Unscale,
)
from modelviz.graphlib.frontends.torch.script.loaders import Loaders
from modelviz.graphlib.frontends.torch.script.measures import aside, dense, fingerprint, norm_of
from modelviz.graphlib.frontends.torch.weightless import place_of
from modelviz.graphlib.guard.patches import Patches


class HandWritten(Optimizer):
    """Stands for the script's own update of some weights (by_hand.py)."""

    def __init__(self) -> None:
        self.weights: list[torch.Tensor] = []
        self.param_groups, self.state = [{"params": self.weights}], defaultdict(dict)


@dataclass
class _State:
    made: Made
    probe: torch.Tensor | None = None
    """A weight that got a gradient. We look at that itself, since there are many ways to clear it."""
    probe_norm: float | None = None
    probe_sum: float | None = None
    left: int | None = None
    """The fingerprint of its weights after its last step."""
    stamps: list[object] = field(default_factory=list)


class Optimisers:
    def __init__(
        self, log: Log, patches: Patches, loaders: Loaders, before_step: Callable[[list[torch.Tensor]], None]
    ) -> None:
        self.scale = 1.0
        """What a scaler has multiplied the present gradients by."""
        self.stepping: list[Optimizer] = []
        """One step may call another, as `super().step()` does. Only the outermost counts."""
        self.has_a_real_one = False
        self._log, self._loaders, self._before_step = log, loaders, before_step
        self._is_watched = patches.applies
        """PyTorch calls the hooks of a step in every thread."""
        self._states: dict[Optimizer, _State] = {}
        self._schedules: dict[Any, int] = {}
        self._is_scheduling = False
        self._with_gradient: dict[int, tuple[torch.Tensor, int]] = {}
        self._step: Step | None = None
        patches.callback(register_optimizer_step_pre_hook(self._begin_step).remove)
        patches.callback(register_optimizer_step_post_hook(self._end_step).remove)
        for holder in nn.utils, nn.utils.clip_grad:
            patches.wrap(holder, "clip_grad_norm_", self._clip)
            patches.wrap(holder, "clip_grad_value_", self._clip)
        patches.wrap(torch.amp.GradScaler, "scale", self._scale)
        patches.wrap(torch.amp.GradScaler, "unscale_", self._unscale)
        patches.wrap(torch.amp.GradScaler, "step", self._unscale)
        for kind in list(vars(lr_scheduler).values()):
            if isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler):
                for name, stand_in in ("__init__", self._make_schedule), ("step", self._tick):
                    if name in vars(kind):
                        patches.wrap(kind, name, stand_in)

    def made(self, optimiser: Optimizer) -> _State:
        if optimiser not in self._states:
            weights, replaces = _weights_of(optimiser), None
            with aside():
                for old, state in self._states.items():
                    is_same = list(map(id, _weights_of(old))) == list(map(id, weights))
                    if is_same and any(old.state.values()) and state.left == fingerprint(weights[-1:]):
                        replaces = state.made.optimiser
            kind = BY_HAND if isinstance(optimiser, HandWritten) else type(optimiser).__name__
            self.has_a_real_one |= kind != BY_HAND
            made = Made(users_line(), len(self._states), kind, _rate_of(optimiser), replaces)
            self._states[optimiser] = _State(made)
            self._log.append(made)
            self._loaders.budget.steps[made.at] += 0
        return self._states[optimiser]

    def _begin_step(self, optimiser: Optimizer, *call: object) -> None:
        if not self._is_watched():
            return
        self.stepping.append(optimiser)
        if len(self.stepping) == 1:
            with aside():
                self._before_step(_weights_of(optimiser))
        self._step = self._measured(optimiser)

    def _measured(self, optimiser: Optimizer) -> Step:
        state = self.made(optimiser)
        step = Step(users_line(), state.made.optimiser, _rate_of(optimiser))
        norm, is_rescaled = None, False
        with aside():
            is_rescaled = state.probe is None or norm_of([state.probe]) != state.probe_norm
            norm = norm_of(_weights_of(optimiser))
            if (
                norm and (scale := getattr(optimiser, "grad_scale", None)) is not None
            ):  # it unscales by itself
                norm = 1.0 if getattr(optimiser, "found_inf", False) else norm / float(scale)
        return step._replace(norm=norm, is_rescaled=is_rescaled)

    def _end_step(self, optimiser: Optimizer, *call: object) -> None:
        if not self._is_watched():
            return
        del self.stepping[-1:]
        if self.stepping:
            return
        step, state = self._step or self._measured(optimiser), self.made(optimiser)
        self._log.append(step)
        with aside():
            state.left = fingerprint(_weights_of(optimiser)[-1:])
        self._loaders.budget.stepped(state.made.at)

    def before_backward(self) -> tuple[Numbers, Numbers]:
        """Gives the optimisers that still have gradients, and those whose weights have moved."""
        kept, moved = set(), set()
        with aside():
            for optimiser, state in self._states.items():
                state.stamps = list(map(_stamp, _weights_of(optimiser)))
                if state.probe is None:
                    continue
                has_moved = float(state.probe.square().sum()) != state.probe_sum
                is_momentum = (  # as in `p.grad *= 0.9`
                    state.made.kind == BY_HAND and has_moved and norm_of([state.probe]) != state.probe_norm
                )
                if _has_gradient(state.probe) and not is_momentum:
                    kept.add(state.made.optimiser)
                if has_moved:
                    moved.add(state.made.optimiser)
        return frozenset(kept), frozenset(moved)

    def after_backward(self, modules: Iterable[nn.Module]) -> Numbers:
        """Gives the optimisers that got some."""
        fed = set()
        with aside():
            for optimiser, state in self._states.items():
                pairs = zip(_weights_of(optimiser)[::-1], state.stamps[::-1])
                changed = (weight for weight, old in pairs if _stamp(weight) != old and _has_gradient(weight))
                if (probe := next(changed, None)) is not None:
                    state.probe, state.probe_norm = probe, norm_of([probe])
                    state.probe_sum = float(probe.square().sum())
                    fed.add(state.made.optimiser)
            held = self._held()
            for weight in (weight for module in modules for weight in module.parameters()):
                if (
                    id(weight) not in held
                    and id(weight) not in self._with_gradient
                    and weight.grad is not None
                ):
                    self._with_gradient[id(weight)] = weight, fingerprint([weight])
        if self.stepping:  # a closure makes the gradients inside the step
            self._step = self._measured(self.stepping[-1])
        return frozenset(fed)

    def _held(self) -> set[int]:
        return {id(weight) for optimiser in self._states for weight in _weights_of(optimiser)}

    def unheld(self, modules: Mapping[str, nn.Module]) -> Iterator[Unheld]:
        """Weights that change all the same are trained in another way, such as through a master copy."""
        held = self._held()
        loose = {key: pair for key, pair in self._with_gradient.items() if key not in held}
        moved = {key for key, (weight, old) in loose.items() if fingerprint([weight]) != old}
        for name, module in modules.items() if self._states else ():
            own = set(map(id, module.parameters()))
            if own.isdisjoint(moved) and (parts := list(_parts_with(set(loose), name, module))):
                nearest = max(self._states, key=lambda each: len(own & set(map(id, _weights_of(each)))))
                made = (
                    (place_of(part), type(part).__name__)
                    for _, part in parts[:4]
                    if isinstance(part, nn.Module)
                )
                places = tuple(Related(at, f"{kind} is made here") for at, kind in made if at)
                count = sum(loose[key][0].numel() for key in own & set(loose))
                yield Unheld(self._states[nearest].made.at, tuple(path for path, _ in parts), count, places)

    def _clip(self, real: Callable[..., Any], parameters: Any, *args: Any, **kwargs: Any) -> Any:
        weights = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        with aside():
            limit: Any = args[0] if args else kwargs.get("max_norm", kwargs.get("clip_value"))
            is_spent = not weights and isinstance(parameters, Iterator)
            self._log.append(
                Clip(users_line(), float(limit), norm_of(weights[-1:]) or None, is_spent, self.scale)
            )
        norm = real(weights, *args, **kwargs)
        with aside():
            for state in self._states.values():
                if state.made.kind == BY_HAND and state.probe is not None:
                    state.probe_norm = norm_of([state.probe])
        return norm

    def _scale(self, real: Callable[..., Any], scaler: Any, *args: Any, **kwargs: Any) -> Any:
        scaled = real(scaler, *args, **kwargs)
        self.scale = scaler.get_scale()
        return scaled

    def _unscale(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.scale = 1.0
        self._log.append(Unscale(users_line()))
        return real(*args, **kwargs)

    def _alone(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A scheduler steps as it is made, and steps those that it holds. Neither is the script's doing."""
        was, self._is_scheduling = self._is_scheduling, True
        try:
            return real(*args, **kwargs)
        finally:
            self._is_scheduling = was

    def _make_schedule(self, real: Callable[..., Any], schedule: Any, *args: Any, **kwargs: Any) -> None:
        self._alone(real, schedule, *args, **kwargs)
        if self._is_scheduling:
            return
        number = self._schedules[schedule] = len(self._schedules)
        state, kind = self._states.get(schedule.optimizer), type(schedule)
        made = Schedule(users_line(), number, state.made.optimiser if state else None, kind.__name__)
        if kind in (lr_scheduler.StepLR, lr_scheduler.ExponentialLR):
            made = made._replace(gamma=schedule.gamma, every=getattr(schedule, "step_size", 1))
        elif kind is lr_scheduler.MultiStepLR:
            made = made._replace(gamma=schedule.gamma, milestones=tuple(schedule.milestones))
        elif kind is lr_scheduler.CosineAnnealingLR:
            made = made._replace(period=schedule.T_max)
        elif kind is lr_scheduler.ReduceLROnPlateau:
            made = made._replace(mode=schedule.mode)
        self._log.append(made)

    def _tick(self, real: Callable[..., Any], schedule: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_scheduling and schedule in self._schedules:
            at, given = users_line(), next(iter((*args, *kwargs.values())), None)
            text = at and re.search(r"\.step\(([^#]*)", linecache.getline(at.file, at.line or 0))
            with aside():
                value = None if given is None else float(given)
                self._log.append(
                    Tick(at, self._schedules[schedule], self._loaders.within, value, text[1] if text else "")
                )
        return self._alone(real, schedule, *args, **kwargs)


def _stamp(weight: torch.Tensor) -> object:
    return None if weight.grad is None else (id(weight.grad), weight.grad._version)


def _has_gradient(weight: torch.Tensor) -> bool:
    return weight.grad is not None and bool(dense(weight.grad).any())


def _rate_of(optimiser: Optimizer) -> float | None:
    rate = optimiser.param_groups[0].get("lr") if optimiser.param_groups else None
    return None if rate is None else float(rate)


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
