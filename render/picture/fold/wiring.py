"""Tells whether neighbours with the same layers are wired so that one drawing is true of them all."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part


def wired_alike(begin: int, size: int, most: int, layers: Layers) -> tuple[int, list[int]]:
    """How many copies of `size` layers are wired as the first is, and which of its layers get a value handed on."""
    feeds = layers.feeds
    carried: dict[tuple[int, int], tuple[int, int]] = {}
    takers: dict[tuple[int, int], int] = {}
    for copy in range(1, most):
        base = begin + copy * size
        for number in range(base, base + size):
            before, now = feeds(number - size), feeds(number)
            if (
                copy == 1 and len(now) > len(before) and not layers.report.model.dialect.is_native
            ):  # the state began as None or zeros
                for new in now:
                    if begin <= new[0] < base:
                        takers.setdefault(new, number - size)
                now = [new for new in now if not begin <= new[0] < base]
            if len(before) != len(now):
                return copy, [*takers.values()]
            for old, new in zip(before, now):
                shifted = new == (old[0] + size, old[1]) and old[0] >= begin
                shared = new[0] == old[0] < begin
                handed_on = copy == 1 and old[0] < begin <= new[0] < base
                if not (shifted or shared or (handed_on and carried.setdefault(old, new) == new)):
                    return copy, [*takers.values()]
                if handed_on:
                    takers.setdefault(new, number - size)
        if takers and _is_tapped(begin, base, size, layers):
            return copy, [*takers.values()]
    return most, [*takers.values()]


def _is_tapped(begin: int, base: int, size: int, layers: Layers) -> bool:
    """Whether a later layer takes from the copy before `base` but not from all, which one frame can't show."""
    last_use = layers.last_use
    uses = zip(last_use[begin : begin + size], last_use[base - size : base], last_use[base : base + size])
    return any(
        before >= base + size
        and not (
            first == before == now or _are_collected((first, now if first == before else before), layers)
        )
        for first, before, now in uses
    )


def _are_collected(takers: Sequence[int], layers: Layers) -> bool:
    """Whether one line of code takes the values of these copies, and no layer with weights sees them again."""
    places = {layers.entries[number].node.location for number in takers}
    return len(places) == 1 and None not in places and layers.before_weights.isdisjoint(takers)


def goes_on(begin: int, size: int, last: range, layers: Layers) -> bool:
    """Whether the `last` layers are fed as those of the copy before, and nothing later takes from only that."""
    feeds, last_use = layers.feeds, layers.last_use
    is_wired = all(
        feeds(number) == [(n + size * (n >= begin), index) for n, index in feeds(number - size)]
        for number in last
    )
    uses = zip(last_use[begin : begin + size], last_use[last.start - size : last.start])
    return is_wired and not any(first != before >= last.stop for first, before in uses)


def meet(parts: Sequence[Part], period: int, layers: Layers) -> bool:
    """Whether copies that stand side by side, such as heads, all go into one layer, or into a running sum."""
    size, last_use = parts[period].start - parts[0].start, layers.last_use
    uses = [max(last_use[copy.start : copy.start + size]) for copy in parts[::period]]
    return len(set(uses)) == 1 or (period > 1 and all(use < parts[-1].stop for use in uses[:-1]))
