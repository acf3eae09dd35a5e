"""Logs the steps of a script that has no optimiser, and writes `p -= lr * p.grad` itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.frontends.torch.script.budget import Budget
from modelviz.graphlib.frontends.torch.script.events import Log, Step
from modelviz.graphlib.frontends.torch.script.measures import aside, norm_of
from modelviz.graphlib.frontends.torch.script.optimisers import HandWritten, Optimisers
from modelviz.graphlib.frontends.torch.tensors import tensors_in

_UPDATES = {"add_", "sub_", "addcdiv_", "addcmul_", "copy_", "setitem", "data="}


class ByHand:
    """The writes to weights between one backward pass and the next are one step."""

    def __init__(
        self,
        log: Log,
        optimisers: Optimisers,
        budget: Budget,
        before_step: Callable[[list[torch.Tensor]], None],
    ) -> None:
        self._log, self._optimisers, self._budget, self._before_step = log, optimisers, budget, before_step
        self._waiting: dict[int, torch.Tensor] = {}
        """The weights with a gradient that have yet to be written, by their address, which `p.data` shares."""
        self._updates: dict[int, HandWritten] = {}
        """By the weight that each writes first. A GAN has two."""
        self._open: tuple[HandWritten, int] | None = None
        """The update that is under way, and the index of its step in the log."""

    def after_backward(self, modules: Iterable[nn.Module]) -> None:
        self._waiting, self._open = {}, None
        if not self._optimisers.has_a_real_one:
            with aside():
                weights = (weight for module in modules for weight in module.parameters())
                self._waiting = {weight.data_ptr(): weight for weight in weights if weight.grad is not None}

    def before_call(self, name: str, args: Any) -> None:
        if self._waiting and name.removeprefix("foreach_") in _UPDATES:
            with aside():
                for target in tensors_in(args[:1]):
                    if (weight := self._waiting.pop(target.data_ptr(), None)) is not None:
                        self._write(weight)

    def _write(self, weight: torch.Tensor) -> None:
        update, index = self._open or self._begin_step(weight)
        self._open = update, index
        if not any(each is weight for each in update.weights):
            update.weights.append(weight)
        step = self._log[index]
        assert isinstance(step, Step)
        # Each gradient is measured as it is used, since the same loop may clear it next.
        self._log[index] = step._replace(norm=math.hypot(step.norm or 0, norm_of([weight]) or 0))

    def _begin_step(self, first: torch.Tensor) -> tuple[HandWritten, int]:
        update = self._updates.setdefault(id(first), HandWritten())
        if update.weights:
            self._before_step(update.weights)
        number = self._optimisers.made(update).made.optimiser
        self._budget.stepped(users_line())
        self._log.append(Step(users_line(), number))
        return update, len(self._log) - 1
