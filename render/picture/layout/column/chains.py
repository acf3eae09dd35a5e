"""Places the slots sideways, one frame at a time, so that equal blocks come out equal.

Slots that follow each other on a path are strung into a chain, which stays straight. The heaviest chain is the
frame's axis. The others stand beside it, the shortest nearest, on the side where they cross the fewest lines.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from modelviz.render.picture.layout.column.untangle import End, untangled

SPACING = 14
"""Between neighbours in a row."""

_LANE_SPACING = 12
_MOST_UNTANGLED = 40


@dataclass(eq=False, repr=False, slots=True)
class Item:
    """A slot or a whole frame, as the frame around it sees it."""

    rows: range
    left: int
    right: int
    """How far it reaches on each side of its x."""
    work: float = 0
    """0 for a line that passes by."""
    order: int = 0
    """Its place in the model."""
    x: int = 0
    is_a_sign: bool = False
    """It has room for one arrow on each side."""
    is_a_tap: bool = False
    """Its line may go on further out."""
    leads_back: bool = False
    """The arrow to the start of a loop leaves it."""
    until: int = 0
    """If its path leaves the frame, the row in which that ends."""


class Tie(NamedTuple):
    """A link between two items of one frame, from `row` to the next."""

    above: Item
    below: Item
    row: int
    start: int
    end: int
    """How far to the right of each item's x it meets that."""
    strength: int
    """The strongest ties are made straight first, and those of strength 0 never."""

    @property
    def offset(self) -> int:
        """It is straight if `below` stands this far to the right of `above`."""
        return self.start - self.end


@dataclass(eq=False, repr=False, slots=True)
class _Chain:
    items: list[Item]
    ties: list[tuple[int, Item, int]] = field(default_factory=list)
    """The links to other chains: the row that each leaves, the item at its other end, and how far from its x."""
    placed: bool = False
    side: int = 0
    """The side of the axis on which it belongs, if it is one of several branches."""


def place(items: Sequence[Item], ties: Sequence[Tie], axis: Sequence[Item]) -> None:
    """Give every item its x. Those in `axis` never share a row, and their chains stand at 0."""
    chains = _strung(items, ties)
    chain_of = _tied(chains, ties)
    sides = _Sides(chain_of, ties)
    for item in axis:
        if not chain_of[item].placed:
            sides.put(chain_of[item], -item.x)
    chains.sort(key=_length)
    residuals = (chain for chain in chains if not (_is_a_source(chain) or any(i.work for i in chain.items)))
    passed = {row for chain in residuals for item in chain.items for row in item.rows}
    for chain in filter(_is_a_source, chains):  # a side input leaves the right to a residual
        chain.side = -1 if chain.items[-1].rows[-1] in passed else 0
    for chain in chains:  # and so does the arrow back in a loop
        chain.side = -1 if any(item.leads_back for item in chain.items) else chain.side
    _order_branches(chains, ties, chain_of)
    near_axis = dict.fromkeys(c for c in chains if any(chain_of[item].placed for _, item, _ in c.ties))
    for first in (*near_axis, *chains):
        pending = [first]
        while pending:
            if not (chain := pending.pop()).placed:
                sides.put(chain, sides.best_for(chain))
                pending += (chain_of[item] for _, item, _ in chain.ties if chain_of[item] not in near_axis)
    if len(axis) == 1 and 1 < len(chains) <= _MOST_UNTANGLED:
        chains.sort(key=lambda chain: sum(item.x for item in chain.items) / len(chain.items))
        if (better := _untangled(chains, ties)) or any(item.is_a_tap for item in items):
            chains = _placed_again(better or chains, ties, axis[0])
        _settle(chains, axis[0])


def _tied(chains: list[_Chain], ties: Sequence[Tie]) -> dict[Item, _Chain]:
    """Tells the chains of the links between them, and gives each item's chain."""
    chain_of = {item: chain for chain in chains for item in chain.items}
    for above, below, row, start, end, _ in ties:
        if chain_of[above] is not chain_of[below]:
            chain_of[above].ties.append((row, below, end - start - above.x))
            chain_of[below].ties.append((row, above, start - end - below.x))
    return chain_of


