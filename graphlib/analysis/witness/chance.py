"""In eval mode, no layer may be skipped and no value dropped at random. Noise that is added is taken as meant."""

from __future__ import annotations

from collections.abc import Iterator

import numpy

from modelviz.graphlib.analysis.witness.bench import Bench, has_weights, is_finite
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.tape import Array, Event, Tape

CODE = "eval-dropout"
_SEEDS = range(1, 7)
_LONGEST_WAY = 32


def random_in_eval(bench: Bench) -> Iterator[Diagnostic]:
    coins = [event for event in bench.tape.events if event.role == "coin" and bench.is_users(event)]
    uses = {use: coin for coin in reversed(coins) if (use := _use_of(coin, bench))}
    for seed in _SEEDS if uses else ():
        tape = bench.run(seed=seed)
        if tape.failure or not (amount := _distance(bench.tape, tape)):
            continue
        skips = sum(map(has_weights, tape.events)) != sum(map(has_weights, bench.tape.events))
        if coin := (uses.get("branch") if skips else uses.get("drop")):
            what = "skips layers" if skips else "drops values"
            message = f"this {what} at random even after model.eval(), so predictions are random"
            evidence = f"in eval mode, two runs on the same input differed by {amount:.2g}"
            yield bench.warning(CODE, coin, message, evidence, "draw only if self.training")
            return


def _use_of(coin: Event, bench: Bench) -> str | None:
    """ "branch" if Python decides by it, and "drop" if it becomes zeros and ones that multiply a layer's result."""
    if not coin.outputs:
        return "branch"
    if coin.outputs[0].is_signal:  # the model itself gives the odds, so it samples
        return None
    waiting = list(coin.outputs)
    for array in waiting:
        for event in bench.readers.get(array, ()):
            if event.role == "read":
                return "branch"
            scales = event.role == "multiply" or event.name == "masked_fill"
            if (
                scales
                and _is_two_valued(array)
                and any(each.is_learned and each.inputs for each in event.inputs)
            ):
                return "drop"
            if event.role != "index" and len(waiting) < _LONGEST_WAY:
                waiting += [each for each in event.outputs if not each.is_signal]
    return None


def _is_two_valued(array: Array) -> bool:
    return array.elements is not None and len(numpy.unique(array.elements[array.elements != 0])) <= 1


def _distance(first: Tape, second: Tape) -> float:
    pairs = [
        (a.elements, b.elements)
        for a, b in zip(first.outputs, second.outputs)
        if a.is_float and a.shape == b.shape and a.elements is not None and b.elements is not None
        if is_finite(a) and is_finite(b)
    ]
    return max((float(abs(a - b).max(initial=0)) for a, b in pairs), default=0)
