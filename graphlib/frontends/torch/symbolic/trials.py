"""Chooses the numbers at which a module with named sizes is traced.

A name stands for every size, but bounds are assumed. So a fault counts only if it is there at small, middling
and large sizes. If it goes away at round ones, it is a `size-condition`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod

from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.torch.symbolic.fit import Trial
from modelviz.graphlib.frontends.torch.trace.data import Finding, Trace
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.solver import Multiple, describe_needs
from modelviz.graphlib.shapes.tensor import Tensor

Ladder = Sequence[Sequence[int]]
"""For each name in turn, its size in each trial. The first is the least, so its loops are the shortest."""

_BATCHES: Ladder = ((3, 5, 7, 2), (11, 6, 17, 4), (7, 13, 2, 9))
_SHORT: Ladder = ((13, 29, 46, 60), (19, 37, 58, 44), (23, 31, 52, 62), (17, 41, 54, 63))
_TINY: Ladder = ((5, 7, 8, 6), (4, 6, 7, 8), (6, 8, 5, 7))
_WIDE: Ladder = ((131, 197, 322, 452), (149, 229, 380, 274), (167, 241, 298, 424))
_HUGE: Ladder = ((4099, 6007, 9002, 16012), (5003, 7001, 8198, 12004))
_STEPS: Ladder = ((2, 3, 5, 8), (3, 7, 4, 5), (5, 6, 7, 9))
_BOUNDS = ("window", "index-range", "padding", "trace")
_ROUND = ((2,) * 6, (2,) * 5 + (3, 5, 7), (2,) * 9)
"""The prime factors of round sizes: for strides, for patches and windows, and for long blocks."""


def trials_for(templates: Mapping[str, Tensor], run: Callable[[Mapping[str, int]], Trace]) -> list[Trial]:
    """The trace to report first, and then those that its sizes are compared with."""
    batches, others, is_image = _names(templates)
    if not batches and not others:
        return [Trial({}, run({}))]

    def attempt(ladder: Ladder, step: int, scales: Mapping[str, int] | None = None) -> Trial:
        binding = {name: _rung(_BATCHES, at, step) for at, name in enumerate(batches)}
        for at, name in enumerate(others):
            binding[name] = _rung(ladder, at, step)
        for at, name in enumerate([*others, *batches]):
            if scales and scales.get(name, 1) > 1:
                binding[name] = _rung(_STEPS, at, step) * scales[name]
        return Trial(binding, run(binding))

    ladders = [_WIDE, _SHORT, _TINY] if is_image else [_SHORT, _TINY, _WIDE, _HUGE]
    first = attempt(ladders[0], 0)
    try:
        return _best_trials(attempt, ladders, first, batches, others)
    except Malformed:  # a run at sizes that we chose is past the limit, which must not hide a fault
        if not _faults(first):
            raise
    return [first, *(attempt(ladders[0], step) for step in (1, 2, 3))]


def _best_trials(
    attempt: Callable[..., Trial],
    ladders: Sequence[Ladder],
    first: Trial,
    batches: list[str],
    others: list[str],
) -> list[Trial]:
    """If the model fails at the first sizes, smaller, larger and round ones are tried."""
    ladder = ladders[0]
    for other in ladders[1:] if others else ():
        if _faults(first) and _is_better(trial := attempt(other, 0), first):
            ladder, first = other, trial
    trials = [first, *(attempt(ladder, step) for step in (1, 2, 3))]
    worst = max(trials, key=lambda trial: len(_faults(trial)))
    if not _faults(worst):
        return trials
    if others and ladder is not _TINY and any(_faults(trial) != _faults(first) for trial in trials):
        tiny = [attempt(_TINY, step) for step in range(4)]  # the larger sizes may have passed a bound
        if all(_faults(trial) == _faults(first) for trial in tiny):
            return tiny
    for factors in _ROUND:
        scales = dict.fromkeys([*others, *batches], prod(factors))
        if (least := _faults(attempt(ladder, 1, scales))) < _faults(worst):

            def holds(scales: Mapping[str, int], least: set[str] = least) -> bool:
                return all(_faults(attempt(ladder, step, scales)) <= least for step in (0, 1))

            if holds(scales) and (needs := _loosened(scales, factors, holds)):
                rounded = [attempt(ladder, step, needs) for step in range(4)]
                _add_condition(rounded[0].trace, worst.trace, needs)
                return rounded
    return [worst, *(trial for trial in trials if trial is not worst)]


def _rung(ladder: Ladder, at: int, step: int) -> int:
    return ladder[at % len(ladder)][step] + 6 * (step + 1) * (at // len(ladder))


def _faults(trial: Trial) -> set[str]:
    return {call.id for call in trial.trace.failed}


def _is_better(trial: Trial, other: Trial) -> bool:
    """Fewer faults is not enough: a size that is out of bounds fails early, and hides the faults after it."""
    ours, theirs = (
        any(found.code in _BOUNDS for call in each.trace.failed for found in call.findings)
        for each in (trial, other)
    )
    return ours < theirs or _faults(trial) < _faults(other)


def _names(templates: Mapping[str, Tensor]) -> tuple[list[str], list[str], bool]:
    """The names that only stand on first axes, the others, and whether one is in an image."""
    first: dict[str, None] = {}
    later: dict[str, None] = {}
    is_image = False
    for template in templates.values():
        for at, dim in enumerate(template.dims):
            found = dict.fromkeys(sorted(sizes.names_in(dim.size)))
            (later if at else first).update(found)
            is_image |= bool(found) and at > 0 and len(template.dims) > 3
    return [name for name in first if name not in later], list(later), is_image


def _loosened(
    scales: Mapping[str, int], factors: Sequence[int], holds: Callable[[Mapping[str, int]], bool]
) -> dict[str, int]:
    """The least that each name must be a multiple of."""
    needs = dict(scales)
    for name in needs:
        if holds({**needs, name: 1}):
            needs[name] = 1
            continue
        for factor in dict.fromkeys(factors):
            while needs[name] % factor == 0 and holds({**needs, name: needs[name] // factor}):
                needs[name] //= factor
    return {name: scale for name, scale in needs.items() if scale > 1}


def _add_condition(trace: Trace, failing: Trace, needs: Mapping[str, int]) -> None:
    """Warn at the first call that fails at other sizes."""
    still = {call.id for call in trace.failed}
    failed = next((call for call in failing.failed if call.id not in still), failing.failed[0])
    calls = [call for call in trace.calls if call.kind != "input"]
    call = next((call for call in calls if call.id == failed.id), None)
    call = call or next((call for call in calls if call.group == failed.group), calls[0])
    message = describe_needs({name: Multiple(scale) for name, scale in needs.items()})
    help = "other sizes fail here when the model runs; pad the input to such a size"
    call.findings.append(
        Finding("size-condition", message, help, severity="warning", location=failed.location)
    )
