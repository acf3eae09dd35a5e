"""What a box or a frame says of its weights: how many train, and which are frozen, shared or adapters."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.wording import amount, parameter_count
from modelviz.render.text.styled import clipped

SHARED = "shared weights"

_STATE = lazy_pattern(r"mean|var|count|tracked")
_LEARNERS = ("weights", "attention", "recurrent", "norm")
_ADAPTERS = {
    "LoRA": lazy_pattern(r"(?<![a-z])lora", re.IGNORECASE),
    "adapter": lazy_pattern("adapter", re.IGNORECASE),
}


class Said(NamedTuple):
    counts: list[str]
    marks: list[str]
    """The same without numbers, for a picture that has none."""
    sharing: list[str]


def frozen_in(entry: NodeReport) -> Size:
    """The weights that are kept from training. Running statistics and buffers never did train."""
    node, _, result = entry
    if node.op.kind == "buffer" or (node.trainable and node.op.family not in _LEARNERS):
        return 0
    trains = any(param.trainable for param in result.params)
    return sizes.total(
        param.scalars
        for param in result.params
        if not (param.trainable or param.owner or _STATE.search(param.name))
        and (not trains or param.name.endswith(("weight", "kernel")))
    )


class Weights:
    def __init__(self, outline: Outline) -> None:
        self._layers = layers = outline.layers
        self._trainable = cache(layers.parameters)
        self._frozen: dict[int, Size] = {}
        self._owners: dict[int, int] = {}
        """For a layer that is drawn, the other one whose weights it uses."""
        self._is_a_twin: dict[int, bool] = {}
        """Whether that one is only drawn for a later copy, which has the weights."""
        lent: dict[int, set[int]] = {}
        for number, entry in enumerate(layers.entries):
            for param in entry.result.params:
                if not param.trainable and number not in self._frozen:
                    self._frozen[number] = frozen_in(entry)
                if param.owner in layers.numbers:
                    user, owner = map(outline.shown_for, (number, layers.numbers[param.owner]))
                    if user != owner:
                        self._owners[user] = owner
                        self._is_a_twin[user] = param.owner != layers.entries[owner].node.id
                        lent.setdefault(owner, set()).add(layers.numbers[param.owner])
        self._frozen = {number: count for number, count in self._frozen.items() if count != 0}
        self._in_order = list(self._frozen)
        self.all_shared = cache(self._all_shared)
        self._users = sorted(self._owners)
        twins = (
            Counter(map(outline.shown_for, filter(self._owns, range(len(layers.entries))))) if lent else {}
        )
        by_all = {owner for owner, copies in lent.items() if len(copies) >= twins.get(owner, 0)}
        self._lenders = sorted((owner, user) for user, owner in self._owners.items() if owner in by_all)
        """One layer may be drawn for copies of which only some share their weights. It doesn't count."""

    def _owns(self, number: int) -> bool:
        return any(not param.owner for param in self._layers.entries[number].result.params)

    def frozen(self, start: int, stop: int) -> Size:
        return sizes.total(self._frozen[number] for number in _within(self._in_order, start, stop))

    def of(self, first: Part, last: Part) -> Said:
        """Of the parts from `first` to `last`."""
        start, stop = first.start, last.stop
        trainable, frozen = self._trainable(start, stop), self.frozen(start, stop)
        each, sharing = "", self._sharing(start, stop)
        if sharing and first.children and not self.all_shared(first):
            sharing = [f"partly {sharing[0]}"]
        if first.copies > 1 and (trainable != 0 or frozen != 0):
            one = self._trainable(start, start + first.period), self.frozen(start, start + first.period)
            if one == (trainable, frozen):
                sharing = [SHARED]
            elif (one[0] * first.copies, one[1] * first.copies) == (trainable, frozen):
                (trainable, frozen), each = one, " each"
        if frozen == 0:
            words = parameter_count(trainable)
            return Said([words + each] if words else [], [], sharing)
        if trainable == 0:
            return Said([f"{amount(frozen)} frozen{each}"], ["frozen"], sharing)
        adapter = self._adapter(start, start + first.period)
        counts = [
            f"{amount(trainable)} {f'in {adapter}' if adapter else 'trainable'}",
            f"{amount(frozen)} frozen{each}",
        ]
        return Said(counts, [f"frozen + {adapter}" if adapter else "partly frozen"], sharing)

    def briefly(self, part: Part, last: Part) -> list[str]:
        """Only what holds for all of it."""
        said = self.of(part, last)
        shared = [SHARED] * any(not word.startswith("partly") for word in said.sharing)
        entries = self._layers.entries[part.start : last.stop] if part.is_stage else ()
        weighted = [entry.result.params for entry in entries if entry.result.params]
        owners = (self._layers.numbers.get(params[0].owner or "", -1) for params in weighted)
        if 3 * sum(owner >= part.start for owner in owners) >= 2 * len(weighted) > 0:
            return [SHARED]  # its later blocks are its first one again
        if part.is_called_again:  # its caption says so
            shared = []
        params = [p for entry in self._layers.entries[part.start : last.stop] for p in entry.result.params]
        if params and all(p.owner and not p.trainable for p in params):  # a later call of a frozen module
            said = said._replace(marks=["frozen"])
        lenders = {owner for owner, _ in self._lenders}
        if any(self._owners[user] not in lenders for user in _within(self._users, part.start, last.stop)):
            shared = []  # the other layer has no such mark, so this one would be a riddle
        return [*(mark for mark in said.marks if not mark.startswith("partly")), *shared]

    def _all_shared(self, part: Part) -> bool:
        """Whether every layer with weights in `part` has them in common with a layer outside it."""
        start, stop = part.start, part.start + part.period
        shared = {
            near
            for pair in self._owners.items()
            for near, far in (pair, pair[::-1])
            if start <= near < stop and not start <= far < stop
        }
        entries = self._layers.entries
        return bool(shared) and all(n in shared for n in range(start, stop) if entries[n].result.params)

    def _adapter(self, start: int, stop: int) -> str | None:
        """What the weights that train beside frozen ones are called, if all are adapters."""
        ids = [entry.node.id for entry in self._layers.entries[start:stop] if entry.result.parameters != 0]
        return next((word for word, name in _ADAPTERS.items() if ids and all(map(name.search, ids))), None)

    def _sharing(self, start: int, stop: int) -> list[str]:
        users = [user for user in _within(self._users, start, stop) if not start <= self._owners[user] < stop]
        if users:
            entries = self._layers.entries
            owners = [entries[self._owners[user]].node for user in users]
            paths = [(*self._layers.path(owner.group), owner.id) for owner in owners]
            common = [ids[0] for ids in zip(*paths) if len(set(ids)) == 1]
            is_named = common and not any(self._is_a_twin[user] for user in users)
            return [f"shares {clipped(common[-1], 40)}" if is_named else "shares weights"]
        lent = self._lenders[bisect_left(self._lenders, (start,)) : bisect_left(self._lenders, (stop,))]
        return ["shared"] if any(not start <= user < stop for _, user in lent) else []


def _within(numbers: Sequence[int], start: int, stop: int) -> Sequence[int]:
    return numbers[bisect_left(numbers, start) : bisect_left(numbers, stop)]
