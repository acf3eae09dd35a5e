"""Logs weights that a script means to keep as they are, by a freeze or a `state_dict()`, and that then take a step."""

from __future__ import annotations

import linecache
import re
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import is_users, users_line
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.frontends.torch.script.budget import Budget
from modelviz.graphlib.frontends.torch.script.events import At, Freeze, Log, Snapshot
from modelviz.graphlib.guard.patches import Patches

_FREEZE = re.compile(r"requi?res?d?_?grads?_?")
_ASSIGNED = re.compile(r"\s*([\w., ]+?) *=(?!.*copy\.|.* for ).*\.state_dict\(\)")


class Keeping:
    def __init__(self, log: Log, patches: Patches, budget: Budget) -> None:
        self._log, self._budget = log, budget
        self._frozen: list[tuple[At, str, list[torch.Tensor]]] = []
        self._snapshots: dict[int, tuple[weakref.ref[torch.Tensor], Snapshot]] = {}
        patches.wrap(nn.Module, "state_dict", self._state_dict)
        patches.wrap(nn.Module, "__setattr__", self._set)
        patches.wrap(nn.Parameter, "__setattr__", self._set)

    def _set(self, real: Callable[..., Any], holder: Any, name: str, value: object) -> None:
        real(holder, name, value)
        if value is False and _FREEZE.fullmatch(name) and name in vars(holder):
            caller = sys._getframe(2)
            while caller.f_code.co_name == "__setattr__" and caller.f_back:
                caller = caller.f_back
            if is_users(caller.f_code.co_filename) and caller.f_locals.get("self") is not holder:
                weights = list(holder.parameters()) if isinstance(holder, nn.Module) else [holder]
                self._frozen.append((users_line(), name, weights))

    def _state_dict(self, real: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        state = real(module, *args, **kwargs)
        steps = self._budget.counts.steps
        if steps and is_users(sys._getframe(2).f_code.co_filename) and (at := users_line()):
            names = (name for name, weight in module.named_parameters() if weight.requires_grad)
            tensor = state.get(next(names, None))
            if isinstance(tensor, torch.Tensor) and (name := _kept_as(at)):
                self._snapshots[id(tensor)] = weakref.ref(tensor), Snapshot(at, name, steps)
        return state

    def read(self, tensors: Iterable[torch.Tensor]) -> None:
        """A snapshot that is saved or copied before the next step has served."""
        for tensor in tensors if self._snapshots else ():
            self._snapshots.pop(id(tensor), None)

    def before_step(self, weights: list[torch.Tensor]) -> None:
        if not (self._frozen or self._snapshots):
            return
        moving = {weight.data_ptr() for weight in weights if weight.grad is not None}
        for at, name, meant in self._frozen:
            if count := sum(weight.numel() for weight in meant if weight.data_ptr() in moving):
                self._log.append(Freeze(at, name, count))
        for reference, snapshot in self._snapshots.values():
            if (tensor := reference()) is not None and tensor.data_ptr() in moving:
                self._log.append(snapshot)
        self._frozen, self._snapshots = [], {}


def _kept_as(at: Location) -> str | None:
    """The variable that this line assigns, if it is named as the best or is loaded back somewhere."""
    match = _ASSIGNED.match(linecache.getline(at.file, at.line or 0))
    if not match:
        return None
    name = match[1].split(",")[-1].strip()
    return (
        name
        if "best" in name.lower() or f"load_state_dict({name})" in "".join(linecache.getlines(at.file))
        else None
    )
