"""Gathers evidence for the formulas: runs at far-apart sizes, and on both sides of every comparison of sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product

from modelviz.graphlib.frontends.torch.symbolic.conditions import (
    Condition,
    changes_sign,
    solve,
    solve_by_scanning,
)
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation, Trial
from modelviz.graphlib.frontends.torch.symbolic.needs import Needs, key_of_failure
from modelviz.graphlib.frontends.torch.symbolic.runs import Runs, State
from modelviz.graphlib.frontends.torch.symbolic.trial_sizes import Scale
from modelviz.graphlib.frontends.torch.trace.data import CHECK, Comparison, Key, Recipe
from modelviz.graphlib.frontends.torch.trace.data_guesses import answer_that_passes
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes.solver import Multiple

RUNS_FOR_A_GUESS = 6
_TURNS_TRIED = 3
"""Of a comparison in a loop, this many turns are each tried both ways."""
_PATHS_FOLLOWED = 3


class Covering(Runs):
    def _spread(self, runs: int, scales: Sequence[Scale], needs: Needs) -> None:
        """Go on until each name has had `runs` different sizes in runs that the model accepts."""
        for scale in scales:
            accepted = self._accepted()
            seen = {name: {trial.binding[name] for trial in accepted} for name in self.trial_sizes.names}
            lacking = [name for name in seen if len(seen[name]) < runs]
            if not lacking:
                return
            start = self.trial_sizes.at(scale)
            is_done = start in self._tried and (runs < RUNS_FOR_A_GUESS or scale != "small")
            if is_done and solve(needs.conditions, start, needs.multiples) == start:
                continue
            point = self._apart(start, needs)
            if (
                point
                and any(point[name] not in seen[name] for name in lacking)
                and not self._is_too_long(point)
            ):
                self._try(point)

    def _try_each_remainder(self) -> None:
        """A guess at how a size is rounded is compared with sizes that follow one another."""
        state = self.state
        needs = state.needs
        point = self._apart(self.trial_sizes.at("middle"), needs, is_fresh=False)
        for _ in range(state.derivation.evidence.guessed_divisor):
            if point is None or self._is_too_long(point):
                return
            self._try(point)
            point = self._near(point, needs, is_fresh=False)

    def _cover(self) -> None:
        """Run on the other side of each comparison, and once against each multiple, to see that it is needed."""
        state = self.state
        needs = state.needs
        for need in needs.for_multiples:
            if need.condition not in self._aimed_at and all(
                need.condition.holds(each) for each in self._tried
            ):
                self._aimed_at.add(need.condition)
                earlier = Needs(needs.for_multiples[: needs.for_multiples.index(need)])
                self._try(
                    solve(
                        [*earlier.conditions, need.condition.negated()], state.main.binding, earlier.multiples
                    )
                )
        for view in self._views(state):
            while self._can_afford() and (targets := list(self._targets(view))):
                self._aim(view, targets, needs)
        self._pass_the_edges(state)

    def _pass_the_edges(self, state: State) -> None:
        needs = state.needs
        for key, edge in state.escaped.edges():
            if edge not in self._aimed_at and not any(edge.holds(trial.binding) for trial in self.trials):
                self._aimed_at.add(edge)
                point = solve([*needs.conditions, edge], state.main.binding, needs.multiples)
                if point and (self._is_too_long(point) or not self._try(point)):
                    self._out_of_reach[edge] = key

    def _views(self, state: State) -> Iterator[State]:
        """The best run, and any other that met a comparison which no earlier one of them did."""
        yield state
        asked = _questions_of(state.main)
        for trial in self._accepted():
            if trial.trace.is_whole and (fresh := _questions_of(trial) - asked):
                asked |= fresh
                if not {place for place, _ in fresh} <= self._places_seen_both_ways():
                    yield State(self, trial)

    def _places_seen_both_ways(self) -> set[Hashable]:
        answers = {
            (event.place, event.answer)
            for trial in self.trials
            for event in trial.trace.events
            if isinstance(event, Comparison)
        }
        return {place for place, count in Counter(place for place, _ in answers).items() if count == 2}

    def _targets(self, state: State) -> Iterator[tuple[Key, Condition]]:
        """What would make a comparison come out as it has in no run yet."""
        both_ways, met = self._places_seen_both_ways(), set[Condition]()
        for key, condition in state.derivation.branches.items():
            other = condition.negated()
            if other in self._aimed_at or other in met or (key[1] > _TURNS_TRIED and key[0] in both_ways):
                continue
            met.add(other)
            is_a_lookup = condition.sign == "=="  # a cache compares its keys only when it hits
            runs = (trial for trial in self.trials if is_a_lookup or self._has_reached(trial, key))
            if not any(other.holds(trial.binding) for trial in runs):
                yield key, other

    def _has_reached(self, trial: Trial, key: Key) -> bool:
        """After a new error, a run's sizes are made up."""
        error = self._new_error(trial)
        return key in trial.events and (error is None or trial.positions[key] < error.failed_at)

    def _follow_both_ways(self) -> None:
        """Run large inputs down both ways of a branch. Small ones often give the same sizes by chance."""
        state = self.state
        main, needs = state.main, state.needs
        path = _places_of(main)
        for trial in self._accepted():
            if not trial.trace.is_whole or _places_of(trial) == path:
                continue
            others = [
                each.negated()
                for each in dict.fromkeys(state.derivation.branches.values())
                if not each.holds(trial.binding)
            ]
            if others and others[0] not in self._followed and len(self._followed) < _PATHS_FOLLOWED:
                self._followed.add(others[0])
                scales: tuple[Scale, ...] = ("huge", "odd")
                for scale, way in product(scales, (others[0], others[0].negated())):
                    point = solve([*needs.conditions, way], self.trial_sizes.at(scale), needs.multiples)
                    if point and not self._is_too_long(point):
                        self._try(point)

    def _get_through_the_other_way(self) -> None:
        """A run that took the other way of a branch may have failed later, for want of a multiple of its own."""
        for key, condition in self.state.derivation.branches.items():
            other = condition.negated()
            if other in self._followed or len(self._followed) >= _PATHS_FOLLOWED:
                continue
            runs = [
                trial for trial in self.trials if other.holds(trial.binding) and self._has_reached(trial, key)
            ]
            error = runs and all(map(self._new_error, runs)) and self._new_error(runs[0])
            if error and key_of_failure(runs[0], error):
                self._followed.add(other)
                wanted = [
                    other,
                    *(need.condition for need in Derivation(runs[0], runs[1:], self.shapes).needs),
                ]
                for start in runs[0].binding, self.trial_sizes.at("odd"):
                    self._try(solve(wanted, start, {}))

    def _aim(self, state: State, targets: Sequence[tuple[Key, Condition]], needs: Needs) -> None:
        """One run for the first target, and for as many of the others as can be met with it."""
        key, first = targets[0]
        self._aimed_at.add(first)
        start, code = state.main.binding, getattr(key[0], "code", None)
        order = state.main.positions
        # What the later calls need may belong to this way of the branch alone.
        so_far = [need.condition for need in state.all_needs if order.get(need.key, 0) < order[key]]
        choices: list[tuple[list[Condition], Mapping[str, Multiple]]] = [
            ([*needs.conditions, first.well_inside()], needs.multiples),
            ([*needs.conditions, first], needs.multiples),
            ([*needs.conditions, first], {}),
            ([*so_far, first], {}),
        ]
        for wanted, multiples in choices:
            if point := solve(wanted, start, multiples):
                break
        else:
            if not (point := solve_by_scanning(first, so_far, start)):
                if changes_sign(first, start) and _is_a_branch(key):
                    self._out_of_reach[first] = key
                return
        earlier = list(state.derivation.branches)[: list(state.derivation.branches).index(key)]
        same_way = [state.derivation.branches[at] for at in earlier[-4:] if getattr(at[0], "code", 0) is code]
        for extra in (*same_way[::-1], *(condition for _, condition in targets[1:16])):
            if closer := solve([*wanted, extra], point, multiples):
                point, wanted = closer, [*wanted, extra]
        if (self._is_too_long(point) or not self._try(point)) and _is_a_branch(key):
            self._out_of_reach[first] = key


def _is_a_branch(key: Key) -> bool:
    """Whether it is a comparison of the user's that does more than raise an exception."""
    at = getattr(key[0], "users_location", None)
    return bool(at and CHECK not in getattr(key[0], "action", "") and answer_that_passes(at) is None)


def _places_of(trial: Trial) -> set[Hashable]:
    """Where a run called functions. Those within a layer count too."""
    return {event.place for event in trial.trace.events if isinstance(event, Invocation)}


def _questions_of(trial: Trial) -> set[tuple[Hashable, int | None]]:
    """Where a run compared sizes, and which axis. In `max(h, w) > 512` that differs between runs."""
    return {
        (event.place, _axis_in(event.left)) for event in trial.trace.events if isinstance(event, Comparison)
    }


def _axis_in(recipe: object) -> int | None:
    while isinstance(recipe, Recipe) and recipe.name != "read":
        recipe = recipe.left
    return recipe.right if isinstance(recipe, Recipe) else None
