"""The checks of a training loop. Each is a pure function of the log, and none imports PyTorch."""

from __future__ import annotations

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch.script.checks import (
    clipping,
    data,
    gradients,
    losses,
    modes,
    schedules,
    weights,
)
from modelviz.graphlib.frontends.torch.script.events import Log

_CHECKS = tuple(
    check
    for topic in (losses, gradients, clipping, schedules, modes, weights, data)
    for check in topic.CHECKS
)


def findings_in(log: Log) -> list[Diagnostic]:
    """One of each code for each line."""
    found: dict[object, Diagnostic] = {}
    for check in _CHECKS:
        for each in check(log):
            found.setdefault((each.code, each.file, each.line, each.node), each)
    return list(found.values())
