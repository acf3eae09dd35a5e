"""Watches a running script's modules, backward passes and optimisers, and stops it at the second step."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch.script.optimisers import Optimisers
from modelviz.graphlib.frontends.torch.script.report import Seen, model_of_run, unwrapped
from modelviz.graphlib.frontends.torch.script.tape import Entry, Held, Tape, name_in, tensors_of, users_frames
from modelviz.graphlib.frontends.torch.tensors import call_pytorch, name_of, tensors_in
from modelviz.graphlib.frontends.torch.weightless import noting_places
from modelviz.graphlib.frontends.torch.weights.loads import explained_loads
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.guard.stopping import Stopper
from modelviz.graphlib.ir.model import Model

_SCALINGS = ("mul", "div", "div_", "to", "clone")
"""What a gradient scaler or a trainer does to a loss on its way to `backward`."""


class Watch(TorchFunctionMode):
    def __init__(self, patches: Patches, stack: ExitStack, stopper: Stopper) -> None:
        super().__init__()
        self.stopped: Diagnostic | None = None
        self._stack, self._stopper, self._process = stack, stopper, os.getpid()
        self._tape, self._optimisers, self._seen = Tape(), Optimisers(), Seen()
        self._is_listening = False
        self._is_inside = False
        """A module or a backward pass is running, whose own calls are not noted."""
        self._sites: set[Hashable] = set()
        stack.enter_context(noting_places())
        stack.enter_context(explained_loads(self._seen.findings, carries_on=False))
        stack.callback(register_optimizer_step_post_hook(self._stepped).remove)
        patches.wrap(nn.Module, "__call__", self._call_module)
        patches.wrap(Optimizer, "__init__", self._make_optimiser)
        patches.wrap(DataLoader, "__iter__", self._load)
        patches.wrap(torch, "compile", self._compile)

    def model(self, path: str, failure: BaseException | None) -> Model | None:
        """None if the script neither called a model nor failed to load one."""
        seen = self._seen
        seen.findings += self._optimisers.findings(seen.modules)
        seen.findings += [self.stopped] if self.stopped else []
        model = model_of_run(path, seen, failure)
        if model and not self._optimisers.has_stepped:
            return model._replace(failure="no optimiser took a step, so no training was seen")
        return model

    def _listen(self) -> None:
        """Only from the first optimiser or model on, so that preparing the data is not slowed."""
        if not self._is_listening:
            self._is_listening = True
            self._stack.enter_context(self)

    def _compile(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        torch.compiler.set_stance("force_eager")  # two steps would spend nearly all their time compiling
        return real(*args, **kwargs)

    def _load(self, real: Callable[..., Any], loader: Any) -> Any:
        self._seen.batch_sizes.add(getattr(loader.batch_sampler, "batch_size", None) or 0)
        return real(loader)

    # Optimisers

    def _make_optimiser(
        self, real: Callable[..., Any], optimiser: Optimizer, *args: Any, **kwargs: Any
    ) -> None:
        real(optimiser, *args, **kwargs)
        self._optimisers.made(optimiser)
        self._listen()

    def _stepped(self, optimiser: Optimizer, *call: object) -> None:
        if self._optimisers.stepped(optimiser) > 1 and self._seen.first_calls and not self.stopped:
            message = "the script was stopped here, after its second step"
            self.stopped = Diagnostic("note", "stopped", message, location=users_line())
        if self.stopped:
            self._stopper.stop()

    # Calls

    def _call_module(self, real: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self.stopped:
            self._stopper.stop()
        if self._is_inside or os.getpid() != self._process:
            return real(module, *args, **kwargs)
        inner = unwrapped(module)
        has_weights = next(inner.parameters(), None) is not None
        if not has_weights and not any(map(self._tape.is_made_here, tensors_of((args, kwargs), "").values())):
            return real(module, *args, **kwargs)  # such as a transform of the data
        self._listen()
        self._is_inside = True
        try:
            entry = self._tape.begin(inner, args, kwargs)
            if inner not in self._seen.first_calls:
                self._seen.add_module(inner, entry, list(users_frames()))
            return self._noted(entry, real, (module, *args), kwargs)
        finally:
            self._is_inside = False

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.backward or func is torch.autograd.backward:
            return self._backward(func, args, kwargs)
        if self._is_inside or name_of(func) in ("grad", "data", "grad=", "data="):
            return call_pytorch(func, *args, **kwargs)
        trains = torch.is_grad_enabled()
        if any(
            self._tape.is_made_here(x) or (trains and isinstance(x, nn.Parameter))
            for x in tensors_in((args, kwargs))
        ):
            return self._noted(self._tape.begin(func, args, kwargs), func, args, kwargs)
        return call_pytorch(func, *args, **kwargs)

    def _noted(self, entry: Entry, callee: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            result = call_pytorch(callee, *args, **kwargs)
        except Exception as error:
            self._seen.failed = error, entry
            raise
        self._tape.finish(entry, args, result)
        return result

    def _backward(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        frames = list(users_frames())
        for loss in tensors_in(args[:1]):
            held = _before_scaling(self._tape.held(loss))
            site = (
                tuple((frame.f_code, frame.f_lasti) for frame in frames),
                held and held.maker and held.maker.lines,
            )
            if held and held.maker and site not in self._sites:
                self._sites.add(site)
                self._seen.losses.append((name_in(frames[:1], loss) or "loss", held))
        self._optimisers.before_backward()
        was_inside, self._is_inside = self._is_inside, True
        try:
            return call_pytorch(func, *args, **kwargs)
        finally:
            self._is_inside = was_inside
            self._optimisers.after_backward(self._seen.modules.values())


def _before_scaling(held: Held | None) -> Held | None:
    while held and (entry := held.maker) and len(entry.given) == 1:
        if isinstance(entry.callee, nn.Module) or name_of(entry.callee) not in _SCALINGS:
            break
        (held,) = entry.given.values()
    return held
