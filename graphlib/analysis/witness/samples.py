"""In eval mode, one sample must not move another's output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy

from modelviz.graphlib.analysis.witness.bench import Bench, ancestors, ends_of
from modelviz.graphlib.analysis.witness.inputs import BUDGET
from modelviz.graphlib.analysis.witness.leaks import Comparison, Cut, Leak
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.tape import Array, Elements, Event

CODE = "mixes-samples"
_RARE_BATCH = 5
_STATISTICS = ("sum", "reduction", "norm", "softmax")
_ALONG_A_SEQUENCE = ("attention", "recurrent")
_ON_EACH_ELEMENT = ("elementwise", "multiply", "divide", "join")


def mixed_samples(bench: Bench) -> Iterator[Diagnostic]:
    """A recurrence along the batch carries only the first sample onward, and `h[-1]` only the last."""
    cleared, observed = bench.cleared, bench.observed
    if (
        any(each.name == "roll" for each in bench.tape.events) and bench.batch > 1
    ):  # by 3, it would spare 3 samples
        larger = bench.inputs.with_batch(bench.shapes, _RARE_BATCH)
        other = bench.at(larger) if bench.inputs.is_within(larger, BUDGET) else bench
        bench = bench if other.tape.failure else other
    ends = _ends_with_samples(bench) if bench.batch > 1 else []
    for sample in (0, bench.batch - 1) if ends else ():
        if (comparison := _with_another_sample(bench, bench.inputs.batch_axes, sample)) is None:
            return
        if any(map(comparison.has_escaped, ends)):
            leak = next((leak for leak in comparison.leaks_to(ends) if not _is_meant(leak, bench)), None)
            if leak and bench.is_users(leak.origin) and _is_the_batch(leak, bench) and _recurs(leak, bench):
                yield _as_far_as_known(_warning(leak, bench), leak, bench)
            elif leak:
                observed.append(
                    bench.warning(CODE, leak.origin, "", _evidence(leak, bench), "", path=leak.events)
                )
            return
        if sample and any(map(comparison.has_changed, ends)):
            cleared.add(CODE)


def _with_another_sample(bench: Bench, names: Iterable[str], sample: int) -> Comparison | None:
    changed, inputs, cut = {}, bench.inputs, Cut(bench.batch, sample, is_time=False)
    for name in names:
        axis, array = inputs.batch_axes[name], bench.values[name]
        changed[name] = inputs.changed(name, array, axis, cut.changed)
        if inputs.kinds[name] == "mask" and inputs.is_padding_shaped(name):
            row = numpy.moveaxis(changed[name], axis, 0)[sample]
            row.flat[(row.size + 1) // 2 :] = bench.conventions[name].padding
    tape = bench.run(changed)
    return None if tape.failure else Comparison(bench.tape, tape, cut)


def _batch_axis(end: Array, bench: Bench) -> int | None:
    places = (*bench.inputs.batch_axes.values(), 0)
    return next((at for at in places if end.shape[at : at + 1] == (bench.batch,)), None)


def _ends_with_samples(bench: Bench) -> list[Array]:
    """A loss takes rows in which the samples are folded with their positions."""
    return [
        end
        for end in ends_of(bench.tape)
        if _batch_axis(end, bench) is not None
        or (end not in bench.tape.outputs and end.shape[0] % bench.batch == 0)
    ]


def _again(leak: Leak, bench: Bench, names: Iterable[str]) -> Leak | None:
    """What the same change does on `bench`, to these inputs."""
    comparison = _with_another_sample(bench, names, bench.batch - 1 if leak.comparison.cut.start else 0)
    return next(comparison.leaks_to(_ends_with_samples(bench)), None) if comparison else None


# What mixes the samples on purpose


def _is_meant(leak: Leak, bench: Bench) -> bool:
    origin, comparison = leak.origin, leak.comparison
    moved = [each for each in origin.inputs if comparison.has_changed(each)]
    is_chosen = origin.role == "index" and any(each.inputs and not each.is_float for each in origin.inputs)
    is_drawn = any(each.is_random and not each.inputs for each in origin.inputs)
    rounded = (each for event in bench.tape.events if event.role == "round" for each in event.inputs)
    is_rounded = any(map(comparison.has_escaped, rounded)) or not all(each.is_float for each in leak.reached)
    is_in_pairs = all(each.is_signal for each in moved) and comparison.cut.is_in_pairs(
        comparison.changed(leak.path[0])
    )
    attends = (
        origin.role == "product" and len(leak.path[0].shape) > 2 and "softmax" in _roles(leak.events[:5])
    )
    return (
        origin.role == "batch statistics"
        or is_chosen  # as by the edges of a graph
        or is_drawn  # mixup
        or is_rounded  # a quantiser's scale, or an expert's capacity
        or (is_in_pairs and not (attends and bench.inputs.is_batch_named))  # a contrastive loss
        or _is_a_feature_of_the_batch(leak)
        or _is_a_batch_norm(leak)
        or "loss" in _roles(leak.events)
    )


def _roles(events: Iterable[Event]) -> set[str]:
    return {event.role for event in events}


def _is_a_batch_norm(leak: Leak) -> bool:
    """Written out: each feature is centred, and divided by its spread."""
    statistics = [
        each
        for each in leak.reached
        if each.source and each.source.role in ("sum", "reduction") and sum(n > 1 for n in each.shape) == 1
    ]
    names = {each.source.name for each in statistics if each.source}
    return (
        leak.path[0] in statistics
        and len(statistics) > 1
        and bool(names & {"mean", "var_mean", "std_mean", "sum"})
    )


def _is_a_feature_of_the_batch(leak: Leak) -> bool:
    """A GAN's critic is shown the spread of the batch as one more channel."""
    if leak.origin.role not in ("sum", "reduction"):
        return False
    events = leak.events
    joins = next((at for at, event in enumerate(events) if event.role == "join"), None)
    return joins is not None and not _roles(events[:joins]) & {"product", "convolution"}


