"""Where in a model's branches one run of inference stands. Branches are laid out flat, so nodes share this."""

from __future__ import annotations

from collections.abc import Hashable

from modelviz.graphlib.engine.check import Run
from modelviz.graphlib.shapes.solver import Facts


class Progress:
    def __init__(self) -> None:
        self.reached = True
        """False in a branch that the model never takes."""
        self.quiet = False
        """True where a fault may never happen, as in a branch that only some sizes take."""
        self.trials = 0
        """How many loops around this run are only trying their bodies."""
        self.faulted = False
        self.stale: set[Hashable] = set()
        """The causes of the declared shapes that were found wrong."""
        self._outer: list[tuple[bool, bool, Facts]] = []

    def enter(self, run: Run, reached: bool, quiet: bool, certain: bool) -> None:
        """Go into a branch. Unless it is `certain` to be taken, what it assumes holds only inside."""
        self._outer.append((self.reached, self.quiet, run.facts))
        self.reached, self.quiet = self.reached and reached, self.quiet or quiet
        if not certain:
            run.facts = run.facts.copy()

    def leave(self, run: Run) -> None:
        self.reached, self.quiet, run.facts = self._outer.pop()


def progress_of(run: Run) -> Progress:
    if not isinstance(run.progress, Progress):
        run.progress = Progress()
    return run.progress
