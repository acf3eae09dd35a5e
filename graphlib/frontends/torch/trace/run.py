"""Runs a module once on meta tensors, and leaves it as it was."""

from __future__ import annotations

import gc
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.torch import compat, source_lines
from modelviz.graphlib.frontends.torch.faults.recovery import take_back_what_differs
from modelviz.graphlib.frontends.torch.forward_signature import Signature, returned
from modelviz.graphlib.frontends.torch.restoring import Original
from modelviz.graphlib.frontends.torch.tensors import blank
from modelviz.graphlib.frontends.torch.trace.chance import fork_on_chance
from modelviz.graphlib.frontends.torch.trace.counting import MOST_CALLS, TooLong
from modelviz.graphlib.frontends.torch.trace.data import NEVER_CALLED, OUTPUT, Axis, Call, Trace
from modelviz.graphlib.frontends.torch.trace.data_guesses import Guesses
from modelviz.graphlib.frontends.torch.trace.direct_calls import see_direct_calls
from modelviz.graphlib.frontends.torch.trace.evaluate import Runner
from modelviz.graphlib.frontends.torch.trace.function_mode import Functions
from modelviz.graphlib.frontends.torch.trace.module_calls import Modules
from modelviz.graphlib.frontends.torch.trace.recorder import Enough, Plan, Recorder
from modelviz.graphlib.frontends.torch.typed_tensors import with_typed_tensors
from modelviz.graphlib.frontends.torch.weightless import unnoticed, without_a_gpu
from modelviz.graphlib.guard.patches import Patches

_MOST_RETRIES = 12
_ELEMENTS_IN_A_CALL = 1000
"""Python and NumPy may fill about this many elements in the time that it takes to trace a call."""


