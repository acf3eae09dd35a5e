"""Decides when a pass over a loader has shown enough, and when the whole run has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from time import monotonic
from typing import NamedTuple

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch.script.events import Log
from modelviz.graphlib.guard.stopping import Stopper

BATCHES, STEPS, BACKWARDS, SECONDS = 8, 120, 1000, 60
_FEWEST_STEPS = 10
"""With no `DataLoader` to mark the epochs, the checks need this many."""
_EVALUATION_SECONDS = 5
"""A script often needs a result for every row, so only a slow evaluation is cut."""


class Counts(NamedTuple):
    calls: int = 0
    backwards: int = 0
    steps: int = 0


class Budget:
    def __init__(self, stopper: Stopper) -> None:
        self.counts = Counts()
        self.stopped: Diagnostic | None = None
        self.has_cut = False
        self.epochs: dict[int, set[int]] = {}
        """For each loader, its passes that trained."""
        self.steps: Counter[Hashable] = Counter()
        """By the line that made the optimiser."""
        self._stopper, self._is_accumulating = stopper, False
        self._start: float | None = None
        """The time of the first backward pass, and until then that of the first call."""
        self._paused: float | None = None
        """Since when every call has been in eval mode or without a gradient."""

    def called(self, trains: bool) -> None:
        self.counts = self.counts._replace(calls=self.counts.calls + 1)
        self._start = self._start or monotonic()
        self._paused = None if trains else self._paused or monotonic()
        self.check_time()

    def check_time(self) -> None:
        """Only for places where the script computes. A timer could stop it halfway through saving a file."""
        if self.stopped:
            self._stopper.stop()
        now, steps = monotonic(), self.counts.steps
        is_evaluating = self._paused is not None and now - self._paused > _EVALUATION_SECONDS
        limit = SECONDS if steps > 1 or (steps and is_evaluating) else 5 * SECONDS
        if self._start and now - self._start > limit:
            self.stop(f"after {now - self._start:.0f} seconds")

    def went_backward(self) -> None:
        if not self.counts.backwards:
            self._start = monotonic()
        self.counts = self.counts._replace(backwards=self.counts.backwards + 1)
        self._is_accumulating, self._paused = True, None
        if self.counts.backwards >= (BACKWARDS if self.counts.steps else BACKWARDS // 3):
            self.stop(f"after {self.counts.backwards:,} backward passes")

    def stepped(self, optimiser: Hashable) -> None:
        self.counts = self.counts._replace(steps=self.counts.steps + 1)
        self.steps[optimiser] += 1
        self._is_accumulating = False
        if self.steps[optimiser] >= STEPS and self.counts.backwards:
            self.stop(f"after {STEPS} steps")

    def before_pass(self, loader: int) -> None:
        if len(self.epochs.get(loader, ())) > 1 and min(self.steps.values(), default=0) > 1:
            self.stop("after two epochs" + ", which were cut short" * self.has_cut)

    def back_in_training(self, log: Log) -> None:
        has_stepped = self.counts.steps >= _FEWEST_STEPS and min(self.steps.values()) > 1
        if has_stepped and not self.epochs and (rounds := log.rounds_of_validation()) > 1:
            self.stop(f"after {rounds} rounds of training and evaluation")

    def has_had_enough(self, start: Counts, began: float, batches: int, length: int | None) -> bool:
        """A pass that calls no model, or that comes before training, may be preparing the data: it stays whole."""
        calls, backwards, steps = (now - then for now, then in zip(self.counts, start))
        if batches < BATCHES or not calls or (length is not None and length <= 2 * BATCHES):
            return False
        if backwards:
            return steps > 1 and not self._is_accumulating
        return self.counts.steps > 0 and monotonic() - began > _EVALUATION_SECONDS

    def stop(self, when: str) -> None:
        message = f"the script was stopped here, {when}"
        self.stopped = self.stopped or Diagnostic("note", "stopped", message, location=users_line())
        self._stopper.stop()
