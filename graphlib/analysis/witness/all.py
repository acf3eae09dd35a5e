"""Runs every probe on a model that is code and has no errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy

from modelviz.graphlib.analysis.training.warning import our_bug
from modelviz.graphlib.analysis.witness.attention import misnormalised
from modelviz.graphlib.analysis.witness.bench import Bench, has_nan
from modelviz.graphlib.analysis.witness.chance import random_in_eval
from modelviz.graphlib.analysis.witness.finite import singular_points
from modelviz.graphlib.analysis.witness.future import leaked_future
from modelviz.graphlib.analysis.witness.inputs import BUDGET, Inputs, Shapes
from modelviz.graphlib.analysis.witness.padding import blind_attention, leaked_padding
from modelviz.graphlib.analysis.witness.samples import mixed_samples
from modelviz.graphlib.analysis.witness.screening import is_cleared_at_once
from modelviz.graphlib.analysis.witness.zeros import stuck_at_zero
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.ir.tape import Subject
from modelviz.graphlib.ir.testimony import Testimony

_HANG_ON_THE_MASKS = ("leaks-future", "leaks-padding", "not-finite", "check-skipped")
_UNSEEN = "leaks between samples, from the future and from padding were not looked for"


def testimony_of(
    subject: Subject, causal: list[tuple[str, int]], is_guessed: bool, takes_one_sample: bool
) -> Testimony:
    """`causal` are the inputs and axes along which the user demands causality."""
    try:
        with subject.running(), numpy.errstate(all="ignore"):
            return _testimony(Inputs(subject, is_guessed, takes_one_sample), causal)
    except (ModelvizError, MemoryError):
        raise
    except Exception as bug:
        return Testimony([our_bug("a real run", bug)])


def _testimony(inputs: Inputs, causal: list[tuple[str, int]]) -> Testimony:
    """Nothing says for sure which way round a mask is meant, so a mask's fault counts only if no way is free of one."""
    heard: list[tuple[Bench, list[Diagnostic]]] = []
    shapes, reason = list(inputs.shapes_to_try()), ""
    for conventions in inputs.conventions():
        for each in shapes:
            bench = Bench(inputs, each, conventions)
            reason = bench.tape.failure or "its outputs changed their shape on smaller inputs"
            if not bench.tape.failure and _has_the_traced_outputs(bench, each):
                shapes = [each]
                heard.append((bench, _findings(bench, causal)))
                break
        if heard and not any(_doubts(heard[-1][1])):
            break
    if not heard:
        message = f"no real run was made, since {_over_budget(inputs) or reason}; so {_UNSEEN}"
        return Testimony([Diagnostic("note", "check-skipped", message)])
    bench, best = min(heard, key=lambda each: _doubts(each[1]))
    sure = [each for _, found in heard for each in found if each.code not in _HANG_ON_THE_MASKS]
    by_place = {(each.code, each.location): each for each in (*sure, *best)}
    cleared = bench.cleared - {code for code, _ in by_place}
    return Testimony(list(by_place.values()), frozenset(cleared), was_heard=True, observed=bench.observed)


def _doubts(found: list[Diagnostic]) -> tuple[int, bool]:
    """What another reading of the masks might do away with: how many warnings, and whether probes were skipped."""
    warnings = sum(each.code in _HANG_ON_THE_MASKS and each.severity == "warning" for each in found)
    return warnings, any(each.code == "check-skipped" for each in found)


def _over_budget(inputs: Inputs) -> str:
    work = inputs.work_at(inputs.subject.shapes)
    over = (
        f"one would take over {most:,.0f} {what.replace('_', '-')}"
        for need, most, what in zip(work, BUDGET, work._fields)
        if need > most
    )
    return next(over, "")


def _has_the_traced_outputs(bench: Bench, shapes: Shapes) -> bool:
    """On an image that is too small, `view(-1, 784)` may still run, and make one row of several samples."""
    subject = bench.subject
    batch = bench.inputs.batch_in(subject.shapes)
    return shapes == subject.shapes or all(
        len(new.shape) == len(old) and (old[:1] != (batch,) or new.shape[0] == bench.batch)
        for new, old in zip(bench.tape.outputs, subject.output_shapes)
    )


def _findings(bench: Bench, causal: list[tuple[str, int]]) -> list[Diagnostic]:
    """One fault often trips several probes. The first to show a line keeps it."""
    found = list(singular_points(bench))
    if any(map(has_nan, bench.tape.outputs)) and not found:
        return [Diagnostic("note", "check-skipped", f"a real run on made-up values gave NaN, so {_UNSEEN}")]
    leaks: list[Callable[[Bench], Iterable[Diagnostic]]] = [leaked_padding, blind_attention]
    if causal or not is_cleared_at_once(bench):
        leaks[:0] = mixed_samples, partial(leaked_future, demanded=causal)
    for probe in leaks:
        if seen := list(probe(bench)):
            found += seen
            if any(each.severity == "warning" for each in seen):
                break
    found += [*misnormalised(bench), *random_in_eval(bench), *stuck_at_zero(bench)]
    kept: list[Diagnostic] = []
    for each in found:
        shown = {at[:2] for told in kept for at in (told.location, *(p.location for p in told.places)) if at}
        is_an_echo = each.code in ("attention-axis", "leaks-padding", "leaks-future")
        if not (is_an_echo and each.location and each.location[:2] in shown):
            kept.append(each)
    return kept
