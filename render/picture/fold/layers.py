"""The nodes that a picture may show, numbered so that every block is one unbroken range of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.ir.report import Edge, NodeReport, Report
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.source_names import SourceNames

SPLITS = ("chunk", "split", "tensor_split", "unbind")
SUMS_BY_INDEX = ("index_add", "scatter_add")
SCALES = "Learned scale", "LayerScale"
"""The labels of a product with a weight: anywhere, and before a residual sum."""
BLEND = "Blend"
STEPS = (
    "Standard deviation",
    "Weighted sum",
    "Dot product",
    "Square",
    "Pairwise products",
    "Elementwise product",
    "1 − x",
    "Straight-through",
    BLEND,
)
"""The labels of a few operations, which may be only a small part of what a function does."""
RESTORE = "Restore mean and scale"
OUTPUT = "output"
"""The kind of the box that only names an output."""

Feed: TypeAlias = tuple[int, int]
"""A layer's number, and which of its outputs."""

_Feeds: TypeAlias = dict[str, tuple[tuple[str, int], ...]]


class Layers:
    """A report without its plumbing, and with edges bridged across what is left out."""

    def __init__(self, report: Report, plumbing: bool = False) -> None:
        self.report = report
        self.source = SourceNames()
        self._paths: dict[str | None, tuple[str, ...]] = {None: ()}
        self._bridged: _Feeds = {}
        self._parameters: dict[str, Size] = {}
        self.entries = list(report.nodes.values())
        if not plumbing and any(entry.node.plumbing for entry in self.entries):
            self._hide_plumbing()
        self.entries.sort(
            key=lambda entry: entry.node.op.family != "input" or bool(entry.edges or entry.node.group)
        )
        if not report.model.dialect.is_native:
            self.entries = self._gathered(self._shared_first(), 0)
        self.numbers = {entry.node.id: number for number, entry in enumerate(self.entries)}
        self.diagnostics: dict[int, list[Diagnostic]] = {}
        for diagnostic in report.diagnostics:
            if diagnostic.node in self.numbers:
                self.diagnostics.setdefault(self.numbers[diagnostic.node], []).append(diagnostic)

    def feeds(self, number: int) -> list[Feed]:
        entry = self.entries[number]
        if not self._bridged:
            return [(self.numbers[id], output) for id, output, _ in entry.edges]
        return [(self.numbers[id], output) for id, output in self._bridged[entry.node.id]]

    def arguments(self, group: str) -> dict[int, tuple[int, str]]:
        """For each layer whose value a module is called with, the place and the name of that parameter."""
        found: dict[int, list[tuple[int, str]]] = {}
        groups = self.report.model.groups
        for at, (name, id) in enumerate(groups[group].arguments if group in groups else ()):
            sources = [id] if id in self.numbers else [source for source, _ in self._bridged.get(id, ())]
            if len(set(sources)) == 1:
                found.setdefault(self.numbers[sources[0]], []).append((at, name))
        # Of the parts of a split, nothing says which parameter takes which.
        return {n: first for n, (first, *more) in found.items() if not (more and self.kind(n) in SPLITS)}

    def kind(self, number: int) -> str:
        return self.entries[number].node.op.kind.lower()

    def family(self, number: int) -> Family:
        return self.entries[number].node.op.family

    def weighs(self, number: int) -> bool:
        """Whether it uses weights: its own, another layer's, or hidden ones."""
        return bool(self.entries[number].result.params) or self.entries[number].node.id in self._parameters

    def takes_a_constant(self, number: int) -> bool:
        """Whether one of its inputs is hidden, and made from nothing that is shown."""
        return any(self.is_constant(edge.source) for edge in self.entries[number].edges)

    def has_a_constant_operand(self, number: int) -> bool:
        """Of an operator with one arrow, which might also take two pieces of one value."""
        is_a_number = len(self.entries[number].edges) == 1
        return len(self.feeds(number)) == 1 and (is_a_number or self.takes_a_constant(number))

    def is_constant(self, id: str) -> bool:
        return id not in self.numbers and not self._bridged[id]

    def users(self, number: int) -> list[NodeReport]:
        """The nodes that take its first output directly, hidden or not."""
        return self._users.get((self.entries[number].node.id, 0), [])

    def used_outputs(self, number: int) -> set[int]:
        users = range(number + 1, self.last_use[number] + 1)
        return {output for user in users for source, output in self.feeds(user) if source == number}

    def take_one_each(self, numbers: range) -> bool:
        """Whether each of these layers is fed by just one value, so that no paths join among them."""
        return all(len(self.feeds(number)) == 1 for number in numbers)

    def is_chain(self, numbers: Sequence[int]) -> bool:
        """Whether these neighbours are one layer with weights, and the norm and activation after that."""
        if (
            not 1 < len(numbers) <= 4
            or self.family(numbers[0]) != "weights"
            or self.kind(numbers[0]) == "parameter"
        ):
            return False
        return all(
            self.feeds(n) == [(n - 1, 0)] and self.family(n) in ("norm", "activation") for n in numbers[1:]
        )

    def path(self, group: str | None) -> tuple[str, ...]:
        """The ids of the groups around and including `group`, outermost first."""
        return self._paths[group] if group in self._paths else self._all_paths[group]

    def parameters(self, start: int, stop: int) -> Size:
        """Trainable scalars in a range of layers, with those of the hidden weights that feed them."""
        entries, hidden = self.entries[start:stop], self._parameters
        own = sizes.total([entry.result.parameters for entry in entries])
        return own + sizes.total([hidden.get(entry.node.id, 0) for entry in entries]) if hidden else own

    def given(self, feed: Feed, level: int) -> list[Tensor]:
        """What `feed` has become, through hidden plumbing, as it leaves the group `level` deep around it."""
        values = (self.report.nodes[id].result.outputs[output] for id, output in self.leaving(feed, level))
        return list({str(each): each for each in values}.values())

    def leaving(self, feed: Feed, level: int) -> list[tuple[str, int]]:
        """The nodes that give those values, and which of their outputs."""
        entry = self.entries[feed[0]]
        group, found = self.path(entry.node.group)[:level], []
        pending = [(entry.node.id, feed[1])] if level and self._bridged else []
        seen = set()
        while pending:
            id, output = pending.pop()
            for user in self._users.get((id, output), ()):
                if self.path(user.node.group)[:level] != group:
                    value = self.report.nodes[id].result.outputs[output]
                    found += [(id, output)] if value.value is None else []
                elif user.node.id not in self.numbers and user.node.id not in seen:
                    seen.add(user.node.id)
                    pending += ((user.node.id, index) for index in range(len(user.result.outputs)))
        return found or [(entry.node.id, feed[1])]

    @cached_property
    def _users(self) -> dict[tuple[str, int], list[NodeReport]]:
        users: dict[tuple[str, int], list[NodeReport]] = {}
        for entry in self.report.nodes.values():
            for edge in flowing_into(entry):
                users.setdefault((edge.source, edge.output), []).append(entry)
        return users

    def is_residual(self, number: int) -> bool:
        """Whether it joins a value with something that was computed from that value."""
        first, *pending = sorted(source for source, _ in self.feeds(number))
        seen = set(pending)
        while pending and first not in seen and len(seen) < 500:
            sources = {source for source, _ in self.feeds(pending.pop()) if source >= first} - seen
            seen |= sources
            pending += sources
        return first in seen

    @cached_property
    def last_use(self) -> list[int]:
        """For each layer, the last one that it feeds, or else itself."""
        last = list(range(len(self.entries)))
        for number in range(len(last)):
            for source, _ in self.feeds(number):
                last[source] = number
        return last

    @cached_property
    def before_weights(self) -> set[int]:
        """The layers that have weights, and all that feed them."""
        found: set[int] = set()
        for number in reversed(range(len(self.entries))):
            if number in found or self.weighs(number):
                found.update([number, *(source for source, _ in self.feeds(number))])
        return found

    @cached_property
    def with_features_last(self) -> set[tuple[Size, ...] | None]:
        """The shapes that a layer norm takes, or a linear layer straight from another layer."""
        nodes = self.report.nodes
        return {
            self.report.carried(edges[0]).shape
            for node, edges, _ in self.entries
            if edges
            and (
                node.op.kind == "LayerNorm"
                or (node.op.kind == "Linear" and not nodes[edges[0].source].node.plumbing)
            )
        }

    @cached_property
    def _all_paths(self) -> dict[str | None, tuple[str, ...]]:
        paths = self._paths
        for group in self.report.model.groups.values():
            paths[group.id] = (*paths[group.parent], group.id)[: 2 * limits.NESTING]
        return paths

    def _named_feeds(self, entry: NodeReport) -> Sequence[tuple[str, int]]:
        return self._bridged[entry.node.id] if self._bridged else [edge[:2] for edge in entry.edges]

    def _hide_plumbing(self) -> None:
        report = self.report
        faults = (found for found in report.diagnostics if found.severity != "note")
        needed = {id for found in faults for id in (found.node, found.origin)}
        needed.update(output.node for output in report.outputs)
        users: dict[str, set[str | None]] = {}
        for entry in self.entries:
            for edge in entry.edges:
                if edge.output:
                    users.setdefault(edge.source, set()).add(entry.node.group)
        # What hands several values to several blocks, as rotary tables are, would pass for a residual if bridged.
        needed.update(id for id, groups in users.items() if len(groups) > 2 and report.nodes[id].edges)
        hidden = {id for id, entry in report.nodes.items() if entry.node.plumbing and id not in needed}
        for id, entry in report.nodes.items():
            feeds: dict[tuple[str, int], None] = {}
            for edge in flowing_into(entry) if id in hidden else entry.edges:
                if edge.source not in hidden:
                    feeds[edge.source, edge.output] = None
                elif report.carried(edge).value is None:  # sizes read off a tensor are no flow of data
                    feeds.update(dict.fromkeys(self._bridged[edge.source]))
            self._bridged[id] = tuple(feeds)
        user: dict[str, str] = {}
        for id, entry in reversed(list(report.nodes.items())):
            shown = user.get(id) if id in hidden else id
            if shown is not None:
                user.update((edge.source, shown) for edge in entry.edges)
                if shown != id and entry.result.parameters != 0:
                    self._parameters[shown] = self._parameters.get(shown, 0) + entry.result.parameters
        self.entries = [entry for entry in self.entries if entry.node.id not in hidden]

    def _shared_first(self) -> list[NodeReport]:
        """Exporters compute a mask inside the first block that needs it, which would make that block differ."""
        loose: set[str] = set()
        uses: Counter[str] = Counter()
        for entry in self.entries:
            id, sources = entry.node.id, {source for source, _ in self._named_feeds(entry)}
            uses.update(sources)
            weighs = entry.result.params or id in self._parameters
            if entry.node.group is None and not weighs and sources <= loose:
                loose.add(id)
        early: set[str] = set()
        for entry in reversed(self.entries):
            id = entry.node.id
            if id in early or (id in loose and (uses[id] > 1 or entry.node.op.family == "input")):
                early.update([id, *(source for source, _ in self._named_feeds(entry))])
        return sorted(self.entries, key=lambda entry: entry.node.id not in early)

    def _gathered(self, entries: list[NodeReport], level: int) -> list[NodeReport]:
        """`entries` in an order that keeps each group together, unless values leave it and come back."""

        def owner(entry: NodeReport) -> tuple[str, ...]:
            return self.path(entry.node.group)[level : level + 1] or ("", entry.node.id)

        stretches = [key for key, _ in groupby(entries, owner)]
        if len(stretches) > len(set(stretches)):
            import networkx

            owners = {entry.node.id: owner(entry) for entry in entries}
            graph: networkx.DiGraph[tuple[str, ...]] = networkx.DiGraph()
            graph.add_nodes_from(stretches)
            for entry in entries:
                feeding = (owners[id] for id, _ in self._named_feeds(entry) if id in owners)
                graph.add_edges_from((source, owners[entry.node.id]) for source in feeding)
            knots = networkx.condensation(graph)
            knot = knots.graph["mapping"]
            last = {knot[key]: index for index, key in enumerate(stretches)}
            order = networkx.lexicographical_topological_sort(knots, key=last.__getitem__)
            place = {each: index for index, each in enumerate(order)}
            entries = sorted(entries, key=lambda entry: place[knot[owners[entry.node.id]]])
        return [
            entry
            for key, members in groupby(entries, owner)
            for entry in (self._gathered(list(members), level + 1) if len(key) == 1 else members)
        ]


def flowing_into(entry: NodeReport) -> Sequence[Edge]:
    """Less those from which it takes only a shape or a dtype, as `zeros_like` and `view_as` do."""
    kind = entry.node.op.kind if entry.node.plumbing else ""
    if kind.endswith("_like") or kind.startswith("new_"):
        return ()
    return [edge for edge in entry.edges if not edge.slot] if kind.endswith(("_as", "Like")) else entry.edges