def _settle(chains: list[_Chain], axis: Item) -> None:
    """A chain whose links all lead further out follows them, as far as there is room. A line follows its frames."""
    items = [item for chain in chains for item in chain.items]
    borders = {1: max(i.x + i.right for i in items), -1: max(i.left - i.x for i in items)}
    for chain in sorted(chains, key=lambda chain: -abs(chain.items[0].x)):
        x = chain.items[0].x
        side = 1 if x > 0 else -1
        is_bare = not any(item.work for item in chain.items)
        ties = [tie for tie in chain.ties if is_bare and len(tie[1].rows) > 1] or chain.ties
        free = min((side * (end.x + offset - x) for _, end, offset in ties), default=0)
        if free <= 0 or axis in chain.items or chain.items[-1].is_a_tap:
            continue
        for item in chain.items:
            edge = side * item.x + (item.right if side > 0 else item.left)
            free = min(free, borders[side] - edge)
            for other in items:
                is_level = other.rows.start < item.rows.stop and item.rows.start < other.rows.stop
                if is_level and side * (other.x - item.x) > 0:
                    free = min(
                        free, side * other.x - (other.left if side > 0 else other.right) - SPACING - edge
                    )
        for item in chain.items:
            item.x += side * max(0, free)


def _untangled(chains: list[_Chain], ties: Sequence[Tie]) -> list[_Chain] | None:
    """The chains from left to right in an order with fewer crossings, if there is one."""
    number = {item: index for index, chain in enumerate(chains) for item in chain.items}
    gaps: dict[int, list[tuple[End, End]]] = {}
    for above, below, row, start, end, _ in ties:
        gaps.setdefault(row, []).append(((number[above], start), (number[below], end)))
    for item in number:  # a frame is as much in the way as a line
        for row in item.rows[:-1]:
            gaps.setdefault(row, []).append(((number[item], 0), (number[item], 0)))
    order = untangled(len(chains), gaps.values())
    return [chains[index] for index in order] if order else None


def _placed_again(order: list[_Chain], ties: Sequence[Tie], axis: Item) -> list[_Chain]:
    """From the axis outwards. The line from a tap is a chain of its own now."""
    middle = next(index for index, chain in enumerate(order) if axis in chain.items)
    chains = {_Chain(order[middle].items): 0}
    for side, others in (1, order[middle + 1 :]), (-1, order[:middle][::-1]):
        for chain in others:
            cuts = [index + 1 for index, item in enumerate(chain.items[:-1]) if item.is_a_tap]
            chains |= {_Chain(chain.items[a:b]): side for a, b in pairwise([0, *cuts, len(chain.items)])}
    for chain in chains:
        first = chain.items[0].x
        for item in chain.items:
            item.x -= first
    sides = _Sides(_tied(list(chains), ties), ties)
    for chain, side in chains.items():
        sides.put(chain, sides.nearest(chain, side) if side else -axis.x)
    return list(chains)


def _length(chain: _Chain) -> tuple[int, bool, int]:
    first, last = chain.items[0], chain.items[-1]
    return last.rows.stop - first.rows.start, _is_a_source(chain), last.until


def _is_a_source(chain: _Chain) -> bool:
    """Whether nothing leads to it, so that it is free to take the side that the lines leave clear."""
    return all(row >= chain.items[0].rows.start for row, _, _ in chain.ties)


def _order_branches(chains: list[_Chain], ties: Sequence[Tie], chain_of: dict[Item, _Chain]) -> None:
    """Branches from or to one place on the axis stand in the model's order, unless that puts a few all on one side."""
    fans: dict[Item, dict[_Chain, Item]] = {}
    for tie in ties:
        chain = chain_of[tie.below]
        if chain_of[tie.above].placed and tie.below.work and (chain.placed or chain.items[0] is tie.below):
            fans.setdefault(tie.above, {})[chain] = tie.below
    joins: dict[Item, dict[_Chain, Item]] = {}
    for tie in ties:
        chain = chain_of[tie.above]
        if chain_of[tie.below].placed and (
            chain.placed or (chain.items[-1] is tie.above and _is_a_source(chain))
        ):
            joins.setdefault(tie.below, {})[chain] = next(
                (item for item in reversed(chain.items) if item.work and item.rows.start <= tie.row),
                tie.above,
            )
    places = {chain: index for index, chain in enumerate(chains)}
    for fan in (*(join for join in joins.values() if len(join) > 3), *fans.values()):
        middle = next((item.order for chain, item in fan.items() if chain.placed), None)
        away = {chain: item.order - (middle or 0) for chain, item in fan.items() if not chain.placed}
        if len(away) > 3 and not min(away.values()) < 0 < max(away.values()):  # half go to each side
            away = {
                chain: 2 * n - len(away) + 1 for n, chain in enumerate(sorted(away, key=away.__getitem__))
            }
        if away and min(away.values()) < 0 < max(away.values()):
            nearest = sorted(away, key=lambda chain: abs(away[chain]))
            for index, chain in zip(sorted(places[chain] for chain in away), nearest):
                chains[index], places[chain], chain.side = chain, index, 1 if away[chain] > 0 else -1