# Whether the first axis, which nobody has named, is the batch


def _is_the_batch(leak: Leak, bench: Bench) -> bool:
    inputs, origin = bench.inputs, leak.origin
    if inputs.is_batch_named:
        return True
    main = next(iter(inputs.batch_axes))
    outputs = [each for each in bench.tape.outputs if each.shape and leak.path[0] in ancestors([each])]
    if not leak.end.is_learned or any(_batch_axis(each, bench) is None for each in outputs):
        return False  # a bag, whose instances are weighed and then summed
    is_one_elements_doing = origin.role in _ON_EACH_ELEMENT
    if len(inputs.batch_axes) > 1 and not is_one_elements_doing and not _again(leak, bench, [main]):
        return False  # the other input may be shared by all the samples
    shape = bench.shapes[main]
    if len(shape) < (2 if inputs.kinds[main] == "tokens" else 3):
        return origin.role in _STATISTICS or origin.role == "move"  # it may be one sequence
    if (origin.role in _STATISTICS and shape[0] < shape[1]) or (
        origin.role == "move" and any(_folds_before(leak))
    ):
        return True
    return not _keeps_the_second_axis_apart(bench, main)


def _keeps_the_second_axis_apart(bench: Bench, main: str) -> bool:
    """Then the inputs may be `[time, batch]`."""
    cut = Cut(bench.shapes[main][1], 0, is_time=False)
    tape = bench.run({main: bench.inputs.changed(main, bench.values[main], 1, cut.changed)})
    if tape.failure or cut.size < 2:
        return True
    return not any(map(Comparison(bench.tape, tape, cut).has_escaped, _ends_with_samples(bench)))


