"""Decides which of an imported model's nodes a reader needs, where that differs from what its front end shows."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.described import Described
from modelviz.graphlib.ir.model import Group, Node
from modelviz.graphlib.ir.report import Edge, ModelOutput, NodeReport, Report, Result
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.layers import flowing_into
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.words.names import POSITIONS, as_title, as_variable, is_telling, uncalled

SPLITS = ("chunk", "split", "tensor_split", "unbind")
OUTPUT = "output"
"""The kind of the box that only names an output."""

_DROPS = lazy_pattern("dropout|droppath|stochasticdepth|^identity$")
_ARRANGES = lazy_pattern("permute|rearrange|pad|zeropad(ding)?.d|clamp|repeatinterleave")
_REARRANGES = lazy_pattern("shuffle|patchify|partition|_reverse")
_QUERIES = lazy_pattern(r"(q|query|queries)(_.*)?")
_PRODUCTS = ("matmul", "bmm", "einsum", "baddbmm")
_LARGE = 100
"""In a model of this many layers, even the detailed style has no room for dropout."""

_MOST_NAMED_OUTPUTS = 8


def tidied(report: Report, for_a_figure: bool, names_outputs: bool) -> Report:
    tidy = _Tidy(report)
    tidy.drop_counters()
    tidy.make_copies_agree()
    is_large = sum(not entry.node.plumbing for entry in report.nodes.values()) >= _LARGE
    if for_a_figure or is_large:
        tidy.drop_reads_of_sizes()
        tidy.name_sums_with_constants()
        tidy.name_means()
        tidy.hide(tidy.is_idle if for_a_figure else tidy.does_nothing)
        tidy.show_what_defines_it()
    tidy.show_splits()
    if for_a_figure:
        tidy.hide_batching()
    outputs = list(tidy.outputs_as_boxes() if names_outputs else report.outputs)
    return report._replace(nodes=tidy.nodes, outputs=outputs)


def output_name(output: ModelOutput, report: Report, source: SourceNames) -> str:
    """Its key, or else the variable that it was assigned to. It is empty if neither says anything."""
    if not output.name.startswith(output.node):
        return (
            ""
            if output.name.isdigit() or re.fullmatch(r"out|sample|[a-z]+_\d+", output.name)
            else output.name
        )
    place: Node | Group = report.nodes[output.node].node
    parent = report.nodes[output.node].node.group
    while not (variables := source.variables(place.location)) and parent:  # a block returns it to its caller
        place = report.model.groups[parent]
        parent = place.parent
    return variables[0] if len(variables) == 1 and is_telling(variables[0]) else ""


class _Tidy:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._source = SourceNames()
        self.nodes = dict(report.nodes)
        self._users: dict[str, list[str]] = {}
        for id, entry in self.nodes.items():
            for edge in entry.edges:
                self._users.setdefault(edge.source, []).append(id)

    def drop_counters(self) -> None:
        """A batch norm that is called again takes its own count of batches, which is no flow of data."""

        def counts(source: str, output: int) -> bool:
            node, _, result = self._report.nodes[source]
            return output > 0 and node.op.family == "norm" and result.outputs[output].shape == ()

        for id, (node, edges, result) in self.nodes.items():
            if node.op.family == "norm":
                users = (self.nodes[user].node.op.family for user in self._users.get(id, ()))
                if (
                    len(result.outputs) == 2
                    and counts(id, 1)
                    and "norm" in users
                    and self._only_norms_take(id)
                ):
                    result = result._replace(outputs=result.outputs[:1], ports=())
                kept = tuple(edge for edge in edges if not counts(edge.source, edge.output))
                self.nodes[id] = NodeReport(node, kept, result)

    def _only_norms_take(self, id: str) -> bool:
        users = (self._report.nodes[user] for user in self._users[id])
        takers = (user for user in users if any(edge[:2] == (id, 1) for edge in user.edges))
        is_returned = any((output.node, output.output) == (id, 1) for output in self._report.outputs)
        return not is_returned and all(taker.node.op.family == "norm" for taker in takers)

    def drop_reads_of_sizes(self) -> None:
        """A layer for positions is often handed the tokens only to learn how many there are."""
        reads_only_sizes = cache(self._source.reads_only_sizes)
        for id, entry in self.nodes.items():
            node, edges, _ = entry
            is_for_positions = _encodes_positions(node) or "Rotary" in node.op.kind
            if edges and is_for_positions and reads_only_sizes(node.op.kind, node.location):
                self.nodes[id] = entry._replace(edges=edges[1:])

    def hide_batching(self) -> None:
        """Values that are joined along the batch and split again only pass through the same layers."""
        for id, (node, edges, result) in self.nodes.items():
            if node.op.kind not in ("cat", "concat") or node.op.describe() not in ("", "dim=0") or node.label:
                continue
            later = id
            while later in self._users and self.nodes[later].node.op.kind not in SPLITS:
                later = self._users[later][-1]
            split = self.nodes[later]
            if split.node.op.kind not in SPLITS or split.node.group != node.group or len(edges) < 2:
                continue
            joined = _batches(map(self._report.carried, edges))
            whole = _batches([*result.outputs, self._report.carried(split.edges[0])])
            if joined == _batches(split.result.outputs) and whole[0] == whole[-1] != joined[0]:
                self._set(id, plumbing=True)
                self._set(later, plumbing=True)

    def make_copies_agree(self) -> None:
        """What one line does is shown in every copy or turn, or in none. Otherwise they would not fold.

        A loop's first turn may work on constants, which are plumbing, and a last copy may give what nothing takes.
        """
        lines: dict[Hashable, list[NodeReport]] = {}
        for entry in self.nodes.values():
            if entry.node.location and entry.node.location.line and not entry.result.params:
                lines.setdefault(_line_of(entry.node), []).append(entry)
        looped = {
            self._report.model.groups[id].parent for id in self._report.model.groups if id.endswith("@3")
        }
        for first, *later in lines.values():
            if not first.node.plumbing and len(later) > 1 and later[-1].node.id not in self._users:
                self._set(later[-1].node.id, plumbing=later[-2].node.plumbing)
            elif first.node.plumbing and len(later) > 1 and first.node.group in looped:
                for entry in later:
                    if entry.node.group == first.node.group:
                        self._set(entry.node.id, plumbing=True)

    def hide(self, is_idle: Callable[[NodeReport], bool]) -> None:
        shown = [entry for entry in self.nodes.values() if not (entry.node.plumbing or entry.node.label)]
        busy = {_line_of(entry.node) for entry in shown if not is_idle(entry)}
        for entry in shown:
            if _line_of(entry.node) not in busy:
                self._set(entry.node.id, plumbing=True)

    def does_nothing(self, entry: NodeReport) -> bool:
        """Whether it is dropout, takes a constant that has no value to show, or picks what nothing takes."""
        node, kind = entry.node, entry.node.op.kind.lower().replace("_", "")
        if kind == "sub":  # but not `1 - gate`
            return len(entry.edges) == 2 and self._is_constant(entry.edges[1].source)
        is_by_one = (
            kind in ("mul", "div", "add") and len(entry.edges) == 1 and node.op.describe() in ("", "1")
        )
        return (
            (is_by_one and not entry.result.params)
            or bool(_DROPS.search(kind))
            or (kind == "getitem" and not self._flows_on(node.id))
        )

    def _flows_on(self, id: str) -> bool:
        """Whether anything takes its elements, and not just its shape."""
        users = (self.nodes[user] for user in self._users.get(id, ()))
        return any(edge.source == id for user in users for edge in flowing_into(user))

    def is_idle(self, entry: NodeReport) -> bool:
        """Whether a paper would leave it out: dropout, padding, a constant factor, a mask or a change of layout."""
        node, edges, result = entry
        kind = node.op.kind.lower().replace("_", "")
        if self.does_nothing(entry) or _ARRANGES.fullmatch(kind):
            return True
        if kind == "add" and len(edges) == 1 and [len(param.shape) for param in result.params] == [1]:
            return self.nodes[edges[0].source].node.op.family == "weights"  # the bias of an exported layer
        if kind == "parameter" and not POSITIONS.search(node.id):  # a norm's, or one of many operands
            users = [self.nodes[user.id] for user in self._shown_users(node.id)]
            return bool(users) and all(
                (user.node.op.family == "norm" and result.outputs[0].rank == 1)
                or (len(user.edges) > 3 and user.node.op.family != "shape")
                for user in users
            )
        if result.params or not edges or not result.outputs:
            return False
        ranks = self._report.carried(edges[0]).rank, result.outputs[0].rank
        if kind == "add" and len(edges) == 2 and self._is_a_bias(*edges):
            return True
        if kind in ("mul", "div", "add"):
            return sum(not self._is_a_number(edge) for edge in edges) < 2
        if kind in ("where", "maskedfill"):
            return sum(not self._is_constant(edge.source) for edge in edges) < 2
        if kind == "getitem":  # picking one token is part of the model
            is_a_table = self.nodes[edges[0].source].node.op.kind == "parameter"
            return len(edges) == 1 and (ranks != (3, 2) or is_a_table)
        return (
            ranks[1] != 2
            if kind == "flatten"
            else kind == "einsum" and ranks[0] == ranks[1] and not edges[1:]
        )

    def _is_a_bias(self, value: Edge, added: Edge) -> bool:
        """Whether a constant with one number for each feature is added to what a linear layer gives."""
        *rest, last = self._report.carried(added).shape or (0,)
        return (
            self.nodes[value.source].node.op.kind.lower() == "linear"
            and all(size == 1 for size in rest)
            and (last,) == (self._report.carried(value).shape or ())[-1:]
            and self._is_constant(added.source)
        )

    def _is_a_number(self, edge: Edge) -> bool:
        return self._report.carried(edge).shape == () and self._is_constant(edge.source)

    def _is_constant(self, id: str) -> bool:
        """Whether it is plumbing, as is all that feeds it. A module that only encodes positions counts as data."""
        pending, seen = [id], {id}
        while pending:
            node, edges, result = self._report.nodes[pending.pop()]
            if not node.plumbing or result.parameters != 0 or len(seen) > 50 or _encodes_positions(node):
                return False
            pending += (fresh := {edge.source for edge in edges} - seen)
            seen |= fresh
        return True

    def show_what_defines_it(self) -> None:
        """Positional encodings, splits whose parts have names, shuffles, and a state that begins as zeros."""
        for id, entry in list(self.nodes.items()):
            node, _, result = entry
            if not node.plumbing or id not in self._users:
                continue
            if names := self._names_of_parts(entry):
                self.nodes[id] = entry._replace(result=result._replace(ports=names))
                self._set(id, plumbing=False)
            elif self._is_added_positions(node) or self._is_a_first_state(entry):
                self.nodes[id] = entry._replace(edges=())  # it takes only sizes from what feeds it
                names = () if _encodes_positions(node) else self._source.variables(node.location)
                label = f"{as_variable(names[0])} (initially zero)" if names else None
                self._set(id, plumbing=False, label=label)
            elif label := self._rearrangement(node):
                self._set(id, plumbing=False, label=node.label or label)

    def show_splits(self) -> None:
        """Where the parts go different ways, each layer after a hidden split would seem to take the whole."""
        for id, entry in list(self.nodes.items()):
            node, edges, result = entry
            if not (node.plumbing and edges and node.op.kind.lower() in SPLITS) or node.op.kind == "unbind":
                continue
            ways = [self._takers(id, part) for part in range(len(result.outputs))]
            ways = [way for way in ways if way]
            if (
                len(set(ways)) > 1
                and not all(map(self._leads_to_attention, ways))
                and not self._is_constant(id)
            ):
                ports = self._names_of_parts(entry) or result.ports
                self.nodes[id] = entry._replace(result=result._replace(ports=ports))
                self._set(id, plumbing=False)

    def _takers(self, id: str, output: int) -> frozenset[str]:
        """The shown nodes that one of its outputs feeds."""
        users = (self.nodes[user] for user in self._users.get(id, ()))
        direct = (user.node for user in users if any(edge[:2] == (id, output) for edge in flowing_into(user)))
        return frozenset(
            each.id for node in direct for each in (self._shown_users(node.id) if node.plumbing else [node])
        )

    def _leads_to_attention(self, ids: Iterable[str]) -> bool:
        """Whether attention or a product is a few steps on, with no projection between, as it is from a query."""
        seen = set(pending := list(ids))
        for id in pending:
            op = self.nodes[id].node.op
            if op.family == "weights" or len(seen) > 30:
                continue
            if op.family == "attention" or op.kind.lower() in _PRODUCTS:
                return True
            pending += (fresh := sorted({user.id for user in self._shown_users(id)} - seen))
            seen.update(fresh)
        return False

    def _names_of_parts(self, entry: NodeReport) -> tuple[str, ...]:
        """Of a split, unless it is that of attention into queries, keys and values."""
        names = self._source.variables(entry.node.location) if entry.node.op.kind in SPLITS else ()
        are_named = len(names) == len(entry.result.outputs) > 1 and not _QUERIES.fullmatch(names[0])
        return names if are_named and self._shown_users(entry.node.id) else ()

    def _is_added_positions(self, node: Node) -> bool:
        return _encodes_positions(node) and any(user.op.kind == "add" for user in self._shown_users(node.id))

    def _is_a_first_state(self, entry: NodeReport) -> bool:
        """Whether it is a sequence of zeros that a block adds to."""
        node, _, result = entry
        if node.op.kind not in ("zeros", "zeros_like", "new_zeros") or result.outputs[0].rank != 3:
            return False
        takers = (self.nodes[user].node for user in self._users[node.id])
        return any(
            each.op.kind == "add" and each.group != node.group and not each.plumbing for each in takers
        )

    def _rearrangement(self, node: Node) -> str:
        """The name of the function in which it moves axes, if that is a step such as a channel shuffle."""
        function = self._source.function(node.location) if node.op.kind in ("transpose", "permute") else None
        if function and _REARRANGES.search(function.name) and self._shown_users(node.id):
            return as_title(function.name)
        return ""

    def name_sums_with_constants(self) -> None:
        """A table of positions is often a buffer, which is no node. Only the source tells what is added."""
        for id, (node, edges, _) in self.nodes.items():
            is_a_sum = node.op.kind == "add" and not (node.plumbing or node.label)
            adds_a_constant = is_a_sum and sum(not self._is_constant(edge.source) for edge in edges) == 1
            if adds_a_constant and any(map(POSITIONS.search, self._source.mentioned(node.location))):
                self._set(id, plumbing=False, label="Add positional encoding")
            elif adds_a_constant and any(self.nodes[edge.source].node.op.kind == "eye" for edge in edges):
                self._set(id, plumbing=False, label="Add identity")

    def name_means(self) -> None:
        """`(a + b) / 2` would pass for a sum once its constant is hidden. Only the source has that constant."""
        for id, (node, edges, _) in list(self.nodes.items()):
            if node.op.kind != "div" or len(edges) != 1 or node.label or not node.location:
                continue
            total = self.nodes[edges[0].source]
            is_a_sum = total.node.op.kind == "add" and len(total.edges) == 2 and not total.node.plumbing
            if not is_a_sum or self._users[total.node.id] != [id]:
                continue
            if _halves_a_sum(self._source.function(node.location), node.location.line):
                op = Described("", {}, {}).presented_as("average", family="arithmetic")
                self.nodes[total.node.id] = total._replace(node=total.node._replace(op=op))
                self._set(id, plumbing=True)

    def _shown_users(self, id: str) -> list[Node]:
        """The nodes that it feeds, directly or through plumbing."""
        pending, seen, shown = [id], {id}, []
        while pending:
            for user in self._users.get(pending.pop(), ()):
                if user not in seen:
                    seen.add(user)
                    if self.nodes[user].node.plumbing:
                        pending.append(user)
                    else:
                        shown.append(self.nodes[user].node)
        return shown

    def outputs_as_boxes(self) -> Iterator[ModelOutput]:
        """Each output ends in a box with its name. Those of one line, as a loop's are, share one."""
        report = self._report
        ends = [output for output in report.outputs if self._is_worth_a_box(output)] or list(report.outputs)
        alike: dict[Hashable, list[ModelOutput]] = {}
        for output in ends:
            name = output_name(output, report, self._source)
            key = re.sub(r"\.\d+$", "", name) or _line_of(report.nodes[output.node].node)
            alike.setdefault((key, str(output.tensor)), []).append(output)
        if len(alike) > _MOST_NAMED_OUTPUTS:
            yield from report.outputs
            return
        counts: Counter[str] = Counter()
        for outputs in alike.values():
            name = re.sub(r"\.\d+$", "", output_name(outputs[0], report, self._source)) or "Output"
            name = (
                "Output"
                if name in report.nodes and report.nodes[name].node.op.kind == "input"
                else as_variable(name)
            )
            counts[name] += 1
            id = f"{name} (output {counts[name]})"
            op = Described("", {}, {}).presented_as(OUTPUT, family="other")
            edges = tuple(Edge(each.node, each.output, slot) for slot, each in enumerate(outputs))
            self.nodes[id] = NodeReport(Node(id, op, label=name), edges, Result((outputs[0].tensor,)))
            yield ModelOutput(name, id, 0, outputs[0].tensor)

    def _is_worth_a_box(self, output: ModelOutput) -> bool:
        """Not a hidden state that the model also works on further, nor what nothing in the picture gives."""
        if re.search(r"hidden_state|_output\.", output.name) and self._shown_users(output.node):
            return False
        pending, seen = [output.node], {output.node}
        while pending:
            entry = self.nodes[pending.pop()]
            if not entry.node.plumbing:
                return True
            sources = {e.source for e in flowing_into(entry) if self._report.carried(e).value is None}
            pending += sources - seen
            seen |= sources
        return False

    def _set(self, id: str, plumbing: bool, label: str | None = None) -> None:
        entry = self.nodes[id]
        self.nodes[id] = entry._replace(
            node=entry.node._replace(plumbing=plumbing, label=label or entry.node.label)
        )


def _batches(values: Iterable[Tensor]) -> list[Size | None]:
    return [value.shape[0] if value.shape else None for value in values]


def _halves_a_sum(function: ast.FunctionDef | None, line: int | None) -> bool:
    """Whether the one division on this line is `(a + b) / 2`."""
    steps = (each for each in (ast.walk(function) if function else ()) if isinstance(each, ast.BinOp))
    match [each for each in steps if isinstance(each.op, ast.Div) and each.lineno == line]:
        case [ast.BinOp(left=ast.BinOp(left=first, op=ast.Add()), right=ast.Constant(value=2))]:
            return not isinstance(first, ast.BinOp)
    return False


def _encodes_positions(node: Node) -> bool:
    return node.op.kind[:1].isupper() and bool(POSITIONS.search(node.op.kind))


def _line_of(node: Node) -> Hashable:
    """The same for the calls that one expression makes, in the copies of a block and the turns of a loop."""
    if not (node.location and node.location.line):
        return node.id
    return node.location, node.op.kind, re.sub(r"\d+", "", uncalled(node.group or ""))
