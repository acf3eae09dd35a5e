"""Draws nested skips as a U: down the left, up the right, and each skip level between the two.

A feature pyramid is the same, with a layer on each skip and an output beside each level.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from modelviz.render.picture.layout.column.assembly import column
from modelviz.render.picture.layout.column.rows import Plan, Rows
from modelviz.render.picture.layout.foot import with_foot
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.piece import Piece, Rect
from modelviz.render.picture.view import Link, View

_GAP = 26
_BETWEEN_ARMS = 70
_MOST_ON_A_SKIP = 4
_MOST_STRAYS = 2
"""More skips than this from one level to another, beside those that run straight across, tangle a figure."""


class Rung(NamedTuple):
    """A skip, from one place on the main path to a later one."""

    start: int
    end: int
    leaving: Link
    arriving: Link
    through: Sequence[str] = ()
    """The members on its way."""


class U(NamedTuple):
    members: Members
    rungs: list[Rung]
    foot: list[str]
    """What stands under it: a head that takes all its levels, and what follows that."""


def rungs_of(members: Members) -> list[Rung]:
    """The skips that lie one inside the other, outermost first. There are none unless they make a U."""
    if len(members.main) < 4 or len(members.links) <= len(members.all):
        return []
    place = {member: index for index, member in enumerate(members.main)}
    of = members.of
    ways = [([link], [link], list[str]()) for link in members.links]
    for group in members.connected([member for member in members.all if member not in place]):
        into = [link for member in group for link in members.into[member]]
        ways.append((into, [link for member in group for link in members.out_of[member]], group))
    skips: dict[int, Rung] = {}
    spans: list[tuple[int, int, bool]] = []
    for into, out_of, group in ways:
        leaving = [link for link in into if of[link.source] in place]
        arriving = [link for link in out_of if of[link.target] in place]
        ends = [place[of[link.target]] for link in arriving] or [
            place[of[link.source]] for link in leaving[-1:]
        ]
        spans += ((place[of[link.source]], max(ends), bool(group and arriving)) for link in leaving)
        if leaving and len({of[link.target] for link in arriving}) == 1:
            rung = Rung(
                place[of[leaving[0].source]], place[of[arriving[0].target]], leaving[0], arriving[0], group
            )
            gates = members.paths.boxes[rung.arriving.target].title == "×"
            if rung.end > max(rung.start + 1, skips.get(rung.start, rung._replace(end=0)).end) and not gates:
                skips[rung.start] = rung
    best: list[list[Rung]] = []
    for rung in sorted(skips.values(), key=lambda rung: rung.start)[:200]:
        outer = (
            nest
            for nest in best
            if rung.end < nest[-1].end and len(rung.leaving.shape) == len(nest[-1].leaving.shape)
        )
        best.append([*max(outer, key=len, default=[]), rung])
    rungs = max(best, key=lambda nest: (len(nest), nest[0].end - nest[0].start), default=[])
    if len(rungs) < 2 or 3 * (rungs[0].end - rungs[0].start) < len(members.main):
        return []
    if len(rungs) == 2 and len(members.main) - rungs[-1].end > 5 * (rungs[-1].start + 1):
        return []  # nearly all of it would run upwards
    outermost, innermost = rungs[0].leaving.shape, rungs[-1].leaving.shape
    resized = sum(a != b for a, b in zip(outermost, innermost))
    own = {(rung.start, rung.end) for rung in rungs}
    across = (
        sum(  # a line that only passes one box by is no stray, and one with layers on its way counts twice
            any(start <= rung.start < end or start < rung.end <= end for rung in rungs)
            * (2 if has_layers and (start, end) not in own else 1)
            for start, end, has_layers in spans
            if end > start + 2 or (start, end) in own
        )
    )
    if members.view.compact and across - len(rungs) > _MOST_STRAYS:
        return []
    if any(len(rung.through) > _MOST_ON_A_SKIP for rung in rungs):
        return []
    levels = max(len({rung.leaving.shape for rung in rungs}), len({rung.arriving.shape for rung in rungs}))
    return rungs if levels > 2 or resized > 1 else []


def u_of(members: Members) -> U | None:
    """The pyramid that the members make up to where its levels are collected, or else the U that they all make."""
    for takes_levels in _takes_several_sizes, _joins_branches:
        if foot := _foot(members, [member for member in members.all if takes_levels(members, member)]):
            above = Members(members.part(member for member in members.all if member not in foot))
            if rungs := rungs_of(above):
                return U(above, rungs, foot)
    return U(members, rungs, []) if (rungs := rungs_of(members)) else None


def _foot(members: Members, heads: list[str]) -> list[str]:
    """Heads that share their levels bring the last box of each along, so that one line comes down from a level."""
    of, foot = members.of, set(heads)
    for member in members.all:
        users = {of[link.target] for link in members.out_of[member]}
        is_shared = members.into[member] and len(users) > 1 and users.issubset(heads)
        if is_shared or any(of[link.source] in foot for link in members.into[member]):
            foot.add(member)
    return [member for member in members.all if member in foot]


def _takes_several_sizes(members: Members, member: str) -> bool:
    return len({link.shape[2] for link in members.into[member] if len(link.shape) > 3} - {"1"}) > 2


def _joins_branches(members: Members, member: str) -> bool:
    """Whether it is on the main path, and three or more branches that bring images end in it."""
    ends = {members.of[link.source] for link in members.into[member] if len(link.shape) > 3}
    return sum(len(members.out_of[end]) == 1 for end in ends) > 2 and member in members.main


def has_a_u(view: View) -> bool:
    """Whether it or one of its frames holds one."""
    members = Members(view)
    inner = (members.inside(frame.id) for frame in view.frames if frame.parent is None)
    return bool(u_of(members)) or any(map(has_a_u, inner))


def ladder(members: Members, u: U, plan: Plan) -> Piece:
    piece = _Ladder(u.members, u.rungs, plan).piece()
    return with_foot(piece, members, u.foot, plan) if u.foot else piece


class _Ladder:
    def __init__(self, members: Members, rungs: list[Rung], plan: Plan) -> None:
        self.members, self.rungs = members, rungs
        self._plan = plan
        main = members.main
        starts, ends = [-1, *(rung.start for rung in rungs)], [len(main), *(rung.end for rung in rungs)]
        self.left = [main[a + 1 : b + 1] for a, b in zip(starts, starts[1:])]
        self.right = [main[b:a] for a, b in zip(ends, ends[1:])]
        self.bottom = main[starts[-1] + 1 : ends[-1]]
        self.outputs: list[tuple[str, list[str]]] = []
        """What stands to the right of the U, each with the box that feeds it."""
        self.shared: list[str] = []
        """What feeds several levels, as a time embedding does. It stands between the arms."""
        self._share_out()

    def _share_out(self) -> None:
        members, of = self.members, self.members.of
        taken = {*members.main, *(member for rung in self.rungs for member in rung.through)}
        groups = members.connected([member for member in members.all if member not in taken])
        place = {member: index for index, member in enumerate(members.main)}
        attached: list[tuple[str, list[str]]] = []
        for group in groups:
            feeders = [link.source for m in group for link in members.into[m] if of[link.source] in place]
            users = {of[link.target] for m in group for link in members.out_of[m]} - {*group}
            late = feeders and place[of[feeders[-1]]] > self.rungs[-1].start
            if late and not users and of[feeders[-1]] != members.main[-1]:
                self.outputs.append((feeders[-1], group))
            elif feeders or (len(users) == 1 and users <= place.keys()):
                attached.append((of[feeders[-1]] if feeders else min(users), group))
            else:
                self.shared += group
        tail = self.right[0][1:]
        is_like_them = len(self.outputs) > 1 and len(tail) <= max(len(group) for _, group in self.outputs)
        if tail and is_like_them and all(of[feeder] not in tail for feeder, _ in self.outputs):
            self.outputs.append((members.into[tail[0]][0].source, tail))
            del self.right[0][1:]
        half = len(self.bottom) // 2
        fed = {of[feeder] for feeder, _ in self.outputs}
        centred = len(self.bottom) % 2 == 1 and (not half or self.bottom[half] not in fed)
        self.left.append(self.bottom[:half])
        self.right.append(self.bottom[half + centred :])
        self.bottom = self.bottom[half : half + centred]
        homes = [*self.left, *self.right, self.bottom, *(group for _, group in self.outputs)]
        for member, group in attached:
            next(home for home in homes if member in home).extend(group)

    def _laid(self, members: Sequence[str]) -> Piece:
        return column(self.members.part(members), self._plan) if members else Piece()

    def _evenly(self, groups: Sequence[Sequence[str]]) -> list[Piece]:
        """Pieces that stand above each other, with their boxes of one width."""
        views = [self.members.part(group) for group in groups]
        width = max((Rows(view, self._plan).main_width for view in views if view.boxes), default=0)
        plan = self._plan._replace(least_width=width)
        return [column(view, plan) if view.boxes else Piece() for view in views]

    def piece(self) -> Piece:
        left, middle, right = self._levels()
        whole = Piece()
        whole.add(left, 0, 0)
        whole.add(middle, between := _beside(whole, middle, _GAP), 0)
        bottom = self._laid(self.bottom)
        x = max(_beside(whole, right, _GAP), _beside(left, right, _BETWEEN_ARMS + 50 * bool(self.shared)))
        if not bottom.frames:  # the arms turn into its sides
            x = max(x, left.axis + bottom.width + 2 * _GAP - right.axis)
        whole.add(right, x, 0)
        bypasses = (k for k in self.members.links if k not in right.routes and {*k[:2]} <= right.boxes.keys())
        if any(self.members.paths.next.get(link.source) != link.target for link in bypasses):
            whole.width += _GAP  # on the inside they would cross the skips
        if self.bottom:
            axis = between + middle.axis if self.shared else (left.axis + x + right.axis) // 2
            whole.add(bottom, max(0, axis - bottom.axis), whole.height + _GAP)
        outputs = Piece()
        self.outputs.sort(key=lambda output: whole.boxes[output[0]].top)
        for (feeder, _), piece in zip(self.outputs, self._evenly([group for _, group in self.outputs])):
            level = whole.boxes[feeder].centre[1] - next(iter(piece.boxes.values())).centre[1]
            outputs.add(piece, 0, max(level, outputs.height + _GAP // 2 if outputs.boxes else 0))
        if outputs.boxes:
            whole.add(outputs, _beside(whole, outputs, _GAP), 0)
        whole.axis = left.axis
        return whole

    def _levels(self) -> tuple[Piece, Piece, Piece]:
        """The three columns, with the two ends of each skip, and what is on its way, at one height."""
        ends = [(rung.leaving.source, rung.arriving.target) for rung in self.rungs]
        skips = [*(rung.through for rung in self.rungs), ()]
        arms = self._evenly(self.left), self._evenly(skips), self._evenly(self.right)
        levels = [[down, through, up.upside_down()] for down, through, up in zip(*arms)]
        shared = self._laid(self.shared)
        axes = [max(piece.axis for piece in pieces) for pieces in zip(*levels, [Piece(), shared, Piece()])]
        columns = Piece(axis=axes[0]), Piece(axis=axes[1]), Piece(axis=axes[2])
        shared.between_arms = set(shared.boxes)
        columns[1].add(shared, axes[1] - shared.axis, 0)
        for level, pieces in enumerate(levels):
            down, through, up = (list(piece.boxes) for piece in pieces)
            source, target = (
                ends[level] if level < len(ends) else (down[-1] if down else "", up[0] if up else "")
            )
            anchors = source, through[0] if through else "", target
            present = [(c, p, p.boxes[id].centre[1]) for c, p, id in zip(columns, pieces, anchors) if p.boxes]
            line = max((c.height + (_GAP if c.boxes else 0) + y for c, _, y in present), default=0)
            line = max(line, shared.height + 2 * _GAP) if shared.boxes else line
            for stack, piece, y in present:
                stack.add(piece, stack.axis - piece.axis, line - y)
        return columns


def _beside(placed: Piece, new: Piece, gap: int) -> float:
    """The least x at which `new` is clear to the right of what is placed."""

    def rects(piece: Piece) -> list[Rect]:
        lines = (Rect(*map(min, *route), *map(max, *route)) for route in piece.routes.values())
        return [*piece.boxes.values(), *piece.frames.values(), *piece.labels.values(), *lines]

    ours = rects(placed)
    pairs = ((a, b) for b in rects(new) for a in ours if a.top < b.bottom + 6 and b.top < a.bottom + 6)
    return max(
        0, max((a.right + gap - b.left for a, b in pairs), default=placed.width + gap if new.boxes else 0)
    )
