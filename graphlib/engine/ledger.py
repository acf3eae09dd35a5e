"""Keeps each independent fault once, however many layers trip over it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.fix import Cure, Fix
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Dim, Tensor

CLASHES = ("size-mismatch", "broadcast")


class Fault(NamedTuple):
    """A diagnostic, with the evidence that finding its origin and a fix takes."""

    diagnostic: Diagnostic
    node: Node
    inputs: Sequence[Tensor | None] = ()
    dims: Sequence[Dim] = ()
    """The offending axes."""
    dtype_of: Tensor | None = None
    rank_of: Tensor | None = None
    wanted: Sequence[str] = ()
    """Dtypes that would do."""
    fixes: Sequence[Fix] = ()
    """Changes that the rule proposes."""
    proved: Fix | None = None
    """The change that checking again has shown to cure it."""
    names: frozenset[str] = frozenset()
    """The size names that a `size-condition` restricts."""
    cause: Hashable = None
    """Faults with one cause are one fault."""
    sites: Sequence[Hashable] = ()
    """For traced code, the ways to say where it is written. Faults that have one in common are one fault."""
    cure: Cure | None = None
    """For traced code, which can only be run again while it is loaded."""


class Ledger:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.faults: list[Fault] = []
        self.latest: dict[str, str] = {}
        """For a repeated node whose result was reused, the id of its newest copy."""
        self._seen: dict[Hashable, int] = {}
        self._also: dict[int, dict[str, None]] = {}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {node.id: position for position, node in enumerate(self.model.nodes)}

    def node(self, id: str) -> Node:
        return self.model.nodes[self._positions[id]]

    def add(self, fault: Fault) -> None:
        upstream = self._upstream(fault) if fault.dims else ()
        keys = list(self._keys(fault, upstream))
        suspected = [("suspect", self._source(dim.origin), dim.size) for dim in upstream if dim.origin]
        known = [self._seen[key] for key in (*keys, *suspected) if key in self._seen]
        earlier = known[0] if known else len(self.faults)
        if not known:
            self.faults.append(self._with_origin(fault))
            if len(suspected) == 2 and fault.diagnostic.code in CLASHES:
                keys.append(suspected[1])  # of two sizes that clash, the one that was set last
        elif (first := self.faults[earlier].node).id != fault.node.id and (
            first.twin is None or first.twin != fault.node.twin
        ):
            self._also.setdefault(earlier, {})[fault.node.twin or fault.node.id] = None
        for key in keys:
            self._seen.setdefault(key, earlier)

    def settled(self) -> list[Fault]:
        """The faults, less the size conditions that a later, stricter one covers."""
        kept: list[Fault] = []
        restricted: list[frozenset[str]] = []
        for index, fault in reversed(list(enumerate(self.faults))):
            if fault.names and any(fault.names <= names for names in restricted):
                continue
            restricted += [fault.names] if fault.names else []
            kept.append(reaching(fault, self._also[index]) if index in self._also else fault)
        return kept[::-1]

    def blame(self, diagnostic: Diagnostic, origin: str, option: str | None, what: str) -> Diagnostic:
        """`diagnostic` with `origin` marked as where `what` came from."""
        node = self.node(origin)
        node = self.node(self.latest.get(node.twin or "", origin))
        if node.id == diagnostic.node:
            return diagnostic
        replaced = getattr(node.op, "overridden", False)
        label = (
            f"{what} comes from the template given in place of this"
            if replaced
            else f"{what} comes from here"
        )
        return diagnostic._replace(origin=node.id, origin_location=locate(node, option), label=label)

    def written(self, node: Node) -> Hashable:
        """The same for every node that one declaration gave rise to."""
        if self.model.dialect.is_native and node.location and node.location.line:
            return node.location
        return node.twin or node.id

    def _source(self, origin: str) -> Hashable:
        return self.written(self.node(origin))

    def _keys(self, fault: Fault, upstream: Sequence[Dim]) -> Iterator[Hashable]:
        """Faults that have a key in common are one fault."""
        code, node = fault.diagnostic.code, fault.node
        if fault.names:
            return
        yield code, self.written(node), fault.diagnostic.location
        if fault.dtype_of and fault.dtype_of.dtype_origin and not node.op.param_dtype:
            yield (
                "dtype",
                self._source(fault.dtype_of.dtype_origin),
                fault.dtype_of.dtype,
                tuple(fault.wanted),
            )
        if fault.rank_of and fault.rank_of.rank_origin and fault.cause is None and not fault.sites:
            yield "rank", self._source(fault.rank_of.rank_origin), fault.rank_of.rank
        if fault.cause is not None:
            yield "cause", fault.cause
        for site in fault.sites:
            yield "site", code, site
        for dim in upstream:
            yield (
                "size",
                self._source(dim.origin or ""),
                dim.size,
                frozenset(each.size for each in fault.dims),
            )

    def _upstream(self, fault: Fault) -> list[Dim]:
        """An error's offending sizes that other nodes set, the oldest first."""
        dims = [d for d in fault.dims if d.origin in self._positions and d.origin != fault.node.id]
        known = [dim for dim in dims if dim.size is not UNKNOWN and fault.diagnostic.severity == "error"]
        return sorted(known, key=lambda dim: self._positions[dim.origin or ""])

    def _with_origin(self, fault: Fault) -> Fault:
        diagnostic = fault.diagnostic
        dims = [
            d for d in fault.dims if d.origin not in (None, "...", fault.node.id) and d.size is not UNKNOWN
        ]
        if fault.dtype_of and fault.dtype_of.dtype_origin:
            diagnostic = self.blame(diagnostic, fault.dtype_of.dtype_origin, None, str(fault.dtype_of.dtype))
        elif fault.rank_of and fault.rank_of.rank_origin:
            diagnostic = self.blame(diagnostic, fault.rank_of.rank_origin, None, f"rank {fault.rank_of.rank}")
        elif dims:
            newest = max(dims, key=lambda dim: self._positions[dim.origin or ""])
            what = newest.name if diagnostic.code == "axis-name" else newest.size
            diagnostic = self.blame(diagnostic, newest.origin or "", newest.option, str(what))
        return fault if diagnostic is fault.diagnostic else fault._replace(diagnostic=diagnostic)


def reaching(fault: Fault, nodes: Iterable[str]) -> Fault:
    """`fault`, with a note of the other `nodes` that trip over it."""
    others = [id for id in dict.fromkeys(nodes) if id != fault.node.id]
    if not others:
        return fault
    notes = (*fault.diagnostic.notes, f"the same fault also reaches {listed(others, most=3)}")
    return fault._replace(diagnostic=fault.diagnostic._replace(notes=notes))


def locate(node: Node, option: str | None) -> Location | None:
    """Where `option` is written, or else the node."""
    return (node.locate(option) if node.locate and option else None) or node.location
