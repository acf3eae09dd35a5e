"""Seeks sizes that a module accepts. An error is real only if no sizes cure it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod

from modelviz.graphlib.frontends.torch.faults.torch_errors import SIZE_FREE
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding, Condition, solve
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation, Need, Trial
from modelviz.graphlib.frontends.torch.symbolic.needs import (
    Needs,
    comparisons_before,
    key_of_failure,
)
from modelviz.graphlib.frontends.torch.symbolic.runs import Runs
from modelviz.graphlib.frontends.torch.symbolic.trial_sizes import Scale
from modelviz.graphlib.frontends.torch.trace.data import Call, Key
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.solver import Multiple

_ROUND = ((2,) * 6, (2,) * 5 + (3, 5, 7), (2,) * 9)
"""The prime factors of round sizes: for strides, for patches and windows, and for long blocks."""


class Accepting(Runs):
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
        reached = set(list(main.events)[: error.failed_at])
        before = [need for need in self.state.all_needs if need.key in reached and need.key != key]
        if (is_cured := self._cure_by_conditions(main, error, before, is_cured_at)) is not None:
            return is_cured
        if any(map(is_cured_at, self._sizes_for_one_way(main))):
            return True
        return self._cure_blindly(
            Needs(before), key or next(reversed(list(main.events)[: error.failed_at]), None), is_cured_at
        )

    def _cure_by_conditions(
        self, main: Trial, error: Call, before: Sequence[Need], is_cured_at: Callable[[Binding | None], bool]
    ) -> bool | None:
        """Meet what the failed call needs, or turn a comparison before it. None if those don't explain the error."""
        state, key = self.state, key_of_failure(main, error)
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
                for start in main.binding, self.trial_sizes.at("middle"):
                    if is_cured_at(self._apart(start, needs)):
                        return True
                    if wanted is not broken:
                        break
        if is_explained and (key is None or set(broken) & set(Needs([*before, *broken]).impossible)):
            # A formula may hold only for small inputs, as where a window shrinks to fit them.
            large = self._apart(self.trial_sizes.at("large"), Needs(before), is_fresh=False)
            return large is not None and is_cured_at(large)
        return None

    def _sizes_for_one_way(self, main: Trial) -> Iterator[Binding | None]:
        """Where the ways of a branch give different sizes, no formula fits all runs. One may fit those of one way."""
        way = list(dict.fromkeys(self.state.derivation.branches.values()))

        def alike() -> list[Trial]:
            return [t for t in self.trials if t is not main and all(each.holds(t.binding) for each in way)]

        if len(alike()) == len(self.trials) - 1:
            return
        if not alike():
            self._try(solve(way, {name: n + 1 for name, n in main.binding.items()}, {}), stops=False)
        needs = Needs(Derivation(main, alike(), self.shapes).needs)
        if not needs.impossible:
            yield solve([*way, *needs.conditions], main.binding, needs.multiples)
            yield solve([*way, *needs.conditions], main.binding, {})

    def _cure_blindly(
        self, needs: Needs, key: Key | None, is_cured_at: Callable[[Binding | None], bool]
    ) -> bool:
        """No rule says what the call needs. So try small, large and round sizes."""
        scales: tuple[Scale, ...] = ("tiny", "odd", "large", "huge")
        for scale in scales:
            point = self._apart(self.trial_sizes.at(scale), needs, is_fresh=False)
            if is_cured_at(point) and point and is_cured_at(self._near(point, needs)):
                return True

        def works_with(moduli: Mapping[str, int]) -> bool:
            stricter = Needs([*(Need(each, (None, 0)) for each in needs.conditions), *_as_needs(moduli, key)])
            points = (
                _odd_multiples(self.trial_sizes.at(scale), stricter.multiples)
                for scale in ("small", "middle")
            )
            return all(is_cured_at(solve(stricter.conditions, point, stricter.multiples)) for point in points)

        for factors in _ROUND:
            moduli = dict.fromkeys(self.trial_sizes.names, prod(factors))
            if works_with(moduli):
                self.guessed_needs += _as_needs(_loosened(moduli, factors, works_with), key)
                self._state = None
                return True
        return False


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
