"""Chooses the numbers at which a module with named sizes is run.

First it seeks sizes that the module accepts, by solving the conditions that its calls and its own checks set. An error
is reported only if no sizes cure it. Then it gathers evidence: runs at far-apart sizes, and on both sides of every
comparison of sizes. derive.py holds each formula against all of those.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import inf, prod
from typing import NamedTuple

from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.torch.faults.torch_errors import SIZE_FREE
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding, Condition, rounded, solve
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation, Need, Trial
from modelviz.graphlib.frontends.torch.symbolic.needs import (
    Needs,
    comparisons_before,
    key_of_failure,
    needs_of_branches,
)
from modelviz.graphlib.frontends.torch.symbolic.rungs import Rung, Rungs
from modelviz.graphlib.frontends.torch.trace.data import Call, Comparison, Key, Trace
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.solver import Multiple
from modelviz.graphlib.shapes.tensor import Tensor

_MOST_RUNS = 48
_MOST_WORK = 120_000
"""The calls of all runs together. Past it, the sizes that an untried branch may change are unknown."""
_RUNS_FOR_A_GUESS = 6
_TURNS_TRIED = 3
"""Of a comparison in a loop, this many turns are each tried both ways."""
_PATHS_FOLLOWED = 3
_CHECKS_COUNTED = 4
"""A loop that checks each axis of a shape makes about this many turns."""
_ROUND = ((2,) * 6, (2,) * 5 + (3, 5, 7), (2,) * 9)
"""The prime factors of round sizes: for strides, for patches and windows, and for long blocks."""


class Found(NamedTuple):
    derivation: Derivation
    needs: Needs
    untried: Key | None
    """The first comparison that could have come out the other way, and never did."""


class _State:
    """What the runs so far say, seen from the best of them."""

    def __init__(self, search: Search, main: Trial) -> None:
        self.main, self.runs, self.real = main, len(search.trials), frozenset(search.real)
        self._guessed = [*search.guessed_needs]
        others = [trial for trial in search.trials if trial is not main]
        self.derivation = Derivation(main, others, search.shapes)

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


class Search:
    def __init__(self, templates: Mapping[str, Tensor], run: Callable[[Binding, Plan], Trace]) -> None:
        self._run = run
        self.rungs = Rungs(templates.values())
        self.shapes = [template.shape or () for template in templates.values()]
        self.trials: list[Trial] = []
        self.real: set[Hashable] = set()
        """The places of the errors that no sizes cure."""
        self.guessed_needs: list[Need] = []
        """Multiples that were found by trying, where no rule said what a call needs."""
        self._tried: list[Binding] = []
        self._aimed_at: set[Condition] = set()
        self._followed: set[Condition] = set()
        self._state: _State | None = None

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
        for _ in range(_MOST_RUNS):
            self._get_through()
            runs = len(self.trials)
            self._spread(3, ("small", "middle", "huge", "large", "odd", "near", "tiny"), self.state.needs)
            self._cover()
            self._follow_both_ways()
            self._get_through_the_other_way()
            if self.state.derivation.evidence.has_guessed:
                rungs: tuple[Rung, ...] = (
                    "tiny",
                    "round",
                    "odd",
                    "large",
                    "near",
                    "middle",
                    "small",
                    "small",
                )
                self._spread(_RUNS_FOR_A_GUESS, rungs, self.state.needs)
            if len(self.trials) == runs:
                break
        if self.guessed_needs:  # no rule says whether the sizes next to a guessed multiple work too
            main = self.state.main.binding
            for name, step in product(self.state.needs.multiples, (-1, 1)):
                self._try({**main, name: main[name] + step})
        untried = None if self._can_afford() else next((key for key, _ in self._targets(self.state)), None)
        return Found(self.state.derivation, self.state.needs, untried)

    # Runs

    def _can_afford(self) -> bool:
        work = sum(trial.trace.work for trial in self.trials)
        return len(self._tried) < _MOST_RUNS and (work < _MOST_WORK or len(self._tried) < 4)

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
    def state(self) -> _State:
        state = self._state
        if state is None or state.runs != len(self.trials) or state.main is not self._best():
            self._state = state = _State(self, self._best())
        return state

    def _best(self) -> Trial:
        def merit(trial: Trial) -> tuple[float, ...]:
            shown = len({call.place for call in trial.failed} & self.real)
            is_empty = any(0 in value.shape for _, value in trial.trace.outputs)
            is_tiny = trial.binding == self.rungs.at("tiny")
            return shown, self._progress(trial), trial.trace.is_whole, not is_empty, not is_tiny

        return max(self.trials, key=merit)

    # Finding sizes that the model accepts

    def _get_through(self) -> None:
        for _ in range(10_000):
            main = self._best()
            if error := self._new_error(main):
                if not self._cure(main, error):
                    self.real.add(error.place)
            elif not main.trace.is_whole:  # it was ended at an error that has since proved real
                self.trials.remove(main)
                self.trials.append(Trial(main.binding, self._run(main.binding, Plan(follows_sizes=True))))
                self._state = None
            elif lucky := self._passed_by_luck():
                self.real.add(lucky.place)
            else:
                return

    def _passed_by_luck(self) -> Call | None:
        """An error of another run, at a call that the best run got through only because its sizes happened to fit."""
        failures = [(trial, call) for trial in self.trials if (call := self._new_error(trial))]
        for need in self.state.needs.impossible if failures else ():
            for trial, call in failures:
                reasons = [
                    key_of_failure(trial, call),
                    *[k for k, _, near in comparisons_before(trial, call) if near],
                ]
                if need.key in reasons and not need.condition.holds(trial.binding):
                    return call
        return None

    def _cure(self, main: Trial, error: Call) -> bool:
        """Seek sizes at which the run gets further."""
        if error.errors[0].code in SIZE_FREE:
            return False
        progress = self._progress(main)

        def is_cured_at(binding: Binding | None) -> bool:
            trial = self._try(binding, stops=False)
            return trial is not None and self._progress(trial) > progress

        key = key_of_failure(main, error)
        if not any(trial is not main and self._progress(trial) >= progress for trial in self.trials):
            runs = len(self.trials)  # a second run must get here, to tell constants from sizes
            self._try(self._near(main.binding, self.state.needs), stops=False)
            if len(self.trials) > runs and self._best() is not main:
                return True
        state = self.state
        reached = set(list(main.events)[: error.failed_at])
        before = [need for need in state.all_needs if need.key in reached and need.key != key]
        broken = [
            need for need in state.all_needs if need.key == key and not need.condition.holds(main.binding)
        ]
        branches = state.derivation.branches
        flips = [
            ([Need(branches[at].negated(), at)], is_next_to_it)
            for at, _, is_next_to_it in comparisons_before(main, error)
            if at in branches
        ]
        is_explained = bool(broken) or any(is_next_to_it for _, is_next_to_it in flips[:1])
        for wanted in filter(None, [broken, *(flip for flip, _ in flips[:3])]):
            needs = Needs([*before, *wanted])
            if not set(wanted) & set(needs.impossible):
                for start in main.binding, self.rungs.at("middle"):
                    if is_cured_at(self._apart(start, needs)):
                        return True
                    if wanted is not broken:
                        break
        if is_explained and (key is None or set(broken) & set(Needs([*before, *broken]).impossible)):
            # A formula may hold only for small inputs, as where a window shrinks to fit them.
            large = self._apart(self.rungs.at("large"), Needs(before), is_fresh=False)
            return large is not None and is_cured_at(large)
        return self._cure_blindly(
            Needs(before), key or next(reversed(list(main.events)[: error.failed_at]), None), is_cured_at
        )

    def _cure_blindly(
        self, needs: Needs, key: Key | None, is_cured_at: Callable[[Binding | None], bool]
    ) -> bool:
        """No rule says what the call needs. So try small, large and round sizes."""
        rungs: tuple[Rung, ...] = ("tiny", "odd", "large", "huge")
        for rung in rungs:
            point = self._apart(self.rungs.at(rung), needs, is_fresh=False)
            if is_cured_at(point) and point and is_cured_at(self._near(point, needs)):
                return True

        def works_with(moduli: Mapping[str, int]) -> bool:
            stricter = Needs([*(Need(each, (None, 0)) for each in needs.conditions), *_as_needs(moduli, key)])
            points = (_odd_multiples(self.rungs.at(rung), stricter.multiples) for rung in ("small", "middle"))
            return all(is_cured_at(solve(stricter.conditions, point, stricter.multiples)) for point in points)

        for factors in _ROUND:
            moduli = dict.fromkeys(self.rungs.names, prod(factors))
            if works_with(moduli):
                self.guessed_needs += _as_needs(_loosened(moduli, factors, works_with), key)
                self._state = None
                return True
        return False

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

    def _near(self, binding: Binding, needs: Needs) -> Binding | None:
        moved = {name: n + needs.multiples.get(name, Multiple()).modulus for name, n in binding.items()}
        return self._apart(moved, needs)

    # Gathering evidence

    def _spread(self, runs: int, rungs: Sequence[Rung], needs: Needs) -> None:
        """Go on until each name has had `runs` different sizes in runs that the model accepts."""
        for rung in rungs:
            accepted = self._accepted()
            if all(len({trial.binding[name] for trial in accepted}) >= runs for name in self.rungs.names):
                return
            start = self.rungs.at(rung)
            is_done = start in self._tried and (runs < _RUNS_FOR_A_GUESS or rung != "small")
            if is_done and solve(needs.conditions, start, needs.multiples) == start:
                continue
            point = self._apart(start, needs)
            if point and not self._is_too_long(point):
                self._try(point)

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

    def _views(self, state: _State) -> Iterator[_State]:
        """The best run, and any other that met a comparison which no earlier one of them did."""
        yield state
        places = {place for place, _ in state.derivation.branches} | _compared_places(state.main)
        for trial in self._accepted():
            if trial.trace.is_whole and (fresh := _compared_places(trial) - places):
                places |= fresh
                if not fresh <= self._places_seen_both_ways():
                    yield _State(self, trial)

    def _places_seen_both_ways(self) -> set[Hashable]:
        answers = {
            (event.place, event.answer)
            for trial in self.trials
            for event in trial.trace.events
            if isinstance(event, Comparison)
        }
        return {place for place, count in Counter(place for place, _ in answers).items() if count == 2}

    def _targets(self, state: _State) -> Iterator[tuple[Key, Condition]]:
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
        path = {call.place for call in main.trace.calls}
        for trial in self._accepted():
            if not trial.trace.is_whole or {call.place for call in trial.trace.calls} == path:
                continue
            others = [
                each.negated()
                for each in dict.fromkeys(state.derivation.branches.values())
                if not each.holds(trial.binding)
            ]
            if others and others[0] not in self._followed and len(self._followed) < _PATHS_FOLLOWED:
                self._followed.add(others[0])
                rungs: tuple[Rung, ...] = ("huge", "odd")
                for rung, way in product(rungs, (others[0], others[0].negated())):
                    point = solve([*needs.conditions, way], self.rungs.at(rung), needs.multiples)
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
                for start in runs[0].binding, self.rungs.at("odd"):
                    self._try(solve(wanted, start, {}))

    def _aim(self, state: _State, targets: Sequence[tuple[Key, Condition]], needs: Needs) -> None:
        """One run for the first target, and for as many of the others as can be met with it."""
        key, first = targets[0]
        self._aimed_at.add(first)
        start, code = state.main.binding, getattr(key[0], "code", None)
        for aim, multiples in (first.well_inside(), needs.multiples), (first, needs.multiples), (first, {}):
            wanted = [*needs.conditions, aim]
            if point := solve(wanted, start, multiples):
                break
        else:
            return
        earlier = list(state.derivation.branches)[: list(state.derivation.branches).index(key)]
        same_way = [state.derivation.branches[at] for at in earlier[-4:] if getattr(at[0], "code", 0) is code]
        for extra in (*same_way[::-1], *(condition for _, condition in targets[1:16])):
            if closer := solve([*wanted, extra], point, multiples):
                point, wanted = closer, [*wanted, extra]
        if not self._is_too_long(point):
            self._try(point)


def _compared_places(trial: Trial) -> set[Hashable]:
    return {event.place for event in trial.trace.events if isinstance(event, Comparison)}


def _as_needs(moduli: Mapping[str, int], key: Key | None) -> list[Need]:
    gaps = (sizes.symbol(name) % modulus for name, modulus in moduli.items() if modulus > 1)
    return [Need(Condition(gap, "=="), key or (None, 0)) for gap in gaps]


def _odd_multiples(start: Binding, multiples: Mapping[str, Multiple]) -> Binding:
    """Sizes that are multiples of what is asked, and of little else. No two are equal."""
    point: dict[str, int] = {}
    for name, number in start.items():
        modulus, remainder = multiples.get(name, Multiple())
        times = max(number // modulus, 1 if number % 2 else 11)
        while (
            any(times % prime == 0 for prime in (2, 3, 5, 7)) or times * modulus + remainder in point.values()
        ):
            times += 1
        point[name] = times * modulus + remainder
    return point


def _loosened(
    moduli: Mapping[str, int], factors: Sequence[int], works_with: Callable[[Mapping[str, int]], bool]
) -> dict[str, int]:
    """The least that each name must be a multiple of."""
    least = dict(moduli)
    for name in least:
        if works_with({**least, name: 1}):
            least[name] = 1
        for factor in dict.fromkeys(factors):
            while least[name] % factor == 0 and works_with({**least, name: least[name] // factor}):
                least[name] //= factor
    return least
