"""Runs PyTorch's own checks of training on a trace that has no errors."""

from __future__ import annotations

from collections.abc import Callable

from torch import nn

from modelviz.graphlib.frontends.torch.trace.data import NEVER_CALLED, Trace
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.training.authors import branches_on_training
from modelviz.graphlib.frontends.torch.training.detached import starved_by_detach
from modelviz.graphlib.frontends.torch.training.devices import wrong_devices
from modelviz.graphlib.frontends.torch.training.dropout import dropout_in_eval
from modelviz.graphlib.frontends.torch.training.ignored_inputs import ignored_inputs
from modelviz.graphlib.frontends.torch.training.in_place import changes_in_place
from modelviz.graphlib.frontends.torch.training.registration import repeated, unregistered
from modelviz.graphlib.frontends.torch.training.traced import Traced
from modelviz.graphlib.frontends.torch.training.uninitialized import never_initialized
from modelviz.graphlib.frontends.torch.training.unused import (
    dropped_in_any_mode,
    dropped_results,
    never_called,
)
from modelviz.graphlib.shapes import dtypes

_CHECKS = (
    unregistered,
    repeated,
    changes_in_place,
    dropout_in_eval,
    wrong_devices,
    dropped_results,
    never_called,
    ignored_inputs,
    starved_by_detach,
    never_initialized,
)


def add_findings_of_training(root: nn.Module, trace: Trace, rerun: Callable[[Plan], Trace]) -> None:
    """It also marks the calls whose results may be used in a way that the graph doesn't show."""
    traced = Traced(root, trace, rerun)
    is_whole = not (trace.failed or trace.crashes)
    _locate_masks(traced)
    _mark_inference(traced)
    for check in _CHECKS if is_whole else ():
        for call, found in list(check(traced)):
            call.findings.append(found)
    dropped = dropped_in_any_mode(traced) if is_whole and not root.training else set()
    for call in trace.calls:
        if call not in traced.alive:
            is_told = call.description == NEVER_CALLED or any(
                found.code == "unused" for found in call.findings
            )
            is_judged = is_whole and (root.training or call in dropped) and not trace.has_hidden_uses
            is_judged = is_judged and not call.stops_gradient and traced.authors.wrote(call)
            call.is_kept |= call.is_read or is_told or not is_judged


def _mark_inference(traced: Traced) -> None:
    """In `s if self.training else s.argmax(1)`, the cut keeps nothing from training."""
    in_eval = {type(module): module for module in traced.modules.values() if not module.training}
    two_way = {kind for kind, module in in_eval.items() if branches_on_training(module)}
    for call in traced.trace.calls if two_way else ():
        is_cut = call.is_flat or any(value.dtype not in dtypes.INEXACT for value in call.outputs)
        call.may_be_for_inference = is_cut and any(
            type(module) in two_way and not module.training for module in call.modules
        )


def _locate_masks(traced: Traced) -> None:
    masks = {value.identity: value for call in traced.invocations for value in call.values if value.triangle}
    for module in traced.modules.values() if masks else ():
        for name, item in (*module._buffers.items(), *vars(module).items()):
            if id(item) in masks:
                masks[id(item)].set_at = traced.authors.set_at(module, name)
