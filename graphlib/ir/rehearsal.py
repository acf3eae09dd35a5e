"""What `modelviz run` saw of a training loop."""

from __future__ import annotations

from typing import NamedTuple


class Phase(NamedTuple):
    """A stretch of training or of evaluation. Each pair holds a first and a last value."""

    kind: str
    mode: str
    calls: int
    steps: int
    loss: tuple[float, float] | None = None
    gradient_norm: tuple[float, float] | None = None
    learning_rate: tuple[float, float] | None = None


class Rehearsal(NamedTuple):
    phases: tuple[Phase, ...]
    more_phases: int = 0
    unseen: tuple[str, ...] = ()
