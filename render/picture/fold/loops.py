"""Tells whether copies are the turns of a loop, and what counts them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.layers import SPLITS, Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.names import uncalled

_PICKS = ("getitem", "select", "narrow", *SPLITS)


def share_weights(first: range, later: range, layers: Layers) -> bool:
    """Whether the later copy uses the weights of the first, and has none of its own."""
    owners = [param.owner for number in later for param in layers.entries[number].result.params]
    return bool(owners) and all(layers.numbers.get(owner or "", -1) in first for owner in owners)


def sharing_alike(begin: int, size: int, copies: int, layers: Layers) -> int:
    """How many copies go by before one borrows other weights than the second does. A loop ends there."""

    def owners(copy: int) -> list[int]:
        entries = layers.entries[begin + copy * size : begin + (copy + 1) * size]
        return [layers.numbers.get(p.owner, -1) for entry in entries for p in entry.result.params if p.owner]

    second = owners(1) if copies > 2 else []
    for copy in range(2, copies) if second else ():
        own, shift = owners(copy), (copy - 1) * size
        if len(own) != len(second) or any(new not in (old, old + shift) for old, new in zip(second, own)):
            return copy
    return copies


def are_apart(run: Part, layers: Layers) -> bool:
    """Whether it is a block whose second copy takes nothing from the first."""
    sources = (source for number in run.ranges[1] for source, _ in layers.feeds(number))
    return bool(run.children) and not any(source in run.ranges[0] for source in sources)


def lead_apart(one: range, other: range, layers: Layers) -> bool:
    """Whether two calls give one shape to different layers, so that on one box nothing would tell their wires apart."""
    ends = one[-1], other[-1]
    first, second = (
        {uncalled(user.node.id) for user in layers.users(end) if user.result.params} for end in ends
    )
    return first != second and len({str(layers.entries[end].result.outputs) for end in ends}) == 1


def counted_by(run: Part, layers: Layers) -> str | None:
    """The named size that was tried at this many turns, if the loop picks along it or its turns are joined into it."""
    report, first = layers.report, run.ranges[0]
    steps = {entry.node.id: entry for entry in layers.entries[first.start : first.stop]}
    for entry in (pending := list(steps.values())):
        hidden = (report.nodes[edge.source] for edge in entry.edges if edge.source not in steps)
        for source in (each for each in hidden if each.node.plumbing or each.node.op.kind in SPLITS):
            pending.append(steps.setdefault(source.node.id, source))
    joins = (layers.entries[use] for use in layers.last_use[first.start : first.stop] if use >= run.stop)

    def taken(entry: NodeReport) -> set[str]:
        return _names(map(report.carried, entry.edges[:1]))

    def moves(pick: NodeReport) -> bool:
        """Unlike `x[:, -1]`, which is the same place in every turn."""
        index = layers.source.subscript(pick.node.location)
        return not index or bool(re.search(r"(?!None)\b[^\W\d]", index))

    picks = (each for each in steps.values() if each.node.op.kind in _PICKS and moves(each))
    names = {name for each in picks for name in taken(each) - _names(each.result.outputs)}
    names |= {name for each in joins for name in _names(each.result.outputs) - taken(each)}
    trials = report.model.trial_sizes
    for name in sorted(names):
        if name in trials and trials[name] - run.copies in (0, 1):
            return name if trials[name] == run.copies else f"({name} − 1)"
    return None


def _names(values: Iterable[Tensor]) -> set[str]:
    return {name for value in values for size in value.shape or () for name in sizes.names_in(size)}