def _strung(items: Sequence[Item], ties: Sequence[Tie]) -> list[_Chain]:
    """Within a chain, each x counts from that of its first item."""
    onward: dict[Item, Tie] = {}
    taken: set[Item] = set()
    for tie in sorted(ties, key=lambda tie: -tie.strength):
        adjacent = tie.above.rows.stop == tie.below.rows.start
        if tie.strength and adjacent and tie.above not in onward and tie.below not in taken:
            onward[tie.above] = tie
            taken.add(tie.below)
    chains = [_Chain([item]) for item in items if item not in taken]
    for chain in chains:
        while step := onward.get(chain.items[-1]):
            step.below.x = step.above.x + step.offset
            chain.items.append(step.below)
    return chains


class _Sides:
    """What stands in each row so far."""

    def __init__(self, chain_of: dict[Item, _Chain], ties: Sequence[Tie]) -> None:
        self._chain_of = chain_of
        self._ties: dict[int, list[Tie]] = {}
        for tie in ties:
            if chain_of[tie.above] is not chain_of[tie.below]:
                self._ties.setdefault(tie.row, []).append(tie)
        self._rows: dict[int, list[Item]] = {}
        self._outermost: dict[tuple[int, int], Item] = {}

    def put(self, chain: _Chain, x: int) -> None:
        chain.placed = True
        for item in chain.items:
            item.x += x
            for row in item.rows:
                self._rows.setdefault(row, []).append(item)
                for side in 1, -1:
                    if side * item.x >= side * self._outermost.get((row, side), item).x:
                        self._outermost[row, side] = item

    def best_for(self, chain: _Chain) -> int:
        """Boxes take the nearer side. A bare line, such as a residual, keeps right unless that is a long way round."""
        has_boxes = any(item.work for item in chain.items)

        def cost(x: int) -> float:
            misplaced = 900 if x * chain.side < 0 else 30 if x < 0 else 0
            return 1000 * self._crossings(chain, x) + abs(x) * (1 if has_boxes else 0.25) + misplaced

        return min((self.nearest(chain, side) for side in (1, -1)), key=cost)

    def nearest(self, chain: _Chain, side: int) -> int:
        """Where it stands on one side. It keeps clear of a box that it ends beside, so that it can turn into that."""
        least = max(self._distances(chain, side), default=0)
        for row, end, offset in chain.ties[:8]:
            if self._chain_of[end].placed and end.work and end.rows == range(row + 1, row + 2):
                edge = side * (end.x + offset) + (end.right if side > 0 else end.left)
                least = edge + SPACING + 1 if abs(least - edge) <= SPACING else least
            elif self._chain_of[end].placed and end.is_a_tap:  # it leaves that by its side, or straight down
                edge = side * end.x + (end.right if side > 0 else end.left)
                least = max(least, edge + SPACING + 1) if least > side * end.x else side * end.x
        return side * least

    def _distances(self, chain: _Chain, side: int) -> Iterator[int]:
        for item in chain.items:
            for row in item.rows:
                if other := self._outermost.get((row, side)):
                    reach = other.right + item.left if side > 0 else other.left + item.right
                    gap = SPACING if item.work or other.work else _LANE_SPACING
                    yield side * (other.x - item.x) + reach + gap

    def _crossings(self, chain: _Chain, x: int) -> int:
        count = 0
        for row, end, offset in chain.ties[:8]:
            if self._chain_of[end].placed:
                low, high = sorted((x, end.x + offset))
                below = {self._chain_of[item] for item in self._rows.get(row + 1, ())[-40:]}
                passing = (item for item in self._rows.get(row, ())[-40:] if self._chain_of[item] in below)
                count += sum(low < item.x < high for item in passing)
                is_below = end.rows.start > row
                for tie in self._ties.get(row, ())[-40:]:  # those that change their x between these rows too
                    if self._chain_of[tie.above].placed and self._chain_of[tie.below].placed:
                        near, far = (tie.above, tie.below) if is_below else (tie.below, tie.above)
                        count += (near.x - x) * (far.x - end.x) < 0
                        count += (
                            is_below and far is end and end.is_a_sign and (near.x - end.x) * (x - end.x) > 0
                        )
        return count
