"""Makes the warning for a fault that an analysis has found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from modelviz.graphlib.base.diagnostics import Diagnostic, Severity
from modelviz.graphlib.engine.ledger import Fault, locate
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import NodeReport

PATHS_MARKED = 16
"""Finding a path takes a walk over the model, so only the first warnings get one."""


class Found(NamedTuple):
    code: str
    node: Node
    message: str
    help: str
    option: str | None = None
    """The option to point at."""
    origin: Node | None = None
    label: str | None = None
    """A few words for the origin's line."""
    path: tuple[str, str] | None = None
    """The ids of the first and the last node that the harm passes through."""
    is_testable: bool = False
    """A witness that looks for this code would see it, so it is dropped if one has looked and seen nothing."""
    evidence: str | None = None
    severity: Severity = "warning"


def fault_for(found: Found, nodes: Mapping[str, NodeReport], marks_the_path: bool) -> Fault:
    node, origin = found.node, found.origin
    location = locate(node, found.option)
    origin_id = origin_location = label = None
    places = list(node.op.places())
    if origin and origin.id != node.id:
        if not (origin.location and location and location.line) or origin.location[:2] != location[:2]:
            origin_id, origin_location, label = origin.id, origin.location, found.label
        places += origin.op.places()
    if places:
        lines = {at[:2] for at in (location, origin_location) if at}
        places = [place for place in dict.fromkeys(places) if place.location[:2] not in lines]
    diagnostic = Diagnostic(
        found.severity,
        found.code,
        found.message,
        node.id,
        found.help,
        location,
        origin_id,
        origin_location,
        label,
        evidence=found.evidence,
        places=tuple(places),
        path=tuple(path_between(*found.path, nodes)) if found.path and marks_the_path else (),
    )
    cause = (found.code, node.op.kind, location) if location and location.line else None
    return Fault(diagnostic, node, cause=cause)


def our_bug(subject: str, bug: Exception) -> Diagnostic:
    message = f"modelviz failed in its analysis of {subject} with {type(bug).__name__}: {bug}"
    return Diagnostic(
        "note", "internal", message, help="this is a bug in modelviz; please report it with the model"
    )


def path_between(first: str, last: str, nodes: Mapping[str, NodeReport]) -> Sequence[str]:
    """The ids along a shortest way from the node `first` to the node `last`."""
    next_of: dict[str, str | None] = {last: None}
    waiting = [last]
    for id in waiting:
        if id == first:
            path = [id]
            while following := next_of[path[-1]]:
                path.append(following)
            return path
        for edge in nodes[id].edges:
            if edge.source not in next_of:
                next_of[edge.source] = id
                waiting.append(edge.source)
    return ()
