"""What a model needs of its named sizes in order to run: bounds, multiples, or something that no name can promise."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from math import lcm

from modelviz.graphlib.frontends.torch.symbolic.conditions import SMALLEST, Binding, Condition, solve
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation, Need, Trial
from modelviz.graphlib.frontends.torch.trace.data import Call, Comparison, Key
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.solver import Facts, Multiple, describe_needs, period_of

_LONGEST_PERIOD = 4096
_VERY_LARGE = 2**20 - 3
"""Six sizes from here on lie on both sides of a power of two, so a needed multiple fails among them."""


class Needs:
    def __init__(self, needs: Sequence[Need]) -> None:
        self.facts = Facts()
        self.conditions: list[Condition] = []
        """Those that can be met."""
        self.impossible: list[Need] = []
        """Those that hold at one size at most, such as `height * width == 784`."""
        self.for_multiples: list[Need] = []
        """Those that made some name's multiple stricter."""
        judged: dict[Condition, bool] = {}
        for need in needs:
            if need.condition not in judged:
                judged[need.condition] = self._can_be_met(need)
                if judged[need.condition]:
                    self.conditions.append(need.condition)
            if not judged[need.condition]:
                self.impossible.append(need)

    @property
    def multiples(self) -> Mapping[str, Multiple]:
        return self.facts.multiples

    def _can_be_met(self, need: Need) -> bool:
        gap, sign = need.condition
        if isinstance(gap, int):
            return need.condition.holds({})
        if sign != "==":
            return True
        verdict = self.facts.equate(gap, 0)
        cuts = [atom for atom in sizes.atoms(gap) if atom.kind == "min" and isinstance(atom.operands[1], int)]
        if cuts and not verdict.equal:  # a size that is cut to a length may be a multiple while it is short
            verdict = self.facts.equate(
                sizes.substitute(gap, {atom.text: atom.operands[0] for atom in cuts}), 0
            )
            if verdict.needs and not self._holds_around(need.condition, _VERY_LARGE):
                self.conditions += [Condition(atom.operands[1] - atom.operands[0], ">=") for atom in cuts]
        if verdict.needs:
            self.for_multiples.append(need)
        return verdict.equal or any(self._holds_around(need.condition, n) for n in (SMALLEST, _VERY_LARGE))

    def _holds_around(self, condition: Condition, start: int) -> bool:
        """Whether it is a bound in disguise, such as `(n + 127)//128 == 1` or `min(n, 96) == 96`."""
        strides = {
            name: self.multiples.get(name, Multiple()) for name in sorted(sizes.names_in(condition.gap))
        }
        return all(
            condition.holds(
                {name: m * (n + at) + rest for at, (name, (m, rest)) in enumerate(strides.items())}
            )
            for n in range(start, start + 6)
        )

    def describe(
        self, binding: Binding, accepted: Sequence[Binding], branches: Collection[Condition]
    ) -> tuple[str, str]:
        """The multiples in words, and then any other sizes that work, as rounding may let some through.

        `accepted` holds the sizes of the runs that got through, and `branches` what the code compared.
        """
        multiples = {name: self.multiples[name] for name in binding if name in self.multiples}
        if not multiples:
            return "", ""
        words = describe_needs(multiples)
        large = [dict.fromkeys(binding, _VERY_LARGE + n) for n in range(6)]
        if all(need.condition.holds(point) for point in large for need in self.for_multiples):
            return words, ", unless the input is long enough to be cut short"
        binding = solve([], binding, multiples) or binding
        spare = {self._others_that_work(name, multiple, binding) for name, multiple in multiples.items()}
        below, above, has_more = spare.pop()
        has_more |= any(
            above < (each[name] - rest) % modulus < modulus - below
            for each in accepted
            for name, (modulus, rest) in multiples.items()
        )
        has_a_special_case = any(
            each.sign != ">=" and sizes.names_in(each.gap) & set(multiples) for each in branches
        )
        if spare or has_more or ((below or above) and has_a_special_case):
            return words, "; only a few other sizes work"
        leeway = [f"{'up to ' * (n > 1)}{n} {word}" for n, word in ((below, "less"), (above, "more")) if n]
        return words, f", or {' or '.join(leeway)}" if leeway else ""

    def _others_that_work(self, name: str, multiple: Multiple, binding: Binding) -> tuple[int, int, bool]:
        """How far below and above a multiple the sizes still work, and whether any further away do."""
        modulus = multiple.modulus
        if modulus > _LONGEST_PERIOD:
            return 0, 0, False
        own = [each for each in self.conditions if name in sizes.names_in(each.gap) and each.holds(binding)]
        equations, bounds = ([each for each in own if each.sign == sign] for sign in ("==", ">="))
        # The rounding may take several multiples to repeat, and a bound may allow only the ones below.
        period = min(lcm(modulus, *(period_of(each.gap) for each in equations)), _LONGEST_PERIOD)
        turns = period // modulus

        def outcomes(remainder: int) -> set[bool]:
            steps = (*range(turns), *range(-1, -turns - 1, -1))
            points = ({**binding, name: binding[name] + remainder + modulus * step} for step in steps)
            allowed = (at for at in points if at[name] >= SMALLEST and all(each.holds(at) for each in bounds))
            return {all(each.holds(at) for each in equations) for at in islice(allowed, turns)}

        seen = [outcomes(remainder) for remainder in range(1, modulus)]
        works = [each == {True} for each in seen]
        if all(works):
            return 0, 0, False
        above, below = works.index(False), works[::-1].index(False)
        return below, above, sum(True in each for each in seen) > above + below


def key_of_failure(trial: Trial, call: Call) -> Key | None:
    """The event at which `call` failed. None if it was Python that raised, and no function of PyTorch's."""
    key, event = next(_events_before(trial, call), (None, None))
    return key if isinstance(event, Invocation) and event.has_failed and event.node is call else None


def comparisons_before(trial: Trial, call: Call) -> Iterator[tuple[Key, Comparison, bool]]:
    """The latest first, each with whether it led straight to the failure, as in an `assert`."""
    is_next_to_it = True
    for key, event in _events_before(trial, call):
        if isinstance(event, Comparison):
            yield key, event, is_next_to_it
        is_next_to_it &= not isinstance(event, Invocation)


def _events_before(trial: Trial, call: Call) -> Iterator[tuple[Key, object]]:
    return reversed(list(trial.events.items())[: call.failed_at])


def needs_of_branches(derivation: Derivation, real: Collection[Hashable]) -> Iterator[Need]:
    """Comparisons that must come out as in the main run, since a run in which they didn't failed there."""
    main = derivation.main
    for trial in derivation.others:
        call = next((call for call in trial.failed if call.place not in real), None)
        if call is None or any(call.place == own.place for own in main.failed):
            continue
        failed_at = key_of_failure(trial, call)
        is_in_a_branch = failed_at is not None and failed_at not in main.events
        for key, event, is_next_to_it in comparisons_before(trial, call):
            if not (is_next_to_it or is_in_a_branch):
                break
            if key in derivation.branches and not derivation.branches[key].holds(trial.binding):
                if _is_never_otherwise(key, event.answer, derivation):
                    yield Need(derivation.branches[key], key)
                break


def _is_never_otherwise(key: Key, answer: bool, derivation: Derivation) -> bool:
    """Whether no run that had this `answer` got through."""
    failures = len(derivation.main.failed)
    return all(
        len(trial.failed) > failures
        for trial in derivation.others
        if getattr(trial.events.get(key), "answer", None) == answer
    )
