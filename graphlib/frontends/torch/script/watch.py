"""Watches a running script: its calls go on the tape, and its events into the log."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch.script.budget import Budget
from modelviz.graphlib.frontends.torch.script.by_hand import ByHand
from modelviz.graphlib.frontends.torch.script.calls import Calls
from modelviz.graphlib.frontends.torch.script.checks import findings_in
from modelviz.graphlib.frontends.torch.script.events import (
    At,
    Backward,
    BackwardFailed,
    End,
    Log,
    Made,
    Schedule,
)
from modelviz.graphlib.frontends.torch.script.keeping import Keeping
from modelviz.graphlib.frontends.torch.script.loaders import Loaders
from modelviz.graphlib.frontends.torch.script.measures import aside
from modelviz.graphlib.frontends.torch.script.optimisers import Optimisers
from modelviz.graphlib.frontends.torch.script.report import (
    Seen,
    failure_of,
    is_behind,
    model_of_run,
    unwrapped,
)
from modelviz.graphlib.frontends.torch.script.summary import rehearsal_of
from modelviz.graphlib.frontends.torch.script.tape import (
    Entry,
    Tape,
    Taped,
    name_in,
    tensors_of,
    users_frames,
)
from modelviz.graphlib.frontends.torch.script.threads import Threads
from modelviz.graphlib.frontends.torch.tensors import call_pytorch, name_of, tensors_in
from modelviz.graphlib.frontends.torch.weightless import noting_places
from modelviz.graphlib.frontends.torch.weights.loads import explained_loads
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.guard.stopping import Stopper
from modelviz.graphlib.ir.model import Model

_SCALINGS = ("mul", "div", "div_", "to", "clone")
"""What a gradient scaler or a trainer does to a loss on its way to `backward`."""
_LAYERS = {"linear", "matmul", "mm", "bmm", "einsum", "conv1d", "conv2d", "conv3d"}
"""A long computation keeps calling one of these, if it calls no module."""
_OPTIMISER = re.compile(r"\b(?:SGD|[NR]?Adam[W]?|Ada(?:max|grad|delta)|RMSprop)\(")


class Watch(TorchFunctionMode):
    def __init__(self, patches: Patches, stack: ExitStack, stopper: Stopper, threads: Threads) -> None:
        super().__init__()
        self._stack, self._process = stack, os.getpid()
        self._tape, self._seen, self._log, self._budget = Tape(), Seen(), Log(), Budget(stopper)
        self._loaders = Loaders(self._log, patches, self._budget)
        self._keeping = Keeping(self._log, patches, self._budget)
        self._optimisers = Optimisers(self._log, patches, self._loaders, self._keeping.before_step)
        self._calls = Calls(self._log, self._tape, self._loaders)
        self._by_hand = ByHand(self._log, self._optimisers, self._budget, self._keeping.before_step)
        self._threads = threads
        self._is_listening = False
        self._is_inside = False
        """A module or a backward pass is running, whose own calls are not noted."""
        self._sites: set[Hashable] = set()
        self._files: set[str] = set()
        self._failed_backward: tuple[Exception, BackwardFailed] | None = None
        stack.enter_context(noting_places())
        stack.enter_context(explained_loads(self._seen.findings, carries_on=False))
        patches.wrap(nn.Module, "__call__", self._call_module)
        stack.enter_context(Patches(threads.is_another)).wrap(nn.Module, "__call__", threads.call_module)
        patches.wrap(Optimizer, "__init__", self._make_optimiser)
        patches.wrap(torch, "compile", self._compile)

    def model(self, path: str, failure: BaseException | None) -> Model | None:
        """None if the script neither called a model nor failed to load one."""
        seen, log, budget = self._seen, self._log, self._budget
        if budget.counts.steps:
            with aside():
                log += self._optimisers.unheld(seen.modules)
        if self._failed_backward and is_behind(self._failed_backward[0], failure):
            log.append(self._failed_backward[1])
        elif failure and self._loaders.may_have_caused(failure) and not seen.is_in_a_model(failure):
            found = failure_of(failure, path)
            message = f"the run ended here, perhaps because its epochs were cut short: {found.message}"
            budget.stopped, failure = Diagnostic("note", "stopped", message, location=found.location), None
        log.append(self._end(not (failure or budget.stopped))._replace(has_failed=bool(failure)))
        seen.batch_sizes = self._loaders.batch_sizes
        seen.findings += [*findings_in(log), *filter(None, [budget.stopped])]
        model = model_of_run(path, seen, failure)
        if model and not budget.counts.steps:
            why = "no optimiser took a step, so no training was seen"
            return model._replace(failure=why + self._threads.excuse())
        return model and model._replace(rehearsal=rehearsal_of(log))

    def _end(self, is_whole: bool) -> End:
        """What the source says may still come, after the part that was seen."""
        places = [each.at for each in self._log if isinstance(each, Made | Schedule) and each.at]
        source = "".join(
            line for file in self._files | {at.file for at in places} for line in linecache.getlines(file)
        )
        source = re.sub(r"#.*", "", source)
        lines = (
            linecache.getline(each.at.file, each.at.line or 0) for each in self._log.of(Schedule) if each.at
        )
        names = ["sched", *(match[1] for line in lines if (match := re.search(r"(\w+) *=", line)))]
        steps_schedule = not is_whole and bool(re.search(rf"({'|'.join(names)})\w*\.step\(", source))
        adds_groups = "add_param_group" in source or any(
            _has_a_successor(each.at) for each in self._log.of(Made)[-1:]
        )
        return End(is_whole, adds_groups, steps_schedule)

    def _listen(self) -> None:
        """Only from the first optimiser or model on, so that preparing the data is not slowed."""
        if not self._is_listening:
            self._is_listening = True
            self._stack.enter_context(self)

    def _compile(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        torch.compiler.set_stance("force_eager")  # a short run would spend nearly all its time compiling
        return real(*args, **kwargs)

    def _make_optimiser(
        self, real: Callable[..., Any], optimiser: Optimizer, *args: Any, **kwargs: Any
    ) -> None:
        real(optimiser, *args, **kwargs)
        self._optimisers.made(optimiser)
        self._listen()

    def _call_module(self, real: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside or os.getpid() != self._process:
            return real(module, *args, **kwargs)
        inner = unwrapped(module)
        has_weights = next(inner.parameters(), None) is not None
        given = list(tensors_of((args, kwargs), "").values())
        is_loss = isinstance(inner, nn.modules.loss._Loss)
        if not (has_weights or is_loss or any(map(self._tape.is_made_here, given))):
            return real(module, *args, **kwargs)  # such as a transform of the data
        self._budget.called(trains=torch.is_grad_enabled() and inner.training)
        self._listen()
        self._is_inside = True
        try:
            entry = self._tape.begin(inner, args, kwargs)
            if inner not in self._seen.first_calls:
                self._seen.add_module(inner, entry, list(users_frames()))
            name, owner = self._seen.owner_of(inner)
            return self._calls.forward(
                entry, name, owner, given, lambda: self._noted(entry, real, (module, *args), kwargs)
            )
        finally:
            self._is_inside = False

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.backward or func is torch.autograd.backward:
            return self._backward(func, args, kwargs)
        name, entry = name_of(func), None
        if name in _LAYERS and os.getpid() == self._process:
            self._budget.check_time()
        if not self._is_inside:
            self._by_hand.before_call(name, args)
        if not self._is_inside and name not in ("grad", "grad=", "data="):
            tensors, trains = tensors_in((args, kwargs)), torch.is_grad_enabled()
            self._keeping.read(tensors)
            self._calls.read(tensors)
            is_ours = (
                self._tape.is_made_here(x) or (trains and isinstance(x, nn.Parameter)) for x in tensors
            )
            if name != "data" and (any(is_ours) or name.endswith("_loss")):
                entry = self._tape.begin(func, args, kwargs)
                if trains and self._budget.counts.backwards < 2:
                    self._seen.add_holder(tensors, entry)
        result = self._noted(entry, func, args, kwargs) if entry else call_pytorch(func, *args, **kwargs)
        self._calls.saw(name, args, kwargs, result)
        if entry:
            self._calls.noted(entry, name, result)
        return result

    def _noted(self, entry: Entry, callee: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            result = call_pytorch(callee, *args, **kwargs)
        except Exception as error:
            self._seen.failed = error, entry
            raise
        self._tape.finish(entry, args, result)
        return result

    def _backward(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        frames, optimisers = list(users_frames()), self._optimisers
        lines = tuple((frame.f_code, frame.f_lasti) for frame in frames)
        self._files.update(frame.f_code.co_filename for frame in frames)
        event = Backward(users_line(), hash(lines), in_step=bool(optimisers.stepping), scale=optimisers.scale)
        for loss in tensors_in(args[:1]):
            taped = _before_scaling(self._tape.taped(loss))
            site = lines, taped and taped.maker and taped.maker.lines
            if taped and taped.maker and site not in self._sites:
                self._sites.add(site)
                self._seen.losses.append((name_in(frames[:1], loss) or "loss", taped))
            event = self._calls.backward(event._replace(site=hash(site)), loss, taped)
        kept, moved = optimisers.before_backward()
        was_inside, self._is_inside = self._is_inside, True
        try:
            call_pytorch(func, *args, **kwargs)
        except RuntimeError as error:
            self._failed_backward = error, BackwardFailed(event.at, str(error), event.calls)
            raise
        finally:
            self._is_inside = was_inside
        self._log.append(
            event._replace(kept=kept, moved=moved, fed=optimisers.after_backward(self._seen.modules.values()))
        )
        self._by_hand.after_backward(self._seen.modules.values())
        self._budget.went_backward()


def _has_a_successor(at: At) -> bool:
    """Whether another optimiser is made further down the file, and not just as another branch of the same choice."""
    lines = linecache.getlines(at.file)[(at.line or 1) - 1 :] if at else []
    pairs = pairwise(line.partition("#")[0].strip() for line in lines)
    return any(
        _OPTIMISER.search(line) and not before.startswith(("else", "elif", "case")) for before, line in pairs
    )


def _before_scaling(taped: Taped | None) -> Taped | None:
    while taped and (entry := taped.maker) and len(entry.given) == 1:
        if isinstance(entry.callee, nn.Module) or name_of(entry.callee) not in _SCALINGS:
            break
        (taped,) = entry.given.values()
    return taped
