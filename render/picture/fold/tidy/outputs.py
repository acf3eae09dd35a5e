"""Names a model's outputs, and gives each a box."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.described import Described
from modelviz.graphlib.ir.model import Group, Node
from modelviz.graphlib.ir.report import Edge, ModelOutput, NodeReport, Report, Result
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.layers import OUTPUT, flowing_into
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.tidy.draft import Draft, line_of
from modelviz.render.picture.fold.words.names import as_variable, is_telling

_MOST_NAMED_OUTPUTS, _FEW_ALIKE = 8, 4
_STATES = ("hx", "cx", "hidden", "state")
_OF_A_PART = lazy_pattern(r"^(out_)?(enc|dec)(oder)?(_level\d+)?$")
"""A variable that is named after what gave it, and not for what it holds."""
_NESTED = lazy_pattern(r"outputs?\.[a-z]")
"""A library also hands on all that an inner model returned."""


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
    is_a_name = len(variables) == 1 and (
        is_telling(variables[0].removeprefix("dec_")) or re.fullmatch(r"[a-w]\d", variables[0])
    )
    return variables[0] if is_a_name and not _OF_A_PART.search(variables[0]) else ""


def outputs_as_boxes(draft: Draft) -> Iterator[ModelOutput]:
    """Each output ends in a box with its name. Those of one line, as a loop's are, share one."""
    report = draft.report
    ends = [output for output in report.outputs if _is_worth_a_box(draft, output)] or list(report.outputs)
    ends = [output for output in ends if not _NESTED.search(output.name.removeprefix(output.node))] or ends
    ends = _without_by_products(draft, ends)
    names = _names(draft)
    if len({re.sub(r"\.\d+$", "", names[output.name]) for output in ends}) > _MOST_NAMED_OUTPUTS:
        ends = [each for each in ends if not _is_intermediate(draft, each)] or ends
    _hide_what_only_the_others_need(draft, ends)
    stems = Counter(re.sub(r"\.\d+$", "", names[output.name]) for output in ends)
    lines = Counter(line_of(report.nodes[output.node].node) for output in ends)
    alike: dict[Hashable, list[ModelOutput]] = {}
    for output in ends:
        name = names[output.name]
        stem = re.sub(r"\.\d+$", "", name)
        line = line_of(report.nodes[output.node].node)
        key = stem or (line if lines[line] > 2 else output.name)
        is_one_of_many = stems[stem] > _FEW_ALIKE and (stem or len({str(each.tensor) for each in ends}) == 1)
        alike.setdefault(stem if is_one_of_many else (key, str(output.tensor)), []).append(output)
    if len(alike) > _MOST_NAMED_OUTPUTS:
        yield from report.outputs
        return
    counts: Counter[str] = Counter()
    for outputs in alike.values():
        name = re.sub(r"\.\d+$", "", names[outputs[0].name]) or "Output"
        is_an_input = name in report.nodes and report.nodes[name].node.op.kind == "input"
        name = (
            ("New " + as_variable(name).lower() if name in _STATES else "Output")
            if is_an_input
            else as_variable(name)
        )
        counts[name] += 1
        id = f"{name} (output {counts[name]})"
        op = Described("", {}, {}).presented_as(OUTPUT, family="other")
        edges = tuple(Edge(each.node, each.output, slot) for slot, each in enumerate(outputs))
        is_mixed = len({str(each.tensor) for each in outputs}) > 1
        is_counted = is_mixed or len({line_of(report.nodes[each.node].node) for each in outputs}) > 1
        label, tensor = (
            f"{name} × {len(outputs)}" if is_counted else name,
            Tensor() if is_mixed else outputs[0].tensor,
        )
        draft.nodes[id] = NodeReport(Node(id, op, label=label), edges, Result((tensor,)))
        yield ModelOutput(name, id, 0, outputs[0].tensor)


