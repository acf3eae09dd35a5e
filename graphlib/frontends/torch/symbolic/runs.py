"""The runs of a module that have been made at chosen sizes, and what they may still cost."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from math import inf

from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding, Condition, rounded, solve
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation, Need, Trial
from modelviz.graphlib.frontends.torch.symbolic.escaped import Escaped
from modelviz.graphlib.frontends.torch.symbolic.needs import (
    Needs,
    key_of_failure,
    needs_of_branches,
)
from modelviz.graphlib.frontends.torch.symbolic.trial_sizes import TrialSizes
from modelviz.graphlib.frontends.torch.trace.data import Call, Comparison, Key, Trace
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.shapes.solver import Multiple
from modelviz.graphlib.shapes.tensor import Tensor

MOST_RUNS = 48
_MOST_WORK = 120_000
"""The calls of all runs together. Past it, the sizes that an untried branch may change are unknown."""
_CHECKS_COUNTED = 4
"""A loop that checks each axis of a shape makes about this many turns."""


class State:
    """What the runs so far say, seen from the best of them."""

    def __init__(self, search: Runs, main: Trial) -> None:
        self.main, self.runs, self.real = main, len(search.trials), frozenset(search.real)
        self._guessed = [*search.guessed_needs]
        others = [trial for trial in search.trials if trial is not main]
        self.derivation = Derivation(main, others, search.shapes)
        self.escaped = Escaped(self.derivation)

    @cached_property
    def all_needs(self) -> list[Need]:
        needs = [*self.derivation.needs, *needs_of_branches(self.derivation, self.real), *self._guessed]
        order = self.main.positions
        return sorted(needs, key=lambda need: order.get(need.key, len(order)))

    @cached_property
    def needs(self) -> Needs:
        """Those of the calls that got through."""
        failed = {key_of_failure(self.main, call) for call in self.main.failed}
        return Needs([need for need in self.all_needs if need.key not in failed])


class Runs:
    def __init__(self, templates: Mapping[str, Tensor], run: Callable[[Binding, Plan], Trace]) -> None:
        self._run = run
        self.trial_sizes = TrialSizes(templates.values())
        self.shapes = [template.shape or () for template in templates.values()]
        self.trials: list[Trial] = []
        self.real: set[Hashable] = set()
        """The places of the errors that no sizes cure."""
        self.guessed_needs: list[Need] = []
        """Multiples that were found by trying, where no rule said what a call needs."""
        self._tried: list[Binding] = []
        self._aimed_at: set[Condition] = set()
        self._followed: set[Condition] = set()
        self._out_of_reach: dict[Condition, Key] = {}
        """Ways that the user's code takes at sizes which weren't found, or at which a run is too long."""
        self._state: State | None = None

    def _can_afford(self) -> bool:
        work = sum(trial.trace.work for trial in self.trials)
        return len(self._tried) < MOST_RUNS and (work < _MOST_WORK or len(self._tried) < 4)

    def _try(self, binding: Binding | None, stops: bool = True) -> Trial | None:
        """With `stops`, the run ends at its first new error."""
        if binding is None or binding in self._tried or not self._can_afford():
            return next((trial for trial in self.trials if trial.binding == binding), None)
        self._tried.append(binding)
        plan = Plan(True, self._longest_run() * 2, frozenset(self.real) if stops else None)
        try:
            self.trials.append(Trial(binding, self._run(binding, plan)))
        except Malformed:  # at these sizes its loops are too long
            return None
        return self.trials[-1]

    def _longest_run(self) -> int:
        if all(map(self._new_error, self.trials)):  # how long the model is is not yet known
            return 20_000
        return max(4 * min(trial.trace.work for trial in self._accepted()), 3000)

    def _is_too_long(self, binding: Binding) -> bool:
        """Whether loops, or work in NumPy, would make a run at `binding` long, to judge by the runs so far."""
        accepted = sorted(self._accepted(), key=lambda trial: trial.trace.work)
        if len(accepted) < 2 or accepted[-1].trace.work < accepted[0].trace.work * 1.2 + 2:
            return False
        longest = accepted[-1]
        growth = max(binding[name] / longest.binding[name] for name in binding)
        extra = longest.trace.work - accepted[0].trace.work
        return bool(longest.trace.work + extra * growth**1.5 > self._longest_run())

    def _new_error(self, trial: Trial) -> Call | None:
        return next((call for call in trial.failed if call.place not in self.real), None)

    def _accepted(self) -> list[Trial]:
        return [trial for trial in self.trials if not self._new_error(trial)]

    def _progress(self, trial: Trial) -> float:
        """How far a run got before a new error. The turns of a loop don't count, but for the first few checks."""
        if (error := self._new_error(trial)) is None:
            return inf
        calls, events = trial.trace.calls, list(trial.events.items())[: error.failed_at]
        steps = {
            (place, min(turn, _CHECKS_COUNTED) if isinstance(event, Comparison) else 1)
            for (place, turn), event in events
        }
        return len(steps) + len({call.place for call in calls[: calls.index(error)]})

    @property
    def state(self) -> State:
        state = self._state
        if state is None or state.runs != len(self.trials) or state.main is not self._best():
            self._state = state = State(self, self._best())
        return state

    def _best(self) -> Trial:
        def merit(trial: Trial) -> tuple[float, ...]:
            shown = len({call.place for call in trial.failed} & self.real)
            is_empty = any(0 in value.shape for _, value in trial.trace.outputs)
            is_tiny = trial.binding == self.trial_sizes.at("tiny")
            return shown, self._progress(trial), trial.trace.is_whole, not is_empty, not is_tiny

        return max(self.trials, key=merit)

    def _apart(self, start: Binding, needs: Needs, is_fresh: bool = True) -> Binding | None:
        """Numbers near `start` that meet `needs`. If they can, they differ from each other and from earlier runs."""
        point: dict[str, int] = {}
        for name, number in start.items():
            multiple = needs.multiples.get(name, Multiple())
            taken = {*point.values(), *(trial.binding[name] for trial in self._accepted() if is_fresh)}
            point[name] = rounded(number, multiple)
            while point[name] in taken:
                point[name] += multiple.modulus
        return solve(needs.conditions, point, needs.multiples)

    def _near(self, binding: Binding, needs: Needs, is_fresh: bool = True) -> Binding | None:
        moved = {name: n + needs.multiples.get(name, Multiple()).modulus for name, n in binding.items()}
        return self._apart(moved, needs, is_fresh)
