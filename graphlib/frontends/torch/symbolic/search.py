"""Chooses the numbers at which a module with named sizes is run.

First it seeks sizes that the module accepts (accepting.py). Then it gathers evidence (covering.py), and derive.py holds
each formula against all the runs.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from itertools import product
from typing import NamedTuple

from modelviz.graphlib.frontends.torch.symbolic.accepting import Accepting
from modelviz.graphlib.frontends.torch.symbolic.branches import Branches
from modelviz.graphlib.frontends.torch.symbolic.covering import RUNS_FOR_A_GUESS, Covering
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation, Trial
from modelviz.graphlib.frontends.torch.symbolic.needs import Needs
from modelviz.graphlib.frontends.torch.symbolic.runs import MOST_RUNS
from modelviz.graphlib.frontends.torch.symbolic.trial_sizes import Scale
from modelviz.graphlib.frontends.torch.trace.data import Key
from modelviz.graphlib.frontends.torch.trace.recorder import Plan

_FOR_A_GUESS: tuple[Scale, ...] = ("tiny", "round", "odd", "large", "near", "middle", "small", "small")


class Found(NamedTuple):
    derivation: Derivation
    needs: Needs
    untried: Key | None
    """The first comparison that could have come out the other way, and never did."""
    in_branches: Collection[Hashable]
    """The places of the errors that only some sizes lead to."""
    losses: Sequence[Key]
    """Where a named size decides something that couldn't be read or tried, the earliest first."""


class Search(Accepting, Covering, Branches):
    def explore(self) -> Found:
        first = Trial(binding := self.trial_sizes.at("small"), self._run(binding, Plan(follows_sizes=True)))
        self.trials.append(first)
        self._tried.append(binding)
        turns = max((count for _, count in first.events), default=0)
        lengths = [number for name, number in binding.items() if name not in self.trial_sizes.batches]
        has_loops = bool(lengths) and turns >= min(lengths) - 1
        if not self._try(self.trial_sizes.at("near" if has_loops else "middle"), stops=not first.failed):
            self._try(self.trial_sizes.at("near"), stops=False)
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
        if branches := self._find_faults_in_branches():
            self._get_through()
        state = self.state
        untried = None if self._can_afford() else next((key for key, _ in self._targets(state)), None)
        return Found(state.derivation, state.needs, untried, branches, self._losses())

    def _losses(self) -> list[Key]:
        main, ways = self.state.main, self._out_of_reach.items()
        missed = (key for way, key in ways if not any(way.holds(trial.binding) for trial in self.trials))
        losses = [*self.state.escaped.losses(), *(key for key in missed if key in main.events)]
        return sorted(losses, key=lambda key: main.positions[key])
