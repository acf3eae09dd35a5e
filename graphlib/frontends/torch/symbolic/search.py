"""Chooses the numbers at which a module with named sizes is run.

First it seeks sizes that the module accepts (accepting.py). Then it gathers evidence (covering.py), and derive.py holds
each formula against all the runs.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from modelviz.graphlib.frontends.torch.symbolic.accepting import Accepting
from modelviz.graphlib.frontends.torch.symbolic.covering import RUNS_FOR_A_GUESS, Covering
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation, Trial
from modelviz.graphlib.frontends.torch.symbolic.needs import Needs
from modelviz.graphlib.frontends.torch.symbolic.rungs import Rung
from modelviz.graphlib.frontends.torch.symbolic.runs import MOST_RUNS
from modelviz.graphlib.frontends.torch.trace.data import Key
from modelviz.graphlib.frontends.torch.trace.recorder import Plan

_FOR_A_GUESS: tuple[Rung, ...] = ("tiny", "round", "odd", "large", "near", "middle", "small", "small")


class Found(NamedTuple):
    derivation: Derivation
    needs: Needs
    untried: Key | None
    """The first comparison that could have come out the other way, and never did."""


class Search(Accepting, Covering):
    def explore(self) -> Found:
        first = Trial(binding := self.rungs.at("small"), self._run(binding, Plan(follows_sizes=True)))
        self.trials.append(first)
        self._tried.append(binding)
        turns = max((count for _, count in first.events), default=0)
        lengths = [number for name, number in binding.items() if name not in self.rungs.batches]
        has_loops = bool(lengths) and turns >= min(lengths) - 1
        if not self._try(self.rungs.at("near" if has_loops else "middle"), stops=not first.failed):
            self._try(self.rungs.at("near"), stops=False)
        if not any(trial.failed for trial in self.trials):
            self._spread(3, ("huge",), Needs([]))
        for _ in range(MOST_RUNS):
            self._get_through()
            runs = len(self.trials)
            self._spread(3, ("small", "middle", "huge", "large", "odd", "near", "tiny"), self.state.needs)
            self._cover()
            self._follow_both_ways()
            self._get_through_the_other_way()
            if self.state.derivation.evidence.has_guessed:
                self._spread(RUNS_FOR_A_GUESS, _FOR_A_GUESS, self.state.needs)
                self._try_each_remainder()
            if len(self.trials) == runs:
                break
        if self.guessed_needs:  # no rule says whether the sizes next to a guessed multiple work too
            main = self.state.main.binding
            for name, step in product(self.state.needs.multiples, (-1, 1)):
                self._try({**main, name: main[name] + step})
        untried = None if self._can_afford() else next((key for key, _ in self._targets(self.state)), None)
        return Found(self.state.derivation, self.state.needs, untried)
