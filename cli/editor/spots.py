"""Finds the stretches of a file that stand for layers, and what flows through each."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from modelviz.cli.editor.page import Page, Point
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.native.file.edits import layers_in
from modelviz.graphlib.frontends.native.file.yaml_tree import Map, read_tree
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes.tensor import Tensor

_Place: TypeAlias = tuple[int | None, int | None, int | None]
"""A `Location` less its file."""


class Use(NamedTuple):
    """One run of a layer, a block or a call."""

    id: str
    kind: str
    nodes: Sequence[NodeReport]
    takes: Sequence[Tensor]
    gives: Sequence[Tensor]


class Spot(NamedTuple):
    start: Point
    end: Point
    hint_at: Point | None
    uses: Sequence[Use]


def spots_in(page: Page, is_python: bool, report: Report, is_here: Callable[[str], bool]) -> list[Spot]:
    """`page` is the text that was checked, and `is_here` tells its file from the others in `report`."""
    uses = _Uses(report, is_here)
    try:
        return list(_in_python(page, uses) if is_python else _in_a_model_file(page, uses))
    except (Malformed, SyntaxError, ValueError, RecursionError):
        return []


class _Uses:
    def __init__(self, report: Report, is_here: Callable[[str], bool]) -> None:
        self._report, groups = report, report.model.groups
        self.is_built = report.model.dialect.is_native
        self._parts: dict[_Place, dict[str | None, list[NodeReport]]] = defaultdict(lambda: defaultdict(list))
        """At each place, the nodes of each outermost group that was called there, and under None the others."""
        self._readers: dict[tuple[str, int], list[str | None]] = defaultdict(list)

        def place(at: Location | None) -> _Place | None:
            return at[1:] if at and is_here(at.file) else None

        for id, entry in report.nodes.items():
            owners: dict[_Place | None, str | None] = dict.fromkeys(
                map(place, (entry.node.location, entry.node.made_at))
            )
            group = entry.node.group
            while group is not None and group in groups:
                owners[place(groups[group].location)] = group
                group = groups[group].parent
            for at, owner in owners.items():
                if at:
                    self._parts[at][owner].append(entry)
            for edge in entry.edges:
                self._readers[edge.source, edge.output].append(id)
        for output in report.outputs:
            self._readers[output.node, output.output].append(None)

    def at(self, place: _Place) -> list[Use]:
        parts, groups = self._parts.get(place, {}), self._report.model.groups
        uses = [self._use(id, groups[id].kind, nodes) for id, nodes in parts.items() if id]
        loose = parts.get(None, [])
        last = loose[-1].node.op.kind if loose else ""
        if all(each.node.op.kind == last or each.node.op.kind[:1].isupper() for each in loose):
            runs = [[each] for each in loose]
        else:  # a library's function makes several calls. A run of it ends where a result leaves it.
            ids, runs = {each.node.id for each in loose}, [[]]
            for each in loose:
                runs[-1].append(each)
                if each is not loose[-1] and each.node.op.kind == last and self._leaving(each, ids):
                    runs.append([])
        return uses + [self._use(run[-1].node.id, run[-1].node.op.kind, run) for run in runs]

    def _use(self, id: str, kind: str, nodes: Sequence[NodeReport]) -> Use:
        ids = {each.node.id for each in nodes}
        arriving = {edge[:2]: edge for each in nodes for edge in each.edges if edge.source not in ids}
        gives = [tensor for each in nodes for tensor in self._leaving(each, ids)] if len(nodes) > 1 else []
        takes = [self._report.carried(edge) for edge in arriving.values()]
        return Use(id, kind, nodes, takes, gives or nodes[-1].result.outputs)

    def _leaving(self, entry: NodeReport, ids: set[str]) -> list[Tensor]:
        readers = (
            self._readers.get((entry.node.id, index), ()) for index in range(len(entry.result.outputs))
        )
        return [tensor for tensor, each in zip(entry.result.outputs, readers) if not ids.issuperset(each)]


def _in_a_model_file(page: Page, uses: _Uses) -> Iterator[Spot]:
    root = read_tree(page.text.encode(), "").root
    for _, layers in layers_in(root):
        for index, (entry, (start, end)) in enumerate(zip(layers, layers.marks)):
            first, last = (start.line + 1, start.column + 1), (end.line + 1, end.column + 1)
            hint_at = last
            if isinstance(entry, Map) and first[0] < last[0] and page.line(first[0])[start.column] != "{":
                ends = (marks[2] for marks in entry.marks.values() if marks[2].line == start.line)
                hint_at = next(((mark.line + 1, mark.column + 1) for mark in ends), last)
            yield Spot(first, last, hint_at, uses.at(layers.locate(index)[1:]))


def _in_python(page: Page, uses: _Uses) -> Iterator[Spot]:
    def point(line: int | None, offset: int | None) -> Point:  # Python counts bytes
        return line or 0, len(page.line(line or 0).encode()[:offset].decode(errors="ignore")) + 1

    def place_of(node: ast.expr | ast.stmt) -> _Place:
        start, end = point(node.lineno, node.col_offset), point(node.end_lineno, node.end_col_offset)
        name = node.func if isinstance(node, ast.Call) else node
        if isinstance(name, ast.Attribute) and name.end_lineno != node.lineno:  # Python points at the name
            start = point(name.end_lineno, (name.end_col_offset or 0) - len(name.attr.encode()))
        return *start, end[1] if end[0] == start[0] else None

    tree = ast.parse(page.text)
    hinted: set[ast.expr | None] = set()
    taken: set[_Place] = set()
    for node in ast.walk(tree):  # the outer ones come first
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return):
            hinted.update(node.value.elts if isinstance(node.value, ast.Tuple) else [node.value])
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Sequential"):
            hinted.update(node.args)
        if not isinstance(
            node,
            ast.Call | ast.BinOp | ast.UnaryOp | ast.Subscript | ast.Compare | ast.Attribute | ast.AugAssign,
        ):
            continue
        start, end = point(node.lineno, node.col_offset), point(node.end_lineno, node.end_col_offset)
        place = place_of(node)
        if (
            uses.is_built
            and isinstance(node, ast.Call)
            and isinstance(node.func, ast.Call)
            and not uses.at(place)
        ):
            place = place_of(node.func)  # the builder notes where a layer is made, as in mv.Dense(2)(x)
        if place not in taken and (found := uses.at(place)):
            taken.add(place)
            yield Spot(start, end, end if node in hinted or isinstance(node, ast.AugAssign) else None, found)