def _recurs(leak: Leak, bench: Bench) -> bool:
    """With another number of samples, sizes that agreed by chance no longer do."""
    seen = [each.shape for event in leak.events for each in (*event.inputs, *event.outputs)]
    shapes = bench.inputs.with_batch(
        bench.shapes, bench.inputs.another_batch([*bench.shapes.values(), *seen])
    )
    other = bench.at(shapes) if bench.inputs.is_within(shapes, BUDGET) else None
    if other is None or other.tape.failure:
        is_a_masks_doing = any(
            not each.is_signal and leak.comparison.has_changed(each) for each in leak.origin.inputs
        )
        return bench.inputs.is_batch_named or (is_a_masks_doing and leak.origin.role == "elementwise")
    again = _again(leak, other, bench.inputs.batch_axes)
    if again is None or _is_meant(again, other):
        return False
    all_pairs = (
        any(n % each.batch**2 == 0 for n in its.path[0].shape)
        for each, its in ((bench, leak), (other, again))
    )
    return not all(all_pairs)


# The warning


def _evidence(leak: Leak, bench: Bench) -> str:
    sample, amount = leak.movement(_batch_axis(leak.end, bench))
    whose = "another sample" if sample is None else f"sample {sample}"
    return f"in eval mode, changing sample {leak.comparison.cut.start} moved the output for {whose} by {amount:.2g}"


def _warning(leak: Leak, bench: Bench) -> Diagnostic:
    origin, evidence = leak.origin, _evidence(leak, bench)
    folds = [(event, "the samples are folded with another axis here") for event in _folds_before(leak)]
    edit = bench.proved_edit([origin], lambda edited: _again(leak, edited, bench.inputs.batch_axes) is None)
    is_a_masks_doing = any(not each.is_signal and leak.comparison.has_changed(each) for each in origin.inputs)
    if is_a_masks_doing and origin.role in _ON_EACH_ELEMENT:
        message = (
            "the mask's batch axis meets another axis here, so a sample is masked by the masks of others"
        )
        help = "give the mask an axis of 1 for each axis that it lacks, as in mask[:, None, None, :]"
    elif origin.role == "move" or (origin.role in _ON_EACH_ELEMENT and folds):
        message = (
            f"{origin.name} puts one sample's values in another's place, so the samples depend on each other"
        )
        help = (
            "keep the axes in one order wherever the batch is folded, repeated and unfolded"
            if folds
            else "leave the batch axis where it is"
        )
    else:
        message = f"{origin.name} reads across the batch, so a sample's result depends on the other samples"
        help = "work along an axis within the sample"
        if origin.role in _ALONG_A_SEQUENCE:
            help = "give it the batch and the sequence in the order that it expects"
    others = [
        *folds,
        *((each.source, "the mask is made here") for each in origin.inputs if not each.is_signal),
    ]
    return bench.warning(CODE, origin, message, evidence, edit.help if edit else help, others, leak.events)


def _folds_before(leak: Leak) -> Iterator[Event]:
    """For each input of the origin, the call that last put its samples on one axis with something else."""
    comparison = leak.comparison
    for array in filter(comparison.has_changed, leak.origin.inputs):
        fold = None
        while array.source and _is_folded(comparison.changed(array), comparison.cut):
            fold = array.source
            earlier = [each for each in fold.inputs if comparison.has_changed(each)]
            if not earlier:
                break
            array = earlier[0]
        if fold:
            yield fold


def _is_folded(changed: Elements, cut: Cut) -> bool:
    ways = (numpy.moveaxis(changed, at, 0) for at, size in enumerate(changed.shape) if size == cut.size)
    return all(rows[cut.spared].any() for rows in ways)


def _as_far_as_known(found: Diagnostic, leak: Leak, bench: Bench) -> Diagnostic:
    """A first axis with a name of its own may count anything, unless a convolution has taken it for the batch."""
    name, events = bench.inputs.strange_name, bench.tape.events
    if not name or any(
        each.role == "convolution" and each.inputs[0].shape[0] == bench.batch for each in events
    ):
        return found
    message = f"{leak.origin.name} reads across {name}; no axis is known as the batch, so that may be meant"
    help = f"if {name} counts the samples, call it batch"
    return found._replace(severity="note", code="check-skipped", message=message, help=help, evidence=None)
