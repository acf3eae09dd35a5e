"""The checks of a training loop, on logs that are written out here."""

import math

import pytest

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.frontends.torch.script.checks import findings_in
from modelviz.graphlib.frontends.torch.script.events import (
    Backward,
    BackwardFailed,
    Batch,
    Clip,
    End,
    Forward,
    FrozenNorm,
    Log,
    Loss,
    Made,
    NotFinite,
    Pass,
    Schedule,
    Scored,
    Step,
    Tick,
    Unheld,
    Unscale,
)
from modelviz.graphlib.frontends.torch.script.summary import rehearsal_of

HERE, THERE = Location("train.py", 1), Location("train.py", 2)
ONE = frozenset({0})


def loop(change=lambda event: event):
    """Two sound epochs with their validation. `change` gives an event's replacements."""
    events = [Made(HERE, 0, "Adam"), Schedule(HERE, 0, 0, "StepLR", 0.1, 3)]
    for epoch in 0, 100:
        events.append(Pass(HERE, epoch, 0, 50, ("train",), True, "data", range(400)))
        for n in range(epoch, epoch + 10, 2):
            events += [
                Batch(epoch, n),
                Forward(HERE, n, "model", within=epoch, live=1, spread=1.0, rank=4),
                Loss(HERE, n + 1, "cross_entropy", 2.0, shift=1),
                Backward(HERE, "site", 2.0, fed=ONE, calls=frozenset({n})),
                Clip(HERE, 1.0, 3.0),
                Step(HERE, 0, 0.1, 1.0),
            ]
        n = epoch + 50
        events += [
            Pass(THERE, n, 1, 5, ("val_loader",), False, "data", range(400, 440)),
            Batch(n, n),
            Forward(THERE, n, "model", False, False, n, idle=1, spread=1.1, rank=4),
            Scored(frozenset({n})),
            Tick(THERE, 0),
        ]
    changed = map(change, events)
    return Log(each for made in changed for each in (made if type(made) is list else [made]))


def where(kind, at=None, **fields):
    return lambda event: event._replace(**fields) if type(event) is kind and at in (None, event[0]) else event


def instead(kind, make):
    return lambda event: make(event) if type(event) is kind else event


def both(first, second):
    return lambda event: second(first(event))


def said(log):
    return [each.code if each.severity != "note" else f"note {each.code}" for each in findings_in(log)]


def drifting(weight):
    return instead(Forward, lambda e: e._replace(norms=(FrozenNorm(0, True, weight(e.number), e.number),)))