class Input(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    unknown: Collection[int] = ()
    """The axes whose size the template leaves open."""


def trace(
    original: Original,
    signature: Signature,
    inputs: Mapping[str, Input],
    runner: Runner,
    plan: Plan,
    choices: Mapping[Location, int],
) -> Trace:
    """The run that gets furthest. If a guess at the data leads to an exception, the other way is tried."""
    chosen = dict(choices)
    offers_faults = True

    def run(number: int = 1) -> Trace:
        while not (
            done := _run(original, signature, inputs, runner, plan, Guesses(chosen, number), offers_faults)
        ):
            runner.has_seen_a_long_run_end = True
        done.choices = dict(chosen)
        return done

    best = latest = run()
    for _ in range(_MOST_RETRIES):
        if offers_faults and any(crash.was_offered for crash in best.crashes):
            offers_faults = False
            best = latest = run()
            continue
        crash = next((crash for crash in latest.crashes if crash.guess and crash.guess not in chosen), None)
        if crash is None or crash.guess is None:
            break
        chosen[crash.guess] = 1
        latest = run()
        if all(each.location != crash.location for each in latest.crashes):
            best = latest
    if best.made_up_numbers:
        take_back_what_differs(best, run(number=2))
    return best


def _run(
    original: Original,
    signature: Signature,
    inputs: Mapping[str, Input],
    runner: Runner,
    plan: Plan,
    guesses: Guesses,
    offers_faults: bool,
) -> Trace | None:
    """None if the run was long, and so only its calls were counted."""
    if runner.has_seen_a_long_run_end:
        gc.collect()  # the collector is paused, and the traces that were dropped are large
    made_up: list[weakref.ref[torch.Tensor]] = []
    with unnoticed(), original.restored(made_up):
        if plan.in_eval:
            original.root.eval()
        recorder = Recorder(original.root, plan, guesses, offers_faults, runner.has_seen_a_long_run_end)
        recorder.values.made_up = made_up
        stopped_at = None
        try:
            _record(recorder, signature, inputs, runner)
        except TooLong as stop:
            stopped_at = stop.args
        except Enough:
            recorder.trace.is_whole = False
        recorder.release_tensors()
    if stopped_at:
        message = f"forward makes more than {MOST_CALLS:,} PyTorch calls, the limit"
        raise Malformed("limit", message, stopped_at[0], "give it a shorter sequence, or fewer steps")
    recorder.trace.made_up_numbers, recorder.trace.forks = guesses.made_up_numbers, guesses.forks
    recorder.trace.decided_at = guesses.decided_at
    recorder.trace.work += recorder.calls + recorder.values.elements_adopted // _ELEMENTS_IN_A_CALL
    return None if recorder.only_counts else recorder.trace


def _record(recorder: Recorder, signature: Signature, inputs: Mapping[str, Input], runner: Runner) -> None:
    recorder.top = sys._getframe()
    for _ in range(recorder.plan.calls):
        args, kwargs = signature.arguments(
            {name: _add_input(recorder, name, given, signature.location) for name, given in inputs.items()}
        )
        modules = Modules(recorder, _calling_first(signature.method))
        with _intercepted(modules), torch.enable_grad(), Functions(recorder, runner):
            recorder.sizes.is_listening = True
            enter = nn.Module.__call__ if signature.method == "__call__" else type(recorder.root).__call__
            recorder.result = result = enter(recorder.root, *args, **kwargs)
            recorder.sizes.is_listening = False
    for name, tensor in [] if modules.has_crashed else returned(result):
        value = recorder.values.of(tensor)
        if value.source is None:
            node = recorder.node_for("constant", [value])
            value = recorder.values.of(recorder.values.alias(tensor, node))
            node.outputs.append(value)
        recorder.sizes.read(value, OUTPUT)
        recorder.trace.outputs.append((name, value))
    _add_unused(recorder)


def _calling_first(method: str) -> Callable[..., Any]:
    """What runs a module. The outermost call goes to the method that was named."""
    waiting = [] if method == "forward" else [method]

    def run(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if waiting:
            return getattr(module, waiting.pop())(*args, **kwargs)
        return compat.call_with_hooks(module, *args, **kwargs)

    return run if waiting else compat.call_with_hooks


def _add_input(recorder: Recorder, name: str, given: Input, location: Location | None) -> torch.Tensor:
    if len(given.shape) > limits.RANK:
        raise Malformed("limit", f"{name} has {len(given.shape)} axes; the limit is {limits.RANK}", location)
    node = Call(recorder.ids.for_function(None, name), "input", location=location)
    axes = [Axis(size, doubtful=at in given.unknown) for at, size in enumerate(given.shape)]
    for axis in axes[:1]:
        axis.is_batch = True
    recorder.has_guesses |= bool(given.unknown)
    recorder.trace.calls.append(node)
    meta = blank(given.shape, given.dtype)
    node.outputs.append(recorder.values.add(meta, axes, node, ()))
    return meta


def _add_unused(recorder: Recorder) -> None:
    """A node for each module whose parameters `forward` never reached. They count all the same."""
    counted = {key for call in recorder.trace.calls for key in call.weights}
    called: set[int] = set()
    for path, module in recorder.root.named_modules():
        own = ((name, weight) for name, weight in module._parameters.items() if weight is not None)
        if spare := [
            (name, weight) for name, weight in own if id(weight) not in counted and not is_lazy(weight)
        ]:
            called = called or {id(each) for call in recorder.trace.calls for each in call.modules}
            name, kind = path or spare[0][0], type(module).__name__
            if path and id(module) in called:  # only some of its own parameters are idle
                name, kind = f"{path}.{spare[0][0]}", "parameter"
            node = Call(recorder.ids.for_module(name), kind, plumbing=True)
            node.description = NEVER_CALLED
            node.unchecked = "the run stopped before it" if recorder.trace.crashes else None
            for name, weight in spare:
                recorder.own(node, name, weight)
            recorder.trace.calls.append(node)


@contextmanager
def _intercepted(modules: Modules) -> Iterator[None]:
    def traced_call(real: object, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return modules.call(compat.uncompiled(module), args, kwargs)

    def autocast_on_cpu(
        real: Any, self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        real(self, "cpu", dtype or (None if device_type == "cpu" else torch.float16), *args, **kwargs)

    def is_tracing(real: object) -> bool:
        return source_lines.is_a_librarys(source_lines.innermost(source_lines.stack(None))[1].file)

    thread = threading.get_ident()
    with Patches(lambda: threading.get_ident() == thread) as patches:
        compat.without_the_compiler(patches)
        without_a_gpu(patches)
        with_typed_tensors(patches)
        if modules.recorder.plan.calls == 1:  # calls that are compared get real draws
            fork_on_chance(patches, modules.recorder.root, modules.recorder.guesses)
        patches.wrap(nn.Module, "__call__", traced_call)
        see_direct_calls(patches, modules.recorder.root, modules.is_direct, modules.call)
        patches.wrap(torch.autocast, "__init__", autocast_on_cpu)
        if modules.recorder.plan.as_jit:
            patches.wrap(torch.jit, "is_tracing", is_tracing)
        yield
