"""Holds what an op declares of its axes, range and linearity against the values that PyTorch computes for it."""

import itertools

import numpy
import torch

from modelviz.graphlib.ir.op import range_of, routes_of
from modelviz.graphlib.ir.ranges import ANY_VALUE, Range


def as_list(result):
    return [result] if torch.is_tensor(result) else list(result)


def seeded(run, *inputs):
    """The outputs of `run`, with the same weights and noise each time."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return as_list(run(*inputs))


def range_of_values(x):
    if not torch.is_tensor(x):
        return ANY_VALUE if x is None else Range(x, x)
    real = x.detach().double()[~x.isnan()]
    return Range(real.min().item(), real.max().item()) if real.numel() else ANY_VALUE


def range_fault(op, use, inputs, output):
    """Words for an output that leaves the op's range, or None."""
    if not output.numel() or any(torch.is_tensor(x) and x.is_complex() for x in (*inputs, output)):
        return None
    declared, real = range_of(op, use, list(map(range_of_values, inputs))), range_of_values(output)
    slack = [
        max(1e-4, torch.finfo(output.dtype).eps if output.is_floating_point() else 0)
        * (1 + min(abs(end), 1e30))
        for end in declared
    ]
    fits = (
        output.isnan().all() or declared.low - slack[0] <= real.low and real.high <= declared.high + slack[1]
    )
    return None if fits else f"{op!r} gave {real}, outside {declared}"


def reach(routes, use, slot, place):
    """For each element of the output, whether the routes let it read the element at `place` of an input."""
    if routes.regrouping:
        marked = numpy.zeros(use.inputs[0], bool)
        marked[place] = True
        return marked.reshape(routes.regrouping.shape).transpose(routes.regrouping.order).reshape(use.shape)
    allowed = numpy.ones(use.shape, bool)
    for route, size, at in zip(routes.inputs[slot], use.inputs[slot], place):
        if route.to is None:
            allowed &= at in route.reads(0, size)
        else:
            line = numpy.array([at in route.reads(position, size) for position in range(use.shape[route.to])])
            allowed &= line.reshape([-1 if axis == route.to else 1 for axis in range(use.rank)])
    return allowed


def route_fault(op, use, run, inputs, dice, tries=3):
    """Change single elements of the inputs. Words for a change that goes further than the routes allow, or None."""
    routes = routes_of(op, use)
    if routes is None or not numpy.prod(use.shape):
        return None
    before = seeded(run, *inputs)[use.output]
    for (slot, x), _ in itertools.product(enumerate(inputs), range(tries)):
        if not torch.is_tensor(x) or not x.numel():
            continue
        place = tuple(dice.randrange(size) for size in x.shape)
        changed = x.detach().clone()
        if x.is_floating_point():
            changed[place] += dice.choice([-0.4, 3])
        else:  # another of its own values is a valid index too
            changed[place] = x.flatten()[dice.randrange(x.numel())]
        try:
            after = seeded(run, *inputs[:slot], changed, *inputs[slot + 1 :])[use.output]
        except RuntimeError:  # the new value is outside what the op takes
            continue
        moved = (
            ~torch.isclose(before, after, 1e-5, 1e-6, equal_nan=True) & after.isfinite() & before.isfinite()
        )
        if (moved.numpy() & ~reach(routes, use, slot, place)).any():
            return f"{op!r} on {use.inputs}: element {place} of input {slot} moved more than {routes} allows"
    return None


def linearity_fault(op, use, run, inputs):
    """Where an op is linear, give or take a bias, the result at a blend of two inputs is that blend of the results."""
    floats = [slot for slot, x in enumerate(inputs) if x.is_floating_point()]
    groups = {"all": [floats], "each": [[slot] for slot in floats], "first": [floats[:1]], None: []}
    for slots in groups[op.linear_in]:
        others = [torch.randn_like(x) if slot in slots else x for slot, x in enumerate(inputs)]
        blend = [a.lerp(b, 0.3) if slot in slots else a for slot, (a, b) in enumerate(zip(inputs, others))]
        one, other, between = (seeded(run, *each)[use.output] for each in (inputs, others, blend))
        if not torch.allclose(between + 0.0, 0.7 * one + 0.3 * other, 1e-3, 1e-3, equal_nan=True):
            return f"{op!r} on {use.inputs} is not linear in its inputs {slots}"
    return None
