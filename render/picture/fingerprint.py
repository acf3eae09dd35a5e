"""A hash of what a picture shows, by which a committed file is known to be stale.

The fields are named one by one, so that renaming or adding a field makes nobody's picture stale.
"""

from __future__ import annotations

import hashlib

from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.view import Message, Options, View

LOOK = 5
"""Raise this when the same view is drawn differently, so that pictures already committed count as stale."""


def of_view(view: View, options: Options) -> str:
    boxes = [
        (b.id, b.shape, b.frame, b.title, b.aside, b.details, b.templates, b.family, b.tooltip, b.cause)
        + (b.output, b.unchecked, b.change, b.stacked, b.compact, b.narrow, b.tag, _messages(b.messages))
        for b in view.boxes
    ]
    frames = [(f.id, f.parent, f.title, f.detail, f.copies, f.tooltip, f.stacked) for f in view.frames]
    links = [
        (k.source, k.target, k.label, k.template, k.gradient, k.faulty, k.warned, k.change)
        for k in (*view.links, *view.returns)
    ]
    words = view.title, view.description, view.heading, [key.meaning for key in view.legend]
    return _hashed(options, boxes, frames, links, words, _messages(view.messages))


def of_page(report: Report, options: Options, quoted: object) -> str:
    """Everything that a page can tell of a report. `quoted` is its source lines and options."""
    rules: dict[tuple[int, int], str] = {}
    """By the identity of an op and its result, which the copies of a repeat share."""
    nodes = []
    for name, (node, edges, result) in report.nodes.items():
        if (key := (id(node.op), id(result))) not in rules:
            params = [(p.name, list(map(str, p.shape)), p.dtype, p.trainable, p.owner) for p in result.params]
            gives = result.unchecked, result.ports, list(map(str, result.outputs))
            rules[key] = ascii((node.op.kind, node.op.describe(), gives, params))
        nodes.append(
            (name, rules[key], node.group, node.shares, node.trainable, node.plumbing, node.label)
            + (node.description, node.output_names, [(edge.source, edge.output, edge.slot) for edge in edges])
        )
    groups = [
        (g.id, g.name, g.kind, g.parent, g.repeat, g.opaque, g.label, g.description)
        for g in report.model.groups.values()
    ]
    found = [
        (
            d.severity,
            d.code,
            d.message,
            d.node,
            d.help,
            d.origin,
            d.label,
            d.notes,
            d.path,
            *filter(None, [d.evidence]),
        )
        for d in report.diagnostics
    ]
    outputs = [(each.name, each.node, each.output) for each in report.outputs]
    asked = options.depth, options.focus, options.only, options.unfold, options.plumbing, options.hide
    words = report.model.name, options.title, options.legend
    return _hashed(options, asked, words, nodes, groups, outputs, found, quoted)


def _messages(messages: tuple[Message, ...]) -> list[object]:
    return [(message.severity, message.text, message.help) for message in messages]


def _hashed(options: Options, *shown: object) -> str:
    look = options.format, options.direction, options.theme, options.style, options.layout, options.most_width
    return f"modelviz-{hashlib.sha256(ascii((LOOK, look, shown)).encode()).hexdigest()[:16]}"
