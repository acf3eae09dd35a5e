"""Finds parameters whose shape hangs on a size that the inputs leave free."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.options.var_scope import words_in
from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.shapes import sizes


def free_names(entry: NodeReport) -> set[str]:
    return {name for name in sizes.names_in(entry.result.parameters) if name[0] != "?"}


def notes_on(nodes: Mapping[str, NodeReport]) -> Iterator[Diagnostic]:
    """One note for each name, unless an option such as `units: width` shows that it is meant."""
    sized = [entry for entry in nodes.values() if not isinstance(entry.result.parameters, int)]
    said = {word for entry in sized for word in words_in(str(entry.node.op.options().values()))}
    for entry in sized:
        if names := sorted(free_names(entry) - said):
            said.update(names)
            message = f"the number of parameters depends on {listed(names)}"
            help = (
                f"trained weights fit only one {names[0]}: if it is a length that varies, "
                "transpose or pool the input, so that this layer works on its features"
            )
            yield Diagnostic("note", "free-weights", message, entry.node.id, help, entry.node.location)