CASES = {
    "sound": (lambda event: event, []),
    "never cleared": (where(Backward, kept=ONE), ["stale-gradient"]),
    "cleared too soon": (where(Step, norm=None), ["lost-gradient"]),
    "cleared between parts": (instead(Backward, lambda e: [e, e]), ["lost-gradient"]),
    "accumulated": (instead(Backward, lambda e: [e, e._replace(kept=ONE)]), []),
    "sharpness-aware": (instead(Backward, lambda e: [e, e._replace(moved=ONE)]), []),
    "a running score": (
        instead(
            Step, lambda e: [e, Forward(THERE, 999, "model", False, True, 0, 1), Scored(frozenset({999}))]
        ),
        ["note wrong-mode"],
    ),
    "another fold": (
        instead(
            Pass,
            lambda e: e._replace(loader=e.number, rows=range(9) if e.number in (0, 150) else range(9, 18)),
        ),
        [],
    ),
    "a closure": (instead(Backward, lambda e: [e._replace(in_step=True)] * 2), []),
    "never stepped": (instead(Step, lambda e: []), ["lost-gradient"]),
    "an optimiser that starts late": (
        both(where(Backward, fed=frozenset({0, 1})), instead(Made, lambda e: [e, Made(THERE, 1, "SGD")])),
        [],
    ),
    "remade": (instead(Made, lambda e: [e, e._replace(optimiser=1, replaces=0)]), ["optimizer-reset"]),
    "a second stage": (instead(Made, lambda e: [e, Made(THERE, 1, "Adam", replaces=0)]), []),
    "clipped after the step": (
        lambda e: [] if type(e) is Clip else [e, Clip(HERE, 1.0, 3.0)] if type(e) is Step else e,
        ["clipping"],
    ),
    "measured after the step": (instead(Step, lambda e: [e, Clip(THERE, math.inf, 3.0)]), []),
    "clipped while scaled": (instead(Clip, lambda e: [e._replace(scale=65536), Unscale(HERE)]), ["clipping"]),
    "a spent iterator": (where(Clip, is_spent=True), ["clipping"]),
    "scheduled by batch": (instead(Batch, lambda e: [e, Tick(HERE, 0, e.within)]), ["schedule"]),
    "a schedule of batches": (
        both(where(Schedule, every=500), instead(Batch, lambda e: [e, Tick(HERE, 0, e.within)])),
        [],
    ),
    "never scheduled": (instead(Tick, lambda e: []), ["schedule"]),
    "scheduled later": (instead(Tick, lambda e: End(steps_schedule=True)), []),
    "waits for a loss to rise": (both(where(Schedule, mode="max"), where(Tick, given=2.0)), ["schedule"]),
    "waits for a negated loss": (both(where(Schedule, mode="max"), where(Tick, given=-2, text="-loss")), []),
    "waits for a score to fall": (
        both(where(Schedule, mode="min"), where(Tick, given=0.5, text="val_acc")),
        ["schedule"],
    ),
    "validated in train mode": (where(Forward, THERE, is_training=True, live=1), ["wrong-mode"]),
    "dropout that samples": (where(Forward, THERE, live=1), []),
    "left in eval mode": (
        instead(Forward, lambda e: e._replace(is_training=False, live=0, idle=1) if e.number > 50 else e),
        ["wrong-mode"],
    ),
    "a probe in eval mode": (where(Forward, is_training=False, live=0, idle=1, is_trainable=False), []),
    "a frozen norm drifts": (drifting(lambda number: 1), ["not-frozen"]),
    "a norm follows an average": (drifting(lambda number: number), []),
    "the same shuffle": (
        instead(Batch, lambda e: e._replace(fingerprint=e.fingerprint % 100)),
        ["data-order"],
    ),
    "no set_epoch": (where(Pass, HERE, sampler_epoch=0), ["data-order"]),
    "validated on training rows": (where(Pass, THERE, rows=range(390, 440)), ["validation-data"]),
    "the training set is scored": (where(Pass, THERE, rows=range(400), names=("train_eval",)), []),
    "scaled otherwise": (where(Forward, THERE, spread=0.3), ["validation-data"]),
    "shifted twice": (where(Loss, shift=2), ["loss-target"]),
    "not shifted": (where(Loss, shift=0, is_causal=True), ["loss-target"]),
    "an autoencoder": (where(Loss, shift=0), ["note loss-target"]),
    "padding": (where(Loss, padding=(0, 0.5)), ["loss-target"]),
    "a constant term": (where(Backward, constant=frozenset(range(200))), ["loss-term"]),
    "an overwritten term": (where(Backward, dropped=frozenset(range(200))), ["loss-term"]),
    "kept graphs": (where(Backward, graphs=9), ["kept-graph"]),
    "a NaN": (where(Backward, value=math.nan), ["not-finite"]),
    "a scaler overflows": (where(Backward, value=math.inf, scale=65536), []),
    "in no optimiser": (instead(Made, lambda e: [e, Unheld(HERE, ("model.0",), 9)]), ["not-optimized"]),
    "unfrozen later": (
        instead(Made, lambda e: [e, Unheld(HERE, ("model.0",), 9), End(adds_groups=True)]),
        ["note not-optimized"],
    ),
}


@pytest.mark.parametrize(("change", "codes"), CASES.values(), ids=CASES)
def test_each_check(change, codes):
    log = loop(change)
    assert said(log) == codes
    assert all(
        each.location and each.help and any(map(str.isdigit, each.evidence)) for each in findings_in(log)
    )


def test_a_nan_is_marked_where_it_was_made():
    log = loop(
        instead(Backward, lambda e: [NotFinite(THERE, "the result of log", 3, 8), e._replace(value=math.nan)])
    )
    assert [each.location for each in findings_in(log)] == [THERE]


def test_a_crash_in_backward_names_the_step_before_it():
    failed = BackwardFailed(HERE, "... has been modified by an inplace operation", ONE)
    (found,) = findings_in(Log([Forward(HERE, 0, "model"), Step(THERE, 0), failed]))
    assert (found.severity, found.places[0].location) == ("error", THERE)


def test_the_table_has_each_phase():
    seen = rehearsal_of(loop())
    assert [phase[:4] for phase in seen.phases] == [
        ("training", "train", 5, 5),
        ("evaluation", "eval", 1, 0),
    ] * 2
    assert (seen.phases[0].loss, seen.unseen) == ((2.0, 2.0), ())
    unscored = instead(Scored, lambda e: [])
    assert rehearsal_of(loop(both(where(Forward, is_training=True), unscored))).unseen == ("an evaluation",)
    assert rehearsal_of(loop(unscored)).unseen == ()  # it samples in eval mode