def _without_by_products(draft: Draft, outputs: list[ModelOutput]) -> list[ModelOutput]:
    """Less the transpose of another output, and the statistics of an input by which the model scales it."""
    if len(outputs) < 2:
        return outputs
    values = {(each.node, each.output) for each in outputs}
    used = draft.behind(each.node for each in outputs if each.node in draft.after_weights)

    def is_one(output: ModelOutput) -> bool:
        node, edges, _ = draft.nodes[output.node]
        if node.op.kind in ("t", "transpose") and edges[0][:2] in values:
            return True
        origin = draft.origin(Edge(output.node, output.output, 0)).source
        return origin not in draft.after_weights and origin in used and _is_a_statistic(output)

    return [each for each in outputs if not is_one(each)] or outputs


def _is_a_statistic(output: ModelOutput) -> bool:
    """Whether it has kept an axis of size 1, and at most one number for each sample and channel."""
    shape = output.tensor.shape or ()
    return 1 in shape[1:] and sum(size != 1 for size in shape[1:]) < 2


def _is_intermediate(draft: Draft, output: ModelOutput) -> bool:
    return bool(draft.shown_users(output.node) or re.search("hidden_state|intermediate", output.name))


def _hide_what_only_the_others_need(draft: Draft, kept: Sequence[ModelOutput]) -> None:
    """Without its output, such a layer would lead nowhere. A repeat's last copy keeps what the others have."""
    if len(kept) == len(draft.report.outputs) or draft.report.has_errors:
        return
    needed = draft.behind(output.node for output in kept)
    lines = {line_of(draft.nodes[id].node) for id in needed if not draft.nodes[id].result.params}
    modules = {re.sub(r"\d+", "", id) for id in needed}
    for id in draft.behind(draft.returned) - needed:
        node = draft.nodes[id].node
        if (
            node.op.kind != "input"
            and line_of(node) not in lines
            and not (re.search(r"\.\d+\.", id) and re.sub(r"\d+", "", id) in modules)
        ):
            draft.set(id, plumbing=True)


def _names(draft: Draft) -> dict[str, str]:
    """By the name that the report has. Of several outputs, each may be named in the `return` statement."""
    report = draft.report
    names = {output.name: output_name(output, report, draft.source) for output in report.outputs}
    if len(names) == 1:
        return {key: name * is_telling(name) for key, name in names.items()}
    places = [_outermost_call(report, output.node) for output in report.outputs]
    returned = draft.source.returned(places[0]) if places else []
    for (key, node, *_), name in zip(report.outputs, returned) if len(returned) == len(names) else ():
        is_a_name = (is_telling(name) or re.fullmatch(r"[a-wz]\d|[hc]x", name)) and not _OF_A_PART.search(
            name
        )
        names[key] = names[key] or name * bool(
            is_a_name and name not in report.model.groups and name != report.nodes[node].node.op.kind.lower()
        )
    calls: dict[str, dict[str, list[str]]] = {}
    for (key, name), place in zip(names.items(), places):
        if not name:
            calls.setdefault(draft.source.callee(place), {})[key] = draft.source.arguments(place)
    for callee, given in calls.items():  # one module for several values, as a discriminator is
        differing = [each for each in zip(*given.values()) if all(each) and len(set(each)) == len(given) > 1]
        if callee and differing:
            stem = "" if callee in ("cat", "stack") else "output_for_"
            names.update((key, stem + name) for key, name in zip(given, differing[0]))
    return names


def _outermost_call(report: Report, id: str) -> Location | None:
    """The place in the model's own `forward` that leads to this node."""
    node = report.nodes[id].node
    location, parent = node.location, node.group
    while parent:
        location, parent = report.model.groups[parent].location, report.model.groups[parent].parent
    return location


def _is_worth_a_box(draft: Draft, output: ModelOutput) -> bool:
    """Not an input, a hidden state that the model also works on further, or what nothing in the picture gives."""
    origin = draft.origin(Edge(output.node, output.output, 0)).source
    if re.search(r"hidden_state|_output\.", output.name) and draft.shown_users(origin):
        return False
    if draft.nodes[output.node].node.op.kind == "input":
        return False
    pending, seen = [output.node], {output.node}
    while pending:
        entry = draft.nodes[pending.pop()]
        if not entry.node.plumbing:
            return True
        sources = {e.source for e in flowing_into(entry) if draft.report.carried(e).value is None}
        pending += sources - seen
        seen |= sources
    return False
