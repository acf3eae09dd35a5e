"""Keeps each independent fault once, however many layers trip over it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from modelviz.graphlib.diagnostics import Diagnostic, Location, listed
from modelviz.graphlib.model import Model, Node
from modelviz.graphlib.op import Op
from modelviz.graphlib.sizes import UNKNOWN
from modelviz.graphlib.tensor import Dim, Tensor


class Fix(NamedTuple):
    """A change that might cure a fault. `text` becomes the help only if inferring again shows that it does."""

    text: str
    node: str | None = None
    options: Mapping[str, object] = {}
    """New options for `node`, or with no node, new settings for the model."""
    insert: tuple[int, Op] | None = None
    """A layer to put before one of `node`'s inputs."""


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
    names: frozenset[str] = frozenset()
    """The size names that a `size-condition` restricts."""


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
        keys = list(self._keys(fault))
        earlier = next((self._seen[key] for key in keys if key in self._seen), None)
        if earlier is None:
            earlier = len(self.faults)
            self.faults.append(self._with_origin(fault))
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
            if index in self._also:
                note = f"the same fault also reaches {listed(self._also[index], most=3)}"
                fault = fault._replace(
                    diagnostic=fault.diagnostic._replace(notes=(*fault.diagnostic.notes, note))
                )
            kept.append(fault)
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

    def _written(self, node: Node) -> Hashable:
        """The same for every node that one declaration gave rise to."""
        if self.model.declared and node.location and node.location.line:
            return node.location
        return node.twin or node.id

    def _source(self, origin: str) -> Hashable:
        return self._written(self.node(origin))

    def _keys(self, fault: Fault) -> Iterator[Hashable]:
        """Faults that have a key in common are one fault."""
        code, node = fault.diagnostic.code, fault.node
        if fault.names:
            return
        yield code, self._written(node), fault.diagnostic.location
        if fault.dtype_of and fault.dtype_of.dtype_origin:
            yield "dtype", self._source(fault.dtype_of.dtype_origin), fault.dtype_of.dtype
        if fault.rank_of and fault.rank_of.rank_origin:
            yield "rank", self._source(fault.rank_of.rank_origin), fault.rank_of.rank
        for dim in fault.dims:
            if dim.origin and dim.origin != node.id and fault.diagnostic.severity == "error":
                yield "size", self._source(dim.origin), dim.size, frozenset(each.size for each in fault.dims)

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
            diagnostic = self.blame(diagnostic, newest.origin or "", newest.option, str(newest.size))
        return fault._replace(diagnostic=diagnostic)


def locate(node: Node, option: str | None) -> Location | None:
    """Where `option` is written, or else the node."""
    return (node.locate(option) if node.locate and option else None) or node.location
